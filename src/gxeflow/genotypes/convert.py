"""Stream a genotype file into the store, taking each variant's moments on the way.

A .bed's calls are only counted, and a file that is read in place is only indexed.
"""

import json
import logging
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds
from gxeflow.files.atomic import writing
from gxeflow.files.hdf5 import create_file, write_values
from gxeflow.genotypes.encoding import (
    VALUE_OF_CODE,
    Encoding,
    count_calls,
    exact_dosages,
    from_dosages,
    pack_codes,
    to_codes,
    to_dosages,
)
from gxeflow.genotypes.formats import open_source
from gxeflow.genotypes.formats.in_place import InPlace
from gxeflow.genotypes.formats.source import Source, checked_runs
from gxeflow.genotypes.moments import Moments
from gxeflow.genotypes.reader import INDEX_KIND, STORE_KIND, PackedRows, moments_of_calls, state_of
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.variants import Variants
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

COMPILE_FROM_BYTES = 1 << 30  # below this, NumPy counts the calls before Numba has loaded
TILE_BYTES = 1 << 25
_QUEUED_BYTES = 1 << 24
_WRITE_BACK_BYTES = 1 << 25


class _NeedsWiderEncoding(Exception):
    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding


def convert(path: Path, target: Path, *, n_samples: int | None = None) -> None:
    """Write the store `target`. `n_samples` tells which axis of an HDF5 matrix holds the samples."""
    write_store(open_source(path, n_samples=n_samples), target)


def write_store(source: Source, target: Path) -> None:
    if source.rows:
        _index_bed(source, target)
        return
    if not source.by_sample:
        _write_rows(replace(source, runs=lambda: checked_runs(source)), target)
        return
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        # Beside the target, as /tmp is often small; without a name, so that a kill leaves nothing.
        with tempfile.TemporaryFile(dir=target.parent) as file:
            spool = Spool(file, source.description.n_variants)
            progress = Progress(log, f"reading {source.path}", "samples", source.description.n_samples)
            for run in checked_runs(source):
                spool.append(run)
                progress.advance(len(run))
            packed = spool.encoding is Encoding.CALLS
            _write_rows(replace(source, runs=spool.runs, by_sample=False, packed=packed), target)


def _index_bed(source: Source, target: Path) -> None:
    """Write a store that points to a .bed, whose rows are already those of a store and so stay where they are."""
    path, n_samples, n_variants = source.path, source.description.n_samples, source.description.n_variants
    progress = Progress(log, f"counting the calls of {path}", "variants", n_variants)
    state = state_of(path)
    moments = moments_of_calls(PackedRows(source).read, n_variants, np.ones(n_samples, dtype=bool), progress)
    with create_file(target, STORE_KIND, {"source": str(path), "source_bytes": state[0]}) as file:
        file.attrs.update(bed=str(path.absolute()), bed_state=state)
        _write_descriptions(file, source, moments)


def write_index(source: InPlace, target: Path, regions: Regions | None) -> None:
    """Write the labels and addresses of all a file's variants, or at least of those in the regions."""
    progress, sizes = Progress(log, f"indexing {source.path}", "variants", None if regions else source.n_sites), []
    with create_file(target, INDEX_KIND, {"source": str(source.path)}) as file:
        file.attrs["state"], chromosomes = state_of(source.path), set[str]()
        for number, page in enumerate(source.pages(regions)):
            _write_group(file, f"pages/{number}", page.variants)
            file[f"pages/{number}/addresses"] = page.addresses
            sizes.append(len(page))
            chromosomes |= page.variants.chromosomes
            progress.advance(len(page))
        file["sizes"] = np.array(sizes, dtype=np.int64)
        write_values(file, "chromosomes", np.array(sorted(chromosomes), dtype=object))


def _write_rows(source: Source, target: Path) -> None:
    """Write a store from a `source` that gives runs of variants whose values have been checked.

    The narrowest encoding is tried first, and the store is begun again if a value needs a wider one. The first run
    nearly always settles it.
    """
    encoding = Encoding.CALLS
    provenance = {"source": str(source.path), "source_bytes": source.path.stat().st_size}
    while True:
        try:
            with create_file(target, STORE_KIND, provenance) as file:
                _write_descriptions(file, source, _write_genotypes(file, source, encoding))
            return
        except _NeedsWiderEncoding as wider:
            encoding = wider.encoding


def _write_genotypes(file: h5py.File, source: Source, encoding: Encoding) -> Moments:
    n_samples, n_variants = source.description.n_samples, source.description.n_variants
    # Space is allocated at once, so that the rows can be written straight to their place in the file.
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    shape = (n_variants, encoding.row_width(n_samples))
    dataset = file.create_dataset("genotypes", shape, encoding.dtype, dcpl=properties)
    progress = Progress(log, f"converting {source.path}", "variants", n_variants)
    are_calls, use_numba = encoding is Encoding.CALLS, dataset.size >= COMPILE_FROM_BYTES
    counts, moments = [], []
    with write_behind(Path(file.filename), dataset.id.get_offset()) as write:
        for run in source.runs():
            rows = np.ascontiguousarray(run if source.packed else _encoded(run, encoding, source.may_round))
            write(rows.data)
            if are_calls:
                counts.append(count_calls(rows, n_samples, use_numba=use_numba))
            else:
                moments.append(Moments.of_values(from_dosages(rows) if encoding is Encoding.DOSAGES else rows))
            progress.advance(len(rows))
    return Moments.of_counts(np.concatenate(counts), n_samples) if are_calls else Moments.concatenate(moments)


