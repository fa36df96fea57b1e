"""The job that marks each block's variants by annotation, and the blocks with those marks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gxeflow.files.hdf5 import create_file, open_file
from gxeflow.genotypes.annotations import marks_of, named_in
from gxeflow.genotypes.blocks import VariantSet, variants_of
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import Annotate, Part

KIND = "annotations"


def annotate(task: Annotate, scope: Scope) -> None:
    blocks = list(map(variants_of, scope.each_labels(task.blocks.labels)))
    by_file = np.array([named_in(file.path, blocks, task.blocks.autosomes) for file in task.files], dtype=bool)
    by_block = np.split(by_file.reshape(-1, sum(map(len, blocks))).T, np.cumsum(list(map(len, blocks)))[:-1])
    with create_file(scope.path(task.marks), KIND) as file:
        file.update(zip((part.whole for part in task.blocks.parts), by_block, strict=True))


def with_marks(blocks: Sequence[VariantSet], parts: Sequence[Part], task: Annotate, scope: Scope) -> list[VariantSet]:
    with open_file(scope.path(task.marks), KIND) as file:
        named = [file[part.whole][:][part.places] for part in parts]
    return [replace(block, marks=marks_of(block, own)) for block, own in zip(blocks, named, strict=True)]
