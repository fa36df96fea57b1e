"""Solving one stored A for one batch of traits, on as many GPUs as its `ab` job counted."""

import torch

from gxeflow.io.array_records import read_arrays, write_arrays
from gxeflow.model.fitting import fit_block
from gxeflow.planning.plan import Plan
from gxeflow.planning.schedule import Schedule
from gxeflow.stages.ab import RightHandSides
from gxeflow.stages.allocation import allocate
from gxeflow.stages.block_reader import BlockReader
from gxeflow.stages.matrix_file import read_gram
from gxeflow.stages.model_inputs import ModelInputs
from gxeflow.stages.saved_state import saved_state


def solve(plan: Plan, model: str, block: str, batch: str) -> None:
    schedule, paths, inputs = Schedule.after_qc(plan), plan.paths, ModelInputs(plan, model)
    gpus = int(paths.gpu_count(model, block, batch, plan.hardware.key).read_text())
    b = read_arrays(paths.vectors(model, block, batch, plan.hardware.key), RightHandSides).b
    with allocate(plan, gpus) as allocation, saved_state(plan, model, block, batch) as journal:
        workspace = allocation.workspace(schedule.problem(model, block, [batch]), journal)
        gram = read_gram(paths.matrix(model, block), workspace)
        built = inputs.build(BlockReader(schedule, block), workspace)
        fit = fit_block(
            built, gram, torch.from_numpy(b), inputs.traits([batch], workspace.device), options=inputs.options
        )
        write_arrays(paths.fit(model, block, batch), fit, allocation.provenance)
