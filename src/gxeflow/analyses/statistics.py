"""Small statistical tools: transformations, tail probabilities, the F test and logistic regression.

Tail probabilities are natural logarithms, which stay finite and ordered where p underflows.

Sums over samples use `np.dot`: where the result is small, `@` holds Python's lock, and threads then take turns.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import scipy

from gxeflow.arrays import Flags, Floats, spans
from gxeflow.cohort.variables import ROWS_IN_CACHE, Context, with_intercept

if TYPE_CHECKING:
    from torch import Tensor

Numbers = TypeVar("Numbers", Floats, "Tensor")
UNDERFLOW = 1e-280
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # of a spline, as quantiles

ITERATION_LIMIT = 50
CERTAIN = 1e-7  # a fitted probability this near to its outcome means that the sample is separated

# Weights average 1, unless some kind of sample is never observed. The estimate is then too low by as much.
TOLERATED_SHORTFALL = 0.03
OBSERVED_TO_JUDGE = 20_000  # so many samples show a shortfall of that size


def average_ranks(values: Floats) -> Floats:
    """Ranks from 1, ties taking their average. scipy.stats has this too, but takes a second to import."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def rank_normal(values: Floats) -> Floats:
    return scipy.special.ndtri(average_ranks(values) / (len(values) + 1))


def standardise(values: Floats) -> Floats:
    """Scale to mean 0 and, with divisor n − 1, variance 1. Values that do not vary become zero."""
    if values.min() == values.max():
        return np.zeros_like(values)
    return (values - values.mean()) / values.std(ddof=1)


def is_binary(values: Floats) -> bool:
    low, high = values.min(), values.max()
    return bool(low < high and ((values == low) | (values == high)).all())


def curve_terms(e: Floats) -> Floats:
    """The columns [samples, terms] of e² and of one term a knot. With 1 and e, they span a quadratic spline in e."""
    # Given 1, e and e², the square above a knot and that below it are equivalent. The smaller is less collinear.
    sides = [(np.maximum(e - knot, 0) ** 2, np.minimum(e - knot, 0) ** 2) for knot in np.quantile(e, KNOTS)]
    return np.array([e**2, *(min(pair, key=np.sum) for pair in sides)]).T


class Residualiser:
    """Removes an intercept and independent covariates [samples, k] from any number of variables."""

    def __init__(self, covariates: Floats) -> None:
        centred = covariates - covariates.mean(0)
        self._columns = np.ascontiguousarray((centred / centred.std(0)).T)
        self._basis, self._triangle = np.linalg.qr(self._columns.T)

    def __call__(self, values: Floats) -> Floats:
        residual = values - values.mean()
        slopes = np.linalg.solve(self._triangle, np.dot(residual, self._basis))
        # A matrix product may round equal rows differently, and ranks would then order samples that are tied.
        for slope, column in zip(slopes, self._columns, strict=True):
            residual -= slope * column
        return residual


def widened_error(beta: Floats, se: Floats, log_p: Floats) -> Floats:
    """Give the standard error, or that which the two-sided p-value implies if it is larger and can be told."""
    z = -scipy.special.ndtri_exp(log_p - math.log(2))
    return np.fmax(se, np.abs(beta) / np.where(z > 0.2, z, np.nan))


def unskewed(t: Numbers, skew: Numbers) -> Numbers:
    """Make a sum of this skewness nearly normal, where it was divided by its own sandwich error (Hall, 1992)."""
    return t + skew * (t**2 / 3 + skew * t**3 / 27 + 1 / 6)


def skewness(values: Floats) -> Floats:
    """Of each column."""
    centred = values - values.mean(0)
    return (centred * (squares := centred**2)).mean(0) / squares.mean(0).clip(1e-200) ** 1.5


def skew_of_counts(frequency: Floats) -> Floats:
    """Give that of allele counts in Hardy–Weinberg proportions, or 0 for values that have no frequency."""
    return np.nan_to_num((1 - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency)).clip(1e-3))


