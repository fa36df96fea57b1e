"""PLINK's .fam and .bim: six fields a line, parted by blanks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.errors import InputError
from gxeflow.files.text.lines import decode, line_chunks
from gxeflow.genotypes.variants import (
    LONGEST_FIXED_WIDTH,
    Variants,
    count_by_chromosome,
    normalise_chromosomes,
    text_array,
)

_FIELDS = 6


@dataclass(frozen=True)
class _Records:
    """`starts` and `ends` [lines, 6] point into `data`."""

    data: bytes
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    lines: NDArray[np.int64]

    def field(self, column: int) -> NDArray[Any]:
        starts, lengths = self.starts[:, column], self.ends[:, column] - self.starts[:, column]
        width = int(lengths.max())
        if width > LONGEST_FIXED_WIDTH or not self.data.isascii():
            spans = zip(starts.tolist(), lengths.tolist(), strict=True)
            return text_array([decode(self.data[start : start + length]) for start, length in spans])
        # Making a Python string of each field would take longer than copying a small .bed.
        windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(self.data + bytes(width), "u1"), width)
        characters = windows[starts] * (np.arange(width) < lengths[:, None])
        return characters.astype(np.uint32).view(f"U{width}").ravel()


def read_fam(path: Path) -> SampleIds:
    parts = [(records.field(1), records.field(0), records.lines) for records in _records(path)]
    iid, fid, lines = map(np.concatenate, zip(*parts, strict=True))
    return checked_ids(iid, fid, file=path, lines=lines)


def read_bim(path: Path) -> Variants:
    parts = [
        (
            records.field(1),
            normalise_chromosomes(records.field(0).tolist()),
            _positions(records, path),
            records.field(4),
            records.field(5),
        )
        for records in _records(path)
    ]
    return Variants(*map(np.concatenate, zip(*parts, strict=True)))


def count_bim_chromosomes(path: Path) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for records in _records(path):
        counts.update(records.field(0).tolist())
    return count_by_chromosome(counts)


def _records(path: Path) -> Iterator[_Records]:
    first_line, is_empty = 1, True
    for chunk in line_chunks(path):
        characters = np.frombuffer(chunk, np.uint8)
        edges = np.flatnonzero(np.diff(characters > ord(" "), prepend=False))
        counts = np.diff(np.searchsorted(edges, np.flatnonzero(characters == ord("\n")), "right"), prepend=0) // 2
        for row in np.flatnonzero((counts != _FIELDS) & (counts != 0))[:1]:
            cause = f"has {counts[row]} fields, but a {path.suffix} file has {_FIELDS}"
            raise InputError(cause, file=path, place=f"line {first_line + row}")
        if len(edges):
            is_empty, spans = False, edges.reshape(-1, _FIELDS, 2)
            yield _Records(chunk, spans[..., 0], spans[..., 1], first_line + np.flatnonzero(counts))
        first_line += len(counts)
    if is_empty:
        raise InputError("the file is empty", file=path)


def _positions(records: _Records, path: Path) -> NDArray[np.int64]:
    texts = records.field(3).tolist()
    positions = np.fromiter(map(_number, texts), np.float64)  # not int(): R writes 100000 as 1e+05
    for row in np.flatnonzero((positions != np.round(positions)) | (np.abs(positions) > 2**53))[:1]:
        cause = f"the position {texts[row]!r} is not a whole number"
        raise InputError(cause, file=path, place=f"line {records.lines[row]}")
    return positions.astype(np.int64)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
