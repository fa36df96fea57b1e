"""What a job needs, from the sizes of its data. The rates are those of a slow node."""

import math
from dataclasses import dataclass

from gxeflow.linalg.memory import CPU_TILE_BYTES, GB, Problem

MOST_THREADS = 16
SECONDS_PER_THREAD = 2  # a job gets a thread for each so many seconds of work
OPERATIONS_PER_SECOND = 4e10
GPU_OPERATIONS_PER_SECOND = 2e12
ENTRIES_PER_SECOND = 1e8  # of a design, made and multiplied
BYTES_PER_SECOND = 5e7
DECODED_PER_SECOND = 1e8  # dosages, by one thread
PYTHON_BYTES = 0.5 * GB
TORCH_BYTES = 1 * GB
CUDA_BYTES = 4 * GB
FEEDING_SECONDS = 8 * SECONDS_PER_THREAD  # so that a GPU job gets the few threads that keep its card busy


@dataclass(frozen=True)
class Cost:
    """The memory, time, cards and disk that one job needs.

    `seconds` is work that threads can share, and `serial_seconds` work that they cannot. A job that `decodes` a file
    needs all its threads to keep a card busy.
    """

    memory_bytes: float
    seconds: float = 0
    serial_seconds: float = 0
    gpus: int = 0
    disk_bytes: float = 0
    most_threads: int = MOST_THREADS
    decodes: bool = False

    def threads(self, attempt: int = 1) -> int:
        return min(self.most_threads, attempt * math.ceil(self.seconds / SECONDS_PER_THREAD)) or 1

    def memory_mb(self, attempt: int = 1) -> int:
        return math.ceil(1.2 * self.memory_bytes * 1.5 ** (attempt - 1) / 1e6)

    def wall_seconds(self, most_threads: float = math.inf) -> float:
        return self.seconds / min(self.threads(), most_threads) + self.serial_seconds

    def minutes(self, attempt: int = 1) -> int:
        return math.ceil((10 + 2 * self.wall_seconds() / 60) * 2 ** (attempt - 1))


def host_bytes(problem: Problem, squares: float) -> float:
    """The memory of a job that holds the genotypes, and `squares` matrices of A's size."""
    tiles = min(2 * CPU_TILE_BYTES, 64 * problem.n_columns * min(problem.n_samples, 4096))
    return TORCH_BYTES + problem.data_bytes + problem.vector_bytes + tiles + squares * 8 * problem.n_columns**2


def pass_seconds(problem: Problem) -> float:
    """The time that one product of X with the targets takes."""
    entries = problem.n_samples * problem.n_columns
    return entries / ENTRIES_PER_SECOND + 4 * entries * problem.n_targets / OPERATIONS_PER_SECOND
