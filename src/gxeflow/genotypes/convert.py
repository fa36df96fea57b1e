"""Stream a genotype file into the store, taking each variant's moments on the way."""

import json
import logging
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds
from gxeflow.files.atomic import writing
from gxeflow.files.hdf5 import create_file
from gxeflow.genotypes.encoding import VALUE_OF_CODE, count_calls, pack_codes, packed_width, to_codes, unpack
from gxeflow.genotypes.formats import open_source
from gxeflow.genotypes.formats.source import Source, checked_runs
from gxeflow.genotypes.moments import Moments
from gxeflow.genotypes.reader import STORE_KIND
from gxeflow.genotypes.variants import Variants
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

COMPILE_FROM_BYTES = 1 << 30


TILE_BYTES = 1 << 25


_QUEUED_BYTES = 1 << 24
_WRITE_BACK_BYTES = 1 << 25


class _NeedsWiderType(Exception):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype


def convert(source: Path, target: Path, *, n_samples: int | None = None) -> None:
    """Write the store `target`. `n_samples` tells which axis of an HDF5 matrix holds the samples."""
    with _readers_warnings() as warnings:
        _convert(open_source(source, n_samples=n_samples), target, warnings)


@contextmanager
def _readers_warnings() -> Iterator[list[str]]:
    """The store keeps them, since a conversion is not repeated and its log is seldom read."""
    readers, warnings = logging.getLogger("gxeflow"), list[str]()

    class Keeper(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warnings.append(record.getMessage())

    readers.addHandler(keeper := Keeper(logging.WARNING))
    try:
        yield warnings
    finally:
        readers.removeHandler(keeper)


def _convert(matrix: Source, target: Path, warnings: list[str]) -> None:
    if not matrix.by_sample:
        _write_store(matrix, lambda: checked_runs(matrix), target, warnings)
        return
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        # Beside the target, as /tmp is often small; without a name, so that a kill leaves nothing.
        with tempfile.TemporaryFile(dir=target.parent) as file:
            spool = Spool(file, matrix.description.n_variants)
            progress = Progress(log, f"reading {matrix.path}", "samples", matrix.description.n_samples)
            for run in checked_runs(matrix):
                spool.append(run)
                progress.advance(len(run))
            _write_store(matrix, spool.runs, target, warnings)


def _write_store(matrix: Source, runs: Callable[[], Iterator[NDArray[Any]]], target: Path, warnings: list[str]) -> None:
    """Try the narrowest type, and start again with a wider one. The first run nearly always settles it."""
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    provenance = {"source": str(matrix.path), "source_bytes": matrix.path.stat().st_size}
    while True:
        try:
            with create_file(target, STORE_KIND, provenance) as file:
                moments = _write_genotypes(file, matrix, runs(), dtype)
                file.attrs["n_samples"] = matrix.description.n_samples
                file.attrs["allele_counts"] = not ((moments.minimum < 0) | (moments.maximum > 2)).any()
                _write_group(file, "moments", moments)
                _write_group(file, "variants", matrix.variants())
                if matrix.description.samples is not None:
                    _write_group(file, "samples", matrix.description.samples)
                if (moments.maximum > 2).any() and not (moments.minimum < 0).any():
                    log.warning(
                        "%s: %s has values above 2, so the file is not taken for allele counts and gets no QC",
                        matrix.path,
                        matrix.variants().ids[(moments.maximum > 2).argmax()],
                    )
                file.attrs["warnings"] = json.dumps(list(dict.fromkeys(warnings)))
            return
        except _NeedsWiderType as wider:
            dtype = wider.dtype


def _write_genotypes(file: h5py.File, matrix: Source, runs: Iterator[NDArray[Any]], dtype: np.dtype[Any]) -> Moments:
    n_samples, n_variants = matrix.description.n_samples, matrix.description.n_variants
    is_packed = dtype == np.uint8
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    shape = (n_variants, packed_width(n_samples) if is_packed else n_samples)
    dataset = file.create_dataset("genotypes", shape, dtype, dcpl=layout)
    progress = Progress(log, f"converting {matrix.path}", "variants", n_variants)
    use_numba = dataset.size >= COMPILE_FROM_BYTES
    counts, moments = [], []
    with write_behind(Path(file.filename), dataset.id.get_offset()) as write:
        for run in runs:
            rows = np.ascontiguousarray(_encoded(run, dtype, n_samples))
            write(rows.data)
            if is_packed:
                counts.append(count_calls(rows, n_samples, use_numba=use_numba))
            else:
                moments.append(Moments.of_values(rows))
            progress.advance(len(rows))
    return Moments.of_counts(np.concatenate(counts), n_samples) if is_packed else Moments.concatenate(moments)


def _encoded(run: NDArray[Any], dtype: np.dtype[Any], n_samples: int) -> NDArray[Any]:
    if run.dtype == np.uint8:
        return run if dtype == np.uint8 else unpack(run, n_samples).astype(dtype)
    if dtype == np.float64:
        return run.astype(dtype, copy=False)
    narrow = narrowest(run)
    if narrow.dtype.itemsize > dtype.itemsize:
        raise _NeedsWiderType(narrow.dtype)
    return pack_codes(narrow) if dtype == np.uint8 else run.astype(dtype, copy=False)


def _write_group(file: h5py.File, name: str, record: Moments | Variants | SampleIds) -> None:
    group = file.create_group(name)
    for field in fields(record):
        values = getattr(record, field.name)
        if values is None:
            continue
        if values.dtype.kind == "O":
            group.create_dataset(field.name, data=values, dtype=h5py.string_dtype())
        else:
            group[field.name] = _utf8(values) if values.dtype.kind == "U" else values


def _utf8(texts: NDArray[np.str_]) -> NDArray[np.bytes_]:
    characters = np.ascontiguousarray(texts).view(np.uint32)
    if characters.max(initial=0) < 128:  # narrowing ASCII is many times faster than encoding it
        return characters.astype(np.uint8).view(f"S{texts.dtype.itemsize // 4}")
    return np.strings.encode(texts, "utf-8")


def narrowest(values: NDArray[np.floating[Any]]) -> NDArray[Any]:
    """The same values as uint8 codes of hard calls, else as float32 if all survive it, else unchanged."""
    codes = to_codes(values)
    if codes is not None:
        return codes
    with np.errstate(over="ignore"):
        single = values.astype(np.float32, copy=False)
    return single if ((single == values) | np.isnan(values)).all() else values


class Spool:
    """Takes runs of samples and gives back runs of variants.

    Each tile of samples is written variant-major, so a run of variants is one read a tile.
    """

    def __init__(self, file: IO[bytes], n_variants: int) -> None:
        self._file, self._n_variants = file, n_variants
        self._pending: list[NDArray[Any]] = []
        self._pending_bytes = 0
        self._tiles: list[tuple[int, int, np.dtype[Any]]] = []  # offset, samples, type

    def append(self, values: NDArray[np.floating[Any]]) -> None:
        """Add `values` [samples, variants]."""
        run = narrowest(values)
        if self._pending and (run.dtype != self._pending[0].dtype or self._pending_bytes >= TILE_BYTES):
            self._flush()
        self._pending.append(run)
        self._pending_bytes += run.nbytes

    def runs(self) -> Iterator[NDArray[Any]]:
        """Runs of variants: packed bytes if every value was a hard call, else floats."""
        self._flush()
        n_samples = sum(samples for _, samples, _ in self._tiles)
        widest = np.result_type(*{dtype for _, _, dtype in self._tiles})
        step = max(1, TILE_BYTES // (n_samples * widest.itemsize))
        for start in range(0, self._n_variants, step):
            run = np.empty((min(step, self._n_variants - start), n_samples), dtype=widest)
            first = 0
            for offset, samples, dtype in self._tiles:
                row_bytes = samples * dtype.itemsize
                data = os.pread(self._file.fileno(), len(run) * row_bytes, offset + start * row_bytes)
                part = np.frombuffer(data, dtype).reshape(len(run), samples)
                is_coded = dtype == np.uint8 and widest != np.uint8
                run[:, first : first + samples] = VALUE_OF_CODE[part] if is_coded else part
                first += samples
            yield pack_codes(run) if widest == np.uint8 else run

    def _flush(self) -> None:
        if not self._pending:
            return
        tile = np.empty((self._n_variants, sum(map(len, self._pending))), dtype=self._pending[0].dtype)
        np.concatenate([run.T for run in self._pending], axis=1, out=tile)
        self._tiles.append((self._file.tell(), tile.shape[1], tile.dtype))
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
