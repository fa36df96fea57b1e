"""A study's samples and their columns, and the designs, targets and null models that are made from them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.regression import BlockFit, Design, Targets
from gxeflow.analyses.robust.estimation import SCALES
from gxeflow.analyses.robust.predictions import predict
from gxeflow.analyses.scan import NullDesign, NullFit, fit_null, null_design
from gxeflow.analyses.statistics import is_binary
from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.join import Cohort
from gxeflow.cohort.relatives import NO_RELATIVES, Relatives
from gxeflow.cohort.selection import RELATED, Selection, with_relatives
from gxeflow.cohort.variables import Context, Variable, context_of, restricted
from gxeflow.errors import ConvergenceError
from gxeflow.files.hdf5 import create_file, load_arrays, open_file, read_arrays, read_values, store_arrays, write_values
from gxeflow.genotypes.blocks import SampleRows
from gxeflow.genotypes.selection import Conditions
from gxeflow.pipeline.paths import key_of
from gxeflow.pipeline.plan import Batch, Model, Plan, Scan
from gxeflow.pipeline.rules import CONDITION
from gxeflow.threads import in_threads, job_threads

KIND = "cohort"
NOT_IN_TABLES = "not in the tables"


@dataclass(frozen=True)
class Population:
    """`steps` holds the samples that pass each step which does not depend on a column, in order.

    `files` names the file that each column came from. `relatives` and `unrelated` are as in a `Selection`.
    `together` names any exposures that are taken at once.
    """

    key: str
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
            key_of(cohort.n_samples if cohort.samples is None else cohort.samples.keys()),
            cohort.samples,
            cohort.n_in_any_file,
            {**selection.steps, NOT_IN_TABLES: cohort.in_tables},
            {name: Variable(column.values, column.levels) for name, column in cohort.columns.items()},
            {name: str(column.file) for name, column in cohort.columns.items()},
            selection.relatives,
            selection.unrelated,
        )

    def with_pairs(self, pairs: Relatives, settings: Mapping[str, Any]) -> "Population":
        """As it would have been with a kinship table."""
        lists = {name: passes for name, passes in self.steps.items() if name != NOT_IN_TABLES}
        found = with_relatives(lists, self.selected(), pairs, settings)
        steps = found.steps | {NOT_IN_TABLES: self.steps[NOT_IN_TABLES]}
        return replace(self, steps=steps, relatives=found.relatives, unrelated=found.unrelated)

    def selected(self, *, but_for: str | None = None) -> Flags:
        """The samples that QC sees, whether or not the tables have them; or that it would see but for one step."""
        lists = [passes for name, passes in self.steps.items() if name not in (NOT_IN_TABLES, but_for)]
        return np.logical_and.reduce([np.ones_like(self.steps[NOT_IN_TABLES]), *lists])

    def without_relatives(self) -> "Population":
        steps = self.steps if self.unrelated is None else {**self.steps, RELATED: self.unrelated}
        return replace(self, steps=steps, relatives=NO_RELATIVES, unrelated=None)

    def with_exposures(self, names: Sequence[str]) -> "Population":
        """Only the samples that have them all."""
        steps = {**self.steps, "an exposure missing": np.logical_and.reduce(list(map(self.has, names)))}
        return replace(self, steps=steps, together=names)

    def set_key(self, members: Flags) -> str:
        return key_of(self.key, np.packbits(members))

    def has(self, name: str) -> Flags:
        return ~np.isnan(self.columns[name].values)


class StudyData(ABC):
    """What the analyses take from a study's samples, whether those are in a file or in memory."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @abstractmethod
    def members(self, sample_set: str) -> Flags: ...

    @abstractmethod
    def columns(self, names: Sequence[str]) -> Mapping[str, Variable]: ...

    @abstractmethod
    def relatives(self) -> Relatives: ...

    @abstractmethod
    def conditions(self) -> Mapping[str, Floats]:
        """The variants of `scan.condition`, for every genotyped sample."""

    @abstractmethod
    def _rows_in(self, store: str) -> Integers: ...

    def rows(self, stores: Iterable[str], sample_set: str | None = None) -> SampleRows:
        """Of the members, or of every genotyped sample."""
        chosen = self.members(sample_set) if sample_set else slice(None)
        return {store: self._rows_in(store)[chosen] for store in stores}

    def context(self, sample_set: str, exposure: str, analysis: str, present: Flags | None = None) -> Context:
        members, together = self.members(sample_set), self.plan.taken_together(analysis)
        columns = self.columns([exposure, *together, *self.plan.covariates])
        members = members if present is None else members & present
        context = context_of(columns, members, exposure, self.plan.covariates, self.relatives(), together)
        variants = self.conditions() if analysis == "scan" else {}
        return replace(context, conditions={name: values[members] for name, values in variants.items()})

    def traits(self, sample_set: str, names: Sequence[str]) -> Floats:
        """[members, traits]"""
        rows, columns = np.flatnonzero(self.members(sample_set)), self.columns(names)
        return np.array([restricted(columns[name], rows).values for name in names]).T

    def design(self, model: Model) -> Design:
        context = self.context(model.sample_set, model.exposure, model.analysis)
        return BLOCK_ANALYSES[model.analysis].design(model.name, context, self.plan.options(model.analysis))

    def targets(self, batch: Batch) -> Targets:
        traits = self.traits(batch.sample_set, batch.traits)
        context = self.context(batch.sample_set, batch.exposure, batch.analysis)
        return BLOCK_ANALYSES[batch.analysis].targets(traits, context, self.plan.options(batch.analysis))

    def null_design(self, scan: Scan) -> NullDesign:
        return null_design(self.context(scan.sample_set, scan.exposure, "scan"), self.plan.options("scan"))

    def sharing_designs(self, scans: Iterable[str]) -> list[list[str]]:
        """Scans of one sample set and exposure have the same design, and given one object can share its products."""
        sharing: dict[tuple[str, str], list[str]] = {}
        for key in scans:
            sharing.setdefault((self.plan.scans[key].sample_set, self.plan.scans[key].exposure), []).append(key)
        return list(sharing.values())

    def null_designs(self, scans: Iterable[str]) -> Iterator[tuple[NullDesign, list[str]]]:
        sharing = self.sharing_designs(scans)
        return in_threads(lambda own: (self.null_design(self.plan.scans[own[0]]), own), sharing, job_threads())

    def null_fits(self, scans: Iterable[str]) -> Iterator[tuple[str, NullDesign, NullFit]]:
        """The threads take a design each, or a trait each where there are fewer designs than threads."""
        sharing, threads = self.sharing_designs(scans), job_threads()
        outer, inner = (threads, 1) if len(sharing) >= threads else (1, threads)

        def fit_all(own: list[str]) -> list[tuple[str, NullDesign, NullFit]]:
            design = self.null_design(self.plan.scans[own[0]])
            return list(in_threads(lambda key: (key, design, self._null_fit(self.plan.scans[key], design)), own, inner))

        return chain.from_iterable(in_threads(fit_all, sharing, outer))

    def predictions(
        self, batch: Batch, fits: Iterable[tuple[str | None, BlockFit]], targets: Targets, design: Design
    ) -> Iterator[tuple[str, NDArray[np.float32]]]:
        """For each chromosome, [traits, genotyped samples] from `robust`'s fits of the others."""
        residuals = targets.values.T[SCALES.index(self.plan.options("robust")["predicted_scale"]) :: len(SCALES)]
        members = self.members(batch.sample_set)
        for name, values in predict(fits, residuals, design.order):
            for_all = np.zeros((len(values), len(members)), np.float32)
            for_all[:, members] = values
            yield name, for_all

    def model_among(
        self, scan: Scan, design: NullDesign, present: Flags | None, prediction: NDArray[np.floating[Any]] | None
    ) -> tuple[Flags, NullDesign, NullFit]:
        """The members, design and null model for a file that has only the samples `present`, or with a `prediction`.

        The exposure keeps its centre and its categories, so that the effects mean the same in every file.
        """
        members, trait = self.members(scan.sample_set), self.traits(scan.sample_set, [scan.trait])[:, 0]
        kept, options = slice(None) if present is None else present[members], self.plan.options("scan")
        members, terms, own = members if present is None else members & present, design.terms[kept], trait[kept]
        if len(own) > design.columns.shape[1] + 2 and np.ptp(terms, 0).all() and np.ptp(own) > 0:
            if present is not None:
                fresh = null_design(self.context(scan.sample_set, scan.exposure, "scan", present), options)
                null_model = {
                    name: getattr(fresh, name) for name in ("columns", "names", "n_curved", "n_squares", "relatives")
                }
                design = replace(design, terms=terms, strata=design.strata[kept], **null_model)
            design = design if prediction is None else design.predicting(prediction[members])
            with suppress(ConvergenceError):
                if is_binary(own) == is_binary(trait):
                    return members, design, fit_null(design, own, options["scale"])
        return members, design, NullFit(np.empty(0), np.empty(0), failure="too few samples")

    def _null_fit(self, scan: Scan, design: NullDesign) -> NullFit:
        """A model that fails says so, and stops only its own scan."""
        try:
            trait = self.traits(scan.sample_set, [scan.trait])[:, 0]
            return fit_null(design, trait, self.plan.options("scan")["scale"])
        except ConvergenceError as error:
            return NullFit(np.empty(0), np.empty(0), failure=str(error))


