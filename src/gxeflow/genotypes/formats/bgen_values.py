"""From one variant's block of probabilities in a BGEN file to its dosages.

The bgen library holds Python's lock while it decodes, so it cannot use a second core. Here one call that releases it
takes many usual variants. Taking the lock even twice for each would halve the speed of 16 cores and a card.
"""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from gxeflow.arrays import Flags, Integers
from gxeflow.errors import InputError
from gxeflow.files.jit import compiled
from gxeflow.genotypes.encoding import to_dosages
from gxeflow.genotypes.formats.sites import POLYPLOID
from gxeflow.linalg.packing import NO_DOSAGE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PLAIN, ZLIB, ZSTD = range(3)
MOST_WHOLE_BITS = 14  # deeper probabilities have more steps than two bytes
_HEAD = 8  # bytes: the numbers of samples and alleles, and the lowest and the highest ploidy
_MISSING_FLAG, _PLOIDY_BITS = 0x80, 0x3F
_DONE, _TOO_DEEP, _POLYPLOID, _FOREIGN, _BAD_FLAGS, _BAD_LENGTH = range(6)
_FAULTS = {
    _FOREIGN: "they are not of the file's samples and this variant's alleles",
    _BAD_FLAGS: "their number of bits or their phase flag is impossible",
    _BAD_LENGTH: "their length or their ploidy is not what they declare",
}


def damaged(cause: object) -> InputError:
    return InputError(f"its data are damaged ({cause})")


def inflated(data: bytes | memoryview, compression: int, size: int) -> bytes | memoryview:
    try:
        if compression == ZLIB:
            data = zlib_ng.decompress(data, bufsize=size + 1)  # a full buffer would be doubled
        elif compression == ZSTD:
            data = zstd.ZstdDecompressor().decompress(data, size + 1)
    except (zlib_ng.error, zstd.ZstdError) as error:  # type: ignore[misc]
        raise damaged(error) from error
    if len(data) != size:
        raise damaged(f"they are {len(data):,} bytes, and should be {size:,}")
    return data


def decode_layout_1(data: bytes | memoryview, out: NDArray[np.float32]) -> None:
    chances = np.frombuffer(data, "<u2").reshape(-1, 3).astype(np.float32) / 32768
    out[:] = np.where(chances.any(1), np.minimum(chances[:, 1] + 2 * chances[:, 2], 2), np.nan)


def locate_blocks(data: bytes, starts: Integers, positions: Integers) -> Integers:
    """Find where in `data` the blocks of layout 2 start and end, [variants, 2], for variants that begin at `starts`.

    Both are 0 unless the variant lies wholly in `data`, is at its position, and has two alleles.
    """
    return compiled(_locate_blocks)(np.frombuffer(data, np.uint8), starts, positions)


def _locate_blocks(data: NDArray[np.uint8], starts: Integers, positions: Integers) -> Integers:
    def number(at: int, size: int) -> int:
        value = 0
        for place in range(min(size, len(data) - at)):
            value += data[at + place] * (1 << 8 * place)
        return value

    found = np.zeros((len(starts), 2), np.int64)
    for row in np.flatnonzero(starts >= 0):
        at = starts[row]
        for _ in range(3):  # its two names and its chromosome
            at += 2 + number(at, 2)
        is_expected = number(at, 4) == positions[row] and number(at + 4, 2) == 2
        at += 6
        for _ in range(2):
            at += 4 + number(at, 4)
        end = at + 4 + number(at, 4)
        if is_expected and end <= len(data):
            found[row, 0], found[row, 1] = at + 4, end
    return found


@cache
def _libdeflate() -> ctypes.CDLL:
    """The C library inside the `deflate` package. It inflates half as fast again as zlib-ng."""
    from deflate import _deflate

    library, word = ctypes.CDLL(_deflate.__file__), ctypes.c_size_t
    library.libdeflate_alloc_decompressor.restype = word
    library.libdeflate_free_decompressor.argtypes = [word]
    library.libdeflate_zlib_decompress.argtypes = [word] * 6
    return library


def decode_zlib_blocks(data: bytes, blocks: Integers, out: NDArray[Any]) -> Flags:
    """Decode the blocks that `locate_blocks` found, and return flags for those that could be decoded.

    `decode_layout_2` can say what is wrong with the others.
    """
    library, inflated = _libdeflate(), np.empty(_HEAD + 2 + 9 * out.shape[1], np.uint8)
    if not (state := library.libdeflate_alloc_decompressor()):
        raise MemoryError
    try:
        decode = compiled(_decode_zlib_blocks, any_order=True, calling=_write_dosages)
        return decode(library.libdeflate_zlib_decompress, state, np.frombuffer(data, np.uint8), blocks, inflated, out)
    finally:
        library.libdeflate_free_decompressor(state)


