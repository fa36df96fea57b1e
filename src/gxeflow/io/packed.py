"""Hard calls in PLINK's coding: sample i in bits 2 * (i % 4) of byte i // 4."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

VALUE_OF_CODE = np.array([2, np.nan, 1, 0], dtype=np.float32)
_VALUES_OF_BYTE = VALUE_OF_CODE[(np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3]
_LOW_BITS = np.uint64(0x5555_5555_5555_5555)
_CACHE_BYTES = 1 << 18


def packed_width(n_samples: int) -> int:
    return (n_samples + 3) // 4


def to_codes(values: NDArray[np.floating[Any]]) -> NDArray[np.uint8] | None:
    """One 2-bit code a byte, or None if any value is not 0, 1, 2 or NaN."""
    zero, one, missing = values == 0, values == 1, np.isnan(values)
    high, low = zero | one, zero | missing
    if not (high | low | (values == 2)).all():
        return None
    return high.view(np.uint8) * np.uint8(2) | low.view(np.uint8)


def pack_codes(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """[variants, samples] codes to [variants, ceil(samples / 4)] bytes, padded with zero bits."""
    padded = np.zeros((len(codes), 4 * packed_width(codes.shape[1])), dtype=np.uint8)
    padded[:, : codes.shape[1]] = codes
    words = padded.view("<u4")
    words |= words >> 6
    words |= words >> 12
    return words.astype(np.uint8)


def unpack(packed: NDArray[np.uint8], n_samples: int) -> NDArray[np.float32]:
    """[variants, n_samples] counts, with NaN for missing."""
    values = _VALUES_OF_BYTE.take(packed, axis=0)
    return values.reshape(len(packed), 4 * packed.shape[1])[:, :n_samples]


def clear_padding(packed: NDArray[np.uint8], n_samples: int) -> None:
    if n_samples % 4:
        packed[:, -1] &= (1 << 2 * (n_samples % 4)) - 1


def count_calls(packed: NDArray[np.uint8], n_samples: int) -> NDArray[np.int64]:
    """[variants, 3] numbers of the calls 0, 1 and 2. Padding bits must be zero."""
    every, low, both = _count_bits(packed)
    ones, missing = every - low - both, low - both
    return np.stack([both, ones, n_samples - both - ones - missing], axis=1)


def _count_bits(packed: NDArray[np.uint8]) -> NDArray[np.int64]:
    """[3, variants]: set bits, set low bits, and codes with both bits set."""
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
