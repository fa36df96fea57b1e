"""Products in int16, of which one instruction takes twice as many as of float32. They need AVX2, and use AVX-512.

Real values are rounded by chunks, each with its own step. One multiplication takes a word of two entries from each of a
few rows as they lie, the narrow side, and a word from each of more rows, the wide side. That side is packed as
[chunks, groups of rows, WORDS, GROUP]. `linalg/shorts.py` calls the loops.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import (
    INDEX,
    Array,
    allocating,
    arrays_of,
    at,
    compiled,
    fusing,
    has_avx512,
    repeated,
)

# The sums of NARROW rows with two vectors of the wide side fill the registers. Their chunks fit the first cache.
NARROW, GROUP, WORDS = 6, 16, 256
WIDE, CHUNK = 2 * GROUP, 2 * WORDS
ROWS_IN_CACHE = 16 * NARROW
LARGEST_VALUE, LARGEST_NORM = 32_000, 46_300  # two chunks of that norm have a product within int32
SQUARES_UNDERFLOW = 1e-15
WORD = ir.IntType(32)


def _sum_products(builder: Any, lefts: list[Any], rights: list[Any], n_words: Any, lanes: int) -> list[Any]:
    """Emit the code that sums products in int32, for each pair of a narrow row and a vector of wide rows."""
    ints, shorts = ir.VectorType(WORD, lanes), ir.VectorType(ir.IntType(16), 2 * lanes)
    name = "llvm.x86.avx512.pmaddw.d.512" if lanes == GROUP else "llvm.x86.avx2.pmadd.wd"
    multiply = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ints, [shorts, shorts]), name)
    held = [cgutils.alloca_once_value(builder, ints(None)) for _ in product(lefts, rights)]
    with cgutils.for_range(builder, n_words) as loop:
        narrow = (repeated(builder, builder.load(at(builder, left, loop.index, WORD), align=1), ints) for left in lefts)
        first = builder.mul(loop.index, INDEX(GROUP // lanes))
        wide = [builder.load(at(builder, right, first, shorts), align=1) for right in rights]
        for number, left in enumerate(builder.bitcast(one, shorts) for one in narrow):
            for right, total in zip(wide, held[number * len(wide) :], strict=False):
                builder.store(builder.add(builder.load(total), builder.call(multiply, [left, right])), total)
    return [builder.load(total) for total in held]


@intrinsic
def _multiply(_context: Any, sums: Any, rows: Any, wide: Any, n_words: Any, row_steps: Any, wide_steps: Any) -> Any:
    """Adds to `sums` [NARROW, WIDE] the products of the first `n_words` of some rows with two groups of `wide`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, rows, wide, n_words, row_steps, wide_steps = arrays_of(context, builder, signature, arguments)
        lanes = GROUP if has_avx512(context) else GROUP // 2
        floats, totals = (ir.VectorType(kind, lanes) for kind in (ir.FloatType(), sums.data.type.pointee))

        def row_of(array: Any, number: Any) -> Any:
            offset = builder.mul(number, cgutils.unpack_tuple(builder, array.strides)[0])
            return at(builder, array.data, offset, ir.IntType(8))

        # Past the last row, that one is read again.
        last = builder.sub(cgutils.unpack_tuple(builder, rows.shape)[0], INDEX(1))
        numbers = (builder.select(builder.icmp_signed("<", last, INDEX(k)), last, INDEX(k)) for k in range(NARROW))
        lefts = [row_of(rows, number) for number in numbers]
        for first in range(0, WIDE, 2 * lanes):
            columns = (first, first + lanes)
            rights = [at(builder, wide.data, one // GROUP * GROUP * WORDS + one % GROUP, WORD) for one in columns]
            found = _sum_products(builder, lefts, rights, n_words, lanes)
            for (row, column), whole in zip(product(range(NARROW), columns), found, strict=True):
                of_row = repeated(builder, builder.load(at(builder, row_steps.data, row, floats.element)), floats)
                of_columns = builder.load(at(builder, wide_steps.data, column // lanes, floats), align=1)
                step = builder.fmul(of_row, of_columns)
                step = step if totals == floats else builder.fpext(step, totals)
                scaled = builder.fmul(builder.sitofp(whole, totals), step)
                target = at(builder, row_of(sums, INDEX(row)), column // lanes, totals)
                builder.store(builder.fadd(builder.load(target, align=1), scaled), target, align=1)
        return context.get_dummy_value()

    return types.none(sums, rows, wide, n_words, row_steps, wide_steps), generate


@intrinsic
def _add_with_weight(_context: Any, target: Any, weight: Any, source: Any) -> Any:
    """Adds `weight` times the first WIDE of `source` to `target`. Left to itself, the compiler takes them singly."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, weight, source = arrays_of(context, builder, signature, arguments)
        floats = ir.VectorType(ir.FloatType(), WIDE)
        to, values = (at(builder, one.data, 0, floats) for one in (target, source))
        scaled = builder.fmul(builder.load(values, align=1), repeated(builder, weight, floats))
        builder.store(builder.fadd(builder.load(to, align=1), scaled), to, align=1)
        return context.get_dummy_value()

    return types.none(target, weight, source), generate


@compiled
def add_products(sums: Array, lengths: Array, rows: Array, row_steps: Array, wide: Array, wide_steps: Array) -> None:
    """Add the products of some rows with the packed ones to `sums`, which is padded to whole multiplications.

    Steps are [chunks, rows]. Only as many of a row's entries are read as its entry of `lengths` says.
    """
    for chunk in range(len(wide)):
        for column in range(0, sums.shape[1], WIDE):
            right, right_steps = wide[chunk, column // GROUP], wide_steps[chunk, column:]
            for top in range(0, len(rows), NARROW):
                n_words = 0
                for length in lengths[top : top + NARROW]:
                    n_words = max(n_words, min(WORDS, (length + 1) // 2 - chunk * WORDS))
                if n_words:
                    left, left_steps = rows[top:, chunk * CHUNK :], row_steps[chunk, top:]
                    _multiply(sums[top:, column:], left, right, n_words, left_steps, right_steps)


@compiled
def add_weighted_products(
    own: Array, sums: Array, weights: Array, below: int, rows: Array, row_steps: Array, wide: Array, wide_steps: Array
) -> None:
    """Add each chunk's products to each of `sums` with its weight, up to the diagonal. The first row is `below` it.

    `own` is room for one multiplication's sums.
    """
    for chunk in range(len(wide)):
        for column in range(0, sums.shape[2], WIDE):
            right, right_steps = wide[chunk, column // GROUP], wide_steps[chunk, column:]
            for top in range(max(0, column - below) // NARROW * NARROW, len(rows), NARROW):
                for row in range(NARROW):
                    for k in range(WIDE):
                        own[row, k] = 0
                _multiply(own, rows[top:, chunk * CHUNK :], right, WORDS, row_steps[chunk, top:], right_steps)
                for number in range(len(sums)):
                    for row in range(NARROW):
                        _add_with_weight(sums[number, top + row, column:], weights[chunk, number], own[row])


@compiled
def _step_for(largest: float, squares: float) -> float:
    norm = largest * np.sqrt(CHUNK) if largest < SQUARES_UNDERFLOW else np.sqrt(squares)
    return max(norm / LARGEST_NORM, largest / LARGEST_VALUE, 1e-30)  # in this order, a NaN is kept


@fusing
def _round_chunk(target: Array, source: Array, bits: Array) -> tuple[np.float32, np.int32]:
    """Give the step, and how far the entries that are not zero reach."""
    top, squares, length = np.int32(0), np.float32(0), np.int32(0)
    for k in range(len(source)):
        top = max(top, np.int32(bits[k] & 0x7FFFFFFF))  # floats order as their bits do, and this vectorises
        squares += source[k] * source[k]
        length = max(length, np.int32(k + 1) if bits[k] else np.int32(0))
    step = np.float32(_step_for(np.int32(top).view(np.float32), squares))
    for k in range(len(source)):
        target[k] = np.int32(np.rint(source[k] * (np.float32(1) / step)))
    for k in range(len(source), len(target)):
        target[k] = 0
    return step, length


@allocating
def round_rows(first: int, last: int, rounded: Array, values: Array, steps: Array, lengths: Array) -> None:
    for row in range(first, last):
        source, target, lengths[row] = np.ascontiguousarray(values[row]), rounded[row], 0
        bits = source.view(np.int32)
        for chunk in range(len(steps)):
            own = slice(chunk * CHUNK, (chunk + 1) * CHUNK)
            steps[chunk, row], length = _round_chunk(target[own], source[own], bits[own])
            if length:
                lengths[row] = own.start + length


@compiled
def pack_rows(first: int, last: int, by_group: Array, words: Array) -> None:
    for group in range(first, last):
        rows = words[group * GROUP : (group + 1) * GROUP]
        for chunk in range(by_group.shape[1]):
            target = by_group[group, chunk]
            for row in range(len(rows)):
                source = rows[row, chunk * WORDS : (chunk + 1) * WORDS]
                for k in range(len(source)):
                    target[k, row] = source[k]


@compiled
def _note_sizes(largest: Array, squares: Array, row: Array) -> None:
    for k in range(len(row)):
        size = abs(row[k])
        largest[k], squares[k] = size if size > largest[k] else largest[k], squares[k] + size * size


@compiled
def _round_pair(words: Array, low: Array, high: Array, inverse: Array) -> None:
    for k in range(len(low)):
        words[k] = np.int32(np.rint(low[k] * inverse[k])) & 0xFFFF | np.int32(np.rint(high[k] * inverse[k])) << 16


@allocating
def _round_columns(wide: Array, steps: Array, values: Array) -> None:
    """Round and pack a few columns of a matrix, which takes no transposing."""
    rows, sizes = np.empty((CHUNK, steps.shape[1]), np.float32), np.empty((3, steps.shape[1]), np.float32)
    largest, squares, inverse, words = sizes[0], sizes[1], sizes[2], np.empty(steps.shape[1], np.int32)
    for chunk in range(len(wide)):
        own, rows[:], sizes[:] = values[chunk * CHUNK : (chunk + 1) * CHUNK], 0, 0
        for row in range(len(own)):
            for k in range(own.shape[1]):
                rows[row, k] = own[row, k]
            _note_sizes(largest, squares, rows[row])
        for k in range(len(inverse)):
            steps[chunk, k] = _step_for(largest[k], squares[k])
            inverse[k] = 1 / steps[chunk, k]
        for word in range((len(own) + 1) // 2):
            _round_pair(words, rows[2 * word], rows[2 * word + 1], inverse)
            for group in range(wide.shape[1]):
                for k in range(GROUP):
                    wide[chunk, group, word, k] = words[group * GROUP + k]


@allocating
def multiply_columns(rows: Array, row_steps: Array, lengths: Array, groups: Array, values: Array, sums: Array) -> None:
    """Overwrite `sums` with the products of some rows and a few columns of `values`. Those stay in the cache.

    If the rows have `groups`, the products' squares are instead added to their groups' rows of `sums`.
    """
    size = len(row_steps) * sums.shape[1] * WORDS
    room = np.empty(GROUP + size, np.int32)
    first = GROUP - np.int64(room.ctypes.data) // 4 % GROUP  # a vector across two lines of the cache takes two loads
    wide = np.reshape(room[first : first + size], (len(row_steps), sums.shape[1] // GROUP, WORDS, GROUP))
    steps = np.zeros((len(row_steps), sums.shape[1]), np.float32)
    _round_columns(wide, steps, values)
    for top in range(0, len(rows), ROWS_IN_CACHE):
        some, own = slice(top, top + ROWS_IN_CACHE), np.zeros((ROWS_IN_CACHE, sums.shape[1]), np.float32)
        add_products(own, lengths[some], rows[some], row_steps[:, top:], wide, steps)
        for row in range(min(ROWS_IN_CACHE, len(rows) - top)):
            source, target = own[row], sums[groups[top + row] if len(groups) else top + row]
            for k in range(len(source)):
                target[k] = target[k] + source[k] * source[k] if len(groups) else source[k]
