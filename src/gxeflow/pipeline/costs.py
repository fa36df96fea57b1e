"""What each rule's jobs need. Each function has its rule's name, and takes the schedule and the task."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from itertools import islice
from typing import TYPE_CHECKING

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.ancestry import cost as ancestry_cost
from gxeflow.analyses.ancestry import count_looked_at, shared_cost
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
from gxeflow.analyses.robust import BALANCING_SAMPLES, LARGEST_OWN_BLOCK, STRETCH_VARIANTS
from gxeflow.analyses.robust.estimation import NOISE_SAMPLES, PROBED_VARIANTS
from gxeflow.analyses.robust.predictions import STORED_BYTES as PREDICTED_BYTES
from gxeflow.analyses.scan.conclusion import KEPT_BYTES
from gxeflow.analyses.scan.cost import cost as scan_cost
from gxeflow.analyses.scan.families.nonlinear import Refitted
from gxeflow.analyses.scan.follow_up import CLUMPING_SAMPLES, VARIANTS_HELD
from gxeflow.analyses.scan.stratified import BYTES_FOR_A_SAMPLE
from gxeflow.analyses.sets import MOST_ENTRIES
from gxeflow.arrays import round_up
from gxeflow.genotypes.blocks import RUN_BYTES, block_size_of
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.linkage import LD_SAMPLES
from gxeflow.linalg.memory import CPU_PANEL_ROWS, CPU_TILE_BYTES, SUMMED_BYTES_PER_VALUE, Problem, place_on_cards
from gxeflow.pipeline import sizing, tasks
from gxeflow.pipeline.keys import UserFile
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.task import Task

if TYPE_CHECKING:
    from gxeflow.pipeline.schedule import Schedule

PASSES_TO_SOLVE = 8
SUMMING_THREADS = 3  # beside a card: one drives it, one reads and one adds up
BALANCING_THREADS = 2  # beside a card: one drives it, and one reads
COUNTED_BYTES_PER_SECOND = 1e9
MANY_FILES = 16  # these fill a machine by themselves, and much of each one's time is on one thread
PREPARING_THREADS = 8  # at most, so that they find room beside the jobs that feed a card
SCORING_THREADS = 3  # beside a card. They idle while it is another job's
SUMMARIZING_THREADS = 6
LOOKING_THREADS = 4  # at most, so that it starts beside the first traits, unless it is to hand its cores to a scan
SAMPLES_FOR_A_LOOKING_THREAD = 100_000


def cost_of(schedule: "Schedule", task: Task) -> Cost:
    return globals()[task.rule](schedule, task)


def convert(schedule: "Schedule", task: tasks.Convert) -> Cost:
    source = schedule.plan.sources[task.key]
    if source.in_place:  # a variant's place may take a seek
        return Cost(2 * PYTHON_BYTES, serial_seconds=source.n_variants / 1e3, disk_bytes=150 * source.n_variants)
    entries, packed = task.n_samples * source.n_variants, source.path.suffix == ".bed"
    names = 400 * (task.n_samples + source.n_variants)
    read = source.path.stat().st_size if packed else 8 * entries
    stored = 0 if packed else entries / 4 if source.hard_calls else 8 * entries
    counting = read / COUNTED_BYTES_PER_SECOND if packed else 0
    cost = Cost(2 * PYTHON_BYTES + names, counting, read / BYTES_PER_SECOND, disk_bytes=stored + names / 4)
    return replace(cost, most_threads=1) if len(schedule.plan.sources) >= MANY_FILES else cost


def cut_blocks(schedule: "Schedule", task: tasks.CutBlocks) -> Cost:
    plan, files = schedule.plan, task.genotypes.files
    if not task.borders:
        held = max([0, *(source.n_variants for source in files if not source.in_place)])
        return Cost(2 * PYTHON_BYTES + 800 * held, serial_seconds=plan.n_scanned / 1e5, disk_bytes=150 * plan.n_scanned)
    qc, n_variants, compared = task.qc.values, plan.n_variants, min(plan.n_samples, LD_SAMPLES)
    window = qc["ld_window"] if qc["ld_r2"] else 0
    reading = (bool(task.samples) + bool(window)) * n_variants * plan.n_samples / 4 / BYTES_PER_SECOND
    pruning = n_variants * compared * (3 * window / OPERATIONS_PER_SECOND + 1 / ENTRIES_PER_SECOND) if window else 0
    windows = Cost(0, pruning).threads() * 24 * compared * min(n_variants, 2400 + window // 2)
    memory = PYTHON_BYTES + 800 * n_variants + windows
    decoded = sum(source.convert.n_samples * source.n_variants for source in files if source.in_place)
    # A card's scan waits for this job alone, and is handed its cores. Otherwise other jobs would have taken them.
    shared = n_variants / 1e5 if plan.hardware.local_cards and plan.scans else 0
    seconds = pruning + decoded / DECODED_PER_SECOND + min(shared, FEEDING_SECONDS)
    return Cost(memory, seconds, n_variants / 1e5 + reading, disk_bytes=400 * n_variants)


def ancestry(schedule: "Schedule", task: tasks.Ancestry) -> Cost:
    plan = schedule.plan
    sizes = plan.n_samples, plan.n_variants, plan.widest_encoding
    return ancestry_cost(*sizes, task.options.values, on_gpu=plan.hardware.on_gpu)


def kinship(schedule: "Schedule", task: tasks.Kinship) -> Cost:
    plan = schedule.plan
    return kinship_cost(plan.n_samples, plan.n_variants, on_gpu=plan.hardware.on_gpu)


def look(schedule: "Schedule", task: tasks.Look) -> Cost:
    plan, count = schedule.plan, count_looked_at(schedule.plan.n_samples)
    compared = min(count, plan.n_samples) * min(2 * count, plan.n_variants)
    cost = _reading_some(plan, task.genotypes.files)
    serial = cost.serial_seconds + plan.n_variants / 1e5
    if plan.awaits_look:
        threads = PREPARING_THREADS if plan.hardware.local_cards else LOOKING_THREADS
    else:  # only the summary waits for it, so it may as well run beside the other jobs
        threads = min(LOOKING_THREADS, 1 + plan.n_samples // SAMPLES_FOR_A_LOOKING_THREAD)
    memory, seconds = cost.memory_bytes + 4 * compared, cost.seconds + compared / 1e7
    return replace(cost, memory_bytes=memory, seconds=seconds, serial_seconds=serial, most_threads=threads)


def shared_ancestry(schedule: "Schedule", task: tasks.SharedAncestry) -> Cost:
    plan = schedule.plan
    sizes = plan.n_samples, min(plan.n_variants, 2 * task.n_variants), plan.widest_encoding
    return shared_cost(*sizes, on_gpu=plan.hardware.on_gpu)


def survey(schedule: "Schedule", task: tasks.Survey) -> Cost:
    return _reading_some(schedule.plan, task.blocks.files)


def _reading_some(plan: Plan, sources: Sequence[tasks.GenotypeFile]) -> Cost:
    read = plan.n_samples * min(SURVEYED_VARIANTS, sum(source.n_variants for source in sources))
    decoding = read / DECODED_PER_SECOND if any(source.in_place for source in sources) else 0
    labels = 800 * sum(source.n_variants for source in sources if not source.in_place)
    memory = TORCH_BYTES + min(PYTHON_BYTES, read) + labels
    return Cost(memory, plan.n_samples / 1e5 + decoding, read / 4 / BYTES_PER_SECOND, most_threads=8)


def design_model(schedule: "Schedule", task: tasks.DesignModel) -> Cost:
    return _preparing(schedule.plan, 2)


def design_traits(schedule: "Schedule", task: tasks.DesignTraits) -> Cost:
    cost, n_samples = _preparing(schedule.plan, task.n_targets), task.predictors.n_samples
    return _by_traits(cost, len(task.traits), n_samples * task.n_targets / 1e6, 400 * n_samples)


def _by_traits(cost: Cost, n_traits: int, seconds: float, bytes_for_each: float) -> Cost:
    """Add the threads that take a trait each."""
    threads = min(n_traits, PREPARING_THREADS, Cost(0, seconds).threads())
    memory = cost.memory_bytes + threads * bytes_for_each
    return replace(cost, memory_bytes=memory, seconds=seconds, most_threads=threads)


def _preparing(plan: Plan, n_columns: int) -> Cost:
    widest = max((model.design.size.fixed_columns for model in plan.models.values()), default=0)
    if "joint" in plan.config["analyses"]:
        widest = max(widest, count_nuisance(len(plan.config["exposures"]), widest) // 2)  # it makes fewer copies
    entries = plan.n_samples * (n_columns + max(widest, len(plan.covariates)))
    return Cost(PYTHON_BYTES + 64 * entries, serial_seconds=entries / 5e5, disk_bytes=8 * entries)


def annotate(schedule: "Schedule", task: tasks.Annotate) -> Cost:
    n_variants, count = schedule.plan.n_variants, len(task.files)
    memory = 3 * PYTHON_BYTES + (400 + 2 * count) * n_variants
    return Cost(memory, serial_seconds=(1 + count) * n_variants / 2e5, disk_bytes=count * n_variants)


def probes(schedule: "Schedule", task: tasks.Probes) -> Cost:
    plan = schedule.plan
    n_samples, count = task.model.size.n_samples, plan.most_probes(task.model)
    read = min(plan.n_variants, PROBED_VARIANTS) * n_samples * plan.widest_encoding.bytes_per_value
    problem = Problem(n_samples, min(plan.n_variants, PROBED_VARIANTS), count, int(min(read, RUN_BYTES)))
    memory = TORCH_BYTES + problem.data_bytes + 24 * count * n_samples + min(CPU_TILE_BYTES, 32 * read)
    cost = Cost(memory, pass_seconds(problem), read / BYTES_PER_SECOND, disk_bytes=8 * count * n_samples)
    return replace(cost, most_threads=PREPARING_THREADS)


def balance(schedule: "Schedule", task: tasks.Balance) -> Cost:
    plan, sizes = schedule.plan, [min(part.block.n_variants, LARGEST_OWN_BLOCK) for part in task.blocks.parts]
    n_variants, on_gpu = sum(part.block.n_variants for part in task.blocks.parts), plan.hardware.on_gpu
    n_samples, near = min(task.predictors.n_samples, BALANCING_SAMPLES), min(n_variants, max(sizes) + 2000)
    operations = n_variants * near * (2 * n_samples + 10 * max(sizes))
    row_bytes = plan.n_samples * plan.widest_encoding.bytes_per_value
    held = min(n_variants, STRETCH_VARIANTS) * 16 * (n_samples + near) + 2 * max(sizes) * row_bytes
    seconds = FEEDING_SECONDS if on_gpu else operations / OPERATIONS_PER_SECOND
    serial = n_variants * row_bytes / BYTES_PER_SECOND + (operations / GPU_OPERATIONS_PER_SECOND if on_gpu else 0)
    cost = Cost((CUDA_BYTES if on_gpu else TORCH_BYTES) + held, seconds, serial, int(on_gpu), 8 * n_variants)
    decodes = any(file.in_place for file in task.blocks.files)
    # It hands its cores on with the card. If the solve needed more, the scans' tables would take each as it came free.
    following = (job for job in schedule.regressions.fused if plan.hardware.local_cards and task in job.needs())
    threads = max([BALANCING_THREADS, *(ab_solve(schedule, job).threads() for job in islice(following, 1))])
    return replace(cost, most_threads=threads) if on_gpu and not decodes else cost


def ab_matrix(schedule: "Schedule", task: tasks.AbMatrix) -> Cost:
    problem = sizing.problem(task.model, task.part)
    seconds = problem.n_samples * problem.n_columns**2 / OPERATIONS_PER_SECOND + pass_seconds(problem)
    stored_rows = round_up(problem.n_columns, CPU_PANEL_ROWS)
    triangle = 4.1 * stored_rows * (stored_rows + CPU_PANEL_ROWS)  # with HDF5's index
    return Cost(host_bytes(problem, 1), seconds, triangle / BYTES_PER_SECOND, disk_bytes=triangle)


def ab_vectors(schedule: "Schedule", task: tasks.AbVectors) -> Cost:
    problem = sizing.problem(task.model, task.part, [task.batch])
    return Cost(
        host_bytes(problem, 0), pass_seconds(problem), disk_bytes=8 * problem.n_columns * (problem.n_targets + 1)
    )


def solve(schedule: "Schedule", task: tasks.Solve) -> Cost:
    model = task.fitting.model
    return _solving(schedule.plan, [sizing.problem(model, task.part, [task.fitting.batch])], [model], grams=1)


def ab_solve(schedule: "Schedule", task: tasks.AbSolve) -> Cost:
    problems = sizing.fused_problems(task, schedule.plan.hardware)
    cost = _solving(schedule.plan, problems, list(task.by_model), grams=2)
    if not task.summed:
        return cost
    batches, n_variants = [one.batch for one in task.fittings], sum(part.block.n_variants for part in task.parts)
    written = sum(8 * (2 * one.predictors.n_samples + n_variants) * len(one.traits) for one in batches)
    held = max(one.n_targets * (SUMMED_BYTES_PER_VALUE * one.n_samples + 16 * n_variants) for one in problems)
    # On one machine, the scans' tables yield to it, and can use what its reader and its adder leave.
    threads = (
        SUMMING_THREADS - bool(schedule.plan.hardware.local_cards)
        if cost.gpus and cost.seconds <= FEEDING_SECONDS
        else cost.most_threads
    )
    predicted = sum(_predicted_bytes(schedule, batch) for batch in batches)
    written += predicted * len(task.parts) // len(task.blocks.parts)
    return replace(cost, memory_bytes=cost.memory_bytes + held + predicted, disk_bytes=written, most_threads=threads)


def _solving(plan: Plan, problems: list[Problem], models: list[tasks.DesignModel], *, grams: int) -> Cost:
    """`grams` counts the A that are built, allowing for an exact one after the cheap one."""
    gpus, efforts = plan.hardware.gpus_for(problems), [astuple(plan.effort(model.analysis)) for model in models]
    effort = Effort(*map(max, zip(*efforts, strict=True)))
    operations = sum(
        one.n_columns**2 * ((grams + effort.extra_grams) * one.n_samples + one.n_columns) for one in problems
    )
    reading = sum(one.data_bytes + 4 * one.n_columns**2 for one in problems) / BYTES_PER_SECOND
    written = sum(8 * (one.n_columns + effort.keeps_samples * one.n_samples) * one.n_targets for one in problems)
    one_pass, passes = sum(map(pass_seconds, problems)), PASSES_TO_SOLVE * effort.regressions + effort.simulations
    largest = max(problems, key=lambda problem: host_bytes(problem, 1))
    n_probes = max(map(plan.most_probes, models))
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


def _predicted_bytes(schedule: "Schedule", batch: tasks.DesignTraits) -> int:
    """Count the bytes of the sums for a scan's predictions, if it has any."""
    if "predicted_scale" not in batch.options.values:
        return 0
    chromosomes = {part.block.chromosome for part in schedule.blocks.parts}
    return PREDICTED_BYTES * batch.predictors.n_samples * len(batch.traits) * (len(chromosomes) + 8)


