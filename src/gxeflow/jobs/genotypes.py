"""From genotype files to stores, from those to blocks, and the file that says which variants each block has."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import combinations, groupby, product
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from gxeflow.errors import InputError
from gxeflow.files.hdf5 import create_file, open_file, read_values, write_values
from gxeflow.files.records import write_record
from gxeflow.genotypes.blocks import Block, Labels, VariantSet, block_size_of, cut_unscreened, labels_of, variants_of
from gxeflow.genotypes.convert import convert as write_store
from gxeflow.genotypes.convert import write_index
from gxeflow.genotypes.formats import open_in_place
from gxeflow.genotypes.formats.source import CHANGED
from gxeflow.genotypes.qc import chromosome_notes, count_shared, cut_genome, screen, warn_of_repeats
from gxeflow.genotypes.reader import Genotypes, Listed, Store
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.selection import Selection, selection_files
from gxeflow.genotypes.variants import HUMAN, Variants, chromosome_order, evident_autosomes, letters_for
from gxeflow.pipeline.inputs import genotype_key, selection_key, store_key
from gxeflow.pipeline.paths import key_of, table_key
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import CONVERT, CUT_BLOCKS
from gxeflow.pipeline.schedule import BlockList, Schedule
from gxeflow.pipeline.study_data import StoredData
from gxeflow.threads import job_threads
from gxeflow.wording import FORMULA_STARTS, warn_of_formulas

log = logging.getLogger(__name__)

KIND = "blocks"


def convert(plan: Plan, store: str) -> None:
    source, target, qc = plan.sources[store], plan.path(CONVERT(store)), plan.config["qc"]
    if source.in_place and (reader := open_in_place(source.path)):
        write_index(reader, target, Regions.parse(qc["regions"], plan.autosomes or HUMAN) if source.by_region else None)
    else:
        write_store(source.path, target, n_samples=source.n_samples)
    now = genotype_key(list(map(Path, source.files)), plan.paths)
    if (
        store_key(now, source.n_samples, qc, plan.autosomes, in_place=source.in_place, by_region=source.by_region)
        != store
    ):
        target.unlink()
        raise InputError(CHANGED, file=source.path)


def cut_blocks(plan: Plan, blocking: str) -> None:
    (stores, autosomes, notes, warnings), qc = open_stores(plan, plan.blockings[blocking]), plan.config["qc"]
    if selection_key(qc) != plan.selection_key:
        raise InputError(CHANGED, file=" or ".join(map(str, selection_files(qc))))
    selection = Selection(qc, autosomes)
    with create_file(plan.path(CUT_BLOCKS(blocking), ".h5"), KIND, {"qc": qc}) as file:
        listed = (_cut_screened if blocking == plan.blocking else _cut_unscreened)(plan, stores, selection, file)
    warnings = [*listed.warnings, *warnings, *selection.warnings()]
    listed = replace(listed, notes=[*listed.notes, *notes], warnings=warnings, autosomes=autosomes)
    log.info("%s", "\n".join(listed.notes))
    write_record(plan.path(CUT_BLOCKS(blocking)), listed)


def _cut_screened(plan: Plan, stores: Mapping[str, Genotypes], selection: Selection, file: h5py.File) -> BlockList:
    rows, screened = StoredData(plan).rows(stores, plan.qc_set), {}
    for key, store in stores.items():
        selected = selection(store.variants, store.name)
        screened[key] = screen(store, rows[key], plan.config["qc"], on_all_samples=not plan.qc_set, selected=selected)
    notes = [one.note for one in screened.values()]
    if not any(one.passes.any() for one in screened.values()):
        raise InputError(f"no variant passes: {'; '.join([*selection.warnings(), *notes[:3]])}", place="key `qc`")
    found = cut_genome(screened, plan.config, threads=job_threads())
    blocks, scan_blocks = (
        {key_of(list(one.pieces.items())): one for one in own} for own in (found.blocks, found.scan_blocks)
    )
    for key, variants in (blocks | scan_blocks).items():
        _write_block(file.create_group(key), variants, variants.labels())
    outlines = ({key: variants.block for key, variants in own.items()} for own in (blocks, scan_blocks))
    formulas = warn_of_formulas("variant", (name for one in stores.values() for name in _like_formulas(one.variants)))
    return BlockList(
        next(outlines), next(outlines), notes + found.notes, found.border_warning, found.warnings + formulas
    )


def _like_formulas(variants: Variants) -> list[str]:
    return list(map(str, variants.ids[np.isin(variants.ids.astype("U1"), FORMULA_STARTS)][:100].tolist()))


class _Piece(NamedTuple):
    """The blocks of one chromosome in one file, each with the range of its positions."""

    blocks: dict[str, Block]
    ranges: list[tuple[int, int]]


def _cut_unscreened(plan: Plan, stores: Mapping[str, Genotypes], selection: Selection, file: h5py.File) -> BlockList:
    pieces: dict[tuple[str | None, str], _Piece] = {}
    formulas: list[str] = []
    for store, genotypes in stores.items():
        for uncut, all_labels in cut_unscreened(store, genotypes, selection.wanted, block_size_of(plan.config)):
            # Dropped only now, so that leaving out a damaged variant moves no other block's borders.
            if not len(spared := np.flatnonzero(selection.spared(all_labels))):
                continue
            variants, labels = uncut.part(spared), all_labels.take(spared)
            key = key_of("unscreened", list(variants.pieces.items()))
            _write_block(file.create_group(key), variants, labels_of(labels))
            formulas += _like_formulas(labels)
            piece = pieces.setdefault((variants.chromosome, store), _Piece({}, []))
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
            repeats[stores[one[1]].name, stores[other[1]].name] += _count_repeats(pieces[one], pieces[other], file)
    blocks = {key: block for piece in order for key, block in pieces[piece].blocks.items()}
    warnings = [*(line for store in stores.values() for line in store.warnings), *warn_of_repeats(repeats)]
    warnings += warn_of_formulas("variant", formulas)
    return BlockList({}, blocks, chromosome_notes({name for name, _ in order}, plan.config["qc"]), None, warnings)


def _count_repeats(one: _Piece, other: _Piece, file: h5py.File) -> int:
    pairs = product(*(zip(piece.blocks, piece.ranges, strict=True) for piece in (one, other)))
    overlapping = (
        (a, b) for (a, (a_first, a_last)), (b, (b_first, b_last)) in pairs if a_first <= b_last and b_first <= a_last
    )
    return sum(count_shared(*(variants_of(_labels(file[key])) for key in pair)) for pair in overlapping)


class Stores(NamedTuple):
    files: dict[str, Genotypes]
    autosomes: int
    notes: list[str]
    warnings: list[str]


def open_stores(plan: Plan, keys: Iterable[str]) -> Stores:
    """With any positions from the `variants` table, and with letters for the chromosomes after the autosomes."""
    stores = {key: _open_store(plan, key) for key in keys}
    notes, warnings = _place_variants(plan, stores) if plan.variants_key else [], list[str]()
    written = {name for store in stores.values() for name in store.written_chromosomes}
    autosomes = plan.autosomes or evident_autosomes(written) or HUMAN
    for store in stores.values():
        store.take_letters(autosomes)
    renamed = letters_for(sorted(written), autosomes)
    if renamed and not plan.autosomes:
        taken = ", ".join(f"{name} for {letter}" for name, letter in renamed.items())
        remark = f"chromosomes are taken as in humans: {taken}; for another species, set `autosomes`"
        (notes if written.isdisjoint(renamed.values()) else warnings).append(remark)
    if autosomes > HUMAN and not plan.config["autosomes"] and (own := sorted(written & {"23", "24", "25", "26"})):
        remark = f"the genotypes suggest {autosomes} autosomes, so {own[0]} is one; for humans, set `autosomes: 22`"
        (notes if str(autosomes - 1) in written else warnings).append(remark)
    return Stores(stores, autosomes, notes, warnings)


def _open_store(plan: Plan, key: str) -> Genotypes:
    source = plan.sources[key]
    return (Listed.of_index if source.in_place else Store)(plan.path(CONVERT(key)), source.path)


def _place_variants(plan: Plan, stores: Mapping[str, Genotypes]) -> list[str]:
    """Give positions from the `variants` table to the stores that have none. Returns any notes."""
    from gxeflow.genotypes.variant_table import annotate, read_variant_table

    path = Path(plan.config["variants"]).expanduser()
    if table_key(path) != plan.variants_key:
        raise InputError(CHANGED, file=path)
    unplaced = {
        plan.sources[key].path: store
        for key, store in stores.items()
        if isinstance(store, Store) and store.variants.position is None
    }
    if not unplaced:
        return [f"{path}: is not used, as every genotype file has positions of its own"] * (
            len(stores) == len(plan.sources)
        )
    own = {file: store.variants for file, store in unplaced.items()}
    for file, variants in annotate(own, read_variant_table(path), path).items():
        unplaced[file].variants = variants
    return []


def _write_block(group: h5py.Group, variants: VariantSet, labels: Labels) -> None:
    group.create_group("pieces").update(variants.pieces)
    if variants.is_screened:
        group["means"] = variants.means
    for name, values in labels.items():
        write_values(group, f"labels/{name}", values)


def read_blocks(schedule: Schedule, keys: Iterable[str], blocking: str | None = None) -> list[VariantSet]:
    plan, blocks = schedule.plan, []
    store = cache(lambda key: _open_store(plan, key))
    with open_file(plan.path(CUT_BLOCKS(blocking or plan.blocking), ".h5"), KIND) as file:
        for key in keys:
            block, whole, places = schedule.all_parts[key]
            pieces = {name: file[whole]["pieces"][name][:] for name in block.stores}
            files, is_screened = {name: store(name) for name in pieces}, "means" in file[whole]
            means = file[whole]["means"][:] if is_screened else np.broadcast_to(np.nan, block.n_variants)
            blocks.append(VariantSet(block.chromosome, files, pieces, means, is_screened).part(places))
    return blocks


def read_labels(plan: Plan, key: str, blocking: str | None = None) -> Labels:
    """A block's labels, with any positions and alleles from the `variants` table."""
    with open_file(plan.path(CUT_BLOCKS(blocking or plan.blocking), ".h5"), KIND) as file:
        return _labels(file[key])


def _labels(block: h5py.Group) -> Labels:
    return {name: read_values(item) for name, item in block["labels"].items()}
