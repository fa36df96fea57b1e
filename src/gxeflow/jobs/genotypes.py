"""From genotype files to stores, and from those to blocks."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gxeflow.arrays import Flags
from gxeflow.errors import InputError
from gxeflow.files.hdf5 import create_file
from gxeflow.genotypes.blocks import Block, SampleRows, cut_unscreened, labels_of, variants_of
from gxeflow.genotypes.convert import convert as write_store
from gxeflow.genotypes.convert import write_index
from gxeflow.genotypes.find_ploidy import with_found_ploidy
from gxeflow.genotypes.formats import guarded, open_in_place
from gxeflow.genotypes.qc import chromosome_notes, cut_genome, refuse_stray_values, screen
from gxeflow.genotypes.reader import Genotypes, Store
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.repeats import Stretch, refuse_repeats
from gxeflow.genotypes.selection import Selection
from gxeflow.genotypes.species import Numbered, refuse_doubtful_species
from gxeflow.genotypes.variants import (
    HUMAN,
    PARTLY_HAPLOID,
    Variants,
    chromosome_order,
    evident_autosomes,
    letters_for,
    with_letter,
)
from gxeflow.pipeline.block_files import KIND, BlockList, BlockWriter
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import Condition, Convert, CutBlocks, GenotypeSet
from gxeflow.threads import job_threads

log = logging.getLogger(__name__)


def convert(task: Convert, scope: Scope) -> None:
    source, target = task.files[0].path, scope.path(task.store)

    def work() -> None:
        if task.in_place and (reader := open_in_place(source)):
            regions = Regions.parse(task.regions.values["regions"], task.autosomes or HUMAN) if task.regions else None
            write_index(reader, target, regions)
        else:
            write_store(source, target, n_samples=task.n_samples)

    guarded(source, work)


def cut_blocks(task: CutBlocks, scope: Scope) -> None:
    _, autosomes, notes = opened = open_stores(task.genotypes, scope)
    for store in opened.files.values():
        refuse_stray_values(store)
    selection = Selection(task.qc.values, autosomes)
    stores = with_ploidy(opened, task, scope, selection.is_dropped)
    with create_file(scope.path(task.blocks), KIND, {"qc": task.qc.values}) as file:
        writer = BlockWriter(file)
        if task.borders:
            listed = _cut_screened(task, stores, scope.data.rows(task.genotypes.files, task.samples), selection, writer)
        else:
            listed = _cut_unscreened(task, stores, selection, writer)
        notes = [*listed.notes, *notes, *selection.notes()]
        writer.finish(replace(listed, notes=notes, autosomes=autosomes))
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
        raise InputError(f"no variant passes: {'; '.join([*selection.notes(), *notes[:3]])}", place="key `qc`")
    settings = {"qc": qc, "block_size": task.size, "block_borders": task.borders}
    found = cut_genome(screened, settings, threads=job_threads())
    blocks, scan_blocks = (
        {writer.add(one, one.labels): one.block for one in own} for own in (found.blocks, found.scan_blocks)
    )
    return BlockList(blocks, scan_blocks, notes + found.notes, found.border_warning, found.warnings)


def _cut_unscreened(
    task: CutBlocks, stores: Mapping[str, Genotypes], selection: Selection, writer: BlockWriter
) -> BlockList:
    def written(key: str) -> Variants:
        return variants_of(writer.labels(key))

    pieces, stretches = dict[tuple[str | None, str], dict[str, Block]](), dict[str, Stretch]()
    for store, genotypes in stores.items():
        for uncut, all_labels in cut_unscreened(store, genotypes, selection.wanted, task.size):
            # Dropped only now, so that leaving out a damaged variant moves no other block's borders.
            if not len(spared := np.flatnonzero(selection.spared(all_labels, genotypes.name))):
                continue
            variants, labels = uncut.part(spared), all_labels.take(spared)
            key = writer.add(variants, partial(labels_of, labels))
            pieces.setdefault((variants.chromosome, store), {})[key] = variants.block
            stretches[key] = Stretch.of(genotypes.name, labels, partial(written, key))
    if not pieces:
        raise InputError(
            f"no variant is selected{''.join(f'; {line}' for line in selection.notes())}", place="key `qc`"
        )
    starts = {piece: stretches[next(iter(own))].first for piece, own in pieces.items()}
    order = sorted(pieces, key=lambda piece: (piece[0] is None, chromosome_order(piece[0] or ""), starts[piece]))
    for _, alike in groupby(order, key=lambda piece: piece[0]):
        refuse_repeats(stretches[key] for piece in alike for key in pieces[piece])
    blocks = {key: block for piece in order for key, block in pieces[piece].items()}
    warnings = [line for store in stores.values() for line in store.warnings]
    return BlockList({}, blocks, chromosome_notes({name for name, _ in order}, task.qc.values), None, warnings)


class Stores(NamedTuple):
    files: dict[str, Genotypes]
    autosomes: int
    notes: list[str]


def open_stores(genotypes: GenotypeSet, scope: Scope) -> Stores:
    """Open the stores, with any positions from the `variants` table, and with letters for X, Y and MT."""
    stores = {file.name: scope.genotypes(file) for file in genotypes.files}
    notes = _place_variants(genotypes, stores)
    written = {name for store in stores.values() for name in store.written_chromosomes}
    autosomes = genotypes.autosomes or evident_autosomes(written) or HUMAN
    if not genotypes.autosomes_are_stated and (not genotypes.autosomes or evident_autosomes(written)):
        refuse_doubtful_species(written, {one.name: Numbered(one.pages, one.values) for one in stores.values()})
    for store in stores.values():
        store.take_letters(autosomes)
    if (renamed := letters_for(sorted(written), autosomes)) and not genotypes.autosomes:
        taken = ", ".join(f"{name} for {letter}" for name, letter in renamed.items())
        notes.append(f"chromosomes are taken as in humans: {taken}; for another species, set `autosomes`")
    if autosomes > HUMAN and not genotypes.autosomes_are_stated and (own := sorted(letters_for(written, HUMAN))):
        notes.append(
            f"the genotypes suggest {autosomes} autosomes, so {own[0]} is one; for humans, set `autosomes: 22`"
        )
    return Stores(stores, autosomes, notes)


def with_ploidy(
    stores: Stores, task: CutBlocks | Condition, scope: Scope, is_dropped: Callable[[Variants], Flags] | None = None
) -> dict[str, Genotypes]:
    """Give each file its haploid stretches. Variants that are dropped are not read, as they may be damaged."""
    found = dict(stores.files)
    for file in task.genotypes.files:
        store, stated = found[file.name], partial(scope.data.stated_sexes, file, task.sex)
        if any(with_letter(name, stores.autosomes) in PARTLY_HAPLOID for name in store.written_chromosomes):
            found[file.name] = with_found_ploidy(store, store.pages(), stated, is_dropped)
    return found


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
