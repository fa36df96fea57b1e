"""The joined columns and sample sets of a plan. Jobs read this copy, so editing a table cannot disturb a run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gxeflow.io.hdf5 import create_file, open_file
from gxeflow.io.samples import SampleIds
from gxeflow.model.analysis import Context
from gxeflow.model.arrays import Flags, Integers
from gxeflow.model.covariates import Variable, encode_covariates
from gxeflow.planning.plan import Plan
from gxeflow.planning.population import Population

KIND = "cohort"


def restricted(variable: Variable, members: Flags) -> Variable:
    """The members' values, with only the levels that they have. A missing value stays NaN."""
    values = variable.values[members]
    if variable.levels is None:
        return Variable(values)
    known = ~np.isnan(values)
    present, values[known] = np.unique(values[known].astype(np.int64), return_inverse=True)
    return Variable(values, [variable.levels[level] for level in present])


def context_of(columns: Mapping[str, Variable], members: Flags, exposure: str, covariates: Sequence[str]) -> Context:
    adjusted = {name: restricted(columns[name], members) for name in covariates if name != exposure}
    variable = restricted(columns[exposure], members)
    labels, encoded = tuple(variable.levels or ()), encode_covariates(adjusted, len(variable.values))
    if len(labels) > 2:
        return Context(exposure, variable.values, encoded, exposure_levels=labels)
    return Context(exposure, variable.values, encoded, binary_labels=labels)


def write_study_data(
    path: Path, population: Population, sample_sets: Mapping[str, Flags], rows: Mapping[str, Integers]
) -> None:
    with create_file(path, KIND) as file:
        about = {name: getattr(population, name) for name in ("key", "n_in_any_file", "files")}
        file["population"] = json.dumps(about | {"steps": list(population.steps)})
        file["steps"] = np.array(list(population.steps.values()))
        ids = vars(population.ids) if population.ids else {}
        file.create_group("ids").update(
            {name: np.strings.encode(values, "utf-8") for name, values in ids.items() if values is not None}
        )
        file["names"] = json.dumps({name: column.levels for name, column in population.columns.items()})
        file["columns"] = np.array([column.values for column in population.columns.values()])
        for key, members in sample_sets.items():
            file[f"sample_sets/{key}"] = members
        for store, store_rows in rows.items():
            file[f"rows/{store}"] = store_rows.astype(np.int32)


class StudyData:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._path, self._covariates = plan, plan.paths.cohort(plan.key), plan.covariates

    def _read(self, name: str) -> Any:
        with open_file(self._path, KIND) as file:
            return file[name][()]

    def members(self, sample_set: str) -> Flags:
        return self._read(f"sample_sets/{sample_set}")

    def selected(self) -> Flags:
        """The samples that the keep and drop lists leave."""
        return self.members(self._plan.qc_set) if self._plan.qc_set else np.ones(self._plan.n_samples, dtype=bool)

    def rows(self, store: str, sample_set: str | None = None) -> Integers:
        """The row in a store of each member, or of each genotyped sample."""
        rows = self._read(f"rows/{store}").astype(np.int64)
        return rows[self.members(sample_set)] if sample_set else rows

    def columns(self, names: Sequence[str]) -> dict[str, Variable]:
        levels = json.loads(self._read("names"))
        with open_file(self._path, KIND) as file:
            return {name: Variable(file["columns"][list(levels).index(name)], levels[name]) for name in names}

    def population(self) -> Population:
        about = json.loads(self._read("population"))
        with open_file(self._path, KIND) as file:
            ids = {name: np.strings.decode(values[:], "utf-8") for name, values in file["ids"].items()}
        steps = dict(zip(about.pop("steps"), self._read("steps"), strict=True))
        columns = self.columns(list(about["files"]))
        return Population(ids=SampleIds(**ids) if ids else None, steps=steps, columns=columns, **about)

    def context(self, sample_set: str, exposure: str) -> Context:
        columns = self.columns([exposure, *self._covariates])
        return context_of(columns, self.members(sample_set), exposure, self._covariates)

    def traits(self, sample_set: str, names: Sequence[str]) -> Any:
        """[members, traits]"""
        members = self.members(sample_set)
        return np.array([restricted(column, members).values for column in self.columns(names).values()]).T
