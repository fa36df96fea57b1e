"""Testing variants against many traits at once, in one pass over the genotypes."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan import BYTES_PER_WEIGHT, HOST_BYTES, ScanResults, Withheld, refit_below, saddlepoint
from gxeflow.analyses.scan.estimates import VariantEquations, estimate
from gxeflow.analyses.scan.refit import Refitter, could_mislead
from gxeflow.analyses.scan.weights import Imputed, TraitModel, TraitWeights, WeightMatrix
from gxeflow.arrays import Floats, length, spans
from gxeflow.genotypes.blocks import SampleRows, VariantSet
from gxeflow.genotypes.on_device import read_ahead, run_length
from gxeflow.genotypes.qc import ROUNDING
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import Columns, read, some_columns
from gxeflow.linalg.memory import DATA_SHARE, Problem
from gxeflow.linalg.sums import Sums, WeightedSums
from gxeflow.linalg.workspace import Journal, Workspace
from gxeflow.progress import Progress

log = logging.getLogger(__name__)


def scan_blocks(
    blocks: Sequence[VariantSet],
    rows: SampleRows,
    n_weights: Mapping[str, int],
    model_of: Callable[[str], TraitModel],
    config: Mapping[str, Any],
    allocation: Allocation,
) -> Iterator[tuple[int, slice, dict[str, ScanResults]]]:
    """Yield (a block's number, a run of its variants, each scan's results for them).

    `n_weights` names the scans, and `rows` has every genotyped sample.
    """
    n_samples, (step, run_bytes) = len(next(iter(rows.values()))), run_length(blocks, allocation)
    runs = [(number, run) for number, block in enumerate(blocks) for run in spans(len(block), step)]

    def one_pass(keys: list[str]) -> Iterator[tuple[int, slice, dict[str, ScanResults]]]:
        """A function, so that its weights have left the card before those of the next pass are made."""
        workspace = allocation.workspace(Problem(n_samples, step, 0, run_bytes), Journal())
        with read_ahead([blocks[number].part(run) for number, run in runs], workspace.data_device) as loaded:
            models = list(map(model_of, keys))
            used = np.logical_or.reduce([model.members for model in models])
            models = [replace(model, members=model.members[used]) for model in models]
            scanner = Scanner(models, config["scan"], config["qc"], workspace)
            used_rows, total = {key: own[used] for key, own in rows.items()}, sum(map(len, blocks))
            progress, started = Progress(log, "Scanning", "variants", total), time.perf_counter()
            for (number, run), part in zip(runs, loaded, strict=True):
                genotypes = part.columns(used_rows, workspace.data_device)
                found = scanner(genotypes, part.variants.means, allele_counts=part.block.allele_counts)
                yield number, run, dict(zip(keys, found, strict=True))
                progress.advance(length(run))
        log.debug("Scanned %d variants in %.2f s", total, time.perf_counter() - started)

    for keys in _passes(n_weights, n_samples, allocation):
        yield from one_pass(keys)


def _passes(n_weights: Mapping[str, int], n_samples: int, allocation: Allocation) -> Iterator[list[str]]:
    """All scans at once, unless their weights would outgrow the memory."""
    room = DATA_SHARE * allocation.card_bytes[0] if allocation.devices else HOST_BYTES
    taken: list[str] = []
    for key in n_weights:
        if taken and BYTES_PER_WEIGHT * n_samples * sum(n_weights[name] for name in (*taken, key)) > room:
            yield taken
            taken = []
        taken.append(key)
    if taken:
        yield taken


@dataclass(frozen=True, eq=False)
class _Summed:
    """All that the estimates of one trait need, for a run of variants."""

    weights: TraitWeights
    imputed: Imputed
    fitted: Tensor
    equations: VariantEquations
    withheld: Tensor
    frequency: Tensor


class Scanner:
    """`options` and `qc` are those sections of the config."""

    def __init__(
        self, models: Sequence[TraitModel], options: Mapping[str, Any], qc: Mapping[str, float], workspace: Workspace
    ) -> None:
        self._options, self._qc, self._workspace = options, qc, workspace
        self._weights = WeightMatrix(models, workspace.device)
        self._sums = WeightedSums(self._weights.matrix, self._weights.n_linear, workspace)

    def __call__(self, genotypes: Columns, means: Floats, *, allele_counts: bool = True) -> list[ScanResults]:
        """One result for each model. `means` need only be near each variant's mean, to keep sums from cancelling."""
        sums = self._sums(genotypes, torch.from_numpy(np.nan_to_num(means).round()))
        alike: dict[tuple[int, bool, bool], list[_Summed]] = {}
        summed = [self._summed(model, sums, allele_counts) for model in self._weights.models]
        for one in summed:
            fit = one.weights.model.fit
            alike.setdefault((one.equations.u.shape[1], fit.imbalanced, fit.n_cases is None), []).append(one)
        found = {}
        for (_, imbalanced, quantitative), traits in alike.items():
            # A sandwich rests on the few cases who carry the allele, and fails with so few.
            robust = self._options["errors"] == "robust" and not imbalanced
            for one, results in zip(traits, _estimate_together(traits, robust, quantitative), strict=True):
                if imbalanced:
                    loadings = partial(_loadings, one.weights, genotypes, one.imputed, one.fitted)
                    saddlepoint.correct(results, one.equations, loadings, one.weights.residual)
                if not quantitative and (below := refit_below(self._options)):
                    self._refit(results, one, genotypes, below, robust)
                found[one] = results
        return [found[one] for one in summed]

    def _refit(self, results: ScanResults, one: _Summed, genotypes: Columns, below: float, robust: bool) -> None:
        model, imputed = one.weights.model, one.imputed

        def counts(chosen: Tensor) -> Tensor:
            return _values(one.weights, genotypes, imputed, chosen).add_(imputed.sums.shift[chosen, None])

        if (chosen := could_mislead(results, below)).any():
            refitter = Refitter(model, self._workspace.device, robust=robust)
            refitter.refit(results, chosen, counts, self._workspace.placement.tile_bytes)

    def _summed(self, weights: TraitWeights, sums: Sums, allele_counts: bool) -> _Summed:
        projection = weights.projection
        called = projection.stratum_sizes - sums.linear_gaps[:, projection.strata]
        totals = sums.linear[:, projection.strata]
        imputed = Imputed(sums, totals.sum(1) / called.sum(1).clamp_min(1))
        fitted, own = projection.products.of(imputed)
        weighted, own_weighted = weights.products.of(imputed)
        mixed = _inner(fitted, weighted)
        equations = VariantEquations(
            own - _inner(fitted, fitted),
            imputed.linear(weights.scores),
            own_weighted - mixed - mixed.mT + _inner(fitted @ weights.spread, fitted),
            own.diagonal(dim1=1, dim2=2),
        )
        withheld, frequency = torch.zeros_like(sums.shift, dtype=torch.int64), torch.full_like(sums.shift, torch.nan)
        if allele_counts:
            withheld, frequency = self._screen(totals + sums.shift[:, None] * called, called, len(weights.residual))
        if weights.has_group_of_one_class and self._options["refit"]:
            withheld.fill_(int(Withheld.ONE_CLASS))
        return _Summed(weights, imputed, fitted, equations, withheld, frequency)

    def _screen(self, copies: Tensor, called: Tensor, n: int) -> tuple[Tensor, Tensor]:
        """From the allele's copies and the called samples in each stratum of the exposure: reasons, and frequencies."""
        n_called = called.sum(1)
        frequency = (copies.sum(1) / n_called / 2).where(n_called > 0, torch.nan)
        minor = torch.minimum(copies, 2 * called - copies).amin(1)
        withheld = torch.zeros_like(n_called, dtype=torch.int64)
        for reason, fails in {
            Withheld.SMALL_CELL: minor < self._options["min_cell_count"] - 1e-9,
            Withheld.RARE: torch.minimum(frequency, 1 - frequency).nan_to_num() < self._qc["maf"] - ROUNDING,
            Withheld.MISSING: 1 - n_called / n > self._qc["missing"] + ROUNDING,
        }.items():
            withheld.masked_fill_(fails, int(reason))
        return withheld, frequency


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """left right′ for each variant. A batched matrix product is slow for matrices of two rows."""
    return (left[:, :, None] * right[:, None]).sum(3)


