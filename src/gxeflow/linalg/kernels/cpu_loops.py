"""Compiled loops over the rows `first` to `last` of their first array. `cpu.py` describes each."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from gxeflow.linalg.packing import COUNT_BITS, LOW_BITS, MISSING, NO_DOSAGE

Array = NDArray[Any]
allocating = njit(cache=True, nogil=True, error_model="numpy")
# Counting references to arrays costs more than these loops do, most of all between threads.
compiled = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)

LARGEST_SLICED = 63 * 128 + 63
POWERS_IN_CACHE = 1024
TRANSPOSED_RUN = 8  # more rows a power of two apart would evict each other from the cache
BYTE_SUM_ROWS = 85  # so many codes of up to 3 fit one byte
INDEX = ir.IntType(64)


def arrays_of(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """An intrinsic's arguments, with each array as a structure that has its `data` and `shape`."""
    return [
        context.make_array(kind)(context, builder, one) if isinstance(kind, types.Array) else one
        for kind, one in zip(signature.args, arguments, strict=True)
    ]


def at(builder: Any, start: Any, number: Any, kind: Any) -> Any:
    """The address of item `number`, in an array of `kind` that begins at `start`."""
    index = INDEX(number) if isinstance(number, int) else number
    return builder.gep(builder.bitcast(start, kind.as_pointer()), [index])


def repeated(builder: Any, value: Any, kind: Any) -> Any:
    first = builder.insert_element(kind(None), value, INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), kind.count)(None))


@intrinsic
def popcount(_context: Any, value: Any) -> Any:
    return value(value), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@compiled
def lowest_bit(bits: int) -> int:
    return popcount(~bits & (bits - 1))


@compiled
def take_samples(first: int, last: int, out: Array, packed: Array, samples: Array, recoding: int) -> None:
    in_place = 0  # the words whose samples stand where they stood
    while in_place < len(samples) and samples[in_place] == in_place:
        in_place += 1
    in_place //= 32
    zero, one, two, three = recoding & 3, (recoding >> 2) & 3, (recoding >> 4) & 3, (recoding >> 6) & 3
    for row in range(first, last):
        source = packed[row]
        for word in range(in_place):
            old = np.int64(0)
            for k in range(8):
                old |= np.int64(source[np.uint64(8 * word + k)]) << (8 * k)
            low, high = old & LOW_BITS, (old >> 1) & LOW_BITS
            neither = LOW_BITS & ~(low | high)
            out[row, word] = neither * zero | (low & ~high) * one | (high & ~low) * two | (low & high) * three
        for word in range(in_place, out.shape[1]):
            chosen = samples[32 * word : 32 * word + 32]
            codes = np.int64(0)
            for k in range(len(chosen)):
                sample = np.uint32(chosen[k])  # unsigned, which spares Numba's test for a negative index
                code = (source[np.uint32(sample >> 2)] >> (2 * (sample & 3))) & 3
                codes |= ((recoding >> (2 * np.int64(code))) & 3) << (2 * k)
            out[row, word] = codes


@compiled
def count_codes(first: int, last: int, out: Array, words: Array) -> None:
    for row in range(first, last):
        for word in range(words.shape[1]):
            low, high = words[row, word] & LOW_BITS, (words[row, word] >> 1) & LOW_BITS
            ones, twos, threes = popcount(low & ~high), popcount(high & ~low), popcount(low & high)
            out[row, word] = ones | twos << COUNT_BITS | threes << 2 * COUNT_BITS


@compiled
def expand(first: int, last: int, out: Array, words: Array, levels: Array, start: int, stop: int) -> None:
    for row in range(first, last):
        zero, one, two, three = levels[row, 0], levels[row, 1], levels[row, 2], levels[row, 3]
        source, target = words[row, start >> 5 :], out[row]
        whole = (stop - start) >> 5
        for word in range(whole):
            codes, run = source[word], target[32 * word : 32 * word + 32]
            for k in range(32):
                odd = (codes >> (2 * k)) & 1
                run[k] = (three if odd else two) if (codes >> (2 * k)) & 2 else (one if odd else zero)
        for k in range((stop - start) & 31):
            target[32 * whole + k] = levels[row, (source[whole] >> (2 * k)) & 3]


@compiled
def expand_dosages(
    first: int, last: int, out: Array, rows: Array, by_row: Array, squared: bool, start: int, stop: int
) -> None:
    for row in range(first, last):
        source, target, offset, unit, gap = (
            rows[row, start:stop],
            out[row],
            by_row[row, 0],
            by_row[row, 1],
            by_row[row, 2],
        )
        for k in range(len(source)):
            value = (np.float32(source[k]) + offset) / unit
            target[k] = gap if source[k] == NO_DOSAGE else value * value if squared else value


