"""What surrounds every job: its log, its threads, and the record of a failure."""

import gc
import importlib
import logging
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gxeflow.errors import GxeflowError, PreemptedError
from gxeflow.io.atomic import write_text
from gxeflow.planning.plan import Plan
from gxeflow.stages import STAGE_MODULES
from gxeflow.stages.failures import describe_job
from gxeflow.stages.usage import usage_line

log = logging.getLogger("gxeflow")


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
        stage = getattr(importlib.import_module(f"gxeflow.stages.{STAGE_MODULES[rule]}"), rule)
        gc.freeze()
        gc.enable()
        stage(plan, **keys)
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
