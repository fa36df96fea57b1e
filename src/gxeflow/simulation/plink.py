"""Writing simulated genotypes as PLINK's files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Integers
from gxeflow.files.atomic import write_text

MAGIC, MISSING = b"\x6c\x1b\x01", 1


def packed(counts: NDArray[np.uint8], missing: Integers | None = None) -> bytes:
    """Give one variant's row of a .bed."""
    codes = np.zeros(-(-len(counts) // 4) * 4, np.uint8)
    codes[: len(counts)] = 3 - counts - (counts >> 1)  # the codes for 0, 1 and 2 copies are 3, 2 and 0
    codes[[] if missing is None else missing] = MISSING
    quads = codes.view("<u4")
    return (quads | quads >> 6 | quads >> 12 | quads >> 18).astype(np.uint8).tobytes()


def write_lists(bed: Path, ids: Iterable[str], variants: Iterable[tuple[int, str, int]]) -> None:
    """Write the .fam, and the .bim from each variant's chromosome, name and position."""
    write_text(bed.with_suffix(".fam"), "".join(f"{name}\t{name}\t0\t0\t0\t-9\n" for name in ids))
    write_text(bed.with_suffix(".bim"), "".join(f"{on}\t{name}\t0\t{at}\tA\tG\n" for on, name, at in variants))
