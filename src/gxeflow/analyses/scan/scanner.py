"""Testing variants against many traits at once, in one pass over the genotypes."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import numpy as np
import torch

from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.cost import HOST_BYTES, weight_bytes
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.run import Run
from gxeflow.analyses.scan.tests import TESTS
from gxeflow.analyses.scan.visit_weights import VisitProjection
from gxeflow.analyses.scan.weights import Projection, TraitWeights, WeightMatrix
from gxeflow.arrays import Floats, Key, filled_in_turn, length, spans
from gxeflow.genotypes.blocks import SampleRows, Split, VariantSet
from gxeflow.genotypes.on_device import read_ahead, run_length
from gxeflow.genotypes.quality import ROUNDING, Judge, Quality
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import Columns
from gxeflow.linalg.memory import Problem
from gxeflow.linalg.workspace import Journal, Workspace
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

WEIGHTS_SHARE = 0.6  # of a card
ENTRIES_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 27}


class Scanned(NamedTuple, Generic[Key]):
    """A run of one block's variants, and each scan's results for those that pass QC, if any do.

    Hard calls that were screened beforehand have no `quality`.
    """

    block: int
    run: slice
    quality: Quality | None
    results: dict[Key, ScanResults]


def scan_blocks(
    blocks: Sequence[VariantSet],
    rows: SampleRows,
    n_weights: Mapping[Key, int],
    models_of: Callable[[list[Key]], Iterable[TraitModel]],
    options: Mapping[str, Any],
    qc: Mapping[str, Any],
    allocation: Allocation,
    qc_rows: SampleRows | None = None,
    doses: Floats | None = None,
    stratum_of: Callable[[Key], str | None] = lambda _: None,
) -> Iterator[Scanned[Key]]:
    """Test the blocks' variants for the scans that `n_weights` names. `rows` has every genotyped sample.

    QC sees the samples at `qc_rows`, or else all those of a file. Any `doses` multiply each sample's values. The
    scans of a stratum take only its samples from what is read.
    """
    n_samples = len(next(iter(rows.values())))
    sizes = {key: weight_bytes(n_samples, count) for key, count in n_weights.items()}
    taken = min(WEIGHTS_SHARE, sum(sizes.values()) / min(allocation.card_bytes, default=HOST_BYTES))
    step, run_bytes = run_length(blocks, allocation, 1 - taken)
    # Even runs, since each is read while the one before it is tested.
    runs = [(number, run) for number, block in enumerate(blocks) for run in Split(step, step).parts(len(block))]

    def scanner_of(models: list[TraitModel], workspace: Workspace) -> tuple[Scanner, SampleRows]:
        used = np.logical_or.reduce([model.members for model in models])
        own = [replace(model, members=model.members[used]) for model in models]
        scanner = Scanner(own, options, qc, workspace, None if doses is None else doses[used])
        return scanner, {key: places[used] for key, places in rows.items()}

    def one_pass(keys: list[Key]) -> Iterator[Scanned[Key]]:
        """Scan some traits. This is a function so that their weights leave the card before the next are made."""
        allocation.release_memory()
        workspace, started = (
            allocation.workspace(Problem(n_samples, step, 0, run_bytes), Journal()),
            time.perf_counter(),
        )
        parts = [blocks[number].part(run) for number, run in runs]
        with read_ahead(parts, workspace.data_device, judge=Judge(qc, qc_rows)) as loaded:
            models = dict(zip(keys, models_of(keys), strict=True))
            strata = dict[str | None, dict[Key, TraitModel]]()
            for key, model in models.items():
                if not model.fit.failure:
                    strata.setdefault(stratum_of(key), {})[key] = model
            scanners = [(own, *scanner_of(list(own.values()), workspace)) for own in strata.values()]
            log.debug("Prepared %d scan(s) in %.2f s", len(keys), time.perf_counter() - started)
            total = sum(map(len, blocks))
            progress, started = Progress(log, "Scanning", "variants", total), time.perf_counter()
            for (number, run), part in zip(runs, loaded, strict=True):
                found, n_passing = dict[Key, ScanResults](), len(part.variants)
                for own, scanner, used_rows in scanners if n_passing else ():
                    genotypes = part.columns(used_rows, workspace.data_device, imputed=False)
                    tested = scanner(genotypes, part.variants.means, allele_counts=part.block.allele_counts)
                    found |= zip(own, tested, strict=True)
                for key in models.keys() - found.keys():
                    found[key] = ScanResults.untested(n_passing, Withheld.NO_MODEL)
                yield Scanned(number, run, part.quality, {key: found[key] for key in keys})
                progress.advance(length(run))
                log.debug("Tested a run of %d after %.3f s", length(run), time.perf_counter() - started)
        log.debug("Scanned %d variants in %.2f s", total, time.perf_counter() - started)

    # All scans at once, unless their weights would outgrow the memory.
    for keys in filled_in_turn(sizes, WEIGHTS_SHARE * allocation.card_bytes[0] if allocation.devices else HOST_BYTES):
        yield from one_pass(keys)


class Scanner:
    """Makes every test of some traits, for one run of variants at a time. `options` and `qc` are as in a config."""

    def __init__(
        self,
        models: Sequence[TraitModel],
        options: Mapping[str, Any],
        qc: Mapping[str, float],
        workspace: Workspace,
        doses: Floats | None = None,
    ) -> None:
        self._options, self._qc, self._workspace = options, qc, workspace
        self._doses = None if doses is None else torch.from_numpy(doses).to(workspace.device)
        self._matrix = matrix = WeightMatrix(len(models[0].members), workspace, self._doses)
        self._kept: dict[TraitWeights, list[Any]] = {}  # by each test
        self._by_form: dict[tuple[Any, ...], list[TraitWeights]] = {}
        projections: dict[int, Projection] = {}
        for model in models:
            # A projection depends on the fit only through its weights, or the covariance of its visits.
            if (key := id(model if len(model.fit.weights) or model.design.visits else model.design)) not in projections:
                projections[key] = (VisitProjection if model.design.visits else Projection)(
                    model, matrix, workspace.device
                )
            trait = TraitWeights(model, projections[key], sandwich=model.has_sandwich(options))
            self._kept[trait] = [test.add_weights(trait, matrix) for test in TESTS]
            self._by_form.setdefault(trait.form, []).append(trait)
        matrix.finish()

    def __call__(self, genotypes: Columns, means: Floats, *, allele_counts: bool = True) -> list[ScanResults]:
        """Give each model's results. `means` need only be near each variant's mean."""
        shift = torch.from_numpy(np.nan_to_num(means).round()).to(self._workspace.device)
        if self._doses is not None:  # a shift times the doses is no constant
            shift = torch.zeros_like(shift)
        sums, scratch_bytes = self._matrix.sums(genotypes, shift), self._workspace.placement.tile_bytes
        found = {trait: ScanResults() for trait in self._kept}
        for (width, n_columns, *_), alike in self._by_form.items():
            entries = min(ENTRIES_AT_ONCE[shift.device.type], scratch_bytes // 32)
            for some in spans(len(alike), max(1, entries // (len(shift) * width**2 * n_columns))):
                run = Run(
                    alike[some],
                    genotypes,
                    sums,
                    shift,
                    are_counts=allele_counts,
                    scratch_bytes=scratch_bytes,
                    lead_p=self._options["lead_p"],
                    doses=self._doses,
                )
                self._screen(run)
                for number, test in enumerate(TESTS):
                    by_trait = test.estimate(run, [self._kept[trait][number] for trait in run.traits])
                    for trait, arrays in zip(run.traits, by_trait, strict=True):
                        vars(found[trait]).update(arrays)
        return list(found.values())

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
