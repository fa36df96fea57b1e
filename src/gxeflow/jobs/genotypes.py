"""From genotype files to stores, from those to blocks, and the file that says which variants each block has."""

import logging
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import h5py

from gxeflow.errors import InputError
from gxeflow.files.hdf5 import create_file, open_file, read_values, write_values
from gxeflow.files.records import write_record
from gxeflow.genotypes.blocks import Labels, VariantSet
from gxeflow.genotypes.convert import convert as write_store
from gxeflow.genotypes.qc import cut_genome, screen
from gxeflow.genotypes.reader import CHANGED, Store
from gxeflow.pipeline.paths import genotype_key, key_of, table_key
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import CONVERT, CUT_BLOCKS
from gxeflow.pipeline.schedule import BlockList, Schedule
from gxeflow.pipeline.study_data import StoredData
from gxeflow.threads import job_threads

log = logging.getLogger(__name__)

KIND = "blocks"


def convert(plan: Plan, store: str) -> None:
    source, target = plan.sources[store], plan.path(CONVERT(store))
    write_store(source.path, target, n_samples=source.n_samples)
    if key_of(genotype_key(source.path), source.n_samples) != store:
        target.unlink()
        raise InputError(CHANGED, file=source.path)


def cut_blocks(plan: Plan, blocking: str) -> None:
    stores, qc = {key: _open_store(plan, key) for key in plan.sources}, plan.config["qc"]
    rows = StoredData(plan).rows(stores, plan.qc_set)
    screened = {key: screen(store, rows[key], qc, on_all_samples=not plan.qc_set) for key, store in stores.items()}
    notes = [one.note for one in screened.values()]
    if not any(one.passes.any() for one in screened.values()):
        raise InputError(f"no variant passes: {'; '.join(notes[:3])}", place="key `qc`")
    if plan.variants_key:
        _place_variants(plan, stores, notes)
    found = cut_genome(screened, plan.config, threads=job_threads())
    blocks, scan_blocks = (
        {key_of(list(one.pieces.items())): one for one in own} for own in (found.blocks, found.scan_blocks)
    )
    with create_file(plan.path(CUT_BLOCKS(blocking), ".h5"), KIND, {"qc": qc}) as file:
        for key, variants in (blocks | scan_blocks).items():
            _write_block(file.create_group(key), variants)
    notes += found.notes
    log.info("%s", "\n".join(notes))
    outlines = ({key: variants.block for key, variants in own.items()} for own in (blocks, scan_blocks))
    listed = BlockList(next(outlines), next(outlines), notes, found.border_warning, found.warnings)
    write_record(plan.path(CUT_BLOCKS(blocking)), listed)


def _open_store(plan: Plan, key: str) -> Store:
    return Store(plan.path(CONVERT(key)), plan.sources[key].path)


def _place_variants(plan: Plan, stores: Mapping[str, Store], notes: list[str]) -> None:
    """Give positions from the `variants` table to the stores that have none."""
    from gxeflow.genotypes.variant_table import annotate, read_variant_table

    path = Path(plan.config["variants"]).expanduser()
    if table_key(path) != plan.variants_key:
        raise InputError(CHANGED, file=path)
    unplaced = {plan.sources[key].path: store for key, store in stores.items() if store.variants.position is None}
    if not unplaced:
        notes.append(f"{path}: is not used, as every genotype file has positions of its own")
        return
    own = {file: store.variants for file, store in unplaced.items()}
    for file, variants in annotate(own, read_variant_table(path), path).items():
        unplaced[file].variants = variants


def _write_block(group: h5py.Group, variants: VariantSet) -> None:
    group.create_group("pieces").update(variants.pieces)
    group["means"] = variants.means
    for name, values in variants.labels().items():
        write_values(group, f"labels/{name}", values)


def read_blocks(schedule: Schedule, keys: Iterable[str]) -> list[VariantSet]:
    plan, blocks = schedule.plan, []
    store = cache(lambda key: _open_store(plan, key))
    with open_file(plan.path(CUT_BLOCKS(plan.blocking), ".h5"), KIND) as file:
        for key in keys:
            block, whole, places = schedule.all_parts[key]
            pieces = {name: file[whole]["pieces"][name][:] for name in block.stores}
            files = {name: store(name) for name in pieces}
            blocks.append(VariantSet(block.chromosome, files, pieces, file[whole]["means"][:]).part(places))
    return blocks


def read_labels(plan: Plan, key: str) -> Labels:
    """A block's labels, with any positions and alleles from the `variants` table."""
    with open_file(plan.path(CUT_BLOCKS(plan.blocking), ".h5"), KIND) as file:
        return {name: read_values(item) for name, item in file[key]["labels"].items()}
