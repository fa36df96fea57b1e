"""Arrays and frames as a study's inputs. Where lining them up could mean two things, they are refused."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gxeflow.arrays import Flags, Integers
from gxeflow.cohort.columns import ordered_levels
from gxeflow.cohort.join import refuse_row_order
from gxeflow.cohort.kinship import KINSHIP_COLUMNS
from gxeflow.cohort.relatives import THIRD_DEGREE, Relatives
from gxeflow.cohort.selection import withdrawn
from gxeflow.cohort.tables import sample_index
from gxeflow.cohort.variables import Variable
from gxeflow.cohort.visits import samples_of_rows
from gxeflow.errors import InputError
from gxeflow.files.text.words import plain_name
from gxeflow.genotypes.annotations import named_in
from gxeflow.genotypes.blocks import VariantSet, variants_of
from gxeflow.genotypes.matrix import GenotypeMatrix
from gxeflow.genotypes.reader import Genotypes, InMemory
from gxeflow.genotypes.selection import IdList
from gxeflow.genotypes.species import Numbered, signs_of_other_species
from gxeflow.genotypes.variants import (
    HUMAN,
    Variants,
    evident_autosomes,
    letters_for,
    normalise_chromosomes,
    text_array,
)

Matrix: TypeAlias = ArrayLike | pd.DataFrame | GenotypeMatrix
Table: TypeAlias = ArrayLike | pd.Series | pd.DataFrame
Annotation: TypeAlias = str | PathLike[str] | ArrayLike | Collection[str]

UNNAMED = (None, "", "Unnamed: 0", "index", "level_0")  # as pandas calls row numbers that it has made a column


@dataclass(frozen=True)
class Rows:
    """An argument's rows. An array has no `index`. `unused_samples` is as for a genotype file.

    Genotypes from files have `file`, and flags for the samples that are `withdrawn`.
    """

    count: int
    index: pd.Index | None = None
    unused_samples: str | None = None
    file: str | None = None
    withdrawn: Flags | None = None

    @property
    def has_ids(self) -> bool:
        """Unnamed whole numbers are what pandas leaves of row numbers, however much they look like IDs."""
        return self.index is not None and (self.index.name not in UNNAMED or self.index.dtype.kind not in "iu")

    @property
    def is_plain(self) -> bool:
        return self.index is None or (not self.has_ids and self.index.equals(pd.RangeIndex(self.count)))


def line_up(samples: Rows, tables: Mapping[str, Rows], warnings: list[str]) -> dict[str, Integers]:
    """Each table's row for each genotyped sample, or −1."""
    matched = {name: _by_id(samples, rows, name) for name, rows in tables.items() if samples.has_ids and rows.has_ids}
    in_order = np.arange(samples.count)
    moved = [name for name, at in matched.items() if tables[name].count != len(at) or (at != in_order).any()]
    for name, rows in tables.items():
        if name in matched:
            continue
        if rows.has_ids:
            refuse_row_order(samples.unused_samples, "genotypes")
            if samples.file:
                warnings.append(f"{samples.file}: has no sample IDs, so {name} is matched to it by position")
        if moved:
            cause = f"has no sample IDs, while {moved[0]} has them in another order than the genotypes"
            raise InputError(f"{cause}; make it a Series or frame with that index", file=name)
        if samples.has_ids and not rows.is_plain:
            cause = "has an index of row numbers that were filtered or reordered, and not of sample IDs"
            raise InputError(f"{cause}; use `set_index`, or name the index if it does hold IDs", file=name)
        if rows.count != samples.count:
            raise InputError(f"has {rows.count:,} rows, and the genotypes have {samples.count:,} samples", file=name)
        if samples.has_ids and rows.index is not None:
            warnings.append(f"{name}: is not indexed by sample ID, so it is matched to the genotypes by position")
    if not samples.has_ids:
        _require_one_order({"genotypes": samples, **tables})
    return {name: matched.get(name, in_order) for name in tables}


