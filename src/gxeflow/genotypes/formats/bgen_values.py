"""From one variant's block of probabilities in a BGEN file to its dosages.

The bgen library holds Python's lock while it decodes, so it cannot use a second core.
"""

import struct
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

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
_HEAD = struct.Struct("<IHBB")  # samples, alleles, the lowest and the highest ploidy
_MISSING_FLAG, _PLOIDY_BITS = 0x80, 0x3F


def damaged(cause: object) -> InputError:
    return InputError(f"its data are damaged ({cause})")


def inflated(data: bytes | memoryview, compression: int, size: int) -> bytes | memoryview:
    try:
        if compression == ZLIB:
            data = zlib_ng.decompress(data, bufsize=size)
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


class Probabilities(NamedTuple):
    """A block of layout 2. Each sample has as many of `values` as its ploidy asks for, in steps of 2⁻ᵇⁱᵗˢ."""

    n_alleles: int
    is_phased: bool
    bits: int
    ploidy: NDArray[np.uint8]
    values: NDArray[Any]
    is_diploid: bool

    @classmethod
    def parse(cls, data: bytes | memoryview, n_samples: int, n_alleles: int) -> "Probabilities":
        start = _HEAD.size + n_samples + 2
        if len(data) < start or (head := _HEAD.unpack_from(data))[:2] != (n_samples, n_alleles):
            raise damaged("they are not of the file's samples and this variant's alleles")
        is_phased, bits = data[start - 2], data[start - 1]
        if is_phased > 1 or not 1 <= bits <= 32:
            raise damaged(f"they claim {bits} bits and the phase flag {is_phased}")
        if head[3] > 2:
            raise InputError(POLYPLOID)
        if bits in (8, 16, 32):
            values = np.frombuffer(data, f"<u{bits // 8}", (len(data) - start) // (bits // 8), start)
        else:
            single = np.unpackbits(np.frombuffer(data, np.uint8, offset=start), bitorder="little")
            values = single[: len(single) // bits * bits].reshape(-1, bits) @ (1 << np.arange(bits, dtype=np.uint32))
        return cls(
            n_alleles, bool(is_phased), bits, np.frombuffer(data, "u1", n_samples, _HEAD.size), values, head[2] == 2
        )

    def write(self, allele: int, out: NDArray[Any]) -> None:
        """The allele's dosages, as a row of float32 or of `Encoding.DOSAGES`. A haploid sample's is doubled."""
        top, is_whole = 2**self.bits - 1, out.dtype == np.int16
        if is_whole and self.bits > MOST_WHOLE_BITS:
            self.write(allele, values := np.empty(len(self.ploidy), np.float32))
            out[:] = to_dosages(values[None])[0]
            return
        constants = _constants(self.n_alleles, self.is_phased, top, allele, is_whole)
        arguments = (self.values, self.ploidy, self.is_diploid, *constants, out)
        if not compiled(_weigh, any_order=True)(*arguments):
            raise damaged("their length or their ploidy is not what they declare")
        if is_whole:
            out[-1] = top


@lru_cache
def _constants(n_alleles: int, is_phased: bool, top: int, allele: int, is_whole: bool) -> tuple[Any, ...]:
    """The arguments of `_weigh` that most variants share."""

    def linear_form(ploidy: int) -> NDArray[np.float32]:
        """The dosage for each stored probability and then for 1, as the last probability of a set is left out."""
        if is_phased or ploidy == 1:
            copies, sets = [2 // ploidy * (one == allele) for one in range(n_alleles)], ploidy
        else:
            pairs = ((one, other) for one in range(n_alleles) for other in range(one + 1))
            copies, sets = [pair.count(allele) for pair in pairs], 1
        return np.array([count - copies[-1] for count in copies[:-1]] * sets + [sets * copies[-1]], np.float32)

    scaling = (1, -top, NO_DOSAGE) if is_whole else (top, 0, np.nan)
    return linear_form(1), linear_form(2), top, *map(np.float32, scaling)


def _weigh(
    values: NDArray[Any],
    ploidy: NDArray[np.uint8],
    is_diploid: bool,
    haploid: NDArray[np.float32],
    diploid: NDArray[np.float32],
    top: int,
    divisor: np.float32,
    offset: np.float32,
    missing: np.float32,
    out: NDArray[Any],
) -> bool:
    """Returns whether the values were enough."""
    zero, most = np.float32(0), np.float32(2 * top)
    if is_diploid and len(diploid) == 3:  # nearly every variant, in a loop that takes many samples at once
        if len(values) < 2 * len(ploidy):
            return False
        first, second, base = diploid[0], diploid[1], diploid[2] * np.float32(top)
        for sample in range(len(ploidy)):
            steps = base + first * np.float32(values[2 * sample]) + second * np.float32(values[2 * sample + 1])
            dosage = min(max(steps, zero), most) / divisor + offset
            out[sample] = missing if ploidy[sample] & _MISSING_FLAG else dosage
        return True
    at = 0
    for sample in range(len(ploidy)):
        copies = ploidy[sample] & _PLOIDY_BITS
        form = haploid if copies == 1 else diploid
        count = len(form) - 1 if copies else 0
        if copies > 2 or at + count > len(values):
            return False
        total = float(form[-1]) * top
        for k in range(count):
            total += float(form[k]) * values[at + k]
        at += count
        is_known = copies and not ploidy[sample] & _MISSING_FLAG
        out[sample] = min(max(np.float32(total), zero), most) / divisor + offset if is_known else missing
    return True
