"""Principal components and clusters of the samples that QC sees."""

import logging
from collections.abc import Iterator

import numpy as np

from gxeflow.errors import InputError
from gxeflow.io.array_records import write_arrays
from gxeflow.linalg.columns import Columns
from gxeflow.linalg.journal import Journal
from gxeflow.linalg.memory import Problem
from gxeflow.linalg.spans import evenly_spaced, spans
from gxeflow.model.ancestry import NOT_AUTOSOMES
from gxeflow.model.structure import find_ancestry
from gxeflow.planning.plan import Plan
from gxeflow.planning.schedule import Schedule
from gxeflow.planning.study_data import StudyData
from gxeflow.stages.allocation import allocate
from gxeflow.stages.block_reader import BlockReader, read_ahead, run_length

log = logging.getLogger(__name__)


def ancestry(plan: Plan, ancestry: str) -> None:
    schedule, options, data = Schedule.after_qc(plan), plan.config["ancestry"], StudyData(plan)
    rows = {store: data.rows(store, plan.qc_set) for store in plan.sources}
    n_samples = len(next(iter(rows.values())))
    with allocate(plan, int(plan.hardware.card_bytes > 0)) as allocation:
        step, run_bytes = run_length(plan, schedule.blocks.values(), allocation)
        workspace = allocation.workspace(Problem(n_samples, step, 0, run_bytes), Journal())
        readers, passes = list(_readers(schedule, options["variants"], step)), iter(range(1, 1000))

        def runs() -> Iterator[Columns]:
            log.info("Pass %d over the genotypes", next(passes))
            with read_ahead(readers, workspace.data_device) as ready:
                yield from (reader.columns(rows, workspace.data_device) for reader in ready)

        settings = {name: options[name] for name in ("components", "clusters", "seed")}
        found = find_ancestry(runs, n_samples, workspace, **settings)
    write_arrays(plan.paths.ancestry(ancestry), found, allocation.provenance | options)


def _readers(schedule: Schedule, most: int, step: int) -> Iterator[BlockReader]:
    """Of evenly spaced variants on the autosomes."""
    sizes = {key: block.n_variants for key, block in schedule.blocks.items() if block.chromosome not in NOT_AUTOSOMES}
    if not (total := sum(sizes.values())):
        raise InputError("needs variants on the autosomes, and QC leaves none", place="key `ancestry`")
    places = np.array(evenly_spaced(total, most))
    for key, size in sizes.items():
        own, places = places[places < size], places[places >= size] - size
        whole = BlockReader(schedule, key)
        yield from (whole.part(own[run]) for run in spans(len(own), step))
