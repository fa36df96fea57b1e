"""Bringing genotypes to the device that multiplies them, while it works on the variants before."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gxeflow.arrays import Integers, round_up, spans
from gxeflow.genotypes.blocks import RUN_BYTES, SampleRows, VariantSet
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.quality import Judge, Quality, Tally
from gxeflow.genotypes.reader import FEWEST_READERS, Genotypes
from gxeflow.genotypes.variants import PARTLY_HAPLOID
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import CodedColumns, Codes, Columns, DenseColumns, DosageColumns
from gxeflow.linalg.hardware import shared_pool
from gxeflow.linalg.kernels import kernels_for, take_columns
from gxeflow.linalg.packing import MISSING
from gxeflow.linalg.sums import SMALL_UNIT

PLINK_CODES = (2, MISSING, 1, 0)
BYTES_AT_ONCE = 1 << 24
BYTES_FOR_A_CARD = 1 << 26  # each piece takes a millisecond of Python, which holds up all the other threads
VARIANTS_AT_ONCE = {"cpu": 2048, "cuda": 25600}
RUN_BYTES_ON_A_CARD = 8 * RUN_BYTES
RUNS_IN_FREE_MEMORY = 16  # up to four are held at once, beside their tiles and sums
_TYPES = {
    Encoding.CALLS: torch.uint8,
    Encoding.DOSAGES: torch.int16,
    Encoding.FLOAT32: torch.float32,
    Encoding.FLOAT64: torch.float64,
}


class Readers(NamedTuple):
    """The threads that read. If they `give_way` to a product on the same cores, they fill the gaps between those."""

    threads: int
    give_way: bool = False


class Loader:
    """Brings some variants to a device. It reads them anew for each use, unless they have been preloaded.

    With a `judge`, preloading also finds their `quality`, and leaves in `variants` only those that pass.
    """

    def __init__(self, variants: VariantSet, *, judge: Judge | None = None) -> None:
        self.variants, self.block = variants, variants.block
        self.quality: Quality | None = None
        self._loaded: dict[str, Tensor] = {}
        self._judge = None if variants.is_screened and self.block.encoding is Encoding.CALLS else judge

    @property
    def preload_bytes(self) -> int:
        """The memory that preloading takes, or 0 if these variants are not preloaded.

        Other values than hard calls are too large to hold twice, except in a scan's short runs.
        """
        if self.block.encoding is not Encoding.CALLS and not self._judge:
            return 0
        files = self.variants.files
        return sum(round_up(len(places) * files[key].row_bytes, 8) for key, places in self.variants.pieces.items())

    def preload(self, buffer: Tensor, readers: Readers) -> None:
        """Read the rows into `buffer`, which may be pinned or on a card, and must have `preload_bytes`."""
        variants, found = self.variants, list[Quality]()
        for key, places in variants.pieces.items() if self.preload_bytes else ():
            file = variants.files[key]
            size = len(places) * file.row_bytes
            rows, buffer = buffer[:size].view(_TYPES[file.encoding]).view(len(places), -1), buffer[round_up(size, 8) :]
            if self._judge:
                own = self._load_and_judge(self._judge, key, rows, readers)
                found.append(own := replace(own, passes=own.passes | variants.is_screened))
                rows = rows if own.passes.all() else rows[torch.from_numpy(np.flatnonzero(own.passes)).to(rows.device)]
            else:
                _load_in_threads(file, places, rows, readers)
            self._loaded[key] = rows
        if found:
            self.quality = quality = Quality.concatenate(found)
            self.variants = replace(variants, means=quality.means).part(np.flatnonzero(quality.passes))

    def _load_and_judge(self, judge: Judge, key: str, rows: Tensor, readers: Readers) -> Quality:
        file, places = self.variants.files[key], self.variants.pieces[key]
        is_chosen, is_diploid = judge.samples(key, file), self.variants.chromosome not in PARTLY_HAPLOID
        if not (rows.is_cuda and file.encoding is Encoding.DOSAGES) or any(
            one.has(places).any() for one in file.ploidy
        ):
            by_piece = partial(judge, file=file, is_chosen=is_chosen, is_diploid=is_diploid)
            return Quality.concatenate(_load_in_threads(file, places, rows, readers, by_piece))
        _load_in_threads(file, places, rows, readers)  # every core is needed for decoding, so the card counts
        sums = kernels_for(rows.device).sum_steps(rows, torch.from_numpy(is_chosen).to(rows.device))
        return Tally.of_steps(sums.cpu().numpy(), int(is_chosen.sum())).judged(file, judge.qc, is_diploid)

    def unload(self) -> None:
        self._loaded = {}

    def columns(self, rows: SampleRows, device: torch.device, *, imputed: bool = True) -> Columns:
        """The variants for the samples at `rows`, in that order. Unless `imputed`, a gap may read as anything."""
        shape, encoding = (len(rows[self.block.stores[0]]), len(self.variants)), self.block.encoding
        if encoding is Encoding.CALLS:
            return CodedColumns.imputed(Codes.gather(self._packed_runs(rows), shape, device, PLINK_CODES))
        values = self._gathered(rows, device)
        if encoding is Encoding.DOSAGES:
            return DosageColumns.imputed(values) if imputed else DosageColumns.of(values)
        return DenseColumns.imputed(values) if imputed else DenseColumns(values)

    def _gathered(self, rows: SampleRows, device: torch.device) -> Tensor:
        """The genotypes [variants, samples] of the samples at `rows`, in the block's encoding."""
        encoding, done = self.block.encoding, 0
        width = encoding.row_width(len(rows[self.block.stores[0]]))
        values = None
        for key, places in self.variants.pieces.items():
            file, held = self.variants.files[key], self._loaded.get(key)
            wanted = np.append(rows[key], file.n_samples) if encoding is Encoding.DOSAGES else rows[key]
            if held is not None and len(held) == len(self.variants) and file.encoding is encoding:
                return _picked(held.to(device), wanted)
            values = (
                torch.empty((len(self.variants), width), dtype=_TYPES[encoding], device=device)
                if values is None
                else values
            )
            step = max(1, RUN_BYTES // 4 // (file.n_samples * encoding.dtype.itemsize))
            for part in spans(len(places), step):
                if file.encoding is not encoding:
                    read = torch.from_numpy(file.values(places[part]))
                elif held is not None:
                    read = held[part]
                else:
                    read = torch.empty((len(places[part]), encoding.row_width(file.n_samples)), dtype=values.dtype)
                    _load_in_threads(file, places[part], read, Readers(torch.get_num_threads()))
                values[done : done + len(read)] = _picked(read.to(device), wanted)  # a card picks samples faster
                done += len(read)
        assert values is not None
        return values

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


def are_calls(blocks: Iterable[VariantSet]) -> bool:
    """Say whether the blocks are hard calls, whose columns are copies and so outlive the buffers of `read_ahead`."""
    return all(block.block.encoding is Encoding.CALLS for block in blocks)


def is_in_bytes(blocks: Sequence[VariantSet]) -> bool:
    """Say whether the first variant has dosages in as few steps as an 8-bit BGEN's, as the others then will."""
    if blocks[0].block.encoding is not Encoding.DOSAGES:
        return False
    (key, places), *_ = blocks[0].pieces.items()
    file = blocks[0].files[key]
    return file.encoding is Encoding.DOSAGES and bool((file.read(places[:1])[:, -1] <= SMALL_UNIT).all())


def run_length(blocks: Iterable[VariantSet], allocation: Allocation, free_share: float = 0.4) -> tuple[int, int]:
    """How many variants a job that streams the blocks takes at once, and their size in bytes.

    `free_share` is that of a card which the job's own data leave.
    """
    sizes = [(file.n_samples, file.encoding.bytes_per_value) for block in blocks for file in block.files.values()]
    row_bytes = max(n_samples for n_samples, _ in sizes) * max(size for _, size in sizes)
    most = RUN_BYTES_ON_A_CARD if allocation.device.type == "cuda" else RUN_BYTES
    room = min([most, *(free_share * size / RUNS_IN_FREE_MEMORY for size in allocation.card_bytes)])
    step = max(1, min(VARIANTS_AT_ONCE[allocation.device.type], int(room / row_bytes)))
    return step, int(step * row_bytes)


@contextmanager
def read_ahead(
    parts: Sequence[VariantSet], home: torch.device, *, pinned: bool = False, judge: Judge | None = None
) -> Iterator[Iterator[Loader]]:
    """Gives each part preloaded on `home`, while the next is read into a second buffer.

    The first read starts on entry, to overlap the caller's preparations. Each later one starts as soon as its buffer
    is free, even if the one before it has not ended, so that no reading thread waits for the slowest.
    """
    size, buffers = max(Loader(part, judge=judge).preload_bytes for part in parts), dict[int, Tensor]()
    readers = Readers(max(torch.get_num_threads(), FEWEST_READERS), give_way=home.type == "cpu" and not pinned)

    def wait_for_card() -> None:
        """Wait for the queued kernels, which may still use the memory that is about to be written."""
        if home.type == "cuda":
            torch.cuda.current_stream(home).synchronize()

    def load(index: int) -> Loader:
        if index < 2:
            buffers[index] = torch.empty(size, dtype=torch.uint8, device=home, pin_memory=pinned)
            wait_for_card()
        loader = Loader(parts[index], judge=judge)
        loader.preload(buffers[index % 2], readers)
        return loader

    def in_turn(ahead: Future[Loader]) -> Iterator[Loader]:
        wait([ahead])
        for index in range(1, len(parts) + 1):
            current = ahead
            if index < len(parts):
                wait_for_card()
                ahead = pool.submit(load, index)
            yield current.result()
            current.result().unload()

    with ThreadPoolExecutor(2) as pool:
        yield in_turn(pool.submit(load, 0))


def _picked(rows: Tensor, samples: Integers) -> Tensor:
    if len(samples) == rows.shape[1] and (samples == np.arange(len(samples))).all():
        return rows
    return take_columns(rows, torch.from_numpy(samples).to(rows.device))


RowJudge = Callable[[NDArray[Any], Integers], Quality]


def _load_in_threads(
    file: Genotypes, places: Integers, out: Tensor, readers: Readers, judge: RowJudge | None = None
) -> list[Quality]:
    """Read variants into `out` on several threads. Returns each piece's quality, if there is a `judge`."""
    most, threads = BYTES_FOR_A_CARD if out.is_cuda else BYTES_AT_ONCE, readers.threads
    # The same number of pieces for each thread, so that they all end together.
    rounds = 1 if file.seeks_slowly else -(-len(places) // (threads * max(1, most // file.row_bytes)))
    parts = spans(len(places), -(-len(places) // (threads * rounds)))
    pending = [shared_pool(*readers).submit(_load, file, places[part], out[part], judge) for part in parts]
    wait(pending)  # even if one fails, as the others still write to `out`
    return [quality for done in pending if (quality := done.result())]


def _load(file: Genotypes, places: Integers, out: Tensor, judge: RowJudge | None) -> Quality | None:
    if not out.is_cuda:
        rows = file.read(places, out.numpy())
        return judge(rows, places) if judge else None
    torch.cuda.set_device(out.device)  # this thread would otherwise take memory on the first card too
    # Small buffers are far quicker to pin, and on a stream of its own the copy overlaps the card's work.
    staging = torch.empty(out.shape, dtype=out.dtype, pin_memory=True)
    rows = file.read(places, staging.numpy())
    with torch.cuda.stream(torch.cuda.Stream(out.device)):
        out.copy_(staging)
    return judge(rows, places) if judge else None
