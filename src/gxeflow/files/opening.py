"""Open a user's file, compressed or not, and turn failures to read it into messages."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

from gxeflow.errors import InputError

ZIP_MAGIC = b"PK\x03\x04"
_SUFFIXES = (".zst", ".gz", ".bgz", ".bz2", ".xz")
# What each decompressor raises for damaged data. Which of them xopen loads depends on the platform.
_DECOMPRESSION_ERRORS = {
    "zlib": "error",
    "isal.isal_zlib": "error",
    "zlib_ng.zlib_ng": "error",
    "lzma": "LZMAError",
    "backports.zstd": "ZstdError",
    "compression.zstd": "ZstdError",
}
_UNSUPPORTED = {
    ZIP_MAGIC: "is a zip archive; unpack it",
    b"\xd0\xcf\x11\xe0": "is an old (.xls) or password-protected Excel workbook; save it as plain .xlsx or as text",
}


def _without_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _SUFFIXES else path


def plain_or_compressed(path: Path) -> Path | None:
    """The file of that name, or else of that name with a compression's suffix, if there is one."""
    return next(filter(Path.is_file, (Path(f"{path}{suffix}") for suffix in ("", *_SUFFIXES))), None)


def format_suffix(path: Path) -> str:
    return _without_compression_suffix(path).suffix.lower()


def file_stem(path: Path) -> str:
    return _without_compression_suffix(path).stem


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a failure of the system or of a decompressor as a fault of `path`."""
    try:
        yield
    except EOFError as error:
        raise InputError("the file is truncated: it ends in the middle of its data", file=path) from error
    except _read_errors() as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot be read: {os.strerror(error.errno)}", file=path) from error
        raise InputError(f"the file is damaged or incomplete ({error})", file=path) from error


def _read_errors() -> tuple[type[Exception], ...]:
    loaded = (getattr(sys.modules[name], error) for name, error in _DECOMPRESSION_ERRORS.items() if name in sys.modules)
    return (OSError, *loaded)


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
    from xopen import xopen

    require_file(path)
    # xopen would trust a name's suffix, so it gets a file without a name.
    with reading(path), path.open("rb", buffering=0) as named, open(named.fileno(), "rb", closefd=False) as file:
        start = file.peek(10)
        if start[:4] in _UNSUPPORTED:
            raise InputError(_UNSUPPORTED[start[:4]], file=path)
        # xopen takes the letters BZh for bzip2, but an ID may start with them too.
        is_text = start.startswith(b"BZh") and start[4:10] != b"1AY&SY"
        with file if is_text else xopen(file, "rb", threads=0) as stream:
            yield cast(BufferedIOBase, stream)


def library(name: str, *, extra: str, path: Path) -> Any:
    """The module `name`, which the extra `extra` installs and the file `path` needs."""
    try:
        return import_module(name)
    except ImportError as error:
        cause = f"reading it needs the library {name} ({error}); run `pip install 'gxeflow[{extra}]'`, or [all]"
        raise InputError(cause, file=path) from error
