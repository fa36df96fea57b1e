"""PLINK 1 binary genotypes. The counted allele is A1, the fifth column of the .bim."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.io.compression import reading
from gxeflow.io.genotypes.source import Description, Source
from gxeflow.io.packed import clear_padding, packed_width
from gxeflow.io.samples import SampleIds, checked_ids
from gxeflow.io.text.lines import decode, line_chunks
from gxeflow.io.variants import Variants, count_by_chromosome, normalise_chromosomes, text_array

MAGIC = b"\x6c\x1b\x01"
RUN_BYTES = 1 << 21
_FIELDS = 6


def open_source(path: Path, n_samples: int | None) -> Source:
    with reading(path), path.open("rb") as file:
        magic, size = file.read(3), path.stat().st_size
    if magic == MAGIC[:2] + b"\x00":
        raise InputError("is sample-major; rewrite it with `plink --make-bed`", file=path)
    if magic != MAGIC:
        raise InputError("not a PLINK .bed file: it does not start with PLINK's three magic bytes", file=path)
    bim = path.with_suffix(".bim")
    samples = read_fam(path.with_suffix(".fam"))
    chromosomes = count_by_chromosome(chain.from_iterable(fields[::_FIELDS] for fields, _ in _records(bim)))
    n_variants = sum(chromosomes.values())
    expected = len(MAGIC) + n_variants * packed_width(len(samples))
    if size != expected:
        raise InputError(
            f"its size is {size:,} bytes, but {len(samples):,} samples and {n_variants:,} variants need "
            f"{expected:,}; it is {'truncated, or ' if size < expected else ''}not of this .bim and .fam",
            file=path,
        )
    description = Description(len(samples), n_variants, samples, chromosomes, hard_calls=True)
    return Source(path, description, lambda: read_bim(bim), lambda: _runs(path, description))


def read_fam(path: Path) -> SampleIds:
    fid: list[str] = []
    iid: list[str] = []
    lines = []
    for fields, numbers in _records(path):
        fid += fields[0::_FIELDS]
        iid += fields[1::_FIELDS]
        lines.append(numbers)
    return checked_ids(iid, fid, file=path, lines=np.concatenate(lines))


def read_bim(path: Path) -> Variants:
    parts = [
        (
            text_array(fields[1::_FIELDS]),
            normalise_chromosomes(fields[0::_FIELDS]),
            _positions(fields[3::_FIELDS], path, lines),
            text_array(fields[4::_FIELDS]),
            text_array(fields[5::_FIELDS]),
        )
        for fields, lines in _records(path)
    ]
    return Variants(*map(np.concatenate, zip(*parts, strict=True)))


def _records(path: Path) -> Iterator[tuple[list[str], NDArray[np.int64]]]:
    """Chunks of a .bim or .fam: the fields of all lines in one list, and the lines' numbers."""
    first_line, is_empty = 1, True
    for chunk in line_chunks(path):
        text = decode(chunk)
        counts = np.fromiter(map(len, map(str.split, text.split("\n")[:-1])), np.int64)
        for row in np.flatnonzero((counts != _FIELDS) & (counts != 0))[:1]:
            cause = f"has {counts[row]} fields, but a {path.suffix} file has {_FIELDS}"
            raise InputError(cause, file=path, place=f"line {first_line + row}")
        if counts.any():
            is_empty = False
            yield text.split(), first_line + np.flatnonzero(counts)
        first_line += len(counts)
    if is_empty:
        raise InputError("the file is empty", file=path)


def _positions(texts: list[str], path: Path, lines: NDArray[np.int64]) -> NDArray[np.int64]:
    positions = np.fromiter(map(_number, texts), np.float64)  # not int(): R writes 100000 as 1e+05
    for row in np.flatnonzero((positions != np.round(positions)) | (np.abs(positions) > 2**53))[:1]:
        cause = f"the position {texts[row]!r} is not a whole number"
        raise InputError(cause, file=path, place=f"line {lines[row]}")
    return positions.astype(np.int64)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _runs(path: Path, description: Description) -> Iterator[NDArray[np.uint8]]:
    width = packed_width(description.n_samples)
    step = max(1, RUN_BYTES // width)
    with reading(path), path.open("rb") as file:
        file.seek(len(MAGIC))
        for start in range(0, description.n_variants, step):
            run = np.empty((min(step, description.n_variants - start), width), dtype=np.uint8)
            if file.readinto(run.data) != run.nbytes:
                raise EOFError
            clear_padding(run, description.n_samples)
            yield run
