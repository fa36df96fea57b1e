"""A = X′X / n and b = X′y / n on the CPU. They are two rules because A never depends on a trait."""

from dataclasses import dataclass

from gxeflow.io.array_records import write_arrays
from gxeflow.io.atomic import write_text
from gxeflow.linalg.workspace import HOST
from gxeflow.model.arrays import Floats
from gxeflow.model.fitting import right_hand_sides
from gxeflow.planning.plan import Plan
from gxeflow.planning.schedule import Schedule
from gxeflow.stages.allocation import Allocation
from gxeflow.stages.block_reader import BlockReader
from gxeflow.stages.matrix_file import write_gram
from gxeflow.stages.model_inputs import ModelInputs
from gxeflow.stages.saved_state import saved_state


@dataclass(frozen=True)
class RightHandSides:
    b: Floats


def ab_matrix(plan: Plan, model: str, block: str) -> None:
    schedule = Schedule.after_qc(plan)
    with saved_state(plan, model, block) as journal:
        workspace = Allocation().workspace(schedule.problem(model, block, []), journal)
        built = ModelInputs(plan, model).build(BlockReader(schedule, block), workspace)
        write_gram(plan.paths.matrix(model, block), built.gram(), vars(plan.models[model]))


def ab_vectors(plan: Plan, model: str, block: str, batch: str, hardware: str) -> None:
    """Also writes the number of GPUs that the solve needs, so that another card never costs another A."""
    schedule, inputs = Schedule.after_qc(plan), ModelInputs(plan, model)
    problem = schedule.problem(model, block, [batch])
    with saved_state(plan, model, block, batch, hardware) as journal:
        built = inputs.build(BlockReader(schedule, block), Allocation().workspace(problem, journal))
        b = right_hand_sides(built, inputs.traits([batch], HOST)).numpy()
    write_arrays(plan.paths.vectors(model, block, batch, hardware), RightHandSides(b), vars(plan.batches[batch]))
    write_text(plan.paths.gpu_count(model, block, batch, hardware), f"{schedule.gpus([problem])}\n")
