"""Cutting one chromosome into blocks for the regressions, with regard to LD."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gxeflow.io.packed import VALUE_OF_CODE
from gxeflow.io.store import Store
from gxeflow.linalg.spans import evenly_spaced, spans
from gxeflow.model import linkage
from gxeflow.model.arrays import Floats, Integers
from gxeflow.model.blocks import border_reach, cut_blocks
from gxeflow.planning.plan import Plan
from gxeflow.planning.study_data import StudyData
from gxeflow.stages.block_file import Pieces, consecutive_runs, pieces_at

ENTRIES_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Cut:
    """`tagged` has, for each border, the r² of the variants that are in LD across it."""

    blocks: list[Pieces]
    n_pruned: int
    tagged: list[Floats]


def compared_rows(plan: Plan) -> dict[str, Integers]:
    """The rows of each store that LD is measured in: evenly spaced among the samples that QC sees."""
    rows = {store: StudyData(plan).rows(store, plan.qc_set) for store in plan.sources}
    n_samples = len(next(iter(rows.values())))
    chosen = evenly_spaced(n_samples, linkage.LD_SAMPLES)
    return {store: all_rows[chosen] for store, all_rows in rows.items()}


def cut_chromosome(plan: Plan, pieces: Pieces, means: Floats, rows: Mapping[str, Integers]) -> Cut:
    qc, size, low_ld = plan.config["qc"], plan.config["block_size"], plan.config["block_borders"] == "low_ld"
    with ExitStack() as stack:
        stores = {key: stack.enter_context(Store(plan.paths.store(key))) for key in pieces}

        def reader(of: Pieces) -> linkage.Reader:
            return lambda places: np.vstack(
                [_read(stores[key], variants, rows[key]) for key, variants in pieces_at(of, places).items()]
            )

        kept = np.ones(len(means), dtype=bool)
        if qc["ld_r2"]:
            counted = all(store.allele_counts for store in stores.values())
            frequency = np.nan_to_num(means / 2) * counted
            kept = linkage.prune(reader(pieces), frequency, window=qc["ld_window"], step=qc["ld_step"], r2=qc["ld_r2"])
        pruned, n_variants = pieces_at(pieces, np.flatnonzero(kept)), int(kept.sum())
        read, runs = reader(pruned), cut_blocks(n_variants, size, low_ld=low_ld)
        if low_ld and len(runs) > 1:
            borders = [linkage.weakest_border(read, int(run[0]), border_reach(size), n_variants) for run in runs[1:]]
            runs = np.split(np.arange(n_variants), borders)
        tagged = [linkage.tagged_across(read, before, after) for before, after in pairwise(runs)]
    return Cut([pieces_at(pruned, run) for run in runs], len(kept) - n_variants, tagged)


def border_warning(plan: Plan, borders: list[Floats], n_variants: int) -> str | None:
    """`borders` has what `tagged_across` found at each."""
    if not (crossed := [tagged for tagged in borders if len(tagged)]):
        return None
    r2 = np.concatenate(crossed)
    remedy = "larger blocks" + ("" if plan.config["block_borders"] == "low_ld" else " or `block_borders: low_ld`")
    return (
        f"LD crosses {len(crossed)} of {len(borders)} block borders, with r² up to {r2.max():.2f}: the effects of "
        f"{len(r2):,} of {n_variants:,} variants are partly counted twice, which raises the estimates; "
        f"{remedy} would lessen that"
    )


def _read(store: Store, variants: Integers, rows: Integers) -> linkage.Singles:
    values, shifts = np.empty((len(variants), len(rows)), dtype=np.float32), (2 * (rows % 4)).astype(np.uint8)
    for part in spans(len(variants), max(1, ENTRIES_AT_ONCE // store.n_samples)):
        for place, start, stop in consecutive_runs(variants[part]):
            target = values[part][place : place + stop - start]
            if store.hard_calls:
                target[:] = VALUE_OF_CODE.take(store.read_packed(start, stop).take(rows // 4, axis=1) >> shifts & 3)
            else:
                target[:] = store.read_values(start, stop).take(rows, axis=1)
    return values
