"""Weights in a single byte each, for sums in which an error of a few per cent in each term averages out.

A byte cannot span a column with a long tail. So the samples with the largest weights are set apart, and their terms are
summed in floating point.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

IN_ONE_BYTE, IN_A_WIDE_SLICE, IN_TWO_BYTES = 126, 16_000, 32_000  # steps, which leave room to round up
APART_IF_WIDE = 32
NUDGES = 128
ROUNDING_SPREAD = 12**-0.5  # in steps
LARGEST_STEP = 1e-3  # as a share of a column's scale


@lru_cache(1)
def _nudges(n_samples: int, device: torch.device) -> Tensor:
    draws = torch.randint(NUDGES, (n_samples, 1), generator=torch.Generator().manual_seed(0))
    return (2.0 * draws + 1 - NUDGES).to(device)


class Coarse(NamedTuple):
    """Weights [samples, k] in units of each column's step.

    `whole` has them rounded, with zeros for the samples that are `apart`, and `of_apart` has those samples' own.
    Each sample's weights are nudged at random before they are rounded, and a last column of `whole` has the nudges.
    Once those are taken out again, the errors are uniform and cancel in any sum, even where many weights are equal.
    """

    whole: Tensor
    steps: Tensor
    apart: Tensor
    of_apart: Tensor

    @classmethod
    def of(cls, weights: Tensor, scales: Tensor, is_fine: Tensor, n_apart: int, *, is_wide: bool = False) -> "Coarse":
        """A column gets two bytes if it `is_fine`, or if its rounding would be large beside its entry of `scales`.

        Where a slice `is_wide`, every column fills one, and so few samples need be set apart.
        """
        n_apart = APART_IF_WIDE if is_wide else n_apart
        sizes, magnitudes = torch.linalg.vector_norm(weights, dim=0), weights.abs()
        apart = (magnitudes * (sizes / scales**2 * ~is_fine)).amax(1).topk(n_apart).indices.sort().values
        largest = magnitudes.index_fill_(0, apart, 0).amax(0)
        is_fine = is_fine | (largest / IN_ONE_BYTE > LARGEST_STEP * scales)
        count = IN_A_WIDE_SLICE if is_wide else torch.where(is_fine, IN_TWO_BYTES, IN_ONE_BYTE)
        steps = (largest / count).maximum(sizes * 2.0**-40).clamp_min(1e-300)
        scaled, nudges = (weights / steps).float(), _nudges(len(weights), weights.device)
        whole = torch.cat([scaled.add(nudges, alpha=0.5 / NUDGES).round_(), nudges], dim=1)
        return cls(whole.index_fill_(0, apart, 0), steps, apart, scaled[apart])

    @staticmethod
    def without_nudges(sums: Tensor) -> Tensor:
        """Turn sums […, k + 1] with the columns of `whole` into those […, k] with the weights."""
        return sums[..., :-1].sub(sums[..., -1:], alpha=0.5 / NUDGES)
