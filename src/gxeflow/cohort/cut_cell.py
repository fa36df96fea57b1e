"""The last cell of a text table that was cut short, as by a full disk or a broken download."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from gxeflow.cohort.tables import Table
from gxeflow.files.text.lines import ends_within_a_line

RARE_FORM = 0.05  # a share of the column's other cells


def without_cut_cell(table: Table, warnings: list[str]) -> Table:
    """Make the last cell missing, if no line end follows it and it looks like the start of a longer one.

    If that cell is an ID, its row goes.
    """
    name, last = table.file.names[-1], table.n_rows_with_empty - 1
    is_used = name == table.id_name or name in table.columns
    if table.lines is None or table.rows[-1] != last or not is_used or not ends_within_a_line(table.path):
        return table
    column = len(table.file.names) - 1
    *others, cell = table.file.read([], [column]).texts[column]
    if not _looks_cut(cell, others):
        return table
    place = f"{table.path}: column {name!r}, {table.place(last)}"
    warnings.append(f"{place}: {cell!r} is read as missing, since the file seems to be cut short inside it")
    if name == table.id_name and table.samples is not None:
        return replace(table, rows=table.rows[:-1], samples=table.samples.take(np.arange(len(table.rows) - 1)))
    raw = table.columns[name]
    codes = None if raw.codes is None else np.append(raw.codes[:last], np.int32(-1))
    cut = replace(raw, numbers=np.append(raw.numbers[:last], np.nan), codes=codes)
    return replace(table, columns=table.columns | {name: cut})


def _looks_cut(cell: str, others: list[str]) -> bool:
    """Whether few cells have this one's form, in which all digits are alike, and more have a longer one."""
    own, *rest = (re.sub(r"\d", "0", text.lstrip("+-")) for text in (cell, *others))
    forms = Counter(filter(None, rest))
    n_longer = sum(count for form, count in forms.items() if form.startswith(own) and form != own)
    return bool(cell) and forms[own] < RARE_FORM * n_longer
