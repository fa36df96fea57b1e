"""Which variants pass quality control, and how a chromosome is cut into blocks."""

import numpy as np

from gxeflow.model.arrays import Flags, Floats, Integers

# A frequency that equals the limit must pass whichever allele is counted, and 1 − 0.99 is not 0.01.
ROUNDING = 1e-12


def passes_qc(mean: Floats, missing_rate: Floats, *, maf: float, missing: float) -> Flags:
    """`mean` is each variant's mean allele count, NaN if it has no call."""
    frequency = np.nan_to_num(np.minimum(mean, 2 - mean) / 2)
    return (frequency >= maf - ROUNDING) & (missing_rate <= missing + ROUNDING)


def cut_blocks(n_variants: int, block_size: int) -> list[Integers]:
    """The fewest runs of at most `block_size`, differing in size by at most one, the longer ones first."""
    return np.array_split(np.arange(n_variants), -(-n_variants // block_size)) if n_variants else []
