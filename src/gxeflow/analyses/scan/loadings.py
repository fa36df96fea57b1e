"""What each sample adds to a variant's score for each unit of its residual."""

from functools import cache, cached_property

import torch
from torch import Tensor

from gxeflow.analyses.scan.run import Run
from gxeflow.arrays import spans
from gxeflow.linalg.columns import CodedColumns, filled_levels
from gxeflow.linalg.kernels import available, kernels_for
from gxeflow.linalg.packing import SAMPLES_PER_WORD

ENTRIES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 28}
MOST_FUSED_COLUMNS = 64
FUSED_SAVING = 16  # the entries that the fused kernel takes, for each that it holds


class Loadings:
    """Combinations of the columns of Z = [g, g∘e…] less their fit on X, for one of a run's traits.

    Each method takes some variants, and a combination for each as `mix`. `fitted` is Q′WZ for all of the run.
    """

    def __init__(self, run: Run, trait: int, fitted: Tensor, scratch_bytes: int) -> None:
        self._run, self._trait, self._fitted, self._scratch_bytes = run, trait, fitted, scratch_bytes
        self._projection = own = run.traits[trait].projection
        self._columns = cache(lambda dtype: [part.T.to(dtype).contiguous() for part in (own.terms, own.basis)])

    def at_once(self, dtype: torch.dtype) -> int:
        """Count the combinations that there is room to write out."""
        entries = min(ENTRIES_AT_ONCE[self._fitted.device.type], self._scratch_bytes // (2 * dtype.itemsize))
        return max(1, entries // len(self._projection.rows))

    def _slopes(self, chosen: Tensor, mix: Tensor) -> Tensor:
        return (mix[:, :, None] * self._fitted[chosen]).sum(1)

    def read(self, chosen: Tensor, mix: Tensor, dtype: torch.dtype) -> Tensor:
        """Write them out, as [variants, samples]."""
        (terms, basis), slopes = self._columns(dtype), self._slopes(chosen, mix).to(dtype)
        values, mix = self._run.values(self._trait, chosen, dtype), mix.to(dtype)
        if not available(values.device):
            return values.mul_(mix @ terms).sub_(slopes @ basis)
        return kernels_for(values.device).scale_and_add(values, mix, terms, -slopes, basis)

    def power_sums(self, chosen: Tensor, mix: Tensor, weights: Tensor) -> Tensor:
        """Sum their squares, cubes and so on in float32, each times its row of `weights` [powers, samples]."""
        run, kernels, step = self._run, kernels_for(weights.device), self.at_once(torch.float32)
        genotypes = run.genotypes
        if not (
            isinstance(genotypes, CodedColumns)
            and genotypes.device.type == "cuda"
            and self._fitted.shape[2] <= MOST_FUSED_COLUMNS
        ):
            parts = (self.read(chosen[some], mix[some], torch.float32) for some in spans(len(chosen), step))
            return torch.cat([kernels.power_sums(part, weights) for part in parts])
        levels = filled_levels(genotypes, chosen, run.shift[chosen], run.fill[self._trait, chosen])
        by_test = chosen, *(part.float() for part in (levels, mix, -self._slopes(chosen, mix)))
        by_sample = *self._in_all_samples, self._widened(weights)
        return torch.cat(
            [
                kernels.coded_power_sums(genotypes.codes.words, *(part[some] for part in by_test), *by_sample)
                for some in spans(len(chosen), FUSED_SAVING * step)
            ]
        )

    @cached_property
    def _in_all_samples(self) -> tuple[Tensor, Tensor]:
        terms, basis = map(self._widened, self._columns(torch.float32))
        if self._run.doses is not None:
            terms[:, : len(self._run.doses)] *= self._run.doses
        return terms, basis

    def _widened(self, rows: Tensor) -> Tensor:
        """Give rows by sample zeros for the scanned samples that the trait lacks, and for those of a last word."""
        assert isinstance(self._run.genotypes, CodedColumns)
        width = SAMPLES_PER_WORD * self._run.genotypes.codes.words.shape[1]
        return rows.new_zeros((len(rows), width)).index_copy_(1, self._projection.rows, rows)
