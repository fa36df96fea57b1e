"""Correcting the tests of a binary trait whose rarer class is small, where the normal tail is far too thin.

A score T = Σ z (y − μ) has the cumulant generating function K(t) = Σ over samples of K₁(z t). Where every z t is
small, as for all but rare variants in a large study, K is its power series, which takes one pass over the samples.
A variant that need not be exact first tries a short one, in float32.
"""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from scipy.special import chdtri, log_ndtr, logsumexp, ndtri_exp
from torch import Tensor

from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.estimates import VariantEquations, invert
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.statistics import log_chi2_tails
from gxeflow.arrays import Floats, spans
from gxeflow.files.formatting import DIGITS
from gxeflow.linalg.kernels import available, kernels_for

CORRECTED_BELOW = 0.05  # for larger p the normal tail is good, and the saddlepoint formula unstable
ENTRIES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 25}
# K₁'s series converges within π at least, so up to this z t, the terms after these are under 1e-9.
POWERS, SERIES_REACH = np.arange(2, 17), 1.0
SHORT_SERIES, LAST_TERMS = 7, 1e-4  # its powers, and the most that the last two may add to K
SERIES_STEPS = 12
ITERATIONS = 60
TOLERANCE = 1e-6  # in standard deviations of the score

# Takes variants and a combination of Z's columns for each; returns those combinations as [variants, samples].
Loadings = Callable[[Tensor, Tensor, torch.dtype], Tensor]


