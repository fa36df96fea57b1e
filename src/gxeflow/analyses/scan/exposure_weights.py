"""The regression of each of the exposure's terms on a variant and the covariates, with sandwich errors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan.estimates import DEGENERATE
from gxeflow.analyses.scan.null_model import NullFit, kinship_term
from gxeflow.analyses.scan.weights import Basis, Products, Run, TraitWeights, WeightMatrix


class ExposureWeights:
    """The weights of one design, which its traits share. A male's halved dose on X would pass for an effect on sex."""

    def __init__(self, trait: TraitWeights, matrix: WeightMatrix) -> None:
        design, terms = trait.model.design, trait.projection.terms
        columns = torch.linalg.qr(torch.from_numpy(design.columns[:, design.plain]).to(terms)).Q
        basis, residuals = Basis(trait.rows, terms[:, :1], columns), terms[:, 1:] - columns @ (columns.T @ terms[:, 1:])
        self.scores = matrix.add(trait.rows, residuals.shape[1], lambda: residuals, counts=True)
        self.noise = residuals.square().mean(0)
        squares = (residuals.square() / self.noise).unbind(1)
        self.products = [Products(basis, weight, matrix, counts=True) for weight in (terms[:, 0], *squares)]
        self.spreads = torch.stack([columns.T @ (weight[:, None] * columns) for weight in squares])
        self.kinship = torch.zeros_like(self.noise)
        for term, own in enumerate(residuals.T.cpu().numpy() if design.relatives else ()):
            self.kinship[term] = kinship_term(design.relatives, NullFit(own), np.ones((len(own), 1))).item()

    @staticmethod
    def effects(alike: Sequence["ExposureWeights"], run: Run) -> dict[str, Tensor]:
        """Give the effects and their errors, as [traits, variants, terms]."""
        by_weight = (Products.of(own, run) for own in zip(*(one.products for one in alike), strict=True))
        (fitted, size), *weighted = ((cross[:, :, 0], own[:, :, 0, 0]) for cross, own in by_weight)
        left, spreads = size - fitted.square().sum(2), run.each([one.spreads for one in alike])[:, 0]
        left = left.where(left > DEGENERATE * size, torch.nan)[..., None]
        middle = [
            own + ((fitted @ spreads[:, term] - 2 * cross) * fitted).sum(2)
            for term, (cross, own) in enumerate(weighted)
        ]
        variances = torch.stack(middle, 2) * run.each([one.noise for one in alike])
        variances += left * run.each([one.kinship for one in alike])
        return {"beta_exposure": run.at([one.scores for one in alike]) / left, "se_exposure": variances.sqrt() / left}
