"""The analyses as functions on arrays and frames or on genotype files, with no Snakemake. `gxeflow` exports them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Final, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gxeflow.analyses.ancestry import NOT_AUTOSOMES
from gxeflow.analyses.ancestry.fit import find_ancestry
from gxeflow.api.arguments import Matrix, Table, genotypes_of
from gxeflow.api.study import ArrayStudy, blocks_of, plan_for, settings_of
from gxeflow.arrays import Floats
from gxeflow.config import defaults
from gxeflow.errors import InputError
from gxeflow.genotypes.blocks import USUAL_BLOCK_SIZE
from gxeflow.genotypes.genes import NO_GENES, Genes

Device = Literal["auto", "cpu", "cuda"]
Borders = Literal["even", "low_ld"]
TraitTypes = Mapping[str, Mapping[str, str]]

SCANNED_AT_ONCE = 1024
DEFAULTS = defaults()
QC, ROBUST, OLS, SCAN, ANCESTRY = (DEFAULTS[name] for name in ("qc", "robust", "ols", "scan", "ancestry"))
MISSING: Final = "exact"  # a config's `auto` would make a trait's numbers depend on the other traits of the call


@dataclass(frozen=True, repr=False)
class VarianceResult:
    """Frames with the columns of the workflow's tables of the same names.

    `coefficients` has a row for each `trait`, `exposure`, `block`, `term` (`G`, `GxE` or `fixed`) and `id`, with
    its `coefficient` and whether the column was `kept` as independent of the others. `strata` has the result
    of each stratum, as `COLUMN=LEVEL`.
    """

    variance: pd.DataFrame
    variance_by_chromosome: pd.DataFrame
    blocks: pd.DataFrame
    samples: pd.DataFrame
    notes: pd.DataFrame
    missing: pd.DataFrame
    coefficients: pd.DataFrame
    findings: pd.DataFrame
    strata: dict[str, "VarianceResult"] = field(default_factory=dict)

    def __repr__(self) -> str:
        if self.variance.empty:
            return f"VarianceResult.blocks:\n{self.blocks[['trait', 'exposure', 'block', 'r2', 'adj_r2', 'f_p_value']]}"
        shown = self.variance[["trait", "exposure", "component", "scale", "estimate", "se", "p_value"]]
        return f"VarianceResult.variance:\n{shown}"


def robust(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    missing: Literal["exact", "shared"] = MISSING,
    null_traits: int | None = ROBUST["null_traits"],
    block_size: int | None = None,
    chromosomes: ArrayLike | None = None,
    maf: float = QC["maf"],
    max_missing: float = QC["missing"],
    device: Device = DEFAULTS["device"],
    ld_r2: float | None = QC["ld_r2"],
    ld_window: int = QC["ld_window"],
    ld_step: int = QC["ld_step"],
    block_borders: Borders = DEFAULTS["block_borders"],
    ridge: float = ROBUST["ridge"],
    calibrate: bool = ROBUST["calibrate"],
    info: float = QC["info"],
    hwe: float = QC["hwe"],
    filter: Literal["pass", "all"] = QC["filter"],
    kinship: Table | Literal["none"] | None = None,
    prevalence: Mapping[str, float] | None = None,
    components: Literal[0] | None = ANCESTRY["components"],
    trait_types: TraitTypes | None = None,
    numeric: Sequence[str] = (),
    table: pd.DataFrame | None = None,
    derive: Mapping[str, str] | None = None,
    where: str | None = None,
    strata: Sequence[str] = (),
    visit_column: str | None = None,
) -> VarianceResult:
    """The shares of each trait's variance that G and G×E explain, by the recommended leave-one-out estimator.

    It looks for relatives, and for ancestry that the covariates lack, and allows for what it finds. Each pair's verdict
    is in `findings`. After Kline, Saggio and Sølvsten, Econometrica 2020.

    Args:
        genotypes: [samples, variants], with NaN for a missing call; or what `read_genotypes` returns.
        traits: [samples] or [samples, traits], with NaN for a missing value. Series and frames are matched to the
            genotypes by their index where both have sample IDs, and otherwise by position. An index of whole
            numbers holds IDs only if it has a name.
        exposures: Likewise. Every trait is run with every exposure.
        covariates: Likewise. Words and pandas categories become indicators.
        missing: `exact` fits each trait on its own samples; `shared` weights them, so that all share one A.
        null_traits: How many traits without G×E to simulate from each real one, as a check. By default the
            probes serve as the check, and without them 20 are simulated.
        block_size: The most variants in one regression. By default `robust` chooses. For `monsterlm` and
            `ols`, which have no ridge, it must be well under half the samples.
        chromosomes: [variants]. No block spans two. By default those of the genotype file, or one for all.
        maf: The lowest minor allele frequency that is kept.
        max_missing: The highest share of missing calls that is kept.
        device: `auto` takes a GPU if one is visible.
        ld_r2: Prune variants until no pair in a window has a higher r². None prunes none.
        ld_window: The variants in one window.
        ld_step: The variants by which the window moves.
        block_borders: `even` cuts blocks of one size. `low_ld` moves each border to the weakest LD nearby.
        ridge: Scales the penalties on the variants, whose geometric mean is 8 times this. It must be above 0.
        calibrate: Whether to balance the penalties, to measure with seeded probes how often the blocks count each
            component's variance, and to divide by that.
        info: The lowest imputation quality that is kept.
        hwe: The lowest Hardy–Weinberg p-value that is kept.
        filter: `pass` leaves out the sites that failed a VCF's or a .pvar's FILTER, and `all` uses them.
        kinship: Related pairs, which are kept and allowed for: a frame of KING's table, or [pairs, 3] with two
            samples and their kinship. Samples are IDs if the genotypes have them, and else row numbers from 0.
            By default any are found, and with `"none"` they are not.
        prevalence: For diseases whose cases were oversampled, each one's share of cases in the population.
        components: 0 adds no ancestry components to the covariates.
        trait_types: Traits, each with its type, as in a config: `{"cad": {"type": "survival", "time": "cad_age"}}`.
            One that is not listed is binary if it has two values. A vector without a name is called `trait`. A
            column that is named here, such as the `time`, may stand among the traits, and is not taken for one.
        numeric: Columns to take as quantities, even though their numbers look like codes for missing or for groups.
        table: Further columns. With this or `derive`, the traits, exposures and covariates may be columns' names.
        derive: New columns, each with its expression, as `{"log_crp": "log(crp)"}`.
        where: An expression that the samples must meet, as `"age >= 40"`.
        strata: Columns, within each level of which the analysis is done again.
        visit_column: The column with the time of each visit. The frame that has it, and any with the same index,
            have a row for each visit, and are indexed by its sample.

    Raises:
        InputError: An argument is faulty, or no trait can be analysed. If only some cannot, there is a warning,
            and the result's `missing` lists them.
    """
    return _by_blocks("robust", locals())


def monsterlm(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    block_size: int = USUAL_BLOCK_SIZE,
    chromosomes: ArrayLike | None = None,
    maf: float = QC["maf"],
    max_missing: float = QC["missing"],
    device: Device = DEFAULTS["device"],
    ld_r2: float | None = QC["ld_r2"],
    ld_window: int = QC["ld_window"],
    ld_step: int = QC["ld_step"],
    block_borders: Borders = DEFAULTS["block_borders"],
    info: float = QC["info"],
    hwe: float = QC["hwe"],
    filter: Literal["pass", "all"] = QC["filter"],
    trait_types: TraitTypes | None = None,
    numeric: Sequence[str] = (),
    table: pd.DataFrame | None = None,
    derive: Mapping[str, str] | None = None,
    where: str | None = None,
    strata: Sequence[str] = (),
    visit_column: str | None = None,
) -> VarianceResult:
    """The published estimator of Di Scipio and others, Nature Communications 2023. It underestimates G×E.

    The arguments are those of `robust`.
    """
    return _by_blocks("monsterlm", locals())


def ols(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    intercept: bool = OLS["intercept"],
    interaction: bool = OLS["interaction"],
    environment: bool = OLS["environment"],
    normalize: Sequence[Literal["G", "GxE", "E"]] = (),
    block_size: int = USUAL_BLOCK_SIZE,
    chromosomes: ArrayLike | None = None,
    maf: float = QC["maf"],
    max_missing: float = QC["missing"],
    device: Device = DEFAULTS["device"],
    ld_r2: float | None = QC["ld_r2"],
    ld_window: int = QC["ld_window"],
    ld_step: int = QC["ld_step"],
    block_borders: Borders = DEFAULTS["block_borders"],
    info: float = QC["info"],
    hwe: float = QC["hwe"],
    filter: Literal["pass", "all"] = QC["filter"],
    trait_types: TraitTypes | None = None,
    numeric: Sequence[str] = (),
    table: pd.DataFrame | None = None,
    derive: Mapping[str, str] | None = None,
    where: str | None = None,
    strata: Sequence[str] = (),
    visit_column: str | None = None,
) -> VarianceResult:
    """In each block, least squares of each trait on [1, G, G∘E, E, covariates].

    The results are in `blocks` and `coefficients`. `variance` is empty, since the blocks' R² do not add up.

    Args:
        intercept: Whether to include a constant.
        interaction: Whether to include G∘E.
        environment: Whether to include the exposure.
        normalize: The terms to rank-normalise.

    The other arguments are those of `robust`.
    """
    return _by_blocks("ols", locals())


def _by_blocks(analysis: str, arguments: Mapping[str, Any]) -> VarianceResult:
    study = ArrayStudy(arguments, settings_of(arguments, analysis) | {"analyses": [analysis]})
    names = ("variance", "variance_by_chromosome", "blocks", "samples", "notes", "missing", "findings")

    def made(stratum: str | None) -> VarianceResult:
        frames: dict[str, Any] = study.frames(stratum, *names)
        return VarianceResult(**frames, coefficients=pd.concat(study.rows[stratum], ignore_index=True))

    study.regress()
    return study.result(made)


@dataclass(frozen=True, repr=False)
class ScanResult:
    """`variants` has a row for each trait, exposure, contrast and variant, with the columns of the scan's files.

    A withheld variant has its reason in `note`, and only its marginal test. The other frames have the columns of
    the workflow's tables of the same names, with `differences` for the files that compare two strata. `strata` has the
    result of each stratum, as `COLUMN=LEVEL`.
    """

    variants: pd.DataFrame
    lead_variants: pd.DataFrame
    inflation: pd.DataFrame
    samples: pd.DataFrame
    notes: pd.DataFrame
    missing: pd.DataFrame
    lead_effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    lead_cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    lead_survival: pd.DataFrame = field(default_factory=pd.DataFrame)
    differences: pd.DataFrame = field(default_factory=pd.DataFrame)
    strata: dict[str, "ScanResult"] = field(default_factory=dict)

    def __repr__(self) -> str:
        shown = self.variants[["trait", "exposure", "id", "beta", "standard_error", "p_value", "p_joint"]]
        return f"ScanResult.variants:\n{shown}"


def scan(
    genotypes: Matrix,
    traits: Table,
    exposures: Table | None = None,
    covariates: Table | None = None,
    *,
    errors: Literal["robust", "model"] = SCAN["errors"],
    exposure_by_covariates: bool = SCAN["exposure_by_covariates"],
    min_cell_count: float = SCAN["min_cell_count"],
    lead_p: float = SCAN["lead_p"],
    clump_kb: float = SCAN["clump_kb"],
    maf: float = QC["maf"],
    max_missing: float = QC["missing"],
    device: Device = DEFAULTS["device"],
    refit: bool = SCAN["refit"],
    exposure_curve: bool | None = SCAN["exposure_curve"],
    scale: Literal["raw", "rank"] = SCAN["scale"],
    info: float = QC["info"],
    hwe: float = QC["hwe"],
    filter: Literal["pass", "all"] = QC["filter"],
    kinship: Table | Literal["none"] | None = None,
    predictions: bool = SCAN["predictions"],
    chromosomes: ArrayLike | None = None,
    adjust_exposures: bool = SCAN["adjust_exposures"],
    clump_r2: float = SCAN["clump_r2"],
    condition: Sequence[str] = (),
    genes: str | PathLike[str] | None = None,
    sex: Table | None = None,
    x_males: Literal[1, 2] = SCAN["x_males"],
    components: Literal[0] | None = ANCESTRY["components"],
    trait_types: TraitTypes | None = None,
    numeric: Sequence[str] = (),
    table: pd.DataFrame | None = None,
    derive: Mapping[str, str] | None = None,
    where: str | None = None,
    strata: Sequence[str] = (),
    visit_column: str | None = None,
    tests: Sequence[Literal["variance", "curve", "3df", "two_step"]] = (),
) -> ScanResult:
    """Marginal, interaction and joint tests of each variant, in the model of GEM (Westerman and others, 2021).

    A trait with two values gets a logistic model, and `trait_types` and `visit_column` choose those of times to
    event, ordered categories, counts and repeated measures. An exposure may have several categories. `beta_g` is the
    variant's effect at the exposure's mean.

    Args:
        errors: Sandwich standard errors, or those of the model.
        exposure_by_covariates: Whether to adjust for each covariate × exposure. GEM and PLINK 2 do not.
        min_cell_count: The fewest copies of either allele that each exposure group must have.
        lead_p: The largest p-value of a lead variant.
        clump_kb: A lead variant takes the weaker ones within this distance, where positions are known.
        refit: For a binary trait, whether to run logistic regression to convergence for large effects and possible
            hits. False gives GEM's numbers.
        exposure_curve: Whether to adjust for a spline in a continuous exposure. None follows
            `exposure_by_covariates`.
        scale: `rank` rank-normalises each quantitative trait.
        predictions: Whether to adjust each chromosome for what `robust`, by default, predicts from the others.
        adjust_exposures: Whether to test each exposure's interaction given those of the others. `p_all_exposures`
            is then the test of them all.
        clump_r2: The least r² at which a lead takes a variant. 0 clumps by distance alone.
        condition: IDs of variants to adjust for, each with its interaction. An array's are its column numbers.
        genes: A GTF, GFF or BED file, to give each lead its nearest gene.
        sex: [samples], as male and female, or with 1 for a male. By default the calls on X show it.
        x_males: The dose of a male's allele on X.
        tests: Further tests of each variant, each with its own leads and inflation. With `variance`, there need be
            no `exposures`.

    The other arguments are those of `robust`.
    """
    settings = settings_of(arguments := locals(), "scan") | {"block_size": SCANNED_AT_ONCE}
    if predictions:
        settings |= {"analyses": ["robust", "scan"], "block_size": None}
    known = NO_GENES if genes is None else Genes.read(Path(genes).expanduser())
    return _scanned(ArrayStudy(arguments, settings), known)


def _scanned(study: ArrayStudy, genes: Genes) -> ScanResult:
    names = ("lead_variants", "inflation", "samples", "notes", "missing", "lead_effects", "lead_cells", "lead_survival")

    def made(stratum: str | None) -> ScanResult:
        frames: dict[str, Any] = study.frames(stratum, *names)
        if study.differences and not stratum:
            frames["differences"] = pd.concat(study.differences, ignore_index=True)
        return ScanResult(pd.concat(study.rows[stratum], ignore_index=True), **frames)

    study.regress()
    study.scan(genes)
    return study.result(made)


@dataclass(frozen=True)
class AncestryResult:
    """`components` (PC1, PC2, …) and `clusters` are indexed by sample. Clusters count from 1, largest first.

    `explained` is each component's share of the variance of the standardised genotypes.
    """

    components: pd.DataFrame
    clusters: pd.Series | None
    explained: Floats


def ancestry(
    genotypes: Matrix,
    components: int,
    *,
    clusters: int = ANCESTRY["clusters"],
    variants: int = ANCESTRY["variants"],
    seed: int = ANCESTRY["seed"],
    maf: float = QC["maf"],
    max_missing: float = QC["missing"],
    device: Device = DEFAULTS["device"],
    ld_r2: float | None = QC["ld_r2"],
    ld_window: int = QC["ld_window"],
    ld_step: int = QC["ld_step"],
    info: float = QC["info"],
    hwe: float = QC["hwe"],
    filter: Literal["pass", "all"] = QC["filter"],
) -> AncestryResult:
    """Principal components of the standardised genotypes, to use as covariates; and k-means clusters on them.

    Args:
        components: How many components to find.
        clusters: How many clusters to find, if any.
        variants: The most variants to use, evenly spaced among those on the autosomes that pass QC.
        seed: Of the random starts.

    The other arguments are those of `robust`.
    """
    settings, held = settings_of(locals(), "ancestry"), genotypes_of(genotypes, None)
    samples = held.samples
    kept = np.ones(samples.count, dtype=bool) if samples.withdrawn is None else ~samples.withdrawn
    held = replace(held, rows={key: rows[kept] for key, rows in held.rows.items()})
    plan = plan_for(samples.count, settings)
    options = plan.config["ancestry"]
    if not (0 < options["components"] < samples.count > options["clusters"]):
        cause = f"must be at least 1, and like `clusters` under the {samples.count:,} samples"
        raise InputError(cause, file="components")
    blocks = blocks_of(held, plan.config).blocks
    if all(block.chromosome in NOT_AUTOSOMES for block in blocks):
        raise InputError("has no variant on the autosomes that passes QC", file="genotypes")
    with plan.hardware.allocate() as allocation:
        found = find_ancestry(blocks, held.rows, options, allocation)
    for note in found.notes:
        warnings.warn(note, stacklevel=2)
    names = [f"PC{number + 1}" for number in range(options["components"])]
    values, labels = np.full((samples.count, len(names)), np.nan), np.zeros(samples.count, found.clusters.dtype)
    values[kept], labels[kept] = found.components, found.clusters
    numbers = pd.Series(labels, samples.index, name="cluster") if clusters else None
    return AncestryResult(pd.DataFrame(values, samples.index, names), numbers, found.explained)
