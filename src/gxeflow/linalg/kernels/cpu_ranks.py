"""Ranks of level × factor on the CPU, from one merge of each column's four sorted runs.

The merge is kept as `merged`, the codes in rank order, and `ties`, a flag wherever a product equals the one
before: three bits an entry. The k-th sample with a code is the k-th such code in `merged`, counted from the
end if its level is negative. `marks` holds prefix sums of both, so that any tile can be read on its own.

Indices are unsigned, which spares Numba's test for a negative one.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gxeflow.linalg.kernels.cpu_loops import Array, allocating, arrays_of, at, compiled, lowest_bit, popcount, repeated
from gxeflow.linalg.packing import LOW_BITS

WORDS_PER_MARK = 16
SAMPLES_AT_ONCE = 4096
EVERY_SAMPLE = np.array([0, LOW_BITS, ~LOW_BITS, -1])  # each code, repeated across a word
LARGEST = np.iinfo(np.int64).max
ONE = np.uint64(1)
SPARE = 72  # a list of places may begin a word early, and end a word and a vector late
# For eight flags, folded into a byte as `_list_places` does it: the places of those that are set.
SET_PLACES = np.array(
    [sorted(range(8), key=lambda place: not flags >> (2 * place % 8 + place // 4) & 1) for flags in range(256)],
    np.uint8,
)


@intrinsic
def _write_eight(_context: Any, out: Any, first: Any, places: Any, base: Any) -> Any:
    """Write `out[first : first + 8] = base + places`, in uint32, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out, first, places, base = arrays_of(context, builder, signature, arguments)
        narrow, wide = (ir.VectorType(ir.IntType(bits), 8) for bits in (8, 32))
        found = builder.zext(builder.load(at(builder, places.data, 0, narrow), align=1), wide)
        found = builder.add(found, repeated(builder, builder.trunc(base, wide.element), wide))
        builder.store(found, at(builder, at(builder, out.data, first, wide.element), 0, wide), align=1)
        return context.get_dummy_value()

    return types.none(out, first, places, base), generate


@compiled
def _matches(word: int, code: int) -> int:
    differs = word ^ EVERY_SAMPLE[code]
    return ~(differs | differs >> 1) & LOW_BITS


@compiled
def _list_places(out: Array, words: Array, code: int, word: int, count: int) -> None:
    """Write where at least `count` of a code's members stand, from `word` on. No branch depends on the codes."""
    done = np.int64(0)
    while done < count:
        matches = _matches(words[np.uint64(word)], code)
        folded = matches | matches >> 7
        for part in range(4):
            flags = np.uint64(folded >> 16 * part & 0xFF)
            _write_eight(out, done, SET_PLACES[flags], 32 * word + 8 * part)
            done += np.int64(popcount(flags))
        word += 1


