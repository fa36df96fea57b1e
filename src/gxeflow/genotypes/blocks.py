"""Blocks: the runs of variants that are fitted or scanned at once, whichever files they lie in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Floats, Integers, spans
from gxeflow.genotypes.encoding import Encoding

if TYPE_CHECKING:  # the Snakefile imports this module, and reads no genotypes
    from gxeflow.genotypes.reader import Genotypes

LABELS = ("id", "chromosome", "position", "counted_allele", "other_allele")
USUAL_BLOCK_SIZE = 25_000
ENTRIES_AT_ONCE = 1 << 24
RUN_BYTES = 1 << 30  # the most that a job which streams genotypes takes at once

Labels = Mapping[str, NDArray[Any]]  # those of LABELS that are known
SampleRows = Mapping[str, Integers]  # where the same samples stand in each file


@dataclass(frozen=True)
class Block:
    """What planning needs to know of a block. `stores` has the keys of the files that hold its variants."""

    chromosome: str | None
    n_variants: int
    stores: list[str]
    encoding: Encoding
    allele_counts: bool = True


@dataclass(frozen=True)
class Split:
    """A block of more than `whole_up_to` variants is cut into even parts of at most `size`."""

    whole_up_to: int
    size: int

    def parts(self, n_variants: int) -> list[slice]:
        runs = even_runs(n_variants, self.size if n_variants > self.whole_up_to else n_variants)
        return [slice(int(run[0]), int(run[-1]) + 1) for run in runs]


@dataclass(frozen=True, eq=False)
class VariantSet:
    """Variants of one chromosome, in genome order.

    `pieces` has their places in each of `files`, under its key. `means` is over the samples that QC saw.
    """

    chromosome: str | None
    files: Mapping[str, "Genotypes"]
    pieces: Mapping[str, Integers]
    means: Floats

    def __len__(self) -> int:
        return len(self.means)

    @property
    def block(self) -> Block:
        files = [self.files[key] for key in self.pieces]
        widest, are_counts = max(file.encoding for file in files), all(file.allele_counts for file in files)
        return Block(self.chromosome, len(self), list(self.pieces), widest, are_counts)

    def part(self, chosen: slice | Integers) -> "VariantSet":
        """The variants at some ascending places."""
        places, taken, start = np.arange(*chosen.indices(len(self))) if isinstance(chosen, slice) else chosen, {}, 0
        for key, variants in self.pieces.items():
            first, end = np.searchsorted(places, [start, start + len(variants)])
            if first < end:
                taken[key] = variants[places[first:end] - start]
            start += len(variants)
        return replace(self, pieces=taken, means=self.means[places])

    def values(self, rows: SampleRows) -> Iterator[NDArray[np.floating[Any]]]:
        """[variants, samples] with NaN for a missing call, a few variants at a time."""
        for key, variants in self.pieces.items():
            file = self.files[key]
            for run in spans(len(variants), max(1, ENTRIES_AT_ONCE // file.n_samples // max(1, file.encoding))):
                yield file.values(variants[run], rows[key])

    def labels(self) -> Labels:
        found = {}
        for name in LABELS:
            columns = [getattr(self.files[key].variants, "ids" if name == "id" else name) for key in self.pieces]
            if all(column is not None for column in columns):
                pairs = zip(columns, self.pieces.values(), strict=True)
                found[name] = np.concatenate([column[chosen] for column, chosen in pairs])
        return found


def block_size_of(config: Mapping[str, Any]) -> int:
    """That of the blocks which the genome is cut into. An analysis may `Split` them further."""
    return config["block_size"] or USUAL_BLOCK_SIZE


def count_blocks(n_variants: int, block_size: int, *, low_ld: bool = False) -> int:
    """Borders that are to move need blocks with room to grow."""
    room = 2 * border_reach(block_size) if low_ld and n_variants > block_size else 0
    return -(-n_variants // (block_size - room))


def border_reach(block_size: int) -> int:
    """How far a border may move, in variants."""
    return min(block_size // 10, 1000)


def even_runs(n_variants: int, block_size: int, *, low_ld: bool = False) -> list[Integers]:
    """The fewest runs of at most `block_size`, differing in size by at most one, the longer ones first."""
    count = count_blocks(n_variants, block_size, low_ld=low_ld)
    return np.array_split(np.arange(n_variants), count) if count else []