def _by_id(samples: Rows, rows: Rows, name: str) -> Integers:
    assert samples.index is not None and rows.index is not None
    wanted = _as_text(samples.index, "genotypes")
    own = _as_text(rows.index.get_level_values(-1) if rows.index.nlevels > wanted.nlevels else rows.index, name)
    found = np.asarray(own.get_indexer(wanted)) if own.nlevels == wanted.nlevels else np.full(samples.count, -1)
    if (found < 0).all():
        cause = f"shares no sample ID with the genotypes: its first is {own[0]!r}, and theirs is {wanted[0]!r}"
        raise InputError(cause, file=name)
    return found


def _as_text(index: pd.Index, name: str) -> pd.Index:
    frame = index.to_frame(index=False).astype(str)
    ids = pd.MultiIndex.from_frame(frame) if index.nlevels > 1 else pd.Index(frame.iloc[:, 0])
    if not ids.is_unique:
        raise InputError(f"has the sample ID {ids[ids.duplicated()][0]!r} twice", file=name)
    return ids


def _require_one_order(arguments: Mapping[str, Rows]) -> None:
    indexed = {name: rows.index for name, rows in arguments.items() if rows.index is not None and not rows.is_plain}
    for name, index in indexed.items():
        first = next(iter(indexed))
        if not index.equals(indexed[first]):
            cause = f"has another index than {first}, and the genotypes have no IDs by which to line them up"
            raise InputError(cause, file=name)
        if not (arguments[name].has_ids or index.is_monotonic_increasing or len(indexed) == len(arguments)):
            cause = "is indexed by row numbers in another order; use `sort_index()`, or `to_numpy()` to keep it"
            raise InputError(cause, file=name)


def samples_of_visits(samples: Rows, index: pd.Index, name: str) -> Integers:
    """The genotyped sample, or −1, of each row of a table in long format."""
    if samples.has_ids and Rows(len(index), index).has_ids:
        distinct = index.unique()
        return samples_of_rows(_by_id(samples, Rows(len(distinct), distinct), name), distinct.get_indexer(index))
    if samples.has_ids or index.dtype.kind not in "iu" or not index.isin(range(samples.count)).all():
        meant = "sample ID" if samples.has_ids else "row number in the genotypes, from 0"
        raise InputError(f"has visits, so its index must hold each one's {meant}; use `set_index`", file=name)
    return index.to_numpy(np.int64)


