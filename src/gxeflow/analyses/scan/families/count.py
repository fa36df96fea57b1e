"""Counts, by Poisson regression with a log link. The sandwich allows for any spread that they have beyond Poisson's."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gxeflow.analyses.scan.families.nonlinear import RateFit, Refitted, fit_rate, null_fit_of_rates
from gxeflow.analyses.scan.families.refitted_strata import RefittedStrata
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.scan.refitted_lead import Refit
from gxeflow.analyses.scan.verdicts import Effects
from gxeflow.analyses.statistics import weighted_gram
from gxeflow.arrays import Floats

if TYPE_CHECKING:
    from gxeflow.analyses.scan.results import ScanResults
    from gxeflow.analyses.scan.suspects import Suspects


@dataclass(frozen=True)
class Count(Refitted):
    """Its one `further` column is any `offset`, which is added to the log rate as it stands."""

    declared_as, stratified = "count", RefittedStrata

    def _times(self, trait: Floats) -> Floats:
        offset = self.further.get("offset", np.zeros(len(trait)))
        return np.exp(offset - offset.max())

    def fit_null(self, design: NullDesign, trait: Floats) -> NullFit:
        times = self._times(trait)

        def at(rates: Floats) -> tuple[float, Floats]:
            expected = times * np.exp(rates)
            return float(np.dot(trait, rates) - expected.sum()), expected

        def fit_on(x: Floats) -> RateFit:
            start = np.r_[math.log(trait.sum() / times.sum()), np.zeros(x.shape[1] - 1)]
            return fit_rate(x, trait, start, at, lambda _, expected: weighted_gram(x, expected))

        return null_fit_of_rates(design, trait, fit_on, "counts above 0")[1]

    def describe(self, fit: NullFit) -> dict[str, Any]:
        return {"model": self.model_name("Poisson with a log link")}

    def on_other_scales(self, lead: Refit) -> list[Effects]:
        return [lead.on_the_scale_of_rates(lead.trait, self._times(lead.trait), None)]

    def refit(self, results: "ScanResults", suspects: "Suspects") -> None:
        from gxeflow.analyses.scan.families import converged, likelihoods

        model = likelihoods.Poisson.of(suspects.weights)
        test = partial(converged.test_by_sandwich, results, suspects, model) if suspects.weights.has_sandwich else None
        converged.refit(results, suspects, model, test)


FAMILY = Count
