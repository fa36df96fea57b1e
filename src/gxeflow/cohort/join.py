"""Join genotype files and tables into one list of samples, with the columns that a study uses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.columns import Column, interpret_column, refuse_numbers_with_units
from gxeflow.cohort.cut_cell import without_cut_cell
from gxeflow.cohort.ids import SampleIds, match_samples
from gxeflow.cohort.tables import Table, TableOptions, load_table, open_table, require_columns
from gxeflow.cohort.unnamed_ids import refuse_row_numbers, with_ids_from_any_column
from gxeflow.cohort.variables import Variable
from gxeflow.cohort.visits import NOT_LONG, LongTable, samples_of_rows
from gxeflow.errors import InputError
from gxeflow.files.text.words import family_column
from gxeflow.threads import in_threads, planning_threads
from gxeflow.wording import counted

if TYPE_CHECKING:
    from gxeflow.genotypes.formats import Description


@dataclass(frozen=True)
class Cohort:
    """The samples common to all genotype files, in the first file's order.

    `rows` gives each one's row in each genotype file, or −1 in one that may lack samples. `in_tables` says
    whether any table has it. The columns of any table in `long` format are there, and not among the `columns`.
    """

    samples: SampleIds | None
    n_samples: int
    n_in_any_file: int
    rows: dict[Path, NDArray[np.int64]]
    in_tables: NDArray[np.bool_]
    columns: dict[str, Column]
    warnings: list[str]
    long: LongTable = NOT_LONG
    long_file: Path | None = None


def join_cohort(
    genotypes: Mapping[Path, "Description"],
    tables: Sequence[Table],
    names: Sequence[str],
    options: TableOptions,
    may_lack: Collection[Path] = (),
) -> Cohort:
    """Match the genotype files and tables by sample, and take the columns in `names`.

    The files in `may_lack` cost the cohort no samples, unless they are all that it has.
    """
    warnings: list[str] = []
    is_named = all(one.samples is not None for one in genotypes.values())
    needed = {path: one for path, one in genotypes.items() if not (is_named and path in may_lack)} or genotypes
    anchor, rows, n_in_any_file = join_genotypes(needed, warnings)
    for path in (path for path in genotypes if path not in needed):
        rows[path] = _rows_in_part(genotypes, anchor, rows[anchor], path, warnings)
    kept, samples, n_rows = rows[anchor], genotypes[anchor].samples, genotypes[anchor].n_samples

    columns: dict[str, Column] = {}
    in_tables = np.zeros(len(kept), dtype=bool)
    known, known_from, long, long_file = samples, anchor, NOT_LONG, None
    for table in tables:
        warnings += table.warnings
        if options.visit_column in table.columns:
            long, long_file = (
                _joined_by_visit(table, samples and samples.take(kept), anchor, options, warnings),
                table.path,
            )
            in_tables[long.visits.samples] = True
            continue
        if known is not None:
            if table.id_name != options.id_column:
                refuse_row_numbers(table, known)
            table = with_ids_from_any_column(table, known, warnings)
        if known is not None and table.samples is not None:
            matched = match_samples(known, known_from, table.samples, table.path, warnings)
            if (matched < 0).any():
                table = without_cut_cell(table, warnings)
                matched[matched >= len(table.rows)] = -1
            _refuse_shared_rows(known, known_from, matched, table)
            table_rows = np.where(matched >= 0, table.rows[matched], -1)[kept]
            if 2 * (count := int((table_rows >= 0).sum())) < len(kept):
                warnings.append(f"{table.path}: has only {count:,} of the {len(kept):,} genotyped samples")
        else:
            if samples is None and (table.samples is not None or family_column(table.file.names) is not None):
                refuse_row_order(genotypes[anchor].unused_samples, anchor)
            table_rows = _rows_in_order(table, n_rows, anchor)[kept]
            if samples is not None or table.samples is not None:
                lacking = table.path if table.samples is None else anchor
                warnings.append(f"{table.path}: matched to {anchor} by row order, as {lacking} has no IDs")
            if table.samples is not None:
                known, known_from = table.samples, table.path
        in_tables |= table_rows >= 0
        own = list(table.columns)
        interpreted = in_threads(partial(_take_column, table, table_rows, options), own, planning_threads())
        for name, (column, notes) in zip(own, interpreted, strict=True):
            columns[name] = column
            warnings += notes
    return Cohort(
        None if samples is None else samples.take(kept),
        len(kept),
        n_in_any_file,
        rows,
        in_tables,
        {name: columns[name] for name in names if name in columns},
        warnings,
        long,
        long_file,
    )


def _joined_by_visit(
    table: Table, samples: SampleIds | None, genotypes: Path, options: TableOptions, warnings: list[str]
) -> LongTable:
    if samples is None or table.samples is None:
        lacking = genotypes if samples is None else "it; `tables.id_column` can name their column"
        raise InputError(f"has a row for each visit, and so needs sample IDs in {lacking}", file=table.path)
    ids, time = table.samples, str(options.visit_column)
    distinct, owners = ids.distinct()
    matched = match_samples(samples, genotypes, distinct, table.path, warnings)
    if 2 * (count := len(np.unique(matched[matched >= 0]))) < len(samples):
        warnings.append(f"{table.path}: has only {count:,} of the {len(samples):,} genotyped samples")
    table = without_cut_cell(table, warnings)
    of_rows, columns = samples_of_rows(matched, owners)[: len(table.rows)], dict[str, Variable]()
    take, names = partial(_take_column, table, np.where(of_rows >= 0, table.rows, -1), options), list(table.columns)
    for name, (column, notes) in zip(names, in_threads(take, names, planning_threads()), strict=True):
        columns[name] = Variable(column.values, column.levels, column.is_ordered)
        warnings += notes
    if count := int((np.isnan(columns[time].values) & (of_rows >= 0)).sum()):
        warnings.append(f"{table.path}: column {time!r} is missing in {counted(count, 'row')}, so those are left out")

    def fault(rows: NDArray[np.int64], cause: str) -> InputError:
        lines = " and ".join(table.place(row) for row in sorted(table.rows[rows]))
        return InputError(
            f"sample {str(ids.iid[rows[0]])!r} {cause}", file=table.path, place=f"column {time!r}, {lines}"
        )

    return LongTable.of(of_rows, columns, time, fault)


def _refuse_shared_rows(known: SampleIds, known_from: Path, rows: NDArray[np.int64], table: Table) -> None:
    """Refuse a row that several samples of one person would share, since that person would count several times."""
    if known.sid is not None and (uses := np.bincount(rows[rows >= 0])).max(initial=0) > 1:
        name = str(known.iid[rows == uses.argmax()][0])
        cause = f"{name!r} has several samples in {known_from}; add a column SID after the IDs, to say which is meant"
        raise InputError(cause, file=table.path, place=table.place(table.rows[uses.argmax()]))


def _take_column(table: Table, rows: NDArray[np.int64], options: TableOptions, name: str) -> tuple[Column, list[str]]:
    """Interpret a column, and return it with its warnings. It leaves the table, so that it is not held twice."""
    warnings: list[str] = []
    column = interpret_column(table, name, rows, options, warnings)
    if not table.columns.pop(name).is_factor:
        refuse_numbers_with_units(name, column)
    return column, warnings


def refuse_row_order(unused_samples: str | None, file: Path | str) -> None:
    if unused_samples:
        cause = "has no sample IDs, and is not matched by row order to files that have them"
        raise InputError(f"{cause}; if {unused_samples} lists its samples, name that as `sample_file`", file=file)


def _rows_in_part(
    genotypes: Mapping[Path, "Description"], anchor: Path, kept: NDArray[np.int64], path: Path, warnings: list[str]
) -> NDArray[np.int64]:
    wanted, offered = genotypes[anchor].samples, genotypes[path].samples
    assert wanted is not None and offered is not None
    rows = match_samples(wanted, anchor, offered, path, warnings)[kept]
    if lacking := int((rows < 0).sum()):
        warnings.append(
            f"{path}: lacks {lacking:,} of the {len(rows):,} samples, so its variants are tested in the rest"
        )
    return rows


def join_genotypes(
    genotypes: Mapping[Path, "Description"], warnings: list[str]
) -> tuple[Path, dict[Path, NDArray[np.int64]], int]:
    """The file that sets the order, the common samples' rows in each file, and how many samples are in any."""
    # Any file without IDs must follow the first that has them.
    anchor = next((path for path in genotypes if genotypes[path].samples is not None), next(iter(genotypes)))
    first = genotypes[anchor]
    in_order = np.arange(first.n_samples)
    rows: dict[Path, NDArray[np.int64]] = {}
    elsewhere: dict[Path, SampleIds] = {}
    for path, description in genotypes.items():
        if first.samples is not None and description.samples is None:
            refuse_row_order(description.unused_samples, path)
        if first.samples is not None and description.samples is not None:
            rows[path] = match_samples(first.samples, anchor, description.samples, path, warnings)
            is_extra = np.ones(description.n_samples, dtype=bool)
            is_extra[rows[path][rows[path] >= 0]] = False
            elsewhere[path] = description.samples.take(np.flatnonzero(is_extra))
        elif description.n_samples == first.n_samples:
            rows[path] = in_order
        else:
            raise _unequal_rows(path, description.n_samples, anchor, first.n_samples)
    unnamed = [path for path in genotypes if genotypes[path].samples is None]
    if unnamed and not all(np.array_equal(order, in_order) for order in rows.values()):
        cause = "has no sample IDs, and the other genotype files differ in their samples or their order"
        raise InputError(cause, file=unnamed[0])

    with_family = all(extra.fid is not None for extra in elsewhere.values())
    extras = {key for extra in elsewhere.values() for key in extra.keys(with_family=with_family)}
    is_common = np.logical_and.reduce([order >= 0 for order in rows.values()])
    n_common, n_in_any_file = int(is_common.sum()), first.n_samples + len(extras)
    if n_common < n_in_any_file:
        smallest = min(genotypes, key=lambda path: (genotypes[path].n_samples, (rows[path] >= 0).sum()))
        cause = (
            f"only {n_common:,} of {n_in_any_file:,} samples are in every genotype file; "
            f"this one has {genotypes[smallest].n_samples:,}"
        )
        if 2 * n_common < n_in_any_file:
            raise InputError(
                f"{cause}. Over half would be lost; if that is meant, cut every file to those samples", file=smallest
            )
        warnings.append(f"{smallest}: {cause}. The other {n_in_any_file - n_common:,} are left out")
    return anchor, {path: order[is_common] for path, order in rows.items()}, n_in_any_file


