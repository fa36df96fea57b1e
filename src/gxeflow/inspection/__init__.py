"""What `gxeflow inspect` says of a file. Contents decide the kind where they can, as work files have odd names."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

import yaml

from gxeflow.cohort.tables import FRAME_FORMATS, TableOptions, is_frame
from gxeflow.errors import InputError
from gxeflow.files.isolation import isolated
from gxeflow.files.opening import format_suffix, open_stream, reading, require_file
from gxeflow.files.text.lines import decode, line_chunks, numbered_lines
from gxeflow.genotypes.formats import FORMATS, open_source
from gxeflow.inspection.data import (
    COMPANIONS,
    inspect_genotypes,
    inspect_hdf5,
    inspect_r_file,
    inspect_table,
    inspect_text,
    is_hdf5,
)
from gxeflow.inspection.facts import Fact, brief, examples, outline
from gxeflow.wording import counted

READ_WHOLE_BYTES = 50_000_000
_MODULE_OF_SUFFIX = {suffix: known.module for known in FORMATS for suffix in known.suffixes}

_PLAIN_SUFFIXES = (".done", ".log", ".gpus", ".md")
MAX_DOCUMENT_BYTES = 1 << 28

_FIGURE_ENDS = {".png": b"IEND", ".pdf": b"%%EOF", ".svg": b"</svg>"}


def inspect_file(path: Path, options: TableOptions, *, values: bool = False) -> Iterator[Fact]:
    """Yield a file's facts as they are found, so that those before a fault are still shown.

    Genotypes are read and checked in full if the file is small, or with `values`.
    """
    suffix = format_suffix(path)
    with reading(path):
        status = path.stat()
    if not (status.st_size == 0 and _may_be_empty(path)):
        require_file(path)
    yield "File", str(path)
    yield "Size", counted(status.st_size, "byte")
    yield "Modified", datetime.fromtimestamp(status.st_mtime).astimezone().isoformat(" ", "seconds")
    if status.st_size == 0:
        yield "Kind", "an empty flag, lock or log"
        return
    module, values = _MODULE_OF_SUFFIX.get(suffix), values or status.st_size <= READ_WHOLE_BYTES
    if module == "hdf5" or is_hdf5(path):
        yield from _in_another_process(path, lambda: inspect_hdf5(path, values))
    elif module == "rdata":
        yield from inspect_r_file(path, options, values)
    elif is_frame(path):
        yield from inspect_table(path, options, f"a {FRAME_FORMATS[suffix]} file")
    elif module is not None:
        yield from _in_another_process(path, lambda: inspect_genotypes(open_source(path), values))
    elif suffix in COMPANIONS:
        yield from COMPANIONS[suffix](path)
    elif suffix in _FIGURE_ENDS:
        yield from _figure(path, suffix)
    elif document := _reader_of(suffix, _start(path, options)):
        yield from document(path)
    else:
        yield from inspect_text(path, options, values)


def _in_another_process(path: Path, find: Callable[[], Iterator[Fact]]) -> Iterator[Fact]:
    """Yield the facts that `find` gives in another process, since the library that reads the file may crash."""

    def gather() -> tuple[list[Fact], InputError | None]:
        facts: list[Fact] = []
        try:
            facts.extend(find())
        except InputError as fault:
            return facts, fault
        return facts, None

    facts, fault = isolated(path, gather)
    yield from facts
    if fault:
        raise fault


def _start(path: Path, options: TableOptions) -> bytes:
    for chunk in line_chunks(path, options.dialect):
        return chunk[:1000]
    raise InputError("the file is empty", file=path)


# Configs, metadata, JSON records, reports, figures and logs


def _may_be_empty(path: Path) -> bool:
    """Whether the file is a flag, a lock or a job's log, which may rightly be empty."""
    return path.suffix in (".done", ".log") or path.name == "lock"


def _reader_of(suffix: str, start: bytes) -> Callable[[Path], Iterator[Fact]] | None:
    if suffix == ".json" or start.startswith(b'{"'):
        return _json
    if suffix in (".yaml", ".yml") or re.match(rb"\w+: .*\n\w+: ", start):
        return _yaml
    if suffix in (".html", ".htm"):
        return _page
    return _lines if suffix in _PLAIN_SUFFIXES or start.startswith(b"#!") else None


def _json(path: Path) -> Iterator[Fact]:
    yield from _structure(path, "JSON", json.loads)


def _yaml(path: Path) -> Iterator[Fact]:
    yield from _structure(path, "YAML", yaml.safe_load)


def _structure(path: Path, language: str, parse: Callable[[str], object]) -> Iterator[Fact]:
    text = _read(path)
    try:
        document = parse(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"is not valid {language}: {' '.join(str(error).split())}", file=path) from error
    contents = document if isinstance(document, dict) else {"contents": document}
    own = contents.get("gxeflow_format")
    yield "Kind", language if own is None else f"gxeflow {brief(own)} file, in {language}"
    yield from outline(contents)


def _page(path: Path) -> Iterator[Fact]:
    text = _read(path)
    yield "Kind", "web page"
    for label, tag in (("Title", "title"), ("Sections", "h2")):
        if found := re.findall(rf"<{tag}(?: [^<>]*)?>([^<]*)", text):
            yield label, examples(found, 20)


def _lines(path: Path) -> Iterator[Fact]:
    n_lines, last = 0, b""
    for n_lines, line in numbered_lines(path):  # noqa: B007
        last = line.strip() or last
    yield "Kind", f"text, {counted(n_lines, 'line')}"
    yield "Last line", brief(decode(last))


def _figure(path: Path, suffix: str) -> Iterator[Fact]:
    kind = suffix[1:].upper()
    if _FIGURE_ENDS[suffix] not in _read_bytes(path)[-100:]:
        raise InputError(f"is truncated, or is not {kind}", file=path)
    yield "Kind", f"figure, in {kind}"


def _read(path: Path) -> str:
    return decode(_read_bytes(path)).removeprefix("\ufeff")


def _read_bytes(path: Path) -> bytes:
    with open_stream(path) as stream:
        data = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise InputError(f"is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes", file=path)
    return data
