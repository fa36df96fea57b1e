"""What the tables, which have room only for a header, were made from and with."""

import platform
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from gxeflow import __version__

LIBRARIES = ("snakemake", "torch", "numpy", "scipy", "numba", "h5py", "pandas")


@dataclass(frozen=True)
class Results:
    config: dict[str, Any]
    genotype_files: list[str]
    versions: dict[str, str]


def library_versions() -> dict[str, str]:
    """A conda environment may lack some of them."""
    installed = {name: found.version for name in LIBRARIES for found in list(metadata.distributions(name=name))[:1]}
    return {"gxeflow": __version__, "Python": platform.python_version(), **installed}