def predict(schedule: "Schedule", task: tasks.Predict) -> Cost:
    held = _predicted_bytes(schedule, task.fit.fitting.batch)
    return Cost(2 * PYTHON_BYTES + 3 * held, serial_seconds=3 * held / BYTES_PER_SECOND, disk_bytes=held / 4)


def scan_null(schedule: "Schedule", task: tasks.ScanNull) -> Cost:
    plan = schedule.plan
    n_weights = {null: scan.n_weights for null, scan in zip(schedule.scans.nulls, plan.scans, strict=True)}
    entries = [null.predictors.n_samples * n_weights[null] for null in task.nulls]
    cost = Cost(PYTHON_BYTES + 8 * max(entries), disk_bytes=16 * plan.n_samples * len(entries))
    designs = [_design_of_visits(null, n_weights[null]) for null in task.nulls]
    return _by_traits(cost, len(entries), (sum(entries) + sum(designs) / 4) / 5e7, 8 * max(entries) + 4 * max(designs))


def _design_of_visits(null: tasks.NullModel, n_weights: int) -> int:
    """Count about the bytes of a design that has a row for each visit, with a column for every four weights."""
    return 2 * null.predictors.n_visits * n_weights


def scan(schedule: "Schedule", task: tasks.Scan) -> Cost:
    plan, blocks, n_weights = schedule.plan, [part.block for part in task.parts], [one.n_weights for one in task.tests]
    decodes = any(file.in_place for part in task.parts for file in part.files)
    cost = scan_cost(plan.n_samples, n_weights, blocks, on_gpu=plan.hardware.on_gpu, decodes=decodes)
    null_models = len({block.chromosome for block in blocks}) if any(one.prediction for one in task.tests) else 0
    designs = {one.null.design_key: _design_of_visits(one.null, one.n_weights) for one in task.tests}.values()
    serial = cost.serial_seconds + (null_models * plan.n_samples * sum(n_weights) + sum(designs)) / 5e7
    return replace(cost, memory_bytes=cost.memory_bytes + sum(designs) + 5 * max(designs), serial_seconds=serial)


