"""The config key `variants`: positions and alleles for genotype files that lack them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.opening import format_suffix
from gxeflow.files.text.cells import read_texts
from gxeflow.files.text.layout import BLANKS, Layout, detect_layout, named_column
from gxeflow.files.text.lines import PLAIN, decode, numbered_lines
from gxeflow.files.text.words import is_missing
from gxeflow.genotypes.formats.companions import read_bim
from gxeflow.genotypes.formats.sites import fails_filter
from gxeflow.genotypes.variants import UNKNOWN_ALLELE, Variants, generated_ids, normalise_chromosomes, text_array

__all__ = ["annotate", "read_variant_table"]

# A table may have several kinds of ID; the first of these that it has is used.
_ID_NAMES = ("id", "snp", "snpid", "rsid", "rs", "variantid", "variant", "markerid", "markername", "marker", "name")
_NAMES = {
    "chromosome": ("chromosome", "chrom", "chr", "chrname"),
    "position": ("position", "pos", "bp", "basepairlocation", "physicalpos", "genpos", "posbp", "positionbp"),
    "counted": ("countedallele", "counted", "effectallele", "effect", "ea", "a1", "allele1"),
    "other": ("otherallele", "other", "noneffectallele", "nea", "oa", "a2", "allele2", "a0", "allele0"),
    "alt": ("alt", "altallele", "alternateallele", "alternativeallele"),
    "ref": ("ref", "refallele", "referenceallele"),
}
# R writes 100000 as 1e+05. Three decimals could be thousands.
_POSITION = re.compile(r"[-+]?\d{1,15}(\.00?)?|\d(\.\d{1,14})?e\+?(0?\d|1[0-4])", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\xa0\u202f]\d{3})+", re.ASCII)
_SPREADSHEET = re.compile(r"\d\.(\d+)E\+?(\d\d?)", re.ASCII)


_ABSENT, _REPEATED = -1, -2
_DEFAULT_NAMES = (("V", 1), ("X", 1), ("", 1), ("", 0))  # how R and pandas number unnamed columns


def read_variant_table(path: Path) -> Variants:
    """Read the variants of a .bim, a .pvar or a table with a header. Without an ID column, the IDs are generated."""
    layout = _pvar_layout(path) or detect_layout(path)
    column_of = {role: column for role, names in _NAMES.items() if (column := named_column(layout, names)) is not None}
    if lacking := [role for role in ("chromosome", "position") if role not in column_of]:
        if not column_of and format_suffix(path) in (".bim", ".pvar"):
            return read_bim(path)
        raise InputError(
            f"is not a .bim, so it needs a header with a column for the {lacking[0]}, "
            f"such as {' or '.join(map(repr, _NAMES[lacking[0]][:3]))}",
            file=path,
            place=f"line {layout.first_line - (layout.header is not None)}",
        )
    for name in _ID_NAMES:
        if (column := named_column(layout, [name])) is not None:
            column_of["id"] = column
            break
    if format_suffix(path) == ".pvar" and (column := named_column(layout, ["filter"])) is not None:
        column_of["filter"] = column
    columns, lines = read_texts(layout, list(column_of.values()))
    if not len(lines):
        raise InputError("has a header but no rows", file=path)
    texts = dict(zip(column_of, columns, strict=True))
    if "id" in texts and all(map(is_missing, texts["id"])):
        del texts["id"]
    positions = _positions(texts["position"], lines, path)
    return Variants(
        text_array(texts["id"]) if "id" in texts else generated_ids(path, len(lines)),
        _chromosomes(texts["chromosome"], lines, path),
        positions,
        *_alleles(texts, lines, path),
        _upper(text_array(texts["ref"])) if "ref" in texts else None,
        np.array(list(map(fails_filter, texts["filter"]))) if "filter" in texts else None,
    )


def _pvar_layout(path: Path) -> Layout | None:
    """The layout of a .pvar, or None. It may have thousands of ## lines, more than `detect_layout` looks at."""
    for number, line in numbered_lines(path):
        if re.match(rb"#CHROM[ \t]+\w", line):
            names = decode(line).split()
            return Layout(path, PLAIN, "\t" if b"\t" in line else BLANKS, names, number + 1, len(names), [])
        if line.strip() and not line.startswith(b"##"):
            break
    return None


def _chromosomes(texts: list[str], lines: NDArray[np.int64], path: Path) -> NDArray[Any]:
    for text in filter(is_missing, dict.fromkeys(texts)):
        cause = "the chromosome is missing; write 0 if it is unknown"
        raise InputError(cause, file=path, place=f"line {lines[texts.index(text)]}")
    whole = {text: re.sub(r"^(\d+)[.,]0+$", r"\1", text) for text in set(texts)}  # pandas may write 1.0
    return normalise_chromosomes([whole[text] for text in texts])


def _positions(texts: list[str], lines: NDArray[np.int64], path: Path) -> NDArray[np.int64]:
    # 752,566 could be megabases, unless another cell has two marks.
    is_grouped = any(len(text) > 7 and _GROUPED.fullmatch(text) for text in texts)
    positions = np.fromiter((_position(text, is_grouped) for text in texts), np.float64)
    for row in np.flatnonzero(positions != np.round(positions))[:1].tolist():
        cause = f"the position {texts[row][:40]!r} is not a whole number in plain digits; write 0 if it is unknown"
        raise InputError(cause, file=path, place=f"line {lines[row]}")
    return positions.astype(np.int64)


def _position(text: str, is_grouped: bool) -> float:
    if is_grouped and _GROUPED.fullmatch(text):
        text = re.sub(r"\D", "", text)
    elif (parts := _SPREADSHEET.fullmatch(text)) and len(parts[1]) >= int(parts[2]):  # with fewer digits, it is rounded
        text = text.lower()
    return float(text) if _POSITION.fullmatch(text) else np.nan


def _alleles(
    texts: dict[str, list[str]], lines: NDArray[np.int64], path: Path
) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
    """The counted and the other alleles.

    ALT is counted unless a column says which is; the other is then whichever of REF and ALT is left.
    """
    alleles = {
        role: text_array([UNKNOWN_ALLELE if is_missing(text) else text.upper() for text in texts[role]])
        for role in ("counted", "other", "alt", "ref")
        if role in texts
    }
    counted = alleles.pop("counted" if "counted" in alleles else "alt", None)
    other = next((alleles[role] for role in ("other", "ref", "alt") if role in alleles), None)
    if counted is None or other is None:
        return counted, other
    if "other" not in alleles and len(alleles) == 2:
        other = np.where(counted == alleles["ref"], alleles["alt"], other)
    for row in np.flatnonzero((counted == other) & (counted != UNKNOWN_ALLELE))[:1].tolist():
        raise InputError(f"both alleles are {str(counted[row])[:40]!r}", file=path, place=f"line {lines[row]}")
    return counted, other


def annotate(own: Mapping[Path, Variants], table: Variants, table_path: Path) -> dict[Path, Variants]:
    """Give each file's variants their positions and alleles from the table.

    Files with names are matched by ID. The others share the remaining rows of the table, in order.
    """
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
    """Split names such as `rs1_A` into the ID and the counted allele, if only the IDs are in the table.

    A matrix made from PLINK's .raw has such names.
    """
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
    return replace(table.take(rows), ids=variants.ids, counted_allele=counted, other_allele=other)


def _upper(alleles: NDArray[Any]) -> NDArray[Any]:
    return text_array([allele.upper() for allele in alleles.tolist()])
