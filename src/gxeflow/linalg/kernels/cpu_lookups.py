"""The products of hard calls with weights of one byte, by looking sums up instead of multiplying.

Four samples of a variant form one of 81 patterns. A table holds each pattern's products with `LANES` weights, in int16.
So one addition stands for four multiplications and their sum, which is nearly twice as fast as AVX2's products of
bytes. `cpu.py` describes the loops.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import INDEX, Array, allocating, arrays_of, at, compiled, repeated
from gxeflow.linalg.kernels.cpu_tables import CACHE_LINE, PATTERNS, SAMPLES_IN_PATTERN
from gxeflow.linalg.packing import LOW_BITS, SAMPLES_PER_WORD

LANES = 32  # a line of the cache
TABLES = SAMPLES_PER_WORD // SAMPLES_IN_PATTERN  # of one word. Their common rows fit the first cache
VARIANTS_TRANSPOSED = 32
BYTES, SHORTS = (ir.VectorType(ir.IntType(bits), LANES) for bits in (8, 16))


def _intrinsic(emit: Any) -> Any:
    """Turn a function that emits code for three arguments into one that a compiled loop can call."""

    def typed(_context: Any, first: Any, second: Any, third: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emit(builder, *(one.data for one in arrays_of(context, builder, signature, arguments)))
            return context.get_dummy_value()

        return types.none(first, second, third), generate

    return intrinsic(typed)


@_intrinsic
def _fill_table(builder: Any, table: Any, weights: Any, levels: Any) -> None:
    """Tabulate the sums of four samples' `weights`, each times one of three `levels`."""
    by_level = [repeated(builder, builder.load(at(builder, levels, one, SHORTS.element)), SHORTS) for one in range(3)]
    rows = (builder.load(at(builder, weights, sample, BYTES), align=1) for sample in range(SAMPLES_IN_PATTERN))
    terms = [[builder.mul(builder.sext(row, SHORTS), level) for level in by_level] for row in rows]
    low, high = ([builder.add(one, other) for other in terms[first + 1] for one in terms[first]] for first in (0, 2))
    for pattern in range(PATTERNS):
        builder.store(builder.add(low[pattern % 9], high[pattern // 9]), at(builder, table, pattern, SHORTS), align=2)


@_intrinsic
def _add_looked_up(builder: Any, sums: Any, tables: Any, patterns: Any) -> None:
    """Add to `sums` the row of each of the `tables` that its entry of `patterns` names."""
    total = builder.load(target := at(builder, sums, 0, SHORTS), align=2)
    for number in range(TABLES):
        pattern = builder.zext(builder.load(at(builder, patterns, number, BYTES.element)), INDEX)
        row = at(builder, at(builder, tables, number * PATTERNS, SHORTS), pattern, SHORTS)
        total = builder.add(total, builder.load(row, align=2))
    builder.store(total, target, align=2)


@compiled
def _as_patterns(out: Array, codes: Array, digits: Array) -> None:
    zero, one, two, gap = digits[0] * LOW_BITS, digits[1] * LOW_BITS, digits[2] * LOW_BITS, digits[3] * LOW_BITS
    for word in range(len(out)):
        low, high = codes[word] & LOW_BITS, codes[word] >> 1 & LOW_BITS
        low, high = low | low << 1, high | high << 1
        own = (zero & ~low | one & low) & ~high | (two & ~low | gap & low) & high
        pairs = own - (own >> 2 & 0x3333_3333_3333_3333)
        upper = pairs >> 4 & 0x0F0F_0F0F_0F0F_0F0F
        out[word] = pairs + upper - (upper << 3)


@allocating
def find_patterns(first: int, last: int, words: Array, digits: Array, patterns: Array) -> None:
    """Write `patterns` [words, variants], with each variant's four codes taken as its `digits` of 0, 1 and 2."""
    rows = np.empty((VARIANTS_TRANSPOSED, len(patterns)), np.int64)
    for top in range(first, last, VARIANTS_TRANSPOSED):
        count = min(VARIANTS_TRANSPOSED, last - top)
        for row in range(count):
            _as_patterns(rows[row], words[top + row], digits[top + row])
        for word in range(len(patterns)):
            for row in range(count):
                patterns[word, top + row] = rows[row, word]


@compiled
def _add_word(sums: Array, tables: Array, patterns: Array) -> None:
    for variant in range(len(patterns)):
        _add_looked_up(sums[variant], tables, patterns[variant])


@compiled
def _carry(totals: Array, sums: Array) -> None:
    for place in range(len(sums)):
        totals[place] += sums[place]
        sums[place] = 0


@allocating
def add_products(totals: Array, patterns: Array, weights: Array, levels: Array) -> None:
    """Add to `totals` [variants, LANES] the products of `patterns` [words, variants, TABLES] with `weights`."""
    size = (TABLES * PATTERNS + len(totals)) * LANES
    room = np.zeros(size + CACHE_LINE, np.int16)
    aligned = room[-np.int64(room.ctypes.data) % CACHE_LINE // 2 :][:size].reshape(-1, LANES)
    tables, sums = aligned[: TABLES * PATTERNS], aligned[TABLES * PATTERNS :]
    at_once = np.iinfo(np.int16).max // (SAMPLES_PER_WORD * 128 * np.abs(levels).max())
    for first in range(0, len(patterns), at_once):
        for word in range(first, min(first + at_once, len(patterns))):
            for number in range(TABLES):
                _fill_table(tables[number * PATTERNS], weights[SAMPLES_PER_WORD * word + 4 * number], levels)
            _add_word(sums, tables, patterns[word])
        _carry(totals.reshape(-1), sums.reshape(-1))
