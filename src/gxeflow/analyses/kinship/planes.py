"""Samples' hard calls as planes of bits, and what is counted from those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Floats, Integers, evenly_spaced, length, round_up, spans
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across
from gxeflow.genotypes.encoding import Encoding, pack_codes, to_codes
from gxeflow.genotypes.reader import Genotypes
from gxeflow.linalg.kernels import cpu_pairs
from gxeflow.linalg.kernels.cpu_pairs import HETEROZYGOUS, HOMOZYGOUS, VARIANTS_IN_WORD
from gxeflow.linalg.packing import CALLED_WITHIN
from gxeflow.threads import in_threads

Planes: TypeAlias = NDArray[np.uint64]
Pairs: TypeAlias = tuple[Integers, Integers]

BYTES_AT_ONCE = 1 << 24
SAMPLES_FOR_FREQUENCIES = 500
OFFERED_FOR_EACH_CHOSEN = 3
PAIRS_AT_ONCE = 4096
SAMPLES_IN_TILE = 512
# A call that one sample lacks is taken to be like the other's called ones. That may err by this much in heterozygosity.
GAP_ALLOWANCE = 0.25


def _runs(parts: Sequence[VariantSet]) -> Iterator[tuple[str, Genotypes, Integers]]:
    for part in parts:
        for key, places in part.pieces.items():
            step = round_up(BYTES_AT_ONCE // part.files[key].row_bytes + 1, VARIANTS_IN_WORD)
            yield from ((key, part.files[key], places[run]) for run in spans(len(places), min(step, 1024)))


def _hard_calls(file: Genotypes, places: Integers, samples: Integers) -> NDArray[np.floating[Any]]:
    """Read genotypes as hard calls. An uncertain dosage becomes a missing call, as in PLINK 2."""
    values = file.values(places, samples)
    if file.encoding is Encoding.CALLS:
        return values
    calls = values.round()
    return np.where(np.abs(values - calls) <= CALLED_WITHIN, calls, np.nan)


def read_planes(parts: Sequence[VariantSet], rows: SampleRows, threads: int) -> Planes:
    runs = list(_runs(parts))
    starts = np.cumsum([0, *(-(-len(places) // VARIANTS_IN_WORD) for *_, places in runs)]).tolist()
    planes = np.empty((len(rows[runs[0][0]]), 3, starts[-1]), np.uint64)

    def fill(number: int) -> None:
        key, file, places = runs[number]
        if file.encoding is Encoding.CALLS:
            cpu_pairs.fill_planes(planes, starts[number], file.read(places), rows[key])
        else:
            codes = to_codes(_hard_calls(file, places, rows[key]))
            assert codes is not None
            cpu_pairs.fill_planes(planes, starts[number], pack_codes(codes), np.arange(len(planes)))

    list(in_threads(fill, range(len(runs)), threads))
    return planes


def most_telling(
    parts: Sequence[VariantSet], rows: SampleRows, count: int, threads: int
) -> tuple[list[VariantSet], float]:
    """Choose at most `count` common and well-called variants from all over the genome.

    Also gives the standard deviation by which a kinship from them differs from that of all the variants.
    """
    if (n_variants := sum(map(len, parts))) <= count:
        return list(parts), 0
    offered = np.array(evenly_spaced(n_variants, OFFERED_FOR_EACH_CHOSEN * count))
    some = evenly_spaced(len(next(iter(rows.values()))), SAMPLES_FOR_FREQUENCIES)

    def shares(run: tuple[str, Genotypes, Integers]) -> Floats:
        calls = _hard_calls(run[1], run[2], rows[run[0]][some])
        called = len(some) - np.isnan(calls).sum(1)
        frequency = np.nansum(calls, 1) / np.maximum(1, 2 * called)
        return np.array([2 * frequency * (1 - frequency), called / len(some)])

    heterozygous, called = np.hstack(list(in_threads(shares, _runs(take_across(parts, offered)), threads)))
    chosen = np.sort(np.argsort(-heterozygous * called**10, kind="stable")[:count])
    own, weight = heterozygous[chosen], called[chosen] ** 2
    total, in_all = max(1, own @ weight), max(1, heterozygous @ called**2 * n_variants / len(offered))
    spread = np.sqrt((2 * own + 2 * own**2) @ weight * max(0, 1 - total / in_all)) / (4 * total)
    return take_across(parts, offered[chosen]), float(spread)


def count_pairs(counts: NDArray[np.int32], planes: Planes, pairs: Pairs, threads: int) -> NDArray[np.int32]:
    """Add each pair's counts of variants to `counts` [pairs, 5], in the order of `cpu_pairs.add_counts`."""

    def add(run: slice) -> None:
        cpu_pairs.add_counts(counts[run], planes, pairs[0][run], pairs[1][run])

    list(in_threads(add, spans(len(counts), max(PAIRS_AT_ONCE, len(counts) // (4 * threads))), threads))
    return counts


def king_robust(counts: NDArray[np.int32]) -> Floats:
    """Each pair's KING-robust kinship, which is −∞ where one of the two has no heterozygous call."""
    first, second, both, opposite = (counts[:, column] for column in range(4))
    fewer, distance = np.minimum(first, second), first + second - 2 * both + 4 * opposite
    return 0.5 - np.divide(distance, 4.0 * fewer, out=np.full(len(counts), np.inf), where=fewer > 0)


@dataclass(frozen=True, eq=False)
class Screen:
    """Tells from the product of two samples' calls alone whether their kinship may be above some value.

    The samples that have a heterozygous call stand in `order`, by their share of those. For two of them, the test is
    product × scale × scale > `as_earlier` of the one + `as_later` of the other.
    """

    planes: Planes
    order: Integers
    scale: NDArray[np.float32]
    as_earlier: NDArray[np.float32]
    as_later: NDArray[np.float32]

    @classmethod
    def of(cls, planes: Planes, n_variants: int, lowest: float, *, allow_for_gaps: bool) -> "Screen":
        mixed, pure = (np.bitwise_count(planes[:, plane]).sum(1, np.int64) for plane in (HETEROZYGOUS, HOMOZYGOUS))
        called, share = (mixed + pure) / n_variants, mixed / np.maximum(1, mixed + pure)
        order = np.argsort(share, kind="stable")[(mixed == 0).sum() :]
        called, share = called[order], share[order]
        gaps = 1 - called
        allowance = allow_for_gaps * (GAP_ALLOWANCE * gaps + 3 * np.sqrt(gaps / n_variants)) / called
        as_later = 1 - share - 4 * share * allowance - 1e-5  # the last is for float32's rounding
        terms = np.sqrt(2 / n_variants) / called, as_later - (2 - 4 * lowest) * share, as_later
        return cls(planes, order, *(term.astype(np.float32) for term in terms))

    def pairs_at(self, earlier: Integers, later: Integers) -> Pairs:
        """The samples at these places in the order, for each pair in which the one does come earlier."""
        is_new = earlier < later
        return self.order[earlier[is_new]], self.order[later[is_new]]

    def by_bit_counts(self, threads: int) -> Iterator[tuple[int, Pairs]]:
        """Yield the pairs that pass, in lots, each with the number of samples whose pairs it completes."""
        planes, tiles = self.planes[self.order], spans(len(self.order), SAMPLES_IN_TILE)

        def passing(number: int) -> Pairs:
            rows, found = tiles[number], []
            for columns in tiles[number:]:
                products = np.empty((len(planes[rows]), len(planes[columns])), np.float32)
                cpu_pairs.multiply(products, planes[rows], planes[columns])
                products *= self.scale[columns]
                products *= self.scale[rows, None]
                products -= self.as_later[columns]
                found.append(
                    np.argwhere(products > self.as_earlier[rows, None]) + np.array([rows.start, columns.start])
                )
            return self.pairs_at(*np.concatenate(found).T)

        return zip(map(length, tiles), in_threads(passing, range(len(tiles)), threads), strict=True)
