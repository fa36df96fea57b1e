"""What each rule's jobs need, from the sizes of their data. The rates are those of a slow node."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gxeflow.linalg.memory import CPU_PANEL_ROWS, CPU_TILE_BYTES, GB, Problem, plan_cards
from gxeflow.linalg.spans import round_up
from gxeflow.model.ancestry import BASIS_BLOCKS, PASS_LIMIT, SPARE_VECTORS
from gxeflow.model.linkage import LD_SAMPLES
from gxeflow.planning.plan import Plan
from gxeflow.planning.schedule import Schedule

Keys = Mapping[str, str]

MOST_THREADS = 16
SECONDS_PER_THREAD = 2  # a job gets a thread for each so many seconds of work
OPERATIONS_PER_SECOND = 4e10
GPU_OPERATIONS_PER_SECOND = 2e12
ENTRIES_PER_SECOND = 1e8  # of a design, made and multiplied
BYTES_PER_SECOND = 5e7
PASSES_TO_SOLVE = 8

PYTHON_BYTES = 0.5 * GB
TORCH_BYTES = 1 * GB
CUDA_BYTES = 4 * GB

# A scan takes its traits in as few passes as keep their weights within this much memory.
SCAN_HOST_BYTES = 8 * GB
SCAN_BYTES_PER_WEIGHT = 17  # in float64, as int8 slices, and in the basis that they are made from
SCAN_RUN_BYTES = 1 << 30


@dataclass(frozen=True)
class Cost:
    """`seconds` is work that threads can share, and `serial_seconds` work that they cannot."""

    memory_bytes: float
    seconds: float = 0
    serial_seconds: float = 0
    gpus: int = 0
    disk_bytes: float = 0

    def threads(self, attempt: int = 1) -> int:
        return min(MOST_THREADS, attempt * math.ceil(self.seconds / SECONDS_PER_THREAD)) or 1

    def memory_mb(self, attempt: int = 1) -> int:
        return math.ceil(1.2 * self.memory_bytes * 1.5 ** (attempt - 1) / 1e6)

    def minutes(self, attempt: int = 1) -> int:
        return math.ceil((10 + 2 * (self.seconds / self.threads() + self.serial_seconds) / 60) * 2 ** (attempt - 1))


def convert(plan: Plan, keys: Keys) -> Cost:
    source = plan.sources[keys["store"]]
    entries, packed = source.n_samples * source.n_variants, source.path.suffix == ".bed"
    names = 400 * (source.n_samples + source.n_variants)
    read = source.path.stat().st_size if packed else 8 * entries
    stored = entries / 4 if source.hard_calls else 8 * entries
    return Cost(2 * PYTHON_BYTES + names, serial_seconds=read / BYTES_PER_SECOND, disk_bytes=stored + names / 4)


def cut_blocks(plan: Plan, keys: Keys) -> Cost:
    n_variants = sum(source.n_variants for source in plan.sources.values())
    seconds = n_variants / 1e5 + bool(plan.qc_set) * n_variants * plan.n_samples / 4 / BYTES_PER_SECOND
    qc, compared = plan.config["qc"], min(plan.n_samples, LD_SAMPLES)
    pruning = (
        bool(qc["ld_r2"])
        * n_variants
        * compared
        * (3 * qc["ld_window"] / OPERATIONS_PER_SECOND + 1 / ENTRIES_PER_SECOND)
    )
    seconds += bool(qc["ld_r2"]) * n_variants * plan.n_samples / 4 / BYTES_PER_SECOND
    threads = Cost(0, pruning).threads()
    windows = threads * 24 * compared * min(n_variants, 2400 + bool(qc["ld_r2"]) * qc["ld_window"] // 2)
    return Cost(PYTHON_BYTES + 800 * n_variants + windows, pruning, seconds, disk_bytes=400 * n_variants)


def ancestry(plan: Plan, keys: Keys) -> Cost:
    options, on_gpu = plan.config["ancestry"], bool(plan.hardware.card_bytes)
    n_variants = min(options["variants"], sum(source.n_variants for source in plan.sources.values()))
    width = options["components"] + SPARE_VECTORS
    entry_bytes = 0.25 if all(source.hard_calls for source in plan.sources.values()) else 8
    problem = Problem(
        plan.n_samples, n_variants, width, int(min(SCAN_RUN_BYTES, entry_bytes * plan.n_samples * n_variants))
    )
    memory = _held_on_host(problem, 0) + on_gpu * CUDA_BYTES + 8 * plan.n_samples * width * 3 * BASIS_BLOCKS
    reading = PASS_LIMIT * entry_bytes * plan.n_samples * n_variants / BYTES_PER_SECOND
    seconds = 8 * SECONDS_PER_THREAD if on_gpu else 2 * PASS_LIMIT * _pass_seconds(problem)
    return Cost(memory, seconds, reading, int(on_gpu), disk_bytes=8 * plan.n_samples * width)


def _preparing(plan: Plan, n_columns: int) -> Cost:
    widest = max((model.fixed_columns for model in plan.models.values()), default=0)
    entries = plan.n_samples * (n_columns + max(widest, len(plan.covariates)))
    return Cost(PYTHON_BYTES + 64 * entries, serial_seconds=entries / 5e5, disk_bytes=8 * entries)


def design_model(plan: Plan, keys: Keys) -> Cost:
    return _preparing(plan, 2)


def design_traits(plan: Plan, keys: Keys) -> Cost:
    batch = plan.batches[keys["batch"]]
    return _preparing(plan, len(batch.traits) * plan.models[batch.models[0]].targets_per_trait)


def summarize(plan: Plan, keys: Keys) -> Cost:
    n_variants = sum(source.n_variants for source in plan.sources.values())
    sizes = [16 * n_variants * len(batch.traits) for batch in plan.batches.values()]
    by_sample = [
        16 * batch.n_samples * len(batch.traits) for batch in plan.batches.values() if batch.analysis == "robust"
    ]
    memory = PYTHON_BYTES + 400 * n_variants + 2 * max(sizes, default=0) + 10 * max(by_sample, default=0)
    read = sum(sizes) + sum(by_sample) * (len(plan.sources) + n_variants / plan.config["block_size"])
    return Cost(memory, serial_seconds=read / BYTES_PER_SECOND, disk_bytes=sum(sizes))


def report(plan: Plan, keys: Keys) -> Cost:
    figures = len(plan.scans) + len(plan.pairs) / 5
    return Cost(2 * PYTHON_BYTES + 200 * plan.n_samples, serial_seconds=5 * figures, disk_bytes=1e6 * (1 + figures))


def _held_on_host(problem: Problem, squares: float) -> float:
    tiles = min(2 * CPU_TILE_BYTES, 64 * problem.n_columns * min(problem.n_samples, 4096))
    return TORCH_BYTES + problem.data_bytes + problem.vector_bytes + tiles + squares * 8 * problem.n_columns**2


def _pass_seconds(problem: Problem) -> float:
    entries = problem.n_samples * problem.n_columns
    return entries / ENTRIES_PER_SECOND + 4 * entries * problem.n_targets / OPERATIONS_PER_SECOND


def _gram_operations(problem: Problem) -> float:
    return problem.n_samples * problem.n_columns**2


def ab_matrix(schedule: Schedule, keys: Keys) -> Cost:
    problem = schedule.problem(keys["model"], keys["block"], [])
    seconds = _gram_operations(problem) / OPERATIONS_PER_SECOND + _pass_seconds(problem)
    stored_rows = round_up(problem.n_columns, CPU_PANEL_ROWS)
    triangle = 4.1 * stored_rows * (stored_rows + CPU_PANEL_ROWS)  # with HDF5's index
    return Cost(_held_on_host(problem, 1), seconds, triangle / BYTES_PER_SECOND, disk_bytes=triangle)


def ab_vectors(schedule: Schedule, keys: Keys) -> Cost:
    problem = schedule.problem(keys["model"], keys["block"], [keys["batch"]])
    written = 8 * problem.n_columns * (problem.n_targets + 1)
    return Cost(_held_on_host(problem, 0), _pass_seconds(problem), disk_bytes=written)


def _solving(schedule: Schedule, problems: list[Problem], models: list[str], *, grams: int) -> Cost:
    """`grams` counts the A that are built, allowing for an exact one after the cheap one."""
    plan = schedule.plan
    # Leverages cost as much as another A, and each simulated trait two passes where a real one takes many.
    robust = any(plan.models[model].analysis == "robust" for model in models)
    grams, passes_to_solve = (
        grams + robust,
        PASSES_TO_SOLVE * (1 + robust) + robust * plan.config["robust"]["null_traits"],
    )
    gpus, card_bytes = schedule.gpus(problems), schedule.plan.hardware.card_bytes
    operations = sum(grams * _gram_operations(problem) + problem.n_columns**3 for problem in problems)
    reading = sum(problem.data_bytes + 4 * problem.n_columns**2 for problem in problems) / BYTES_PER_SECOND
    written = sum(8 * (problem.n_columns + robust * problem.n_samples) * problem.n_targets for problem in problems)
    largest = max(problems, key=lambda problem: _held_on_host(problem, 1))
    if not gpus:
        seconds = operations / OPERATIONS_PER_SECOND + passes_to_solve * sum(map(_pass_seconds, problems))
        simulated = robust * min(2 * CPU_TILE_BYTES, 4 * largest.vector_bytes * plan.config["robust"]["null_traits"])
        return Cost(
            _held_on_host(largest, 1.5) + simulated + robust * largest.vector_bytes,
            seconds,
            reading,
            disk_bytes=written,
        )
    layout = plan_cards(largest, [card_bytes] * gpus)
    memory = CUDA_BYTES + _held_on_host(largest, 1 if layout.streamed else 0.2)
    passes = sum(map(_pass_seconds, problems))
    # A few threads keep up with a card that holds the genotypes; otherwise the CPU makes every tile.
    seconds = min(passes, 8 * SECONDS_PER_THREAD) if layout.data_resident else passes_to_solve * passes
    return Cost(memory, seconds, reading + operations / GPU_OPERATIONS_PER_SECOND, gpus, written)


def solve(schedule: Schedule, keys: Keys) -> Cost:
    return _solving(
        schedule, [schedule.problem(keys["model"], keys["block"], [keys["batch"]])], [keys["model"]], grams=1
    )


def ab_solve(schedule: Schedule, keys: Keys) -> Cost:
    models = list(schedule.tours[keys["tour"]].batches_by_model)
    return _solving(schedule, schedule.tour_problems(keys["tour"]), models, grams=2)


def scan_null(plan: Plan, keys: Keys) -> Cost:
    scans = [plan.scans[key] for key in plan.groups[keys["group"]]]
    entries = [found.n_samples * found.n_weights for found in scans]
    return Cost(PYTHON_BYTES + 16 * max(entries), sum(entries) / 1e7, disk_bytes=16 * plan.n_samples * len(scans))


def scan(schedule: Schedule, keys: Keys) -> Cost:
    plan, blocks = schedule.plan, [schedule.block(key) for key in schedule.chunks[keys["chunk"]]]
    weights = [plan.n_samples * plan.scans[key].n_weights for key in plan.groups[keys["group"]]]
    n_variants, on_gpu = sum(block.n_variants for block in blocks), bool(plan.hardware.card_bytes)
    entry_bytes = max(block.value_bytes for block in blocks) or 0.25
    operations, reading = 2 * n_variants * sum(weights), n_variants * plan.n_samples * entry_bytes / BYTES_PER_SECOND
    held = min(SCAN_HOST_BYTES, SCAN_BYTES_PER_WEIGHT * sum(weights)) + 16 * max(weights)
    memory = (
        TORCH_BYTES + on_gpu * CUDA_BYTES + held + 4 * min(SCAN_RUN_BYTES, n_variants * plan.n_samples * entry_bytes)
    )
    seconds = 8 * SECONDS_PER_THREAD if on_gpu else operations / OPERATIONS_PER_SECOND
    serial = reading + on_gpu * operations / GPU_OPERATIONS_PER_SECOND
    return Cost(memory, seconds, serial, int(on_gpu), disk_bytes=128 * n_variants * len(weights))


def scan_table(plan: Plan, keys: Keys) -> Cost:
    n_variants = sum(source.n_variants for source in plan.sources.values())
    return Cost(PYTHON_BYTES + 100 * n_variants, serial_seconds=n_variants / 2e4, disk_bytes=200 * n_variants)


BEFORE_BLOCKS: dict[str, Callable[[Plan, Keys], Cost]] = {
    rule.__name__: rule
    for rule in (convert, cut_blocks, ancestry, design_model, design_traits, scan_null, scan_table, summarize, report)
}
AFTER_BLOCKS: dict[str, Callable[[Schedule, Keys], Cost]] = {
    rule.__name__: rule for rule in (ab_matrix, ab_vectors, solve, ab_solve, scan)
}
