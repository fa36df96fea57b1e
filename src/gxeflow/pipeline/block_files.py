"""The file that `cut_blocks` writes: a list of its blocks, and each one's variants and labels under their digests."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import h5py

from gxeflow.files.hdf5 import load_arrays, open_file, read_values, store_arrays, write_values
from gxeflow.genotypes.blocks import Block, Labels, VariantSet
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.ploidy import HaploidStretch
from gxeflow.genotypes.variants import HUMAN
from gxeflow.pipeline.keys import digest

KIND = "blocks"


@dataclass(frozen=True)
class BlockList:
    """What is kept of a `genotypes.qc.Blocking` for planning. Blocks, and their `labels`, go by the blocks' digests."""

    blocks: dict[str, Block] = field(default_factory=dict)
    scan_blocks: dict[str, Block] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    border_warning: str | None = None
    warnings: list[str] = field(default_factory=list)
    autosomes: int = HUMAN
    labels: dict[str, str] = field(default_factory=dict)


class BlockWriter:
    def __init__(self, file: h5py.File) -> None:
        self._file, self._labels = file, dict[str, str]()

    def add(self, variants: VariantSet, read_labels: Callable[[], Labels]) -> str:
        """Store a block, unless it is there already, and return its digest."""
        means = {"means": variants.means} if variants.is_screened else {}
        ploidy = {
            f"ploidy/{name}/{number}": stretch
            for name, places in variants.pieces.items()
            for number, stretch in enumerate(variants.files[name].ploidy)
            if stretch.has(places).any()
        }
        if (key := digest(variants.pieces, means, *ploidy.values())) not in self._labels:
            labels, group = read_labels(), self._file.create_group(key)
            self._labels[key] = digest(labels)
            group.create_group("pieces").update(variants.pieces)
            group.update(means)
            for name, stretch in ploidy.items():
                store_arrays(group.create_group(name), stretch)
            if self._labels[key] not in self._file:
                for name, values in labels.items():
                    write_values(self._file, f"{self._labels[key]}/{name}", values)
        return key

    def labels(self, key: str) -> Labels:
        return labels_in(self._file[self._labels[key]])

    def finish(self, listed: BlockList) -> None:
        self._file["list"] = json.dumps(asdict(listed) | {"labels": self._labels})


def labels_in(group: h5py.Group) -> Labels:
    return {name: read_values(item) for name, item in group.items()}


def ploidy_in(block: h5py.Group, file: str) -> list[HaploidStretch]:
    return [load_arrays(group, HaploidStretch) for group in block.get(f"ploidy/{file}", {}).values()]


def read_block_list(path: Path) -> BlockList:
    with open_file(path, KIND) as file:
        listed = json.loads(file["list"][()])
    for name in ("blocks", "scan_blocks"):
        listed[name] = {
            key: Block(**own | {"encoding": Encoding(own["encoding"])}) for key, own in listed[name].items()
        }
    return BlockList(**listed)