def _decode_zlib_blocks(
    inflate: Any, state: int, data: NDArray[np.uint8], blocks: Integers, inflated: NDArray[np.uint8], out: NDArray[Any]
) -> Flags:
    is_done = np.zeros(len(blocks), np.bool_)
    for row in np.flatnonzero(blocks[:, 1] > blocks[:, 0] + 4):
        start, end = blocks[row]
        size, packed = data[start : start + 4].view(np.uint32)[0], data[start + 4 : end]
        # With no place for the length, it fails unless that is `size`.
        if size <= len(inflated) and not inflate(state, packed.ctypes.data, len(packed), inflated.ctypes.data, size, 0):
            is_done[row] = _write_dosages(inflated[:size], 2, 1, out[row]) == _DONE
    return is_done


def bits_of(data: bytes | memoryview, n_samples: int) -> int:
    """The number of bits in each probability of a block of layout 2, or 0 if the block ends before it says so."""
    return int.from_bytes(data[_HEAD + n_samples + 1 :][:1])


def ploidies(data: bytes | memoryview, n_samples: int) -> NDArray[np.uint8]:
    """Each sample's number of copies, from a block of layout 2."""
    return np.frombuffer(data, np.uint8, n_samples, _HEAD) & np.uint8(_PLOIDY_BITS)


def decode_layout_2(data: bytes | memoryview, n_alleles: int, allele: int, out: NDArray[Any]) -> None:
    """The allele's dosages, as a row of float32 or of `Encoding.DOSAGES`. A haploid sample's is doubled."""
    outcome = compiled(_write_dosages, any_order=True)(np.frombuffer(data, np.uint8), n_alleles, allele, out)
    if outcome == _TOO_DEEP:
        decode_layout_2(data, n_alleles, allele, values := np.empty(len(out) - 1, np.float32))
        out[:] = to_dosages(values[None])[0]
    elif outcome != _DONE:
        raise InputError(POLYPLOID) if outcome == _POLYPLOID else damaged(_FAULTS[outcome])


def _write_dosages(data: NDArray[np.uint8], n_alleles: int, allele: int, out: NDArray[Any]) -> int:
    """Write an allele's dosages to `out` from a block's probabilities, and return a code for any fault.

    A sample has a set of probabilities for its genotypes, or one for each haplotype. Each set lacks its last.
    """
    is_whole = out.itemsize == 2
    n = len(out) - is_whole
    if len(data) < _HEAD + n + 2 or data[:4].view(np.uint32)[0] != n or data[4:6].view(np.uint16)[0] != n_alleles:
        return _FOREIGN
    ploidy, values = data[_HEAD : _HEAD + n], data[_HEAD + n + 2 :]
    is_phased, bits = data[_HEAD + n], data[_HEAD + n + 1]
    if is_phased > 1 or not 1 <= bits <= 32:
        return _BAD_FLAGS
    if data[_HEAD - 1] > 2:
        return _POLYPLOID
    top = (1 << bits) - 1
    if is_whole:
        if bits > MOST_WHOLE_BITS:
            return _TOO_DEEP
        out[n] = top

    # Nearly every variant takes one of these two loops, in which the processor takes many samples at once.
    if n_alleles == 2 and data[_HEAD - 2] == 2 and bits == (8 if is_whole else 16) and len(values) >= n * bits // 4:
        if is_whole:
            pairs, twice = values[: 2 * n].view(np.uint16), np.int16(is_phased - 1)
            for sample in range(n):
                first, second = np.int16(pairs[sample] & 255), np.int16(pairs[sample] >> 8)
                steps = max(np.int16(255 - first - (first & twice) - second), np.int16(-255))
                out[sample] = np.int16(NO_DOSAGE) if ploidy[sample] & _MISSING_FLAG else steps
        else:
            deep, most, times = values[: 4 * n].view(np.uint16), np.float32(2 * top), np.float32(2 - is_phased)
            for sample in range(n):
                left = most - times * np.float32(deep[2 * sample]) - np.float32(deep[2 * sample + 1])
                dosage = max(left, np.float32(0)) / np.float32(top)
                out[sample] = np.float32(np.nan) if ploidy[sample] & _MISSING_FLAG else dosage
        return _DONE

    # The allele's copies in each haplotype, and then in each genotype.
    copies = [int(one == allele) for one in range(n_alleles)]
    copies += [copies[one] + copies[other] for one in range(n_alleles) for other in range(one + 1)]
    at, held, n_held = 0, 0, 0
    for sample in range(n):
        n_sets, start, last, total = ploidy[sample] & _PLOIDY_BITS, 0, n_alleles - 1, 0
        times_counted = 3 - n_sets
        if n_sets == 2 and not is_phased:
            n_sets, start, last = 1, n_alleles, len(copies) - 1
        if n_sets > 2 or n_sets * (last - start) * bits > 8 * (len(values) - at) + n_held:
            return _BAD_LENGTH
        for _ in range(n_sets):
            total += copies[last] * top
            for place in range(start, last):
                while n_held < bits:
                    held, at, n_held = held + values[at] * (1 << n_held), at + 1, n_held + 8
                total += (copies[place] - copies[last]) * (held & top)
                held, n_held = held >> bits, n_held - bits
        total = min(max(total * times_counted, 0), 2 * top)
        if n_sets and not ploidy[sample] & _MISSING_FLAG:
            out[sample] = total - top if is_whole else total / top
        else:
            out[sample] = NO_DOSAGE if is_whole else np.nan
    return _DONE
