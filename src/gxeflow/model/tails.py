"""Tail probabilities as natural logarithms, which stay finite and ordered where p underflows."""

import math

import numpy as np
from scipy.special import betainc, betaln, log_ndtr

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
