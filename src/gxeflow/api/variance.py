"""The analyses by blocks, on arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gxeflow.api.genotypes import Genotypes, HeldGenotypes
from gxeflow.api.study import ArrayStudy
from gxeflow.api.tables import Table
from gxeflow.linalg.journal import Journal
from gxeflow.model.analysis import Context, Totals
from gxeflow.model.in_memory import fit_blocks
from gxeflow.model.registry import BLOCK_ANALYSES
from gxeflow.planning.plan import Batch
from gxeflow.stages.allocation import allocate
from gxeflow.stages.table_rows import FittedBlock, add_fits, refuse

Device = Literal["auto", "cpu", "cuda"]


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
    genotypes: Genotypes,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    missing: Literal["exact", "shared"] = "exact",
    null_traits: int = 20,
    block_size: int = 25_000,
    chromosomes: ArrayLike | None = None,
    maf: float = 0.01,
    max_missing: float = 0.05,
    device: Device = "auto",
) -> VarianceResult:
    """The shares of each trait's variance that G and G×E explain, by the recommended leave-one-out estimator.

    It assumes unrelated samples, little LD between blocks, and ancestry among the covariates. After Kline, Saggio
    and Sølvsten, Econometrica 2020.

    Args:
        genotypes: [samples, variants], with NaN for a missing call; or what `read_genotypes` returns.
        traits: [samples] or [samples, traits], with NaN for a missing value. Series and frames are matched to the
            genotypes by their index where both have sample IDs, and otherwise by position. An index of whole
            numbers holds IDs only if it has a name.
        exposures: Likewise. Every trait is run with every exposure.
        covariates: Likewise. Words and pandas categories become indicators.
        missing: `exact` fits each trait on its own samples; `shared` weights them, so that all share one A.
        null_traits: How many traits without G×E to simulate from each real one, as a check.
        block_size: The most variants in one regression. It must be well under half the samples.
        chromosomes: [variants]. No block spans two. By default those of the genotype file, or one for all.
        maf: The lowest minor allele frequency that is kept.
        max_missing: The highest share of missing calls that is kept.
        device: `auto` takes a GPU if one is visible.

    Raises:
        InputError: An argument is faulty, or no trait can be analysed. If only some cannot, there is a warning,
            and the result's `missing` lists them.
    """
    columns = {"traits": traits, "exposures": exposures, "covariates": covariates}
    settings = {"block_size": block_size, "qc": {"maf": maf, "missing": max_missing}, "device": device}
    settings |= {"analyses": ["robust"], "robust": {"missing": missing, "null_traits": null_traits}}
    return _by_blocks(ArrayStudy(HeldGenotypes(genotypes, chromosomes), columns, settings))


def monsterlm(
    genotypes: Genotypes,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    *,
    block_size: int = 25_000,
    chromosomes: ArrayLike | None = None,
    maf: float = 0.01,
    max_missing: float = 0.05,
    device: Device = "auto",
) -> VarianceResult:
    """The published estimator of Di Scipio and others, Nature Communications 2023. It underestimates G×E.

    The arguments are those of `robust`.
    """
    columns = {"traits": traits, "exposures": exposures, "covariates": covariates}
    settings = {"block_size": block_size, "qc": {"maf": maf, "missing": max_missing}, "device": device}
    return _by_blocks(
        ArrayStudy(HeldGenotypes(genotypes, chromosomes), columns, settings | {"analyses": ["monsterlm"]})
    )


def ols(
    genotypes: Genotypes,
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
    settings = {"block_size": block_size, "qc": {"maf": maf, "missing": max_missing}, "device": device}
    settings |= {"analyses": ["ols"], "ols": terms}
    return _by_blocks(ArrayStudy(HeldGenotypes(genotypes, chromosomes), columns, settings))


def _by_blocks(study: ArrayStudy) -> VarianceResult:
    coefficients: list[pd.DataFrame] = []
    for key, batch in study.plan.batches.items():
        context = study.context(batch.sample_set, batch.exposure)
        if key in study.schedule.too_wide:
            refuse(batch, study.schedule.too_wide[key], study.tables)
        elif totals := _fit(study, key, context):
            coefficients += _coefficients(study, batch, context, totals)
    names = ("variance", "variance_by_chromosome", "blocks", "samples", "notes", "missing")
    frames = dict(zip(names, study.frames(*names, has_results=bool(coefficients)), strict=True))
    return VarianceResult(**frames, coefficients=pd.concat(coefficients, ignore_index=True))


def _fit(study: ArrayStudy, key: str, context: Context) -> Totals | None:
    plan, schedule, batch = study.plan, study.schedule, study.plan.batches[key]
    analysis, options = BLOCK_ANALYSES[batch.analysis], plan.options(batch.analysis)
    targets = analysis.targets(study.traits(batch.sample_set, batch.traits), context, options)
    values = (study.genotypes.values(study.sample_sets[batch.sample_set], run) for run in study.variants.values())
    problems = [schedule.problem(model, block, [key]) for model in batch.models for block in schedule.blocks]
    with allocate(plan, schedule.gpus(problems)) as held:
        fitted = fit_blocks(analysis, values, targets, context, options, lambda size: held.workspace(size, Journal()))
        blocks = (
            FittedBlock(block, block.chromosome, fits, dict.fromkeys(fits, held.provenance))
            for block, fits in zip(schedule.blocks.values(), fitted, strict=True)
        )
        return add_fits(batch, blocks, targets.figures, study.tables)


def _coefficients(study: ArrayStudy, batch: Batch, context: Context, totals: Totals) -> Iterator[pd.DataFrame]:
    for model, fits in totals.fits.items():
        recipe = BLOCK_ANALYSES[batch.analysis].recipe(model, context, study.plan.options(batch.analysis))
        for number, (fit, variants) in enumerate(zip(fits, study.variants.values(), strict=True), 1):
            for term, values in fit.coefficients.items():
                ids = recipe.fixed_names if term == "fixed" else study.genotypes.labels(variants)["id"]
                columns: Mapping[str, Any] = {
                    "trait": np.repeat(batch.traits, len(ids)),
                    "exposure": batch.exposure,
                    "block": number,
                    "term": term,
                    "id": np.tile(ids, len(batch.traits)),
                    "coefficient": values.T.ravel(),
                    "kept": np.tile(fit.kept[term], len(batch.traits)),
                }
                yield pd.DataFrame(columns)