def log_normal_tail(z: float) -> float:
    return float(scipy.special.log_ndtr(-z))


def log_f_tail(statistic: float, df_model: float, df_error: float) -> float:
    """The logarithm of P(F > statistic), even where that probability would underflow."""
    a, b, x = df_error / 2, df_model / 2, df_error / (df_error + df_model * statistic)
    direct = scipy.special.betainc(a, b, x)
    if not direct < UNDERFLOW:
        return math.log(direct)
    if x == 0:
        return -math.inf
    # I(x; a, b) = xᵃ (1 − x)ᵇ ₂F₁(a + b, 1; a + 1; x) / (a B(a, b)). So far out, the series' terms only shrink.
    total, term, k = 1.0, 1.0, np.arange(4096.0)
    while term > 1e-17 * total:
        terms = term * np.cumprod((a + b + k) / (a + 1 + k) * x)
        total, term, k = total + terms.sum(), terms[-1], k + len(k)
    return a * math.log(x) + b * math.log1p(-x) - math.log(a) - scipy.special.betaln(a, b) + math.log(total)


def log_f_tails(statistics: Floats, df_model: float, df_error: Floats | float) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        found = np.log(scipy.special.betainc(df_error / 2, df_model / 2, df_error / (df_error + df_model * statistics)))
    far = found < math.log(UNDERFLOW)
    pairs = zip(statistics[far], np.broadcast_to(df_error, statistics.shape)[far], strict=True)
    found[far] = [log_f_tail(statistic, df_model, df) for statistic, df in pairs]
    return found


def log_chi2_tails(statistics: Floats, df: int) -> Floats:
    if df == 1:
        return math.log(2) + scipy.special.log_ndtr(-np.sqrt(statistics))
    if df == 2:
        return np.maximum(statistics, 0) / -2
    with np.errstate(divide="ignore"):
        found = np.log(scipy.special.chdtrc(df, np.maximum(statistics, 0)))
    # Far out, Γ(a, x) = xᵃ⁻¹ e⁻ˣ (1 + (a − 1) / x + (a − 1)(a − 2) / x² + …).
    far, a = found < math.log(UNDERFLOW), df / 2
    x = statistics[far] / 2
    series = 1 + np.cumprod((a - np.arange(1, 12)) / x[:, None], axis=1).sum(1)
    found[far] = (a - 1) * np.log(x) - x - scipy.special.gammaln(a) + np.log(series)
    return found


def chi2_of(log_p: Floats, df: int) -> Floats:
    """Give the χ² statistics that have these tails."""
    if df <= 2:
        return -2 * log_p if df == 2 else scipy.special.ndtri_exp(log_p - math.log(2)) ** 2
    found, far = scipy.special.chdtri(df, np.exp(log_p.clip(math.log(UNDERFLOW)))), log_p < math.log(UNDERFLOW)
    for _ in range(8):  # far out, log p falls by nearly a half for each unit
        found[far] += 2 * (log_chi2_tails(found[far], df) - log_p[far])
    return found


def adjusted_r2(r2: float, n_samples: int, rank: int) -> float:
    return 1 - (1 - r2) * (n_samples - 1) / (n_samples - rank - 1)


def f_test(r2: float, n_samples: int, rank: int, *, intercept: bool) -> tuple[float, float]:
    """The F statistic and log p of a regression's R², or NaN if the design has no column to test."""
    if rank == 0:
        return math.nan, math.nan
    df_error = n_samples - rank - intercept
    statistic = max(r2, 0) / (1 - r2) * df_error / rank if r2 < 1 else math.inf
    return statistic, log_f_tail(statistic, rank, df_error)


def weighted_gram(x: Floats, weights: Floats) -> Floats:
    """The matrix x′ diag(weights) x, for weights that are not negative."""
    total, roots = np.zeros((x.shape[1], x.shape[1])), np.sqrt(weights)
    for rows in spans(len(x), ROWS_IN_CACHE):
        part = x[rows].T * roots[rows]
        total += np.dot(part, part.T)
    return total


