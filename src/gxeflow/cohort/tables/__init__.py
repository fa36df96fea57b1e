"""Tables of traits, exposures and covariates."""

import logging
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.tables.column import Column, judge_column
from gxeflow.cohort.tables.options import TableOptions
from gxeflow.cohort.tables.table import data_columns, load_table, open_source, require_columns

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Column", "TableOptions", "read_table"]

log = logging.getLogger(__name__)

_DEFAULTS = TableOptions()


def read_table(
    path: str | PathLike[str], *, options: TableOptions = _DEFAULTS, columns: Sequence[str] | None = None
) -> "pd.DataFrame":
    """The table, indexed by sample ID where it has one: by FID and IID if IIDs repeat.

    Numbers are float64 and text is categorical. With `columns`, no others are read or judged.
    """
    import pandas as pd

    source = open_source(Path(path), options)
    require_columns([source], columns or ())
    require_columns([source], [options.id_column] if options.id_column else [], "tables.id_column")
    columns = data_columns(source, options) if columns is None else columns
    table = load_table(source, columns, options)
    # In a file of one column, a blank line is a missing value.
    rows = np.arange(table.rows[-1] + 1) if len(source.names) == 1 and table.samples is None else table.rows
    data: dict[str, Any] = {}
    warnings = list(table.warnings)
    for name in columns:
        column = judge_column(table, name, rows, options, warnings)
        data[name] = column.values
        if column.levels is not None:
            codes = np.nan_to_num(column.values, nan=-1).astype(np.int64)
            data[name] = pd.Categorical.from_codes(codes, pd.Index(column.levels))
    for warning in warnings:
        log.warning(warning)
    if table.samples is None:
        return pd.DataFrame(data, index=pd.RangeIndex(len(rows)))
    return pd.DataFrame(data, index=sample_index(table.samples))


def sample_index(samples: SampleIds) -> "pd.Index":
    """By IID, or by FID and IID if IIDs repeat."""
    import pandas as pd

    index = pd.Index(samples.iid, name="IID")
    if index.is_unique:
        return index
    return pd.MultiIndex.from_arrays([pd.Index(np.asarray(samples.fid), name="FID"), index])
