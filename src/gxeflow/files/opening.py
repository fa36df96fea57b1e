"""Open a user's file, compressed or not, and turn failures to read it into messages."""

import bz2
import gzip
import lzma
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from gxeflow.errors import InputError

ZIP_MAGIC, ZSTD_MAGIC = b"PK\x03\x04", b"\x28\xb5\x2f\xfd"
_SUFFIXES = {".gz", ".bgz", ".bz2", ".xz", ".zst"}
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_UNSUPPORTED = {
    ZIP_MAGIC: "is a zip archive; unpack it",
    b"\xd0\xcf\x11\xe0": "is an old (.xls) or password-protected Excel workbook; save it as plain .xlsx or as text",
}


def _without_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _SUFFIXES else path


def format_suffix(path: Path) -> str:
    return _without_compression_suffix(path).suffix.lower()


def file_stem(path: Path) -> str:
    return _without_compression_suffix(path).stem


@contextmanager
def reading(path: Path, *others: type[Exception]) -> Iterator[None]:
    """Report a failure of the system or of a decompressor as a fault of `path`."""
    faults: tuple[type[Exception], ...] = (OSError, zlib.error, lzma.LZMAError, *others)
    try:
        yield
    except EOFError as error:
        raise InputError("the file is truncated: it ends in the middle of its data", file=path) from error
    except faults as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot be read: {os.strerror(error.errno)}", file=path) from error
        raise InputError(f"the file is damaged or incomplete ({error})", file=path) from error


def require_file(path: Path) -> None:
    with reading(path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError("is a folder or a pipe, not a file", file=path)
    if status.st_size == 0:
        raise InputError("the file is empty", file=path)


@contextmanager
def open_stream(path: Path) -> Iterator[BufferedIOBase]:
    """Yield the decompressed bytes. The first bytes tell the compression, since names often lie."""
    require_file(path)
    with reading(path), path.open("rb") as file:
        magic = file.read(10)
        file.seek(0)
        if magic[:4] in _UNSUPPORTED:
            raise InputError(_UNSUPPORTED[magic[:4]], file=path)
        faults: list[type[Exception]] = []
        if magic.startswith(b"\x1f\x8b"):
            stream: BufferedIOBase = gzip.GzipFile(fileobj=file)
        elif magic.startswith(b"BZh") and magic[4:] == b"1AY&SY":
            stream = bz2.BZ2File(file)
        elif magic.startswith(b"\xfd7zXZ"):
            stream = lzma.LZMAFile(file)  # noqa: SIM115
        elif magic.startswith(ZSTD_MAGIC):
            zstd = library(_ZSTD, extra="zstd", path=path)
            stream, faults = zstd.ZstdFile(file), [zstd.ZstdError]
        else:
            stream = file
        with reading(path, *faults), stream:
            yield stream


def library(name: str, *, extra: str, path: Path) -> Any:
    """The module `name`, which the extra `extra` installs and the file `path` needs."""
    try:
        return import_module(name)
    except ImportError as error:
        cause = f"reading it needs the library {name} ({error}); run `pip install 'gxeflow[{extra}]'`, or [all]"
        raise InputError(cause, file=path) from error
