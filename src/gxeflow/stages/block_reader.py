"""Reading a block from the stores, as the columns that a design is made from."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gxeflow.io.store import Store
from gxeflow.linalg.codes import Codes
from gxeflow.linalg.columns import CodedColumns, Columns, DenseColumns
from gxeflow.linalg.kernels.packing import MISSING
from gxeflow.linalg.spans import spans
from gxeflow.linalg.threads import shared_pool
from gxeflow.model.arrays import Integers
from gxeflow.planning.costs import SCAN_RUN_BYTES
from gxeflow.planning.plan import Block, Plan
from gxeflow.planning.schedule import Schedule
from gxeflow.stages.allocation import Allocation
from gxeflow.stages.block_file import consecutive_runs, pieces_at, read_pieces

PLINK_CODES = (2, MISSING, 1, 0)
BYTES_AT_ONCE = 1 << 24
VARIANTS_AT_ONCE = {"cpu": 2048, "cuda": 12800}


class BlockReader:
    """Streams the block from disk for each use, unless it has been preloaded."""

    def __init__(self, schedule: Schedule, key: str) -> None:
        self._plan, self.block = schedule.plan, schedule.block(key)
        self._pieces = read_pieces(self._plan, key, self.block)
        self._loaded: dict[str, Tensor] = {}

    def part(self, chosen: slice | Integers) -> "BlockReader":
        """A reader of some of the block's variants, in ascending order."""
        part, wanted = copy.copy(self), np.arange(self.block.n_variants)[chosen]
        part._pieces, part._loaded = pieces_at(self._pieces, wanted), {}
        part.block = replace(self.block, n_variants=len(wanted), stores=list(part._pieces))
        return part

    def _row_bytes(self, store: str) -> int:
        return -(-self._plan.sources[store].n_samples // 4)

    @property
    def preload_bytes(self) -> int:
        if self.block.value_bytes:
            return 0
        return sum(len(variants) * self._row_bytes(store) for store, variants in self._pieces.items())

    def preload(self, buffer: Tensor, threads: int) -> None:
        """Read hard calls into `buffer`, which may be pinned or on a card, and must have `preload_bytes`."""
        for key, variants in self._pieces.items() if self.preload_bytes else ():
            size = len(variants) * self._row_bytes(key)
            rows, buffer = buffer[:size].view(len(variants), -1), buffer[size:]
            with Store(self._plan.paths.store(key)) as store:
                parts = spans(len(variants), max(1, BYTES_AT_ONCE // rows.shape[1]))
                for done in [shared_pool(threads).submit(_load, store, variants[part], rows[part]) for part in parts]:
                    done.result()
            self._loaded[key] = rows

    def unload(self) -> None:
        self._loaded = {}

    def columns(self, rows: Mapping[str, Integers], device: torch.device) -> Columns:
        """The block for the samples at `rows` of each store, with missing calls imputed."""
        shape = (len(rows[self.block.stores[0]]), self.block.n_variants)
        if not self.block.value_bytes:
            return CodedColumns.imputed(Codes.gather(self._packed_runs(rows), shape, device, PLINK_CODES))
        dtype = torch.float32 if self.block.value_bytes == 4 else torch.float64
        values, done = torch.empty(shape[::-1], dtype=dtype, device=device), 0
        for key, variants in self._pieces.items():
            samples = torch.from_numpy(rows[key]).to(device)
            with Store(self._plan.paths.store(key)) as store:
                for part in spans(len(variants), max(1, BYTES_AT_ONCE // (8 * store.n_samples))):
                    runs = [store.read_values(start, stop) for _, start, stop in consecutive_runs(variants[part])]
                    read = torch.from_numpy(np.concatenate(runs)).to(device)
                    values[done : done + len(read)] = read.index_select(1, samples)
                    done += len(read)
        return DenseColumns.imputed(values)

    def _packed_runs(self, rows: Mapping[str, Integers]) -> Iterator[tuple[Tensor, Tensor]]:
        for key, variants in self._pieces.items():
            samples = torch.from_numpy(rows[key])
            if key in self._loaded:
                yield self._loaded[key], samples
                continue
            step = max(1, BYTES_AT_ONCE // self._row_bytes(key))
            buffer = np.empty((min(step, len(variants)), self._row_bytes(key)), np.uint8)
            with Store(self._plan.paths.store(key)) as store:
                for part in spans(len(variants), step):
                    yield torch.from_numpy(_read_packed(store, variants[part], buffer)), samples


def run_length(plan: Plan, blocks: Iterable[Block], allocation: Allocation) -> tuple[int, int]:
    """How many variants a job that streams the stores takes at once, and their size in bytes."""
    n_samples = max(source.n_samples for source in plan.sources.values())
    row_bytes = n_samples * (max(block.value_bytes for block in blocks) or 0.25)
    room = min([SCAN_RUN_BYTES, *(size / 20 for size in allocation.card_bytes)])
    step = max(1, min(VARIANTS_AT_ONCE[allocation.device.type], int(room / row_bytes)))
    return step, int(step * row_bytes)


@contextmanager
def read_ahead(
    readers: Sequence[BlockReader], home: torch.device, *, pinned: bool = False
) -> Iterator[Iterator[BlockReader]]:
    """Gives each reader preloaded on `home`, while a thread reads the next into a second buffer.

    The thread starts on entry, so that making the buffers and the first read overlap the caller's preparations.
    """
    size, buffers = max(reader.preload_bytes for reader in readers), list[Tensor]()

    def load(index: int) -> BlockReader:
        while len(buffers) < min(2, len(readers)):
            buffers.append(torch.empty(size, dtype=torch.uint8, device=home, pin_memory=pinned))
        if home.type == "cuda":  # kernels that are queued may still read this memory
            torch.cuda.synchronize(home)
        readers[index].preload(buffers[index % 2], torch.get_num_threads())
        return readers[index]

    def in_turn(ahead: Future[BlockReader]) -> Iterator[BlockReader]:
        for index in range(1, len(readers) + 1):
            current = ahead.result()
            if index < len(readers):
                ahead = pool.submit(load, index)
            yield current
            current.unload()

    with ThreadPoolExecutor(1) as pool:
        yield in_turn(pool.submit(load, 0))


def _load(store: Store, variants: Integers, out: Tensor) -> None:
    if not out.is_cuda:
        _read_packed(store, variants, out.numpy())
        return
    torch.cuda.set_device(out.device)  # this thread would otherwise take memory on the first card too
    # Small buffers are far quicker to pin, and on a stream of its own the copy overlaps the card's work.
    with torch.cuda.stream(torch.cuda.Stream(out.device)):
        staging = torch.empty(out.shape, dtype=torch.uint8, pin_memory=True)
        _read_packed(store, variants, staging.numpy())
        out.copy_(staging)


def _read_packed(store: Store, variants: Integers, out: NDArray[Any]) -> NDArray[Any]:
    for place, start, stop in consecutive_runs(variants):
        store.read_packed(start, stop, out[place : place + stop - start])
    return out[: len(variants)]
