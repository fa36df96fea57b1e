"""From a design and a block of genotypes to the matrix X, which is never formed whole.

The solver sees columns that are nearly centred and of unit size, which lower precision needs. A matrix of raw or
ranked genotypes therefore comes with the way back from its coefficients to those of the model as it was stated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gxeflow.analyses.regression import Design, Term
from gxeflow.arrays import Floats, Integers
from gxeflow.linalg.columns import Columns, DenseColumns, ScaledColumns, moments, rescaled, standardised
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.ranks import rank_normalised, rank_normalised_product
from gxeflow.linalg.workspace import Workspace

Shift = tuple[Tensor, Tensor]  # a centre and a scale


@dataclass(frozen=True)
class BlockMatrix:
    """One block's X.

    `spans` has the columns of each term, and of `fixed`. `restate` turns coefficients [columns, k] of X into those of
    the design as stated.
    """

    x: DesignMatrix
    spans: dict[str, slice]
    restate: Callable[[Floats], Floats] = np.asarray


@dataclass(frozen=True)
class Constants:
    """The parts of a design that are the same in every block, on one device. `fixed` is [k, samples]."""

    exposures: dict[str, Tensor]
    fixed: Tensor

    @classmethod
    def of(cls, design: Design, device: torch.device) -> "Constants":
        exposures = {name: torch.from_numpy(values).to(device) for name, values in design.exposures.items()}
        return cls(exposures, torch.from_numpy(design.fixed).to(device).T.contiguous())


def build_matrix(
    design: Design, genotypes: Columns, workspace: Workspace, constants: Constants | None = None
) -> BlockMatrix:
    """Build one block's X. `genotypes` holds the design's samples, in its order, with missing calls imputed.

    The fixed columns lead, so that a redundancy always drops a variant's column.
    """
    constants = constants or Constants.of(design, genotypes.device)
    exposures = constants.exposures
    if design.genotypes != "standardised":
        ranked = design.genotypes == "ranks"
        return _centred(
            design, rank_normalised(genotypes, workspace.device) if ranked else genotypes, exposures, workspace
        )
    columns: dict[str, Columns] = {}
    if design.fixed.size:
        columns["fixed"] = DenseColumns(constants.fixed)
    genotypes = standardised(genotypes)
    columns |= {term.name: _as_stated(term, genotypes, exposures, workspace) for term in design.terms}
    return _joined(columns, workspace)


def _as_stated(term: Term, genotypes: Columns, exposures: dict[str, Tensor], workspace: Workspace) -> Columns:
    if term.exposure is None:
        return genotypes
    if term.scale == "ranks":
        spare_bytes = workspace.placement.spare_bytes
        return rank_normalised_product(genotypes, exposures[term.exposure], workspace.device, spare_bytes)
    product = ScaledColumns(genotypes, exposures[term.exposure])
    return standardised(product) if term.scale == "standardised" else product


def _joined(
    columns: dict[str, Columns], workspace: Workspace, restate: Callable[[Floats], Floats] = np.asarray
) -> BlockMatrix:
    x = DesignMatrix(list(columns.values()), workspace)
    return BlockMatrix(x, dict(zip(columns, x.term_spans, strict=True)), restate)


def _centred(design: Design, genotypes: Columns, exposures: dict[str, Tensor], workspace: Workspace) -> BlockMatrix:
    """Build X from columns of unit size, centred only where other columns of the design can absorb the centre."""
    n_samples, n_fixed, n_variants = genotypes.n_samples, design.fixed.shape[1], len(genotypes)
    columns: dict[str, Columns] = {}
    centring, spread = Centring(design.size.n_columns(n_variants)), Spread.of(genotypes)
    if n_fixed:
        basis, triangle = torch.linalg.qr(torch.from_numpy(design.fixed) / math.sqrt(n_samples))
        orthogonal = DenseColumns((basis.T * math.sqrt(n_samples)).contiguous().to(genotypes.device))
        columns["fixed"] = centring.unchanged(orthogonal, np.arange(n_fixed))
    places = {term: n_fixed + number * n_variants + np.arange(n_variants) for number, term in enumerate(design.terms)}
    main = next((places[term] for term in design.terms if term.exposure is None), None)
    for term, own in places.items():
        if term.exposure is None:
            centre, scale = spread.shift(design.intercept)
            columns[term.name] = centring.centred(
                genotypes, own, (centre, scale.where(spread.deviation > 0, torch.inf))
            )
        elif term.scale != "raw":
            columns[term.name] = centring.unchanged(_as_stated(term, genotypes, exposures, workspace), own)
        else:
            exposure, column = exposures[term.exposure], design.exposure_columns.get(term.exposure)
            of_exposure = Spread.of(DenseColumns(exposure[None])).shift(design.intercept and main is not None)
            shifts = spread.shift(column is not None), of_exposure
            columns[term.name] = centring.product(genotypes, exposure, own, shifts, main, column)

    def restate(coefficients: Floats) -> Floats:
        if n_fixed:
            fixed = torch.linalg.solve_triangular(triangle, torch.from_numpy(coefficients[:n_fixed]), upper=True)
            coefficients = np.vstack([fixed.numpy(), coefficients[n_fixed:]])
        return centring.matrix() @ coefficients

    return _joined(columns, workspace, restate)


@dataclass(frozen=True)
class Spread:
    """Each column's mean and its deviation about that, which is 0 for a constant column."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, columns: Columns) -> "Spread":
        mean, squares = moments(columns)
        return cls(mean, (squares / columns.n_samples).sqrt())

    def shift(self, centred: Tensor | bool) -> Shift:
        """The centre and scale that bring each column to unit size.

        A column that centring makes zero gets an infinite scale.
        """
        centre = self.mean * centred
        scale = self.deviation.hypot(self.mean - centre)
        return centre, scale.where(scale > 0, torch.inf)


