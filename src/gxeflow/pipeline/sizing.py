"""How large the regressions of a task are, for counting its GPUs and for grouping its batches."""

import math
from collections.abc import Iterable, Sequence

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.arrays import filled_in_turn
from gxeflow.linalg.memory import SUMMED_BYTES_PER_VALUE, SUMMED_HOST_BYTES, SUMMED_SHARE, Problem
from gxeflow.pipeline.hardware import Hardware
from gxeflow.pipeline.tasks import AbSolve, AbVectors, DesignModel, DesignTraits, Fitting, Part


def problem(model: DesignModel, part: Part, batches: Iterable[DesignTraits] = ()) -> Problem:
    return model.size.problem(part.block, sum(batch.n_targets for batch in batches))


def count_gpus(task: AbVectors) -> int:
    return task.hardware.gpus_for([problem(task.model, task.part, [task.batch])])


def passes(fittings: Sequence[Fitting], hardware: Hardware) -> list[list[Fitting]]:
    """Put one model's fittings into as few groups as can have their sums by sample on the device."""
    room = min(SUMMED_HOST_BYTES, SUMMED_SHARE * hardware.card_bytes or math.inf)
    sizes = {one: SUMMED_BYTES_PER_VALUE * one.batch.predictors.n_samples * one.batch.n_targets for one in fittings}
    kept = (BLOCK_ANALYSES[one.batch.analysis].effort(one.batch.options.values).keeps_samples for one in fittings)
    return filled_in_turn(sizes, room / max([1, *(0.6 + one for one in kept)]))


def fused_problems(task: AbSolve, hardware: Hardware) -> list[Problem]:
    return [
        problem(model, part, (fitting.batch for fitting in together))
        for model, fittings in task.by_model.items()
        for together in (passes(fittings, hardware) if task.summed else [fittings])
        for part in task.parts
    ]
