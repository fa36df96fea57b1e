"""Processes in which a library decodes a file while an analysis streams it, so that a crash or a hang is an error.

Forking is not safe while an analysis has threads at work. One fresh process is therefore started, which forks a worker
for each thread that reads. Values come back in shared memory, so they are not copied.
"""

import math
import mmap
import os
import signal
import socket
import sys
import weakref
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Lock
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gxeflow.errors import InputError
from gxeflow.files import isolation

Argument = TypeVar("Argument")
Step = TypeVar("Step")

_STEP, _END, _ERROR, _LOST = range(4)
_idle: list["_Worker"] = []
_lock = Lock()


def in_worker(
    path: Path,
    method: Callable[[Argument, NDArray[Any]], Iterator[Step]],
    argument: Argument,
    shape: tuple[int, ...] = (0,),
    dtype: DTypeLike = np.uint8,
) -> Iterator[tuple[Step, NDArray[Any]]]:
    """Yield each step of `method(argument, buffer)` with that buffer, which holds until the next step is asked for.

    The method's object, which reads `path`, is sent to a worker once, and must not change afterwards.
    """
    if isolation.is_apart or not isolation.CAN_FORK:
        buffer = np.empty(shape, dtype)
        yield from ((step, buffer) for step in method(argument, buffer))
        return
    owner = method.__self__  # type: ignore[attr-defined]
    with _lock:
        _idle.sort(key=lambda worker: worker.owner is owner)
        worker = _idle.pop() if _idle else _Worker(type(owner).__module__)
    buffer = worker.memory.array(shape, dtype)
    kind, value = worker.ask(
        (Path.cwd(), None if worker.owner is owner else owner, method.__name__, argument, shape, dtype)
    )
    worker.owner = owner
    while kind == _STEP:
        yield value, buffer
        kind, value = worker.ask(None)
    if kind == _LOST:
        raise InputError(value, file=path)
    if kind == _ERROR:
        raise value  # the worker is not used again, as a library's state is doubtful after a fault
    with _lock:
        _idle.append(worker)


class _SharedMemory:
    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._mapped = descriptor, mmap.mmap(-1, 1)
        weakref.finalize(self, os.close, descriptor)

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        if (size := math.prod(shape) * np.dtype(dtype).itemsize + 1) > len(self._mapped):
            os.ftruncate(self.descriptor, size)
            self._mapped = mmap.mmap(self.descriptor, size)
        return np.ndarray(shape, dtype, self._mapped)


class _Worker:
    """The analysis's end of a worker, which ends when this is dropped."""

    def __init__(self, module: str) -> None:
        self.owner: object = None
        self.memory, (own, theirs) = _SharedMemory(os.memfd_create("gxeflow")), socket.socketpair()
        with theirs:
            socket.send_fds(_parent_of_workers(), [module.encode()], [theirs.fileno(), self.memory.descriptor])
        self._connection = Connection(own.detach())

    def ask(self, request: object) -> tuple[int, Any]:
        try:
            self._connection.send(request)
            return self._connection.recv()
        except (EOFError, ConnectionError):
            return _LOST, isolation.CRASHED


@cache
def _parent_of_workers() -> socket.socket:
    own, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    silenced = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
    with theirs:
        actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), *silenced]
        # In a session of its own, Ctrl-C reaches only the analysis.
        os.posix_spawn(
            sys.executable, [sys.executable, "-P", "-m", __name__], environment, file_actions=actions, setsid=True
        )
    return own


def _forget_workers() -> None:
    """Give a forked process, such as one of `multiprocessing`, workers of its own."""
    global _lock
    _lock = Lock()
    _idle.clear()


os.register_at_fork(after_in_child=_forget_workers)


def _fork_workers() -> None:
    """Fork a worker for each request, until the analysis's process ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while (request := socket.recv_fds(requests, 1024, 2))[0]:
        module, descriptors, *_ = request
        import_module(module.decode())
        if os.fork() == 0:
            _watch_a_worker(Connection(descriptors[0]), _SharedMemory(descriptors[1]))
        for descriptor in descriptors:
            os.close(descriptor)


def _watch_a_worker(connection: Connection, memory: _SharedMemory) -> NoReturn:
    """Start the worker as a child, since only a parent learns how a process ended."""
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if child := os.fork():
            connection.send((_LOST, isolation.cause_of_ending(os.waitpid(child, 0)[1])))
        else:
            _work(connection, memory)
    finally:
        os._exit(0)


def _work(connection: Connection, memory: _SharedMemory) -> NoReturn:
    isolation.stand_apart()
    owner = None
    while True:
        folder, sent, name, argument, shape, dtype = connection.recv()
        owner = sent or owner
        try:
            os.chdir(folder)
            for step in getattr(owner, name)(argument, memory.array(shape, dtype)):
                connection.send((_STEP, step))
                connection.recv()
        except Exception as error:
            connection.send((_ERROR, error))
        else:
            connection.send((_END, None))


if __name__ == "__main__":
    _fork_workers()
