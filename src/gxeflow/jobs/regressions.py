"""The regressions by block, as jobs: staged, with A and b stored between them, or fused on a GPU."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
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
from gxeflow.jobs.fitted_blocks import read_fitted_blocks
from gxeflow.jobs.saved_state import saved_state
from gxeflow.jobs.summing import Together, sum_and_store
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.panels import SymmetricMatrix
from gxeflow.linalg.workspace import Journal, Workspace
from gxeflow.pipeline import sizing, tasks
from gxeflow.pipeline.pieces import Pieces
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.summed_fits import stored_stretches, stretch_label
from gxeflow.pipeline.tasks import DesignModel, DesignTraits, Fitting, GenomeFit, Part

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


def probes(task: tasks.Probes, scope: Scope) -> None:
    make, model = BLOCK_ANALYSES[task.model.analysis].probes, _Model.read(scope, task.model, task.blocks.parts)
    assert make is not None
    values = make(model.design, scope.blocks(task.blocks.parts), model.rows)
    write_arrays(scope.path(task.probes), Probes(values), {"job": task.description})


def ab_matrix(task: tasks.AbMatrix, scope: Scope) -> None:
    loader, model = Loader(*scope.blocks([task.part])), _Model.read(scope, task.model, [task.part])
    with saved_state(scope, task.model, task) as journal:
        driver = Driver(BLOCK_ANALYSES[task.model.analysis], {}, model.design, model.rows, None, Allocation())
        write_gram(scope.path(task.matrix), driver.gram(loader, journal), {"job": task.description})


def ab_vectors(task: tasks.AbVectors, scope: Scope) -> None:
    loader, model = Loader(*scope.blocks([task.part])), _Model.read(scope, task.model, [task.part])
    with saved_state(scope, task.model, task) as journal:
        b = model.driver(task.batch, _targets(scope, [task.batch]), Allocation()).right_hand_sides(loader, journal)
    write_arrays(scope.path(task.vectors), RightHandSides(b.numpy()), {"job": task.description})
    write_text(scope.path(task.gpu_count), f"{sizing.count_gpus(task)}\n")


def solve(task: tasks.Solve, scope: Scope) -> None:
    fitting, vectors = task.fitting, task.ab_vectors
    loader = Loader(*read_fitted_blocks(scope, [task.part], [fitting]))
    gpus, b = int(scope.path(vectors.gpu_count).read_text()), read_arrays(scope.path(vectors.vectors), RightHandSides).b

    def stored(workspace: Workspace) -> tuple[Gram, torch.Tensor]:
        return read_gram(scope.path(task.ab_matrix.matrix), workspace), torch.from_numpy(b)

    with scope.hardware.allocate(gpus) as allocation, saved_state(scope, fitting.model, task) as journal:
        fit = _driver(scope, [fitting], [task.part], allocation).fit(loader, journal, stored)
        scope.pieces.store(fitting, task.part.key, fit, allocation.provenance)


def ab_solve(task: tasks.AbSolve, scope: Scope) -> None:
    """Fit what is not stored yet. The fits outlive a job that dies, and a rerun passes over them."""
    gpus = scope.hardware.gpus_for(sizing.fused_problems(task, scope.hardware))
    (_sum_fits if task.summed else _fit_each_block)(task, scope, gpus)
    scope.sign(task.receipt, (path for fitting in task.fittings for path in _stored(task, fitting, scope.pieces)))


def _stored(task: tasks.AbSolve, fitting: Fitting, pieces: Pieces) -> list[Path]:
    """Find the files that hold all of the job's work on a fitting, whichever route made them, if any do."""
    if task.summed:
        fit, own = GenomeFit(fitting, task.blocks), stretch_label(range(task.start, task.stop))
        labels = [own] if own in pieces.find(fit) else map(stretch_label, stored_stretches(pieces, fit) or ())
        if found := [pieces.find(fit)[label] for label in labels]:
            return found
    # Sums cannot be mixed with single fits, so for a summed job those must cover the genome.
    keys, single = [part.key for part in task.blocks.parts], pieces.find(fitting)
    return [single[key] for key in keys] if single.keys() >= set(keys) else []


