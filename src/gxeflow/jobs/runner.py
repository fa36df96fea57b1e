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
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gxeflow.errors import GxeflowError, PreemptedError
from gxeflow.files.atomic import write_text
from gxeflow.files.isolation import CRASHED, OPENED
from gxeflow.pipeline.output_folder import describe_job
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import RULES

log = logging.getLogger("gxeflow")

# Set by a local run that reads its jobs' progress, warnings and failures from their files, and shows them itself.
QUIET_VARIABLE = "GXEFLOW_QUIET_JOBS"
USAGE_LINE = re.compile(r"Finished in ([\d.]+) s, with at most (\d+) MB")
PROGRESS_LINE = re.compile(r"^\S+ \S+ INFO (.*)$", re.MULTILINE)
IN_A_READER = re.compile(r"Current thread.*\n(  File .*\n)*?  File .*gxeflow/(genotypes/formats|files)/")
WARNING_LINE = re.compile(r"^\S+ \S+ WARNING (.*)$", re.MULTILINE)


def run_job(plan: Plan, rule: str, keys: Mapping[str, str], *, threads: int, log_path: Path) -> None:
    name, record = describe_job(plan, rule, keys), plan.paths.failure(rule, *keys.values())
    if torch := sys.modules.get("torch"):  # a warm start has read the environment already
        torch.set_num_threads(threads)
    signal.signal(signal.SIGTERM, _end)
    started = time.perf_counter()
    try:
        _open_log(log_path, name)
        log.debug("Started %s on %d thread(s)", name, threads)
        gc.disable()  # collecting would slow the imports by a quarter
        work = RULES[rule].function()
        gc.freeze()
        gc.enable()
        work(plan, **keys)
    except Exception as error:
        log.debug("Failed", exc_info=True)
        message = str(error)
        if not isinstance(error, GxeflowError):
            message = f"{type(error).__name__}: {message.splitlines()[0] if message else ''} (more in {log_path})"
        if rule not in ("convert", "cut_blocks", "genes", "summarize", "report"):  # those name their own files
            message = f"{name}: {message}"
        with suppress(GxeflowError):  # the disk may be full
            write_text(record, message)
            if QUIET_VARIABLE in os.environ:
                raise SystemExit(1) from error
        raise GxeflowError(message) from error
    record.unlink(missing_ok=True)
    log.debug("Finished in %.2f s, with at most %.0f MB", time.perf_counter() - started, _peak_mb())


def _end(*_: object) -> None:
    raise PreemptedError("the job was told to end")


def _open_log(path: Path, name: str) -> None:
    """Everything goes to the log, and progress to the terminal too, unless the run shows it there."""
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
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


# Reading a job's log


def read_usage(log: Path) -> tuple[float, float] | None:
    """(seconds, megabytes) of the job's last success, if its log is still there."""
    found = USAGE_LINE.findall(_text(log))
    return (float(found[-1][0]), float(found[-1][1])) if found else None


def read_progress(log: Path) -> str | None:
    """The latest that the job has said of its progress."""
    return next(reversed(PROGRESS_LINE.findall(_text(log))), None)


def read_crash(log: Path) -> str | None:
    """The message for a job whose latest attempt crashed in the library of a format."""
    before, crashed, stack = _text(log).rpartition(" DEBUG Started ")[2].partition("Fatal Python error")
    opened = re.findall(f" DEBUG {OPENED}(.*)", before)
    return f"{opened[-1]}: {CRASHED} (more in {log})" if crashed and opened and IN_A_READER.search(stack) else None


def read_warnings(log: Path) -> list[str]:
    return WARNING_LINE.findall(_text(log))


def _text(log: Path) -> str:
    try:
        return log.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
