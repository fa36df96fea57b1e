"""Numbers as a reader wants them."""

import math

UNKNOWN = "–"


def percent(share: float) -> str:
    return UNKNOWN if math.isnan(share) else f"{100 * share:z.1f}%".replace("-", "−")


def p_value(neg_log_10: float) -> str:
    """From its logarithm, since the smallest do not fit a float."""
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
    return f"{int(count):,}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
