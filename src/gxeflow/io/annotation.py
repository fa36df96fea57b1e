"""Match the variants of genotype files to the rows of a table of positions and alleles."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.io.text.words import is_missing
from gxeflow.io.variants import Variants, generated_ids, text_array

_ABSENT, _REPEATED = -1, -2
_DEFAULT_NAMES = (("V", 1), ("X", 1), ("", 1), ("", 0))  # how R and pandas number unnamed columns


def annotate(own: Mapping[Path, Variants], table: Variants, table_path: Path) -> dict[Path, Variants]:
    """Files with names are matched by ID. The others share the remaining rows of the table, in order."""
    has_ids = not np.array_equal(table.ids, generated_ids(table_path, len(table)))
    row_of: dict[str, int] = {}
    for row, name in enumerate(table.ids.tolist()):
        row_of[name] = _REPEATED if name in row_of else row
    unnamed = [
        path for path, variants in own.items() if _is_unnamed(variants, path) and row_of.keys().isdisjoint(variants.ids)
    ]
    # Names that agree one by one settle even the IDs that repeat.
    is_same = [name for variants in own.values() for name in variants.ids.tolist()] == table.ids.tolist()
    in_order = list(own) if is_same else unnamed

    annotated: dict[Path, Variants] = {}
    is_free = np.ones(len(table), dtype=bool)
    for path in (path for path in own if path not in in_order):
        variants = _without_allele_suffixes(own[path], row_of)
        rows = _rows_by_id(variants, path, row_of, table_path, has_ids)
        is_free[rows] = False
        annotated[path] = _filled(variants, path, table, rows, table_path)

    free, sizes = np.flatnonzero(is_free), [len(own[path]) for path in in_order]
    if in_order and sum(sizes) != len(free):
        files = f"{in_order[0]} has" if len(sizes) == 1 else f"{in_order[0]} and {len(sizes) - 1} more have"
        raise InputError(
            f"has {len(free):,} variants{'' if is_free.all() else ' beside those matched by ID'}, but {files} "
            f"{sum(sizes):,}. Variants without names are matched by order, so the numbers must agree",
            file=table_path,
        )
    for path, rows in zip(in_order, np.split(free, np.cumsum(sizes, dtype=np.int64)), strict=False):
        variants = own[path]
        if has_ids:
            names = zip(variants.ids.tolist(), table.ids[rows].tolist(), strict=True)
            variants = replace(variants, ids=text_array([old if is_missing(new) else new for old, new in names]))
        annotated[path] = _filled(variants, path, table, rows, table_path)
    return {path: annotated[path] for path in own}


def _is_unnamed(variants: Variants, path: Path) -> bool:
    return np.array_equal(variants.ids, generated_ids(path, len(variants))) or any(
        all(name == f"{prefix}{number}" for number, name in enumerate(variants.ids, first))
        for prefix, first in _DEFAULT_NAMES
    )


def _without_allele_suffixes(variants: Variants, row_of: Mapping[str, int]) -> Variants:
    """A matrix made from PLINK's .raw keeps its names, such as `rs1_A`, which state the counted allele."""
    if variants.counted_allele is not None or not row_of.keys().isdisjoint(variants.ids):
        return variants
    ids, _, alleles = zip(*(name.rpartition("_") for name in variants.ids.tolist()), strict=True)
    if all(name in row_of for name in ids) and not any(allele.strip("ACGT0") for allele in alleles):
        return Variants(text_array(ids), counted_allele=text_array(alleles))
    return variants


def _rows_by_id(
    variants: Variants, path: Path, row_of: Mapping[str, int], table_path: Path, has_ids: bool
) -> NDArray[np.int64]:
    names = variants.ids.tolist()
    rows = np.fromiter((row_of.get(name, _ABSENT) for name in names), np.int64, len(names))
    if len(absent := np.flatnonzero(rows == _ABSENT)):
        advice = f"its own IDs are like {next(iter(row_of))!r}" if has_ids else "it needs a column named ID"
        raise InputError(
            f"lacks {len(absent):,} of the {len(names):,} variants of {path}, such as {names[absent[0]]!r}. "
            f"Variants with names are matched by ID, and {advice}",
            file=table_path,
        )
    for column in np.flatnonzero(rows == _REPEATED)[:1].tolist():
        cause = f"is listed more than once, so the variant of that name in {path} could be either"
        raise InputError(cause, file=table_path, place=f"variant {names[column]!r}")
    for row in np.flatnonzero(np.bincount(rows) > 1)[:1].tolist():
        cause = f"is listed once, but several variants of {path} have that name"
        raise InputError(cause, file=table_path, place=f"variant {names[int((rows == row).argmax())]!r}")
    return rows


def _filled(variants: Variants, path: Path, table: Variants, rows: NDArray[np.int64], table_path: Path) -> Variants:
    def taken(values: NDArray[Any] | None) -> NDArray[Any] | None:
        return None if values is None else values[rows]

    def fault(column: int, cause: str) -> InputError:
        return InputError(cause, file=table_path, place=f"variant {str(variants.ids[column])!r}")

    counted, other = taken(table.counted_allele), taken(table.other_allele)
    for alleles in (counted, other):
        for column, allele in enumerate([] if alleles is None else alleles.tolist()):
            if "," in allele:
                raise fault(column, f"has several alternate alleles, {allele[:40]!r}; give each a row and an ID")
    if variants.counted_allele is not None and counted is not None and other is not None:
        stated = _upper(variants.counted_allele)
        is_swapped = stated != _upper(counted)
        expected, left = np.where(is_swapped, other, counted), np.where(is_swapped, counted, other)
        differs = stated != _upper(expected)
        if variants.other_allele is not None:
            differs |= _upper(variants.other_allele) != _upper(left)
        for column in np.flatnonzero(differs)[:1].tolist():
            against = "" if variants.other_allele is None else f" against {variants.other_allele[column]}"
            cause = f"has the alleles {counted[column]} and {other[column]}, but {path} counts {stated[column]}"
            raise fault(column, cause + against)
        counted, other = variants.counted_allele, left
    elif variants.counted_allele is not None:
        counted, other = variants.counted_allele, variants.other_allele
    return Variants(variants.ids, taken(table.chromosome), taken(table.position), counted, other)


def _upper(alleles: NDArray[Any]) -> NDArray[Any]:
    return text_array([allele.upper() for allele in alleles.tolist()])
