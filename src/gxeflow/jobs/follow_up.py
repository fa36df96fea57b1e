"""The jobs that read what a scan's follow-up needs: the variants to adjust for, and the genes."""

from gxeflow.errors import InputError
from gxeflow.files.hdf5 import write_arrays
from gxeflow.files.records import read_record, write_record
from gxeflow.genotypes.formats.source import CHANGED
from gxeflow.genotypes.genes import NO_GENES, Genes
from gxeflow.genotypes.selection import Conditions
from gxeflow.genotypes.variants import with_letter
from gxeflow.jobs.genotypes import open_stores
from gxeflow.pipeline.inputs import genes_file
from gxeflow.pipeline.paths import table_key
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import CONDITION, GENES
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData


def condition(plan: Plan, conditions: str) -> None:
    stores, rows = open_stores(plan, plan.scanned).files, StoredData(plan).rows(plan.scanned)
    write_arrays(plan.path(CONDITION(conditions)), Conditions.read(plan.config["scan"]["condition"], stores, rows))


def genes(plan: Plan, genes: str) -> None:
    path = genes_file(plan.config)
    assert path is not None
    found = Genes.read(path)
    if table_key(path) != genes:
        raise InputError(CHANGED, file=path)
    write_record(plan.path(GENES(genes)), found)


def read_genes(plan: Plan) -> Genes:
    """None of them, if there is no file or its job has failed."""
    if not ((path := plan.path(GENES(str(plan.genes)))).exists() and (schedule := Schedule(plan)).has_blocks):
        return NO_GENES
    return read_record(path, Genes).renamed(lambda name: with_letter(name, schedule.listed.autosomes))
