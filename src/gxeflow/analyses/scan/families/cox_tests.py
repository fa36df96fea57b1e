"""The p-values of a time to event: score tests, with a sandwich that is pooled over the variants, and a saddlepoint.

A refitted variant's interactions are tested in the same way, with the variant's own effect in the null model.
"""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor

from gxeflow.analyses.scan.equations import TestedTrait
from gxeflow.analyses.scan.estimates import quadratic_form
from gxeflow.analyses.scan.families import converged, saddlepoint
from gxeflow.analyses.scan.families.likelihoods import PartialLikelihood
from gxeflow.analyses.scan.families.nonlinear import LEAST_WEIGHT
from gxeflow.analyses.scan.null_model import EVENTS
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.suspects import Suspects
from gxeflow.analyses.statistics import log_chi2_tails
from gxeflow.arrays import Integers
from gxeflow.linalg.newton import Designs, invert

if TYPE_CHECKING:
    from gxeflow.analyses.scan.families.cox import Cox

CORRECTED_BELOW = math.erfc(2.5 / math.sqrt(2))  # beyond 2.5 deviations


def refine(family: "Cox", results: ScanResults, tested: TestedTrait) -> None:
    trait, is_pooled = tested.weights, family.is_pooled

    def excess(directions: Tensor) -> Tensor:
        observed, expected, gram = directions.new_tensor(trait.model.fit.matrices)
        singly = _each_term_alone(gram)[:, None].expand(-1, directions.shape[1], -1)
        return _ratio(observed, expected, torch.cat([singly, directions[len(gram) :]]))

    outcomes = saddlepoint.Outcomes(trait.projection.weight, are_counts=True, below=CORRECTED_BELOW)
    saddlepoint.correct(results, tested, outcomes, excess if is_pooled else None)


def refit(family: "Cox", results: ScanResults, suspects: Suspects) -> None:
    trait = suspects.weights
    model = trait.kept(lambda: PartialLikelihood.of(trait, family.risk_sets(trait.model.fit.classes[EVENTS])))
    converged.refit(
        results, suspects, model, partial(_test_given_the_variant, results, suspects, model, family.is_pooled)
    )


def _each_term_alone(gram: Tensor) -> Tensor:
    """Give the combinations […, terms, terms] of 1 and the terms: 1 itself, and each term given the rest."""
    mixes = invert(gram.reshape(-1, *gram.shape[-2:]))[0].view_as(gram)
    mixes[..., 0, 1:] = 0
    return mixes


def _ratio(top: Tensor, bottom: Tensor, along: Tensor) -> Tensor:
    return quadratic_form(top, along) / quadratic_form(bottom, along)


def _test_given_the_variant(
    results: ScanResults,
    suspects: Suspects,
    model: PartialLikelihood,
    is_pooled: bool,
    places: Integers,
    x: Designs,
    beta: Tensor,
) -> None:
    weights = model.expected(converged.with_main_effect(x), beta).clamp_min_(LEAST_WEIGHT)
    residual, terms = model.events - weights, suspects.weights.projection.terms
    z, a = converged.given_the_variant(x, weights, lacks_intercept=True)
    u, n_terms = (z * residual[:, None]).sum(2), z.shape[1]
    # Each term alone, and then any several along the direction of their scores.
    directions = invert(a)[0]
    directions = torch.cat([directions, u[:, None] @ directions], 1) if n_terms > 1 else directions
    directions /= quadratic_form(a[:, None], directions).sqrt()[..., None]
    variances = torch.ones_like(directions[..., 0])
    if is_pooled:
        null = converged.with_main_effect(x, lacks_intercept=True)
        unexplained = weights * (1 - weights * null.quadratic_forms(invert(null.gram(weights))[0]))
        pairs = (terms[:, :, None] * terms[:, None]).flatten(1)
        observed, expected, gram = (
            (own @ pairs).unflatten(1, (len(x.own[0]), -1)) for own in (residual.square(), unexplained, weights)
        )
        centred = torch.cat([-directions @ (gram[:, 1:, :1] / gram[:, :1, :1]), directions], 2)
        centred[:, :n_terms] = _each_term_alone(gram)[:, 1:]
        variances = _ratio(observed[:, None], expected[:, None], centred)
    if (shared := suspects.equations.shared) is not None:
        own, variants = (
            suspects.equations.a[torch.from_numpy(places).to(a.device)],
            torch.from_numpy(places).to(a.device),
        )
        whole = torch.cat([-directions @ (own[:, 1:, :1] / own[:, :1, :1]), directions], 2)
        variances += _ratio(shared[variants, None], own[:, None], whole)
    scores = ((directions * u[:, None]).sum(2) / variances.sqrt()).cpu().numpy()
    squares, counts = scores**2, np.array([1] * n_terms + [n_terms])[: scores.shape[1]]
    for variant, test in zip(*np.nonzero(squares > chdtri(counts, CORRECTED_BELOW)), strict=True):
        outcomes, loadings = (
            saddlepoint.Outcomes(weights[variant], are_counts=True),
            directions[variant, test, None] @ z[variant],
        )
        tail = saddlepoint.log_tail_by_search(loadings, outcomes, scores[variant, test, None], counts[test, None] == 1)
        squares[variant, test] = saddlepoint.as_squares(tail, squares[variant, test, None]).item()
    results.log_p[places] = log_chi2_tails(squares[:, :n_terms], 1)
    results.log_p_all[places] = log_chi2_tails(squares[:, -1], n_terms)
