"""The jobs that find principal components and clusters."""

from gxeflow.analyses.ancestry.fit import find_ancestry
from gxeflow.analyses.ancestry.shared import find_shared
from gxeflow.arrays import Flags
from gxeflow.files.hdf5 import write_arrays
from gxeflow.genotypes.autosomes import Ends
from gxeflow.jobs.genotypes import open_whole_stores
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import Ancestry, SharedAncestry


def ancestry(task: Ancestry, scope: Scope) -> None:
    data, blocks, options = scope.data, scope.blocks(task.blocks.parts), task.options.values
    unrelated = _unrelated(task, scope)
    with scope.hardware.allocate() as allocation:
        found = find_ancestry(blocks, data.rows(task.blocks.files, task.samples), options, allocation, unrelated)
    write_arrays(scope.path(task.components), found, allocation.provenance | options)


def shared_ancestry(task: SharedAncestry, scope: Scope) -> None:
    data, ends = scope.data, Ends.of(open_whole_stores(task.genotypes, scope))
    samples, unrelated = (task.genotypes.files, task.samples), _unrelated(task, scope)
    covariates = data.covariates(task.covariates, *samples)
    with scope.hardware.allocate() as allocation:
        found = find_shared(ends, data.rows(*samples), covariates, unrelated, task.n_variants, allocation)
    write_arrays(scope.path(task.components), found, allocation.provenance)


def _unrelated(task: Ancestry | SharedAncestry, scope: Scope) -> Flags | None:
    """Say which of the task's samples are unrelated, if any are not."""
    seen = scope.data.members(task.samples) if task.samples else slice(None)
    return scope.data.members(task.unrelated)[seen] if task.unrelated else None
