"""VCF and BCF, through cyvcf2. ALT is counted: each sample takes the first that it has of DS, HDS, GP and GT.

A text VCF's samples and sites come from a first pass made here, as htslib ignores surplus fields, reads an empty dosage
as 0 and a blank line as a record, and names no line in its errors.

A file with a .tbi or .csi index is read in place, by `vcf_indexed.py`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags
from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.errors import InputError
from gxeflow.files.isolation import briefly
from gxeflow.files.opening import library, open_stream, reading
from gxeflow.files.text.lines import decode, numbered_lines
from gxeflow.genotypes.formats.sites import POLYPLOID, Site, Sites, expected_counts, fails_filter, in_runs
from gxeflow.genotypes.formats.source import Description, Source
from gxeflow.genotypes.moments import ROUNDING
from gxeflow.genotypes.ploidy import FEWEST_HAPLOID
from gxeflow.genotypes.variants import HUMAN, PARTLY_HAPLOID, normalise_chromosome, with_letter

_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")

_FIXED_FIELDS = 9
_MALFORMED_CALL = re.compile(rb"\t(?!(?:\.|\d+)(?:[/|](?:\.|\d+))*(?:[\t:]|$))([^\t:]*)")
_AS_COLONS = bytes.maketrans(b"\t,", b"::")

DOSAGE_KEYS = ("DS", "HDS", "GP")
_MISSING, _NO_COPY = -1, -2  # in cyvcf2's array of alleles


def companions(path: Path, sample_files: Sequence[Path] = ()) -> list[Path]:
    """The file's index, if it has one. That changes how the file is read, and so counts as part of it."""
    return [index for suffix in (".csi", ".tbi") if (index := Path(f"{path}{suffix}")).is_file()][:1]


def open_source(path: Path, n_samples: int | None) -> Source:
    library("cyvcf2", extra="vcf", path=path)  # before the long first pass
    keys: set[str] = set()
    names, listed = names_and_sites(path, keys)
    sites = Sites(listed)
    samples = checked_ids(names, None, file=path)
    hard_calls = keys.isdisjoint(DOSAGE_KEYS) or None
    description = Description(len(samples), len(sites), samples, sites.chromosomes(), hard_calls)

    def runs() -> Iterator[NDArray[np.float32]]:
        return in_runs(_site_dosages(path, samples, sites.n_sites, source.haploid))

    source = Source(path, description, sites.variants, runs, may_round=True)
    return source


def names_and_sites(path: Path, keys: set[str]) -> tuple[list[str], Iterator[Site]]:
    """The samples' names, and an iterator over the sites.

    As the sites are taken, `keys` gains every key that a FORMAT has.
    """
    _check_compression(path)
    with open_stream(path) as stream:
        is_binary = stream.read(3) == b"BCF"
    return (_binary_names(path), _binary_sites(path, keys)) if is_binary else _text_header(path, keys)


