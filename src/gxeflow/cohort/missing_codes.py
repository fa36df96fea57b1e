"""Numbers that stand for a missing value, such as -9 or 7777, told from values by their spelling and their distance."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.errors import InputError

PLINK_MISSING = -9
MOST_CODES = 12  # at each end of a column
MANY_VALUES = 10  # fewer may be a ladder of doses, whose steps can be of any size
TAIL_SAMPLES = 20
UNLIKELY_GAP = 7  # times the one that is expected

# Such as 8, 77, 98, 555, 9996 and 999.9, and the largest numbers that one or two bytes hold.
_CODE = re.compile(
    r"[7-9]|([5-9])\1|(\d)\2{2,}|9+[5-8]|9{2,}\d|8{2,}[79]|(?P<digit>[7-9])+\.(?P=digit)+|255|32767|65535"
)
_NO_ANSWER = re.compile(
    r"refus|declined|declines? to|prefer\w* not|(do ?n.?t|not) know|no (answer|response|data)|inapplicable|^dk$|"
    r"not (applic|app\b|ask|answ|ascert|avail|stated|record)|(^|valid |legitimate |logical )skip\b|skipped|"
    r"(unknown|missing)(?! (?!data|value|answer|response|info|status|(or|and|by|due|if|for|from|in) )[a-z])",
    re.IGNORECASE,
)

Fault = Callable[[Flags, str], InputError]


def blank_minus_nine(values: Floats, fault: Fault) -> list[str]:
    """Blank -9 where it is an outlier, and ask where it could mean either thing. Give a note of what was blanked."""
    is_code = values == PLINK_MISSING
    if not is_code.any():
        return []
    others = values[~np.isnan(values) & ~is_code]
    lowest = others.min(initial=0)
    if lowest < 0 and min((others.mean() - PLINK_MISSING) / 5, lowest - PLINK_MISSING) <= others.std():
        if _is_among_its_like(int(is_code.sum()), others):
            return []
        advice = "Set `tables.missing` to ['-9'] if it means missing, or to [] if it is a value"
        raise fault(is_code, f"-9 could be a value or a code for missing. {advice}")
    values[is_code] = np.nan
    return [f"-9 is read as missing in {is_code.sum():,} rows, as it lies far from the other values"]


def _is_among_its_like(count: int, others: Floats) -> bool:
    """Whether -9 is no commoner than its negative neighbours, in a column so coarse that it could be hit exactly."""
    distinct, counts = np.unique(others[others < 0], return_counts=True)
    distances = np.abs(distinct - PLINK_MISSING)
    nearest = distances.argsort()[:3]
    if len(nearest) < 2 or distances[nearest[0]] > 5:
        return False
    return bool(count <= 2 + 3 * counts[nearest].max() and (others == np.floor(others)).mean() > 0.002)


def means_no_answer(label: str) -> bool:
    """Whether a value's label, such as `Refused` or `Don't know`, says that there is no value."""
    return bool(_NO_ANSWER.search(label))


def describe_codes(codes: Iterable[float]) -> str:
    """The start of a sentence that names some codes."""
    *first, last = (f"{code:.10g}" for code in codes)
    return f"{', '.join(first)} and {last} look like codes" if first else f"{last} looks like a code"


@np.errstate(over="ignore", invalid="ignore")  # values near the limits of a float have no finite distance
def evident_codes(values: Floats) -> list[float]:
    """The values at either end of a column that are codes beyond reasonable doubt, in order."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) == 2:  # which have no spread to judge a distance by
        return [code for code in distinct.tolist() if re.fullmatch(r"-99+|999+", f"{code:g}")]
    # The codes at one end would hide those at the other, by widening the column's range.
    low = _negative_codes(distinct, counts)
    high = _top_codes(distinct[low:], counts[low:])
    rest = ~np.isin(distinct, high)
    lowest = distinct[:low].tolist() or [-code for code in _top_codes(-distinct[rest][::-1], counts[rest][::-1])]
    return sorted([*lowest, *high])


def _top_codes(distinct: Floats, counts: Integers) -> list[float]:
    """The codes among the highest of some rising values. A few stray values may lie among them."""
    for start in range(max(2, len(distinct) - MOST_CODES), len(distinct)):
        rest = distinct[:start]
        if 6 * (distinct[start] - rest[-1]) <= rest[-1] - rest[0]:
            continue
        beyond = zip(distinct[start:], counts[start:], strict=True)
        is_code = np.array([_is_code(value, count, rest, counts[:start].sum()) for value, count in beyond])
        n_coded = counts[start:][is_code].sum()
        is_mostly_codes = is_code[0] and n_coded >= 0.8 * counts[start:].sum()
        are_days_of_a_week = distinct[-1] == 7 and rest[-1] > 2
        if is_mostly_codes and not are_days_of_a_week and _stands_apart(distinct[start], n_coded, rest, counts[:start]):
            return distinct[start:][is_code].tolist()
    return []


def _is_code(value: float, count: int, rest: Floats, n_rest: int) -> bool:
    """Whether a value above the `rest` is spelt as codes are, or else is repeated and absurdly far from them."""
    distance, has_many = (value - rest[-1]) / (rest[-1] - rest[0]), len(rest) >= MANY_VALUES
    spelling = f"{value:.7g}" if value > 0 else ""
    if not _CODE.fullmatch(spelling):
        return bool(value != 0 and count > 2 and distance > (10 if has_many else 100))
    if count == 1:
        return bool(distance > 1 if len(spelling) > 2 else distance > 3 and n_rest >= TAIL_SAMPLES)
    # One digit is a code only beside a measurement, or beside answers that are numbered one by one.
    return bool(len(spelling) > 1 or has_many or (np.diff(rest) == 1).all())


def _stands_apart(value: float, n_beyond: int, rest: Floats, counts: Integers) -> bool:
    """Whether the gap below a value is more than the column's steps, and more than its tail would bridge.

    A skewed or top-coded column has gaps too. In a tail that falls as a power does, the gap below the k highest values
    is exponential on a log scale, with a k-th of the mean excess of those under them.
    """
    step, ends_abruptly = np.median(np.diff(rest[-1000:])), counts[-1] >= TAIL_SAMPLES and n_beyond > 2
    logs = np.log(np.r_[rest, value] - rest[0] + step)
    tail = np.repeat(logs[:-1], counts)[-_tail_size(counts) :]
    is_unlikely = n_beyond * (logs[-1] - logs[-2]) > UNLIKELY_GAP * (tail.mean() - tail[0])
    return bool(is_unlikely and value - rest[-1] >= (2 if ends_abruptly else 5) * step)


def _tail_size(counts: Integers) -> int:
    return min(TAIL_SAMPLES, max(1, counts.sum() // 2))


def _negative_codes(distinct: Floats, counts: Integers) -> int:
    """Count the negative values, if they are a few whole numbers that do not continue the scale of the others."""
    zero = int(np.searchsorted(distinct, 0))
    negative, rest = distinct[:zero], distinct[zero:]
    if not 0 < zero <= MOST_CODES or len(rest) < 2 or (negative != negative.round()).any():
        return 0
    if negative[0] == -rest[-1]:  # a scale such as -2 to 2
        return 0
    gaps, step = np.diff(distinct[: zero + 1]), np.median(np.diff(rest[:6]))
    tail = rest[np.searchsorted(counts[zero:].cumsum(), _tail_size(counts[zero:]))] - rest[0]
    if gaps[-1] > (max(1.5 * step, tail) if counts[:zero].mean() >= 2 else max(4.5 * step, 2 * tail)):
        return zero
    # Were they values, the step above a common one would not stay empty.
    if ((counts[:zero] >= 5) & (gaps >= 2 * step)).any() and len(rest) > zero + 1:
        return zero
    # With no hole, a long scale that is at its fullest at 0 must all but end there.
    at_zero, above = counts[zero : zero + 2]
    most = at_zero if len(rest) >= MANY_VALUES else min(at_zero, above)
    return zero if len(rest) > 5 and 3 * at_zero >= 2 * above and 5 <= counts[zero - 1] <= most / 4 else 0
