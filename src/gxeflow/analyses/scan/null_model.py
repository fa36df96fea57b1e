"""A scan's model without the variant: its design, which traits may share, and its fit to one trait."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from gxeflow.analyses.statistics import KNOTS, curve_terms, is_binary, standardise
from gxeflow.arrays import Flags, Floats
from gxeflow.cohort.relatives import NO_RELATIVES, Relatives
from gxeflow.cohort.variables import Context, with_intercept
from gxeflow.cohort.visits import Visits
from gxeflow.wording import NO_EXPOSURE

CONSTANT = 1e-9  # of a column's deviation, that the samples' means may have by rounding
PREDICTION = "robust's prediction from the other chromosomes"
CASES, EVENTS = "cases", "events"  # the classes of samples whose numbers a scan's files and tables give


class Stratum(NamedTuple):
    """The samples that are at one level of the exposure and in one of the trait's classes. None stands for any.

    `column` is the level's place in a design's strata. `exposure` says whose level it is, in a design that has several.
    """

    exposure: str | None
    level: str | None
    column: int | None
    in_class: str | None = None

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.in_class, self.level]))


@dataclass(frozen=True)
class NullDesign:
    """The matrix X of independent, standardised columns, with the centred exposure terms and the exposure's strata.

    All are [samples, columns]. A continuous exposure has one stratum, or two if one value holds most samples.
    The last `n_curved` columns of X are the exposure's curve, which begins with e².

    With several exposures, `apart` has each one's own design, of which only the terms and strata count. The strata of
    them all then stand side by side, and their curves begin with their `n_squares` squares.

    `plain` has the places in X of the intercept and the covariates. `level_terms` has the terms' values in each named
    stratum. With `visits`, there is a row for each of those, and not for each sample.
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
    plain: Sequence[int] = (0,)
    level_terms: Floats = field(default_factory=lambda: np.empty((0, 1)))
    visits: Visits | None = None

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat each sample's value for each of its visits."""
        return values[self.visits.samples] if self.visits else values

    @property
    def by_sample(self) -> "NullDesign":
        """The covariates, the terms and the strata as means over each sample's visits."""
        return self._of_means if self.visits else self

    @cached_property
    def _of_means(self) -> "NullDesign":
        assert self.visits
        covariates, terms = (self.visits.means(one) for one in (self.columns[:, self.plain[1:]], self.terms))
        for means, whole in ((covariates, 1), (terms, self.terms.std(0))):
            means *= means.std(0) > CONSTANT * whole
        columns, strata = with_intercept(covariates, np.zeros((len(terms), 1)))[0], self.visits.means(self.strata)
        return replace(self, columns=columns, terms=terms, strata=strata, plain=range(columns.shape[1]), visits=None)

    @property
    def n_stratifications(self) -> int:
        """The number of strata that each sample is in."""
        return max(1, len(self.apart))

    def straightened(self, n_dropped: int) -> "NullDesign":
        """Drop the last columns of the exposure's curve."""
        if not n_dropped:
            return self
        columns, names = self.columns[:, :-n_dropped], self.names[:-n_dropped]
        return replace(self, columns=columns, names=names, n_curved=self.n_curved - n_dropped)

    def predicting(self, prediction: NDArray[np.floating[Any]]) -> "NullDesign":
        """Add a prediction of the trait to the covariates, unless it is constant."""
        if not np.ptp(prediction):
            return self
        place = len(self.names) - self.n_curved
        columns = np.insert(self.columns, place, standardise(prediction.astype(float)), axis=1)
        return replace(self, columns=columns, names=[*self.names[:place], PREDICTION, *self.names[place:]])

    def with_sex(self, is_male: Flags) -> "NullDesign":
        """Add sex and its products with the exposure to the covariates, as far as those lack them."""
        extra, width = self.by_row(is_male)[:, None] * np.insert(self.terms, 0, 1, axis=1), len(self.names) - 1
        columns, kept = with_intercept(self.columns[:, 1:], extra)
        added, place = [j - width for j in kept if j >= width], len(self.names) - self.n_curved
        if not added:
            return self
        names = [" × ".join(["male", *self.names[j : j + 1]]) if j else "male" for j in added]
        columns = np.hstack([self.columns[:, :place], columns[:, -len(added) :], self.columns[:, place:]])
        plain = [*self.plain, place] if added[0] == 0 else self.plain
        return replace(self, columns=columns, names=[*self.names[:place], *names, *self.names[place:]], plain=plain)

    @property
    def contrasts(self) -> list[str | None]:
        """A name for each of the exposure's terms, if it has several."""
        if self.terms.shape[1] <= 1:
            return [None]
        return [f"{level} vs {self.stratum_names[0]}" for level in self.stratum_names[1:]]

    def counted_strata(self, classes: Iterable[str]) -> list[Stratum]:
        """List the strata whose size and allele frequency a scan gives: each category, whole and by class."""
        levels, start = list[Stratum](), 0
        for exposure, design in self.apart.items() or [(None, self)]:
            levels += [Stratum(exposure, name, start + number) for number, name in enumerate(design.stratum_names)]
            start += design.strata.shape[1]
        divided = levels if levels and not self.apart else [Stratum(None, None, None), *levels]
        return levels + [one._replace(in_class=name) for name in classes for one in divided]