def _check_compression(path: Path) -> None:
    with reading(path), path.open("rb") as file:
        start = file.read(14)
        if start.startswith((b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):  # bzip2, xz and zstd
            raise InputError("a VCF may be compressed only with bgzip or gzip; decompress it", file=path)
        # Cut between two of bgzip's blocks, a file is still sound gzip.
        if start[:4] == _BGZF_END[:4] and start[12:] == b"BC":
            file.seek(max(file.seek(0, os.SEEK_END) - len(_BGZF_END), 0))
            if file.read() != _BGZF_END:
                raise InputError("the file is truncated: it lacks the block with which bgzip ends a file", file=path)


def _text_header(path: Path, keys: set[str]) -> tuple[list[str], Iterator[Site]]:
    lines = numbered_lines(path)
    if not next(lines, (1, b""))[1].startswith(b"##fileformat=VCF"):
        raise InputError("not a VCF file: it does not start with `##fileformat=VCF`", file=path)
    number, header = next((item for item in lines if not item[1].startswith(b"##")), (0, b""))
    if not header.startswith(b"#CHROM\tPOS\t"):
        cause = "the header must end in a line that starts with #CHROM and POS, parted by tabs"
        raise InputError(cause, file=path, place=f"line {number}" if number else None)
    names = decode(header).split("\t")
    if len(names) <= _FIXED_FIELDS:
        raise InputError("has no samples, only sites", file=path, place=f"line {number}")
    return names[_FIXED_FIELDS:], _text_sites(path, lines, names, keys)


def _text_sites(path: Path, lines: Iterator[tuple[int, bytes]], names: list[str], seen: set[str]) -> Iterator[Site]:
    contigs: set[str] = set()
    for number, line in lines:
        if not line.strip():
            if any(later.strip() for _, later in lines):
                raise InputError("is blank, which VCF does not allow; remove it", file=path, place=f"line {number}")
            break
        if (count := line.count(b"\t") + 1) != len(names):
            ending = "" if count > len(names) or next(lines, None) else "; the file may be truncated"
            cause = f"has {count} fields, but the header gives {len(names)}{ending}"
            raise InputError(cause, file=path, place=f"line {number}")
        *fixed, calls = line.split(b"\t", _FIXED_FIELDS)
        chromosome, position, name, ref, alt, _, filters, _, keys = map(decode, fixed)
        if "GT" in keys.split(":")[1:]:  # htslib ends the process if a sample's fields stop short of it
            raise InputError("GT must come first in FORMAT", file=path, place=f"line {number}")
        # cyvcf2 passes over a fault in the first record of a contig that the header omits, and then crashes.
        if chromosome not in contigs and keys.startswith("GT") and (bad := _MALFORMED_CALL.search(b"\t" + calls)):
            advice = "; VCF 4.4's leading / or | is not read" if bad[1][:1] in (b"/", b"|") else ""
            raise InputError(f"{decode(bad[1][:20])!r} is not a call{advice}", file=path, place=f"line {number}")
        contigs.add(chromosome)
        if column := _first_empty_dosage(keys.split(":"), calls):
            cause = f"a dosage of sample {names[column]!r} is empty; VCF writes a missing value as a dot"
            raise InputError(cause, file=path, place=f"line {number}")
        if not (position.isascii() and position.isdecimal() and len(position) < 16):
            raise InputError(f"the position {position[:40]!r} is not a whole number", file=path, place=f"line {number}")
        seen.update(keys.split(":"))
        yield Site(chromosome, int(position), name, [ref, *alt.split(",")], 0, fails_filter(filters))


def _first_empty_dosage(keys: list[str], calls: bytes) -> int | None:
    slots = [slot for slot, key in enumerate(keys) if key in DOSAGE_KEYS]
    if not slots or b"::" not in b":%b:" % calls.translate(_AS_COLONS):
        return None
    for column, call in enumerate(calls.split(b"\t"), _FIXED_FIELDS):
        fields = call.split(b":")
        if any(b"" in fields[slot].split(b",") for slot in slots if slot < len(fields)):
            return column
    return None


def _binary_names(path: Path) -> list[str]:
    with closing(open_vcf(path)) as reader:
        try:
            names = list(reader.samples)
        except UnicodeDecodeError as error:
            raise InputError("a sample ID is not UTF-8 text", file=path, place="the header") from error
        if not names:
            raise InputError("has no samples, only sites", file=path)
        return names


def _binary_sites(path: Path, keys: set[str]) -> Iterator[Site]:
    with closing(open_vcf(path)) as reader:
        for record in records(reader, path):
            keys.update(record.FORMAT)
            yield site_of(record)


def site_of(record: Any) -> Site:
    return Site(
        record.CHROM, record.POS, record.ID or "", [record.REF, *record.ALT], 0, fails_filter(record.FILTER or "")
    )


def open_vcf(path: Path) -> Any:
    cyvcf2 = library("cyvcf2", extra="vcf", path=path)
    cyvcf2.cyvcf2.set_htslib_log_level(0)  # it warns of every contig and filter that the header omits
    try:
        with briefly():
            return cyvcf2.VCF(str(path.absolute()))  # htslib takes a name with a scheme for an address
    except Exception as error:  # cyvcf2 raises the base class
        raise InputError(f"its header cannot be read as VCF ({error})", file=path) from error


def records(reader: Any, path: Path, counted_from: str = "", further_seconds: float = 0) -> Iterator[Any]:
    """Yield the records of a file or of a search. With `further_seconds`, finding one may take that much longer."""
    count, unread = 0, iter(reader)
    try:
        while True:
            with briefly(further_seconds):
                if (record := next(unread, None)) is None:
                    return
                _ = record.CHROM, record.ID, record.REF, record.ALT, record.FILTER, record.FORMAT  # these can fail too
            count += 1
            yield record
    except Exception as error:  # cyvcf2 raises the base class
        cause = "is not valid VCF: a call or a value is malformed, or the file is damaged"
        raise InputError(cause, file=path, place=f"record {count + 1}{counted_from}") from error


def _site_dosages(
    path: Path, samples: SampleIds, n_sites: int, haploid: dict[str, Flags]
) -> Iterator[NDArray[np.float32]]:
    """Yield each site's dosages, and then put in `haploid` what `Source` says of it."""
    is_marked, n_marks = list[bool](), np.zeros(len(samples), np.int64)
    with closing(open_vcf(path)) as reader:
        # cyvcf2 crashes on the record that a blank last line makes.
        for number, record in enumerate(islice(records(reader, path), n_sites), 1):
            try:
                dosages = record_dosages(record, samples.iid)
            except InputError as error:
                place = f"record {number} ({record.CHROM}:{record.POS})"
                raise InputError(error.cause, file=path, place=place) from None
            marks = record_haploid(record, len(samples)) if _as_human(record.CHROM) == "X" else None
            is_marked += [marks is not None and marks.mean() >= FEWEST_HAPLOID] * len(dosages)
            if marks is not None and is_marked[-1]:
                n_marks += marks * len(dosages)
            yield dosages
    if any(is_marked):
        haploid.update(variants=np.array(is_marked), samples=2 * n_marks > sum(is_marked))


def record_haploid(record: Any, n_samples: int) -> Flags:
    """Flag the samples for which a record, whose dosages could be read, has the values of one copy."""
    if "GT" in record.FORMAT:
        return _has_one_copy(record.genotype.array()[:, :-1])
    for key, n_values in (("HDS", 1), ("GP", 1 + len(record.ALT))):
        if key in record.FORMAT and (values := record.format(key)) is not None and values.dtype.kind == "f":
            return np.count_nonzero(~np.isnan(values), axis=1) == n_values
    return np.zeros(n_samples, dtype=bool)


def _has_one_copy(alleles: NDArray[np.int16]) -> Flags:
    return (alleles[:, 1:2] == _NO_COPY).all(axis=1)


def _as_human(chromosome: str) -> str:
    return with_letter(normalise_chromosome(chromosome), HUMAN)


def record_dosages(record: Any, samples: NDArray[np.str_]) -> NDArray[np.float32]:
    """One record's dosages [ALT alleles, samples], with a haploid call doubled.

    An error names neither the file nor the record.
    """
    keys, n_alleles = [key for key in DOSAGE_KEYS if key in record.FORMAT], 1 + max(len(record.ALT), 1)
    calls: NDArray[np.float32] = np.full((n_alleles - 1, len(samples)), np.nan, dtype=np.float32)
    is_haploid = np.zeros(len(samples), dtype=bool)
    if "GT" in record.FORMAT:
        calls, is_haploid = _calls(record.genotype.array()[:, :-1], len(record.ALT))
        if keys and _as_human(record.CHROM) not in PARTLY_HAPLOID:
            is_haploid &= ~np.isnan(calls[0])  # a lone dot is also how programs write any missing call
    elif not keys:
        raise InputError(f"has none of GT, {', '.join(DOSAGE_KEYS)}")
    if not keys or not record.ALT:
        return calls
    dosages = np.full_like(calls, np.nan)
    for key in keys:
        dosages = np.where(np.isnan(dosages), _field(record, key, n_alleles, is_haploid, samples), dosages)
        if not np.isnan(dosages).any():
            return dosages
    if keys == ["GP"]:
        is_given = np.nan_to_num(record.format("GP")).max(axis=1) > ("GT" in record.FORMAT)
        for column in np.flatnonzero(np.isnan(dosages[0]) & np.isnan(calls[0]) & is_given)[:1]:
            raise InputError(
                f"GP of sample {str(samples[column])!r} does not add up to 1, and it has no call or DS; "
                "if it is on the Phred scale, turn it into probabilities"
            )
    return np.where(np.isnan(dosages), calls, dosages)  # PLINK 2 leaves out the dosages that equal the call


def _field(
    record: Any, key: str, n_alleles: int, is_haploid: NDArray[np.bool_], samples: NDArray[np.str_]
) -> NDArray[np.float32]:
    try:
        values = record.format(key)
    except Exception:  # cyvcf2 raises the base class for a type that it does not know
        values = None
    if values is None or values.dtype.kind != "f":
        raise InputError(f"the header must declare {key} in a ##FORMAT line, with Type=Float")
    # htslib pads a haploid sample's values with a signalling NaN, on which NumPy's arithmetic warns.
    found = _CONVERTERS[key](np.where(np.isnan(values), np.float32(np.nan), values), n_alleles, is_haploid)
    for column in np.flatnonzero(((found < -ROUNDING) | (found > 2 + ROUNDING)).any(axis=0))[:1]:
        limit = "1, as its call is haploid" if is_haploid[column] else "2"
        raise InputError(f"the dosage ({key}) of sample {str(samples[column])!r} must be 0 to {limit}")
    return found


def _calls(alleles: NDArray[np.int16], n_alternates: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    if (alleles[:, 2:] != _NO_COPY).any():
        raise InputError(POLYPLOID)
    if alleles.max() > n_alternates:
        raise InputError(f"a call has allele {alleles.max()}, but ALT lists {n_alternates}")
    first, second = alleles[:, 0], alleles[:, min(1, alleles.shape[1] - 1)]
    has_one = _has_one_copy(alleles)
    second = np.where(has_one, first, second)
    counted = np.arange(1, max(n_alternates, 1) + 1, dtype=np.int16)[:, None]
    dosages = (first == counted).astype(np.float32) + (second == counted)
    dosages[:, (first <= _MISSING) | (second <= _MISSING)] = np.nan
    return dosages, has_one


def _from_dosages(values: NDArray[np.float32], n_alleles: int, is_haploid: NDArray[np.bool_]) -> NDArray[np.float32]:
    if values.shape[1] != n_alleles - 1 and not np.isnan(values).all():
        raise InputError(f"DS has {values.shape[1]} values a sample, but ALT lists {n_alleles - 1}")
    return values.T[: n_alleles - 1] * (1 + is_haploid.astype(np.float32))


def _from_haplotypes(values: NDArray[np.float32], n_alleles: int, is_haploid: NDArray[np.bool_]) -> NDArray[np.float32]:
    if (n_alleles > 2 or values.shape[1] > 2) and not np.isnan(values).all():
        raise InputError("HDS is read only for one ALT allele and two haplotypes; give every sample DS")
    return (values[:, 0] + np.where(np.isnan(values[:, -1]), values[:, 0], values[:, -1]))[None]


def _from_probabilities(values: NDArray[np.float32], n_alleles: int, is_haploid: NDArray[np.bool_]) -> NDArray[Any]:
    has_one_copy = np.count_nonzero(~np.isnan(values), axis=1) == n_alleles
    # Before version 4.3 the standard put GP on the Phred scale, though imputation programs never did.
    total = np.nansum(values, axis=1, keepdims=True)
    return expected_counts(values / np.where(np.abs(total - 1) <= ROUNDING, total, np.nan), n_alleles, has_one_copy)


_CONVERTERS = {"DS": _from_dosages, "HDS": _from_haplotypes, "GP": _from_probabilities}
