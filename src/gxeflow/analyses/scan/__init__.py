"""`scan`: marginal, interaction and joint tests of every variant, as in GEM (Westerman and others, 2021).

    link(mean of y) = X α + g β + (g∘e) γ

y and the variant g are [samples]. e is [samples, terms], centred, with one term for each category but the first.
X [samples, k] has the intercept, e, the covariates, their products with e, and a spline in a continuous e. The link
is the identity, or the logit for a binary trait. The null model, without g, is fitted once. Each variant is then one
Newton step from it, with sandwich or model errors. That is exact for the identity. For the logit, variants with a
large effect or a small p-value are refitted to convergence. Relatives share both variants and residuals, which adds
one term to the covariance of each variant's scores.

This module has the null model and the cost. `weights.py` turns the null models into one fixed matrix, and `scanner.py`
multiplies the variants with it. `estimates.py`, `saddlepoint.py` and `refit.py` test them, and `results.py` holds that.
`findings.py` gathers the hits, `spread.py` sums up the p-values, and `gwas_ssf.py` has the columns of the files.
`follow_up.py` clumps the hits into leads, and `stratified.py` fits those by stratum.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.cost import (
    BYTES_PER_SECOND,
    CUDA_BYTES,
    DECODED_PER_SECOND,
    FEEDING_SECONDS,
    GPU_OPERATIONS_PER_SECOND,
    OPERATIONS_PER_SECOND,
    TORCH_BYTES,
    Cost,
)
from gxeflow.analyses.statistics import (
    CERTAIN,
    ITERATION_LIMIT,
    KNOTS,
    LogisticFit,
    curve_terms,
    fit_logistic,
    is_binary,
    rank_normal,
    standardise,
)
from gxeflow.arrays import Flags, Floats
from gxeflow.cohort.relatives import NO_RELATIVES, Relatives
from gxeflow.cohort.variables import Context, with_intercept
from gxeflow.errors import ConvergenceError
from gxeflow.genotypes.blocks import RUN_BYTES, USUAL_BLOCK_SIZE, Block
from gxeflow.linalg.memory import GB

SADDLEPOINT_BELOW = 0.1
SADDLEPOINT_NOTE = (
    "under a tenth of the samples are in the rarer class, so the scan uses model errors with a saddlepoint correction"
)
PREDICTION = "robust's prediction from the other chromosomes"
REFIT_BELOW = 1e-3
NOTABLE_SKEWNESS = 0.75
SEPARATED_BY_CURVE = 0.01  # a curve that does fit may still leave the most extreme exposures no risk

# A scan takes its traits in as few passes as keep their weights within this much memory.
HOST_BYTES = 8 * GB
BYTES_PER_WEIGHT = 17  # in float64, as int8 slices, and in the basis that they are made from
BYTES_PER_COARSE_WEIGHT = 11  # the same on average, where most are in float32
COARSE_FROM_SAMPLES = 20_000

STORED_BYTES = 90  # of one test


class Stratum(NamedTuple):
    """The samples at one level, which is a `column` of a design's strata, and of one class. None stands for any.

    `exposure` says whose level it is, in a design that has several.
    """

    exposure: str | None
    level: str | None
    column: int | None
    is_case: bool | None = None

    @property
    def name(self) -> str:
        return "_".join(filter(None, [{True: "cases", False: "controls", None: ""}[self.is_case], self.level]))


@dataclass(frozen=True)
class NullDesign:
    """X with independent, standardised columns; the centred exposure terms; and the exposure's strata.

    All are [samples, columns]. A continuous exposure has one stratum, or two if one value holds most samples.
    The last `n_curved` columns of X are the exposure's curve, which begins with e².

    With several exposures, `apart` has each one's own design, of which only the terms and strata count. The strata of
    them all then stand side by side, and their curves begin with their `n_squares` squares.
    """

    columns: Floats
    names: list[str]
    terms: Floats
    strata: Floats
    stratum_names: list[str]
    centres: list[float]
    n_curved: int = 0
    relatives: Relatives = NO_RELATIVES
    apart: Mapping[str, "NullDesign"] = field(default_factory=dict)
    n_squares: int = 1

    @property
    def n_stratifications(self) -> int:
        """How many of the strata each sample is in."""
        return max(1, len(self.apart))

    def straightened(self, n_dropped: int) -> "NullDesign":
        """Without the last columns of the curve."""
        if not n_dropped:
            return self
        columns, names = self.columns[:, :-n_dropped], self.names[:-n_dropped]
        return replace(self, columns=columns, names=names, n_curved=self.n_curved - n_dropped)

    def predicting(self, prediction: NDArray[np.floating[Any]]) -> "NullDesign":
        """With a prediction of the trait among the covariates, unless it is constant."""
        if not np.ptp(prediction):
            return self
        place = len(self.names) - self.n_curved
        columns = np.insert(self.columns, place, standardise(prediction.astype(float)), axis=1)
        return replace(self, columns=columns, names=[*self.names[:place], PREDICTION, *self.names[place:]])

    @property
    def contrasts(self) -> list[str | None]:
        """A name for each of the exposure's terms, if it has several."""
        if self.terms.shape[1] == 1:
            return [None]
        return [f"{level} vs {self.stratum_names[0]}" for level in self.stratum_names[1:]]

    def counted_strata(self, *, is_binary: bool) -> list[Stratum]:
        """Those whose samples and allele frequency a scan's files give: each category, and its cases and controls."""
        levels, start = list[Stratum](), 0
        for exposure, design in self.apart.items() or [(None, self)]:
            levels += [Stratum(exposure, name, start + number) for number, name in enumerate(design.stratum_names)]
            start += design.strata.shape[1]
        classes = [Stratum(None, None, None)] * (not levels or bool(self.apart)) + levels
        return levels + [one._replace(is_case=is_case) for is_case in (False, True) * is_binary for one in classes]


