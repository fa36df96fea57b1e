"""Genotype files of every format, behind one interface.

A format is a module with `open_source(path, n_samples) -> Source`, and a line in `FORMATS`. If that line lists
suffixes of files `beside` the genotypes, the module also has `companions(path)`, which finds them.
"""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.opening import format_suffix, require_file
from gxeflow.genotypes.formats.source import Description, Source, float_runs
from gxeflow.genotypes.variants import Variants

__all__ = [
    "FORMATS",
    "Description",
    "GenotypeMatrix",
    "companion_files",
    "describe",
    "format_of",
    "open_source",
    "read_genotypes",
]
_NOT_MATRICES = (".ped", ".tped", ".traw", ".gen")


@dataclass(frozen=True)
class Format:
    module: str  # imported on first use, so that a job pays only for the libraries of its own format
    name: str
    suffixes: tuple[str, ...]
    beside: tuple[str, ...] = ()

    @property
    def reader(self) -> ModuleType:
        return import_module(f"{__name__}.{self.module}")


FORMATS = (
    Format("bed", "PLINK 1's .bed", (".bed",), (".bim", ".fam")),
    Format("pgen", "PLINK 2's .pgen", (".pgen",), (".pvar", ".psam")),
    Format("bgen", "BGEN", (".bgen",), (".sample", ".bgi")),
    Format("vcf", "VCF", (".vcf", ".bcf")),
    Format("hdf5", "HDF5", (".h5", ".hdf5", ".hdf", ".he5")),
    Format("rdata", "R data", (".rdata", ".rda", ".rds")),
)


_ANY_OTHER_SUFFIX = Format("text", "text", ())


def format_of(path: Path) -> Format:
    suffix = format_suffix(path)
    for known in FORMATS:
        if suffix in known.suffixes:
            return known
        if suffix in known.beside:
            raise InputError(f"holds no genotypes; name the {known.suffixes[0]} file beside it", file=path)
    if suffix in _NOT_MATRICES:
        cause = f"{suffix} files are not read; give a .bed file, such as `plink2 --make-bed` writes"
        raise InputError(cause, file=path)
    return _ANY_OTHER_SUFFIX


def companion_files(path: Path) -> list[Path]:
    """Every file that the genotypes are read from, `path` first."""
    require_file(path)
    known = format_of(path)
    return [path, *(known.reader.companions(path) if known.beside else ())]


def open_source(path: Path, *, n_samples: int | None = None) -> Source:
    companion_files(path)
    source: Source = format_of(path).reader.open_source(path, n_samples)
    shape = source.description.n_samples, source.description.n_variants
    if 0 in shape:
        raise InputError(f"the matrix is empty: {shape[0]} samples by {shape[1]} variants", file=path)
    return source


def describe(path: Path, *, n_samples: int | None = None) -> Description:
    """Shape and sample IDs. `n_samples` tells which axis of an HDF5 matrix holds the samples."""
    return open_source(path, n_samples=n_samples).description


class GenotypeMatrix:
    """Samples by variants."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.shape = (source.description.n_samples, source.description.n_variants)
        self.samples = source.description.samples

    def __repr__(self) -> str:
        return f"<GenotypeMatrix of {self.shape[0]} samples by {self.shape[1]} variants: {self._source.path}>"

    @property
    def sample_ids(self) -> NDArray[np.str_] | None:
        return None if self.samples is None else self.samples.iid

    @cached_property
    def variants(self) -> Variants:
        return self._source.variants()

    @property
    def variant_ids(self) -> NDArray[Any]:
        return self.variants.ids

    def to_numpy(self) -> NDArray[np.float64]:
        """The whole matrix in memory, with NaN for missing."""
        matrix = np.empty(self.shape, order="C" if self._source.by_sample else "F")
        rows, start = (matrix if self._source.by_sample else matrix.T), 0
        for run in float_runs(self._source):
            rows[start : start + len(run)] = run
            start += len(run)
        return matrix


def read_genotypes(path: str | PathLike[str], *, n_samples: int | None = None) -> GenotypeMatrix:
    """A lazy samples-by-variants matrix. Its values are read, and checked, by `to_numpy()`."""
    return GenotypeMatrix(open_source(Path(path), n_samples=n_samples))
