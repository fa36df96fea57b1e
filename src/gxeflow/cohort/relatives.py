"""Related pairs among some samples, and the families that they form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gxeflow.arrays import Flags, Floats, Integers

THIRD_DEGREE = 0.0442  # the lowest kinship that KING counts as such


def lowest_kinship(settings: Mapping[str, Any]) -> float:
    """The kinship above which a pair counts as related."""
    return min(settings["kinship_cutoff"], THIRD_DEGREE)


@dataclass(frozen=True, eq=False)
class Relatives:
    """Related pairs, each given once by the samples' places, in ascending order. `kinship` is 0.25 for siblings."""

    first: Integers
    second: Integers
    kinship: Floats

    @classmethod
    def of(cls, first: Integers, second: Integers, kinship: Floats) -> "Relatives":
        """Collect pairs that come in any order. One that is given twice has its higher kinship."""
        low, high = np.minimum(first, second), np.maximum(first, second)
        order = np.lexsort((-kinship, high, low))
        is_new = np.ones(len(order), dtype=bool)
        is_new[1:] = (np.diff(low[order]) != 0) | (np.diff(high[order]) != 0)
        return cls(low, high, kinship)._only(order[is_new & (low != high)[order]])

    def __len__(self) -> int:
        return len(self.kinship)

    def above(self, cutoff: float) -> "Relatives":
        return self._only(self.kinship > cutoff)

    def both_in(self, members: Flags) -> "Relatives":
        return self._only(members[self.first] & members[self.second])

    def among(self, members: Flags) -> "Relatives":
        """The pairs in which both are `members`, renumbered by their places among those."""
        if not self:
            return self
        own, places = self.both_in(members), np.cumsum(members) - 1
        return Relatives(places[own.first], places[own.second], own.kinship)

    def families(self, n_samples: int) -> Integers:
        """A number for each sample, which it shares with all whom a chain of pairs leads to."""
        from scipy.sparse import coo_array, csgraph

        links = coo_array((np.ones(len(self), dtype=bool), (self.first, self.second)), (n_samples, n_samples))
        return csgraph.connected_components(links, directed=False)[1].astype(np.int64)

    def _only(self, chosen: Flags | Integers) -> "Relatives":
        return Relatives(self.first[chosen], self.second[chosen], self.kinship[chosen])


NO_RELATIVES = Relatives(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