def scan_labels(schedule: "Schedule", task: tasks.ScanLabels) -> Cost:
    n_variants = schedule.plan.n_scanned
    return Cost(PYTHON_BYTES, serial_seconds=n_variants / 1e5, disk_bytes=100 * n_variants)


def condition(schedule: "Schedule", task: tasks.Condition) -> Cost:
    plan = schedule.plan
    held = 16 * plan.n_samples * len(task.ids)
    return Cost(2 * PYTHON_BYTES + held, serial_seconds=plan.n_scanned / 2e5, disk_bytes=held)


def find_males(schedule: "Schedule", task: tasks.FindMales) -> Cost:
    n_samples = schedule.plan.n_samples
    return Cost(2 * PYTHON_BYTES + 400 * n_samples, serial_seconds=n_samples / 1e4, disk_bytes=n_samples)


def genes(schedule: "Schedule", task: tasks.Genes) -> Cost:
    return Cost(2 * PYTHON_BYTES, serial_seconds=60, disk_bytes=1e7)


def scan_table(schedule: "Schedule", task: tasks.ScanTable) -> Cost:
    n_variants, n_samples = schedule.plan.n_scanned, task.tests.null.predictors.n_samples
    memory = (
        PYTHON_BYTES
        + 200 * min(n_variants, 1e6)
        + min(KEPT_BYTES, 400 * n_variants)
        + 8 * n_samples * task.tests.n_weights
    )
    memory += 4 * min(n_samples, CLUMPING_SAMPLES) * min(n_variants, VARIANTS_HELD)
    memory += BYTES_FOR_A_SAMPLE * n_samples + 8 * _design_of_visits(task.tests.null, task.tests.n_weights)
    n_rows = n_samples * (1 + isinstance(task.tests.null.family, Refitted)) + task.tests.null.predictors.n_visits
    return Cost(memory, serial_seconds=n_variants / 1e5 + n_rows / 1e3, disk_bytes=120 * n_variants)


