"""One trait's tests of a set. Only the carriers are written out: all other samples enter through sums over them.

    Z = G∘e, given X and the main effects G      u = Z′r      burden = Σu      SKAT = u′u

A quantitative trait's samples are weighted by a model of their noise, and u has a sandwich covariance. A binary trait
has the model's, widened to agree with a saddlepoint.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from gxeflow.analyses import sets
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.sets.tails import log_cauchy, log_mixture_tail, log_tails_of_cases
from gxeflow.analyses.statistics import chi2_of, log_normal_tail, unskewed, weighted_gram
from gxeflow.arrays import Floats, Integers

POOLED_UP_TO = 10  # copies. Alone, such a variant would lose most of its carriers to its own main effect
WEIGHT_POWER = 24  # of 1 − frequency, as in the density of Beta(1, 25)
NOISE_STEPS, LARGEST_SQUARE, WIDEST_NOISE = 20, 25, 7
RIDGE, LONGEST_STEP, ITERATIONS = 0.01, 2.5, 50  # the ridge keeps finite the effect of a variant that no case has
NORMAL_WITHIN = 2  # deviations
MOST_GAINED = 0.3  # deviations, by allowing for skew. One extreme value can make both the sum and the skew
DEGENERATE = 1e-8


class _Fit(NamedTuple):
    """A model on the carriers. Its `columns` begin with Q, and `inverse` is that of their Gram over all samples."""

    columns: Floats
    inverse: NDArray[np.floating[Any]]
    weights: Floats
    residual: Floats
    beta: Floats


class _Rest(NamedTuple):
    """Q′WQ and Q′R²Q among those who carry nothing."""

    gram: Floats
    noise: Floats


class _Tests(NamedTuple):
    beta: float = math.nan
    se: float = math.nan
    burden: float = math.nan
    skat: float = math.nan

    @property
    def combined(self) -> float:
        return math.nan if math.isnan(self.burden) else log_cauchy([self.burden, self.skat])


class SetModel:
    """`_basis` is a Q that spans X, with Q′WQ = I. `_residual` has each sample's score."""

    def __init__(self, model: TraitModel) -> None:
        x, residual, self._is_binary = model.design.columns, model.fit.residual, model.fit.n_cases is not None
        self._weights = weights = model.fit.weights if self._is_binary else 1 / _noise(x, residual)
        sizes, directions = np.linalg.eigh(weighted_gram(x, weights))
        kept = sizes > 1e-11 * sizes.max()
        self._basis = basis = np.ascontiguousarray(x @ (directions[:, kept] / np.sqrt(sizes[kept])))
        if not self._is_binary:
            residual = weights * (residual - basis @ np.dot(weights * residual, basis))
        self._residual, self._exposure = residual, model.design.terms[:, 0]
        self._noise = weighted_gram(basis, residual**2)
        standard = residual / np.sqrt(weights)
        self._squares, self._cubes = np.dot(standard, standard), np.dot(standard**2, standard)
        self._lean = np.dot(standard**2 * np.sqrt(weights), basis)  # by which a change in Q's coefficients moves those

    def test(self, variants: Integers, samples: Integers, copies: Floats) -> tuple[Any, ...]:
        """Give the `NUMBERS` of a set, from a list of its entries."""
        carriers, rows = np.unique(samples, return_inverse=True)
        totals = np.bincount(variants, copies)
        sizes = np.count_nonzero(totals), len(carriers)
        if len(carriers) < sets.FEWEST_CARRIERS:
            return *sizes, *[math.nan] * 6, sets.FEW
        most_columns = max(1, sets.MOST_ENTRIES // len(carriers))
        pooled_up_to = max(POOLED_UP_TO, np.sort(totals)[::-1][most_columns:].max(initial=0))
        columns = np.where(totals > pooled_up_to, np.cumsum(totals > pooled_up_to), 0)
        columns -= not ((totals > 0) & (totals <= pooled_up_to)).any()
        width, carried = columns.max() + 1, totals > 0
        g: NDArray[Any] = np.bincount(rows * width + columns[variants], copies, len(carriers) * width).reshape(
            -1, width
        )
        by_rarity = (1 - totals[carried] / (2 * len(self._residual))) ** WEIGHT_POWER
        weighted = g * (np.bincount(columns[carried], by_rarity) / np.bincount(columns[carried]))

        basis, weights, residual = self._basis[carriers], self._weights[carriers], self._residual[carriers]
        null = _Fit(basis, np.eye(basis.shape[1]), weights, residual, np.zeros(basis.shape[1]))
        rest = _Rest(null.inverse - (basis.T * weights) @ basis, self._noise - (basis.T * residual**2) @ basis)
        own = self._tests(weighted * self._exposure[carriers, None], self._with_main_effects(g, null, rest), null, rest)
        note = sets.UNINFORMATIVE if math.isnan(own.burden) else sets.POOLED * (pooled_up_to > POOLED_UP_TO)
        return *sizes, *own, own.combined, self._tests(weighted, null, null, rest).combined, note

    def _with_main_effects(self, g: Floats, null: _Fit, rest: _Rest) -> _Fit:
        """Take Newton steps, in which the likelihood of those who carry nothing is a quadratic in Q's coefficients."""
        columns, k, weights, residual = np.hstack([null.columns, g]), len(rest.gram), null.weights, null.residual
        outside, pull = np.eye(columns.shape[1]) * RIDGE * self._is_binary, np.zeros(columns.shape[1])
        outside[:k, :k], pull[:k], beta = rest.gram, -residual @ null.columns, np.zeros(columns.shape[1])
        for _ in range(ITERATIONS):
            gram, score = (columns.T * weights) @ columns + outside, residual @ columns + pull - outside @ beta
            if not self._is_binary:
                inverse = np.linalg.pinv(gram, rcond=1e-11, hermitian=True)
                return _Fit(columns, inverse, weights, residual - weights * (columns @ (beta := inverse @ score)), beta)
            if score @ (step := np.linalg.solve(gram, score)) < 1e-9:
                break
            beta += step / max(1, np.abs(columns @ step).max() / LONGEST_STEP)
            chances = scipy.special.expit(scipy.special.logit(_chances(null.residual)) + columns @ beta)
            weights, residual = chances * (1 - chances), (null.residual > 0) - chances
        return _Fit(columns, np.linalg.inv(gram), weights, residual, beta)

    def _tests(self, raw: Floats, fit: _Fit, null: _Fit, rest: _Rest) -> _Tests:
        """Test some columns [carriers, columns], given a fit."""
        influence, k = fit.columns @ fit.inverse, len(rest.gram)
        slopes = influence.T @ (raw * fit.weights[:, None])
        z, beyond = raw - fit.columns @ slopes, slopes[:k]
        u, burden = fit.residual @ z + (fit.residual @ null.columns) @ beyond, z.sum(1)
        of_rest = (beyond.T @ rest.gram @ beyond, beyond.T @ rest.noise @ beyond)
        information = fit.weights @ burden**2 + of_rest[0].sum()
        is_empty = self._is_binary and fit is not null and not 0 < (null.residual > 0).mean() < 1
        if is_empty or not information > DEGENERATE * fit.weights @ raw.sum(1) ** 2:
            return _Tests()
        if self._is_binary:
            variance, covariance = _by_saddlepoint(u, z, fit, of_rest[0], are_skewed_alike=fit is null)
            log_p = math.log(2) + log_normal_tail(abs(u.sum()) / math.sqrt(variance))
            skat = log_mixture_tail(float(u @ u), np.linalg.eigvalsh(covariance).clip(0))
            return _Tests(u.sum() / information, math.sqrt(variance) / information, log_p, skat)
        leverages = fit.weights * np.vecdot(influence, fit.columns)
        parts = z * (fit.residual / np.sqrt((1 - leverages).clip(1e-6)))[:, None]
        covariance, standard = parts.T @ parts + of_rest[1], burden * np.sqrt(fit.weights)
        if fit is null:
            by_model = ((z.T * fit.weights) @ z + of_rest[0]) * self._squares / len(self._residual)
            covariance = _with_usual_noise(covariance, by_model)
        skew = (standard**2 @ standard) / information**1.5 * self._skewness(fit, null)
        plain = u.sum() / math.sqrt(covariance.sum())
        t = min(abs(float(unskewed(np.array(plain), np.array(skew)))), abs(plain) + MOST_GAINED)
        # A sample's product with itself is in both u′u and the trace, and so adds no variance to their difference.
        own, trace = np.sum(np.vecdot(parts, parts) ** 2) / np.sum(covariance**2), covariance.trace()
        skat = log_mixture_tail(
            trace + (u @ u - trace) / math.sqrt(max(1 - own, 1e-2)), np.linalg.eigvalsh(covariance).clip(0)
        )
        # A few carriers can show next to no noise by chance, and would then outweigh every other cohort.
        se = math.sqrt(max(covariance.sum(), information)) / information
        return _Tests(u.sum() / information, se, math.log(2) + log_normal_tail(t), skat)

    def _skewness(self, fit: _Fit, null: _Fit) -> float:
        """Give that of all the samples' residuals, as they are in a fit."""
        new, old = (own.residual / np.sqrt(own.weights) for own in (fit, null))
        cubes, squares = self._cubes + new**2 @ new - old**2 @ old, self._squares + new @ new - old @ old
        cubes -= 3 * (self._lean - (old**2 * np.sqrt(null.weights)) @ null.columns) @ fit.beta[: len(self._lean)]
        return float(cubes * math.sqrt(len(self._residual)) / squares**1.5)


def _with_usual_noise(sandwich: Floats, by_model: Floats) -> Floats:
    """Raise the variance of each score, and of their sum, to the model's.

    Carriers who all lack a trait's tail, or who all have its floor, show a main effect and next to no noise.
    """
    raised = sandwich + np.diag((by_model.diagonal() - sandwich.diagonal()).clip(0))
    return raised * max(1, by_model.sum() / raised.sum())


def _by_saddlepoint(
    u: Floats, z: Floats, fit: _Fit, of_rest: Floats, *, are_skewed_alike: bool
) -> tuple[float, Floats]:
    """Give the variance of the burden and the covariance of u, widened until their tails are right (Zhao, 2020).

    Scores that `are_skewed_alike`, as those of main effects are, are also widened along the direction of u.
    """
    covariance, chances = (z.T * fit.weights) @ z + of_rest, _chances(fit.residual)

    def widening(mix: Floats) -> float:
        score = float(u @ mix)
        if not (square := score**2 / max(float(mix @ covariance @ mix), 1e-300)) > NORMAL_WITHIN**2:
            return 1
        log_p = log_tails_of_cases(score, z @ mix, chances, float(mix @ of_rest @ mix))
        return max(1, square / max(chi2_of(np.array([log_p]), 1).item(), 1e-3))

    variance, factors = covariance.sum() * widening(np.ones(len(u))), np.sqrt(list(map(widening, np.eye(len(u)))))
    widened = covariance * np.outer(factors, factors)
    along = widening(u) * (u @ covariance @ u) / max(u @ widened @ u, 1e-300) if are_skewed_alike else 1
    return variance, widened * max(1, variance / widened.sum(), along)


def _chances(residual: Floats) -> Floats:
    return np.where(residual > 0, 1 - residual, -residual).clip(1e-15, 1 - 1e-15)


def _noise(x: Floats, residual: Floats) -> Floats:
    """Give each sample's variance, from a log-linear model of the squared residuals."""
    squares, inverse = residual**2 / np.mean(residual**2), np.linalg.pinv(np.dot(x.T, x), hermitian=True)
    fitted = np.zeros(len(x))
    for _ in range(NOISE_STEPS):
        fitted += x @ (inverse @ np.dot(np.minimum(squares / np.exp(fitted), LARGEST_SQUARE) - 1, x))
        fitted = fitted.clip(-WIDEST_NOISE, WIDEST_NOISE)
    return np.exp(fitted) * np.mean(residual**2)
