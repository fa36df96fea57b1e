"""A trait's regression with further columns in it, run to convergence, with errors that allow for unequal noise.

Columns are [columns, samples]. Quantitative and binary traits are fitted on the device, as a biobank may have ten
thousand such regressions. Any other family fits its own.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan.estimates import DEGENERATE
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.statistics import CERTAIN
from gxeflow.arrays import Floats
from gxeflow.errors import ConvergenceError
from gxeflow.linalg.logistic import Logistic
from gxeflow.linalg.newton import Designs


class Regressions:
    """The regressions that add to one trait's null model."""

    def __init__(self, model: TraitModel, device: torch.device) -> None:
        self._model, self._kind = model, model.family.declared_as
        self._residual = residual = torch.from_numpy(model.fit.residual).to(device)
        self._weights = residual.new_tensor(model.fit.weights) if len(model.fit.weights) else torch.ones_like(residual)
        if self._kind == "binary":  # samples that the null model separates have no say
            self._weights *= residual.abs() >= CERTAIN
        self._basis = self._orthonormal(
            residual.new_tensor(model.design.columns.T), residual.new_empty(0, len(residual))
        )

    def _cleared(self, columns: Tensor, basis: Tensor) -> Tensor:
        return torch.addmm(columns, (columns * self._weights) @ basis.T, basis, alpha=-1)

    def _orthonormal(self, columns: Tensor, basis: Tensor) -> Tensor:
        """Span what some columns of about unit size add to a basis."""
        columns = self._cleared(columns, basis)
        sizes, directions = np.linalg.eigh(((columns * self._weights) @ columns.T).cpu().numpy())
        kept = sizes > DEGENERATE * float(self._weights.sum())
        return columns.new_tensor((directions[:, kept] / np.sqrt(sizes[kept])).T) @ columns

    def effects(self, adjusted: Tensor, tested: Tensor) -> Floats:
        """Give [effects or errors, tested columns], with NaN for one that cannot be estimated."""
        basis = torch.cat([self._basis, self._orthonormal(adjusted, self._basis)])
        z, found = self._cleared(tested, basis), np.full((2, len(tested)), np.nan)
        sizes = (z.square() @ self._weights).sqrt()
        known = sizes.square() > DEGENERATE * (tested.square() @ self._weights)
        if known.any():
            fit = self._on_the_device if self._kind in ("quantitative", "binary") else self._by_its_family
            found[:, known.cpu().numpy()] = fit(basis, z[known] / sizes[known, None]) / sizes[known].cpu().numpy()
        return found

    def _on_the_device(self, basis: Tensor, z: Tensor) -> Floats:
        """Errors are HC3's, or with few cases the model's if those are larger."""
        x, residual, weights, tested = torch.cat([basis, z]), self._residual, self._weights, slice(len(basis), None)
        if self._kind == "binary":
            cases, offset = (residual > 0).double(), -torch.logit(residual.abs(), 1e-300) * residual.sign()
            x *= weights > 0
            beta = (
                Logistic(offset, cases, False)
                .fit(Designs(x[: len(basis)], x[None, tested]), x.new_zeros(1, len(x)))
                .beta[0]
            )
            if beta.isnan().any():
                return np.full((2, len(z)), np.nan)
            risk = (offset + beta @ x).sigmoid_()
            residual, weights = cases - risk, risk * (1 - risk)
        inverse = np.linalg.pinv(((x * weights) @ x.T).cpu().numpy(), rcond=1e-12, hermitian=True)
        influence = x.new_tensor(inverse) @ x
        if self._kind != "binary":
            residual = residual - (beta := influence @ residual) @ x
        leverages = torch.linalg.vecdot(influence, x, dim=0).mul_(weights)
        parts = influence[tested] * (residual / (1 - leverages).clamp_min_(1e-6))
        variances = parts.square().sum(1).cpu().numpy()
        if not self._model.fit.allows_sandwich:
            variances = np.maximum(variances, inverse.diagonal()[tested])
        return np.array([beta[tested].cpu().numpy(), np.sqrt(variances * self._for_relatives(parts))])

    def _by_its_family(self, basis: Tensor, z: Tensor) -> Floats:
        model, unit = self._model, float(self._weights.sum()) ** 0.5
        further, tested = (unit * own.cpu().numpy().T for own in (basis[len(self._basis) :], z))
        x, design = np.hstack([model.design.columns, further]), model.design
        whole = replace(design, columns=np.hstack([x, tested]), n_curved=0)
        whole = replace(whole, names=[*design.names, *["the score"] * (whole.columns.shape[1] - len(design.names))])
        try:
            fit = model.family.fit_null(whole, trait := model.read_trait())
        except ConvergenceError:
            return np.full((2, len(z)), np.nan)
        step = model.family.with_lead(model.family, design, trait, tested[:, 0], x, design.terms, (), fit).step
        weights = fit.weights if len(fit.weights) else np.ones(len(x))
        noises = [fit.residual**2, *[weights] * (not fit.allows_sandwich)]
        variances = np.max([step(tested, fit.residual, weights, noise)[1].diagonal() for noise in noises], 0)
        variances *= self._for_relatives(torch.from_numpy(model.family.scores(design, fit, tested)[0].T))
        return unit * np.array([fit.slopes[-len(z) :], np.sqrt(variances)])

    def _for_relatives(self, parts: Tensor) -> Floats | float:
        """Give the factor by which related samples' products widen each sum of `parts` [sums, samples]."""
        if not (pairs := self._model.design.relatives):
            return 1
        first, second = (parts[:, torch.from_numpy(own).to(parts.device)] for own in (pairs.first, pairs.second))
        return (1 + 2 * torch.linalg.vecdot(first, second).clamp_min(0) / parts.square().sum(1)).cpu().numpy()
