"""Correcting the tests of a trait with few cases or events, where the normal tail is far too thin.

A score T = Σ z (y − μ) has the cumulant generating function K(t) = Σ over samples of K₁(z t). Where every z t is
small, as for all but rare variants in a large study, K is its power series, which takes one pass over the samples.
Otherwise each step of a search for the saddlepoint takes a pass. A variant that need not be exact tries both in
float32.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import chdtri, log_ndtr, ndtri_exp
from torch import Tensor

from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.equations import TestedTrait
from gxeflow.analyses.scan.estimates import invert, quadratic_form
from gxeflow.analyses.scan.loadings import Loadings
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.statistics import log_chi2_tails
from gxeflow.arrays import Flags, Floats, Integers, spans
from gxeflow.files.formatting import DIGITS
from gxeflow.linalg.kernels import available, kernels_for, tilted_sums

# K₁'s series converges within π at least, so up to this z t, the terms after these are under 1e-9.
POWERS, SERIES_REACH = np.arange(2, 17), 1.0
SHORT_SERIES, LAST_TERMS = 7, 1e-4  # its powers, and the most that the last two may add to K
SERIES_STEPS = 12
ITERATIONS = 60
TOLERANCE, FLOAT32_TOLERANCE = 1e-6, 1e-4  # in standard deviations of the score
ENDLESS = 1e30  # a tilt at which every sample has the outcome that its loading favours


class Outcomes(NamedTuple):
    """The samples' outcomes under the null model: 0 or 1, or else Poisson counts, with these `means`.

    For a p-value that is not `below` so much, the normal tail is good, and the saddlepoint formula unstable.
    """

    means: Tensor
    are_counts: bool = False
    below: float = 0.05

    @classmethod
    def binary(cls, residual: Tensor) -> "Outcomes":
        return cls(torch.where(residual > 0, 1 - residual, -residual).clamp(1e-15, 1 - 1e-15))


def correct(
    results: ScanResults, trait: TestedTrait, outcomes: Outcomes, excess: Callable[[Tensor], Tensor] | None = None
) -> Floats:
    """Replace the p-values in `results`, and give the factors [g and the terms, variants] that widen the scores.

    A test of several terms is corrected along the direction in which their scores were observed to lie. Relatives
    widen a score's distribution, and are taken to leave its shape. So does any `excess`, which gives a score's variance
    over the model's from the `directions` [tests, variants, terms].
    """
    equations = trait.equations
    a, u, shared, width = equations.a, equations.u, equations.shared, equations.u.shape[1]
    tested = torch.from_numpy(results.withheld == Withheld.NO).to(a.device)[:, None, None]
    precision = inverse = invert(a, equations.sizes)[0].where(tested, torch.nan)
    if shared is not None:
        precision = invert(a + shared, equations.sizes)[0].where(tested, torch.nan)
    marginal, joint = torch.zeros_like(u), (precision * u[:, None]).sum(2)
    marginal[:, 0] = u.new_tensor(results.se_marginal)
    tests = [(marginal, 1), *((inverse[:, term], 1) for term in range(1, width)), (joint, width)]
    if width > 2:
        # What the interactions add to the marginal fit: the part of it on which g's own effect has no bearing.
        of_g = (precision * a[:, None, 0]).sum(2) if shared is not None else torch.eye(width).to(u)[:1]
        tests.append((joint - of_g * ((of_g * u).sum(1) / (of_g * a[:, 0]).sum(1))[:, None], width - 1))

    directions, terms = torch.stack([own for own, _ in tests]), np.array([count for _, count in tests])
    directions /= quadratic_form(a, directions).sqrt()[..., None]
    variances = excess(directions) if excess else torch.ones_like(directions[..., 0])
    scores = (directions * u).sum(2) / (
        variances if shared is None else variances + quadratic_form(shared, directions)
    ).sqrt()
    normal = (found := scores.cpu().numpy()) ** 2
    test, variant = np.nonzero(normal > chdtri(terms, outcomes.below)[:, None])

    places = torch.from_numpy(np.array([test, variant])).to(a.device)
    tests_of = _Tests(trait.loadings, places[1], directions[places[0], places[1]])
    may_be_rough = results.get("digits")[variant] < DIGITS
    tails = _log_tails(tests_of, outcomes, found[test, variant], terms[test] == 1, may_be_rough)
    squares, widening = as_squares(tails, normal[test, variant]), np.ones(normal.shape)
    widening[test, variant] = np.sqrt(
        np.divide(normal[test, variant], squares, out=np.ones(len(test)), where=squares > 0)
    )
    every = results.log_p_marginal, *results.log_p.T, results.log_p_joint, results.log_p_all
    for number, (log_p, df) in enumerate(zip(every, terms.tolist(), strict=False)):
        if excess or shared is not None:  # otherwise the tests that stay normal are as they were
            log_p[:] = log_chi2_tails(normal[number], df)
        log_p[variant[test == number]] = log_chi2_tails(squares[test == number], df)
    if width == 2:
        results.log_p_all[:] = results.log_p[:, 0]
    return widening[:width]


def as_squares(log_tails: Floats, normal: Floats) -> Floats:
    """Give the squared deviates that have these tails, or the `normal` ones where there is no saddlepoint."""
    return np.where(np.isfinite(log_tails), np.minimum(ndtri_exp(log_tails), 0) ** 2, normal)


class _Tests(NamedTuple):
    """Each test's variant, and its combination of that variant's columns."""

    loadings: Loadings
    variants: Tensor
    mixes: Tensor

    def of(self, chosen: Integers) -> tuple[Tensor, Tensor]:
        places = torch.from_numpy(chosen).to(self.variants.device)
        return self.variants[places], self.mixes[places]

    def in_runs(self, chosen: Integers, dtype: torch.dtype) -> Iterator[tuple[Integers, Tensor]]:
        """Yield some of the chosen tests at a time, with their loadings."""
        for run in spans(len(chosen), self.loadings.at_once(dtype)):
            yield chosen[run], self.loadings.read(*self.of(chosen[run]), dtype)


def _log_tails(tests: _Tests, outcomes: Outcomes, scores: Floats, two_sided: Flags, may_be_rough: Flags) -> Floats:
    """Give each test's upper tail, or the mean of both, by the cheapest way that holds."""
    found, device = np.full(len(scores), np.nan), outcomes.means.device

    def left(is_taken: Flags | bool) -> Integers:
        return np.flatnonzero(np.isnan(found) & is_taken)

    def by_series(chosen: Integers, cumulants: Tensor) -> None:
        found[chosen] = _log_tail_by_series(cumulants.double().cpu().numpy(), scores[chosen], two_sided[chosen])

    if available(device) and len(chosen := left(may_be_rough)):
        sums = tests.loadings.power_sums(*tests.of(chosen), _taylor_coefficients(outcomes, torch.float32))
        by_series(chosen, torch.nn.functional.pad(sums, (0, 1)))
    # On a card, the search in float32 takes less time than the long series does.
    if available(device) and len(chosen := left(~(may_be_rough & (device.type == "cuda")))):
        series = _taylor_coefficients(outcomes, torch.float64)
        by_series(chosen, torch.cat([_cumulants(own, series) for _, own in tests.in_runs(chosen, torch.float64)]))
    for dtype, is_taken in ((torch.float32, may_be_rough), (torch.float64, True)):
        for some, loadings in tests.in_runs(left(is_taken), dtype):
            found[some] = log_tail_by_search(loadings, outcomes, scores[some], two_sided[some])
    return found


