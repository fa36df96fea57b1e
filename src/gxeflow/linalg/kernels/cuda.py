"""The kernels for CUDA cards. `cpu.py` describes each."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gxeflow.linalg.kernels import cuda_programs
from gxeflow.linalg.spans import length

if TYPE_CHECKING:
    from gxeflow.linalg.ranks import SortedFactor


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


def expand(out: Tensor, words: Tensor, levels: Tensor, samples: slice) -> None:
    halves = words.view(torch.int32)
    arguments = (halves, halves.stride(0), levels.to(out.dtype), samples.start // 16)
    _launch(cuda_programs.expand, out, length(samples), 2048, *arguments)


def look_up(out: Tensor, index: Tensor, table: Tensor, samples: slice) -> None:
    _launch(cuda_programs.look_up, out, length(samples), 1024, index, index.stride(0), table, samples.start)


def sum_over_gaps(words: Tensor, n_samples: int, offsets: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
    # Transposed bytes keep four samples together, a quarter of the traffic of one byte a sample.
    by_byte = words.view(torch.uint8)[:, : -(-n_samples // 4)].T.contiguous()
    sums, missing = torch.empty((2, len(offsets) - 1, len(words)), dtype=torch.int32, device=words.device)
    _launch(cuda_programs.sum_over_gaps, sums, len(words), 512, missing, by_byte, offsets, gaps)
    return sums, missing


def rank_products(
    out: Tensor,
    words: Tensor,
    before: Tensor,
    levels: Tensor,
    factor: "SortedFactor",
    table: Tensor,
    samples: slice,
) -> None:
    columns = (words, before, words.stride(0), levels)
    search = (factor.values, len(factor.values), factor.starts, factor.grid, len(factor.grid))
    guide = (factor.origin, factor.cells_per_unit)
    arguments = (*columns, factor.index, len(factor.index), *search, *guide, table, samples.start)
    _launch(cuda_programs.rank_products, out, length(samples), 128, *arguments, warps=1)
