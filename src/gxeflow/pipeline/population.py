"""A study's samples with all their columns, which only the planner and the summary see whole."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gxeflow.arrays import Flags, Integers
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.join import Cohort
from gxeflow.cohort.relatives import NO_RELATIVES, Relatives
from gxeflow.cohort.selection import RELATED, Selection, with_relatives
from gxeflow.cohort.variables import Context, Variable, context_of, restricted_together
from gxeflow.files.hdf5 import create_file, open_file, read_values, store_arrays, write_values
from gxeflow.pipeline.keys import digest
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.study_data import KIND, read_columns, read_relatives
from gxeflow.pipeline.tasks import Predictors, Values

NOT_IN_TABLES = "not in the tables"


@dataclass(frozen=True)
class Population:
    """`steps` holds the samples that pass each step which does not depend on a column, in order.

    `files` names the file that each column came from. `relatives` and `unrelated` are as in a `Selection`.
    `together` names any exposures that are taken at once.
    """

    ids: SampleIds | None
    n_in_any_file: int
    steps: Mapping[str, Flags]
    columns: Mapping[str, Variable]
    files: Mapping[str, str]
    relatives: Relatives = NO_RELATIVES
    unrelated: Flags | None = None
    together: Sequence[str] = ()

    @classmethod
    def of(cls, cohort: Cohort, selection: Selection) -> "Population":
        return cls(
            cohort.samples,
            cohort.n_in_any_file,
            {**selection.steps, NOT_IN_TABLES: cohort.in_tables},
            {name: Variable(column.values, column.levels) for name, column in cohort.columns.items()},
            {name: str(column.file) for name, column in cohort.columns.items()},
            selection.relatives,
            selection.unrelated,
        )

    def with_pairs(self, pairs: Relatives, settings: Mapping[str, Any]) -> "Population":
        """Take in related pairs that a job has found, as if a kinship table had listed them."""
        lists = {name: passes for name, passes in self.steps.items() if name != NOT_IN_TABLES}
        found = with_relatives(lists, self.selected(), pairs, settings)
        steps = found.steps | {NOT_IN_TABLES: self.steps[NOT_IN_TABLES]}
        return replace(self, steps=steps, relatives=found.relatives, unrelated=found.unrelated)

    def selected(self, *, but_for: str | None = None) -> Flags:
        """Pick the samples that QC sees, whether or not the tables have them; or would see but for one step."""
        lists = [passes for name, passes in self.steps.items() if name not in (NOT_IN_TABLES, but_for)]
        return np.logical_and.reduce([np.ones_like(self.steps[NOT_IN_TABLES]), *lists])

    def without_relatives(self) -> "Population":
        steps = self.steps if self.unrelated is None else {**self.steps, RELATED: self.unrelated}
        return replace(self, steps=steps, relatives=NO_RELATIVES, unrelated=None)

    def with_exposures(self, names: Sequence[str]) -> "Population":
        """Keep only the samples that have all these exposures, which are then taken together."""
        steps = {**self.steps, "an exposure missing": np.logical_and.reduce(list(map(self.has, names)))}
        return replace(self, steps=steps, together=names)

    def context(self, members: Flags, exposure: str, covariates: Sequence[str]) -> tuple[Context, Predictors]:
        """Make a sample set's context, and the name by which a job can have the same one made."""
        rows, taken = np.flatnonzero(members), list(dict.fromkeys([exposure, *self.together]))
        others = [name for name in covariates if name not in taken]
        used = [restricted_together(self.columns, names, rows) for names in (taken, others)]
        relatives = self.relatives.among(members)
        exposures, adjusted = (tuple(Values(name, digest(column)) for name, column in own.items()) for own in used)
        named = Predictors(set_key(members), len(rows), exposures, adjusted, digest(relatives) if relatives else None)
        return context_of(used[0], used[1], relatives), named

    def has(self, name: str) -> Flags:
        return ~np.isnan(self.columns[name].values)


def set_key(members: Flags) -> str:
    """Name a sample set."""
    return digest(len(members), np.packbits(members))


def write_population(
    path: Path, population: Population, sample_sets: Mapping[str, Flags], rows: Mapping[str, Integers]
) -> None:
    """Store the plan's copy of the tables, with its sample sets and each file's rows under their digests."""
    with create_file(path, KIND) as file:
        about = {name: getattr(population, name) for name in ("n_in_any_file", "files")}
        file["population"] = json.dumps(about | {"steps": list(population.steps)})
        file["steps"] = np.array(list(population.steps.values()))
        ids = vars(population.ids) if population.ids else {}
        group = file.create_group("ids")
        for name, values in ids.items():
            if values is not None:
                write_values(group, name, values)
        file["names"] = json.dumps({name: column.levels for name, column in population.columns.items()})
        columns = file.create_dataset("columns", (len(population.columns), file["steps"].shape[1]), "f8")
        for number, column in enumerate(population.columns.values()):
            columns[number] = column.values
        if population.relatives:
            store_arrays(file.create_group("relatives"), population.relatives)
        for key, members in sample_sets.items():
            file[f"sample_sets/{key}"] = members
        for key, own in rows.items():
            file[f"rows/{key}"] = own.astype(np.int32)


def read_categorical(plan: Plan) -> dict[str, Variable]:
    with open_file(plan.cohort, KIND) as file:
        return read_columns(file, [name for name, levels in json.loads(file["names"][()]).items() if levels])


def read_population(plan: Plan, *, with_columns: bool = True) -> Population:
    with open_file(plan.cohort, KIND) as file:
        about = json.loads(file["population"][()])
        ids = {name: read_values(values) for name, values in file["ids"].items()}
        steps = dict(zip(about.pop("steps"), file["steps"][()], strict=True))
        columns = read_columns(file, about["files"] if with_columns else ())
        unrelated = file[f"sample_sets/{plan.unrelated_set}"][()] if plan.unrelated_set else None
        about |= {"relatives": read_relatives(file), "unrelated": unrelated}
    return Population(ids=SampleIds(**ids) if ids else None, steps=steps, columns=columns, **about)
