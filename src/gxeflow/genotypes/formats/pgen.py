"""PLINK 2 binary genotypes, read in place through pgenlib. ALT is counted, by its dosage where the file has one."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import length, spans
from gxeflow.errors import InputError
from gxeflow.files.isolation import briefly
from gxeflow.files.jit import compiled
from gxeflow.files.matrix import RUN_VALUES, check_declared_shape
from gxeflow.files.opening import library, reading
from gxeflow.files.text.lines import decode
from gxeflow.files.workers import in_worker
from gxeflow.genotypes.encoding import Encoding, pack_codes, packed_width
from gxeflow.genotypes.formats.companions import file_beside, read_psam, read_pvar
from gxeflow.genotypes.formats.in_place import InPlace, Page
from gxeflow.genotypes.formats.sites import Site, Sites
from gxeflow.genotypes.formats.source import Description
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.variants import normalise_chromosome
from gxeflow.linalg.packing import NO_DOSAGE

MAGIC = b"\x6c\x1b"
UNIT = 16_384
_BED, _FIXED_WIDTH_CALLS, _VARIABLE_WIDTH = 0x01, 0x02, 0x10  # the third byte


def companions(path: Path, sample_files: Sequence[Path] = ()) -> list[Path]:
    return [file_beside(path, ".pvar", ".bim"), file_beside(path, ".psam", ".fam")]


class Reader(InPlace):
    """Reads a .pgen in place. A site's address is its number."""

    def __init__(self, path: Path, sample_files: Sequence[Path] = ()) -> None:
        self.path, (self._pvar, self._psam) = path, companions(path)
        library("pgenlib", extra="pgen", path=path)
        with reading(path), path.open("rb") as file:
            header = file.read(12)
            if not header.startswith(MAGIC):
                raise InputError("not a PLINK .pgen file: it does not start with PLINK's magic bytes", file=path)
            if header[2:3] != bytes([_BED]) and len(header) < 12:
                raise EOFError
        if header[2] == _BED:
            self.n_samples = len(read_psam(self._psam))
            self.n_sites = (path.stat().st_size - 3) // packed_width(self.n_samples)
        else:
            self.n_sites, self.n_samples = (int.from_bytes(header[at : at + 4], "little") for at in (3, 7))
        check_declared_shape(path, (self.n_samples, self.n_sites))
        # Record types of four bits have no room to mark a dosage.
        are_calls = header[2] in (_BED, _FIXED_WIDTH_CALLS) or (header[2] == _VARIABLE_WIDTH and header[11] & 0x0F < 4)
        self.encoding = Encoding.CALLS if are_calls else Encoding.DOSAGES

    def describe(self) -> Description:
        samples, first = read_psam(self._psam), next(self.sites(None))
        if len(samples) != self.n_samples:
            raise InputError(
                f"has {self.n_samples:,} samples, but {self._psam.name} lists {len(samples):,}", file=self.path
            )
        are_calls = self.encoding is Encoding.CALLS or None
        return Description(
            self.n_samples, self.n_sites, samples, None, are_calls, True, normalise_chromosome(first.chromosome)
        )

    def sites(self, regions: Regions | None) -> Iterator[Site]:
        count = 0
        for site in read_pvar(self._pvar):
            count, self.has_split_sites = count + 1, self.has_split_sites or len(site.alleles) > 2
            yield site
        if not count:
            raise InputError("lists no variants", file=self._pvar)
        if count != self.n_sites:
            raise InputError(f"has {self.n_sites:,} variants, but {self._pvar.name} lists {count:,}", file=self.path)
        if fault := self._fault_at(site):  # the last shows whether the file is whole
            sites = list(read_pvar(self._pvar))
            raise self._fault_at(sites[bisect_left(sites, True, key=lambda one: bool(self._fault_at(one)))]) or fault

    def _fault_at(self, site: Site) -> InputError | None:
        own = Sites([site])
        row = np.empty((len(own), self.n_samples), np.int8 if self.encoding is Encoding.CALLS else np.float32)
        try:
            self._read(Page(own.variants(), own.addresses()), row, self._open())
        except InputError as error:
            return error
        return None

    @cached_property
    def _allele_offsets(self) -> NDArray[np.uintp]:
        return np.cumsum([0, *(max(2, len(site.alleles)) for site in read_pvar(self._pvar))], dtype=np.uintp)

    def _open(self) -> Any:
        pgenlib, offsets = (
            library("pgenlib", extra="pgen", path=self.path),
            self._allele_offsets if self.has_split_sites else None,
        )
        try:
            with briefly():
                return pgenlib.PgenReader(os.fsencode(self.path), self.n_samples, allele_idx_offsets=offsets)
        except (RuntimeError, MemoryError) as error:
            raise InputError(_damage_message(error), file=self.path) from error

    def decode(self, page: Page, out: NDArray[Any]) -> None:
        if self.has_split_sites:
            _ = self._allele_offsets  # or each worker would read the .pvar for them
        shape = min(len(page), max(1, RUN_VALUES // self.n_samples)), self.n_samples
        are_calls = self.encoding is Encoding.CALLS
        for run, buffer in in_worker(self.path, self._read_runs, page, shape, np.int8 if are_calls else np.float32):
            if are_calls:
                out[run] = _packed(buffer[: length(run)])
            else:
                compiled(_to_steps)(buffer[: length(run)], out[run])

    def _read_runs(self, page: Page, buffer: NDArray[Any]) -> Iterator[slice]:
        for run in spans(len(page), len(buffer)):
            self._read(page.take(run), buffer[: length(run)], self.own_reader(self._open))
            yield run

    def _read(self, page: Page, out: NDArray[Any], reader: Any) -> NDArray[Any]:
        suffix = "" if self.encoding is Encoding.CALLS else "_dosages"
        if (page.addresses[:, 1] == 1).all():
            try:
                with briefly():
                    getattr(reader, f"read{suffix}_list")(page.addresses[:, 0].astype(np.uint32), out)
                return out
            except RuntimeError:
                reader = self._open()  # one at a time, to find which is damaged
        for row, (site, allele) in enumerate(page.addresses.tolist()):
            try:
                with briefly():
                    getattr(reader, f"read{suffix}")(site, out[row], allele)
            except RuntimeError as error:
                raise self.fault(page, row, _damage_message(error)) from error
        return out


def _packed(calls: NDArray[np.int8]) -> NDArray[np.uint8]:
    """Pack pgenlib's 0, 1, 2 and -9 by their last two bits, which then become the .bed's codes 3, 2, 0 and 1."""
    bits = pack_codes(calls.view(np.uint8) & np.uint8(3))
    bits ^= ~(bits >> 1 & 0x55)
    bits &= pack_codes(np.full((1, calls.shape[1]), 3, np.uint8))
    return bits


def _to_steps(values: NDArray[np.float32], out: NDArray[np.int16]) -> None:
    """Write pgenlib's dosages to `out` in whole steps. It gives -9 for a missing value."""
    for row in range(len(values)):
        source, target = values[row], out[row]
        for sample in range(len(source)):
            steps = min(np.int32(source[sample] * np.float32(UNIT)), np.int32(2 * UNIT))
            target[sample] = steps - UNIT if steps >= 0 else NO_DOSAGE
        target[-1] = UNIT


def _damage_message(error: Exception) -> str:
    """The message for a damaged file, from an error of pgenlib, whose own messages are bytes."""
    message = error.args[0] if error.args else type(error).__name__
    words = " ".join((decode(message) if isinstance(message, bytes) else str(message)).split())
    return f"the file is truncated or damaged (pgenlib: {words})"
