"""What surrounds every job: its log, its threads, the time and memory that it took, and the record of a failure."""

import gc
import logging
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
from gxeflow.pipeline.output_folder import describe_job
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import RULES

log = logging.getLogger("gxeflow")


_LINE = re.compile(r"Finished in ([\d.]+) s, with at most (\d+) MB")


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
        if rule not in ("convert", "cut_blocks", "summarize", "report"):  # those name their own files
            message = f"{name}: {message}"
        with suppress(GxeflowError):  # the disk may be full
            write_text(record, message)
        raise GxeflowError(message) from error
    record.unlink(missing_ok=True)
    log.debug("%s", usage_line(time.perf_counter() - started))


def _end(*_: object) -> None:
    raise PreemptedError("the job was told to end")


def _open_log(path: Path, name: str) -> None:
    """Everything goes to the log, and progress to the terminal too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    to_file, to_terminal = logging.FileHandler(path, encoding="utf-8"), logging.StreamHandler()
    to_file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    to_terminal.setFormatter(logging.Formatter("[%(job)s] %(message)s", defaults={"job": name}))
    to_terminal.setLevel(logging.INFO)
    logging.raiseExceptions = False
    log.handlers, log.propagate = [to_file, to_terminal], False
    log.setLevel(logging.DEBUG)


def usage_line(seconds: float) -> str:
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"Finished in {seconds:.2f} s, with at most {peak_mb:.0f} MB"


def read_usage(log: Path) -> tuple[float, float] | None:
    """(seconds, megabytes) of the job's last success, if its log is still there."""
    found = _LINE.findall(log.read_text(encoding="utf-8", errors="replace")) if log.exists() else []
    return (float(found[-1][0]), float(found[-1][1])) if found else None
