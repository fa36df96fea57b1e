"""The plan: all that is known of a study before any job has run, small enough to read at once."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gxeflow.analyses import BEYOND_THE_SCAN, BLOCK_ANALYSES
from gxeflow.analyses.ancestry import SHARED_VARIANTS
from gxeflow.analyses.kinship import AUTO, FEWEST_SURVEYED, kinship_word
from gxeflow.analyses.regression import Effort
from gxeflow.analyses.scores import COLUMNS as SCORE_COLUMNS
from gxeflow.cohort.relatives import lowest_kinship
from gxeflow.files.records import stored_as
from gxeflow.genotypes.blocks import Split, block_size_of
from gxeflow.genotypes.encoding import Encoding
from gxeflow.pipeline.hardware import Hardware
from gxeflow.pipeline.keys import Settings, UserFile
from gxeflow.pipeline.paths import RESULTS, Paths
from gxeflow.pipeline.tasks import (
    Condition,
    CutBlocks,
    DesignModel,
    DesignTraits,
    Genes,
    GenotypeFile,
    GenotypeSet,
    Kinship,
    Look,
    Predictors,
    SharedAncestry,
    Values,
)

# The keys that say only where and how the work is done. No job's key has them, and no job's numbers depend on them.
RUN_KEYS = ("output", "device", "gram_on", "gpu_memory_gb", "blocks_per_job", "checkpoint_minutes", "slurm")
SCAN_RUN_KEYS = ("chunk_size",)
AS_PUBLISHED = ("ols", "monsterlm")  # which take no relatives or components that the config does not name
PRUNING_KEYS = ("ld_r2", "ld_window", "ld_step")
READ_BY_CUTTING = ("filter", "keep", "drop", "regions", *PRUNING_KEYS)


@dataclass(frozen=True)
class Model:
    """A design, with the way in which it cuts the study's blocks smaller, if it does."""

    design: DesignModel
    exposure: str
    split: Split | None = None


@dataclass(frozen=True)
class Batch:
    """Traits that are prepared and solved together, in each of the `models`, which are keys.

    `n_observed` counts each trait's samples, which are fewer than the sample set's if it is weighted.
    `cluster` is an ancestry cluster, or `EVERYONE`.
    """

    prepared: DesignTraits
    models: list[str]
    n_observed: list[int]
    cluster: str
    stratum: str | None = None

    @property
    def analysis(self) -> str:
        return self.prepared.analysis

    @property
    def exposure(self) -> str:
        return self.prepared.predictors.exposures[0].name

    @property
    def traits(self) -> list[str]:
        return [trait.name for trait in self.prepared.traits]

    @property
    def n_samples(self) -> int:
        return self.prepared.predictors.n_samples


@dataclass(frozen=True)
class PlannedScan:
    """The per-variant tests of one trait and exposure. `stem` begins the names of its files.

    `scores` and `sets` have the same model, and so the same plan, under the name of their `analysis`.
    `predicted_by` is the key of the batch of `robust` whose predictions it adjusts for. Where the exposures are
    adjusted for each other, all of a trait's scans have the `predictors` of the first, and so share its tests.
    `further` has the columns that go with the trait's own, such as its `time`, and `levels` any of the exposure.
    """

    trait: Values
    exposure: str
    predictors: Predictors
    family: str
    n_weights: int
    stem: str
    predicted_by: str | None = None
    further: dict[str, Values] = field(default_factory=dict)
    levels: list[str] = field(default_factory=list)
    stratum: str | None = None
    analysis: str = "scan"


@dataclass(frozen=True)
class Pair:
    """A trait with an exposure: the samples left after each step, and why it is refused, if it is.

    A refusal holds for the analyses in `refused`. Those in `skipped` do not apply to it, which is no failure.
    `warnings` is by analysis. A binary trait has `n_cases`, among the samples that are left.
    """

    trait: str
    exposure: str
    remaining: dict[str, int]
    notes: list[str]
    refusal: str | None
    refused: list[str]
    skipped: list[str] = field(default_factory=list)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    n_cases: int | None = None


@dataclass(frozen=True)
class Stratum:
    """The samples that have one level of a column. Its batches and scans stand among the plan's."""

    column: str
    level: str
    pairs: list[Pair]
    notes: list[str]
    choices: list[str]


@dataclass(frozen=True)
class Comparison:
    """Two strata's scans of one pair, by their places in the plan. `stem` begins the names of its files."""

    first: int
    second: int
    stem: str


