"""What one call of `gpuls` asks for, in whichever of the two ways it was spelt."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gxeflow.errors import InputError

Action = Literal["Ab", "ls", "slow", "one step"]


class SampleError(InputError):
    """Two inputs do not hold the same samples, which has an exit code of its own."""


@dataclass(frozen=True)
class Terms:
    """Which terms stand beside G, and which are rank-normalised.

    With `pairs_columns`, an E as wide as G multiplies it column by column, as NumPy does in gpuls.py.
    """

    intercept: bool
    interaction: bool
    environment: bool
    rank_g: bool
    rank_e: bool
    rank_gxe: bool
    pairs_columns: bool


@dataclass(frozen=True)
class Request:
    """`ab` is read by the action `ls`, and written by `one step`."""

    action: Action
    terms: Terms
    x: Path
    y: Path
    e: Path | None
    output: Path
    arguments: tuple[str, ...]
    ab: Path | None = None
    gpu_count_file: Path | None = None
    coefficient_tests: bool = False
