"""Byte loops that find cells and parse numbers. Numba compiles them for large inputs.

They are written here because pandas accepts short rows and is slow on very wide ones, and
`numpy.loadtxt` knows no missing values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.files.jit import compiled

COMPILE_FROM_BYTES = 1 << 19  # below this, the interpreter finishes before Numba has loaded

NUMBER, MISSING, LONG_NUMBER, TEXT = range(4)
ROW_START, ROW_LINE, ROW_FIELDS, ROW_FILLED = range(4)
TAB, LINE_FEED, SPACE, QUOTE, BACKSLASH = b'\t\n "\\'
PLUS, MINUS, POINT, ZERO, NINE, LETTER_A, LETTER_N, LETTER_E, LOWER_E = b"+-.09ANEe"
POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
SPLITTER = 2.0**27 + 1


def for_size(kernel: Callable[..., Any], n_bytes: int) -> Callable[..., Any]:
    return compiled(kernel) if n_bytes >= COMPILE_FROM_BYTES else kernel


def find_cells(
    data: bytes,
    position: int,
    separator: int,
    slots: NDArray[np.int32],
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    rows: NDArray[np.int64],
) -> tuple[int, int, int]:
    """Split records from `position` until `rows` is full or `data`, which ends in a line feed, runs out.

    A `separator` of SPACE means any run of blanks. Field j of record i, without blanks and quotes,
    is at `starts` and `ends` [i, slots[j]], unless the slot is negative. `rows[i]` gets the record's
    offset, line, number of fields, and number up to the last that is not empty.
    Returns the records found, the new position and the lines passed.
    """
    size, row, line = len(data), 0, 0
    while position < size and row < len(rows):
        at, field, filled, inner_lines = position, 0, 0, 0
        while True:
            while data[at] == SPACE or (data[at] == TAB and separator != TAB):
                at += 1
            if separator == SPACE and data[at] == LINE_FEED:
                break
            start, end, is_quoted = at, at, False
            if data[at] == QUOTE:
                end, breaks = at + 1, 0
                while end < size:
                    if data[end] == QUOTE:
                        after = data[end + 1]
                        if after == QUOTE and data[end - 1] != BACKSLASH:
                            end += 1
                        elif data[end - 1] != BACKSLASH or after in (separator, LINE_FEED):
                            break
                    elif data[end] == LINE_FEED:
                        breaks += 1
                    end += 1
                if end >= size:
                    return row, position, line
                at = end + 1
                while data[at] == SPACE or (data[at] == TAB and separator != TAB):
                    at += 1
                is_quoted = data[at] in (separator, LINE_FEED) or (separator == SPACE and at > end + 1)
                if is_quoted:
                    start += 1
                    inner_lines += breaks
            if not is_quoted:
                at, other = start, TAB if separator == SPACE else separator
                while data[at] != separator and data[at] != LINE_FEED and data[at] != other:
                    at += 1
                end = at
                while end > start and (data[end - 1] == SPACE or data[end - 1] == TAB):
                    end -= 1
            if field < len(slots) and slots[field] >= 0:
                starts[row, slots[field]] = start
                ends[row, slots[field]] = end
            field += 1
            if end > start:
                filled = field
            if data[at] == LINE_FEED:
                break
            if separator != SPACE:
                at += 1
        rows[row, ROW_START] = position
        rows[row, ROW_LINE] = line
        rows[row, ROW_FIELDS] = field
        rows[row, ROW_FILLED] = filled
        position, row, line = at + 1, row + 1, line + 1 + inner_lines
    return row, position, line


def parse_numbers(
    data: bytes,
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    mark: int,
    values: NDArray[np.float64],
    kinds: NDArray[np.uint8],
    long_numbers: NDArray[np.uint8],
) -> int:
    """Give each cell a kind and, where that is quick, its correctly rounded value; else NaN.

    Up to 15 digits and a power of ten up to 22 are both exact in float64, so one operation rounds
    correctly. Numbers that are too long are copied to `long_numbers`; the bytes used are returned.
    """
    used = 0
    for cell in range(len(starts)):
        start, end = int(starts[cell]), int(ends[cell])
        values[cell] = np.nan
        if end == start or (end == start + 2 and data[start] == LETTER_N and data[start + 1] == LETTER_A):
            kinds[cell] = MISSING
            continue
        at = start + 1 if data[start] == MINUS or data[start] == PLUS else start
        mantissa, digits, zeros, power = 0, 0, 0, 0
        has_digit, has_mark = False, False
        while at < end:
            byte = data[at]
            if ZERO <= byte <= NINE:
                has_digit = True
                if has_mark:
                    power -= 1
                if byte == ZERO:  # held back, so that trailing zeros do not count as digits
                    zeros += 1 if digits else 0
                else:
                    digits += zeros + 1
                    if digits <= 18:
                        for _ in range(zeros):
                            mantissa *= 10
                        mantissa = 10 * mantissa + (byte - ZERO)
                    zeros = 0
            elif byte == mark and not has_mark:
                has_mark = True
            else:
                break
            at += 1
        if at + 1 < end and (data[at] == LOWER_E or data[at] == LETTER_E):
            sign, exponent = data[at + 1], 0
            at += 2 if at + 2 < end and sign in (MINUS, PLUS) else 1
            while at < end and ZERO <= data[at] <= NINE:
                exponent = min(10 * exponent + (data[at] - ZERO), 1 << 40)
                at += 1
            power += -exponent if sign == MINUS else exponent
        power += zeros
        if at < end or not has_digit:
            kinds[cell] = TEXT
            continue
        value = np.nan
        if digits <= 15 and -22 <= power <= 22:
            value = mantissa * POWERS_OF_TEN[power] if power >= 0 else mantissa / POWERS_OF_TEN[-power]
        elif digits <= 18 and -22 <= power <= 0:
            # Divide, then correct by the remainder, which Dekker's splitting into halves makes exact.
            divisor, rounded = POWERS_OF_TEN[-power], float(mantissa)
            quotient = rounded / divisor
            product = quotient * divisor
            q_high = SPLITTER * quotient - (SPLITTER * quotient - quotient)
            d_high = SPLITTER * divisor - (SPLITTER * divisor - divisor)
            q_low, d_low = quotient - q_high, divisor - d_high
            excess = ((q_high * d_high - product) + q_high * d_low + q_low * d_high) + q_low * d_low
            step = ((rounded - product) - excess + (mantissa - int(rounded))) / divisor
            if quotient + step * (1 + 1e-9) == quotient + step * (1 - 1e-9):  # not near a tie
                value = quotient + step
        if value == value:
            values[cell] = -value if data[start] == MINUS else value
            kinds[cell] = NUMBER
        else:
            kinds[cell] = LONG_NUMBER
            for at in range(start, end):
                long_numbers[used] = POINT if data[at] == mark else data[at]
                used += 1
            long_numbers[used] = SPACE
            used += 1
    return used
