"""VCF and BCF, through cyvcf2. ALT is counted, by its dosage where the file has one."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.errors import InputError
from gxeflow.files.opening import ZSTD_MAGIC, library, open_stream, reading
from gxeflow.genotypes.formats.dosages import in_runs
from gxeflow.genotypes.formats.sites import Sites
from gxeflow.genotypes.formats.source import Description, Source
from gxeflow.genotypes.formats.vcf_sites import read_text_sites
from gxeflow.genotypes.formats.vcf_values import DOSAGE_KEYS, record_dosages
from gxeflow.genotypes.variants import normalise_chromosome

log = logging.getLogger(__name__)

_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def open_source(path: Path, n_samples: int | None) -> Source:
    library("cyvcf2", extra="vcf", path=path)  # before the long first pass
    _check_compression(path)
    with open_stream(path) as stream:
        is_binary = stream.read(3) == b"BCF"
    names, sites, keys = _binary_sites(path) if is_binary else read_text_sites(path)
    samples = checked_ids(names, None, file=path)
    hard_calls = keys.isdisjoint(DOSAGE_KEYS) or None
    description = Description(len(samples), len(sites), samples, sites.chromosomes(), hard_calls)
    return Source(path, description, sites.variants, lambda: in_runs(_site_dosages(path, samples, sites.n_sites)))


def _check_compression(path: Path) -> None:
    with reading(path), path.open("rb") as file:
        start = file.read(14)
        if start.startswith((b"BZh", b"\xfd7zXZ", ZSTD_MAGIC)):
            raise InputError("a VCF may be compressed only with bgzip or gzip; decompress it", file=path)
        # Cut between two of bgzip's blocks, a file is still sound gzip.
        if start[:4] == _BGZF_END[:4] and start[12:] == b"BC":
            file.seek(max(file.seek(0, os.SEEK_END) - len(_BGZF_END), 0))
            if file.read() != _BGZF_END:
                raise InputError("the file is truncated: it lacks the block with which bgzip ends a file", file=path)


def _binary_sites(path: Path) -> tuple[list[str], Sites, set[str]]:
    sites, keys = Sites(), set()
    with _open(path) as reader:
        try:
            names = list(reader.samples)
        except UnicodeDecodeError as error:
            raise InputError("a sample ID is not UTF-8 text", file=path, place="the header") from error
        if not names:
            raise InputError("has no samples, only sites", file=path)
        for record in _records(reader, path):
            sites.add(record.CHROM, record.POS, record.ID or "", [record.REF, *record.ALT])
            keys.update(record.FORMAT)
        return names, sites, keys


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    cyvcf2 = library("cyvcf2", extra="vcf", path=path)
    cyvcf2.cyvcf2.set_htslib_log_level(0)  # it warns of every contig and filter that the header omits
    try:
        reader = cyvcf2.VCF(str(path.absolute()))  # htslib takes a name with a scheme for an address
    except Exception as error:  # cyvcf2 raises the base class
        raise InputError(f"its header cannot be read as VCF ({error})", file=path) from error
    with closing(reader):
        yield reader


def _records(reader: Any, path: Path) -> Iterator[Any]:
    count = 0
    try:
        for record in reader:
            _ = record.CHROM, record.ID, record.REF, record.ALT, record.FORMAT  # decoding these can fail too
            count += 1
            yield record
    except Exception as error:  # cyvcf2 raises the base class
        cause = "is not valid VCF: a call or a value is malformed, or the file is damaged"
        raise InputError(cause, file=path, place=f"record {count + 1}") from error


def _site_dosages(path: Path, samples: SampleIds, n_sites: int) -> Iterator[NDArray[np.float32]]:
    lacks_ploidy = False
    with _open(path) as reader:
        # cyvcf2 crashes on the record that a blank last line makes.
        for number, record in enumerate(islice(_records(reader, path), n_sites), 1):
            try:
                yield record_dosages(record, samples.iid)
                lacks_ploidy |= "GT" not in record.FORMAT and normalise_chromosome(record.CHROM) == "X"
            except InputError as error:
                place = f"record {number} ({record.CHROM}:{record.POS})"
                raise InputError(error.cause, file=path, place=place) from None
    if lacks_ploidy:
        log.warning("%s: without GT, haploid samples on X cannot be told, so DS is used as it stands", path)
