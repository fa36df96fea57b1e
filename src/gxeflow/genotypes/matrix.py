"""Genotype files as one lazy matrix of samples by variants, for use in Python."""

import copy
import math
import mmap
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Integers, spans
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.join import join_genotypes
from gxeflow.errors import InputError
from gxeflow.files.isolation import isolated
from gxeflow.files.matrix import RUN_VALUES
from gxeflow.genotypes.convert import write_store
from gxeflow.genotypes.formats import (
    Description,
    companion_files,
    declared_autosomes,
    find_files,
    format_of,
    guarded,
    open_in_place,
    open_source,
    refuse_empty,
)
from gxeflow.genotypes.formats.source import Source, float_runs
from gxeflow.genotypes.reader import Genotypes, Listed, PackedRows, Store
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.selection import IdList
from gxeflow.genotypes.species import Numbered, refuse_doubtful_species
from gxeflow.genotypes.variants import HUMAN, Variants, evident_autosomes

Name = str | PathLike[str]
Names = Name | Sequence[Name]


@dataclass(eq=False)
class _File:
    """One genotype file of a matrix. It has a `source` if it can only be read from its start."""

    path: Path
    description: Description
    source: Source | None
    _genotypes: Genotypes | None
    companions: list[Path]
    autosomes: int = HUMAN

    @classmethod
    def open(cls, path: Path, n_samples: int | None, sample_files: Sequence[Path], regions: Regions | None) -> "_File":
        beside = companion_files(path, sample_files)[1:]

        def opened() -> "_File":
            if reader := open_in_place(path, sample_files):
                description = refuse_empty(reader.describe(), path)
                return cls(path, description, None, Listed.of_pages(reader, list(reader.pages(regions))), beside)
            source = open_source(path, n_samples=n_samples)
            if source.rows:
                return cls(path, source.description, None, PackedRows(source), beside)
            return cls(path, source.description, source, None, beside)

        if format_of(path).may_crash:  # an open file cannot be handed back, so this is only a trial
            isolated(path, lambda: len(opened()._written), keep_log=False)
        return opened()

    @cached_property
    def _written(self) -> Variants:
        return self.source.variants() if self.source else self.genotypes.variants

    @property
    def written_chromosomes(self) -> set[str]:
        return {*self.description.known_chromosomes, *self._written.chromosomes}

    @property
    def numbered(self) -> Numbered:
        return Numbered(lambda: [(0, self._written)], lambda places: self.genotypes.values(places))

    @cached_property
    def variants(self) -> Variants:
        return self._written.with_letters(self.autosomes)

    @property
    def genotypes(self) -> Genotypes:
        """A reader of the file's variants.

        A source is converted on first use, to a temporary store that lasts as long as this object.
        """
        if self._genotypes is None:
            source = self.source
            assert source is not None
            self._folder = TemporaryDirectory(prefix="gxeflow-")
            store = Path(self._folder.name) / "store.h5"
            guarded(self.path, lambda: write_store(source, store))
            self._genotypes = Store(store, self.path)
        return self._genotypes

    def fill(self, out: NDArray[np.float64], rows: Integers, places: Integers) -> None:
        """Fill `out` [variants, samples] with the variants at `places`, for the samples at `rows`."""
        if self.source is None:
            for run in spans(len(places), max(1, RUN_VALUES // self.description.n_samples)):
                out[run] = self.genotypes.values(places[run], rows)
            return
        out, along, across = (out.T, rows, places) if self.source.by_sample else (out, places, rows)
        start = 0
        for values in float_runs(self.source):
            inside = np.flatnonzero((start <= along) & (along < start + len(values)))
            out[inside] = values[np.ix_(along[inside] - start, across)]
            start += len(values)


class GenotypeMatrix:
    """A lazy matrix of samples by variants.

    `matrix[samples, variants]` and `select` give a part of it, and read no values.

    `rows` and `places` say where its samples and variants stand in each of `files`.
    """

    def __init__(self, files: dict[Path, _File], autosomes: int | None) -> None:
        lost: list[str] = []
        anchor, self.rows, _ = join_genotypes({path: file.description for path, file in files.items()}, lost)
        for message in lost:
            warnings.warn(message, stacklevel=3)
        self.files, self._anchor = files, anchor
        written = {name for one in files.values() for name in one.written_chromosomes}
        if not autosomes:
            refuse_doubtful_species(written, {str(path): file.numbered for path, file in files.items()})
        self.autosomes = autosomes or evident_autosomes(written) or HUMAN
        for file in files.values():
            file.autosomes = self.autosomes
        self.places = {path: np.flatnonzero(~file.variants.is_withdrawn) for path, file in files.items()}

    def __repr__(self) -> str:
        more = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        return (
            f"<GenotypeMatrix of {self.shape[0]} samples by {self.shape[1]} variants: {next(iter(self.files))}{more}>"
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows[self._anchor]), sum(map(len, self.places.values()))

    @cached_property
    def samples(self) -> SampleIds | None:
        listed = self.files[self._anchor].description.samples
        return None if listed is None else listed.take(self.rows[self._anchor])

    @property
    def sample_ids(self) -> NDArray[np.str_] | None:
        return None if self.samples is None else self.samples.iid

    @cached_property
    def variants(self) -> Variants:
        return Variants.concatenate([file.variants.take(self.places[path]) for path, file in self.files.items()])

    @property
    def variant_ids(self) -> NDArray[Any]:
        return self.variants.ids

    def __getitem__(self, chosen: Any) -> "GenotypeMatrix":
        """Choose a part by a slice, flags or numbers on each axis.

        Variants stay in their order, and nothing may repeat.
        """
        by_axis = chosen if isinstance(chosen, tuple) else (chosen, slice(None))
        samples, variants = (np.atleast_1d(np.arange(size)[one]) for size, one in zip(self.shape, by_axis, strict=True))
        if (np.diff(variants) <= 0).any() or len(np.unique(samples)) < len(samples):
            raise InputError("variants must be chosen in their order, and no variant or sample twice", file="genotypes")
        part, start = copy.copy(self), 0
        for name in ("samples", "variants"):
            vars(part).pop(name, None)
        part.rows, part.places = {path: own[samples] for path, own in self.rows.items()}, {}
        for path, own in self.places.items():
            part.places[path] = own[variants[(start <= variants) & (variants < start + len(own))] - start]
            start += len(own)
        return part

    def select(self, *, regions: Names | int | None = None, ids: str | Iterable[str] | None = None) -> "GenotypeMatrix":
        """The variants that are in `regions`, spelt as for `qc.regions`, and have one of `ids`."""
        chosen: Flags = np.ones(self.shape[1], dtype=bool)
        if regions is not None:
            chosen &= _regions(regions, self.autosomes).contain(self.variants, "genotypes")
        if ids is not None:
            wanted = dict.fromkeys([ids] if isinstance(ids, str) else map(str, ids))
            named = IdList([wanted]).names(self.variants)
            found = set(map(str, self.variants.ids[named].tolist()))
            found |= {name.rpartition(":")[0] for name in found}  # a site with several alleles
            if unknown := [name for name in wanted if name not in found]:
                warnings.warn(f"ids: no variant has {len(unknown):,} of them, such as {unknown[0]!r}", stacklevel=2)
            chosen &= named
        return self[:, chosen]

    def to_numpy(self) -> NDArray[np.float64]:
        """The whole matrix in memory, with NaN for missing."""
        by_sample = any(file.source and file.source.by_sample for file in self.files.values())
        is_guarded = any(format_of(path).may_crash for path in self.files)  # and so filled by another process
        memory = mmap.mmap(-1, max(1, 8 * math.prod(self.shape))) if is_guarded else None
        matrix, start = np.ndarray(self.shape, np.float64, memory, order="C" if by_sample else "F"), 0
        for path, places in self.places.items():
            if len(places):
                part = matrix.T[start : (start := start + len(places))]
                guarded(path, partial(self.files[path].fill, part, self.rows[path], places))
        return matrix


def _names(given: Names | int) -> list[str]:
    several = [given] if isinstance(given, str | PathLike | int) else given
    return [fspath(name) if isinstance(name, PathLike) else str(name) for name in several]


def _regions(given: Names | int, autosomes: int) -> Regions:
    return Regions.parse(_names(given), autosomes, place="regions")


def read_genotypes(
    path: Names,
    *,
    n_samples: int | None = None,
    sample_file: Names | None = None,
    regions: Names | int | None = None,
    ids: str | Iterable[str] | None = None,
    autosomes: int | None = None,
) -> GenotypeMatrix:
    """A lazy samples-by-variants matrix. The analyses stream it, and `to_numpy()` reads and checks it whole.

    Args:
        path: A file, a glob or a list of them. The samples are those that every file has, in the first one's order.
        n_samples: Tells which axis of an HDF5 matrix holds the samples.
        sample_file: The .sample of BGEN files that have none under a usual name.
        regions: As for `select`. A file's own index then spares reading the rest of its variants' names.
        ids: As for `select`.
        autosomes: The species' number of them. By default 22, unless the files show otherwise.
    """
    if not (paths := find_files(_names(path), "path")):
        raise InputError("names no file", file="path")
    listings = find_files(_names(sample_file or []), "sample_file")
    autosomes = autosomes or declared_autosomes(file for one in paths for file in companion_files(one, listings))
    wanted = None if regions is None else _regions(regions, autosomes or HUMAN)
    matrix = GenotypeMatrix({one: _File.open(one, n_samples, listings, wanted) for one in paths}, autosomes)
    return matrix if regions is None and ids is None else matrix.select(regions=regions, ids=ids)
