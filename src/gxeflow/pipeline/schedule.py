"""The regressions and scans that a plan comes to, once its blocks are known."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.arrays import filled_in_turn, length, round_up, spans
from gxeflow.files.records import Fields, read_record, renamed, stored_as
from gxeflow.genotypes.blocks import (
    CONTIGS,
    Block,
    Split,
    block_size_of,
    contig_block_size,
    count_blocks,
    even_runs,
    small_contigs,
)
from gxeflow.genotypes.linkage import LD_SAMPLES
from gxeflow.genotypes.variants import HUMAN
from gxeflow.linalg.memory import GB, SUMMED_BYTES_PER_VALUE, SUMMED_HOST_BYTES, SUMMED_SHARE, Problem, gpus_needed
from gxeflow.pipeline.paths import key_of
from gxeflow.pipeline.plan import Plan, widest_encoding
from gxeflow.pipeline.rules import CUT_BLOCKS

# `gram_on: auto` stages an analysis while it stores no more than this. Where it keeps values for each sample, most
# of its work comes after A, so a stored A saves little; and blocks of its own choosing can be very many.
MODEST_BYTES, MODEST_BYTES_WITH_SAMPLES, MODEST_JOBS = 50 * GB, 1 * GB, 300
USUAL_BLOCKS_PER_JOB = 16
VARIANTS_FOR_A_CPU_JOB = 100_000
USUAL_CHUNK_SIZE = 250_000
MOST_VARIANTS_FOR_A_CARD = 2_500_000  # a job holds the places of all its variants


class FitKey(NamedTuple):
    model: str
    block: str
    batch: str


def _blocks_of_version_1(listed: Fields) -> Fields:
    return listed | {
        name: {key: renamed(block, value_bytes="encoding") for key, block in listed[name].items()}
        for name in ("blocks", "scan_blocks")
    }


@stored_as("BlockList", from_version_1=_blocks_of_version_1)
@dataclass(frozen=True)
class BlockList:
    """What is kept of a `genotypes.qc.Blocking` for planning, with each block under its key."""

    blocks: dict[str, Block]
    scan_blocks: dict[str, Block]
    notes: list[str] = field(default_factory=list)
    border_warning: str | None = None
    warnings: list[str] = field(default_factory=list)
    autosomes: int = HUMAN


class Part(NamedTuple):
    """A block that is fitted or scanned: the variants at `places` of the listed block `whole`."""

    block: Block
    whole: str
    places: slice


@dataclass(frozen=True)
class FusedWork:
    """That of one `ab_solve` job: in each block, each model of one sample set with all its batches.

    If it has a `stretch`, the places of its blocks among the models' parts, its fits are stored added up.
    """

    blocks: list[str]
    batches_by_model: dict[str, list[str]]
    stretch: range | None = None


class Schedule:
    """Unless they are given, the blocks are those that `cut_blocks` wrote, and are read when first needed."""

    def __init__(self, plan: Plan, listed: BlockList | None = None) -> None:
        self.plan, self._listed = plan, listed
        self._parts: dict[Split | None, dict[str, Part]] = {}

    @classmethod
    def at_most(cls, plan: Plan) -> "Schedule":
        """Blocks as many and as large as QC could leave: removing variants can merge blocks into larger ones."""
        limit, low_ld = block_size_of(plan.config), plan.config["block_borders"] == "low_ld"

        def blocks_of(blocking: str) -> dict[str, Block]:
            sources, sizes = plan.blockings.get(blocking, {}), Counter[str]()
            for store, source in sources.items():
                is_listed = plan.listed_chromosomes and not source.in_place
                sizes.update(source.chromosomes or ({} if is_listed else {store: source.n_variants}))
            if any(not (source.chromosomes or source.in_place) for source in sources.values()):
                sizes.update(plan.listed_chromosomes)
            limits = dict.fromkeys(sizes, limit)
            if small := small_contigs({name: size for name, size in sizes.items() if name not in sources}):
                sizes[CONTIGS] = sum(map(sizes.pop, small))
                limits[CONTIGS] = contig_block_size(limit, min(plan.n_samples, LD_SAMPLES))
            return {
                key_of(blocking, name, start): Block(
                    name, min(size, limits[name]), list(sources), widest_encoding(sources.values())
                )
                for name, size in sizes.items()
                for start in range(count_blocks(size, limits[name], low_ld=low_ld))
            }

        return cls(plan, BlockList(blocks_of(plan.blocking), blocks_of(plan.scan_blocking)))

    @property
    def has_blocks(self) -> bool:
        return self._listed is not None or all(self.plan.path(CUT_BLOCKS(key)).exists() for key in self.plan.blockings)

    @cached_property
    def listed(self) -> BlockList:
        plan = self.plan
        if self._listed or not plan.scans_unscreened:
            return self._listed or read_record(plan.path(CUT_BLOCKS(plan.blocking)), BlockList)
        # `ancestry` does not wait for the scan's blocks.
        paths = {key: path for key in plan.blockings if (path := plan.path(CUT_BLOCKS(key))).exists()}
        main, own = (
            read_record(paths[key], BlockList) if key in paths else BlockList({}, {})
            for key in (plan.blocking, plan.scan_blocking)
        )
        remarks = main.notes + own.notes, main.border_warning, main.warnings + own.warnings
        return BlockList(main.blocks, own.scan_blocks, *remarks, (own if own.scan_blocks else main).autosomes)

    @property
    def blocks(self) -> dict[str, Block]:
        return self.listed.blocks

    def parts(self, model: str) -> dict[str, Part]:
        """The blocks that a model is fitted in, under their keys."""
        return self._split(self.plan.models[model].split)

    def _split(self, split: Split | None) -> dict[str, Part]:
        if split not in self._parts:
            parts = self._parts[split] = {}
            for whole, block in self.blocks.items():
                runs = split.parts(block.n_variants) if split else [slice(0, block.n_variants)]
                for run in runs:
                    key = key_of(whole, run.start, run.stop) if len(runs) > 1 else whole
                    parts[key] = Part(replace(block, n_variants=length(run)), whole, run)
        return self._parts[split]

    @cached_property
    def all_parts(self) -> dict[str, Part]:
        """Under its key, every block that any job reads."""
        found = {key: Part(block, key, slice(None)) for key, block in (self.listed.scan_blocks | self.blocks).items()}
        for split in {model.split for model in self.plan.models.values()}:
            found |= self._split(split)
        return found

    def block(self, key: str) -> Block:
        return self.all_parts[key].block

    @cached_property
    def too_wide(self) -> dict[str, str]:
        """The batches that have no more samples than some block has columns, each with the reason."""
        reasons = {}
        for key, batch in self.plan.batches.items():
            widest = max(part.block.n_variants for part in self.parts(batch.models[0]).values())
            if BLOCK_ANALYSES[batch.analysis].is_penalised(self.plan.options(batch.analysis)):
                widest = 1  # only its fixed columns can be too many
            size = max((self.plan.models[name].size for name in batch.models), key=lambda size: size.n_columns(widest))
            if size.n_columns(widest) + 2 > batch.n_samples:
                workable = (batch.n_samples - 2 - size.fixed_columns) // size.columns_per_variant
                remedy = (
                    f"set `block_size: {max(1, workable // 2)}`; it may be {workable} at most"
                    if workable > 0
                    else "use fewer covariates"
                )
                reasons[key] = (
                    f"key `block_size`: a block of {widest:,} variants gives {batch.analysis} "
                    f"{size.n_columns(widest):,} columns, too many for {batch.n_samples:,} samples; {remedy}"
                )
        return reasons

    @cached_property
    def batches(self) -> list[str]:
        return [key for key in self.plan.batches if key not in self.too_wide]

    def fits(self, batches: Iterable[str] | None = None) -> Iterator[FitKey]:
        for batch in self.batches if batches is None else batches:
            for model in self.plan.batches[batch].models:
                yield from (FitKey(model, block, batch) for block in self.parts(model))

    @cached_property
    def staging(self) -> dict[str, tuple[float, int]]:
        """For each analysis by blocks, about the bytes and the jobs that the staged route would take, before QC."""
        plan, found = self.plan, dict[str, tuple[float, int]]()
        for key, model in plan.models.items():
            size = min(block_size_of(plan.config), plan.n_variants)
            size = model.split.size if model.split and size > model.split.whole_up_to else size
            batches, blocks = [one for one in plan.batches.values() if key in one.models], plan.n_variants / size
            by_sample = plan.effort(model.analysis).keeps_samples * sum(one.n_targets for one in batches)
            stored = blocks * (4 * model.size.n_columns(size) ** 2 + 8 * model.size.n_samples * by_sample)
            before = found.get(model.analysis, (0, 0))
            found[model.analysis] = before[0] + stored, before[1] + math.ceil(blocks) * (1 + 2 * len(batches))
        return found

    @cached_property
    def has_contigs(self) -> bool:
        """Their blocks may be too small to be worth jobs of their own."""
        return self.has_blocks and any(block.chromosome == CONTIGS for block in self.blocks.values())

    def is_fused(self, analysis: str) -> bool:
        analysis = BLOCK_ANALYSES[analysis].models_of or analysis
        config, (stored, jobs) = self.plan.config, self.staging[analysis]
        if config["gram_on"] != "auto":
            return config["gram_on"] == "gpu"
        if self.has_contigs:
            return True
        if self.plan.effort(analysis).keeps_samples or BLOCK_ANALYSES[analysis].table:
            return stored > MODEST_BYTES_WITH_SAMPLES or (jobs > MODEST_JOBS and not config["block_size"])
        return stored > MODEST_BYTES

    @cached_property
    def staged_batches(self) -> list[str]:
        return [key for key in self.batches if not self.is_fused(self.plan.batches[key].analysis)]

    @cached_property
    def fused(self) -> dict[str, FusedWork]:
        """A job takes some of the listed blocks, with all their parts."""
        alike: dict[tuple[str, str, Split | None, bool], dict[str, list[str]]] = {}
        for key in self.batches:
            batch = self.plan.batches[key]
            for model in batch.models if self.is_fused(batch.analysis) else ():
                split = self.plan.models[model].split
                is_summed = split is not None
                if len(self._split(split)) == len(self.blocks):  # it cuts nothing, so it can share the others' jobs
                    split = None
                together = alike.setdefault((batch.sample_set, batch.cluster, split, is_summed), {})
                together.setdefault(model, []).append(key)
        work = {}
        for (_, _, split, is_summed), models in alike.items():
            start = 0
            for own in map(set, self._blocks_of_jobs(len(alike), by_chromosome=is_summed)):
                blocks = [key for key, part in self._split(split).items() if part.whole in own]
                stretch = range(start, start := start + len(blocks))
                key = key_of(blocks, models, *[self.plan.blocking] * is_summed)  # as the sums' files are named
                work[key] = FusedWork(blocks, models, stretch if is_summed else None)
        return work

    def _blocks_of_jobs(self, n_alike: int, *, by_chromosome: bool) -> list[list[str]]:
        """With `by_chromosome`, a job has whole chromosomes, or else a piece of only one."""
        keys, hardware, most = list(self.blocks), self.plan.hardware, self.plan.config["blocks_per_job"]
        if not most and hardware.local_cards:  # each takes its whole share, and so starts only once
            most = -(-len(keys) * n_alike // hardware.local_cards)
        elif not most:
            for_cpu = max(1, VARIANTS_FOR_A_CPU_JOB // max(block.n_variants for block in self.blocks.values()))
            most = USUAL_BLOCKS_PER_JOB if hardware.on_gpu else min(USUAL_BLOCKS_PER_JOB, for_cpu)
        groups = groupby(keys, key=lambda key: by_chromosome and self.chromosome_of(key))
        jobs, room = list[list[str]](), 0
        for own in (list(group) for _, group in groups):
            if len(own) <= room:
                jobs[-1] += own
                room -= len(own)
            else:
                jobs += [own[run] for run in spans(len(own), most)]
                room = max(0, most - len(own))
        return jobs

    def chromosome_of(self, key: str) -> str:
        """That of a block. A file that names none counts as one."""
        block = self.block(key)
        return block.chromosome or str(self.plan.sources[block.stores[0]].path)

    @cached_property
    def chunks(self) -> dict[str, list[str]]:
        """The blocks of each scan job. A card of this machine takes its whole share, and so prepares only once."""
        blocks, cards = self.listed.scan_blocks, self.plan.hardware.local_cards
        if (size := self.plan.config["scan"]["chunk_size"]) or not (cards and blocks):
            runs = self.scan_runs(blocks, size or USUAL_CHUNK_SIZE)
        else:
            n_variants = sum(block.n_variants for block in blocks.values())
            n_jobs = round_up(math.ceil(n_variants / MOST_VARIANTS_FOR_A_CARD), cards)
            runs = [list(blocks)[run[0] : run[-1] + 1] for run in even_runs(len(blocks), -(-len(blocks) // n_jobs))]
        return {self.scan_key(run): run for run in runs}

    def scan_runs(self, keys: Iterable[str], size: int) -> list[list[str]]:
        """As many blocks in a row as make up to `size` variants."""
        return filled_in_turn({key: self.listed.scan_blocks[key].n_variants for key in keys}, size)

    def scan_key(self, blocks: list[str]) -> str:
        """Of the blocks, and of the settings that every scan of them depends on."""
        options, qc = self.plan.config["scan"], self.plan.config["qc"]
        return key_of(
            blocks, (options["errors"], options["min_cell_count"], qc["maf"], qc["missing"]), *self.plan.scan_qc
        )

    def problem(self, model_key: str, block_key: str, batches: list[str]) -> Problem:
        n_targets = sum(self.plan.batches[batch].n_targets for batch in batches)
        return self.plan.models[model_key].size.problem(self.block(block_key), n_targets)

    def passes(self, batches: Iterable[str], card_bytes: int) -> list[list[str]]:
        """The batches of one model, in as few groups as can have their sums by sample on the device."""
        room = min(SUMMED_HOST_BYTES, SUMMED_SHARE * card_bytes or math.inf)
        own = {key: self.plan.batches[key] for key in batches}
        sizes = {key: SUMMED_BYTES_PER_VALUE * batch.n_samples * batch.n_targets for key, batch in own.items()}
        return filled_in_turn(
            sizes, room / max([1, *(self.plan.effort(one.analysis).keeps_samples for one in own.values())])
        )

    def fused_problems(self, key: str) -> list[Problem]:
        work, card_bytes = self.fused[key], self.plan.hardware.card_bytes
        return [
            self.problem(model, block, together)
            for model, batches in work.batches_by_model.items()
            for together in (self.passes(batches, card_bytes) if work.stretch else [batches])
            for block in work.blocks
        ]

    def gpus(self, problems: list[Problem]) -> int:
        hardware = self.plan.hardware
        if not hardware.on_gpu:
            return 0
        return max(gpus_needed(problem, hardware.card_bytes, hardware.most_gpus) for problem in set(problems))
