"""A trait's regression with further columns in it, run to convergence, with errors that allow for unequal noise.

Columns are [columns, samples]. Quantitative and binary traits are fitted on the device, as a biobank may have ten
thousand such regressions. Any other family fits its own.
"""

from collections.abc import Sequence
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

SINGULAR = 1e-12


class Regressions:
    """The regressions that add to one trait's null model. `_basis` is a Q that spans it, with Q W Q′ = I."""

    def __init__(self, model: TraitModel, device: torch.device) -> None:
        self._model, self._kind = model, model.family.declared_as
        self._residual = residual = torch.from_numpy(model.fit.residual).to(device)
        self._weights = residual.new_tensor(model.fit.weights) if len(model.fit.weights) else torch.ones_like(residual)
        if self._kind == "binary":  # samples that the null model separates have no say
            self._weights *= residual.abs() >= CERTAIN
        self._least = DEGENERATE * float(self._weights.sum())
        columns = residual.new_tensor(model.design.columns.T)
        self._basis = self._whitening((self._weighted(columns) @ columns.T).cpu()).to(device) @ columns
        self._weighted_basis, self._leverages = self._weighted(self._basis), self._basis.square().sum(0)

    def _weighted(self, columns: Tensor) -> Tensor:
        return columns if self._kind == "quantitative" else columns * self._weights

    def _whitening(self, gram: Tensor) -> Tensor:
        """Give the orthonormal mixes of some columns of about unit size."""
        sizes, directions = torch.linalg.eigh(gram)
        return (directions[:, sizes > self._least] / sizes[sizes > self._least].sqrt()).T

    def effects(self, columns: Tensor, models: Sequence[tuple[slice, slice]]) -> list[Floats]:
        """Give each model's [effects or errors, tested columns], with NaN for one that cannot be estimated.

        A model names the `columns` that it adjusts for, and those that it tests. They are overwritten.
        """
        slopes = columns @ self._weighted_basis.T
        columns.addmm_(slopes, self._basis, alpha=-1)
        gram, explained, found = (self._weighted(columns) @ columns.T).cpu(), slopes.square().sum(1).cpu(), []
        unit = torch.eye(len(gram), dtype=gram.dtype)
        for adjusted, tested in models:
            further = self._whitening(gram[adjusted, adjusted]) @ unit[adjusted]
            z = unit[tested] - gram[tested] @ further.T @ further
            squares = torch.linalg.vecdot(z @ gram, z)
            known = squares > DEGENERATE * (gram.diagonal() + explained)[tested]
            found.append(np.full((2, len(z)), np.nan))
            if known.any():
                mixes = torch.cat([further, z[known] / (sizes := squares[known].sqrt())[:, None]])
                fitted = self._fit(mixes, gram, columns, len(sizes))
                found[-1][:, known.numpy()] = fitted / sizes.numpy()
        return found

    def _fit(self, mixes: Tensor, gram: Tensor, columns: Tensor, n_tested: int) -> Floats:
        """Fit some `mixes` of the columns, of which the last are tested and the others orthonormal."""
        if self._kind == "quantitative":
            return self._least_squares(mixes, gram, columns, n_tested)
        further, z = (mixes.to(columns.device) @ columns).split([len(mixes) - n_tested, n_tested])
        return (self._logistic if self._kind == "binary" else self._by_its_family)(further, z)

    def _least_squares(self, mixes: Tensor, gram: Tensor, columns: Tensor, n_tested: int) -> Floats:
        """With the tested columns orthonormal too, a sample's leverage is the sum of its squares."""
        sizes, directions = torch.linalg.eigh(mixes[-n_tested:] @ gram @ mixes[-n_tested:].T)
        turn = directions[:, sizes > SINGULAR] / sizes[sizes > SINGULAR].sqrt()
        x = torch.cat([mixes[:-n_tested], turn.T @ mixes[-n_tested:]]).to(columns.device) @ columns
        beta, turn, tested = x @ self._residual, turn.to(x.device), slice(len(mixes) - n_tested, None)
        influence, residual = turn @ x[tested], self._residual - beta @ x
        parts = _hc3(influence, residual, x.square_().sum(0).add_(self._leverages))
        return self._with_errors(turn @ beta[tested], parts, turn.square().sum(1))

    def _logistic(self, further: Tensor, z: Tensor) -> Floats:
        x, residual = torch.cat([self._basis, further, z]).mul_(self._weights > 0), self._residual
        cases, offset = (residual > 0).double(), -torch.logit(residual.abs(), 1e-300) * residual.sign()
        designs = Designs(x[: -len(z)], x[None, -len(z) :])
        beta = Logistic(offset, cases, False).fit(designs, x.new_zeros(1, len(x))).beta[0]
        if beta.isnan().any():
            return np.full((2, len(z)), np.nan)
        risk = (offset + beta @ x).sigmoid_()
        weights = risk * (1 - risk)
        inverse = torch.linalg.pinv(((x * weights) @ x.T).cpu(), rtol=SINGULAR, hermitian=True).to(x.device)
        leverages = torch.linalg.vecdot(influence := inverse @ x, x, dim=0).mul_(weights)
        parts = _hc3(influence[-len(z) :], cases - risk, leverages)
        return self._with_errors(beta[-len(z) :], parts, inverse.diagonal()[-len(z) :])

    def _with_errors(self, beta: Tensor, parts: Tensor, of_model: Tensor) -> Floats:
        """Errors are the sandwich's, or with few cases the model's if those are larger."""
        variances = parts.square().sum(1)
        variances = variances if self._model.fit.allows_sandwich else variances.maximum(of_model)
        return np.array([beta.cpu().numpy(), np.sqrt(variances.cpu().numpy() * self._for_relatives(parts))])

    def _by_its_family(self, added: Tensor, z: Tensor) -> Floats:
        model, unit = self._model, float(self._weights.sum()) ** 0.5
        further, tested = (unit * own.cpu().numpy().T for own in (added, z))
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


def _hc3(influence: Tensor, residual: Tensor, leverages: Tensor) -> Tensor:
    """Give each sample's part in each effect's error, as if the fit had left that sample out."""
    return influence * (residual / (1 - leverages).clamp_min_(1e-6))
