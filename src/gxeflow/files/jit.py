"""Compile a loop with Numba only where the work repays the half second that loading it takes."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def compiled(
    kernel: Callable[..., Any], *, any_order: bool = False, calling: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Compile `kernel` with Numba.

    With `any_order`, sums may be taken in another order, which lets the processor take several at once. `calling` is a
    function that the kernel calls, and that is compiled with it.
    """
    import numba.extending

    options = {"nogil": True} | ({"fastmath": {"reassoc", "contract"}, "error_model": "numpy"} if any_order else {})
    if calling:
        numba.extending.register_jitable(**options)(calling)
    return numba.njit(kernel, cache=True, **options)
