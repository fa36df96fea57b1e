"""What `gxeflow inspect` says of a file. Contents decide the kind where they can, as work files have odd names."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from gxeflow.cohort.tables import TableOptions
from gxeflow.errors import InputError
from gxeflow.files.opening import format_suffix, reading, require_file
from gxeflow.files.text.lines import line_chunks
from gxeflow.genotypes.formats import FORMATS, open_source
from gxeflow.inspection import documents, figures, genotypes, hdf5, rdata, tables
from gxeflow.inspection.facts import Fact
from gxeflow.wording import counted

__all__ = ["inspect_file"]

READ_WHOLE_BYTES = 50_000_000
_MODULE_OF_SUFFIX = {suffix: known.module for known in FORMATS for suffix in known.suffixes}


def inspect_file(path: Path, options: TableOptions, *, values: bool = False) -> Iterator[Fact]:
    """Facts as they are found, so that those before a fault are still shown.

    Genotypes are read and checked in full if the file is small, or with `values`.
    """
    suffix = format_suffix(path)
    with reading(path):
        status = path.stat()
    if not (status.st_size == 0 and documents.may_be_empty(path)):
        require_file(path)
    yield "File", str(path)
    yield "Size", counted(status.st_size, "byte")
    yield "Modified", datetime.fromtimestamp(status.st_mtime).astimezone().isoformat(" ", "seconds")
    if status.st_size == 0:
        yield "Kind", "an empty flag, lock or log"
        return
    module, values = _MODULE_OF_SUFFIX.get(suffix), values or status.st_size <= READ_WHOLE_BYTES
    if module == "hdf5" or hdf5.is_hdf5(path):
        yield from hdf5.inspect(path, values)
    elif module == "rdata":
        yield from rdata.inspect(path, options, values)
    elif module is not None:
        yield from genotypes.inspect(open_source(path), values)
    elif suffix in genotypes.COMPANIONS:
        yield from genotypes.COMPANIONS[suffix](path)
    elif suffix in figures.SUFFIXES:
        yield from figures.inspect(path, suffix)
    elif document := documents.reader_of(suffix, _start(path, options)):
        yield from document(path)
    else:
        yield from tables.inspect_text(path, options, values)


def _start(path: Path, options: TableOptions) -> bytes:
    for chunk in line_chunks(path, options.dialect):
        return chunk[:1000]
    raise InputError("the file is empty", file=path)
