"""Products on processors with AVX2 but no VNNI, for which torch has no fast integer product.

One instruction multiplies 32 pairs of bytes or 16 of int16, where float32 has 8. So counts meet the slices of
weights as bytes, and the real values of a Gram are rounded to int16. A step multiplies one word of four bytes from
each of a few rows, the narrow side, with one from each of more rows, the wide side. `cpu.py` describes the loops.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import INDEX, Array, allocating, arrays_of, at, compiled, repeated

# The rows on each side of a step, whose sums and operands fill the registers. Their chunks fit the first cache.
NARROW, WIDE, WORDS = 6, 16, 256
COLUMNS_AT_ONCE = 16 * NARROW
UNROLLED = 2  # any further, and the compiler runs out of registers
OFFSET = 3  # makes the counts unsigned
WORDS_WITH_SLICES = 16  # a lane of int16 holds so many pairs of products of 7 and 128
WIDE_DOUBLES = WIDE // 2
LARGEST_VALUE, LARGEST_NORM = 32_000, 46_300  # two rows of that norm have a product within int32
BYTES, SHORTS, INTS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
FLOATS = ir.VectorType(ir.FloatType(), INTS.count)
DOUBLES = ir.VectorType(ir.DoubleType(), 4)
PLACES = [(row, half) for row in range(NARROW) for half in range(WIDE // INTS.count)]


def _multiply_pairs(builder: Any, left: Any, right: Any, *, of_bytes: bool) -> Any:
    name, operand, result = ("ub.sw", BYTES, SHORTS) if of_bytes else ("wd", SHORTS, INTS)
    kind = ir.FunctionType(result, [operand, operand])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx2.pmadd.{name}")
    return builder.call(function, [builder.bitcast(side, operand) for side in (left, right)])


def _repeated(builder: Any, place: Any, kind: Any) -> Any:
    return repeated(builder, builder.load(place, align=1), kind)


def _sum_products(
    builder: Any, lefts: list[Any], left_step: int, wide: Any, n_words: int, *, of_bytes: bool
) -> list[Any]:
    """Emit the code that sums products in int32, for each of `PLACES`.

    Each narrow row begins at one of `lefts`, with its words `left_step` apart.
    """
    held = [cgutils.alloca_once_value(builder, (SHORTS if of_bytes else INTS)(None)) for _ in PLACES]
    with cgutils.for_range_slice(builder, INDEX(0), INDEX(n_words), INDEX(UNROLLED)) as (word, _):
        starts = [at(builder, left, builder.mul(word, INDEX(left_step)), INTS.element) for left in lefts]
        right = builder.gep(wide, [builder.mul(word, INDEX(WIDE))])
        for ahead, ((row, half), total) in product(range(UNROLLED), zip(PLACES, held, strict=True)):
            left = _repeated(builder, at(builder, starts[row], ahead * left_step, INTS.element), INTS)
            vector = builder.load(at(builder, right, ahead * WIDE // INTS.count + half, INTS), align=1)
            builder.store(
                builder.add(builder.load(total), _multiply_pairs(builder, left, vector, of_bytes=of_bytes)), total
            )
    totals, ones = [builder.load(total) for total in held], SHORTS([1] * SHORTS.count)
    return [_multiply_pairs(builder, total, ones, of_bytes=False) for total in totals] if of_bytes else totals


@intrinsic
def _step(_context: Any, sums: Any, narrow: Any, wide: Any, narrow_scales: Any, wide_scales: Any) -> Any:
    """Adds to `sums` [NARROW, WIDE] the products of `narrow` [WORDS, NARROW] with `wide` [WORDS, WIDE], scaled."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, narrow, wide, of_narrow, of_wide = (one.data for one in arrays_of(context, builder, signature, arguments))
        lefts = [at(builder, narrow, row, INTS.element) for row in range(NARROW)]
        for number, whole in enumerate(_sum_products(builder, lefts, NARROW, wide, WORDS, of_bytes=False)):
            (row, half), target = PLACES[number], at(builder, sums, number, FLOATS)
            row_scale = _repeated(builder, at(builder, of_narrow, row, FLOATS.element), FLOATS)
            scaled = builder.fmul(builder.sitofp(whole, FLOATS), row_scale)
            scaled = builder.fmul(scaled, builder.load(at(builder, of_wide, half, FLOATS), align=1))
            builder.store(builder.fadd(builder.load(target, align=1), scaled), target, align=1)
        return context.get_dummy_value()

    return types.none(sums, narrow, wide, narrow_scales, wide_scales), generate


