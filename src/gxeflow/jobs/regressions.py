"""The regressions by block, as jobs: staged, with A and b stored between them, or fused on a GPU."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.driver import Driver, fit_blocks
from gxeflow.analyses.regression import Design, Targets
from gxeflow.arrays import Floats
from gxeflow.files.atomic import write_text
from gxeflow.files.hdf5 import create_file, open_file, read_arrays, write_arrays
from gxeflow.files.records import stored_as
from gxeflow.genotypes.blocks import SampleRows
from gxeflow.genotypes.on_device import Loader
from gxeflow.jobs.annotations import read_fitted_blocks
from gxeflow.jobs.genotypes import read_blocks
from gxeflow.jobs.saved_state import saved_state
from gxeflow.jobs.summing import Together, sum_and_store
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.panels import SymmetricMatrix
from gxeflow.linalg.workspace import Journal, Workspace
from gxeflow.pipeline.output_folder import unfitted
from gxeflow.pipeline.paths import key_of
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import AB_MATRIX, AB_SOLVE, AB_VECTORS, DESIGN_MODEL, DESIGN_TRAITS, PROBES, SOLVE
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData

log = logging.getLogger(__name__)

KIND = "A"
CHUNK = 256


@stored_as("RightHandSides")
@dataclass(frozen=True)
class RightHandSides:
    b: Floats


@stored_as("Probes")
@dataclass(frozen=True)
class Probes:
    values: Floats


def probes(plan: Plan, model: str, blocking: str) -> None:
    schedule, own = Schedule(plan), plan.models[model]
    make, design = BLOCK_ANALYSES[own.analysis].probes, read_arrays(plan.path(DESIGN_MODEL(model)), Design)
    assert make is not None
    values = make(design, read_blocks(schedule, schedule.blocks), StoredData(plan).rows(plan.sources, own.sample_set))
    write_arrays(plan.path(PROBES(model, blocking)), Probes(values), asdict(own))


def ab_matrix(plan: Plan, model: str, block: str) -> None:
    """Apart from b, because A never depends on a trait."""
    loader = Loader(*read_blocks(Schedule(plan), [block]))
    with saved_state(plan, model, block) as journal:
        gram = _driver(plan, model, [], loader.block.stores, Allocation()).gram(loader, journal)
        write_gram(plan.path(AB_MATRIX(model, block)), gram, asdict(plan.models[model]))


def ab_vectors(plan: Plan, model: str, block: str, batch: str, hardware: str) -> None:
    """Also writes the number of GPUs that the solve needs, so that another card never costs another A."""
    schedule, job = Schedule(plan), AB_VECTORS(model, block, batch, hardware)
    loader = Loader(*read_blocks(schedule, [block]))
    with saved_state(plan, *job.keys) as journal:
        b = _driver(plan, model, [batch], loader.block.stores, Allocation()).right_hand_sides(loader, journal)
    write_arrays(plan.path(job), RightHandSides(b.numpy()), vars(plan.batches[batch]))
    write_text(plan.path(job, ".gpus"), f"{schedule.gpus([schedule.problem(model, block, [batch])])}\n")


def solve(plan: Plan, model: str, block: str, batch: str) -> None:
    loader = Loader(*read_fitted_blocks(Schedule(plan), [block], [batch]))
    vectors = AB_VECTORS(model, block, batch, plan.hardware.key)
    gpus, b = int(plan.path(vectors, ".gpus").read_text()), read_arrays(plan.path(vectors), RightHandSides).b

    def stored(workspace: Workspace) -> tuple[Gram, torch.Tensor]:
        return read_gram(plan.path(AB_MATRIX(model, block)), workspace), torch.from_numpy(b)

    with plan.allocate(gpus) as allocation, saved_state(plan, model, block, batch) as journal:
        fit = _driver(plan, model, [batch], loader.block.stores, allocation, probed=True).fit(loader, journal, stored)
        write_arrays(plan.path(SOLVE(model, block, batch)), fit, allocation.provenance)


def ab_solve(plan: Plan, fused: str) -> None:
    """Fits are not outputs of the rule, so they outlive a job that dies, and a rerun passes over them."""
    schedule = Schedule(plan)
    (_sum_fits if schedule.fused[fused].stretch else _fit_each_block)(schedule, fused)
    write_text(plan.path(AB_SOLVE(fused)), "")


def _sum_fits(schedule: Schedule, fused: str) -> None:
    plan, work = schedule.plan, schedule.fused[fused]
    assert work.stretch is not None
    stores = {store for block in work.blocks for store in schedule.block(block).stores}
    for model in work.batches_by_model:
        for together in schedule.passes(unfitted(schedule, work, model), plan.hardware.card_bytes):
            # All is read before the card is taken, as another job may be using it.
            batches = _by_analysis(plan, together)
            targets, shared = (
                {name: _targets(plan, own) for name, own in batches.items()},
                _Model.read(plan, model, stores),
            )
            sizes = {"resident": True, "n_targets": sum(own.values.shape[1] for own in targets.values())}
            with plan.allocate(schedule.gpus(schedule.fused_problems(fused))) as allocation:
                analyses = {
                    name: Together(batches[name], shared.driver(name, own, allocation, **sizes), own.statistics)
                    for name, own in targets.items()
                }
                sum_and_store(schedule, work, model, analyses, allocation)
                del analyses
                allocation.release_memory()


def _by_analysis(plan: Plan, batches: Iterable[str]) -> dict[str, list[str]]:
    """The analyses of moments come first, since a solve may change A."""
    found: dict[str, list[str]] = {}
    for key in sorted(batches, key=lambda key: BLOCK_ANALYSES[plan.batches[key].analysis].table is None):
        found.setdefault(plan.batches[key].analysis, []).append(key)
    return found


def _fit_each_block(schedule: Schedule, fused: str) -> None:
    plan, work = schedule.plan, schedule.fused[fused]
    unfinished: dict[str, dict[tuple[str, str], list[str]]] = {}
    for block in work.blocks:
        for model, batches in work.batches_by_model.items():
            wanted = [batch for batch in batches if not plan.path(SOLVE(model, block, batch)).exists()]
            for analysis, own in _by_analysis(plan, wanted).items():
                unfinished.setdefault(block, {})[model, analysis] = own
    if unfinished:
        with plan.allocate(schedule.gpus(schedule.fused_problems(fused))) as allocation:
            _fit_and_store(schedule, unfinished, allocation)


def _fit_and_store(
    schedule: Schedule, work: Mapping[str, Mapping[tuple[str, str], list[str]]], allocation: Allocation
) -> None:
    """`work` has, for each block, the batches of each model and analysis."""
    plan, keys = schedule.plan, list(work)
    blocks = read_fitted_blocks(schedule, keys, {key for own in work.values() for keys in own.values() for key in keys})
    stores = {store for block in blocks for store in block.pieces}
    kept: dict[tuple[str, str], tuple[list[str], Driver]] = {}

    def drivers(number: int) -> dict[tuple[str, str], Driver]:
        for which, batches in work[keys[number]].items():
            if which not in kept or kept[which][0] != batches:
                kept[which] = batches, _driver(plan, which[0], batches, stores, allocation, probed=True)
        return {which: kept[which][1] for which in work[keys[number]]}

    @contextmanager
    def journal(number: int, which: tuple[str, str]) -> Iterator[Journal]:
        with saved_state(plan, which[0], keys[number], key_of(work[keys[number]][which])) as state:
            yield state
        state.end_if_told()

    started = time.perf_counter()
    with closing(fit_blocks(blocks, drivers, allocation, journal)) as fits:
        for number, which, fit in fits:
            block, first = keys[number], 0
            for batch in work[block][which]:
                chosen = slice(first, first := first + len(plan.batches[batch].traits))
                write_arrays(plan.path(SOLVE(which[0], block, batch)), fit.of_traits(chosen), allocation.provenance)
            if which == list(work[block])[-1]:
                log.info("Block %d of %d took %.2f s", number + 1, len(keys), time.perf_counter() - started)
                started = time.perf_counter()


def _targets(plan: Plan, batches: Sequence[str]) -> Targets:
    parts = [read_arrays(plan.path(DESIGN_TRAITS(batch)), Targets) for batch in batches]
    statistics = {name: np.concatenate([one.statistics[name] for one in parts]) for name in parts[0].statistics}
    return Targets(np.hstack([one.values for one in parts]), statistics)


class _Model(NamedTuple):
    """What a model's drivers share."""

    plan: Plan
    design: Design
    rows: SampleRows
    probes: Floats | None

    @classmethod
    def read(cls, plan: Plan, key: str, stores: Iterable[str], *, probed: bool = True) -> "_Model":
        model, design = plan.models[key], read_arrays(plan.path(DESIGN_MODEL(key)), Design)
        probed = probed and bool(plan.most_probes(model))
        known = read_arrays(plan.path(PROBES(key, plan.blocking)), Probes).values if probed else None
        return cls(plan, design, StoredData(plan).rows(stores, model.sample_set), known)

    def driver(self, analysis: str, targets: Targets | None, allocation: Allocation, **sizes: Any) -> Driver:
        values, options = targets.values if targets else None, self.plan.options(analysis)
        return Driver(
            BLOCK_ANALYSES[analysis], options, self.design, self.rows, values, allocation, self.probes, **sizes
        )


