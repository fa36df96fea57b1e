"""Writing tables of numbers as gzip files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

# Digits match only by chance, except in the rows just before. So a window of a kilobyte is both faster and tighter.
LEVEL, WINDOW_BITS, AS_GZIP = 2, 10, 16


class Compressed:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._stream = file, isal_zlib.compressobj(LEVEL, wbits=AS_GZIP + WINDOW_BITS)

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(self._stream.compress(data))

    def finish(self) -> None:
        self._file.write(self._stream.flush())


@contextmanager
def open_compressed(path: Path) -> Iterator[Compressed]:
    with path.open("wb") as file:
        yield (compressed := Compressed(file))
        compressed.finish()
