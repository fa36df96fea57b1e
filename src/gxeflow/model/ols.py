"""`ols`: in each block, the regression of the trait on [1, G, G∘E, E, covariates]."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gxeflow.model.analysis import Context, Estimate, ModelShape, Recipe, Targets, Totals
from gxeflow.model.arrays import Floats
from gxeflow.model.transforms import rank_normal


def shapes(context: Context, options: Mapping[str, Any]) -> list[ModelShape]:
    return [
        ModelShape(
            "joint",
            columns_per_variant=1 + options["interaction"],
            fixed_columns=options["intercept"] + options["environment"] + len(context.covariates.names),
            uses_exposure=True,
            uses_covariates=True,
            sorts_values=bool({"G", "GxE"} & set(options["normalize"])),
            options=options,
        )
    ]


def recipe(model: str, context: Context, options: Mapping[str, Any]) -> Recipe:
    exposure = rank_normal(context.exposure) if "E" in options["normalize"] else context.exposure
    order = np.argsort(exposure, kind="stable")
    leading = [("(intercept)", np.ones(len(order)))] * options["intercept"]
    leading += [(context.exposure_name, exposure)] * options["environment"]
    fixed = np.column_stack([*(column for _, column in leading), context.covariates.values])
    names = (*(name for name, _ in leading), *context.covariates.names)
    return Recipe("joint", order, exposure[order], fixed[order], names, options)


def targets(traits: Floats, context: Context, options: Mapping[str, Any]) -> Targets:
    return Targets(traits)


def estimates(totals: Totals, figures: Mapping[str, Floats]) -> list[list[Estimate]]:
    """None: each block is a regression of its own, and their R² do not add."""
    return [[] for _ in totals.fits["joint"][0].r2]
