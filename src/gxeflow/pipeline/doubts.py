"""Warnings about a study's columns, which are used as they are but may not be what was meant."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from gxeflow.arrays import Floats
from gxeflow.pipeline.plan import Pair, Plan
from gxeflow.pipeline.population import Population
from gxeflow.wording import warn_of_formulas

MOST_LABELS = 200
NOTABLE_LOSS = 0.25
_GROUPS = "cent(re|er)|site|batch|plate|chip|array|region|cohort|clinic|hospital|herd|cage"
_NAMES_A_GROUP = re.compile(rf"(^|[\W_]|(?<=[a-z])(?=[A-Z]))(?i:({_GROUPS})(s|id|code|no)?)(?![a-z])")


def codings(population: Population, traits: Collection[str]) -> Iterator[str]:
    """Warn of columns that are read as numbers, but look like codes."""
    for name, column in population.columns.items():
        some = column.values[:1000]  # which rule out most columns, without a sort
        if column.levels is not None or (some > np.floor(some)).any():
            continue
        known, place = column.values[~np.isnan(column.values)], f"{population.files[name]}: column {name!r}"
        values = np.unique(known)
        if name in traits and np.array_equal(values, [0, 1, 2]):
            yield (
                f"{place}: has only 0, 1 and 2, and is analysed as a quantitative trait; if this is PLINK's coding "
                "of controls and cases, in which 0 is missing, write those as NA"
            )
        are_few = 2 < len(values) <= min(MOST_LABELS, len(known) / 3) and (values == np.floor(values)).all()
        if name not in traits and are_few and (_NAMES_A_GROUP.search(name) or _seem_labels(values)):
            yield (
                f"{place}: has {len(values)} whole numbers from {values[0]:.0f} to {values[-1]:.0f}, and is taken "
                "for a quantity; if they are codes, list it in `tables.categorical`"
            )


def _seem_labels(values: Floats) -> bool:
    """Say whether the values are large and close together, or large and not rounded; but not years."""
    if values[0] >= 1800 and values[-1] <= 2100:
        return False
    is_narrow = values[0] >= 100 and values[-1] - values[0] <= values[0] / 8
    return bool(is_narrow or (values[0] >= 1000 and (values % 5).any()))


def formulas(population: Population, config: dict[str, Any], *, lists_samples: bool) -> list[str]:
    """Warn of names that reach the result tables, and that a spreadsheet would run."""
    levels = (level for name in config["exposures"] for level in population.columns[name].levels or ())
    found = warn_of_formulas("name", [*population.columns, *config["annotations"], *levels])
    if population.ids and lists_samples:
        found += warn_of_formulas("sample ID", population.ids.iid.tolist())
    return found


def costly_gaps(plan: Plan, population: Population) -> Iterator[str]:
    """Warn of the trait that loses the largest share of its samples to gaps in the exposure and the covariates."""

    def counts(pair: Pair) -> tuple[int, int]:
        return pair.remaining["trait missing"], pair.remaining["covariate missing"]

    pair = min(plan.pairs, key=lambda one: (1 + counts(one)[1]) / (1 + counts(one)[0]))
    before, after = counts(pair)
    if after < (1 - NOTABLE_LOSS) * before:
        has_trait = np.logical_and.reduce([*population.steps.values(), population.has(pair.trait)])
        names = pair.exposure, *plan.config["covariates"]
        lacking = {name: int((has_trait & ~population.has(name)).sum()) for name in names}
        worst = sorted(filter(lacking.get, lacking), key=lacking.__getitem__, reverse=True)[:3]
        yield (
            f"missing covariates or exposures remove {1 - after / before:.0%} of the {before:,} samples of "
            f"{pair.trait} × {pair.exposure}"
            + (": " if worst else "")
            + ", ".join(f"{name!r} is missing in {lacking[name]:,}" for name in worst)
        )
