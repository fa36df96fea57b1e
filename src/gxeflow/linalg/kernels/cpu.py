"""The kernels for the CPU. Each splits the rows of its output among the threads that torch was given."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gxeflow.arrays import spans
from gxeflow.linalg.kernels import cpu_avx2, cpu_lookups, cpu_loops, cpu_ranks, cpu_tables
from gxeflow.linalg.packing import DIGIT_BIAS, NO_DOSAGE, SAMPLES_PER_WORD
from gxeflow.linalg.parallel import TASKS_FOR_A_THREAD, by_rows, run_tasks

RUN_ALONG_ROWS, RUN_ACROSS_ROWS = 4096, 16  # the processor can fetch ahead in only so many rows


def take_samples(out: Tensor, packed: Tensor, samples: Tensor, recoding: int) -> None:
    """Fill the words `out` with chosen samples of bytes `packed`. Code c becomes bits 2c, 2c+1 of `recoding`."""
    if (masks := cpu_loops.plan_squeezing(samples.numpy())).size:
        by_rows(cpu_loops.squeeze_samples, out, packed, masks, recoding)
    else:
        by_rows(cpu_loops.take_samples, out, packed, samples, recoding)


def count_codes(words: Tensor) -> Tensor:
    """Count the codes in each word, and pack those counts into one word."""
    return by_rows(cpu_loops.count_codes, torch.empty_like(words), words)


def expand(out: Tensor, words: Tensor, levels: Tensor, samples: slice, weights: Tensor | None) -> None:
    """Write each sample's level, times any weight of its own, to the first columns of `out`.

    `samples` starts on a word.
    """
    assert out.stride(1) == 1 or out.shape[1] == 1
    weights = out.new_empty(0) if weights is None else weights
    by_rows(cpu_loops.expand, out, words, levels.to(out.dtype), weights, samples.start, samples.stop)


def expand_dosages(out: Tensor, rows: Tensor, shift: Tensor, gap: Tensor, power: int, samples: slice) -> None:
    """Write the entries of `DosageColumns` to the first columns of `out`."""
    by_row = (torch.stack([rows[:, -1] * (1 - shift), rows[:, -1].double(), gap], dim=1)).to(out.dtype)
    by_rows(cpu_loops.expand_dosages, out, rows, by_row, power == 2, samples.start, samples.stop)


def dosage_digits(
    out: Tensor, rows: Tensor, offsets: Tensor, signs: Tensor, power: int, digit: int, samples: slice
) -> None:
    """Write one digit, in base 256, of sign × (a row's entry + its offset) to the `power`. A gap is 0."""
    steps = rows[:, samples]
    whole = (steps + offsets[:, None]).pow_(power).mul_(signs[:, None]).masked_fill_(steps == NO_DOSAGE, 0)
    out[:, : steps.shape[1]] = ((whole + DIGIT_BIAS >> 8 * digit) & 255) - 128


def take_columns(rows: Tensor, columns: Tensor) -> Tensor:
    """Gather `rows[:, columns]`, which torch takes several times as long over."""
    return by_rows(cpu_loops.take_columns, rows.new_empty((len(rows), len(columns))), rows, columns)


def look_up(out: Tensor, index: Tensor, table: Tensor, samples: slice) -> None:
    """Write `table[index[:, samples]]` to the first columns of `out`."""
    by_rows(cpu_loops.look_up, out, index, table, samples.start, samples.stop)


def list_gaps(words: Tensor, offsets: Tensor) -> Tensor:
    """The missing samples of each column in turn, those of column j from `offsets[j]` on."""
    gaps = torch.empty(int(offsets[-1]), dtype=torch.int32)
    by_rows(cpu_loops.list_gaps, words, offsets, gaps)
    return gaps


def sum_over_gaps(words: Tensor, n_samples: int, offsets: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
    """Sum each column's codes over each list of samples, and count how many of them are missing.

    The columns are those of `words`, and list j is `gaps[offsets[j]:offsets[j + 1]]`.
    """
    by_sample = torch.empty((words.shape[1], 32, len(words)), dtype=torch.uint8)
    by_rows(cpu_loops.transpose_codes, by_sample, words)
    sums, missing = torch.zeros((2, len(offsets) - 1, len(words)), dtype=torch.int32)
    by_rows(cpu_loops.sum_over_gaps, sums, missing, by_sample.flatten(0, 1)[:n_samples], offsets, gaps)
    return sums, missing


def scale_and_add(values: Tensor, mix: Tensor, terms: Tensor, slopes: Tensor, basis: Tensor) -> Tensor:
    """Overwrite `values` with values ∘ (mix terms) + slopes basis, in one pass."""
    return by_rows(cpu_loops.scale_and_add, values, *(part.contiguous() for part in (mix, terms, slopes, basis)))


def power_sums(values: Tensor, weights: Tensor) -> Tensor:
    """Sum `values[row]` to the power j + 2, times `weights[j]`, over the samples. The result is [rows, k]."""
    out = values.new_zeros((len(values), len(weights)))
    return by_rows(cpu_loops.power_sums, out, values.contiguous(), weights.contiguous(), work=values.numel())


class ProductRanks:
    """The ranks of `levels[j, code]` × an ascending factor, within each column j, in a few bits an entry."""

    def __init__(self, words: Tensor, levels: Tensor, factor: Tensor) -> None:
        self._words, self._levels, self._n_samples = words, levels, len(factor)
        self._merged, self._ties = torch.empty_like(words), torch.empty(words.shape, dtype=torch.uint32)
        n_marks = -(-words.shape[1] // cpu_ranks.WORDS_PER_MARK)
        self._marks = torch.empty((len(words), 2, n_marks, 4), dtype=torch.int32)
        by_rows(cpu_ranks.merge_columns, self._merged, self._ties, self._marks, words, levels, factor)

    def write(self, out: Tensor, table: Tensor, samples: slice, columns: slice) -> None:
        """Write `table[2 × rank]` to the first columns of `out`. `samples` starts on a word."""
        chosen = (part[columns] for part in (self._words, self._merged, self._ties, self._marks, self._levels))
        by_rows(cpu_ranks.read_scores, out, *chosen, self._n_samples, table, samples.start, samples.stop)


def add_gram_of_counts(panels: Iterable[tuple[slice, Tensor]], tile: Tensor) -> Tensor:
    """Add the exact Gram of an int8 tile in which each row lies within three neighbouring values that include 0."""
    assert tile.shape[1] <= cpu_tables.MOST_SAMPLES
    patterns = torch.empty((tile.shape[1] // cpu_tables.CHUNK, len(tile), cpu_tables.TABLES), dtype=torch.uint8)
    packed = tuple(part.numpy() for part in (patterns, *torch.empty((2, len(tile)), dtype=torch.int64)))
    by_rows(cpu_tables.find_patterns, tile, *packed)
    run_tasks(
        [
            partial(cpu_tables.add_products, part.numpy(), top, start, packed)
            for rows, panel in panels
            for top, part in zip(
                range(rows.start, rows.stop, cpu_tables.LANES), panel.split(cpu_tables.LANES), strict=True
            )
            for start in range(0, top + len(part), cpu_tables.COLUMNS_AT_ONCE)
        ]
    )
    return torch.zeros(len(tile), dtype=torch.float64)


class TabledSlices:
    """Multiplies codes less their shift, to a `power`, with fixed int8 `slices` [rows, samples]. A gap counts as 0."""

    def __init__(self, slices: Tensor, power: int) -> None:
        padding = 0, -slices.shape[1] % SAMPLES_PER_WORD, 0, -len(slices) % cpu_lookups.LANES
        self._by_group = torch.nn.functional.pad(slices, padding).unflatten(0, (-1, cpu_lookups.LANES)).mT.contiguous()
        self._power, self._totals = power, torch.stack([row.sum() for row in slices]).int()

    def multiply(self, words: Tensor, shift: Tensor) -> Tensor:
        """Give [variants, rows] in int32. Each variant's `shift` is 0, 1 or 2."""
        shift, (n_groups, n_samples, lanes) = shift.long()[:, None], self._by_group.shape
        values = torch.cat([torch.arange(3) - shift, 0 * shift], 1)
        # The tables' levels lie about zero, so that their sums stay longer within int16.
        digits, middle = (values + shift, 1 - shift) if self._power == 1 else (values.abs(), torch.tensor(2))
        levels = np.array([-1, 0, 1] if self._power == 1 else [-2, -1, 2], np.int16)
        patterns = torch.empty((min(words.shape[1], n_samples // SAMPLES_PER_WORD), len(words)), dtype=torch.int64)
        by_rows(cpu_lookups.find_patterns, words, digits, patterns)
        n_parts = -(-TASKS_FOR_A_THREAD * torch.get_num_threads() // n_groups)
        parts = spans(len(patterns), -(-len(patterns) // n_parts))
        totals = torch.zeros((len(parts), n_groups, len(words), lanes), dtype=torch.int32)
        by_table, add = patterns.view(torch.uint8).unflatten(1, (len(words), -1)).numpy(), cpu_lookups.add_products
        run_tasks(
            [
                partial(add, out, by_table[part], weights[SAMPLES_PER_WORD * part.start :], levels)
                for part, own in zip(parts, totals.numpy(), strict=True)
                for out, weights in zip(own, self._by_group.numpy(), strict=True)
            ]
        )
        found = totals.sum(0, dtype=torch.int32).transpose(0, 1).flatten(1)[:, : len(self._totals)]
        return found + middle.int() * self._totals


class FewRows:
    """Multiplies a few rows of float64 by matrices, with AVX2.

    The libraries spend most of such a product on repacking the matrix.
    """

    def __init__(self, rows: Tensor) -> None:
        self._rows, wide = rows, cpu_avx2.WIDE_DOUBLES
        padded = torch.nn.functional.pad(rows, (0, 0, 0, -len(rows) % wide))
        self._groups = padded.unflatten(0, (-1, wide)).mT.contiguous()

    def times(self, matrix: Tensor) -> Tensor:
        even = matrix.shape[1] // cpu_avx2.NARROW * cpu_avx2.NARROW
        run = RUN_ALONG_ROWS if matrix.stride(0) == 1 else RUN_ACROSS_ROWS
        found = self._summed(cpu_avx2.multiply_doubles, even, matrix.T, self._groups, run)
        return torch.cat([found.T, self._rows @ matrix[:, even:]], dim=1)

    def sums_of_squares(self, dosages: Tensor, offsets: Tensor) -> Tensor:
        """Sum (steps + offset)² times each of the rows, for each row of `dosages`. A gap counts as 0."""
        return self._summed(cpu_avx2.multiply_squares, len(dosages), dosages, offsets.int(), self._groups)

    def _summed(self, loop: Callable[..., None], count: int, *arguments: Any) -> Tensor:
        n_groups, length, wide = self._groups.shape
        sums = self._rows.new_zeros((-(-count // cpu_avx2.NARROW), n_groups, cpu_avx2.NARROW, wide))
        by_rows(loop, sums, *arguments, work=count * length)
        return sums.transpose(1, 2).reshape(-1, n_groups * wide)[:count, : len(self._rows)]


def add_transposed(out: Tensor, block: Tensor) -> None:
    """Add the transposed `block` to `out`, which torch takes several times as long over."""
    by_rows(cpu_loops.add_transposed, out, block)