def widest_encoding(sources: Iterable[GenotypeFile]) -> Encoding:
    """Give the widest encoding that the files could have, as far as is known before they are read."""
    return max(
        Encoding.CALLS if one.hard_calls else Encoding.FLOAT32 if one.in_place else Encoding.FLOAT64 for one in sources
    )


def fits_blocks(config: dict[str, Any]) -> bool:
    """Say whether anything needs the blocks of `genotypes` that QC has screened."""
    return not BLOCK_ANALYSES.keys().isdisjoint(config["analyses"]) or bool(config["ancestry"]["components"])


def computes_kinship(config: dict[str, Any]) -> bool:
    return kinship_word(config["samples"]) == AUTO


@stored_as("Plan")
@dataclass(frozen=True)
class Plan:
    """Sample sets are named by their digests. Sources, models and batches stand under their keys.

    A study that looks at its cohort, or finds its kinship or ancestry, begins with a provisional plan. That has no
    relatives, and stand-ins for any components and clusters that the config asks for. Another follows each result.

    Attributes:
        key: The key of the config, the inputs and the hardware, under which the plan is stored.
        study: The key of all that the results depend on. A later plan keeps the first one's.
        earlier: The keys of the provisional plans before it.
        cohort_key: The key of an earlier plan, if that has this one's samples and columns.
        finds_structure: Whether it adds the components that the look found to be lacking.
        inputs: The names of all the user's files that the study reads.
        files: The state of those that are not genotypes or tables, under the dotted key that names them.
        fitted_names, scanned_names, set_names: The sources of `genotypes` and of the scan's and the sets' own, if any.
        score_columns: Those of the `scores` that are columns.
        beyond: The pairs of `scores` and `sets`.
        listed_chromosomes: How many variants of each chromosome the `variants` file has.
        autosomes: None unless the config or the files' headers and lists have settled it.
        sex: The column that `samples.sex` names.
        qc_set: The samples that the keep and drop lists leave, if they remove anyone.
        unrelated_set: Where relatives are kept, the samples that dropping them would leave.
        kinship_set: The samples that are compared, if it finds their kinship.
        survey_set: The samples that any analysis uses.
        choices: What the `auto` settings came to.
        first_look: The look that an earlier plan awaited.
        spanned: The columns of `spanning`, in all genotyped samples.
        remedies, doubts: What was done about the cohort's relatives and ancestry, and what could not be.
        strata: Each under the name of its folder. `within` gives the plan of one, which has that name as its `stratum`.
    """

    key: str
    config: dict[str, Any]
    hardware: Hardware
    n_samples: int
    study: str = ""
    earlier: list[str] = field(default_factory=list)
    cohort_key: str = ""
    n_components: int = 0
    finds_structure: bool = False
    awaits_look: bool = False
    awaits_kinship: bool = False
    awaits_ancestry: bool = False
    inputs: list[str] = field(default_factory=list)
    files: dict[str, tuple[UserFile, ...]] = field(default_factory=dict)
    sources: dict[str, GenotypeFile] = field(default_factory=dict)
    fitted_names: list[str] | None = None
    scanned_names: list[str] | None = None
    set_names: list[str] | None = None
    score_columns: dict[str, Values] = field(default_factory=dict)
    listed_chromosomes: dict[str, int] = field(default_factory=dict)
    autosomes: int | None = None
    sex: Values | None = None
    qc_set: str | None = None
    unrelated_set: str | None = None
    kinship_set: str | None = None
    survey_set: str | None = None
    models: dict[str, Model] = field(default_factory=dict)
    batches: dict[str, Batch] = field(default_factory=dict)
    scans: list[PlannedScan] = field(default_factory=list)
    beyond: list[PlannedScan] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    first_look: Look | None = None
    spanned: tuple[Values, ...] = ()
    remedies: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    strata: dict[str, Stratum] = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)
    stratum: str | None = None

    def within(self, stratum: str | None) -> "Plan":
        """Keep only the analyses of one stratum, or with None those of everyone."""
        batches = {key: batch for key, batch in self.batches.items() if batch.stratum == stratum}
        models = {key: self.models[key] for batch in batches.values() for key in batch.models}
        scans, beyond = ([one for one in own if one.stratum == stratum] for own in (self.scans, self.beyond))
        own = replace(self, stratum=stratum, batches=batches, models=models, scans=scans, beyond=beyond, comparisons=[])
        if stratum is None:
            return own
        found = self.strata[stratum]
        return replace(own, pairs=found.pairs, notes=found.notes, choices=found.choices)

    @cached_property
    def paths(self) -> Paths:
        return Paths(Path(self.config["output"]))

    @property
    def cohort(self) -> Path:
        """The file of its samples and columns."""
        return self.paths.cohort(self.cohort_key or self.key)

    @property
    def is_provisional(self) -> bool:
        return self.awaits_look or self.awaits_kinship or self.awaits_ancestry

    def settings(self, section: str, *, without: Collection[str] = ()) -> Settings:
        """Give a section of the config to a task. A key is in it, and so in the task's key, unless it is named."""
        values = {name: value for name, value in self.config.get(section, {}).items() if name not in without}
        return Settings(values, tuple(file for name in values for file in self.files.get(f"{section}.{name}", ())))

    @property
    def sample_sets(self) -> set[str]:
        """Those that any analysis uses."""
        used = [
            *(batch.prepared.predictors for batch in self.batches.values()),
            *(scan.predictors for scan in (*self.scans, *self.beyond)),
        ]
        return {predictors.samples for predictors in used}

    # Genotypes

    @cached_property
    def fitted(self) -> GenotypeSet:
        """The files of the analyses by blocks, and of `ancestry`."""
        return self._genotype_set(self.fitted_names or self.sources)

    @cached_property
    def scanned(self) -> GenotypeSet:
        return self._genotype_set(self.scanned_names or self.fitted_names or self.sources)

    def _genotype_set(self, names: Collection[str]) -> GenotypeSet:
        files, (variants,) = tuple(self.sources[name] for name in names), self.files.get("variants", [None])
        is_stated, are_all = bool(self.config["autosomes"]), len(files) == len(self.sources)
        return GenotypeSet(files, variants, self.autosomes, is_stated, are_all)

    @cached_property
    def n_variants(self) -> int:
        return sum(source.n_variants for source in self.fitted.files)

    @cached_property
    def n_scanned(self) -> int:
        return sum(source.n_variants for source in self.scanned.files)

    @property
    def widest_encoding(self) -> Encoding:
        return widest_encoding(self.fitted.files)

    @cached_property
    def scans_unscreened(self) -> bool:
        """Whether the scan has blocks of its own, which are cut with no value read and meet QC as it goes."""
        is_apart = self.scanned_names or any(one.in_place or one.lacks_samples for one in self.scanned.files)
        return "scan" in self.config["analyses"] and bool(is_apart)

    # The jobs that are known before there are blocks

    @property
    def adjusts(self) -> bool:
        """Whether any of its analyses allows for relatives and ancestry that the config does not name."""
        return not set(self.config["analyses"]) <= set(AS_PUBLISHED)

    @property
    def can_look(self) -> bool:
        return self.n_variants >= FEWEST_SURVEYED

    @property
    def may_find_relatives(self) -> bool:
        return self.adjusts and self.can_look and kinship_word(self.config["samples"]) is None

    @property
    def may_find_structure(self) -> bool:
        return self.adjusts and self.can_look and self.config["ancestry"]["components"] is None

    @property
    def spanning(self) -> list[str]:
        """The covariates of every exposure, beyond which ancestry is looked for. None is a component that it found."""
        own = self.config["covariates"] if self.finds_structure or self.awaits_ancestry else self.covariates
        return [name for name in own if name not in self.config["exposures"]]

    @cached_property
    def look(self) -> Look | None:
        """The look that it awaits, or else the one for what the config leaves unadjusted, if it may leave any."""
        is_off = not self.may_find_structure or kinship_word(self.config["samples"]) is not None
        if not (self.awaits_look or (is_off and self.can_look and not self.is_provisional)):
            return None
        return Look(self.fitted, self.unrelated_set or self.qc_set, self.spanned, bool(self.config["qc"]["regions"]))

    @property
    def shared_variants(self) -> int:
        return min(SHARED_VARIANTS, -(-self.config["ancestry"]["variants"] // 2))

    @cached_property
    def shared_ancestry(self) -> SharedAncestry:
        return SharedAncestry(self.fitted, self.qc_set, self.unrelated_set, self.spanned, self.shared_variants)

    @cached_property
    def kinship(self) -> Kinship | None:
        if not self.kinship_set:
            return None
        settings = self.config["samples"]
        return Kinship(self.fitted, self.kinship_set, lowest_kinship(settings), kinship_word(settings) is None)

    @cached_property
    def blocking(self) -> CutBlocks:
        size, borders = block_size_of(self.config), self.config["block_borders"]
        return CutBlocks(self.fitted, self.settings("qc"), size, self.sex, borders, self.qc_set)

    @cached_property
    def scan_blocking(self) -> CutBlocks:
        return self._unscreened(self.scanned) if self.scans_unscreened else self.blocking

    def _unscreened(self, genotypes: GenotypeSet) -> CutBlocks:
        return CutBlocks(genotypes, self.settings("qc", without=PRUNING_KEYS), block_size_of(self.config), self.sex)

    @cached_property
    def blockings_beyond(self) -> dict[str, CutBlocks]:
        """The blocks of any scores from files and of any sets, which keep the variants that `qc.maf` would remove."""
        found = {"scores": self.scanned} if self.config["scores"].keys() - self.score_columns.keys() else {}
        found["sets"] = self._genotype_set(self.set_names) if self.set_names else self.scanned
        return {name: self._unscreened(own) for name, own in found.items() if name in self.config["analyses"]}

    @cached_property
    def blockings(self) -> list[CutBlocks]:
        """The ways of cutting the genome that the study needs."""
        own = [self.blocking] * fits_blocks(self.config) + [self.scan_blocking] * ("scan" in self.config["analyses"])
        return list(dict.fromkeys([*own, *self.blockings_beyond.values()]))

    @cached_property
    def condition(self) -> Condition | None:
        ids = self.config["scan"]["condition"]
        return Condition(tuple(ids), self.scanned, self.sex) if ids else None

    @cached_property
    def genes(self) -> Genes | None:
        is_read = "genes" in self.files and "scan" in self.config["analyses"]
        return Genes(self.files["genes"][0], self.config["scan"]["genome_assembly"]) if is_read else None

    @property
    def set_files(self) -> tuple[UserFile | None, UserFile | None]:
        """The file that lists the sets, and that of the annotations."""
        listing, annotation = self.files.get("sets.file") or self.files.get("genes"), self.files.get("sets.annotation")
        return listing[0] if listing else None, annotation[0] if annotation else None

    # Analyses

    @property
    def components(self) -> list[str]:
        """The ancestry components' names as covariates, which leave PC1 to the user's own table."""
        return [f"PC{number} (ancestry)" for number in range(1, self.n_components + 1)]

    @property
    def covariates(self) -> list[str]:
        return [*self.config["covariates"], *self.components]

    def fit_settings(self, analysis: str) -> Settings:
        """Give what an analysis by blocks reads as it fits. The analyses of moments follow `robust`'s section."""
        config, scan = self.config, self.config["scan"]
        if BLOCK_ANALYSES[analysis].table:
            return Settings({"calibrate": config["robust"]["calibrate"]})
        own = self.settings(analysis, without=["missing"])  # which only chooses the sample set
        if analysis == "robust" and scan["predictions"] and "scan" in config["analyses"]:
            return Settings(own.values | {"predicted_scale": scan["scale"]}, own.files)
        return own

    def options(self, analysis: str) -> dict[str, Any]:
        """Give those settings, with what only the planner and the result tables read."""
        names = {"annotations": list(self.config["annotations"]), "exposures": self.config["exposures"]}
        return self.fit_settings(analysis).values | (names if BLOCK_ANALYSES[analysis].table else {})

    def taken_together(self, analysis: str) -> list[str]:
        """List the exposures that an analysis takes at once, if it takes several."""
        joins = analysis == "scan" and self.config["scan"]["adjust_exposures"]
        joins |= analysis in BLOCK_ANALYSES and BLOCK_ANALYSES[analysis].joins_exposures
        return self.config["exposures"] if joins and len(self.config["exposures"]) > 1 else []

    def effort(self, analysis: str) -> Effort:
        return BLOCK_ANALYSES[analysis].effort(self.options(analysis))

    def most_probes(self, model: DesignModel) -> int:
        return BLOCK_ANALYSES[model.analysis].most_probes(self.options(model.analysis), model.size.n_samples)

    # Results

    @property
    def own_tables(self) -> list[str]:
        """The result tables that a study has only if it asks for them."""
        analyses = self.config["analyses"]
        tables = (BLOCK_ANALYSES[name].table for name in analyses if name in BLOCK_ANALYSES)
        has_events = any(one["type"] == "survival" for one in self.config["trait_types"].values())
        found = [table.name for table in tables if table] + ["lead_survival"] * (has_events and "scan" in analyses)
        found += [*SCORE_COLUMNS, *["score_values"] * (not self.stratum)] * ("scores" in analyses)
        return found + ["sets"] * ("sets" in analyses) + ["units"] * (not set(analyses).isdisjoint(BEYOND_THE_SCAN))

    @property
    def results(self) -> list[str]:
        """The names of all that it writes at the top of the output folder."""
        tables = [*self.own_tables, "kinship"] if self.kinship else self.own_tables
        return [
            *RESULTS,
            self.paths.report.name,
            self.paths.methods.name,
            *(self.paths.table(name).name for name in tables),
        ]
