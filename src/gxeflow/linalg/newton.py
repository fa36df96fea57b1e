"""Many regressions of one outcome at once, each with some columns of its own, by Newton's method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from gxeflow.arrays import spans

ENTRIES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 25}
FITS_FOR_PAIRS = 16  # for fewer, making the products of all pairs of columns takes longer than weighting the columns
ITERATIONS, APPROACHING_STEPS = 100, 8
CONVERGED = 1e-10  # the square of the last step, in standard errors
# Steps in any sample's log odds. The longest grows with the iterations, as a nearly separated fit must go far.
FIRST_LONGEST_STEP, STEP_GROWTH = 4, 1.1
STEP_AT_A_MAXIMUM = 0.01


@dataclass(frozen=True)
class Designs:
    """Each fit's columns: the `shared` ones [k, samples], and then its `own` [fits, terms, samples].

    `pairs` has the products of each two shared columns, which turns all fits' Grams into one matrix product.
    """

    shared: Tensor
    own: Tensor
    pairs: Tensor | None = None

    @staticmethod
    def pairs_of(shared: Tensor, n_fits: int, most_bytes: int) -> Tensor | None:
        """The products of each two shared columns, or None where they would not repay their making, or not fit."""
        count = len(shared) * (len(shared) + 1) // 2
        if n_fits < FITS_FOR_PAIRS or 8 * count * shared.shape[1] > most_bytes:
            return None
        pairs = shared.new_empty((count, shared.shape[1]))
        for row, part in enumerate(pairs.split(list(range(1, len(shared) + 1)))):
            torch.mul(shared[row], shared[: row + 1], out=part)
        return pairs

    def __len__(self) -> int:
        return len(self.own)

    def __getitem__(self, chosen: Tensor) -> "Designs":
        return self if chosen.all() else replace(self, own=self.own[chosen])

    @property
    def identity(self) -> Tensor:
        return torch.eye(len(self.shared), dtype=self.shared.dtype, device=self.shared.device)

    def of_samples(self, samples: slice) -> "Designs":
        return Designs(self.shared[:, samples], self.own[..., samples])

    def times(self, beta: Tensor) -> Tensor:
        """Each fit's linear predictor X β, as [fits, samples]. Any coefficients before those of X are passed over."""
        beta = beta[:, -len(self.shared) - self.own.shape[1] :]
        total = beta[:, : len(self.shared)] @ self.shared
        for column, slope in zip(self.own.unbind(1), beta[:, len(self.shared) :].T, strict=True):
            total.addcmul_(column, slope[:, None])
        return total

    def project(self, values: Tensor) -> Tensor:
        """Each fit's X′v, as [fits, columns], for `values` [fits, samples]."""
        return torch.cat([values @ self.shared.T, (self.own * values[:, None]).sum(2)], dim=1)

    def gram(self, weights: Tensor, of_shared: Tensor | None = None) -> Tensor:
        """Each fit's weighted Gram, as [fits, columns, columns]. `of_shared` stands in for its costly first block.

        Batched products of few, long rows would leave most of a card idle.
        """
        k, weighted = len(self.shared), self.own * weights[:, None]
        gram = weights.new_empty((len(self), k + weighted.shape[1], k + weighted.shape[1]))
        if of_shared is not None:
            gram[:, :k, :k] = of_shared
        elif self.pairs is not None and len(self) >= FITS_FOR_PAIRS:
            left, right = torch.tril_indices(k, k, device=weights.device)
            gram[:, left, right] = gram[:, right, left] = weights @ self.pairs.T
        else:
            for run in self.runs():
                gram[run, :k, :k] = (self.shared * weights[run, None]) @ self.shared.T
        gram[:, k:, :k] = weighted @ self.shared.T
        gram[:, :k, k:] = gram[:, k:, :k].mT
        for term, column in enumerate(weighted.unbind(1), k):
            gram[:, term, k:] = (self.own * column[:, None]).sum(2)
        return gram

    def quadratic_forms(self, matrices: Tensor) -> Tensor:
        """The form x′ M x for each sample's row x, as [fits, samples]."""
        wholes = (torch.cat([self.shared.expand(len(self.own[run]), -1, -1), self.own[run]], 1) for run in self.runs())
        return torch.cat([(matrices[run] @ x).mul_(x).sum(1) for run, x in zip(self.runs(), wholes, strict=True)])

    def runs(self) -> list[slice]:
        """Cut the fits into runs that can each have a copy of the shared columns."""
        return spans(len(self), max(1, ENTRIES_AT_ONCE[self.own.device.type] // self.shared.numel()))


class Maxima(NamedTuple):
    """Each fit's estimates at the maximum. All are NaN where the likelihood has no maximum, or it was not reached.

    `covariance` is a sandwich if that was asked for, and `inverse` is always that of the information.
    """

    beta: Tensor
    covariance: Tensor
    inverse: Tensor
    likelihood: Tensor


class Point(NamedTuple):
    """The likelihood and its derivatives at some coefficients.

    `curvature` is the matrix to step by, and `inverse` that of the information.
    """

    likelihood: Tensor
    score: Tensor
    curvature: Tensor
    inverse: Tensor
    residual: Tensor


class Regressions(ABC):
    """The outcome that the regressions share, and its likelihood.

    Fits are quickest if their shared columns are orthonormal under the weights that they start from.
    """

    @abstractmethod
    def _at(self, x: Designs, beta: Tensor) -> Point: ...

    @abstractmethod
    def _roughly_at(self, x: Designs, beta: Tensor) -> tuple[Tensor, Tensor]:
        """Give the score, and a curvature whose block for the shared columns is that of the start."""

    def _spread(self, x: Designs, residual: Tensor) -> Tensor:
        """Give the middle of a sandwich."""
        return x.gram(residual.square_())

    def fit(self, x: Designs, start: Tensor, *, zero: Sequence[int] = (), sandwich: bool = False) -> Maxima:
        """Maximise each likelihood by Newton's method, halving each step that loses likelihood.

        The coefficients of the columns in `zero` are held at 0. Those columns still count in any penalty.
        """
        shapes = start.shape, *[(*start.shape, start.shape[1])] * 2, start.shape[:1]
        found, free = Maxima(*(start.new_full(shape, torch.nan) for shape in shapes)), free_of(start, zero)
        beta = self._approach(x, start, free)[0]
        active, step = torch.arange(len(x), device=start.device), torch.zeros_like(start)
        best = torch.full_like(start[:, 0], -torch.inf)
        for iteration in range(ITERATIONS):
            longest = FIRST_LONGEST_STEP * STEP_GROWTH**iteration
            point = self._at(x, beta + step)
            gains = point.likelihood >= best - 1e-11 * best.abs()
            newton = _newton_step(point.curvature, point.score, free)
            reach = x.times(newton).abs_().amax(1)
            beta, best = torch.where(gains[:, None], beta + step, beta), point.likelihood.where(gains, best)
            step = torch.where(gains[:, None], newton * (longest / reach).clamp_max(1)[:, None], step / 2)
            if not (done := gains & ((point.score * newton).sum(1) < CONVERGED)).any():
                continue
            # Where a column separates the classes, the gain vanishes while the steps stay long.
            at_maximum = done & (reach < STEP_AT_A_MAXIMUM)
            covariance = inverse = point.inverse[at_maximum]
            if sandwich and at_maximum.any():
                covariance = covariance @ self._spread(x[at_maximum], point.residual[at_maximum]) @ covariance
            reached = (beta + step)[at_maximum], covariance, inverse, best[at_maximum]
            for results, values in zip(found, reached, strict=True):
                results[active[at_maximum]] = values
            if done.all():
                break
            x, (active, beta, step, best) = x[~done], (part[~done] for part in (active, beta, step, best))
        return found

    def _approach(self, x: Designs, start: Tensor, free: Tensor) -> tuple[Tensor, bool]:
        """Take cheap steps for as long as they shrink, and say whether all have reached their maxima.

        A fit's own columns hardly change the Gram of the shared ones, so these steps hold that fixed.
        """
        beta = start * free
        step, last = torch.zeros_like(start), torch.full_like(start[:, 0], torch.inf)
        for _ in range(APPROACHING_STEPS):
            score, curvature = self._roughly_at(x, beta + step)
            newton = _newton_step(curvature, score, free)
            shrinks = (size := (score * newton).sum(1)) < last
            beta, last = torch.where(shrinks[:, None], beta + step, beta), size.where(shrinks, last)
            step = newton.where(shrinks[:, None], 0)
            if not (shrinks & (size >= CONVERGED)).any():
                break
        has_arrived = bool((last < CONVERGED).all())
        return beta + step if has_arrived else beta, has_arrived


def free_of(start: Tensor, zero: Sequence[int]) -> Tensor:
    free = torch.ones_like(start[0])
    free[list(zero)] = 0
    return free


def _newton_step(curvature: Tensor, score: Tensor, free: Tensor) -> Tensor:
    """The step in the `free` coefficients, which is NaN where their curvature is not positive."""
    inverse, half_log_determinant = invert(curvature * free * free[:, None] + torch.diag(1 - free))
    return (inverse @ (score * free)[..., None])[..., 0].where(half_log_determinant.isfinite()[:, None], torch.nan)


def invert(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses, and half of each log determinant, which is NaN where a matrix is not positive."""
    lower, failed = torch.linalg.cholesky_ex(matrices)
    identity = torch.eye(lower.shape[1], dtype=lower.dtype, device=lower.device)
    root = torch.linalg.solve_triangular(lower.where(failed[:, None, None] == 0, identity), identity, upper=False)
    return root.mT @ root, lower.diagonal(dim1=1, dim2=2).log().sum(1).where(failed == 0, torch.nan)
