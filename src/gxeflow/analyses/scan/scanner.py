"""Testing variants against many traits at once, in one pass over the genotypes."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Generic, NamedTuple

import numpy as np
import torch

from gxeflow.analyses.scan.column import VariantTest, Withheld
from gxeflow.analyses.scan.cost import HOST_BYTES, MOST_RUNS_HELD, weight_bytes
from gxeflow.analyses.scan.families.nonlinear import Refitted
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.run import Run
from gxeflow.analyses.scan.suspects import Backlog
from gxeflow.analyses.scan.tests import chosen
from gxeflow.analyses.scan.visit_weights import VisitProjection
from gxeflow.analyses.scan.weights import Kind, Projection, TraitWeights, WeightMatrix
from gxeflow.arrays import Flags, Floats, Key, filled_in_turn, length, spans
from gxeflow.genotypes.blocks import SampleRows, Split, VariantSet
from gxeflow.genotypes.on_device import Loader, are_calls, is_in_bytes, read_ahead, run_length
from gxeflow.genotypes.quality import ROUNDING, Judge, Quality
from gxeflow.linalg import some_sums
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import Columns
from gxeflow.linalg.memory import GB, Problem
from gxeflow.linalg.parallel import count_apart, made_ahead, run_apart
from gxeflow.linalg.sums import Sums
from gxeflow.linalg.workspace import Journal, Workspace
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

WEIGHTS_SHARE = 0.6  # of a card
KEPT_SHARE = 0.6  # of that, once the weights have been cut into slices
ROOM_FOR_TWO_RUNS = 25 * GB
ENTRIES_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 27}


class Scanned(NamedTuple, Generic[Key]):
    """A run of one block's variants, and each scan's results for those that pass QC, if any do.

    Hard calls that were screened beforehand have no `quality`.
    """

    block: int
    run: slice
    quality: Quality | None
    results: dict[Key, ScanResults]


class Planned(NamedTuple):
    """What is known of a scan before its model is made. The scans of a stratum take only its samples."""

    n_weights: int
    members: Flags
    stratum: str | None = None


def scan_blocks(
    blocks: Sequence[VariantSet],
    rows: SampleRows,
    scans: Mapping[Key, Planned],
    models_of: Callable[[list[Key]], Iterable[TraitModel]],
    options: Mapping[str, Any],
    qc: Mapping[str, Any],
    allocation: Allocation,
    qc_rows: SampleRows | None = None,
    doses: Floats | None = None,
) -> Iterator[Scanned[Key]]:
    """Test the blocks' variants for some scans. `rows` has every genotyped sample.

    QC sees the samples at `qc_rows`, or else all those of a file. Any `doses` multiply each sample's values.
    """
    n_samples = len(next(iter(rows.values())))
    sizes = {key: weight_bytes(n_samples, scan.n_weights) for key, scan in scans.items()}
    taken = min(WEIGHTS_SHARE, sum(sizes.values()) / min(allocation.card_bytes, default=HOST_BYTES))
    step, run_bytes = run_length(blocks, allocation, 1 - KEPT_SHARE * taken)
    has_room = (1 - taken) * min(allocation.card_bytes, default=0) >= ROOM_FOR_TWO_RUNS
    # Even runs, since each is read while the one before it is tested.
    runs = [(number, run) for number, block in enumerate(blocks) for run in Split(step, step).parts(len(block))]

    def scanner_of(keys: list[Key], workspace: Workspace) -> tuple[list[Key], Scanner, SampleRows] | None:
        """Give those of the scans that have a model. Each goes to the device while the next ones are made."""
        used, fitted = np.logical_or.reduce([scans[key].members for key in keys]), list[Key]()

        def models() -> Iterator[TraitModel]:
            for key, model in zip(keys, models_of(keys), strict=True):
                if not model.fit.failure:
                    fitted.append(key)
                    yield replace(model, members=model.members[used])

        if not (first := next(later := models(), None)):
            return None
        own_doses, is_wide = (
            None if doses is None else doses[used],
            workspace.has_short_products and is_in_bytes(blocks),
        )
        scanner = Scanner(chain([first], later), options, qc, workspace, own_doses, has_room=has_room, is_wide=is_wide)
        return fitted, scanner, {key: places[used] for key, places in rows.items()}

    def one_pass(keys: list[Key]) -> Iterator[Scanned[Key]]:
        """Scan some traits. This is a function so that their weights leave the card before the next are made."""
        allocation.release_memory()
        workspace, started = (
            allocation.workspace(Problem(n_samples, step, 0, run_bytes), Journal()),
            time.perf_counter(),
        )
        parts = [blocks[number].part(run) for number, run in runs]
        with read_ahead(parts, workspace.data_device, judge=Judge(qc, qc_rows)) as loaded:
            strata = dict[str | None, list[Key]]()
            for key in keys:
                strata.setdefault(scans[key].stratum, []).append(key)
            scanners = [made for own in strata.values() if (made := scanner_of(own, workspace))]
            log.debug("Prepared %d scan(s) in %.2f s", len(keys), time.perf_counter() - started)
            total = sum(map(len, blocks))
            progress, started = Progress(log, "Scanning", "variants", total), time.perf_counter()
            device = workspace.data_device

            def summed(part: Loader) -> tuple[Loader, list[Summed]]:
                return part, [
                    scanner.summed(part.columns(used, device, imputed=False), part.variants.means)
                    for _, scanner, used in (scanners if len(part.variants) else ())
                ]

            def tested(where: tuple[int, slice], product: tuple[Loader, list[Summed]]) -> Scanned[Key]:
                (part, sums), found = product, dict[Key, ScanResults]()
                for (own, scanner, _), one in zip(scanners, sums, strict=False):
                    found |= zip(own, scanner.test(one, allele_counts=part.block.allele_counts), strict=True)
                for key in keys - found.keys():
                    found[key] = ScanResults.untested(len(part.variants), Withheld.NO_MODEL)
                progress.advance(length(where[1]))
                log.debug("Tested a run of %d after %.3f s", length(where[1]), time.perf_counter() - started)
                return Scanned(*where, part.quality, {key: found[key] for key in keys})

            with made_ahead(map(summed, loaded), device, if_so=has_room and are_calls(blocks)) as ahead:
                yield from _once_refitted(map(tested, runs, ahead), [scanner for _, scanner, _ in scanners])
        log.debug("Scanned %d variants in %.2f s", total, time.perf_counter() - started)

    # All scans at once, unless their weights would outgrow the memory.
    for keys in filled_in_turn(sizes, WEIGHTS_SHARE * allocation.card_bytes[0] if allocation.devices else HOST_BYTES):
        yield from one_pass(keys)


def _once_refitted(runs: Iterable[Scanned[Key]], scanners: Sequence["Scanner"]) -> Iterator[Scanned[Key]]:
    """Hold each run back until its suspects have been refitted. One leaves for each that comes, as storing is slow."""
    held, n_settled = deque[Scanned[Key]](), 0
    for run in runs:
        held.append(run)
        if (len(held) >= MOST_RUNS_HELD and not n_settled) or all(scanner.is_settled for scanner in scanners):
            for scanner in scanners:
                scanner.settle()
            n_settled = len(held)
        if n_settled:
            n_settled -= 1
            yield held.popleft()
    for scanner in scanners:
        scanner.settle()
    yield from held


class Summed(NamedTuple):
    """A run's genotypes, and their sums with the weights, which are of g less `shift`."""

    genotypes: Columns
    sums: dict[Kind, Sums]
    shift: torch.Tensor


