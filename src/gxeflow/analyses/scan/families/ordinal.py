"""Ordered categories, by the ordered probit of `latent.py`. Effects are in deviations of the liability's noise."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gxeflow.analyses import latent
from gxeflow.analyses.scan.families.linear import Linear
from gxeflow.analyses.scan.families.nonlinear import LEAST_WEIGHT, Refitted
from gxeflow.analyses.scan.families.refitted_strata import RefittedStrata
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.scan.refitted_lead import Refit
from gxeflow.analyses.scan.trends import Slopes
from gxeflow.analyses.scan.verdicts import USUAL_C, Effects
from gxeflow.analyses.statistics import weighted_gram
from gxeflow.arrays import Floats

if TYPE_CHECKING:
    from gxeflow.analyses.scan.results import ScanResults
    from gxeflow.analyses.scan.suspects import Suspects


@dataclass(frozen=True)
class Ordinal(Refitted):
    """A fit's `matrices` has the cuts between the categories, and then each sample's category."""

    declared_as, stratified = "ordinal", RefittedStrata

    def fit_null(self, design: NullDesign, trait: Floats) -> NullFit:
        bins, x = latent.bins_of(trait), design.columns
        fit = latent.fit_probit(bins, x[:, 1:])
        scores, slopes = latent.scores_and_slopes(fit, bins, x[:, 1:])
        # The scan takes the scores to be orthogonal to X, and the fit's penalty leaves them not quite so.
        weights = slopes.clip(LEAST_WEIGHT)
        step = np.linalg.lstsq(weighted_gram(x, weights), np.dot(scores, x), rcond=1e-12)[0]
        return NullFit(scores - weights * (x @ step), weights, fit.slopes, matrices=np.r_[fit.cuts, bins])

    def describe(self, fit: NullFit) -> dict[str, Any]:
        return {"model": self.model_name("ordered probit")}

    def on_other_scales(self, lead: Refit) -> list[Effects]:
        """Effects may simply add to the categories' numbers."""
        return [lead.effects_from(lead.fit_of(Linear("raw")).residual, np.empty(0))]

    def spread_of_c(self, lead: Refit, slopes: Slopes) -> Floats:
        return np.full(len(lead.tested), USUAL_C)

    def refit(self, results: "ScanResults", suspects: "Suspects") -> None:
        from gxeflow.analyses.scan.families import converged, likelihoods

        converged.refit(results, suspects, suspects.weights.kept(lambda: likelihoods.Probit.of(suspects.weights)))


FAMILY = Ordinal
