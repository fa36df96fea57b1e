"""Coefficients of the stated design, from the data or from a stored A and b alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gxeflow.arrays import Flags, Floats, spans
from gxeflow.errors import InputError
from gxeflow.gpuls.ab_file import NormalEquations
from gxeflow.gpuls.designs import Basis
from gxeflow.linalg.cg import Operator, conjugate_gradients
from gxeflow.linalg.cholesky import Factor
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.least_squares import ITERATION_LIMIT, TOLERANCE, solve
from gxeflow.linalg.preconditioner import REDUNDANT, Preconditioner

COLUMNS_AT_ONCE = 1024
PIVOT_ROUNDING = 1e-14
NEGATIVE_PIVOT = 1e-2  # of its diagonal entry: far more than rounding gives a redundant column


@dataclass(frozen=True)
class Solved:
    """A solved regression, in the solver's order of columns and samples.

    `inverse_diagonal` is that of (X′X)⁻¹, if it was asked for.
    """

    coefficients: Floats
    kept: Flags
    fitted: Floats
    inverse_diagonal: Floats | None = None


def tells_rank(gram: Gram, inverse: Preconditioner, inflation: float) -> bool:
    """Whether what an uncentred A drops would be redundant in the centred design too."""
    diagonal = gram.matrix.diagonal()
    leftover = inverse.factor.pivots.abs().maximum(PIVOT_ROUNDING * diagonal)
    return bool((inverse.kept | (inflation * leftover <= REDUNDANT * diagonal)).all())


def regress(
    basis: Basis, gram: Gram, inverse: Preconditioner, traits: Floats, *, intercept: bool, with_errors: bool
) -> Solved:
    """Regress the traits on the design. `gram` is the A of `basis`, and must be exact `with_errors`."""
    design, offsets = basis.design, traits.mean(0) * intercept
    targets = torch.from_numpy(traits - offsets).to(design.workspace.device)
    solution = solve(design, gram, inverse, inverse.kept, design.project(targets), targets, limit=ITERATION_LIMIT)
    coefficients = basis.restate @ solution.coefficients.cpu().numpy()
    coefficients[0] += offsets
    return Solved(
        coefficients,
        solution.kept.cpu().numpy(),
        _fitted(design, solution.coefficients) + offsets,
        _inverse_diagonal(basis, inverse) if with_errors else None,
    )


def describes(equations: NormalEquations, design: DesignMatrix, traits: Floats) -> bool:
    """Whether A and b are those of this design and these traits, judged by one random product."""
    device = design.workspace.device
    scale = equations.matrix.diagonal().abs().sqrt()[:, None]
    probe = torch.randn(scale.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(device)
    probe /= scale.where(scale > 0, 1) * probe.norm()
    targets = torch.from_numpy(traits).to(device)
    a_gap = equations.matrix.multiply(probe) - design.normal_product(probe)
    b_gap = equations.b - design.project(targets)
    allowed = equations.rounding * scale
    return bool((a_gap.abs() <= allowed).all() & (b_gap.abs() <= allowed * targets.square().mean(0).sqrt()).all())


def predict(equations: NormalEquations, design: DesignMatrix, path: Path) -> Solved:
    """Solve equations that come from other data, and apply the coefficients to this design."""
    matrix, diagonal = equations.matrix, equations.matrix.diagonal()
    factor = Factor(matrix, REDUNDANT * diagonal.abs(), "stored factor")
    mask = factor.kept[:, None]
    if not bool(mask.any() & (factor.pivots >= -NEGATIVE_PIVOT * diagonal.abs()).all()):
        raise InputError("is zero or not positive semi-definite, so the file is damaged", file=path, place="A")
    b = equations.b * mask
    found = conjugate_gradients(
        lambda vectors: matrix.multiply(vectors) * mask,
        factor.solve,
        torch.zeros_like(b),
        b,
        b_norms=b.norm(dim=0),
        tolerance=TOLERANCE,
        limit=ITERATION_LIMIT,
    )
    coefficients = found.x + found.correction
    return Solved(coefficients.cpu().numpy(), factor.kept.cpu().numpy(), _fitted(design, coefficients))


def _fitted(design: DesignMatrix, coefficients: Tensor) -> Floats:
    return torch.cat([part.T.cpu() for _, part in design.predict(coefficients)]).numpy()


def _inverse_diagonal(basis: Basis, inverse: Operator) -> Floats:
    design, parts = basis.design, []
    for run in spans(design.n_columns, COLUMNS_AT_ONCE):
        rows = torch.from_numpy(basis.restate[run].toarray()).to(design.workspace.device)
        parts.append((rows.T * inverse(rows.T)).sum(0).cpu().numpy())
    return np.concatenate(parts) / design.n_samples
