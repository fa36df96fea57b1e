"""The most that a run will take, worked out before anything is queued."""

from collections.abc import Iterator
from dataclasses import dataclass

from gxeflow.planning import costs
from gxeflow.planning.costs import Cost
from gxeflow.planning.plan import Plan
from gxeflow.planning.schedule import Schedule


@dataclass(frozen=True)
class Forecast:
    """`exact` says whether QC has run, so that the blocks are the real ones."""

    schedule: Schedule
    exact: bool
    jobs: dict[str, list[Cost]]


def forecast(plan: Plan) -> Forecast:
    exact = plan.paths.block_list(plan.cut).exists()
    schedule = Schedule.after_qc(plan) if exact else Schedule.at_most(plan)
    jobs: dict[str, list[Cost]] = {}
    for rule, keys in all_jobs(schedule):
        before = costs.BEFORE_BLOCKS.get(rule)
        jobs.setdefault(rule, []).append(before(plan, keys) if before else costs.AFTER_BLOCKS[rule](schedule, keys))
    return Forecast(schedule, exact, jobs)


def all_jobs(schedule: Schedule) -> Iterator[tuple[str, dict[str, str]]]:
    """Each job's rule and wildcards, in an order that they could run in."""
    plan = schedule.plan
    yield from (("convert", {"store": store}) for store in plan.sources)
    yield "cut_blocks", {"cut": plan.cut}
    if plan.ancestry:
        yield "ancestry", {"ancestry": plan.ancestry}
    yield from (("design_model", {"model": model}) for model in plan.models)
    yield from (("design_traits", {"batch": batch}) for batch in plan.batches)
    if plan.config["gram_on"] == "gpu":
        yield from (("ab_solve", {"tour": tour}) for tour in schedule.tours)
    else:
        fits = list(schedule.fits())
        for model, block in dict.fromkeys(fit[:2] for fit in fits):
            yield "ab_matrix", {"model": model, "block": block}
        yield from (("ab_vectors", fit._asdict() | {"hardware": plan.hardware.key}) for fit in fits)
        yield from (("solve", fit._asdict()) for fit in fits)
    yield from (("scan_null", {"group": group}) for group in plan.groups)
    yield from (("scan", {"group": group, "chunk": chunk}) for group in plan.groups for chunk in schedule.chunks)
    yield from (("scan_table", {"table": table}) for table in plan.tables)
    yield "summarize", {}
    yield "report", {}
