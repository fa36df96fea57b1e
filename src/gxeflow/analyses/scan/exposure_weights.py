"""The regression of each of the exposure's terms on a variant and the covariates, with sandwich errors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gxeflow.analyses.scan.adjusted import Adjusted, is_close_enough, true_digits
from gxeflow.analyses.scan.estimates import DEGENERATE
from gxeflow.analyses.scan.null_model import kinship_term
from gxeflow.analyses.scan.run import Run
from gxeflow.analyses.scan.weights import FEW_APART, Products, TraitWeights, WeightMatrix, orthonormal
from gxeflow.files.formatting import DIGITS


class ExposureWeights:
    """The weights of one design, which its traits share. A male's halved dose on X would pass for an effect on sex."""

    def __init__(self, trait: TraitWeights, matrix: WeightMatrix) -> None:
        design, terms = trait.model.design.by_sample, trait.projection.terms
        plain = torch.stack([torch.from_numpy(design.columns[:, place]).to(terms) for place in design.plain]).T
        basis = orthonormal(trait.rows, terms[:, :1], plain, terms[:, 0])
        residuals = terms[:, 1:] - basis.basis @ (basis.basis.T @ terms[:, 1:])
        self.scores = matrix.add(trait.rows, residuals.shape[1], lambda: residuals, counts=True)
        self.noise = residuals.square().mean(0)
        squares = (residuals.square() / self.noise).unbind(1)
        self.products = [Products(basis, weight, matrix, FEW_APART, counts=True) for weight in (terms[:, 0], *squares)]
        self.kinship = torch.zeros_like(self.noise)
        for term, own in enumerate(residuals.T.cpu().numpy() if design.relatives else ()):
            self.kinship[term] = kinship_term(design.relatives, own[:, None], len(own)).item()

    @staticmethod
    def effects(alike: Sequence["ExposureWeights"], run: Run) -> dict[str, Tensor]:
        """Give the effects and their errors, as [traits, variants, terms]."""
        adjusted = Adjusted(run, *zip(*(one.products for one in alike), strict=True))
        scores = run.at([one.scores for one in alike])

        def fitted() -> dict[str, Tensor]:
            left, *middle = (matrix[..., 0] for matrix in adjusted.matrices)
            left = left.where(left > DEGENERATE * adjusted.own[..., 0], torch.nan)
            variances = torch.cat(middle, 2) * run.each([one.noise for one in alike])
            variances += left * run.each([one.kinship for one in alike])
            return {"beta_exposure": scores / left, "se_exposure": variances.sqrt() / left}

        if not adjusted.is_coarse:
            return fitted()
        error, (beta, se) = adjusted.error(), fitted().values()
        adjusted.make_exact(~(run.is_exact | is_close_enough(error, (beta / se).abs().amax(2), beta, se)))
        return fitted() | {"exposure_digits": true_digits(error).masked_fill_(run.is_exact, DIGITS).byte()}
