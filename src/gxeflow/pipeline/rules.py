"""Every rule of the workflow, declared once.

The Snakefile, the paths of intermediate files, the resources that Slurm is asked for, and the forecast of
`gxeflow check` all follow from these declarations.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.cost import Cost
from gxeflow.pipeline import costs
from gxeflow.pipeline.paths import RESULTS
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.summed_fits import stored_stretches

if TYPE_CHECKING:
    from gxeflow.pipeline.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Rule:
    """One kind of job. Its functions take the schedule, and then the job's wildcards by name.

    Attributes:
        name: Also that of the function in `gxeflow.jobs.<module>` that does the work, from the plan and wildcards.
        purpose: Its line in `snakemake --list-rules`.
        stage: The step of a study that it belongs to, under which the terminal counts its jobs.
        outputs: Patterns under the output folder. The first names the wildcards, each of which is a key.
        needs: The jobs whose outputs it reads, and any of the user's files. Once a function has yielded a
            checkpoint, Snakemake resumes it only when that has run.
        checkpoint: Whether its result decides which other jobs there are.
        on_gpu: Whether it takes GPUs, in a study that uses any.
        retried: Whether another attempt could succeed.
        final: Whether a job whose output exists needs nothing. What it read may be made anew for other jobs' sake.
        priority: Of jobs that are ready, those with the highest start first.
    """

    name: str
    module: str
    purpose: str
    stage: str
    outputs: tuple[str, ...]
    cost: Callable[..., Cost]
    needs: tuple[Callable[..., Iterable["Job | Path"]], ...] = ()
    checkpoint: bool = False
    on_gpu: bool = False
    retried: bool = True
    final: bool = False
    priority: int = 0

    @cached_property
    def wildcards(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.outputs[0])

    def __call__(self, *keys: str) -> "Job":
        return Job(self, keys)

    def function(self) -> Callable[..., None]:
        """Imported on demand, so that a light job never pays for torch."""
        return getattr(import_module(f"gxeflow.jobs.{self.module}"), self.name)


class Job(NamedTuple):
    rule: Rule
    keys: tuple[str, ...]

    @property
    def wildcards(self) -> dict[str, str]:
        return dict(zip(self.rule.wildcards, self.keys, strict=True))

    def cost(self, schedule: "Schedule") -> Cost:
        return self.rule.cost(schedule, **self.wildcards)

    def run(self, plan: Plan) -> None:
        self.rule.function()(plan, **self.wildcards)


# Genotypes


def _all_stores(schedule: "Schedule", **keys: str) -> Iterator[Job]:
    return map(CONVERT, schedule.plan.fitted)


def _blockings(schedule: "Schedule", **keys: str) -> Iterator[Job]:
    return map(CUT_BLOCKS, schedule.plan.blockings)


def _stores(schedule: "Schedule", blocks: Iterable[str]) -> list[Job]:
    return list(map(CONVERT, sorted({store for block in blocks for store in schedule.block(block).stores})))


CONVERT = Rule(
    "convert",
    "genotypes",
    purpose="A genotype file to an HDF5 store. A .bed is only counted, and a BGEN, PGEN or indexed VCF indexed.",
    stage="Converting genotypes",
    outputs=("work/stores/{store}.h5",),
    needs=(lambda schedule, store: map(Path, schedule.plan.sources[store].files),),
    cost=costs.convert,
)
KINSHIP = Rule(
    "kinship",
    "relatives",
    purpose="The related pairs of samples, for `samples.kinship: auto`.",
    stage="Kinship",
    outputs=("work/kinship/{kinship}.h5",),
    needs=(_all_stores,),
    cost=costs.kinship,
    checkpoint=True,
    on_gpu=True,
)
CUT_BLOCKS = Rule(
    "cut_blocks",
    "genotypes",
    purpose="Apply QC, and cut each chromosome into blocks.",
    stage="QC and blocks",
    outputs=("work/blocks/{blocking}.json", "work/blocks/{blocking}.h5"),
    needs=(lambda schedule, blocking: map(CONVERT, schedule.plan.blockings[blocking]),),
    cost=costs.cut_blocks,
    checkpoint=True,
)
ANCESTRY = Rule(
    "ancestry",
    "streaming",
    purpose="Principal components, which join the covariates, and clusters, which become sample sets.",
    stage="Ancestry",
    outputs=("work/ancestry/{ancestry}.h5",),
    needs=(_all_stores, lambda schedule, ancestry: [CUT_BLOCKS(schedule.plan.blocking)]),
    cost=costs.ancestry,
    checkpoint=True,
    on_gpu=True,
)

# Regressions by block


def _data(schedule: "Schedule", model: str, block: str, batch: str | None = None, **keys: str) -> list[Job]:
    return [*_stores(schedule, [block]), DESIGN_MODEL(model), *([DESIGN_TRAITS(batch)] if batch else [])]


def _equations(schedule: "Schedule", model: str, block: str, batch: str) -> list[Job]:
    vectors = AB_VECTORS(model, block, batch, schedule.plan.hardware.key)
    return [*_probes(schedule, [model]), *_marks(schedule, [batch]), AB_MATRIX(model, block), vectors]


def _marks(schedule: "Schedule", batches: Iterable[str]) -> list[Job]:
    plan = schedule.plan
    is_needed = any(BLOCK_ANALYSES[plan.batches[key].analysis].is_annotated for key in batches)
    return [ANNOTATE(str(plan.annotations), plan.blocking)] * is_needed


def _probes(schedule: "Schedule", models: Iterable[str]) -> list[Job]:
    plan = schedule.plan
    return [PROBES(model, plan.blocking) for model in models if plan.most_probes(plan.models[model])]


def _fused_data(schedule: "Schedule", fused: str) -> list[Job]:
    work = schedule.fused[fused]
    batches = sorted({batch for batches in work.batches_by_model.values() for batch in batches})
    designs = [*map(DESIGN_MODEL, work.batches_by_model), *map(DESIGN_TRAITS, batches), *_marks(schedule, batches)]
    return [*_stores(schedule, work.blocks), *designs, *_probes(schedule, work.batches_by_model)]


DESIGN_MODEL = Rule(
    "design_model",
    "prepare",
    purpose="One model's design: its terms, the order of its samples, its exposure and fixed columns.",
    stage="Preparing traits",
    outputs=("work/recipes/{model}.h5",),
    cost=costs.design_model,
)
DESIGN_TRAITS = Rule(
    "design_traits",
    "prepare",
    purpose="A batch of traits, prepared for one analysis and exposure.",
    stage="Preparing traits",
    outputs=("work/targets/{batch}.h5",),
    cost=costs.design_traits,
)
ANNOTATE = Rule(
    "annotate",
    "annotations",
    purpose="Mark the variants that each annotation holds.",
    stage="Annotations",
    outputs=("work/marks/{annotations}.{blocking}.h5",),
    needs=(lambda schedule, annotations, blocking: [CUT_BLOCKS(blocking)],),
    cost=costs.annotate,
)
PROBES = Rule(
    "probes",
    "regressions",
    purpose="Traits with known answers, from the whole genome, that calibrate one model's estimates.",
    stage="Probes",
    outputs=("work/probes/{model}.{blocking}.h5",),
    needs=(_all_stores, lambda schedule, model, blocking: [*_blockings(schedule), DESIGN_MODEL(model)]),
    cost=costs.probes,
)
AB_MATRIX = Rule(
    "ab_matrix",
    "regressions",
    purpose="A = X′X / n on the CPU, shared by every trait of a sample set.",
    stage="A and b",
    outputs=("work/A/{model}.{block}.h5",),
    needs=(_data,),
    cost=costs.ab_matrix,
)
AB_VECTORS = Rule(
    "ab_vectors",
    "regressions",
    purpose="b = X′y / n on the CPU, and the number of GPUs that the solve needs.",
    stage="A and b",
    outputs=("work/b/{model}.{block}.{batch}.{hardware}.h5", "work/b/{model}.{block}.{batch}.{hardware}.gpus"),
    needs=(_data,),
    cost=costs.ab_vectors,
)
SOLVE = Rule(
    "solve",
    "regressions",
    purpose="Conjugate gradients, on the number of GPUs that `ab_vectors` wrote.",
    stage="Solving",
    outputs=("work/fits/{model}.{block}.{batch}.h5",),
    needs=(_data, _equations),
    cost=costs.solve,
    on_gpu=True,
)
AB_SOLVE = Rule(
    "ab_solve",
    "regressions",
    purpose="The fused route: build and solve A for many blocks, without writing it.",
    stage="Solving",
    outputs=("work/tours/{fused}.done",),
    needs=(_fused_data,),
    cost=costs.ab_solve,
    on_gpu=True,
    priority=2,
)


def _fitting(schedule: "Schedule", batches: Iterable[str]) -> Iterator[Job]:
    wanted = set(batches)
    for key, work in schedule.fused.items():
        if not wanted.isdisjoint(batch for own in work.batches_by_model.values() for batch in own):
            yield AB_SOLVE(key)
    for batch in filter(wanted.__contains__, schedule.staged_batches):
        if not stored_stretches(schedule, schedule.plan.batches[batch].models[0], batch):  # by an earlier, fused run
            yield from (SOLVE(*keys) for keys in schedule.fits([batch]))


# The scan


def _conditions(schedule: "Schedule", **keys: str) -> list[Job]:
    return [CONDITION(str(schedule.plan.conditions))] * bool(schedule.plan.conditions)


def _chunk_data(schedule: "Schedule", scan_batch: str, chunk: str) -> list[Job]:
    predicting = {schedule.plan.scans[key].predicted_by for key in schedule.plan.scan_batches[scan_batch]}
    predictions = map(PREDICT, sorted(filter(None, predicting)))
    return [*_stores(schedule, schedule.chunks[chunk]), *_conditions(schedule), SCAN_NULL(scan_batch), *predictions]


def _scanned_chunks(schedule: "Schedule", table: str) -> list[Job]:
    batch = schedule.plan.scans[schedule.plan.scan_tables[table]].scan_batch
    return [
        *map(CONVERT, schedule.plan.scanned),
        *_conditions(schedule),
        SCAN_NULL(batch),
        *(SCAN(batch, chunk) for chunk in schedule.chunks),
        SCAN_LABELS(schedule.plan.scan_blocking),
    ]


def _designs(schedule: "Schedule", batch: str) -> Iterator[Job]:
    return map(DESIGN_MODEL, schedule.plan.batches[batch].models)


PREDICT = Rule(
    "predict",
    "predictions",
    purpose="For each chromosome, what `robust`'s fits of the others predict of a batch of traits.",
    stage="Scanning",
    outputs=("work/predictions/{batch}.h5",),
    needs=(lambda schedule, batch: [DESIGN_TRAITS(batch), *_fitting(schedule, [batch])], _designs),
    cost=costs.predict,
    priority=1,
)
CONDITION = Rule(
    "condition",
    "follow_up",
    purpose="Read the variants of `scan.condition`, which join the scans' null models.",
    stage="Conditioning",
    outputs=("work/conditions/{conditions}.h5",),
    needs=(lambda schedule, conditions: map(CONVERT, schedule.plan.scanned),),
    cost=costs.condition,
)
SCAN_NULL = Rule(
    "scan_null",
    "prepare",
    purpose="Each trait's model without the variant.",
    stage="Preparing traits",
    outputs=("work/nulls/{scan_batch}.h5",),
    needs=(_conditions,),
    cost=costs.scan_null,
    priority=1,
)
SCAN = Rule(
    "scan",
    "streaming",
    purpose="Test a chunk of variants against a batch of traits and exposures, in one pass.",
    stage="Scanning",
    outputs=("work/chunks/{scan_batch}.{chunk}.h5",),
    needs=(_chunk_data,),
    cost=costs.scan,
    on_gpu=True,
    priority=3,  # so that its tables are written while the card fits the regressions
)
SCAN_LABELS = Rule(
    "scan_labels",
    "scan_table",
    purpose="The variants' names and places as the scans' files have them, spelt once for all.",
    stage="Scanning",
    outputs=("work/labels/{blocking}.h5",),
    needs=(lambda schedule, blocking: [CUT_BLOCKS(blocking)],),
    cost=costs.scan_labels,
)
SCAN_TABLE = Rule(
    "scan_table",
    "scan_table",
    purpose="One trait's and exposure's GWAS-SSF files, lead variants with their follow-up, inflation and figure.",
    stage="Tables",
    outputs=("work/tables/{table}.json",),
    needs=(_scanned_chunks,),
    cost=costs.scan_table,
    final=True,
)
GENES = Rule(
    "genes",
    "follow_up",
    purpose="Read the file of genes, for the leads and their regional plots.",
    stage="Genes",
    outputs=("work/genes/{genes}.json",),
    cost=costs.genes,
)

# Results


def _surveyed_blocks(schedule: "Schedule", survey: str) -> Iterator[Job]:
    for blocking in dict.fromkeys(schedule.plan.surveyed.values()):
        yield from (*map(CONVERT, schedule.plan.blockings[blocking]), CUT_BLOCKS(blocking))


SURVEY = Rule(
    "survey",
    "relatives",
    purpose="Look at some genotypes for relatives that no table lists, and for the LD that a scan's λ depends on.",
    stage="Survey",
    outputs=("work/surveys/{survey}.json",),
    needs=(_surveyed_blocks,),
    cost=costs.survey,
)


def _settling_samples(plan: Plan) -> Iterator[Job]:
    """The checkpoints after which there is another plan."""
    if plan.kinship:
        yield KINSHIP(plan.kinship)
    if plan.ancestry:
        yield ANCESTRY(plan.ancestry)


def _prepared(schedule: "Schedule") -> Iterator[Job]:
    """Named apart from the fits, so that these jobs need not wait for the conversions unless the samples do."""
    plan = schedule.plan
    yield from map(GENES, filter(None, [plan.genes]))
    yield from _settling_samples(plan)
    yield from (*map(DESIGN_MODEL, plan.models), *map(DESIGN_TRAITS, plan.batches), *map(SCAN_NULL, plan.scan_batches))


def _scan_blocking(schedule: "Schedule") -> list[Job]:
    """Named apart too, so that the scan's own files need not wait for the others' QC."""
    return [CUT_BLOCKS(schedule.plan.scan_blocking)] * schedule.plan.scans_unscreened


def _finished(schedule: "Schedule") -> Iterator[Job]:
    plan = schedule.plan
    yield from _settling_samples(plan)
    yield from _blockings(schedule)
    if plan.survey:
        yield SURVEY(plan.survey)
    yield from _fitting(schedule, plan.batches)
    yield from map(SCAN_TABLE, plan.scan_tables)


SUMMARIZE = Rule(
    "summarize",
    "summarize",
    purpose="The result tables, and a file that says that they are whole and come from the present inputs.",
    stage="Tables",
    outputs=("work/summary/{plan.summary}.done", *RESULTS),
    needs=(_prepared, _scan_blocking, _finished),
    cost=costs.summarize,
    retried=False,
)
REPORT = Rule(
    "report",
    "report",
    purpose="One page that opens offline, and its figures as files.",
    stage="Report",
    outputs=("report.html",),
    needs=(lambda schedule: [SUMMARIZE()],),
    cost=costs.report,
)

# In an order that they could run in.
RULES = {rule.name: rule for rule in list(globals().values()) if isinstance(rule, Rule)}


def all_jobs(schedule: "Schedule") -> list[Job]:
    """Everything that the report needs, in an order that it could run in."""
    jobs, seen = [REPORT()], {REPORT()}
    for job in jobs:
        for needed in (one for needs in job.rule.needs for one in needs(schedule, **job.wildcards)):
            if isinstance(needed, Job) and needed not in seen:
                seen.add(needed)
                jobs.append(needed)
    order = list(RULES.values())
    return sorted(jobs, key=lambda job: order.index(job.rule))
