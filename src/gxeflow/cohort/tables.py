"""Tables of traits, exposures and covariates: their sample IDs and chosen columns, whatever the format.

`open_table` reads a header, `load_table` the IDs and the cells, and `interpret_column` says what the cells mean.
"""

import difflib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.columns import interpret_column
from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.errors import InputError
from gxeflow.files.opening import format_suffix
from gxeflow.files.text.lines import MOST_ROWS, Dialect
from gxeflow.files.text.words import are_row_numbers, family_column, id_columns, is_summary, resemble_row_numbers

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

ROW_NAMES = "row.names"
LONG_FORMAT = "; if a sample has a row for each visit, name the column of their times as `tables.visit_column`"

_R_SUFFIXES = (".rdata", ".rda", ".rds")
FRAME_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".feather", ".arrow"), "Feather"),
    ".dta": "Stata",
    **dict.fromkeys((".sav", ".zsav", ".por"), "SPSS"),
    **dict.fromkeys((".sas7bdat", ".xpt"), "SAS"),
}


@dataclass(frozen=True)
class TableOptions:
    """Settles what a table leaves ambiguous. None means: work it out from the file.

    `missing` adds to the usual codes; when given, even empty, -9 is missing only if it is listed.
    `reference` has columns of categories, each with the level that comes first. `numeric` has those whose numbers
    are quantities, though they have labels or look like codes. In a table that has the `visit_column`, IDs may repeat.
    """

    id_column: str | None = None
    missing: tuple[str, ...] | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    categorical: tuple[str, ...] = ()
    sheet: str | None = None
    reference: Mapping[str, str] = field(default_factory=dict, hash=False)
    numeric: tuple[str, ...] = ()
    visit_column: str | None = None

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.encoding, self.sheet, self.decimal, most_lines=MOST_ROWS)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"must be '.' or ',', not {self.decimal!r}", place="tables.decimal")
        # YAML gives lists, and gives -9 as a number.
        if self.missing is not None:
            object.__setattr__(self, "missing", tuple(map(str, self.missing)))
        object.__setattr__(self, "categorical", tuple(map(str, self.categorical)))
        object.__setattr__(self, "numeric", tuple(map(str, self.numeric)))


@dataclass(frozen=True)
class RawColumn:
    """Cells not yet judged: each is a number, an index into `labels`, or missing (NaN and -1).

    A factor `is_ordered` if the file gives its labels an order. `value_labels` are what the file calls some numbers.
    """

    numbers: NDArray[np.float64]
    codes: NDArray[np.int32] | None = None
    labels: Sequence[str] = ()
    is_factor: bool = False
    is_ordered: bool = False
    value_labels: Mapping[float, str] = field(default_factory=dict)

    @classmethod
    def of_texts(cls, texts: Sequence[str], *, is_factor: bool = False) -> "RawColumn":
        code_of = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        codes = np.fromiter(map(code_of.__getitem__, texts), np.int32, len(texts))
        return cls(np.full(len(texts), np.nan), codes, list(code_of), is_factor)


@dataclass(frozen=True)
class RawColumns:
    """The columns that were read from a table. `lines` is None for a file that has rows but no lines."""

    columns: dict[int, RawColumn]
    texts: dict[int, list[str]]
    is_empty: NDArray[np.bool_]
    lines: NDArray[np.int64] | None = None
    decimal: str = "."


@dataclass(frozen=True)
class TableFile:
    """A table whose header has been read.

    `read(columns, as_text)` parses the first and keeps the second verbatim. `row_names` is a column
    that the file gives as labels of its rows; `unreadable` are those that hold neither numbers nor text.
    """

    path: Path
    names: list[str]
    read: Callable[[Sequence[int], Sequence[int]], RawColumns]
    row_names: int | None = None
    unreadable: Collection[int] = ()


@dataclass(frozen=True)
class Table:
    """A table whose chosen columns have been read.

    `rows` are the rows that are not empty, and `samples` has one ID for each, from the column `id_name`.
    """

    file: TableFile
    columns: dict[str, RawColumn]
    rows: NDArray[np.int64]
    n_rows_with_empty: int
    samples: SampleIds | None
    lines: NDArray[np.int64] | None
    decimal: str
    warnings: list[str]
    id_name: str | None = None

    @property
    def path(self) -> Path:
        return self.file.path

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"


_DEFAULTS = TableOptions()


def read_table(
    path: str | PathLike[str], *, options: TableOptions = _DEFAULTS, columns: Sequence[str] | None = None
) -> "pd.DataFrame":
    """Read a table as a data frame, indexed by sample ID where it has one: by FID and IID if IIDs repeat.

    Numbers are float64 and text is categorical. With `columns`, no others are read or judged.
    """
    import pandas as pd

    table_file = open_table(Path(path), options)
    require_columns([table_file], columns or ())
    require_columns([table_file], [options.id_column] if options.id_column else [], "tables.id_column")
    columns = data_columns(table_file, options) if columns is None else columns
    table = load_table(table_file, columns, options)
    # In a file of one column, a blank line is a missing value.
    rows = np.arange(table.rows[-1] + 1) if len(table_file.names) == 1 and table.samples is None else table.rows
    data: dict[str, Any] = {}
    warnings = list(table.warnings)
    for name in columns:
        column = interpret_column(table, name, rows, options, warnings)
        data[name] = column.values
        if column.levels is not None:
            codes = np.nan_to_num(column.values, nan=-1).astype(np.int64)
            data[name] = pd.Categorical.from_codes(codes, pd.Index(column.levels))
    for warning in warnings:
        log.warning(warning)
    if table.samples is None:
        return pd.DataFrame(data, index=pd.RangeIndex(len(rows)))
    iid = table.samples.iid.tolist()
    if table.id_name == ROW_NAMES != options.id_column and resemble_row_numbers(iid):
        if not all(map(str.isdecimal, iid)):
            raise InputError("most row names may be row numbers; set `tables.id_column`", file=table.path)
        return pd.DataFrame(data, index=pd.Index(map(int, iid)))  # with no name, it is not taken for IDs
    return pd.DataFrame(data, index=sample_index(table.samples))


