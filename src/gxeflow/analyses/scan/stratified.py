"""A lead variant's effect in each category or quartile of the exposure.

    link(mean of y) = X α + S δ + Σ (g∘sₖ) βₖ

X is the scan's null design, and S has an indicator sₖ for each stratum. So the covariates are shared, as in the scan,
while the variant's effect is free in each stratum and need not follow a line.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gxeflow.analyses.rows import Z_95, p_value_cells
from gxeflow.analyses.scan.centred import Centred
from gxeflow.analyses.scan.null_model import NullDesign, kinship_term
from gxeflow.analyses.statistics import log_chi2_tails, weighted_gram
from gxeflow.arrays import Floats, Integers
from gxeflow.cohort.variables import whitened
from gxeflow.wording import EVERYONE

if TYPE_CHECKING:
    from gxeflow.analyses.scan.family import TraitModel

EFFECT_COLUMNS = (
    *("trait", "exposure", "id", "chromosome", "base_pair_location", "effect_allele", "other_allele", "stratum"),
    *("exposure_mean", "beta", "standard_error", "ci_low", "ci_high", "p_value", "neg_log_10_p_value"),
    *("n", "n_cases", "effect_allele_frequency"),
)
BYTES_FOR_A_SAMPLE = 768  # of the variants that are fitted at once
DEGENERATE = 1e-7  # of a column's variance, left by the others


def strata_of(design: NullDesign) -> tuple[list[str], Integers]:
    """Name the strata, and find each sample's. Equal values stay together, so there may be under four quartiles."""
    if design.stratum_names:
        return design.stratum_names, design.strata.argmax(1)
    if not design.centres:
        return [EVERYONE], np.zeros(len(design.terms), np.int64)
    values = design.terms[:, 0] + design.centres[0]
    edges = np.unique(np.quantile(values, [0.25, 0.5, 0.75], method="lower"))
    if edges[-1] == values.max():  # the highest value is then a stratum of its own
        edges = np.union1d(edges[:-1], values[values < edges[-1]].max())
    digits = 2 - math.floor(math.log10(np.diff([values.min(), *edges, values.max()])[1:].min()))
    spelt = [f"{edge:z.10g}" for edge in edges.round(digits)]
    names = [f"≤ {spelt[0]}", *(f"{low} to {high}" for low, high in pairwise(spelt)), f"> {spelt[-1]}"]
    return names, np.searchsorted(edges, values)


class WorkingFit(NamedTuple):
    """A fit to take a Newton step from. `inverse` is that of X′WX, and `spread` is X′R²X with the residuals in R."""

    residual: Floats
    weights: Floats | None
    inverse: Floats
    spread: Floats


