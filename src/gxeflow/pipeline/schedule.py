"""The regressions and scans that a plan comes to, once its blocks are known."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gxeflow.arrays import spans
from gxeflow.files.records import Fields, read_record, renamed, stored_as
from gxeflow.genotypes.blocks import Block, count_blocks
from gxeflow.linalg.memory import Problem, gpus_needed
from gxeflow.pipeline.paths import key_of
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import CUT_BLOCKS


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


@dataclass(frozen=True)
class FusedWork:
    """That of one `gram_on: gpu` job: in each block, each model of one sample set with all its batches."""

    blocks: list[str]
    batches_by_model: dict[str, list[str]]


class Schedule:
    """Unless they are given, the blocks are those that `cut_blocks` wrote, and are read when first needed."""

    def __init__(self, plan: Plan, listed: BlockList | None = None) -> None:
        self.plan, self._listed = plan, listed

    @classmethod
    def at_most(cls, plan: Plan) -> "Schedule":
        """Blocks as many and as large as QC could leave: removing variants can merge blocks into larger ones."""
        sizes, limit = Counter(plan.listed_chromosomes), plan.config["block_size"]
        for store, source in plan.sources.items():
            sizes.update(source.chromosomes or ({} if plan.listed_chromosomes else {store: source.n_variants}))
        blocks = {
            key_of(chromosome, start): Block(chromosome, min(size, limit), list(plan.sources), plan.widest_encoding)
            for chromosome, size in sizes.items()
            for start in range(count_blocks(size, limit, low_ld=plan.config["block_borders"] == "low_ld"))
        }
        return cls(plan, BlockList(blocks, blocks))

    @property
    def has_blocks(self) -> bool:
        return self._listed is not None or self.plan.path(CUT_BLOCKS(self.plan.blocking)).exists()

    @cached_property
    def listed(self) -> BlockList:
        return self._listed or read_record(self.plan.path(CUT_BLOCKS(self.plan.blocking)), BlockList)

    @property
    def blocks(self) -> dict[str, Block]:
        return self.listed.blocks

    def block(self, key: str) -> Block:
        return self.blocks.get(key) or self.listed.scan_blocks[key]

    @cached_property
    def too_wide(self) -> dict[str, str]:
        """The batches that have no more samples than some block has columns, each with the reason."""
        widest = max(block.n_variants for block in self.blocks.values())
        reasons = {}
        for key, batch in self.plan.batches.items():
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

    def fits(self) -> Iterator[FitKey]:
        for batch in self.batches:
            for model in self.plan.batches[batch].models:
                yield from (FitKey(model, block, batch) for block in self.blocks)

    @cached_property
    def fused(self) -> dict[str, FusedWork]:
        by_sample_set: dict[tuple[str, str], dict[str, list[str]]] = {}
        for key in self.batches:
            batch = self.plan.batches[key]
            for model in batch.models:
                by_sample_set.setdefault((batch.sample_set, batch.cluster), {}).setdefault(model, []).append(key)
        blocks = list(self.blocks)
        runs = [blocks[run] for run in spans(len(blocks), self.plan.config["blocks_per_job"])]
        return {key_of(run, models): FusedWork(run, models) for models in by_sample_set.values() for run in runs}

    @cached_property
    def chunks(self) -> dict[str, list[str]]:
        """The blocks of each scan job: as many in a row as make up to `scan.chunk_size` variants."""
        options, runs, room = self.plan.config["scan"], list[list[str]](), 0
        for key, block in self.listed.scan_blocks.items():
            if not runs or block.n_variants > room:
                runs.append([])
                room = options["chunk_size"]
            runs[-1].append(key)
            room -= block.n_variants
        qc = self.plan.config["qc"]
        settings = (options["errors"], options["min_cell_count"], qc["maf"], qc["missing"])
        return {key_of(run, settings): run for run in runs}

    def problem(self, model_key: str, block_key: str, batches: list[str]) -> Problem:
        n_targets = sum(self.plan.batches[batch].n_targets for batch in batches)
        return self.plan.models[model_key].size.problem(self.blocks[block_key], n_targets)

    def fused_problems(self, key: str) -> list[Problem]:
        work = self.fused[key]
        return [
            self.problem(model, block, batches)
            for block in work.blocks
            for model, batches in work.batches_by_model.items()
        ]

    def gpus(self, problems: list[Problem]) -> int:
        hardware = self.plan.hardware
        if not hardware.on_gpu:
            return 0
        return max(gpus_needed(problem, hardware.card_bytes, hardware.most_gpus) for problem in set(problems))
