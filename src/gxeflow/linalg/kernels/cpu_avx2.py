"""Integer Grams for processors with AVX2 but no VNNI, for which torch has no fast integer product.

One instruction multiplies 32 pairs of bytes or 16 of int16, where float32 has 8. `cpu.py` describes the loops.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import Array, compiled

DOWN, ACROSS = 4, 2  # rows on each side of a step, whose sums and operands fill the registers
VECTOR_BYTES = 32
ROW_BYTES = 4224  # DOWN rows fit the first cache, and do not evict each other
ROWS_IN_CACHE = 64
BYTE_OFFSET = 3  # makes counts unsigned. A lane of int16 then sums ROW_BYTES / 16 products of at most 36
LARGEST_NORM = 46_000  # of a row of int16, so that by Cauchy and Schwarz every sum fits int32
LARGEST_ENTRY = 32_000


def _vector(bits: int) -> Any:
    return ir.VectorType(ir.IntType(bits), 8 * VECTOR_BYTES // bits)


def _multiply_pairs(builder: Any, left: Any, right: Any) -> Any:
    """The sums of neighbouring products, in lanes twice as wide."""
    bits = left.type.element.width
    name = "llvm.x86.avx2.pmadd." + {8: "ub.sw", 16: "wd"}[bits]
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_vector(2 * bits), [left.type] * 2), name)
    return builder.call(function, [left, right])


def _total(builder: Any, lanes: Any) -> Any:
    if lanes.type.element.width == 16:
        lanes = _multiply_pairs(builder, lanes, lanes.type([1] * lanes.type.count))
    kind = ir.FunctionType(ir.IntType(32), [lanes.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.add.v8i32"), [lanes])


@intrinsic
def _dot_products(_context: Any, rows: Any, first: Any, other: Any) -> Any:
    """Of DOWN rows from `first` with ACROSS rows from `other`, one row of products after another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, bits = context.make_array(rows)(context, builder, arguments[0]), rows.dtype.bitwidth
        stride = cgutils.unpack_tuple(builder, array.strides)[0]
        starts = [
            [
                cgutils.pointer_add(builder, array.data, builder.mul(builder.add(row, row.type(k)), stride))
                for k in range(n)
            ]
            for row, n in zip(arguments[1:], (DOWN, ACROSS), strict=True)
        ]
        sums = [cgutils.alloca_once_value(builder, _vector(2 * bits)(None)) for _ in range(DOWN * ACROSS)]
        with cgutils.for_range(builder, builder.udiv(stride, stride.type(VECTOR_BYTES))) as loop:

            def load(start: Any) -> Any:
                return builder.load(
                    builder.gep(builder.bitcast(start, _vector(bits).as_pointer()), [loop.index]), align=1
                )

            rights = list(map(load, starts[1]))
            for i, left in enumerate(map(load, starts[0])):
                for right, held in zip(rights, sums[ACROSS * i :], strict=False):
                    builder.store(builder.add(builder.load(held), _multiply_pairs(builder, left, right)), held)
        return context.make_tuple(
            builder, signature.return_type, [_total(builder, builder.load(held)) for held in sums]
        )

    return types.UniTuple(types.int32, DOWN * ACROSS)(rows, types.intp, types.intp), generate


@compiled
def offset_counts(first: int, last: int, out: Array, counts: Array, offsets: Array) -> None:
    for row in range(first, last):
        source, target, total = counts[row], out[row], np.int32(0)
        for k in range(len(target)):
            target[k] = source[k] + BYTE_OFFSET
            total += source[k]
        offsets[row] = BYTE_OFFSET * (total + BYTE_OFFSET * len(target) / 2)


@compiled
def round_to_int16(first: int, last: int, out: Array, values: Array, steps: Array) -> None:
    for row in range(first, last):
        source, target = values[row], out[row]
        inverse = np.float32(1 / steps[row] if steps[row] else 0)
        for k in range(len(target)):
            target[k] = np.int32(np.rint(source[k] * inverse))


@compiled
def add_products(first: int, last: int, panel: Array, top: int, rows: Array, steps: Array, offsets: Array) -> None:
    for left in range(0, top + last, ROWS_IN_CACHE):
        for down in range(first, last, DOWN):
            for across in range(left, min(left + ROWS_IN_CACHE, top + min(down + DOWN, last)), ACROSS):
                sums = _dot_products(rows, top + down, across)
                for i in range(DOWN):
                    for j in range(ACROSS):
                        if down + i < last and across + j < panel.shape[1]:
                            row, column = np.uint64(top + down + i), np.uint64(across + j)
                            product = sums[ACROSS * i + j] - offsets[row] - offsets[column]
                            panel[np.uint64(down + i), column] += product * steps[row] * steps[column]
