"""Lines of tab-separated texts and numbers, written by a compiled loop.

A biobank's scans have billions of numbers. Python's `%` takes ten times as long over each, and pandas longer still.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers, spans
from gxeflow.files.jit import compiled

DIGITS = 7
MISSING = "#NA"
COMPILE_FROM_FIELDS = 20_000  # below this, the interpreter finishes before Numba has loaded
ROWS_IN_CACHE = 2048
POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(309)])
TAB, LINE_FEED, PLUS, MINUS, POINT, LETTER_E, ZERO = b"\t\n+-.e0"

# Text is written in words of eight bytes, and what is too much is then overwritten.
WORD = 8
LEADING_ZEROS, ZEROS, MISSING_WORD, INFINITY = (
    int.from_bytes(text.encode(), "little") for text in ("0.000", "0" * DIGITS, MISSING, "inf")
)
# A number is spelt as these words. The last has the sizes of the others, a byte each.
SIGN_AND_ZEROS, FIGURES, EXPONENT, SIZES = range(4)
LONGEST_NUMBER, LONG_EXPONENT = 28, 1000


@dataclass(frozen=True)
class Texts:
    """A column of texts, packed into one buffer.

    Text k is the UTF-8 `data[offsets[k] : offsets[k + 1]]`. A single one serves every line.
    """

    data: NDArray[np.uint8]
    offsets: Integers

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        encoded = [text.encode() for text in texts]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))

    def __getitem__(self, index: int) -> str:
        return self.data[self.offsets[index] : self.offsets[index + 1]].tobytes().decode()

    def take(self, chosen: Flags) -> "Texts":
        sizes = np.diff(self.offsets)
        return Texts(self.data[np.repeat(chosen, sizes)], np.append(0, sizes[chosen].cumsum()))


@dataclass(frozen=True)
class Numbers:
    """Values with their significant `digits`. If they `are_log_p`, they are written as p-values, however small."""

    values: Floats
    digits: Floats | int = DIGITS
    are_log_p: bool = False


Field = Texts | Numbers | Floats | str


def format_lines(fields: Sequence[Field], chosen: Flags) -> NDArray[np.uint8]:
    """The chosen rows as the bytes of tab-separated lines.

    With seven digits, numbers are as by `%.7g` and p-values as by `%.6e`. NaN is `MISSING`.
    """
    texts = [Texts.of([one]) if isinstance(one, str) else one for one in fields if isinstance(one, str | Texts)]
    numbers = [one if isinstance(one, Numbers) else Numbers(one) for one in fields if not isinstance(one, str | Texts)]
    is_text, rows = np.array([isinstance(one, str | Texts) for one in fields]), np.flatnonzero(chosen)
    starts, columns = (np.cumsum([0, *(len(getattr(one, name)) for one in texts)]) for name in ("data", "offsets"))
    offsets = np.concatenate([*(one.offsets + start for one, start in zip(texts, starts, strict=False)), [0]])
    data = _words(np.concatenate([*(one.data for one in texts), np.zeros(WORD, np.uint8)]))
    room = sum(len(one.data) * (len(rows) if len(one.offsets) == 2 else 1) for one in texts)
    out = np.empty(WORD + room + len(rows) * (len(fields) + LONGEST_NUMBER * len(numbers)), np.uint8)
    is_large = len(rows) * len(fields) >= COMPILE_FROM_FIELDS
    spell, join = (compiled(_spell), compiled(_join)) if is_large else (_spell, _join)
    values, exponents = np.empty((2, len(numbers), len(chosen)))
    counts, are_p = np.empty(values.shape, np.uint8), np.array([one.are_log_p for one in numbers], bool)
    for column, one in enumerate(numbers):
        counts[column] = one.digits
        _take_apart(one, values[column], exponents[column])
    spelt, at = np.empty((len(numbers), 4, ROWS_IN_CACHE + WORD), np.int64), 0
    for some in spans(len(rows), ROWS_IN_CACHE):
        spell(spelt, rows[some], values, exponents, counts, are_p)
        at = join(out, _words(out), at, rows[some], is_text, spelt, data, offsets, columns)
    return out[:at]


def load_loops() -> None:
    """Load the compiled loops now, by using them."""
    format_lines(["", np.zeros(COMPILE_FROM_FIELDS)], np.ones(COMPILE_FROM_FIELDS, bool))


def _words(data: NDArray[np.uint8]) -> Integers:
    """View some bytes as the word that begins at each."""
    return np.ndarray(len(data) - WORD + 1, "<i8", data, strides=(1,))


def _take_apart(numbers: Numbers, values: Floats, exponents: Floats) -> None:
    """Fill in the numbers' decimal exponents and their values, which for p-values lack those powers of ten."""
    if numbers.are_log_p:
        np.divide(numbers.values, np.log(10), out=values).clip(-1e15, 0, out=values)
        values -= np.floor(values, out=exponents)
        np.exp(np.multiply(values, np.log(10), out=values), out=values)
    else:
        values[:] = numbers.values
        with np.errstate(divide="ignore"):
            np.floor(np.log10(np.abs(values, out=exponents), out=exponents), out=exponents)


