"""Rank-normalised columns: Φ⁻¹(rank / (n + 1)), ties taking their average rank.

Ranks are held doubled, which keeps averages whole. With samples sorted by a factor, a coded column times
that factor is four sorted runs, one for each code, so its ranks need no sort. The kernels compare rounded
products, and so find exactly the ties that a sort would.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from gxeflow.linalg.columns import CodedColumns, Columns, ScaledColumns, read, whole_columns
from gxeflow.linalg.kernels import kernels_for


def normal_scores(doubled_ranks: Tensor, n_samples: int) -> Tensor:
    """The normal scores of doubled ranks.

    SciPy computes them, as it does for exposures: products of two scores tie only if both were rounded alike.
    """
    from scipy.special import ndtri

    return torch.from_numpy(ndtri(doubled_ranks.cpu().numpy() / (2 * (n_samples + 1)))).to(doubled_ranks.device)


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """The normal score of every doubled rank, in whichever type is asked for."""

    n_samples: int
    device: torch.device
    _tables: dict[torch.dtype, Tensor] = field(default_factory=dict)

    def __getitem__(self, dtype: torch.dtype) -> Tensor:
        if dtype not in self._tables:
            ranks = torch.arange(2 * self.n_samples + 1, device=self.device).clamp_min(1)
            self._tables[dtype] = normal_scores(ranks, self.n_samples).to(dtype)
        return self._tables[dtype]


@dataclass(frozen=True, eq=False)
class StoredRanks:
    """Normal scores of doubled ranks, which are held as int32 [columns, samples]."""

    ranks: Tensor
    scores: ScoreTable

    @property
    def device(self) -> torch.device:
        return self.ranks.device

    @property
    def n_samples(self) -> int:
        return self.ranks.shape[1]

    def __len__(self) -> int:
        return len(self.ranks)

    def fill(self, out: Tensor, samples: slice, columns: slice) -> None:
        kernels_for(self.device).look_up(out, self.ranks[columns], self.scores[out.dtype], samples)


class RankedProduct:
    """Normal scores of coded columns times an ascending factor, computed afresh for each tile."""

    def __init__(self, source: CodedColumns, factor: Tensor) -> None:
        if (factor[1:] < factor[:-1]).any():
            raise ValueError("the samples must be sorted by the factor")
        self.device, self.n_samples, self._n_columns = source.device, source.n_samples, len(source)
        self._ranks = kernels_for(self.device).ProductRanks(source.codes.words, source.levels, factor)
        self._scores = ScoreTable(self.n_samples, self.device)

    def __len__(self) -> int:
        return self._n_columns

    def fill(self, out: Tensor, samples: slice, columns: slice) -> None:
        self._ranks.write(out, self._scores[out.dtype], samples, columns)

    def stored(self) -> StoredRanks:
        ranks = torch.empty((len(self), self.n_samples), dtype=torch.int32, device=self.device)
        identity = torch.arange(2 * self.n_samples + 1, dtype=torch.int32, device=self.device)
        self._ranks.write(ranks, identity, slice(0, self.n_samples), slice(0, len(self)))
        return StoredRanks(ranks, self._scores)


def ranked_by_sorting(source: Columns, device: torch.device) -> StoredRanks:
    """Rank each column by sorting it on `device`, and keep the ranks where the source is."""
    ranks = torch.empty((len(source), source.n_samples), dtype=torch.int32, device=source.device)
    for run in whole_columns(source):
        ordered, order = read(source, slice(0, source.n_samples), run).to(device).sort(1)
        below = torch.searchsorted(ordered, ordered, out_int32=True)
        doubled = below + torch.searchsorted(ordered, ordered, out_int32=True, right=True) + 1
        ranks[run] = below.scatter_(1, order, doubled)
    return StoredRanks(ranks, ScoreTable(source.n_samples, source.device))


def rank_normalised(source: Columns, device: torch.device) -> Columns:
    if not isinstance(source, CodedColumns):
        return ranked_by_sorting(source, device)
    counts, order = source.codes.counts, (source.levels[:, :, None] - source.levels[:, None, :]).sign()
    doubled = ((order + 1) * counts[:, None, :]).sum(2) + 1
    return CodedColumns(source.codes, normal_scores(doubled, source.n_samples), linear=False)


def rank_normalised_product(source: Columns, factor: Tensor, device: torch.device, spare_bytes: int) -> Columns:
    """The normal scores of each column times `factor`.

    `factor` must ascend. The ranks of coded columns are stored only if `spare_bytes` has room for them.
    """
    if not isinstance(source, CodedColumns):
        return ranked_by_sorting(ScaledColumns(source, factor), device)
    product = RankedProduct(source, factor)
    has_room = source.device == device and 4 * len(source) * source.n_samples <= spare_bytes
    return product.stored() if has_room else product