def compare_strata(schedule: "Schedule", task: tasks.CompareStrata) -> Cost:
    rows = schedule.plan.n_scanned * len(task.contrasts)
    return Cost(2 * PYTHON_BYTES, serial_seconds=5 + rows / 1e5, disk_bytes=60 * rows)


def match_scores(schedule: "Schedule", task: tasks.MatchScores) -> Cost:
    listed, rows = _indexing(task.files[0].blocks), [_count_weights(one.file) for one in task.files]
    cost = replace(
        listed, seconds=sum(rows) / 2e5, most_threads=min(len(rows), PREPARING_THREADS), disk_bytes=16 * sum(rows)
    )
    return replace(cost, memory_bytes=cost.memory_bytes + cost.threads() * 600 * max(rows))


def _count_weights(file: UserFile) -> float:
    """Guess a file's rows from its size."""
    return (
        file.path.stat().st_size / (10 if file.path.suffix in (".gz", ".zst", ".bz2", ".xz") else 20)
        if file.path.exists()
        else 0
    )


def _indexing(blocks: tasks.Blocks) -> Cost:
    n_variants = sum(part.block.n_variants for part in blocks.parts)
    return Cost(2 * PYTHON_BYTES + 200 * n_variants, serial_seconds=n_variants / 2e5)