def relatives_of(kinship: Table, samples: Rows) -> Relatives:
    """From rows of two samples and their kinship. The samples are IDs where the genotypes have those."""
    frame = frame_of(kinship, "kinship")
    names = [plain_name(str(name)) for name in frame.columns]
    places = [next((names.index(name) for name in own if name in names), -1) for own in KINSHIP_COLUMNS]
    if min(places) >= 0:
        frame = frame.take(places, axis=1)
    if frame.shape[1] != len(KINSHIP_COLUMNS):
        raise InputError("needs the columns ID1, ID2 and Kinship, or else only three columns", file="kinship")
    values = pd.to_numeric(frame.iloc[:, 2], errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (faulty := ~(values <= 1)).any():
        raise InputError(
            f"has {frame.iloc[:, 2].tolist()[faulty.argmax()]!r}, which is not a number of at most 1", file="kinship"
        )
    known, given = pd.Index(np.arange(samples.count)), pd.Index(frame.iloc[:, :2].to_numpy().T.ravel())
    if samples.index is not None and samples.has_ids:
        known, given = _as_text(samples.index.get_level_values(-1), "genotypes"), given.astype(str)
    rows = np.asarray(known.get_indexer(given))
    if (rows < 0).any() and ((rows < 0).all() or not samples.has_ids):
        meant = "one of the genotypes' sample IDs" if samples.has_ids else "a row number of the genotypes, from 0"
        raise InputError(f"has {given.tolist()[rows.argmin()]!r}, which is not {meant}", file="kinship")
    first, second = rows.reshape(2, -1)
    is_used = (first >= 0) & (second >= 0) & (values > THIRD_DEGREE)
    return Relatives.of(first[is_used], second[is_used], values[is_used])


def frame_of(table: Table, argument: str) -> pd.DataFrame:
    """Columns without names are named after the argument."""
    noun = argument.removesuffix("s")
    if isinstance(table, pd.Series):
        return table.to_frame(noun if table.name is None else table.name)
    if isinstance(table, pd.api.extensions.ExtensionArray):
        return pd.DataFrame({noun: table})
    values = table if isinstance(table, pd.DataFrame | np.ma.MaskedArray) else np.asarray(table)
    if values.ndim not in (1, 2):
        raise InputError(f"must be a vector, or samples by columns, but its shape is {values.shape}", file=argument)
    frame = pd.DataFrame(values)
    if not frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        return frame
    return frame.set_axis([noun] if values.ndim == 1 else [f"{noun}{j + 1}" for j in range(frame.shape[1])], axis=1)


def variable_of(column: pd.Series, rows: Integers, argument: str) -> Variable:
    """Words are categories in the order that a file's would have. Pandas categories keep their own."""
    place, levels = f"column {str(column.name)!r}", None
    if column.dtype.kind in "mMc":
        raise InputError(f"must hold numbers or text, not {column.dtype}", file=argument, place=place)
    known: Flags = column.notna().to_numpy()
    numbers = pd.to_numeric(column.astype(object) if column.dtype.kind == "O" else column, errors="coerce")
    values = numbers.to_numpy(np.float64, na_value=np.nan)
    words = known & np.isnan(values)
    if (is_category := isinstance(column.dtype, pd.CategoricalDtype)) or (words == known).all():
        levels = list(map(str, column.cat.categories if is_category else column[known].unique()))
        # pandas sorts the categories unless it is told their order.
        if not is_category or (not column.cat.ordered and levels == sorted(levels)):
            levels = list(ordered_levels(levels))
        values = np.where(known, pd.Index(levels).get_indexer(pd.Index(column.astype(object).map(str))), np.nan)
    elif (faulty := words | np.isinf(values)).any():
        cause = f"has {column[faulty].astype(object).iloc[0]!r} among numbers; a missing value must be NaN"
        raise InputError(cause, file=argument, place=place)
    return Variable(np.where(rows >= 0, values[rows], np.nan), levels, bool(is_category and column.cat.ordered))


@dataclass(frozen=True)
class Held:
    """The genotypes of a study: where its samples stand in each file, and which of each file's variants it has."""

    files: dict[str, Genotypes]
    rows: dict[str, Integers]
    selected: dict[str, Flags]
    samples: Rows
    autosomes: int = HUMAN
    companions: Mapping[str, Sequence[Path]] = field(default_factory=dict)


def genotypes_of(genotypes: Matrix, chromosomes: ArrayLike | None) -> Held:
    held = _of_files(genotypes) if isinstance(genotypes, GenotypeMatrix) else _of_array(genotypes)
    if chromosomes is not None:
        counts = [int(chosen.sum()) for chosen in held.selected.values()]
        if (names := np.asarray(chromosomes)).shape != (sum(counts),) or pd.isna(names).any():
            raise InputError(f"must name one for each of the {sum(counts):,} variants", file="chromosomes")
        names = normalise_chromosomes([str(name).removesuffix(".0") for name in names])
        for (key, chosen), own in zip(held.selected.items(), np.split(names, np.cumsum(counts)), strict=False):
            held.files[key] = file = copy.copy(held.files[key])
            file.variants = replace(file.variants, chromosome=np.zeros(len(chosen), names.dtype))
            np.asarray(file.variants.chromosome)[chosen] = own
        held = replace(held, autosomes=_autosomes_of(set(names.tolist()), held))
        for file in held.files.values():
            file.variants = file.variants.with_letters(held.autosomes)
    return held


def _autosomes_of(written: set[str], held: Held) -> int:
    """No argument states the autosomes of `chromosomes`, so numbers that cannot be a human's are kept."""
    files = {key: Numbered(partial(list, [(0, file.variants)]), file.values) for key, file in held.files.items()}
    if (evident := evident_autosomes(written)) or held.autosomes != HUMAN:
        return evident or held.autosomes
    return max(map(int, letters_for(written, HUMAN))) if any(signs_of_other_species(written, files)) else HUMAN


def marked(annotations: Iterable[Annotation], held: Held, blocks: Sequence[VariantSet]) -> list[Flags]:
    """For each block, [variants, annotations]."""
    parts, columns = [variants_of(block.labels()) for block in blocks], []
    starts = np.cumsum([0, *(chosen.sum() for chosen in held.selected.values())])
    numbers = {
        key: start + chosen.cumsum() - 1 for (key, chosen), start in zip(held.selected.items(), starts, strict=False)
    }
    places = np.concatenate([numbers[key][own] for block in blocks for key, own in block.pieces.items()])
    for given in map(_by_name_if_indexed, annotations):
        if isinstance(given, str | PathLike):
            columns.append(named_in(Path(given).expanduser(), parts, held.autosomes))
        elif (
            values := np.asarray(list(given) if isinstance(given, set | frozenset) else given)
        ).dtype.kind in "UO" or not values.size:
            listed = IdList([map(str, values.ravel())])
            columns.append(np.concatenate([listed.names(part) for part in parts]))
        elif values.shape == (starts[-1],) and np.isin(values, [0, 1]).all():
            columns.append(values[places] == 1)
        else:
            cause = f"each must be a file, IDs as text, or true or false for each of the {starts[-1]:,} variants"
            raise InputError(cause, file="annotations")
    return np.split(np.array(columns, dtype=bool).reshape(-1, len(places)).T, np.cumsum(list(map(len, blocks)))[:-1])


def _by_name_if_indexed(given: Annotation) -> Annotation:
    """Flags in a Series whose index has text are for the variants of those IDs."""
    if not isinstance(given, pd.Series | np.ndarray) or given.ndim != 1:
        return given
    if (series := pd.Series(given).infer_objects()).dtype.kind not in "biuf":
        return given
    is_named = series.index.dtype.kind not in "iu" and series.isin([0, 1]).all()
    return list(map(str, series.index[series == 1])) if is_named else series.to_numpy()


def _of_files(matrix: GenotypeMatrix) -> Held:
    if 0 in matrix.shape:
        raise InputError(f"must be samples by variants, but its shape is {matrix.shape}", file="genotypes")
    paths = [path for path, places in matrix.places.items() if len(places)]
    files = {str(path): matrix.files[path].genotypes for path in paths}
    for file in files.values():
        file.take_letters(matrix.autosomes)
    selected = {str(path): np.isin(np.arange(files[str(path)].n_variants), matrix.places[path]) for path in paths}
    ids, near = None if matrix.samples is None else sample_index(matrix.samples), matrix.files[paths[0]].description
    gone = None if matrix.samples is None else withdrawn(matrix.samples)
    samples = Rows(matrix.shape[0], ids, near.unused_samples, str(paths[0]), gone)
    rows, companions = (
        {str(path): matrix.rows[path] for path in paths},
        {str(path): matrix.files[path].companions for path in paths},
    )
    return Held(files, rows, selected, samples, matrix.autosomes, companions)


def _of_array(genotypes: ArrayLike | pd.DataFrame) -> Held:
    values, index, variants = _unpack(genotypes)
    file, rows = InMemory(values, variants), np.arange(len(values))
    return Held(
        {file.name: file}, {file.name: rows}, {file.name: np.ones(len(variants), dtype=bool)}, Rows(len(values), index)
    )


def _unpack(genotypes: ArrayLike | pd.DataFrame) -> tuple[NDArray[Any], pd.Index | None, Variants]:
    frame = genotypes if isinstance(genotypes, pd.DataFrame) else None
    try:
        if frame is not None and not all(isinstance(kind, np.dtype) for kind in frame.dtypes):
            genotypes = frame.to_numpy(np.float64, na_value=np.nan)
        elif np.ma.isMaskedArray(genotypes):
            genotypes = np.ma.filled(np.ma.asarray(genotypes, np.float64), np.nan)
        values = np.asarray(genotypes)
        values = values if values.dtype.kind in "biuf" else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"must hold only numbers: {error}", file="genotypes") from error
    if values.ndim != 2 or not values.size:
        raise InputError(f"must be samples by variants, but its shape is {values.shape}", file="genotypes")
    if frame is None:
        return values, None, Variants(np.arange(values.shape[1]))
    return values, frame.index, Variants(text_array(list(map(str, frame.columns))))
