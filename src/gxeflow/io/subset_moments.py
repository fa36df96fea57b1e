"""Moments of a store's variants over some of its samples."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gxeflow.io.moments import Moments
from gxeflow.io.packed import count_calls, pack_codes, packed_width
from gxeflow.io.store import Store

RUN_BYTES = 1 << 21
COMPILE_FROM_BYTES = 1 << 29  # below this, NumPy finishes before Numba has loaded


def moments_of_rows(store: Store, rows: NDArray[np.int64]) -> Moments:
    """Each variant's moments over the samples `rows`, which are distinct and may be in any order."""
    is_chosen = np.zeros(store.n_samples, dtype=bool)
    is_chosen[rows[(rows >= 0) & (rows < store.n_samples)]] = True
    if np.count_nonzero(is_chosen) != len(rows):
        raise ValueError(f"rows must be distinct, and among the {store.n_samples} samples of {store.path}")
    if is_chosen.all():
        return store.moments
    if store.hard_calls:
        return Moments.of_counts(_count_chosen(store, is_chosen), len(rows))
    runs = _runs(store, store.n_samples * store.value_bytes)
    return Moments.concatenate([Moments.of_values(store.read_values(*run).compress(is_chosen, axis=1)) for run in runs])


def _count_chosen(store: Store, is_chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Masked samples get the zero bits of padding, which `count_calls` does not count."""
    mask = pack_codes(is_chosen[None].astype(np.uint8) * np.uint8(3))
    width, n_chosen = packed_width(store.n_samples), int(np.count_nonzero(is_chosen))
    use_numba = width * store.n_variants >= COMPILE_FROM_BYTES
    counts = np.empty((store.n_variants, 3), dtype=np.int64)
    for start, stop in _runs(store, width):
        packed = store.read_packed(start, stop)
        packed &= mask
        counts[start:stop] = count_calls(packed, n_chosen, use_numba=use_numba)
    return counts


def _runs(store: Store, variant_bytes: int) -> Iterator[tuple[int, int]]:
    step = max(1, RUN_BYTES // variant_bytes)
    return ((start, min(start + step, store.n_variants)) for start in range(0, store.n_variants, step))
