"""Genotype files of every format, behind one interface.

A format is a line in `FORMATS`, and a module with either `open_source(path, n_samples) -> Source` or, if it is read
`in_place`, a subclass `Reader` of `InPlace`. If that line lists suffixes of files `beside` the genotypes, the module
also has `companions(path, sample_files)`, which finds them.
"""

import glob
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from gxeflow.errors import InputError
from gxeflow.files.isolation import Result, isolated
from gxeflow.files.opening import format_suffix, open_stream, require_file
from gxeflow.genotypes.formats.source import Description, Source

if TYPE_CHECKING:
    from gxeflow.genotypes.formats.in_place import InPlace

__all__ = [
    "FORMATS",
    "Description",
    "companion_files",
    "declared_autosomes",
    "describe",
    "find_files",
    "format_of",
    "guarded",
    "open_in_place",
    "open_source",
    "refuse_empty",
]
_NOT_MATRICES = (".ped", ".tped", ".traw", ".gen")
_READ_BY_OFFSET = ("bed", "pgen", "bgen")


@dataclass(frozen=True)
class Format:
    module: str  # imported on first use, so that a job pays only for the libraries of its own format
    name: str
    suffixes: tuple[str, ...]
    beside: tuple[str, ...] = ()
    in_place: bool = False
    may_crash: bool = False
    reading: int = 1  # raised when its reader would store something else, so that earlier stores are not used

    @property
    def reader(self) -> ModuleType:
        return import_module(f"{__name__}.{self.module}")


FORMATS = (
    Format("bed", "PLINK 1's .bed", (".bed",), (".bim", ".fam")),
    Format("pgen", "PLINK 2's .pgen", (".pgen",), (".pvar", ".psam"), in_place=True, may_crash=True, reading=2),
    Format("bgen", "BGEN", (".bgen",), (".sample", ".bgi"), in_place=True),
    Format("vcf", "VCF", (".vcf", ".bcf"), (".tbi", ".csi"), may_crash=True, reading=2),
    Format("hdf5", "HDF5", (".h5", ".hdf5", ".hdf", ".he5"), may_crash=True),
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


def find_files(patterns: Sequence[str], key: str) -> list[Path]:
    """Expand globs, numbers in names counting by value. A name that exists is never taken for a glob."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        literal = Path(pattern).expanduser()
        matches = [str(literal)] if literal.exists() else glob.glob(str(literal), recursive=True)  # noqa: PTH207
        if not matches:
            where = "" if literal.is_absolute() else f"; relative paths start at {Path.cwd()}"
            raise InputError(f"no such file, though `{key}` names it{where}", file=pattern)
        for path in map(Path, sorted(matches, key=_natural_order)):
            found.setdefault(path.resolve(), path)
    return list(found.values())


def _natural_order(name: str) -> list[tuple[str, int]]:
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", name)]


def companion_files(path: Path, sample_files: Sequence[Path] = ()) -> list[Path]:
    """Every file that the genotypes are read from, `path` first. `sample_files` serve a BGEN that has none."""
    require_file(path)
    known = format_of(path)
    if known.module in _READ_BY_OFFSET and path.suffix.lower() not in known.suffixes:
        raise InputError("may not be compressed, though the files beside it may; decompress it", file=path)
    return [path, *(known.reader.companions(path, sample_files) if known.beside else ())]


def declared_autosomes(files: Iterable[Path]) -> int | None:
    """The number of autosomes, if a file states it.

    PLINK 2 does so near the top of a .pvar, VCF or BCF of any species but ours.
    """
    for path in (path for path in files if format_suffix(path) in (".pvar", ".vcf", ".bcf")):
        with open_stream(path) as stream:
            if found := re.search(rb"##chrSet=<[^>\n]*Ct=([1-9]\d{0,4})", stream.read(1 << 20)):
                return int(found[1])
    return None


def guarded(path: Path, work: Callable[[], Result]) -> Result:
    """Do some reading of a genotype file, apart from this process if a library of its format could crash it."""
    return isolated(path, work) if format_of(path).may_crash else work()


def open_in_place(path: Path, sample_files: Sequence[Path] = ()) -> "InPlace | None":
    """Open a file for reading its variants in any order.

    Returns None if it can only be read from its start, or is a .bed, whose calls are quick to count beforehand.
    """
    files, known = companion_files(path, sample_files), format_of(path)
    if known.module == "vcf" and files[1:]:
        return import_module(f"{__name__}.vcf_indexed").Reader(path)
    return known.reader.Reader(path, sample_files) if known.in_place else None


def open_source(path: Path, *, n_samples: int | None = None, sample_files: Sequence[Path] = ()) -> Source:
    companion_files(path, sample_files)
    if (known := format_of(path)).in_place:
        source: Source = known.reader.Reader(path, sample_files).as_source()
    else:
        source = known.reader.open_source(path, n_samples)
    refuse_empty(source.description, path)
    return source


def refuse_empty(description: Description, path: Path) -> Description:
    if 0 in (shape := (description.n_samples, description.n_variants)):
        raise InputError(f"the matrix is empty: {shape[0]} samples by {shape[1]} variants", file=path)
    return description


def describe(path: Path, *, n_samples: int | None = None) -> Description:
    """A genotype file's shape and sample IDs. `n_samples` tells which axis of an HDF5 matrix holds the samples."""
    return open_source(path, n_samples=n_samples).description
