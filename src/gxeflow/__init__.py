"""Genome-wide gene-by-environment studies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gxeflow.machine import find_room_for_caches, let_idle_threads_sleep

if TYPE_CHECKING:
    from gxeflow.api import AncestryResult, ScanResult, VarianceResult, ancestry, monsterlm, ols, robust, scan
    from gxeflow.api.beyond import ScoresResult, SetsResult, scores, sets
    from gxeflow.api.parts import PartsResult, joint, partition
    from gxeflow.bundle import SNAKEFILE
    from gxeflow.cohort.tables import TableOptions, read_table
    from gxeflow.errors import GxeflowError, InputError
    from gxeflow.genotypes.matrix import read_genotypes
    from gxeflow.pooling.gem import export
    from gxeflow.pooling.results import MetaResult, meta

__version__ = "0.3.0"

find_room_for_caches()
let_idle_threads_sleep()

__all__ = [
    "SNAKEFILE",
    "AncestryResult",
    "GxeflowError",
    "InputError",
    "MetaResult",
    "PartsResult",
    "ScanResult",
    "ScoresResult",
    "SetsResult",
    "TableOptions",
    "VarianceResult",
    "__version__",
    "ancestry",
    "export",
    "joint",
    "meta",
    "monsterlm",
    "ols",
    "partition",
    "read_genotypes",
    "read_table",
    "robust",
    "scan",
    "scores",
    "sets",
]

# Each name is imported on first use, as every job and every parse of the Snakefile imports this package.
_MODULES = {
    "api": ("AncestryResult", "ScanResult", "VarianceResult", "ancestry", "monsterlm", "ols", "robust", "scan"),
    "api.beyond": ("ScoresResult", "SetsResult", "scores", "sets"),
    "api.parts": ("PartsResult", "joint", "partition"),
    "bundle": ("SNAKEFILE",),
    "errors": ("GxeflowError", "InputError"),
    "genotypes.matrix": ("read_genotypes",),
    "pooling.gem": ("export",),
    "pooling.results": ("MetaResult", "meta"),
    "cohort.tables": ("TableOptions", "read_table"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
