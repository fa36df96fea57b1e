"""The analyses as functions on arrays and frames or on genotype files, with no Snakemake. `gxeflow` exports them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gxeflow.analyses.ancestry import NOT_AUTOSOMES
from gxeflow.analyses.ancestry.fit import find_ancestry
from gxeflow.api.arguments import Matrix, Table, genotypes_of
from gxeflow.api.study import ArrayStudy, blocks_of, plan_for
from gxeflow.arrays import Floats
from gxeflow.errors import InputError
from gxeflow.genotypes.genes import NO_GENES, Genes

Device = Literal["auto", "cpu", "cuda"]
Borders = Literal["even", "low_ld"]

SCANNED_AT_ONCE = 1024


@dataclass(frozen=True, repr=False)
class VarianceResult:
    """Frames with the columns of the workflow's tables of the same names.

    `coefficients` has a row for each `trait`, `exposure`, `block`, `term` (`G`, `GxE` or `fixed`) and `id`, with
    its `coefficient` and whether the column was `kept` as independent of the others.
    """

    variance: pd.DataFrame
    variance_by_chromosome: pd.DataFrame
    blocks: pd.DataFrame
    samples: pd.DataFrame
    notes: pd.DataFrame
    missing: pd.DataFrame
    coefficients: pd.DataFrame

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
    missing: Literal["exact", "shared"] = "exact",
    null_traits: int | None = None,
    block_size: int | None = None,
    chromosomes: ArrayLike | None = None,
    maf: float = 0.01,
    max_missing: float = 0.05,
    device: Device = "auto",
    ld_r2: float | None = None,
    ld_window: int = 1000,
    ld_step: int = 50,
    block_borders: Borders = "even",
    ridge: float = 0.5,
    calibrate: bool = True,
    info: float = 0,
    hwe: float = 0,
    kinship: Table | None = None,
) -> VarianceResult:
    """The shares of each trait's variance that G and G×E explain, by the recommended leave-one-out estimator.

    It assumes that ancestry is among the covariates, and that any relatives are in `kinship`. After Kline, Saggio
    and Sølvsten, Econometrica 2020.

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
        ridge: The penalty on each standardised variant and its interaction, for each sample. It must be above 0.
        calibrate: Whether to measure, with seeded probes, how often the blocks count each component's variance,
            and to divide by that.
        info: The lowest imputation quality that is kept.
        hwe: The lowest Hardy–Weinberg p-value that is kept.
        kinship: Related pairs, which are kept and allowed for: a frame of KING's table, or [pairs, 3] with two
            samples and their kinship. Samples are IDs if the genotypes have them, and else row numbers from 0.

    Raises:
        InputError: An argument is faulty, or no trait can be analysed. If only some cannot, there is a warning,
            and the result's `missing` lists them.
    """
    columns = {"traits": traits, "exposures": exposures, "covariates": covariates}
    qc = {"maf": maf, "missing": max_missing, "ld_r2": ld_r2, "ld_window": ld_window, "ld_step": ld_step}
    qc |= {"info": info, "hwe": hwe}
    settings: dict[str, object] = {"block_size": block_size, "block_borders": block_borders, "qc": qc, "device": device}
    options = {"missing": missing, "null_traits": null_traits, "ridge": ridge, "calibrate": calibrate}
    settings |= {"analyses": ["robust"], "robust": options}
    return _by_blocks(ArrayStudy(genotypes, columns, settings, chromosomes, kinship))


def monsterlm(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    block_size: int = 25_000,
    chromosomes: ArrayLike | None = None,
    maf: float = 0.01,
    max_missing: float = 0.05,
    device: Device = "auto",
    ld_r2: float | None = None,
    ld_window: int = 1000,
    ld_step: int = 50,
    block_borders: Borders = "even",
    info: float = 0,
    hwe: float = 0,
) -> VarianceResult:
    """The published estimator of Di Scipio and others, Nature Communications 2023. It underestimates G×E.

    The arguments are those of `robust`.
    """
    columns = {"traits": traits, "exposures": exposures, "covariates": covariates}
    qc = {"maf": maf, "missing": max_missing, "ld_r2": ld_r2, "ld_window": ld_window, "ld_step": ld_step}
    qc |= {"info": info, "hwe": hwe}
    settings: dict[str, object] = {"block_size": block_size, "block_borders": block_borders, "qc": qc, "device": device}
    return _by_blocks(ArrayStudy(genotypes, columns, settings | {"analyses": ["monsterlm"]}, chromosomes))


def ols(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    intercept: bool = True,
    interaction: bool = True,
    environment: bool = True,
    normalize: Sequence[Literal["G", "GxE", "E"]] = (),
    block_size: int = 25_000,
    chromosomes: ArrayLike | None = None,
    maf: float = 0.01,
    max_missing: float = 0.05,
    device: Device = "auto",
    ld_r2: float | None = None,
    ld_window: int = 1000,
    ld_step: int = 50,
    block_borders: Borders = "even",
    info: float = 0,
    hwe: float = 0,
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
    columns = {"traits": traits, "exposures": exposures, "covariates": covariates}
    terms = {"intercept": intercept, "interaction": interaction, "environment": environment, "normalize": normalize}
    qc = {"maf": maf, "missing": max_missing, "ld_r2": ld_r2, "ld_window": ld_window, "ld_step": ld_step}
    qc |= {"info": info, "hwe": hwe}
    settings: dict[str, object] = {"block_size": block_size, "block_borders": block_borders, "qc": qc, "device": device}
    settings |= {"analyses": ["ols"], "ols": terms}
    return _by_blocks(ArrayStudy(genotypes, columns, settings, chromosomes))


def _by_blocks(study: ArrayStudy) -> VarianceResult:
    coefficients = list(study.regress())
    names = ("variance", "variance_by_chromosome", "blocks", "samples", "notes", "missing")
    frames = dict(zip(names, study.frames(*names, has_results=bool(coefficients)), strict=True))
    return VarianceResult(**frames, coefficients=pd.concat(coefficients, ignore_index=True))


@dataclass(frozen=True, repr=False)
class ScanResult:
    """`variants` has a row for each trait, exposure, contrast and variant, with the columns of the scan's files.

    A withheld variant has its reason in `note`, and only its marginal test. The other frames have the columns of
    the workflow's tables of the same names.
    """

    variants: pd.DataFrame
    lead_variants: pd.DataFrame
    inflation: pd.DataFrame
    samples: pd.DataFrame
    notes: pd.DataFrame
    missing: pd.DataFrame
    lead_effects: pd.DataFrame = field(default_factory=pd.DataFrame)

    def __repr__(self) -> str:
        shown = self.variants[["trait", "exposure", "id", "beta", "standard_error", "p_value", "p_joint"]]
        return f"ScanResult.variants:\n{shown}"


def scan(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    errors: Literal["robust", "model"] = "robust",
    exposure_by_covariates: bool = True,
    min_cell_count: float = 10,
    lead_p: float = 5e-8,
    clump_kb: float = 500,
    maf: float = 0.01,
    max_missing: float = 0.05,
    device: Device = "auto",
    refit: bool = True,
    exposure_curve: bool | None = None,
    scale: Literal["raw", "rank"] = "raw",
    info: float = 0,
    hwe: float = 0,
    kinship: Table | None = None,
    predictions: bool = False,
    chromosomes: ArrayLike | None = None,
    adjust_exposures: bool = False,
    clump_r2: float = 0.1,
    condition: Sequence[str] = (),
    genes: str | PathLike[str] | None = None,
) -> ScanResult:
    """Marginal, interaction and joint tests of each variant, in the model of GEM (Westerman and others, 2021).

    A trait with two values gets a logistic model. An exposure may have several categories. `beta_g` is the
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

    The other arguments are those of `robust`.
    """
    columns = {"traits": traits, "exposures": exposures, "covariates": covariates}
    options: dict[str, object] = {"errors": errors, "refit": refit, "scale": scale, "min_cell_count": min_cell_count}
    options |= {"exposure_by_covariates": exposure_by_covariates, "exposure_curve": exposure_curve}
    options |= {"adjust_exposures": adjust_exposures, "clump_r2": clump_r2, "condition": condition}
    settings: dict[str, object] = {
        "block_size": SCANNED_AT_ONCE,
        "qc": {"maf": maf, "missing": max_missing, "info": info, "hwe": hwe},
        "device": device,
    }
    settings |= {"scan": options | {"lead_p": lead_p, "clump_kb": clump_kb, "predictions": predictions}}
    if predictions:  # which need neither probes nor null traits
        settings |= {
            "analyses": ["robust", "scan"],
            "robust": {"calibrate": False, "null_traits": 0},
            "block_size": None,
        }
    known = NO_GENES if genes is None else Genes.read(Path(genes).expanduser())
    return _scanned(ArrayStudy(genotypes, columns, settings, chromosomes, kinship), known)


def _scanned(study: ArrayStudy, genes: Genes) -> ScanResult:
    parts, names = [*study.regress(), *study.scan(genes)], [one.name for one in fields(ScanResult)[1:]]
    return ScanResult(pd.concat(parts, ignore_index=True), *study.frames(*names, has_results=bool(parts)))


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
    clusters: int = 0,
    variants: int = 100_000,
    seed: int = 1,
    maf: float = 0.01,
    max_missing: float = 0.05,
    device: Device = "auto",
    ld_r2: float | None = None,
    ld_window: int = 1000,
    ld_step: int = 50,
    info: float = 0,
    hwe: float = 0,
) -> AncestryResult:
    """Principal components of the standardised genotypes, to use as covariates; and k-means clusters on them.

    Args:
        components: How many components to find.
        clusters: How many clusters to find, if any.
        variants: The most variants to use, evenly spaced among those on the autosomes that pass QC.
        seed: Of the random starts.

    The other arguments are those of `robust`.
    """
    held = genotypes_of(genotypes, None)
    samples = held.samples
    kept = np.ones(samples.count, dtype=bool) if samples.withdrawn is None else ~samples.withdrawn
    held = replace(held, rows={key: rows[kept] for key, rows in held.rows.items()})
    qc = {"maf": maf, "missing": max_missing, "ld_r2": ld_r2, "ld_window": ld_window, "ld_step": ld_step}
    qc |= {"info": info, "hwe": hwe}
    given = {"components": components, "clusters": clusters, "seed": seed, "variants": variants}
    plan = plan_for(samples.count, {"ancestry": given, "qc": qc, "device": device})
    options = plan.config["ancestry"]
    if not (0 < options["components"] < samples.count > options["clusters"]):
        cause = f"must be at least 1, and like `clusters` under the {samples.count:,} samples"
        raise InputError(cause, file="components")
    blocks = blocks_of(held, plan.config).blocks
    if all(block.chromosome in NOT_AUTOSOMES for block in blocks):
        raise InputError("has no variant on the autosomes that passes QC", file="genotypes")
    with plan.allocate(int(plan.hardware.on_gpu)) as allocation:
        found = find_ancestry(blocks, held.rows, options, allocation)
    for note in found.notes:
        warnings.warn(note, stacklevel=2)
    names = [f"PC{number + 1}" for number in range(options["components"])]
    values, labels = np.full((samples.count, len(names)), np.nan), np.zeros(samples.count, found.clusters.dtype)
    values[kept], labels[kept] = found.components, found.clusters
    numbers = pd.Series(labels, samples.index, name="cluster") if clusters else None
    return AncestryResult(pd.DataFrame(values, samples.index, names), numbers, found.explained)
