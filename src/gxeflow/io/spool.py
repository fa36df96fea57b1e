"""Transpose a sample-major matrix through a temporary file, in bounded memory."""

import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.io.packed import VALUE_OF_CODE, pack_codes, to_codes

TILE_BYTES = 1 << 25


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