@dataclass(frozen=True)
class NullFit:
    """`weights` is μ(1 − μ) for a binary trait and empty otherwise. `failure` says why there is no fit.

    `n_dropped` counts the columns of the exposure's curve that there are too few cases to fit. `kinship_term`, times a
    variant's weighted sum of squares, is what relatives add to the covariance of its scores for [g, g∘e…].
    """

    residual: Floats
    weights: Floats
    n_cases: int | None = None
    note: str | None = None
    failure: str | None = None
    n_dropped: int = 0
    kinship_term: Floats | None = None

    @property
    def imbalanced(self) -> bool:
        n = len(self.residual)
        return self.n_cases is not None and min(self.n_cases, n - self.n_cases) < SADDLEPOINT_BELOW * n

    @property
    def notes(self) -> list[str]:
        curve = self.n_dropped and f"the cases are too few for the exposure's curve, which loses {self.n_dropped} terms"
        return [note for note in (self.note, self.imbalanced and SADDLEPOINT_NOTE, curve) if note]


def curved_exposures(context: Context, options: Mapping[str, Any]) -> dict[str, Floats]:
    """If the trait is curved in e and the model is not, any variant that affects e seems to interact."""
    wanted = options["exposure_by_covariates"] if options["exposure_curve"] is None else options["exposure_curve"]
    exposures = context.exposures.items() if wanted and not context.exposure_levels else ()
    return {name: values for name, values in exposures if not is_binary(values)}


def refit_below(options: Mapping[str, Any]) -> float:
    """The p-value under which a binary trait's variant is refitted. It leaves a margin around `lead_p`."""
    return max(REFIT_BELOW, min(1, 10 * options["lead_p"])) if options["refit"] else 0


def caveats(trait: Floats, options: Mapping[str, Any]) -> list[str]:
    if options["scale"] == "rank" or is_binary(trait):
        return []
    standard = standardise(trait)
    skewness = float(np.mean(standard**2 * standard))
    if abs(skewness) < max(NOTABLE_SKEWNESS, 3 * math.sqrt(6 / len(trait))):
        return []
    return [
        f"the trait has a skewness of {skewness:.1f}, and on a skewed scale a variant that only shifts the trait can "
        "seem to interact; compare the scan with `scan.scale: rank`"
    ]


def count_weights(context: Context, options: Mapping[str, Any]) -> int:
    """The most columns that one trait adds to a scan's matrix of weights."""
    terms = max(1, len(context.exposure_levels) - 1) + len(context.others)
    null_columns = 1 + terms + len(context.covariates.names) * (1 + options["exposure_by_covariates"] * terms)
    null_columns += len(curved_exposures(context, options)) * (1 + len(KNOTS)) + options["predictions"]
    null_columns += len(options["condition"]) * (1 + terms)
    null_columns += options["exposure_by_covariates"] * math.comb(len(context.exposures), 2)
    return 2 * (terms + 1) * (null_columns + 1) + (terms + 1) * (terms + 2) + 1 + 2 * len(context.others)