class Stratified:
    """Fits variants by stratum, in one Newton step. `own` is the exposure's part of the model's design.

    Samples are taken in `order`, which makes each stratum a run of them.
    """

    at_once, calls_at_once = 64, 255  # variants

    def __init__(self, model: "TraitModel", own: NullDesign, trait: Floats, *, sandwich: bool) -> None:
        self._family, self._whole, self._fit = model.family, model.design, model.fit
        self._own, self._trait, self._sandwich = own, trait, sandwich
        self._names, strata = strata_of(own)
        self._indicators = strata[:, None] == np.arange(len(self._names))
        self.order = np.argsort(strata, kind="stable")
        self.runs = [slice(*ends) for ends in pairwise([0, *self._indicators.sum(0).cumsum()])]
        self.classes = {name: members[self.order] for name, members in model.fit.classes.items()}

    @cached_property
    def x(self) -> Floats:
        return whitened(self._whole.columns[:, 1:], self._indicators[:, 1:].astype(float), rows=self.order)

    @cached_property
    def _null(self) -> WorkingFit:
        """The null model, moved by one step to take in the strata's own means."""
        x, residual = self.x, self._fit.residual[self.order]
        weights = self._fit.weights[self.order] if len(self._fit.weights) else None
        inverse = np.linalg.inv(np.dot(x.T, x) if weights is None else weighted_gram(x, weights))
        moved = x @ (inverse @ np.dot(residual, x))
        residual = residual - (moved if weights is None else weights * moved)
        return WorkingFit(residual, weights, inverse.astype(float), weighted_gram(x, residual**2))

    @cached_property
    def _kinship(self) -> Floats:
        scores = self._family.scores(self._whole, self._fit, self._indicators.astype(float))
        return kinship_term(self._whole.relatives, *scores)

    @cached_property
    def _centres(self) -> Floats:
        if self._own.stratum_names or not self._own.centres:
            return np.full(len(self._names), np.nan)
        return np.array([self._own.terms[inside, 0].mean() for inside in self._indicators.T]) + self._own.centres[0]

    def rows(self, z: Centred, *, allele_counts: bool) -> Iterator[list[dict[str, Any]]]:
        """Give a row for each stratum, for each variant. `z` has the samples in `order`, and these `runs`."""
        beta, se = self.estimates(z, allele_counts=allele_counts)
        (counts, means), affected = self._called(z), self._fit.affected
        n_cases = None if affected is None else z.totals(affected[self.order])[0].astype(np.int64)
        frequency = np.where((counts > 0) & allele_counts, means / 2, np.nan)
        columns: dict[str, Any] = {"stratum": self._names, "exposure_mean": self._centres}
        columns |= {"beta": beta, "standard_error": se, "ci_low": beta - Z_95 * se, "ci_high": beta + Z_95 * se}
        columns |= {"n": counts, "n_cases": n_cases, "effect_allele_frequency": frequency}
        listed = {name: np.broadcast_to(column, beta.shape).tolist() for name, column in columns.items()}
        for variant, log_p in enumerate(log_chi2_tails((beta / se) ** 2, 1).tolist()):
            yield [
                {name: column[variant][number] for name, column in listed.items()} | p_value_cells(own)
                for number, own in enumerate(log_p)
            ]

    def _called(self, z: Centred) -> tuple[Integers, Floats]:
        """Count the samples with a call in each stratum, and give their mean."""
        counts, means = z.counts_and_means
        return counts.astype(np.int64), means

    def estimates(self, z: Centred, *, allele_counts: bool) -> Floats:
        """Give [effects or errors, variants, strata]."""
        return self.one_step(z, self._null)

    def one_step(self, z: Centred, fit: WorkingFit) -> Floats:
        """Take one Newton step, and give what `estimates` does."""
        weights = np.ones(len(fit.residual)) if fit.weights is None else fit.weights
        u, own, (products, *mixed) = z.moments(
            self.x, np.array([weights, *[fit.residual**2] * self._sandwich]), fit.residual
        )
        squares, *noise = own[..., None] * np.eye(len(self.runs))
        return self._solved(fit, u, squares, products, [*noise, *mixed], float(fit.residual @ fit.residual))

    def _solved(
        self, fit: WorkingFit, u: Floats, squares: Floats, products: Floats, sandwich: Sequence[Floats], total: float
    ) -> Floats:
        """Finish a step from Z′r, Z′WZ and Z′WX, any such pair for a `sandwich`, and the residuals' sum of squares."""
        slopes = products @ fit.inverse
        a = squares - slopes @ products.mT
        is_known = np.linalg.diagonal(a) > DEGENERATE * np.linalg.diagonal(squares)
        precision = np.linalg.pinv(a * is_known[:, None] * is_known[..., None], rcond=1e-10, hermitian=True)
        beta, middle = (precision @ u[..., None])[..., 0], a
        if self._sandwich:
            noise, mixed = sandwich
            middle = noise - slopes @ mixed.mT - mixed @ slopes.mT + slopes @ fit.spread @ slopes.mT
        elif self._fit.has_dispersion:
            df = len(fit.residual) - self.x.shape[1] - is_known.sum(1)
            middle = a * ((total - (u * beta).sum(1)) / df.clip(1))[:, None, None]
        if self._whole.relatives:
            middle = middle + a.sum((1, 2), keepdims=True) * self._kinship
        variance = np.linalg.diagonal(precision @ middle @ precision)
        return np.where(is_known, [beta, np.sqrt(np.where(variance > 0, variance, np.nan))], np.nan)
