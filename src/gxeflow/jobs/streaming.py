"""The jobs that stream the genotypes through one device: the search for ancestry, and the scan."""

from gxeflow.analyses.ancestry.fit import find_ancestry
from gxeflow.analyses.scan.scanner import scan_blocks
from gxeflow.analyses.scan.weights import TraitModel
from gxeflow.files.hdf5 import create_file, write_arrays
from gxeflow.jobs.genotypes import read_blocks
from gxeflow.jobs.prepare import read_null_fit
from gxeflow.jobs.scan_table import CHUNK_KIND
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import ANCESTRY, SCAN
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData


def ancestry(plan: Plan, ancestry: str) -> None:
    """Of the samples that QC sees."""
    schedule, options = Schedule(plan), plan.config["ancestry"]
    blocks, rows = read_blocks(schedule, schedule.blocks), StoredData(plan).rows(plan.sources, plan.qc_set)
    with plan.allocate(int(plan.hardware.on_gpu)) as allocation:
        found = find_ancestry(blocks, rows, options, allocation)
    write_arrays(plan.path(ANCESTRY(ancestry)), found, allocation.provenance | options)


def scan(plan: Plan, scan_batch: str, chunk: str) -> None:
    schedule, data = Schedule(plan), StoredData(plan)
    keys = schedule.chunks[chunk]
    blocks = read_blocks(schedule, keys)
    rows = data.rows({store for block in blocks for store in block.pieces})
    fitted = [key for key in plan.scan_batches[scan_batch] if read_null_fit(plan, key).failure is None]
    n_weights = {key: plan.scans[key].n_weights for key in fitted}

    def model_of(key: str) -> TraitModel:
        one = plan.scans[key]
        return TraitModel.of(data.members(one.sample_set), data.null_design(one), read_null_fit(plan, key))

    with (
        plan.allocate(int(plan.hardware.on_gpu)) as allocation,
        create_file(plan.path(SCAN(scan_batch, chunk)), CHUNK_KIND, allocation.provenance) as file,
    ):
        for number, run, found in scan_blocks(blocks, rows, n_weights, model_of, plan.config, allocation):
            for key, results in found.items():
                table = results.as_table()
                file.require_dataset(f"{key}/{keys[number]}", (len(blocks[number]), table.shape[1]), "f8")[run] = table
