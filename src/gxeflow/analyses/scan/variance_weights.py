"""A variant's effect on a trait's spread, as far as that holds on the trait's own scale, on ranks and on logarithms.

    d = log(1 + ((r − m) / (1.5 IQR))²), with the m that makes Σd least

is regressed on the variant. At that m, a small shift of the residuals r leaves the mean of d as it is.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from gxeflow.analyses.scan.run import Run
from gxeflow.analyses.scan.studentised import (
    TAKEN_AGAIN_FROM,
    Studentised,
    Taken,
    compact,
    log_p_of,
    skewness_of,
    take_again,
)
from gxeflow.analyses.scan.weights import TraitWeights, WeightMatrix, is_large
from gxeflow.analyses.statistics import unskewed

WIDTH = 1.5  # interquartile ranges
REWEIGHTINGS, NEWTON_STEPS = 30, 2
SHIFTS_FROM = 3.290527  # the marginal z of a p-value of 1e-3
NEGLIGIBLE, UNREMARKABLE = 0.1, 2  # deviations


class _Scale:
    """A trait's residuals on one scale, in units of their width and about their centre, with its test."""

    def __init__(self, trait: TraitWeights, matrix: WeightMatrix, values: Tensor) -> None:
        self._basis = trait.projection.basis
        residual = self._cleared(values - values.mean())
        low, centre, high = residual.quantile(residual.new_tensor([0.25, 0.5, 0.75]))
        # Where most samples have one value, the quartiles may meet.
        width = WIDTH * (high - low if high - low > 1e-6 * residual.std() else residual.std())
        residual, centre = residual / width, centre / width
        for _ in range(REWEIGHTINGS):
            weights = (residual - centre).square_().add_(1).reciprocal_()
            centre = weights @ residual / weights.sum()
        self._residual = compact(residual - centre)
        self.test = Studentised(trait, matrix, self._cleared((residual - centre).square_().log1p_()))

    def _cleared(self, values: Tensor) -> Tensor:
        return values - (values @ self._basis) @ self._basis.T

    def deviates_of(self, taken: Taken) -> Tensor:
        """Test some variants. A clear effect on the mean, additive or not, is first taken out of the residuals."""
        found = self.test.deviates_of(taken, taken.adjusted * self.test.scores)
        found, residual = unskewed(found, taken.skewness * self.test.skewness), self._residual.double()
        terms = taken.adjusted * (about_mean := residual - residual.mean())
        if (shifts := terms.sum(1).square() > SHIFTS_FROM**2 * terms.square().sum(1)).any():
            taken = taken.part(shifts)
            both = torch.stack([taken.adjusted, self._cleared(taken.centred.square())], 1)
            slopes = torch.linalg.pinv(both @ both.mT, rtol=1e-10, hermitian=True) @ (both @ about_mean)[..., None]
            left = residual - (slopes.mT @ both)[:, 0]
            left *= about_mean.std() / left.std(1, keepdim=True)
            for _ in range(NEWTON_STEPS):
                weights = left.square().add_(1).reciprocal_()
                left -= ((weights * left).sum(1) / (weights * (2 * weights - 1)).sum(1))[:, None]
            scores = self._cleared(left.square_().log1p_())
            found[shifts] = unskewed(
                self.test.deviates_of(taken, taken.adjusted * scores), taken.skewness * skewness_of(scores)
            )
        return found


class VarianceWeights:
    def __init__(self, trait: TraitWeights, matrix: WeightMatrix) -> None:
        values = trait.residual.new_tensor(trait.model.read_trait())
        _, group, sizes = values.unique(return_inverse=True, return_counts=True)
        ranks = (sizes.cumsum(0) - (sizes - 1).double() / 2) / (len(values) + 1)
        scales = [values, torch.special.ndtri(ranks)[group], *([values.log()] if values.min() > 0 else [])]
        self._scales, self._deviation = [_Scale(trait, matrix, one) for one in scales], float(trait.residual.std())

    @staticmethod
    def log_p(alike: Sequence["VarianceWeights"], run: Run) -> Tensor:
        # A trait that has no logarithm has its ranks twice.
        by_scale = [Studentised.deviates([one._scales[place].test for one in alike], run) for place in (0, 1, -1)]
        z, fitted = _on_every_scale(torch.stack(by_scale)), run.fitted
        shift = fitted.beta_marginal.view_as(z).abs()
        z_of_shift = shift / fitted.marginal_variance.view_as(z).sqrt()
        # A shift moves z in the second order, and by less than this.
        moved = z_of_shift * shift / run.each([one._deviation for one in alike]) * (z_of_shift > TAKEN_AGAIN_FROM)
        may_matter = z + 2 * moved > UNREMARKABLE if is_large(run.traits[0].rows) else True
        chosen = (z >= TAKEN_AGAIN_FROM) | ((moved > NEGLIGIBLE) & may_matter)
        take_again(run, z, chosen, lambda trait, taken: alike[trait]._deviates_of(taken))
        return log_p_of(z)

    def _deviates_of(self, taken: Taken) -> Tensor:
        return _on_every_scale(torch.stack([one.deviates_of(taken) for one in self._scales]))


def _on_every_scale(z: Tensor) -> Tensor:
    """Give the size of the weakest z along the first axis, or 0 if they differ in sign."""
    return torch.maximum(z.amin(0), -z.amax(0)).clamp_min(0)
