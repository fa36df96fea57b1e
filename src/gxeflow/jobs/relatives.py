"""The jobs that compare samples: the look at the cohort, the list of related pairs, and the survey of LD."""

from dataclasses import replace

from gxeflow.analyses.ancestry import NOT_AUTOSOMES
from gxeflow.analyses.kinship import SURVEYED_VARIANTS, Survey
from gxeflow.analyses.kinship.find import find_pairs
from gxeflow.analyses.kinship.survey import mean_ld_score
from gxeflow.analyses.look import look_at
from gxeflow.arrays import evenly_spaced
from gxeflow.files.hdf5 import write_arrays
from gxeflow.files.records import write_record
from gxeflow.jobs.genotypes import open_whole_stores
from gxeflow.pipeline import tasks
from gxeflow.pipeline.scope import Scope
from gxeflow.threads import job_threads

SURVEYED_BLOCKS = 24


def look(task: tasks.Look, scope: Scope) -> None:
    files, samples = open_whole_stores(task.genotypes, scope), (task.genotypes.files, task.samples)
    data = scope.data.rows(*samples), scope.data.covariates(task.covariates, *samples)
    write_record(scope.path(task.impression), look_at(files, *data, job_threads(), is_regional=task.is_regional))


def kinship(task: tasks.Kinship, scope: Scope) -> None:
    """Compare the samples on the sound autosomal variants. QC comes later, as it sees no relatives that are dropped."""
    files = open_whole_stores(task.genotypes, scope)
    rows = scope.data.rows(task.genotypes.files, task.samples)
    with scope.hardware.allocate() as allocation:
        found = find_pairs(files, rows, task.lowest, allocation, by_default=task.by_default)
    write_arrays(scope.path(task.pairs), found, allocation.provenance)


def survey(task: tasks.Survey, scope: Scope) -> None:
    parts = [part for part in task.blocks.parts if part.block.chromosome not in NOT_AUTOSOMES]
    # Small blocks must all be taken, or there would be too few variants.
    most = max(SURVEYED_BLOCKS, SURVEYED_VARIANTS // max([1, *(part.block.n_variants for part in parts)]))
    some = replace(task.blocks, parts=tuple(parts[number] for number in evenly_spaced(len(parts), most)))
    rows = scope.data.rows(some.files, task.samples)
    write_record(
        scope.path(task.survey), Survey(mean_ld_score(scope.blocks(some.parts), rows, task.maf) if parts else None)
    )
