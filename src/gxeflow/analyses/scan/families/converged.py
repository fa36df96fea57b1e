"""Regressions of counts, ordered categories and times run to convergence, for the variants that one step could mislead.

A variant whose likelihood has no maximum keeps its one step.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.estimates import Fitted, tabulate
from gxeflow.analyses.scan.families.likelihoods import Likelihood, Poisson
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.suspects import Suspects, adjusted_products
from gxeflow.analyses.statistics import log_chi2_tails
from gxeflow.arrays import Integers
from gxeflow.linalg.newton import Designs, invert

# Takes some variants, their designs, and the coefficients of their fits with no interaction. It sets their p-values.
Test = Callable[[Integers, Designs, Tensor], None]


def refit(results: ScanResults, suspects: Suspects, model: Likelihood, test: Test | None = None) -> None:
    """Replace the variants' estimates, and their p-values by Wald's, unless they have another `test`."""
    trait, device, projection = suspects.weights, model.basis.device, suspects.weights.projection
    terms, first = projection.terms.T.contiguous(), len(model.cuts) + len(model.basis)
    runs, pairs = suspects.in_runs(np.flatnonzero(results.withheld == Withheld.NO), model.basis, 3 * len(terms))
    for some in runs:
        variants = torch.from_numpy(some).to(device)
        z = adjusted_products(suspects.counts[variants], terms, projection.basis.T, projection.weight)[..., model.order]
        x, start = Designs(model.basis, z, pairs), model.cuts.expand(len(some), -1)
        main = with_main_effect(x)
        alone = model.fit(main, torch.nn.functional.pad(start, (0, len(model.basis) + 1)), sandwich=trait.has_sandwich)
        start = alone.beta.where(alone.beta.isfinite(), torch.nn.functional.pad(start, (0, len(model.basis) + 1)))
        both = model.fit(x, torch.nn.functional.pad(start, (0, len(terms) - 1)), sandwich=trait.has_sandwich)
        added = suspects.equations.added_variances(variants) or z.new_zeros((2, 1, 1, 1))
        fitted, by_model = (
            Fitted(
                both.beta[:, first:],
                whole[:, first:, first:] + added[0],
                alone.beta[:, first],
                own[:, first, first] + added[1][:, 0, 0],
            )
            for whole, own in ((both.covariance, alone.covariance), (both.inverse, alone.inverse))
        )
        withheld, frequency = (torch.from_numpy(own[some]).to(device) for own in (results.withheld, results.frequency))
        found = tabulate(
            fitted, by_model if trait.has_sandwich else None, withheld, frequency, df=None, levels=trait.levels
        )
        has_maxima = np.isfinite(found.beta_g + found.beta_marginal)
        for name, values in vars(found.with_arrays(refitted=np.ones(len(some)))).items():
            if not (test and name.startswith("log_p")):
                getattr(results, name)[some[has_maxima]] = values[has_maxima]
        if test and (has_main := alone.beta[:, 0].isfinite()).any():
            test(some[has_main.cpu().numpy()], x[has_main], alone.beta[has_main])


def given_the_variant(x: Designs, weights: Tensor, *, lacks_intercept: bool = False) -> tuple[Tensor, Tensor]:
    """Give each variant's products [variants, terms, samples] less their weighted fit on the rest, and their Gram."""
    null = with_main_effect(x, lacks_intercept=lacks_intercept)
    inverse = invert(null.gram(weights))[0]
    fits = (null.times((inverse @ null.project(weights * own)[..., None])[..., 0]) for own in x.own[:, 1:].unbind(1))
    z = x.own[:, 1:] - torch.stack(list(fits), 1)
    return z, torch.stack([(z * (weights * own)[:, None]).sum(2) for own in z.unbind(1)], 1)


def with_main_effect(x: Designs, *, lacks_intercept: bool = False) -> Designs:
    """Leave out the products, and add an intercept if the model has none."""
    return replace(x, own=torch.nn.functional.pad(x.own[:, :1], (0, 0, int(lacks_intercept), 0), value=1))


def test_by_sandwich(
    results: ScanResults, suspects: Suspects, model: Poisson, places: Integers, x: Designs, beta: Tensor
) -> None:
    """Test counts at the fit without the interaction. Wald's test has twice too many p under 1e-4 for skewed ones."""
    weights = with_main_effect(x).times(beta).add_(model.offset).exp_()
    z, gram = given_the_variant(x, weights)
    parts = invert(gram)[0] @ z.mul_((model.counts - weights)[:, None])
    step, covariance = parts.sum(2), parts @ parts.mT
    if added := suspects.equations.added_variances(torch.from_numpy(places).to(z.device)):
        covariance += added[0][:, 1:, 1:]
    of_all = (step[:, None] @ invert(covariance)[0] @ step[..., None])[:, 0, 0]
    results.log_p[places] = log_chi2_tails((step.square() / covariance.diagonal(0, 1, 2)).cpu().numpy(), 1)
    results.log_p_all[places] = log_chi2_tails(of_all.cpu().numpy(), step.shape[1])
