"""The balanced ridge: a penalty for each variant, such that the blocks count every variant's variance equally.

With one penalty for all, a variant in strong LD is counted through each of its neighbours, and one in little LD only
through itself. With R the variants' correlations and D their penalties, variant j is counted

    κⱼ = Σ over the blocks b near it of R_jb (R_bb + D_b)⁻¹ R_bj, less what chance correlations give

times. Each of a few rounds raises the penalties of those that are counted more often than the average.
"""

import logging
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import torch
from torch import Tensor

from gxeflow.analyses.robust import BALANCING_SAMPLES, LARGEST_OWN_BLOCK, MEAN_PENALTY, STRETCH_VARIANTS
from gxeflow.arrays import Floats, evenly_spaced, filled_in_turn, spans
from gxeflow.cohort.variables import orthonormal_basis
from gxeflow.genotypes.blocks import SampleRows, Split, VariantSet
from gxeflow.genotypes.on_device import Loader, read_ahead
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.cholesky import inverse_forms
from gxeflow.linalg.columns import count_observed, read, standardised
from gxeflow.linalg.kernels import multiply_roughly
from gxeflow.linalg.parallel import made_ahead
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

ROUNDS, MOST_POWER = 8, 3
# Without LD a count falls nearly as 1 / penalty, and the rounds would swing ever wider if their steps were that large.
LARGEST_STEP = 1.5
LEAST_PENALTY, MOST_PENALTY, LEAST_COUNT = 0.1, 200, 0.1
NEAR_BLOCKS, NEAR_VARIANTS = 3, 1000  # on each side. A large block has few variants at its borders, and takes fewer
PILOT_STRETCHES = 4
EXACT_ENTRIES = 2e7  # of the genotypes. Float64 keeps a small study's last digits alike on all machines
NOTHING_LEFT = 1e-4  # of a variant's variance, by the covariates


class _Norm(NamedTuple):
    """What one round takes from the whole genome: the mean count, its step, and what restores the mean penalty."""

    mean_count: Tensor
    power: Tensor
    factor: Tensor


