"""A scan's p-values, thinned to the points that a plot can tell apart."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gxeflow.model.arrays import Floats

CELLS_ACROSS, CELLS_UP = 900, 120
GAP_SHARE = 0.004  # of the genome, between chromosomes
QUANTILES = 600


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


def thin(places: Sequence[tuple[str, Floats]], log_p: Mapping[str, Floats]) -> ScanPoints:
    """`places` has each block's chromosome and positions, NaN if unknown, in the order of the tests' `log_p`."""
    by_chromosome: dict[str, list[Floats]] = {}
    for name, positions in places:
        by_chromosome.setdefault(name, []).append(positions)
    offsets = [np.concatenate(parts) for parts in by_chromosome.values()]
    if any(np.isnan(part).any() or np.ptp(part) == 0 < len(part) - 1 for part in offsets):
        offsets = [np.arange(float(len(part))) for part in offsets]
    offsets = [part - part.min() for part in offsets]
    gap = GAP_SHARE * max(1.0, sum(part.max() for part in offsets))
    edges = np.cumsum([0, *(part.max() + gap for part in offsets)])
    x = np.concatenate([part + edge + gap / 2 for part, edge in zip(offsets, edges, strict=False)])
    heights = {test: values / -math.log(10) for test, values in log_p.items()}
    x, y = (values[np.isfinite(heights["interaction"])] for values in (x, heights["interaction"]))
    cells = (CELLS_ACROSS * x / edges[-1]).round() * (CELLS_UP + 1) + (CELLS_UP * y / y.max(initial=8)).round()
    shown = np.unique(cells, return_index=True)[1]
    quantiles = {test: _quantiles(values[np.isfinite(values)]) for test, values in heights.items()}
    return ScanPoints(np.stack([x[shown], y[shown]]), list(by_chromosome), edges, quantiles)


def _quantiles(heights: Floats) -> Floats:
    """Evenly spaced on the plot's axis, which keeps every one of the strongest."""
    ranks = np.unique(np.geomspace(1, len(heights), QUANTILES).round()) if len(heights) else np.empty(0)
    return np.stack([-np.log10((ranks - 0.5) / max(1, len(heights))), -np.sort(-heights)[ranks.astype(int) - 1]])
