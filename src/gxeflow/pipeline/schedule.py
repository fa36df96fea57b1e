"""The jobs that a plan comes to once its blocks are known, and which of them each one needs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from gxeflow.analyses.kinship import FEWEST_SURVEYED
from gxeflow.arrays import length
from gxeflow.errors import GxeflowError
from gxeflow.genotypes.blocks import (
    CONTIGS,
    Block,
    Split,
    block_size_of,
    contig_block_size,
    count_blocks,
    small_contigs,
)
from gxeflow.genotypes.linkage import LD_SAMPLES
from gxeflow.pipeline.beyond_the_scan import ScoreJobs, SetJobs
from gxeflow.pipeline.block_files import BlockList, read_block_list
from gxeflow.pipeline.keys import Keyed, digest
from gxeflow.pipeline.pieces import Pieces, Subject
from gxeflow.pipeline.plan import Plan, widest_encoding
from gxeflow.pipeline.regression_jobs import RegressionJobs
from gxeflow.pipeline.scan_jobs import ScanJobs
from gxeflow.pipeline.summed_fits import stored_stretches
from gxeflow.pipeline.task import KINDS, Task
from gxeflow.pipeline.tasks import (
    Ancestry,
    Blocks,
    Convert,
    CutBlocks,
    DesignModel,
    DesignTraits,
    Genes,
    GenomeFit,
    Kinship,
    Look,
    Part,
    Report,
    ScanNull,
    SharedAncestry,
    Solve,
    Survey,
)

CHECKPOINTS = (Look, Kinship, CutBlocks, Ancestry, SharedAncestry)  # their results decide which other jobs there are


class Schedule:
    """Unless they are given, the blocks are those that `cut_blocks` wrote, and are read when first needed."""

    def __init__(self, plan: Plan, listed: BlockList | None = None) -> None:
        self.plan, self.pieces = plan, Pieces(plan.paths)
        self._lists = dict.fromkeys(plan.blockings, listed) if listed else {}
        self._parts: dict[Split | None, Blocks] = {}

    @classmethod
    def at_most(cls, plan: Plan) -> "Schedule":
        """Suppose blocks as many and as large as QC could leave: removing variants can merge blocks."""
        limit, low_ld = block_size_of(plan.config), plan.config["block_borders"] == "low_ld"

        def blocks_of(blocking: CutBlocks) -> dict[str, Block]:
            sources, sizes = blocking.genotypes.files if blocking in plan.blockings else (), Counter[str]()
            for source in sources:
                is_listed = plan.listed_chromosomes and not source.in_place
                sizes.update(source.chromosomes or ({} if is_listed else {source.name: source.n_variants}))
            if any(not (source.chromosomes or source.in_place) for source in sources):
                sizes.update(plan.listed_chromosomes)
            limits, names = dict.fromkeys(sizes, limit), [source.name for source in sources]
            if small := small_contigs({name: size for name, size in sizes.items() if name not in plan.sources}):
                sizes[CONTIGS] = sum(map(sizes.pop, small))
                limits[CONTIGS] = contig_block_size(limit, min(plan.n_samples, LD_SAMPLES))
            return {
                digest(blocking, name, start): Block(name, min(size, limits[name]), names, widest_encoding(sources))
                for name, size in sizes.items()
                for start in range(count_blocks(size, limits[name], low_ld=low_ld))
            }

        found = cls(plan, BlockList(blocks_of(plan.blocking), blocks_of(plan.scan_blocking)))
        found._lists |= {own: BlockList({}, blocks_of(own)) for own in plan.blockings_beyond.values()}
        return found

    @cached_property
    def views(self) -> dict[str | None, "Schedule"]:
        """What each stratum has, and under None what everyone has. These are for the results, and make no jobs."""
        found, used = (
            {},
            {one.stratum for one in (*self.plan.scans, *self.plan.beyond)}
            | {one.stratum for one in self.plan.batches.values()},
        )
        for name in (None, *(name for name in self.plan.strata if name in used)):
            found[name] = view = Schedule(self.plan.within(name))
            view.pieces, view._lists, view._parts = self.pieces, self._lists, self._parts
        return found

    # Blocks

    def _is_cut(self, blocking: CutBlocks) -> bool:
        return blocking in self._lists or self.plan.paths.has(blocking)

    @property
    def has_blocks(self) -> bool:
        return all(map(self._is_cut, self.plan.blockings))

    @property
    def is_settled(self) -> bool:
        """Whether every job is known."""
        return self.has_blocks and not self.plan.is_provisional

    def _list(self, blocking: CutBlocks) -> BlockList:
        if blocking in self.plan.blockings and blocking not in self._lists:
            self._lists[blocking] = read_block_list(self.plan.paths.of(blocking.blocks))
        return self._lists.get(blocking, BlockList())

    @property
    def lists(self) -> list[BlockList]:
        return list(map(self._list, self.plan.blockings))

    @cached_property
    def blocks(self) -> Blocks:
        """The blocks of the regressions, before any model cuts them smaller."""
        listed = self._list(self.plan.blocking)
        return self._blocks_of(listed, listed.blocks)

    @cached_property
    def scan_blocks(self) -> Blocks:
        return self.blocks_to_test(self.plan.scan_blocking)

    def blocks_to_test(self, blocking: CutBlocks) -> Blocks:
        listed = self._list(blocking)
        return self._blocks_of(listed, listed.scan_blocks)

    def _blocks_of(self, listed: BlockList, own: dict[str, Block]) -> Blocks:
        parts = (Part(one, key, 0, tuple(map(self.plan.sources.__getitem__, one.stores))) for key, one in own.items())
        return Blocks(tuple(parts), tuple(listed.labels.get(key, "") for key in own), listed.autosomes)

    def parts(self, model: str) -> Blocks:
        """Give the blocks that a model is fitted in."""
        if (split := self.plan.models[model].split) not in self._parts:
            parts = [
                replace(whole, block=replace(whole.block, n_variants=length(run)), start=run.start)
                for whole in self.blocks.parts
                for run in (split.parts(whole.block.n_variants) if split else [whole.places])
            ]
            self._parts[split] = Blocks(tuple(parts))
        return self._parts[split]

    @property
    def ancestry(self) -> Ancestry | SharedAncestry | None:
        """The job that finds any components, once its blocks are known."""
        plan = self.plan
        if plan.finds_structure:
            return plan.shared_ancestry
        if not (plan.components and self._is_cut(plan.blocking)):
            return None
        options = plan.settings("ancestry", without=["smallest_cluster"])
        return Ancestry(self.blocks.unlabelled, plan.qc_set, plan.unrelated_set, options)

    @cached_property
    def survey(self) -> Survey | None:
        plan, config = self.plan, self.plan.config
        if not (
            plan.survey_set and {"robust", "scan"} <= set(config["analyses"]) and plan.n_scanned >= FEWEST_SURVEYED
        ):
            return None
        return Survey(self.scan_blocks.unlabelled, plan.survey_set, config["qc"]["maf"])

    # The analyses

    @cached_property
    def scans(self) -> ScanJobs:
        return ScanJobs(self)

    @cached_property
    def regressions(self) -> RegressionJobs:
        return RegressionJobs(self)

    @cached_property
    def scores(self) -> ScoreJobs:
        return ScoreJobs(self)

    @cached_property
    def sets(self) -> SetJobs:
        return SetJobs(self)

    # Which job needs which

    @cached_property
    def _makers(self) -> dict[Subject, list[Task]]:
        """The jobs that make each subject's pieces, except for the staged route's solves."""
        found: dict[Subject, list[Task]] = {}
        for fused in self.regressions.fused:
            for fitting in fused.fittings:
                found.setdefault(fitting, []).append(fused)
        return found | self.scans.makers | self.scores.makers | self.sets.makers

    def _making(self, fit: GenomeFit) -> Iterable[Task]:
        if (
            fit.fitting in self._makers
            or fit not in self.regressions.feasible_fits
            or stored_stretches(self.pieces, fit)
        ):
            return self._makers.get(fit.fitting, ())  # or an earlier, fused run has made it
        return (Solve(fit.fitting, part, self.plan.hardware) for part in fit.blocks.parts)

    def _cutting(self, part: Part) -> CutBlocks:
        """The regressions' blocks come first, as ancestry may need them before the others are cut."""
        if part.whole in self._list(self.plan.blocking).blocks:
            return self.plan.blocking
        beyond = (own for own in self.plan.blockings_beyond.values() if part.whole in self._list(own).scan_blocks)
        return next(beyond, self.plan.scan_blocking)

    def jobs_for(self, needs: Iterable[Keyed | None]) -> list[Task]:
        """Find the jobs that make what a task needs."""
        found: list[Task] = []
        for need in dict.fromkeys(needs):
            match need:
                case Task():
                    found.append(need)
                case Part():
                    found += [self._cutting(need), *(file.convert for file in need.files)]
                case Blocks():
                    found += map(self._cutting, need.parts[:1])
                case GenomeFit():
                    found += self._making(need)
                case Subject():
                    found += self._makers[need]
        return list(dict.fromkeys(found))

    def summarized(self) -> Iterator[Keyed | None]:
        """Name what the summary needs, as far as that is known yet."""
        plan = self.plan
        yield from (plan.genes, plan.first_look, plan.look, plan.kinship)
        if not plan.awaits_kinship:
            yield from (*plan.blockings, None if plan.awaits_look else self.ancestry)
        # These wait only for what is known to change the samples or the covariates. Most looks find nothing.
        if not (plan.awaits_kinship or plan.awaits_ancestry):
            yield from (model.design for model in plan.models.values())
            yield from (*(batch.prepared for batch in plan.batches.values()), *self.scans.null_jobs)
        if self.is_settled:
            yield from (self.survey, *self.regressions.feasible_fits, *self.scans.tables, *self.scans.comparisons)
            yield from (*self.scores.makers, *self.sets.makers, self.sets.listing)

    def checkpoints_before(self, kind: type[Task]) -> Iterator[Task | None]:
        """Name, in turn, the jobs that must have run before those of a kind are known."""
        plan, is_early = self.plan, kind in (CutBlocks, DesignModel, DesignTraits, ScanNull)
        if kind in (Convert, Genes) or (kind is Look and plan.awaits_look):
            return
        if plan.awaits_look and not is_early:
            yield plan.look
        if kind is Kinship:
            return
        yield plan.kinship
        if plan.components and not plan.finds_structure and kind is not CutBlocks:
            yield plan.blocking
        if kind not in (CutBlocks, Ancestry, SharedAncestry) and not plan.awaits_look:
            yield self.ancestry
        # A look that nothing awaits would otherwise take a core that the scan is about to need.
        if not is_early and kind not in (Ancestry, SharedAncestry):
            yield from plan.blockings

    def upstream(self, needs: Iterable[Keyed | None]) -> Iterator[Task]:
        """Yield the jobs that make what is needed, then the jobs that those need, and so on."""
        jobs = self.jobs_for(needs)
        seen = set(jobs)
        for job in jobs:
            yield job
            jobs += (new := [needed for needed in self.jobs_for(job.needs()) if needed not in seen])
            seen.update(new)

    def jobs(self) -> list[Task]:
        """List every job that is known, in an order that they could run in."""
        order = list(KINDS)
        return sorted(self.upstream([Report(self)]), key=lambda job: order.index(job.rule))

    def find(self, rule: str, key: str) -> Task:
        for job in self.upstream([Report(self)]):
            if job.rule == rule and job.key == key:
                return job
        raise GxeflowError(
            f"the study has no such job of `{rule}`, so gxeflow or its files in {self.plan.paths.work} have changed "
            "since the run began; start the run again"
        )
