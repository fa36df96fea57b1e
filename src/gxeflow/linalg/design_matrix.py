"""A design matrix X that is never formed: its products are taken tile by tile, over runs of samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain

import torch
from torch import Tensor

from gxeflow.arrays import length, round_up, spans
from gxeflow.linalg.columns import Columns, ScaledColumns
from gxeflow.linalg.kernels import kernels_for, multiply_halves, multiply_roughly
from gxeflow.linalg.memory import PANEL_MULTIPLE
from gxeflow.linalg.workspace import HOST, Workspace

SAMPLE_MULTIPLE = 64
# Narrower tiles spend their time finding their place in each column, or leave a card waiting for its next step.
PRODUCT_TILE_SAMPLES = {"cpu": 3136, "cuda": 65536}
# Tensor cores truncate their running sums. Over longer runs of samples, that shrinks X′y enough to bias a genome.
HALF_PRECISION_SAMPLES = 4096
HELD_SHARE = 0.15  # of a card's spare memory
BAND_ROWS = 512  # of a triangular product with a held X. Narrower bands skip more zeros, but slow the card
BYTES_FOR_A_FITTED_VALUE = 16  # with what a caller makes of it
FEW_ROWS = 32  # beyond these, the library's product is as fast as the AVX2 loop


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The matrix X, as runs of columns side by side.

    Every product is divided by the number of samples, as A and b are. `held` is all of X′, padded, if it is kept.
    """

    terms: Sequence[Columns]
    workspace: Workspace
    held: Tensor | None = None

    @property
    def n_samples(self) -> int:
        return self.terms[0].n_samples

    @property
    def n_columns(self) -> int:
        return sum(len(term) for term in self.terms)

    @property
    def term_spans(self) -> list[slice]:
        stops = accumulate(len(term) for term in self.terms)
        return [slice(stop - len(term), stop) for term, stop in zip(self.terms, stops, strict=True)]

    @property
    def exposure(self) -> Tensor | None:
        """The e of an X that is [N, G, G∘e], on a CPU. Its products then need only the tiles of [N, G]."""
        *others, last = self.terms
        if len(others) == 2 and isinstance(last, ScaledColumns) and last.base is others[1]:
            is_plain = last.centre is None and last.scale is None
            return last.weights if is_plain and self.workspace.device == HOST and self.held is None else None
        return None

    def leading(self, n_terms: int) -> "DesignMatrix":
        return DesignMatrix(self.terms[:n_terms], self.workspace, self.held)

    def holding(self, dtype: torch.dtype) -> "DesignMatrix":
        """Expand X once for all its products in half precision, if it is a small part of a card."""
        if self.held is not None:
            return self
        shape = round_up(self.n_columns, PANEL_MULTIPLE), round_up(self.n_samples, SAMPLE_MULTIPLE)
        if dtype != torch.float16 or 2 * shape[0] * shape[1] > HELD_SHARE * self.workspace.placement.spare_bytes:
            return self
        held = torch.empty(shape, dtype=dtype, device=self.workspace.device)
        return replace(self, held=self._filled(held, slice(0, self.n_samples)))

    def _filled(self, tile: Tensor, samples: slice) -> Tensor:
        for term, span in zip(self.terms, self.term_spans, strict=True):
            _fill(term, tile[span], samples)
        tile[self.n_columns :] = 0
        tile[:, length(samples) :] = 0
        return tile

    def tiles(
        self,
        dtype: torch.dtype,
        most_samples: int,
        *,
        runs: Sequence[slice] | None = None,
        start: int = 0,
        bytes_per_entry: int | None = None,
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield (samples, X[samples]′), padded with zeros to the sizes that matrix units need.

        The samples are all or those of some `runs`, from `start` on. Each tile overwrites the last. `bytes_per_entry`
        counts the caller's own copies of it.
        """
        rows, device = round_up(self.n_columns, PANEL_MULTIPLE), self.workspace.device
        affordable = self.workspace.placement.tile_bytes // (rows * (bytes_per_entry or dtype.itemsize))
        width = max(1, min(most_samples, affordable) // SAMPLE_MULTIPLE) * SAMPLE_MULTIPLE
        buffer = torch.empty(rows * min(width, round_up(self.n_samples, SAMPLE_MULTIPLE)), dtype=dtype, device=device)
        for run in [slice(0, self.n_samples)] if runs is None else runs:
            for first in range(max(start, run.start), run.stop, width):
                padded = round_up(length(samples := slice(first, min(first + width, run.stop))), SAMPLE_MULTIPLE)
                yield samples, self._filled(buffer[: rows * padded].view(rows, padded), samples)

    def product_tiles(self, task: str, dtype: torch.dtype = torch.float64) -> Iterator[tuple[slice, Tensor]]:
        """Yield (samples, X[samples]′) without padding. The caller may overwrite them."""
        for samples, tile in self._padded_tiles(task, dtype):
            yield samples, tile[: self.n_columns, : length(samples)]

    def _padded_tiles(self, task: str, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
        for samples, tile in self.tiles(dtype, PRODUCT_TILE_SAMPLES[self.workspace.device.type]):
            yield samples, tile
            self.workspace.journal.tick(task, samples.stop, self.n_samples)

    def _tiles_for(self, task: str, dtype: torch.dtype, n_vectors: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield the tiles for a product with so many vectors. Those of a held X are wide, and keep its padding."""
        rows = self._rows_for(dtype)
        if self.held is None or self.held.dtype != dtype:
            return ((samples, tile[:rows, : length(samples)]) for samples, tile in self._padded_tiles(task, dtype))
        affordable = self.workspace.placement.tile_bytes // (BYTES_FOR_A_FITTED_VALUE * max(1, n_vectors))
        runs, held = spans(self.n_samples, round_up(max(1, affordable), HALF_PRECISION_SAMPLES)), self.held
        return ((samples, held[:rows, samples.start : round_up(samples.stop, SAMPLE_MULTIPLE)]) for samples in runs)

    def _rows_for(self, dtype: torch.dtype) -> int:
        """Count the rows of a tile to multiply. Products in half precision are twice as fast with aligned sizes."""
        return round_up(self.n_columns, PANEL_MULTIPLE if dtype == torch.float16 else 1)

    # The narrow operand comes first below, which is twice as fast on the CPU.
    # addmm_ is avoided throughout: on CUDA it fails for a single row.

    def project(self, targets: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """Compute X′Y / n, for Y of shape [samples, k]. With a lower `dtype`, Y should be of about unit size."""
        if (exposure := self.exposure) is not None:
            both = torch.cat([targets.T, targets.T * exposure.to(targets.dtype)]).T
            plain, by_e = self.leading(2).project(both, dtype).tensor_split(2, dim=1)
            return torch.cat([plain, by_e[len(self.terms[0]) :]])
        shape = targets.shape[1], self._rows_for(dtype)
        total = torch.zeros(shape, dtype=torch.float64, device=self.workspace.device)
        for samples, tile in self._tiles_for("X′y", dtype, len(total)):
            rows = targets[samples].T
            if tile.shape[1] > length(samples):
                rows = tile.new_zeros((len(rows), tile.shape[1]))
                rows[:, : length(samples)] = targets[samples].T
            self.add_products(total, rows.to(tile.device, dtype), tile)
        return total.T[: self.n_columns] / self.n_samples

    def add_products(self, total: Tensor, rows: Tensor, tile: Tensor, at_once: int = HALF_PRECISION_SAMPLES) -> None:
        """Add the product of `rows` with the transposed `tile` to `total`, which may lack their padding.

        In half precision, so many samples are summed `at_once`.
        """

        def add(products: Tensor) -> None:
            total.add_(products[: len(total), : total.shape[1]].to(total.device))

        step = at_once if tile.dtype == torch.float16 else tile.shape[1]
        if tile.dtype == torch.float16 and (even := tile.shape[1] // step * step) > step:
            left, right = (part[:, :even].unflatten(1, (-1, step)).transpose(0, 1) for part in (rows, tile))
            add(multiply_halves(left, right.mT).sum(0))
            rows, tile = rows[:, even:], tile[:, even:]
        for run in spans(tile.shape[1], step):
            add(self.multiply(rows[:, run], tile[:, run].T))

    def predict(self, coefficients: Tensor, dtype: torch.dtype = torch.float64) -> Iterator[tuple[slice, Tensor]]:
        """Yield (samples, (X[samples] β)′), for β of shape [columns, k]. A lower `dtype` gives float32."""
        if (exposure := self.exposure) is not None:
            plain, by_e = coefficients.tensor_split([self.term_spans[2].start])
            both = torch.cat([plain, torch.nn.functional.pad(by_e, (0, 0, len(self.terms[0]), 0))], dim=1)
            for samples, values in self.leading(2).predict(both, dtype):
                plain, by_e = values.tensor_split(2)
                yield samples, plain.addcmul_(by_e, exposure[samples].to(by_e.dtype))
            return
        scale = coefficients.abs().amax(0).clamp_min(1e-300)[:, None]  # float16 has little range
        rows = torch.nn.functional.pad(
            (coefficients.T / scale).to(dtype), (0, self._rows_for(dtype) - self.n_columns)
        ).contiguous()
        scale = scale.to(torch.promote_types(dtype, torch.float32))
        for samples, tile in self._tiles_for("fitted values", dtype, len(rows)):
            yield samples, self.multiply(rows, tile).mul_(scale)[:, : length(samples)]

    def predict_all(self, coefficients: Tensor, dtype: torch.dtype) -> Tensor:
        """Give what `predict` yields as one matrix."""
        tiles = self.predict(coefficients, dtype)
        samples, first = next(tiles)
        if samples.stop == self.n_samples:
            return first
        fitted = first.new_empty((len(first), self.n_samples))
        for own, values in chain([(samples, first)], tiles):
            fitted[:, own] = values
        return fitted

    def normal_product(self, vectors: Tensor) -> Tensor:
        """Compute X′X V / n, for V of shape [columns, k]."""
        rows = vectors.T.contiguous()
        total = torch.zeros_like(rows)
        for _, tile in self.product_tiles("X′Xv"):
            total += self.multiply(self.multiply(rows, tile), tile.T)
        return total.T / self.n_samples

    def add_outer_product(self, total: Tensor, vectors: Tensor, dtype: torch.dtype) -> None:
        """Add X X′V / n to `total`, for V of shape [samples, k]."""
        for samples, values in self.predict(self.project(vectors, dtype), dtype):
            total[samples] += values.T

    def misfit(self, coefficients: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Compute X′R / n and each column's mean square, for the residuals R = Y − X β."""
        rows = coefficients.T.contiguous()
        total, squares = torch.zeros_like(rows), rows.new_zeros(len(rows))
        for samples, tile in self.product_tiles("fitted values"):
            residuals = targets[samples].to(tile.device).T - self.multiply(rows, tile)
            total += self.multiply(residuals, tile.T)
            squares += residuals.square().sum(1)
        return total.T / self.n_samples, squares / self.n_samples

    def multiply(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiply two matrices. Those of float16 give float32."""
        if left.dtype == torch.float16:
            return multiply_halves(left, right)
        if left.dtype == torch.float64 and len(left) <= FEW_ROWS and self.workspace.has_short_products:
            return kernels_for(HOST).FewRows(left).times(right)
        return multiply_roughly(left, right) if self.workspace.has_short_products else left @ right


def _fill(term: Columns, out: Tensor, samples: slice) -> None:
    if term.device == out.device and (out.is_cuda or out.dtype != torch.float16):
        term.fill(out, samples, slice(0, len(term)))
        return
    # The CPU kernels have no float16.
    dtype = torch.float32 if out.dtype == torch.float16 else out.dtype
    staging = torch.empty(out.shape, dtype=dtype, device=term.device)
    term.fill(staging, samples, slice(0, len(term)))
    out.copy_(staging)
