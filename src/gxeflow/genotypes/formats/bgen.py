"""BGEN 1.1 to 1.3, through the bgen library. The format names no reference allele, so the second is counted."""

import glob
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.errors import InputError
from gxeflow.files.matrix import check_declared_shape
from gxeflow.files.opening import library, reading
from gxeflow.genotypes.formats.companions import read_oxford_samples
from gxeflow.genotypes.formats.sites import POLYPLOID, Sites, expected_counts, in_runs
from gxeflow.genotypes.formats.source import Description, Source

_HEADER = struct.Struct("<4I4s")  # offset of the variants, header length, variants, samples, magic
_MAGICS = (b"bgen", bytes(4))


def companions(path: Path) -> list[Path]:
    """The .sample file, if there is one. UK Biobank adds the number of samples to its name."""
    if (plain := path.with_suffix(".sample")).is_file():
        return [plain]
    found = sorted(path.parent.glob(f"{glob.escape(path.stem)}_s[0-9]*.sample"))
    if len(found) > 1:
        cause = f"{found[0].name} and {found[1].name} could each list its samples; name one {plain.name}"
        raise InputError(cause, file=path)
    return found


def open_source(path: Path, n_samples: int | None) -> Source:
    n_sites, n_samples = _declared_shape(path)
    sites, end = Sites(), 0
    with _open(path) as reader:
        samples = _samples(path, n_samples, reader.samples if reader.header.has_sample_ids else None)
        for site in reader:
            if len(site.alleles) < 2:
                raise InputError("has fewer than two alleles", file=path, place=f"variant {sites.n_sites + 1}")
            sites.add(site.chrom, site.pos, site.varid if site.rsid in ("", ".") else site.rsid, site.alleles)
            end = site.next_variant_offset
    if end > path.stat().st_size:
        raise InputError("the file is truncated: it ends in the middle of its last variant", file=path)
    if sites.n_sites != n_sites:
        raise InputError(f"its header declares {n_sites:,} variants, but it holds {sites.n_sites:,}", file=path)
    description = Description(n_samples, len(sites), samples, sites.chromosomes())
    return Source(path, description, sites.variants, lambda: in_runs(_site_dosages(path)))


def _declared_shape(path: Path) -> tuple[int, int]:
    with reading(path), path.open("rb") as file:
        offset, header_bytes, n_sites, n_samples, magic = _HEADER.unpack(file.read(_HEADER.size).ljust(20, b"?"))
        if magic not in _MAGICS or not 20 <= header_bytes <= offset:
            raise InputError("not a BGEN file: it does not start with a BGEN header", file=path)
        if offset > path.stat().st_size:
            raise EOFError
    check_declared_shape(path, (n_samples, n_sites))
    return n_sites, n_samples


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    bgen = library("bgen", extra="bgen", path=path)
    try:
        with bgen.BgenReader(path.absolute(), delay_parsing=True) as reader:
            yield reader
    except InputError:
        raise
    except sqlite3.Error as error:
        raise InputError(
            f"the index is damaged ({error}); delete it, as it is not needed", file=f"{path}.bgi"
        ) from error
    except (ValueError, IndexError, RuntimeError, OverflowError, OSError, MemoryError) as error:  # from C++
        raise InputError(f"the file is truncated or damaged ({error})", file=path) from error


def _samples(path: Path, n_samples: int, own: list[str] | None) -> SampleIds | None:
    """The .sample file outranks the file's own IDs, which are often pasted together or made anonymous."""
    for listing in companions(path):
        samples = read_oxford_samples(listing)
        if len(samples) != n_samples:
            raise InputError(f"has {n_samples:,} samples, but {listing.name} lists {len(samples):,}", file=path)
        listed = samples.iid.tolist()
        if own is not None and own != listed and set(own) == set(listed):
            raise InputError(f"lists the samples of {path.name} in another order; remove or correct it", file=listing)
        return samples
    return None if own is None else checked_ids(own, None, file=path)


def _site_dosages(path: Path) -> Iterator[NDArray[np.float32]]:
    with _open(path) as reader:
        for site in reader:
            ploidy, n_alleles = site.ploidy, len(site.alleles)
            if ploidy.max() > 2:
                raise InputError(POLYPLOID, file=path, place=f"variant {site.rsid or site.varid}")
            if n_alleles == 2:
                dosages = site.alt_dosage[None]
                dosages[:, ploidy == 1] *= 2
            elif site.is_phased:
                haplotypes = site.probabilities.reshape(len(ploidy), -1, n_alleles)[:, :, 1:]
                dosages = np.where(ploidy == 1, 2 * haplotypes[:, 0].T, haplotypes.sum(axis=1).T)
            else:
                dosages = expected_counts(site.probabilities, n_alleles, ploidy == 1)
            dosages[:, ploidy == 0] = np.nan
            yield dosages