class Centring:
    """Shifts the columns of a design, and gathers the matrix T for which the shifted design is the stated one × T.

    T therefore takes the solver's coefficients to the stated ones. `places` are the numbers of columns in the
    design. Any intercept is column 0.
    """

    def __init__(self, n_columns: int) -> None:
        self._size = n_columns
        self._entries: list[list[np.ndarray]] = []

    def unchanged(self, columns: Columns, places: Integers) -> Columns:
        self._add(places, places, torch.ones(len(places)))
        return columns

    def centred(self, columns: Columns, places: Integers, shift: Shift) -> Columns:
        centre, scale = shift
        self._add(places, places, 1 / scale)
        self._add(0, places, -centre / scale)
        return rescaled(columns, centre, scale)

    def product(
        self,
        genotypes: Columns,
        exposure: Tensor,
        places: Integers,
        shifts: tuple[Shift, Shift],
        genotype_places: Integers | None,
        exposure_place: int | None,
    ) -> Columns:
        """Shift the product of the genotypes and an exposure, and record that in T.

        (G − g)(E − e) = G∘E − e G − g E + g e, so a centre may be non-zero only if those columns are there.
        """
        (g_centre, g_scale), (e_centre, e_scale) = shifts
        weight = 1 / (g_scale * e_scale)
        self._add(places, places, weight)
        self._add(0, places, g_centre * e_centre * weight)
        if genotype_places is not None:
            self._add(genotype_places, places, -e_centre * weight)
        if exposure_place is not None:
            self._add(exposure_place, places, -g_centre * weight)
        return ScaledColumns(rescaled(genotypes, g_centre, g_scale), (exposure - e_centre) / e_scale)

    def matrix(self) -> sparse.csr_array:
        values, rows, columns = map(np.concatenate, zip(*self._entries, strict=True))
        return sparse.csr_array((values, (rows, columns)), shape=(self._size, self._size))

    def _add(self, rows: Integers | int, columns: Integers, values: Tensor) -> None:
        parts = np.broadcast_arrays(values.double().cpu().numpy(), rows, columns)
        self._entries.append([part[parts[0] != 0] for part in parts])
