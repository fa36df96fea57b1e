"""Ranks of level × factor on the CPU, from one merge of each column's four sorted runs.

The merge is kept as `merged`, the codes in rank order, and `ties`, a flag wherever a product equals the one
before: three bits an entry. The k-th sample with a code is the k-th such code in `merged`, counted from the
end if its level is negative. `marks` holds prefix sums of both, so that any tile can be read on its own.

Indices are unsigned, which spares Numba's test for a negative one.
"""

import numpy as np

from gxeflow.linalg.kernels.cpu_loops import Array, allocating, compiled, lowest_bit, popcount
from gxeflow.linalg.packing import LOW_BITS

WORDS_PER_MARK = 16
SAMPLES_AT_ONCE = 4096  # so that four places in a buffer fit one 64-bit word
EVERY_SAMPLE = np.array([0, LOW_BITS, ~LOW_BITS, -1])  # each code, repeated across a word
LARGEST = np.iinfo(np.int64).max
ONE = np.uint64(1)


@compiled
def _matches(word: int, code: int) -> int:
    differs = word ^ EVERY_SAMPLE[code]
    return ~(differs | differs >> 1) & LOW_BITS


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


@allocating
def _split_into_runs(runs: Array, words: Array, levels: Array, factor: Array, starts: Array, sizes: Array) -> None:
    """Write each code's products, ascending, as integers that order as they do. LARGEST ends each run."""
    for code in range(4):
        level, run, keys = levels[code], runs[starts[code] :].view(np.float64), runs[starts[code] :]
        place, step = (sizes[code] - 1, -1) if level < 0 else (0, 1)
        for word in range(len(words)):
            matches = _matches(words[word], code)
            if word == len(words) - 1:
                matches &= (1 << 2 * (len(factor) & 31)) - 1
            for _ in range(popcount(matches)):
                run[np.uint64(place)] = level * factor[np.uint64(32 * word + (lowest_bit(matches) >> 1))]
                matches &= matches - 1
                place += step
        for k in range(sizes[code]):
            keys[k] = keys[k] if keys[k] >= 0 else -(keys[k] & LARGEST)
        keys[sizes[code]] = LARGEST


@compiled
def _merge(keys: Array, codes: Array, old_keys: Array, old_codes: Array, run: Array, code: int, size: int) -> None:
    i = j = np.uint64(0)
    for k in range(size):
        left, right = old_keys[i], run[j]
        from_run = np.uint64(right < left)
        keys[k] = min(left, right)
        codes[k] = old_codes[i] ^ ((old_codes[i] ^ code) & -np.int64(from_run))
        i, j = i + ONE - from_run, j + from_run
    keys[size] = LARGEST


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
    runs, sizes, starts = np.empty(room, np.int64), np.empty(4, np.int64), np.zeros(4, np.int64)
    # One key stands before each buffer, for the first to be compared with.
    keys, codes = np.full((2, room), -LARGEST), np.zeros((2, room), np.uint8)
    for row in range(first, last):
        _mark(marks[row, 0], words[row])
        for code in range(4):
            sizes[code] = _count_before(words[row], marks[row, 0], code, n)
            starts[code] = starts[code - 1] + sizes[code - 1] + 1 if code else 0
        _split_into_runs(runs, words[row], levels[row], factor, starts, sizes)
        keys[0, 1], size, old = LARGEST, 0, 0
        for _ in range(4):
            code = int(sizes.argmin())  # the longest run goes last, and so is copied least
            size, sizes[code] = size + sizes[code], LARGEST
            _merge(keys[1 - old, 1:], codes[1 - old], keys[old, 1:], codes[old], runs[starts[code] :], code, size)
            old = 1 - old
        _pack(merged[row], ties[row], keys[old], codes[old], n)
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
def _scores(out: Array, merged: Array, ties: Array, marks: Array, code: int, skipped: int, table: Array) -> None:
    """Write the scores of a code's members in rank order, after the first `skipped`."""
    low, high = 0, len(marks)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if marks[middle, code] <= skipped else (low, middle)
    word, skipped = low * WORDS_PER_MARK, skipped - marks[low, code]
    while skipped >= popcount(_matches(merged[word], code)):
        skipped -= popcount(_matches(merged[word], code))
        word += 1
    matches = _matches(merged[word], code)
    for _ in range(skipped):
        matches &= matches - 1
    done = start = stop = 0
    while True:
        count = min(popcount(matches), len(out) - done)
        tied = ties[word] != 0 or (word + 1 < len(ties) and ties[word + 1] & 1 != 0)
        if tied:
            for k in range(done, done + count):
                position = 32 * word + (lowest_bit(matches) >> 1)
                if position >= stop:
                    start, stop = _tied_span(ties, position)
                out[np.uint64(k)] = table[np.uint64(start + stop + 1)]
                matches &= matches - 1
        else:
            for k in range(done, done + count):
                out[np.uint64(k)] = table[np.uint64(64 * word + 2 + lowest_bit(matches))]
                matches &= matches - 1
        done, word = done + count, word + 1
        if done == len(out):
            return
        matches = _matches(merged[word], code)


@compiled
def _read_column(
    target: Array, column: tuple[Array, Array, Array, Array, Array], n: int, table: Array, start: int, buffer: Array
) -> None:
    words, merged, ties, marks, levels = column
    used = places = steps = 0
    for code in range(4):
        before = _count_before(words, marks[0], code, start)
        size = _count_before(words, marks[0], code, start + len(target)) - before
        if size and levels[code] < 0:
            before = _count_before(words, marks[0], code, n) - before - size
            places, steps = places | (used + size) << 16 * code, steps | 1 << code
        else:
            places |= (used + 1) << 16 * code
        if size:
            _scores(buffer[used + 1 : used + 1 + size], merged, ties, marks[1], code, before, table)
        used += size
    for first in range(0, len(target), 32):
        codes, some = words[(start + first) >> 5], target[first : first + 32]
        for k in range(len(some)):
            shift = 16 * (codes & 3)
            some[k] = buffer[np.uint64(places >> shift & 0xFFFF)]
            places += (1 - 2 * (steps >> (codes & 3) & 1)) << shift
            codes >>= 2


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
    buffer = np.empty(SAMPLES_AT_ONCE + 1, out.dtype)
    for row in range(first, last):
        column = words[row], merged[row], ties[row], marks[row], levels[row]
        for part in range(start, stop, SAMPLES_AT_ONCE):
            target = out[row, part - start : min(part + SAMPLES_AT_ONCE, stop) - start]
            _read_column(target, column, n, table, part, buffer)
