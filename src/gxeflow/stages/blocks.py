"""Quality control, and cutting what is left into blocks."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gxeflow.errors import InputError
from gxeflow.io.hdf5 import create_file
from gxeflow.io.store import Store
from gxeflow.io.subset_moments import moments_of_rows
from gxeflow.io.variants import Variants, chromosome_order
from gxeflow.model import blocks as cutting
from gxeflow.model.arrays import Flags, Floats, Integers
from gxeflow.planning.inputs import table_key
from gxeflow.planning.keys import key_of
from gxeflow.planning.plan import Block, BlockList, Plan
from gxeflow.planning.records import write_record
from gxeflow.planning.study_data import StudyData
from gxeflow.stages.block_file import KIND, Pieces, pieces_at, write_block
from gxeflow.stages.environment import job_threads
from gxeflow.stages.linkage import Cut, border_warning, compared_rows, cut_chromosome
from gxeflow.stages.repeats import repeat_warnings

log = logging.getLogger(__name__)


@dataclass
class _Screened:
    variants: Variants
    means: Floats
    passes: Flags
    value_bytes: int
    allele_counts: bool
    warnings: list[str]


def cut_blocks(plan: Plan, cut: str) -> None:
    notes: list[str] = []
    stores = {key: _screen(plan, key, notes) for key in plan.sources}
    if not any(store.passes.any() for store in stores.values()):
        raise InputError(f"no variant passes: {'; '.join(notes[:3])}", place="key `qc`")
    if plan.variants_key:
        _place_variants(plan, stores, notes)
    variants, means = ({key: getattr(store, name) for key, store in stores.items()} for name in ("variants", "means"))
    chromosomes = [(name, pieces) for name, pieces in _by_chromosome(stores) if any(map(len, pieces.values()))]
    rows = compared_rows(plan)

    def cut_one(pieces: Pieces) -> Cut:
        return cut_chromosome(plan, pieces, np.concatenate([means[key][part] for key, part in pieces.items()]), rows)

    with ThreadPoolExecutor(job_threads()) as pool:
        cuts = list(pool.map(cut_one, [pieces for _, pieces in chromosomes]))
    blocks, scan_blocks = dict[str, Block](), dict[str, Block]()
    with create_file(plan.paths.block_variants(cut), KIND, {"qc": plan.config["qc"]}) as file:
        for (chromosome, pieces), found in zip(chromosomes, cuts, strict=True):
            runs = cutting.cut_blocks(sum(map(len, pieces.values())), plan.config["block_size"])
            for listed, parts in ((blocks, found.blocks), (scan_blocks, [pieces_at(pieces, run) for run in runs])):
                for taken in parts:
                    key = key_of(list(taken.items()))
                    listed[key] = _block(chromosome, taken, stores)
                    if key not in file:
                        write_block(file.create_group(key), taken, variants, means)
    n_variants = sum(block.n_variants for block in blocks.values())
    if plan.config["qc"]["ld_r2"]:
        notes.append(f"LD pruning removes {sum(cut.n_pruned for cut in cuts):,} variants and leaves {n_variants:,}")
    if any(block.chromosome == "X" for block in blocks.values()):
        notes.append(
            "chromosome X is analysed like the others, with males as the files code them; "
            "a call that a file marks as haploid is 0 or 2"
        )
    log.info("%s", "\n".join(notes))
    warning = border_warning(plan, [tagged for cut in cuts for tagged in cut.tagged], n_variants)
    of_files = [line for store in stores.values() for line in store.warnings]
    of_files += repeat_warnings(plan, (pieces for _, pieces in chromosomes), variants)
    write_record(plan.paths.block_list(cut), BlockList(blocks, scan_blocks, notes, warning, of_files))


def _block(chromosome: str | None, pieces: Pieces, stores: dict[str, _Screened]) -> Block:
    value_bytes, allele_counts = (
        max(stores[key].value_bytes for key in pieces),
        all(stores[key].allele_counts for key in pieces),
    )
    return Block(chromosome, sum(map(len, pieces.values())), list(pieces), value_bytes, allele_counts)


def _screen(plan: Plan, key: str, notes: list[str]) -> _Screened:
    with Store(plan.paths.store(key)) as store:
        moments = moments_of_rows(store, StudyData(plan).rows(key, plan.qc_set)) if plan.qc_set else store.moments
        if store.allele_counts:
            qc = plan.config["qc"]
            passes = cutting.passes_qc(moments.mean, moments.missing_rate, maf=qc["maf"], missing=qc["missing"])
            notes.append(f"{plan.sources[key].path}: {int(passes.sum()):,} of {len(passes):,} variants pass QC")
        else:
            passes = np.ones(store.n_variants, dtype=bool)
            notes.append(f"{plan.sources[key].path}: not allele counts, so QC and min_cell_count are not applied")
        return _Screened(store.variants, moments.mean, passes, store.value_bytes, store.allele_counts, store.warnings)


def _place_variants(plan: Plan, stores: dict[str, _Screened], notes: list[str]) -> None:
    from gxeflow.io.variant_table import annotate, read_variant_table

    path = Path(plan.config["variants"]).expanduser()
    if table_key(path) != plan.variants_key:
        raise InputError("changed after the run began; start the run again", file=path)
    unplaced = {plan.sources[key].path: store for key, store in stores.items() if store.variants.position is None}
    if not unplaced:
        notes.append(f"{path}: is not used, as every genotype file has positions of its own")
        return
    own = {file: store.variants for file, store in unplaced.items()}
    for file, variants in annotate(own, read_variant_table(path), path).items():
        unplaced[file].variants = variants


def _by_chromosome(stores: dict[str, _Screened]) -> list[tuple[str | None, Pieces]]:
    """Each chromosome's variants in genome order, then those of each file that names no chromosome."""
    placed: dict[str, list[tuple[int, str, Integers]]] = {}
    unplaced: list[tuple[str | None, Pieces]] = []
    for key, store in stores.items():
        variants = store.variants
        if variants.chromosome is None:
            unplaced.append((None, {key: np.flatnonzero(store.passes)}))
            continue
        for name in np.unique(variants.chromosome[store.passes]).tolist():
            chosen = np.flatnonzero(store.passes & (variants.chromosome == name))
            start = 0 if variants.position is None else int(variants.position[chosen[0]])
            placed.setdefault(name, []).append((start, key, chosen))
    ordered: list[tuple[str | None, Pieces]] = [
        (name, {key: chosen for _, key, chosen in sorted(placed[name], key=lambda piece: piece[0])})
        for name in sorted(placed, key=chromosome_order)
    ]
    return ordered + unplaced
