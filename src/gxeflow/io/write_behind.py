"""Write a long stretch of a file on a second thread, while the first reads and counts."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

_QUEUED_BYTES = 1 << 24
_WRITE_BACK_BYTES = 1 << 25


@contextmanager
def write_behind(path: Path, offset: int) -> Iterator[Callable[[memoryview], None]]:
    """Yield a function that appends from `offset`. What it is given must not be changed afterwards."""
    queued: deque[Future[int]] = deque()
    with path.open("r+b") as file, ThreadPoolExecutor(1) as writer:
        position = written_back = file.seek(offset)

        def write(data: memoryview) -> None:
            nonlocal position, written_back
            queued.append(writer.submit(file.write, data))
            while len(queued) > max(1, _QUEUED_BYTES // data.nbytes):
                position += queued.popleft().result()
            if position - written_back >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
                # This sets the disk to work now; otherwise it idles until the final fsync.
                os.posix_fadvise(file.fileno(), written_back, position - written_back, os.POSIX_FADV_DONTNEED)
                written_back = position

        yield write
        for pending in queued:
            pending.result()
