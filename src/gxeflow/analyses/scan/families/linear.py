"""Quantitative traits, by least squares. One Newton step from the null model is then exact."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gxeflow.analyses.scan.family import Family
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.scan.refitted_lead import Refit, one_step
from gxeflow.analyses.scan.trends import Slopes
from gxeflow.analyses.scan.verdicts import USUAL_C, Effects
from gxeflow.analyses.statistics import is_binary, rank_normal
from gxeflow.arrays import Floats

# c is √growth times the odds of the factor's correlation with e, and over three such spreads only beyond 0.87.
C_BY_GROWTH = 0.6


@dataclass(frozen=True)
class Linear(Family):
    scale: str
    declared_as, own_keys = "quantitative", ("scale",)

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
                curve, ones = np.column_stack([e**0, e, e**2]), np.ones(len(e))
                left = squares - curve @ (fit := np.linalg.lstsq(curve, squares)[0])
                most = max(fit[2], 0) + 2 * math.sqrt(one_step(curve[:, 2:], curve[:, :2], left, ones)[1].item())
                by_genome = abs(slopes.c[place]) - 2 * slopes.se_c[place]
                spreads[place] = min(spreads[place], max(C_BY_GROWTH * math.sqrt(most), by_genome))
        return spreads


FAMILY = Linear
