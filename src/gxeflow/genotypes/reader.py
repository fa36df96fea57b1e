"""The one interface through which analyses read genotypes, and its kinds: a store, a file in place, an array."""

import copy
import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers, spans
from gxeflow.cohort.ids import SampleIds
from gxeflow.errors import InputError
from gxeflow.files.hdf5 import open_file, read_values
from gxeflow.files.opening import reading
from gxeflow.genotypes.encoding import (
    Encoding,
    clear_padding,
    count_calls,
    from_dosages,
    pack_codes,
    to_codes,
    unpack,
    unpack_some,
)
from gxeflow.genotypes.formats import bed, open_in_place
from gxeflow.genotypes.formats.in_place import InPlace, Page
from gxeflow.genotypes.formats.source import CHANGED, Description, Source, checked_runs
from gxeflow.genotypes.moments import Moments
from gxeflow.genotypes.ploidy import HaploidStretch
from gxeflow.genotypes.variants import Variants
from gxeflow.progress import Progress
from gxeflow.threads import in_threads, job_threads

STORE_KIND = "store"
INDEX_KIND = "index"
RUN_BYTES = 1 << 22
COMPILE_FROM_BYTES = 1 << 29  # below this, NumPy finishes before Numba has loaded
VALUES_AT_ONCE = 1 << 22
FEWEST_READERS = 6  # they mostly wait for the disk, which one request at a time does not keep busy


