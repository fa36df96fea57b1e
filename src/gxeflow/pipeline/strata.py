"""Planning a study again within each level of its `strata`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from gxeflow.arrays import Flags
from gxeflow.pipeline.batches import add_analyses, distinct_stems
from gxeflow.pipeline.plan import Comparison, Pair, Plan, PlannedScan, Stratum
from gxeflow.pipeline.population import Population
from gxeflow.pipeline.sample_sets import MOST_CATEGORIES
from gxeflow.wording import counted, file_name_part


def add_strata(plan: Plan, population: Population) -> dict[str, Flags]:
    """Add the strata's analyses to those of the whole study, and return the sample sets that they use."""
    levels = [(column, *level) for column in plan.config["strata"] for level in _levels(population, column)]
    names = [(f"{file_name_part(column)}={file_name_part(level)}", column, level) for column, level, _ in levels]
    sample_sets = dict[str, Flags]()
    for name, (column, level, members) in zip(distinct_stems(names), levels, strict=True):
        own = replace(plan, stratum=name, batches={}, scans=[], beyond=[], pairs=[], notes=[], choices=[])
        others = [exposure for exposure in plan.config["exposures"] if exposure != column]
        if others and plan.config["scan"]["adjust_exposures"] and "joint" not in plan.config["analyses"]:
            own = replace(own, config=plan.config | {"exposures": others})  # or none could be adjusted for it
        within = replace(population, steps={**population.steps, "in another stratum": members})
        sample_sets |= add_analyses(own, within, {})
        plan.batches.update(own.batches)
        plan.scans.extend(own.scans)
        plan.beyond.extend(own.beyond)
        if not (own.batches or own.scans or own.beyond):
            reason = own.pairs[0].refusal or own.pairs[0].notes[-1]
            plan.notes.append(f"nothing can be analysed where {column!r} is {level}: {reason}")
        plan.strata[name] = Stratum(column, level, list(map(_skipping, own.pairs)), own.notes, own.choices)
    _add_comparisons(plan)
    return sample_sets


def _levels(population: Population, name: str) -> Iterator[tuple[str, Flags]]:
    if name in population.long.columns:
        raise population.fault(name, "changes between visits, so it cannot be one of the `strata`")
    column = population.columns[name]
    values = np.unique(column.values[population.selected() & population.has(name)])
    if not 2 <= len(values) <= MOST_CATEGORIES:
        cause = f"has {counted(len(values), 'value')}, and one of the `strata` must have 2 to {MOST_CATEGORIES}"
        raise population.fault(name, cause + "; `derive` can make groups of a quantity" * (len(values) > 2))
    for value in values:
        yield column.levels[int(value)] if column.levels else f"{value:.15g}", column.values == value


def _skipping(pair: Pair) -> Pair:
    """What a stratum lacks, such as a disease of the other sex, is no failure of the study."""
    if not pair.refusal:
        return pair
    notes = [*pair.notes, f"this stratum is not analysed: {pair.refusal}"]
    return replace(pair, notes=notes, refusal=None, refused=[], skipped=[*pair.skipped, *pair.refused])


def _add_comparisons(plan: Plan) -> None:
    found = []
    for column, names in groupby(plan.strata, key=lambda name: plan.strata[name].column):
        if len(both := list(names)) != 2 or not plan.config["exposures"]:
            continue
        first, second = (
            {(scan.trait.name, scan.exposure): at for at, scan in enumerate(plan.scans) if scan.stratum == name}
            for name in both
        )
        for pair in (pair for pair in first if pair in second):
            one, other = plan.scans[first[pair]], plan.scans[second[pair]]
            if _scale(one) == _scale(other):
                found.append(Comparison(first[pair], second[pair], f"{file_name_part(column)}.{one.stem}"))
            else:
                plan.notes.append(
                    f"the strata of {column!r} are not compared for {' × '.join(pair)}, since the exposure has other "
                    "levels in each, or the trait has two values in only one"
                )
    stems = distinct_stems([(one.stem, str(one.first), None) for one in found])
    plan.comparisons.extend(replace(one, stem=stem) for one, stem in zip(found, stems, strict=True))


def _scale(scan: PlannedScan) -> tuple[str, list[str]]:
    return scan.family, scan.levels
