"""A lead variant's effect in each category or quartile of the exposure.

    link(mean of y) = X α + S δ + Σ (g∘sₖ) βₖ

X is the scan's null design, and S has an indicator sₖ for each stratum. So the covariates are shared, as in the scan,
while the variant's effect is free in each stratum and need not follow a line.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gxeflow.analyses.rows import Z_95, p_value_cells
from gxeflow.analyses.scan.null_model import CASES, NullDesign, NullFit, kinship_term
from gxeflow.analyses.statistics import log_chi2_tails, weighted_gram
from gxeflow.arrays import Flags, Floats, Integers, length
from gxeflow.cohort.variables import with_intercept

EFFECT_COLUMNS = (
    *("trait", "exposure", "id", "chromosome", "base_pair_location", "effect_allele", "other_allele", "stratum"),
    *("exposure_mean", "beta", "standard_error", "ci_low", "ci_high", "p_value", "neg_log_10_p_value"),
    *("n", "n_cases", "effect_allele_frequency"),
)
ENTRIES_IN_CACHE = 1 << 15
DEGENERATE = 1e-7  # of a column's variance, left by the others


def strata_of(design: NullDesign) -> tuple[list[str], Integers]:
    """Name the strata, and find each sample's. Equal values stay together, so there may be under four quartiles."""
    if design.stratum_names:
        return design.stratum_names, design.strata.argmax(1)
    values = design.terms[:, 0] + design.centres[0]
    edges = np.unique(np.quantile(values, [0.25, 0.5, 0.75], method="lower"))
    if edges[-1] == values.max():  # the highest value is then a stratum of its own
        edges = np.union1d(edges[:-1], values[values < edges[-1]].max())
    digits = 2 - math.floor(math.log10(np.diff([values.min(), *edges, values.max()])[1:].min()))
    spelt = [f"{edge:z.10g}" for edge in edges.round(digits)]
    names = [f"≤ {spelt[0]}", *(f"{low} to {high}" for low, high in pairwise(spelt)), f"> {spelt[-1]}"]
    return names, np.searchsorted(edges, values)


class Centred(NamedTuple):
    """Values [variants, samples] less their `means` in each run of samples, with 0 at the `gaps`."""

    values: NDArray[Any]
    means: Floats
    gaps: tuple[Integers, Integers]


def count_in_runs(places: tuple[Integers, Integers], n_variants: int, runs: Sequence[slice]) -> Integers:
    """Count some (variants, samples) as [variants, runs]."""
    cells = places[0] * len(runs) + np.searchsorted([run.stop for run in runs], places[1], side="right")
    return np.bincount(cells, minlength=n_variants * len(runs)).reshape(n_variants, -1)


def centred_by_run(values: NDArray[Any], runs: Sequence[slice], dtype: DTypeLike = float) -> Centred:
    variants, samples = np.divmod(np.flatnonzero(np.isnan(values)), values.shape[1])
    z, gaps = values.astype(dtype), (variants, samples)
    z[gaps], counts = 0, list(map(length, runs)) - count_in_runs(gaps, len(z), runs)
    means = np.stack([z[:, run].sum(1) for run in runs], 1) / counts.clip(1)
    for run, mean in zip(runs, means.T, strict=True):
        z[:, run] -= mean[:, None].astype(dtype)
    z[gaps] = 0
    return Centred(z, means, gaps)


class WorkingFit(NamedTuple):
    """A fit to take a Newton step from. `inverse` is that of X′WX, and `spread` is X′R²X with the residuals in R."""

    residual: Floats
    weights: Floats | None
    inverse: Floats
    spread: Floats


