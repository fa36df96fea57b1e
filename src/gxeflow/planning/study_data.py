"""The joined columns and sample sets of a plan. Jobs read this copy, so editing a table cannot disturb a run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gxeflow.io.hdf5 import create_file, open_file
from gxeflow.model.analysis import Context
from gxeflow.model.arrays import Flags, Integers
from gxeflow.model.covariates import Variable, encode_covariates
from gxeflow.planning.plan import Plan

KIND = "cohort"


def restricted(variable: Variable, members: Flags) -> Variable:
    """The members' values, with only the levels that they have."""
    values = variable.values[members]
    if variable.levels is None:
        return Variable(values)
    present, codes = np.unique(values.astype(np.int64), return_inverse=True)
    return Variable(codes.astype(float), [variable.levels[level] for level in present])


def context_of(columns: Mapping[str, Variable], members: Flags, exposure: str, covariates: Sequence[str]) -> Context:
    adjusted = {name: restricted(columns[name], members) for name in covariates if name != exposure}
    variable = restricted(columns[exposure], members)
    labels, encoded = tuple(variable.levels or ()), encode_covariates(adjusted, len(variable.values))
    if len(labels) > 2:
        return Context(exposure, variable.values, encoded, exposure_levels=labels)
    return Context(exposure, variable.values, encoded, binary_labels=labels)


def write_study_data(
    path: Path,
    columns: Mapping[str, Variable],
    sample_sets: Mapping[str, Flags],
    rows: Mapping[str, Integers],
) -> None:
    with create_file(path, KIND) as file:
        file["names"] = json.dumps({name: column.levels for name, column in columns.items()})
        file["columns"] = np.array([column.values for column in columns.values()])
        for key, members in sample_sets.items():
            file[f"sample_sets/{key}"] = members
        for store, store_rows in rows.items():
            file[f"rows/{store}"] = store_rows.astype(np.int32)


class StudyData:
    def __init__(self, plan: Plan) -> None:
        self._path, self._covariates = plan.paths.cohort(plan.key), plan.config["covariates"]

    def _read(self, name: str) -> Any:
        with open_file(self._path, KIND) as file:
            return file[name][()]

    def members(self, sample_set: str) -> Flags:
        return self._read(f"sample_sets/{sample_set}")

    def rows(self, store: str, sample_set: str | None = None) -> Integers:
        """The row in a store of each member, or of each genotyped sample."""
        rows = self._read(f"rows/{store}").astype(np.int64)
        return rows[self.members(sample_set)] if sample_set else rows

    def columns(self, names: Sequence[str]) -> dict[str, Variable]:
        levels = json.loads(self._read("names"))
        with open_file(self._path, KIND) as file:
            return {name: Variable(file["columns"][list(levels).index(name)], levels[name]) for name in names}

    def context(self, sample_set: str, exposure: str) -> Context:
        columns = self.columns([exposure, *self._covariates])
        return context_of(columns, self.members(sample_set), exposure, self._covariates)

    def traits(self, sample_set: str, names: Sequence[str]) -> Any:
        """[members, traits]"""
        members = self.members(sample_set)
        return np.array([restricted(column, members).values for column in self.columns(names).values()]).T
