"""What surrounds every job: its log, its threads, the time and memory that it took, and the record of a failure."""

import faulthandler
import gc
import logging
import os
import re
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from gxeflow.errors import GxeflowError, InputError, PreemptedError
from gxeflow.files.atomic import write_text
from gxeflow.linalg.hardware import NICENESS
from gxeflow.pipeline.bundles import Bundles
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.task import Task

if TYPE_CHECKING:
    from gxeflow.pipeline.scope import Scope

log = logging.getLogger("gxeflow")

# Set by a local run that reads its jobs' progress, warnings and failures from their files, and shows them itself.
QUIET_VARIABLE = "GXEFLOW_QUIET_JOBS"
USAGE_LINE = re.compile(r"Finished in ([\d.]+) s, with at most (\d+) MB")
PROGRESS_LINE = re.compile(r"^\S+ \S+ INFO (.*)$", re.MULTILINE)
WARNING_LINE = re.compile(r"^\S+ \S+ WARNING (.*)$", re.MULTILINE)


def function_of(kind: type[Task]) -> Callable[[Task, "Scope"], None]:
    """Import the function that does a kind of job. That is done on demand, so that a light job never pays for torch."""
    return getattr(import_module(f"gxeflow.jobs.{kind.module}"), kind.rule)


def scope_of(schedule: Schedule, task: Task) -> "Scope":
    # The Snakefile imports this module, and has no use for these.
    from gxeflow.pipeline.pieces import Pieces
    from gxeflow.pipeline.scope import Scope
    from gxeflow.pipeline.study_data import StoredData

    plan, jobs = schedule.plan, frozenset([task, *schedule.jobs_for(task.needs())])
    data = StoredData(plan.cohort)
    return Scope(plan.paths, jobs, data, Pieces(plan.paths), plan.hardware, plan.config["checkpoint_minutes"])


def do(schedule: Schedule, task: Task) -> None:
    """Do a job's work, and keep its outputs only if the user's files are still those that its key stands for."""
    from gxeflow.genotypes.formats.source import CHANGED

    with closing(scope_of(schedule, task)) as scope:
        function_of(type(task))(task, scope)
    if changed := next((file for file in task.user_files() if file.has_changed), None):
        for output in task.outputs:
            schedule.plan.paths.of(output).unlink()
        raise InputError(CHANGED, file=changed.path)


def run_job(schedule: Schedule, task: Task, *, threads: int, log_path: Path) -> None:
    name, record, current = task.description, schedule.plan.paths.failure(task), task
    if torch := sys.modules.get("torch"):  # a warm start has read the environment already
        torch.set_num_threads(threads)
    if task.gives_way and schedule.plan.hardware.local_cards:
        _give_way()
    signal.signal(signal.SIGTERM, _end)
    started = time.perf_counter()
    try:
        _open_log(log_path, name)
        log.debug("Started %s on %d thread(s)", name, threads)
        gc.disable()  # collecting would slow the imports by a quarter
        function_of(type(task))
        gc.freeze()
        if not task.is_single:  # those hold millions of rows, and nothing large to collect
            gc.enable()
        for current in Bundles(schedule).work_of(task):
            do(schedule, current)
    except Exception as error:
        log.debug("Failed", exc_info=True)
        message = str(error)
        if not isinstance(error, GxeflowError):
            message = f"{type(error).__name__}: {message.splitlines()[0] if message else ''} (more in {log_path})"
        if not task.names_its_files:
            message = f"{current.description}: {message}"
        with suppress(GxeflowError):  # the disk may be full
            write_text(record, message)
            if QUIET_VARIABLE in os.environ:
                raise SystemExit(1) from error
        raise GxeflowError(message) from error
    record.unlink(missing_ok=True)
    log.debug("Finished in %.2f s, with at most %.0f MB", time.perf_counter() - started, _peak_mb())


def _give_way() -> None:
    """A card's job takes turns with its own threads thousands of times a second, and must get a core at once."""
    os.nice(NICENESS)
    with suppress(OSError, AttributeError):  # only Linux has this, and a sandbox may refuse it
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _end(*_: object) -> None:
    raise PreemptedError("the job was told to end")


def _open_log(path: Path, name: str) -> None:
    """Send everything to the log, and progress to the terminal too, unless the run shows it there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    to_file, to_terminal = logging.FileHandler(path, encoding="utf-8"), logging.StreamHandler()
    to_file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    to_terminal.setFormatter(logging.Formatter("[%(job)s] %(message)s", defaults={"job": name}))
    to_terminal.setLevel(logging.INFO)
    logging.raiseExceptions = False
    assert to_file.stream is not None
    faulthandler.enable(to_file.stream)
    log.handlers, log.propagate = [to_file] if QUIET_VARIABLE in os.environ else [to_file, to_terminal], False
    log.setLevel(logging.DEBUG)


def _peak_mb() -> float:
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


# Reading a job's log


def read_usage(log: Path) -> tuple[float, float] | None:
    """Give the seconds and megabytes of the job's last success, if its log is still there."""
    found = USAGE_LINE.findall(_text(log))
    return (float(found[-1][0]), float(found[-1][1])) if found else None


def read_progress(log: Path) -> str | None:
    """Give the latest that the job has said of its progress."""
    return next(reversed(PROGRESS_LINE.findall(_text(log))), None)


def read_warnings(log: Path) -> list[str]:
    return WARNING_LINE.findall(_text(log))


def _text(log: Path) -> str:
    try:
        return log.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
