"""From a function's traits, exposures and other columns, as values or as names, to a study's population."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gxeflow.api.arguments import Rows, frame_of, line_up, samples_of_visits, variable_of
from gxeflow.cohort.missing_codes import describe_codes, evident_codes
from gxeflow.cohort.selection import UNMET
from gxeflow.cohort.variables import Variable
from gxeflow.cohort.visits import NOT_LONG, LongTable
from gxeflow.config import Config
from gxeflow.errors import InputError
from gxeflow.pipeline.population import NOT_IN_TABLES, Population
from gxeflow.pipeline.study_columns import StudyColumns, finite
from gxeflow.pipeline.trait_types import with_checked_traits

ROLES = ("traits", "exposures", "covariates", "sex", "scores")


class GivenColumns:
    """`names` has the columns of each of the `ROLES` that is among a function's `arguments`."""

    def __init__(self, arguments: Mapping[str, Any], samples: Rows) -> None:
        self._samples, self._time, self.names = samples, arguments.get("visit_column"), dict[str, list[str]]()
        self._frames, self._indexed = dict[str, pd.DataFrame](), set[str]()
        has_names = arguments.get("table") is not None or bool(arguments.get("derive"))
        further = {self._time, *_further_columns(arguments.get("trait_types"))}
        for argument in (name for name in (*ROLES, "table") if arguments.get(name) is not None):
            given = arguments[argument]
            if has_names and argument in ROLES and _are_names(given, samples):
                self.names[argument] = [given] if isinstance(given, str) else list(given)
                continue
            frame = frame_of(given, argument).rename(columns=str)
            if self._time is not None and self._time in frame.index.names and frame.index.nlevels > 1:
                frame = frame.reset_index(self._time, drop=self._time in frame)
            self._frames[argument] = frame
            self._indexed |= {argument} if isinstance(given, pd.Series | pd.DataFrame) else set()
            if argument in ROLES:
                own = list(map(str, frame_of(given, argument).columns))
                self.names[argument] = [name for name in own if argument != "traits" or name not in further]

    def population(self, config: Config, warnings: list[str]) -> Population:
        """Give the samples with the study's columns, checked as a workflow's are."""
        study_columns = StudyColumns(config)
        given = self._read(study_columns.read, config["derive"], warnings)
        _refuse_missing_codes(given, config["tables"]["numeric"], config["derive"])
        population, meets = study_columns(given)
        if meets is not None:
            *lists, last = population.steps.items()
            population = replace(population, steps=dict([*lists, (UNMET, meets), last]))
        return with_checked_traits(finite(population, config), config)

    def _read(self, wanted: Mapping[str, str], derived: Collection[str], warnings: list[str]) -> Population:
        samples, frames = self._samples, self._frames
        for name in (name for name in wanted if not any(name in frame for frame in frames.values())):
            argument = next((role for role, own in self.names.items() if name in own), wanted[name])
            raise InputError(f"names {name!r}, which is not a column of `table` or of another argument", file=argument)
        for name in derived:
            for argument in (argument for argument, frame in frames.items() if name in frame):
                raise InputError(f"{name!r} is a column of {argument} already; give it a new name", file="derive")
        in_long, visited = self._long_frames(), None
        if in_long:
            visited = samples_of_visits(samples, frames[in_long[0]].index, in_long[0])
        labels = {
            name: Rows(len(frame), frame.index if name in self._indexed else None)
            for name, frame in frames.items()
            if name not in in_long
        }
        rows = line_up(samples, labels, warnings) | {name: np.arange(len(frames[name])) for name in in_long}
        by_sample, by_visit, sources = dict[str, Variable](), dict[str, Variable](), dict[str, str]()
        for argument, frame in frames.items():
            own = by_visit if argument in in_long else by_sample
            for name, column in ((str(name), column) for name, column in frame.items() if name in wanted):
                variable = variable_of(column, rows[argument], argument)
                if name in sources and not (name in own and np.array_equal(own[name].values, variable.values, True)):
                    cause = f"differs from the column of that name in {sources[name]}"
                    raise InputError(cause, file=argument, place=f"column {name!r}")
                own[name], sources[name] = variable, argument
        listed = {"withdrawn": ~samples.withdrawn} if samples.withdrawn is not None and samples.withdrawn.any() else {}
        listed[NOT_IN_TABLES] = np.logical_and.reduce([np.ones(samples.count, bool), *(rows[at] >= 0 for at in labels)])
        ids = samples.index.get_level_values(-1) if samples.index is not None and samples.has_ids else None
        found = Population(None, samples.count, listed, by_sample, sources, long=NOT_LONG, labels=ids)
        if visited is None or self._time is None:
            return found
        time = self._time
        long = LongTable.of(visited, by_visit, time, lambda at, cause: found.fault(time, cause, visited[at[0]]))
        listed[NOT_IN_TABLES] &= np.bincount(visited[visited >= 0], minlength=samples.count) > 0
        return replace(found, long=long)

    def _long_frames(self) -> list[str]:
        """List the arguments that have a row for each visit: the one with its time, and those with the same index."""
        with_time = [frame for frame in self._frames.values() if self._time is not None and self._time in frame]
        if not with_time:
            return []
        index = max(with_time, key=len).index
        return [
            name
            for name, frame in self._frames.items()
            if (frame.index.equals(index) if name in self._indexed else self._samples.count != len(frame) == len(index))
        ]


def _further_columns(trait_types: Any) -> set[str]:
    """Faulty types are left for the config's check."""
    each = (own for own in trait_types.values() if isinstance(own, Mapping)) if isinstance(trait_types, Mapping) else ()
    return {str(name) for own in each for key, name in own.items() if key != "type"}


def _are_names(given: Any, samples: Rows) -> bool:
    if isinstance(given, list | tuple):
        return len(given) != samples.count and all(isinstance(one, str) for one in given)
    return isinstance(given, str)


def _refuse_missing_codes(population: Population, numeric: Collection[str], derived: Collection[str]) -> None:
    """Refuse numbers that stand for missing, in any column that is not among the `numeric`."""
    for name in (name for name in numeric if name not in population.files and name not in derived):
        raise InputError(f"{name!r} is not among the traits, exposures and covariates", file="numeric")
    for name, column in {**population.columns, **population.long.columns}.items():
        if column.levels is None and name not in numeric and (codes := evident_codes(column.values)):
            cause = f"{describe_codes(codes)} for missing. If so, write NaN, and if not, list this column in `numeric`"
            raise population.fault(name, cause)
