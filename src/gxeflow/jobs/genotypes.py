"""From genotype files to stores, and from those to blocks."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations, groupby, product
from typing import NamedTuple

import numpy as np

from gxeflow.errors import InputError
from gxeflow.files.hdf5 import create_file
from gxeflow.genotypes.blocks import Block, SampleRows, cut_unscreened, labels_of, variants_of
from gxeflow.genotypes.convert import convert as write_store
from gxeflow.genotypes.convert import write_index
from gxeflow.genotypes.formats import open_in_place
from gxeflow.genotypes.qc import chromosome_notes, count_shared, cut_genome, screen, warn_of_repeats
from gxeflow.genotypes.reader import Genotypes, Store
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.selection import Selection
from gxeflow.genotypes.variants import HUMAN, Variants, chromosome_order, evident_autosomes, letters_for
from gxeflow.pipeline.block_files import KIND, BlockList, BlockWriter
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import Convert, CutBlocks, GenotypeSet
from gxeflow.threads import job_threads
from gxeflow.wording import FORMULA_STARTS, warn_of_formulas

log = logging.getLogger(__name__)


def convert(task: Convert, scope: Scope) -> None:
    source, target = task.files[0].path, scope.path(task.store)
    if task.in_place and (reader := open_in_place(source)):
        regions = Regions.parse(task.regions.values["regions"], task.autosomes or HUMAN) if task.regions else None
        write_index(reader, target, regions)
    else:
        write_store(source, target, n_samples=task.n_samples)


def cut_blocks(task: CutBlocks, scope: Scope) -> None:
    stores, autosomes, notes, warnings = open_stores(task.genotypes, scope)
    selection = Selection(task.qc.values, autosomes)
    with create_file(scope.path(task.blocks), KIND, {"qc": task.qc.values}) as file:
        writer = BlockWriter(file)
        if task.borders:
            listed = _cut_screened(task, stores, scope.data.rows(task.genotypes.files, task.samples), selection, writer)
        else:
            listed = _cut_unscreened(task, stores, selection, writer)
        notes, warnings = [*listed.notes, *notes], [*listed.warnings, *warnings, *selection.warnings()]
        writer.finish(replace(listed, notes=notes, warnings=warnings, autosomes=autosomes))
    log.info("%s", "\n".join(notes))


def _cut_screened(
    task: CutBlocks, stores: Mapping[str, Genotypes], rows: SampleRows, selection: Selection, writer: BlockWriter
) -> BlockList:
    screened, qc = {}, task.qc.values
    for key, store in stores.items():
        selected = selection(store.variants, store.name)
        screened[key] = screen(store, rows[key], qc, on_all_samples=not task.samples, selected=selected)
    notes = [one.note for one in screened.values()]
    if not any(one.passes.any() for one in screened.values()):
        raise InputError(f"no variant passes: {'; '.join([*selection.warnings(), *notes[:3]])}", place="key `qc`")
    settings = {"qc": qc, "block_size": task.size, "block_borders": task.borders}
    found = cut_genome(screened, settings, threads=job_threads())
    blocks, scan_blocks = (
        {writer.add(one, one.labels): one.block for one in own} for own in (found.blocks, found.scan_blocks)
    )
    formulas = warn_of_formulas("variant", (name for one in stores.values() for name in _like_formulas(one.variants)))
    return BlockList(blocks, scan_blocks, notes + found.notes, found.border_warning, found.warnings + formulas)


def _like_formulas(variants: Variants) -> list[str]:
    return list(map(str, variants.ids[np.isin(variants.ids.astype("U1"), FORMULA_STARTS)][:100].tolist()))


class _Stretch(NamedTuple):
    """The blocks of one chromosome in one file, each with the range of its positions."""

    blocks: dict[str, Block]
    ranges: list[tuple[int, int]]


def _cut_unscreened(
    task: CutBlocks, stores: Mapping[str, Genotypes], selection: Selection, writer: BlockWriter
) -> BlockList:
    pieces: dict[tuple[str | None, str], _Stretch] = {}
    formulas: list[str] = []
    for store, genotypes in stores.items():
        for uncut, all_labels in cut_unscreened(store, genotypes, selection.wanted, task.size):
            # Dropped only now, so that leaving out a damaged variant moves no other block's borders.
            if not len(spared := np.flatnonzero(selection.spared(all_labels))):
                continue
            variants, labels = uncut.part(spared), all_labels.take(spared)
            key = writer.add(variants, partial(labels_of, labels))
            formulas += _like_formulas(labels)
            piece = pieces.setdefault((variants.chromosome, store), _Stretch({}, []))
            piece.blocks[key] = variants.block
            piece.ranges.append((0, 0) if labels.position is None else (labels.position.min(), labels.position.max()))
    if not pieces:
        raise InputError(
            f"no variant is selected{''.join(f'; {line}' for line in selection.warnings())}", place="key `qc`"
        )
    order = sorted(pieces, key=lambda key: (key[0] is None, chromosome_order(key[0] or ""), pieces[key].ranges[0][0]))
    repeats: Counter[tuple[str, str]] = Counter()
    for chromosome, alike in groupby(order, key=lambda key: key[0]):
        for one, other in combinations(alike, 2) if chromosome else ():
            repeats[stores[one[1]].name, stores[other[1]].name] += _count_repeats(pieces[one], pieces[other], writer)
    blocks = {key: block for piece in order for key, block in pieces[piece].blocks.items()}
    warnings = [*(line for store in stores.values() for line in store.warnings), *warn_of_repeats(repeats)]
    warnings += warn_of_formulas("variant", formulas)
    return BlockList({}, blocks, chromosome_notes({name for name, _ in order}, task.qc.values), None, warnings)


def _count_repeats(one: _Stretch, other: _Stretch, writer: BlockWriter) -> int:
    pairs = product(*(zip(piece.blocks, piece.ranges, strict=True) for piece in (one, other)))
    overlapping = (
        (a, b) for (a, (a_first, a_last)), (b, (b_first, b_last)) in pairs if a_first <= b_last and b_first <= a_last
    )
    return sum(count_shared(*(variants_of(writer.labels(key)) for key in pair)) for pair in overlapping)


class Stores(NamedTuple):
    files: dict[str, Genotypes]
    autosomes: int
    notes: list[str]
    warnings: list[str]


def open_stores(genotypes: GenotypeSet, scope: Scope) -> Stores:
    """Open the stores, with any positions from the `variants` table, and with letters for X, Y and MT."""
    stores = {file.name: scope.genotypes(file) for file in genotypes.files}
    notes, warnings = _place_variants(genotypes, stores), list[str]()
    written = {name for store in stores.values() for name in store.written_chromosomes}
    autosomes = genotypes.autosomes or evident_autosomes(written) or HUMAN
    for store in stores.values():
        store.take_letters(autosomes)
    renamed = letters_for(sorted(written), autosomes)
    if renamed and not genotypes.autosomes:
        taken = ", ".join(f"{name} for {letter}" for name, letter in renamed.items())
        remark = f"chromosomes are taken as in humans: {taken}; for another species, set `autosomes`"
        (notes if written.isdisjoint(renamed.values()) else warnings).append(remark)
    if autosomes > HUMAN and not genotypes.autosomes_are_stated and (own := sorted(written & {"23", "24", "25", "26"})):
        remark = f"the genotypes suggest {autosomes} autosomes, so {own[0]} is one; for humans, set `autosomes: 22`"
        (notes if str(autosomes - 1) in written else warnings).append(remark)
    return Stores(stores, autosomes, notes, warnings)


def open_whole_stores(genotypes: GenotypeSet, scope: Scope) -> dict[str, Genotypes]:
    """Open the stores that have every sample of the study."""
    whole = tuple(file for file in genotypes.files if not file.lacks_samples)
    return open_stores(replace(genotypes, files=whole), scope).files


def _place_variants(genotypes: GenotypeSet, stores: Mapping[str, Genotypes]) -> list[str]:
    """Give positions from any `variants` table to the stores that have none, and return any notes."""
    if not genotypes.variants:
        return []
    from gxeflow.genotypes.variant_table import annotate, read_variant_table

    path, by_path = genotypes.variants.path, {file.path: stores[file.name] for file in genotypes.files}
    unplaced = {file: one for file, one in by_path.items() if isinstance(one, Store) and one.variants.position is None}
    if not unplaced:
        return (
            [f"{path}: is not used, as every genotype file has positions of its own"] if genotypes.are_all_files else []
        )
    own = {file: store.variants for file, store in unplaced.items()}
    for file, variants in annotate(own, read_variant_table(path), path).items():
        unplaced[file].variants = variants
    return []
