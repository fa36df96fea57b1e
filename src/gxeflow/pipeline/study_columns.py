"""From the tables' columns to a study's: the derived ones, `samples.where`, and each sample's first visit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

import numpy as np

from gxeflow.analyses.statistics import is_binary
from gxeflow.arrays import Flags
from gxeflow.cohort.variables import Variable
from gxeflow.cohort.visits import NOT_LONG, LongTable
from gxeflow.config import declared_type, further_columns, score_columns
from gxeflow.errors import InputError
from gxeflow.pipeline.population import Population
from gxeflow.wording import NO_EXPOSURE

if TYPE_CHECKING:
    from gxeflow.cohort.expressions import Expression

WHERE = "samples.where"
NOT_FINITE = "has no finite result, as for the logarithm of 0; give such samples one, as in `log(x) if x > 0 else NA`"


def named_columns(config: Mapping[str, Any]) -> dict[str, str]:
    """List the columns that the analyses use, each with the key that names it if that is not plain."""
    found = dict.fromkeys([*config["traits"], *config["exposures"], *config["covariates"]], "")
    further = (
        (f"trait_types.{trait}.{key}", name)
        for trait in config["traits"]
        for key, name in further_columns(config, trait).items()
    )
    for key, name in (
        ("samples.sex", config["samples"]["sex"]),
        *(("strata", name) for name in config["strata"]),
        *further,
        *((f"scores.{name}", column) for name, column in score_columns(config).items()),
    ):
        if name:
            found.setdefault(name, key)
    return found


@contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, file="config", place=f"key `{key}`") from None


class StudyColumns:
    """A config's expressions, which are checked at once. `read` has the columns that the tables must have."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config, self._expressions = config, dict[str, "Expression"]()
        texts = {f"derive.{name}": text for name, text in config["derive"].items()}
        found = named_columns(config)
        for key, text in (texts | ({WHERE: where} if (where := config["samples"]["where"]) else {})).items():
            from gxeflow.cohort.expressions import Expression  # most studies have none

            with _about(key):
                self._expressions[key] = Expression.of(text)
            found |= {name: key for name in self._expressions[key].columns.values() if name not in found}
        if time := config["tables"]["visit_column"]:
            found.setdefault(time, "tables.visit_column")
            if time in config["derive"]:
                raise InputError(
                    "must be a column of a table, and not of `derive`", file="config", place="key `tables.visit_column`"
                )
        self.read = {name: key for name, key in found.items() if name not in config["derive"]}

    def _in_order(self) -> list[str]:
        derived = self._config["derive"]
        needs = {name: self._expressions[f"derive.{name}"].columns.values() for name in derived}
        try:
            return [name for name in TopologicalSorter(needs).static_order() if name in derived]
        except CycleError as error:
            cause = f"is made from itself, through {' and '.join(map(repr, error.args[1][1:]))}; give it a new name"
            raise InputError(cause, file="config", place=f"key `derive.{error.args[1][0]}`") from None

    def __call__(self, given: Population) -> tuple[Population, Flags | None]:
        """Give the population with just the study's columns, and say who meets any `samples.where`."""
        config, columns, long = self._config, dict(given.columns), given.long

        def worked_out(key: str) -> tuple[Variable, bool]:
            names = (expression := self._expressions[key]).columns.values()
            with _about(key):
                if not long.columns.keys() & names:
                    return expression(columns, given.n_samples), False
                return expression({name: long.by_visit(name, columns) for name in names}, len(long.visits)), True

        for name in self._in_order():
            found, is_long = worked_out(f"derive.{name}")
            found = _as_categories(found, name, config["tables"])
            if is_long:
                long = replace(long, columns={**long.columns, name: found})
            else:
                columns[name] = found
        meets = None
        if WHERE in self._expressions:
            found, is_long = worked_out(WHERE)
            samples = long.visits.samples if is_long else np.arange(given.n_samples)
            with _about(WHERE):
                for at in np.flatnonzero(np.isinf(found.values))[:1].tolist():
                    raise InputError(f"for {given.sample(samples[at])}, it {NOT_FINITE}")
                if found.levels is not None or not np.isin(np.nan_to_num(found.values), [0, 1]).all():
                    raise InputError("must be true or false, such as `age >= 40`")
                if not (meets := np.bincount(samples[found.values == 1], minlength=given.n_samples) > 0).any():
                    raise InputError("leaves no genotyped sample")
            long = long.taking(np.flatnonzero(found.values == 1)) if is_long else long
        names = named_columns(config)
        columns |= {name: long.first_known(name, given.n_samples) for name in names if name in long.columns}
        varying = {
            name: long.columns[name]
            for name in names
            if name in long.columns and self._varies(name, long, columns[name])
        }
        files = {name: "derive" if name in config["derive"] else given.files[name] for name in names}
        kept = replace(long, columns=varying) if varying else NOT_LONG
        columns = {name: columns[name] for name in names}
        if not config["exposures"]:
            columns[NO_EXPOSURE], files[NO_EXPOSURE] = Variable(np.zeros(given.n_samples)), "config"
        return replace(given, columns=columns, files=files, long=kept), meets

    def _varies(self, name: str, long: LongTable, first: Variable) -> bool:
        """Say whether a column needs its visits. A measurement that is made only at a later one does."""
        values, visits = long.columns[name].values, long.visits
        known = ~np.isnan(values)
        if (values != first.values[visits.samples])[known].any():
            return True
        if name not in self._config["traits"] or first.levels is not None or not known.any():
            return False
        kind = declared_type(self._config, name) or ("binary" if is_binary(values[known]) else "quantitative")
        return kind == "quantitative" and bool((known & ~visits.firsts(known)).any())


def _as_categories(column: Variable, name: str, tables: Mapping[str, Any]) -> Variable:
    """Do for a derived column what `tables.categorical` and `tables.reference` do for a table's."""
    known, values, levels = np.isfinite(column.values), column.values.copy(), column.levels
    if levels is None and name in tables["categorical"]:
        distinct, values[known] = np.unique(values[known], return_inverse=True)
        levels = [f"{value:.15g}" for value in distinct]
    if (first := tables["reference"].get(name)) is not None:
        if levels is None or first not in levels:
            held = ", ".join(map(repr, levels or ())) or "numbers"
            cause = f"has no level {first!r}, which `tables.reference` names; it has {held}"
            raise InputError(cause, file="derive", place=f"column {name!r}")
        place = levels.index(first)
        values[known] = np.where(values[known] == place, 0, values[known] + (values[known] < place))
        levels = [first, *(level for level in levels if level != first)]
    return Variable(values, levels)


def finite(population: Population, config: Mapping[str, Any]) -> Population:
    """Refuse a derived column that has no finite value for a sample that is used. The others lack it."""
    columns, by_visit, selected = dict(population.columns), dict(population.long.columns), population.selected()
    for held, samples in ((columns, np.arange(len(selected))), (by_visit, population.long.visits.samples)):
        for name in (name for name in config["derive"] if name in held):
            is_lost = np.isinf(held[name].values)
            for sample in samples[is_lost & selected[samples]][:1].tolist():
                raise population.fault(name, f"{config['derive'][name]!r} {NOT_FINITE}", sample)
            held[name] = replace(held[name], values=np.where(is_lost, np.nan, held[name].values))
    return replace(population, columns=columns, long=replace(population.long, columns=by_visit))
