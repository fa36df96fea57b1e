"""The file that says which variants each block has, and what they are called."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gxeflow.io.hdf5 import open_file
from gxeflow.io.variants import Variants
from gxeflow.model.arrays import Floats, Integers
from gxeflow.planning.plan import Block, Plan

KIND = "blocks"
LABELS = ("id", "chromosome", "position", "counted_allele", "other_allele")
Pieces = dict[str, Integers]  # the variants taken from each store


def pieces_at(pieces: Pieces, places: Integers) -> Pieces:
    """The variants at ascending `places` among all that the pieces hold."""
    taken, start = {}, 0
    for store, variants in pieces.items():
        first, end = np.searchsorted(places, [start, start + len(variants)])
        if first < end:
            taken[store] = variants[places[first:end] - start]
        start += len(variants)
    return taken


def consecutive_runs(variants: Integers) -> Iterator[tuple[int, int, int]]:
    """(place in `variants`, first variant, end) of each run of consecutive variants."""
    edges = [0, *(np.flatnonzero(np.diff(variants) != 1) + 1).tolist(), len(variants)]
    for start, stop in pairwise(edges):
        yield start, int(variants[start]), int(variants[stop - 1]) + 1


def write_block(
    group: h5py.Group, pieces: Pieces, variants: Mapping[str, Variants], means: Mapping[str, Floats]
) -> None:
    group.create_group("pieces").update(pieces)
    group["means"] = np.concatenate([means[store][chosen] for store, chosen in pieces.items()])
    for name in LABELS:
        columns = [getattr(variants[store], "ids" if name == "id" else name) for store in pieces]
        if all(column is not None for column in columns):
            values = np.concatenate([column[chosen] for column, chosen in zip(columns, pieces.values(), strict=True)])
            if name != "position":
                values = np.array(values.tolist(), dtype=h5py.string_dtype())
            group[f"labels/{name}"] = values


def read_pieces(plan: Plan, key: str, block: Block) -> Pieces:
    with open_file(plan.paths.block_variants(plan.cut), KIND) as file:
        return {store: file[key]["pieces"][store][:] for store in block.stores}


def read_means(plan: Plan, key: str) -> Floats:
    """Each variant's mean over the samples that QC saw."""
    with open_file(plan.paths.block_variants(plan.cut), KIND) as file:
        return file[key]["means"][:]


def read_labels(plan: Plan, key: str) -> dict[str, NDArray[Any]]:
    """Those of `LABELS` that are known."""
    with open_file(plan.paths.block_variants(plan.cut), KIND) as file:
        return {name: (item if name == "position" else item.asstr())[:] for name, item in file[key]["labels"].items()}
