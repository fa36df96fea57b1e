"""Traits, exposures and covariates in memory, as the columns of a population."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gxeflow.api.alignment import Rows, line_up
from gxeflow.errors import InputError
from gxeflow.io.tables.column import ordered_levels, suspect_codes
from gxeflow.model.arrays import Flags, Integers
from gxeflow.model.covariates import Variable
from gxeflow.planning.population import Population

Table: TypeAlias = ArrayLike | pd.Series | pd.DataFrame


def population_of(
    tables: Mapping[str, Table | None], samples: Rows, warnings: list[str]
) -> tuple[Population, dict[str, list[str]]]:
    """Also gives the names of the columns of each argument in `tables`."""
    frames = {argument: _frame(table, argument) for argument, table in tables.items() if table is not None}
    indexed = {argument for argument in frames if isinstance(tables[argument], pd.Series | pd.DataFrame)}
    labels = {name: Rows(len(frame), frame.index if name in indexed else None) for name, frame in frames.items()}
    rows, columns, sources = line_up(samples, labels, warnings), dict[str, Variable](), dict[str, str]()
    for argument, frame in frames.items():
        for label, column in frame.items():
            name, variable = str(label), _variable(column, rows[argument], argument)
            if name in columns and not np.array_equal(columns[name].values, variable.values, equal_nan=True):
                cause = f"differs from the column of that name in {sources[name]}"
                raise InputError(cause, file=argument, place=f"column {name!r}")
            columns[name], sources[name] = variable, argument
            warnings += [
                f"{argument}: column {name!r}: {code} lies far from the other values; if it means missing, make it NaN"
                for code in suspect_codes(variable.values)
            ]
    listed = {"not in the tables": np.logical_and.reduce([places >= 0 for places in rows.values()])}
    names = {argument: list(map(str, frame.columns)) for argument, frame in frames.items()}
    return Population("arrays", None, samples.count, listed, columns, sources), names


def _frame(table: Table, argument: str) -> pd.DataFrame:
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


def _variable(column: pd.Series, rows: Integers, argument: str) -> Variable:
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
    return Variable(np.where(rows >= 0, values[rows], np.nan), levels)