def compute_scores(schedule: "Schedule", task: tasks.ComputeScores) -> Cost:
    plan, blocks, rows = (
        schedule.plan,
        task.scores[0].weights.blocks,
        [_count_weights(one.weights.file) for one in task.scores],
    )
    entries, on_gpu = (
        plan.n_samples * min(sum(rows), sum(part.block.n_variants for part in blocks.parts)),
        plan.hardware.on_gpu,
    )
    stored, decodes = (
        entries * max(part.block.encoding for part in blocks.parts).bytes_per_value,
        any(one.in_place for one in blocks.files),
    )
    seconds = (
        FEEDING_SECONDS if on_gpu else entries * (0.2 / ENTRIES_PER_SECOND + 4 * len(rows) / OPERATIONS_PER_SECOND)
    )
    memory = (
        TORCH_BYTES
        + CUDA_BYTES * on_gpu
        + 4 * min(RUN_BYTES, stored)
        + 16 * sum(rows)
        + 24 * plan.n_samples * len(rows)
    )
    written, decoding = 8 * plan.n_samples * len(rows), decodes * entries / DECODED_PER_SECOND
    serial = stored / BYTES_PER_SECOND / (1 + 5 * decodes)
    cost = Cost(memory, seconds + decoding, serial, int(on_gpu), written, decodes=decodes)
    return replace(cost, most_threads=SCORING_THREADS) if on_gpu and not decodes else cost


