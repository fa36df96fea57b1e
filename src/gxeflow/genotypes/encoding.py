"""The encodings of genotypes, and the packing of hard calls and dosages.

Packed calls have PLINK's coding: sample i is in bits 2 * (i % 4) of byte i // 4.

A row of dosages is int16. It has (dosage − 1) × unit for each sample, or `NO_DOSAGE`, and then the variant's unit.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.files.jit import compiled
from gxeflow.linalg.packing import NO_DOSAGE

VALUE_OF_CODE = np.array([2, np.nan, 1, 0], dtype=np.float32)
_VALUES_OF_BYTE = VALUE_OF_CODE[(np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3]
_LOW_BITS = np.uint64(0x5555_5555_5555_5555)
_CACHE_BYTES = 1 << 18
_COMPILE_FROM_WIDTH = 1 << 14
USUAL_UNITS = (30_000, 16_384, 255)  # four decimals, PLINK 2's steps, and those of an 8-bit BGEN


class Encoding(IntEnum):
    """How a variant's values are held. The numbers are stored, and are the bytes of one real value."""

    CALLS = 0  # 0, 1, 2 or missing, packed four to a byte
    DOSAGES = 2  # whole steps from 0 to 2
    FLOAT32 = 4
    FLOAT64 = 8

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "Encoding":
        return next(encoding for encoding in cls if encoding.dtype == dtype)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype({Encoding.CALLS: "u1", Encoding.DOSAGES: "i2"}.get(self, f"f{self.value}"))

    @property
    def bytes_per_value(self) -> float:
        return self.value or 0.25

    def row_width(self, n_samples: int) -> int:
        """The entries of `dtype` that one variant takes."""
        return packed_width(n_samples) if self is Encoding.CALLS else n_samples + (self is Encoding.DOSAGES)


def packed_width(n_samples: int) -> int:
    return (n_samples + 3) // 4


def to_codes(values: NDArray[np.floating[Any]]) -> NDArray[np.uint8] | None:
    """Hard calls as one 2-bit code a byte, or None if any value is not 0, 1, 2 or NaN."""
    zero, one, missing = values == 0, values == 1, np.isnan(values)
    high, low = zero | one, zero | missing
    if not (high | low | (values == 2)).all():
        return None
    return high.view(np.uint8) * np.uint8(2) | low.view(np.uint8)


