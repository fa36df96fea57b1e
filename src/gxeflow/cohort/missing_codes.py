"""Numbers that may stand for a missing value, such as -9 or 7777."""

from collections.abc import Callable
from itertools import product

import numpy as np

from gxeflow.arrays import Flags, Floats
from gxeflow.errors import InputError

PLINK_MISSING = -9
_NINES = (-99999, -9999, -999, -99, 999, 9999, 99999)  # not 99, which is often an age or a percentage
MOST_CODES = 12  # at each end of a column

Fault = Callable[[Flags, str], InputError]


def settle_usual_codes(values: Floats, fault: Fault) -> list[str]:
    """Blank -9 where it is an outlier, and ask where it, or a run of nines, could mean either thing."""
    for code in _outlying(_NINES, values[values != PLINK_MISSING]):
        raise fault(values == code, f"{code} looks like a code for missing. {_advice(code)}")
    is_code = values == PLINK_MISSING
    if not is_code.any():
        return []
    if not _is_outlier(PLINK_MISSING, values):
        raise fault(is_code, f"-9 could be a value or a code for missing. {_advice(PLINK_MISSING)}")
    values[is_code] = np.nan
    return [f"-9 is read as missing in {is_code.sum():,} rows, as it lies far from the other values"]


def doubtful_values(values: Floats) -> str | None:
    """A sentence that names any values which seem to be codes for missing, or else None."""
    codes = [
        f"{code:.10g}" for code in sorted({*_isolated_values(values), *_outlying((*_NINES, PLINK_MISSING), values)})
    ]
    if not codes:
        return None
    listed = f"{', '.join(codes[:-1])} and {codes[-1]} lie" if codes[1:] else f"{codes[0]} lies"
    return f"{listed} far from the other values, but {'are' if codes[1:] else 'is'} read as such"


def _isolated_values(values: Floats) -> list[float]:
    """The repeated values beyond a wide gap, and a few negative whole numbers where no other value is negative."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    before = np.r_[0, counts.cumsum()]

    def is_wide(rest: Floats, edge: int, beyond: int) -> bool:
        """Whether the gap between two values is wide beside the rest.

        A narrower gap will do before a value that 1% of the samples have.
        """
        gap, is_common = abs(distinct[beyond] - distinct[edge]), counts[beyond] >= max(10, before[-1] / 100)
        parts, steps = (6, 2) if is_common else (3, 2.5)
        return bool(parts * gap > rest[-1] - rest[0] and gap >= steps * np.median(np.diff(rest[:1000])))

    # A scale such as -2 to 2, or one that runs smoothly through 0 down to -3, is meant.
    negative = distinct[: (zero := np.searchsorted(distinct, 0))]
    is_smooth = (
        distinct[max(0, zero - 3) : zero + 1].tolist() == [-3, -2, -1, 0] and 3 * counts[zero - 1] >= counts[zero]
    )
    are_signs = 0 < len(negative) <= MOST_CODES and (negative == negative.round()).all()
    are_signs = are_signs and negative[0] != -distinct[-1] and not is_smooth
    for low, high in sorted(product(range(MOST_CODES + 1), repeat=2), key=sum, reverse=True):
        end = len(distinct) - high
        if end - low < 2 or 2 * (before[end] - before[low]) <= before[-1]:
            continue
        rest = distinct[low:end]
        is_low = low == 0 or (are_signs and low == len(negative)) or is_wide(rest, low, low - 1)
        if is_low and (high == 0 or is_wide(rest, end - 1, end)):
            outside = (*range(low), *range(end, len(distinct)))
            return [distinct[at] for at in outside if counts[at] > 1 or (are_signs and distinct[at] < 0)]
    return []


def _outlying(codes: tuple[int, ...], values: Floats) -> list[int]:
    extremes = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
    return [code for code in codes if code in extremes and _is_outlier(code, values)]


def _is_outlier(code: int, values: Floats) -> bool:
    others = values[~np.isnan(values) & (values != code)]
    if not len(others) or (code < 0 and others.min() >= 0):
        return code < 0
    gap = others.min() - code if code < 0 else code - others.max()
    return bool(abs(others.mean() - code) > 5 * others.std() and gap > others.std())


def _advice(code: int) -> str:
    return f"Set `tables.missing` to ['{code}'] if it means missing, or to [] if it is a value"