def weight_bytes(n_samples: int, n_weights: int) -> int:
    is_mostly_coarse = n_samples >= COARSE_FROM_SAMPLES and n_weights >= 64
    return n_samples * n_weights * (BYTES_PER_COARSE_WEIGHT if is_mostly_coarse else BYTES_PER_WEIGHT)


def null_design(context: Context, options: Mapping[str, Any]) -> NullDesign:
    own = _terms_of(context.exposure_name, context.exposure, context.exposure_levels, context.binary_labels)
    if context.others:
        apart = {context.exposure_name: own}
        apart |= {name: _terms_of(name, other.values, (), other.levels or ()) for name, other in context.others.items()}
        terms, strata = (np.hstack([getattr(one, name) for one in apart.values()]) for name in ("terms", "strata"))
        labels, centres = (
            [label for one in apart.values() for label in one.stratum_names],
            [one.centres[0] for one in apart.values()],
        )
        own = NullDesign(own.columns, list(apart), terms, strata, labels, centres, apart=apart)

    covariates, named = context.covariates, list(zip(own.terms.T, own.names, strict=True))
    adjusted = covariates.values - covariates.values.mean(0)
    parts, names = [own.terms, adjusted], [*own.names, *covariates.names]
    for term, term_name in named if options["exposure_by_covariates"] else ():
        parts.append(adjusted * term[:, None])
        names += [f"{covariate} × {term_name}" for covariate in covariates.names]
    for (one, name), (other, other_name) in combinations(
        named * bool(own.apart and options["exposure_by_covariates"]), 2
    ):
        parts.append((one * other)[:, None])
        names.append(f"{name} × {other_name}")
    for variant, values in context.conditions.items():
        known = ~np.isnan(values)
        centred = np.where(known, values - values[known].sum() / max(1, known.sum()), 0)
        parts += [centred[:, None], centred[:, None] * own.terms]
        names += [variant, *(f"{variant} × {name}" for name in own.names)]
    n_straight = len(names)
    curves = {name: curve_terms(standardise(values)) for name, values in curved_exposures(context, options).items()}
    parts += [*(curve[:, :1] for curve in curves.values()), *(curve[:, 1:] for curve in curves.values())]
    names += [f"{name}²" for name in curves]
    names += [f"{name}² from its {knot:.0%} quantile" for name in curves for knot in KNOTS]
    columns, kept = with_intercept(*parts)
    n_curved, n_squares = (sum(n_straight <= j < end for j in kept) for end in (len(names), n_straight + len(curves)))
    own = replace(own, columns=columns, names=["(intercept)", *(names[j] for j in kept)], relatives=context.relatives)
    return replace(own, n_curved=n_curved, n_squares=max(1, n_squares))


def _terms_of(name: str, exposure: Floats, levels: Sequence[str], labels: Sequence[str]) -> NullDesign:
    """With no X. Its `names` are those of the terms."""
    if levels or is_binary(exposure):
        values = np.unique(exposure)
        strata = (exposure[:, None] == values).astype(float)
        stratum_names = list(levels or labels or (f"{value:g}" for value in values))
    elif 2 * (usual := exposure == np.median(exposure)).sum() > len(exposure):
        strata, stratum_names = np.column_stack([usual, ~usual]).astype(float), []
    else:
        strata, stratum_names = np.ones((len(exposure), 1)), []
    terms = strata[:, 1:] if levels else exposure[:, None]
    names = [f"{name}={level}" for level in stratum_names[1:]] if levels else [name]
    return NullDesign(terms[:, :0], names, terms - terms.mean(0), strata, stratum_names, terms.mean(0).tolist())


def fit_null(design: NullDesign, trait: Floats, scale: str = "raw") -> NullFit:
    """Least squares, or logistic regression if the trait has two values, the higher being a case."""
    if is_binary(trait):
        fit = _logistic(design, trait == trait.max())
    else:
        fit = _least_squares(design, rank_normal(trait) if scale == "rank" else trait)
    return (
        replace(fit, kinship_term=kinship_term(design.relatives, fit, np.insert(design.terms, 0, 1, axis=1)))
        if design.relatives
        else fit
    )


