"""Times to an event, by Cox's model.

With w a sample's expected events and r its event less those, the scan goes on as it does for Poisson counts. The
p-values allow for what that leaves out, by a sandwich that is pooled over the variants and by a saddlepoint.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gxeflow.analyses.rows import Z_95
from gxeflow.analyses.scan.families.nonlinear import RateFit, Refitted, fit_rate, null_fit_of_rates
from gxeflow.analyses.scan.families.refitted_strata import RefittedStrata
from gxeflow.analyses.scan.families.risk_sets import RiskSets
from gxeflow.analyses.scan.null_model import EVENTS, NullDesign, NullFit
from gxeflow.analyses.scan.refitted_lead import Refit, one_step
from gxeflow.analyses.scan.verdicts import Effects
from gxeflow.analyses.statistics import weighted_gram
from gxeflow.arrays import Flags, Floats
from gxeflow.wording import Verdict

if TYPE_CHECKING:
    from gxeflow.analyses.scan.equations import TestedTrait
    from gxeflow.analyses.scan.results import ScanResults
    from gxeflow.analyses.scan.suspects import Suspects

# Frailty makes an interaction of minus the two main effects' product, times its variance and the hazard so far.
MOST_FRAILTY = 4
CURVE_POINTS = 100
FEWEST_AT_RISK = 5


@dataclass(frozen=True)
class Cox(Refitted):
    """Its `further` columns are the `time`, and any `entry`. `is_pooled` says whether its tests have the sandwich.

    A fit's `matrices` are the terms' Grams under r², under w less the leverages' part, and under w.
    """

    is_pooled: bool = True
    declared_as, own_keys, stratified = "survival", ("refit",), RefittedStrata

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        return replace(super().of(options), is_pooled=options["errors"] == "robust")

    def classes(self, trait: Floats) -> dict[str, Flags]:
        return {"censored": trait == 0, EVENTS: trait == 1}

    def risk_sets(self, has_event: Flags) -> RiskSets:
        return RiskSets.of(has_event, self.further["time"], self.further.get("entry"))

    def fit_null(self, design: NullDesign, trait: Floats) -> NullFit:
        sets = self.risk_sets(trait == 1)
        fit, null = null_fit_of_rates(design, trait, lambda columns: _fit_on(columns[:, 1:], trait, sets), "events")
        errors = np.sqrt(np.linalg.pinv(fit.information, rcond=1e-15, hermitian=True).diagonal().clip(0))
        x, terms, w = design.straightened(null.n_dropped).columns, np.insert(design.terms, 0, 1, axis=1), null.weights
        leverages = w * np.vecdot(x @ np.linalg.pinv(weighted_gram(x, w), hermitian=True), x)
        pooled = [weighted_gram(terms, own) for own in (null.residual**2, (w * (1 - leverages)).clip(0), w)]
        return replace(null, allows_sandwich=False, errors=errors, matrices=np.array(pooled))

    def describe(self, fit: NullFit) -> dict[str, Any]:
        return {"model": self.model_name("Cox with Efron's ties"), "saddlepoint": True, **fit.counts}

    def refine(self, results: "ScanResults", tested: "TestedTrait") -> None:
        from gxeflow.analyses.scan.families import cox_tests

        cox_tests.refine(self, results, tested)

    def refit(self, results: "ScanResults", suspects: "Suspects") -> None:
        from gxeflow.analyses.scan.families import cox_tests

        cox_tests.refit(self, results, suspects)

    def on_other_scales(self, lead: Refit) -> list[Effects]:
        """Effects may add to the hazard, and not multiply it."""
        return [lead.on_the_scale_of_rates(lead.trait, lead.fit.weights / _risks(lead), lead.fit.weights)]

    def own_rivals(self, lead: Refit) -> dict[Verdict, list[Effects]]:
        """Hazard ratios shrink with the share that is gone, as the frail go first. That needs main effects, too."""
        g = (lead.g - lead.g.mean())[:, None]
        risks = _risks(lead, without_variant=True)[:, None]
        hazards = risks * np.mean(lead.fit.weights / risks[:, 0])
        plain, weights = lead.design.columns[:, lead.design.plain], lead.fit.weights
        of_exposure = one_step(lead.terms, plain, weights * np.log(risks[:, 0]), weights)[0][list(lead.tested)]
        worn = lead.effects.beyond(-MOST_FRAILTY * of_exposure, 0 * of_exposure)
        direction = lead.effects.direction
        at_most = min(worn, lead.effects, key=lambda effects: effects.z(direction))
        return {Verdict.FRAILTY: [lead.adjusted_for(gone := hazards / (1 + hazards), g * gone).effects, at_most]}

    def curves(self, trait: Floats, groups: Iterable[Flags]) -> Iterator[list[dict[str, Any]]]:
        """Kaplan and Meier's, with Greenwood's interval on the log scale, at times that all the groups share."""
        end, entry = self.further["time"], self.further.get("entry", np.full(len(trait), -np.inf))
        points = np.unique(np.quantile(end[trait == 1], np.linspace(0, 1, CURVE_POINTS), method="lower"))
        for inside in groups:
            ends, entries = np.sort(end[inside]), np.sort(entry[inside])
            times, counts = np.unique(end[inside & (trait == 1)], return_counts=True)
            at_risk, at_points = (np.searchsorted(entries, own) - np.searchsorted(ends, own) for own in (times, points))
            passed = np.searchsorted(times, points, side="right")
            survival = np.r_[1, np.cumprod(1 - counts / at_risk)][passed]
            reach = Z_95 * np.sqrt(np.r_[0, np.cumsum(counts / at_risk / (at_risk - counts).clip(1))][passed])
            rows = zip(*(one.tolist() for one in (points, survival, reach, at_points)), strict=True)
            yield [
                {
                    "time": time,
                    "survival": own,
                    "ci_low": own * math.exp(-wide),
                    "ci_high": min(1.0, own * math.exp(wide)),
                    "n_at_risk": count,
                }
                for time, own, wide, count in rows
                if count >= FEWEST_AT_RISK
            ]


FAMILY = Cox


def _risks(lead: Refit, *, without_variant: bool = False) -> Floats:
    """Give each sample's hazard over the baseline's, in the model with the lead."""
    kept = slice(0, len(lead.fit.slopes) - without_variant)
    return np.exp((lead.columns[:, 1:][:, kept] @ lead.fit.slopes[kept]).clip(-30, 30))


def _fit_on(x: Floats, events: Floats, sets: RiskSets) -> RateFit:
    by_row = np.ascontiguousarray(x)

    def at(rates: Floats) -> tuple[float, Floats]:
        risks = np.exp(rates)
        totals = sets.sums(risks)
        return rates[sets.events].sum() - np.log(totals).sum(), risks * sets.spread(1 / totals)

    def information(rates: Floats, expected: Floats) -> Floats:
        risks = np.exp(rates)
        means = sets.sums_of_columns(risks, by_row) / sets.sums(risks)[:, None]
        return weighted_gram(x, expected.clip(0)) - np.dot(means.T, means)

    return fit_rate(x, events, np.zeros(x.shape[1]), at, information)