def _estimate_together(traits: list[_Summed], robust: bool, quantitative: bool) -> list[ScanResults]:
    """One call for all the traits, since on a GPU the time goes into starting each small step."""
    n_variants, device = len(traits[0].withheld), traits[0].withheld.device
    by_trait = [(one.weights.squares, len(one.weights.residual) - one.fitted.shape[2]) for one in traits]
    squares, df = torch.tensor(by_trait, dtype=torch.float64, device=device).T.repeat_interleave(n_variants, dim=1)
    table = estimate(
        VariantEquations(*map(torch.cat, zip(*(vars(one.equations).values() for one in traits), strict=True))),
        torch.cat([one.withheld for one in traits]),
        torch.cat([one.frequency for one in traits]),
        robust=robust,
        squares=squares if quantitative else None,
        df=df,
    )
    return [ScanResults.of_table(part) for part in np.split(table, len(traits))]


def _values(weights: TraitWeights, genotypes: Columns, imputed: Imputed, chosen: Tensor) -> Tensor:
    """[chosen variants, the trait's samples], less their shifts, with missing calls imputed."""
    with_gaps = some_columns(genotypes, chosen.to(genotypes.device))
    values = read(with_gaps, slice(0, genotypes.n_samples), slice(0, len(chosen))).to(chosen.device)
    values = values.index_select(1, weights.projection.rows).sub_(imputed.sums.shift[chosen, None])
    return torch.where(values.isnan(), imputed.fill[chosen, None], values)


def _loadings(
    weights: TraitWeights, genotypes: Columns, imputed: Imputed, fitted: Tensor, chosen: Tensor, mix: Tensor
) -> Tensor:
    """[chosen variants, samples]: the columns of Z = [g, g∘e…], less their fit on X, combined by `mix`."""
    projection, values = weights.projection, _values(weights, genotypes, imputed, chosen)
    return values.mul_(mix @ projection.terms.T).sub_((mix[:, None, :] @ fitted[chosen])[:, 0] @ projection.basis.T)
