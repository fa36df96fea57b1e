"""Where in a file some samples have one copy: males on X outside its pseudoautosomal ends, and everyone on Y and MT."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Integers
from gxeflow.genotypes.encoding import Encoding, pack_codes
from gxeflow.linalg.packing import NO_DOSAGE

FEWEST_HAPLOID = 0.05  # of the samples. Fewer are missing calls written as a lone dot, or deletions


@dataclass(frozen=True)
class HaploidStretch:
    """Some variants of one chromosome, and the file's samples that have one copy of them.

    `borders` has the places in the file at which runs of those variants start and stop, in turn. If the haploid
    samples `are_single`, the file codes them 0 to 1, and reading doubles them.
    """

    chromosome: str
    borders: Integers
    is_haploid: Flags
    are_single: bool

    def has(self, places: Integers) -> Flags:
        return np.searchsorted(self.borders, places, "right") % 2 == 1

    def doubled(self, rows: NDArray[Any], encoding: Encoding) -> NDArray[Any]:
        """The rows, which are in that encoding, with the haploid samples' values doubled."""
        if encoding is Encoding.CALLS:  # one copy is the bits 10, and two are 00
            return rows & ~(pack_codes(self.is_haploid[None] * np.uint8(2)) & ~(rows << 1))
        if encoding is not Encoding.DOSAGES:
            return np.where(self.is_haploid, np.minimum(2 * rows, 2), rows)
        units = rows[:, -1:].astype(np.int32)
        is_doubled = np.append(self.is_haploid, False) & (rows != NO_DOSAGE)
        return np.where(is_doubled, np.minimum(units + rows + rows, units), rows).astype(np.int16)
