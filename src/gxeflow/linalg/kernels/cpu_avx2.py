"""Grams on processors with AVX2 but no VNNI, for which torch has no fast integer product.

One instruction multiplies 32 pairs of bytes or 16 of int16, where float32 has 8. So counts are taken as bytes, and
real values are rounded to int16. Either way a tile is packed into words of four bytes, in chunks of samples.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import Array, allocating

# The rows on each side of a step, whose sums and operands fill the registers. Their chunks fit the first cache.
NARROW, WIDE, WORDS = 6, 16, 256
COLUMNS_AT_ONCE = 16 * NARROW
OFFSET = 3  # makes one side's counts unsigned. A lane of int16 then sums WORDS pairs of products of at most 18
LARGEST_VALUE, LARGEST_NORM = 32_000, 46_300  # two rows of that norm have a product within int32
BYTES, SHORTS, INTS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
FLOATS = ir.VectorType(ir.FloatType(), INTS.count)


def _multiply_pairs(builder: Any, left: Any, right: Any, *, of_bytes: bool) -> Any:
    name, operand, result = ("ub.sw", BYTES, SHORTS) if of_bytes else ("wd", SHORTS, INTS)
    kind = ir.FunctionType(result, [operand, operand])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx2.pmadd.{name}")
    return builder.call(function, [builder.bitcast(side, operand) for side in (left, right)])


def _step(*, of_bytes: bool) -> Any:
    """Adds to `sums` [NARROW, WIDE] the products of `narrow` [WORDS, NARROW] with `wide` [WORDS, WIDE], scaled."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, narrow, wide, narrow_scales, wide_scales = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args, arguments, strict=True)
        )
        index, halves = ir.IntType(64), range(WIDE // INTS.count)

        def vector_at(start: Any, number: int, kind: Any) -> Any:
            return builder.gep(builder.bitcast(start, kind.as_pointer()), [index(number)])

        def repeated(start: Any, number: int, kind: Any) -> Any:
            first = builder.insert_element(kind(None), builder.load(builder.gep(start, [index(number)])), index(0))
            return builder.shuffle_vector(first, first, INTS(None))

        places = [(row, half) for row in range(NARROW) for half in halves]
        held = [cgutils.alloca_once_value(builder, (SHORTS if of_bytes else INTS)(None)) for _ in places]
        with cgutils.for_range(builder, index(WORDS)) as loop:
            left, right = (
                builder.gep(side, [builder.mul(loop.index, index(size))])
                for side, size in ((narrow, NARROW), (wide, WIDE))
            )
            rights = [builder.load(vector_at(right, half, INTS), align=1) for half in halves]
            for (row, half), total in zip(places, held, strict=True):
                products = _multiply_pairs(builder, repeated(left, row, INTS), rights[half], of_bytes=of_bytes)
                builder.store(builder.add(builder.load(total), products), total)
        for number, ((row, half), total) in enumerate(zip(places, held, strict=True)):
            whole = builder.load(total)
            if of_bytes:
                whole = _multiply_pairs(builder, whole, SHORTS([1] * SHORTS.count), of_bytes=False)
            scales = repeated(narrow_scales, row, FLOATS), builder.load(vector_at(wide_scales, half, FLOATS), align=1)
            scaled = builder.fmul(builder.fmul(builder.sitofp(whole, FLOATS), scales[0]), scales[1])
            target = vector_at(sums, number, FLOATS)
            builder.store(builder.fadd(builder.load(target, align=1), scaled), target, align=1)
        return context.get_dummy_value()

    def typed(_context: Any, sums: Any, narrow: Any, wide: Any, narrow_scales: Any, wide_scales: Any) -> Any:
        return types.none(sums, narrow, wide, narrow_scales, wide_scales), generate

    return intrinsic(typed)


_step_of_bytes, _step_of_shorts = _step(of_bytes=True), _step(of_bytes=False)


@allocating
def pack_counts(first: int, last: int, tile: Array, narrow: Array, wide: Array, excess: Array) -> None:
    """`narrow` and `wide` are [chunks, groups of rows, WORDS, rows]. `excess` is what the offset adds to a product."""
    values = np.empty(4 * WORDS, np.int8)
    words = values.view(np.int32)
    for chunk in range(len(narrow)):
        for row in range(first, last):
            source, total = tile[row, chunk * len(values) : (chunk + 1) * len(values)], np.int32(0)
            values[len(source) :] = 0
            for k in range(len(source)):
                values[k] = source[k]
                total += source[k]
            excess[row] += OFFSET * total
            for k in range(WORDS):
                wide[chunk, row // WIDE, k, row % WIDE] = words[k]
            for k in range(len(values)):
                values[k] += OFFSET
            for k in range(WORDS):
                narrow[chunk, row // NARROW, k, row % NARROW] = words[k]


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
def pack_values(first: int, last: int, tile: Array, narrow: Array, wide: Array, steps: Array) -> None:
    """The same for float32. `steps` [chunks, rows] receives the steps of rounding."""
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
def add_products(
    first: int, last: int, starts: Array, panel: Array, top: int, packed: tuple[Array, Array], scaling: Any
) -> None:
    """To the runs of the panel's columns that begin at `starts`. Its rows, which are the wide side, begin at `top`."""
    (narrow, wide), (steps, excess, of_bytes) = packed, scaling
    sums = np.empty((-(-len(panel) // WIDE), COLUMNS_AT_ONCE // NARROW, NARROW, WIDE), np.float32)
    for start in starts[first:last]:
        stop, sums[:] = min(start + COLUMNS_AT_ONCE, panel.shape[1]), 0
        for chunk in range(len(narrow)):
            for group in range(len(sums)):
                row = top + WIDE * group
                right, right_steps = wide[chunk, row // WIDE], steps[chunk, row:]
                for column in range(start, min(stop, row + WIDE), NARROW):
                    own, left = sums[group, (column - start) // NARROW], narrow[chunk, column // NARROW]
                    if of_bytes:
                        _step_of_bytes(own, left, right, steps[chunk, column:], right_steps)
                    else:
                        _step_of_shorts(own, left, right, steps[chunk, column:], right_steps)
        for row in range(len(panel)):
            found = sums[row // WIDE].reshape(COLUMNS_AT_ONCE, WIDE)
            for column in range(min(stop, top + row + 1) - start):
                panel[row, np.uint64(start + column)] += found[column, row % WIDE] - excess[top + row]
