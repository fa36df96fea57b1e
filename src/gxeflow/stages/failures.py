"""Why jobs failed, kept in files so that the end of a run can say it without sending anyone to a log."""

from collections.abc import Mapping

from gxeflow.planning.plan import Plan
from gxeflow.report.names import EVERYONE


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
        words += [f"cluster {batch.group}"] * (batch.group != EVERYONE)
    if scan := plan.scans.get(plan.tables.get(keys.get("table", ""), "")):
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
