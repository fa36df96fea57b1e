"""How a scan's p-values are spread, over their range and along the genome, in memory that does not grow with it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from gxeflow.arrays import Floats
from gxeflow.files.records import stored_as
from gxeflow.genotypes.blocks import CONTIGS, Labels

MOST_HELD = 1 << 18  # values that are taken in before they are merged
BINS_PER_FOLD = 1 << 13
CELLS_ACROSS, CELLS_UP = 900, 120
GAP_SHARE = 0.004  # of the genome, between chromosomes
QUANTILES = 600
MOST_NAMED, NAMED_ABOVE = 400, 1.3  # points of a Manhattan plot, and their least −log10 p


@stored_as("ScanPoints")
@dataclass(frozen=True)
class ScanPoints:
    """What a scan's plots show. `manhattan` has [2, points] for each test: a place along the genome, and −log10 p.

    Chromosome k lies between `edges[k]` and `edges[k + 1]`. A variant lies at its `origins[k]` plus its position, or
    unless the plot `is_placed`, plus the count of those before it. `named` has the IDs, chromosomes' numbers, places
    and heights of each plot's highest points. `quantiles` has each test's expected and observed −log10 p, and
    `regions` the points around the leads.
    """

    manhattan: Mapping[str, Floats]
    chromosomes: list[str]
    edges: Floats
    quantiles: Mapping[str, Floats]
    origins: list[float] = field(default_factory=list)
    is_placed: bool = False
    named: Mapping[str, Mapping[str, list[Any]]] = field(default_factory=dict)
    regions: Mapping[str, Mapping[str, list[Any]]] = field(default_factory=dict)

    def panels(self) -> dict[str, list[str]]:
        """Pair each Manhattan plot with the tests in its quantile plot. Any other test joins the second."""
        found = {test: [test] for test in self.manhattan}
        found[list(found)[:2][-1]] += [test for test in self.quantiles if test not in found]
        return found

    def place_of(self, lead: Mapping[str, Any]) -> float:
        name = lead.get("chromosome", "")
        origin = self.origins[self.chromosomes.index(name if name in self.chromosomes else CONTIGS)]
        return origin + lead["base_pair_location" if self.is_placed else "x"]

    @classmethod
    def of(
        cls,
        skylines: Mapping[str, "Skyline"],
        tests: Mapping[str, "Distribution"],
        regions: Mapping[str, Mapping[str, list[Any]]],
    ) -> "ScanPoints":
        first, points, named = next(iter(skylines.values())), {}, {}
        for name, skyline in skylines.items():
            points[name], named[name] = skyline.points()
        (edges, origins, is_placed), quantiles = first.layout(), {name: one.quantiles() for name, one in tests.items()}
        return cls(points, first.chromosomes, edges, quantiles, origins.tolist(), is_placed, named, regions)


def places_of(labels: Labels) -> tuple[str, Floats]:
    """Give a run's chromosome and positions. Variants of several contigs are plotted in order, with no regions."""
    chromosome, unknown = (
        str(labels["chromosome"][0]) if "chromosome" in labels else "",
        np.full(len(labels["id"]), np.nan),
    )
    if chromosome and (labels["chromosome"] != chromosome).any():
        return CONTIGS, unknown
    return chromosome, labels.get("position", unknown).astype(float)


class Distribution:
    """The spread of one test's −log10 p. Beyond `MOST_HELD` tests, close values are held as their mean."""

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
        # The merged values are in order, and sorting the others is far faster than finding their order.
        new = np.sort(np.concatenate([[], *self._new]))
        places = np.searchsorted(new, self._values)
        values, counts = np.insert(new, places, self._values), np.insert(np.ones(len(new)), places, self._counts)
        return values[::-1][np.searchsorted(counts[::-1].cumsum(), ranks)]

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
    """The points of a Manhattan plot: the highest in each cell of a grid."""

    def __init__(self) -> None:
        self._extents: dict[str, _Extent] = {}
        self._numbers: dict[str, int] = {}
        self._points, self._n_new = [np.empty((4, 0))], 0  # chromosome, position, number within it, height
        self._names: list[NDArray[Any]] = [np.empty(0, str)]  # of those that are higher than `NAMED_ABOVE`

    @property
    def chromosomes(self) -> list[str]:
        return list(self._extents)

    def add(self, chromosome: str, positions: Floats, log_p: Floats, ids: NDArray[Any]) -> int:
        """Take some variants, with NaN for an unknown position, and return how many their chromosome had before."""
        extent = self._extents.setdefault(chromosome, _Extent())
        number, before = self._numbers.setdefault(chromosome, len(self._numbers)), extent.count
        extent.first, extent.last = (
            float(positions.min(initial=extent.first)),
            float(positions.max(initial=extent.last)),
        )
        extent.count += len(positions)
        rows = np.flatnonzero(np.isfinite(log_p))
        heights = log_p[rows] / -math.log(10)
        self._points.append(np.stack([np.full(len(rows), number), positions[rows], before + rows, heights]))
        self._names.append(ids[rows[heights > NAMED_ABOVE]])
        self._n_new += len(positions)
        if self._n_new > MOST_HELD:
            # The cells only grow as the genome goes by, so a finer grid now loses no cell of the last one.
            points, _, names = self._thinned(2)
            self._points, self._names, self._n_new = [points], [names], 0
        return before

    def layout(self) -> tuple[Floats, Floats, bool]:
        """Give the `edges`, `origins` and `is_placed` of `ScanPoints`."""
        counts, firsts, lasts = np.array([list(vars(one).values()) for one in self._extents.values()]).T
        is_placed = not (np.isnan(lasts - firsts) | ((lasts == firsts) & (counts > 1))).any()
        widths = lasts - firsts if is_placed else counts - 1
        gap = 2 * math.ceil(GAP_SHARE * max(1.0, widths.sum()) / 2)
        edges = np.append(0, np.cumsum(widths + gap))
        return edges, edges[:-1] + gap / 2 - (firsts if is_placed else 0), is_placed

    def _thinned(self, fineness: int) -> tuple[Floats, Floats, NDArray[Any]]:
        """Give the points that are shown, their places along the genome, and the names of the high ones."""
        points, (edges, origins, is_placed) = np.hstack(self._points), self.layout()
        x, y = points[1 if is_placed else 2] + origins[points[0].astype(int)], points[3]
        across, up = fineness * CELLS_ACROSS, fineness * CELLS_UP
        cells = ((across * x / edges[-1]).round() * (up + 1) + (up * y / y.max(initial=8)).round()).astype(np.int64)
        highest = np.full((across + 1) * (up + 1), -np.inf)
        np.maximum.at(highest, cells, y)
        shown = np.flatnonzero(y == highest[cells])
        shown = shown[np.unique(cells[shown], return_index=True)[1]]
        named = np.searchsorted(np.flatnonzero(y > NAMED_ABOVE), shown[y[shown] > NAMED_ABOVE])
        return points[:, shown], x[shown], np.concatenate(self._names)[named]

    def points(self) -> tuple[Floats, dict[str, list[Any]]]:
        """Give the plot's [2, points], and the highest of them with their names."""
        points, x, names = self._thinned(1)
        high = np.flatnonzero(points[3] > NAMED_ABOVE)
        top = high[order := np.argsort(-points[3, high], kind="stable")[:MOST_NAMED]]
        named: dict[str, list[Any]] = {
            "id": list(map(str, names[order])),
            "chromosome": points[0, top].astype(int).tolist(),
        }
        named |= {"x": x[top].astype(int).tolist(), "height": points[3, top].tolist()}
        return np.stack([x, points[3]]), named
