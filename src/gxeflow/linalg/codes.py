"""Columns of 0, 1, 2 or missing, packed at two bits an entry."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gxeflow.errors import InputError
from gxeflow.linalg.kernels import kernels_for
from gxeflow.linalg.kernels.packing import COUNT_BITS, COUNT_MASK, MAX_SAMPLES, MISSING, SAMPLES_PER_WORD
from gxeflow.linalg.spans import spans

SAME_CODES = (0, 1, 2, MISSING)
WORDS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 23}


@dataclass(frozen=True, eq=False)
class Codes:
    """`words` is int64 [columns, words]. Each row ends in unused zero bits, so position n has a word too."""

    words: Tensor
    n_samples: int

    @classmethod
    def gather(
        cls,
        pieces: Iterable[tuple[Tensor, Tensor]],
        shape: tuple[int, int],
        device: torch.device,
        recoding: tuple[int, int, int, int] = SAME_CODES,
    ) -> "Codes":
        """Build from runs of columns, each as (bytes of four samples, the samples to take, in order)."""
        n_samples, n_columns = shape
        if n_samples > MAX_SAMPLES:
            raise InputError(f"at most {MAX_SAMPLES:,} samples can be analysed together, not {n_samples:,}")
        words = torch.empty((n_columns, n_samples // SAMPLES_PER_WORD + 1), dtype=torch.int64, device=device)
        table = sum(code << 2 * old for old, code in enumerate(recoding))
        done = 0
        for packed, samples in pieces:
            chosen = samples.to(device, torch.int32)
            for part in spans(len(packed), max(1, WORDS_AT_ONCE[device.type] * 32 // packed.shape[1])):
                source = packed[part].to(device)
                kernels_for(device).take_samples(words[done : done + len(source)], source, chosen, table)
                done += len(source)
        return cls(words, n_samples)

    def __len__(self) -> int:
        return len(self.words)

    @property
    def device(self) -> torch.device:
        return self.words.device

    def take(self, samples: Tensor) -> "Codes":
        return Codes.gather([(self.words.view(torch.uint8), samples)], (len(samples), len(self)), self.device)

    @cached_property
    def counts(self) -> Tensor:
        """float64 [columns, 4]: how many samples have each code."""
        count_codes = kernels_for(self.device).count_codes
        runs = spans(len(self), max(1, WORDS_AT_ONCE[self.device.type] // self.words.shape[1]))
        packed = torch.cat([count_codes(self.words[run]).sum(1) for run in runs])
        nonzero = torch.stack([packed >> COUNT_BITS * code & COUNT_MASK for code in range(3)], dim=1)
        return torch.cat([self.n_samples - nonzero.sum(1, keepdim=True), nonzero], dim=1).double()

    @cached_property
    def mean(self) -> Tensor:
        """The mean of each column's observed entries, or 0 if it has none."""
        counts = self.counts
        return (counts[:, 1] + 2 * counts[:, 2]) / (self.n_samples - counts[:, MISSING]).clamp_min(1)

    def gaps(self) -> tuple[Tensor, Tensor]:
        """(offsets, samples): column j is missing at `samples[offsets[j]:offsets[j + 1]]`."""
        offsets = torch.nn.functional.pad(self.counts[:, MISSING].long().cumsum(0), (1, 0))
        return offsets, kernels_for(self.device).list_gaps(self.words, offsets)
