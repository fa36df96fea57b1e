"""Blocks: the runs of variants that are fitted or scanned at once, whichever files they lie in."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers, places_by_name, spans
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.variants import AFTER_AUTOSOMES, Variants

if TYPE_CHECKING:  # the Snakefile imports this module, and reads no genotypes
    from gxeflow.genotypes.reader import Genotypes

LABELS = ("id", "chromosome", "position", "counted_allele", "other_allele", "reference_allele")
USUAL_BLOCK_SIZE = 25_000
CONTIGS = "small contigs"  # the chromosome of the blocks that they share
MOST_SMALL_CONTIGS, SMALL_CONTIG = 100, 1000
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
    """Variants of one chromosome, or of the `CONTIGS`, in genome order.

    `pieces` has their places in each of `files`, under its key. `means` is over the samples that QC saw, and NaN
    unless the variants have been screened by it. `marks` [variants, annotations] says which annotations each is in,
    and `penalties` gives each its share of a ridge.
    """

    chromosome: str | None
    files: Mapping[str, "Genotypes"]
    pieces: Mapping[str, Integers]
    means: Floats
    is_screened: bool = True
    marks: Flags | None = None
    penalties: Floats | None = None

    @classmethod
    def unscreened(cls, key: str, file: "Genotypes", places: Integers) -> "VariantSet":
        """Some variants of one file, before any QC."""
        return cls(None, {key: file}, {key: places}, np.broadcast_to(np.nan, len(places)), is_screened=False)

    def __len__(self) -> int:
        return len(self.means)

    @property
    def block(self) -> Block:
        files = [self.files[key] for key in self.pieces]
        widest, are_counts = max(file.encoding for file in files), all(file.allele_counts for file in files)
        if widest is Encoding.DOSAGES and any(file.encoding is Encoding.CALLS for file in files):
            widest = Encoding.FLOAT64
        return Block(self.chromosome, len(self), list(self.pieces), widest, are_counts)

    def part(self, chosen: slice | Integers) -> "VariantSet":
        """The variants at some ascending places."""
        places, taken, start = np.arange(*chosen.indices(len(self))) if isinstance(chosen, slice) else chosen, {}, 0
        for key, variants in self.pieces.items():
            first, end = np.searchsorted(places, [start, start + len(variants)])
            if first < end:
                taken[key] = variants[places[first:end] - start]
            start += len(variants)
        marks = None if self.marks is None else self.marks[places]
        penalties = None if self.penalties is None else self.penalties[places]
        return replace(self, pieces=taken, means=self.means[places], marks=marks, penalties=penalties)

    def values(self, rows: SampleRows) -> Iterator[NDArray[np.floating[Any]]]:
        """[variants, samples] with NaN for a missing call, a few variants at a time."""
        for key, variants in self.pieces.items():
            file = self.files[key]
            for run in spans(len(variants), max(1, ENTRIES_AT_ONCE // file.n_samples // max(1, file.encoding))):
                yield file.values(variants[run], rows[key])

    def labels(self) -> Labels:
        return labels_of(Variants.concatenate([self.files[key].variants.take(own) for key, own in self.pieces.items()]))


def take_across(blocks: Iterable[VariantSet], places: Integers) -> list[VariantSet]:
    """The variants at some ascending places in all the blocks, as a part of each block that has any."""
    parts, start = [], 0
    for block in blocks:
        first, end = np.searchsorted(places, [start, start + len(block)])
        parts += [block.part(places[first:end] - start)] if first < end else []
        start += len(block)
    return parts


def labels_of(variants: Variants) -> Labels:
    columns = {"id": variants.ids} | {name: getattr(variants, name) for name in LABELS[1:]}
    return {name: column for name, column in columns.items() if column is not None}


def variants_of(labels: Labels) -> Variants:
    return Variants(labels["id"], *(labels.get(name) for name in LABELS[1:]))


def small_contigs(sizes: Mapping[str, int]) -> list[str]:
    """List the contigs that share their blocks, since each block takes time however few variants it has."""
    small = [
        name for name, size in sizes.items() if size < SMALL_CONTIG and len(name) > 2 and name not in AFTER_AUTOSOMES
    ]
    return small if len(small) > MOST_SMALL_CONTIGS else []


def contig_block_size(block_size: int, n_samples: int) -> int:
    """Contigs that least squares could fit one by one must not make a block that is too wide for the samples."""
    return max(1, min(block_size, n_samples // 8))


def cut_unscreened(
    key: str, file: "Genotypes", select: Callable[[Variants, str], Flags], size: int
) -> Iterator[tuple[VariantSet, Variants]]:
    """Blocks for a scan that applies QC as it goes, each with its labels. No value is read, and few labels held.

    `select` takes some labels and the file's name. The blocks of each chromosome come in the file's order.
    """
    pending: dict[str | None, list[tuple[Integers, Variants]]] = {}

    def blocks(chromosome: str | None, *, is_last: bool) -> Iterator[tuple[VariantSet, Variants]]:
        parts = pending.pop(chromosome)
        places, labels = np.concatenate([own for own, _ in parts]), Variants.concatenate([own for _, own in parts])
        for run in spans(len(places), size):
            if is_last or run.stop - run.start == size:
                means = np.broadcast_to(np.nan, len(places[run]))
                yield VariantSet(chromosome, {key: file}, {key: places[run]}, means, False), labels.take(run)
            else:
                pending[chromosome] = [(places[run], labels.take(np.arange(run.start, run.stop)))]

    for start, page in file.pages():
        chosen = np.flatnonzero(select(page, file.name))
        names = np.zeros(len(chosen), dtype=str) if page.chromosome is None else page.chromosome[chosen]
        for name, places in places_by_name(names):
            own = chosen[places]
            chromosome = None if page.chromosome is None else name
            pending.setdefault(chromosome, []).append((start + own, page.take(own)))
            yield from blocks(chromosome, is_last=False)
    if small := small_contigs({name: sum(len(own) for own, _ in parts) for name, parts in pending.items() if name}):
        pending[CONTIGS] = [part for name in small for part in pending.pop(name)]
    for chromosome in list(pending):
        yield from blocks(chromosome, is_last=True)


def block_size_of(config: Mapping[str, Any]) -> int:
    """Give the size of the blocks which the genome is cut into. An analysis may `Split` them further."""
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
