"""Names for NumPy's array types, and ranges cut into pieces."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Key = TypeVar("Key")
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def spans(total: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, total)) for start in range(0, total, step)]


def length(span: slice) -> int:
    return span.stop - span.start


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def evenly_spaced(count: int, most: int) -> list[int]:
    """At most `most` evenly spaced places below `count`."""
    taken = min(count, most)
    return [round(step * (count - 1) / max(1, taken - 1)) for step in range(taken)]


def consecutive_runs(places: Integers) -> Iterator[tuple[int, int, int]]:
    """Yield (index in `places`, first place, end) for each run of consecutive places."""
    edges = [0, *(np.flatnonzero(np.diff(places) != 1) + 1).tolist(), len(places)]
    for start, stop in pairwise(edges):
        yield start, int(places[start]), int(places[stop - 1]) + 1


def filled_in_turn(sizes: Mapping[Key, float], room: float) -> list[list[Key]]:
    """The keys in their order, in groups whose sizes add up to at most `room`. One that is larger stands alone."""
    groups, free = list[list[Key]](), 0.0
    for key, size in sizes.items():
        if size > free:
            groups.append([])
            free = room
        groups[-1].append(key)
        free -= size
    return groups


def places_by_name(names: NDArray[Any]) -> Iterator[tuple[Any, Integers]]:
    """Each distinct name in sorted order, with the places at which it occurs."""
    order = np.argsort(names, kind="stable")
    distinct, firsts = np.unique(names[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False)
