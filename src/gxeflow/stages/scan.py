"""Scanning one chunk of variants for a group of traits and exposures."""

import logging
import time
from collections.abc import Iterator

import h5py
import numpy as np

from gxeflow.io.hdf5 import create_file
from gxeflow.io.progress import Progress
from gxeflow.linalg.journal import Journal
from gxeflow.linalg.memory import DATA_SHARE, Problem
from gxeflow.linalg.spans import length, spans
from gxeflow.model.arrays import Flags
from gxeflow.model.scan.scanner import Scanner
from gxeflow.model.scan.weights import TraitModel
from gxeflow.planning.costs import SCAN_BYTES_PER_WEIGHT, SCAN_HOST_BYTES
from gxeflow.planning.plan import Plan
from gxeflow.planning.schedule import Schedule
from gxeflow.planning.study_data import StudyData
from gxeflow.stages.allocation import Allocation, allocate
from gxeflow.stages.block_file import read_means
from gxeflow.stages.block_reader import BlockReader, read_ahead, run_length
from gxeflow.stages.scan_digest import CHUNK_KIND
from gxeflow.stages.scan_null import NullDesigns, read_null_fit

log = logging.getLogger(__name__)


def scan(plan: Plan, group: str, chunk: str) -> None:
    schedule = Schedule.after_qc(plan)
    fitted = [key for key in plan.groups[group] if read_null_fit(plan, key).failure is None]
    with (
        allocate(plan, int(plan.hardware.card_bytes > 0)) as allocation,
        create_file(plan.paths.scanned(group, chunk), CHUNK_KIND, allocation.provenance) as file,
    ):
        for keys in passes(plan, fitted, allocation):
            _scan_blocks(schedule, keys, schedule.chunks[chunk], allocation, file)


def passes(plan: Plan, keys: list[str], allocation: Allocation) -> Iterator[list[str]]:
    """All scans at once, unless their weights would outgrow the memory."""
    room = DATA_SHARE * allocation.card_bytes[0] if allocation.devices else SCAN_HOST_BYTES
    taken: list[str] = []
    for key in keys:
        needed = SCAN_BYTES_PER_WEIGHT * plan.n_samples * sum(plan.scans[name].n_weights for name in (*taken, key))
        if taken and needed > room:
            yield taken
            taken = []
        taken.append(key)
    if taken:
        yield taken


def _scan_blocks(
    schedule: Schedule, keys: list[str], blocks: list[str], allocation: Allocation, file: h5py.File
) -> None:
    plan, sizes = schedule.plan, {key: schedule.block(key) for key in blocks}
    step, run_bytes = run_length(plan, sizes.values(), allocation)
    workspace = allocation.workspace(Problem(plan.n_samples, step, 0, run_bytes), Journal())
    whole = {block: (BlockReader(schedule, block), read_means(plan, block)) for block in blocks}
    runs = [(block, run) for block in blocks for run in spans(sizes[block].n_variants, step)]
    with read_ahead([whole[block][0].part(run) for block, run in runs], workspace.data_device) as ready:
        scanned, models = _trait_models(plan, keys)
        stores = {store for block in sizes.values() for store in block.stores}
        rows = {store: StudyData(plan).rows(store)[scanned] for store in stores}
        scanner = Scanner(models, plan.config["scan"], plan.config["qc"], workspace)
        total, started = sum(length(run) for _, run in runs), time.perf_counter()
        progress = Progress(log, "Scanning", "variants", total)
        for (block, run), reader in zip(runs, ready, strict=True):
            genotypes = reader.columns(rows, workspace.data_device)
            found = scanner(genotypes, whole[block][1][run], allele_counts=reader.block.allele_counts)
            for key, results in zip(keys, found, strict=True):
                table = results.as_table()
                file.require_dataset(f"{key}/{block}", (sizes[block].n_variants, table.shape[1]), "f8")[run] = table
            progress.advance(length(run))
    log.debug("Scanned %d variants in %.2f s", total, time.perf_counter() - started)


def _trait_models(plan: Plan, keys: list[str]) -> tuple[Flags, list[TraitModel]]:
    """The samples that any of the scans uses, and each scan's model."""
    data, designs = StudyData(plan), NullDesigns(plan)
    members = {key: data.members(plan.scans[key].sample_set) for key in keys}
    scanned = np.logical_or.reduce(list(members.values()))
    return scanned, [
        TraitModel(members[key][scanned], designs.of(plan.scans[key]), read_null_fit(plan, key)) for key in keys
    ]