@compiled
def take_columns(first: int, last: int, out: Array, rows: Array, columns: Array) -> None:
    for row in range(first, last):
        source, target = rows[row], out[row]
        for k in range(len(columns)):
            target[k] = source[np.uint64(columns[k])]


@compiled
def look_up(first: int, last: int, out: Array, index: Array, table: Array, start: int, stop: int) -> None:
    for row in range(first, last):
        source, target = index[row, start:stop], out[row]
        for k in range(len(source)):
            target[k] = table[np.uint32(source[k])]


@compiled
def list_gaps(first: int, last: int, words: Array, offsets: Array, gaps: Array) -> None:
    for row in range(first, last):
        place = offsets[row]
        for word in range(words.shape[1]):
            flags = words[row, word] & (words[row, word] >> 1) & LOW_BITS
            while flags:
                gaps[place] = 32 * word + (lowest_bit(flags) >> 1)
                flags, place = flags & (flags - 1), place + 1


@allocating
def transpose_codes(first: int, last: int, out: Array, words: Array) -> None:
    column = np.empty(len(words), np.int64)
    for word in range(first, last):
        for row in range(len(words)):
            column[row] = words[row, word]
        for k in range(32):
            target = out[word, k]
            for row in range(len(column)):
                target[row] = (column[row] >> (2 * k)) & 3


@allocating
def sum_over_gaps(
    first: int, last: int, sums: Array, missing: Array, by_sample: Array, offsets: Array, gaps: Array
) -> None:
    width = by_sample.shape[1]
    some_sums, some_missing = np.zeros(width, np.uint8), np.zeros(width, np.uint8)
    for row in range(first, last):
        for start in range(offsets[row], offsets[row + 1], BYTE_SUM_ROWS):
            for gap in range(start, min(start + BYTE_SUM_ROWS, offsets[row + 1])):
                codes = by_sample[gaps[gap]]
                for k in range(width):
                    some_sums[k] += codes[k]
                    some_missing[k] += codes[k] == MISSING
            for k in range(width):
                sums[row, k] += some_sums[k]
                missing[row, k] += some_missing[k]
                some_sums[k] = some_missing[k] = 0


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def power_sums(first: int, last: int, out: Array, values: Array, weights: Array) -> None:
    powers = np.empty(POWERS_IN_CACHE, values.dtype)
    for start in range(0, values.shape[1], POWERS_IN_CACHE):
        for row in range(first, last):
            base = values[row, start : start + POWERS_IN_CACHE]
            for k in range(len(base)):
                powers[k] = base[k]
            for j in range(len(weights)):
                own, total = weights[j, start : start + POWERS_IN_CACHE], values.dtype.type(0)
                for k in range(len(base)):
                    powers[k] *= base[k]
                    total += powers[k] * own[k]
                out[row, j] += total


@allocating
def slice_to_integers(first: int, last: int, values: Array, slices: Array, steps: Array) -> None:
    largest = np.empty(1, np.int32)
    for row in range(first, last):
        source, high, low, both = values[row], slices[0, row], slices[1, row], slices[2, row]
        # Floats order as their bits do, and an integer maximum vectorises.
        bits, top = source.view(np.int32), np.int32(0)
        for k in range(len(bits)):
            top = max(top, np.int32(bits[k] & 0x7FFFFFFF))
        largest[0] = top
        steps[row] = largest.view(np.float32)[0] / LARGEST_SLICED
        inverse = np.float32(1 / steps[row] if top else 0)
        for k in range(len(source)):
            rounded = np.int32(np.rint(source[k] * inverse))
            upper = (rounded + 64) >> 7
            high[k], low[k], both[k] = upper, rounded - 128 * upper, rounded - 127 * upper


@compiled
def add_transposed(
    first: int, last: int, out: Array, blocks: Array, weights: tuple[float, ...], row_scales: Array, scales: Array
) -> None:
    for left in range(0, out.shape[1], TRANSPOSED_RUN):
        for row in range(first, last):
            target, run = out[row, left : left + TRANSPOSED_RUN], blocks[:, left : left + TRANSPOSED_RUN, row]
            for k in range(len(target)):
                total = 0.0
                for part in range(len(weights)):
                    total += weights[part] * run[part, k]
                target[k] += total * row_scales[row] * scales[np.uint64(left + k)]
