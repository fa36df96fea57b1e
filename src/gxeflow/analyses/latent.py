"""The latent scale: a trait as any rising function of a normal liability, whose variance given the covariates is 1.

An ordered probit fits that, in at most 20 bins. For a disease it is the usual liability. What the other analyses take
from it is each sample's *score*, the derivative of its log likelihood in its liability, and its *slope*, the rise
that one expects in that score for a unit of liability.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

from gxeflow.analyses.statistics import ITERATION_LIMIT, average_ranks, weighted_gram
from gxeflow.arrays import Floats, Integers, length, spans
from gxeflow.cohort.variables import ROWS_IN_CACHE

MOST_BINS = 20
PENALTY = 0.1  # on each slope, which keeps it finite where a range of the exposure has no cases
SETTLED = 1e-4
NEARLY_SETTLED = 0.02  # after so small a step, the information has hardly changed
OUTER_CUT, LEAST_CHANCE = 10, 1e-12
SLOPE_POINTS = 400


class Probit(NamedTuple):
    """A fitted ordered probit: the `cuts` between its bins, and the `slopes` of its columns."""

    cuts: Floats
    slopes: Floats


def bins_of(trait: Floats) -> Integers:
    """Number the values from 0. If they are many, they share bins of equal size, which keep ties together."""
    values, bins = np.unique(trait, return_inverse=True)
    if len(values) > MOST_BINS:
        shares = (average_ranks(trait) * MOST_BINS // (len(trait) + 1)).astype(np.int64)
        bins = (np.cumsum(np.bincount(shares) > 0) - 1)[shares]
    return bins


def _density(values: Floats) -> Floats:
    return np.exp(-(values**2) / 2) / math.sqrt(2 * math.pi)


class _Intervals:
    """The stretches of a standard normal from `low` to `high`, with their densities at each end over their chance."""

    def __init__(self, low: Floats, high: Floats) -> None:
        side = np.where(low > 0, -1.0, 1.0)  # the upper tail would lose its digits
        self.low, self.high = low, high
        self.chance = np.abs(scipy.special.ndtr(side * high) - scipy.special.ndtr(side * low)).clip(LEAST_CHANCE)
        self.at_low, self.at_high = _density(low) / self.chance, _density(high) / self.chance
        self.score = self.at_low - self.at_high

    @classmethod
    def of(cls, cuts: Floats, bins: Integers, means: Floats) -> "_Intervals":
        edges = np.concatenate([[-OUTER_CUT], cuts, [OUTER_CUT]])
        return cls(edges[bins] - means, edges[bins + 1] - means)


def fit_probit(bins: Integers, x: Floats, start: Probit | None = None) -> Probit:
    """Fit by Newton's method. `x` [samples, k] has centred columns of about unit size, and no intercept."""
    cuts, slopes = start or _by_normal_scores(bins, x)
    n_cuts, theta = len(cuts), np.concatenate([cuts, slopes, np.zeros(x.shape[1] - len(slopes))])
    penalties = np.where(np.arange(len(theta)) < n_cuts, 0, PENALTY)

    def at(candidate: Floats) -> tuple[_Intervals, float]:
        found = _Intervals.of(candidate[:n_cuts], bins, x @ candidate[n_cuts:])
        is_ordered = (np.diff(candidate[:n_cuts]) > 0).all()
        return found, penalties @ candidate**2 / 2 - np.log(found.chance).sum() if is_ordered else math.inf

    (own, loss), moved = at(theta), math.inf
    for _ in range(ITERATION_LIMIT):
        if moved > NEARLY_SETTLED:
            inverse = np.linalg.pinv(_information(own, bins, x) + np.diag(penalties), hermitian=True)
        of_cuts = np.bincount(bins, own.at_high)[:-1] - np.bincount(bins, own.at_low)[1:]
        step = inverse @ (np.concatenate([of_cuts, np.dot(own.score, x)]) - penalties * theta)
        while (moved := np.abs(step).max()) > SETTLED and (trial := at(theta + step))[1] > loss:
            step /= 2
        if not moved > SETTLED:
            break
        theta, (own, loss) = theta + step, trial
    return Probit(theta[:n_cuts], theta[n_cuts:])


def _by_normal_scores(bins: Integers, x: Floats) -> Probit:
    cuts = scipy.special.ndtri(np.bincount(bins).cumsum()[:-1] / len(bins))
    scores = _Intervals.of(cuts, np.arange(len(cuts) + 1), np.zeros(1)).score[bins]
    slopes = np.dot(scores, x) / np.einsum("ij,ij->j", x, x).clip(len(x))
    spread = math.sqrt(max(0.25, 1 - slopes @ slopes))
    return Probit(cuts / spread, slopes / spread)


def _information(own: _Intervals, bins: Integers, x: Floats) -> Floats:
    between = -own.at_high * own.at_low
    upper, lower = own.at_high * (own.at_high + own.high), own.at_low * (own.at_low - own.low)
    beside = np.diag(np.bincount(bins, between)[1:-1], 1)
    of_cuts = np.diag(np.bincount(bins, upper)[:-1] + np.bincount(bins, lower)[1:]) + beside + beside.T
    with_upper, with_lower = upper + between, lower + between
    mixed = np.zeros((len(of_cuts), x.shape[1]))
    for rows in spans(len(x), ROWS_IN_CACHE):
        by_edge, samples = np.zeros((len(of_cuts) + 2, length(rows))), np.arange(length(rows))
        by_edge[bins[rows] + 1, samples], by_edge[bins[rows], samples] = with_upper[rows], with_lower[rows]
        mixed -= np.dot(by_edge[1:-1], x[rows])
    return np.block([[of_cuts, mixed], [mixed.T, weighted_gram(x, (with_upper + with_lower).clip(0))]])


def scores_and_slopes(fit: Probit, bins: Integers, x: Floats, prevalence: float | None = None) -> tuple[Floats, Floats]:
    """Give each sample's score and slope. `prevalence` is the population's, if cases were oversampled."""
    means = x @ fit.slopes
    if prevalence:
        sampled = scipy.special.ndtr(means - fit.cuts[0]).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        # Oversampling shifts the log odds, and leaves their rise with the liability as it is in the population.
        shift = scipy.special.logit(prevalence) - scipy.special.logit(bins.mean())
        risk = scipy.special.expit(scipy.special.logit(sampled) + shift).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        rise = _density(scipy.special.ndtri(risk)) / (risk * (1 - risk))
        return rise * (bins - sampled), rise**2 * sampled * (1 - sampled)
    grid = np.linspace(means.min(), means.max(), SLOPE_POINTS)
    every = _Intervals.of(fit.cuts, np.arange(len(fit.cuts) + 1), grid[:, None])
    return _Intervals.of(fit.cuts, bins, means).score, np.interp(means, grid, (every.chance * every.score**2).sum(1))
