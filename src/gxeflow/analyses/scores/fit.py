"""A trait's regression with further columns in it, run to convergence, with errors that allow for unequal noise.

Columns are [regressions, columns, samples]. A biobank may have ten thousand such regressions, so those of a
quantitative trait are fitted together on the device, and those of a binary one there in turn. Any other family fits
its own. A mix of columns that is redundant stays in its place, as zeros.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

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

    def __init__(self, model: TraitModel, columns: Tensor) -> None:
        """`columns` are the null model's, as [columns, samples] on the device."""
        self._model, self._kind, device = model, model.family.declared_as, columns.device
        self._residual = residual = torch.from_numpy(model.fit.residual).to(device)
        self._weights = residual.new_tensor(model.fit.weights) if len(model.fit.weights) else torch.ones_like(residual)
        if self._kind == "binary":  # samples that the null model separates have no say
            self._weights *= residual.abs() >= CERTAIN
        self._least = DEGENERATE * float(self._weights.sum())
        self._basis = (
            _without_zeros(_whitening((self._weighted(columns) @ columns.T).cpu(), self._least)).to(device) @ columns
        )
        self._weighted_basis, self._leverages = self._weighted(self._basis), self._basis.square().sum(0)

    def _weighted(self, columns: Tensor) -> Tensor:
        return columns if self._kind == "quantitative" else columns * self._weights

    def effects(self, columns: Tensor, models: Sequence[tuple[slice, slice]]) -> list[Floats]:
        """Give each model's [regressions, effects or errors, tested columns], with NaN for what cannot be estimated.

        A model names the `columns` that it adjusts for, and those that it tests. They are overwritten.
        """
        slopes = (rows := columns.flatten(0, 1)) @ self._weighted_basis.T
        rows.addmm_(slopes, self._basis, alpha=-1)
        gram, found = (self._weighted(columns) @ columns.mT).cpu(), []
        before = gram.diagonal(0, 1, 2) + slopes.square().sum(1).view(len(gram), -1).cpu()
        unit = torch.eye(gram.shape[1], dtype=gram.dtype)
        for adjusted, tested in models:
            further = _whitening(gram[:, adjusted, adjusted], self._least) @ unit[adjusted]
            z = unit[tested] - gram[:, tested] @ further.mT @ further
            squares = torch.linalg.vecdot(z @ gram, z)
            scales = squares.rsqrt().where(is_known := squares > DEGENERATE * before[:, tested], 0)
            fit = partial(self._least_squares, gram=gram) if self._kind == "quantitative" else self._in_turn
            fitted = fit(further, z * scales[..., None], columns)
            found.append(np.where(is_known[:, None], fitted * scales[:, None].numpy(), np.nan))
        return found

    def _least_squares(self, further: Tensor, z: Tensor, columns: Tensor, gram: Tensor) -> Floats:
        """Fit two kinds of mixes of the columns: the orthonormal `further` ones, and the tested `z`.

        With those orthonormal too, a sample's leverage is the sum of its squares.
        """
        turn, tested = _whitening(z @ gram @ z.mT, SINGULAR), slice(further.shape[1], None)
        x = torch.cat([further, turn @ z], 1).to(columns.device) @ columns
        beta, back = x @ self._residual, turn.mT.to(x.device)
        influence, residual = back @ x[:, tested], self._residual - beta[:, None] @ x
        parts = _hc3(influence, residual, x.square_().sum(1, keepdim=True).add_(self._leverages))
        return self._with_errors((back @ beta[:, tested, None])[..., 0], parts, back.square().sum(2))

    def _in_turn(self, further: Tensor, z: Tensor, columns: Tensor) -> Floats:
        found = np.full((len(z), 2, z.shape[1]), np.nan)
        fit = self._logistic if self._kind == "binary" else self._by_its_family
        for own, *mixes, values in zip(found, further, z, columns, strict=True):
            if (is_known := mixes[1].any(1).numpy()).any():
                own[:, is_known] = fit(*(_without_zeros(one).to(values.device) @ values for one in mixes))
        return found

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
        variances = parts.square().sum(-1)
        variances = variances if self._model.fit.allows_sandwich else variances.maximum(of_model)
        return np.stack([beta.cpu().numpy(), np.sqrt(variances.cpu().numpy() * self._for_relatives(parts))], -2)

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
        refit = model.family.with_lead(model.family, design, trait, tested[:, 0], x, design.terms, (), fit)
        scores = torch.from_numpy(model.family.scores(design, fit, tested)[0].T)
        variances = refit.variances_of(tested, fit) * self._for_relatives(scores)
        return unit * np.array([fit.slopes[-len(z) :], np.sqrt(variances)])

    def _for_relatives(self, parts: Tensor) -> Floats | float:
        """Give the factor by which related samples' products widen each sum of `parts` […, samples]."""
        if not (pairs := self._model.design.relatives):
            return 1
        first, second = (parts[..., torch.from_numpy(own).to(parts.device)] for own in (pairs.first, pairs.second))
        return (1 + 2 * torch.linalg.vecdot(first, second).clamp_min(0) / parts.square().sum(-1)).cpu().numpy()


def _whitening(gram: Tensor, least: float) -> Tensor:
    """Give the orthonormal mixes of some columns, as rows. Those that had a size under `least` are zeros."""
    sizes, directions = torch.linalg.eigh(gram)
    return directions.mT * sizes.rsqrt().where(sizes > least, 0)[..., None]


def _without_zeros(mixes: Tensor) -> Tensor:
    return mixes[mixes.any(1)]


def _hc3(influence: Tensor, residual: Tensor, leverages: Tensor) -> Tensor:
    """Give each sample's part in each effect's error, as if the fit had left that sample out."""
    return influence * (residual / (1 - leverages).clamp_min_(1e-6))
