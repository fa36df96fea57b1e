"""`gxeflow check`: the inputs, and the most that a run will take, worked out before anything is queued."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from humanize import naturalsize

from gxeflow.analyses.cost import Cost
from gxeflow.config import read_config
from gxeflow.errors import GxeflowError
from gxeflow.launch.room import Room, excesses, partition_of
from gxeflow.pipeline.bundles import Bundles
from gxeflow.pipeline.costs import cost_of
from gxeflow.pipeline.hardware import choose_hardware, require_cluster_cards, require_local_cards
from gxeflow.pipeline.loading import current_plan
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.population import read_categorical
from gxeflow.pipeline.references import try_references
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.tasks import AbMatrix
from gxeflow.wording import EVERYONE, counted, duration

MOST_LEVELS = 40
ELSEWHERE = ". If the study is for a cluster, check it with `--profile slurm`"


@dataclass(frozen=True)
class Forecast:
    """`exact` says whether QC has run, so that the blocks are the real ones. `jobs` is by rule."""

    schedule: Schedule
    exact: bool
    jobs: dict[str, list[Cost]]


def forecast(plan: Plan) -> Forecast:
    exact, jobs = Schedule(plan).has_blocks, dict[str, list[Cost]]()
    # The stand-ins of a provisional plan are as large as anything that could take their place.
    settled = replace(plan, awaits_look=False, awaits_kinship=False, awaits_ancestry=False)
    schedule = Schedule(settled) if exact else Schedule.at_most(settled)
    bundles = Bundles(schedule)
    for job in (*filter(None, [plan.look if plan.is_provisional else None]), *bundles.jobs(schedule.jobs())):
        jobs.setdefault(job.rule, []).append(bundles.cost(job))
    return Forecast(schedule, exact, jobs)


def check(options: Namespace) -> None:
    is_local = options.profile == "local"
    plan = current_plan(read_config(options.config), on_cluster=not is_local)
    if plan.hardware.on_gpu and not is_local:
        require_cluster_cards(plan.config["slurm"])
    elif plan.hardware.local_cards:
        require_local_cards()
    try_references(plan)
    expected = forecast(plan)
    _print_inputs(plan)
    _print_needs(plan, expected)
    _print_choices(plan, expected.schedule)
    notes = [*plan.notes, *(note for pair in plan.pairs for note in pair.notes)]
    for name, stratum in plan.strata.items():
        notes += [f"{name}, {pair.trait}: {pair.notes[-1]}" for pair in stratum.pairs if pair.skipped]
    for pair in plan.pairs:
        notes += [f"{pair.trait}: {warning}" for warnings in pair.warnings.values() for warning in warnings]
    faults = [pair.refusal for pair in plan.pairs if pair.refusal]
    wide = expected.schedule.views[None].regressions.too_wide
    too_wide = [reason for key, reason in wide.items() if plan.batches[key].cluster == EVERYONE]
    if expected.exact:
        faults += too_wide
    else:
        notes += [f"unless QC removes enough variants, {reason}" for reason in too_wide]
    advice = ELSEWHERE if is_local else ""
    for rule, jobs in expected.jobs.items():
        rooms = [Room.here() if is_local else partition_of(plan.config["slurm"], job) for job in jobs]
        faults += [excess + advice for excess in excesses(rule, list(zip(jobs, rooms, strict=True)))]
    for note in dict.fromkeys(notes):
        print(f"Note: {note}")
    if faults:
        raise GxeflowError("\n".join(dict.fromkeys(faults)))


def _print_inputs(plan: Plan) -> None:
    n_variants = plan.n_variants
    print(f"Genotypes: {plan.n_samples:,} samples and {n_variants:,} variants in {len(plan.fitted.files)} file(s)")
    if plan.scanned_names:
        print(f"Genotypes of the scan: {plan.n_scanned:,} variants in {len(plan.scanned.files)} file(s)")
    print(f"Sample sets: {len(plan.sample_sets)}\n")
    rows = [(pair.trait, pair.exposure, f"{min(pair.remaining.values()):,}") for pair in plan.pairs]
    _print_table([("trait", "exposure", "samples"), *rows])
    if plan.strata:
        sizes_of = {name: max(min(one.remaining.values()) for one in own.pairs) for name, own in plan.strata.items()}
        _print_table([("stratum", "most samples"), *((name, f"{size:,}") for name, size in sizes_of.items())])
    for name, column in read_categorical(plan).items():
        known = column.levels or ()
        sizes = np.bincount(column.values[~np.isnan(column.values)].astype(int), minlength=len(known))
        levels = [f"{level!r} ({size:,})" for level, size in zip(known, sizes, strict=True)]
        more = [f"and {len(levels) - MOST_LEVELS:,} more"] if len(levels) > MOST_LEVELS else []
        print(f"Levels of {name!r}: the reference", ", ".join(levels[:MOST_LEVELS] + more), end="\n\n")


def _print_needs(plan: Plan, expected: Forecast) -> None:
    print("The run takes at most the following, on each job's first attempt:\n")
    rows = [
        (
            rule,
            f"{len(jobs):,}",
            str(max(job.threads() for job in jobs)),
            naturalsize(1e6 * max(job.memory_mb() for job in jobs)),
            str(max(job.gpus for job in jobs)),
            f"{max(job.minutes() for job in jobs):,}",
            naturalsize(sum(job.disk_bytes for job in jobs)),
        )
        for rule, jobs in expected.jobs.items()
    ]
    _print_table([("rule", "jobs", "threads", "memory", "GPUs", "minutes", "disk"), *rows])
    every = [job for jobs in expected.jobs.values() for job in jobs]
    schedule = expected.schedule
    coarsest = schedule.blocks if schedule.blocks.parts else schedule.scan_blocks
    n_blocks = max(len(blocks.parts) for blocks in (coarsest, *map(schedule.parts, plan.models)))
    print(f"Jobs: {len(every):,}, for {n_blocks:,} block(s){'' if expected.exact else ' before QC'}")
    print(f"Memory: {naturalsize(1e6 * max(job.memory_mb() for job in every))} in the largest job")
    print(f"GPUs: {_gpu_need(plan, expected)}")
    print(f"Disk: {naturalsize(sum(job.disk_bytes for job in every))}", end="")
    matrices = sum(job.disk_bytes for job in expected.jobs.get(AbMatrix.rule, []))
    print(
        f", of which stored A files are {naturalsize(matrices)}; `gxeflow clean --matrices` drops them"
        if matrices
        else ""
    )


def _print_choices(plan: Plan, schedule: Schedule) -> None:
    for analysis, (stored, jobs) in schedule.regressions.staging.items() if plan.config["gram_on"] == "auto" else ():
        if schedule.regressions.is_fused(analysis):
            staged = f"staged, it would store {naturalsize(stored)} in {jobs:,} jobs"
            print(f"Chosen: `gram_on: auto` chose `gpu`, the fused route, for {analysis}; {staged}")
        else:
            print(f"Chosen: `gram_on: auto` chose `cpu`, the staged route, for {analysis}")
    for choice in (*plan.choices, *plan.remedies):
        print(f"Chosen: {choice}")
    for line in _if_found(plan, schedule) if plan.awaits_look else ():
        print(line)
    if plan.scans and not plan.config["traits_per_job"]:
        print(f"Chosen: up to {max(map(len, schedule.scans.batches)):,} scan(s) in a job")


def _if_found(plan: Plan, schedule: Schedule) -> Iterator[str]:
    """Say what the jobs would take that the look at the cohort may add."""
    pairs = replace(plan, kinship_set="all").kinship if plan.may_find_relatives else None
    for job, found, key in (
        (pairs, "relatives, finding the pairs", "samples.kinship"),
        (plan.shared_ancestry if plan.may_find_structure else None, "ancestry, finding it", "ancestry.components"),
    ):
        if job:
            cost = cost_of(schedule, job)
            where = "a card" if cost.gpus else f"{counted(cost.threads(), 'core')} and no card"
            time = duration(cost.wall_seconds())
            needs = f"up to {time} and {naturalsize(1e6 * cost.memory_mb())} with {where}"
            yield f"If the genotypes show {found} takes {needs}; `{key}` can settle that beforehand"


def _gpu_need(plan: Plan, expected: Forecast) -> str:
    most = max(job.gpus for jobs in expected.jobs.values() for job in jobs)
    if most:
        return f"{most} of {naturalsize(plan.hardware.card_bytes)} in the largest job"
    if plan.config["device"] == "cpu":
        return "0"
    on_cluster = replace(plan, hardware=choose_hardware(plan.config, on_cluster=True))
    most = max(job.gpus for jobs in forecast(on_cluster).jobs.values() for job in jobs)
    return f"0 here; under Slurm, {most} of {naturalsize(on_cluster.hardware.card_bytes)} in the largest job"


def _print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print(
            f"  {first:<{widths[0]}}",
            *(f"{cell:>{width}}" for cell, width in zip(rest, widths[1:], strict=True)),
            sep="  ",
        )
    print()
