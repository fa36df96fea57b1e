"""What each rule's jobs need. Each function takes the schedule and the job's wildcards."""

from dataclasses import astuple, replace
from typing import TYPE_CHECKING

from gxeflow.analyses.ancestry import cost as ancestry_cost
from gxeflow.analyses.cost import (
    BYTES_PER_SECOND,
    CUDA_BYTES,
    DECODED_PER_SECOND,
    ENTRIES_PER_SECOND,
    FEEDING_SECONDS,
    GPU_OPERATIONS_PER_SECOND,
    OPERATIONS_PER_SECOND,
    PYTHON_BYTES,
    TORCH_BYTES,
    Cost,
    host_bytes,
    pass_seconds,
)
from gxeflow.analyses.joint import count_nuisance
from gxeflow.analyses.kinship import SURVEYED_VARIANTS
from gxeflow.analyses.kinship import cost as kinship_cost
from gxeflow.analyses.regression import Effort
from gxeflow.analyses.robust.estimation import NOISE_SAMPLES, PROBED_VARIANTS
from gxeflow.analyses.robust.predictions import STORED_BYTES as PREDICTED_BYTES
from gxeflow.analyses.scan import cost as scan_cost
from gxeflow.analyses.scan.follow_up import CLUMPING_SAMPLES, FITTED_AT_ONCE, VARIANTS_HELD
from gxeflow.arrays import round_up
from gxeflow.genotypes.blocks import RUN_BYTES, block_size_of
from gxeflow.genotypes.linkage import LD_SAMPLES
from gxeflow.linalg.memory import CPU_PANEL_ROWS, CPU_TILE_BYTES, SUMMED_BYTES_PER_VALUE, Problem, place_on_cards
from gxeflow.pipeline.plan import Plan

if TYPE_CHECKING:
    from gxeflow.pipeline.schedule import Schedule

PASSES_TO_SOLVE = 8
SUMMING_THREADS = 3  # beside a card: one drives it, one reads and one adds up
COUNTED_BYTES_PER_SECOND = 1e9
PREPARING_THREADS = 8  # at most, so that they find room beside the jobs that feed a card


def convert(schedule: "Schedule", store: str) -> Cost:
    source = schedule.plan.sources[store]
    if source.in_place:  # a variant's place may take a seek
        return Cost(2 * PYTHON_BYTES, serial_seconds=source.n_variants / 1e3, disk_bytes=150 * source.n_variants)
    entries, packed = source.n_samples * source.n_variants, source.path.suffix == ".bed"
    names = 400 * (source.n_samples + source.n_variants)
    read = source.path.stat().st_size if packed else 8 * entries
    stored = 0 if packed else entries / 4 if source.hard_calls else 8 * entries
    counting = packed * read / COUNTED_BYTES_PER_SECOND
    return Cost(2 * PYTHON_BYTES + names, counting, read / BYTES_PER_SECOND, disk_bytes=stored + names / 4)


