"""Compiled loops that compare samples by counting bits.

They work on `planes`: uint64 [samples, 3, words]. Each word has a bit for each of 64 variants, which is set in plane
`HOMOZYGOUS` for 0 or 2 copies, in `TWO` for 2 and in `HETEROZYGOUS` for 1. A missing call sets none.
"""

import numpy as np

from gxeflow.linalg.kernels.cpu_loops import Array, compiled, popcount
from gxeflow.linalg.packing import LOW_BITS

HOMOZYGOUS, TWO, HETEROZYGOUS = range(3)
VARIANTS_IN_WORD = 64
_LOW, _ONE, _TWO, _CODE = (np.uint64(value) for value in (LOW_BITS, 1, 2, 3))


@compiled
def _interleaved(packed: Array, start: int, sample: int) -> np.uint64:
    """One sample's codes for 32 variants. Those past the last are missing."""
    codes, column, shift = _LOW, np.uint64(sample >> 2), np.uint64(2 * (sample & 3))
    for row in range(start, min(start + VARIANTS_IN_WORD // 2, len(packed))):
        codes = codes << _TWO | np.uint64(packed[np.uint64(row), column]) >> shift & _CODE
    return codes


@compiled
def fill_planes(planes: Array, first_word: int, packed: Array, samples: Array) -> None:
    """Write the samples' bit planes from `first_word` on, given calls [variants, bytes] in PLINK's coding."""
    for start in range(0, len(packed), VARIANTS_IN_WORD):
        word = first_word + start // VARIANTS_IN_WORD
        for place, sample in enumerate(samples):
            one, other = _interleaved(packed, start, sample), _interleaved(packed, start + 32, sample)
            low, high = one & _LOW | (other & _LOW) << _ONE, one >> _ONE & _LOW | other & ~_LOW
            planes[place, HOMOZYGOUS, word] = ~(low ^ high)
            planes[place, TWO, word] = ~(low | high)
            planes[place, HETEROZYGOUS, word] = high & ~low


@compiled
def multiply(out: Array, left: Array, right: Array) -> None:
    """Write to `out` [left, right] the sums of products of the counts less 1, in which a missing call is 0."""
    for row in range(len(left)):
        homozygous, two = left[row, HOMOZYGOUS], left[row, TWO]
        for column in range(len(right)):
            others, other_two = right[column, HOMOZYGOUS], right[column, TWO]
            both = opposite = np.uint64(0)
            for word in range(len(two)):
                shared = homozygous[word] & others[word]
                both += popcount(shared)
                opposite += popcount(shared & (two[word] ^ other_two[word]))
            out[row, column] = np.int64(both) - 2 * np.int64(opposite)


@compiled
def add_counts(out: Array, planes: Array, first: Array, second: Array) -> None:
    """Adds to `out` [pairs, 5] the variants at which the first, the second and both are heterozygous, at which they
    are opposite homozygotes, and all that count: those at which both are called.
    """
    for pair in range(len(out)):
        one, other = planes[first[pair]], planes[second[pair]]
        in_first = in_second = in_both = opposite = called = np.uint64(0)
        for word in range(planes.shape[2]):
            mixed, other_mixed = one[HETEROZYGOUS, word], other[HETEROZYGOUS, word]
            shared = (one[HOMOZYGOUS, word] | mixed) & (other[HOMOZYGOUS, word] | other_mixed)
            in_first += popcount(mixed & shared)
            in_second += popcount(other_mixed & shared)
            in_both += popcount(mixed & other_mixed)
            opposite += popcount(one[HOMOZYGOUS, word] & other[HOMOZYGOUS, word] & (one[TWO, word] ^ other[TWO, word]))
            called += popcount(shared)
        for column, count in enumerate((in_first, in_second, in_both, opposite, called)):
            out[pair, column] += np.int32(count)
