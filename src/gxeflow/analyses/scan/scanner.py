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
from gxeflow.analyses.scan.weights import Imputed, Kind, TraitModel, TraitWeights, WeightMatrix
from gxeflow.arrays import Floats, filled_in_turn, length, spans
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
                    found[key] = ScanResults.withholding(n_passing, models[key].design.terms.shape[1])
                yield Scanned(number, run, part.quality, {key: found[key] for key in keys})
                progress.advance(length(run))
                log.debug("Tested a run of %d after %.3f s", length(run), time.perf_counter() - started)
        log.debug("Scanned %d variants in %.2f s", total, time.perf_counter() - started)

    # All scans at once, unless their weights would outgrow the memory.
    for keys in filled_in_turn(sizes, WEIGHTS_SHARE * allocation.card_bytes[0] if allocation.devices else HOST_BYTES):
        yield from one_pass(keys)


@dataclass(eq=False)
class _Summed:
    """All that the estimates of one trait need, for a run of variants.

    `plain` and `sandwich` are what the projection's and the trait's `Products` give.
    """

    weights: TraitWeights
    imputed: Imputed
    plain: tuple[Tensor, Tensor]
    sandwich: tuple[Tensor, Tensor] | None
    withheld: Tensor
    frequency: Tensor

    @cached_property
    def equations(self) -> VariantEquations:
        (fitted, own), weights, b = self.plain, self.weights, None
        a = own - _inner(fitted, fitted)
        if self.sandwich and weights.spread is not None:
            mixed = _inner(fitted, self.sandwich[0])
            b = weights.noise * (self.sandwich[1] - mixed - mixed.mT + _inner(fitted @ weights.spread, fitted))
        shared = None if weights.kinship_term is None else a[:, :1, :1] * weights.kinship_term
        scores, sizes = self.imputed[weights.scores], own.diagonal(dim1=1, dim2=2)
        return VariantEquations(a, scores, a if b is None else b, sizes, shared)

    def values(self, genotypes: Columns, chosen: Tensor) -> Tensor:
        """[chosen variants, the trait's samples], less their shifts, with missing calls imputed."""
        rows = self.weights.projection.rows
        values = read_filled(genotypes, chosen, self.imputed.shift[chosen], self.imputed.fill[chosen]).to(rows.device)
        return values if len(rows) == genotypes.n_samples else values.index_select(1, rows)

    def loadings(self, genotypes: Columns, chosen: Tensor, mix: Tensor) -> Tensor:
        """[chosen variants, samples]: the columns of Z = [g, g∘e…], less their fit on X, combined by `mix`."""
        projection, slopes = self.weights.projection, (mix[:, :, None] * self.plain[0][chosen]).sum(1)
        return self.values(genotypes, chosen).mul_(mix @ projection.terms.T).sub_(slopes @ projection.basis.T)

    def spread(self) -> Tensor:
        """[variants, terms]: the error that coarse weights leave in the diagonals of A and B."""
        weights, (fitted, own) = self.weights, self.plain
        products = weights.projection.products
        if (errors := products.errors) is None:
            return torch.zeros_like(self.equations.u)
        if weights.products and weights.products.errors is not None:
            errors = errors.hypot(weights.products.errors)
        # Each sum's error meets that column's part in the variant's fit.
        spread = (fitted[:, :, products.n_fine :] * errors).norm(dim=2)
        return spread.mul_((own[:, :1, 0] * (4 / weights.projection.mean_weight)).sqrt_())

    def make_exact(self, genotypes: Columns, chosen: Tensor, most_bytes: int) -> None:
        (fitted, own), weights = self.plain, self.weights
        for run in spans(len(chosen), max(1, most_bytes // (8 * (2 + own.shape[1]) * genotypes.n_samples))):
            values = self.values(genotypes, chosen[run])
            fitted[chosen[run]] = weights.projection.products.exactly(values)
            if self.sandwich and weights.products:
                self.sandwich[0][chosen[run]] = weights.products.exactly(values)
        del self.equations


class Scanner:
    """`options` and `qc` are those sections of the config."""

    def __init__(
        self, models: Sequence[TraitModel], options: Mapping[str, Any], qc: Mapping[str, float], workspace: Workspace
    ) -> None:
        self._options, self._qc, self._workspace = options, qc, workspace
        self._weights = WeightMatrix(models, workspace, robust=options["errors"] == "robust")

    def __call__(self, genotypes: Columns, means: Floats, *, allele_counts: bool = True) -> list[ScanResults]:
        """One result for each model. `means` need only be near each variant's mean, to keep sums from cancelling."""
        summed = self._summed(genotypes, means, allele_counts)
        alike: dict[tuple[int, bool, bool, bool], list[_Summed]] = {}
        for one in summed:
            fit = one.weights.model.fit
            kind = one.equations.u.shape[1], fit.kinship_term is None, fit.imbalanced, fit.n_cases is None
            alike.setdefault(kind, []).append(one)
        found = {}
        for (_, _, imbalanced, quantitative), traits in alike.items():
            for one, doubts in zip(traits, _in_doubt(traits), strict=True) if self._weights.may_be_coarse else ():
                if len(chosen := doubts.nonzero()[:, 0]):
                    one.make_exact(genotypes, chosen.to(one.withheld.device), self._workspace.placement.tile_bytes // 4)
            robust = traits[0].sandwich is not None
            for one, results in zip(traits, _estimate_together(traits, robust, quantitative), strict=True):
                if imbalanced:
                    saddlepoint.correct(results, one.equations, partial(one.loadings, genotypes), one.weights.residual)
                if not quantitative and (below := refit_below(self._options)):
                    self._refit(results, one, genotypes, below, robust)
                found[one] = results
        return [found[one] for one in summed]

    def _refit(self, results: ScanResults, one: _Summed, genotypes: Columns, below: float, robust: bool) -> None:
        def counts(chosen: Tensor) -> Tensor:
            return one.values(genotypes, chosen).add_(one.imputed.shift[chosen, None])

        if (chosen := could_mislead(results, below)).any():
            refitter = Refitter(one.weights, one.equations, robust=robust)
            refitter.refit(results, chosen, counts, self._workspace.placement.tile_bytes)

    def _summed(self, genotypes: Columns, means: Floats, allele_counts: bool) -> list[_Summed]:
        shift = torch.from_numpy(np.nan_to_num(means).round()).to(self._workspace.device)
        sums = self._weights.sums(genotypes, shift)
        return [self._of_trait(weights, sums, shift, allele_counts) for weights in self._weights.models]

    def _of_trait(
        self, weights: TraitWeights, sums: Mapping[Kind, Sums], shift: Tensor, allele_counts: bool
    ) -> _Summed:
        projection, strata = weights.projection, weights.projection.strata
        called = projection.stratum_sizes - sums[strata.kind].gaps[:, strata.span]
        totals = sums[strata.kind].observed[:, strata.span]
        imputed = Imputed(sums, shift, totals.sum(1) / called.sum(1).clamp_min(1))
        withheld, frequency = torch.zeros_like(shift, dtype=torch.int64), torch.full_like(shift, torch.nan)
        if allele_counts:
            n_counted = len(weights.residual) * weights.model.design.n_stratifications
            withheld, frequency = self._screen(totals + shift[:, None] * called, called, n_counted)
        if weights.has_group_of_one_class and self._options["refit"]:
            withheld.fill_(int(Withheld.ONE_CLASS))
        sandwich = weights.products.of(imputed) if weights.products else None
        return _Summed(weights, imputed, projection.products.of(imputed), sandwich, withheld, frequency)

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


def _joined(traits: list[_Summed]) -> VariantEquations:
    """All the traits' variants in a row, since on a GPU the time goes into starting each small step."""
    fields = zip(*(vars(one.equations).values() for one in traits), strict=True)
    return VariantEquations(*(torch.cat(parts) for parts in fields if parts[0] is not None))


def _in_doubt(traits: list[_Summed]) -> Tensor:
    """[traits, variants] on the host: whether coarse weights could have moved a p-value by more than is allowed."""
    equations, spread = _joined(traits), torch.cat([one.spread() for one in traits])
    noise = spread.new_tensor([one.weights.noise for one in traits]).repeat_interleave(len(spread) // len(traits))
    inverse, is_sound = invert(equations.a, equations.sizes)
    # The errors are set against what the fit leaves of each column.
    of_all, of_g = (spread * inverse.diagonal(dim1=1, dim2=2)).sum(1), spread[:, 0] / equations.a[:, 0, 0]
    u = equations.u / (2 * noise[:, None]).sqrt()
    joint, marginal = (u[:, :, None] * inverse * u[:, None]).sum((1, 2)), u[:, 0] ** 2 / equations.a[:, 0, 0]
    error = of_g * marginal + of_all * (1 + (joint - marginal).abs() + (marginal * (joint - marginal)).abs().sqrt())
    chi_square = 2 * joint
    if traits[0].sandwich:
        precision, is_positive = invert(equations.b, equations.b.diagonal(dim1=1, dim2=2))
        chi_square = (equations.u[:, :, None] * precision * equations.u[:, None]).sum((1, 2))
        is_sound &= is_positive
    allowed = torch.where(chi_square > PRECISE_FROM, PRECISE_ERROR, OTHER_ERROR)
    return (~(is_sound & (error <= allowed)) & (spread > 0).any(1)).view(len(traits), -1).cpu()


def _estimate_together(traits: list[_Summed], robust: bool, quantitative: bool) -> list[ScanResults]:
    n_variants, device = len(traits[0].withheld), traits[0].withheld.device
    by_trait = [(one.weights.squares, len(one.weights.residual) - one.plain[0].shape[2]) for one in traits]
    squares, df = torch.tensor(by_trait, dtype=torch.float64, device=device).T.repeat_interleave(n_variants, dim=1)
    table = estimate(
        _joined(traits),
        torch.cat([one.withheld for one in traits]),
        torch.cat([one.frequency for one in traits]),
        robust=robust,
        squares=squares if quantitative else None,
        df=df,
    )
    return [ScanResults.of_table(part) for part in np.split(table, len(traits))]
