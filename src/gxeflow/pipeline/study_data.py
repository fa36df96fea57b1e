"""The samples and columns that a task names, and the designs and targets that are made from them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.regression import Design, Targets
from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.cohort.relatives import NO_RELATIVES, Relatives
from gxeflow.cohort.variables import Context, Variable, context_of, filled_covariates, restricted_together
from gxeflow.cohort.visits import NOT_LONG, LongTable, Visits
from gxeflow.files.hdf5 import load_arrays, open_file
from gxeflow.files.opening import format_suffix
from gxeflow.genotypes.blocks import SampleRows, VariantSet
from gxeflow.genotypes.formats.companions import SAMPLE_LISTS, read_sexes
from gxeflow.genotypes.sex import Males, find_males, maleness, maleness_of_column
from gxeflow.pipeline.tasks import Balance, DesignModel, DesignTraits, FindMales, GenotypeFile, Predictors, Values

if TYPE_CHECKING:
    from gxeflow.linalg.allocation import Allocation

KIND = "cohort"


class StudyData(ABC):
    """Gives out data only against their digests, so a job can read none that its key does not cover."""

    @abstractmethod
    def members(self, samples: str) -> Flags: ...

    @abstractmethod
    def _rows(self, key: str) -> Integers: ...

    @abstractmethod
    def _columns(self, names: Sequence[str]) -> Mapping[str, Variable]: ...

    @abstractmethod
    def _relatives(self) -> Relatives: ...

    @abstractmethod
    def _long(self, names: Sequence[str]) -> LongTable: ...

    def rows(self, files: Iterable[GenotypeFile], samples: str | None = None) -> SampleRows:
        """Give the places that a sample set, or else every genotyped sample, has in each file."""
        chosen, own = self.members(samples) if samples else slice(None), {file.name: file.rows for file in files}
        distinct = {key: self._rows(key)[chosen] for key in set(own.values())}
        return {name: distinct[key] for name, key in own.items()}

    def context(self, predictors: Predictors, present: Flags | None = None) -> Context:
        """Make the context of a sample set, or of those of it that are `present`."""
        members = self.members(predictors.samples) if present is None else self.members(predictors.samples) & present
        exposures, covariates = (
            self._among(predictors, members, own) for own in (predictors.exposures, predictors.covariates)
        )
        visits = None
        if predictors.visits:
            every = self._long([]).visits
            visits = every.of_some(self._rows_used(predictors.visits, members, every))
        relatives = self._relatives().among(members) if predictors.relatives else NO_RELATIVES
        return context_of(exposures or {"": Variable(np.full(members.sum(), np.nan))}, covariates, relatives, visits)

    def traits(self, predictors: Predictors, traits: Sequence[Values]) -> Floats:
        """Read some traits, as [the sample set or its visits, traits]."""
        found = self._among(predictors, self.members(predictors.samples), traits)
        return np.array([found[one.name].values for one in traits]).T

    def column(self, column: Values) -> Floats:
        """Read a column of numbers, for every genotyped sample."""
        return self._columns([column.name])[column.name].values

    def covariates(self, names: Sequence[Values], files: Iterable[GenotypeFile], samples: str | None) -> Floats:
        """Give some covariates as numbers without gaps, in a sample set or else in every genotyped sample."""
        everyone = np.ones(len(next(iter(self.rows(files).values()))), dtype=bool)
        columns = self._columns([one.name for one in names])
        return filled_covariates(
            {one.name: columns[one.name] for one in names}, self.members(samples) if samples else everyone
        )

    def males(self, task: FindMales, blocks: Sequence[VariantSet]) -> Males:
        """Find the males among all genotyped samples, from the task's blocks on X."""
        rows = self.rows(task.blocks.files)
        stated = np.full(len(next(iter(rows.values()))), np.nan)
        by_file = [(file.name, self.stated_sexes(file, task.sex)) for file in task.blocks.files]
        stretches = ((key, one) for block in blocks for key in block.pieces for one in block.files[key].ploidy)
        by_file += [(key, one.is_haploid.astype(float)) for key, one in stretches if one.chromosome == "X"]
        for key, own in by_file:
            stated = np.where(np.isnan(stated) & (rows[key] >= 0), own[rows[key]], stated)
        return find_males(blocks, rows, stated, is_by_key=task.sex is not None)

    def stated_sexes(self, file: GenotypeFile, column: Values | None) -> Floats:
        """Give the `maleness` of each of a file's own samples, from the column, or with none from the file's list."""
        stated = np.full(file.convert.n_samples, np.nan)
        if column:
            own, rows = self._columns([column.name])[column.name], self._rows(file.rows)
            stated[rows[rows >= 0]] = maleness_of_column(own.values, own.levels)[rows >= 0]
            return stated
        lists = (one.path for one in file.convert.files[1:] if format_suffix(one.path) in SAMPLE_LISTS)
        return next((listed for path in lists if len(listed := maleness(read_sexes(path))) == len(stated)), stated)

    def _rows_used(self, chosen: Values, members: Flags, visits: Visits) -> Flags:
        return self.members(chosen.name) & members[visits.samples]

    def _among(self, predictors: Predictors, members: Flags, wanted: Sequence[Values]) -> dict[str, Variable]:
        names = [one.name for one in wanted]
        if predictors.visits:
            long = self._long(names)
            return long.among(self._rows_used(predictors.visits, members, long.visits), names, self._columns(names))
        return restricted_together(self._columns(names), names, np.flatnonzero(members))

    def design(self, model: DesignModel) -> Design:
        return BLOCK_ANALYSES[model.analysis].design(model.name, self.context(model.predictors), model.options)

    def targets(self, batch: DesignTraits) -> Targets:
        traits, context = self.traits(batch.predictors, batch.traits), self.context(batch.predictors)
        options = batch.options.values | {"prevalences": [trait.prevalence for trait in batch.traits]}
        return BLOCK_ANALYSES[batch.analysis].targets(traits, context, options)

    def balanced(self, task: Balance, blocks: Sequence[VariantSet], allocation: "Allocation") -> list[Floats]:
        """Give the penalties of each of the task's blocks."""
        rows, make = self.rows(task.blocks.files, task.predictors.samples), BLOCK_ANALYSES[task.analysis].penalties
        assert make is not None
        penalties = make(blocks, rows, self.context(task.predictors).covariates.values, allocation)
        return np.split(penalties, np.cumsum(list(map(len, blocks)))[:-1])


