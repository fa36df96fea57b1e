"""Saddlepoint tail probabilities of scores Σ zᵢ (yᵢ − μᵢ) with independent Bernoulli y."""

import torch
from torch import Tensor

ITERATIONS = 60
TOLERANCE = 1e-6  # in standard deviations of the score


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
