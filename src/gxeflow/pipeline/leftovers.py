"""The intermediate files that a study no longer needs, which `gxeflow clean` deletes."""

import shutil
from pathlib import Path

from gxeflow.pipeline.inputs import description_key
from gxeflow.pipeline.output_folder import manifest_of
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.tasks import AbMatrix


def leftovers(plan: Plan, *, matrices: bool) -> list[Path]:
    """List half-written files, and those of other inputs or settings. With `matrices`, list every A too."""
    schedule, paths = Schedule(plan), plan.paths
    jobs = [job for job in schedule.jobs() if not (matrices and isinstance(job, AbMatrix))]
    keys = {plan.key, *plan.earlier, *(job.key for job in jobs)}
    keys |= {description_key(source.convert.files) for source in plan.sources.values()}
    pieces = _pieces_in_use(schedule) if schedule.is_settled else None

    def is_needed(path: Path) -> bool:
        if path.is_relative_to(paths.pieces):
            return pieces is None or path in pieces  # until there are blocks, any piece may be found again
        return path.name.partition(".")[0] in keys

    return [
        path for path, is_whole in manifest_of(plan).scratch_files(paths.work) if not (is_whole and is_needed(path))
    ]


def size_of(leftover: Path) -> int:
    return sum(path.stat().st_size for path in (leftover.rglob("*") if leftover.is_dir() else [leftover]))


def delete(leftover: Path) -> None:
    """Delete a file, or the folder in which a job that was killed had been writing results."""
    shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


def _pieces_in_use(schedule: Schedule) -> set[Path]:
    find, found = schedule.pieces.find, set[Path]()
    by_block = [(table.tests, table.blocks) for table in schedule.scans.tables]
    for subject, blocks in (*by_block, *((fit.fitting, fit.blocks) for fit in schedule.regressions.feasible_fits)):
        found.update(find(subject)[part.key] for part in blocks.parts if part.key in find(subject))
    predictions = filter(None, (table.tests.prediction for table in schedule.scans.tables))
    for whole in (*schedule.regressions.feasible_fits, *schedule.scans.nulls, *predictions):
        found.update(find(whole).values())
    return found
