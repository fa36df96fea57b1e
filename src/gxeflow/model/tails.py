"""Tail probabilities as natural logarithms, which stay finite and ordered where p underflows."""

import math

import numpy as np
from scipy.special import betainc, betaln, chdtrc, gammaln, log_ndtr

from gxeflow.model.arrays import Floats

UNDERFLOW = 1e-280


def log_normal_tail(z: float) -> float:
    return float(log_ndtr(-z))


def log_f_tail(statistic: float, df_model: float, df_error: float) -> float:
    """log P(F > statistic)."""
    a, b, x = df_error / 2, df_model / 2, df_error / (df_error + df_model * statistic)
    direct = betainc(a, b, x)
    if not direct < UNDERFLOW:
        return math.log(direct)
    if x == 0:
        return -math.inf
    # I(x; a, b) = xᵃ (1 − x)ᵇ ₂F₁(a + b, 1; a + 1; x) / (a B(a, b)). So far out, the series' terms only shrink.
    total, term, k = 1.0, 1.0, np.arange(4096.0)
    while term > 1e-17 * total:
        terms = term * np.cumprod((a + b + k) / (a + 1 + k) * x)
        total, term, k = total + terms.sum(), terms[-1], k + len(k)
    return a * math.log(x) + b * math.log1p(-x) - math.log(a) - betaln(a, b) + math.log(total)


def log_f_tails(statistics: Floats, df_model: float, df_error: Floats | float) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        found = np.log(betainc(df_error / 2, df_model / 2, df_error / (df_error + df_model * statistics)))
    far = found < math.log(UNDERFLOW)
    pairs = zip(statistics[far], np.broadcast_to(df_error, statistics.shape)[far], strict=True)
    found[far] = [log_f_tail(statistic, df_model, df) for statistic, df in pairs]
    return found


def log_chi2_tails(statistics: Floats, df: int) -> Floats:
    if df == 1:
        return math.log(2) + log_ndtr(-np.sqrt(statistics))
    with np.errstate(divide="ignore"):
        found = np.log(chdtrc(df, np.maximum(statistics, 0)))
    # Far out, Γ(a, x) = xᵃ⁻¹ e⁻ˣ (1 + (a − 1) / x + (a − 1)(a − 2) / x² + …).
    far, a = found < math.log(UNDERFLOW), df / 2
    x = statistics[far] / 2
    series = 1 + np.cumprod((a - np.arange(1, 12)) / x[:, None], axis=1).sum(1)
    found[far] = (a - 1) * np.log(x) - x - gammaln(a) + np.log(series)
    return found