@compiled
def _mark(marks: Array, words: Array) -> None:
    for code in range(4):
        total = 0
        for word in range(len(words)):
            if word % WORDS_PER_MARK == 0:
                marks[word // WORDS_PER_MARK, code] = total
            total += popcount(_matches(words[word], code))


@compiled
def _count_before(words: Array, marks: Array, code: int, position: int) -> int:
    last = position >> 5
    total = marks[last // WORDS_PER_MARK, code] + popcount(_matches(words[last], code) & (1 << 2 * (position & 31)) - 1)
    for word in range(last - last % WORDS_PER_MARK, last):
        total += popcount(_matches(words[word], code))
    return total


@compiled
def _write_run(keys: Array, level: float, factor: Array, samples: Array) -> None:
    """Write the samples' products, ascending, as integers that order as they do. LARGEST ends the run."""
    size = len(samples)
    place, step = (size - 1, -1) if level < 0 else (0, 1)
    for k in range(size):
        keys[np.uint64(place + step * k)] = np.float64(level * factor[samples[k]]).view(np.int64)
    for k in range(size):
        keys[k] = keys[k] if keys[k] >= 0 else -(keys[k] & LARGEST)
    keys[size] = LARGEST


@compiled
def _merge(
    keys: Array, codes: Array, old_keys: Array, old_codes: Array, run: Array, code: int, sizes: tuple[int, int]
) -> None:
    """Merge a sorted `run` of one code with the old keys and codes.

    It works from both ends at once, as each step waits for the last on its side. Each array begins at its place 1.
    """
    size, i, j, last_i, last_j = sum(sizes), ONE, ONE, np.uint64(sizes[0]), np.uint64(sizes[1])
    for k in range(1, (size + 3) // 2):
        left, right = old_keys[i], run[j]
        from_run = np.uint64(right < left)
        keys[np.uint64(k)], codes[np.uint64(k)] = (
            min(left, right),
            old_codes[i] ^ ((old_codes[i] ^ code) & -np.int64(from_run)),
        )
        i, j = i + ONE - from_run, j + from_run
        left, right, place = old_keys[last_i], run[last_j], np.uint64(size + 1 - k)
        from_run = np.uint64(right >= left)
        keys[place], codes[place] = (
            max(left, right),
            old_codes[last_i] ^ ((old_codes[last_i] ^ code) & -np.int64(from_run)),
        )
        last_i, last_j = last_i - ONE + from_run, last_j - from_run
    keys[size + 1] = LARGEST


@compiled
def _pack(merged: Array, ties: Array, keys: Array, codes: Array, n: int) -> None:
    for word in range(len(merged)):
        packed = flags = np.int64(0)
        some_codes, some_keys = codes[32 * word :], keys[32 * word :]
        for k in range(32):
            packed |= np.int64(some_codes[k]) << 2 * k
            flags |= np.int64(some_keys[k + 1] == some_keys[k]) << k
        used = min(32, n - 32 * word)
        merged[word] = packed if used == 32 else packed & (1 << 2 * used) - 1
        ties[word] = flags & (1 << used) - 1


@allocating
def merge_columns(
    first: int, last: int, merged: Array, ties: Array, marks: Array, words: Array, levels: Array, factor: Array
) -> None:
    n, room = len(factor), 32 * words.shape[1] + 4
    run, samples, sizes = np.full(room, -LARGEST), np.empty(n + SPARE, np.uint32), np.empty(4, np.int64)
    # One key stands before each buffer, for the first to be compared with.
    keys, codes = np.full((2, room), -LARGEST), np.zeros((2, room), np.uint8)
    for row in range(first, last):
        _mark(marks[row, 0], words[row])
        for code in range(4):
            sizes[code] = _count_before(words[row], marks[row, 0], code, n)
        keys[0, 1], size, old = LARGEST, 0, 0
        for _ in range(4):
            code = int(sizes.argmin())  # the longest run goes last, and so is copied least
            _list_places(samples, words[row], code, 0, sizes[code])
            _write_run(run[1:], levels[row, code], factor, samples[: sizes[code]])
            _merge(keys[1 - old], codes[1 - old], keys[old], codes[old], run, code, (size, sizes[code]))
            size, sizes[code] = size + sizes[code], LARGEST
            old = 1 - old
        _pack(merged[row], ties[row], keys[old], codes[old, 1:], n)
        _mark(marks[row, 1], merged[row])


@compiled
def _tied_span(ties: Array, position: int) -> tuple[int, int]:
    word, offset = position >> 5, position & 31
    untied = ~np.int64(ties[word]) & (2 << offset) - 1
    while untied == 0:
        word -= 1
        untied = ~np.int64(ties[word]) & 0xFFFFFFFF
    for shift in (1, 2, 4, 8, 16):
        untied |= untied >> shift
    start, word = 32 * word + popcount(untied) - 1, position >> 5
    untied = ~np.int64(ties[word]) & 0xFFFFFFFF & -(2 << offset)
    while untied == 0:
        word += 1
        untied = ~np.int64(ties[word]) & 0xFFFFFFFF
    return start, 32 * word + lowest_bit(untied)


@compiled
def _doubled_ranks(room: Array, merged: Array, ties: Array, marks: Array, code: int, skipped: int, count: int) -> int:
    """Write the doubled ranks of `count` of a code's members in rank order, after the first `skipped`.

    Returns where in `room` they begin.
    """
    low, high = 0, len(marks)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if marks[middle, code] <= skipped else (low, middle)
    word, skipped = low * WORDS_PER_MARK, skipped - marks[low, code]
    while skipped >= popcount(_matches(merged[word], code)):
        skipped -= popcount(_matches(merged[word], code))
        word += 1
    _list_places(room, merged, code, word, skipped + count)
    ranks, flags = room[skipped : skipped + count], 0
    around = ties[word : (ranks[count - 1] >> 5) + 2]
    for k in range(len(around)):
        flags |= around[k]
    if flags == 0:
        for k in range(count):
            ranks[k] = 2 * ranks[k] + 2
        return skipped
    start = stop = 0
    for k in range(count):
        if ranks[k] >= stop:
            start, stop = _tied_span(ties, np.int64(ranks[k]))
        ranks[k] = start + stop + 1
    return skipped


@compiled
def _read_column(
    target: Array, column: tuple[Array, Array, Array, Array, Array], n: int, table: Array, start: int, room: Array
) -> None:
    (words, merged, ties, marks, levels), samples = column, room[0]
    for code in range(4):
        before = _count_before(words, marks[0], code, start)
        size = _count_before(words, marks[0], code, start + len(target)) - before
        if size == 0:
            continue
        if levels[code] < 0:
            before = _count_before(words, marks[0], code, n) - before - size
        _list_places(samples, words[start >> 5 :], code, 0, size)
        ranks = room[1, _doubled_ranks(room[1], merged, ties, marks[1], code, before, size) :]
        if levels[code] < 0:
            for k in range(size):
                target[samples[k]] = table[ranks[np.uint64(size - 1 - k)]]
        else:
            for k in range(size):
                target[samples[k]] = table[ranks[k]]


@allocating
def read_scores(
    first: int,
    last: int,
    out: Array,
    words: Array,
    merged: Array,
    ties: Array,
    marks: Array,
    levels: Array,
    n: int,
    table: Array,
    start: int,
    stop: int,
) -> None:
    room = np.empty((2, SAMPLES_AT_ONCE + SPARE), np.uint32)
    for row in range(first, last):
        column = words[row], merged[row], ties[row], marks[row], levels[row]
        for part in range(start, stop, SAMPLES_AT_ONCE):
            target = out[row, part - start : min(part + SAMPLES_AT_ONCE, stop) - start]
            _read_column(target, column, n, table, part, room)