def sample_index(samples: SampleIds) -> "pd.Index":
    """A pandas index of the samples: by IID, or by FID and IID if IIDs repeat."""
    import pandas as pd

    index = pd.Index(samples.iid, name="IID")
    if index.is_unique or (samples.sid is None and index.nunique() == len(set(samples.keys()))):
        return index
    return pd.MultiIndex.from_arrays([pd.Index(np.asarray(samples.fid), name="FID"), index])


def is_frame(path: Path) -> bool:
    return format_suffix(path) in FRAME_FORMATS


def open_table(path: Path, options: TableOptions) -> TableFile:
    # Imported here, as most jobs need this module's classes but read no table.
    if is_frame(path):
        from gxeflow.cohort.frames import open_frame

        return open_frame(path, options)
    from gxeflow.cohort.table_formats import open_r_table, open_text_table

    return (open_r_table if format_suffix(path) in _R_SUFFIXES else open_text_table)(path, options)


def find_id_columns(table_file: TableFile, options: TableOptions) -> tuple[int | None, int | None]:
    """The columns of IID and FID. Row names serve where no column is named as an ID."""
    found = [table_file.names.index(options.id_column)] if options.id_column in table_file.names else []
    found = found or (id_columns(table_file.names) if len(table_file.names) > 1 else [])
    if len(found) > 1:
        listed = " and ".join(repr(table_file.names[column]) for column in found)
        raise InputError(f"{listed} could each be the sample ID; set `tables.id_column`", file=table_file.path)
    if not found:
        return table_file.row_names, None
    family = family_column(table_file.names)
    return found[0], None if family == found[0] else family


def data_columns(table_file: TableFile, options: TableOptions) -> list[str]:
    labels = {*find_id_columns(table_file, options), table_file.row_names}
    return [name for column, name in enumerate(table_file.names) if name and column not in labels]


def require_columns(table_files: Sequence[TableFile], names: Iterable[str], key: str = "") -> None:
    """Refuse a name that no table has, suggesting the nearest."""
    known = {name: table_file.path for table_file in table_files for name in table_file.names if name}
    for name in names:
        if name in known:
            continue
        folded = {other.casefold(): other for other in known}
        nearest = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, n=1)]
        listed = ", ".join(map(repr, list(known)[:12])) + (", …" if len(known) > 12 else "")
        advice = f"did you mean {nearest[0]!r}?" if nearest else f"the columns are {listed}"
        file = known[nearest[0]] if nearest else ", ".join(str(table_file.path) for table_file in table_files)
        raise InputError(f"no column is named {name!r}{key and f' (`{key}`)'}; {advice}", file=file)


def load_table(table_file: TableFile, names: Sequence[str], options: TableOptions) -> Table:
    """Read the IDs and the columns `names`, and nothing else."""
    uses, position = Counter(table_file.names), {name: column for column, name in enumerate(table_file.names)}
    for name in names:
        if uses[name] > 1:
            raise InputError(f"{uses[name]} columns are named {name!r}", file=table_file.path)
    column_of = {name: position[name] for name in names}
    iid, fid = find_id_columns(table_file, options)
    is_named = iid is not None and (iid != table_file.row_names or table_file.names[iid] == options.id_column)
    sid = position.get("SID") if iid is not None and position.get("SID") == iid + 1 else None
    factors = [column for name, column in column_of.items() if name in options.categorical]
    as_text = {column for column in (iid, fid, sid, *factors) if column is not None}
    raw = table_file.read([column for column in column_of.values() if column not in factors], sorted(as_text))
    rows, warnings = np.flatnonzero(~raw.is_empty), []
    if len(rows) > 1 and raw.lines is not None and iid is not None and is_summary(last := raw.texts[iid][rows[-1]]):
        warnings.append(f"{table_file.path}: line {raw.lines[rows[-1]]}: {last!r} is taken for a summary, not a sample")
        rows = rows[:-1]
    if not len(rows):
        raise InputError("has no rows", file=table_file.path)

    def texts(column: int) -> list[str]:
        return list(map(raw.texts[column].__getitem__, rows.tolist()))

    samples = None
    if iid is not None and (is_named or not are_row_numbers(texts(iid))):
        lines = None if raw.lines is None else raw.lines[rows]
        families, sources = (None if column is None else texts(column) for column in (fid, sid))
        may_repeat = options.visit_column in table_file.names
        samples = checked_ids(
            texts(iid),
            families,
            file=table_file.path,
            lines=lines,
            sid=sources,
            may_repeat=may_repeat,
            advice=LONG_FORMAT,
        )
    columns = {
        name: RawColumn.of_texts(raw.texts[column], is_factor=True) if column in factors else raw.columns[column]
        for name, column in column_of.items()
    }
    id_name = None if iid is None or samples is None else table_file.names[iid]
    return Table(table_file, columns, rows, len(raw.is_empty), samples, raw.lines, raw.decimal, warnings, id_name)
