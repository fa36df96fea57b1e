"""How a scan's p-values are spread, over their range and along the genome, in memory that does not grow with it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from gxeflow.arrays import Floats
from gxeflow.files.records import stored_as

MOST_HELD = 1 << 18  # values that are taken in before they are merged
BINS_PER_FOLD = 1 << 13
CELLS_ACROSS, CELLS_UP = 900, 120
GAP_SHARE = 0.004  # of the genome, between chromosomes
QUANTILES = 600


@stored_as("ScanPoints")
@dataclass(frozen=True)
class ScanPoints:
    """`manhattan` is [2, points]: a place along the genome, and the interaction's −log10 p.

    Chromosome k lies between `edges[k]` and `edges[k + 1]`. `quantiles` has each test's expected and observed
    −log10 p.
    """

    manhattan: Floats
    chromosomes: list[str]
    edges: Floats
    quantiles: Mapping[str, Floats]


class Distribution:
    """Of −log10 p. Beyond `MOST_HELD` tests, those that agree to four digits are held as their mean."""

    def __init__(self) -> None:
        self.count, self._values, self._counts, self._new = 0, np.empty(0), np.empty(0), list[Floats]()

    def add(self, log_p: Floats) -> None:
        self._new.append(log_p[~np.isnan(log_p)].clip(-1e300, 0) / -math.log(10))
        self.count += len(self._new[-1])
        if sum(map(len, self._new)) > MOST_HELD:
            values, counts = self._all()
            bins = (BINS_PER_FOLD * np.log(values.clip(1e-6))).astype(np.int64)
            bins -= bins.min()
            sizes, sums = np.bincount(bins, counts), np.bincount(bins, counts * values)
            self._counts, self._new = sizes[sizes > 0].astype(float), []
            self._values = sums[sizes > 0] / self._counts

    def _all(self) -> tuple[Floats, Floats]:
        values = np.concatenate([self._values, *self._new])
        return values, np.append(self._counts, np.ones(len(values) - len(self._counts)))

    def _largest(self, ranks: Floats) -> Floats:
        values, counts = self._all()
        order = np.argsort(-values)
        return values[order[np.searchsorted(counts[order].cumsum(), ranks)]]

    def inflation(self) -> float:
        """λ of the median p-value, as a χ² with one degree."""
        middle = self._largest(np.array([(self.count + 1) // 2, self.count // 2 + 1]))
        return float(chdtri(1, np.mean(10**-middle)) / chdtri(1, 0.5))

    def quantiles(self) -> Floats:
        """Evenly spaced on the plot's axis, which keeps every one of the strongest."""
        ranks = np.unique(np.geomspace(1, self.count, QUANTILES).round()) if self.count else np.empty(0)
        return np.stack([-np.log10((ranks - 0.5) / max(1, self.count)), self._largest(ranks)])


@dataclass
class _Extent:
    count: int = 0
    first: float = math.inf
    last: float = -math.inf


class Skyline:
    """The points of a Manhattan plot: one for each cell of a grid that has any."""

    def __init__(self) -> None:
        self._extents: dict[str, _Extent] = {}
        self._numbers: dict[str, int] = {}
        self._points, self._n_new = [np.empty((4, 0))], 0  # chromosome, position, number within it, height

    def add(self, chromosome: str, positions: Floats, log_p: Floats) -> None:
        """A position is NaN if it is unknown."""
        extent, number = (
            self._extents.setdefault(chromosome, _Extent()),
            self._numbers.setdefault(chromosome, len(self._numbers)),
        )
        counted = extent.count + np.arange(len(positions))
        extent.first, extent.last = (
            float(positions.min(initial=extent.first)),
            float(positions.max(initial=extent.last)),
        )
        extent.count += len(positions)
        points = np.stack([np.full(len(positions), number), positions, counted, log_p / -math.log(10)])
        self._points.append(points[:, np.isfinite(log_p)])
        if (n_new := self._n_new + len(positions)) > MOST_HELD:
            # The cells only grow as the genome goes by, so a finer grid now loses no cell of the last one.
            self._points, n_new = [self._thinned(2)[0]], 0
        self._n_new = n_new

    def _thinned(self, fineness: int) -> tuple[Floats, Floats, Floats]:
        """The points that are shown, their places along the genome, and the chromosomes' edges."""
        counts, firsts, lasts = np.array([list(vars(one).values()) for one in self._extents.values()]).T
        points, widths = np.hstack(self._points), lasts - firsts
        is_placed = not (np.isnan(widths) | ((widths == 0) & (counts > 1))).any()
        numbers, widths = points[0].astype(int), widths if is_placed else counts - 1
        gap = GAP_SHARE * max(1.0, widths.sum())
        edges = np.append(0, np.cumsum(widths + gap))
        x, y = (points[1] - firsts[numbers] if is_placed else points[2]) + edges[numbers] + gap / 2, points[3]
        across, up = fineness * CELLS_ACROSS, fineness * CELLS_UP
        cells = ((across * x / edges[-1]).round() * (up + 1) + (up * y / y.max(initial=8)).round()).astype(np.int64)
        chosen = np.full((across + 1) * (up + 1), -1)
        chosen[cells[::-1]] = np.arange(len(cells))[::-1]
        shown = chosen[chosen >= 0]
        return points[:, shown], x[shown], edges

    def points(self, tests: Mapping[str, Distribution]) -> ScanPoints:
        points, x, edges = self._thinned(1)
        quantiles = {name: test.quantiles() for name, test in tests.items()}
        return ScanPoints(np.stack([x, points[3]]), list(self._extents), edges, quantiles)
