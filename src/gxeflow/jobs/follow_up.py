"""The jobs that read what a scan's follow-up needs: the variants to adjust for, the males and the genes."""

from gxeflow.files.hdf5 import write_arrays
from gxeflow.files.records import write_record
from gxeflow.genotypes.genes import Genes
from gxeflow.genotypes.selection import Conditions
from gxeflow.jobs.genotypes import open_stores, with_ploidy
from gxeflow.pipeline import tasks
from gxeflow.pipeline.scope import Scope


def condition(task: tasks.Condition, scope: Scope) -> None:
    stores, rows = with_ploidy(open_stores(task.genotypes, scope), task, scope), scope.data.rows(task.genotypes.files)
    write_arrays(scope.path(task.variants), Conditions.read(task.ids, stores, rows))


def find_males(task: tasks.FindMales, scope: Scope) -> None:
    write_arrays(scope.path(task.males), scope.data.males(task, scope.blocks(task.blocks.parts)))


def genes(task: tasks.Genes, scope: Scope) -> None:
    write_record(scope.path(task.genes), Genes.read(task.file.path, task.assembly))