def _spell(
    spelt: Integers, rows: Integers, values: Floats, exponents: Floats, counts: NDArray[np.uint8], are_p: Flags
) -> None:
    """Spell some rows' numbers. The second loop has no branches and no tables, and so takes several at once.

    An exponent from `LONG_EXPONENT` on is left as a negative number, for `_join`.
    """

    def four_digits(whole: int) -> int:
        hundreds = whole * 5243 >> 19
        pairs = hundreds | whole - 100 * hundreds << 16
        tens = pairs * 103 >> 10 & 0x000F000F
        return tens | pairs - 10 * tens << 8

    signed, (wholes, powers, kept) = np.empty(len(rows)), np.empty((3, len(rows)), np.int64)
    for column in range(len(values)):
        is_p, own, own_exponents, own_counts = are_p[column], values[column], exponents[column], counts[column]
        for at in range(len(rows)):
            value, count = own[rows[at]], int(own_counts[rows[at]])
            size, exponent = (abs(value), int(own_exponents[rows[at]])) if 0 < abs(value) < np.inf else (0.0, 0)
            shift = count - 1 - (0 if is_p else exponent)
            if shift > 300:
                size, shift = size * 1e100, shift - 100
            whole = np.rint(size * POWERS_OF_TEN[shift] if shift >= 0 else size / POWERS_OF_TEN[-shift])
            signed[at], wholes[at], powers[at], kept[at] = value, whole * POWERS_OF_TEN[DIGITS - count], exponent, count
        heads, bodies = spelt[column, SIGN_AND_ZEROS], spelt[column, FIGURES]
        tails, sizes = spelt[column, EXPONENT], spelt[column, SIZES]
        for at in range(len(rows)):
            value, count, carries = signed[at], int(kept[at]), wholes[at] >= 10**DIGITS
            figures, exponent = 10 ** (DIGITS - 1) if carries else int(wholes[at]), int(powers[at]) + int(carries)
            high = figures * 109951163 >> 40
            digits = (four_digits(high) | four_digits(figures - 10_000 * high) << 32) >> 8
            needed = 1
            for place in range(1, DIGITS):
                needed += int(digits >> 8 * place != 0)
            has_exponent = is_p | (exponent < -4) | (exponent >= count)
            zeros = 1 - exponent if (exponent < 0) & (not has_exponent) else 0
            before = 1 if has_exponent else DIGITS if zeros else exponent + 1
            needed, digits = count if is_p else needed, digits | ZEROS
            body = digits & (1 << 8 * before) - 1 | (POINT | digits >> 8 * before << 8) << 8 * before
            size = needed if zeros else max(needed, before) + int(before < needed)
            is_number, is_negative, power = abs(value) < np.inf, int(value < 0), abs(exponent)
            of_power = (four_digits(power & 1023) | ZEROS) >> (16 if power < 100 else 8) & 0xFFFFFF
            heads[at] = MINUS | LEADING_ZEROS << 8 if is_negative else LEADING_ZEROS
            bodies[at] = body if is_number else INFINITY if value == value else MISSING_WORD
            tail = LETTER_E | (MINUS if exponent < 0 else PLUS) << 8 | of_power << 16
            tails[at] = tail if power < LONG_EXPONENT else exponent
            of_tail = (4 if power < 100 else 5) if has_exponent & is_number else 0
            sizes[at] = is_negative + zeros | (size if is_number else 3) << 8 | of_tail << 16


def _join(
    out: NDArray[np.uint8],
    words: Integers,
    at: int,
    rows: Integers,
    is_text: Flags,
    spelt: Integers,
    data: Integers,
    offsets: Integers,
    columns: Integers,
) -> int:
    """Write the rows to `out`, whose `words` are the same memory, from `at` on. Returns where they end.

    The texts of field j have their offsets at `columns[j]` and on.
    """
    for place in range(len(rows)):
        text = number = 0
        for field in range(len(is_text)):
            if is_text[field]:
                first = columns[text] + (rows[place] if columns[text + 1] - columns[text] > 2 else 0)
                start, size = offsets[first], offsets[first + 1] - offsets[first]
                for done in range(0, size, WORD):
                    words[at + done] = data[start + done]
                at, text = at + size, text + 1
            else:
                sizes, tail = spelt[number, SIZES, place], spelt[number, EXPONENT, place]
                words[at] = spelt[number, SIGN_AND_ZEROS, place]
                words[at + (sizes & 255)] = spelt[number, FIGURES, place]
                at, number = at + (sizes & 255) + (sizes >> 8 & 255), number + 1
                if tail >= 0:
                    words[at], at = tail, at + (sizes >> 16)
                else:
                    out[at], out[at + 1], at = LETTER_E, MINUS, at + 2
                    for power in range(15, -1, -1):
                        out[at], at = ZERO + -tail // 10**power % 10, at + int(-tail >= 10**power)
            out[at] = TAB
            at += 1
        out[at - 1] = LINE_FEED
    return at
