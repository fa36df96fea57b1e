"""Leads by stratum, each fitted by its family's own null model with the variant's columns in it."""

from dataclasses import replace

import numpy as np

from gxeflow.analyses.scan.centred import Centred
from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES
from gxeflow.analyses.scan.families.nonlinear import NEARLY_LINEAR
from gxeflow.analyses.scan.stratified import Stratified, WorkingFit
from gxeflow.analyses.statistics import weighted_gram
from gxeflow.arrays import Flags, Floats
from gxeflow.errors import ConvergenceError

MOST_ERROR = 100  # a larger standard error is that of an effect with no finite estimate


class RefittedStrata(Stratified):
    def estimates(self, z: Centred, *, allele_counts: bool) -> Floats:
        """In a large study, one step is enough for a small effect."""
        found = super().estimates(z, allele_counts=allele_counts)
        is_small = np.nan_to_num(found[0] ** 2 / found[1]).max(1) <= NEARLY_LINEAR
        for lead in np.flatnonzero(~is_small | (len(self.order) < COARSE_FROM_SAMPLES)).tolist():
            own = z.one(lead).written_out()[0]
            found[:, lead] = self._refitted(own, ~np.isnan(found[0, lead]))
        return found

    def _refitted(self, z: Floats, is_known: Flags) -> Floats:
        strata, places = np.flatnonzero(is_known), np.argsort(self.order)
        own, found = z[places, None] * self._indicators[:, strata], np.full((2, len(self.runs)), np.nan)
        columns = np.hstack([self.x[places], own / (sizes := own.std(0))])
        design = replace(self._whole, columns=columns, names=["the variant"] * columns.shape[1], n_curved=0)
        try:
            fit = self._family.fit_null(design, self._trait)
        except ConvergenceError:
            return found
        residual, weights = fit.residual[self.order], fit.weights[self.order]
        inverse = np.linalg.pinv(weighted_gram(self.x, weights), hermitian=True).astype(float)
        working = WorkingFit(residual, weights, inverse, weighted_gram(self.x, residual**2))
        found[1], last = (
            self.one_step(Centred(z[None], self.runs), working)[1, 0],
            slice(len(fit.slopes) - len(sizes), None),
        )
        found[0, strata] = fit.slopes[last] / sizes
        if len(fit.errors) and not self._whole.relatives:
            found[1, strata] = fit.errors[last] / sizes
        return np.where(found[1] < MOST_ERROR, found, np.nan)
