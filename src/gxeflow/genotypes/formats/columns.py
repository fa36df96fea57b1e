"""Tell the ID and pedigree columns of a genotype table from its variants."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.files.id_columns import family_column, id_columns, plain_name
from gxeflow.genotypes.variants import Variants, text_array

_PEDIGREE = {"sid", "pat", "mat", "sex", "phenotype"}
_VARIANT_ROWS = {"chr", "chrom", "chromosome", "pos", "position", "bp", "rsid"}
_EDGE = 8  # IDs stand among the first or last few columns; in the middle, such a name is a variant's


@dataclass(frozen=True)
class NamedColumns:
    iid: int | None
    fid: int | None
    pedigree: frozenset[int]

    @property
    def labels(self) -> set[int]:
        return {column for column in (self.iid, self.fid, *self.pedigree) if column is not None}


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
    """PLINK's .raw names a column `ID_A`, or `ID_A(/B)`, where A is the counted allele."""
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
