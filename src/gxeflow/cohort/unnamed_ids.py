"""Finding the genotypes' IDs in a table's columns by their values, where the columns' names do not tell."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gxeflow.arrays import spans
from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.cohort.tables import Table
from gxeflow.errors import InputError
from gxeflow.files.text.words import are_row_numbers, family_column, to_number

CELLS_AT_ONCE = 1 << 25
SOME, MOST = 0.1, 0.5  # shares of the samples


def with_ids_from_any_column(table: Table, known: SampleIds, warnings: list[str]) -> Table:
    """A table that has none of the known IDs, with the one column that holds them as its IDs.

    Raises:
        InputError: Some column seems to hold them and contradicts the order of the rows, but not beyond doubt.
    """
    if table.samples is not None and (table.samples is known or _overlap(table.samples, known)):
        return table
    iid = known.iid.tolist()
    spellings = [iid]
    if known.fid is not None:
        spellings += [known.fid.tolist(), (known.fid + "_" + known.iid).tolist()]
    holders = dict(_holders(table, {name for spelling in spellings for name in spelling}, len(known)))
    contrary = {column: cells for column, cells in holders.items() if cells not in spellings}
    if not contrary and (table.samples is None or not holders):
        return table
    column, cells = next(iter((contrary or holders).items()))
    name = table.file.names[column]
    is_plain = all(own == cells for own in holders.values()) and name not in table.columns
    # Any ranking of the rows would hold IDs that are 1, 2, 3, …
    is_plain &= column == family_column(table.file.names) or not are_row_numbers(
        sorted(iid, key=lambda one: (len(one), one))
    )
    if table.samples is None and is_plain and len(set(iid).intersection(cells)) > MOST * min(len(cells), len(iid)):
        warnings.append(
            f"{table.path}: has no column with a usual name for IDs, so {name!r}, which holds them, is used"
        )
        lines = None if table.lines is None else table.lines[table.rows]
        return replace(table, samples=checked_ids(cells, None, file=table.path, lines=lines))
    lack = "has no column with a usual name for sample IDs" if table.samples is None else "no sample ID in common"
    raise InputError(
        f"{lack}, but {name!r} seems to hold them; set `tables.id_column` to {name!r} if it has the genotypes' IIDs"
        + ", or remove that column to match by row order" * (table.samples is None),
        file=table.path,
    )


def _overlap(samples: SampleIds, known: SampleIds) -> bool:
    return samples.iid[0] in known.iid or not set(known.iid.tolist()).isdisjoint(samples.iid.tolist())


def _holders(table: Table, names: set[str], n_known: int) -> Iterator[tuple[int, list[str]]]:
    """The columns whose cells are nearly all distinct, and among which are some of the names, however spelt."""
    file, fewest = table.file, max(2, SOME * min(len(table.rows), n_known))
    numbers = np.array([number for name in names if (number := to_number(name)) is not None])
    own = set() if table.samples is None else set(table.samples.iid.tolist())
    readable = [column for column in range(len(file.names)) if column not in file.unreadable]
    for run in spans(len(readable), max(1, CELLS_AT_ONCE // len(table.rows))):
        for column, raw in file.read(readable[run], []).columns.items():
            values = np.r_[raw.numbers, np.array([to_number(label) for label in raw.labels[: 2 * n_known]], float)]
            if len(names.intersection(raw.labels)) + np.isin(np.unique(values), numbers).sum() >= fewest:
                cells = list(map(file.read([], [column]).texts[column].__getitem__, table.rows.tolist()))
                if len(set(cells)) > 0.9 * sum(map(bool, cells)) and set(cells) != own:
                    yield column, cells
