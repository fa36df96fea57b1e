"""What an analysis by block regressions consists of.

Such an analysis names one or more *models*. Each has a `Design`, which says how to make X [samples, columns] from
a block of variants. `driver.py` fits every model to every block, for many traits at once, and the analysis adds
the fits up to its estimates. The pipeline knows an analysis only as a `BlockAnalysis`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.cohort.variables import Context
from gxeflow.files.records import stored_as
from gxeflow.genotypes.blocks import Block, SampleRows, Split, VariantSet
from gxeflow.genotypes.encoding import Encoding
from gxeflow.linalg.memory import Problem

if TYPE_CHECKING:
    from gxeflow.analyses.driver import Equations
    from gxeflow.linalg.allocation import Allocation

Options = Mapping[str, Any]  # an analysis's section of the config
Scale = Literal["raw", "standardised", "ranks"]

E = "E"  # what the terms of an analysis with one exposure call it
PREDICTIONS = "predictions"  # among a fit's sums, those that only a scan uses


@dataclass(frozen=True)
class Term:
    """One column for each variant: the variant itself, or its product with an `exposure`, put on `scale`."""

    name: str
    exposure: str | None = None
    scale: Scale = "raw"


@stored_as("Design")
@dataclass
class Design:
    """X = [fixed, each of `terms`], for any block. Its rows are the sample set in `order`.

    `exposures` [samples] and `fixed` [samples, k] are in that order already. Variants are put on the scale
    `genotypes` before any product. If `intercept`, the first fixed column is one. `exposure_columns` says which
    fixed column, if any, is each exposure's own.

    The rows must ascend in the exposure of a ranked product. Beside standardised genotypes, fixed columns must be
    orthogonal and of mean square 1. Families that are left out whole end the order, the smallest first, and
    `family_counts` says how many there are of each size.
    """

    terms: Sequence[Term]
    order: Integers
    genotypes: Scale = "standardised"
    exposures: Mapping[str, Floats] = field(default_factory=dict)
    fixed: Floats = field(default_factory=lambda: np.empty((0, 0)))
    fixed_names: Sequence[str] = ()
    intercept: bool = False
    exposure_columns: Mapping[str, int] = field(default_factory=dict)
    family_counts: Integers = field(default_factory=lambda: np.empty(0, np.int64))

    def __post_init__(self) -> None:
        self.terms = [Term(**term) if isinstance(term, dict) else term for term in self.terms]  # as JSON has them

    @property
    def size(self) -> "Size":
        ranked = "ranks" in (self.genotypes, *(term.scale for term in self.terms))
        return Size(len(self.order), len(self.terms), self.fixed.shape[1], ranked)


@dataclass(frozen=True)
class Size:
    """The size of a design, which the planner knows before it is made."""

    n_samples: int
    columns_per_variant: int = 1
    fixed_columns: int = 0
    sorts_values: bool = False

    def n_columns(self, n_variants: int) -> int:
        return self.fixed_columns + self.columns_per_variant * n_variants

    def problem(self, block: Block, n_targets: int) -> Problem:
        # Hard calls take two bits, and three more for their ranks. Other values may need their ranks stored.
        entry_bytes = 0.7 if block.encoding is Encoding.CALLS else block.encoding + 8 * self.sorts_values
        data_bytes = int(entry_bytes * self.n_samples * block.n_variants)
        return Problem(self.n_samples, self.n_columns(block.n_variants), n_targets, data_bytes)


@dataclass(frozen=True)
class Outline:
    """A model as the planner sees it: its name, its size, and what its A depends on beside the samples."""

    name: str
    size: Size
    uses_exposure: bool = False
    uses_covariates: bool = False
    options: Options = field(default_factory=dict)


@stored_as("Targets")
@dataclass(frozen=True)
class Targets:
    """Prepared traits [samples, targets] in the sample set's order. A trait's targets stand side by side.

    `statistics` has arrays [traits, …] that preparing them gave, and that the estimates need.
    """

    values: Floats
    statistics: Mapping[str, Floats] = field(default_factory=dict)


@stored_as("BlockFit")
@dataclass(frozen=True)
class BlockFit:
    """One model fitted in one block.

    `coefficients` holds [variants, traits] for G and GxE and [columns, traits] for the fixed columns, and
    `kept` says which of them count toward `rank`. Neither `columns` nor `rank` counts an intercept, or the
    `absorbed` columns that were removed from the traits beforehand.

    `sums` holds arrays [traits, …] that add up over blocks; those with a value for each sample are tensors until
    they leave the device. A fit with a `refusal` has none. `probe_sums` adds up too, and is of the probes, which
    are the same for every trait.

    An analysis of moments solves nothing in a block, and keeps each one's apart for a jackknife. Those in
    `trait_moments` are [traits, …], and those in `moments` depend on no trait.
    """

    n_samples: int
    columns: int
    rank: int
    intercept: bool
    r2: Floats
    iterations: Integers
    residual: Floats
    coefficients: Mapping[str, Floats]
    kept: Mapping[str, Flags]
    absorbed: int = 0
    left_out: int = 0
    sums: Mapping[str, Any] = field(default_factory=dict)
    refusal: str | None = None
    probe_sums: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    moments: Mapping[str, Floats] = field(default_factory=dict)
    trait_moments: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of_moments(
        cls, n_samples: int, moments: Mapping[str, Any], by_trait: Mapping[str, Any], of_probes: Mapping[str, Any]
    ) -> "BlockFit":
        nothing = np.zeros(len(next(iter(by_trait.values()))))
        fit = cls(n_samples, 0, 0, False, nothing, nothing.astype(np.int64), nothing, {}, {})
        return replace(fit, moments=on_host(moments), trait_moments=on_host(by_trait), probe_sums=on_host(of_probes))

    def of_traits(self, chosen: slice) -> "BlockFit":
        return replace(
            self,
            r2=self.r2[chosen],
            iterations=self.iterations[chosen],
            residual=self.residual[chosen],
            coefficients={name: values[:, chosen] for name, values in self.coefficients.items()},
            sums={name: values[chosen] for name, values in self.sums.items()},
            trait_moments={name: values[chosen] for name, values in self.trait_moments.items()},
        )


def on_host(sums: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    return {name: values if isinstance(values, np.ndarray) else values.cpu().numpy() for name, values in sums.items()}


@dataclass(frozen=True)
class Estimate:
    """The share of a trait's variance that one component explains.

    `null_rejected` is the share of simulated traits without that component in which the test found it.
    `times_counted` is how often the blocks count that component's variance, by which their sum was divided.
    """

    component: str
    scale: str
    estimate: float
    se: float = np.nan
    log_p: float = np.nan
    null_rejected: float = np.nan
    times_counted: float = np.nan
    warnings: tuple[str, ...] = ()


@dataclass
class Totals:
    """The fits of some blocks, by model. Their `sums` can be large, so those are added up as they come."""

    fits: dict[str, list[BlockFit]] = field(default_factory=dict)
    sums: dict[str, Floats] = field(default_factory=dict)
    probe_sums: dict[str, Floats] = field(default_factory=dict)

    def add(self, model: str, fit: BlockFit) -> None:
        self.fits.setdefault(model, []).append(replace(fit, sums={}, probe_sums={}))
        add_sums(self.sums, {name: values for name, values in fit.sums.items() if name != PREDICTIONS})
        add_sums(self.probe_sums, fit.probe_sums)


def add_sums(totals: dict[str, Floats], sums: Mapping[str, NDArray[Any]]) -> None:
    for name, values in sums.items():
        if name in totals:
            totals[name] += values
        else:
            totals[name] = values.astype(np.float64)


@dataclass(frozen=True)
class OwnTable:
    """The results of an analysis of moments.

    `rows` takes every block's moments, stacked as [blocks, …], with the probes' sums; `Targets.statistics`; and the
    options. It gives each trait's rows. A row's `warnings` go to the notes.
    """

    name: str
    columns: tuple[str, ...]
    rows: Callable[[Mapping[str, Floats], Mapping[str, Floats], Options], list[list[dict[str, Any]]]]


@dataclass(frozen=True)
class Effort:
    """What fitting a block takes, for sizing its job. The defaults are those of least squares."""

    extra_grams: int = 0  # further products as large as X′X
    regressions: int = 1
    simulations: int = 0  # for each target, at two passes over X
    keeps_samples: float = 0  # the pairs of values that a fit stores for each target and sample


@dataclass(frozen=True)
class BlockAnalysis:
    """All that the pipeline and the driver ask of an analysis.

    Attributes:
        outlines: Its models, for one sample set and exposure.
        design: The design of the model of that name.
        targets: What is regressed, from traits [samples, traits].
        estimates: For each trait, what the fits add up to, given `Targets.statistics`. That is at least G and GxE
            on each scale. None if the blocks are regressions of their own.
        findings: Each trait's figures for its verdict, from the same arguments, if it gives verdicts.
        fit: How one block is fitted, if not by least squares.
        r2_is_fitted_variance: Whether least squares reports the variance of the fitted values, for targets of
            variance 1, in place of the share explained.
        exact_work: Up to this many multiplications, a small study's A is in float64. None leaves that to the solver.
        condense: The totals without what they hold for each sample, given `Targets.statistics`. `estimates` takes
            these too, so a chromosome's can wait in little memory for the probes of the whole genome.
        split: How the study's blocks are to be cut smaller, if they are, given the `block_size` that the user set
            and the number of variants before QC.
        is_penalised: Whether a block may have more columns than there are samples.
        most_probes: The most probes that it fits for so many samples; 0 if it has none. A probe is a simulated
            trait, with a known answer, that is fitted beside the real ones.
        probes: Those traits [probes, samples] in the design's order, from the whole genome.
        penalties: Each variant's share of the ridge, from the blocks and the covariates. It is used where probes are.
        caveats: What to warn of for a trait, before anything is fitted.
        objection: Why it cannot be run with this sample set, exposure and covariates, if it cannot.
        weights_gaps: Whether traits that lack samples can be weighted up to one sample set, and so share its A.
            Its option `missing` then says whether they are.
        keeps_relatives: Whether it allows for those of its `Context`. Otherwise they are dropped for it.
        table: What it gives in place of regressions and `estimates`, if it is an analysis of moments.
        models_of: The analysis whose models it takes, with their A, probes and options, if not its own.
        joins_exposures: Whether it takes all the exposures at once: the first, with the rest as its `others`.
        is_annotated: Whether its blocks need their variants' `marks`.
    """

    outlines: Callable[[Context, Options], list[Outline]]
    design: Callable[[str, Context, Options], Design]
    targets: Callable[[Floats, Context, Options], Targets]
    estimates: Callable[[Totals, Mapping[str, Floats]], list[list[Estimate]]] | None = None
    findings: Callable[[Totals, Mapping[str, Floats]], list[dict[str, Any]]] | None = None
    fit: Callable[["Equations", Options], BlockFit] | None = None
    r2_is_fitted_variance: bool = False
    targets_per_trait: int = 1
    exact_work: float | None = None
    effort: Callable[[Options], Effort] = lambda options: Effort()
    condense: Callable[[Totals, Mapping[str, Floats]], Totals] = lambda totals, statistics: totals
    split: Callable[[Context, Options, int | None, int], Split | None] = lambda *arguments: None
    is_penalised: bool = False
    most_probes: Callable[[Options, int], int] = lambda options, n_samples: 0
    probes: Callable[[Design, Sequence[VariantSet], SampleRows], Floats] | None = None
    penalties: Callable[[Sequence[VariantSet], SampleRows, Floats, "Allocation"], Floats] | None = None
    caveats: Callable[[Floats, Options], list[str]] = lambda trait, options: []
    objection: Callable[[Context], str | None] = lambda context: None
    weights_gaps: bool = False
    keeps_relatives: bool = False
    table: OwnTable | None = None
    models_of: str | None = None
    joins_exposures: bool = False
    is_annotated: bool = False
