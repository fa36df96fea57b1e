"""The config key `variants`: positions and alleles for genotype files that lack them."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.io.annotation import annotate
from gxeflow.io.compression import format_suffix
from gxeflow.io.genotypes.plink_text import read_bim
from gxeflow.io.text.cells import read_texts
from gxeflow.io.text.layout import BLANKS, Layout, named_column, sniff
from gxeflow.io.text.lines import PLAIN, decode, numbered_lines
from gxeflow.io.text.words import is_missing
from gxeflow.io.variants import UNKNOWN_ALLELE, Variants, generated_ids, normalise_chromosomes, text_array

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
_POSITION = re.compile(r"\+?\d{1,15}(\.00?)?|\d(\.\d{1,14})?e\+?(0?\d|1[0-4])", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\xa0\u202f]\d{3})+", re.ASCII)
_SPREADSHEET = re.compile(r"\d\.(\d+)E\+?(\d\d?)", re.ASCII)


def read_variant_table(path: Path) -> Variants:
    """A .bim, a .pvar or a table with a header. Without an ID column, the IDs are generated."""
    layout = _pvar_layout(path) or sniff(path)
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
    )


def _pvar_layout(path: Path) -> Layout | None:
    """A .pvar may have thousands of ## lines, more than `sniff` looks at."""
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
    """ALT is counted unless a column says which is; the other is then whichever of REF and ALT is left."""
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