@cache
def _polynomials() -> Floats:
    """[POWERS, degrees]: each of a sample's cumulants over its factorial, as a polynomial in the sample's chance."""
    variance = cumulant = np.polynomial.Polynomial([0, 1, -1])
    table = np.zeros((len(POWERS), POWERS[-1] + 1))
    for row, power in zip(table, POWERS, strict=True):
        row[: power + 1], cumulant = cumulant.coef.astype(float) / math.factorial(power), variance * cumulant.deriv()
    return table


def _taylor_coefficients(outcomes: Outcomes, dtype: torch.dtype) -> Tensor:
    """[powers, samples] of K₁. The series in float32 is the short one."""
    table = _polynomials() if dtype == torch.float64 else _polynomials()[:SHORT_SERIES, : SHORT_SERIES + 2]
    chances = outcomes.means
    if outcomes.are_counts:  # every cumulant is the mean
        return (chances.new_tensor(table[:, 1:2]) * chances).to(dtype)
    powers = chances.expand(table.shape[1], -1).clone()
    powers[0] = 1
    return (chances.new_tensor(table) @ powers.cumprod_(0)).to(dtype)


def _cumulants(loadings: Tensor, series: Tensor) -> Tensor:
    """[tests, powers and one more]: the coefficients of K, and then the largest loading."""
    sums = kernels_for(loadings.device).power_sums(loadings, series)
    largest = torch.linalg.vector_norm(loadings, torch.inf, dim=1) if loadings.is_cuda else loadings.abs().amax(1)
    return torch.column_stack([sums, largest])


