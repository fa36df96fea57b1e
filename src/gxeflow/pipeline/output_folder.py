"""Looking after a study's output folder: its lock, the state of its results, and records of failures."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gxeflow.errors import GxeflowError
from gxeflow.files.records import refuse_newer, stored_as, version_of
from gxeflow.pipeline.earlier_folders import adopt_stores
from gxeflow.pipeline.manifest import Manifest
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.pieces import withdraw_broken_receipts
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.task import Task
from gxeflow.pipeline.tasks import Kinship, Report, Summarize

LEASE_SECONDS = 15


@contextmanager
def exclusive(paths: Paths) -> Iterator[None]:
    """Hold the folder for one run at a time.

    The system's lock answers at once, but some file systems have none, or one for each node. So a run also holds a
    lease, which lapses if it is not renewed.
    """
    from filelock import FileLock, SoftFileLease, Timeout  # here, as every job imports this module

    lock = FileLock(paths.work / "lock", blocking=False, fallback_to_soft=False)
    lease = SoftFileLease(paths.work / "lease", lease_duration=LEASE_SECONDS, timeout=1.2 * LEASE_SECONDS)
    with ExitStack() as held:
        try:
            try:
                held.enter_context(lock)
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
            held.enter_context(lease)
        except Timeout:
            raise GxeflowError(f"{paths.output}: another run is using this output folder") from None
        except OSError as error:
            raise GxeflowError(f"{paths.output}: the output folder cannot be written: {error.strerror}") from error
        yield


@stored_as("Results")
@dataclass(frozen=True)
class Provenance:
    """What the tables, which have room only for a header, were made from and with."""

    config: dict[str, Any]
    genotype_files: list[str]
    versions: dict[str, str]


@stored_as("Headlines")
@dataclass(frozen=True)
class Headlines:
    """What the report leads with, for the end of a run to repeat."""

    lines: list[str]


def manifest_of(plan: Plan) -> Manifest:
    return Manifest(plan.paths.output, map(Path, plan.inputs))


def refuse_later_results(paths: Paths) -> None:
    """Refuse a folder that holds the results of a later version, which a run would replace."""
    refuse_newer(paths.provenance, version_of(paths.provenance))


def guard_results(plan: Plan) -> None:
    """Refuse a study that would write over an input, or over any other file of the user's."""
    top = Paths(Path())
    names = [top.within(stratum).output / name for stratum in (None, *plan.strata) for name in plan.results]
    names += [top.within(scan.stratum).scans / f"{scan.stem}.tsv.gz" for scan in plan.scans]
    names += [top.strata / f"{one.stem}.tsv.gz" for one in plan.comparisons]
    manifest_of(plan).refuse_strangers([Summarize.rule, Report.rule, Kinship.rule], map(str, names))


def take_stock(plan: Plan) -> None:
    """Before a run, keep any result that the user has changed, and have all that is changed or gone made again.

    Snakemake knows neither the files in `scan/` and `figures/` nor the pieces, and it deletes a job's outputs unseen.
    """
    paths, manifest = plan.paths, manifest_of(plan)
    adopt_stores(paths, (source.convert for source in plan.sources.values()), plan.autosomes)
    makers = [Summarize.rule, Kinship.rule] if plan.kinship else [Summarize.rule]
    if not all([manifest.exists, *map(manifest.take_stock, makers)]):
        forget_summary(paths)
    if not manifest.take_stock(Report.rule):
        manifest.publish(Report.rule)
    lent = manifest.away_from_home()
    manifest.save()
    withdraw_broken_receipts(paths, lambda name: name in lent or (paths.output / name).exists())


def forget_summary(paths: Paths) -> None:
    for marker in paths.output.glob(Summarize.done.pattern.format(key="*")):
        marker.unlink(missing_ok=True)


def recorded_failures(paths: Paths) -> dict[Path, str]:
    return {file: file.read_text(encoding="utf-8") for file in sorted(paths.failures.glob("*.txt"))}


def first_failure(paths: Paths, jobs: Iterable[Task]) -> str | None:
    """Give the message of the first of the jobs that has failed."""
    failures = recorded_failures(paths)
    return next(filter(None, (failures.get(paths.failure(job)) for job in jobs)), None) if failures else None
