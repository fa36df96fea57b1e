"""Quantitative traits, by least squares. One Newton step from the null model is then exact."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gxeflow.analyses.scan.family import Family
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.statistics import rank_normal, standardise
from gxeflow.arrays import Floats

NOTABLE_SKEWNESS = 0.75


@dataclass(frozen=True)
class Linear(Family):
    scale: str
    own_keys = ("scale",)

    @staticmethod
    def takes(trait: Floats) -> bool:
        return True

    def fit_null(self, design: NullDesign, trait: Floats) -> NullFit:
        trait = rank_normal(trait) if self.scale == "rank" else trait
        x, residual = design.columns, trait - trait.mean()
        normal = np.dot(x.T, x)  # `@` would hold Python's lock
        for _ in range(2):  # the second pass removes what rounding left of the first
            residual = residual - x @ np.linalg.solve(normal, np.dot(residual, x))
        return NullFit(residual, has_dispersion=True)

    def describe(self, fit: NullFit) -> dict[str, Any]:
        return {"model": "linear", "scale": self.scale}

    def caveats(self, trait: Floats) -> list[str]:
        if self.scale == "rank":
            return []
        standard = standardise(trait)
        skewness = float(np.mean(standard**2 * standard))
        if abs(skewness) < max(NOTABLE_SKEWNESS, 3 * math.sqrt(6 / len(trait))):
            return []
        return [
            f"the trait has a skewness of {skewness:.1f}, and on a skewed scale a variant that only shifts the trait "
            "can seem to interact; compare the scan with `scan.scale: rank`"
        ]


FAMILY = Linear
