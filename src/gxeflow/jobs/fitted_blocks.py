"""The job that balances a ridge, and the blocks with all that a fit needs to know of each variant."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from gxeflow.files.hdf5 import create_file, open_file
from gxeflow.genotypes.blocks import VariantSet
from gxeflow.jobs.annotations import with_marks
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import Balance, Fitting, Part

KIND = "penalties"


def balance(task: Balance, scope: Scope) -> None:
    with scope.hardware.allocate() as allocation:
        penalties = scope.data.balanced(task, scope.blocks(task.blocks.parts), allocation)
        allocation.release_memory()
    with create_file(scope.path(task.penalties), KIND, allocation.provenance) as file:
        file["penalties"] = np.concatenate(penalties)


def read_fitted_blocks(scope: Scope, parts: Sequence[Part], fittings: Collection[Fitting]) -> list[VariantSet]:
    """Open the blocks, with their marks and penalties if any of the fittings needs them.

    Fittings that have penalties are read with those of their own model alone.
    """
    blocks = scope.blocks(parts)
    for annotations in {fitting.annotations for fitting in fittings if fitting.annotations}:
        blocks = with_marks(blocks, parts, annotations, scope)
    for task in {fitting.balance for fitting in fittings if fitting.balance}:
        with open_file(scope.path(task.penalties), KIND) as file:
            edges = np.cumsum([part.block.n_variants for part in task.blocks.parts])[:-1]
            by_part = dict(zip(task.blocks.parts, np.split(file["penalties"][:], edges), strict=True))
        blocks = [replace(block, penalties=by_part[part]) for block, part in zip(blocks, parts, strict=True)]
    return blocks
