"""A VCF's .tbi or .csi index: what it lists, and whether it was made of the file as that is now.

htslib checks only the dates, which copying changes, and with a stale index it silently finds too few records.
"""

import gzip
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gxeflow.arrays import evenly_spaced
from gxeflow.errors import InputError
from gxeflow.files.opening import open_stream, reading
from gxeflow.files.text.lines import decode
from gxeflow.genotypes.formats.in_place import REMAKE_INDEX, stale_index

CHECKED_CHUNKS = 32
_TBI_SHIFT, _TBI_DEPTH = 14, 5
_BEFORE_NAMES = 28  # bytes, which say how a text file's columns are read
_RECORD_START = 1024  # bytes, which hold a record's contig and position


class Chunk(NamedTuple):
    """A run of records in one bin. An offset is a bgzip block's place, shifted by 16 bits, plus a place in its data."""

    start: int
    end: int
    contig: int
    bin: int


@dataclass(frozen=True)
class Index:
    """An index's chunks, in the file's order.

    That of a BCF has no `contigs`, and numbers them as the header does. `n_records` is 0 if its writer did not count
    them, as GATK does not.
    """

    path: Path
    contigs: list[str]
    chunks: list[Chunk]
    n_records: int
    shift: int
    depth: int

    @classmethod
    def read(cls, path: Path) -> "Index":
        with open_stream(path) as stream:

            def numbers(form: str) -> tuple[int, ...]:
                return struct.unpack(f"<{form}", stream.read(struct.calcsize(f"<{form}")))

            try:
                if (magic := stream.read(4)) == b"CSI\1":
                    shift, depth, size = numbers("BxxxBxxxI")
                    names, (n_contigs,) = stream.read(size)[_BEFORE_NAMES:], numbers("I")
                elif magic == b"TBI\1":
                    shift, depth, (n_contigs, *_, size) = _TBI_SHIFT, _TBI_DEPTH, numbers("8I")
                    names = stream.read(size)
                else:
                    raise InputError(f"is not a .tbi or .csi index; {REMAKE_INDEX}", file=path)
                chunks, n_records, counting_bin = [], 0, _first_bin(depth + 1) + 1
                for contig in range(n_contigs):
                    for _ in range(*numbers("I")):
                        number, count = numbers("I8xI" if magic == b"CSI\1" else "II")
                        spans = [numbers("QQ") for _ in range(count)]
                        if number == counting_bin:
                            n_records += sum(records for records, _ in spans[1:])
                        else:
                            chunks += [Chunk(start, end, contig, number) for start, end in spans]
                    if magic == b"TBI\1":
                        numbers(f"{8 * numbers('I')[0]}x")
            except (struct.error, MemoryError) as error:
                raise InputError(f"the index is damaged; {REMAKE_INDEX}", file=path) from error
        return cls(path, list(map(decode, names.split(b"\0")[:-1])), sorted(chunks), n_records, shift, depth)

    def check(self, source: Path) -> None:
        """Refuse the index unless `source` ends where its last chunk does, and some chunks start as they should."""
        checked = [self.chunks[at] for at in evenly_spaced(len(self.chunks), CHECKED_CHUNKS)]
        with reading(source), source.open("rb") as file:
            rest = _data_at(file, max((chunk.end for chunk in self.chunks), default=0))
            if rest is None or rest.strip() or not all(self._begins(one, _data_at(file, one.start)) for one in checked):
                raise stale_index(self.path, source)

    def _begins(self, chunk: Chunk, data: bytes | None) -> bool:
        """Whether `data` begins with a record of the chunk's contig and bin."""
        try:
            if self.contigs:
                name, position = (data or b"").split(b"\t")[:2]
                contig, start = self.contigs.index(decode(name)), int(position) - 1
            else:
                contig, start = struct.unpack_from("<8xii", data or b"")
        except (ValueError, struct.error):
            return False
        bins = (
            _first_bin(level) + (max(start, 0) >> self.shift + 3 * (self.depth - level))
            for level in range(self.depth + 1)
        )
        return contig == chunk.contig and chunk.bin in bins


def _first_bin(level: int) -> int:
    return ((1 << 3 * level) - 1) // 7


def _data_at(file: BinaryIO, offset: int) -> bytes | None:
    """The first bytes at a chunk's offset, or None if the file has no such place."""
    if offset >> 16 > file.seek(0, 2):
        return None
    file.seek(offset >> 16)
    try:
        with gzip.open(file) as stream:
            return stream.read(_RECORD_START) if stream.seek(offset & 0xFFFF) == offset & 0xFFFF else None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None
