"""The primitive values of R's XDR serialisation."""

import logging
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.rdata.objects import COMPLEX, INTEGER, LOGICAL, RAW, REAL
from gxeflow.files.text.lines import decode
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

DTYPES: dict[int, np.dtype[Any]] = {
    LOGICAL: np.dtype(">i4"),
    INTEGER: np.dtype(">i4"),
    REAL: np.dtype(">f8"),
    COMPLEX: np.dtype(">c16"),
    RAW: np.dtype("u1"),
}
CHARACTERS = 9
MAX_STRING_BYTES = 1 << 26
_PIECE_BYTES = 1 << 20
_LATIN_1_FLAG = 1 << 14


class XdrStream:
    """Reads in pieces, so that a length which the file merely declares allocates nothing."""

    def __init__(self, stream: BufferedIOBase, path: Path) -> None:
        self._stream, self.path, self.position = stream, path, 0
        self._progress = Progress(log, f"scanning {path}", "bytes")

    def damaged(self, detail: str) -> InputError:
        return InputError(f"the R data is damaged: {detail}", file=self.path, place=f"byte {self.position}")

    def read(self, count: int) -> bytes:
        if count > _PIECE_BYTES:
            starts = range(0, count, _PIECE_BYTES)
            return b"".join(self.read(min(_PIECE_BYTES, count - start)) for start in starts)
        data = self._stream.read(count)
        if len(data) < count:
            raise EOFError
        self.position += count
        return data

    def seek(self, position: int) -> None:
        if isinstance(self._stream, BufferedReader):  # not compressed
            if position > self.position + _PIECE_BYTES and position > self.path.stat().st_size:
                raise EOFError
            self.position = self._stream.seek(position)
        elif position < self.position:
            self.position = self._stream.seek(0)
        while self.position < position:
            self._progress.advance(len(self.read(min(_PIECE_BYTES, position - self.position))))

    def finish(self) -> None:
        """Read to the end, where a compressed stream keeps its checksum."""
        if isinstance(self._stream, BufferedReader) and self.position > self.path.stat().st_size:
            raise EOFError
        self._stream.read(1)

    def integer(self) -> int:
        return int.from_bytes(self.read(4), signed=True)

    def length(self) -> int:
        length = self.integer()
        if length == -1:  # a long vector, of 2**31 entries or more
            length = int.from_bytes(self.read(8), signed=True)
        if not 0 <= length < 1 << 52:
            raise self.damaged(f"a vector has length {length}")
        return length

    def array(self, kind: int, length: int) -> NDArray[Any]:
        return np.frombuffer(self.read(length * DTYPES[kind].itemsize), DTYPES[kind])

    def characters(self, flags: int) -> str:
        """The string whose flags have just been read. NA becomes the empty string."""
        size = self.integer()
        if flags & 0xFF != CHARACTERS or not -1 <= size <= MAX_STRING_BYTES:
            raise self.damaged("a string was expected")
        data = self.read(max(size, 0))
        return data.decode("latin-1") if flags & _LATIN_1_FLAG else decode(data)

    def string(self) -> str:
        return self.characters(self.integer())
