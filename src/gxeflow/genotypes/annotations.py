"""Sets of variants for `partition`: all of them, the bins of allele frequency, and those that the user's files name."""

import re
from collections.abc import Sequence
from itertools import compress, islice, pairwise
from pathlib import Path

import numpy as np

from gxeflow.arrays import Flags
from gxeflow.errors import InputError
from gxeflow.files.opening import format_suffix, reading
from gxeflow.files.text.cells import read_texts
from gxeflow.files.text.layout import detect_layout
from gxeflow.files.text.lines import decode, numbered_lines
from gxeflow.files.text.words import plain_name
from gxeflow.genotypes.blocks import VariantSet
from gxeflow.genotypes.regions import MOST_TITLE_LINES, NotRegionsError, Regions
from gxeflow.genotypes.selection import IdList
from gxeflow.genotypes.variants import HUMAN, Variants, chromosome_order

EVERY_VARIANT = "all"
FREQUENCY_EDGES = (0, 0.01, 0.05, 0.1, 0.2, 0.35, 0.5)
BUILT_IN = (EVERY_VARIANT, *(f"maf {low:g}-{high:g}" for low, high in pairwise(FREQUENCY_EDGES)))
ID_COLUMNS = ("snp", "rsid", "id", "variantid")
NO_MARKS = ("", "chr", "chrom", "chromosome", "bp", "pos", "position", "cm", "base")
_MAY_HEAD_MARKS = re.compile(r"(?i)(?<![a-z\d])(snp|rs_?id|id|variant_?id)(?![a-z\d])")
_MARKS = {"1": True, "1.0": True, "1,0": True, "true": True, "0": False, "0.0": False, "0,0": False, "false": False}


def marks_of(block: VariantSet, named: Flags) -> Flags:
    """Flags [variants, annotations] for the built-in annotations, and then the `named`.

    A bin of frequency includes its upper edge.
    """
    frequency = np.minimum(block.means, 2 - block.means) / 2
    bins = np.searchsorted(FREQUENCY_EDGES[1:-1], frequency - 1e-12)[:, None] == np.arange(len(BUILT_IN) - 1)
    return np.column_stack([np.ones(len(block), dtype=bool), bins & block.block.allele_counts, named])


def named_in(path: Path, parts: Sequence[Variants], autosomes: int = HUMAN) -> Flags:
    """Which of the variants a BED file's regions hold, a list of IDs names, or a table marks with 1.

    Under another suffix than .bed, a file is a BED file if it reads as one, with some of the variants' chromosomes.
    """
    with reading(path):
        if not path.stat().st_size:
            return np.zeros(sum(map(len, parts)), dtype=bool)
    if (marked := _marked(path)) is not None:
        return np.concatenate([marked.names(part) for part in parts])
    try:
        return _in_regions(Regions.read(path, autosomes), parts, path)
    except InputError as fault:
        if ".bed" in map(str.lower, path.suffixes[-2:]):
            raise
        listed = IdList.read(path)
        named = np.concatenate([listed.names(part) for part in parts])
        if not named.any() and not isinstance(fault, NotRegionsError):
            raise
        return named


def _marked(path: Path) -> IdList | None:
    """Give the IDs that are marked in a table such as ldsc's .annot, if the file is one."""
    suffix, lines = format_suffix(path), (decode(line) for _, line in islice(numbered_lines(path), MOST_TITLE_LINES))
    if suffix != ".annot" and not any(map(_MAY_HEAD_MARKS.search, lines)):
        return None
    layout = detect_layout(path)
    names = list(map(plain_name, layout.header or ()))
    ids = next((names.index(name) for name in ID_COLUMNS if name in names), None)
    others = [at for at, name in enumerate(names) if name not in (*ID_COLUMNS, *NO_MARKS)]
    is_ldsc = suffix == ".annot" or "cm" in names
    if ids is None and is_ldsc:
        raise InputError("has no column SNP; write ldsc's full layout, and not a thin one", file=path)
    if ids is None or not others or (len(others) > 1 and not is_ldsc):
        return None
    if len(others) > 1:
        cause = f"has {len(others)} annotations; give each its own file, with the column SNP and one of 0 and 1"
        raise InputError(cause, file=path, place=f"line {layout.first_line - 1}")
    (listed, marks), numbers = read_texts(layout, [ids, *others])
    if not (unknown := [mark for mark in dict.fromkeys(marks) if mark.lower() not in _MARKS]):
        return IdList([compress(listed, (_MARKS[mark.lower()] for mark in marks))])
    if is_ldsc:
        raise InputError(
            f"the mark {unknown[0][:40]!r} is not 0 or 1", file=path, place=f"line {numbers[marks.index(unknown[0])]}"
        )
    return None


def _in_regions(regions: Regions, parts: Sequence[Variants], path: Path) -> Flags:
    if any(part.chromosome is None or part.position is None for part in parts):
        raise InputError("lists regions, but some genotypes have no positions; see `variants`", file=path)
    known = {str(name) for part in parts for name in np.unique(np.asarray(part.chromosome))}
    if known.isdisjoint(regions.intervals):
        theirs, ours = (", ".join(sorted(names, key=chromosome_order)[:5]) for names in (regions.intervals, known))
        raise InputError(f"none of its chromosomes ({theirs}) is among those of the genotypes ({ours})", file=path)
    return np.concatenate([regions.contain(part, str(path)) for part in parts])
