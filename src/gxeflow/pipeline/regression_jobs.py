"""The fits of the analyses by blocks, and whether their jobs take the staged route or the fused one."""

import math
from collections import Counter
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.arrays import spans
from gxeflow.genotypes.blocks import CONTIGS, block_size_of
from gxeflow.linalg.memory import GB
from gxeflow.pipeline.tasks import AbSolve, Annotate, Balance, Blocks, Fitting, GenomeFit, Part, Probes

if TYPE_CHECKING:
    from gxeflow.pipeline.schedule import Schedule

# `gram_on: auto` stages an analysis while it stores no more than this. Where it keeps values for each sample, most
# of its work comes after A, so a stored A saves little; and blocks of its own choosing can be very many.
MODEST_BYTES, MODEST_BYTES_WITH_SAMPLES, MODEST_JOBS = 50 * GB, 1 * GB, 300
USUAL_BLOCKS_PER_JOB = 16
VARIANTS_FOR_A_CPU_JOB = 100_000


class RegressionJobs:
    def __init__(self, schedule: "Schedule") -> None:
        self._schedule, self._plan = schedule, schedule.plan

    @cached_property
    def fits(self) -> dict[str, list[GenomeFit]]:
        """For each batch, the fits of its models."""
        plan, found = self._plan, dict[str, list[GenomeFit]]()
        annotate = Annotate(plan.files.get("annotations", ()), self._schedule.blocks)
        for key, batch in plan.batches.items():
            for model in batch.models:
                design = plan.models[model].design
                probes = Probes(design, self._schedule.blocks.unlabelled) if plan.most_probes(design) else None
                marks = annotate if BLOCK_ANALYSES[batch.analysis].is_annotated else None
                balance = None
                if probes and BLOCK_ANALYSES[batch.analysis].penalties:
                    adjusted = replace(design.predictors, exposures=(), relatives=None)
                    balance = Balance(batch.analysis, adjusted, self._schedule.parts(model))
                fitting = Fitting(design, batch.prepared, probes, marks, balance)
                found.setdefault(key, []).append(GenomeFit(fitting, self._schedule.parts(model)))
        return found

    @cached_property
    def too_wide(self) -> dict[str, str]:
        """The batches that have no more samples than some block has columns, each with the reason."""
        reasons = {}
        for key, batch in self._plan.batches.items():
            widest = max(part.block.n_variants for part in self._schedule.parts(batch.models[0]).parts)
            if BLOCK_ANALYSES[batch.analysis].is_penalised:
                widest = 1  # only its fixed columns can be too many
            sizes = (self._plan.models[name].design.size for name in batch.models)
            size = max(sizes, key=lambda size: size.n_columns(widest))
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
    def feasible_fits(self) -> list[GenomeFit]:
        return list(dict.fromkeys(fit for key, own in self.fits.items() if key not in self.too_wide for fit in own))

    @cached_property
    def staging(self) -> dict[str, tuple[float, int]]:
        """For each analysis by blocks, about the bytes and the jobs that the staged route would take, before QC."""
        plan, found = self._plan, dict[str, tuple[float, int]]()
        for key, model in plan.models.items():
            size, design = min(block_size_of(plan.config), plan.n_variants), model.design
            size = model.split.size if model.split and size > model.split.whole_up_to else size
            batches, blocks = [one for one in plan.batches.values() if key in one.models], plan.n_variants / size
            by_sample = plan.effort(design.analysis).keeps_samples * sum(one.prepared.n_targets for one in batches)
            stored = blocks * (4 * design.size.n_columns(size) ** 2 + 8 * design.size.n_samples * by_sample)
            before = found.get(design.analysis, (0, 0))
            found[design.analysis] = before[0] + stored, before[1] + math.ceil(blocks) * (1 + 2 * len(batches))
        return found

    def is_fused(self, analysis: str) -> bool:
        analysis = BLOCK_ANALYSES[analysis].models_of or analysis
        config, (stored, jobs) = self._plan.config, self.staging[analysis]
        if config["gram_on"] != "auto":
            return config["gram_on"] == "gpu"
        if self._schedule.has_blocks and any(part.block.chromosome == CONTIGS for part in self._schedule.blocks.parts):
            return True  # such blocks may be too small to be worth jobs of their own
        if self._plan.effort(analysis).keeps_samples or BLOCK_ANALYSES[analysis].table:
            is_large = stored > MODEST_BYTES_WITH_SAMPLES or (jobs > MODEST_JOBS and not config["block_size"])
            return is_large or self._would_repeat_leverages(analysis)
        return stored > MODEST_BYTES

    def _would_repeat_leverages(self, analysis: str) -> bool:
        """Say whether a model has traits for several staged solves, each of which would do most of the work of all."""
        models = Counter(key for one in self._plan.batches.values() if one.analysis == analysis for key in one.models)
        return not self._plan.config["traits_per_job"] and max(models.values(), default=0) > 1

    @cached_property
    def fused(self) -> list[AbSolve]:
        """The jobs of the fused route. Each takes some of the study's blocks, with all their parts."""
        alike: dict[tuple[str, Blocks, bool], list[Fitting]] = {}
        for fit in self.feasible_fits:
            if self.is_fused((model := fit.fitting.model).analysis):
                is_summed = self._plan.models[model.key].split is not None
                alike.setdefault((model.predictors.samples, fit.blocks, is_summed), []).append(fit.fitting)
        jobs = []
        for (_, blocks, is_summed), fittings in alike.items():
            start, n_parts = 0, Counter(part.whole for part in blocks.parts)
            for wholes in self._blocks_of_jobs(len(alike), by_chromosome=is_summed):
                span = start, (start := start + sum(n_parts[part.whole] for part in wholes))
                own = (blocks, *span) if is_summed else (Blocks(blocks.parts[slice(*span)]), 0, span[1] - span[0])
                jobs.append(AbSolve(tuple(fittings), *own, summed=is_summed))
        return jobs

    def _blocks_of_jobs(self, n_alike: int, *, by_chromosome: bool) -> list[list[Part]]:
        """Share out the blocks. With `by_chromosome`, a job has whole chromosomes, or else a piece of only one."""
        parts, hardware, most = self._schedule.blocks.parts, self._plan.hardware, self._plan.config["blocks_per_job"]
        if not most and hardware.local_cards:  # each takes its whole share, and so starts only once
            most = -(-len(parts) * n_alike // hardware.local_cards)
        elif not most:
            for_cpu = max(1, VARIANTS_FOR_A_CPU_JOB // max(part.block.n_variants for part in parts))
            most = USUAL_BLOCKS_PER_JOB if hardware.on_gpu else min(USUAL_BLOCKS_PER_JOB, for_cpu)
        groups = groupby(parts, key=lambda part: by_chromosome and part.chromosome)
        jobs, room = list[list[Part]](), 0
        for own in (list(group) for _, group in groups):
            if len(own) <= room:
                jobs[-1] += own
                room -= len(own)
            else:
                jobs += [own[run] for run in spans(len(own), most)]
                room = max(0, most - len(own))
        return jobs
