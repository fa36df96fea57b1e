"""The jobs that stream the genotypes through one device: the search for ancestry, and the scan."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from gxeflow.analyses.ancestry.fit import find_ancestry
from gxeflow.analyses.scan import NullDesign
from gxeflow.analyses.scan.scanner import scan_blocks
from gxeflow.analyses.scan.weights import TraitModel
from gxeflow.files.hdf5 import create_file, write_arrays
from gxeflow.genotypes.blocks import USUAL_BLOCK_SIZE
from gxeflow.jobs.genotypes import read_blocks
from gxeflow.jobs.predictions import read_prediction
from gxeflow.jobs.prepare import read_null_fit
from gxeflow.linalg.allocation import Allocation
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import ANCESTRY, SCAN
from gxeflow.pipeline.scan_files import CHUNK_KIND, BlockTests, find_tests, write_tests
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData
from gxeflow.threads import Background, in_threads, job_threads


def ancestry(plan: Plan, ancestry: str) -> None:
    """Of the samples that QC sees."""
    schedule, options = Schedule(plan), plan.config["ancestry"]
    data, blocks = StoredData(plan), read_blocks(schedule, schedule.blocks)
    rows = data.rows(plan.fitted, plan.qc_set)
    unrelated = data.members(plan.unrelated_set)[data.selected()] if plan.unrelated_set else None
    with plan.allocate(int(plan.hardware.on_gpu)) as allocation:
        found = find_ancestry(blocks, rows, options, allocation, unrelated)
    write_arrays(plan.path(ANCESTRY(ancestry)), found, allocation.provenance | options)


def scan(plan: Plan, scan_batch: str, chunk: str) -> None:
    """The tests are stored as they are made, and are not outputs of the rule, so a rerun passes over them."""
    schedule, lacking = Schedule(plan), dict[tuple[str, ...], list[str]]()
    for key, tested in find_tests(schedule, plan.scan_batches[scan_batch]).items():
        blocks = tuple(block for block in schedule.chunks[chunk] if block not in tested)
        if blocks and read_null_fit(plan, key).failure is None:
            lacking.setdefault(blocks, []).append(key)
    if lacking:
        with plan.allocate(int(plan.hardware.on_gpu)) as allocation:
            for blocks, scans in lacking.items():
                for _, alike in groupby(blocks, key=lambda block: _own_models(schedule, block)):
                    _scan_and_store(schedule, list(alike), scans, allocation)
            allocation.release_memory()
    if not (done := plan.path(SCAN(scan_batch, chunk))).exists():
        with create_file(done, CHUNK_KIND):
            pass


def _own_models(schedule: Schedule, key: str) -> tuple[str | None, str | None]:
    """A block's file, if that lacks samples, and its chromosome, if there are predictions. Each has null models."""
    block, plan = schedule.block(key), schedule.plan
    partial = next((store for store in block.stores if plan.sources[store].lacks_samples), None)
    return partial, block.chromosome if plan.config["scan"]["predictions"] else None


def _scan_and_store(schedule: Schedule, keys: Sequence[str], scans: Sequence[str], allocation: Allocation) -> None:
    plan, data = schedule.plan, StoredData(schedule.plan)
    blocks, (partial, chromosome) = read_blocks(schedule, keys, plan.scan_blocking), _own_models(schedule, keys[0])
    stores = {store for block in blocks for store in block.pieces}
    rows, qc_rows = data.rows(stores), data.rows(stores, plan.qc_set) if plan.qc_set else None
    last_in_a_file = {run[-1] for run in schedule.scan_runs(keys, USUAL_BLOCK_SIZE)}
    samples: dict[str, tuple[int, int | None]] = {}

    def model_of(key: str, design: NullDesign) -> TraitModel:
        scan = plan.scans[key]
        if not (partial or scan.predicted_by):
            return TraitModel.of(data.members(scan.sample_set), design, read_null_fit(plan, key))
        present, prediction = rows[partial] >= 0 if partial else None, read_prediction(plan, scan, chromosome)
        model = TraitModel.of(*data.model_among(scan, design, present, prediction))
        samples[key] = int(model.members.sum()), model.fit.n_cases
        return model

    def models_of(chosen: list[str]) -> Iterator[TraitModel]:
        designs = {key: design for design, own in data.null_designs(chosen) for key in own}
        return in_threads(lambda key: model_of(key, designs.pop(key)), chosen, job_threads())

    n_weights, held = {key: plan.scans[key].n_weights for key in scans}, dict[str, BlockTests]()
    with Background() as writer:
        for number, run, quality, found in scan_blocks(
            blocks, rows, n_weights, models_of, plan.config, allocation, qc_rows
        ):
            tests = held.setdefault(keys[number], BlockTests(samples=samples))
            tests.quality += [quality] if quality else []
            for key, results in found.items():
                tests.results.setdefault(key, []).append(results)
            if keys[number] in last_in_a_file and run.stop == len(blocks[number]):
                writer.start(write_tests, schedule, held, allocation.provenance)
                held = {}
