"""The inputs of `gpuls`.

A bare matrix is taken number for number, as gpuls.py takes it. The study's readers would guess that a column of
distinct whole numbers holds IDs, or that -9 is missing, so they get only the files that gpuls.py cannot read.
Each format is a module whose `open_bare(path)` gives None for such a file.
"""

from collections.abc import Callable
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.gpuls.matrices import hdf5, labelled, rdata, text
from gxeflow.gpuls.matrices.matrix import Matrix
from gxeflow.io.compression import require_file, without_compression_suffix

__all__ = ["Matrix", "open_matrix"]

_BARE: dict[str, Callable[[Path], Matrix | None]] = {
    **dict.fromkeys((".txt", ".csv", ".tsv"), text.open_bare),
    **dict.fromkeys((".rdata", ".rda", ".rds"), rdata.open_bare),
    **dict.fromkeys((".h5", ".hdf5"), hdf5.open_bare),
}
_GENOTYPE_SUFFIXES = (".raw", ".bed", ".pgen", ".bgen", ".vcf", ".bcf")


def open_matrix(path: Path, *, is_genotypes: bool = False) -> Matrix:
    require_file(path)
    suffix = without_compression_suffix(path).suffix.lower()
    if suffix not in _BARE and not (is_genotypes and suffix in _GENOTYPE_SUFFIXES):
        raise InputError(f"the extension {suffix!r} is unknown; use .txt, .RData or .h5", file=path)
    matrix = _BARE[suffix](path) if suffix in _BARE else None
    matrix = matrix or (labelled.open_genotypes if is_genotypes else labelled.open_table)(path)
    if 0 in matrix.shape:
        raise InputError(f"the matrix is empty: {matrix.shape[0]} rows by {matrix.shape[1]} columns", file=path)
    return matrix
