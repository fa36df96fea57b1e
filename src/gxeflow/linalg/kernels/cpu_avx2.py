"""Products of a few rows with a matrix in float64, on processors with AVX2.

A step multiplies one entry from each of a few columns of the matrix, the narrow side, with one from each of the rows,
the wide side. `cpu.py` describes the loop.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import INDEX, Array, arrays_of, at, compiled, repeated

# The sums of a step, and its operands, fill the registers.
NARROW, WIDE_DOUBLES = 6, 8
DOUBLES = ir.VectorType(ir.DoubleType(), 4)
PLACES = [(row, half) for row in range(NARROW) for half in range(WIDE_DOUBLES // DOUBLES.count)]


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
                left = repeated(
                    builder, builder.load(builder.gep(lefts, [builder.mul(down, INDEX(row))]), align=1), DOUBLES
                )
                vector = builder.load(at(builder, right, half, DOUBLES), align=1)
                builder.store(builder.call(fma, [left, vector, builder.load(total)]), total)
        for target, total in zip(targets, held, strict=True):
            builder.store(builder.load(total), target, align=1)
        return context.get_dummy_value()

    return types.none(sums, narrow, wide), generate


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
