"""Products on processors with AVX2 but no VNNI, for which torch has no fast product of bytes.

One instruction multiplies 32 pairs of bytes, where float32 has 8. So counts meet the slices of weights as bytes. A step
multiplies one word of four bytes from each of a few rows, the narrow side, with one from each of more rows, the wide
side. `cpu.py` describes the loops.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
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
BYTES, SHORTS, INTS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
DOUBLES = ir.VectorType(ir.DoubleType(), 4)
PLACES = [(row, half) for row in range(NARROW) for half in range(WIDE // INTS.count)]


def _multiply_pairs(builder: Any, left: Any, right: Any, *, of_bytes: bool) -> Any:
    name, operand, result = ("ub.sw", BYTES, SHORTS) if of_bytes else ("wd", SHORTS, INTS)
    kind = ir.FunctionType(result, [operand, operand])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx2.pmadd.{name}")
    return builder.call(function, [builder.bitcast(side, operand) for side in (left, right)])


def _repeated(builder: Any, place: Any, kind: Any) -> Any:
    return repeated(builder, builder.load(place, align=1), kind)


def _sum_products(builder: Any, lefts: list[Any], wide: Any) -> list[Any]:
    """Emit the code that sums `WORDS_WITH_SLICES` products in int32, for each of `PLACES`."""
    held = [cgutils.alloca_once_value(builder, SHORTS(None)) for _ in PLACES]
    with cgutils.for_range_slice(builder, INDEX(0), INDEX(WORDS_WITH_SLICES), INDEX(UNROLLED)) as (word, _):
        starts = [at(builder, left, word, INTS.element) for left in lefts]
        right = builder.gep(wide, [builder.mul(word, INDEX(WIDE))])
        for ahead, ((row, half), total) in product(range(UNROLLED), zip(PLACES, held, strict=True)):
            left = _repeated(builder, at(builder, starts[row], ahead, INTS.element), INTS)
            vector = builder.load(at(builder, right, ahead * WIDE // INTS.count + half, INTS), align=1)
            found = _multiply_pairs(builder, left, vector, of_bytes=True)
            builder.store(builder.add(builder.load(total), found), total)
    ones = SHORTS([1] * SHORTS.count)
    return [_multiply_pairs(builder, builder.load(total), ones, of_bytes=False) for total in held]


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
            for number, whole in enumerate(_sum_products(builder, lefts, right)):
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
