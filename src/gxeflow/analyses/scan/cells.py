"""An interaction lead's trait in each genotype and stratum of the exposure, as it was measured and with no model."""

import math
from typing import Any

from numpy.typing import NDArray

from gxeflow.analyses.rows import Z_95
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.null_model import NullDesign
from gxeflow.analyses.scan.stratified import strata_of
from gxeflow.arrays import Floats

_OF_A_CELL = (
    "trait",
    "exposure",
    "id",
    "chromosome",
    "base_pair_location",
    "effect_allele",
    "other_allele",
    "genotype",
    "stratum",
)
CELL_COLUMNS = (*_OF_A_CELL, "n", "n_cases", "mean", "ci_low", "ci_high")
CURVE_COLUMNS = (*_OF_A_CELL, "time", "survival", "ci_low", "ci_high", "n_at_risk")
FEWEST = 5  # the mean of fewer samples would come close to giving away one's own value


def by_cell(model: TraitModel, own: NullDesign, g: Floats, trait: Floats) -> dict[str, list[dict[str, Any]]]:
    """Give the `cells` and any `curves` of each count of the allele in each stratum of the exposure's `own` design.

    A dosage counts as the nearest whole number, and a sample's visits in one stratum as their mean.
    """
    (names, strata), visits, cases = strata_of(own), model.design.visits, model.fit.affected
    counts = model.design.by_row(g.round())
    places = [(genotype, number) for genotype in range(3) for number in range(len(names))]
    groups = [(counts == genotype) & (strata == number) for genotype, number in places]
    cells, curves = [], []
    for (genotype, number), inside, curve in zip(places, groups, model.family.curves(trait, groups), strict=True):
        which, values = {"genotype": genotype, "stratum": names[number]}, (trait if cases is None else cases)[inside]
        values = visits.of_some(inside).means(values) if visits and len(values) else values
        cells.append(which | _summary(values, are_cases=cases is not None))
        curves += [which | row for row in curve if len(values) >= FEWEST]
    return {"cells": cells, "curves": curves}


def _summary(values: NDArray[Any], *, are_cases: bool) -> dict[str, Any]:
    if are_cases:
        return risk_of(len(values), int(values.sum()))
    row: dict[str, Any] = {"n": len(values), "n_cases": None}
    if len(values) < FEWEST:
        return row
    mean, reach = float(values.mean()), Z_95 * float(values.std(ddof=1)) / math.sqrt(len(values))
    return row | {"mean": mean, "ci_low": mean - reach, "ci_high": mean + reach}


def risk_of(count: int, n_cases: int) -> dict[str, Any]:
    """Give a cell's share of cases, with Wilson's interval, which holds where they are few."""
    row: dict[str, Any] = {"n": count, "n_cases": n_cases}
    if count < FEWEST:
        return row
    mean, share = n_cases / count, Z_95**2 / count
    centre, reach = (mean + share / 2) / (1 + share), math.sqrt(share * mean * (1 - mean) + share**2 / 4) / (1 + share)
    return row | {"mean": mean, "ci_low": centre - reach, "ci_high": centre + reach}