class HeldData(StudyData):
    def __init__(self, plan: Plan, population: Population, sample_sets: Mapping[str, Flags], rows: SampleRows) -> None:
        super().__init__(plan)
        self._population, self._sample_sets, self._rows = population, sample_sets, rows
        self.held_conditions: Mapping[str, Floats] = {}

    def conditions(self) -> Mapping[str, Floats]:
        return self.held_conditions

    def members(self, sample_set: str) -> Flags:
        return self._sample_sets[sample_set]

    def columns(self, names: Sequence[str]) -> Mapping[str, Variable]:
        return self._population.columns

    def relatives(self) -> Relatives:
        return self._population.relatives

    def _rows_in(self, store: str) -> Integers:
        return self._rows[store]


def write_study_data(
    path: Path, population: Population, sample_sets: Mapping[str, Flags], rows: Mapping[str, Integers]
) -> None:
    with create_file(path, KIND) as file:
        about = {name: getattr(population, name) for name in ("key", "n_in_any_file", "files")}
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
        for store, store_rows in rows.items():
            file[f"rows/{store}"] = store_rows.astype(np.int32)


class StoredData(StudyData):
    """The plan's copy of the tables. Jobs read this, so editing a table cannot disturb a run."""

    def members(self, sample_set: str) -> Flags:
        return self._read(f"sample_sets/{sample_set}")

    def columns(self, names: Sequence[str]) -> dict[str, Variable]:
        return self._columns([name for name in names if name not in self._covariates]) | self._covariates

    @cached_property
    def _covariates(self) -> dict[str, Variable]:
        """Every sample set needs them."""
        return self._columns(self.plan.covariates)

    def _columns(self, names: Sequence[str]) -> dict[str, Variable]:
        levels = json.loads(self._read("names"))
        with self._open() as file:
            return {name: Variable(file["columns"][list(levels).index(name)], levels[name]) for name in names}

    def relatives(self) -> Relatives:
        with self._open() as file:
            return load_arrays(file["relatives"], Relatives) if "relatives" in file else NO_RELATIVES

    def conditions(self) -> Mapping[str, Floats]:
        if not self.plan.conditions:
            return {}
        found = read_arrays(self.plan.path(CONDITION(self.plan.conditions)), Conditions)
        return dict(zip(found.names, found.values, strict=True))

    def _rows_in(self, store: str) -> Integers:
        return self._read(f"rows/{store}").astype(np.int64)

    def selected(self) -> Flags:
        """The samples that the keep and drop lists leave."""
        return self.members(self.plan.qc_set) if self.plan.qc_set else np.ones(self.plan.n_samples, dtype=bool)

    def population(self) -> Population:
        about = json.loads(self._read("population"))
        with self._open() as file:
            ids = {name: read_values(values) for name, values in file["ids"].items()}
        steps = dict(zip(about.pop("steps"), self._read("steps"), strict=True))
        columns = self._columns(list(about["files"]))
        unrelated = self.members(self.plan.unrelated_set) if self.plan.unrelated_set else None
        about |= {"relatives": self.relatives(), "unrelated": unrelated}
        return Population(ids=SampleIds(**ids) if ids else None, steps=steps, columns=columns, **about)

    def _open(self) -> h5py.File:
        return open_file(self.plan.paths.cohort(self.plan.key), KIND)

    def _read(self, name: str) -> Any:
        with self._open() as file:
            return file[name][()]
