"""Tables of samples, judged as a study would judge them, and other delimited text, such as results."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gxeflow.cohort.tables import Column, TableOptions
from gxeflow.cohort.tables.column import judge_column
from gxeflow.cohort.tables.table import data_columns, load_table, open_source
from gxeflow.errors import GxeflowError, InputError
from gxeflow.files.id_columns import id_columns, plain_name
from gxeflow.files.text.cells import count_rows
from gxeflow.files.text.layout import Layout, sniff
from gxeflow.files.text.words import is_missing, is_number, is_word, to_number
from gxeflow.files.text.workbook import is_workbook
from gxeflow.genotypes.formats import open_source as open_genotypes
from gxeflow.inspection import genotypes
from gxeflow.inspection.facts import Fact, brief, capped, examples
from gxeflow.wording import counted

MOST_JUDGED = 200  # columns, as each takes memory
_SEARCHED_FOR_TEXT, _MOST_ID_COLUMNS = 40, 2
_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", " ": "blanks"}


def inspect_text(path: Path, options: TableOptions, values: bool) -> Iterator[Fact]:
    layout = sniff(path, separator=options.separator, dialect=options.dialect)
    form = f"text with {_SEPARATORS.get(layout.separator, repr(layout.separator))}" if layout.width > 1 else "text"
    form = "an Excel workbook" if is_workbook(path) else form
    if _holds_genotypes(layout):
        yield from genotypes.inspect(open_genotypes(path), values)
    elif _lists_samples(layout, options):
        yield from inspect(path, options, form)
    else:
        yield from _other_rows(layout, form)


def inspect(path: Path, options: TableOptions, form: str) -> Iterator[Fact]:
    source = open_source(path, options)
    names = data_columns(source, options)
    table = load_table(source, names[:MOST_JUDGED], options)
    yield "Kind", f"table, in {form}"
    yield "Shape", f"{counted(len(table.rows), 'row')} × {counted(len(names), 'column')}"
    yield genotypes.sample_fact(table.samples)
    yield "Columns", f"the first {MOST_JUDGED}" * (len(names) > MOST_JUDGED)
    warnings = list(table.warnings)
    faults: list[str] = []
    for name in table.columns:
        try:
            yield f"  {brief(name)}", _column(judge_column(table, name, table.rows, options, warnings))
        except InputError as fault:
            faults.append(str(fault))
            yield f"  {brief(name)}", "cannot be used"
    yield from (("Note", warning.removeprefix(f"{path}: ")) for warning in warnings)
    if faults:
        raise GxeflowError("\n".join(faults))


def _column(column: Column) -> str:
    present = column.values[~np.isnan(column.values)]
    missing = f"{len(column.values) - len(present):,} missing"
    if column.levels is not None:
        return f"text, {counted(len(column.levels), 'level')} ({examples(column.levels)}), {missing}"
    return f"numbers from {present.min():.6g} to {present.max():.6g}, {missing}" if len(present) else missing


def _holds_genotypes(layout: Layout) -> bool:
    if layout.header is None or layout.header[2:4] == ["PAT", "MAT"]:
        return layout.header is not None or layout.width > genotypes.JUDGED_COLUMNS.start
    text_columns = [column for column in range(layout.width)[:_SEARCHED_FOR_TEXT] if _is_text(layout.sampled(column))]
    if len(text_columns) > _MOST_ID_COLUMNS:  # results, whose estimates and p-values also lie between 0 and 2
        return False
    columns = (layout.sampled(column) for column in range(layout.width)[genotypes.JUDGED_COLUMNS])
    numbers = [[to_number(cell.replace(",", ".")) for cell in cells if not is_missing(cell)] for cells in columns]
    return genotypes.resemble_variants([np.array(column, dtype=float) for column in numbers])


def _is_text(cells: list[str]) -> bool:
    return 2 * sum(map(is_word, cells)) > len(cells)


def _lists_samples(layout: Layout, options: TableOptions) -> bool:
    """Results and lists of variants have an `id` too, and a kinship table has two."""
    names = layout.header or []
    if options.id_column in names or layout.width == 1:
        return True
    if {"chromosome", "chrom", "chr", "kinship"}.intersection(map(plain_name, names)):
        return False
    if not layout.sample and names[-1:] == ["cluster"]:  # the result of a study without ancestry
        return False
    return bool(names) and (bool(id_columns(names)) or not names[0])


def _other_rows(layout: Layout, form: str) -> Iterator[Fact]:
    n_rows = count_rows(layout)
    yield "Kind", f"table, in {form}"
    yield "Shape", f"{counted(n_rows, 'row')} × {counted(layout.width, 'column')}"
    yield "Columns", f"judged by the first {len(layout.sample)} rows" * (len(layout.sample) < n_rows)
    names = layout.header or [str(column + 1) for column in range(layout.width)]
    facts = ((f"  {brief(name)}", _sampled_type(layout.sampled(column))) for column, name in enumerate(names))
    yield from capped(facts, layout.width)


def _sampled_type(cells: list[str]) -> str:
    present = dict.fromkeys(cell for cell in cells if not is_missing(cell))
    return f"{'numbers' if all(map(is_number, present)) else 'text'}: {examples(present)}" if present else "no values"
