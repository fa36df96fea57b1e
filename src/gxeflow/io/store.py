"""Read the genotype store that `convert` writes."""

import json
import os
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.io.compression import reading
from gxeflow.io.hdf5 import open_file
from gxeflow.io.moments import Moments
from gxeflow.io.packed import unpack
from gxeflow.io.samples import SampleIds
from gxeflow.io.variants import Variants

KIND = "store"


class Store:
    """Variant-major genotypes. The `read_` methods release the GIL and may be called from many threads."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self._file = open_file(self.path, KIND)
        genotypes = self._file["genotypes"]
        self.n_samples = int(self._file.attrs["n_samples"])
        self.n_variants = int(genotypes.shape[0])
        self.hard_calls = bool(genotypes.dtype == np.uint8)
        self.allele_counts = bool(self._file.attrs["allele_counts"])
        self.warnings: list[str] = json.loads(self._file.attrs.get("warnings", "[]"))
        self.value_bytes = 0 if self.hard_calls else int(genotypes.dtype.itemsize)
        self._dtype, self._width = genotypes.dtype, int(genotypes.shape[1])
        # h5py holds one lock for all its reads, so the contiguous genotypes are read around it.
        self._offset = int(genotypes.id.get_offset())
        self._raw = self.path.open("rb", buffering=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._raw.close()
        self._file.close()

    @cached_property
    def samples(self) -> SampleIds | None:
        return SampleIds(**self._read_group("samples")) if "samples" in self._file else None

    @cached_property
    def variants(self) -> Variants:
        return Variants(**self._read_group("variants"))

    @cached_property
    def moments(self) -> Moments:
        return Moments(*(self._file["moments"][field.name][:] for field in fields(Moments)))

    def read_packed(self, start: int, stop: int, out: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
        """[stop - start, ceil(n_samples / 4)] bytes in PLINK's coding; padding bits are zero."""
        if not self.hard_calls:
            raise ValueError(f"{self.path} holds real values, not hard calls")
        return self._read_rows(start, stop, out)

    def read_values(self, start: int, stop: int) -> NDArray[np.floating[Any]]:
        """[stop - start, n_samples] with NaN for missing: float32, or float64 if `value_bytes` is 8."""
        rows = self._read_rows(start, stop, None)
        return np.ascontiguousarray(unpack(rows, self.n_samples)) if self.hard_calls else rows

    def _read_rows(self, start: int, stop: int, out: NDArray[Any] | None) -> NDArray[Any]:
        if not 0 <= start <= stop <= self.n_variants:
            raise IndexError(f"variants {start} to {stop} are not among the {self.n_variants} of {self.path}")
        shape = (stop - start, self._width)
        if out is None:
            out = np.empty(shape, dtype=self._dtype)
        elif out.shape != shape or out.dtype != self._dtype or not out.flags.c_contiguous:
            raise ValueError(f"out must be contiguous {self._dtype} {shape}, not {out.dtype} {out.shape}")
        unread = out.reshape(-1).view(np.uint8).data
        offset = self._offset + int(start) * self._width * self._dtype.itemsize
        with reading(self.path):
            while len(unread):
                count = os.preadv(self._raw.fileno(), [unread[: 1 << 30]], offset)
                if count == 0:
                    raise InputError("this store is truncated; delete it and rerun", file=self.path)
                unread, offset = unread[count:], offset + count
        return out

    def _read_group(self, name: str) -> dict[str, Any]:
        return {key: _decoded(dataset) for key, dataset in self._file[name].items()}


def _decoded(dataset: Any) -> NDArray[Any]:
    if dataset.dtype.kind == "O":
        return dataset.asstr()[:]
    values = dataset[:]
    if values.dtype.kind != "S":
        return values
    characters = values.view(np.uint8)
    if characters.max(initial=0) < 128:  # widening ASCII is many times faster than decoding it
        return characters.astype(np.uint32).view(f"U{values.dtype.itemsize}")
    return np.strings.decode(values, "utf-8")
