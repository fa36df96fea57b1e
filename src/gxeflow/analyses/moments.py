"""What `partition` and `joint` share in a block: squared correlations, and a pass over the genotypes.

Both take the squares of marginal scores, less the terms that pair a sample with itself, and weight a variant by one
over its LD score in the block. X's first term has the fixed columns, and its second the variants.
"""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from gxeflow.analyses.driver import Equations
from gxeflow.linalg.columns import count_observed

EXACT_ENTRIES = 2e7  # of X. Beyond them float32 serves, whose rounding is far below a standard error
ROUGH_ENTRIES = 2e8


class Moments:
    """One block's A and genotypes, in the form that the analyses of moments take them.

    `scale` [columns] is the square of the factor that gives a variant variance 1 over its calls.

    It is 0 for the fixed columns, which have been taken out of all the others. If `rough`, a large block's tiles
    may be in half precision, and sums of them then come in `wide`.
    """

    def __init__(self, equations: Equations, n_covariates: int, *, rough: bool = False) -> None:
        self.x, self._gram, self.n_covariates = equations.matrix.x, equations.gram.matrix, n_covariates
        self.fixed, self.variants = self.x.term_spans[:2]
        self.device, n_samples = self.x.workspace.device, self.x.n_samples
        own = count_observed(self.x.terms[1]).to(self.device, torch.float64) / (n_samples - 1)
        self.scale = torch.cat([own.new_zeros(self.fixed.stop), *[own] * (len(self.x.terms) - 1)])
        unit = torch.eye(self.x.n_columns, self.fixed.stop, dtype=torch.float64, device=self.device)
        self.on_fixed = self._gram.multiply(unit)
        self.dtype = torch.float64 if n_samples * self.x.n_columns <= EXACT_ENTRIES else torch.float32
        if rough and n_samples * self.x.n_columns > ROUGH_ENTRIES:
            self.dtype = self.x.workspace.rough_dtype
        self.wide = torch.promote_types(self.dtype, torch.float32)

    def squared(self, vectors: Tensor) -> Tensor:
        """The product (A∘A) V, where A = X′X / n for the scaled columns, given the fixed ones."""
        vectors, total = vectors * self.scale[:, None], torch.zeros_like(vectors)
        for index, (rows, worker) in enumerate(zip(self._gram.spans, self._gram.workers, strict=True)):
            fitted, local = self.on_fixed.to(worker), vectors.to(worker)
            squares = torch.addmm(self._gram.fetch(index), fitted[rows], fitted[: rows.stop].T, alpha=-1).square_()
            total[rows] += (squares @ local[: rows.stop]).to(self.device)
            total[: rows.start] += (squares[:, : rows.start].T @ local[rows]).to(self.device)
        return total * self.scale[:, None]

    @cached_property
    def weights(self) -> Tensor:
        """Each variant's weight [variants]: 1 over its sum of r² within the block, and at most 1."""
        of_variants = torch.zeros_like(self.scale)[:, None]
        of_variants[self.variants] = 1
        return 1 / self.squared(of_variants)[self.variants, 0].clamp_min(1)

    @cached_property
    def variances(self) -> Tensor:
        """The variance [variants] that the covariates leave of each variant."""
        left = self._gram.diagonal() - self.on_fixed[:, : self.n_covariates].square().sum(1)
        return (left * self.scale)[self.variants]

    def tiles(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield (samples, X′, one less each sample's leverage on the covariates). The caller may overwrite them.

        X is not scaled, and its variants are less their fit on the covariates.
        """
        for samples, tile in self.x.product_tiles("moments", self.dtype):
            covariates = slice(self.n_covariates)
            self.take_out(tile, self.variants, covariates)
            yield samples, tile, (1 - tile[covariates].to(self.wide).square().sum(0) / self.x.n_samples).clamp_min(1e-6)

    def take_out(self, tile: Tensor, term: slice, fixed: slice) -> Tensor:
        """Overwrite a term's rows of a tile with their residuals on some fixed columns, and return them."""
        slopes, rows, columns = self.on_fixed[term, fixed].to(self.dtype), tile[term], tile[fixed]
        if self.dtype == torch.float16:  # a card's fast products need rows of a multiple of 16 bytes
            slopes, columns = pad(slopes, (0, -len(columns) % 8)), pad(columns, (0, 0, 0, -len(columns) % 8))
        # On CUDA, addmm_ fails for a single row.
        return rows.addmm_(slopes, columns, alpha=-1) if len(rows) > 1 else rows.sub_(slopes @ columns)
