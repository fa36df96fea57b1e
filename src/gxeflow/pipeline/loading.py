"""Finding the plan for a config, the present state of its inputs, and the hardware that it will run on."""

from pathlib import Path

from gxeflow.config import Config
from gxeflow.errors import GxeflowError
from gxeflow.files.records import read_record
from gxeflow.pipeline.hardware import choose_hardware
from gxeflow.pipeline.inputs import Inputs
from gxeflow.pipeline.keys import code_digest, digest
from gxeflow.pipeline.output_folder import guard_results, refuse_later_results
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.task import Task


def current_plan(config: Config, *, on_cluster: bool) -> Plan:
    paths = Paths(Path(config["output"]))
    refuse_later_results(paths)
    inputs, hardware = Inputs.of(config), choose_hardware(config, on_cluster=on_cluster)
    key = digest(code_digest(), sorted(config.items()), hardware, inputs.states)
    if not (plan := _stored(paths, key)):
        from gxeflow.pipeline.builder import build_plan  # its imports cost more than reading a plan does

        plan = build_plan(key, config, hardware, inputs)
    guard_results(plan)
    return latest(plan)


def latest(plan: Plan) -> Plan:
    """Give the plan itself, or its successor once the look, the kinship or the ancestry that it awaits is there."""
    while plan.is_provisional:
        awaited = plan.look if plan.awaits_look else plan.kinship if plan.awaits_kinship else Schedule(plan).ancestry
        if not (awaited and plan.paths.has(awaited)):
            break
        key = digest(plan.key, awaited)
        if not (stored := _stored(plan.paths, key)):
            from gxeflow.pipeline.builder import successor

            stored = successor(plan, key)
        plan = stored
    return plan


def find_job(first: Schedule, last: Schedule, rule: str, key: str) -> tuple[Task, Schedule]:
    """Find a job and a schedule that has it. One that was started before the look ended may be in the first alone."""
    try:
        return last.find(rule, key), last
    except GxeflowError:
        return first.find(rule, key), first


def _stored(paths: Paths, key: str) -> Plan | None:
    plan = read_record(paths.plan(key), Plan) if paths.plan(key).exists() else None
    return plan if plan and plan.cohort.exists() else None
