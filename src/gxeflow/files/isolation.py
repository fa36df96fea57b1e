"""A format's library may crash or hang on a damaged file. This turns either into an error that names the file."""

import faulthandler
import logging
import os
import pickle
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypeVar

from gxeflow.errors import InputError

Result = TypeVar("Result")

CAN_FORK = sys.platform == "linux"  # elsewhere it is not safe
CRASHED = "the library that reads it crashed, so the file is probably damaged"
FEWEST_SECONDS, SLOWEST_BYTES_PER_SECOND = 20, 10_000

is_apart = False  # whether this process exists only to read, and so may be lost


def isolated(path: Path, work: Callable[[], Result], *, keep_log: bool = True) -> Result:
    """Do the work in a forked process, and return what it returns. No other thread may be importing meanwhile."""
    if not CAN_FORK:
        return work()
    seconds = FEWEST_SECONDS + (path.stat().st_size if path.is_file() else 0) // SLOWEST_BYTES_PER_SECOND
    source, sink = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of idle threads
        child = os.fork()
    if child == 0:
        os.close(source)
        _be_the_child(work, sink, seconds)
    os.close(sink)
    try:
        with os.fdopen(source, "rb") as pipe:
            while isinstance(answer := _next_message(pipe), logging.LogRecord):
                if keep_log:
                    logging.getLogger(answer.name).handle(answer)
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitpid(child, 0)[1]
    if status or answer is None:
        raise InputError(cause_of_ending(status, seconds), file=path)
    result, error = answer
    if error is not None:
        raise error
    return result


def cause_of_ending(status: int, seconds: int = 0) -> str:
    """Say why a reading process ended, from what `waitpid` gave. `seconds` is the most that it could take in all."""
    return {
        signal.SIGXCPU.value: f"the library that reads it gave nothing in {seconds:,} s, so it is probably damaged",
        signal.SIGPROF.value: "the library that reads it hung, so the file is probably damaged",
        signal.SIGKILL.value: "the process that read it was killed, probably for lack of memory",
    }.get(-os.waitstatus_to_exitcode(status), CRASHED)


def stand_apart() -> None:
    """Make this process one that a library may end without a trace."""
    global is_apart
    is_apart = True
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)


@contextmanager
def briefly(further_seconds: float = 0) -> Iterator[None]:
    """End a process that stands apart if a library's call, which should take a moment, goes on and on.

    Only the processor's time counts, so a slow disk is not taken for a hang.
    """
    if is_apart:
        signal.setitimer(signal.ITIMER_PROF, FEWEST_SECONDS + further_seconds)
    try:
        yield
    finally:
        if is_apart:
            signal.setitimer(signal.ITIMER_PROF, 0)


def _next_message(pipe: BinaryIO) -> Any:
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):  # the child has ended
        return None


class _Messages:
    """The child's end of the pipe, as a queue for its log."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe

    def put_nowait(self, message: object) -> None:
        try:
            pickle.dump(message, self._pipe)
            self._pipe.flush()
        except BrokenPipeError:  # nobody awaits the work any more
            os._exit(1)


def _be_the_child(work: Callable[[], object], sink: int, seconds: int) -> NoReturn:
    code, result, error = 1, None, None
    try:
        stand_apart()
        most = resource.getrlimit(resource.RLIMIT_CPU)[1]
        resource.setrlimit(
            resource.RLIMIT_CPU, (seconds if most == resource.RLIM_INFINITY else min(seconds, most), most)
        )
        own, messages = logging.getLogger("gxeflow"), _Messages(os.fdopen(sink, "wb"))
        own.handlers, own.propagate = [QueueHandler(messages)], False  # type: ignore[arg-type]
        try:
            result = work()
        except Exception as raised:
            error = raised
        messages.put_nowait((result, error))
        code = 0
    finally:
        os._exit(code)
