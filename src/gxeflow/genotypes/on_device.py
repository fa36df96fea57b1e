"""Bringing genotypes to the device that multiplies them, while it works on the variants before."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from gxeflow.arrays import Integers, spans
from gxeflow.genotypes.blocks import RUN_BYTES, SampleRows, VariantSet
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.reader import FEWEST_READERS, Genotypes
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import CodedColumns, Codes, Columns, DenseColumns
from gxeflow.linalg.hardware import shared_pool
from gxeflow.linalg.kernels.packing import MISSING

PLINK_CODES = (2, MISSING, 1, 0)
BYTES_AT_ONCE = 1 << 24
VARIANTS_AT_ONCE = {"cpu": 2048, "cuda": 12800}


class Loader:
    """Reads its variants anew for each use, unless they have been preloaded."""

    def __init__(self, variants: VariantSet) -> None:
        self.variants, self.block = variants, variants.block
        self._loaded: dict[str, Tensor] = {}

    @property
    def preload_bytes(self) -> int:
        if self.block.encoding is not Encoding.CALLS:
            return 0
        return sum(len(places) * self.variants.files[key].row_bytes for key, places in self.variants.pieces.items())

    def preload(self, buffer: Tensor, threads: int) -> None:
        """Read hard calls into `buffer`, which may be pinned or on a card, and must have `preload_bytes`."""
        for key, places in self.variants.pieces.items() if self.preload_bytes else ():
            file = self.variants.files[key]
            size = len(places) * file.row_bytes
            rows, buffer = buffer[:size].view(len(places), -1), buffer[size:]
            parts = spans(len(places), max(1, BYTES_AT_ONCE // file.row_bytes))
            for done in [shared_pool(threads).submit(_load, file, places[part], rows[part]) for part in parts]:
                done.result()
            self._loaded[key] = rows

    def unload(self) -> None:
        self._loaded = {}

    def columns(self, rows: SampleRows, device: torch.device) -> Columns:
        """The variants for the samples at `rows`, in that order, with missing calls imputed."""
        shape = (len(rows[self.block.stores[0]]), len(self.variants))
        if self.block.encoding is Encoding.CALLS:
            return CodedColumns.imputed(Codes.gather(self._packed_runs(rows), shape, device, PLINK_CODES))
        dtype = torch.float32 if self.block.encoding is Encoding.FLOAT32 else torch.float64
        values, done = torch.empty(shape[::-1], dtype=dtype, device=device), 0
        for key, places in self.variants.pieces.items():
            file, samples = self.variants.files[key], torch.from_numpy(rows[key]).to(device)
            for part in spans(len(places), max(1, BYTES_AT_ONCE // (8 * file.n_samples))):
                read = torch.from_numpy(file.values(places[part])).to(device)  # a card picks samples faster
                values[done : done + len(read)] = read.index_select(1, samples)
                done += len(read)
        return DenseColumns.imputed(values)

    def _packed_runs(self, rows: SampleRows) -> Iterator[tuple[Tensor, Tensor]]:
        for key, places in self.variants.pieces.items():
            file, samples = self.variants.files[key], torch.from_numpy(rows[key])
            if key in self._loaded:
                yield self._loaded[key], samples
                continue
            step = max(1, BYTES_AT_ONCE // file.row_bytes)
            buffer = np.empty((min(step, len(places)), file.row_bytes), np.uint8)
            for part in spans(len(places), step):
                yield torch.from_numpy(file.read(places[part], buffer[: len(places[part])])), samples


def run_length(blocks: Iterable[VariantSet], allocation: Allocation) -> tuple[int, int]:
    """How many variants a job that streams the blocks takes at once, and their size in bytes."""
    sizes = [(file.n_samples, file.encoding.bytes_per_value) for block in blocks for file in block.files.values()]
    row_bytes = max(n_samples for n_samples, _ in sizes) * max(size for _, size in sizes)
    room = min([RUN_BYTES, *(size / 40 for size in allocation.card_bytes)])
    step = max(1, min(VARIANTS_AT_ONCE[allocation.device.type], int(room / row_bytes)))
    return step, int(step * row_bytes)


@contextmanager
def read_ahead(parts: Sequence[VariantSet], home: torch.device, *, pinned: bool = False) -> Iterator[Iterator[Loader]]:
    """Gives each part preloaded on `home`, while a thread reads the next into a second buffer.

    The thread starts on entry, so that making the buffers and the first read overlap the caller's preparations.
    """
    loaders = list(map(Loader, parts))
    size, buffers = max(loader.preload_bytes for loader in loaders), list[Tensor]()

    def load(index: int) -> Loader:
        while len(buffers) < min(2, len(loaders)):
            buffers.append(torch.empty(size, dtype=torch.uint8, device=home, pin_memory=pinned))
        if home.type == "cuda":  # kernels that are queued may still read this memory
            torch.cuda.synchronize(home)
        loaders[index].preload(buffers[index % 2], max(torch.get_num_threads(), FEWEST_READERS))
        return loaders[index]

    def in_turn(ahead: Future[Loader]) -> Iterator[Loader]:
        for index in range(1, len(loaders) + 1):
            current = ahead.result()
            if index < len(loaders):
                ahead = pool.submit(load, index)
            yield current
            current.unload()

    with ThreadPoolExecutor(1) as pool:
        yield in_turn(pool.submit(load, 0))


def _load(file: Genotypes, places: Integers, out: Tensor) -> None:
    if not out.is_cuda:
        file.read(places, out.numpy())
        return
    torch.cuda.set_device(out.device)  # this thread would otherwise take memory on the first card too
    # Small buffers are far quicker to pin, and on a stream of its own the copy overlaps the card's work.
    with torch.cuda.stream(torch.cuda.Stream(out.device)):
        staging = torch.empty(out.shape, dtype=torch.uint8, pin_memory=True)
        file.read(places, staging.numpy())
        out.copy_(staging)