class Genotypes(ABC):
    """Reads any variants of one file or array, for any of its samples. Reads may come from many threads at once.

    `name` is what messages call it. `allele_counts` is false for standardised or other real values.
    `moments` is None until the values have been read, and are those of the file's own coding.
    """

    name: str
    n_samples: int
    n_variants: int
    encoding: Encoding
    allele_counts: bool
    warnings: list[str]
    variants: Variants
    moments: Moments | None = None
    ploidy: Sequence[HaploidStretch] = ()
    seeks_slowly = False

    @abstractmethod
    def _fill(self, variants: Integers, out: NDArray[Any]) -> None:
        """Write the variants' rows, in this encoding."""

    def pages(self) -> Iterator[tuple[int, Variants]]:
        """Yield the variants' labels, some at a time, each run with the place of its first variant."""
        yield 0, self.variants

    @cached_property
    def written_chromosomes(self) -> set[str]:
        """The chromosomes' names as the file has them, before `take_letters`."""
        return {name for _, page in self.pages() for name in page.chromosomes}

    def take_letters(self, autosomes: int) -> None:
        """Name the numbers after the autosomes X, Y, XY and MT from now on."""
        if self.written_chromosomes:
            self.variants = self.variants.with_letters(autosomes)

    def marked_haploid(self, variant: int) -> Flags:
        """Flag the samples that the file itself says have one copy of a variant on X."""
        return np.zeros(self.n_samples, dtype=bool)

    def with_ploidy(self, stretches: Sequence[HaploidStretch]) -> Self:
        if not stretches:
            return self
        file = copy.copy(self)
        file.ploidy = stretches
        return file

    @property
    def row_bytes(self) -> int:
        return self.encoding.row_width(self.n_samples) * self.encoding.dtype.itemsize

    def read(self, variants: Integers, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """A row for each of `variants`, with all samples, in this encoding. Packed rows end in zero bits."""
        if len(variants) and not 0 <= variants.min() <= variants.max() < self.n_variants:
            raise IndexError(f"variants {variants.min()} to {variants.max()} are not all among those of {self.name}")
        shape, dtype = (len(variants), self.encoding.row_width(self.n_samples)), self.encoding.dtype
        if out is None:
            out = np.empty(shape, dtype)
        elif out.shape != shape or out.dtype != dtype or not out.flags.c_contiguous:
            raise ValueError(f"out must be contiguous {dtype} {shape}, not {out.dtype} {out.shape}")
        if len(variants):
            self._fill(variants, out)
        for stretch in (one for one in self.ploidy if one.are_single):
            inside = stretch.has(variants)
            out[inside] = stretch.doubled(out[inside], self.encoding)
        return out

    def values(self, variants: Integers | None = None, samples: Integers | None = None) -> NDArray[np.floating[Any]]:
        """Read genotypes as numbers [variants, samples], with NaN for a missing call. None stands for all."""
        rows = self.read(np.arange(self.n_variants) if variants is None else variants)
        if self.encoding is Encoding.DOSAGES:
            return from_dosages(rows if samples is None else rows.take(np.append(samples, self.n_samples), axis=1))
        if self.encoding is not Encoding.CALLS:
            return rows if samples is None else rows.take(samples, axis=1)
        return np.ascontiguousarray(unpack(rows, self.n_samples)) if samples is None else unpack_some(rows, samples)

    def moments_of(self, samples: Integers) -> Moments:
        """Each variant's moments over `samples`, which are distinct and may be in any order."""
        is_chosen = np.zeros(self.n_samples, dtype=bool)
        is_chosen[samples[(samples >= 0) & (samples < self.n_samples)]] = True
        if np.count_nonzero(is_chosen) != len(samples):
            raise ValueError(f"rows must be distinct, and among the {self.n_samples} samples of {self.name}")
        if self.moments is not None and is_chosen.all():
            return self.moments
        everything, step = np.arange(self.n_variants), max(1, RUN_BYTES // self.row_bytes)
        if self.encoding is not Encoding.CALLS:
            runs = (self.values(everything[run]) for run in spans(self.n_variants, step))
            return Moments.concatenate([Moments.of_values(rows.compress(is_chosen, axis=1)) for rows in runs])
        return moments_of_calls(self.read, self.n_variants, is_chosen)


def moments_of_calls(
    read: Callable[[Integers], NDArray[np.uint8]], n_variants: int, is_chosen: Flags, progress: Progress | None = None
) -> Moments:
    """Each variant's moments over the chosen samples, found on all of a job's threads.

    `read` gives some variants' packed calls.
    """
    # The other samples get the zero bits of padding, which `count_calls` does not count.
    mask, n_samples = pack_codes(is_chosen[None].astype(np.uint8) * np.uint8(3)), int(is_chosen.sum())
    use_numba = mask.size * n_variants >= COMPILE_FROM_BYTES

    def count(run: slice) -> Integers:
        rows = read(np.arange(run.start, run.stop))
        return count_calls(np.bitwise_and(rows, mask, out=rows), n_samples, use_numba=use_numba)

    counts, readers = [], max(job_threads(), FEWEST_READERS)
    for found in in_threads(count, spans(n_variants, max(1, RUN_BYTES // mask.size)), readers):
        counts.append(found)
        if progress:
            progress.advance(len(found))
    return Moments.of_counts(np.concatenate(counts), n_samples)


class Store(Genotypes):
    """The HDF5 file that `convert` writes: one contiguous row a variant. No file stays open between reads.

    That of a .bed has only its labels and moments, and the rows are read from the .bed itself. `source` is the
    genotype file, where it lies now.
    """

    def __init__(self, path: Path, source: Path | None = None) -> None:
        self.path, self.name = Path(path), str(source or path)
        with open_file(self.path, STORE_KIND) as file:
            self.n_samples, self.n_variants = int(file.attrs["n_samples"]), len(file["moments/count"])
            self.allele_counts = bool(file.attrs["allele_counts"]) or not self.moments.is_out_of_range.any()
            self.warnings = json.loads(file.attrs.get("warnings", "[]"))
            self._bed_state = tuple(file.attrs.get("bed_state", ()))
            if self._bed_state:
                self._rows_path, self._offset = source or Path(file.attrs["bed"]), len(bed.MAGIC)
                self.encoding = Encoding.CALLS
            else:
                self._rows_path, self._offset = self.path, int(file["genotypes"].id.get_offset())
                self.encoding = Encoding.of(file["genotypes"].dtype)

    @cached_property
    def samples(self) -> SampleIds | None:
        return SampleIds(**ids) if (ids := self._group("samples")) else None

    @cached_property
    def variants(self) -> Variants:  # type: ignore[override]
        return Variants(**self._group("variants"))

    @cached_property
    def moments(self) -> Moments:  # type: ignore[override]
        stored = self._group("moments")
        return Moments(*(stored[field.name] for field in fields(Moments)))

    @cached_property
    def _haploid(self) -> dict[str, Flags]:
        return self._group("haploid")

    def marked_haploid(self, variant: int) -> Flags:
        is_marked = self._haploid and self._haploid["variants"][variant]
        return self._haploid["samples"] if is_marked else super().marked_haploid(variant)

    def _group(self, name: str) -> dict[str, Any]:
        with open_file(self.path, STORE_KIND) as file:
            return {key: read_values(dataset) for key, dataset in file.get(name, {}).items()}

    def _fill(self, variants: Integers, out: NDArray[Any]) -> None:
        # h5py holds one lock for all its reads, so the rows are read from the file itself.
        bed.read_rows(self._rows_path, self._offset, variants, out)
        if self._bed_state:
            _require_state(self._rows_path, self._bed_state)
            clear_padding(out, self.n_samples)


def state_of(path: Path) -> tuple[int, int]:
    with reading(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


def _require_state(path: Path, state: tuple[int, ...]) -> None:
    if state_of(path) != state:
        raise InputError(CHANGED, file=path)


class Listed(Genotypes):
    """A file that is read in place, by pages of its variants' labels and addresses. Few pages are held at once."""

    def __init__(
        self, file: InPlace, sizes: Sequence[int], page: Callable[[int], Page], state: tuple[int, ...]
    ) -> None:
        self.name, self.n_samples, self.n_variants, self.encoding = (
            str(file.path),
            file.n_samples,
            sum(sizes),
            file.encoding,
        )
        self.allele_counts, self.warnings, self.seeks_slowly = True, [], file.seeks_slowly
        self._file, self._starts, self._state = file, np.cumsum([0, *sizes]), state
        self._page, self._lock = page, threading.Lock()
        self._autosomes: int | None = None
        file.has_split_sites = self.n_variants > file.n_sites

    @classmethod
    def of_pages(cls, file: InPlace, pages: Sequence[Page]) -> "Listed":
        return cls(file, list(map(len, pages)), pages.__getitem__, state_of(file.path))

    @classmethod
    def of_index(cls, index: Path, source: Path) -> "Listed":
        """Open `source` with the index that `write_index` made of it."""
        with open_file(index, INDEX_KIND) as file:
            sizes, state = file["sizes"][:].tolist(), tuple(file.attrs["state"])
            chromosomes = set(read_values(file["chromosomes"]).tolist())
        _require_state(source, state)
        if (reader := open_in_place(source)) is None:
            raise InputError(CHANGED, file=source)
        listed = cls(reader, sizes, partial(_stored_page, index, state), state)
        listed.written_chromosomes = chromosomes
        return listed

    def pages(self) -> Iterator[tuple[int, Variants]]:
        for number, start in enumerate(self._starts[:-1].tolist()):
            variants = self._page(number).variants
            yield start, variants.with_letters(self._autosomes) if self._autosomes else variants

    def take_letters(self, autosomes: int) -> None:
        if self.written_chromosomes:
            self._autosomes = autosomes
            vars(self).pop("variants", None)

    @cached_property
    def variants(self) -> Variants:  # type: ignore[override]
        empty = np.empty(0, dtype=str)
        nothing = Variants(empty, empty, np.empty(0, np.int64), empty, empty)
        return Variants.concatenate([variants for _, variants in self.pages()] or [nothing])

    def marked_haploid(self, variant: int) -> Flags:
        number = int(np.searchsorted(self._starts, variant, "right")) - 1
        return self._file.marked_haploid(self._page(number).take(variant - self._starts[[number]]))

    def _fill(self, variants: Integers, out: NDArray[Any]) -> None:
        _require_state(self._file.path, self._state)
        numbers = np.searchsorted(self._starts, variants, "right") - 1
        for rows in np.split(np.arange(len(variants)), np.flatnonzero(np.diff(numbers)) + 1):
            with self._lock:  # or every thread would load the same page
                page = self._page(int(numbers[rows[0]]))
            self._file.decode(page.take(variants[rows] - self._starts[numbers[rows[0]]]), out[rows[0] : rows[-1] + 1])


@lru_cache(maxsize=3)
def _stored_page(index: Path, state: tuple[int, ...], number: int) -> Page:
    with open_file(index, INDEX_KIND) as file:
        columns = {name: read_values(dataset) for name, dataset in file[f"pages/{number}"].items()}
    addresses = columns.pop("addresses")
    return Page(Variants(**columns), addresses)


class PackedRows(Genotypes):
    """A source that can give the calls of any variant."""

    def __init__(self, source: Source) -> None:
        assert source.rows is not None
        self.name, self.variants, self._rows = str(source.path), source.variants(), source.rows
        self.n_samples, self.n_variants = source.description.n_samples, source.description.n_variants
        self.encoding, self.allele_counts, self.warnings = Encoding.CALLS, True, []

    def _fill(self, variants: Integers, out: NDArray[Any]) -> None:
        self._rows(variants, out)


class InMemory(Genotypes):
    """A matrix [samples, variants] with NaN for a missing call. Hard calls are packed; other values are not copied."""

    def __init__(self, matrix: NDArray[Any], variants: Variants | None = None, name: str = "genotypes") -> None:
        self.name, self.warnings, self._matrix = name, [], matrix
        self.n_samples, self.n_variants = matrix.shape
        self.variants = variants or Variants(np.arange(self.n_variants))
        runs = spans(self.n_variants, max(1, VALUES_AT_ONCE // self.n_samples))
        source = Source(Path(name), Description(*matrix.shape), lambda: self.variants, lambda: map(self._copy, runs))
        packed: list[NDArray[np.uint8]] = []
        moments: list[Moments] = []
        for values in checked_runs(source):
            if (codes := to_codes(values)) is None:
                moments.append(Moments.of_values(values))
            else:
                packed.append(pack_codes(codes))
                moments.append(Moments.of_counts(count_calls(packed[-1], self.n_samples), self.n_samples))
        self.moments = Moments.concatenate(moments)
        self.allele_counts = not self.moments.is_out_of_range.any()
        if len(packed) == len(runs):
            self.encoding, self._matrix = Encoding.CALLS, np.concatenate(packed).T
        else:
            self.encoding = Encoding.FLOAT32 if matrix.dtype == np.float32 else Encoding.FLOAT64

    def _copy(self, run: slice) -> Floats:
        """Copy some variants as float64, and refuse -9.

        A file's -9 can be replaced as it is read, but the caller's array is not to be changed.
        """
        values = self._matrix[:, run].T.astype(np.float64, order="C")
        for variant, row in np.argwhere(values == -9)[:1].tolist():
            place = f"row {row + 1}, variant {self.variants.ids[run.start + variant]}"
            raise InputError("is -9; a missing call must be NaN", file=self.name, place=place)
        return values

    def _fill(self, variants: Integers, out: NDArray[Any]) -> None:
        out[:] = self._matrix.T[variants]
