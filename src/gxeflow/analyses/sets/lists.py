"""The variants of each set and mask: from regions or genes, or from regenie's set list and annotation file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gxeflow.arrays import Integers
from gxeflow.errors import InputError
from gxeflow.files.opening import format_suffix
from gxeflow.files.records import stored_as
from gxeflow.files.text.cells import read_texts
from gxeflow.files.text.layout import detect_layout
from gxeflow.files.text.lines import decode, numbered_lines
from gxeflow.files.text.words import is_missing, is_number
from gxeflow.genotypes.genes import Genes
from gxeflow.genotypes.index import VariantIndex
from gxeflow.wording import counted, is_formula

EVERY_VARIANT, UNANNOTATED = "all", "NULL"  # the second is regenie's word
OF_REGIONS = (".bed", ".gtf", ".gff", ".gff3")
MOST_MEMBERS, USUALLY_LOST = 100_000_000, 0.25
_LISTED_SET = re.compile(r"([^\s,;]+)[\s,;]+[^\s,;]+[\s,;]+\d[\d.]*[\s,;]+(.+)")


@stored_as("SetList")
@dataclass(frozen=True)
class SetList:
    """Each set with each mask that has any of its variants, in genome order.

    Entry k has the ascending `variants[offsets[k] : offsets[k + 1]]`, and the place of the first of them.
    """

    names: list[str]
    masks: list[str]
    chromosomes: list[str]
    positions: Integers
    offsets: Integers
    variants: Integers
    notes: list[str]
    warnings: list[str]

    def members(self, entry: int) -> Integers:
        return self.variants[self.offsets[entry] : self.offsets[entry + 1]]


class _Loss(NamedTuple):
    file: Path
    n_lost: int
    n_all: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}: {self.n_lost:,} of the sets' {counted(self.n_all, 'variant')} {self.cause}"


def list_sets(
    file: Path | None, annotation: Path | None, masks: Mapping[str, Sequence[str]], index: VariantIndex, assembly: str
) -> SetList:
    """Without a `file`, the sets are the annotation's genes."""
    numbers = dict[str, int]()  # a member is its set's number times the count of variants, plus its variant's

    def as_members(names: Sequence[str], pairs: tuple[Integers, Integers]) -> Integers:
        own = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)
        return own[pairs[0]] * len(index) + pairs[1]

    source = file or annotation
    assert source is not None
    by_mask, losses = dict[str, Integers](), list[_Loss]()
    if file:
        listed, pairs, is_of_ids = _sets_in(file, index, assembly)
        by_mask[EVERY_VARIANT] = np.unique(as_members(listed, pairs))
        losses += [_absent(file, listed, pairs[0])] if is_of_ids else []
    n_listed = len(numbers)
    if annotation:
        (ids, genes, kinds), pairs = (columns := _annotations(annotation, masks)), index.named(columns[0])
        annotated = as_members(genes, pairs)
        every = by_mask.pop(EVERY_VARIANT, np.unique(annotated))
        if not np.isin(annotated, every).any():
            cause = (
                f"none of its lines, such as {ids[-1][:40]!r} in {genes[-1][:40]!r}, is of a genotyped member of a set"
            )
            raise InputError(cause, file=annotation)
        is_bare = ~np.isin(every, annotated)
        bare = _Loss(annotation, int(is_bare.sum()), len(every), f"have no line here, and count as {UNANNOTATED}")
        losses.append(bare if file else _absent(annotation, genes, pairs[0]))
        for name, wanted in masks.items():
            is_wanted = np.fromiter(map(set(wanted).__contains__, kinds), bool)[pairs[0]]
            by_mask[name] = every[np.isin(every, annotated[is_wanted]) | (is_bare & (UNANNOTATED in wanted))]
    entries = [
        (own % len(index), place, int(own[0]) // len(index), mask)
        for place, (mask, members) in enumerate(by_mask.items())
        for own in np.split(members, 1 + np.flatnonzero(np.diff(members // len(index))))
        if len(own)
    ]
    if not entries:
        raise InputError(
            "none of its sets has a variant of the genotypes; check their IDs, or their assembly", file=source
        )
    names, first_of = (
        list(numbers),
        {number: own[0] for own, _, number, _ in sorted(entries, key=lambda one: -one[0][0])},
    )
    for name in filter(is_formula, (names[number] for number in first_of)):
        raise InputError(f"a spreadsheet would run the set {name[:40]!r} as a formula; rename it", file=source)
    entries.sort(key=lambda entry: (first_of[entry[2]], entry[2], entry[1]))
    variants, _, sets, own_masks = zip(*entries, strict=True)
    firsts, n_empty = np.array([first_of[number] for number in sets]), (n_listed or len(names)) - len(first_of)
    notes = [
        f"{source}: {counted(n_empty, 'set')} with no variant in the genotypes, or in a mask, are left out"
    ] * bool(n_empty)
    notes += [str(loss) for loss in losses if 0 < loss.n_lost <= USUALLY_LOST * loss.n_all]
    warnings = [str(loss) for loss in losses if loss.n_lost > USUALLY_LOST * loss.n_all]
    places = index.chromosomes(firsts), index.positions(firsts), np.cumsum([0, *map(len, variants)])
    return SetList(
        [names[number] for number in sets], list(own_masks), *places, np.concatenate(variants), notes, warnings
    )


def _absent(path: Path, names: Sequence[str], found: Integers) -> _Loss:
    """Count the IDs that are not genotyped, in the sets that have any. The others may be of another chromosome."""
    present = {names[at] for at in found.tolist()}
    n_listed = sum(map(present.__contains__, names))
    return _Loss(path, n_listed - len(np.unique(found)), n_listed, "are not in the genotypes under those IDs")


def _sets_in(path: Path, index: VariantIndex, assembly: str) -> tuple[list[str], tuple[Integers, Integers], bool]:
    """Give a name for each of a file's IDs or regions, pair those with their variants, and say if they are IDs.

    A set list and a BED file can look alike, so one that its suffix does not settle is a list if it names any variant,
    or if its last line does not begin with a chromosome.
    """
    if format_suffix(path) not in OF_REGIONS:
        names, ids, fault = list[str](), list[str](), None
        for number, name, own in _listed(path):
            if not name:  # a title or a header comes first, and names no variant
                fault = fault or (number if ids or len(index.named(own)[0]) else None)
                continue
            names += [name] * len(own)
            ids += own
            if len(ids) > MOST_MEMBERS:
                raise InputError(f"lists over {MOST_MEMBERS:,} variants", file=path)
        is_no_region = any(not name.lower().startswith("chr") and len(name) > 2 for name in names[-1:])
        if len((pairs := index.named(ids))[0]) or is_no_region:
            if fault:
                raise InputError(
                    "a set must have a name, a chromosome, a position and its IDs", file=path, place=f"line {fault}"
                )
            return names, pairs, True
    genes = [(name, gene) for name, own in Genes.read(path, assembly).by_chromosome.items() for gene in own]
    firsts, lasts = np.array([(max(1, gene.first), gene.last) for _, gene in genes]).T
    return [gene.name for _, gene in genes], index.within([name for name, _ in genes], firsts, lasts), False


def _listed(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each line that is not empty, with its set and IDs, or with no name and all its words if it is no set."""
    for number, line in numbered_lines(path):
        if (text := decode(line).replace('"', "").strip("\ufeff \t,;")) and not text.startswith("#"):
            found = _LISTED_SET.fullmatch(text)
            yield number, found[1] if found else "", (found[2] if found else text).replace(",", " ").split()


def _annotations(path: Path, masks: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Read the variants, their genes and their annotations. A domain may come before the last, and weights after it."""
    layout = detect_layout(path)
    words = [
        at
        for at in range(2, layout.width)
        if not all(is_number(one) or is_missing(one) for one in layout.first_cells(at))
    ]
    if not words and layout.width != 3:
        raise InputError("must have a variant's ID, its gene and its annotation on each line", file=path)
    columns, _ = read_texts(layout, places := [0, 1, max(words, default=2)])
    if layout.header:  # regenie's files have none, and a true one names no variant
        columns = [[layout.header[at], *own] for at, own in zip(places, columns, strict=True)]
    known = set(columns[2])
    for mask, name in (
        (mask, name) for mask, own in masks.items() for name in own if name not in {*known, UNANNOTATED}
    ):
        cause = f"has no annotation {name!r}, which the mask {mask!r} names; it has {', '.join(sorted(known)[:12])}"
        raise InputError(cause, file=path)
    named = {name for own in masks.values() for name in own}
    for name in sorted(named):
        for other in sorted(one for one in known - named if one.casefold() == name.casefold()):
            raise InputError(
                f"has both {name!r} and {other!r}; spell them alike, or name both in `sets.masks`", file=path
            )
    return columns
