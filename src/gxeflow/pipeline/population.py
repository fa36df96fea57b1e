"""A study's samples with all their columns, which only the planner and the summary see whole."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gxeflow.arrays import Flags, Integers
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.join import Cohort
from gxeflow.cohort.relatives import NO_RELATIVES, Relatives
from gxeflow.cohort.selection import RELATED, Selection, with_relatives
from gxeflow.cohort.variables import Context, Variable, context_of, restricted_together
from gxeflow.cohort.visits import NOT_LONG, LongTable
from gxeflow.errors import InputError
from gxeflow.files.hdf5 import create_file, open_file, read_values, store_arrays, write_values
from gxeflow.pipeline.keys import digest
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.study_data import KIND, read_columns, read_long, read_relatives
from gxeflow.pipeline.tasks import Predictors, Values

NOT_IN_TABLES = "not in the tables"


@dataclass(frozen=True)
class Population:
    """`steps` holds the samples that pass each step which does not depend on a column, in order.

    `files` names the file that each column came from. `relatives` and `unrelated` are as in a `Selection`.
    `together` names any exposures that are taken at once. `long` has the columns that differ between a sample's visits,
    of which `columns` has the first. `labels` name the samples in messages, where they have no `ids`.
    """

    ids: SampleIds | None
    n_in_any_file: int
    steps: Mapping[str, Flags]
    columns: Mapping[str, Variable]
    files: Mapping[str, str]
    relatives: Relatives = NO_RELATIVES
    unrelated: Flags | None = None
    together: Sequence[str] = ()
    long: LongTable = NOT_LONG
    labels: Any = None

    @classmethod
    def of(cls, cohort: Cohort) -> "Population":
        """Take the columns as the tables have them."""
        files = {name: str(column.file) for name, column in cohort.columns.items()}
        return cls(
            cohort.samples,
            cohort.n_in_any_file,
            {NOT_IN_TABLES: cohort.in_tables},
            {name: Variable(one.values, one.levels, one.is_ordered) for name, one in cohort.columns.items()},
            files | dict.fromkeys(cohort.long.columns, str(cohort.long_file)),
            long=cohort.long,
        )

    @property
    def n_samples(self) -> int:
        return len(self.steps[NOT_IN_TABLES])

    def selecting(self, found: Selection) -> "Population":
        steps = found.steps | {NOT_IN_TABLES: self.steps[NOT_IN_TABLES]}
        return replace(self, steps=steps, relatives=found.relatives, unrelated=found.unrelated)

    def fault(self, name: str, cause: str, sample: int | None = None) -> InputError:
        """Make the error about a column, or about one sample's value in it."""
        place = f"column {name!r}" if sample is None else f"column {name!r}, {self.sample(sample)}"
        return InputError(cause, file=self.files[name], place=place)

    def sample(self, place: int) -> str:
        names = self.ids.iid if self.ids else self.labels
        return f"sample number {place + 1}" if names is None else f"sample {str(names[place])!r}"

    def with_pairs(self, pairs: Relatives, settings: Mapping[str, Any]) -> "Population":
        """Take in related pairs that a job has found, as if a kinship table had listed them."""
        lists = {name: passes for name, passes in self.steps.items() if name != NOT_IN_TABLES}
        return self.selecting(with_relatives(lists, self.selected(), pairs, settings))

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

    def among(self, names: Sequence[str], members: Flags, visits: Flags | None) -> dict[str, Variable]:
        """Restrict some columns to a sample set, or to some of its `visits`."""
        if visits is None:
            return restricted_together(self.columns, names, np.flatnonzero(members))
        return self.long.among(visits, names, self.columns)

    def context(
        self, members: Flags, exposure: str, covariates: Sequence[str], visits: Flags | None = None
    ) -> tuple[Context, Predictors]:
        """Make a sample set's context, and the name by which a job can have the same one made."""
        taken = list(dict.fromkeys([exposure, *self.together]))
        others = [name for name in covariates if name not in taken]
        used = [self.among(names, members, visits) for names in (taken, others)]
        relatives, own = self.relatives.among(members), None if visits is None else self.long.visits.of_some(visits)
        exposures, adjusted = (tuple(Values(name, digest(column)) for name, column in one.items()) for one in used)
        pairs, rows = (
            digest(relatives) if relatives else None,
            None if visits is None else Values(set_key(visits), digest(own)),
        )
        named = Predictors(
            set_key(members), int(np.count_nonzero(members)), exposures, adjusted, pairs, rows, len(own or ())
        )
        return context_of(used[0], used[1], relatives, own), named

    def has(self, name: str) -> Flags:
        return ~np.isnan(self.columns[name].values)

    def visits_with(self, names: Sequence[str]) -> Flags:
        """Say at which visits all of some columns are known."""
        long, everyone = self.long, np.ones_like(self.steps[NOT_IN_TABLES])
        by_sample = np.logical_and.reduce([everyone, *(self.has(name) for name in names if name not in long.columns)])
        by_visit = (~np.isnan(long.columns[name].values) for name in names if name in long.columns)
        return np.logical_and.reduce([by_sample[long.visits.samples], *by_visit])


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
        _write_columns(file, population.columns, population.n_samples)
        if (long := population.long).columns:
            _write_columns(group := file.create_group("long"), long.columns, len(long.visits))
            group.update(samples=long.visits.samples, times=long.visits.times)
        if population.relatives:
            store_arrays(file.create_group("relatives"), population.relatives)
        for key, members in sample_sets.items():
            file[f"sample_sets/{key}"] = members
        for key, own in rows.items():
            file[f"rows/{key}"] = own.astype(np.int32)


def _write_columns(group: h5py.Group, columns: Mapping[str, Variable], size: int) -> None:
    group["names"] = json.dumps({name: column.levels for name, column in columns.items()})
    stored = group.create_dataset("columns", (len(columns), size), "f8")
    for number, column in enumerate(columns.values()):
        stored[number] = column.values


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
        about |= {"relatives": read_relatives(file), "unrelated": unrelated, "long": read_long(file, columns)}
    return Population(ids=SampleIds(**ids) if ids else None, steps=steps, columns=columns, **about)