@intrinsic
def _step_with_slices(_context: Any, sums: Any, counts: Any, wide: Any) -> Any:
    """Adds to the int32 `sums` the products of NARROW rows of `counts`, as they lie, with all the words of `wide`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, counts, wide = arrays_of(context, builder, signature, arguments)
        stride, n_words = (cgutils.unpack_tuple(builder, one)[0] for one in (counts.strides, wide.shape))
        rows = [builder.gep(counts.data, [builder.mul(stride, INDEX(row))]) for row in range(NARROW)]
        with cgutils.for_range_slice(builder, INDEX(0), n_words, INDEX(WORDS_WITH_SLICES)) as (word, _):
            lefts = [at(builder, row, word, INTS.element) for row in rows]
            right = builder.gep(wide.data, [builder.mul(word, INDEX(WIDE))])
            for number, whole in enumerate(_sum_products(builder, lefts, 1, right, WORDS_WITH_SLICES, of_bytes=True)):
                target = at(builder, sums.data, number, INTS)
                builder.store(builder.add(builder.load(target, align=1), whole), target, align=1)
        return context.get_dummy_value()

    return types.none(sums, counts, wide), generate


@intrinsic
def _step_of_doubles(_context: Any, sums: Any, narrow: Any, wide: Any) -> Any:
    """Adds to `sums` [NARROW, WIDE_DOUBLES] the product of `narrow`, as it lies, with `wide` [k, WIDE_DOUBLES]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, narrow, wide = arrays_of(context, builder, signature, arguments)
        down, across = (builder.ashr(one, INDEX(3)) for one in cgutils.unpack_tuple(builder, narrow.strides))
        targets = [at(builder, sums.data, number, DOUBLES) for number in range(len(PLACES))]
        held = [cgutils.alloca_once_value(builder, builder.load(target, align=1)) for target in targets]
        fma = cgutils.get_or_insert_function(builder.module, ir.FunctionType(DOUBLES, [DOUBLES] * 3), "llvm.fma.v4f64")
        with cgutils.for_range(builder, cgutils.unpack_tuple(builder, wide.shape)[0]) as loop:
            lefts = builder.gep(narrow.data, [builder.mul(loop.index, across)])
            right = builder.gep(wide.data, [builder.mul(loop.index, INDEX(WIDE_DOUBLES))])
            for (row, half), total in zip(PLACES, held, strict=True):
                left = _repeated(builder, builder.gep(lefts, [builder.mul(down, INDEX(row))]), DOUBLES)
                vector = builder.load(at(builder, right, half, DOUBLES), align=1)
                builder.store(builder.call(fma, [left, vector, builder.load(total)]), total)
        for target, total in zip(targets, held, strict=True):
            builder.store(builder.load(total), target, align=1)
        return context.get_dummy_value()

    return types.none(sums, narrow, wide), generate


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
def pack_values(first: int, last: int, tile: Array, narrow: Array, wide: Array, steps: Array) -> None:
    """Round a tile's rows to int16, and pack them into `narrow` and `wide`.

    Those are [chunks, groups of rows, WORDS, rows]. `steps` [chunks, rows] gets the step of each rounding.
    """
    values, largest = np.empty(2 * WORDS, np.int16), np.empty(1, np.int32)
    words, size = values.view(np.int32), largest.view(np.float32)
    for chunk in range(len(narrow)):
        for row in range(first, last):
            source = tile[row, chunk * len(values) : (chunk + 1) * len(values)]
            bits, top, squares = source.view(np.int32), np.int32(0), np.float32(0)
            for k in range(len(source)):
                top = max(top, np.int32(bits[k] & 0x7FFFFFFF))  # floats order as their bits do, and this vectorises
                squares += source[k] * source[k]
            largest[0] = top
            steps[chunk, row] = max(size[0] / LARGEST_VALUE, np.sqrt(squares) / LARGEST_NORM)
            inverse = np.float32(1 / steps[chunk, row] if top else 0)
            values[len(source) :] = 0
            for k in range(len(source)):
                values[k] = np.int32(np.rint(source[k] * inverse))
            for k in range(WORDS):
                wide[chunk, row // WIDE, k, row % WIDE] = narrow[chunk, row // NARROW, k, row % NARROW] = words[k]


@allocating
def add_products(panel: Array, top: int, start: int, packed: tuple[Array, Array], steps: Array) -> None:
    """Add the packed rows' products to the run of the panel's columns that begins at `start`.

    The panel's rows, which are the wide side, begin at `top`.
    """
    (narrow, wide), stop = packed, min(start + COLUMNS_AT_ONCE, panel.shape[1])
    sums = np.zeros((-(-len(panel) // WIDE), COLUMNS_AT_ONCE // NARROW, NARROW, WIDE), np.float32)
    for chunk in range(len(narrow)):
        for group in range(len(sums)):
            row = top + WIDE * group
            right, right_steps = wide[chunk, row // WIDE], steps[chunk, row:]
            for column in range(start, min(stop, row + WIDE), NARROW):
                own, left = sums[group, (column - start) // NARROW], narrow[chunk, column // NARROW]
                _step(own, left, right, steps[chunk, column:], right_steps)
    for row in range(len(panel)):
        found = sums[row // WIDE].reshape(COLUMNS_AT_ONCE, WIDE)
        for column in range(min(stop, top + row + 1) - start):
            panel[row, np.uint64(start + column)] += found[column, row % WIDE]


@allocating
def multiply_slices(first: int, last: int, total: Array, tile: Array, wide: Array, word: int) -> None:
    """Add the products of a tile's rows with the packed slices to `total`.

    `wide` is [groups, words, WIDE], and the tile begins at its `word`.
    """
    sums = np.empty((len(wide), COLUMNS_AT_ONCE // NARROW, NARROW, WIDE), np.int32)
    for top in range(first, last, COLUMNS_AT_ONCE):
        bottom, sums[:] = min(top + COLUMNS_AT_ONCE, last), 0
        for start in range(0, tile.shape[1] // 4, WORDS):
            for group in range(len(wide)):
                right = wide[group, word + start : word + min(start + WORDS, tile.shape[1] // 4)]
                for row in range(top, bottom, NARROW):
                    # The last step moves back, so as not to read past the tile.
                    counts = tile[min(row, len(tile) - NARROW) :, 4 * start :]
                    _step_with_slices(sums[group, (row - top) // NARROW], counts, right)
        for row in range(top, bottom):
            step, place = divmod(row - top, NARROW)
            place += max(0, row - place - (len(tile) - NARROW))
            for group in range(len(wide)):
                for k in range(WIDE):
                    total[row, group * WIDE + k] += sums[group, step, place, k]


@compiled
def multiply_doubles(first: int, last: int, sums: Array, matrix: Array, wide: Array, run: int) -> None:
    """Add the products of the matrix's rows with `wide` to `sums`, in float64.

    `sums` is [steps, groups, NARROW, WIDE_DOUBLES], and `wide` [groups, the matrix's columns, WIDE_DOUBLES].
    """
    for start in range(0, matrix.shape[1], run):
        for step in range(first, last):
            narrow = matrix[step * NARROW :, start:]
            for group in range(len(wide)):
                _step_of_doubles(sums[step, group], narrow, wide[group, start : start + run])
