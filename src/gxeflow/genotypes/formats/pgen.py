"""PLINK 2 binary genotypes, through pgenlib. ALT is counted, by its dosage where the file has one."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.matrix import RUN_VALUES, check_declared_shape
from gxeflow.files.opening import library, reading
from gxeflow.files.text.lines import decode
from gxeflow.genotypes.encoding import pack_codes
from gxeflow.genotypes.formats.companions import file_beside, read_psam
from gxeflow.genotypes.formats.sites import Sites
from gxeflow.genotypes.formats.source import Description, Source

MAGIC = b"\x6c\x1b"
_BED, _FIXED_WIDTH_CALLS, _VARIABLE_WIDTH = 0x01, 0x02, 0x10  # the third byte
_MISSING = -9
_CODE_OF_CALL = np.array([3, 2, 0, 1], dtype=np.uint8)  # by the last two bits of 0, 1, 2 and -9


def companions(path: Path) -> list[Path]:
    return [file_beside(path, ".pvar", ".pvar.zst", ".bim"), file_beside(path, ".psam", ".fam")]


def open_source(path: Path, n_samples: int | None) -> Source:
    pvar, psam = companions(path)
    samples, sites = read_psam(psam), read_pvar(pvar)
    hard_calls = _check_header(path, {pvar: sites.n_sites, psam: len(samples)})
    with _open(path, pvar, len(samples)) as (reader, _):  # the last variant shows whether the file is whole
        reader.read_dosages(sites.n_sites - 1, np.empty(len(samples), dtype=np.float32))
    description = Description(len(samples), len(sites), samples, sites.chromosomes(), hard_calls)
    return Source(path, description, sites.variants, lambda: _runs(path, pvar, description), packed=bool(hard_calls))


def read_pvar(path: Path) -> Sites:
    sites = Sites()
    with closing(_open_pvar(path)) as pvar:
        for site in range(pvar.get_variant_ct()):
            alleles = [decode(pvar.get_allele_code(site, allele)) for allele in range(pvar.get_allele_ct(site))]
            chromosome, name = decode(pvar.get_variant_chrom(site)), decode(pvar.get_variant_id(site))
            sites.add(chromosome, pvar.get_variant_pos(site), name, alleles)
    if not len(sites):
        raise InputError("lists no variants", file=path)
    return sites


def _check_header(path: Path, listed: dict[Path, int]) -> bool | None:
    """Compare the declared numbers of sites and samples with `listed`. True if there can be no dosages."""
    with reading(path), path.open("rb") as file:
        header = file.read(12)
        if not header.startswith(MAGIC):
            raise InputError("not a PLINK .pgen file: it does not start with PLINK's magic bytes", file=path)
        if header[2:3] == bytes([_BED]):
            return True
        if len(header) < 12:
            raise EOFError
    declared = int.from_bytes(header[3:7], "little"), int.from_bytes(header[7:11], "little")
    check_declared_shape(path, declared[::-1])
    for count, what, (companion, expected) in zip(declared, ("variants", "samples"), listed.items(), strict=True):
        if count != expected:
            raise InputError(f"has {count:,} {what}, but {companion.name} lists {expected:,}", file=path)
    # Record types of four bits have no room to mark a dosage.
    return header[2] == _FIXED_WIDTH_CALLS or (header[2] == _VARIABLE_WIDTH and header[11] & 0x0F < 4) or None


def _open_pvar(path: Path) -> Any:
    try:
        return library("pgenlib", extra="pgen", path=path).PvarReader(os.fsencode(path))
    except RuntimeError as error:
        raise InputError(f"cannot be read as a .pvar: {_words(error)}", file=path) from error


@contextmanager
def _open(path: Path, pvar_path: Path, n_samples: int) -> Iterator[tuple[Any, Any]]:
    pgenlib = library("pgenlib", extra="pgen", path=path)
    with closing(_open_pvar(pvar_path)) as pvar:
        try:
            with closing(pgenlib.PgenReader(os.fsencode(path), raw_sample_ct=n_samples, pvar=pvar)) as reader:
                yield reader, pvar
        except (RuntimeError, MemoryError) as error:
            raise InputError(f"the file is truncated or damaged (pgenlib: {_words(error)})", file=path) from error


def _words(error: Exception) -> str:
    """pgenlib's own messages are bytes."""
    message = error.args[0] if error.args else type(error).__name__
    return " ".join((decode(message) if isinstance(message, bytes) else str(message)).split())


def _runs(path: Path, pvar_path: Path, description: Description) -> Iterator[NDArray[Any]]:
    with _open(path, pvar_path, description.n_samples) as (reader, pvar):
        read, dtype = (reader.read, np.int8) if description.hard_calls else (reader.read_dosages, np.float32)
        variants = (
            (site, allele) for site in range(pvar.get_variant_ct()) for allele in range(1, pvar.get_allele_ct(site))
        )
        while chosen := list(islice(variants, max(1, RUN_VALUES // description.n_samples))):
            run: NDArray[Any] = np.empty((len(chosen), description.n_samples), dtype=dtype)
            for row, (site, allele) in zip(run, chosen, strict=True):
                read(site, row, allele)
            if description.hard_calls:
                yield pack_codes(_CODE_OF_CALL[run & 3])
            else:
                run[run == _MISSING] = np.nan
                yield run