@dataclass(frozen=True)
class NullFit:
    """What the tests of every variant need of one trait's null model.

    Attributes:
        residual: Each sample's score, which is the derivative of its log likelihood in the linear predictor.
        weights: Each sample's information. It is empty where all are 1, so that traits can share a projection.
        slopes: The coefficients of X's columns, but for the intercept's.
        has_dispersion: Whether the residuals' variance is estimated. Otherwise the weights are that variance.
        allows_sandwich: False where only the model's errors can be trusted.
        withheld: A reason, from `Withheld`, for which no variant can have an interaction estimate.
        n_dropped: How many columns of the exposure's curve the trait cannot support.
        classes: Named groups, such as controls and cases, that hold each sample once.
        kinship_term: Times a variant's weighted sum of squares, what relatives add to the covariance of its scores.
        errors: The standard errors of the `slopes`, where the weights only come near to giving them.
        matrices: Whatever else the family's own tests need, such as the covariance of visits.
        failure: Why there is no fit, if there is none.
    """

    residual: Floats
    weights: Floats = field(default_factory=lambda: np.empty(0))
    slopes: Floats = field(default_factory=lambda: np.empty(0))
    has_dispersion: bool = False
    allows_sandwich: bool = True
    withheld: int = 0
    n_dropped: int = 0
    notes: list[str] = field(default_factory=list)
    classes: Mapping[str, Flags] = field(default_factory=dict)
    kinship_term: Floats | None = None
    errors: Floats = field(default_factory=lambda: np.empty(0))
    matrices: Floats = field(default_factory=lambda: np.empty(0))
    failure: str | None = None

    @property
    def n_cases(self) -> int | None:
        return count_cases(self.classes)

    @property
    def affected(self) -> Flags | None:
        """The cases, or the samples that had the event."""
        return self.classes.get(CASES, self.classes.get(EVENTS))

    @property
    def counts(self) -> dict[str, int]:
        return {f"n_{name}": int(own.sum()) for name, own in self.classes.items() if name in (CASES, EVENTS)}


def count_cases(classes: Mapping[str, Flags]) -> int | None:
    return int(classes[CASES].sum()) if CASES in classes else None


def curved_exposures(context: Context, options: Mapping[str, Any]) -> dict[str, Floats]:
    """Pick the exposures that get a spline. Without one, a variant that affects e can seem to interact with it."""
    wanted = options["exposure_by_covariates"] if options["exposure_curve"] is None else options["exposure_curve"]
    exposures = context.exposures.items() if wanted and not context.exposure_levels else ()
    return {name: values for name, values in exposures if name != NO_EXPOSURE and not is_binary(values)}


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
        own = replace(own, level_terms=scipy.linalg.block_diag(*(one.level_terms for one in apart.values())))

    covariates, named = context.covariates, list(zip(own.terms.T, own.names, strict=True))
    adjusted = covariates.values - covariates.values.mean(0)
    parts, names = [own.terms, adjusted], [*own.names, *covariates.names]
    for term, term_name in named if options["exposure_by_covariates"] else ():
        parts.append(adjusted * term[:, None])
        names += [f"{covariate} × {term_name}" for covariate in covariates.names]
    for (one, name), (other, other_name) in combinations(
        named if own.apart and options["exposure_by_covariates"] else (), 2
    ):
        parts.append((one * other)[:, None])
        names.append(f"{name} × {other_name}")
    own = replace(own, visits=context.visits)
    for variant, values in ((name, own.by_row(one)) for name, one in context.conditions.items()):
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
    plain = [0, *(1 + at for at, j in enumerate(kept) if 0 <= j - own.terms.shape[1] < len(covariates.names))]
    return replace(own, n_curved=n_curved, n_squares=max(1, n_squares), plain=plain)


def _terms_of(name: str, exposure: Floats, levels: Sequence[str], labels: Sequence[str]) -> NullDesign:
    """Make a design that has only one exposure's terms and strata. Its `names` are those of the terms."""
    if name == NO_EXPOSURE:
        none = np.empty((len(exposure), 0))
        return NullDesign(none, [], none, np.ones((len(exposure), 1)), [], [], level_terms=none[:0])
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
    centres, in_levels = terms.mean(0), terms[strata.argmax(0)[: len(stratum_names)]]
    return NullDesign(
        terms[:, :0], names, terms - centres, strata, stratum_names, centres.tolist(), level_terms=in_levels - centres
    )


def kinship_term(pairs: Relatives, by_sample: Floats, information: float) -> Floats:
    """Sum the products of relatives' scores, each times the correlation of their genotypes, which is twice the kinship.

    Chance can make the sum negative, and that part is cut off. `by_sample` has the scores [samples, terms], and
    `information` is the intercept's.
    """
    one_way = np.dot(by_sample[pairs.first].T * (2 * pairs.kinship), by_sample[pairs.second])
    sizes, directions = np.linalg.eigh(one_way + one_way.T)
    return (directions * sizes.clip(0)) @ directions.T / information
