"""Products of a few rows with a matrix in float64, on processors with AVX2. They use AVX-512 where it is.

A step multiplies one entry from each of a few columns of the matrix, the narrow side, with one from each of the rows,
the wide side. `cpu.py` describes the loop.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import INDEX, Array, allocating, arrays_of, at, compiled, has_avx512, repeated
from gxeflow.linalg.packing import NO_DOSAGE

# The sums of a step, and its operands, fill the registers.
NARROW, WIDE_DOUBLES = 6, 8
GROUPS_AT_ONCE = 4  # with AVX-512, in which a group is one vector
SQUARED_AT_ONCE = 384  # samples, whose squares stay in the first cache


def _add_products(builder: Any, sums: Any, narrow: Any, wide: Any, groups: range, first: Any, lanes: int) -> None:
    """Emit the code for some groups from the `first` on, with their sums held in vectors of so many lanes."""
    doubles, parts = ir.VectorType(ir.DoubleType(), lanes), range(WIDE_DOUBLES // lanes)
    name, places = f"llvm.fma.v{lanes}f64", list(product(range(NARROW), groups, parts))
    fma = cgutils.get_or_insert_function(builder.module, ir.FunctionType(doubles, [doubles] * 3), name)

    def entry(array: Any, *indices: Any) -> Any:
        strides, address = cgutils.unpack_tuple(builder, array.strides), array.data
        for index, stride in zip(indices, strides, strict=False):
            address = at(builder, address, builder.mul(index, stride), ir.IntType(8))
        return address

    def vector(array: Any, group: int, row: Any, part: int) -> Any:
        return at(builder, entry(array, builder.add(first, INDEX(group)), row), part, doubles)

    targets = [vector(sums, group, INDEX(row), part) for row, group, part in places]
    held = [cgutils.alloca_once_value(builder, builder.load(target, align=1)) for target in targets]
    with cgutils.for_range(builder, cgutils.unpack_tuple(builder, wide.shape)[1]) as loop:
        for (row, group, part), total in zip(places, held, strict=True):
            left = builder.load(at(builder, entry(narrow, INDEX(row), loop.index), 0, doubles.element), align=1)
            right = builder.load(vector(wide, group, loop.index, part), align=1)
            builder.store(builder.call(fma, [repeated(builder, left, doubles), right, builder.load(total)]), total)
    for target, total in zip(targets, held, strict=True):
        builder.store(builder.load(total), target, align=1)


@intrinsic
def _step_of_doubles(_context: Any, sums: Any, narrow: Any, wide: Any) -> Any:
    """Adds to `sums` [groups, NARROW, WIDE_DOUBLES] the product of `narrow` with `wide` [groups, k, WIDE_DOUBLES]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, narrow, wide = arrays_of(context, builder, signature, arguments)
        lanes, most = (WIDE_DOUBLES, GROUPS_AT_ONCE) if has_avx512(context) else (WIDE_DOUBLES // 2, 1)
        n_groups = cgutils.unpack_tuple(builder, sums.shape)[0]
        with cgutils.for_range_slice(builder, INDEX(0), n_groups, INDEX(most)) as (first, _):
            left = builder.sub(n_groups, first)
            for count in range(1, most + 1):
                with builder.if_then(builder.icmp_signed("==" if count < most else ">=", left, INDEX(count))):
                    _add_products(builder, sums, narrow, wide, range(count), first, lanes)
        return context.get_dummy_value()

    return types.none(sums, narrow, wide), generate


@compiled
def multiply_doubles(first: int, last: int, sums: Array, matrix: Array, wide: Array, run: int) -> None:
    """Add the products of the matrix's rows with `wide` to `sums`, in float64.

    `sums` is [steps, groups, NARROW, WIDE_DOUBLES], and `wide` [groups, the matrix's columns, WIDE_DOUBLES].
    """
    for start in range(0, matrix.shape[1], run):
        for step in range(first, last):
            _step_of_doubles(sums[step], matrix[step * NARROW :, start:], wide[:, start : start + run])


@compiled
def _square(squares: Array, steps: Array, offset: np.int32) -> None:
    for k in range(len(steps)):
        value = np.float64(np.int32(0) if steps[k] == NO_DOSAGE else np.int32(steps[k] + offset))
        squares[k] = value * value


@allocating
def multiply_squares(first: int, last: int, sums: Array, rows: Array, offsets: Array, wide: Array) -> None:
    """Do as `multiply_doubles` does, for the squares of each row of dosages plus its offset. A gap counts as 0."""
    squares = np.zeros((NARROW, SQUARED_AT_ONCE))
    for start in range(0, wide.shape[1], SQUARED_AT_ONCE):
        run = slice(start, min(start + SQUARED_AT_ONCE, wide.shape[1]))
        for step in range(first, last):
            for row in range(step * NARROW, min((step + 1) * NARROW, len(rows))):
                _square(squares[row % NARROW], rows[row, run], offsets[row])
            _step_of_doubles(sums[step], squares, wide[:, run])
