"""Counts, numbers and names, as messages, file names and the report spell them."""

import hashlib
import math
import re
from collections.abc import Iterable
from itertools import islice

UNKNOWN = "–"
# Warnings that begin so are among the headlines.
MANY_RELATIVES = "many of the samples are relatives"
MOSTLY_ONE_FAMILY = "most of the samples are in families"
UNEXPLAINED_INFLATION = "the marginal tests are inflated far beyond what the trait's G explains"

EVERYONE = "all"  # the `group` that is no ancestry cluster
LONGEST_BYTES = 64
FORMULA_STARTS = ("=", "+", "-", "@")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    return UNKNOWN if math.isnan(share) else f"{100 * share:z.1f}%".replace("-", "−")


def p_value(neg_log_10: float) -> str:
    """Spell a p-value from its −log10, since the smallest do not fit a float."""
    if not math.isfinite(neg_log_10):
        return UNKNOWN if math.isnan(neg_log_10) else "0"
    if neg_log_10 < 3:
        return f"{10**-neg_log_10:.2g}"
    whole = math.ceil(neg_log_10)
    mantissa, carried = f"{10 ** (whole - neg_log_10):.1e}".split("e")
    return f"{mantissa}e{int(carried) - whole}"


def significant(value: float) -> str:
    return UNKNOWN if math.isnan(value) else f"{value:.3g}".replace("-", "−", value < 0)


def whole(count: float) -> str:
    return UNKNOWN if math.isnan(count) else f"{int(count):,}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def file_name_part(name: str) -> str:
    """Make a name safe to use in a file's name.

    What a path would misread is written as in a URL, and a long name is shortened. The metadata has it whole.
    """
    safe = re.sub(r"^\.|[\x00-\x1f\x7f%/\\]", lambda found: f"%{ord(found[0]):02X}", name)
    if len(safe.encode()) <= LONGEST_BYTES:
        return safe
    return (
        f"{safe.encode()[: LONGEST_BYTES - 9].decode(errors='ignore')}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    )


def warn_of_formulas(kind: str, names: Iterable[str]) -> list[str]:
    """A warning if a spreadsheet would take one of the names for a formula.

    Names are written as they are, so that programs can match them.
    """
    risky = (name for name in names if name.startswith(FORMULA_STARTS) and not re.fullmatch(r"[-+][\d.]*|.", name))
    return [
        f"the {kind} {name[:40]!r} is written to the tables as it is, and a spreadsheet would run it as a formula; "
        "import them as text"
        for name in islice(risky, 1)
    ]
