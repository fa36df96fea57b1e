"""Sharing work on the CPU among the threads that torch was given."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from gxeflow.arrays import spans
from gxeflow.linalg.hardware import shared_pool
from gxeflow.threads import one_ahead

SMALLEST_SHARED_WORK, SMALLEST_TASK, TASKS_FOR_A_THREAD = 1 << 16, 1 << 20, 8
STREAMS_ON_A_CARD = 3
URGENT = -1  # the priority of a stream whose steps are short

Item = TypeVar("Item")


def run_tasks(tasks: Sequence[Callable[[], None]], threads: int = 0) -> None:
    """Run the tasks on so many threads, or else on torch's number of them.

    Each thread takes the next task as it comes free, since cores that other users share differ in speed.
    """
    threads, waiting = threads or torch.get_num_threads(), iter(tasks)

    def work() -> None:
        for task in waiting:
            task()

    helpers = [shared_pool(threads - 1).submit(work) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        work()
    finally:
        deque(waiting, maxlen=0)  # after an interruption, the others must not go on
    for helper in helpers:
        if not helper.cancel():  # one that has not begun may be waiting for this very thread
            helper.result()


def by_rows(loop: Callable[..., None], out: Tensor, *arguments: Any, work: int = 0) -> Tensor:
    """Share out the rows of `out` for a compiled loop, which takes the first and the last of them and then arrays."""
    arrays = [item.numpy() if isinstance(item, Tensor) else item for item in (out, *arguments)]
    threads, rows, work = torch.get_num_threads(), len(out), work or out.numel()
    if min(threads, rows) <= 1 or work < SMALLEST_SHARED_WORK:
        loop(0, rows, *arrays)
        return out
    n_tasks = max(threads, min(TASKS_FOR_A_THREAD * threads, work // SMALLEST_TASK))
    run_tasks([partial(loop, part.start, part.stop, *arrays) for part in spans(rows, -(-rows // n_tasks))])
    return out


def count_apart(n_tasks: int, device: torch.device) -> int:
    """Count the tasks that `run_apart` runs at once. It takes them in turn if they would leave most threads idle."""
    threads = torch.get_num_threads()
    if device.type == "cuda":
        return min(n_tasks, STREAMS_ON_A_CARD)
    return min(n_tasks, threads) if 2 * n_tasks > threads else 1


def run_apart(tasks: Sequence[Callable[[], None]], device: torch.device, at_most: float = math.inf) -> None:
    """Run tasks of many small steps, each on one thread, since waking others for a step costs more than it saves.

    On a card each thread has its own stream, so that one's long steps fill the gaps between another's short ones.
    """
    threads, count = torch.get_num_threads(), int(min(at_most, count_apart(len(tasks), device)))

    def alone(task: Callable[[], None]) -> None:
        torch.get_num_threads()  # a new thread's first call takes the count that any thread set last
        torch.set_num_threads(1)
        try:
            task()
        finally:
            torch.set_num_threads(threads)

    def in_a_stream(task: Callable[[], None]) -> None:
        with torch.cuda.stream(stream := _stream_of(threading.get_ident(), device)):
            task()
        stream.synchronize()

    if count <= 1:
        for task in tasks:
            task()
    elif device.type == "cuda":
        _load_solvers(device)
        torch.cuda.current_stream(device).synchronize()
        run_tasks([partial(in_a_stream, task) for task in tasks], count)
    else:
        run_tasks([partial(alone, task) for task in tasks])


@contextmanager
def made_ahead(items: Iterator[Item], device: torch.device, *, if_so: bool) -> Iterator[Iterator[Item]]:
    """On a card, make each item while the one before it is used, so that each fills the other's gaps.

    The making should have the long steps, since the user's steps go first.
    """
    if not (if_so and device.type == "cuda"):
        yield items
        return

    def finished(own: Iterator[Item]) -> Iterator[Item]:
        """An item passes between two streams, and so waits for its maker's steps, and is freed after its user's."""
        for item in own:
            torch.cuda.current_stream(device).synchronize()
            yield item
            torch.cuda.current_stream(device).synchronize()

    _load_solvers(device)
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.stream(torch.cuda.Stream(device, URGENT)), closing(one_ahead(finished(items))) as ahead:
            yield finished(ahead)
    finally:
        torch.cuda.synchronize(device)


@cache
def _load_solvers(device: torch.device) -> None:
    """torch loads them on first use, and fails if two threads do that at once."""
    torch.linalg.cholesky_ex(torch.ones((1, 1), device=device))


@cache
def _stream_of(thread: int, device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, URGENT)
