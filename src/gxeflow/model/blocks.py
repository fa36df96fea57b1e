"""Which variants pass quality control, and how a chromosome is cut into blocks."""

import numpy as np

from gxeflow.model.arrays import Flags, Floats, Integers

# A frequency that equals the limit must pass whichever allele is counted, and 1 − 0.99 is not 0.01.
ROUNDING = 1e-12


def passes_qc(mean: Floats, missing_rate: Floats, *, maf: float, missing: float) -> Flags:
    """`mean` is each variant's mean allele count, NaN if it has no call."""
    frequency = np.nan_to_num(np.minimum(mean, 2 - mean) / 2)
    return (frequency >= maf - ROUNDING) & (missing_rate <= missing + ROUNDING)


def count_blocks(n_variants: int, block_size: int, *, low_ld: bool = False) -> int:
    """Borders that are to move need blocks with room to grow."""
    room = 2 * border_reach(block_size) if low_ld and n_variants > block_size else 0
    return -(-n_variants // (block_size - room))


def border_reach(block_size: int) -> int:
    """How far a border may move, in variants."""
    return min(block_size // 10, 1000)


def cut_blocks(n_variants: int, block_size: int, *, low_ld: bool = False) -> list[Integers]:
    """The fewest runs of at most `block_size`, differing in size by at most one, the longer ones first."""
    count = count_blocks(n_variants, block_size, low_ld=low_ld)
    return np.array_split(np.arange(n_variants), count) if count else []
