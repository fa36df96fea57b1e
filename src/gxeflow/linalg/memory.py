"""One memory calculation, which gives both the number of GPUs and the solver's placement on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from gxeflow.arrays import length, spans

GB = 10**9

# Shares of a card. The remaining tenth is left to the driver and to fragmentation.
RESIDENT_SHARE = 0.7
SCRATCH_SHARE = 0.2
DATA_SHARE = 0.45  # part of the resident share; larger data stays on the host and arrives in tiles

PANEL_MULTIPLE = 32  # CUDA's int8 products need more than 16 rows, in multiples of 8
GPU_PANEL_ROWS = 2048
CPU_PANEL_ROWS = 512
GPU_TILE_BYTES = 3 * GB
CPU_TILE_BYTES = 1 * GB
CG_VECTORS = 8
# Where sums by sample are added up over blocks: the bytes for each sample and target, on the card and on the host
# alike, and how much of either they may take.
SUMMED_BYTES_PER_VALUE, SUMMED_SHARE, SUMMED_HOST_BYTES = 30, 0.4, 8 * GB


@dataclass(frozen=True)
class Problem:
    """The sizes that decide what a solve needs. `data_bytes` is the compact form that X is made from."""

    n_samples: int
    n_columns: int
    n_targets: int
    data_bytes: int

    @property
    def vector_bytes(self) -> int:
        return 8 * self.n_targets * (CG_VECTORS * self.n_columns + 2 * self.n_samples)


@dataclass(frozen=True)
class Placement:
    """Where each panel of rows lives: the number of a device, or None if it is streamed from the host."""

    panel_rows: int
    homes: tuple[int | None, ...]
    tile_bytes: int
    data_resident: bool
    spare_bytes: int

    @property
    def streamed(self) -> bool:
        return None in self.homes


def place_on_cpu(n_columns: int) -> Placement:
    homes = (0,) * len(spans(n_columns, CPU_PANEL_ROWS))
    return Placement(CPU_PANEL_ROWS, homes, CPU_TILE_BYTES, data_resident=True, spare_bytes=0)


def place_on_cards(problem: Problem, card_bytes: Sequence[int]) -> Placement:
    """Spread A and its factor, two triangles that make one float64 square, over the cards."""
    scratch = int(SCRATCH_SHARE * min(card_bytes))
    affordable_rows = scratch // (4 * 8 * problem.n_columns) // PANEL_MULTIPLE * PANEL_MULTIPLE
    panel_rows = max(PANEL_MULTIPLE, min(GPU_PANEL_ROWS, affordable_rows))
    room = [int(RESIDENT_SHARE * size) for size in card_bytes]
    data_resident = problem.data_bytes <= DATA_SHARE * card_bytes[0]
    room[0] -= problem.vector_bytes + data_resident * problem.data_bytes
    homes: list[int | None] = []
    for rows in reversed(spans(problem.n_columns, panel_rows)):  # widest first, which packs best
        needed = 2 * 8 * length(rows) * rows.stop
        emptiest = room.index(max(room))
        fits = needed <= room[emptiest]
        room[emptiest] -= fits * needed
        homes.append(emptiest if fits else None)
    tile_bytes = min(GPU_TILE_BYTES, scratch // 2)
    return Placement(panel_rows, tuple(reversed(homes)), tile_bytes, data_resident, max(0, room[0]))


def gpus_needed(problem: Problem, card_bytes: int, limit: int) -> int:
    """The fewest cards that hold the whole solve, or `limit`, in which case the rest is streamed."""
    for count in range(1, limit):
        if not place_on_cards(problem, [card_bytes] * count).streamed:
            return count
    return limit
