"""Choose few samples whose removal leaves no related pair."""

import heapq

import numpy as np
from numpy.typing import NDArray


def break_pairs(first: NDArray[np.int64], second: NDArray[np.int64], n_samples: int) -> NDArray[np.bool_]:
    """Which samples to drop. The pairs may repeat, and their order has no effect.

    The sample with the most relatives goes first, and the later one on a tie. But anyone's only
    relative goes before that, as some smallest choice always holds it.
    """
    owners, relatives = np.divmod(np.unique([first * n_samples + second, second * n_samples + first]), n_samples)
    bounds = np.searchsorted(owners, np.arange(n_samples + 1))
    degree, starts, others = np.diff(bounds).tolist(), bounds.tolist(), relatives.tolist()
    is_dropped = [False] * n_samples

    def kept_relatives(sample: int) -> list[int]:
        return [other for other in others[starts[sample] : starts[sample + 1]] if not is_dropped[other]]

    with_one = [sample for sample in range(n_samples) if degree[sample] == 1]  # sorted, so already a heap
    with_many = sorted((-degree[sample], -sample) for sample in range(n_samples) if degree[sample] > 1)
    dropped: list[int] = []
    while with_one or with_many:
        if with_one:
            if degree[leaf := heapq.heappop(with_one)] != 1:
                continue
            (sample,) = kept_relatives(leaf)
        else:
            count, sample = heapq.heappop(with_many)
            if degree[sample := -sample] != -count:
                if degree[sample] > 1:
                    heapq.heappush(with_many, (-degree[sample], -sample))
                continue
        is_dropped[sample], degree[sample] = True, 0
        dropped.append(sample)
        for other in kept_relatives(sample):
            degree[other] -= 1
            if degree[other] == 1:
                heapq.heappush(with_one, other)
    for sample in reversed(dropped):  # all of a sample's relatives may have gone after it
        is_dropped[sample] = bool(kept_relatives(sample))
    return np.array(is_dropped, dtype=bool)