def correct(results: ScanResults, equations: VariantEquations, loadings: Loadings, residual: Tensor) -> None:
    """Replace the model-based tests in `results`. Standard errors are rescaled to agree with the new p-values.

    A test of several terms is corrected along the direction in which their scores were observed to lie. Relatives
    widen a score's distribution, and are taken to leave its shape.
    """
    chances = torch.where(residual > 0, 1 - residual, -residual).clamp(1e-15, 1 - 1e-15)
    series = cache(partial(_taylor_coefficients, chances))
    may_be_rough = torch.from_numpy(results.get("digits") < DIGITS).to(chances.device)
    step = max(1, ENTRIES_AT_ONCE[chances.device.type] // len(chances))
    a, u, shared, width = equations.a, equations.u, equations.shared, equations.u.shape[1]
    tested = torch.from_numpy(results.withheld == Withheld.NO).to(a.device)
    inverse = invert(a, equations.sizes)[0].where(tested[:, None, None], torch.nan)

    def corrected(directions: Tensor, terms: int) -> tuple[Floats, Floats]:
        """The log p of the score along each direction, and the factor by which its spread has been widened."""
        directions = directions / (directions[:, :, None] * a * directions[:, None]).sum((1, 2)).sqrt()[:, None]
        scores = (directions * u).sum(1)
        if shared is not None:
            scores /= (1 + (directions[:, :, None] * shared * directions[:, None]).sum((1, 2))).sqrt()
        normal, log_tail = scores.square().cpu().numpy(), torch.full_like(scores, -torch.inf)
        is_open = scores.square() > chdtri(terms, CORRECTED_BELOW)
        for dtype, is_taken in ((torch.float32, may_be_rough), (torch.float64, True)) if available(a.device) else ():
            if len(chosen := (is_open & is_taken).nonzero()[:, 0]):
                parts = [
                    _cumulants(loadings(some, directions[some], dtype), series(dtype)) for some in chosen.split(step)
                ]
                cumulants, own = (one.double().cpu().numpy() for one in (torch.cat(parts), scores[chosen]))
                log_tail[chosen] = log_tail.new_tensor(_log_tail_by_series(cumulants, own, terms == 1))
                is_open[chosen] = log_tail[chosen].isnan()
        chosen = is_open.nonzero()[:, 0]
        for run in spans(len(chosen), step):
            some = chosen[run]
            arguments = (loadings(some, directions[some], torch.float64), chances, scores[some])
            log_tail[some] = log_two_sided(*arguments) - math.log(2) if terms == 1 else log_upper_tail(*arguments)
        found = log_tail.cpu().numpy()
        squares = np.where(np.isfinite(found), np.minimum(ndtri_exp(found), 0) ** 2, normal)
        return log_chi2_tails(squares, terms), np.sqrt(
            np.divide(normal, squares, out=np.ones(len(u)), where=squares > 0)
        )

    marginal = torch.zeros_like(u)
    marginal[:, 0] = u.new_tensor(results.se_marginal)
    results.log_p_marginal, widening = corrected(marginal, 1)
    results.se_marginal *= widening
    for term in range(width - 1):
        results.log_p[:, term], widening = corrected(inverse[:, 1 + term], 1)
        results.se[:, term] *= widening
        results.cov_g_gxe[:, term] *= widening
    spread = a if shared is None else a + shared
    precision = (
        inverse if shared is None else invert(spread, equations.sizes)[0].where(tested[:, None, None], torch.nan)
    )
    beta = (precision * u[:, None]).sum(2)
    results.log_p_joint = corrected(beta, width)[0]
    # What the interactions add to the marginal fit: the part of that direction on which g's own effect has no bearing.
    of_g = (precision * a[:, None, 0]).sum(2) if shared is not None else torch.eye(width).to(u)[:1]
    beta -= of_g * ((of_g * u).sum(1) / (of_g * a[:, 0]).sum(1))[:, None]
    results.log_p_all = results.log_p[:, 0] if width == 2 else corrected(beta, width - 1)[0]


@cache
def _polynomials() -> Floats:
    """[POWERS, degrees]: each of a sample's cumulants over its factorial, as a polynomial in the sample's chance."""
    variance = cumulant = np.polynomial.Polynomial([0, 1, -1])
    table = np.zeros((len(POWERS), POWERS[-1] + 1))
    for row, power in zip(table, POWERS, strict=True):
        row[: power + 1], cumulant = cumulant.coef.astype(float) / math.factorial(power), variance * cumulant.deriv()
    return table


def _taylor_coefficients(chances: Tensor, dtype: torch.dtype) -> Tensor:
    """[powers, samples] of K₁. The series in float32 is the short one."""
    table = _polynomials() if dtype == torch.float64 else _polynomials()[:SHORT_SERIES, : SHORT_SERIES + 2]
    powers = chances.expand(table.shape[1], -1).clone()
    powers[0] = 1
    return (chances.new_tensor(table) @ powers.cumprod_(0)).to(dtype)


def _cumulants(loadings: Tensor, series: Tensor) -> Tensor:
    """[tests, powers and one more]: the coefficients of K, and then the largest loading, or 0 for the short series."""
    sums = kernels_for(loadings.device).power_sums(loadings, series)
    if len(series) == SHORT_SERIES:
        return torch.nn.functional.pad(sums, (0, 1))
    largest = torch.linalg.vector_norm(loadings, torch.inf, dim=1) if loadings.is_cuda else loadings.abs().amax(1)
    return torch.column_stack([sums, largest])


def _log_tail_by_series(cumulants: Floats, scores: Floats, two_sided: bool) -> Floats:
    """The upper tail, or the mean of both. It is NaN where the series does not reach the saddlepoint."""
    coefficients, largest, powers = cumulants[:, :-1], cumulants[:, -1], POWERS[: cumulants.shape[1] - 1]
    factors = [(coefficients * [math.perm(power, order) for power in powers]).T for order in range(3)]
    scores = np.array([scores, -scores] if two_sided else [scores])

    def derivative(order: int, tilt: Floats) -> Floats:
        return np.polynomial.polynomial.polyval(tilt, factors[order], tensor=False) * tilt ** (2 - order)

    with np.errstate(all="ignore"):
        tilt = scores.clip(-SERIES_REACH / largest, SERIES_REACH / largest)
        for _ in range(SERIES_STEPS):
            tilt = tilt - (derivative(1, tilt) - scores) / derivative(2, tilt)
        w = np.sqrt(2 * (tilt * scores - derivative(0, tilt)))
        z_star = w + np.log(np.abs(tilt) * np.sqrt(derivative(2, tilt)) / w) / w
        holds = (np.abs(tilt) * largest <= SERIES_REACH) & (np.abs(derivative(1, tilt) - scores) < TOLERANCE)
        holds &= np.abs(coefficients[:, -2:] * tilt[..., None] ** powers[-2:]).sum(2) <= LAST_TERMS
        return logsumexp(np.where(holds, log_ndtr(-z_star), np.nan), axis=0) - math.log(len(scores))


def log_two_sided(loadings: Tensor, chances: Tensor, scores: Tensor) -> Tensor:
    """log P(|T| ≥ |score|) for each row z of `loadings` [tests, samples], scaled so that T has variance 1.

    It is −inf where neither tail has a saddlepoint.
    """
    tails = [log_upper_tail(sign * loadings, chances, scores.abs()) for sign in (1, -1)]
    return torch.logaddexp(*tails).clamp_max(0)


def log_upper_tail(loadings: Tensor, chances: Tensor, scores: Tensor) -> Tensor:
    """log P(T ≥ score), for positive scores."""
    logits, centre = torch.logit(chances), loadings @ chances
    reachable = scores < (loadings.clamp_min(0).sum(1) - centre) * (1 - 1e-9)
    tilt, low, high = scores.clone(), torch.zeros_like(scores), torch.full_like(scores, torch.inf)
    curvature, active = torch.ones_like(scores), reachable.nonzero()[:, 0]
    for _ in range(ITERATIONS):
        if len(active) == 0:
            break
        z, t = loadings[active], tilt[active]
        tilted = torch.addcmul(logits, z, t[:, None]).sigmoid_()
        weighted = z * tilted
        excess = weighted.sum(1) - centre[active] - scores[active]
        curvature[active] = weighted.mul_(z).mul_(tilted.neg_().add_(1)).sum(1)
        low[active], high[active] = low[active].where(excess > 0, t), t.where(excess > 0, high[active])
        # Newton's step, unless it leaves the bracket or runs far ahead.
        newton, ceiling = t - excess / curvature[active], torch.minimum(high[active], 4 * t)
        proposed = newton.where((newton > low[active]) & (newton < ceiling), (low[active] + ceiling) / 2)
        unsettled = excess.abs() > TOLERANCE
        active = active[unsettled]
        tilt[active] = proposed[unsettled]
    shifted = torch.addcmul(logits, loadings, tilt[:, None])
    cumulant = torch.nn.functional.softplus(shifted, threshold=40).sum(1) + torch.log1p(-chances).sum() - tilt * centre
    w = (2 * (tilt * scores - cumulant)).sqrt()
    z_star = w + (tilt * curvature.sqrt() / w).log() / w  # Barndorff-Nielsen's form
    return torch.special.log_ndtr(-z_star).where(reachable & z_star.isfinite(), -torch.inf)
