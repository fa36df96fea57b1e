"""The jobs that compare samples: the one that lists related pairs, and the survey."""

from dataclasses import replace

import numpy as np

from gxeflow.analyses.ancestry import NOT_AUTOSOMES
from gxeflow.analyses.kinship import SURVEYED_VARIANTS, Survey
from gxeflow.analyses.kinship.find import find_pairs
from gxeflow.analyses.kinship.survey import mean_ld_score, warn_of_relatives
from gxeflow.arrays import evenly_spaced
from gxeflow.files.hdf5 import write_arrays
from gxeflow.files.records import write_record
from gxeflow.genotypes.blocks import SampleRows, VariantSet
from gxeflow.genotypes.reader import Genotypes
from gxeflow.genotypes.variants import PARTLY_HAPLOID
from gxeflow.jobs.genotypes import open_stores
from gxeflow.pipeline import tasks
from gxeflow.pipeline.scope import Scope
from gxeflow.threads import job_threads

SURVEYED_BLOCKS = 24
LONG_CHROMOSOME = 25_000_000


def kinship(task: tasks.Kinship, scope: Scope) -> None:
    """Compare the samples on all autosomal variants. QC cannot choose, as it sees no relatives that are dropped."""
    genotypes = replace(task.genotypes, files=tuple(file for file in task.genotypes.files if not file.lacks_samples))
    parts = [_on_autosomes(*item) for item in open_stores(genotypes, scope).files.items()]
    rows = scope.data.rows(genotypes.files, task.samples)
    with scope.hardware.allocate() as allocation:
        found = find_pairs(list(filter(len, parts)), rows, task.lowest, allocation)
    write_arrays(scope.path(task.pairs), found, allocation.provenance)


def _on_autosomes(key: str, file: Genotypes) -> VariantSet:
    """Pick the variants on the autosomes or, as PLINK 2 does, in the pseudoautosomal regions."""
    by_page = []
    for start, page in file.pages():
        is_haploid = np.isin([""] if page.chromosome is None else page.chromosome, PARTLY_HAPLOID)
        by_page.append(start + np.flatnonzero(~(is_haploid | page.is_withdrawn)))
    places = np.concatenate(by_page)
    return VariantSet(None, {key: file}, {key: places}, np.broadcast_to(np.nan, len(places)), is_screened=False)


def survey(task: tasks.Survey, scope: Scope) -> None:
    def opened(blocks: tasks.Blocks) -> tuple[list[VariantSet], SampleRows]:
        return scope.blocks(blocks.parts), scope.data.rows(blocks.files, task.samples)

    relatives, ld_score = None, None
    if task.for_relatives and (some := _some_blocks(task.for_relatives)).parts:
        is_long = _is_long(some, scope)
        if is_long or not task.is_regional:
            relatives = warn_of_relatives(*opened(some), job_threads(), is_long=is_long)
    if task.for_ld and (some := _some_blocks(task.for_ld)).parts:
        ld_score = mean_ld_score(*opened(some), task.maf)
    write_record(scope.path(task.survey), Survey(relatives, ld_score))


def _some_blocks(blocks: tasks.Blocks) -> tasks.Blocks:
    places = [at for at, part in enumerate(blocks.parts) if part.block.chromosome not in NOT_AUTOSOMES]
    # Small blocks must all be taken, or there would be too few variants.
    most = max(SURVEYED_BLOCKS, SURVEYED_VARIANTS // max([1, *(blocks.parts[at].block.n_variants for at in places)]))
    chosen = [places[number] for number in evenly_spaced(len(places), most)]
    labels = tuple(blocks.labels[at] for at in chosen) if blocks.labels else ()
    return replace(blocks, parts=tuple(blocks.parts[at] for at in chosen), labels=labels)


def _is_long(blocks: tasks.Blocks, scope: Scope) -> bool:
    if len({part.chromosome for part in blocks.parts}) != 1:
        return True
    first, last = (scope.labels(blocks.labels[at]).get("position") for at in (0, -1))
    return first is not None and last is not None and last.max() - first.min() > LONG_CHROMOSOME
