"""Tests that sum each variant's values times one fixed score for each sample, at three weights a test.

    t = Σ g d / √(ρ Σ (g − ḡ)² d²)

The scores d are clear of the covariates. ρ is the share of g's variance that the covariates leave, which stands in for
adjusting g itself. A test takes any variant that may matter again, from its values.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gxeflow.analyses.scan.null_model import kinship_term
from gxeflow.analyses.scan.run import Run
from gxeflow.analyses.scan.weights import LINEAR, QUADRATIC, Kind, Projection, TraitWeights, WeightMatrix, is_large
from gxeflow.analyses.statistics import unskewed
from gxeflow.linalg.parallel import count_apart, run_apart

TAKEN_AGAIN_FROM = 3  # deviations, so that every p-value under 1e-3 is
ONE_BYTE, TWO_BYTES = 127, 32_000
ARRAYS_BY_SAMPLE = 12  # that a variant has at once, as it is taken again
ENTRIES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 26}


class Rounded:
    """Weights [samples, k] that a large study rounds to whole numbers up to `reach`, which are faster to sum."""

    def __init__(
        self, rows: Tensor, matrix: WeightMatrix, make: Callable[[], Tensor], kind: Kind, reach: int = TWO_BYTES
    ) -> None:
        sizes = make().abs().amax(0).double().clamp_min_(1e-300)
        self._steps = steps = sizes / reach if is_large(rows) else torch.ones_like(sizes)
        self._place = matrix.add(
            rows, len(steps), lambda: (make() / steps).round_() if is_large(rows) else make(), kind
        )

    @staticmethod
    def sums(alike: Sequence["Rounded"], run: Run) -> Tensor:
        return run.at([one._place for one in alike]) * run.each([one._steps for one in alike])


class AboutTheMean:
    """The weights that give Σ (g − ḡ)² v, for each column v of what `make` gives."""

    def __init__(self, rows: Tensor, matrix: WeightMatrix, make: Callable[[], Tensor], reach: int = TWO_BYTES) -> None:
        self._linear, self._quadratic = (Rounded(rows, matrix, make, kind, reach) for kind in (LINEAR, QUADRATIC))
        self._totals = make().sum(0, dtype=torch.float64)

    @staticmethod
    def sums(alike: Sequence["AboutTheMean"], run: Run) -> Tensor:
        linear, mean = Rounded.sums([one._linear for one in alike], run), run.moments.mean[..., None]
        totals = run.each([one._totals for one in alike])
        return Rounded.sums([one._quadratic for one in alike], run) - mean * (2 * linear - mean * totals)


class Taken(NamedTuple):
    """Some variants less their mean, and less their fit, with the latter's squares and the skewness of their sums."""

    centred: Tensor
    adjusted: Tensor
    squares: Tensor
    skewness: Tensor

    @classmethod
    def of(cls, values: Tensor, projection: Projection) -> "Taken":
        values -= values.mean(1, keepdim=True)
        adjusted = torch.addmm(values, (values * projection.weight) @ projection.basis, projection.basis.T, alpha=-1)
        return cls(
            values, adjusted, torch.linalg.vecdot(adjusted, adjusted), skewness_of(values) / values.shape[1] ** 0.5
        )

    def part(self, chosen: Tensor) -> "Taken":
        return Taken(*(own[chosen] for own in self))


class Studentised:
    """One trait's `scores` [samples]. Each one's `noise` is its square, unless a model has to give it."""

    def __init__(self, trait: TraitWeights, matrix: WeightMatrix, scores: Tensor, noise: Tensor | None = None) -> None:
        relatives, n_samples = trait.model.design.relatives, len(scores)
        self.skewness = float(skewness_of(scores)) if noise is None else 0.0
        self.kinship = kinship_term(relatives, scores[:, None].cpu().numpy(), n_samples).item() if relatives else 0.0
        self.scores = kept = compact(scores)
        self._sum = Rounded(trait.rows, matrix, lambda: kept[:, None], LINEAR)
        self._noise = AboutTheMean(trait.rows, matrix, lambda: (kept.square() if noise is None else noise)[:, None])

    @staticmethod
    def deviates(alike: Sequence["Studentised"], run: Run, expected: Tensor | float = 0) -> Tensor:
        """Give each z [traits, variants], for a sum beyond what is `expected` of it."""
        moments, sizes = run.moments, run.each([len(one.scores) for one in alike])
        squares = sizes * moments.variance
        variance = AboutTheMean.sums([one._noise for one in alike], run)[..., 0]
        variance += squares * run.each([one.kinship for one in alike])
        sums = Rounded.sums([one._sum for one in alike], run)[..., 0] - expected
        # In Hardy–Weinberg proportions, the third moment of g is its variance times 1 − ḡ.
        of_g = (1 - run.shift - moments.mean) / squares.sqrt() * run.are_counts
        return unskewed(
            sums / (moments.unexplained * variance).sqrt(), of_g * run.each([one.skewness for one in alike])
        )

    def deviates_of(self, taken: Taken, terms: Tensor) -> Tensor:
        """Give the z of the sums of `terms` [variants, samples], with no allowance for skew."""
        return terms.sum(1) / (torch.linalg.vecdot(terms, terms) + self.kinship * taken.squares).sqrt()


def skewness_of(centred: Tensor) -> Tensor:
    squares = centred.square()
    return torch.linalg.vecdot(squares, centred) / squares.sum(-1) / squares.mean(-1).sqrt()


def compact(values: Tensor) -> Tensor:
    """Halve the room of values by sample, in a study that is large enough for rounded weights."""
    return values.float() if is_large(values) else values


def take_again(run: Run, z: Tensor, chosen: Tensor, test: Callable[[int, Taken], Tensor]) -> None:
    """Replace the chosen `z` [traits, variants] by what the `test` makes of a trait's number and those variants."""
    chosen = chosen & (run.withheld.view_as(chosen) == 0)
    by_trait = [own for own in enumerate(chosen.nonzero()[:, 1].split(chosen.sum(1).tolist())) if len(own[1])]
    scratch_bytes = run.scratch_bytes // max(1, count_apart(len(by_trait), z.device))
    entries = min(ENTRIES_AT_ONCE[z.device.type], scratch_bytes // (8 * ARRAYS_BY_SAMPLE))

    def take(trait: int, variants: Tensor) -> None:
        projection = run.traits[trait].projection
        for some in variants.split(max(1, entries // len(projection.rows))):
            z[trait, some] = test(trait, Taken.of(run.values(trait, some), projection))

    run_apart([partial(take, *own) for own in by_trait], z.device)


def log_p_of(z: Tensor) -> Tensor:
    return torch.special.log_ndtr(-z.abs()) + torch.log(z.new_tensor(2))
