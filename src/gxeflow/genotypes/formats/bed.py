"""PLINK 1 binary genotypes. The counted allele is A1, the fifth column of the .bim."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Integers, consecutive_runs
from gxeflow.errors import InputError
from gxeflow.files.opening import reading
from gxeflow.genotypes.encoding import clear_padding, packed_width
from gxeflow.genotypes.formats.companions import count_bim_chromosomes, file_beside, read_bim, read_fam
from gxeflow.genotypes.formats.source import CHANGED, Description, Source

MAGIC = b"\x6c\x1b\x01"
RUN_BYTES = 1 << 21


def companions(path: Path, sample_files: Sequence[Path] = ()) -> list[Path]:
    return [file_beside(path, ".bim"), file_beside(path, ".fam")]


def open_source(path: Path, n_samples: int | None) -> Source:
    with reading(path), path.open("rb") as file:
        magic, size = file.read(3), path.stat().st_size
    if magic == MAGIC[:2] + b"\x00":
        raise InputError("is sample-major; rewrite it with `plink --make-bed`", file=path)
    if magic != MAGIC:
        raise InputError("not a PLINK .bed file: it does not start with PLINK's three magic bytes", file=path)
    bim, fam = companions(path)
    samples = read_fam(fam)
    chromosomes = count_bim_chromosomes(bim)
    n_variants = sum(chromosomes.values())
    expected = len(MAGIC) + n_variants * packed_width(len(samples))
    if size != expected:
        raise InputError(
            f"its size is {size:,} bytes, but {len(samples):,} samples and {n_variants:,} variants need "
            f"{expected:,}; it is {'truncated, or ' if size < expected else ''}not of this .bim and .fam",
            file=path,
        )
    description = Description(len(samples), n_variants, samples, chromosomes, hard_calls=True)

    def rows(variants: Integers, out: NDArray[np.uint8]) -> None:
        read_rows(path, len(MAGIC), variants, out)
        clear_padding(out, len(samples))

    return Source(
        path, description, cache(lambda: read_bim(bim)), lambda: _runs(path, description), packed=True, rows=rows
    )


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


def read_rows(path: Path, offset: int, variants: Integers, out: NDArray[Any]) -> None:
    """Fill `out` with the rows of `variants`, from a file that has such a row for each variant from `offset` on."""
    with reading(path), path.open("rb", buffering=0) as file:
        for index, start, stop in consecutive_runs(variants):
            unread = out[index : index + stop - start].reshape(-1).view(np.uint8).data
            place = offset + start * out[0].nbytes
            while len(unread):
                if not (count := os.preadv(file.fileno(), [unread[: 1 << 30]], place)):
                    cause = "this store is truncated; delete it and rerun" if path.suffix == ".h5" else CHANGED
                    raise InputError(cause, file=path)
                unread, place = unread[count:], place + count
