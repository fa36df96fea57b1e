"""A format's library may crash or hang on a damaged file. This turns either into an error that names the file."""

import faulthandler
import logging
import os
import pickle
import resource
import signal
import sys
import warnings
from collections.abc import Callable
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import NoReturn, TypeVar

from gxeflow.errors import InputError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

CAN_FORK = sys.platform == "linux"  # elsewhere it is not safe
OPENED = "A library reads "
CRASHED = "the library that reads it crashed, so the file is probably damaged"
FEWEST_SECONDS, SLOWEST_BYTES_PER_SECOND = 20, 10_000


def announce(path: Path) -> None:
    """Log which file is being opened, so that the log names it after a crash.

    A job is a process of its own already, and needs no further isolation.
    """
    log.debug("%s%s", OPENED, path)


def isolated(path: Path, work: Callable[[], Result], *, keep_log: bool = True) -> Result:
    """Do the work in a forked process, and return what it returns. No other thread may be importing meanwhile."""
    if not CAN_FORK:
        return work()
    seconds = FEWEST_SECONDS + (path.stat().st_size if path.is_file() else 0) // SLOWEST_BYTES_PER_SECOND
    source, sink = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of idle threads
        child = os.fork()
    if child == 0:
        _be_the_child(work, sink, seconds)
    os.close(sink)
    try:
        with os.fdopen(source, "rb") as pipe:
            answer = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        ending = -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if ending:
        causes = {
            signal.SIGXCPU.value: f"the library that reads it gave nothing in {seconds:,} s, so it is probably damaged",
            signal.SIGKILL.value: "the process that read it was killed, probably for lack of memory",
        }
        raise InputError(causes.get(ending, CRASHED), file=path)
    result, error, records = pickle.loads(answer)
    for record in records if keep_log else ():
        logging.getLogger(record.name).handle(record)
    if error is not None:
        raise error
    return result


def _be_the_child(work: Callable[[], object], sink: int, seconds: int) -> NoReturn:
    code, result, error, records = 1, None, None, SimpleQueue[logging.LogRecord]()
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        most = resource.getrlimit(resource.RLIMIT_CPU)[1]
        resource.setrlimit(
            resource.RLIMIT_CPU, (seconds if most == resource.RLIM_INFINITY else min(seconds, most), most)
        )
        own = logging.getLogger("gxeflow")
        own.handlers, own.propagate = [QueueHandler(records)], False
        try:
            result = work()
        except Exception as raised:
            error = raised
        with os.fdopen(sink, "wb") as pipe:
            pickle.dump((result, error, [records.get() for _ in range(records.qsize())]), pipe)
        code = 0
    finally:
        os._exit(code)