def _log_tail_by_series(cumulants: Floats, scores: Floats, two_sided: Flags) -> Floats:
    """The upper tail, or the mean of both. It is NaN where the series does not reach the saddlepoint.

    The short series has 0 for the largest loading, and is judged by its last terms alone.
    """
    coefficients, largest, powers = cumulants[:, :-1], cumulants[:, -1], POWERS[: cumulants.shape[1] - 1]
    factors = [(coefficients * [math.perm(power, order) for power in powers]).T for order in range(3)]
    scores = np.array([scores, np.where(two_sided, -scores, scores)])

    def derivative(order: int, tilt: Floats, tests: Integers | slice = slice(None)) -> Floats:
        return np.polynomial.polynomial.polyval(tilt, factors[order][:, tests], tensor=False) * tilt ** (2 - order)

    with np.errstate(all="ignore"):
        tilt, active = scores.clip(-SERIES_REACH / largest, SERIES_REACH / largest), np.arange(len(largest))
        for _ in range(SERIES_STEPS):
            excess = derivative(1, own := tilt[:, active], active) - scores[:, active]
            tilt[:, active] = own - excess / derivative(2, own, active)
            if not len(active := active[(np.abs(excess) > TOLERANCE).any(0)]):
                break
        tails = _log_tail(tilt, scores, derivative(0, tilt), derivative(2, tilt))
        holds = (np.abs(tilt) * largest <= SERIES_REACH) & (np.abs(derivative(1, tilt) - scores) < TOLERANCE)
        holds &= np.abs(coefficients[:, -2:] * tilt[..., None] ** powers[-2:]).sum(2) <= LAST_TERMS
        return np.logaddexp(*np.where(holds, tails, np.nan)) - math.log(2)


def _log_tail(tilt: Floats, scores: Floats, cumulant: Floats, curvature: Floats) -> Floats:
    """The tail beyond each score, in Barndorff-Nielsen's form, from K and K″ at its saddlepoint."""
    w = np.sqrt(2 * (tilt * scores - cumulant))
    return log_ndtr(-w - np.log(np.abs(tilt) * np.sqrt(curvature) / w) / w)


def log_tail_by_search(loadings: Tensor, outcomes: Outcomes, scores: Floats, two_sided: Flags) -> Floats:
    """Give log P(T ≥ |score|), or the mean of both tails, for each row of `loadings` [tests, samples].

    Those are scaled so that T has variance 1. A tail with no saddlepoint counts as 0. Where float32 does not settle,
    the result is NaN.
    """
    rows = np.r_[np.arange(len(scores)), np.flatnonzero(two_sided)]
    signs, means = np.where(np.arange(len(rows)) < len(scores), 1.0, -1.0), outcomes.means
    links = (means.log() if outcomes.are_counts else means.logit()).to(loadings.dtype)
    is_rough, targets = loadings.dtype == torch.float32, np.abs(scores)[rows]

    def at(chosen: Integers, tilts: Floats, *, with_cumulant: bool = False) -> Floats:
        own = torch.from_numpy(rows[chosen]).to(loadings.device), loadings.new_tensor(signs[chosen] * tilts)
        slope, *others = (
            tilted_sums(loadings, *own, links, with_cumulant=with_cumulant, are_counts=outcomes.are_counts)
            .cpu()
            .numpy()
        )
        return np.array([slope * signs[chosen], *others])

    tilt, low, high = targets.copy(), np.zeros(len(rows)), np.full(len(rows), np.inf)
    reach = at(np.arange(len(rows)), np.full(len(rows), ENDLESS))[0]
    active = reachable = np.flatnonzero(targets < reach * (1 - 1e-9))
    tails = np.full(len(rows), -np.inf)
    with np.errstate(all="ignore"):
        for _ in range(ITERATIONS):
            if not len(active):
                break
            slope, curvature = at(active, t := tilt[active])[:2]
            excess = slope - targets[active]
            low[active], high[active] = np.where(excess > 0, [low[active], t], [t, high[active]])
            # Newton's step on the logarithm, as a long tail makes K′ grow exponentially, unless it leaves the bracket.
            newton, ceiling = t - np.log(slope / targets[active]) * slope / curvature, np.minimum(high[active], 4 * t)
            proposed = np.where((newton > low[active]) & (newton < ceiling), newton, (low[active] + ceiling) / 2)
            unsettled = ~(np.abs(excess) <= (FLOAT32_TOLERANCE if is_rough else TOLERANCE))
            active = active[unsettled]
            tilt[active] = proposed[unsettled]
        if len(reachable):
            _, curvature, cumulant = at(reachable, tilt[reachable], with_cumulant=True)
            tails[reachable] = np.nan_to_num(
                _log_tail(tilt[reachable], targets[reachable], cumulant, curvature), nan=-np.inf, neginf=-np.inf
            )
        tails[active] = np.nan if is_rough else tails[active]
        upper, lower = np.split(tails, [len(scores)])
        upper[two_sided] = np.minimum(np.logaddexp(upper[two_sided], lower), 0) - math.log(2)
    return upper
