"""A variant's interaction with a U in the exposure, given its own effect and its straight interaction.

The U is e², level beyond e's 1% and 99% points, and clear of 1 and e. The model has its products with the covariates.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan.families import saddlepoint
from gxeflow.analyses.scan.run import Run
from gxeflow.analyses.scan.studentised import (
    ONE_BYTE,
    TAKEN_AGAIN_FROM,
    AboutTheMean,
    Studentised,
    Taken,
    compact,
    log_p_of,
    take_again,
)
from gxeflow.analyses.scan.weights import TraitWeights, WeightMatrix
from gxeflow.analyses.statistics import unskewed

LEVEL_BEYOND = 0.01, 0.99


def _less_fit(values: Tensor, columns: Tensor, weight: Tensor) -> Tensor:
    """Clear values […, samples] of columns […, k, samples] by weighted least squares."""
    weighted = columns * weight
    slopes = torch.linalg.pinv(weighted @ columns.mT, rtol=1e-12, hermitian=True) @ (weighted @ values[..., None])
    return values - (slopes.mT @ columns)[..., 0, :]


class CurveWeights:
    """The weights for one of the exposure's terms, which count from 1."""

    def __init__(self, trait: TraitWeights, matrix: WeightMatrix, term: int) -> None:
        projection, design = trait.projection, trait.model.design
        weight, basis, line = projection.weight, projection.basis, projection.terms.T[[0, term]]
        line[1] /= line[1].std()
        curve = _less_fit(line[1].clamp(*line[1].quantile(line.new_tensor(LEVEL_BEYOND))).square(), line, weight)
        products = line.new_tensor(design.columns[:, design.plain].T) * curve
        products -= ((products * weight) @ basis) @ basis.T
        residual = weight * _less_fit(trait.residual / weight, products, weight)
        scores, noise = curve * residual, None
        if not trait.model.fit.allows_sandwich:  # so each sample's noise is the model's, or more if all show more
            noise = curve.square() * weight
            noise *= (scores.square().sum() / noise.sum()).clamp_min(1)
        self._term, self._trait, self._curve, self._residual = term, trait, compact(curve), compact(residual)
        self._excess = 0.0 if noise is None else float(noise.sum() / (curve.square() @ weight))
        self._test = Studentised(trait, matrix, scores, noise)
        self._overlap = AboutTheMean(
            trait.rows, matrix, lambda: (weight * self._curve)[:, None] * projection.terms[:, [0, term]], ONE_BYTE
        )

    @staticmethod
    def log_p(alike: Sequence["CurveWeights"], run: Run) -> Tensor:
        overlap = AboutTheMean.sums([one._overlap for one in alike], run)
        expected = (overlap * run.fitted.beta[:, [0, alike[0]._term]].view_as(overlap)).sum(2)
        z = Studentised.deviates([one._test for one in alike], run, expected)
        take_again(run, z, z.abs() >= TAKEN_AGAIN_FROM, lambda trait, taken: alike[trait]._deviates_of(taken))
        return log_p_of(z)

    def _deviates_of(self, taken: Taken) -> Tensor:
        weight, terms, test = self._trait.projection.weight, self._trait.projection.terms, self._test
        loadings = _less_fit(taken.adjusted * self._curve, taken.adjusted[:, None] * terms.T, weight)
        if not self._excess:
            # One far-out sample can decide the skewness, so the allowance for that may only weaken a test.
            plain = test.deviates_of(taken, loadings * self._residual)
            return plain.abs().minimum(unskewed(plain, taken.skewness * test.skewness).abs())
        information = loadings.square() @ weight
        variance = self._excess * information + test.kinship * taken.squares
        z = (loadings @ self._residual.double() / variance.sqrt()).cpu().numpy()
        # Rare cases are nearly Poisson counts, as events are.
        outcomes, loadings = saddlepoint.Outcomes(weight, are_counts=True), loadings / information.sqrt()[:, None]
        tails = saddlepoint.log_tail_by_search(loadings, outcomes, z, np.ones(len(z), bool))
        return weight.new_tensor(saddlepoint.as_squares(tails, z**2)).sqrt()
