"""Testing variants against many traits at once, in one pass over the genotypes."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan import HOST_BYTES, refit_below, saddlepoint, weight_bytes
from gxeflow.analyses.scan.estimates import VariantEquations, estimate, invert
from gxeflow.analyses.scan.refit import Refitter, could_mislead
from gxeflow.analyses.scan.results import ScanResults, Withheld
from gxeflow.analyses.scan.weights import Imputed, Kind, Products, TraitModel, TraitWeights, WeightMatrix, stacked
from gxeflow.arrays import Flags, Floats, filled_in_turn, length, spans
from gxeflow.genotypes.blocks import SampleRows, Split, VariantSet
from gxeflow.genotypes.on_device import read_ahead, run_length
from gxeflow.genotypes.quality import ROUNDING, Judge, Quality
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import Columns, read_filled
from gxeflow.linalg.memory import Problem
from gxeflow.linalg.sums import Sums
from gxeflow.linalg.workspace import Journal, Workspace
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

WEIGHTS_SHARE = 0.6  # of a card
ENTRIES_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 27}
# The error in a natural log p that coarse weights may leave, as one standard deviation: below p = 0.01, and above.
PRECISE_ERROR, OTHER_ERROR = 3e-8, 1e-5
PRECISE_FROM = 5  # in the joint χ². With a p of 0.01 in any test it is 6.6, which leaves room for a saddlepoint


class Scanned(NamedTuple):
    """A run of one block's variants, and each scan's results for those that pass QC, if any do.

    Hard calls that were screened beforehand have no `quality`.
    """

    block: int
    run: slice
    quality: Quality | None
    results: dict[str, ScanResults]


def scan_blocks(
    blocks: Sequence[VariantSet],
    rows: SampleRows,
    n_weights: Mapping[str, int],
    models_of: Callable[[list[str]], Iterable[TraitModel]],
    config: Mapping[str, Any],
    allocation: Allocation,
    qc_rows: SampleRows | None = None,
) -> Iterator[Scanned]:
    """`n_weights` names the scans, and `rows` has every genotyped sample.

    QC sees the samples at `qc_rows`, or else all those of a file.
    """
    n_samples = len(next(iter(rows.values())))
    sizes = {key: weight_bytes(n_samples, count) for key, count in n_weights.items()}
    taken = min(WEIGHTS_SHARE, sum(sizes.values()) / min(allocation.card_bytes, default=HOST_BYTES))
    step, run_bytes = run_length(blocks, allocation, 1 - taken)
    # Even runs, since each is read while the one before it is tested.
    runs = [(number, run) for number, block in enumerate(blocks) for run in Split(step, step).parts(len(block))]

    def one_pass(keys: list[str]) -> Iterator[Scanned]:
        """A function, so that its weights have left the card before those of the next pass are made."""
        allocation.release_memory()
        workspace, started = (
            allocation.workspace(Problem(n_samples, step, 0, run_bytes), Journal()),
            time.perf_counter(),
        )
        parts = [blocks[number].part(run) for number, run in runs]
        with read_ahead(parts, workspace.data_device, judge=Judge(config["qc"], qc_rows)) as loaded:
            models = dict(zip(keys, models_of(keys), strict=True))
            sound = {key: model for key, model in models.items() if not model.fit.failure}
            used = np.logical_or.reduce([model.members for model in (sound or models).values()])
            own = [replace(model, members=model.members[used]) for model in sound.values()]
            scanner = Scanner(own, config["scan"], config["qc"], workspace) if sound else None
            log.debug("Prepared %d scan(s) in %.2f s", len(keys), time.perf_counter() - started)
            used_rows, total = {key: own[used] for key, own in rows.items()}, sum(map(len, blocks))
            progress, started = Progress(log, "Scanning", "variants", total), time.perf_counter()
            for (number, run), part in zip(runs, loaded, strict=True):
                found, n_passing = {}, len(part.variants)
                if scanner and n_passing:
                    genotypes = part.columns(used_rows, workspace.data_device, imputed=False)
                    tested = scanner(genotypes, part.variants.means, allele_counts=part.block.allele_counts)
                    found = dict(zip(sound, tested, strict=True))
                for key in models.keys() - found.keys():
                    found[key] = ScanResults.unknown(n_passing, models[key].design.terms.shape[1], Withheld.NO_MODEL)
                yield Scanned(number, run, part.quality, {key: found[key] for key in keys})
                progress.advance(length(run))
                log.debug("Tested a run of %d after %.3f s", length(run), time.perf_counter() - started)
        log.debug("Scanned %d variants in %.2f s", total, time.perf_counter() - started)

    # All scans at once, unless their weights would outgrow the memory.
    for keys in filled_in_turn(sizes, WEIGHTS_SHARE * allocation.card_bytes[0] if allocation.devices else HOST_BYTES):
        yield from one_pass(keys)


@dataclass(eq=False)
class _Summed:
    """All that the estimates of some traits of one form need, for a run of variants.

    They take each step together, since on a card the time goes into starting it. Tensors are [traits, variants, …].
    `plain` and `sandwich` are what the projections' and the traits' `Products` give.
    """

    traits: Sequence[TraitWeights]
    imputed: Imputed
    plain: tuple[Tensor, Tensor]
    sandwich: tuple[Tensor, Tensor] | None

    def each(self, value: Callable[[TraitWeights], Any]) -> Tensor:
        """[traits, 1, …]"""
        values = [value(one) for one in self.traits]
        return (torch.stack(values) if isinstance(values[0], Tensor) else self.plain[0].new_tensor(values))[:, None]

    def in_a_row(self, value: Callable[[TraitWeights], float]) -> Tensor:
        return self.each(value).expand_as(self.imputed.fill).flatten()

    @cached_property
    def equations(self) -> VariantEquations:
        """Of each trait's variants in turn."""
        fitted, own = self.plain
        a = b = own - _inner(fitted, fitted)
        if self.sandwich:
            mixed = _inner(fitted, self.sandwich[0])
            spread = (fitted.flatten(1, 2) @ self.each(lambda one: one.spread)[:, 0]).view_as(fitted)
            noise = self.each(lambda one: one.noise)[..., None, None]
            b = noise * (self.sandwich[1] - mixed - mixed.mT + _inner(spread, fitted))
        parts = [a, self.imputed.at([one.scores for one in self.traits]), b, own.diagonal(dim1=2, dim2=3)]
        if self.traits[0].kinship_term is not None:
            parts.append(a[..., :1, :1] * self.each(lambda one: one.kinship_term))
        return VariantEquations(*(part.flatten(0, 1) for part in parts))

    def equations_of(self, trait: int) -> VariantEquations:
        parts = (part for part in vars(self.equations).values() if part is not None)
        return VariantEquations(*(part.unflatten(0, self.imputed.fill.shape)[trait] for part in parts))

    def values(self, trait: int, genotypes: Columns, chosen: Tensor) -> Tensor:
        """[chosen variants, the trait's samples], less their shifts, with missing calls imputed."""
        rows, imputed = self.traits[trait].projection.rows, self.imputed
        values = read_filled(genotypes, chosen, imputed.shift[chosen], imputed.fill[trait, chosen]).to(rows.device)
        return values if len(rows) == genotypes.n_samples else values.index_select(1, rows)

    def counts(self, trait: int, genotypes: Columns, chosen: Tensor) -> Tensor:
        return self.values(trait, genotypes, chosen).add_(self.imputed.shift[chosen, None])

    def loadings(self, trait: int, genotypes: Columns, chosen: Tensor, mix: Tensor) -> Tensor:
        """[chosen variants, samples]: the columns of Z = [g, g∘e…], less their fit on X, combined by `mix`."""
        projection, slopes = self.traits[trait].projection, (mix[:, :, None] * self.plain[0][trait, chosen]).sum(1)
        return self.values(trait, genotypes, chosen).mul_(mix @ projection.terms.T).sub_(slopes @ projection.basis.T)

    def spread(self) -> Tensor:
        """[traits × variants, terms]: the error that coarse weights leave in the diagonals of A and B."""
        (fitted, own), errors = self.plain, self.each(lambda one: one.projection.products.errors)
        if self.sandwich:
            errors = errors.hypot(self.each(lambda one: one.products and one.products.errors))
        # Each sum's error meets that column's part in the variant's fit.
        spread = (fitted[..., -errors.shape[3] :] * errors).norm(dim=3)
        sizes = own[..., 0, 0] * (4 / self.each(lambda one: one.projection.mean_weight))
        return spread.mul_(sizes.sqrt_()[..., None]).flatten(0, 1)

    def make_exact(self, trait: int, genotypes: Columns, chosen: Tensor, most_bytes: int) -> None:
        (fitted, own), weights = self.plain, self.traits[trait]
        for run in spans(len(chosen), max(1, most_bytes // (8 * (2 + own.shape[2]) * genotypes.n_samples))):
            values = self.values(trait, genotypes, chosen[run])
            fitted[trait, chosen[run]] = weights.projection.products.exactly(values)
            if self.sandwich and weights.products:
                self.sandwich[0][trait, chosen[run]] = weights.products.exactly(values)
        vars(self).pop("equations", None)


class Scanner:
    """`options` and `qc` are those sections of the config."""

    def __init__(
        self, models: Sequence[TraitModel], options: Mapping[str, Any], qc: Mapping[str, float], workspace: Workspace
    ) -> None:
        self._options, self._qc, self._workspace = options, qc, workspace
        self._weights = WeightMatrix(models, workspace, robust=options["errors"] == "robust")
        self._by_form: dict[tuple[Any, ...], list[TraitWeights]] = {}
        for one in self._weights.models:
            self._by_form.setdefault(one.form, []).append(one)

    def __call__(self, genotypes: Columns, means: Floats, *, allele_counts: bool = True) -> list[ScanResults]:
        """One result for each model. `means` need only be near each variant's mean, to keep sums from cancelling."""
        shift = torch.from_numpy(np.nan_to_num(means).round()).to(self._workspace.device)
        sums, found = self._weights.sums(genotypes, shift), dict[TraitWeights, ScanResults]()
        for (width, n_columns, *_), alike in self._by_form.items():
            entries = min(ENTRIES_AT_ONCE[shift.device.type], self._workspace.placement.tile_bytes // 32)
            for run in spans(len(alike), max(1, entries // (len(shift) * width**2 * n_columns))):
                traits = alike[run]
                found |= zip(traits, self._test(traits, genotypes, sums, shift, allele_counts), strict=True)
        return [found[one] for one in self._weights.models]

    def _test(
        self, traits: list[TraitWeights], genotypes: Columns, sums: Mapping[Kind, Sums], shift: Tensor, are_counts: bool
    ) -> list[ScanResults]:
        strata = stacked(sums, [one.projection.strata for one in traits])
        called = torch.stack([one.projection.stratum_sizes for one in traits])[:, None] - strata.gaps
        imputed = Imputed(sums, shift, strata.observed.sum(2) / called.sum(2).clamp_min(1))
        robust, fit = traits[0].products is not None, traits[0].model.fit
        sandwich = Products.of([one.products for one in traits if one.products], imputed) if robust else None
        summed = _Summed(traits, imputed, Products.of([one.projection.products for one in traits], imputed), sandwich)
        copies, tile_bytes = strata.observed + shift[:, None] * called, self._workspace.placement.tile_bytes
        withheld, frequency = self._screen(summed, copies.flatten(0, 1), called.flatten(0, 1), are_counts)
        if traits[0].projection.products.errors is not None:
            for trait, doubts in enumerate(_in_doubt(summed)):
                if len(chosen := np.flatnonzero(doubts)):
                    summed.make_exact(trait, genotypes, torch.from_numpy(chosen).to(shift.device), tile_bytes // 4)

        squares = summed.in_a_row(lambda one: one.squares) if fit.n_cases is None else None
        df = summed.in_a_row(lambda one: len(one.residual) - one.projection.basis.shape[1])
        table = estimate(summed.equations, withheld, frequency, robust=robust, squares=squares, df=df)
        found = [ScanResults.of_table(part) for part in np.split(table, len(traits))]
        if traits[0].counted:
            by_stratum = _count_by_stratum(summed, copies, called).cpu().numpy()
            for results, (sizes, totals) in zip(found, by_stratum.swapaxes(0, 1), strict=True):
                shares = np.divide(totals, 2 * sizes, out=np.full_like(totals, np.nan), where=(sizes > 0) & are_counts)
                results.n_in, results.frequency_in = sizes, shares.round(12).clip(0, 1)
        for trait, results in enumerate(found) if fit.n_cases is not None else ():
            weights, equations = traits[trait], summed.equations_of(trait)
            if fit.imbalanced:
                saddlepoint.correct(results, equations, partial(summed.loadings, trait, genotypes), weights.residual)
            if (below := refit_below(self._options)) and (unsure := could_mislead(results, below)).any():
                counts = partial(summed.counts, trait, genotypes)
                Refitter(weights, equations, robust=robust).refit(results, unsure, counts, tile_bytes)
        return found

    def _screen(self, summed: _Summed, copies: Tensor, called: Tensor, are_counts: bool) -> tuple[Tensor, Tensor]:
        """From the allele's copies and the called samples in each stratum of the exposure: reasons, and frequencies."""
        n_called, n = called.sum(1), summed.in_a_row(lambda one: len(one.residual) * one.model.design.n_stratifications)
        frequency = (copies.sum(1) / n_called / 2).where((n_called > 0) & are_counts, torch.nan)
        minor = torch.minimum(copies, 2 * called - copies).amin(1)
        withheld = torch.zeros_like(n_called, dtype=torch.int64)
        for reason, fails in {
            Withheld.SMALL_CELL: minor < self._options["min_cell_count"] - 1e-9,
            Withheld.RARE: torch.minimum(frequency, 1 - frequency).nan_to_num() < self._qc["maf"] - ROUNDING,
            Withheld.MISSING: 1 - n_called / n > self._qc["missing"] + ROUNDING,
        }.items():
            withheld.masked_fill_(fails & are_counts, int(reason))
        if self._options["refit"]:
            withheld.masked_fill_(summed.in_a_row(lambda one: one.has_group_of_one_class) > 0, int(Withheld.ONE_CLASS))
        return withheld, frequency


def _count_by_stratum(summed: _Summed, copies: Tensor, called: Tensor) -> Tensor:
    """[called samples or copies, traits, variants, counted strata], from those of everyone by the design's strata."""
    first, imputed = summed.traits[0], summed.imputed
    by_class: dict[bool | None, Tensor] = {None: torch.stack([called, copies])}
    if first.cases:
        cases = stacked(imputed.sums, [one.cases for one in summed.traits if one.cases])
        called = summed.each(lambda one: one.case_sizes) - cases.gaps
        by_class[True] = torch.stack([called, cases.observed + imputed.shift[:, None] * called])
        by_class[False] = by_class[None] - by_class[True]
    times_counted = first.model.design.n_stratifications
    columns = [
        by_class[one.is_case].sum(3) / times_counted if one.column is None else by_class[one.is_case][..., one.column]
        for one in first.counted
    ]
    return torch.stack(columns, dim=3)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """left right′ for each variant. A batched matrix product is slow for matrices of two rows."""
    return (left[..., None, :] * right[..., None, :, :]).sum(-1)


def _in_doubt(summed: _Summed) -> Flags:
    """[traits, variants]: whether coarse weights could have moved a p-value by more than is allowed."""
    equations, spread, noise = summed.equations, summed.spread(), summed.in_a_row(lambda one: one.noise)
    inverse, is_sound = invert(equations.a, equations.sizes)
    # The errors are set against what the fit leaves of each column.
    of_all, of_g = (spread * inverse.diagonal(dim1=1, dim2=2)).sum(1), spread[:, 0] / equations.a[:, 0, 0]
    u = equations.u / (2 * noise[:, None]).sqrt()
    joint, marginal = (u[:, :, None] * inverse * u[:, None]).sum((1, 2)), u[:, 0] ** 2 / equations.a[:, 0, 0]
    error = of_g * marginal + of_all * (1 + (joint - marginal).abs() + (marginal * (joint - marginal)).abs().sqrt())
    chi_square = 2 * joint
    if summed.sandwich:
        precision, is_positive = invert(equations.b, equations.b.diagonal(dim1=1, dim2=2))
        chi_square = (equations.u[:, :, None] * precision * equations.u[:, None]).sum((1, 2))
        is_sound &= is_positive
    allowed = torch.where(chi_square > PRECISE_FROM, PRECISE_ERROR, OTHER_ERROR)
    return (~(is_sound & (error <= allowed)) & (spread > 0).any(1)).view(len(summed.traits), -1).cpu().numpy()
