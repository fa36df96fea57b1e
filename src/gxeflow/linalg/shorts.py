"""Matrix products on the CPU in int16: rough ones of real values, and exact ones of whole numbers."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gxeflow.arrays import length, round_up, spans
from gxeflow.linalg.kernels import cpu_shorts
from gxeflow.linalg.kernels.cpu_loops import Array
from gxeflow.linalg.kernels.cpu_shorts import CHUNK, GROUP, NARROW, WIDE, WORDS
from gxeflow.linalg.parallel import by_rows, run_tasks

# Of one task, whose sums and operands stay in the second cache.
ROWS_AT_ONCE, COLUMNS_AT_ONCE, ROUNDED_COLUMNS_AT_ONCE = 48 * NARROW, 8 * WIDE, 6 * WIDE
WEIGHTED_COLUMNS_AT_ONCE = 4 * WIDE


class Rows(NamedTuple):
    """Rows of int16, with `steps` [chunks, padded rows]. Each is zero past its entry of `lengths`."""

    whole: Tensor
    steps: Tensor
    lengths: Tensor

    @classmethod
    def rounded(cls, values: Tensor) -> "Rows":
        """Round rows of float32 to about four digits."""
        n_chunks = -(-values.shape[1] // CHUNK)
        # Rows a power of two apart would evict each other from the cache.
        whole = torch.empty((len(values), n_chunks * CHUNK + 2 * GROUP), dtype=torch.int16)
        steps, lengths = torch.zeros((n_chunks, len(values) + WIDE)), torch.empty(len(values), dtype=torch.int64)
        by_rows(cpu_shorts.round_rows, whole, values, steps, lengths)
        return cls(whole, steps, lengths)

    @classmethod
    def exact(cls, whole: Tensor, width: int) -> "Rows":
        """Take the first `width` entries of rows as they lie. If that is odd, a row must have one more."""
        return cls(whole, torch.ones((-(-width // CHUNK), len(whole) + WIDE)), torch.full((len(whole),), width))

    def packed(self) -> "Packed":
        wide = torch.empty((len(self.steps), round_up(len(self.whole), WIDE) // GROUP, WORDS, GROUP), dtype=torch.int32)
        by_rows(cpu_shorts.pack_rows, wide.transpose(0, 1), self.whole.view(torch.int32))
        return Packed(wide, self.steps, len(self.whole))


class Packed(NamedTuple):
    """Rows in the order in which they are multiplied with others."""

    wide: Tensor
    steps: Tensor
    n_rows: int


def _operands(left: Rows, right: Packed, rows: slice, columns: slice) -> tuple[Array, ...]:
    narrow = left.whole.numpy()[rows], left.steps.numpy()[:, rows.start :]
    return *narrow, right.wide.numpy()[:, columns.start // GROUP :], right.steps.numpy()[:, columns.start :]


def _add_block(out: Tensor, left: Rows, right: Packed, rows: slice, columns: slice, dtype: torch.dtype) -> None:
    """Add one block of left right′ to `out`."""
    sums = torch.empty((round_up(length(rows), NARROW), round_up(length(columns), WIDE)), dtype=dtype).numpy()
    sums[...] = 0
    cpu_shorts.add_products(sums, left.lengths.numpy()[rows], *_operands(left, right, rows, columns))
    out.numpy()[...] += sums[: length(rows), : length(columns)]


def multiply_rows(left: Rows, right: Packed, dtype: torch.dtype = torch.float32) -> Tensor:
    """Give left right′. It is exact in float64 for whole numbers, if those of one side would fit int8."""
    out = torch.zeros((len(left.whole), right.n_rows), dtype=dtype)
    blocks = ((rows, run) for rows in spans(len(out), ROWS_AT_ONCE) for run in spans(right.n_rows, COLUMNS_AT_ONCE))
    run_tasks([partial(_add_block, out[block], left, right, *block, dtype) for block in blocks])
    return out


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two matrices of float32 to about four digits. Zeros that end the rows of `left` cost nothing."""
    if right.stride(0) == 1:  # packing is slower than rounding, so it is for the smaller side
        if len(left) < right.shape[1]:
            return multiply_rows(Rows.rounded(right.T), Rows.rounded(left).packed()).T
        return multiply_rows(Rows.rounded(left), Rows.rounded(right.T).packed())
    return _by_columns(left, right, torch.empty((len(left), round_up(right.shape[1], WIDE))), np.empty(0, np.int64))


def sum_squares(left: Tensor, right: Tensor, sizes: Sequence[int]) -> Tensor:
    """Sum the squares of `multiply`'s product down runs of so many rows, without ever holding it."""
    out = torch.zeros((len(sizes), round_up(right.shape[1], WIDE)))
    return _by_columns(left, right, out, np.repeat(np.arange(len(sizes)), sizes))


def _by_columns(left: Tensor, right: Tensor, out: Tensor, groups: Array) -> Tensor:
    multiply_columns = partial(cpu_shorts.multiply_columns, *(part.numpy() for part in Rows.rounded(left)), groups)
    runs = spans(right.shape[1], ROUNDED_COLUMNS_AT_ONCE)
    sums = (out.numpy()[:, run.start : round_up(run.stop, WIDE)] for run in runs)
    run_tasks([partial(multiply_columns, right.numpy()[:, run], own) for own, run in zip(sums, runs, strict=True)])
    return out[:, : right.shape[1]]


def add_gram(panels: Iterable[tuple[slice, Tensor]], tile: Tensor) -> Tensor:
    """Add the lower triangle of tile tile′ to its panels, and return each row's sum of squared roundings."""
    left = Rows.rounded(tile)
    right, tasks = left.packed(), []
    for own, panel in panels:
        for some in spans(len(panel), ROWS_AT_ONCE):
            rows = slice(own.start + some.start, own.start + some.stop)
            for run in spans(rows.stop, COLUMNS_AT_ONCE):
                tasks.append(partial(_add_block, panel[some, run], left, right, rows, run, tile.dtype))
    run_tasks(tasks[::-1])
    return left.steps[:, : len(tile)].double().square().mean(0) * (tile.shape[1] / 12)


def add_weighted_triangles(sums: Tensor, left: Rows, right: Packed, weights: Tensor) -> None:
    """Add the lower triangle of each chunk's left right′ to the padded `sums`, times its `weights` [chunks, sums]."""
    tasks, by_chunk = [], weights.float().numpy()
    for rows in spans(sums.shape[1], ROWS_AT_ONCE):
        for run in spans(min(sums.shape[2], round_up(rows.stop, WIDE)), WEIGHTED_COLUMNS_AT_ONCE):
            own = np.empty((NARROW, WIDE), np.float32), sums.numpy()[:, rows, run], by_chunk
            operands = _operands(left, right, rows, run)
            tasks.append(partial(cpu_shorts.add_weighted_products, *own, rows.start - run.start, *operands))
    run_tasks(tasks[::-1])