def load_tables(
    paths: Sequence[Path],
    names: Sequence[str] | Mapping[str, str],
    options: TableOptions,
    derived: Collection[str] = (),
) -> list[Table]:
    """`names` may say which key names each column. The `derived` are those that no table may have."""
    table_files, keys = (
        [open_table(path, options) for path in dict.fromkeys(paths)],
        names if isinstance(names, Mapping) else {},
    )
    for name in (names := list(dict.fromkeys(names))):
        require_columns(table_files, [name], keys.get(name, ""))
    for table_file, name in ((one, name) for one in table_files for name in derived if name in one.names):
        raise InputError(
            f"has a column {name!r} already; give the new one of `derive` another name", file=table_file.path
        )
    require_columns(table_files, [options.id_column] if options.id_column else [], "tables.id_column")
    require_columns(table_files, (name for name in options.categorical if name not in derived), "tables.categorical")
    require_columns(table_files, (name for name in options.numeric if name not in derived), "tables.numeric")
    for name in names:
        holders = [table_file.path for table_file in table_files if name in table_file.names]
        if len(holders) > 1:
            raise InputError(f"the column {name!r} is also in {holders[0]}; rename one", file=holders[1])
    return [
        load_table(table_file, [name for name in names if name in table_file.names], options)
        for table_file in table_files
    ]


def _rows_in_order(table: Table, n_samples: int, genotype_file: Path) -> NDArray[np.int64]:
    if len(table.rows) == n_samples:
        return table.rows
    if table.samples is None and table.rows[-1] < n_samples <= table.n_rows_with_empty:
        return np.arange(n_samples)  # the empty rows are samples with every value missing
    raise _unequal_rows(table.path, len(table.rows), genotype_file, n_samples)


def _unequal_rows(path: Path, n_rows: int, other: Path, n_samples: int) -> InputError:
    return InputError(
        f"has {n_rows:,} rows, but {other} has {n_samples:,} samples. Files without sample IDs are matched "
        "by row order, so the numbers must agree; `tables.id_column` can name a table's ID column",
        file=path,
    )
