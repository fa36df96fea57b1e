"""One run at a time in an output folder, by a lock that ends with its process, however that ends."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from gxeflow.errors import GxeflowError
from gxeflow.planning.paths import Paths


@contextmanager
def exclusive(paths: Paths) -> Iterator[None]:
    try:
        paths.work.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(paths.work / "lock", os.O_WRONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise GxeflowError(f"{paths.output}: the output folder cannot be written: {error.strerror}") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GxeflowError(f"{paths.output}: another run is using this output folder") from None
        except OSError:
            pass  # some cluster file systems have no locks, and atomic writes still keep every file whole
        yield
    finally:
        os.close(descriptor)
