"""Per-variant sums that keep their precision far from zero."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROUNDING = 0.02  # how far a dosage that was printed to a few decimals may lie outside 0 to 2


def out_of_range(minimum: NDArray[np.float64], maximum: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Flag the ranges that reach outside 0 to 2. Where all values are tiny, negative ones are not rounding."""
    return (minimum < -ROUNDING * (maximum >= 1).any()) | (maximum > 2 + ROUNDING)


@dataclass(frozen=True)
class Moments:
    """Each variant's count, sums and range.

    One entry a variant in each array. Sums are of `value - shift`, over observed values.

    A shift near the mean keeps the variance accurate however far the values lie from zero.
    `minimum` and `maximum` are NaN for a variant that was never observed.
    """

    n_samples: NDArray[np.int64]
    count: NDArray[np.int64]
    shift: NDArray[np.float64]
    shifted_sum: NDArray[np.float64]
    shifted_squares: NDArray[np.float64]
    minimum: NDArray[np.float64]
    maximum: NDArray[np.float64]

    @classmethod
    def of_values(cls, values: NDArray[np.floating[Any]]) -> "Moments":
        """The moments of `values` [variants, samples], with NaN for missing."""
        missing = np.isnan(values)
        count = values.shape[1] - np.count_nonzero(missing, axis=1)
        minimum = np.fmin.reduce(values, axis=1, initial=np.nan).astype(np.float64)
        maximum = np.fmax.reduce(values, axis=1, initial=np.nan).astype(np.float64)
        centred = values.astype(np.float64)
        centred[missing] = 0
        # Clipping makes the sums of a constant variant exactly zero.
        shift = np.fmin(np.fmax(centred.sum(axis=1) / np.maximum(count, 1), minimum), maximum)
        centred -= shift[:, None]
        centred[missing] = 0
        total = centred.sum(axis=1)
        squares = np.square(centred, out=centred).sum(axis=1)
        return cls(np.full(len(values), values.shape[1]), count, shift, total, squares, minimum, maximum)

    @classmethod
    def of_counts(cls, counts: NDArray[np.int64], n_samples: int) -> "Moments":
        """The moments of hard calls, from `counts` [variants, 3] of the calls 0, 1 and 2. The sums are exact."""
        calls = np.arange(3.0)
        count = counts.sum(axis=1)
        shift = np.round((counts * calls).sum(axis=1) / np.maximum(count, 1))
        centred = calls - shift[:, None]
        seen = np.where(counts > 0, calls, np.nan)
        return cls(
            np.full(len(counts), n_samples),
            count,
            shift,
            (counts * centred).sum(axis=1),
            (counts * centred**2).sum(axis=1),
            np.fmin.reduce(seen, axis=1),
            np.fmax.reduce(seen, axis=1),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Moments"]) -> "Moments":
        """The variants of `parts`, one after another."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.count)

    @property
    def is_out_of_range(self) -> NDArray[np.bool_]:
        return out_of_range(self.minimum, self.maximum)

    @property
    def mean(self) -> NDArray[np.float64]:
        """Each variant's mean, or NaN where nothing was observed."""
        return np.where(self.count > 0, self.shift + self.shifted_sum / np.maximum(self.count, 1), np.nan)

    @property
    def variance(self) -> NDArray[np.float64]:
        """Each variant's variance, with divisor `count - 1`; zero for one observed value and NaN for none."""
        squares = self.shifted_squares - self.shifted_sum**2 / np.maximum(self.count, 1)
        return np.where(self.count > 0, np.maximum(squares, 0) / np.maximum(self.count - 1, 1), np.nan)
