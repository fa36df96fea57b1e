"""The job that finds principal components and clusters."""

from gxeflow.analyses.ancestry.fit import find_ancestry
from gxeflow.files.hdf5 import write_arrays
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import Ancestry


def ancestry(task: Ancestry, scope: Scope) -> None:
    data, blocks, options = scope.data, scope.blocks(task.blocks.parts), task.options.values
    seen = data.members(task.samples) if task.samples else slice(None)
    unrelated = data.members(task.unrelated)[seen] if task.unrelated else None
    with scope.hardware.allocate() as allocation:
        found = find_ancestry(blocks, data.rows(task.blocks.files, task.samples), options, allocation, unrelated)
    write_arrays(scope.path(task.components), found, allocation.provenance | options)