def fit_scores(schedule: "Schedule", task: tasks.FitScores) -> Cost:
    plan, n_rows = (
        schedule.plan,
        max(max(one.null.predictors.n_samples, one.null.predictors.n_visits) for one in task.tests),
    )
    n_columns, on_gpu = max(one.n_weights for one in plan.beyond) // 2, plan.hardware.on_gpu
    fits = len(task.scores) * sum(2 + 10 * isinstance(one.null.family, Refitted) for one in task.tests)
    seconds = n_rows * n_columns * (fits * (0.1 if on_gpu else 1) + 20 * len(task.tests)) / ENTRIES_PER_SECOND
    cost = Cost(TORCH_BYTES + CUDA_BYTES * on_gpu, seconds, gpus=int(on_gpu), most_threads=PREPARING_THREADS)
    held = n_rows * (24 * len(task.scores) + (2 + cost.threads()) * (40 * n_columns + 2400))
    return replace(cost, memory_bytes=cost.memory_bytes + held, disk_bytes=1e4 * fits)


def list_sets(schedule: "Schedule", task: tasks.ListSets) -> Cost:
    cost, n_variants = _indexing(task.blocks), sum(part.block.n_variants for part in task.blocks.parts)
    return replace(
        cost,
        memory_bytes=cost.memory_bytes + 500 * min(n_variants, 2e7),
        disk_bytes=8 * n_variants * (1 + len(task.masks)),
    )


