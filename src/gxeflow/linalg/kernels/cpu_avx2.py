"""Exact Grams of counts on processors with AVX2 but no VNNI, for which torch has no fast integer product.

One instruction multiplies 32 pairs of bytes, where float32 has 8. `cpu.py` describes the loops.
Real values stay in float32: in int16 their Gram is somewhat faster, but its rounding costs a step of CG.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import Array, compiled

DOWN, ACROSS = 4, 2  # rows on each side of a step, whose sums and operands fill the registers
ROW_BYTES = 4224  # DOWN rows fit the first cache, and do not evict each other
ROWS_IN_CACHE = 64
OFFSET = 3  # makes counts unsigned. A lane of int16 then sums ROW_BYTES / 16 products of at most 36
BYTES, SHORTS, INTS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def _total(builder: Any, lanes: Any) -> Any:
    pairs = _call(builder, "x86.avx2.pmadd.wd", INTS, lanes, SHORTS([1] * SHORTS.count))
    return _call(builder, "vector.reduce.add.v8i32", INTS.element, pairs)


@intrinsic
def _dot_products(_context: Any, rows: Any, first: Any, other: Any) -> Any:
    """Of DOWN rows from `first` with ACROSS rows from `other`, one row of products after another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(rows)(context, builder, arguments[0])
        stride = cgutils.unpack_tuple(builder, array.strides)[0]

        def starts(row: Any, count: int) -> list[Any]:
            offsets = (builder.mul(builder.add(row, row.type(k)), stride) for k in range(count))
            return [cgutils.pointer_add(builder, array.data, offset, BYTES.as_pointer()) for offset in offsets]

        sides = starts(arguments[1], DOWN), starts(arguments[2], ACROSS)
        sums = [cgutils.alloca_once_value(builder, SHORTS(None)) for _ in range(DOWN * ACROSS)]
        with cgutils.for_range(builder, builder.udiv(stride, stride.type(BYTES.count))) as loop:
            lefts, rights = ([builder.load(builder.gep(at, [loop.index]), align=1) for at in side] for side in sides)
            for index, held in enumerate(sums):
                products = _call(
                    builder, "x86.avx2.pmadd.ub.sw", SHORTS, lefts[index // ACROSS], rights[index % ACROSS]
                )
                builder.store(builder.add(builder.load(held), products), held)
        totals = [_total(builder, builder.load(held)) for held in sums]
        return context.make_tuple(builder, signature.return_type, totals)

    return types.UniTuple(types.int32, DOWN * ACROSS)(rows, types.intp, types.intp), generate


@compiled
def offset_counts(first: int, last: int, out: Array, counts: Array, excess: Array) -> None:
    """`excess` is each row's part of what the offset adds to a product."""
    for row in range(first, last):
        source, target, total = counts[row], out[row], np.int32(0)
        for k in range(len(target)):
            target[k] = source[k] + OFFSET
            total += source[k]
        excess[row] = OFFSET * (total + OFFSET * len(target) / 2)


@compiled
def add_products(first: int, last: int, panel: Array, top: int, rows: Array, excess: Array) -> None:
    for left in range(0, top + last, ROWS_IN_CACHE):
        for down in range(first, last, DOWN):
            for across in range(left, min(left + ROWS_IN_CACHE, top + min(down + DOWN, last)), ACROSS):
                sums = _dot_products(rows, top + down, across)
                for i in range(DOWN):
                    for j in range(ACROSS):
                        if down + i < last and across + j < panel.shape[1]:
                            row, column = np.uint64(top + down + i), np.uint64(across + j)
                            panel[np.uint64(down + i), column] += sums[ACROSS * i + j] - excess[row] - excess[column]