def weighted_residuals(values: Floats, basis: Floats, weights: Floats, n_leading: int) -> tuple[Floats, Floats]:
    """The weighted least-squares residuals of the rows of `values`: on all of `basis`, and on its first columns.

    The basis has orthogonal columns of mean square 1.
    """
    gram = np.eye(basis.shape[1]) * len(basis) if (weights == 1).all() else weighted_gram(basis, weights)

    def on_first(count: int) -> Floats:
        left, inverse = values, np.linalg.pinv(gram[:count, :count], rcond=1e-13, hermitian=True)
        for _ in range(2):  # the second pass removes what rounding left of the first
            left = left - (np.dot(left * weights, basis[:, :count]) @ inverse) @ basis[:, :count].T
        return left

    return on_first(basis.shape[1]), on_first(n_leading)


def jackknife_variance(left_out: Floats) -> Floats:
    """The jackknife's variance, from the estimates without each block in turn, along the first axis."""
    return (len(left_out) - 1) * left_out.var(0)


@dataclass(frozen=True)
class LogisticFit:
    """A fitted logistic regression.

    `misfit` is each sample's fitted probability of the outcome that it does not have.
    """

    slopes: Floats
    misfit: Floats
    converged: bool

    @property
    def separated(self) -> Flags:
        return self.misfit < CERTAIN


def fit_logistic(x: Floats, cases: Flags, start: Floats | None = None) -> LogisticFit:
    """Fit a logistic regression of `cases` on `x`.

    `x` is [samples, k]: an intercept, then columns of about unit size. `start` has slopes for the first of them.
    """
    start = np.log([cases.mean() / (1 - cases.mean())]) if start is None else start
    signs, slopes = 2.0 * cases - 1, np.pad(start, (0, x.shape[1] - len(start)))

    def at(candidate: Floats) -> tuple[Floats, float]:
        """Each sample's misfit, and the negative log likelihood, at these slopes."""
        against = -signs * (x @ candidate)
        lesser = np.exp(-np.abs(against))
        return np.where(against > 0, 1, lesser) / (1 + lesser), float((against.clip(0) + np.log1p(lesser)).sum())

    misfit, loss = at(slopes)
    for _ in range(ITERATION_LIMIT):
        score = np.dot(signs * misfit, x)
        step = np.linalg.lstsq(weighted_gram(x, misfit * (1 - misfit)), score, rcond=1e-14)[0]
        # Separated samples approach their outcome for ever, so with those a smaller gain must do.
        if score @ step < (1e-9 if misfit.min() < CERTAIN else 1e-18):
            return LogisticFit(slopes, misfit, converged=True)
        while (trial := at(slopes + step))[1] > loss * (1 + 1e-12):
            step /= 2
        slopes, (misfit, loss) = slopes + step, trial
    return LogisticFit(slopes, misfit, converged=False)


class Observation:
    """Weights that let a trait with gaps stand for the whole sample set.

    They invert the chance of being observed, taken as a logistic function of the covariates, e and e².
    """

    def __init__(self, context: Context) -> None:
        e = np.array([values - values.mean() for values in context.exposures.values()]).T
        self._columns = with_intercept(context.covariates.values, e, e**2)[0]
        self._draws = np.random.default_rng(0).random(len(e))

    def weights(self, observed: Flags) -> Floats:
        return _inverse_chances(self._columns, observed)

    def can_weight(self, observed: Flags) -> bool:
        judged = np.flatnonzero(self._draws * np.count_nonzero(observed) < OBSERVED_TO_JUDGE)
        weights = _inverse_chances(self._columns.T.take(judged, axis=1).T, observed[judged])
        return bool(abs(weights.mean() - 1) <= TOLERATED_SHORTFALL)


def _inverse_chances(columns: Floats, observed: Flags) -> Floats:
    if observed.all():
        return np.ones(len(observed))
    misfit = fit_logistic(columns, observed).misfit
    return np.divide(1, 1 - misfit, out=np.zeros(len(observed)), where=observed)
