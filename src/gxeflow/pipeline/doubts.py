"""Refusing a study's columns where they are plainly not what they would be taken for, and warning of costly gaps."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gxeflow.arrays import Floats
from gxeflow.config import declared_type
from gxeflow.errors import InputError
from gxeflow.pipeline.plan import Pair, Plan
from gxeflow.pipeline.population import Population
from gxeflow.wording import FORMULA_STARTS, is_formula

MOST_NAMED_GROUPS, MOST_NUMBERED_GROUPS = 200, 60
NOTABLE_LOSS = 0.25
IN_A_CONFIG = "If they are codes, list it in `tables.categorical`, and if not, in `tables.numeric`"
IN_PYTHON = "If they are codes, make it a pandas category, and if not, list it in `numeric`"

_GROUPS = "cent(re|er)|site|batch|plate|chip|array|region|cohort|herd|cage|ethnic(ity| group| background)|race|country"
_PLACES, _NUMBERED = "clinic|hospital", " ?(id|code|no|num|number)"  # `sbp_clinic` says where a quantity was measured
_NAMES_A_GROUP = re.compile(rf"((.* )?({_GROUPS})({_NUMBERED})?|{_PLACES}|(.* )?({_PLACES}){_NUMBERED})( \d+)*")
_NAMES_A_QUANTITY = re.compile(r"\b(n|num|number|count|dist|distance|km|to|in|at|per|from|age) ")
_NAMES_A_TIME = re.compile(r"\b(days?|date|time|years?)\b")


def refuse_codes(population: Population, config: Mapping[str, Any], advice: str) -> None:
    """Refuse a trait that its values do not show to be of its type, and a quantity that is really a group's number."""
    selected = population.selected()
    for name in dict.fromkeys([*config["traits"], *config["exposures"], *config["covariates"]]):
        column, is_trait, declared = population.columns[name], name in config["traits"], declared_type(config, name)
        some = column.values[:1000]  # which rule out most columns, without a sort
        if declared != "binary" and (column.levels is not None or (some > np.floor(some)).any()):
            continue
        known = column.values[selected & population.has(name)]
        if name in (long := population.long).columns:
            known = long.columns[name].values[selected[long.visits.samples] & population.visits_with([name])]
        values, cause = np.unique(known), None
        if is_trait:
            cause = _objection_to_trait(name, values, declared, has_levels=column.levels is not None)
        elif name not in config["tables"]["numeric"] and _are_groups(name, values, len(known)):
            cause = f"has {len(values)} whole numbers from {values[0]:.0f} to {values[-1]:.0f}, which look like the "
            cause += f"codes of groups. {advice}"
        if cause:
            raise population.fault(name, cause)


def _objection_to_trait(name: str, values: Floats, declared: str | None, *, has_levels: bool) -> str | None:
    like_plink = not has_levels and np.array_equal(values, [0, 1, 2])
    advice = "If this is PLINK's coding of controls and cases, in which 0 is missing, write those as NA"
    if declared == "binary" and len(values) != 2:
        cause = f"is binary by `trait_types`, and so must have two different values, but has {len(values):,}"
        return f"{cause}. {advice}" if like_plink else cause
    if declared is None and like_plink:
        settled = {name: {"type": "quantitative"}}
        return f"has only 0, 1 and 2. {advice}; if it is a score, set `trait_types` to {settled}"
    return None


def _are_groups(name: str, values: Floats, n_samples: int) -> bool:
    """Say whether a column's distinct values number some groups, by its name or by how they are numbered."""
    if not 2 < len(values) <= min(MOST_NAMED_GROUPS, n_samples / 3) or (values != np.floor(values)).any():
        return False
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name).lower()))
    are_dates = any(values[0] >= 1800 * unit and values[-1] < 2101 * unit for unit in (1, 100, 10_000))
    if are_dates or _NAMES_A_TIME.search(words):
        return False
    if _NAMES_A_GROUP.fullmatch(words) and not _NAMES_A_QUANTITY.search(words):
        return True
    # No quantity varies by so little of its size, or is counted up from 101 and again from 201.
    low, high = np.quantile(values, [0.1, 0.9])
    large = values[values > 100]
    is_counted = (large % 100 == 1) | np.isin(large - 1, large)
    count_up = 2 * len(large) > len(values) and large[0] % 100 == 1 and large[0] - 1 not in values
    is_narrow = low >= 1000 and high - low <= low / 150
    return len(values) <= MOST_NUMBERED_GROUPS and bool(is_narrow or (count_up and is_counted.mean() >= 0.8))


def refuse_formulas(plan: Plan, population: Population, ids_from: str) -> None:
    """Refuse the names and IDs that would begin a cell of a result table, and that a spreadsheet would run."""
    config, files = plan.config, population.files
    names = [(name, files[name], f"column {name!r}") for name in (*config["traits"], *config["exposures"])]
    names += [(name, "config", "key `annotations`") for name in config["annotations"]]
    names += [(name, "config", "key `scores`") for name in config["scores"]]
    names += [(name, "config", "key `sets.masks`") for name in config["sets"]["masks"]]
    for name in config["exposures"]:
        names += [(level, files[name], f"column {name!r}") for level in population.columns[name].levels or ()]
    if population.ids and (plan.is_provisional or "scores" in config["analyses"]):
        for ids in (one for one in (population.ids.iid, population.ids.fid) if one is not None):
            rows = np.flatnonzero(population.selected() & np.isin(ids.astype("U1"), FORMULA_STARTS))
            names += [(name, ids_from, "the sample IDs") for name in ids[rows].tolist()]
    for name, file, place in names:
        if is_formula(name):
            cause = f"{name[:40]!r} would be written to the results, where a spreadsheet would run it as a formula"
            raise InputError(f"{cause}; rename it", file=file, place=place)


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
