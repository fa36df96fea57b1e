"""Independent pieces of work on several cores."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, lru_cache
from multiprocessing import get_context
from threading import Lock
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_PLANNING_THREADS = 8  # a plan is made on a shared login node
_INHERITED: list[Callable[[], Any]] = []  # by a forked process, so that no call need be pickled


def job_threads() -> int:
    """The number of threads that a job was given; outside a job, one unless the user has asked for more."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() else 1


def planning_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(MOST_PLANNING_THREADS, cores or 1)


@lru_cache(1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and there can be new ones only after an import."""
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit the whole process. Limits that overlap without nesting would not restore the count, unless within one."""
    return _libraries(len(sys.modules)).limit(limits=1, user_api="blas")


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Map `function` over the items on several threads, in order.

    At most `threads` results are made before they are wanted, which bounds their memory.
    """
    items = list(items)
    if min(threads, len(items)) <= 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def once(make: Callable[[], Result]) -> Callable[[], Result]:
    """Make something when it is first wanted. Any other thread that wants it meanwhile waits for it."""
    lock, made = Lock(), cache(make)

    def get() -> Result:
        with lock:
            return made()

    return get


def in_processes(calls: Sequence[Callable[[], Result]], workers: int) -> list[Result]:
    """Make calls that hold Python's lock side by side, the first in this process."""
    with begun_in_processes(calls[1:], workers) as others:
        return [*(first() for first in calls[:1]), *others]


@contextmanager
def begun_in_processes(calls: Sequence[Callable[[], Result]], workers: int) -> Iterator[Iterator[Result]]:
    """Give the calls' results in turn, as they are wanted. On leaving, the calls that are left are waited for.

    With one worker they are made in this process, as they are wherever it is not safe to fork.
    """
    with ExitStack() as stack:
        results: Iterator[Result] = (call() for call in calls)
        if calls and workers > 1 and sys.platform == "linux":
            pool = ProcessPoolExecutor(min(workers, len(calls)), get_context("fork"), _inherit, (calls,))
            results = stack.enter_context(pool).map(_call_inherited, range(len(calls)))
        yield results
        deque(results, maxlen=0)


def _inherit(calls: Sequence[Callable[[], Any]]) -> None:
    _INHERITED[:] = calls


def _call_inherited(number: int) -> Any:
    return _INHERITED[number]()


def one_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Yield the items, making each in another thread while the one before it is used. None ends them."""
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, items, None)
        while (item := ahead.result()) is not None:
            ahead = pool.submit(next, items, None)
            yield item


class Background:
    """One call at a time in another thread. A call's error is raised by the next one, or on leaving."""

    def __init__(self) -> None:
        self._pool, self._pending = ThreadPoolExecutor(1), list[Future[Any]]()

    def start(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.wait()
        self._pending.append(self._pool.submit(function, *arguments))

    def wait(self) -> None:
        while self._pending:
            self._pending.pop().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown()
        if not failure:
            self.wait()
