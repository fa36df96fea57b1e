"""The Gram of rows that take three neighbouring values, by looking sums up instead of multiplying.

Four samples of a row form one of 81 patterns. A table holds each pattern's products with `LANES` other rows, as
bytes. So one vector addition stands for 128 multiplications and their sum, which on AVX2 is several times faster
than its byte products. Rows are centred to −1, 0 and 1 for this. `cpu.py` describes the loops.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import INDEX, Array, allocating, arrays_of, at, compiled

LANES, PATTERNS, SAMPLES_IN_PATTERN = 128, 81, 4
TABLES = 16  # are looked up together. They fit the second cache, and their sum fits a byte
CHUNK = TABLES * SAMPLES_IN_PATTERN
MOST_SAMPLES = np.iinfo(np.int16).max
COLUMNS_AT_ONCE = 2048  # over so many, the tables cost little to make
BYTES, SHORTS = (ir.VectorType(ir.IntType(bits), LANES) for bits in (8, 16))
CACHE_LINE = 64


@intrinsic
def _add_looked_up(_context: Any, sums: Any, tables: Any, patterns: Any) -> Any:
    """Adds to `sums` [LANES] the row of each of `tables` that its entry of `patterns` names."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, tables, patterns = (one.data for one in arrays_of(context, builder, signature, arguments))
        total = BYTES(None)
        for number in range(TABLES):
            pattern = builder.zext(builder.load(at(builder, patterns, number, BYTES.element)), INDEX)
            row = at(builder, at(builder, tables, number * PATTERNS, BYTES), pattern, BYTES)
            total = builder.add(total, builder.load(row, align=1))
        target = at(builder, sums, 0, SHORTS)
        builder.store(builder.add(builder.load(target, align=1), builder.sext(total, SHORTS)), target, align=1)
        return context.get_dummy_value()

    return types.none(sums, tables, patterns), generate


@allocating
def find_patterns(first: int, last: int, tile: Array, patterns: Array, middles: Array, totals: Array) -> None:
    """Encode a tile's rows as the patterns by which sums are looked up.

    `patterns` is [chunks, rows, TABLES]. Each row is centred on its entry of `middles`, and `totals` is its sum.
    """
    found = np.empty(tile.shape[1] // SAMPLES_IN_PATTERN, np.uint8)
    for row in range(first, last):
        values, lowest, total = tile[row], np.int8(0), np.int32(0)
        for k in range(len(values)):
            lowest, total = min(lowest, values[k]), np.int32(total + values[k])
        middles[row], totals[row] = lowest + 1, total
        for k in range(len(found)):
            found[k] = (
                27 * values[4 * k] + 9 * values[4 * k + 1] + 3 * values[4 * k + 2] + values[4 * k + 3] - 40 * lowest
            )
        for chunk in range(len(patterns)):
            for k in range(TABLES):
                patterns[chunk, row, k] = found[chunk * TABLES + k]


@compiled
def _fill_table(table: Array, patterns: Array, digits: Array) -> None:
    """Tabulate the product of every possible pattern with each of some rows.

    `table` is [PATTERNS, LANES], for rows with these `patterns`. `digits` [2, LANES] is scratch.
    """
    rest, digit = digits[0], digits[1]
    for lane in range(len(patterns)):
        rest[lane] = patterns[lane]
    table[0, :] = 0
    for size in (1, 3, 9, 27):
        for lane in range(LANES):
            third = np.int16(rest[lane]) * np.int16(43) >> 7  # which holds below 128
            digit[lane], rest[lane] = rest[lane] - 3 * third - 1, third
        for pattern in range(size):
            low, middle, high = table[pattern], table[pattern + size], table[pattern + 2 * size]
            for lane in range(LANES):
                before = low[lane]
                low[lane], middle[lane], high[lane] = before - digit[lane], before, before + digit[lane]


@compiled
def _add_chunk(sums: Array, tables: Array, patterns: Array) -> None:
    for column in range(len(patterns)):
        _add_looked_up(sums[column], tables, patterns[column])


@allocating
def add_products(part: Array, top: int, start: int, packed: tuple[Array, Array, Array]) -> None:
    """Add looked-up products to at most `LANES` rows of the Gram from `top`, in the run of columns from `start`."""
    (patterns, middles, totals), bottom, size = packed, top + len(part), TABLES * PATTERNS * LANES
    room, digits, stop = (
        np.empty(size + CACHE_LINE, np.int8),
        np.zeros((2, LANES), np.int8),
        min(start + COLUMNS_AT_ONCE, bottom),
    )
    tables = room[-np.int64(room.ctypes.data) % CACHE_LINE :][:size].reshape(TABLES, PATTERNS, LANES)
    sums = np.zeros((stop - start, LANES), np.int16)
    for chunk in patterns:
        for number in range(TABLES):
            _fill_table(tables[number], chunk[top:bottom, number], digits)
        _add_chunk(sums, tables, chunk[start:stop])
    for row in range(top, bottom):
        middle, centred_total = middles[row], totals[row] - len(patterns) * CHUNK * middles[row]
        for column in range(start, min(stop, row + 1)):
            uncentring = middle * totals[column] + centred_total * middles[column]
            part[row - top, column] += sums[column - start, row - top] + uncentring
