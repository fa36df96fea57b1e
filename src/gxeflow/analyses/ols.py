"""`ols`: in each block, least squares of the traits on the variants and their products with the exposure.

    Y = [1, e, C, G, G∘e] β + noise

Y is [samples, traits], e [samples], the covariates C [samples, k] and G [samples, variants]. The config's `ols`
section chooses the terms, and which are rank-normalised. This is the regression of gpuls.py, and R², adjusted R²
and F are those of R's `lm`. The blocks' R² do not add up, so there is no estimate for the genome.
"""

import numpy as np

from gxeflow.analyses.regression import BlockAnalysis, Design, E, Options, Outline, Size, Targets, Term
from gxeflow.analyses.statistics import rank_normal
from gxeflow.cohort.variables import Context


def outlines(context: Context, options: Options) -> list[Outline]:
    n_fixed = options["intercept"] + options["environment"] + len(context.covariates.names)
    ranked = bool({"G", "GxE"} & set(options["normalize"]))
    size = Size(len(context.exposure), 1 + options["interaction"], n_fixed, ranked)
    return [Outline("joint", size, uses_exposure=True, uses_covariates=True, options=options)]


def design(model: str, context: Context, options: Options) -> Design:
    ranked = options["normalize"]
    exposure = rank_normal(context.exposure) if "E" in ranked else context.exposure
    order = np.argsort(exposure, kind="stable")
    leading = [("(intercept)", np.ones(len(order)))] if options["intercept"] else []
    if options["environment"]:
        leading.append((context.exposure_name, exposure))
    product = Term("GxE", E, "ranks" if "GxE" in ranked else "raw")
    return Design(
        terms=[Term("G"), product] if options["interaction"] else [Term("G")],
        order=order,
        genotypes="ranks" if "G" in ranked else "raw",
        exposures={E: exposure[order]},
        fixed=np.column_stack([*(column for _, column in leading), context.covariates.values])[order],
        fixed_names=(*(name for name, _ in leading), *context.covariates.names),
        intercept=options["intercept"],
        exposure_columns={E: len(leading) - 1} if options["environment"] else {},
    )


ANALYSIS = BlockAnalysis(outlines, design, targets=lambda traits, context, options: Targets(traits))
