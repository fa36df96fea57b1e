"""Rare variants as a sparse matrix of the copies that their carriers have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gxeflow.arrays import Flags, Floats, Integers, spans
from gxeflow.genotypes.blocks import SampleRows, VariantSet
from gxeflow.genotypes.encoding import Encoding, from_dosages
from gxeflow.genotypes.quality import ROUNDING, Judge
from gxeflow.genotypes.reader import Genotypes
from gxeflow.genotypes.variants import PARTLY_HAPLOID

BYTES_AT_ONCE = 1 << 22
LEAST_DOSAGE = 0.1  # imputation leaves a trace of every allele in nearly everyone
# By PLINK's code: the copies of the counted allele, and of the other. A missing call has none of the rare one.
_COPIES = np.array([[2, 0, 1, 0], [0, 0, 1, 2]], float)


def rare_copies(parts: Sequence[VariantSet], rows: SampleRows, judge: Judge, highest: float) -> sparse.csr_array:
    """Give [variants, samples] of the minor allele. One that fails QC, or is commoner than `highest`, has none."""
    n_samples, found = len(next(iter(rows.values()))), []
    for part in parts:
        for key, places in part.pieces.items():
            file, is_present = part.files[key], rows[key] >= 0
            sample_at, is_chosen = np.full(file.n_samples + 3, -1), judge.samples(key, file)  # a byte has padding
            sample_at[rows[key][is_present]] = np.flatnonzero(is_present)
            for run in spans(len(places), max(1, BYTES_AT_ONCE // file.row_bytes)):
                read = file.read(places[run])
                quality = judge(read, places[run], file, is_chosen, part.chromosome not in PARTLY_HAPLOID)
                rare = np.flatnonzero(quality.passes & (1 - np.abs(quality.means - 1) <= 2 * (highest + ROUNDING)))
                variants, samples, copies = _entries(read[rare], file, quality.means[rare] > 1)
                is_kept = (copies >= LEAST_DOSAGE) & (sample_at[samples] >= 0)
                entries = copies[is_kept], (rare[variants[is_kept]], sample_at[samples[is_kept]])
                found.append(sparse.csr_array(entries, shape=(len(read), n_samples)))
    return sparse.vstack(found, format="csr")


def _entries(rows: NDArray[Any], file: Genotypes, counts_major: Flags) -> tuple[Integers, Integers, Floats]:
    """List the variants, samples and copies of all that may be carriers. Calls are searched four to a byte."""
    if file.encoding is not Encoding.CALLS:
        values = from_dosages(rows) if file.encoding is Encoding.DOSAGES else rows
        values[counts_major] = 2 - values[counts_major]
        variants, samples = np.divmod(np.flatnonzero(values >= LEAST_DOSAGE), values.shape[1])
        return variants, samples, values[variants, samples].astype(float)
    usual = np.where(counts_major, 0, 0xFF).astype(np.uint8)
    variants, places = np.divmod(np.flatnonzero(rows != usual[:, None]), rows.shape[1])
    copies = _COPIES[1 * counts_major[variants, None], rows[variants, places, None] >> 2 * np.arange(4) & 3]
    return variants.repeat(4), (4 * places[:, None] + np.arange(4)).ravel(), copies.ravel()
