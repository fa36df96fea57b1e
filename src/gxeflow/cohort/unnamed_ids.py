"""Finding the genotypes' IDs in a table's columns by their values, where the names do not tell or may mislead."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from gxeflow.arrays import spans
from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.cohort.tables import ROW_NAMES, Table
from gxeflow.errors import InputError
from gxeflow.files.text.words import (
    are_row_numbers,
    as_whole_numbers,
    family_column,
    may_name_row_numbers,
    resemble_row_numbers,
    to_number,
)

CELLS_AT_ONCE = 1 << 25
SOME, MOST = 0.1, 0.5  # shares of the samples

_NAMES_NO_SAMPLE = re.compile(r"rank|order|pos|sire|^dam|father|mother|parent|spouse|partner|twin", re.IGNORECASE)


def refuse_row_numbers(table: Table, known: SampleIds) -> None:
    """Refuse a table whose IDs may be only the numbers of its rows, which IDs such as 1, 2, 3 would match by chance."""
    if table.samples is None or table.id_name is None or not may_name_row_numbers(table.id_name):
        return
    own = table.samples.iid.tolist()
    numbers = as_whole_numbers(own)
    if not numbers or min(numbers) > max(len(known), len(own)) or not _overlap(table.samples, known):
        return
    iid, family = set(known.iid.tolist()), family_column(table.file.names)
    rivals = {
        column: cells
        for column, cells in _columns_with_ids(table, _spellings(known), MOST)
        if column != family and _may_name_samples(table, column)
    }
    if own in rivals.values():
        return
    doubt = f"the numbers in {table.id_name!r} may count the rows and not be sample IDs"
    if rivals:
        raise InputError(f"{doubt}, and {_advice(table, _likeliest(table, rivals, iid))}", file=table.path)
    if own == known.iid.tolist() or not resemble_row_numbers(own, len(known)):
        return
    # IDs match far better than the numbers next to them do, and row numbers do not.
    lower, missed, higher = (
        min(len(own), len(iid)) - len(iid.intersection(str(number + shift) for number in numbers))
        for shift in (-1, 0, 1)
    )
    if (
        min(lower, higher) <= 2 * missed + 2
        if table.id_name == ROW_NAMES
        else "0" in set(own) - iid and higher < missed
    ):
        advice = f"set `tables.id_column` to the column of the genotypes' IIDs, or to {table.id_name!r} if it is that"
        raise InputError(f"{doubt}; {advice}", file=table.path)


def _may_name_samples(table: Table, column: int) -> bool:
    name = table.file.names[column]
    return not (name in table.columns or may_name_row_numbers(name) or _NAMES_NO_SAMPLE.search(name))


def _likeliest(table: Table, holders: Mapping[int, list[str]], iid: set[str]) -> int:
    """The column that is least like row numbers, by its name, its matches and its order."""

    def doubts(column: int) -> tuple[bool, int, bool]:
        cells = holders[column]
        return not _may_name_samples(table, column), -len(iid.intersection(cells)), are_row_numbers(cells)

    return min(holders, key=doubts)


def _advice(table: Table, column: int) -> str:
    name = table.file.names[column]
    return f"{name!r} seems to hold them; set `tables.id_column` to {name!r} if it has the genotypes' IIDs"


def with_ids_from_any_column(table: Table, known: SampleIds, warnings: list[str]) -> Table:
    """Give a table that has none of the known IDs the one column that does hold them as its IDs.

    Raises:
        InputError: Some column seems to hold them and contradicts the order of the rows, but not beyond doubt.
    """
    if table.samples is not None and (table.samples is known or _overlap(table.samples, known)):
        return table
    iid, spellings = known.iid.tolist(), _spellings(known)
    are_counts = are_row_numbers(sorted(iid, key=lambda one: (len(one), one)))  # which any ranking would hold too
    holders = dict(_columns_with_ids(table, spellings, MOST if are_counts else SOME))
    holders = {column: cells for column, cells in holders.items() if table.file.names[column] != table.id_name}
    # Row numbers say nothing beside a column that may name the samples, nor if they count from 0 and the IDs do not.
    # A column that merely counts the rows may have any name, and so cannot outweigh another.
    named = {column: cells for column, cells in holders.items() if not may_name_row_numbers(table.file.names[column])}
    if all(map(are_row_numbers, named.values())):
        named |= {column: cells for column, cells in holders.items() if cells[0] in iid or not are_row_numbers(cells)}
    holders = named
    contrary = {column: cells for column, cells in holders.items() if _loosely(cells) not in spellings}
    if not contrary and (table.samples is None or not holders):
        return table
    column = _likeliest(table, holders, set(iid))
    name, cells = table.file.names[column], holders[column]
    is_plain = all(own == cells for own in holders.values()) and name not in table.columns
    is_plain &= column == family_column(table.file.names) or not are_counts
    if table.samples is None and is_plain and len(set(iid).intersection(cells)) > MOST * min(len(cells), len(iid)):
        warnings.append(
            f"{table.path}: has no column with a usual name for IDs, so {name!r}, which holds them, is used"
        )
        lines = None if table.lines is None else table.lines[table.rows]
        return replace(table, samples=checked_ids(cells, None, file=table.path, lines=lines), id_name=name)
    lack = "has no column with a usual name for sample IDs" if table.samples is None else "no sample ID in common"
    other_way = ", or remove that column to match by row order" if table.samples is None else ""
    if contrary and column not in contrary:
        other_way = f", or to {table.file.names[_likeliest(table, contrary, set(iid))]!r} if that has"
    raise InputError(f"{lack}, but {_advice(table, column)}{other_way}", file=table.path)


def _overlap(samples: SampleIds, known: SampleIds) -> bool:
    return samples.iid[0] in known.iid or not set(known.iid.tolist()).isdisjoint(samples.iid.tolist())


def _loosely(names: Iterable[str]) -> list[str]:
    return [name.casefold().lstrip("0").removesuffix(".0") for name in names]


def _spellings(known: SampleIds) -> list[list[str]]:
    """The ways in which a table might name the samples, or at least their families."""
    found = [known.iid, *(np.char.partition(known.iid, "_")[:, part] for part in (0, 2))]
    found += [] if known.fid is None else [known.fid, known.fid + "_" + known.iid]
    loose = (_loosely(one.tolist()) for one in found)
    return [one for one in loose if len(set(one)) >= max(2, SOME * len(known))]


def _columns_with_ids(table: Table, spellings: list[list[str]], share: float) -> Iterator[tuple[int, list[str]]]:
    """The columns that have that share of some spelling's names, and seldom have one more often than it does."""
    file, counts = table.file, list(map(Counter, spellings))
    names = {name for spelling in counts for name in spelling}
    numbers = np.array([number for name in names if (number := to_number(name)) is not None])
    readable = [column for column in range(len(file.names)) if column not in file.unreadable]
    fewest = max(2, share * min(len(table.rows), *map(len, spellings))) if spellings else np.inf
    for run in spans(len(readable), max(1, CELLS_AT_ONCE // len(table.rows))):
        for column, raw in file.read(readable[run], []).columns.items():
            values = np.r_[raw.numbers, np.array(list(map(to_number, raw.labels)), float)]
            found = len(names.intersection(_loosely(raw.labels))) + np.isin(np.unique(values), numbers).sum()
            if found < max(2, SOME * fewest):
                continue
            cells = list(map(file.read([], [column]).texts[column].__getitem__, table.rows.tolist()))
            has = Counter(_loosely(filter(None, cells)))
            shared = (((has & one).total(), sum(has[name] for name in has.keys() & one.keys())) for one in counts)
            if any(alike >= max(fewest, 0.9 * named) for alike, named in shared):
                yield column, cells