class Scanner:
    """Makes every test of some traits, for one run of variants at a time. `options` and `qc` are as in a config.

    If a card `has_room`, two groups of traits are tested at once. `is_wide` is as in `WeightMatrix`.
    """

    def __init__(
        self,
        models: Iterable[TraitModel],
        options: Mapping[str, Any],
        qc: Mapping[str, float],
        workspace: Workspace,
        doses: Floats | None = None,
        *,
        has_room: bool = False,
        is_wide: bool = False,
    ) -> None:
        self._options, self._qc, self._workspace = options, qc, workspace
        self._has_room, self._is_warm = has_room, False
        self._doses = None if doses is None else torch.from_numpy(doses).to(workspace.device)
        first = next(models := iter(models))
        self._matrix = matrix = WeightMatrix(len(first.members), workspace, self._doses, is_wide=is_wide)
        self._kept: dict[TraitWeights, dict[VariantTest, Any]] = {}
        by_form: dict[tuple[Any, ...], list[TraitWeights]] = {}
        projections: dict[int, Projection] = {}
        for model in chain([first], models):
            # A projection depends on the fit only through its weights, or the covariance of its visits.
            if (key := id(model if len(model.fit.weights) or model.design.visits else model.design)) not in projections:
                projections[key] = (VisitProjection if model.design.visits else Projection)(
                    model, matrix, workspace.device
                )
            trait = TraitWeights(model, projections[key], sandwich=model.has_sandwich(options))
            tests = (test for test in chosen(options["tests"]) if not test.objection(model, model.design))
            self._kept[trait] = {test: test.add_weights(trait, matrix) for test in tests}
            by_form.setdefault(trait.form, []).append(trait)
        matrix.finish()
        # Those with many short steps go first, while a card also works on the next run's product.
        refitted = [alike for alike in by_form.values() if isinstance(alike[0].model.family, Refitted)]
        self._forms = list(filter(None, [refitted, [alike for alike in by_form.values() if alike not in refitted]]))
        n_refitted = sum(map(len, refitted))
        waiting_bytes = workspace.placement.tile_bytes * (2 if workspace.device.type == "cuda" else 0.25)
        self._backlogs = {trait: Backlog(trait, int(waiting_bytes / max(1, n_refitted))) for trait in self._kept}

    def __call__(self, genotypes: Columns, means: Floats, *, allele_counts: bool = True) -> list[ScanResults]:
        """Give each model's results for one run."""
        found = self.test(self.summed(genotypes, means), allele_counts=allele_counts)
        self.settle()
        return found

    def summed(self, genotypes: Columns, means: Floats) -> Summed:
        """Take a run's one product. `means` need only be near each variant's mean."""
        shift = torch.from_numpy(np.nan_to_num(means).round()).to(self._workspace.device)
        if self._doses is not None:  # a shift times the doses is no constant
            shift = torch.zeros_like(shift)
        if self._matrix.is_coarse:
            some_sums.prepare(genotypes)
        return Summed(genotypes, self._matrix.sums(genotypes, shift), shift)

    def test(self, summed: Summed, *, allele_counts: bool) -> list[ScanResults]:
        """Give each model's results. Those of its suspects change, in place, until it `is_settled`."""
        found = {trait: ScanResults() for trait in self._kept}

        def test_forms(forms: Sequence[list[TraitWeights]]) -> None:
            for alike in forms:
                self._test_alike(alike, summed, found, allele_counts=allele_counts)

        # The many short steps of diseases leave gaps, which the others' long ones fill. The first run makes what the
        # two share.
        tasks, device = [partial(test_forms, forms) for forms in self._forms], summed.shift.device
        run_apart(tasks, device, at_most=2 if self._has_room and self._is_warm and device.type == "cuda" else 1)
        self._is_warm = True
        return list(found.values())

    def _test_alike(
        self,
        alike: list[TraitWeights],
        summed: Summed,
        found: Mapping[TraitWeights, ScanResults],
        *,
        allele_counts: bool,
    ) -> None:
        (width, n_columns, *_), scratch_bytes = alike[0].form, self._workspace.placement.tile_bytes
        entries = min(ENTRIES_AT_ONCE[summed.shift.device.type], scratch_bytes // 32)
        for some in spans(len(alike), max(1, entries // (len(summed.shift) * width**2 * n_columns))):
            run = Run(
                alike[some],
                *summed,
                are_counts=allele_counts,
                scratch_bytes=scratch_bytes,
                lead_p=self._options["lead_p"],
                backlogs=[self._backlogs[trait] for trait in alike[some]],
                doses=self._doses,
            )
            self._screen(run)
            for test in self._kept[run.traits[0]]:
                kept = [self._kept[trait][test] for trait in run.traits]
                for trait, arrays in zip(run.traits, test.estimate(run, kept), strict=True) if test.estimate else ():
                    vars(found[trait]).update(arrays)

    @property
    def is_settled(self) -> bool:
        return not any(self._backlogs.values())

    def settle(self) -> None:
        """Refit the suspects that still wait."""
        waiting, device = list(filter(None, self._backlogs.values())), self._workspace.device
        scratch_bytes = self._workspace.placement.tile_bytes // max(1, count_apart(len(waiting), device))
        run_apart([partial(backlog.clear, scratch_bytes) for backlog in waiting], device)

    def _screen(self, run: Run) -> None:
        """Find each variant's frequency among a trait's samples, and any reason to withhold it."""
        copies, called = run.copies.flatten(0, 1), run.called.flatten(0, 1)
        n_called = called.sum(1)
        n = run.in_a_row([len(one.rows) * one.model.design.n_stratifications for one in run.traits])
        frequency = (copies.sum(1) / n_called / 2).where((n_called > 0) & run.are_counts, torch.nan)
        minor = torch.minimum(copies, 2 * called - copies).amin(1)
        withheld = torch.zeros_like(n_called, dtype=torch.int64)
        for reason, fails in {
            Withheld.SMALL_CELL: minor < self._options["min_cell_count"] - 1e-9,
            Withheld.RARE: torch.minimum(frequency, 1 - frequency).nan_to_num() < self._qc["maf"] - ROUNDING,
            Withheld.MISSING: 1 - n_called / n > self._qc["missing"] + ROUNDING,
        }.items():
            withheld.masked_fill_(fails & run.are_counts, int(reason))
        if any(of_traits := [int(one.model.fit.withheld) for one in run.traits]):
            reasons = run.in_a_row(of_traits).long()
            withheld = reasons.where(reasons > 0, withheld)
        run.withheld, run.frequency = withheld, frequency
