"""Tell the ID and pedigree columns of a genotype table from its variants."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.errors import InputError
from gxeflow.files.matrix import Runs
from gxeflow.files.text.cells import read_cells, row_runs
from gxeflow.files.text.layout import Layout, detect_layout
from gxeflow.files.text.words import are_row_numbers, family_column, id_columns, is_summary, is_word, plain_name
from gxeflow.genotypes.formats.source import Description, Source
from gxeflow.genotypes.variants import Variants, generated_ids, text_array
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

_PEDIGREE = {"sid", "pat", "mat", "sex", "phenotype"}
_VARIANT_ROWS = {"chr", "chrom", "chromosome", "pos", "position", "bp", "rsid"}
_EDGE = 8  # IDs stand among the first or last few columns; in the middle, such a name is a variant's


@dataclass(frozen=True)
class NamedColumns:
    """The columns whose names say that they are no variants."""

    iid: int | None
    fid: int | None
    pedigree: frozenset[int]

    @property
    def labels(self) -> set[int]:
        return {column for column in (self.iid, self.fid, *self.pedigree) if column is not None}


def open_source(path: Path, n_samples: int | None) -> Source:
    layout = detect_layout(path)
    if not layout.first_rows:
        raise InputError("has a header but no rows", file=path)
    named = find_named_columns(layout.header or [], path)
    is_variant = np.ones(layout.width, dtype=bool)
    is_variant[list(named.labels)] = False
    if layout.header is not None:
        is_variant &= np.array([bool(name) for name in layout.header])
    unnamed = _unnamed_id_columns(layout, named)
    is_variant[unnamed] = False
    maybe_empty = set(np.flatnonzero(~is_variant).tolist()) - named.labels - set(unnamed)
    maybe_empty = _empty_edges(layout) if layout.header is None else maybe_empty
    count, samples, first_values = _scan_rows(layout, named, unnamed, sorted(maybe_empty))
    is_variant[list(maybe_empty)] = False
    for column, line in first_values.items():
        if layout.header is not None:
            place = f"line {line}, column {column + 1}"
            raise InputError("a value stands in a column without a name", file=path, place=place)
        is_variant[column] = True
    columns = np.flatnonzero(is_variant)

    def variants() -> Variants:
        if layout.header is None:
            return Variants(generated_ids(path, len(columns)))
        return named_variants(list(compress(layout.header, is_variant)), named, path)

    description = Description(count, len(columns), samples)
    source = Source(path, description, variants, lambda: _runs(layout, columns), by_sample=True)
    if layout.header is None and (empty := maybe_empty - first_values.keys()):
        source.warn(f"column {min(empty) + 1} is empty on every line, so it is not taken for a variant")
    return source


def _empty_edges(layout: Layout) -> set[int]:
    """The empty columns that a separator at the start or end of every line makes."""
    empty = set()
    for columns in (range(layout.width), range(layout.width - 1, -1, -1)):
        for column in columns:
            if any(layout.first_cells(column)):
                break
            empty.add(column)
    return empty


def _unnamed_id_columns(layout: Layout, named: NamedColumns) -> list[int]:
    """Up to two leading columns that only their contents mark as IDs: IID, or FID and IID."""
    first = next((column for column in range(layout.width) if any(layout.first_cells(column))), 0)

    def holds_ids(column: int) -> bool:
        cells = layout.first_cells(column)
        is_text = 2 * sum(map(is_word, cells)) > len(cells) and len(set(cells)) > min(16, len(cells) // 2)
        return column not in named.labels and (is_text or looks_like_ids(cells))

    is_row_names = layout.header is not None and not layout.header[first]
    if named.iid is None and first + 2 < layout.width and holds_ids(first + 1):
        if layout.header is None and {*layout.first_cells(first + 2), *layout.first_cells(first + 3)} == {"0"}:
            raise InputError("starts like a PLINK .raw file, but lacks its header", file=layout.path)
        return [first, first + 1]
    return [first] if is_row_names or holds_ids(first) else []


def _scan_rows(
    layout: Layout, named: NamedColumns, unnamed: list[int], maybe_empty: list[int]
) -> tuple[int, SampleIds | None, dict[int, int]]:
    """The number of rows, their IDs, and the first line with a value in each `maybe_empty` column."""
    first_values: dict[int, int] = {}
    id_columns = unnamed[::-1] if named.iid is None else [c for c in (named.iid, named.fid) if c is not None]
    ids: list[list[str]] = [[] for _ in id_columns]
    lines = [np.empty(0, dtype=np.int64)]
    progress = Progress(log, f"scanning {layout.path}", "samples")
    for cells in read_cells(layout, id_columns + maybe_empty):
        for slot, names in enumerate(ids):
            names += cells.texts((~cells.is_empty, slot))
        has_value = (cells.ends > cells.starts)[:, len(ids) :]
        for slot in np.flatnonzero(has_value.any(axis=0)).tolist():
            first_values.setdefault(maybe_empty[slot], int(cells.lines[has_value[:, slot].argmax()]))
        lines.append(cells.lines[~cells.is_empty])
        progress.advance(len(lines[-1]))
    numbers = np.concatenate(lines)
    if not ids or (named.iid is None and len(ids) == 1 and are_row_numbers(ids[0])):
        return len(numbers), None, first_values
    if ids[0] and is_summary(ids[0][-1]):
        cause = f"{ids[0][-1]!r} is a summary, not a sample; remove that line"
        raise InputError(cause, file=layout.path, place=f"line {numbers[-1]}")
    samples = checked_ids(ids[0], ids[1] if len(ids) > 1 else None, file=layout.path, lines=numbers)
    return len(numbers), samples, first_values


def _runs(layout: Layout, columns: NDArray[np.int64]) -> Runs:
    has_commas = any("," in cell for column in columns[:200] for cell in layout.first_cells(column))
    return row_runs(layout, columns, marks=",." if has_commas else ".,")  # a dosage has no thousands


# Telling the ID and pedigree columns from the variants. R's matrices follow the same rules.


def find_named_columns(names: Sequence[str], path: Path) -> NamedColumns:
    edges = sorted({*range(len(names))[:_EDGE], *range(len(names))[-_EDGE:]})
    edge_names = [names[column] for column in edges]
    for name in names[:_EDGE]:
        if plain_name(name) in _VARIANT_ROWS:
            cause = f"the column {name!r} suggests one row a variant, but gxeflow needs one row a sample"
            raise InputError(cause, file=path)
    found, family = id_columns(edge_names), family_column(edge_names)
    if len(found) > 1:
        listed = " and ".join(repr(edge_names[column]) for column in found)
        raise InputError(f"{listed} could each be the sample ID; keep one, named IID", file=path)
    if not found:
        return NamedColumns(None, None, frozenset())
    pedigree = frozenset(column for column in edges if plain_name(names[column]) in _PEDIGREE)
    return NamedColumns(edges[found[0]], None if family is None else edges[family], pedigree)


def looks_like_ids(cells: Sequence[str]) -> bool:
    """Whether a column of numbers holds distinct whole numbers that cannot be allele counts."""
    is_whole = all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells)
    return is_whole and any(cell not in ("0", "1", "2") for cell in cells)


def named_variants(names: Sequence[str], columns: NamedColumns, path: Path) -> Variants:
    """The variants that a table's column names give.

    PLINK's .raw names a column `ID_A`, or `ID_A(/B)`, where A is the counted allele.
    """
    if len(columns.pedigree) < 4 or not all("_" in name for name in names):
        return Variants(text_array(names))
    if names[-1].endswith("_HET"):
        raise InputError("has dominance columns (_HET); export it with `A`, not `AD`", file=path)
    ids, _, alleles = zip(*(name.rpartition("_") for name in names), strict=True)
    counted, _, other = zip(*(allele.removesuffix(")").partition("(/") for allele in alleles), strict=True)
    return Variants(
        text_array(ids),
        counted_allele=text_array(counted),
        other_allele=text_array(other) if all(other) else None,
    )
