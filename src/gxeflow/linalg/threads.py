"""Threads that are started once, since starting them can take longer than their work."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def shared_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)
