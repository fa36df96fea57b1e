"""The jobs of the scans: their null models, their passes over the genotypes, and their tables."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES
from gxeflow.analyses.scan.families import FAMILIES
from gxeflow.analyses.scan.tests import chosen
from gxeflow.arrays import filled_in_turn, round_up
from gxeflow.genotypes.blocks import even_runs
from gxeflow.pipeline.keys import Settings
from gxeflow.pipeline.pieces import Subject
from gxeflow.pipeline.plan import READ_BY_CUTTING, SCAN_RUN_KEYS, PlannedScan
from gxeflow.pipeline.task import Task
from gxeflow.pipeline.tasks import (
    Blocks,
    CompareStrata,
    Condition,
    FindMales,
    NullModel,
    Part,
    Predict,
    Prediction,
    Scan,
    ScanNull,
    ScanTable,
    ScanTests,
)

if TYPE_CHECKING:
    from gxeflow.pipeline.schedule import Schedule

USUAL_LEAD_P = 5e-8  # a stricter one repeats no test
USUAL_CHUNK_SIZE = 250_000
MOST_VARIANTS_FOR_A_CARD = 2_500_000  # a job holds the places of all its variants
TRAITS_IN_A_SCAN, TRAITS_FOR_A_CARD = 32, 256  # fewer would leave a card waiting for the genotypes

# The keys of `scan` and `qc` that the tests of a block do not read. Any other repeats them when it changes.
READ_BY_TABLES = ("lead_p", "clump_kb", "clump_r2", "genome_assembly")
READ_BY_PLANNER = ("genotypes", "condition", "predictions", "adjust_exposures", "x_males", "tests")
READ_BY_FAMILIES = tuple(key for family in FAMILIES.values() for key in family.own_keys)


class ScanJobs:
    def __init__(self, schedule: "Schedule") -> None:
        self._schedule, self._plan = schedule, schedule.plan

    @cached_property
    def nulls(self) -> list[NullModel]:
        """The null model of each of the plan's scans."""
        return [self.null_of(scan, self._plan.condition) for scan in self._plan.scans]

    def null_of(self, scan: PlannedScan, condition: Condition | None = None) -> NullModel:
        family = vars(FAMILIES[scan.family].of(self._plan.config["scan"]))
        return NullModel(scan.predictors, self._of_models, condition, scan.trait, scan.family, family, scan.further)

    @cached_property
    def _of_models(self) -> Settings:
        return self._plan.settings(
            "scan", without=(*READ_BY_TABLES, *READ_BY_PLANNER, *READ_BY_FAMILIES, *SCAN_RUN_KEYS)
        )

    @cached_property
    def tables(self) -> list[ScanTable]:
        plan, found = self._plan, []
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
            of_scan = self._schedule.scan_blocks, options, plan.scans_unscreened, self.males
            found.append(ScanTable(tests, scan.exposure, scan.stem, *of_scan))
        return found

    @cached_property
    def comparisons(self) -> list[CompareStrata]:
        plan, found = self._plan, []
        for one in plan.comparisons:
            strata = [plan.strata[str(plan.scans[at].stratum)] for at in (one.first, one.second)]
            contrasts = tuple(levels[1:]) if len(levels := plan.scans[one.first].levels) > 2 else ("",)
            tables, names = (self.tables[one.first], self.tables[one.second]), tuple(own.level for own in strata)
            found.append(CompareStrata(tables, strata[0].column, names, contrasts, one.stem))
        return found

    @cached_property
    def males(self) -> FindMales | None:
        on_x = Blocks(
            tuple(
                part
                for part in self._schedule.scan_blocks.parts
                if part.block.chromosome == "X" and part.block.allele_counts
            )
        )
        return FindMales(on_x, self._plan.sex) if on_x.parts else None

    def _prediction(self, scan: PlannedScan) -> Prediction | None:
        if not scan.predicted_by:
            return None
        (fit,) = self._schedule.regressions.fits[scan.predicted_by]
        return Prediction.of(fit, next(one for one in fit.fitting.batch.traits if one.name == scan.trait.name))

    @cached_property
    def batches(self) -> list[list[int]]:
        """The scans that share a pass over the genotypes: some traits with all their exposures, by their places."""
        traits, hardware = self._plan.config["traits"], self._plan.hardware
        size = self._plan.config["traits_per_job"] or (TRAITS_FOR_A_CARD if hardware.on_gpu else TRAITS_IN_A_SCAN)
        batches: dict[int, dict[tuple[NullModel, str | None], int]] = {}
        for number, (null, scan) in enumerate(zip(self.nulls, self._plan.scans, strict=True)):
            batches.setdefault(traits.index(null.trait.name) // size, {}).setdefault((null, scan.stratum), number)
        return [list(batch.values()) for batch in batches.values()]

    @cached_property
    def null_jobs(self) -> list[ScanNull]:
        return [ScanNull(tuple(dict.fromkeys(self.nulls[number] for number in batch))) for batch in self.batches]

    @cached_property
    def chunks(self) -> list[tuple[Part, ...]]:
        """The blocks of each scan job. A card of this machine takes its whole share, and so prepares only once."""
        parts, cards = self._schedule.scan_blocks.parts, self._plan.hardware.local_cards
        sizes = {part: part.block.n_variants for part in parts}
        if (size := self._plan.config["scan"]["chunk_size"]) or not (cards and parts):
            return list(map(tuple, filled_in_turn(sizes, size or USUAL_CHUNK_SIZE)))
        n_jobs = round_up(math.ceil(sum(sizes.values()) / MOST_VARIANTS_FOR_A_CARD), cards)
        return [parts[run[0] : run[-1] + 1] for run in even_runs(len(parts), -(-len(parts) // n_jobs))]

    @cached_property
    def makers(self) -> dict[Subject, list[Task]]:
        found: dict[Subject, list[Task]] = {null: [job] for job in self.null_jobs for null in job.nulls}
        regressions = self._schedule.regressions
        for batch in self.batches:
            tests = tuple(self.tables[number].tests for number in batch)
            scans: list[Task] = [Scan(tests, chunk) for chunk in self.chunks]
            found |= dict.fromkeys(tests, scans)
        for key in {scan.predicted_by for scan in self._plan.scans if scan.predicted_by}:
            predict = Predict(regressions.fits[key][0], regressions.too_wide.get(key))
            found |= {prediction: [predict] for prediction in predict.predictions}
        return found
