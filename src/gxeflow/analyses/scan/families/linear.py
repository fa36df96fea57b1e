"""Quantitative traits, by least squares. One Newton step from the null model is then exact."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from gxeflow.analyses.scan.family import Family
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.scan.refitted_lead import NOTHING, Refit
from gxeflow.analyses.scan.trends import Slopes
from gxeflow.analyses.scan.verdicts import USUAL_C, Effects
from gxeflow.analyses.statistics import is_binary, rank_normal, standardise
from gxeflow.arrays import Floats

# c is √growth times the odds of the factor's correlation with e, and over three such spreads only beyond 0.87.
C_BY_GROWTH = 0.6
SINGULAR = 1e-14


class LinearRefit(Refit):
    """Takes the few columns that are new beyond the `fixed` ones, which would be gigabytes to copy and factor again."""

    def weighted(self, values: Floats) -> Floats:
        """Multiply [rows] or [rows, columns] by the inverse of the rows' covariance."""
        return values

    def by_sample(self, parts: Floats) -> Floats:
        return parts

    def gram(self) -> Floats:
        return np.dot(self.fixed.T, self.fixed)

    def adjusted_for(self, *columns: Floats) -> Self:
        varying = (column for own in columns for column in own.T if np.ptp(column))
        return replace(self, added=(*self.added, *map(standardise, varying)))

    def _beyond_fixed(self, values: Floats) -> Floats:
        inverse = self.shared("inverse", lambda: np.linalg.pinv(self.gram(), rtol=SINGULAR, hermitian=True))
        return (values.T - np.dot(np.dot(self.weighted(values).T, self.fixed) @ inverse, self.fixed.T)).T

    def _beyond_added(self, values: Floats, added: Floats) -> Floats:
        """Take from what the fixed columns leave of some values the same of the added ones."""
        if not self.added:
            return values
        sizes, mixes = np.linalg.eigh(np.dot((weighted := self.weighted(added)).T, added))
        mixes = mixes[:, sizes > NOTHING * len(added)] / np.sqrt(sizes[sizes > NOTHING * len(added)])
        return (values.T - np.dot(np.dot(values.T, weighted) @ mixes @ mixes.T, added.T)).T

    def _left_of(self, z: Floats) -> tuple[Floats, Floats]:
        """Give what all the other columns leave of z, and what the fixed ones leave of those that are added."""
        z, added = np.hsplit(self._beyond_fixed(np.vstack([z.T, *self.added]).T), [z.shape[1]])
        return self._beyond_added(z, added), added

    @cached_property
    def _left(self) -> tuple[Floats, Floats]:
        return self._left_of(self.products)

    def fit_of(self, family: Family) -> NullFit:
        """Of the slopes, it has only the variant's."""
        assert isinstance(family, Linear)
        (z, added), trait = self._left, partial(family.on_its_scale, self.trait)
        # The second pass removes what rounding left of the first.
        residual = self.shared(family.scale, lambda: self._beyond_fixed(self._beyond_fixed(trait())))
        residual, weighted = self._beyond_added(residual, added), self.weighted(g := z[:, 0])
        is_new = (squares := np.dot(weighted, g)) > NOTHING * len(g) * self.g.var()
        slope = np.dot(weighted, residual) / squares if is_new else 0.0
        return replace(self.null, residual=residual - slope * g, slopes=np.array([slope * self.g.std()]))

    def effects_of(self, fit: NullFit) -> Effects:
        return self._of_step(*self._fitted(self._left[0], fit.residual), fit.slopes[-1])

    def _fitted(self, z: Floats, residual: Floats) -> tuple[Floats, Floats]:
        weighted = self.weighted(z)
        inverse = np.linalg.pinv(np.dot(weighted.T, z), hermitian=True)
        parts = self.by_sample(weighted * residual[:, None])
        return inverse @ parts.sum(0), inverse @ np.dot(parts.T, parts) @ inverse

    def variances_of(self, z: Floats, fit: NullFit) -> Floats:
        return self._fitted(self._left_of(z)[0], fit.residual)[1].diagonal()


@dataclass(frozen=True)
class Linear(Family):
    scale: str
    declared_as, own_keys = "quantitative", ("scale",)
    with_lead: ClassVar[type[Refit]] = LinearRefit

    @staticmethod
    def takes(trait: Floats) -> bool:
        return True

    def on_its_scale(self, trait: Floats) -> Floats:
        trait = rank_normal(trait) if self.scale == "rank" else trait
        return trait - trait.mean()

    def fit_null(self, design: NullDesign, trait: Floats) -> NullFit:
        x, residual = design.columns, self.on_its_scale(trait)
        normal, slopes = np.dot(x.T, x), np.zeros(x.shape[1])  # `@` would hold Python's lock
        for _ in range(2):  # the second pass removes what rounding left of the first
            step = np.linalg.solve(normal, np.dot(residual, x))
            residual, slopes = residual - x @ step, slopes + step
        return NullFit(residual, slopes=slopes[1:], has_dispersion=True)

    def describe(self, fit: NullFit) -> dict[str, Any]:
        return {"model": "linear", "scale": self.scale}

    def less_amplification(self, lead: Refit) -> list[Effects]:
        """Effects may grow as the noise does, or as the mean of a trait that is never negative."""
        sizes = [np.abs(lead.fit.residual), *([lead.trait] if self.scale == "raw" and lead.trait.min() >= 0 else [])]
        return list(map(lead.beyond_the_growth_of, sizes))

    def spread_of_c(self, lead: Refit, slopes: Slopes) -> Floats:
        """An unmeasured factor that interacts with e also makes the noise grow with e², so that growth bounds c."""
        squares, spreads = lead.fit.residual**2, np.full(len(lead.tested), USUAL_C * lead.fit.residual.std())
        for place, e in enumerate(lead.terms.T[list(lead.tested)]):
            if not is_binary(e):
                curve = np.array([np.ones(len(e)), e, e**2])
                inverse = np.linalg.pinv(np.dot(curve, curve.T), hermitian=True)
                left = squares - np.dot(fit := inverse @ np.dot(curve, squares), curve)
                most = max(fit[2], 0) + 2 * float(np.linalg.norm(np.dot(inverse[2], curve) * left))
                by_genome = abs(slopes.c[place]) - 2 * slopes.se_c[place]
                spreads[place] = min(spreads[place], max(C_BY_GROWTH * math.sqrt(most), by_genome))
        return spreads


FAMILY = Linear
