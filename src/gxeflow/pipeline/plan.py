"""The plan: all that the Snakefile and the jobs need to know of a study, small enough to read at once."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.kinship import AUTO, FEWEST_SURVEYED
from gxeflow.analyses.regression import Effort, Size
from gxeflow.files.records import Fields, renamed, stored_as
from gxeflow.genotypes.blocks import Split, block_size_of
from gxeflow.genotypes.encoding import Encoding
from gxeflow.pipeline.paths import Paths, key_of

if TYPE_CHECKING:
    from gxeflow.linalg.allocation import Allocation
    from gxeflow.pipeline.rules import Job

# The later settings, at the values that give the first release's numbers. At those they are no part of any key.
FIRST_METHODS: dict[str, dict[str, Any]] = {
    "robust": {"ridge": 0, "calibrate": False},
    "scan": {"refit": False, "exposure_curve": False, "scale": "raw", "clump_r2": 0},
}
# Later keys that leave no mark on any key of a file while they are unset.
UNSET: dict[str, dict[str, Any]] = {
    "qc": {"info": 0, "hwe": 0, "keep": None, "drop": None, "regions": []},
    "scan": {"genotypes": None, "predictions": False, "adjust_exposures": False, "condition": []},
}


@dataclass(frozen=True)
class GenotypeFile:
    """A genotype file. `hard_calls` is None where only reading all of it would tell.

    One that is read `in_place` has an index for a store, which is `by_region` if it lists only `qc.regions`.
    One that `lacks_samples` of the study is a sex chromosome's, and is only scanned.
    """

    files: list[str]
    n_samples: int
    n_variants: int
    chromosomes: dict[str, int] | None
    hard_calls: bool | None
    in_place: bool = False
    by_region: bool = False
    lacks_samples: bool = False

    @property
    def path(self) -> Path:
        return Path(self.files[0])


@dataclass(frozen=True)
class Model:
    """One design on one sample set. It has one A in each block, whatever the traits.

    With a `split`, it fits parts of the study's blocks.
    """

    analysis: str
    name: str
    sample_set: str
    exposure: str
    size: Size
    split: Split | None = None


@dataclass(frozen=True)
class Batch:
    """Traits that are prepared and solved together, in each of `models`.

    `n_observed` counts each trait's samples, which are fewer than the sample set's if it is weighted.
    `cluster` is an ancestry cluster, or `EVERYONE`.
    """

    analysis: str
    exposure: str
    traits: list[str]
    sample_set: str
    n_samples: int
    models: list[str]
    n_observed: list[int]
    cluster: str

    @property
    def n_targets(self) -> int:
        return len(self.traits) * BLOCK_ANALYSES[self.analysis].targets_per_trait


@dataclass(frozen=True)
class Scan:
    """The per-variant tests of one trait and exposure.

    Those with the same `scan_batch` share a pass over the genotypes. `stem` begins the names of its files.
    `predicted_by` is the batch of `robust` whose predictions it adjusts for. Where the exposures are adjusted for
    each other, one scan of a trait makes all their tests, and the others name it as `tested_by`.
    """

    trait: str
    exposure: str
    sample_set: str
    n_samples: int
    n_weights: int
    scan_batch: str
    stem: str
    predicted_by: str | None = None
    tested_by: str | None = None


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
class Hardware:
    """What solves are sized for. `card_bytes` is 0 if they run on the CPU, and `local_cards` also on a cluster."""

    card_bytes: int
    most_gpus: int
    local_cards: int = 0

    @property
    def on_gpu(self) -> bool:
        return self.card_bytes > 0

    @cached_property
    def key(self) -> str:
        return key_of(self.card_bytes, self.most_gpus)


def widest_encoding(sources: Iterable[GenotypeFile]) -> Encoding:
    """That the files could have, as far as is known before they are read."""
    return max(
        Encoding.CALLS if one.hard_calls else Encoding.FLOAT32 if one.in_place else Encoding.FLOAT64 for one in sources
    )


def fits_blocks(config: dict[str, Any]) -> bool:
    """Whether anything but the scan reads `genotypes`."""
    return config["analyses"] != ["scan"] or config["ancestry"]["components"] > 0


def computes_kinship(config: dict[str, Any]) -> bool:
    return [name.lower() for name in config["samples"]["kinship"] or []] == [AUTO]


def _plan_of_version_1(plan: Fields) -> Fields:
    config = plan["config"] | {"sample_file": None, "annotations": {}, "genes": None, "autosomes": None}
    config["tables"] = config["tables"] | {"reference": {}, "numeric": []}
    table = config["samples"]["kinship"]
    config["samples"] = config["samples"] | {"kinship": [table] if table else None, "relatives": "drop"}
    for name, added in (*FIRST_METHODS.items(), *UNSET.items()):
        config[name] = config[name] | added
    return plan | {
        "config": config,
        "models": {key: model | {"size": model} for key, model in plan["models"].items()},
        "batches": {key: renamed(batch, group="cluster") for key, batch in plan["batches"].items()},
        "scans": {key: renamed(scan, group="scan_batch") for key, scan in plan["scans"].items()},
    }


@stored_as("Plan", from_version_1=_plan_of_version_1)
@dataclass(frozen=True)
class Plan:
    """Sources, models, batches and scans stand under their keys.

    `variants_key` and `listed_chromosomes` describe the `variants` file. `qc_set` is the sample set that the
    keep and drop lists leave, if they remove anyone. `choices` says what `auto` settings came to.
    With `scan.genotypes`, `genotype_stores` and `scan_stores` say which sources each key names. `selection_key` is
    that of the variants' lists and regions, if there are any. Where relatives are kept, `unrelated_set` is the sample
    set that dropping them would leave.

    A study with `ancestry` has two plans. The first has stand-ins for the components and clusters, and serves
    until they are known. The second names it as its `parent`, and keeps the key of its results. Likewise with
    `samples.kinship: auto`, where a plan without relatives is the `kinship_parent`. `kinship` is then the key of the
    pairs, and `kinship_set` has the samples that are compared. `survey_set` has all that any analysis uses.
    `annotations` and `genes` are the keys of those files. `autosomes` is None unless the config or the files' headers
    and lists have settled it.
    """

    key: str
    config: dict[str, Any]
    hardware: Hardware
    n_samples: int
    sources: dict[str, GenotypeFile]
    models: dict[str, Model]
    batches: dict[str, Batch]
    scans: dict[str, Scan]
    pairs: list[Pair]
    notes: list[str]
    variants_key: str | None
    listed_chromosomes: dict[str, int]
    qc_set: str | None
    parent: str | None = None
    parent_summary: str | None = None
    choices: list[str] = field(default_factory=list)
    genotype_stores: list[str] | None = None
    scan_stores: list[str] | None = None
    selection_key: str | None = None
    unrelated_set: str | None = None
    kinship: str | None = None
    kinship_set: str | None = None
    kinship_parent: str | None = None
    survey_set: str | None = None
    annotations: str | None = None
    genes: str | None = None
    autosomes: int | None = None

    @cached_property
    def paths(self) -> Paths:
        return Paths(Path(self.config["output"]))

    def outputs(self, job: "Job") -> list[Path]:
        return [self.paths.output / pattern.format(plan=self, **job.wildcards) for pattern in job.rule.outputs]

    def path(self, job: "Job", suffix: str | None = None) -> Path:
        """The job's first output, or the file beside it that has another suffix."""
        first = self.outputs(job)[0]
        return first if suffix is None else first.with_suffix(suffix)

    @cached_property
    def fitted(self) -> dict[str, GenotypeFile]:
        """The files of the analyses by blocks, and of `ancestry`."""
        return {key: self.sources[key] for key in self.genotype_stores or self.sources}

    @cached_property
    def scanned(self) -> dict[str, GenotypeFile]:
        return {key: self.sources[key] for key in self.scan_stores or self.sources}

    @cached_property
    def n_variants(self) -> int:
        return sum(source.n_variants for source in self.fitted.values())

    @cached_property
    def n_scanned(self) -> int:
        return sum(source.n_variants for source in self.scanned.values())

    @property
    def widest_encoding(self) -> Encoding:
        return widest_encoding(self.fitted.values())

    def released(self, section: str) -> dict[str, Any]:
        """A section of the config, without the later keys."""
        return {name: value for name, value in self.config[section].items() if name not in UNSET[section]}

    @cached_property
    def later_limits(self) -> list[float]:
        """`qc.info` and `qc.hwe` as parts of a key: none unless one is set."""
        limits = [self.config["qc"]["info"], self.config["qc"]["hwe"]]
        return limits * any(limits)

    @cached_property
    def blocking(self) -> str:
        """The key of the way that the genome is cut into blocks."""
        settings = [self.released("qc"), block_size_of(self.config), self.config["block_borders"], *self.later_limits]
        selection = [self.selection_key] * bool(self.selection_key)
        return key_of(list(self.fitted), settings, self.variants_key, self.qc_set, *selection)

    @cached_property
    def scans_unscreened(self) -> bool:
        """Whether the scan has blocks of its own, which are cut with no value read and meet QC as it goes."""
        is_apart = self.scan_stores or any(one.in_place or one.lacks_samples for one in self.scanned.values())
        return "scan" in self.config["analyses"] and bool(is_apart)

    @cached_property
    def scan_blocking(self) -> str:
        if not self.scans_unscreened:
            return self.blocking
        return key_of("scan", list(self.scanned), block_size_of(self.config), self.variants_key, self.selection_key)

    @cached_property
    def blockings(self) -> dict[str, dict[str, GenotypeFile]]:
        """Those that the study needs, each with its files."""
        is_needed = fits_blocks(self.config) or not self.scans_unscreened
        own = {self.scan_blocking: self.scanned} if self.scans_unscreened else {}
        return {self.blocking: self.fitted} | own if is_needed else own

    @cached_property
    def scan_qc(self) -> list[Any]:
        """The parts of a key for the QC that a scan applies as it goes."""
        qc = self.config["qc"]
        return [qc["maf"], qc["missing"], qc["info"], qc["hwe"], self.qc_set] * self.scans_unscreened

    @cached_property
    def ancestry(self) -> str | None:
        """The key of the components and clusters, if there are any."""
        options = self.config["ancestry"]
        used = [options[name] for name in ("components", "clusters", "variants", "seed")]
        return key_of(self.blocking, used, *filter(None, [self.unrelated_set])) if options["components"] else None

    @property
    def awaits_ancestry(self) -> bool:
        return self.ancestry is not None and self.parent is None

    @property
    def awaits_kinship(self) -> bool:
        return self.kinship is not None and self.kinship_parent is None

    @property
    def is_provisional(self) -> bool:
        return self.awaits_kinship or self.awaits_ancestry

    @cached_property
    def surveyed(self) -> dict[str, str]:
        """What is looked for in the genotypes, each with the blocks that it is looked for in."""
        wanted: dict[str, str] = {}
        if not self.survey_set or max(self.n_variants, self.n_scanned) < FEWEST_SURVEYED:
            return wanted
        if not any(self.config["samples"]["kinship"] or []):
            wanted["relatives"] = next(iter(self.blockings))
        if {"robust", "scan"} <= set(self.config["analyses"]):
            wanted["ld_score"] = self.scan_blocking
        return wanted

    @cached_property
    def survey(self) -> str | None:
        return key_of(self.surveyed, self.survey_set, self.config["qc"]["maf"]) if self.surveyed else None

    @property
    def components(self) -> list[str]:
        """Their names as covariates, which leave PC1 to the user's own table."""
        return [f"PC{number} (ancestry)" for number in range(1, self.config["ancestry"]["components"] + 1)]

    @property
    def covariates(self) -> list[str]:
        return [*self.config["covariates"], *self.components]

    @cached_property
    def summary(self) -> str:
        """The key of the results."""
        pairs = [vars(pair) for pair in self.pairs]
        of_relatives = self.kinship and [self.kinship, self.config["samples"]]
        settings = self.config["analyses"], self.ancestry and self.config["ancestry"], of_relatives, self.survey
        names = list(self.config["annotations"]) * ("partition" in self.config["analyses"])
        return self.parent_summary or key_of(
            self.blocking,
            list(self.batches),
            list(self.scan_tables),
            settings,
            pairs,
            self.notes,
            *self.choices,
            *names,
            *filter(None, [self.genes]),
        )

    @cached_property
    def conditions(self) -> str | None:
        """The key of the variants that the scans adjust for, if there are any."""
        ids = self.config["scan"]["condition"] * ("scan" in self.config["analyses"])
        return key_of(ids, list(self.scanned), self.variants_key) if ids else None

    @cached_property
    def scan_batches(self) -> dict[str, list[str]]:
        """The scans that are made in one pass over the genotypes."""
        batches: dict[str, list[str]] = {}
        for key, scan in self.scans.items():
            if scan.tested_by is None:
                batches.setdefault(scan.scan_batch, []).append(key)
        return batches

    @cached_property
    def scan_tables(self) -> dict[str, str]:
        """Each scan, under the key of its files."""
        options = {name: value for name, value in self.released("scan").items() if name != "chunk_size"}
        return {
            key_of(key, scan.stem, self.scan_blocking, options, *self.scan_qc): key for key, scan in self.scans.items()
        }

    def options(self, analysis: str) -> dict[str, Any]:
        """Its section of the config. The analyses of moments have none, and follow `robust`'s."""
        config, scan = self.config, self.config["scan"]
        if analysis in BLOCK_ANALYSES and BLOCK_ANALYSES[analysis].table:
            followed = {name: config["robust"][name] for name in ("missing", "calibrate")}
            return followed | {"annotations": list(config["annotations"]), "exposures": config["exposures"]}
        predicts = analysis == "robust" and scan["predictions"] and "scan" in config["analyses"]
        return config.get(analysis, {}) | ({"predicted_scale": scan["scale"]} if predicts else {})

    def taken_together(self, analysis: str) -> list[str]:
        """The exposures that an analysis takes at once, if it takes several."""
        joins = (
            self.config["scan"]["adjust_exposures"] if analysis == "scan" else BLOCK_ANALYSES[analysis].joins_exposures
        )
        return self.config["exposures"] * (joins and len(self.config["exposures"]) > 1)

    @property
    def own_tables(self) -> list[str]:
        """The result tables that a study has only if it asks for them."""
        tables = (BLOCK_ANALYSES[name].table for name in self.config["analyses"] if name in BLOCK_ANALYSES)
        return [table.name for table in tables if table] + ["kinship"] * bool(self.kinship)

    @property
    def results(self) -> list[Path]:
        """All that it writes at the top of the output folder."""
        return [*self.paths.results, self.paths.report, *map(self.paths.table, self.own_tables)]

    def effort(self, analysis: str) -> Effort:
        return BLOCK_ANALYSES[analysis].effort(self.options(analysis))

    def most_probes(self, model: Model) -> int:
        return BLOCK_ANALYSES[model.analysis].most_probes(self.options(model.analysis), model.size.n_samples)

    def allocate(self, gpus: int) -> AbstractContextManager["Allocation"]:
        from gxeflow.linalg.allocation import hold_cards  # it imports torch

        return hold_cards(gpus, emulated_bytes=self.hardware.card_bytes, limit_gb=self.config["gpu_memory_gb"])