def pack_codes(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Pack [variants, samples] codes into [variants, ceil(samples / 4)] bytes, padded with zero bits."""
    padded = np.zeros((len(codes), 4 * packed_width(codes.shape[1])), dtype=np.uint8)
    padded[:, : codes.shape[1]] = codes
    words = padded.view("<u4")
    words |= words >> 6
    words |= words >> 12
    return words.astype(np.uint8)


def unpack(packed: NDArray[np.uint8], n_samples: int) -> NDArray[np.float32]:
    """Unpack hard calls into allele counts [variants, n_samples], with NaN for missing."""
    values = _VALUES_OF_BYTE.take(packed, axis=0)
    return values.reshape(len(packed), 4 * packed.shape[1])[:, :n_samples]


def unpack_some(packed: NDArray[np.uint8], samples: NDArray[np.int64]) -> NDArray[np.float32]:
    """Unpack the calls of some samples, in their order. Those at negative places get any value."""
    if packed.shape[1] < _COMPILE_FROM_WIDTH and len(samples) > 2 * packed.shape[1]:
        return unpack(packed, 4 * packed.shape[1]).take(samples, axis=1)
    places, shifts = samples.clip(0) >> 2, 2 * (samples & 3).astype(np.uint8)
    if packed.shape[1] < _COMPILE_FROM_WIDTH:
        return VALUE_OF_CODE.take(packed.take(places, axis=1) >> shifts & 3)
    if places.max(initial=0) >= packed.shape[1]:
        raise IndexError("a sample lies beyond the packed rows")
    out = np.empty((len(packed), len(samples)), np.float32)
    compiled(_unpack_some)(out, packed, places.astype(np.uint32), shifts)
    return out


def _unpack_some(
    out: NDArray[np.float32], packed: NDArray[np.uint8], places: NDArray[np.uint32], shifts: NDArray[np.uint8]
) -> None:
    for variant in range(len(packed)):
        for at in range(len(places)):
            out[variant, at] = VALUE_OF_CODE[packed[variant, places[at]] >> shifts[at] & 3]


def to_dosages(values: NDArray[np.floating[Any]], unit: int = USUAL_UNITS[0]) -> NDArray[np.int16]:
    """Encode values [variants, samples] of 0 to 2 as dosages, each rounded to the nearest step."""
    rows, steps = np.full((len(values), values.shape[1] + 1), unit, np.int16), np.rint(values * unit) - unit
    rows[:, :-1] = np.where(np.isnan(steps), NO_DOSAGE, steps)
    return rows


def exact_dosages(values: NDArray[np.floating[Any]]) -> NDArray[np.int16] | None:
    """Encode values as dosages if one of the usual units loses nothing, or else return None."""
    if ((values < 0) | (values > 2)).any():
        return None
    candidates = (to_dosages(values, unit) for unit in USUAL_UNITS)
    return next((rows for rows in candidates if np.array_equal(from_dosages(rows), values, equal_nan=True)), None)


def from_dosages(rows: NDArray[np.int16]) -> NDArray[np.float64]:
    steps, units = rows[:, :-1], rows[:, -1:].astype(np.float64)
    values = (steps + units) / units
    values[steps == NO_DOSAGE] = np.nan
    return values


def clear_padding(packed: NDArray[np.uint8], n_samples: int) -> None:
    if n_samples % 4:
        packed[:, -1] &= (1 << 2 * (n_samples % 4)) - 1


def count_calls(packed: NDArray[np.uint8], n_samples: int, *, use_numba: bool = False) -> NDArray[np.int64]:
    """Count each variant's calls of 0, 1 and 2, as [variants, 3]. Padding bits must be zero."""
    every, low, both = (compiled(_count_bits_fused) if use_numba else _count_bits)(packed)
    ones, missing = every - low - both, low - both
    return np.stack([both, ones, n_samples - both - ones - missing], axis=1)


def _count_bits(packed: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Count each variant's set bits, set low bits, and codes with both bits set, as [3, variants]."""
    n_variants, width = packed.shape
    step = max(1, _CACHE_BYTES // width)
    buffer = np.zeros((min(step, n_variants), -(-width // 8)), dtype=np.uint64)
    counts = np.empty((3, n_variants), dtype=np.int64)
    for start in range(0, n_variants, step):
        rows = packed[start : start + step]
        words = buffer[: len(rows)]
        words.view(np.uint8)[:, :width] = rows
        low = words & _LOW_BITS
        for total, bits in zip(counts, (words, low, low & (words >> np.uint64(1))), strict=True):
            total[start : start + step] = np.bitwise_count(bits).sum(axis=1, dtype=np.uint32)
    return counts


def _count_bits_fused(packed: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Count what `_count_bits` does in one pass, for Numba."""

    def set_bits(word: np.uint64) -> np.int64:  # LLVM turns this idiom into the processor's popcount
        word -= (word >> np.uint64(1)) & _LOW_BITS
        pairs = np.uint64(0x3333_3333_3333_3333)
        word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
        word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F_0F0F_0F0F_0F0F)
        return np.int64((word * np.uint64(0x0101_0101_0101_0101)) >> np.uint64(56))

    n_variants, width = packed.shape
    words = np.zeros((width + 7) // 8, dtype=np.uint64)
    aligned = words.view(np.uint8)
    counts = np.empty((3, n_variants), dtype=np.int64)
    for variant in range(n_variants):
        row = packed[variant]
        for at in range(width):
            aligned[at] = row[at]
        every = low = both = np.int64(0)
        for at in range(len(words)):
            word = words[at]
            every += set_bits(word)
            low += set_bits(word & _LOW_BITS)
            both += set_bits(word & (word >> np.uint64(1)) & _LOW_BITS)
        counts[0, variant], counts[1, variant], counts[2, variant] = every, low, both
    return counts
