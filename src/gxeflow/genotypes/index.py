"""Finding, among all of a study's variants, those that a user's file lists by name or by place."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from gxeflow.arrays import Integers
from gxeflow.genotypes.blocks import Labels
from gxeflow.genotypes.variants import HUMAN, normalise_chromosome, sequence_of, with_letter

POSITION_BITS = 40
UNKNOWN, N_BASES = -1, 4
_CODES = {"A": 0, "C": 1, "G": 2, "T": 3} | dict.fromkeys(("", "0", ".", "NA"), UNKNOWN)


def allele_codes(alleles: Sequence[str]) -> Integers:
    """Number the alleles, so that a base and its complement add up to 3."""
    codes = {one: _CODES.get(one.upper(), N_BASES + abs(hash(one.upper())) // 2) for one in set(alleles)}
    return np.fromiter(map(codes.__getitem__, alleles), np.int64, len(alleles))


class _Lookup:
    def __init__(self, keys: Integers, variants: Integers) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, self._variants = keys[order], variants[order]

    def between(self, lowest: Integers, highest: Integers) -> tuple[Integers, Integers]:
        """Pair each range, by its place, with each variant whose key it has."""
        starts, ends = np.empty_like(lowest), np.empty_like(lowest)
        order = np.argsort(lowest)  # in order, the search stays in the cache
        starts[order] = np.searchsorted(self._keys, lowest[order])
        ends[order] = np.searchsorted(self._keys, highest[order], side="right")
        counts = (ends - starts).clip(0)
        ranges = np.repeat(np.arange(len(counts)), counts)
        return ranges, self._variants[np.arange(len(ranges)) + (starts + counts - counts.cumsum())[ranges]]


class VariantIndex:
    """Variants are numbered through all the blocks in turn. Names are held as hashes, since there may be 100 million.

    `counted` and `other` have the `allele_codes`.
    """

    def __init__(self, blocks: Iterable[Labels], autosomes: int = HUMAN) -> None:
        self._autosomes, self._chromosomes, found = autosomes, {"": 0, "0": 0}, list[Integers]()
        for labels in blocks:
            ids = list(map(str, labels["id"].tolist()))
            chromosome, counted, other = (
                labels[name].tolist() if name in labels else [""] * len(ids)
                for name in ("chromosome", "counted_allele", "other_allele")
            )
            # The name of a site with several alternate alleles stands for all its variants.
            of_sites = [name.removesuffix(f":{allele}") for name, allele in zip(ids, counted, strict=True)]
            sites = self._sites(chromosome, labels.get("position", np.zeros(len(ids), np.int64)))
            found.append(np.array([_hashes(ids), _hashes(of_sites), sites, *map(allele_codes, (counted, other))]))
        self._ids, self._ids_of_sites, self._own_sites, self.counted, self.other = np.hstack(found)

    def __len__(self) -> int:
        return len(self._ids)

    def _sites(self, chromosomes: Sequence[str], positions: Integers) -> Integers:
        """Number the places. One that is not known is 0."""
        names = {one: sequence_of(with_letter(normalise_chromosome(one), self._autosomes)) for one in set(chromosomes)}
        numbers = {one: self._chromosomes.setdefault(name, len(self._chromosomes)) for one, name in names.items()}
        own = np.fromiter(map(numbers.__getitem__, chromosomes), np.int64, len(positions))
        return np.where(
            (own > 0) & (positions > 0), (own << POSITION_BITS) + positions.clip(0, 2**POSITION_BITS - 1), 0
        )

    @cached_property
    def _by_id(self) -> _Lookup:
        keys, every = np.r_[self._ids, self._ids_of_sites], np.tile(np.arange(len(self)), 2)
        is_kept = np.r_[np.ones(len(self), bool), self._ids_of_sites != self._ids] & ~np.isin(
            keys, _hashes(["", ".", "NA"])
        )
        return _Lookup(keys[is_kept], every[is_kept])

    @cached_property
    def _by_site(self) -> _Lookup:
        placed = np.flatnonzero(self._own_sites)
        return _Lookup(self._own_sites[placed], placed)

    def named(self, ids: Sequence[str]) -> tuple[Integers, Integers]:
        """Pair each ID, by its place, with each variant that has it."""
        return self._by_id.between(keys := _hashes(ids), keys)

    def within(self, chromosomes: Sequence[str], firsts: Integers, lasts: Integers) -> tuple[Integers, Integers]:
        """Pair each region, by its place, with each variant in it."""
        lowest = self._sites(chromosomes, firsts)
        return self._by_site.between(lowest, np.where(lowest > 0, lowest + lasts - firsts, 0))

    def positions(self, variants: Integers) -> Integers:
        return self._own_sites[variants] % 2**POSITION_BITS

    def chromosomes(self, variants: Integers) -> list[str]:
        names = {number: name for name, number in reversed(self._chromosomes.items())}
        return list(map(names.__getitem__, (self._own_sites[variants] >> POSITION_BITS).tolist()))


def _hashes(names: Sequence[str]) -> Integers:
    return np.fromiter(map(hash, names), np.int64, len(names))
