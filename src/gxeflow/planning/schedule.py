"""The regressions that a plan comes to, once its blocks are known."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gxeflow.linalg.memory import Problem, gpus_needed
from gxeflow.linalg.spans import spans
from gxeflow.model.blocks import count_blocks
from gxeflow.planning.keys import key_of
from gxeflow.planning.plan import Block, BlockList, Plan
from gxeflow.planning.records import read_record


class FitKey(NamedTuple):
    model: str
    block: str
    batch: str


@dataclass(frozen=True)
class Tour:
    """The work of one `gram_on: gpu` job: in each block, each model of one sample set with all its batches."""

    blocks: list[str]
    batches_by_model: dict[str, list[str]]


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    blocks: dict[str, Block]
    scan_blocks: dict[str, Block]

    @classmethod
    def after_qc(cls, plan: Plan) -> "Schedule":
        listed = read_record(plan.paths.block_list(plan.cut), BlockList)
        return cls(plan, listed.blocks, listed.scan_blocks)

    @classmethod
    def at_most(cls, plan: Plan) -> "Schedule":
        """Blocks as many and as large as QC could leave: removing variants can merge blocks into larger ones."""
        sizes = Counter(plan.listed_chromosomes)
        for store, source in plan.sources.items():
            sizes.update(source.chromosomes or ({} if plan.listed_chromosomes else {store: source.n_variants}))
        value_bytes = 0 if all(source.hard_calls for source in plan.sources.values()) else 8
        limit = plan.config["block_size"]
        blocks = {
            key_of(chromosome, start): Block(chromosome, min(size, limit), list(plan.sources), value_bytes)
            for chromosome, size in sizes.items()
            for start in range(count_blocks(size, limit, low_ld=plan.config["block_borders"] == "low_ld"))
        }
        return cls(plan, blocks, blocks)

    def block(self, key: str) -> Block:
        return self.blocks.get(key) or self.scan_blocks[key]

    @cached_property
    def too_wide(self) -> dict[str, str]:
        """The batches that have no more samples than some block has columns, each with the reason."""
        widest = max(block.n_variants for block in self.blocks.values())
        reasons = {}
        for key, batch in self.plan.batches.items():
            model = max((self.plan.models[name] for name in batch.models), key=lambda model: model.n_columns(widest))
            if model.n_columns(widest) + 2 > batch.n_samples:
                workable = (batch.n_samples - 2 - model.fixed_columns) // model.columns_per_variant
                remedy = (
                    f"set `block_size: {max(1, workable // 2)}`; it may be {workable} at most"
                    if workable > 0
                    else "use fewer covariates"
                )
                reasons[key] = (
                    f"key `block_size`: a block of {widest:,} variants gives {batch.analysis} "
                    f"{model.n_columns(widest):,} columns, too many for {batch.n_samples:,} samples; {remedy}"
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
    def tours(self) -> dict[str, Tour]:
        by_sample_set: dict[tuple[str, str], dict[str, list[str]]] = {}
        for key in self.batches:
            batch = self.plan.batches[key]
            for model in batch.models:
                by_sample_set.setdefault((batch.sample_set, batch.group), {}).setdefault(model, []).append(key)
        blocks = list(self.blocks)
        runs = [blocks[run] for run in spans(len(blocks), self.plan.config["blocks_per_job"])]
        return {key_of(run, models): Tour(run, models) for models in by_sample_set.values() for run in runs}

    @cached_property
    def chunks(self) -> dict[str, list[str]]:
        """The blocks of each scan job: as many in a row as make up to `scan.chunk_size` variants."""
        options, runs, room = self.plan.config["scan"], list[list[str]](), 0
        for key, block in self.scan_blocks.items():
            if not runs or block.n_variants > room:
                runs.append([])
                room = options["chunk_size"]
            runs[-1].append(key)
            room -= block.n_variants
        qc = self.plan.config["qc"]
        settings = (options["errors"], options["min_cell_count"], qc["maf"], qc["missing"])
        return {key_of(run, settings): run for run in runs}

    def problem(self, model_key: str, block_key: str, batches: list[str]) -> Problem:
        model, block = self.plan.models[model_key], self.blocks[block_key]
        # Hard calls take two bits, and three more for their ranks. Other values may need their ranks stored.
        entry_bytes = block.value_bytes + 8 * model.sorts_values if block.value_bytes else 0.7
        n_traits = sum(len(self.plan.batches[batch].traits) for batch in batches)
        data_bytes = int(entry_bytes * model.n_samples * block.n_variants)
        return Problem(
            model.n_samples, model.n_columns(block.n_variants), n_traits * model.targets_per_trait, data_bytes
        )

    def tour_problems(self, tour_key: str) -> list[Problem]:
        tour = self.tours[tour_key]
        return [
            self.problem(model, block, batches)
            for block in tour.blocks
            for model, batches in tour.batches_by_model.items()
        ]

    def gpus(self, problems: list[Problem]) -> int:
        hardware = self.plan.hardware
        if not hardware.card_bytes:
            return 0
        return max(gpus_needed(problem, hardware.card_bytes, hardware.most_gpus) for problem in set(problems))
