"""Triton programs. Most fill BLOCK entries of one row of `out`; `cpu.py` describes what with."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from gxeflow.linalg import packing

LOW_BITS = tl.constexpr(packing.LOW_BITS)
COUNT_BITS = tl.constexpr(packing.COUNT_BITS)
COUNT_MASK = tl.constexpr(packing.COUNT_MASK)
NO_DOSAGE = tl.constexpr(packing.NO_DOSAGE)
DIGIT_BIAS = tl.constexpr(packing.DIGIT_BIAS)
GAPS_AT_ONCE = tl.constexpr(16)
TILES_IN_A_BAND = tl.constexpr(16)


@triton.jit
def _place(blocks, BLOCK: tl.constexpr):
    program = tl.program_id(0)
    return (program // blocks).to(tl.int64), (program % blocks) * BLOCK + tl.arange(0, BLOCK)


@triton.jit(do_not_specialize=["stride", "width", "blocks", "packed_stride", "n_samples", "recoding"])
def take_samples(out, stride, width, blocks, packed, packed_stride, samples, n_samples, recoding, BLOCK: tl.constexpr):
    row, half = _place(blocks, BLOCK)
    slot = tl.arange(0, 16)[None, :]
    position = half[:, None] * 16 + slot
    wanted = position < n_samples
    sample = tl.load(samples + position, mask=wanted, other=0)
    code = (tl.load(packed + row * packed_stride + (sample >> 2)).to(tl.int32) >> (2 * (sample & 3))) & 3
    code = tl.where(wanted, (recoding >> (2 * code)) & 3, 0)
    tl.store(out + row * stride + half, tl.sum(code << (2 * slot), axis=1), mask=half < width)


@triton.jit(do_not_specialize=["stride", "width", "blocks"])
def count_codes(out, stride, width, blocks, words, BLOCK: tl.constexpr):
    row, word = _place(blocks, BLOCK)
    codes = tl.load(words + row * stride + word, mask=word < width, other=0)
    low, high = codes & LOW_BITS, (codes >> 1) & LOW_BITS
    ones = libdevice.popc(low & ~high).to(tl.int64)
    twos = libdevice.popc(high & ~low).to(tl.int64)
    threes = libdevice.popc(low & high).to(tl.int64)
    counts = ones | (twos << COUNT_BITS) | (threes << (2 * COUNT_BITS))
    tl.store(out + row * stride + word, counts, mask=word < width)


@triton.jit(do_not_specialize=["blocks", "halves_stride", "first_half"])
def expand(out, stride, width, blocks, halves, halves_stride, levels, first_half, weights, BLOCK: tl.constexpr):
    row, k = _place(blocks, BLOCK)
    codes = tl.load(halves + row * halves_stride + first_half + (k >> 4), mask=k < width, other=0) >> (2 * (k & 15))
    odd, level = (codes & 1) == 1, levels + 4 * row
    lower = tl.where(odd, tl.load(level + 1), tl.load(level))
    upper = tl.where(odd, tl.load(level + 3), tl.load(level + 2))
    values = tl.where((codes & 2) == 2, upper, lower)
    if weights is not None:
        values = values * tl.load(weights + k, mask=k < width, other=0)
    tl.store(out + row * stride + k, values, mask=k < width)


@triton.jit(do_not_specialize=["width", "blocks", "row_stride", "start"])
def expand_dosages(
    out, stride, width, blocks, rows, row_stride, by_row, start, POWER: tl.constexpr, BLOCK: tl.constexpr
):
    row, k = _place(blocks, BLOCK)
    steps = tl.load(rows + row * row_stride + start + k, mask=k < width, other=0).to(tl.int32)
    offset, unit, gap = tl.load(by_row + 3 * row), tl.load(by_row + 3 * row + 1), tl.load(by_row + 3 * row + 2)
    value = (steps.to(offset.dtype) + offset) / unit
    if POWER == 2:
        value = value * value
    value = tl.where(steps == NO_DOSAGE, gap, value)
    tl.store(out + row * stride + k, value.to(out.dtype.element_ty), mask=k < width)


@triton.jit(do_not_specialize=["width", "blocks", "row_stride", "start", "bits"])
def dosage_digits(
    out, stride, width, blocks, rows, row_stride, offsets, signs, start, bits, POWER: tl.constexpr, BLOCK: tl.constexpr
):
    row, k = _place(blocks, BLOCK)
    steps = tl.load(rows + row * row_stride + start + k, mask=k < width, other=0).to(tl.int64)
    whole = steps + tl.load(offsets + row)
    if POWER == 2:
        whole = whole * whole
    whole = tl.where(steps == NO_DOSAGE, 0, whole * tl.load(signs + row))
    digit = (((whole + DIGIT_BIAS) >> bits.to(tl.int64)) & 255) - 128
    tl.store(out + row * stride + k, digit.to(tl.int8), mask=k < stride)  # whole rows allow wide stores


@triton.jit(do_not_specialize=["stride", "n_samples"])
def sum_steps(out, rows, stride, is_chosen, n_samples, reaches, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    unit, reach = tl.load(rows + row * stride + n_samples).to(tl.int32), tl.load(reaches + row)
    # A lane's sum of steps fits 32 bits for far more samples than a study may have.
    count, total, squares = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int64)
    zeros, ones, twos = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    for start in range(0, n_samples, BLOCK):
        sample = start + tl.arange(0, BLOCK)
        steps = tl.load(rows + row * stride + sample, mask=sample < n_samples, other=0).to(tl.int32)
        known = (tl.load(is_chosen + sample, mask=sample < n_samples, other=0) != 0) & (steps != NO_DOSAGE)
        steps = tl.where(known, steps, 0)
        count += known.to(tl.int32)
        total += steps
        squares += (steps * steps).to(tl.int64)
        zeros += (known & (steps <= reach - unit)).to(tl.int32)
        ones += (known & (tl.abs(steps) <= reach)).to(tl.int32)
        twos += (known & (steps >= unit - reach)).to(tl.int32)
    tl.store(out + 7 * row, unit.to(tl.int64))
    tl.store(out + 7 * row + 1, tl.sum(count.to(tl.int64)))
    tl.store(out + 7 * row + 2, tl.sum(total.to(tl.int64)))
    tl.store(out + 7 * row + 3, tl.sum(squares))
    tl.store(out + 7 * row + 4, tl.sum(zeros.to(tl.int64)))
    tl.store(out + 7 * row + 5, tl.sum(ones.to(tl.int64)))
    tl.store(out + 7 * row + 6, tl.sum(twos.to(tl.int64)))


@triton.jit(do_not_specialize=["height", "width", "depth"])
def multiply_bytes(
    out, left, right, height, width, depth, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr
):
    # Neighbouring programs run down a band of tiles, so that they share their operands in the cache.
    in_a_band = TILES_IN_A_BAND * tl.cdiv(width, COLUMNS)
    first, place = tl.program_id(0) // in_a_band * TILES_IN_A_BAND, tl.program_id(0) % in_a_band
    band = tl.minimum(tl.cdiv(height, ROWS) - first, TILES_IN_A_BAND)
    top, start = (first + place % band) * ROWS, (place // band) * COLUMNS
    total = tl.zeros((ROWS, COLUMNS), tl.int32)
    for k in range(0, depth, DEPTH):  # what lies beyond an operand reads as zero
        total = tl.dot(left.load([top, k]), right.load([start, k]).T, total, out_dtype=tl.int32)
    row, column = top + tl.arange(0, ROWS)[:, None], start + tl.arange(0, COLUMNS)[None, :]
    tl.store(out + row.to(tl.int64) * width + column, total, mask=(row < height) & (column < width))


@triton.jit(do_not_specialize=["blocks", "index_stride", "start"])
def look_up(out, stride, width, blocks, index, index_stride, table, start, BLOCK: tl.constexpr):
    row, k = _place(blocks, BLOCK)
    found = tl.load(index + row * index_stride + start + k, mask=k < width, other=0)
    tl.store(out + row * stride + k, tl.load(table + found), mask=k < width)


@triton.jit(do_not_specialize=["stride", "width"])
def list_gaps(words, stride, width, offsets, gaps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    first = tl.load(offsets + row)
    for start in range(0, width, BLOCK):
        word = start + tl.arange(0, BLOCK)
        codes = tl.load(words + row * stride + word, mask=word < width, other=0)
        flags = codes & (codes >> 1) & LOW_BITS
        counts = libdevice.popc(flags)
        places = first + tl.cumsum(counts, 0) - counts
        for step in range(tl.max(counts)):
            lowest = libdevice.popc(~flags & (flags - 1))
            tl.store(gaps + places + step, 32 * word + (lowest >> 1), mask=step < counts)
            flags &= flags - 1
        first += tl.sum(counts)


@triton.jit(do_not_specialize=["blocks", "n_rows"])
def sum_over_gaps(sums, stride, width, blocks, n_rows, missing, quads, offsets, gaps, BLOCK: tl.constexpr):
    # Each int32 holds four columns. Neighbouring programs share columns here, which then stay in cache.
    row, k = (tl.program_id(0) % n_rows).to(tl.int64), (tl.program_id(0) // n_rows) * BLOCK + tl.arange(0, BLOCK)
    first, last = tl.load(offsets + row), tl.load(offsets + row + 1)
    byte = 8 * tl.arange(0, 4)[None, :]
    total, absent = tl.zeros((BLOCK, 4), tl.int32), tl.zeros((BLOCK, 4), tl.int32)
    for start in range(first, last, GAPS_AT_ONCE):
        some_total, some_absent = tl.zeros((BLOCK,), tl.int32), tl.zeros((BLOCK,), tl.int32)
        for step in tl.static_range(GAPS_AT_ONCE):
            sample = tl.load(gaps + start + step, mask=start + step < last, other=0)
            place = quads + (sample >> 2).to(tl.int64) * width + k
            codes = tl.load(place, mask=(start + step < last) & (k < width), other=0) >> (2 * (sample & 3))
            some_total += codes & 0x03030303
            some_absent += codes & (codes >> 1) & 0x01010101
        total += (some_total[:, None] >> byte) & 255
        absent += (some_absent[:, None] >> byte) & 255
    column = 4 * k[:, None] + tl.arange(0, 4)[None, :]
    tl.store(sums + row * stride + column, total, mask=(k < width)[:, None])
    tl.store(missing + row * stride + column, absent, mask=(k < width)[:, None])


@triton.jit(do_not_specialize=["blocks", "n_rows"])
def sum_listed_rows(out, stride, width, blocks, n_rows, matrix, offsets, listed, BLOCK: tl.constexpr):
    # Neighbouring programs share columns, which then stay in cache.
    row, k = (tl.program_id(0) % n_rows).to(tl.int64), (tl.program_id(0) // n_rows) * BLOCK + tl.arange(0, BLOCK)
    first, last = tl.load(offsets + row), tl.load(offsets + row + 1)
    total = tl.zeros((GAPS_AT_ONCE, BLOCK), tl.int32)
    for start in range(first, last, GAPS_AT_ONCE):
        place = start + tl.arange(0, GAPS_AT_ONCE)
        chosen = tl.load(listed + place, mask=place < last, other=0).to(tl.int64)
        inside = (place < last)[:, None] & (k < width)[None, :]
        total += tl.load(matrix + chosen[:, None] * width + k[None, :], mask=inside, other=0).to(tl.int32)
    tl.store(out + row * stride + k, tl.sum(total, axis=0), mask=k < width)


@triton.jit(do_not_specialize=["n_rows", "n_samples"])
def power_sums(
    parts, values, weights, n_rows, n_samples, POWERS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    k = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = (row < n_rows)[:, None] & (k < n_samples)[None, :]
    base = tl.load(values + row[:, None] * n_samples + k[None, :], mask=inside, other=0.0)
    power, place = base, parts + (tl.program_id(1) * n_rows + row) * POWERS
    for j in tl.static_range(POWERS):
        power = power * base
        own = tl.load(weights + j * n_samples + k, mask=k < n_samples, other=0.0)
        tl.store(place + j, tl.sum(power * own[None, :], axis=1), mask=row < n_rows)


@triton.jit(do_not_specialize=["n_rows", "n_basis"])
def coded_power_sums(
    parts, halves, columns, levels, mix, slopes, terms, basis, weights, n_rows, width, n_basis,
    TERMS: tl.constexpr, POWERS: tl.constexpr, DEPTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row, k = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    own, inside, depth = tl.minimum(row, n_rows - 1), k < width, tl.arange(0, DEPTH)
    left = tl.load(slopes + own[:, None] * n_basis + depth[None, :], mask=(depth < n_basis)[None, :], other=0.0)
    is_known = (depth < n_basis)[:, None] & inside[None, :]
    base = tl.dot(left, tl.load(basis + depth[:, None] * width + k[None, :], mask=is_known, other=0.0))
    half = tl.minimum(tl.program_id(1) * (BLOCK // 16) + tl.arange(0, BLOCK // 16), width // 16 - 1)
    packed = tl.load(halves + tl.load(columns + own)[:, None] * (width // 16) + half[None, :])
    codes = tl.reshape(packed[:, :, None] >> (2 * tl.arange(0, 16))[None, None, :], (ROWS, BLOCK))
    odd, level = (codes & 1) == 1, levels + 4 * own
    lower = tl.where(odd, tl.load(level + 1)[:, None], tl.load(level)[:, None])
    upper = tl.where(odd, tl.load(level + 3)[:, None], tl.load(level + 2)[:, None])
    values = tl.where((codes & 2) == 2, upper, lower)
    for term in tl.static_range(TERMS):
        of_term = tl.load(terms + term * width + k, mask=inside, other=0.0)
        base += values * tl.load(mix + own * TERMS + term)[:, None] * of_term[None, :]
    power, place = base, parts + tl.program_id(1).to(tl.int64) * POWERS * n_rows + row
    for j in tl.static_range(POWERS):
        power = power * base
        of_power = tl.load(weights + j * width + k, mask=inside, other=0.0)
        tl.store(place + j * n_rows, tl.sum(power * of_power[None, :], axis=1), mask=row < n_rows)


@triton.jit(do_not_specialize=["levels_step", "samples_step", "weights_step", "n_sets", "n_columns", "n_samples"])
def sum_over_samples(
    parts, by_half, levels, levels_step, samples, samples_step, weights, weights_step, weights_down, weights_across,
    factors, n_sets, n_columns, n_samples, width,
    RUN: tl.constexpr, COLUMNS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    # Neighbouring programs share columns, which then stay in cache.
    own, column = tl.program_id(0) % n_sets, tl.program_id(0) // n_sets * COLUMNS + tl.arange(0, COLUMNS)
    k, first = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH), tl.program_id(2) * RUN
    # What lies beyond the last column or weight repeats it, and is not stored.
    taken, total = tl.minimum(column, n_columns - 1), tl.zeros((WIDTH, COLUMNS), tl.float64)
    level, weights = levels + own * levels_step + 4 * taken, weights + own.to(tl.int64) * weights_step
    zero, one = tl.load(level)[None, :], tl.load(level + 1)[None, :]
    two, gap = tl.load(level + 2)[None, :], tl.load(level + 3)[None, :]
    across = tl.minimum(k, width - 1)[:, None] * weights_across
    for start in range(first, tl.minimum(first + RUN, n_samples), BLOCK):
        place = start + tl.arange(0, BLOCK)
        inside = place < n_samples
        sample = tl.load(samples + own * samples_step + place, mask=inside, other=0).to(tl.int32)[:, None]
        codes = tl.load(by_half + ((sample >> 4) * n_columns + taken[None, :])) >> (2 * (sample & 15))
        odd = (codes & 1) == 1
        values = tl.where((codes & 2) == 2, tl.where(odd, gap, two), tl.where(odd, one, zero))
        weight = tl.load(weights + (place[None, :] * weights_down + across), mask=inside[None, :], other=0.0)
        if factors is not None:
            weight *= tl.load(factors + own * n_samples + place, mask=inside, other=0.0)[None, :]
        total = tl.dot(weight.to(tl.float64), values, total, out_dtype=tl.float64)
    at = ((tl.program_id(2).to(tl.int64) * n_columns + column[None, :]) * n_sets + own) * width + k[:, None]
    tl.store(parts + at, total, mask=(k < width)[:, None] & (column < n_columns)[None, :])


@triton.jit(do_not_specialize=["stride", "width", "blocks", "n_terms"])
def scale_and_add(values, stride, width, blocks, mix, terms, n_terms, added, BLOCK: tl.constexpr):
    row, k = _place(blocks, BLOCK)
    own, rest = tl.load(values + row * stride + k, mask=k < width), tl.load(added + row * width + k, mask=k < width)
    scale = tl.zeros_like(own)
    for term in range(n_terms):
        scale += tl.load(mix + row * n_terms + term) * tl.load(terms + term * width + k, mask=k < width)
    tl.store(values + row * stride + k, own * scale + rest, mask=k < width)


@triton.jit
def _softplus(x):
    return tl.maximum(x, 0.0) + libdevice.log1p(tl.exp(-tl.abs(x)))


@triton.jit(do_not_specialize=["n_samples"])
def tilted_sums(
    parts,
    loadings,
    rows,
    tilts,
    links,
    n_samples,
    WITH_CUMULANT: tl.constexpr,
    ARE_COUNTS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    test, k = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    z = tl.load(loadings + tl.load(rows + test) * n_samples + k, mask=k < n_samples, other=0.0)
    link, moved = tl.load(links + k, mask=k < n_samples, other=0.0), z * tl.load(tilts + test)
    if ARE_COUNTS:
        mean = tl.exp(link)
        rise = mean * libdevice.expm1(moved)
        variance, cumulant = mean + rise, rise
    else:
        mean, tilted = tl.sigmoid(link), tl.sigmoid(link + moved)
        rise, variance, cumulant = tilted - mean, tilted * (1 - tilted), _softplus(link + moved) - _softplus(link)
    place, step = parts + test * tl.num_programs(1) + tl.program_id(1), tl.num_programs(0) * tl.num_programs(1)
    tl.store(place, tl.sum(z * rise))
    tl.store(place + step, tl.sum(z * z * variance))
    if WITH_CUMULANT:
        tl.store(place + 2 * step, tl.sum(cumulant - moved * mean))


@triton.jit(do_not_specialize=["n_samples"])
def logistic_step(rows, parts, odds, own, slopes, offset, cases, n_samples, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    fit, k = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside, columns = k < n_samples, own + fit * WIDTH * n_samples + k
    total = tl.load(odds + fit * n_samples + k, mask=inside, other=0.0) + tl.load(offset + k, mask=inside, other=0.0)
    for j in tl.static_range(WIDTH):
        total += tl.load(slopes + fit * WIDTH + j) * tl.load(columns + j * n_samples, mask=inside, other=0.0)
    risk = 1 / (1 + tl.exp(-total))
    for i in tl.static_range(WIDTH + 1):
        if i == 0:
            row = tl.load(cases + k, mask=inside, other=0.0) - risk
        else:
            row = risk * (1 - risk) * tl.load(columns + (i - 1) * n_samples, mask=inside, other=0.0)
        place = fit * (WIDTH + 1) + i
        tl.store(rows + place * n_samples + k, row, mask=inside)
        for j in tl.static_range(WIDTH):
            product = tl.sum(row * tl.load(columns + j * n_samples, mask=inside, other=0.0))
            tl.store(parts + (place * WIDTH + j) * tl.num_programs(0) + tl.program_id(0), product)


@triton.jit(do_not_specialize=["height"])
def row_products(
    parts, left, left_step, left_stride, right, right_step, right_stride, height, n_samples,
    RUN: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    matrix, row, total = tl.program_id(1).to(tl.int64), tl.arange(0, 16), tl.zeros((16, 16), tl.float32)
    left += matrix * left_step + row[:, None] * left_stride
    right += matrix * right_step + row[None, :] * right_stride
    for start in range(0, RUN, BLOCK):
        k = tl.program_id(0) * RUN + start + tl.arange(0, BLOCK)
        one = tl.load(left + k[None, :], mask=(row < height)[:, None] & (k < n_samples)[None, :], other=0.0)
        other = tl.load(right + k[:, None], mask=(row < height)[None, :] & (k < n_samples)[:, None], other=0.0)
        total += tl.dot(one, other, input_precision="tf32x3")
    place = parts + ((tl.program_id(0) * tl.num_programs(1) + matrix) * height + row[:, None]) * height + row[None, :]
    tl.store(place, total, mask=(row < height)[:, None] & (row < height)[None, :])


@triton.jit
def _count_before(words, before, position, CODE: tl.constexpr):
    codes, counts = tl.load(words + (position >> 5)), tl.load(before + (position >> 5))
    low = codes if CODE & 1 else ~codes
    high = codes if CODE & 2 else ~codes
    earlier = (tl.full((), 1, tl.int64) << (2 * (position & 31)).to(tl.int64)) - 1
    within = libdevice.popc(low & (high >> 1) & LOW_BITS & earlier)
    if CODE == 0:
        others = (counts & COUNT_MASK) + ((counts >> COUNT_BITS) & COUNT_MASK) + (counts >> (2 * COUNT_BITS))
        whole = (position & ~31) - others.to(tl.int32)
    else:
        whole = ((counts >> (COUNT_BITS * (CODE - 1))) & COUNT_MASK).to(tl.int32)
    return whole + within


@triton.jit
def _bisect(values, n_values, size, product, PAST: tl.constexpr):
    """The first values whose products with `size` reach `product`, or pass it."""
    low = tl.zeros(product.shape, tl.int32)
    high = low + n_values - 1
    while tl.max(high - low) > 1:
        middle = (low + high) >> 1
        found = tl.load(values + middle) * size
        short = found <= product if PAST else found < product
        low, high = tl.where(short, middle, low), tl.where(short, high, middle)
    return high


@triton.jit(do_not_specialize=["stride", "width", "blocks", "n_words", "n_samples", "n_values", "n_cells", "start"])
def rank_products(
    out, stride, width, blocks, words, before, n_words, levels, index, n_samples,
    values, n_values, starts, grid, n_cells, origin: tl.float64, cells_per_unit: tl.float64, table, start,
    BLOCK: tl.constexpr,
):  # fmt: skip
    row, k = _place(blocks, BLOCK)
    words, before, levels = words + row * n_words, before + row * n_words, levels + 4 * row
    sample = start + tl.minimum(k, width - 1)
    mine = (tl.load(words + (sample >> 5)) >> (2 * (sample & 31)).to(tl.int64)) & 3
    own_product = tl.load(levels + mine) * tl.load(values + tl.load(index + sample))
    ranks = tl.full((BLOCK,), 1, tl.int32)
    for code in tl.static_range(4):
        level, members = tl.load(levels + code), _count_before(words, before, n_samples, code)
        if level == 0:
            ranks += members * ((own_product > 0).to(tl.int32) + (own_product >= 0).to(tl.int32))
        else:
            size, product = tl.abs(level), tl.where(level > 0, own_product, -own_product)
            cell = product * (cells_per_unit / size) - origin * cells_per_unit
            low = tl.load(grid + tl.minimum(tl.maximum(cell, 0.0), n_cells - 1.0).to(tl.int32))
            low += (tl.load(values + low) * size < product).to(tl.int32)
            high = low + (tl.load(values + low) * size == product).to(tl.int32)
            right = (tl.load(values + low - 1) * size < product) & (tl.load(values + high) * size > product)
            if tl.min(right.to(tl.int32)) == 0:
                low = _bisect(values, n_values, size, product, False)
                high = _bisect(values, n_values, size, product, True)
            below = _count_before(words, before, tl.load(starts + low), code)
            below += _count_before(words, before, tl.load(starts + high), code)
            ranks += tl.where(level > 0, below, 2 * members - below)
    tl.store(out + row * stride + k, tl.load(table + ranks), mask=k < width)
