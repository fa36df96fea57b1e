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
fusing = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}, _nrt=False)

RUN_IN_CACHE, POWERS_AT_ONCE = 1024, 4
STAGES = 5  # that move a sample by any distance within a word
SQUEEZED_FROM_SHARE = 0.125
TRANSPOSED_RUN = 8  # more rows a power of two apart would evict each other from the cache
BYTE_SUM_ROWS = 85  # so many codes of up to 3 fit one byte
INDEX = ir.IntType(64)


def arrays_of(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """An intrinsic's arguments, with each array as a structure that has its `data` and `shape`."""
    return [
        context.make_array(kind)(context, builder, one) if isinstance(kind, types.Array) else one
        for kind, one in zip(signature.args, arguments, strict=True)
    ]


def has_avx512(context: Any) -> bool:
    """Say whether the code that is being compiled may use vectors of 512 bits."""
    return "+avx512bw" in context.codegen().magic_tuple()[2]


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
def _recoded(old: int, recoding: int) -> int:
    zero, one, two, three = recoding & 3, (recoding >> 2) & 3, (recoding >> 4) & 3, (recoding >> 6) & 3
    low, high = old & LOW_BITS, (old >> 1) & LOW_BITS
    return (LOW_BITS & ~(low | high)) * zero | (low & ~high) * one | (high & ~low) * two | (low & high) * three


@compiled
def take_samples(first: int, last: int, out: Array, packed: Array, samples: Array, recoding: int) -> None:
    for row in range(first, last):
        source = packed[row]
        for word in range(out.shape[1]):
            chosen = samples[32 * word : 32 * word + 32]
            codes = np.int64(0)
            for k in range(len(chosen)):
                sample = np.uint32(chosen[k])  # unsigned, which spares Numba's test for a negative index
                code = (source[np.uint32(sample >> 2)] >> (2 * (sample & 3))) & 3
                codes |= ((recoding >> (2 * np.int64(code))) & 3) << (2 * k)
            out[row, word] = codes


@allocating
def plan_squeezing(samples: Array) -> Array:
    """Plan how each word's chosen samples close up, if they ascend, and are enough for that to pay. Else it is empty.

    The result is [1 + STAGES, words]. Its first row masks the chosen ones, and row s + 1 those that then move by 2ˢ.
    """
    is_apt = len(samples) > 0 and SQUEEZED_FROM_SHARE * samples[-1] <= len(samples)
    for k in range(1, len(samples)):
        is_apt &= samples[k - 1] < samples[k]
    masks = np.zeros((1 + STAGES, samples[-1] // 32 + 1 if is_apt else 0), np.uint64)
    for sample in samples if is_apt else samples[:0]:
        masks[0, sample >> 5] |= np.uint64(3 << 2 * (sample & 31))
    for word in range(masks.shape[1]):
        kept = masks[0, word]
        gaps = ~kept << np.uint64(2)
        for stage in range(STAGES):
            is_odd = gaps  # whether a sample has an odd number of the remaining gaps before it
            for width in (2, 4, 8, 16, 32):
                is_odd ^= is_odd << np.uint64(width)
            masks[1 + stage, word] = moving = is_odd & kept
            kept, gaps = kept ^ moving | moving >> np.uint64(2 << stage), gaps & ~is_odd
    return masks


@allocating
def squeeze_samples(first: int, last: int, out: Array, packed: Array, masks: Array, recoding: int) -> None:
    words = np.zeros(masks.shape[1], np.uint64)
    as_bytes, n_bytes = words.view(np.uint8), min(8 * len(words), packed.shape[1])
    for row in range(first, last):
        source, target = packed[row], out[row]
        for k in range(n_bytes):
            as_bytes[k] = source[k]
        for k in range(len(words)):
            codes = np.uint64(_recoded(np.int64(words[k]), recoding)) & masks[0, k]
            for stage in range(STAGES):
                moving = codes & masks[1 + stage, k]
                codes = codes ^ moving | moving >> np.uint64(2 << stage)
            words[k] = codes
        place, held = np.uint64(0), np.uint64(0)
        for k in range(len(words)):
            word, used = place >> np.uint64(6), place & np.uint64(63)
            place += popcount(masks[0, k])
            target[word] = held = held | words[k] << used
            held = held if place >> np.uint64(6) == word else words[k] >> np.uint64(1) >> np.uint64(63) - used
        target[place >> np.uint64(6)] = held


@compiled
def count_codes(first: int, last: int, out: Array, words: Array) -> None:
    for row in range(first, last):
        for word in range(words.shape[1]):
            low, high = words[row, word] & LOW_BITS, (words[row, word] >> 1) & LOW_BITS
            ones, twos, threes = popcount(low & ~high), popcount(high & ~low), popcount(low & high)
            out[row, word] = ones | twos << COUNT_BITS | threes << 2 * COUNT_BITS


@intrinsic
def _expand_word(_context: Any, target: Any, word: Any, codes: Any, zero: Any, one: Any, two: Any, three: Any) -> Any:
    """Writes the levels of 32 `codes` to that `word` of the target. Left to itself, the compiler takes them singly."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, word, codes, *levels = arrays_of(context, builder, signature, arguments)
        lanes, values = (ir.VectorType(kind, 32) for kind in (ir.IntType(8), levels[0].type))
        packed = builder.bitcast(codes, ir.VectorType(lanes.element, 8))
        spread = builder.shuffle_vector(packed, packed, ir.VectorType(ir.IntType(32), 32)([k // 4 for k in range(32)]))
        masks = (lanes([bit << 2 * (k % 4) for k in range(32)]) for bit in (1, 2))
        is_odd, is_high = (builder.icmp_unsigned("==", builder.and_(spread, mask), mask) for mask in masks)
        zero, one, two, three = (repeated(builder, level, values) for level in levels)
        chosen = builder.select(is_high, builder.select(is_odd, three, two), builder.select(is_odd, one, zero))
        builder.store(chosen, at(builder, target.data, word, values), align=1)
        return context.get_dummy_value()

    return types.none(target, word, codes, zero, one, two, three), generate


@compiled
def expand(
    first: int, last: int, out: Array, words: Array, levels: Array, weights: Array, start: int, stop: int
) -> None:
    for row in range(first, last):
        zero, one, two, three = levels[row, 0], levels[row, 1], levels[row, 2], levels[row, 3]
        source, target = words[row, start >> 5 :], out[row]
        whole = (stop - start) >> 5
        for word in range(whole):
            _expand_word(target, word, source[word], zero, one, two, three)
        for k in range((stop - start) & 31):
            target[32 * whole + k] = levels[row, (source[whole] >> (2 * k)) & 3]
        for k in range(len(weights)):
            target[k] *= weights[k]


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


@fusing
def _add_combination(target: Array, factors: Array, rows: Array, start: int) -> None:
    """Add a combination of `rows`, from their column `start`. Four at a time spare most of the stores."""
    whole = len(rows) // 4 * 4
    for j in range(0, whole, 4):
        f0, f1, f2, f3 = factors[j], factors[j + 1], factors[j + 2], factors[j + 3]
        r0, r1, r2, r3 = rows[j, start:], rows[j + 1, start:], rows[j + 2, start:], rows[j + 3, start:]
        for k in range(len(target)):
            target[k] += f0 * r0[k] + f1 * r1[k] + f2 * r2[k] + f3 * r3[k]
    for j in range(whole, len(rows)):
        factor, row = factors[j], rows[j, start:]
        for k in range(len(target)):
            target[k] += factor * row[k]


@allocating
def scale_and_add(first: int, last: int, values: Array, mix: Array, terms: Array, slopes: Array, basis: Array) -> None:
    scales = np.empty(RUN_IN_CACHE, values.dtype)
    for start in range(0, values.shape[1], RUN_IN_CACHE):
        for row in range(first, last):
            target = values[row, start : start + RUN_IN_CACHE]
            for k in range(len(scales)):
                scales[k] = 0
            _add_combination(scales[: len(target)], mix[row], terms, start)
            for k in range(len(target)):
                target[k] *= scales[k]
            _add_combination(target, slopes[row], basis, start)


@fusing
def _add_powers(out: Array, base: Array, powers: Array, weights: Array, start: int) -> None:
    """Add the next `POWERS_AT_ONCE` sums. Where fewer are left, the last weights stand in for the others."""
    last = len(weights) - 1
    w0, w1, w2, w3 = weights[0], weights[min(1, last)], weights[min(2, last)], weights[min(3, last)]
    t0 = t1 = t2 = t3 = base.dtype.type(0)
    for k in range(len(base)):
        at, p0 = np.uint64(start + k), powers[k] * base[k]
        p1 = p0 * base[k]
        p2 = p1 * base[k]
        powers[k] = p3 = p2 * base[k]
        t0, t1, t2, t3 = t0 + p0 * w0[at], t1 + p1 * w1[at], t2 + p2 * w2[at], t3 + p3 * w3[at]
    for j in range(min(POWERS_AT_ONCE, len(out))):
        out[j] += (t0, t1, t2, t3)[j]


@allocating
def power_sums(first: int, last: int, out: Array, values: Array, weights: Array) -> None:
    powers = np.empty(RUN_IN_CACHE, values.dtype)
    for start in range(0, values.shape[1], RUN_IN_CACHE):
        for row in range(first, last):
            base = values[row, start : start + RUN_IN_CACHE]
            for k in range(len(base)):
                powers[k] = base[k]
            for j in range(0, len(weights), POWERS_AT_ONCE):
                _add_powers(out[row, j:], base, powers, weights[j:], start)


@compiled
def add_transposed(first: int, last: int, out: Array, block: Array) -> None:
    for left in range(0, out.shape[1], TRANSPOSED_RUN):
        for row in range(first, last):
            target, run = out[row, left : left + TRANSPOSED_RUN], block[left : left + TRANSPOSED_RUN, row]
            for k in range(len(target)):
                target[k] += run[k]
