"""Ranks of level × factor without a sort; `ranks.py` explains the method."""

from typing import Any

import numpy as np
from numba import njit

from gxeflow.linalg.kernels.cpu_loops import Array, allocating, compiled, popcount
from gxeflow.linalg.kernels.packing import COUNT_BITS, COUNT_MASK, LOW_BITS

Search = tuple[Array, Array, Array, float, float]
inlined = njit(inline="always", error_model="numpy")
EVERY_SAMPLE = np.array([0, LOW_BITS, ~LOW_BITS, -1])  # each code, repeated across a word


@inlined
def _count_before(words: Array, before: Array, code: int, position: Any) -> Any:
    """How many of the samples before `position` have this code."""
    word = np.uint32(position >> 5)
    differs = words[word] ^ EVERY_SAMPLE[code]
    matches = ~(differs | differs >> 1) & LOW_BITS & ((1 << (2 * (position & 31))) - 1)
    counts = before[word]
    if code == 0:
        others = (counts & COUNT_MASK) + (counts >> COUNT_BITS & COUNT_MASK) + (counts >> 2 * COUNT_BITS)
        return (position & ~31) - others + popcount(matches)
    return (counts >> COUNT_BITS * (code - 1) & COUNT_MASK) + popcount(matches)


@compiled
def _bisect(values: Array, level: float, product: float, guess: int) -> tuple[int, int]:
    """The first values whose products with `level` reach and pass `product`."""
    low, high, reach = guess - 1, guess, 1
    while values[low] * level >= product:
        low, high, reach = max(low - reach, 0), low, 2 * reach
    while values[high] * level < product:
        low, high, reach = high, min(high + reach, len(values) - 1), 2 * reach
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if values[middle] * level < product else (low, middle)
    past = high
    while values[past] * level == product:
        past += 1
    return high, past


@compiled
def _add_run(
    ranks: Array, products: Array, words: Array, before: Array, code: int, level: float, search: Search
) -> None:
    """Add twice the number of this code's products below each of `products`, and once those equal to it."""
    values, starts, grid, origin, cells_per_unit = search
    members = _count_before(words, before, code, np.int64(starts[-1]))
    if members == 0:
        return
    if level == 0:
        for k in range(len(products)):
            ranks[k] += members * (np.int64(products[k] > 0) + np.int64(products[k] >= 0))
        return
    sign, size = (1, level) if level > 0 else (-1, -level)
    base = 0 if level > 0 else 2 * members
    slope, offset, top = cells_per_unit / size, origin * cells_per_unit, float(len(grid) - 1)
    for k in range(len(products)):
        product = sign * products[k]
        low = np.int64(grid[np.uint32(min(max(product * slope - offset, 0.0), top))])
        low += values[np.uint32(low)] * size < product
        if values[np.uint32(low - 1)] * size < product < values[np.uint32(low)] * size:
            below = 2 * _count_before(words, before, code, np.int64(starts[np.uint32(low)]))
        else:
            low, high = _bisect(values, size, product, low)
            below = _count_before(words, before, code, np.int64(starts[low]))
            below += _count_before(words, before, code, np.int64(starts[high]))
        ranks[k] += base + sign * below


@compiled
def _add_own_run(
    ranks: Array, places: Array, words: Array, before: Array, code: int, level: float, search: Search
) -> None:
    """`_add_run` for the run's own members, whose places among the values need no search."""
    values, starts = search[0], search[1]
    sign, size = (1, level) if level > 0 else (-1, -level)
    base = 0 if level > 0 else 2 * _count_before(words, before, code, np.int64(starts[-1]))
    for k in range(len(places)):
        low = np.int64(places[k])
        high, product = low + 1, values[np.uint32(low)] * size
        if values[np.uint32(low - 1)] * size == product or values[np.uint32(high)] * size == product:
            low, high = _bisect(values, size, product, low)
        start, stop = np.int64(starts[np.uint32(low)]), np.int64(starts[np.uint32(high)])
        below = _count_before(words, before, code, start)
        below += below + 1 if stop - start == 1 else _count_before(words, before, code, stop)
        ranks[k] += base + sign * below


@compiled
def _rank_column(
    target: Array,
    codes: Array,
    counts: Array,
    levels: Array,
    own: Array,
    search: Search,
    table: Array,
    start: int,
    scratch: tuple[Array, Array, Array, Array],
) -> None:
    (chosen, places, products, ranks), values = scratch, search[0]
    # Taking one code at a time keeps every branch in the loops predictable.
    for mine in range(4):
        size, level = 0, levels[mine]
        for first in range(0, len(own), 32):
            differs = codes[(start + first) >> 5] ^ EVERY_SAMPLE[mine]
            matches = ~(differs | differs >> 1) & LOW_BITS
            while matches:
                chosen[size] = first + (popcount(~matches & (matches - 1)) >> 1)
                size += chosen[size] < len(own)
                matches &= matches - 1
        for k in range(size):
            places[k] = own[chosen[k]]
            products[k], ranks[k] = level * values[places[k]], 1
        for other in range(4 if size else 0):
            if other == mine and level != 0:
                _add_own_run(ranks, places[:size], codes, counts, mine, level, search)
            else:
                _add_run(ranks, products[:size], codes, counts, other, levels[other], search)
        for k in range(size):
            target[chosen[k]] = table[np.uint32(ranks[k])]


@allocating
def rank_products(
    first: int,
    last: int,
    out: Array,
    words: Array,
    before: Array,
    levels: Array,
    index: Array,
    search: Search,
    table: Array,
    start: int,
    stop: int,
) -> None:
    room, own = stop - start + 1, index[start:stop]
    scratch = np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room), np.empty(room, np.int64)
    for row in range(first, last):
        _rank_column(out[row], words[row], before[row], levels[row], own, search, table, start, scratch)
