"""The tails of the statistics of sets, as natural logarithms, by the saddlepoint."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy

from gxeflow.analyses.statistics import log_normal_tail
from gxeflow.arrays import Floats

HIGHEST_P = 0.99  # in Cauchy's combination, where a p-value of 1 would outweigh any other
FARTHEST_TILT = 1e4


def _log_tail(
    at: float, low: float, high: float, slope: Callable[[float], float], others: Callable[[float], tuple[float, float]]
) -> float:
    """Give log P(T > at), from K′ and from K with K″. The saddlepoint lies between `low` and `high`."""
    tilt = scipy.optimize.brentq(lambda tilt: slope(tilt) - at, low, high, xtol=1e-13)
    cumulant, curvature = others(tilt)
    w = math.copysign(math.sqrt(max(2 * (tilt * at - cumulant), 1e-300)), tilt)
    return log_normal_tail(w + math.log(tilt * math.sqrt(curvature) / w) / w)


def log_mixture_tail(statistic: float, sizes: Floats) -> float:
    """Give log P(Σ size × χ²₁ > statistic) (Kuonen, 1999). The sizes may be negative, but not the largest."""
    at, sizes = statistic / sizes.max(), sizes[np.abs(sizes) > 1e-10 * sizes.max()] / sizes.max()
    if at <= 1e-9 and sizes.min() > 0:
        return 0
    if abs(at - sizes.sum()) < 1e-3:  # the formula fails at the mean, where the skewness alone matters
        return log_normal_tail(8 / 6 * np.sum(sizes**3) / (2 * np.sum(sizes**2)) ** 1.5)

    def others(tilt: float) -> tuple[float, float]:
        return -np.log1p(-2 * tilt * sizes).sum() / 2, 2 * np.sum((sizes / (1 - 2 * tilt * sizes)) ** 2)

    low = -len(sizes) / at if sizes.min() > 0 else (1 - 1e-12) / (2 * sizes.min())
    return _log_tail(at, low, (1 - 1e-12) / 2, lambda tilt: np.sum(sizes / (1 - 2 * tilt * sizes)), others)


def log_tails_of_cases(score: float, loadings: Floats, chances: Floats, rest: float) -> float:
    """Give both tails of Σ loading × (case − chance), plus a normal part of variance `rest`."""
    deviation, odds = math.sqrt(loadings**2 @ (chances * (1 - chances)) + rest), scipy.special.logit(chances)
    at, rest = abs(score) / deviation, max(rest / deviation**2, 1e-3)

    def upper(own: Floats) -> float:
        def slope(tilt: float) -> float:
            return own @ (scipy.special.expit(odds + tilt * own) - chances) + rest * tilt

        def others(tilt: float) -> tuple[float, float]:
            tilted = scipy.special.expit(odds + tilt * own)
            cumulant = np.sum(np.logaddexp(0, odds + tilt * own) - np.logaddexp(0, odds)) - tilt * own @ chances
            return cumulant + rest * tilt**2 / 2, own**2 @ (tilted * (1 - tilted)) + rest

        return _log_tail(at, 0, FARTHEST_TILT, slope, others) if slope(FARTHEST_TILT) > at else -FARTHEST_TILT

    return min(0, float(np.logaddexp(upper(loadings / deviation), upper(-loadings / deviation))))


def log_cauchy(log_p: Sequence[float]) -> float:
    """Combine p-values, however they are correlated (Liu and Xie, 2020)."""
    if min(log_p) < -40:
        return math.log(len(log_p)) - float(np.logaddexp.reduce(-np.array(log_p)))
    mean = sum(1 / math.tan(math.pi * min(math.exp(one), HIGHEST_P)) for one in log_p) / len(log_p)
    return math.log(math.atan2(1, mean) / math.pi)
