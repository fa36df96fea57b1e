"""The kernels for CUDA cards. `cpu.py` describes each."""

from typing import Any

import torch
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from gxeflow.arrays import length, round_up, spans
from gxeflow.linalg.kernels import cuda_programs
from gxeflow.linalg.packing import CALLED_WITHIN

CELLS_PER_VALUE = 4  # normal scores then lie at most one to a cell


def _launch(program: Any, out: Tensor, width: int, block: int, *arguments: Any, warps: int = 4) -> None:
    """Run one program for each `block` entries of each row. Neighbouring programs share a row."""
    blocks = -(-width // block)
    with torch.cuda.device(out.device):
        program[(len(out) * blocks,)](out, out.stride(0), width, blocks, *arguments, BLOCK=block, num_warps=warps)


def take_samples(out: Tensor, packed: Tensor, samples: Tensor, recoding: int) -> None:
    halves = out.view(torch.int32)
    arguments = (packed, packed.stride(0), samples, len(samples), recoding)
    _launch(cuda_programs.take_samples, halves, halves.shape[1], 256, *arguments, warps=8)


def count_codes(words: Tensor) -> Tensor:
    out = torch.empty_like(words)
    _launch(cuda_programs.count_codes, out, words.shape[1], 1024, words)
    return out


def expand(out: Tensor, words: Tensor, levels: Tensor, samples: slice, weights: Tensor | None) -> None:
    halves = words.view(torch.int32)
    arguments = (halves, halves.stride(0), levels.to(out.dtype), samples.start // 16, weights)
    _launch(cuda_programs.expand, out, length(samples), 2048, *arguments)


def expand_dosages(out: Tensor, rows: Tensor, shift: Tensor, gap: Tensor, power: int, samples: slice) -> None:
    by_row = torch.stack([rows[:, -1] * (1 - shift), rows[:, -1].double(), gap], dim=1)
    arguments = (rows, rows.stride(0), by_row.to(torch.promote_types(out.dtype, torch.float32)), samples.start, power)
    _launch(cuda_programs.expand_dosages, out, length(samples), 2048, *arguments)


def dosage_digits(
    out: Tensor, rows: Tensor, offsets: Tensor, signs: Tensor, power: int, digit: int, samples: slice
) -> None:
    arguments = (rows, rows.stride(0), offsets, signs, samples.start, 8 * digit, power)
    _launch(cuda_programs.dosage_digits, out, length(samples), 2048, *arguments)


def sum_steps(rows: Tensor, is_chosen: Tensor) -> Tensor:
    """Sum each variant's dosages on a card, as `genotypes.quality.sum_steps` does, always with the calls."""
    out, reaches = rows.new_empty((len(rows), 7), dtype=torch.int64), (CALLED_WITHIN * rows[:, -1].double()).int()
    arguments = (out, rows, rows.stride(0), is_chosen.view(torch.uint8), len(is_chosen), reaches)
    with torch.cuda.device(rows.device):
        cuda_programs.sum_steps[(len(rows),)](*arguments, BLOCK=1024, num_warps=8)
    return out


def multiply_bytes(left: Tensor, right: Tensor) -> Tensor:
    out, (rows, columns, depth) = left.new_empty((len(left), len(right)), dtype=torch.int32), (128, 256, 128)
    grid = (-(-len(left) // rows) * -(-len(right) // columns),)
    with torch.cuda.device(out.device):
        tiles = TensorDescriptor.from_tensor(left, [rows, depth]), TensorDescriptor.from_tensor(right, [columns, depth])
        sizes = *out.shape, left.shape[1], rows, columns, depth
        cuda_programs.multiply_bytes[grid](out, *tiles, *sizes, num_warps=8, num_stages=4)
    return out


def look_up(out: Tensor, index: Tensor, table: Tensor, samples: slice) -> None:
    _launch(cuda_programs.look_up, out, length(samples), 1024, index, index.stride(0), table, samples.start)


def list_gaps(words: Tensor, offsets: Tensor) -> Tensor:
    gaps = torch.empty(int(offsets[-1]), dtype=torch.int32, device=words.device)
    if len(gaps):
        with torch.cuda.device(words.device):
            cuda_programs.list_gaps[(len(words),)](words, words.stride(0), words.shape[1], offsets, gaps, BLOCK=512)
    return gaps


def sum_over_gaps(words: Tensor, n_samples: int, offsets: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
    # Transposed bytes keep four samples together, a quarter of the traffic of one byte a sample.
    width = round_up(len(words), 4)
    by_byte = torch.zeros((-(-n_samples // 4), width), dtype=torch.uint8, device=words.device)
    by_byte[:, : len(words)] = words.view(torch.uint8)[:, : len(by_byte)].T
    sums, missing = torch.empty((2, len(offsets) - 1, width), dtype=torch.int32, device=words.device)
    arguments = (len(sums), missing, by_byte.view(torch.int32), offsets, gaps)
    _launch(cuda_programs.sum_over_gaps, sums, width // 4, 64, *arguments, warps=2)
    return sums[:, : len(words)], missing[:, : len(words)]


def sum_listed_rows(matrix: Tensor, offsets: Tensor, listed: Tensor) -> Tensor:
    """Add up the rows `listed[offsets[j]:offsets[j + 1]]` of a contiguous int8 matrix, for each j, in int32."""
    out = matrix.new_zeros((len(offsets) - 1, matrix.shape[1]), dtype=torch.int32)
    if len(listed):
        _launch(cuda_programs.sum_listed_rows, out, out.shape[1], 128, len(out), matrix, offsets, listed, warps=2)
    return out


def scale_and_add(values: Tensor, mix: Tensor, terms: Tensor, slopes: Tensor, basis: Tensor) -> Tensor:
    arguments = (mix.contiguous(), terms.contiguous(), len(terms), slopes @ basis)
    _launch(cuda_programs.scale_and_add, values, values.shape[1], 2048, *arguments)
    return values


def power_sums(values: Tensor, weights: Tensor) -> Tensor:
    (n_rows, n_samples), rows, block = values.shape, 32 // values.itemsize, 256
    grid = -(-n_rows // rows), -(-n_samples // block)
    parts = values.new_empty((grid[1], n_rows, len(weights)))
    arguments = (parts, values.contiguous(), weights.contiguous(), n_rows, n_samples)
    with torch.cuda.device(values.device):
        cuda_programs.power_sums[grid](*arguments, POWERS=len(weights), ROWS=rows, BLOCK=block, num_warps=1)
    return parts.sum(0)


def coded_power_sums(
    words: Tensor,
    columns: Tensor,
    levels: Tensor,
    mix: Tensor,
    slopes: Tensor,
    terms: Tensor,
    basis: Tensor,
    weights: Tensor,
) -> Tensor:
    """Do `scale_and_add` and `power_sums` for some `columns` of codes, without writing their values out.

    The last three arguments have an entry for each sample of the `words`. The product with `basis` has three digits.
    """
    halves, (rows, block) = words.view(torch.int32), (64, 128)
    grid, depth = (-(-len(columns) // rows), -(-terms.shape[1] // block)), max(16, 1 << (len(basis) - 1).bit_length())
    parts = weights.new_empty((grid[1], len(weights), len(columns)))
    by_row = (part.contiguous() for part in (columns, levels, mix, slopes))
    arguments = (parts, halves, *by_row, terms, basis, weights, len(columns), terms.shape[1], len(basis))
    with torch.cuda.device(words.device):
        cuda_programs.coded_power_sums[grid](
            *arguments, TERMS=len(terms), POWERS=len(weights), DEPTH=depth, ROWS=rows, BLOCK=block
        )
    return parts.sum(0).T


def sum_over_samples(
    by_half: Tensor, levels: Tensor, samples: Tensor, weights: Tensor, factors: Tensor | None
) -> Tensor:
    """Sum each column's values at some samples times their weights and any factors, as [columns, sets, k] in float64.

    `by_half` is as in `Codes`. Each set has its `levels` [columns, 4], its `samples` and `factors` [samples], and its
    `weights` [samples, k]. Only the weights may have gaps within a set.
    """
    (n_sets, n_samples, width), n_columns, run, columns = weights.shape, by_half.shape[1], 2048, 64
    across = min(64, max(16, 1 << (width - 1).bit_length()))
    grid = n_sets * -(-n_columns // columns), -(-width // across), -(-n_samples // run)
    parts = levels.new_empty((grid[2], n_columns, n_sets, width))
    by_set = (levels, levels.stride(0), samples, samples.stride(0), weights, *weights.stride())
    arguments = (parts, by_half, *by_set, factors, n_sets, n_columns, n_samples, width)
    with torch.cuda.device(by_half.device):
        cuda_programs.sum_over_samples[grid](*arguments, RUN=run, COLUMNS=columns, WIDTH=across, BLOCK=16)
    return parts.sum(0) if len(parts) > 1 else parts[0]


def tilted_sums(
    loadings: Tensor, rows: Tensor, tilts: Tensor, links: Tensor, with_cumulant: bool, are_counts: bool
) -> Tensor:
    block = 2048
    parts = loadings.new_empty((2 + with_cumulant, len(rows), -(-len(links) // block)))
    arguments = (parts, loadings.contiguous(), rows, tilts, links, len(links))
    with torch.cuda.device(loadings.device):
        cuda_programs.tilted_sums[tuple(parts.shape[1:])](
            *arguments, WITH_CUMULANT=with_cumulant, ARE_COUNTS=are_counts, BLOCK=block
        )
    return parts.sum(2, dtype=torch.float64)


def logistic_step(odds: Tensor, own: Tensor, slopes: Tensor, offset: Tensor, cases: Tensor) -> tuple[Tensor, Tensor]:
    """Give each fit's residuals and then its weighted `own` columns, and those rows' products with the columns.

    The log odds are `odds` [fits, samples], the `offset`, and `own` [fits, columns, samples] times the `slopes`.
    """
    (n_fits, width, n_samples), block = own.shape, 1024
    rows, blocks = own.new_empty((n_fits, 1 + width, n_samples)), -(-n_samples // block)
    parts, given = own.new_empty((n_fits, 1 + width, width, blocks)), (odds, own, slopes, offset, cases)
    with torch.cuda.device(own.device):
        cuda_programs.logistic_step[blocks, n_fits](
            rows, parts, *(one.contiguous() for one in given), n_samples, WIDTH=width, BLOCK=block
        )
    return rows, parts.sum(3)


def row_products(left: Tensor, right: Tensor) -> Tensor:
    (count, height, n_samples), run = left.shape, 2048
    assert left.shape == right.shape and left.stride(2) == right.stride(2) == 1 and height <= 16
    parts = left.new_empty((-(-n_samples // run), count, height, height))
    arguments = (parts, left, *left.stride()[:2], right, *right.stride()[:2], height, n_samples)
    with torch.cuda.device(left.device):
        cuda_programs.row_products[tuple(parts.shape[:2])](*arguments, RUN=run, BLOCK=64, num_warps=1)
    return parts.sum(0, dtype=torch.float64)


class ProductRanks:
    """The ranks of level × factor within each column, on a card.

    Each entry is ranked on its own. A search in the factor finds where each run crosses it, and a prefix sum counts the
    run's members up to there.

    The search is among the factor's distinct values, between two infinities. A grid of equal cells gives a
    guess, and products are compared to confirm it.
    """

    def __init__(self, words: Tensor, levels: Tensor, factor: Tensor) -> None:
        self._words, self._levels, self._before = words, levels, torch.zeros_like(words)
        for run in spans(len(words), 256):
            self._before[run, 1:] = count_codes(words[run])[:, :-1].cumsum(1)
        distinct, index, sizes = factor.unique_consecutive(return_inverse=True, return_counts=True)
        infinity = factor.new_full((1,), torch.inf)
        values, starts = torch.cat([-infinity, distinct, infinity]), torch.nn.functional.pad(sizes.cumsum(0), (2, 0))
        origin, cells = float(distinct[0]), CELLS_PER_VALUE * len(distinct)
        width = (float(distinct[-1]) - origin) / cells or 1.0
        edges = origin + width * torch.arange(cells + 1, dtype=torch.float64, device=factor.device)
        grid = torch.searchsorted(distinct, edges).int() + 1
        own_places = index.int() + 1
        self._search = (own_places, len(factor), values, len(values), starts.int(), grid, len(grid), origin, 1 / width)

    def write(self, out: Tensor, table: Tensor, samples: slice, columns: slice) -> None:
        chosen = (self._words[columns], self._before[columns], self._words.stride(0), self._levels[columns])
        arguments = (*chosen, *self._search, table, samples.start)
        _launch(cuda_programs.rank_products, out, length(samples), 128, *arguments, warps=1)