class _Stretch:
    """Consecutive blocks with their correlations. LD between stretches is left out.

    `values` [variants, samples] are standardised. `basis` has orthonormal columns for the covariates.
    """

    def __init__(self, values: Tensor, sizes: Sequence[int], basis: Tensor, n_fitted: int) -> None:
        self._n_samples, self._n_fitted, before = values.shape[1], n_fitted, torch.linalg.vector_norm(values, dim=1)
        for some in values.split(list(sizes)):
            some -= (some @ basis) @ basis.T
        self._left = (torch.linalg.vector_norm(values, dim=1) / before).square().nan_to_num()
        self.varies = self._left > NOTHING_LEFT
        edges, self._blocks = [0, *accumulate(sizes)], list[tuple[slice, slice, Tensor]]()
        for number, size in enumerate(sizes):
            own, reach = slice(*edges[number : number + 2]), min(NEAR_VARIANTS, NEAR_VARIANTS**2 // size)
            first, end = edges[max(0, number - NEAR_BLOCKS)], edges[min(len(sizes), number + NEAR_BLOCKS + 1)]
            near = slice(max(first, own.start - reach), min(end, own.stop + reach))
            across = multiply_roughly(values[own], values[near].T).contiguous()
            self._blocks.append((own, near, across.div_(self._n_samples)))

    def _inner(self) -> Iterator[tuple[slice, slice, Tensor, slice]]:
        for own, near, across in self._blocks:
            yield own, near, across, slice(own.start - near.start, own.stop - near.start)

    def ld_scores(self) -> Tensor:
        scores = [
            across[:, inner].square().sum(0) - self.varies[own].sum().to(across) / self._n_samples
            for own, _, across, inner in self._inner()
        ]
        return torch.cat(scores).clamp_min(1)

    def systems(self, penalties: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each block's R_bb + D_b, and its R_bj."""
        for own, _, across, inner in self._inner():
            (matrix := across[:, inner].clone()).diagonal().add_(penalties[own])
            yield matrix, across

    def counts(self, penalties: Tensor, forms: Iterator[Tensor]) -> Tensor:
        """Give [2, variants]: how often each is counted in all, and how often by its own block.

        `forms` has R_jb (R_bb + D_b)⁻¹ R_bj for each block in turn.
        """
        found = penalties.new_zeros((2, len(penalties)))
        for (own, near, across, inner), counted in zip(self._inner(), forms, strict=False):
            rank = ((across[:, inner].diagonal() - counted[inner]) / penalties[own]).sum()
            # Fewer samples than the fit has would make the block seem to shrink more than it will.
            as_in_fit = ((1 - rank / self._n_fitted) / (1 - rank / self._n_samples)) ** 2
            found[0, near].add_((counted - self._left[near] * (rank / self._n_samples)) * as_in_fit)
            found[1, own] = counted[inner]
        return found / self._left.clamp_min(NOTHING_LEFT)


def _balance(stretches: Sequence[_Stretch], norms: list[_Norm], card_bytes: float) -> list[Tensor]:
    """Give each stretch's penalties. If `norms` is empty, these stretches stand for the genome, and fill it."""
    varies = torch.cat([one.varies for one in stretches])
    sizes = [len(one.varies) for one in stretches]

    def mean(values: Tensor) -> Tensor:
        return values.where(varies, 0).sum() / varies.sum().clamp_min(1)

    penalties = torch.cat([one.ld_scores() for one in stretches])
    counts = by_own = torch.ones_like(penalties)
    for number in range(ROUNDS + 1):
        if number:
            each = list(zip(stretches, penalties.split(sizes), strict=True))
            forms = inverse_forms((system for one, own in each for system in one.systems(own)), card_bytes)
            counts, by_own = torch.cat([one.counts(own, forms) for one, own in each], 1)
        if is_new := number == len(norms):
            count, power = mean(counts).clamp_min(1e-6), (LARGEST_STEP / (1 - mean(by_own)).abs()).clamp_max(MOST_POWER)
        else:
            count, power, _ = norms[number]
        penalties = penalties * (counts / count).clamp_min(LEAST_COUNT) ** power
        if is_new:
            norms.append(_Norm(count, power, MEAN_PENALTY / mean(penalties.log()).exp()))
        # A variant that these samples do not show gets the penalty of one with no LD.
        penalties = (penalties * norms[number].factor).where(varies, 1 / count - 1).clamp(LEAST_PENALTY, MOST_PENALTY)
    return list(penalties.split(sizes))


def balance(blocks: Sequence[VariantSet], rows: SampleRows, covariates: Floats, allocation: Allocation) -> Floats:
    """Give each variant's penalty, as a multiple of their geometric mean. `covariates` is [samples at `rows`, k]."""
    device, chosen = allocation.device, evenly_spaced(len(covariates), BALANCING_SAMPLES)
    cut = Split(LARGEST_OWN_BLOCK, LARGEST_OWN_BLOCK)
    parts = [block.part(run) for block in blocks for run in cut.parts(len(block))]
    stretches = filled_in_turn({part: len(part) for part in parts}, STRETCH_VARIANTS)
    dtype = torch.float64 if len(chosen) * sum(map(len, parts)) <= EXACT_ENTRIES else torch.float32
    basis = torch.from_numpy(orthonormal_basis(covariates[chosen])).to(device, dtype)
    some = {key: own[chosen] for key, own in rows.items()}

    def values(part: Loader) -> Tensor:
        genotypes = part.columns(some, device)
        over_calls = (count_observed(genotypes) / (len(chosen) - 1)).sqrt().to(dtype)[:, None]
        return read(standardised(genotypes), slice(0, len(chosen)), slice(0, len(genotypes)), dtype).mul_(over_calls)

    pilot = evenly_spaced(len(stretches), PILOT_STRETCHES)
    others = [number for number in range(len(stretches)) if number not in pilot]
    turns = [pilot, *(others[run] for run in spans(len(others), PILOT_STRETCHES if device.type == "cuda" else 1))]
    found, norms, progress = dict[int, Tensor](), list[_Norm](), Progress(log, "Balancing", "blocks", len(parts))
    with read_ahead([part for turn in turns for number in turn for part in stretches[number]], device) as loaded:

        def next_stretch(own: Sequence[VariantSet]) -> _Stretch:
            progress.advance(len(own))
            read_values = torch.cat([values(part) for part in islice(loaded, len(own))])
            return _Stretch(read_values, list(map(len, own)), basis, len(covariates))

        built = ([next_stretch(stretches[number]) for number in turn] for turn in turns)
        with made_ahead(built, device, if_so=True) as ahead:
            for turn, own in zip(turns, ahead, strict=True):
                found |= zip(turn, _balance(own, norms, min(allocation.card_bytes, default=0)), strict=True)
    return torch.cat([found[number] for number in sorted(found)]).double().cpu().numpy() / MEAN_PENALTY
