"""Intermediate files that a study no longer needs."""

import re
from pathlib import Path

from gxeflow.io.atomic import PARTIAL_SUFFIX
from gxeflow.planning.inputs import genotype_key
from gxeflow.planning.keys import KEY_PATTERN
from gxeflow.planning.plan import Plan
from gxeflow.planning.schedule import Schedule

KEYED_NAME = re.compile(rf"({KEY_PATTERN}\.)+(h5|json|gpus|done|file\d+)")


def leftovers(plan: Plan, *, matrices: bool) -> list[Path]:
    """Half-written files, and those of other inputs or settings. With `matrices`, every stored A too."""
    paths = plan.paths
    current = {plan.key, plan.cut, plan.summary, *plan.sources, *plan.models, *plan.batches, *plan.groups, *plan.tables}
    current |= {key for key in (plan.parent, plan.ancestry) if key}
    current |= {genotype_key(source.path) for source in plan.sources.values()}
    if paths.block_list(plan.cut).exists():
        schedule = Schedule.after_qc(plan)
        current |= {*schedule.blocks, *schedule.tours, *schedule.chunks}
    found = [*paths.output.glob(f".*{PARTIAL_SUFFIX}"), *paths.work.glob(f"**/.*{PARTIAL_SUFFIX}")]
    for file in paths.work.glob("*/*"):
        if KEYED_NAME.fullmatch(file.name):
            keys = file.name.split(".")[:-1][:3]  # a fourth names the hardware, which may differ between runs
            if not current.issuperset(keys) or (matrices and file.parent == paths.matrix("", "").parent):
                found.append(file)
    return found