def _sum_fits(task: tasks.AbSolve, scope: Scope, gpus: int) -> None:
    for model, fittings in task.by_model.items():
        for together in sizing.passes(
            [one for one in fittings if not _stored(task, one, scope.pieces)], scope.hardware
        ):
            # All is read before the card is taken, as another job may be using it.
            grouped, shared = _by_analysis(together), _Model.read(scope, model, task.parts, together[0].probes)
            targets = {name: _targets(scope, [one.batch for one in own]) for name, own in grouped.items()}
            sizes = {"resident": True, "n_targets": sum(own.values.shape[1] for own in targets.values())}
            with scope.hardware.allocate(gpus) as allocation:
                analyses = {
                    name: Together(own, shared.driver(own[0].batch, found, allocation, **sizes), found.statistics)
                    for (name, own), found in zip(grouped.items(), targets.values(), strict=True)
                }
                sum_and_store(task, scope, analyses, allocation)
                del analyses
                allocation.release_memory()


def _by_analysis(fittings: Iterable[Fitting]) -> dict[str, list[Fitting]]:
    """Group one model's fittings. The analyses of moments come first, since a solve may change A."""
    found: dict[str, list[Fitting]] = {}
    for fitting in sorted(fittings, key=lambda one: BLOCK_ANALYSES[one.batch.analysis].table is None):
        found.setdefault(fitting.batch.analysis, []).append(fitting)
    return found


def _fit_each_block(task: tasks.AbSolve, scope: Scope, gpus: int) -> None:
    unfinished: dict[Part, list[tuple[Fitting, ...]]] = {}
    for part in task.parts:
        for fittings in task.by_model.values():
            for own in _by_analysis(one for one in fittings if part.key not in scope.pieces.find(one)).values():
                unfinished.setdefault(part, []).append(tuple(own))
    if unfinished:
        with scope.hardware.allocate(gpus) as allocation:
            _fit_and_store(scope, unfinished, allocation)


def _fit_and_store(scope: Scope, work: Mapping[Part, Sequence[tuple[Fitting, ...]]], allocation: Allocation) -> None:
    """`work` has, for each block, the groups of fittings that share a model and an analysis."""
    parts, kept = list(work), dict[tuple[Fitting, ...], Driver]()
    blocks = read_fitted_blocks(scope, parts, {one for groups in work.values() for own in groups for one in own})

    def drivers(number: int) -> dict[tuple[Fitting, ...], Driver]:
        nonlocal kept
        kept = {own: kept.get(own) or _driver(scope, own, parts, allocation) for own in work[parts[number]]}
        return kept

    @contextmanager
    def journal(number: int, fittings: tuple[Fitting, ...]) -> Iterator[Journal]:
        with saved_state(scope, fittings[0].model, fittings, parts[number]) as state:
            yield state
        state.end_if_told()

    started = time.perf_counter()
    with closing(fit_blocks(blocks, drivers, allocation, journal)) as fits:
        for number, fittings, fit in fits:
            part, first = parts[number], 0
            for fitting in fittings:
                chosen = slice(first, first := first + len(fitting.batch.traits))
                scope.pieces.store(fitting, part.key, fit.of_traits(chosen), allocation.provenance)
            if fittings == work[part][-1]:
                log.info("Block %d of %d took %.2f s", number + 1, len(parts), time.perf_counter() - started)
                started = time.perf_counter()


def _targets(scope: Scope, batches: Sequence[DesignTraits]) -> Targets:
    parts = [read_arrays(scope.path(batch.targets), Targets, lazily=True) for batch in batches]
    statistics = {name: np.concatenate([one.statistics[name] for one in parts]) for name in parts[0].statistics}
    return Targets(np.hstack([one.values for one in parts]), statistics)


class _Model(NamedTuple):
    """What a model's drivers share."""

    design: Design
    rows: SampleRows
    probes: Floats | None

    @classmethod
    def read(
        cls, scope: Scope, model: DesignModel, parts: Iterable[Part], probes: tasks.Probes | None = None
    ) -> "_Model":
        rows = scope.data.rows((file for part in parts for file in part.files), model.predictors.samples)
        known = read_arrays(scope.path(probes.probes), Probes).values if probes else None
        return cls(read_arrays(scope.path(model.design), Design), rows, known)

    def driver(self, batch: DesignTraits, targets: Targets, allocation: Allocation, **sizes: Any) -> Driver:
        analysis, options = BLOCK_ANALYSES[batch.analysis], batch.options.values
        return Driver(analysis, options, self.design, self.rows, targets.values, allocation, self.probes, **sizes)


def _driver(scope: Scope, fittings: Sequence[Fitting], parts: Iterable[Part], allocation: Allocation) -> Driver:
    first, targets = fittings[0], _targets(scope, [fitting.batch for fitting in fittings])
    return _Model.read(scope, first.model, parts, first.probes).driver(first.batch, targets, allocation)


def write_gram(path: Path, gram: Gram, provenance: Mapping[str, Any]) -> None:
    """Store A as a square dataset, of which only the chunks that touch the lower triangle take any space."""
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
