"""Traits, exposures and covariates in memory, lined up with the genotyped samples."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gxeflow.errors import InputError
from gxeflow.model.arrays import Flags, Integers
from gxeflow.model.covariates import Variable
from gxeflow.planning.population import Population

Table: TypeAlias = ArrayLike | pd.Series | pd.DataFrame
Ids: TypeAlias = pd.Index | None


def ids_of(index: pd.Index, argument: str) -> Ids:
    """The index as text, or None if it only counts the rows."""
    if index.name is None and index.equals(pd.RangeIndex(len(index))):
        return None
    if isinstance(index, pd.MultiIndex):
        ids: pd.Index = pd.MultiIndex.from_frame(index.to_frame(index=False).astype(str))
    else:
        ids = index.astype(str)
    if not ids.is_unique:
        raise InputError(f"has the sample ID {ids[ids.duplicated()][0]!r} twice", file=argument)
    return ids


def population_of(
    tables: Mapping[str, Table | None], ids: Ids, n_samples: int
) -> tuple[Population, dict[str, list[str]]]:
    """Also gives the names of the columns of each argument in `tables`."""
    columns, sources, names = dict[str, Variable](), dict[str, str](), dict[str, list[str]]()
    listed, first_indexed = np.ones(n_samples, dtype=bool), None
    for argument, table in tables.items():
        frame = pd.DataFrame(index=range(n_samples)) if table is None else _frame(table, argument)
        own_ids, names[argument] = ids_of(frame.index, argument), list(map(str, frame.columns))
        rows = _rows(own_ids, len(frame), ids, n_samples, argument)
        listed &= rows >= 0
        if ids is None and own_ids is not None:
            first, expected = first_indexed = first_indexed or (argument, own_ids)
            if not own_ids.equals(expected):
                cause = f"has another index than {first}, and the genotypes have no IDs by which to line them up"
                raise InputError(cause, file=argument)
        for name, (_, column) in zip(names[argument], frame.items(), strict=True):
            variable = _variable(column, rows, argument)
            if name in columns and not np.array_equal(columns[name].values, variable.values, equal_nan=True):
                raise InputError(
                    f"differs from the column of that name in {sources[name]}", file=argument, place=_place(name)
                )
            columns[name], sources[name] = variable, argument
    return Population("arrays", None, n_samples, {"not in the tables": listed}, columns, sources), names


def _frame(table: Table, argument: str) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    noun = argument.removesuffix("s")
    if isinstance(table, pd.Series):
        return table.to_frame(noun if table.name is None else table.name)
    if isinstance(table, pd.Categorical):
        return pd.DataFrame({noun: table})
    values = table if np.ma.isMaskedArray(table) else np.asarray(table)
    if np.ndim(values) not in (1, 2):
        raise InputError(f"must be a vector, or samples by columns, but its shape is {np.shape(values)}", file=argument)
    frame = pd.DataFrame(values)
    return frame.set_axis([noun] if np.ndim(values) == 1 else [f"{noun}{j + 1}" for j in range(frame.shape[1])], axis=1)


def _rows(own_ids: Ids, n_rows: int, ids: Ids, n_samples: int, argument: str) -> Integers:
    """The table's row for each genotyped sample, or −1."""
    if own_ids is None or ids is None:
        if n_rows != n_samples:
            raise InputError(f"has {n_rows:,} rows, and the genotypes have {n_samples:,} samples", file=argument)
        for name, index in ((argument, own_ids), ("genotypes", ids)):
            if index is not None and index.name is None and set(index) == set(map(str, range(n_samples))):
                cause = "is indexed by row numbers in another order; use `sort_index()`, or `to_numpy()` to keep it"
                raise InputError(cause, file=name)
        return np.arange(n_samples)
    if own_ids.nlevels > ids.nlevels:
        own_ids = ids_of(own_ids.get_level_values(-1), argument)
    assert own_ids is not None
    rows = np.asarray(own_ids.get_indexer(ids)) if own_ids.nlevels == ids.nlevels else np.full(n_samples, -1)
    if (rows < 0).all():
        cause = f"shares no sample ID with the genotypes: its first is {own_ids[0]!r}, and theirs is {ids[0]!r}"
        raise InputError(cause, file=argument)
    return rows


def _variable(column: pd.Series, rows: Integers, argument: str) -> Variable:
    """Text and pandas categories are categorical. Their levels are sorted, as those of a file are."""
    place, levels = _place(str(column.name)), None
    if column.dtype.kind in "mMc":
        raise InputError(f"must hold numbers or text, not {column.dtype}", file=argument, place=place)
    known: Flags = column.notna().to_numpy()
    numbers = pd.to_numeric(column.astype(object) if column.dtype.kind == "O" else column, errors="coerce")
    values = numbers.to_numpy(np.float64, na_value=np.nan)
    words = known & np.isnan(values)
    if isinstance(column.dtype, pd.CategoricalDtype) or (words == known).all():
        found, codes = np.unique(column[known].astype(str).to_numpy(str), return_inverse=True)
        values, levels = np.full(len(column), np.nan), found.tolist()
        values[known] = codes
    elif (faulty := words | np.isinf(values)).any():
        cause = f"has {column[faulty].astype(object).iloc[0]!r} among numbers; a missing value must be NaN"
        raise InputError(cause, file=argument, place=place)
    return Variable(np.where(rows >= 0, values[rows], np.nan), levels)


def _place(name: str) -> str:
    return f"column {name!r}"
