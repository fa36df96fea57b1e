"""A table's sample IDs and chosen columns, whatever its format."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.cohort.tables.options import TableOptions
from gxeflow.cohort.tables.source import RawColumn, TableSource
from gxeflow.errors import InputError
from gxeflow.files.id_columns import are_row_numbers, family_column, id_columns, is_summary
from gxeflow.files.opening import format_suffix

# A format is a module with `open_source(path, options) -> TableSource`. Other suffixes are text.
FORMATS = {".rdata": "rdata", ".rda": "rdata", ".rds": "rdata"}


@dataclass(frozen=True)
class Table:
    """`rows` are those of the columns that are not empty, and `samples` has one ID for each.

    `possible_ids` are, for a table without IDs, the columns that might hold them under another name.
    """

    path: Path
    columns: dict[str, RawColumn]
    rows: NDArray[np.int64]
    n_rows_with_empty: int
    samples: SampleIds | None
    possible_ids: dict[str, list[str]]
    lines: NDArray[np.int64] | None
    decimal: str
    warnings: list[str]

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"


def open_source(path: Path, options: TableOptions) -> TableSource:
    module = FORMATS.get(format_suffix(path), "text")
    source: TableSource = import_module(f"{__package__}.{module}").open_source(path, options)
    return source


def find_id_columns(source: TableSource, options: TableOptions) -> tuple[int | None, int | None]:
    """The columns of IID and FID. Row names serve where no column is named as an ID."""
    found = [source.names.index(options.id_column)] if options.id_column in source.names else []
    found = found or (id_columns(source.names) if len(source.names) > 1 else [])
    if len(found) > 1:
        listed = " and ".join(repr(source.names[column]) for column in found)
        raise InputError(f"{listed} could each be the sample ID; set `tables.id_column`", file=source.path)
    if not found:
        return source.row_names, None
    family = family_column(source.names)
    return found[0], None if family == found[0] else family


def data_columns(source: TableSource, options: TableOptions) -> list[str]:
    labels = {*find_id_columns(source, options), source.row_names}
    return [name for column, name in enumerate(source.names) if name and column not in labels]


def require_columns(sources: Sequence[TableSource], names: Iterable[str], key: str = "") -> None:
    """Refuse a name that no table has, suggesting the nearest."""
    known = {name: source.path for source in sources for name in source.names if name}
    for name in names:
        if name in known:
            continue
        folded = {other.casefold(): other for other in known}
        nearest = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, n=1)]
        listed = ", ".join(map(repr, list(known)[:12])) + (", …" if len(known) > 12 else "")
        advice = f"did you mean {nearest[0]!r}?" if nearest else f"the columns are {listed}"
        file = known[nearest[0]] if nearest else ", ".join(str(source.path) for source in sources)
        raise InputError(f"no column is named {name!r}{key and f' (`{key}`)'}; {advice}", file=file)


def load_table(source: TableSource, names: Sequence[str], options: TableOptions) -> Table:
    """Read the IDs and the columns `names`, and nothing else."""
    uses, position = Counter(source.names), {name: column for column, name in enumerate(source.names)}
    for name in names:
        if uses[name] > 1:
            raise InputError(f"{uses[name]} columns are named {name!r}", file=source.path)
    column_of = {name: position[name] for name in names}
    iid, fid = find_id_columns(source, options)
    is_named = iid is not None and (iid != source.row_names or source.names[iid] == options.id_column)
    possible = [] if is_named else [column for column in source.distinct if source.names[column] not in names]
    factors = [column for name, column in column_of.items() if name in options.categorical]
    as_text = {column for column in (iid, fid, *possible, *factors) if column is not None}
    raw = source.read([column for column in column_of.values() if column not in factors], sorted(as_text))
    rows, warnings = np.flatnonzero(~raw.is_empty), []
    if len(rows) > 1 and raw.lines is not None and iid is not None and is_summary(last := raw.texts[iid][rows[-1]]):
        warnings.append(f"{source.path}: line {raw.lines[rows[-1]]}: {last!r} is taken for a summary, not a sample")
        rows = rows[:-1]
    if not len(rows):
        raise InputError("has no rows", file=source.path)

    def texts(column: int) -> list[str]:
        return list(map(raw.texts[column].__getitem__, rows.tolist()))

    samples = None
    if iid is not None and (is_named or not are_row_numbers(texts(iid))):
        lines = None if raw.lines is None else raw.lines[rows]
        samples = checked_ids(texts(iid), None if fid is None else texts(fid), file=source.path, lines=lines)
    columns = {
        name: RawColumn.of_texts(raw.texts[column], is_factor=True) if column in factors else raw.columns[column]
        for name, column in column_of.items()
    }
    possible_ids = {source.names[column]: texts(column) for column in possible if samples is None}
    return Table(source.path, columns, rows, len(raw.is_empty), samples, possible_ids, raw.lines, raw.decimal, warnings)