def cut_blocks(schedule: "Schedule", blocking: str) -> Cost:
    plan = schedule.plan
    if blocking != plan.blocking:
        held = max([0, *(source.n_variants for source in plan.scanned.values() if not source.in_place)])
        return Cost(2 * PYTHON_BYTES + 800 * held, serial_seconds=plan.n_scanned / 1e5, disk_bytes=150 * plan.n_scanned)
    qc, n_variants, compared = plan.config["qc"], plan.n_variants, min(plan.n_samples, LD_SAMPLES)
    prunes = bool(qc["ld_r2"])
    reading = (bool(plan.qc_set) + prunes) * n_variants * plan.n_samples / 4 / BYTES_PER_SECOND
    pruning = prunes * n_variants * compared * (3 * qc["ld_window"] / OPERATIONS_PER_SECOND + 1 / ENTRIES_PER_SECOND)
    windows = Cost(0, pruning).threads() * 24 * compared * min(n_variants, 2400 + prunes * qc["ld_window"] // 2)
    memory = PYTHON_BYTES + 800 * n_variants + windows
    decoded = sum(source.n_samples * source.n_variants for source in plan.fitted.values() if source.in_place)
    return Cost(memory, pruning + decoded / DECODED_PER_SECOND, n_variants / 1e5 + reading, disk_bytes=400 * n_variants)


def ancestry(schedule: "Schedule", ancestry: str) -> Cost:
    plan = schedule.plan
    sizes = plan.n_samples, plan.n_variants, plan.widest_encoding
    return ancestry_cost(*sizes, plan.config["ancestry"], on_gpu=plan.hardware.on_gpu)


def kinship(schedule: "Schedule", kinship: str) -> Cost:
    plan = schedule.plan
    return kinship_cost(plan.n_samples, plan.n_variants, on_gpu=plan.hardware.on_gpu)


def survey(schedule: "Schedule", survey: str) -> Cost:
    plan = schedule.plan
    sources = [source for blocking in plan.surveyed.values() for source in plan.blockings[blocking].values()]
    read = plan.n_samples * min(SURVEYED_VARIANTS, sum(source.n_variants for source in sources))
    decoding = any(source.in_place for source in sources) * read / DECODED_PER_SECOND
    memory = TORCH_BYTES + min(PYTHON_BYTES, read) + 800 * plan.n_variants * (plan.blocking in plan.surveyed.values())
    return Cost(memory, plan.n_samples / 1e5 + decoding, read / 4 / BYTES_PER_SECOND, most_threads=8)


def design_model(schedule: "Schedule", model: str) -> Cost:
    return _preparing(schedule.plan, 2)


def design_traits(schedule: "Schedule", batch: str) -> Cost:
    own = schedule.plan.batches[batch]
    cost = _preparing(schedule.plan, own.n_targets)
    return _by_traits(cost, len(own.traits), own.n_samples * len(own.traits) / 5e5, 200 * own.n_samples)


def _by_traits(cost: Cost, n_traits: int, seconds: float, bytes_for_each: float) -> Cost:
    """With the threads that take a trait each."""
    threads = min(n_traits, PREPARING_THREADS, Cost(0, seconds).threads())
    memory = cost.memory_bytes + threads * bytes_for_each
    return replace(cost, memory_bytes=memory, seconds=seconds, most_threads=threads)


def _preparing(plan: Plan, n_columns: int) -> Cost:
    widest = max((model.size.fixed_columns for model in plan.models.values()), default=0)
    if "joint" in plan.config["analyses"]:
        widest = max(widest, count_nuisance(len(plan.config["exposures"]), widest) // 2)  # it makes fewer copies
    entries = plan.n_samples * (n_columns + max(widest, len(plan.covariates)))
    return Cost(PYTHON_BYTES + 64 * entries, serial_seconds=entries / 5e5, disk_bytes=8 * entries)


def annotate(schedule: "Schedule", annotations: str, blocking: str) -> Cost:
    n_variants, count = schedule.plan.n_variants, len(schedule.plan.config["annotations"])
    memory = 3 * PYTHON_BYTES + (400 + 2 * count) * n_variants
    return Cost(memory, serial_seconds=(1 + count) * n_variants / 2e5, disk_bytes=count * n_variants)


def probes(schedule: "Schedule", model: str, blocking: str) -> Cost:
    plan = schedule.plan
    n_samples, count = plan.models[model].size.n_samples, plan.most_probes(plan.models[model])
    read = min(plan.n_variants, PROBED_VARIANTS) * n_samples * plan.widest_encoding.bytes_per_value
    problem = Problem(n_samples, min(plan.n_variants, PROBED_VARIANTS), count, int(min(read, RUN_BYTES)))
    memory = TORCH_BYTES + problem.data_bytes + 24 * count * n_samples + min(CPU_TILE_BYTES, 32 * read)
    cost = Cost(memory, pass_seconds(problem), read / BYTES_PER_SECOND, disk_bytes=8 * count * n_samples)
    return replace(cost, most_threads=PREPARING_THREADS)


def ab_matrix(schedule: "Schedule", model: str, block: str) -> Cost:
    problem = schedule.problem(model, block, [])
    seconds = problem.n_samples * problem.n_columns**2 / OPERATIONS_PER_SECOND + pass_seconds(problem)
    stored_rows = round_up(problem.n_columns, CPU_PANEL_ROWS)
    triangle = 4.1 * stored_rows * (stored_rows + CPU_PANEL_ROWS)  # with HDF5's index
    return Cost(host_bytes(problem, 1), seconds, triangle / BYTES_PER_SECOND, disk_bytes=triangle)


def ab_vectors(schedule: "Schedule", model: str, block: str, batch: str, hardware: str) -> Cost:
    problem = schedule.problem(model, block, [batch])
    return Cost(
        host_bytes(problem, 0), pass_seconds(problem), disk_bytes=8 * problem.n_columns * (problem.n_targets + 1)
    )


def solve(schedule: "Schedule", model: str, block: str, batch: str) -> Cost:
    return _solving(schedule, [schedule.problem(model, block, [batch])], [model], grams=1)


def ab_solve(schedule: "Schedule", fused: str) -> Cost:
    plan, work, problems = schedule.plan, schedule.fused[fused], schedule.fused_problems(fused)
    cost = _solving(schedule, problems, list(work.batches_by_model), grams=2)
    if not work.stretch:
        return cost
    batches = [plan.batches[key] for keys in work.batches_by_model.values() for key in keys]
    n_variants = sum(schedule.block(key).n_variants for key in work.blocks)
    written = sum(8 * (one.n_samples * one.n_targets + n_variants * len(one.traits)) for one in batches)
    held = max(one.n_targets * (SUMMED_BYTES_PER_VALUE * one.n_samples + 16 * n_variants) for one in problems)
    threads = SUMMING_THREADS if cost.gpus and cost.seconds <= FEEDING_SECONDS else cost.most_threads
    predicted = sum(_predicted_bytes(schedule, key) for keys in work.batches_by_model.values() for key in keys)
    held, written = (
        held + predicted,
        written + predicted * len(work.blocks) // len(schedule.parts(batches[0].models[0])),
    )
    return replace(cost, memory_bytes=cost.memory_bytes + held, disk_bytes=written, most_threads=threads)


def _solving(schedule: "Schedule", problems: list[Problem], models: list[str], *, grams: int) -> Cost:
    """`grams` counts the A that are built, allowing for an exact one after the cheap one."""
    plan, gpus = schedule.plan, schedule.gpus(problems)
    efforts = [astuple(plan.effort(plan.models[model].analysis)) for model in models]
    effort = Effort(*map(max, zip(*efforts, strict=True)))
    operations = sum(
        one.n_columns**2 * ((grams + effort.extra_grams) * one.n_samples + one.n_columns) for one in problems
    )
    reading = sum(one.data_bytes + 4 * one.n_columns**2 for one in problems) / BYTES_PER_SECOND
    written = sum(8 * (one.n_columns + effort.keeps_samples * one.n_samples) * one.n_targets for one in problems)
    one_pass, passes = sum(map(pass_seconds, problems)), PASSES_TO_SOLVE * effort.regressions + effort.simulations
    largest = max(problems, key=lambda problem: host_bytes(problem, 1))
    n_probes = max(plan.most_probes(plan.models[model]) for model in models)
    operations += sum(6 * one.n_samples * one.n_columns * n_probes for one in problems)
    written += sum(3 * n_probes * min(one.n_samples, NOISE_SAMPLES) for one in problems)
    probe_bytes = 2 * replace(largest, n_targets=n_probes).vector_bytes
    if not gpus:
        simulated = min(2 * CPU_TILE_BYTES, 4 * largest.vector_bytes * effort.simulations)
        memory = host_bytes(largest, 1.5) + simulated + probe_bytes + effort.keeps_samples * largest.vector_bytes
        return Cost(memory, operations / OPERATIONS_PER_SECOND + passes * one_pass, reading, disk_bytes=written)
    placement = place_on_cards(largest, [plan.hardware.card_bytes] * gpus)
    memory = CUDA_BYTES + probe_bytes + host_bytes(largest, 1 if placement.streamed else 0.2)
    # A few threads keep up with a card that holds the genotypes; otherwise the CPU makes every tile.
    seconds = min(one_pass, FEEDING_SECONDS) if placement.data_resident else passes * one_pass
    return Cost(memory, seconds, reading + operations / GPU_OPERATIONS_PER_SECOND, gpus, written)


def _predicted_bytes(schedule: "Schedule", batch: str) -> int:
    """Of the sums for a scan's predictions, if it has any."""
    own = schedule.plan.batches[batch]
    if "predicted_scale" not in schedule.plan.options(own.analysis):
        return 0
    chromosomes = {block.chromosome for block in schedule.blocks.values()}
    return PREDICTED_BYTES * own.n_samples * len(own.traits) * (len(chromosomes) + 8)


def predict(schedule: "Schedule", batch: str) -> Cost:
    held = _predicted_bytes(schedule, batch)
    return Cost(2 * PYTHON_BYTES + 3 * held, serial_seconds=3 * held / BYTES_PER_SECOND, disk_bytes=held / 4)


def scan_null(schedule: "Schedule", scan_batch: str) -> Cost:
    plan = schedule.plan
    entries = [plan.scans[key].n_samples * plan.scans[key].n_weights for key in plan.scan_batches[scan_batch]]
    cost = Cost(PYTHON_BYTES + 8 * max(entries), disk_bytes=16 * plan.n_samples * len(entries))
    return _by_traits(cost, len(entries), sum(entries) / 5e7, 8 * max(entries))


def scan(schedule: "Schedule", scan_batch: str, chunk: str) -> Cost:
    plan, blocks = schedule.plan, [schedule.block(key) for key in schedule.chunks[chunk]]
    n_weights = [plan.scans[key].n_weights for key in plan.scan_batches[scan_batch]]
    decodes = any(plan.sources[store].in_place for block in blocks for store in block.stores)
    cost = scan_cost(plan.n_samples, n_weights, blocks, on_gpu=plan.hardware.on_gpu, decodes=decodes)
    null_models = plan.config["scan"]["predictions"] * len({block.chromosome for block in blocks})
    return replace(cost, serial_seconds=cost.serial_seconds + null_models * plan.n_samples * sum(n_weights) / 5e7)


def scan_labels(schedule: "Schedule", blocking: str) -> Cost:
    n_variants = schedule.plan.n_scanned
    return Cost(PYTHON_BYTES, serial_seconds=n_variants / 1e5, disk_bytes=100 * n_variants)


def condition(schedule: "Schedule", conditions: str) -> Cost:
    plan = schedule.plan
    held = 16 * plan.n_samples * len(plan.config["scan"]["condition"])
    return Cost(2 * PYTHON_BYTES + held, serial_seconds=plan.n_scanned / 2e5, disk_bytes=held)


def genes(schedule: "Schedule", genes: str) -> Cost:
    return Cost(2 * PYTHON_BYTES, serial_seconds=60, disk_bytes=1e7)


def scan_table(schedule: "Schedule", table: str) -> Cost:
    plan = schedule.plan
    scan = plan.scans[plan.scan_tables[table]]
    memory = PYTHON_BYTES + 200 * min(plan.n_scanned, 1e6) + 8 * scan.n_samples * scan.n_weights
    memory += 4 * min(scan.n_samples, CLUMPING_SAMPLES) * min(plan.n_scanned, VARIANTS_HELD)
    memory += 40 * FITTED_AT_ONCE * scan.n_samples
    return Cost(memory, serial_seconds=plan.n_scanned / 1e5 + scan.n_samples / 1e3, disk_bytes=100 * plan.n_scanned)


def summarize(schedule: "Schedule") -> Cost:
    plan, batches = schedule.plan, schedule.plan.batches.values()
    sizes = [16 * plan.n_variants * len(batch.traits) for batch in batches]
    by_sample = [8 * one.n_samples * one.n_targets for one in batches if plan.effort(one.analysis).keeps_samples]
    n_labels = plan.n_variants * (plan.blocking in plan.blockings)
    memory = PYTHON_BYTES + 400 * n_labels + 2 * max(sizes, default=0) + 10 * max(by_sample, default=0)
    memory += max((_predicted_bytes(schedule, key) for key in plan.batches), default=0) if schedule.has_blocks else 0
    smallest = min([block_size_of(plan.config), *(model.split.size for model in plan.models.values() if model.split)])
    is_staged = not all(map(schedule.is_fused, schedule.staging))
    n_files = len(plan.sources) + is_staged * plan.n_variants / smallest
    read = sum(sizes) + sum(by_sample) * n_files
    return Cost(memory, serial_seconds=read / BYTES_PER_SECOND, disk_bytes=sum(sizes))


def report(schedule: "Schedule") -> Cost:
    plan = schedule.plan
    figures = len(plan.pairs) / 10 + bool(plan.scans)
    cost = Cost(2 * PYTHON_BYTES + 200 * plan.n_samples, 2 * figures, disk_bytes=1e6 * (1 + figures + len(plan.scans)))
    return replace(cost, memory_bytes=cost.memory_bytes + cost.threads() * PYTHON_BYTES / 2)
