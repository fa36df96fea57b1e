"""The design [1, G, G∘E₁, G∘E₂, …, E], as the user stated it and in a form that is easier to solve.

The solver holds it as [1, E, G, G∘E₁, …], as `ols` does: a redundancy then always drops a variant's column.
"""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gxeflow.analyses.terms import Centring, Spread
from gxeflow.gpuls.arguments import Terms
from gxeflow.gpuls.inputs import Inputs
from gxeflow.linalg.columns import CodedColumns, Codes, Columns, DenseColumns, ScaledColumns, read
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.memory import Problem
from gxeflow.linalg.ranks import rank_normalised, rank_normalised_product, ranked_by_sorting
from gxeflow.linalg.workspace import Workspace

log = logging.getLogger(__name__)

# A column whose mean is more deviations than this from zero loses digits in an uncentred A.
FAR_FROM_ZERO = 100


@dataclass(frozen=True)
class Basis:
    """A design in the form that is solved.

    `design` is the stated one times the square matrix `restate`, which so turns its coefficients into the stated ones.
    """

    design: DesignMatrix
    restate: sparse.csr_array


def problem_of(inputs: Inputs, terms: Terms) -> Problem:
    n_samples, n_variants, n_exposures = len(inputs.order), len(inputs.genotypes), inputs.exposures.shape[1]
    n_products = terms.interaction * (1 if _is_paired(inputs, terms) else n_exposures)
    n_columns = terms.intercept + terms.environment * n_exposures + (1 + n_products) * n_variants
    is_coded = isinstance(inputs.genotypes, CodedColumns)
    entry_bytes = (0.25 if is_coded else 8 + 4 * terms.rank_g) + 4 * terms.rank_gxe * n_products
    if is_coded and terms.rank_gxe and n_products:
        entry_bytes -= 3.5  # the ranks of the product with the sorted exposure are not stored
    return Problem(n_samples, n_columns, inputs.traits.shape[1], int(entry_bytes * n_samples * n_variants))


def _is_paired(inputs: Inputs, terms: Terms) -> bool:
    return terms.pairs_columns and 1 < inputs.exposures.shape[1] == len(inputs.genotypes)


class JointDesign:
    """The design that a call of gpuls states.

    `places` gives, for each of the solver's columns, its number in the files that gpuls reads and writes.
    """

    def __init__(self, inputs: Inputs, terms: Terms, workspace: Workspace) -> None:
        self._terms, self._workspace = terms, workspace
        self._genotypes = _moved(inputs.genotypes, workspace.data_device)
        if terms.rank_g:
            self._genotypes = rank_normalised(self._genotypes, workspace.device)
        self._exposures = torch.from_numpy(np.ascontiguousarray(inputs.exposures.T)).to(workspace.data_device)
        ones = self._exposures.new_ones((int(terms.intercept), len(inputs.order)))
        self._fixed = torch.cat([ones, self._exposures] if terms.environment else [ones])
        self._is_paired = terms.interaction and _is_paired(inputs, terms)
        self._products = self._paired_product() if self._is_paired else self._all_products()
        self._g_spread, self._e_spread = Spread.of(self._genotypes), Spread.of(DenseColumns(self._exposures))
        self.stated = self._design(self._fixed, [self._genotypes, *self._products])
        size, first, n_last = self.stated.n_columns, len(ones), len(self._fixed) - len(ones)
        self.places = np.r_[0:first, size - n_last : size, first : size - n_last]

    @property
    def inflation(self) -> float:
        """The most by which a stated column's mean square exceeds that of its centred form."""
        uses_exposures = self._terms.interaction or self._terms.environment
        return _inflation(self._g_spread) * (_inflation(self._e_spread) if uses_exposures else 1)

    def stated_basis(self) -> Basis:
        return Basis(self.stated, sparse.eye_array(self.stated.n_columns, format="csr"))

    def centred_basis(self) -> Basis:
        """The design with columns of about unit size, less whatever centres the other columns can absorb."""
        terms, n_variants, n_fixed = self._terms, len(self._genotypes), len(self._fixed)
        centring, variants = Centring(self.stated.n_columns), np.arange(n_fixed, n_fixed + n_variants)
        fixed = self._fixed.clone()
        centring.unchanged(DenseColumns(fixed[: terms.intercept]), np.arange(terms.intercept))
        if terms.environment:  # not made orthogonal as in `ols`, since here they may be redundant
            shift = self._e_spread.shift(terms.intercept)
            exposures = centring.centred(DenseColumns(self._exposures), np.arange(terms.intercept, n_fixed), shift)
            exposures.fill(fixed[terms.intercept :], slice(0, exposures.n_samples), slice(0, len(exposures)))
        varying = [centring.centred(self._genotypes, variants, self._g_spread.shift(terms.intercept))]
        g_shift = self._g_spread.shift(terms.intercept and terms.environment)
        # With an intercept but no E, a redundant G can have a product that is not, and would get a share of its effect.
        is_far = self._e_spread.mean.abs() > FAR_FROM_ZERO * self._e_spread.deviation
        e_centre, e_scale = self._e_spread.shift(is_far | (terms.environment or not terms.intercept))
        for index, product in enumerate(self._products):
            places = variants + (index + 1) * n_variants
            if terms.rank_gxe:  # normal scores are of unit size already
                varying.append(centring.unchanged(product, places))
            elif self._is_paired:
                varying.append(centring.centred(product, places, Spread.of(product).shift(terms.intercept)))
            else:
                shifts, own = (g_shift, (e_centre[index], e_scale[index])), 1 + index
                varying.append(centring.product(self._genotypes, self._exposures[index], places, shifts, variants, own))
        return Basis(self._design(fixed, varying), centring.matrix())

    def _design(self, fixed: Tensor, varying: list[Columns]) -> DesignMatrix:
        return DesignMatrix([DenseColumns(fixed), *varying] if len(fixed) else varying, self._workspace)

    def _all_products(self) -> list[Columns]:
        factors = list(self._exposures) if self._terms.interaction else []
        products: list[Columns] = [ScaledColumns(self._genotypes, factor) for factor in factors]
        if not (self._terms.rank_gxe and products):
            return products
        device, spare_bytes = self._workspace.device, self._workspace.placement.spare_bytes
        first = rank_normalised_product(self._genotypes, factors[0], device, spare_bytes)
        return [first, *(ranked_by_sorting(product, device) for product in products[1:])]

    def _paired_product(self) -> list[Columns]:
        log.warning("E is as wide as X, so GxE pairs their columns; in one step, -n gives every product instead")
        genotypes = self._genotypes
        product = DenseColumns(
            read(genotypes, slice(0, genotypes.n_samples), slice(0, len(genotypes))) * self._exposures
        )
        return [ranked_by_sorting(product, self._workspace.device) if self._terms.rank_gxe else product]


def _moved(columns: CodedColumns | DenseColumns, device: torch.device) -> Columns:
    if isinstance(columns, DenseColumns):
        return DenseColumns(columns.values.to(device))
    codes = Codes(columns.codes.words.to(device), columns.n_samples)
    return CodedColumns(codes, columns.levels.to(device), columns.linear)


def _inflation(spread: Spread) -> float:
    return 1 + float((spread.mean / spread.deviation.where(spread.deviation > 0, torch.inf)).square().max())
