"""k-means: Lloyd's iteration from several k-means++ starts."""

import math

import numpy as np
import torch
from torch import Tensor

from gxeflow.arrays import spans

STARTS = 10
ITERATION_LIMIT = 300
TILE_ENTRIES = 1 << 22


def kmeans(points: Tensor, count: int, *, seed: int, tile_entries: int = TILE_ENTRIES) -> Tensor:
    """Each point's cluster, from 0 and largest first. None is empty, so there must be `count` points or more.

    Random numbers are drawn on the host, so that every device starts alike.
    """
    rng, points = np.random.default_rng(seed), points - points.mean(0)
    tiles = spans(len(points), max(1, tile_entries // count))
    runs = (_lloyd(points, _spread_starts(points, count, rng), tiles) for _ in range(STARTS))
    labels = min(runs, key=lambda run: run[0])[1]
    by_size = labels.bincount(minlength=count).argsort(descending=True, stable=True)
    return by_size.argsort()[labels]


def _spread_starts(points: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Choose the starting centres by k-means++.

    Each centre is the best of a few points, drawn in proportion to their squared distance from those before.
    """
    chosen = [int(rng.integers(len(points)))]
    nearest = (points - points[chosen[0]]).square_().sum(1)
    while len(chosen) < count:
        cumulative = nearest.cumsum(0)
        draws = points.new_tensor(rng.random(2 + int(math.log(count)))) * cumulative[-1]
        candidates = torch.searchsorted(cumulative, draws).clamp_max(len(points) - 1).tolist()
        after = {index: (points - points[index]).square_().sum(1).minimum(nearest) for index in candidates}
        chosen.append(min(after, key=lambda index: float(after[index].sum())))
        nearest = after[chosen[-1]]
    return points[chosen]


def _lloyd(points: Tensor, centres: Tensor, tiles: list[slice]) -> tuple[float, Tensor]:
    """Run Lloyd's iteration, and return the sum of squared distances and each point's cluster."""
    count, lengths = len(centres), points.square().sum(1)
    labels, distances = torch.full_like(lengths, -1, dtype=torch.int64), torch.empty_like(lengths)
    for _ in range(ITERATION_LIMIT):
        previous = labels.clone()
        for tile in tiles:
            distances[tile], labels[tile] = (centres.square().sum(1) - 2 * points[tile] @ centres.T).min(1)
        distances += lengths
        _fill_empty(labels, distances, count)
        if torch.equal(labels, previous):
            break
        # A product sums in a fixed order, which index_add_ on a GPU does not.
        numbers = torch.arange(count, device=points.device)[:, None]
        sums = torch.stack([(labels[tile] == numbers).to(points.dtype) @ points[tile] for tile in tiles]).sum(0)
        centres = sums / labels.bincount(minlength=count)[:, None]
    return float(distances.sum()), labels


def _fill_empty(labels: Tensor, distances: Tensor, count: int) -> None:
    """Give each empty cluster the point farthest from its centre, if that point's cluster can spare it."""
    for empty in (labels.bincount(minlength=count) == 0).nonzero()[:, 0].tolist():
        spare = labels.bincount(minlength=count)[labels] > 1
        point = distances.where(spare, -torch.inf).argmax()
        labels[point], distances[point] = empty, 0
