"""Have R, through rpy2, make a plain copy of a file that holds what the parser here does not read.

R gets a process of its own: it cannot be started from a thread, and it may crash on a damaged file.
"""

import mmap
import subprocess
import sys
import tempfile
import weakref
from importlib.util import find_spec
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.io.compression import file_stem


class PlainCopy:
    """A gzipped workspace in a temporary file, which has no name, so that a kill leaves nothing."""

    def __init__(self, path: Path, reason: str) -> None:
        if find_spec("rpy2") is None:
            advice = "install R and `pip install 'gxeflow[rpy2]'`, or save() a plain matrix or data frame"
            raise InputError(f"{reason}, which only R can read; {advice}", file=path)
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        self._descriptor = file.fileno()
        script = Path(__file__).with_name("run_in_r.py")
        done = subprocess.run(
            [sys.executable, "-P", script, path.absolute(), f"/dev/fd/{self._descriptor}", file_stem(path)],
            pass_fds=[self._descriptor],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            said = done.stderr.strip().splitlines() if done.returncode > 0 else []
            cause = said[-1] if said else f"it ended with status {done.returncode}, perhaps for want of memory"
            raise InputError(f"{reason}, so it was handed to R, but {cause}", file=path)

    def open(self) -> mmap.mmap:
        """The bytes, with a position of their own."""
        return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