def _encoded(values: NDArray[np.floating[Any]], encoding: Encoding, may_round: bool) -> NDArray[Any]:
    if encoding is Encoding.CALLS and (codes := to_codes(values)) is not None:
        return pack_codes(codes)
    if encoding <= Encoding.DOSAGES and (rows := (to_dosages if may_round else exact_dosages)(values)) is not None:
        if encoding is Encoding.CALLS:
            raise _NeedsWiderEncoding(Encoding.DOSAGES)
        return rows
    if encoding is not Encoding.FLOAT64 and (needed := narrowest(values)[0]) > encoding:
        raise _NeedsWiderEncoding(needed)
    return values.astype(encoding.dtype, copy=False)


def narrowest(values: NDArray[np.floating[Any]]) -> tuple[Encoding, NDArray[Any]]:
    """The narrowest encoding that loses nothing, and the values in its type. Calls come as one code a byte."""
    codes = to_codes(values)
    if codes is not None:
        return Encoding.CALLS, codes
    with np.errstate(over="ignore"):
        single = values.astype(np.float32, copy=False)
    if ((single == values) | np.isnan(values)).all():
        return Encoding.FLOAT32, single
    return Encoding.FLOAT64, values


def _write_descriptions(file: h5py.File, source: Source, moments: Moments) -> None:
    file.attrs["n_samples"] = source.description.n_samples
    file.attrs["allele_counts"] = not moments.is_out_of_range.any()
    _write_group(file, "moments", moments)
    _write_group(file, "variants", source.variants())
    if source.description.samples is not None:
        _write_group(file, "samples", source.description.samples)
    if source.haploid:
        file.create_group("haploid").update(source.haploid)
    # The store keeps the warnings, since a conversion is not repeated and its log is seldom read.
    file.attrs["warnings"] = json.dumps(source.warnings)


def _write_group(file: h5py.File, name: str, record: Moments | Variants | SampleIds) -> None:
    group = file.create_group(name)
    for field in fields(record):
        if (values := getattr(record, field.name)) is not None:
            write_values(group, field.name, values)


class Spool:
    """Transposes a matrix through a temporary file: it takes runs of samples and gives back runs of variants.

    Samples are gathered into tiles of about `TILE_BYTES`, each written as [variants, its samples] in the narrowest
    encoding that holds it. A run of variants is then one read from each tile.
    """

    def __init__(self, file: IO[bytes], n_variants: int) -> None:
        self.encoding = Encoding.CALLS  # of `runs`: the widest that any value has needed
        self._file, self._n_variants = file, n_variants
        self._pending: list[NDArray[Any]] = []
        self._pending_encoding, self._pending_bytes = Encoding.CALLS, 0
        self._tiles: list[tuple[int, int, Encoding]] = []  # offset, samples, encoding

    def append(self, values: NDArray[np.floating[Any]]) -> None:
        """Add `values` [samples, variants]."""
        encoding, run = narrowest(values)
        if encoding is not self._pending_encoding or self._pending_bytes >= TILE_BYTES:
            self._flush()
        self._pending.append(run)
        self._pending_encoding, self.encoding = encoding, max(self.encoding, encoding)
        self._pending_bytes += run.nbytes

    def runs(self) -> Iterator[NDArray[Any]]:
        """Yield runs of variants, in `self.encoding`."""
        self._flush()
        n_samples = sum(samples for _, samples, _ in self._tiles)
        dtype, packed = self.encoding.dtype, self.encoding is Encoding.CALLS
        step = max(1, TILE_BYTES // (n_samples * dtype.itemsize))
        for start in range(0, self._n_variants, step):
            run = np.empty((min(step, self._n_variants - start), n_samples), dtype=dtype)
            first = 0
            for offset, samples, encoding in self._tiles:
                row_bytes = samples * encoding.dtype.itemsize
                data = os.pread(self._file.fileno(), len(run) * row_bytes, offset + start * row_bytes)
                part = np.frombuffer(data, encoding.dtype).reshape(len(run), samples)
                must_decode = encoding is Encoding.CALLS and not packed
                run[:, first : first + samples] = VALUE_OF_CODE[part] if must_decode else part
                first += samples
            yield pack_codes(run) if packed else run

    def _flush(self) -> None:
        if not self._pending:
            return
        tile = np.empty((self._n_variants, sum(map(len, self._pending))), dtype=self._pending_encoding.dtype)
        np.concatenate([run.T for run in self._pending], axis=1, out=tile)
        self._tiles.append((self._file.tell(), tile.shape[1], self._pending_encoding))
        self._file.write(tile.data)
        self._file.flush()
        self._pending, self._pending_bytes = [], 0


@contextmanager
def write_behind(path: Path, offset: int) -> Iterator[Callable[[memoryview], None]]:
    """Yield a function that appends from `offset`. What it is given must not be changed afterwards."""
    queued: deque[Future[Any]] = deque()
    syncs: list[Future[Any]] = []
    with path.open("r+b") as file, ThreadPoolExecutor(1) as writer, ThreadPoolExecutor(1) as syncer:
        position = written_back = file.seek(offset)

        def write(data: memoryview) -> None:
            nonlocal position, written_back
            queued.append(writer.submit(file.write, data))
            while len(queued) > max(1, _QUEUED_BYTES // data.nbytes):
                position += queued.popleft().result()
            if position - written_back >= _WRITE_BACK_BYTES and (not syncs or syncs[-1].done()):
                # The disk would otherwise idle until the final fsync. Unlike fadvise, this keeps the pages cached.
                syncs.append(syncer.submit(os.fsync, file.fileno()))
                written_back = position

        yield write
        for pending in [*queued, *syncs]:
            pending.result()
