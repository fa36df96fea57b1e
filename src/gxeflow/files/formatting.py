"""Lines of tab-separated texts and numbers, written by a compiled loop.

A biobank's scans have billions of numbers. Python's `%` takes ten times as long over each, and pandas longer still.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.files.jit import compiled

TEXT, NUMBER, LOG_P = range(3)
DIGITS = 7
MISSING = "#NA"
LONGEST_NUMBER = 28
COMPILE_FROM_FIELDS = 20_000  # below this, the interpreter finishes before Numba has loaded
POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(309)])
TAB, LINE_FEED, PLUS, MINUS, POINT, LETTER_E = b"\t\n+-.e"

# Text is written in words of eight bytes, and what is too much is then overwritten.
WORD = 8
LEADING_ZEROS = int.from_bytes(b"0.000000", "little")
_DIGITS = np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10
FOUR_DIGITS = (ord("0") + _DIGITS) @ 256 ** np.arange(4)
TRAILING_ZEROS = (_DIGITS[:, ::-1].cumsum(1) == 0).sum(1).astype(np.uint8)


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
    texts, numbers, layout = [Texts.of([MISSING]), Texts.of(["inf"])], list[Numbers](), []
    for field in fields:
        if isinstance(field, str | Texts):
            layout.append((TEXT, len(texts)))
            texts.append(Texts.of([field]) if isinstance(field, str) else field)
        else:
            numbers.append(field if isinstance(field, Numbers) else Numbers(field))
            layout.append((LOG_P if numbers[-1].are_log_p else NUMBER, len(numbers) - 1))
    rows, starts = np.flatnonzero(chosen), np.cumsum([0, *(len(one.data) for one in texts)])
    offsets = np.concatenate([one.offsets + start for one, start in zip(texts, starts, strict=False)])
    columns = np.cumsum([0, *(len(one.offsets) for one in texts)])
    room = sum(len(one.data) * (len(rows) if len(one.offsets) == 2 else 1) for one in texts)
    out = np.empty(WORD + room + len(rows) * (len(fields) + LONGEST_NUMBER * len(numbers)), np.uint8)
    write: Any = compiled(_write) if len(rows) * len(fields) >= COMPILE_FROM_FIELDS else _write
    data = np.concatenate([*(one.data for one in texts), np.zeros(WORD, np.uint8)])
    values, counts = (np.empty((len(numbers), len(chosen)), kind) for kind in (float, np.uint8))
    for column, one in enumerate(numbers):
        values[column], counts[column] = one.values, one.digits
    with np.errstate(divide="ignore"):
        exponents = np.log10(np.abs(values))
    return out[
        : write(out, _words(out), rows, np.array(layout), values, exponents, counts, _words(data), offsets, columns)
    ]


def _words(data: NDArray[np.uint8]) -> Integers:
    """View some bytes as the word that begins at each."""
    return np.ndarray(len(data) - WORD + 1, "<i8", data, strides=(1,))


def _write(
    out: NDArray[np.uint8],
    words: Integers,
    rows: Integers,
    layout: Integers,
    numbers: Floats,
    exponents: Floats,
    counts: NDArray[np.uint8],
    data: Integers,
    offsets: Integers,
    columns: Integers,
) -> int:
    """Write the lines to `out`, whose `words` are the same memory, and return the number of bytes.

    The texts of field j have their offsets at `columns[j]` and on.
    """

    def text(at: int, column: int, row: int) -> int:
        first = columns[column] + (row if columns[column + 1] - columns[column] > 2 else 0)
        start, size = offsets[first], offsets[first + 1] - offsets[first]
        for done in range(0, size, WORD):
            words[at + done] = data[start + done]
        return at + size

    def spelt(whole: int, count: int) -> int:
        return (FOUR_DIGITS[whole // 10_000] | FOUR_DIGITS[whole % 10_000] << 32) >> 8 * (WORD - count)

    def with_point(at: int, digits: int, count: int, before_point: int) -> int:
        """Write `count` digits, with a point after so many of them unless those are all."""
        words[at], words[at + before_point] = digits, POINT | digits >> 8 * before_point << 8
        return at + max(count, before_point) + (before_point < count)

    def exponent_part(at: int, exponent: int) -> int:
        out[at], out[at + 1], size, count = LETTER_E, MINUS if exponent < 0 else PLUS, abs(exponent), 2
        while size >= POWERS_OF_TEN[count]:
            count += 1
        if count > WORD:
            words[at + 2], size = spelt(size // 10**WORD, count - WORD), size % 10**WORD
        words[at + 2 + max(0, count - WORD)] = spelt(size, min(count, WORD))
        return at + 2 + count

    def rounded(size: float, exponent: int, count: int) -> int:
        shift = count - 1 - exponent
        if shift > 300:
            size, shift = size * 1e100, shift - 100
        return int(np.rint(size * POWERS_OF_TEN[shift] if shift >= 0 else size / POWERS_OF_TEN[-shift]))

    def number(at: int, size: float, exponent: int, count: int) -> int:
        whole = rounded(size, exponent, count)
        if whole >= POWERS_OF_TEN[count]:
            exponent += 1
            whole = rounded(size, exponent, count)
        digits, zeros = spelt(whole, count), int(TRAILING_ZEROS[whole % 10_000])
        needed = count - (zeros if zeros < 4 else 4 + int(TRAILING_ZEROS[whole // 10_000]))
        if -4 <= exponent < 0:
            words[at], words[at + 1 - exponent] = LEADING_ZEROS, digits
            return at + 1 - exponent + needed
        if 0 <= exponent < count:
            return with_point(at, digits, needed, exponent + 1)
        return exponent_part(with_point(at, digits, needed, 1), exponent)

    at = 0
    for row in rows:
        for field in range(len(layout)):
            kind, column = layout[field, 0], layout[field, 1]
            value, count = (0.0, 0) if kind == TEXT else (numbers[column, row], int(counts[column, row]))
            if kind == TEXT or np.isnan(value):
                at = text(at, column if kind == TEXT else 0, row)
            elif kind == LOG_P:
                decimal = min(max(value / np.log(10), -1e15), 0.0)
                exponent = int(np.floor(decimal))
                whole = rounded(np.exp((decimal - exponent) * np.log(10)), 0, count)
                if whole >= POWERS_OF_TEN[count]:
                    whole, exponent = whole // 10, exponent + 1
                at = exponent_part(with_point(at, spelt(whole, count), count, 1), exponent)
            else:
                out[at] = MINUS
                at += int(value < 0)
                if np.isinf(value):
                    at = text(at, 1, row)
                else:
                    at = number(at, abs(value), int(np.floor(exponents[column, row])) if value else 0, count)
            out[at] = TAB
            at += 1
        out[at - 1] = LINE_FEED
    return at
