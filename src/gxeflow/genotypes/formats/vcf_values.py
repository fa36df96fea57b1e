"""The ALT dosages of one VCF record. Each sample takes the first that it has of DS, HDS, GP and GT."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.genotypes.formats.dosages import POLYPLOID, expected_counts
from gxeflow.genotypes.variants import normalise_chromosome

DOSAGE_KEYS = ("DS", "HDS", "GP")
_MISSING, _NO_COPY = -1, -2  # in cyvcf2's array of alleles
_ROUNDING = 0.02
_HAPLOID_CHROMOSOMES = ("X", "Y", "MT")


def record_dosages(record: Any, samples: NDArray[np.str_]) -> NDArray[np.float32]:
    """[ALT alleles, samples], with a haploid call doubled. An error names neither the file nor the record."""
    keys, n_alleles = [key for key in DOSAGE_KEYS if key in record.FORMAT], 1 + max(len(record.ALT), 1)
    calls: NDArray[np.float32] = np.full((n_alleles - 1, len(samples)), np.nan, dtype=np.float32)
    is_haploid = np.zeros(len(samples), dtype=bool)
    if "GT" in record.FORMAT:
        calls, is_haploid = _calls(record.genotype.array()[:, :-1], len(record.ALT))
        if keys and normalise_chromosome(record.CHROM) not in _HAPLOID_CHROMOSOMES:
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
    found = _CONVERTERS[key](values, n_alleles, is_haploid)
    for column in np.flatnonzero(((found < -_ROUNDING) | (found > 2 + _ROUNDING)).any(axis=0))[:1]:
        limit = "1, as its call is haploid" if is_haploid[column] else "2"
        raise InputError(f"the dosage ({key}) of sample {str(samples[column])!r} must be 0 to {limit}")
    return found


def _calls(alleles: NDArray[np.int16], n_alternates: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    if (alleles[:, 2:] != _NO_COPY).any():
        raise InputError(POLYPLOID)
    if alleles.max() > n_alternates:
        raise InputError(f"a call has allele {alleles.max()}, but ALT lists {n_alternates}")
    first, second = alleles[:, 0], alleles[:, min(1, alleles.shape[1] - 1)]
    has_one = (second == _NO_COPY) | (alleles.shape[1] == 1)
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
    return expected_counts(values / np.where(np.abs(total - 1) <= _ROUNDING, total, np.nan), n_alleles, has_one_copy)


_CONVERTERS = {"DS": _from_dosages, "HDS": _from_haplotypes, "GP": _from_probabilities}