def fit_sets(schedule: "Schedule", task: tasks.FitSets) -> Cost:
    listing, n_samples = task.tests[0].listing, schedule.plan.n_samples
    own = [part.block for part in listing.blocks.parts if part.chromosome == task.chromosome]
    n_variants, n_columns = (
        sum(block.n_variants for block in own),
        max(one.n_weights for one in schedule.plan.beyond) // 4,
    )
    entries, n_tests = n_samples * n_variants, len(task.tests) * max(1, len(listing.masks))
    reading = entries / (40 * ENTRIES_PER_SECOND if own[0].encoding is Encoding.CALLS else DECODED_PER_SECOND)
    cost = Cost(
        0,
        reading + n_tests * (n_variants / 1e4 + entries / 2e9),
        entries / 4 / BYTES_PER_SECOND,
        most_threads=PREPARING_THREADS,
    )
    held = 24 * n_samples * n_columns * (1 + len(task.tests)) + cost.threads() * (
        PYTHON_BYTES + 64 * min(MOST_ENTRIES, 500 * n_samples)
    )
    return replace(
        cost,
        memory_bytes=PYTHON_BYTES + held + _indexing(listing.blocks).memory_bytes / 4,
        disk_bytes=n_variants * n_tests,
    )


def summarize(schedule: "Schedule", task: tasks.Summarize) -> Cost:
    plan, batches = schedule.plan, [batch.prepared for batch in schedule.plan.batches.values()]
    sizes = [16 * plan.n_variants * len(batch.traits) for batch in batches]
    with_samples = (one for one in batches if plan.effort(one.analysis).keeps_samples)
    by_sample = [16 * one.predictors.n_samples * len(one.traits) for one in with_samples]
    n_labels = plan.n_variants if plan.blocking in plan.blockings else 0
    for_a_batch = max(sizes, default=0) + 10 * max(by_sample, default=0)
    memory = PYTHON_BYTES + 400 * n_labels + max(sizes, default=0) + for_a_batch
    memory += max((_predicted_bytes(schedule, one) for one in batches), default=0) if schedule.has_blocks else 0
    smallest = min([block_size_of(plan.config), *(model.split.size for model in plan.models.values() if model.split)])
    is_staged = not all(map(schedule.regressions.is_fused, schedule.regressions.staging))
    n_files = len(plan.sources) + (plan.n_variants / smallest if is_staged else 0)
    read = sum(sizes) + sum(by_sample) * n_files
    memory += 24 * len(plan.config["scores"]) * (plan.n_samples + 1e6) * ("scores" in plan.config["analyses"])
    # One process takes the scans' leads, one the coefficients, and others the batches.
    leads = len(plan.scans) * plan.n_scanned / 1e7
    # An analysis with rough passes keeps a large study's coefficients in float32.
    is_rough = [BLOCK_ANALYSES[one.analysis].exact_work is not None for one in batches]
    written = sum(size / (1 + halved) for size, halved in zip(sizes, is_rough, strict=True))
    cost = Cost(memory + 1e8 * leads, 4 * leads, read / BYTES_PER_SECOND, disk_bytes=written)
    threads = min(cost.threads(), 2 + len(batches), SUMMARIZING_THREADS)
    return replace(cost, memory_bytes=cost.memory_bytes + max(0, threads - 2) * for_a_batch, most_threads=threads)


def report(schedule: "Schedule", task: tasks.Report) -> Cost:
    plan = schedule.plan
    figures = 1 + (len(plan.pairs) / 10 + bool(plan.scans)) * (1 + len(plan.strata))
    cost = Cost(2 * PYTHON_BYTES + 200 * plan.n_samples, 2 * figures, disk_bytes=1e6 * (figures + len(plan.scans)))
    return replace(cost, memory_bytes=cost.memory_bytes + cost.threads() * PYTHON_BYTES / 2)
