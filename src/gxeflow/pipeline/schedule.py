"""The regressions and scans that a plan comes to, once its blocks are known."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.arrays import length, spans
from gxeflow.files.records import Fields, read_record, renamed, stored_as
from gxeflow.genotypes.blocks import Block, Split, block_size_of, count_blocks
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


class Part(NamedTuple):
    """A block that is fitted or scanned: the variants at `places` of the listed block `whole`."""

    block: Block
    whole: str
    places: slice


@dataclass(frozen=True)
class FusedWork:
    """That of one `gram_on: gpu` job: in each block, each model of one sample set with all its batches."""

    blocks: list[str]
    batches_by_model: dict[str, list[str]]


class Schedule:
    """Unless they are given, the blocks are those that `cut_blocks` wrote, and are read when first needed."""

    def __init__(self, plan: Plan, listed: BlockList | None = None) -> None:
        self.plan, self._listed = plan, listed
        self._parts: dict[Split | None, dict[str, Part]] = {}

    @classmethod
    def at_most(cls, plan: Plan) -> "Schedule":
        """Blocks as many and as large as QC could leave: removing variants can merge blocks into larger ones."""
        sizes, limit = Counter(plan.listed_chromosomes), block_size_of(plan.config)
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

    def fits(self) -> Iterator[FitKey]:
        for batch in self.batches:
            for model in self.plan.batches[batch].models:
                yield from (FitKey(model, block, batch) for block in self.parts(model))

    @cached_property
    def fused(self) -> dict[str, FusedWork]:
        """A job takes `blocks_per_job` of the listed blocks, with all their parts."""
        alike: dict[tuple[str, str, Split | None], dict[str, list[str]]] = {}
        for key in self.batches:
            batch = self.plan.batches[key]
            for model in batch.models:
                split = self.plan.models[model].split
                if len(self._split(split)) == len(self.blocks):  # it cuts nothing, so it can share the others' jobs
                    split = None
                alike.setdefault((batch.sample_set, batch.cluster, split), {}).setdefault(model, []).append(key)
        wholes, work = list(self.blocks), {}
        for (_, _, split), models in alike.items():
            for run in spans(len(wholes), self.plan.config["blocks_per_job"]):
                own = set(wholes[run])
                blocks = [key for key, part in self._split(split).items() if part.whole in own]
                work[key_of(blocks, models)] = FusedWork(blocks, models)
        return work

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
        return self.plan.models[model_key].size.problem(self.block(block_key), n_targets)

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