def kinship_term(pairs: Relatives, fit: NullFit, terms: Floats) -> Floats:
    """Two relatives' genotypes correlate by twice their kinship. Chance can make the sum negative, which is cut off."""
    by_sample = fit.residual[:, None] * terms
    one_way = np.dot(by_sample[pairs.first].T * (2 * pairs.kinship), by_sample[pairs.second])
    sizes, directions = np.linalg.eigh(one_way + one_way.T)
    return (directions * sizes.clip(0)) @ directions.T / (fit.weights.sum() or len(fit.residual))


def _least_squares(design: NullDesign, trait: Floats) -> NullFit:
    x, residual = design.columns, trait - trait.mean()
    normal = np.dot(x.T, x)  # `@` would hold Python's lock
    for _ in range(2):  # the second pass removes what rounding left of the first
        residual = residual - x @ np.linalg.solve(normal, np.dot(residual, x))
    return NullFit(residual, np.empty(0))


def _logistic(design: NullDesign, cases: Flags) -> NullFit:
    fit, n_dropped = _with_what_curve_fits(design, cases)
    separated, suspect = fit.misfit < CERTAIN, design.names[1 + int(np.abs(fit.slopes[1:]).argmax())]
    if not fit.converged or separated[cases].all() or separated[~cases].all():
        raise ConvergenceError(
            f"the logistic model has no solution within {ITERATION_LIMIT} iterations: {suspect!r} separates "
            f"cases from controls, predicting {int(separated.sum()):,} of {len(cases):,} samples exactly; remove it"
        )
    note = None
    if separated.any():
        note = f"{suspect!r} separates {int(separated.sum()):,} samples, which therefore add nothing to the scan"
    weights = np.maximum(fit.misfit * (1 - fit.misfit), 1e-12)
    return NullFit(np.where(cases, fit.misfit, -fit.misfit), weights, int(cases.sum()), note, n_dropped=n_dropped)


def _with_what_curve_fits(design: NullDesign, cases: Flags) -> tuple[LogisticFit, int]:
    """The whole curve, else e² alone, else none. Beyond a knot with no cases, a spline has no finite fit."""
    fit = fit_logistic(design.columns, cases)
    if not design.n_curved or (fit.converged and fit.misfit.min() >= CERTAIN):
        return fit, 0
    straight = fit_logistic(design.straightened(design.n_curved).columns, cases)

    def holds(curved: LogisticFit) -> bool:
        more_separated = (curved.misfit < CERTAIN).sum() - (straight.misfit < CERTAIN).sum()
        return curved.converged and more_separated <= SEPARATED_BY_CURVE * len(cases)

    if holds(fit):
        return fit, 0
    squared = fit_logistic(design.straightened(design.n_curved - design.n_squares).columns, cases)
    return (squared, design.n_curved - design.n_squares) if holds(squared) else (straight, design.n_curved)


def cost(n_samples: int, n_weights: Sequence[int], blocks: Sequence[Block], *, on_gpu: bool, decodes: bool) -> Cost:
    """Of scanning the blocks for traits that have so many weights each."""
    n_variants, entries = sum(block.n_variants for block in blocks), n_samples * sum(n_weights)
    genotype_bytes = n_variants * n_samples * max(block.encoding for block in blocks).bytes_per_value
    held = min(HOST_BYTES, sum(weight_bytes(n_samples, one) for one in n_weights)) + 24 * n_samples * max(n_weights)
    held += (
        4 * STORED_BYTES * len(n_weights) * max(min(n_variants, USUAL_BLOCK_SIZE), *(one.n_variants for one in blocks))
    )
    memory = TORCH_BYTES + on_gpu * CUDA_BYTES + held + 4 * min(RUN_BYTES, genotype_bytes)
    operations = 2 * n_variants * entries
    seconds = FEEDING_SECONDS if on_gpu else operations / OPERATIONS_PER_SECOND
    serial = genotype_bytes / BYTES_PER_SECOND + on_gpu * operations / GPU_OPERATIONS_PER_SECOND
    if decodes:  # a compressed file has about a sixth of those bytes
        seconds += n_variants * n_samples / DECODED_PER_SECOND
        serial -= 5 / 6 * genotype_bytes / BYTES_PER_SECOND
    written = (STORED_BYTES + 10) * n_variants * len(n_weights)
    return Cost(memory, seconds, serial, int(on_gpu), disk_bytes=written, decodes=decodes)
