"""The jobs that need no genotypes: each model's design, each batch's targets, and the scans' null models."""

from gxeflow.analyses.scan.null_model import NullFit
from gxeflow.files.hdf5 import read_arrays, store_arrays, write_arrays
from gxeflow.genotypes.selection import Conditions
from gxeflow.genotypes.sex import Males
from gxeflow.pipeline.null_models import NullModels
from gxeflow.pipeline.pieces import ONLY, Pieces, address
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import DesignModel, DesignTraits, FindMales, NullModel, ScanNull


def design_model(task: DesignModel, scope: Scope) -> None:
    write_arrays(scope.path(task.design), scope.data.design(task), {"job": task.description})


def design_traits(task: DesignTraits, scope: Scope) -> None:
    write_arrays(scope.path(task.targets), scope.data.targets(task), {"job": task.description})


def scan_null(task: ScanNull, scope: Scope) -> None:
    if lacking := [null for null in task.nulls if not scope.pieces.find(null)]:
        with scope.pieces.storing([(null, ONLY) for null in lacking]) as file:
            for null, _, fit in null_models(scope, lacking[0]).fits(lacking):
                store_arrays(file.create_group(address(null, ONLY)), fit)
    scope.sign(task.receipt, (scope.pieces.find(null)[ONLY] for null in task.nulls))


def null_models(scope: Scope, null: NullModel) -> NullModels:
    """Prepare to make the null models that adjust for the same variants as this one, as all of a study's do."""
    if not null.condition:
        return NullModels(scope.data, {})
    found = read_arrays(scope.path(null.condition.variants), Conditions)
    return NullModels(scope.data, dict(zip(found.names, found.values, strict=True)))


def read_males(scope: Scope, task: FindMales) -> Males:
    return read_arrays(scope.path(task.males), Males)


def read_null_fit(pieces: Pieces, null: NullModel) -> NullFit:
    return pieces.read(null, ONLY, NullFit)[0]
