"""Genome-wide gene-by-environment studies."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, as every job and every parse of the Snakefile imports this package.
_PUBLIC = {
    "read_genotypes": "gxeflow.io.genotypes",
    "read_table": "gxeflow.io.tables",
    "TableOptions": "gxeflow.io.tables",
    "InputError": "gxeflow.errors",
}

__all__ = ["__version__", *_PUBLIC]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_PUBLIC})
