"""Tests that sum each variant's values times one fixed score for each sample, at three weights a test.

    t = Σ g d / √(ρ Σ (g − ḡ)² d²)

The scores d are clear of the covariates. ρ is the share of g's variance that the covariates leave, which stands in for
adjusting g itself. A test takes any variant that may matter again, from its values.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from gxeflow.analyses.scan.null_model import kinship_term
from gxeflow.analyses.scan.run import Run
from gxeflow.analyses.scan.weights import LINEAR, QUADRATIC, Kind, TraitWeights, WeightMatrix, is_large
from gxeflow.analyses.statistics import unskewed

TAKEN_AGAIN_FROM = 3  # deviations, so that every p-value under 1e-3 is
ONE_BYTE, TWO_BYTES = 127, 32_000
ARRAYS_BY_SAMPLE = 12  # that a variant has at once, as it is taken again
ENTRIES_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 26}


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

    def deviates_of(self, centred: Tensor, adjusted: Tensor, terms: Tensor, skewness: Tensor | None = None) -> Tensor:
        """Give the z of the sums of `terms` [variants, samples], whose scores may have a `skewness` of their own."""
        variance = torch.linalg.vecdot(terms, terms) + self.kinship * torch.linalg.vecdot(adjusted, adjusted)
        of_g = skewness_of(centred) / len(self.scores) ** 0.5
        return unskewed(terms.sum(1) / variance.sqrt(), of_g * (self.skewness if skewness is None else skewness))


def skewness_of(centred: Tensor) -> Tensor:
    squares = centred.square()
    return torch.linalg.vecdot(squares, centred) / squares.sum(-1) / squares.mean(-1).sqrt()


def compact(values: Tensor) -> Tensor:
    """Halve the room of values by sample, in a study that is large enough for rounded weights."""
    return values.float() if is_large(values) else values


def taken_again(run: Run, chosen: Tensor) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    """Yield a trait's number and some of its chosen variants, with their values less the mean and less their fit."""
    entries = min(ENTRIES_AT_ONCE[chosen.device.type], run.scratch_bytes // (8 * ARRAYS_BY_SAMPLE))
    chosen = chosen & (run.withheld.view_as(chosen) == 0)
    for trait, variants in enumerate(chosen.nonzero()[:, 1].split(chosen.sum(1).tolist())):
        projection = run.traits[trait].projection
        for some in variants.split(max(1, entries // len(projection.rows))) if len(variants) else ():
            centred = run.values(trait, some)
            centred -= centred.mean(1, keepdim=True)
            fit = (centred * projection.weight) @ projection.basis
            yield trait, some, centred, torch.addmm(centred, fit, projection.basis.T, alpha=-1)


def log_p_of(z: Tensor) -> Tensor:
    return torch.special.log_ndtr(-z.abs()) + torch.log(z.new_tensor(2))
