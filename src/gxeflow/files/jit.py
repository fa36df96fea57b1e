"""Compile a loop with Numba only where the work repays the half second that loading it takes."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    import numba

    try:
        return numba.njit(kernel, cache=True, nogil=True)
    except RuntimeError:  # no folder for the cache can be written
        return numba.njit(kernel, nogil=True)
