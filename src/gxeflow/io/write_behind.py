"""Write a long stretch of a file on a second thread, while the first reads and counts."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_QUEUED_BYTES = 1 << 24
_WRITE_BACK_BYTES = 1 << 25


@contextmanager
def write_behind(path: Path, offset: int) -> Iterator[Callable[[memoryview], None]]:
    """Yield a function that appends from `offset`. What it is given must not be changed afterwards."""
    queued: deque[Future[Any]] = deque()
    syncs: list[Future[Any]] = []
    with path.open("r+b") as file, ThreadPoolExecutor(1) as writer, ThreadPoolExecutor(1) as syncer:
        position = written_back = file.seek(offset)

        def write(data: memoryview) -> None:
            nonlocal position, written_back
            queued.append(writer.submit(file.write, data))
            while len(queued) > max(1, _QUEUED_BYTES // data.nbytes):
                position += queued.popleft().result()
            if position - written_back >= _WRITE_BACK_BYTES and (not syncs or syncs[-1].done()):
                # The disk would otherwise idle until the final fsync. Unlike fadvise, this keeps the pages cached.
                syncs.append(syncer.submit(os.fsync, file.fileno()))
                written_back = position

        yield write
        for pending in [*queued, *syncs]:
            pending.result()
