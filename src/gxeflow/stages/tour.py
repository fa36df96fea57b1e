"""`gram_on: gpu`: one job builds and solves A for many blocks in turn, and never writes it."""

import logging
import time

import torch
from torch import Tensor

from gxeflow.errors import PreemptedError
from gxeflow.io.array_records import write_arrays
from gxeflow.io.atomic import write_text
from gxeflow.linalg.workspace import HOST
from gxeflow.model.fitting import fit_block, right_hand_sides
from gxeflow.planning.keys import key_of
from gxeflow.planning.plan import Plan
from gxeflow.planning.schedule import Schedule
from gxeflow.stages.allocation import Allocation, allocate
from gxeflow.stages.block_reader import BlockReader, read_ahead
from gxeflow.stages.model_inputs import ModelInputs
from gxeflow.stages.saved_state import saved_state

log = logging.getLogger(__name__)


def ab_solve(plan: Plan, tour: str) -> None:
    """Fits are not outputs of the rule, so they outlive a job that dies, and a rerun passes over them."""
    schedule = Schedule.after_qc(plan)
    route = schedule.tours[tour]
    unfinished: dict[str, dict[str, list[str]]] = {}
    for block in route.blocks:
        for model, batches in route.batches_by_model.items():
            if wanted := [batch for batch in batches if not plan.paths.fit(model, block, batch).exists()]:
                unfinished.setdefault(block, {})[model] = wanted
    if unfinished:
        readers = [BlockReader(schedule, block) for block in unfinished]
        with (
            allocate(plan, schedule.gpus(schedule.tour_problems(tour))) as allocation,
            read_ahead(readers, HOST, pinned=allocation.device.type == "cuda") as loaded,
        ):
            fitter = _Fitter(schedule, allocation)
            for number, (reader, (block, models)) in enumerate(zip(loaded, unfinished.items(), strict=True), 1):
                started = time.perf_counter()
                for model, batches in models.items():
                    fitter.fit(reader, model, block, batches)
                log.info("Block %d of %d took %.2f s", number, len(readers), time.perf_counter() - started)
    write_text(plan.paths.tour_done(tour), "")


class _Fitter:
    """Keeps each model's recipe and traits from one block to the next."""

    def __init__(self, schedule: Schedule, allocation: Allocation) -> None:
        self._schedule, self._allocation = schedule, allocation
        self._kept: dict[str, tuple[list[str], ModelInputs, Tensor]] = {}

    def fit(self, reader: BlockReader, model: str, block: str, batches: list[str]) -> None:
        plan = self._schedule.plan
        if model not in self._kept or self._kept[model][0] != batches:
            inputs = ModelInputs(plan, model)
            traits = inputs.traits(batches, self._allocation.device)
            self._kept[model] = batches, inputs, self._on_host(traits)
        _, inputs, traits = self._kept[model]
        with saved_state(plan, model, block, key_of(batches)) as journal:
            workspace = self._allocation.workspace(self._schedule.problem(model, block, batches), journal)
            built, traits = inputs.build(reader, workspace), traits.to(workspace.device)
            fit = fit_block(built, built.gram(), right_hand_sides(built, traits), traits, options=inputs.options)
            start = 0
            for batch in batches:
                chosen = slice(start, start := start + len(plan.batches[batch].traits))
                write_arrays(plan.paths.fit(model, block, batch), fit.of_traits(chosen), self._allocation.provenance)
        if journal.told_to_end:
            raise PreemptedError("the job was told to end; its finished blocks are kept")

    @staticmethod
    def _on_host(traits: Tensor) -> Tensor:
        """The card's plan has room for one model's traits only."""
        return torch.empty(traits.shape, dtype=traits.dtype, pin_memory=traits.is_cuda).copy_(traits)
