"""Quality control, and cutting what is left into blocks."""

import logging

import numpy as np

from gxeflow.errors import InputError
from gxeflow.io.hdf5 import create_file, open_file
from gxeflow.io.store import Store
from gxeflow.io.variants import chromosome_order
from gxeflow.model import blocks as cutting
from gxeflow.model.arrays import Integers
from gxeflow.planning.keys import key_of
from gxeflow.planning.plan import Block, BlockList, Plan
from gxeflow.planning.records import write_record

log = logging.getLogger(__name__)

KIND = "blocks"
Pieces = dict[str, Integers]  # the variants taken from each store


def cut_blocks(plan: Plan, cut: str) -> None:
    notes: list[str] = []
    chromosomes, value_bytes = _passing_variants(plan, notes)
    blocks: dict[str, Block] = {}
    with create_file(plan.paths.block_variants(cut), KIND, {"qc": plan.config["qc"]}) as file:
        for chromosome, pieces in chromosomes:
            stores, variants = list(pieces), np.concatenate(list(pieces.values()))
            owners = np.repeat(np.arange(len(stores)), [len(piece) for piece in pieces.values()])
            for run in cutting.cut_blocks(len(variants), plan.config["block_size"]):
                taken = {stores[owner]: variants[run][owners[run] == owner] for owner in np.unique(owners[run])}
                key = key_of(list(taken.items()))
                blocks[key] = Block(chromosome, len(run), list(taken), max(value_bytes[store] for store in taken))
                for store, indices in taken.items():
                    file[f"{key}/{store}"] = indices
        if not blocks:
            raise InputError(f"no variant passes: {'; '.join(notes[:3])}", place="key `qc`")
    log.info("%s", "\n".join(notes))
    write_record(plan.paths.block_list(cut), BlockList(blocks, notes))


def read_pieces(plan: Plan, key: str, block: Block) -> Pieces:
    with open_file(plan.paths.block_variants(plan.cut), KIND) as file:
        return {store: file[key][store][:] for store in block.stores}


def _passing_variants(plan: Plan, notes: list[str]) -> tuple[list[tuple[str | None, Pieces]], dict[str, int]]:
    """Each chromosome's variants in genome order, then those of each file that names no chromosome."""
    placed: dict[str, list[tuple[int, str, Integers]]] = {}
    unplaced: list[tuple[str | None, Pieces]] = []
    value_bytes = {}
    for key, source in plan.sources.items():
        with Store(plan.paths.store(key)) as store:
            variants, value_bytes[key] = store.variants, store.value_bytes
            if store.allele_counts:
                passes = cutting.passes_qc(store.moments.mean, store.moments.missing_rate, **plan.config["qc"])
                notes.append(f"{source.path}: {int(passes.sum()):,} of {len(passes):,} variants pass QC")
            else:
                passes = np.ones(store.n_variants, dtype=bool)
                notes.append(f"{source.path}: QC is not applied, as the values are not allele counts or dosages")
        if variants.chromosome is None:
            unplaced.append((None, {key: np.flatnonzero(passes)}))
            continue
        for name in np.unique(variants.chromosome[passes]).tolist():
            chosen = np.flatnonzero(passes & (variants.chromosome == name))
            start = 0 if variants.position is None else int(variants.position[chosen[0]])
            placed.setdefault(name, []).append((start, key, chosen))
    if "X" in placed:
        notes.append("chromosome X is analysed like the others, with haploid males coded 0 or 2")
    ordered: list[tuple[str | None, Pieces]] = [
        (name, {key: chosen for _, key, chosen in sorted(placed[name], key=lambda piece: piece[0])})
        for name in sorted(placed, key=chromosome_order)
    ]
    return ordered + unplaced, value_bytes