class HeldData(StudyData):
    """A study's data in memory, for the Python functions."""

    def __init__(
        self,
        columns: Mapping[str, Variable],
        long: LongTable,
        relatives: Relatives,
        sample_sets: Mapping[str, Flags],
        rows: SampleRows,
    ) -> None:
        self._held, self._pairs, self._sample_sets, self._places = columns, relatives, sample_sets, rows
        self._table = long

    def members(self, samples: str) -> Flags:
        return self._sample_sets[samples]

    def _rows(self, key: str) -> Integers:
        return self._places[key]

    def _columns(self, names: Sequence[str]) -> Mapping[str, Variable]:
        return self._held

    def _relatives(self) -> Relatives:
        return self._pairs

    def _long(self, names: Sequence[str]) -> LongTable:
        return self._table


class StoredData(StudyData):
    """The plan's copy of the tables. Jobs read this, so editing a table cannot disturb a run."""

    def __init__(self, path: Path) -> None:
        self._path, self._shared = path, dict[tuple[str, ...], Mapping[str, Variable]]()

    def members(self, samples: str) -> Flags:
        with open_file(self._path, KIND) as file:
            return file[f"sample_sets/{samples}"][()]

    def _rows(self, key: str) -> Integers:
        with open_file(self._path, KIND) as file:
            return file[f"rows/{key}"][()].astype(np.int64)

    def _columns(self, names: Sequence[str]) -> Mapping[str, Variable]:
        if (found := self._shared.get(tuple(names))) is None:
            with open_file(self._path, KIND) as file:
                found = read_columns(file, names)
            if len(names) > 1:  # such as the covariates, which every sample set needs
                self._shared = {tuple(names): found}
        return found

    def _relatives(self) -> Relatives:
        with open_file(self._path, KIND) as file:
            return read_relatives(file)

    def _long(self, names: Sequence[str]) -> LongTable:
        with open_file(self._path, KIND) as file:
            return read_long(file, names)


def read_columns(file: h5py.Group, names: Iterable[str]) -> dict[str, Variable]:
    levels = json.loads(file["names"][()])
    return {name: Variable(file["columns"][list(levels).index(name)], levels[name]) for name in names}


def read_long(file: h5py.File, names: Collection[str]) -> LongTable:
    """Read the visits, with those of the named columns that differ between them."""
    if not (group := file.get("long")):
        return NOT_LONG
    own = [name for name in json.loads(group["names"][()]) if name in names]
    return LongTable(Visits(group["samples"][()], group["times"][()]), read_columns(group, own))


def read_relatives(file: h5py.File) -> Relatives:
    return load_arrays(file["relatives"], Relatives) if "relatives" in file else NO_RELATIVES
