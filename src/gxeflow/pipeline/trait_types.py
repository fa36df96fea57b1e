"""Holding each trait's values to its type, and saying which analyses have a method for that."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gxeflow.analyses.latent import MOST_BINS
from gxeflow.analyses.statistics import is_binary
from gxeflow.arrays import Flags, Floats
from gxeflow.cohort.variables import Variable
from gxeflow.config import declared_type, further_columns
from gxeflow.pipeline.population import Population
from gxeflow.wording import counted

REPEATED = "repeated"
ONLY_SCANNED = {"survival": "a time to event", "count": "a count", REPEATED: "repeated measures"}
FEW_VALUES = 12
WIDEST_OFFSET = 8  # between its 5% and 95% points, which is a factor of 3,000
NOT_SPREAD = "`scan.errors: model` takes counts to be Poisson's, so any further spread makes false interactions"


def type_of(population: Population, config: Mapping[str, Any], trait: str) -> str | None:
    """Give None if only the trait's values say what it is."""
    return REPEATED if trait in population.long.columns else declared_type(config, trait)


def with_checked_traits(population: Population, config: Mapping[str, Any]) -> Population:
    """Refuse a value that its trait's type cannot have, and number the ordered categories of an ordinal trait."""
    columns = dict(population.columns)
    for trait in config["traits"]:
        kind, column, further = declared_type(config, trait), columns[trait], further_columns(config, trait)
        _refuse_changes(population, trait, kind, list(further.values()))
        if kind == "ordinal" and column.levels is not None and (column.is_ordered or len(column.levels) < 3):
            columns[trait] = Variable(column.values)
        elif kind in ("ordinal", "survival", "count"):
            _refuse_values(population, trait, str(kind), further)
    return replace(population, columns=columns)


def _refuse_changes(population: Population, trait: str, kind: str | None, further: list[str]) -> None:
    long = population.long
    for name in (name for name in (trait, *further) if name in long.columns):
        values = long.columns[name].values
        known = ~np.isnan(values)
        if name != trait:
            cause = f"changes between visits, and {trait!r} can have only one for each sample; give it one row"
            raise population.fault(name, cause)
        if kind == "quantitative" or not (kind or is_binary(values[known])):
            continue
        changed = long.visits.samples[known & (values != population.columns[name].values[long.visits.samples])]
        cause = (
            f"changes between visits, and only a quantitative trait may, not a {kind or 'binary'} one. Take one visit "
            f"with `samples.where`, or set `trait_types` to { {trait: {'type': 'quantitative'}} }"
        )
        raise population.fault(name, cause.replace("a ordinal", "an ordinal"), int(changed[0]))


def _refuse_values(population: Population, trait: str, kind: str, further: Mapping[str, str]) -> None:
    columns, selected = population.columns, population.selected()

    def refuse(name: str, is_wrong: Callable[[Floats], Flags], cause: str) -> None:
        values = columns[name].values
        for sample in np.flatnonzero(selected & population.has(name) & is_wrong(values))[:1].tolist():
            raise population.fault(name, f"{values[sample]:.10g} {cause}", sample)

    for name in (trait, *further.values()):
        if (levels := columns[name].levels) is not None:
            wanted = {"ordinal": "numbers in their order", "survival": "0 or 1", "count": "whole numbers"}[kind]
            cause = f"has text, such as {levels[0]!r}, and must have {wanted if name == trait else 'numbers'}"
            raise population.fault(name, f"{cause}; `derive` can make those", int(population.has(name).argmax()))
    if kind == "count":
        refuse(trait, lambda values: values < 0, "is negative, which a count cannot be")
        refuse(trait, lambda values: values != np.floor(values), "is not a whole number, as a count must be")
        for name in further.values():
            known = columns[name].values[selected & population.has(name)]
            if len(known) and (width := np.ptp(np.quantile(known, [0.05, 0.95]))) > WIDEST_OFFSET:
                cause = f"spans {width:.3g}, too much for an offset, which must be a logarithm; `derive` can take that"
                raise population.fault(name, cause)
    if kind == "survival":
        refuse(
            trait, lambda values: ~np.isin(values, [0, 1]), "is not 0 or 1, as an event must be; `derive` can recode it"
        )
        for name in further.values():
            refuse(name, lambda values: values < 0, "is negative, which a time cannot be")
        if "entry" in further:
            end = columns[further["time"]].values
            refuse(further["entry"], lambda values: values > end, f"is an entry after the end, in {further['time']!r}")


def steps_of(population: Population, config: Mapping[str, Any], trait: str) -> dict[str, Flags]:
    """Say which samples have a trait, with all its columns and some time under observation."""
    further = further_columns(config, trait)
    steps = {"trait missing": np.logical_and.reduce(list(map(population.has, [trait, *further.values()])))}
    if "entry" in further:
        steps["no follow-up"] = population.columns[further["entry"]].values < population.columns[further["time"]].values
    return steps


def objection_to_scan(
    config: Mapping[str, Any], trait: str, values: Floats, predictors: Collection[str], n_columns: int
) -> str | None:
    """Say why a time to event or a count cannot have a model of these `predictors`, with so many columns in all."""
    kind, time = declared_type(config, trait), further_columns(config, trait).get("time")
    if time in predictors:
        return f"has its own time, {time!r}, as an exposure or a covariate"
    if kind in ("survival", "count") and (n_positive := np.count_nonzero(values)) <= n_columns:
        noun = "events" if kind == "survival" else "counts above 0"
        return f"has {noun} in {counted(int(n_positive), 'sample')}, too few for a model of {n_columns:,} columns"
    return None


def caveats_of_scan(config: Mapping[str, Any], kind: str | None) -> list[str]:
    return [NOT_SPREAD] if kind == "count" and config["scan"]["errors"] == "model" else []


def notes_on(trait: str, values: Floats, kind: str | None) -> list[str]:
    some = values[:1000]  # which rule out most traits, without a sort
    if kind not in (None, "ordinal") or (
        kind is None and ((some != np.floor(some)).any() or len(set(some)) > FEW_VALUES)
    ):
        return []
    count = len(np.unique(values))
    if kind is None and 2 < count <= FEW_VALUES and (values == np.floor(values)).all():
        return [
            f"trait {trait!r} has only {count} different whole numbers, and is taken as quantitative; `trait_types` "
            "can make it ordinal or a count"
        ]
    return [f"trait {trait!r} has {count:,} values, which share {MOST_BINS} categories"] * bool(
        kind and count > MOST_BINS
    )
