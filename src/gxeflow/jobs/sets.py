"""The jobs that list the sets of rare variants, and test them."""

from collections.abc import Sequence

from gxeflow.analyses.sets import TestedSets
from gxeflow.analyses.sets.lists import SetList
from gxeflow.analyses.sets.lists import list_sets as list_from_files
from gxeflow.analyses.sets.run import test_sets
from gxeflow.arrays import Integers
from gxeflow.files.hdf5 import read_arrays, store_arrays, write_arrays
from gxeflow.genotypes.blocks import VariantSet
from gxeflow.genotypes.index import VariantIndex
from gxeflow.genotypes.quality import Judge
from gxeflow.pipeline.keys import digest
from gxeflow.pipeline.null_models import NullModels
from gxeflow.pipeline.pieces import address
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.study_data import StudyData
from gxeflow.pipeline.tasks import FitSets, ListSets, SetTests
from gxeflow.threads import job_threads


def list_sets(task: ListSets, scope: Scope) -> None:
    index = VariantIndex(scope.each_labels(task.blocks.labels), task.blocks.autosomes)
    write_arrays(scope.path(task.sets), listed_by(task, index))


def listed_by(task: ListSets, index: VariantIndex) -> SetList:
    files = (None if file is None else file.path for file in (task.file, task.annotation))
    return list_from_files(next(files), next(files), task.masks, index, task.assembly)


def fit_sets(task: FitSets, scope: Scope) -> None:
    pieces, listing, label = scope.pieces, task.tests[0].listing, digest(task.chromosome)
    if lacking := [tests for tests in task.tests if label not in pieces.find(tests)]:
        listed, blocks = read_arrays(scope.path(listing.sets), SetList), scope.blocks(listing.blocks.parts)
        found = tested_sets(
            lacking, listed, listing.entries_on(task.chromosome, listed), blocks, scope.data, job_threads()
        )
        with pieces.storing([(tests, label) for tests in lacking]) as file:
            for tests, own in zip(lacking, found, strict=True):
                store_arrays(file.create_group(address(tests, label)), own)
    scope.sign(task.receipt, (pieces.find(tests)[label] for tests in task.tests))


def tested_sets(
    tests: Sequence[SetTests],
    listed: SetList,
    entries: Integers,
    blocks: Sequence[VariantSet],
    data: StudyData,
    workers: int,
) -> list[TestedSets]:
    """Test some entries of the list for some pairs. The job and the Python function share this."""
    first, models = tests[0], NullModels(data, {})
    fitted = {
        null: models.model(null, design, fit)
        for null, design, fit in models.fits(dict.fromkeys(one.null for one in tests))
    }
    files = first.listing.blocks.files
    judge = Judge(first.qc.values | {"maf": 0}, data.rows(files, first.qc_samples))
    return test_sets(
        listed, entries, [fitted[one.null] for one in tests], blocks, data.rows(files), judge, first.maf, workers
    )
