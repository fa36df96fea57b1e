"""Who is male, and so has one X: as a column or a list of samples says, or else as the calls on X show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gxeflow.arrays import Flags, Floats, evenly_spaced
from gxeflow.errors import InputError
from gxeflow.files.records import stored_as
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across
from gxeflow.linalg.packing import CALLED_WITHIN

MOST_VARIANTS = 600
LOWEST_FREQUENCY = 0.05
RARELY = 0.25  # of what a diploid sample would have
TELLING = 15  # calls of a kind that a diploid sample is expected to have, for their lack to be no chance
BARELY_TELLING = 3
MANY, SOME = 0.35, 0.1  # of the samples. LD leaves fewer women than `MANY` without heterozygous calls
_CODES = {"m": 1, "male": 1, "man": 1, "men": 1, "1": 1, "f": 0, "female": 0, "woman": 0, "women": 0, "w": 0, "2": 0}


@stored_as("Males")
@dataclass(frozen=True)
class Males:
    """`are_doubled` says whether the files count a male's allele on X as 2.

    They are not `are_known` if nothing names most of them, and the calls are too few to.
    """

    is_male: Flags
    are_doubled: bool
    are_known: bool

    def doses(self, x_males: int) -> Floats | None:
        """Give the factor for each sample's values on X, unless they stand as they are."""
        return np.where(self.is_male, 0.5, 1) if x_males == 1 and self.are_doubled else None


def maleness(words: Sequence[str]) -> Floats:
    """Read sexes as PLINK does: 1 for a male, 0 for a female, and NaN for any other word."""
    return np.array([_CODES.get(word.casefold(), np.nan) for word in words], dtype=float)


def maleness_of_column(values: Floats, levels: Sequence[str] | None) -> Floats:
    """Read a column of words, of 1 and 2, or of 0 and 1. In both codings, 1 is a male."""
    is_known = ~np.isnan(values)
    distinct, places = np.unique(values[is_known], return_inverse=True)
    words = [levels[int(one)] if levels else f"{one:g}" for one in distinct]
    codes = maleness(["f" if word == "0" and "2" not in words else word for word in words])
    if unknown := [word for word, code in zip(words, codes, strict=True) if np.isnan(code) and word != "0"]:
        raise InputError(
            f"has {unknown[0]!r}, and must be male and female, 1 and 2, or 1 and 0", place="key `samples.sex`"
        )
    found = np.full(len(values), np.nan)
    found[is_known] = codes[places]
    return found


def find_males(on_x: Sequence[VariantSet], rows: SampleRows, stated: Floats, *, is_by_key: bool) -> Males:
    """`stated` is each sample's `maleness`. The calls decide where it is unknown."""
    seen, expected, totals = np.zeros((2, len(stated))), np.zeros(2), np.zeros(len(stated))
    n_doubtful = 0
    for part in take_across(on_x, np.array(evenly_spaced(sum(map(len, on_x)), MOST_VARIANTS))):
        is_absent = rows[next(iter(part.pieces))] < 0
        for values in part.values(rows):
            calls = np.where(is_absent, np.nan, values.round())
            frequency = np.nansum(calls, 1) / (2 * (~np.isnan(calls)).sum(1)).clip(1)
            is_common = np.minimum(frequency, 1 - frequency) >= LOWEST_FREQUENCY
            seen += [(calls[is_common] == count).sum(0) for count in (1, 2)]
            expected += [(2 * frequency * (1 - frequency))[is_common].sum(), (frequency**2)[is_common].sum()]
            totals += (~np.isnan(calls)).sum(0)
            n_doubtful += int((np.abs(values - calls)[is_common] > CALLED_WITHIN).sum())
    lacks_ones, lacks_twos = (seen < RARELY * expected[:, None]) & (totals > 0)
    is_haploid = lacks_ones | ((seen[1] == 0) & lacks_twos & (expected[1] > TELLING))
    of_males, of_females = (
        is_haploid[own].sum() / max(1, own.sum()) for own in ((stated == 1) & (totals > 0), stated == 0)
    )
    # Inbred lines all seem haploid, males that were imputed as diploid none, and males of poor dosages only some.
    is_contradicted = of_females > MANY and is_haploid[totals > 0].mean() < 1 - SOME
    is_contradicted |= MANY < of_males < 1 - MANY and n_doubtful < SOME * expected[0] * (totals > 0).sum()
    if is_contradicted and expected[0] > TELLING:
        if is_by_key:
            cause = (
                f"the calls show one X in {of_females:.0%} of its females and {of_males:.0%} of its males; write male "
                "and female, or 1 for a male"
            )
            raise InputError(cause, place="key `samples.sex`")
        stated = np.full(len(stated), np.nan)
    are_known = bool(expected[0] > BARELY_TELLING or np.isnan(stated).mean() < 0.5)
    is_male = np.where(np.isnan(stated), is_haploid, stated == 1)
    return Males(is_male, bool(seen[1, is_male].sum() > RARELY * seen[0, is_male].sum()), are_known)
