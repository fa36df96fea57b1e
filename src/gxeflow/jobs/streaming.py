"""The jobs that stream the genotypes through one device: the search for ancestry, and the scan."""

from collections.abc import Sequence

from gxeflow.analyses.ancestry.fit import find_ancestry
from gxeflow.analyses.scan import ScanResults
from gxeflow.analyses.scan.scanner import scan_blocks
from gxeflow.analyses.scan.weights import TraitModel
from gxeflow.files.hdf5 import create_file, write_arrays
from gxeflow.genotypes.blocks import USUAL_BLOCK_SIZE
from gxeflow.jobs.genotypes import read_blocks
from gxeflow.jobs.prepare import read_null_fit
from gxeflow.linalg.allocation import Allocation
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import ANCESTRY, SCAN
from gxeflow.pipeline.scan_files import CHUNK_KIND, find_tests, write_tests
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData
from gxeflow.threads import Background


def ancestry(plan: Plan, ancestry: str) -> None:
    """Of the samples that QC sees."""
    schedule, options = Schedule(plan), plan.config["ancestry"]
    blocks, rows = read_blocks(schedule, schedule.blocks), StoredData(plan).rows(plan.sources, plan.qc_set)
    with plan.allocate(int(plan.hardware.on_gpu)) as allocation:
        found = find_ancestry(blocks, rows, options, allocation)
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
                _scan_and_store(schedule, blocks, scans, allocation)
            allocation.release_memory()
    if not (done := plan.path(SCAN(scan_batch, chunk))).exists():
        with create_file(done, CHUNK_KIND):
            pass


def _scan_and_store(schedule: Schedule, keys: Sequence[str], scans: Sequence[str], allocation: Allocation) -> None:
    plan, data, blocks = schedule.plan, StoredData(schedule.plan), read_blocks(schedule, keys)
    rows = data.rows({store for block in blocks for store in block.pieces})
    last_in_a_file = {run[-1] for run in schedule.scan_runs(keys, USUAL_BLOCK_SIZE)}

    def models_of(chosen: list[str]) -> list[TraitModel]:
        models: dict[str, TraitModel] = {}
        for design, own in data.null_designs(chosen):
            members = data.members(plan.scans[own[0]].sample_set)
            models |= {key: TraitModel.of(members, design, read_null_fit(plan, key)) for key in own}
        return [models[key] for key in chosen]

    n_weights, held = {key: plan.scans[key].n_weights for key in scans}, dict[str, dict[str, list[ScanResults]]]()
    with Background() as writer:
        for number, run, found in scan_blocks(blocks, rows, n_weights, models_of, plan.config, allocation):
            for key, results in found.items():
                held.setdefault(keys[number], {}).setdefault(key, []).append(results)
            if keys[number] in last_in_a_file and run.stop == len(blocks[number]):
                writer.start(write_tests, schedule, held, allocation.provenance)
                held = {}
