"""What a test of each variant consists of: its columns of results, and the two functions that fill them.

Everything that handles results goes by these columns: their storage, the files, the leads, the plots and pooling.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gxeflow.analyses.scan.null_model import EVENTS, NullDesign, Stratum
from gxeflow.arrays import Floats

if TYPE_CHECKING:
    from gxeflow.analyses.scan.family import TraitModel
    from gxeflow.analyses.scan.results import ScanResults
    from gxeflow.analyses.scan.run import Run
    from gxeflow.analyses.scan.weights import TraitWeights, WeightMatrix

FEWEST_DIGITS = 4  # that a result is printed with


class Withheld(IntEnum):
    """The reasons for which a variant has no interaction estimate."""

    NO = 0
    CONSTANT = 1
    MISSING = 2
    RARE = 3
    SMALL_CELL = 4
    COLLINEAR = 5
    ONE_CLASS = 6
    NO_CARRIERS = 7
    UNCONVERGED = 8
    NO_MODEL = 9  # the variant's file has too few of the samples


REASONS = {
    Withheld.CONSTANT: "constant in the sample set, or given the covariates",
    Withheld.MISSING: "more missing calls in the sample set than qc.missing",
    Withheld.RARE: "minor allele frequency in the sample set below qc.maf",
    Withheld.SMALL_CELL: "minor allele count below scan.min_cell_count in an exposure group",
    Withheld.COLLINEAR: "the interaction cannot be told from the variant and the covariates",
    Withheld.ONE_CLASS: "an exposure group has no cases, or no controls",
    Withheld.NO_CARRIERS: "no case, or no control, carries one of the alleles",
    Withheld.UNCONVERGED: "the logistic regression with the interaction does not converge",
    Withheld.NO_MODEL: "the trait's model cannot be fitted on the samples that this variant's file has",
}


@dataclass(frozen=True)
class Layout:
    """The facts about one trait and exposure that decide which columns its results have.

    Attributes:
        contrasts: A name for each term of the exposure, or None for its only one.
        own_term: Its place among the exposures, if those are adjusted for each other.
        strata: The strata whose alleles are counted, each under its place in the arrays by stratum.
        tests: Those of `scan.tests` that apply to it.
    """

    contrasts: Sequence[str | None] = (None,)
    own_term: int | None = None
    has_sandwich: bool = False
    strata: dict[int, Stratum] = field(default_factory=dict)
    tests: Sequence[str] = ()
    has_exposure: bool = True

    @property
    def has_events(self) -> bool:
        return any(one.in_class == EVENTS for one in self.strata.values())


class Shown(NamedTuple):
    """How a column of p-values appears in the findings. Each gets its λ and a quantile plot, under the name `test`.

    One that has `regions` also gets a Manhattan plot, and a regional plot for so many of its strongest leads.
    A column that `limits` an array of log p has that shown in its place, and takes the place of `lead_p` for it.
    """

    test: str
    contrast: str | None = None
    has_leads: bool = True
    regions: int = 0
    limits: str | None = None


@dataclass(frozen=True)
class Column:
    """One column of a scan's files, and the array of `ScanResults` that fills it.

    Attributes:
        name: Its header. A label has several, parted by tabs, and a column by stratum has `{}` for the stratum's name.
        array: The name of the array, if that is not `name`.
        kind: How the array is written. `p` and `height` take natural logarithms, and give p and −log10 p.
        by: Whether the array has a second axis, for the terms of the exposure, for the counted strata, or for those
            of them that are whole categories of the exposure.
        narrow: If set, the array is stored in float32, which keeps the seven digits that are written. It is first
            divided by this power of `se_marginal`, so that a trait in any units fits that range.
        digits: The array that says how many digits of each variant are true, in a scan where that is not all.
        when: Which scans' files have it.
        in_leads: Its name in `lead_variants.tsv`, if it has one.
        pooling: How `meta` combines the cohorts' values: by its own model of the effects, as the `beta_NAME` or the
            `se_NAME` of a further effect, by their sum, by their mean over the samples, or by Fisher's method. With
            None, a pooled scan lacks the column.
        stratum: The place on the second axis, once a column by stratum has been named for one.
    """

    name: str
    array: str = ""
    kind: Literal["number", "p", "height", "flag", "reason", "label"] = "number"
    by: Literal["term", "stratum", "level"] | None = None
    narrow: int | None = None
    digits: str | None = None
    when: Callable[[Layout], bool] = lambda layout: True
    in_leads: str | None = None
    shown: Shown | None = None
    pooling: Literal["model", "effect", "sum", "mean", "fisher"] | None = None
    stratum: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "array", self.array or self.name)


@dataclass
class Completion:
    """Works a test out from a scan's stored results, for the exposure that has the `own` part of the model's design."""

    model: "TraitModel"
    own: NullDesign

    def add(self, results: "ScanResults") -> None:
        """See one run of variants. All are seen before any `arrays` are asked for."""

    def arrays(self, results: "ScanResults") -> dict[str, Floats]:
        return {}


@dataclass(frozen=True, eq=False)
class VariantTest:
    """All that the scan asks of a test.

    Attributes:
        count_weights: The most weights that it adds for a trait, given the exposure's terms and the columns of X.
        add_weights: Adds the weights by sample whose sums with g or g² it needs, for one trait. It returns whatever
            it must keep until `estimate`, such as their places.
        estimate: Gives each trait's arrays for a run of variants, from the run's sums and what was kept for each.
        asked_as: Its name in `scan.tests`, unless every scan makes it.
        objection: Says why it does not apply to a trait's model and to some of its exposures' terms, if it does not.
        completion: Makes any arrays that follow from the others. A test that has nothing else repeats no scan.
    """

    columns: tuple[Column, ...]
    count_weights: Callable[[int, int], int] = lambda n_terms, n_null_columns: 0
    add_weights: Callable[["TraitWeights", "WeightMatrix"], Any] = lambda trait, matrix: None
    estimate: Callable[["Run", Sequence[Any]], Sequence[dict[str, Any]]] | None = None
    asked_as: str | None = None
    objection: Callable[["TraitModel", NullDesign], str | None] = lambda model, design: None
    completion: type[Completion] = Completion


def lack_of_exposure(model: "TraitModel", design: NullDesign) -> str | None:
    """The objection of a test that needs an exposure."""
    return None if design.centres else "it needs an exposure"
