"""Looking after the output folder: its lock, the files that users see, records of failures, and leftovers."""

import errno
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gxeflow.errors import GxeflowError
from gxeflow.files.atomic import PARTIAL_SUFFIX
from gxeflow.files.records import read_record, stored_as, write_record
from gxeflow.pipeline.inputs import Inputs, genotype_key
from gxeflow.pipeline.ownership import is_own, refuse_to_replace, set_aside
from gxeflow.pipeline.paths import KEY_PATTERN, Paths
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import AB_MATRIX, AB_SOLVE, PROBES, SCAN, SOLVE, SUMMARIZE
from gxeflow.pipeline.schedule import FusedWork, Schedule
from gxeflow.pipeline.summed_fits import stored_stretches, summed_path
from gxeflow.wording import EVERYONE

LEASE_SECONDS = 15
KEYED_NAME = re.compile(rf"({KEY_PATTERN}\.)+(\d+-\d+\.)?(h5|json|gpus|done|file\d+)")


@contextmanager
def exclusive(paths: Paths) -> Iterator[None]:
    """One run at a time. The system's lock answers at once, but some file systems have none, or one for each node.

    So a run also holds a lease, which lapses if it is not renewed.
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


def guard_results(plan: Plan, inputs: Inputs) -> None:
    """Refuse a study that would write over an input, or over any other file of the user's."""
    paths = plan.paths
    refuse_to_replace(plan.results, inputs.everything(plan.config))
    refuse_strangers(paths, paths.scans, (f"{scan.stem}.tsv.gz" for scan in plan.scans.values()))


def refuse_strangers(paths: Paths, folder: Path, names: Iterable[str]) -> None:
    refuse_to_replace(folder / name for name in sorted(set(names).difference(_published(paths, folder))))


@stored_as("Results")
@dataclass(frozen=True)
class Provenance:
    """What the tables, which have room only for a header, were made from and with."""

    config: dict[str, Any]
    genotype_files: list[str]
    versions: dict[str, str]


@stored_as("Published")
@dataclass(frozen=True)
class Published:
    """gxeflow's own files in `scan/` or `figures/`. They have the user's names, so Snakemake does not know them."""

    files: list[str]


@stored_as("Headlines")
@dataclass(frozen=True)
class Headlines:
    """What the report leads with, for the end of a run to repeat."""

    lines: list[str]


def replace_published(paths: Paths, folder: Path, names: Collection[str], keep: Iterable[str] = ()) -> None:
    """Delete the files that an earlier run put in `folder`, and no others; then list those about to be written."""
    refuse_strangers(paths, folder, names)
    for name in set(_published(paths, folder)).difference(keep):
        if is_own(path := folder / name):
            path.unlink()
        elif path.exists():  # the user has put another file in its place
            set_aside(path)
    write_record(paths.published(folder), Published(list(names)))


def all_published(paths: Paths, folder: Path) -> bool:
    return all((folder / name).exists() for name in _published(paths, folder))


def _published(paths: Paths, folder: Path) -> list[str]:
    return read_record(paths.published(folder), Published).files if paths.published(folder).exists() else []


def describe_job(plan: Plan, rule: str, keys: Mapping[str, str]) -> str:
    """The job in the study's own words."""
    words = [rule]
    if source := plan.sources.get(keys.get("store", "")):
        words.append(str(source.path))
    if model := plan.models.get(keys.get("model", "")):
        words.append(f"{model.analysis} {model.name}")
    if batch := plan.batches.get(keys.get("batch", "")):
        more = f" and {len(batch.traits) - 1} more" if len(batch.traits) > 1 else ""
        words.append(f"{batch.traits[0]}{more} × {batch.exposure}")
        words += [f"cluster {batch.cluster}"] * (batch.cluster != EVERYONE)
    if scan := plan.scans.get(plan.scan_tables.get(keys.get("table", ""), "")):
        words.append(f"{scan.trait} × {scan.exposure}")
    return ", ".join(words)


def recorded_failures(plan: Plan) -> dict[str, str]:
    """Each message, under the name of its file: the rule and its keys."""
    files = sorted(plan.paths.failure("").parent.glob("*.txt"))
    return {file.stem: file.read_text(encoding="utf-8") for file in files}


def cause_among(failures: Mapping[str, str], keys: set[str]) -> str | None:
    """The message of a failed job that has one of the keys."""
    return next((message for job, message in failures.items() if keys & set(job.split("."))), None)


def forget_failures(plan: Plan) -> None:
    for name in recorded_failures(plan):
        plan.paths.failure(name).unlink(missing_ok=True)


def unfitted(schedule: Schedule, work: FusedWork, model: str) -> list[str]:
    """The batches of a fused job's model whose fits are not stored, whichever route might have made them."""

    def is_stored(batch: str) -> bool:
        if work.stretch and (
            summed_path(schedule, model, batch, work.stretch).exists() or stored_stretches(schedule, model, batch)
        ):
            return True
        blocks = schedule.parts(model) if work.stretch else work.blocks  # sums cannot be mixed with single fits
        return all(schedule.plan.path(SOLVE(model, block, batch)).exists() for block in blocks)

    return [batch for batch in work.batches_by_model[model] if not is_stored(batch)]


def forget_lost_fits(plan: Plan) -> None:
    """A fused job's fits are not its outputs, so Snakemake would not notice that they are gone."""
    if (schedule := Schedule(plan)).has_blocks and not plan.path(SUMMARIZE()).exists():
        for key, work in schedule.fused.items():
            done = plan.path(AB_SOLVE(key))
            if done.exists() and any(unfitted(schedule, work, model) for model in work.batches_by_model):
                done.unlink()


def leftovers(plan: Plan, *, matrices: bool) -> list[Path]:
    """Half-written files, and those of other inputs or settings, but for scans' tests. With `matrices`, every A."""
    paths = plan.paths
    current = {
        plan.key,
        plan.blocking,
        plan.scan_blocking,
        plan.summary,
        *plan.sources,
        *plan.models,
        *plan.batches,
        *plan.scan_batches,
        *plan.scan_tables,
    }
    current |= set(filter(None, (plan.parent, plan.ancestry, plan.kinship_parent, plan.kinship, plan.survey)))
    current |= set(filter(None, (plan.annotations, plan.genes, plan.conditions)))
    current |= {genotype_key(list(map(Path, source.files)), paths) for source in plan.sources.values()}
    if (schedule := Schedule(plan)).has_blocks:
        current |= {*schedule.all_parts, *schedule.fused}
    unwanted = {AB_MATRIX: matrices, PROBES: not any(map(plan.most_probes, plan.models.values()))}
    emptied = {plan.path(rule("", "")).parent for rule, is_unwanted in unwanted.items() if is_unwanted}
    found = [*paths.output.glob(f".*{PARTIAL_SUFFIX}"), *paths.work.glob(f"**/.*{PARTIAL_SUFFIX}")]
    spared = paths.scanned, plan.path(SCAN("", "")).parent, paths.first_contents("").parent
    for file in paths.work.glob("*/*"):
        if KEYED_NAME.fullmatch(file.name) and file.parent not in spared:
            keys = file.name.split(".")[:-1][:3]  # a fourth depends on the hardware, which may differ between runs
            if not current.issuperset(keys) or file.parent in emptied:
                found.append(file)
    return found
