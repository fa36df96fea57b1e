"""The jobs that a plan comes to once its blocks are known, and which of them each one needs."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from gxeflow.analyses.kinship import FEWEST_SURVEYED
from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES
from gxeflow.analyses.scan.families import FAMILIES
from gxeflow.analyses.scan.tests import chosen
from gxeflow.arrays import filled_in_turn, length, round_up
from gxeflow.errors import GxeflowError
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
from gxeflow.pipeline.beyond_the_scan import ScoreJobs, SetJobs
from gxeflow.pipeline.block_files import BlockList, read_block_list
from gxeflow.pipeline.keys import Keyed, Settings, digest
from gxeflow.pipeline.pieces import Pieces, Subject
from gxeflow.pipeline.plan import READ_BY_CUTTING, SCAN_RUN_KEYS, Plan, PlannedScan, widest_encoding
from gxeflow.pipeline.regression_jobs import RegressionJobs
from gxeflow.pipeline.summed_fits import stored_stretches
from gxeflow.pipeline.task import KINDS, Task
from gxeflow.pipeline.tasks import (
    Ancestry,
    Blocks,
    CompareStrata,
    Condition,
    Convert,
    CutBlocks,
    DesignModel,
    DesignTraits,
    FindMales,
    Genes,
    GenomeFit,
    Kinship,
    Look,
    NullModel,
    Part,
    Predict,
    Prediction,
    Report,
    Scan,
    ScanNull,
    ScanTable,
    ScanTests,
    SharedAncestry,
    Solve,
    Survey,
)

USUAL_LEAD_P = 5e-8  # a stricter one repeats no test
USUAL_CHUNK_SIZE = 250_000
MOST_VARIANTS_FOR_A_CARD = 2_500_000  # a job holds the places of all its variants
TRAITS_IN_A_SCAN, TRAITS_FOR_A_CARD = 32, 256  # fewer would leave a card waiting for the genotypes

CHECKPOINTS = (Look, Kinship, CutBlocks, Ancestry, SharedAncestry)  # their results decide which other jobs there are

# The keys of `scan` and `qc` that the tests of a block do not read. Any other repeats them when it changes.
READ_BY_TABLES = ("lead_p", "clump_kb", "clump_r2", "genome_assembly")
READ_BY_PLANNER = ("genotypes", "condition", "predictions", "adjust_exposures", "x_males", "tests")
READ_BY_FAMILIES = tuple(key for family in FAMILIES.values() for key in family.own_keys)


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

    # Scans

    @cached_property
    def nulls(self) -> list[NullModel]:
        """The null model of each of the plan's scans."""
        return [self.null_of(scan, self.plan.condition) for scan in self.plan.scans]

    def null_of(self, scan: PlannedScan, condition: Condition | None = None) -> NullModel:
        family = vars(FAMILIES[scan.family].of(self.plan.config["scan"]))
        return NullModel(scan.predictors, self._of_models, condition, scan.trait, scan.family, family, scan.further)

    @cached_property
    def _of_models(self) -> Settings:
        return self.plan.settings(
            "scan", without=(*READ_BY_TABLES, *READ_BY_PLANNER, *READ_BY_FAMILIES, *SCAN_RUN_KEYS)
        )

    @cached_property
    def tables(self) -> list[ScanTable]:
        plan, found = self.plan, []
        qc, options = plan.settings("qc", without=READ_BY_CUTTING), plan.settings("scan", without=SCAN_RUN_KEYS)
        exact_below = max(USUAL_LEAD_P, options.values["lead_p"]) if plan.n_samples >= COARSE_FROM_SAMPLES else 1
        further = tuple(test.asked_as for test in chosen(options.values["tests"]) if test.asked_as and test.estimate)
        for scan, null in zip(plan.scans, self.nulls, strict=True):
            halved = self.males if options.values["x_males"] == 1 else None
            tests = ScanTests(
                null,
                self._prediction(scan),
                qc,
                plan.qc_set,
                scan.n_weights,
                halved,
                exact_below,
                scan.stratum,
                further,
            )
            of_scan = self.scan_blocks, options, plan.scans_unscreened, self.males
            found.append(ScanTable(tests, scan.exposure, scan.stem, *of_scan))
        return found

    @cached_property
    def comparisons(self) -> list[CompareStrata]:
        plan, found = self.plan, []
        for one in plan.comparisons:
            strata = [plan.strata[str(plan.scans[at].stratum)] for at in (one.first, one.second)]
            contrasts = tuple(levels[1:]) if len(levels := plan.scans[one.first].levels) > 2 else ("",)
            tables, names = (self.tables[one.first], self.tables[one.second]), tuple(own.level for own in strata)
            found.append(CompareStrata(tables, strata[0].column, names, contrasts, one.stem))
        return found

    @cached_property
    def males(self) -> FindMales | None:
        on_x = Blocks(
            tuple(part for part in self.scan_blocks.parts if part.block.chromosome == "X" and part.block.allele_counts)
        )
        return FindMales(on_x, self.plan.sex) if on_x.parts else None

    def _prediction(self, scan: PlannedScan) -> Prediction | None:
        if not scan.predicted_by:
            return None
        (fit,) = self.regressions.fits[scan.predicted_by]
        return Prediction.of(fit, next(one for one in fit.fitting.batch.traits if one.name == scan.trait.name))

    @cached_property
    def scan_batches(self) -> list[list[int]]:
        """The scans that share a pass over the genotypes: some traits with all their exposures, by their places."""
        traits, hardware = self.plan.config["traits"], self.plan.hardware
        size = self.plan.config["traits_per_job"] or (TRAITS_FOR_A_CARD if hardware.on_gpu else TRAITS_IN_A_SCAN)
        batches: dict[int, dict[tuple[NullModel, str | None], int]] = {}
        for number, (null, scan) in enumerate(zip(self.nulls, self.plan.scans, strict=True)):
            batches.setdefault(traits.index(null.trait.name) // size, {}).setdefault((null, scan.stratum), number)
        return [list(batch.values()) for batch in batches.values()]

    @cached_property
    def null_jobs(self) -> list[ScanNull]:
        return [ScanNull(tuple(dict.fromkeys(self.nulls[number] for number in batch))) for batch in self.scan_batches]

    @cached_property
    def chunks(self) -> list[tuple[Part, ...]]:
        """The blocks of each scan job. A card of this machine takes its whole share, and so prepares only once."""
        parts, cards = self.scan_blocks.parts, self.plan.hardware.local_cards
        sizes = {part: part.block.n_variants for part in parts}
        if (size := self.plan.config["scan"]["chunk_size"]) or not (cards and parts):
            return list(map(tuple, filled_in_turn(sizes, size or USUAL_CHUNK_SIZE)))
        n_jobs = round_up(math.ceil(sum(sizes.values()) / MOST_VARIANTS_FOR_A_CARD), cards)
        return [parts[run[0] : run[-1] + 1] for run in even_runs(len(parts), -(-len(parts) // n_jobs))]

    # The other analyses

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
        found: dict[Subject, list[Task]] = {null: [job] for job in self.null_jobs for null in job.nulls}
        for fused in self.regressions.fused:
            for fitting in fused.fittings:
                found.setdefault(fitting, []).append(fused)
        for batch in self.scan_batches:
            tests = tuple(self.tables[number].tests for number in batch)
            scans: list[Task] = [Scan(tests, chunk) for chunk in self.chunks]
            found |= dict.fromkeys(tests, scans)
        for key in {scan.predicted_by for scan in self.plan.scans if scan.predicted_by}:
            predict = Predict(self.regressions.fits[key][0], self.regressions.too_wide.get(key))
            found |= {prediction: [predict] for prediction in predict.predictions}
        return found | self.scores.makers | self.sets.makers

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
            yield from (*(batch.prepared for batch in plan.batches.values()), *self.null_jobs)
        if self.is_settled:
            yield from (self.survey, *self.regressions.feasible_fits, *self.tables, *self.comparisons)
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
        if not is_early and kind not in (Look, Ancestry, SharedAncestry):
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
