"""A quantitative trait that is measured at several visits, by generalised least squares with errors by sample."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gxeflow.analyses.scan.centred import TILE_SAMPLES, Centred
from gxeflow.analyses.scan.families.linear import Linear, LinearRefit
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.scan.refitted_lead import Refit
from gxeflow.analyses.scan.stratified import Stratified, WorkingFit
from gxeflow.analyses.scan.verdicts import Effects
from gxeflow.analyses.scan.visit_covariance import VisitCovariance, fit_mixed_model
from gxeflow.arrays import Floats, Integers, spans
from gxeflow.cohort.variables import with_intercept
from gxeflow.wording import Verdict

if TYPE_CHECKING:
    from gxeflow.analyses.scan.family import TraitModel


def covariance_of(design: NullDesign, fit: NullFit) -> VisitCovariance:
    assert design.visits
    return VisitCovariance.of(design.visits, fit.matrices)


class VisitStrata(Stratified):
    """Each visit has its own stratum, so a sample may be in several. All samples are therefore one run."""

    at_once, calls_at_once = 64, 192

    def __init__(self, model: "TraitModel", own: NullDesign, trait: Floats, *, sandwich: bool) -> None:
        super().__init__(model, own, trait, sandwich=sandwich)
        self._covariance = covariance_of(model.design, model.fit)
        self._is_in = self._covariance.visits.sums(self._indicators.astype(float)).clip(0, 1)
        self.order, self.runs = np.arange(len(self._is_in)), [slice(0, len(self._is_in))]

    @cached_property
    def x(self) -> Floats:
        return with_intercept(self._whole.columns[:, 1:], self._indicators[:, 1:].astype(float))[0]

    @cached_property
    def _by_sample(self) -> tuple[WorkingFit, float, Floats, Floats, Floats, Floats]:
        """The null fit with a mean for each stratum, its r′V⁻¹r, by sample S′V⁻¹r, X′V⁻¹r and S′V⁻¹S, and V⁻¹S.

        S′V⁻¹X by sample would be nearly as large as X, and so is made a tile at a time from the last.
        """
        covariance, x, strata = self._covariance, self.x, self._indicators.astype(float, "F")
        residual = covariance.regression(x, self._fit.residual, gram := covariance.gram(x))[1]
        scores, by_stratum, sums = (
            covariance.weighted(residual),
            covariance.weighted(strata),
            covariance.visits.sums_of_products,
        )
        own, of_x = sums(scores[:, None], strata), sums(scores[:, None], x)
        fit = WorkingFit(residual, None, np.linalg.inv(gram).astype(float), np.dot(of_x, of_x.T))
        return fit, np.dot(scores, residual), own, of_x, sums(by_stratum, strata), by_stratum

    def _called(self, z: Centred) -> tuple[Integers, Floats]:
        counts, totals = np.zeros((2, len(z.values), self._is_in.shape[1]))
        for some in spans(len(self.order), TILE_SAMPLES):
            is_called = ~np.isnan(values := z.values[:, some])
            counts += is_called @ self._is_in[some]
            totals += np.where(is_called, values, 0) @ self._is_in[some]
        return counts.astype(np.int64), totals / counts.clip(1)

    def estimates(self, z: Centred, *, allele_counts: bool) -> Floats:
        fit, total, scores, of_x, squares, by_stratum = self._by_sample
        widths = [len(scores) * width for width in (1, len(scores), len(of_x), len(scores), len(of_x))]
        added = [np.zeros((len(z.values), width)) for width in widths]
        for some in spans(len(self.order), TILE_SAMPLES):
            g, own = z.written_out(samples=some), scores[:, some]
            noise, mixed = ((own[:, None] * other).reshape(-1, g.shape[1]) for other in (own, of_x[:, some]))
            squared, products = g**2, self._covariance.visits.sums_of_products(by_stratum, self.x, some)
            pairs = (g, own), (squared, squares[:, some]), (g, products), (squared, noise), (g, mixed)
            for so_far, (values, weights) in zip(added, pairs, strict=True):
                so_far += values @ weights.T
        u, own, with_x, *sandwich = (one.reshape(len(one), len(scores), -1) for one in added)
        return self._solved(fit, u[..., 0], own, with_x, sandwich, total)


class VisitRefit(LinearRefit):
    """The visits keep the null model's covariance, which only weights them."""

    @property
    def _covariance(self) -> VisitCovariance:
        return self.shared("covariance", partial(covariance_of, self.design, self.null))

    def weighted(self, values: Floats) -> Floats:
        return self._covariance.weighted(values)

    def by_sample(self, parts: Floats) -> Floats:
        return self._covariance.visits.sums(parts)

    def gram(self) -> Floats:
        return self._covariance.gram(self.fixed)


@dataclass(frozen=True)
class Repeated(Linear):
    """A fit's `residual` has a row for each visit, and its `matrices` is the factor L of their covariance."""

    declared_as, stratified, with_lead = "repeated", VisitStrata, VisitRefit

    def fit_null(self, design: NullDesign, trait: Floats) -> NullFit:
        assert design.visits
        factor, slopes, residual = fit_mixed_model(design.visits, design.columns, self.on_its_scale(trait))
        return NullFit(residual, slopes=slopes[1:], has_dispersion=True, matrices=factor)

    def describe(self, fit: NullFit) -> dict[str, Any]:
        return {
            "model": "linear, with a random intercept and slope",
            "scale": self.scale,
            "n_visits": len(fit.residual),
        }

    def scores(self, design: NullDesign, fit: NullFit, terms: Floats) -> tuple[Floats, float]:
        covariance = covariance_of(design, fit)
        scores = covariance.visits.sums(covariance.weighted(fit.residual)[:, None] * terms)
        return scores, covariance.weighted(np.ones(len(terms))).sum()

    def on_other_scales(self, lead: Refit) -> list[Effects]:
        """Ranks stand in for the latent scale, which has no model for visits."""
        return [lead.effects_of(lead.fit_of(replace(self, scale="raw" if self.scale == "rank" else "rank")))]

    def own_rivals(self, lead: Refit) -> dict[Verdict, list[Effects]]:
        """Given the variant's product with the exposure at the first visit, the interaction is with change alone."""
        assert lead.design.visits
        terms = lead.terms[:, list(lead.tested)]
        if np.array_equal(first := lead.design.visits.firsts(terms), terms):
            return {}
        return {Verdict.FIRST_VISIT: [lead.adjusted_for(first, (lead.g - lead.g.mean())[:, None] * first).effects]}


FAMILY = Repeated