class Stratified:
    """Fits variants by stratum, in one Newton step. `own` is the exposure's part of the `whole` design.

    Samples are taken in `order`, which makes each stratum a run of them.
    """

    def __init__(self, whole: NullDesign, own: NullDesign, fit: NullFit, *, sandwich: bool) -> None:
        self._whole, self._own, self._fit, self._sandwich = whole, own, fit, sandwich
        self._names, strata = strata_of(own)
        self._indicators = strata[:, None] == np.arange(len(self._names))
        self.order = np.argsort(strata, kind="stable")
        self.runs = [slice(*ends) for ends in pairwise([0, *self._indicators.sum(0).cumsum()])]
        self.classes = {name: members[self.order] for name, members in fit.classes.items()}

    @cached_property
    def x(self) -> Floats:
        return with_intercept(self._whole.columns[:, 1:], self._indicators[:, 1:].astype(float))[0][self.order]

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
        return kinship_term(self._whole.relatives, self._fit, self._indicators.astype(float))

    @cached_property
    def _centres(self) -> Floats:
        centres = self._sums(self._own.terms[None, self.order, 0]) / self._indicators.sum(0) + self._own.centres[0]
        return np.where(bool(self._own.stratum_names), np.nan, centres)

    def _sums(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.stack([values[:, run].sum(1) for run in self.runs], 1)

    def rows(
        self, values: Floats, doses: Floats | None = None, *, allele_counts: bool
    ) -> Iterator[list[dict[str, Any]]]:
        """Give a row for each stratum, for each variant of `values` [variants, samples in order], times any `doses`."""
        z, means, gaps = centred_by_run(values, self.runs)
        if doses is not None:  # only after the centring, so that z does not go with sex
            z *= doses
        beta, se = self.estimates(z, values, allele_counts=allele_counts)

        def called(is_chosen: Flags) -> Integers:
            own = is_chosen[gaps[1]]
            return self._sums(is_chosen[None]) - count_in_runs((gaps[0][own], gaps[1][own]), len(z), self.runs)

        counts = called(np.ones(z.shape[1], bool))
        n_cases = called(self.classes[CASES]) if CASES in self.classes else None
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

    def estimates(self, z: Floats, values: Floats, *, allele_counts: bool) -> Floats:
        """Give [effects or errors, variants, strata]. z has the `values` centred by stratum, and 0 for a gap."""
        return self.one_step(z, self._null)

    def _pieces(self, n_variants: int) -> Iterator[tuple[int, slice]]:
        """Cut each stratum's samples into pieces that stay in the cache."""
        step = max(1, ENTRIES_IN_CACHE // n_variants)
        for stratum, run in enumerate(self.runs):
            yield from ((stratum, slice(at, min(at + step, run.stop))) for at in range(run.start, run.stop, step))

    def _moments(self, z: Floats, weights: Sequence[Floats | None]) -> tuple[Floats, Floats]:
        """Give each variant's Z′WZ and Z′WX for each of some weights. A column of Z has its values in one stratum."""
        squares = np.zeros((len(weights), len(z), len(self.runs)))
        products = np.zeros((*squares.shape, self.x.shape[1]))
        for stratum, some in self._pieces(len(z)):
            own, x = z[:, some], self.x[some]
            weighted = np.array([own if one is None else own * one[some] for one in weights])
            squares[..., stratum] += np.vecdot(weighted, own)
            products[..., stratum, :] += np.dot(weighted.reshape(-1, len(x)), x).reshape(*weighted.shape[:2], -1)
        return squares[..., None] * np.eye(len(self.runs)), products

    def one_step(self, z: Floats, fit: WorkingFit) -> Floats:
        """Take one Newton step for z [variants, samples], and give [effects or errors, variants, strata]."""
        (squares, *noise), (products, *mixed) = self._moments(z, [fit.weights, *[fit.residual**2] * self._sandwich])
        slopes = products @ fit.inverse
        a = squares - slopes @ products.mT
        u = np.stack([z[:, run] @ fit.residual[run] for run in self.runs], 1)
        is_known = np.linalg.diagonal(a) > DEGENERATE * np.linalg.diagonal(squares)
        precision = np.linalg.pinv(a * is_known[:, None] * is_known[..., None], rcond=1e-10, hermitian=True)
        beta, middle = (precision @ u[..., None])[..., 0], a
        if self._sandwich:
            middle = noise[0] - slopes @ mixed[0].mT - mixed[0] @ slopes.mT + slopes @ fit.spread @ slopes.mT
        elif self._fit.has_dispersion:
            df = len(fit.residual) - self.x.shape[1] - is_known.sum(1)
            middle = a * ((fit.residual @ fit.residual - (u * beta).sum(1)) / df.clip(1))[:, None, None]
        if self._whole.relatives:
            middle = middle + a.sum((1, 2), keepdims=True) * self._kinship
        variance = np.linalg.diagonal(precision @ middle @ precision)
        return np.where(is_known, [beta, np.sqrt(np.where(variance > 0, variance, np.nan))], np.nan)
