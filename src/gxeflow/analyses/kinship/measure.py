"""Kinship from samples' planes of bits: its yardstick, and the test that rules pairs out.

A pair's squared differences are held against those of two strangers. KING takes those for twice the heterozygous
calls of the one who has fewer. Inbred lines have none, so theirs are measured.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.kinship.planes import Pairs, Planes, count_pairs
from gxeflow.arrays import Floats, Integers, evenly_spaced, length, spans
from gxeflow.linalg.kernels import cpu_pairs
from gxeflow.linalg.kernels.cpu_pairs import HETEROZYGOUS, HOMOZYGOUS
from gxeflow.threads import in_threads

SAMPLES_IN_TILE = 512
# A call that one sample lacks is taken to be like the other's called ones. That may err by this much in heterozygosity.
GAP_ALLOWANCE = 0.25
STRANGERS = 100  # to whom a sample's distance is measured
NEAR_STRANGERS = 0.15  # the quantile of those distances that is taken, so that it is one within the sample's ancestry
INBRED_FROM, SOME_INBRED = 3, 0.1  # times the distance that heterozygosity gives, which is an F of ½; of the samples


def _distances(counts: NDArray[np.int32]) -> NDArray[np.number[Any]]:
    return counts[:, 0] + counts[:, 1] - 2 * counts[:, 2] + 4 * counts[:, 3]


def _heterozygosity(planes: Planes) -> tuple[Floats, Integers]:
    """Give each sample's share of heterozygous calls, and its number of calls."""
    mixed, pure = (np.bitwise_count(planes[:, plane]).sum(1, np.int64) for plane in (HETEROZYGOUS, HOMOZYGOUS))
    return mixed / np.maximum(1, mixed + pure), mixed + pure


def inbred_yardsticks(planes: Planes, threads: int) -> Floats | None:
    """Give what stands in for each sample's share of heterozygous calls, if many of the samples are inbred."""
    share, strangers = _heterozygosity(planes)[0], np.array(evenly_spaced(len(planes), STRANGERS))

    def measured(samples: Integers) -> Floats:
        counts = count_pairs(planes, (np.repeat(samples, len(strangers)), np.tile(strangers, len(samples))), threads)
        halves = (_distances(counts) / (2 * counts[:, 4]).clip(1)).reshape(len(samples), -1)
        own = np.quantile(halves, NEAR_STRANGERS, axis=1)
        return np.where(own > INBRED_FROM * share[samples], own, share[samples])

    return measured(np.arange(len(planes))) if (measured(strangers) > share[strangers]).mean() > SOME_INBRED else None


def kinship_of(counts: NDArray[np.int32], pairs: Pairs, yardsticks: Floats | None) -> Floats:
    """Give each pair's kinship. With no `yardsticks` it is KING's, and −∞ if one has no heterozygous call."""
    if yardsticks is None:
        fewer = np.minimum(counts[:, 0], counts[:, 1])
    else:
        fewer = np.minimum(yardsticks[pairs[0]], yardsticks[pairs[1]]) * counts[:, 4]
    return 0.5 - np.divide(_distances(counts), 4.0 * fewer, out=np.full(len(counts), np.inf), where=fewer > 0)


@dataclass(frozen=True, eq=False)
class Screen:
    """Tells from the product of two samples' calls alone whether their kinship may be above some value.

    The samples stand in `order`, by their yardsticks, unless they have none. For two of them, the test is
    product × scale × scale > `as_earlier` of the one + `as_later` of the other.
    """

    planes: Planes
    order: Integers
    scale: NDArray[np.float32]
    as_earlier: NDArray[np.float32]
    as_later: NDArray[np.float32]

    @classmethod
    def of(
        cls, planes: Planes, n_variants: int, lowest: float, yardsticks: Floats | None, *, allow_for_gaps: bool
    ) -> "Screen":
        share, n_called = _heterozygosity(planes)
        yardsticks = share if yardsticks is None else yardsticks
        order = np.argsort(yardsticks, kind="stable")[(yardsticks == 0).sum() :]
        called, share, yardsticks = n_called[order] / n_variants, share[order], yardsticks[order]
        gaps = 1 - called
        allowance = allow_for_gaps * (GAP_ALLOWANCE * gaps + 3 * np.sqrt(gaps / n_variants)) / called
        as_later = 1 - share - 4 * yardsticks * allowance - 1e-5  # the last is for float32's rounding
        terms = np.sqrt(2 / n_variants) / called, as_later - (2 - 4 * lowest) * yardsticks, as_later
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