def _driver(
    plan: Plan,
    model: str,
    batches: Sequence[str],
    stores: Iterable[str],
    allocation: Allocation,
    *,
    probed: bool = False,
) -> Driver:
    analysis = plan.batches[batches[0]].analysis if batches else plan.models[model].analysis
    targets = _targets(plan, batches) if batches else None
    return _Model.read(plan, model, stores, probed=probed).driver(analysis, targets, allocation)


def write_gram(path: Path, gram: Gram, provenance: Mapping[str, Any]) -> None:
    """As a square dataset, of which only the chunks that touch the lower triangle take any space."""
    size = gram.matrix.size
    with create_file(path, KIND, provenance) as file:
        file.attrs["noise"] = gram.noise
        # Float32 adds far less error than a cheap A already has.
        dtype = torch.float32 if gram.noise else torch.float64
        stored = file.create_dataset("A", (size, size), f"f{dtype.itemsize}", chunks=(min(CHUNK, size),) * 2)
        for rows, panel in gram.matrix:
            stored[rows, : rows.stop] = panel.to("cpu", dtype).numpy()


def read_gram(path: Path, workspace: Workspace) -> Gram:
    with open_file(path, KIND) as file:
        stored = file["A"]
        matrix = SymmetricMatrix(len(stored), workspace)
        dtype = torch.float32 if stored.dtype.itemsize == 4 else torch.float64
        largest = max(panel.numel() for _, panel in matrix)
        buffer = torch.empty(largest, dtype=dtype, pin_memory=workspace.device.type == "cuda")
        for rows, panel in matrix:
            staging = buffer[: panel.numel()].view(panel.shape)
            stored.read_direct(staging.numpy(), (rows, slice(0, rows.stop)))
            panel.copy_(staging.to(panel.device))
        matrix.symmetrise()
        return Gram(matrix, float(file.attrs["noise"]))
