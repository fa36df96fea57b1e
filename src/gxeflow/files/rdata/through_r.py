"""Have R, through rpy2, make a plain copy of a file that holds what the parser here does not read.

R gets a process of its own: it cannot be started from a thread, and it may crash on a damaged file.
"""

import gzip
import mmap
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from io import BufferedIOBase
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.files.opening import file_stem, reading

# Descriptors of temporary files, kept while this process lives. They have no names, so a kill leaves nothing.
_COPIES: dict[tuple[Path, int, int], int] = {}


def has_copy(path: Path) -> bool:
    return _key(path) in _COPIES


def make_copy(path: Path, reason: str) -> None:
    """`reason` says what the file is or holds."""
    if find_spec("rpy2") is None:
        advice = "install R and `pip install 'gxeflow[rpy2]'`, or save() a plain matrix or data frame"
        raise InputError(f"{reason}, which only R can read; {advice}", file=path)
    script = Path(__file__).with_name("run_in_r.py")
    with tempfile.TemporaryFile() as file:
        done = subprocess.run(
            [sys.executable, "-P", script, path.absolute(), f"/dev/fd/{file.fileno()}", file_stem(path)],
            pass_fds=[file.fileno()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            said = done.stderr.strip().splitlines() if done.returncode > 0 else []
            cause = said[-1] if said else f"it ended with status {done.returncode}, perhaps for want of memory"
            raise InputError(f"{reason}, so it was handed to R, but {cause}", file=path)
        _COPIES[_key(path)] = os.dup(file.fileno())


@contextmanager
def open_copy(path: Path) -> Iterator[BufferedIOBase]:
    # A mapping has a position of its own, where readers of one descriptor would share it.
    mapping = mmap.mmap(_COPIES[_key(path)], 0, access=mmap.ACCESS_READ)
    with reading(path), mapping, gzip.GzipFile(fileobj=mapping) as stream:
        yield stream


def _key(path: Path) -> tuple[Path, int, int]:
    with reading(path):
        status = path.stat()
    return path.resolve(), status.st_size, status.st_mtime_ns
