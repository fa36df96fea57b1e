"""Compile a loop with Numba only where the work repays the half second that loading it takes."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def compiled(kernel: Callable[..., Any], *, any_order: bool = False) -> Callable[..., Any]:
    """With `any_order`, sums may be taken in another order, which lets the processor take several at once."""
    import numba

    options = {"nogil": True} | ({"fastmath": {"reassoc", "contract"}, "error_model": "numpy"} if any_order else {})
    try:
        return numba.njit(kernel, cache=True, **options)
    except RuntimeError:  # no folder for the cache can be written
        return numba.njit(kernel, **options)
