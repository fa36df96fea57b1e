"""The job that marks each block's variants by annotation, and the blocks with those marks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.errors import InputError
from gxeflow.files.hdf5 import create_file, open_file
from gxeflow.genotypes.annotations import marks_of, named_in
from gxeflow.genotypes.blocks import VariantSet, variants_of
from gxeflow.genotypes.formats.source import CHANGED
from gxeflow.jobs.genotypes import read_blocks, read_labels
from gxeflow.pipeline.inputs import annotation_files, annotations_key
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import ANNOTATE
from gxeflow.pipeline.schedule import Schedule

KIND = "annotations"


def annotate(plan: Plan, annotations: str, blocking: str) -> None:
    listed = Schedule(plan).listed
    keys, paths = list(listed.blocks), annotation_files(plan.config)
    parts = [variants_of(read_labels(plan, key)) for key in keys]
    named = (
        np.array([named_in(path, parts, listed.autosomes) for path in paths], dtype=bool)
        .reshape(-1, sum(map(len, parts)))
        .T
    )
    if annotations_key(plan.config) != annotations:
        raise InputError(CHANGED, file=" or ".join(map(str, paths)))
    with create_file(plan.path(ANNOTATE(annotations, blocking)), KIND) as file:
        file.update(zip(keys, np.split(named, np.cumsum(list(map(len, parts)))), strict=False))


def read_fitted_blocks(schedule: Schedule, keys: Sequence[str], batches: Iterable[str]) -> list[VariantSet]:
    """With marks, if any of the batches needs them."""
    plan, blocks = schedule.plan, read_blocks(schedule, keys)
    if not any(BLOCK_ANALYSES[plan.batches[key].analysis].is_annotated for key in batches):
        return blocks
    with open_file(plan.path(ANNOTATE(str(plan.annotations), plan.blocking)), KIND) as file:
        named = [file[part.whole][:][part.places] for part in map(schedule.all_parts.__getitem__, keys)]
    return [replace(block, marks=marks_of(block, own)) for block, own in zip(blocks, named, strict=True)]
