"""The jobs that compare samples: the one that lists related pairs, and the survey."""

from collections.abc import Sequence

import numpy as np

from gxeflow.analyses.ancestry import NOT_AUTOSOMES
from gxeflow.analyses.kinship import SURVEYED_VARIANTS, Survey
from gxeflow.analyses.kinship.find import find_pairs
from gxeflow.analyses.kinship.survey import mean_ld_score, warn_of_relatives
from gxeflow.arrays import evenly_spaced
from gxeflow.cohort.selection import lowest_kinship
from gxeflow.files.hdf5 import write_arrays
from gxeflow.files.records import write_record
from gxeflow.genotypes.blocks import SampleRows, VariantSet
from gxeflow.genotypes.reader import Genotypes
from gxeflow.genotypes.variants import PARTLY_HAPLOID
from gxeflow.jobs.genotypes import open_stores, read_blocks, read_labels
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import KINSHIP, SURVEY
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData
from gxeflow.threads import job_threads

SURVEYED_BLOCKS = 24
LONG_CHROMOSOME = 25_000_000


def kinship(plan: Plan, kinship: str) -> None:
    """From all the autosomes' variants. QC cannot choose among them, as it sees no relatives that are dropped."""
    stores = open_stores(plan, [key for key, source in plan.fitted.items() if not source.lacks_samples]).files
    parts, rows = [_on_autosomes(*item) for item in stores.items()], StoredData(plan).rows(stores, plan.kinship_set)
    with plan.allocate(int(plan.hardware.on_gpu)) as allocation:
        found = find_pairs(list(filter(len, parts)), rows, lowest_kinship(plan.config["samples"]), allocation)
    write_arrays(plan.path(KINSHIP(kinship)), found, allocation.provenance)


def _on_autosomes(key: str, file: Genotypes) -> VariantSet:
    """Or in the pseudoautosomal regions, as in PLINK 2."""
    by_page = []
    for start, page in file.pages():
        is_haploid = np.isin([""] if page.chromosome is None else page.chromosome, PARTLY_HAPLOID)
        by_page.append(start + np.flatnonzero(~(is_haploid | page.is_withdrawn)))
    places = np.concatenate(by_page)
    return VariantSet(None, {key: file}, {key: places}, np.broadcast_to(np.nan, len(places)), is_screened=False)


def survey(plan: Plan, survey: str) -> None:
    schedule, relatives, ld_score = Schedule(plan), None, None
    if blocking := plan.surveyed.get("relatives"):
        keys = _some_blocks(schedule, of_scan=blocking != plan.blocking or not schedule.blocks)
        is_long = _is_long(schedule, keys, blocking)
        if keys and (is_long or not plan.config["qc"]["regions"]):
            relatives = warn_of_relatives(*_opened(schedule, keys, blocking), job_threads(), is_long=is_long)
    if blocking := plan.surveyed.get("ld_score"):
        blocks, rows = _opened(schedule, _some_blocks(schedule, of_scan=True), blocking)
        ld_score = mean_ld_score(blocks, rows, plan.config["qc"]["maf"]) if blocks else None
    write_record(plan.path(SURVEY(survey)), Survey(relatives, ld_score))


def _some_blocks(schedule: Schedule, *, of_scan: bool) -> list[str]:
    listed = schedule.listed.scan_blocks if of_scan else schedule.blocks
    keys = [key for key, block in listed.items() if block.chromosome not in NOT_AUTOSOMES]
    # Small blocks must all be taken, or there would be too few variants.
    most = max(SURVEYED_BLOCKS, SURVEYED_VARIANTS // max([1, *(listed[key].n_variants for key in keys)]))
    return [keys[number] for number in evenly_spaced(len(keys), most)]


def _is_long(schedule: Schedule, keys: Sequence[str], blocking: str) -> bool:
    if len({schedule.chromosome_of(key) for key in keys}) != 1:
        return True
    first, last = (read_labels(schedule.plan, key, blocking).get("position") for key in (keys[0], keys[-1]))
    return first is not None and last is not None and last.max() - first.min() > LONG_CHROMOSOME


def _opened(schedule: Schedule, keys: Sequence[str], blocking: str) -> tuple[list[VariantSet], SampleRows]:
    blocks, plan = read_blocks(schedule, keys, blocking), schedule.plan
    return blocks, StoredData(plan).rows({store for block in blocks for store in block.pieces}, plan.survey_set)
