"""The functions that test polygenic scores, and sets of rare variants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd

from gxeflow.analyses.scores.matching import matched_or_refused
from gxeflow.api import ANCESTRY, DEFAULTS, QC, SCAN, Device, TraitTypes
from gxeflow.api.arguments import Matrix, Table
from gxeflow.api.study import ArrayStudy, settings_of
from gxeflow.errors import InputError
from gxeflow.genotypes.index import VariantIndex
from gxeflow.jobs.scores import computed, tested_scores
from gxeflow.jobs.sets import listed_by, tested_sets
from gxeflow.pipeline import results_beyond
from gxeflow.pipeline.tasks import ScoreColumn, ScoreValues

File = str | PathLike[str]
SHARED = ("samples", "notes", "missing")


@dataclass(frozen=True, repr=False)
class ScoresResult:
    """Frames with the columns of the workflow's tables of the same names. `score_values` is indexed by sample."""

    scores: pd.DataFrame
    score_effects: pd.DataFrame
    score_cells: pd.DataFrame
    samples: pd.DataFrame
    notes: pd.DataFrame
    missing: pd.DataFrame
    score_values: pd.DataFrame
    strata: dict[str, "ScoresResult"] = field(default_factory=dict)

    def __repr__(self) -> str:
        shown = self.scores[["trait", "exposure", "score", "beta", "standard_error", "p_value", "verdict"]]
        return f"ScoresResult.scores:\n{shown}"


def scores(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    scores: Mapping[str, File] | Table | None = None,
    *,
    exposure_by_covariates: bool = SCAN["exposure_by_covariates"],
    exposure_curve: bool | None = SCAN["exposure_curve"],
    scale: Literal["raw", "rank"] = SCAN["scale"],
    genome_assembly: str = SCAN["genome_assembly"],
    filter: Literal["pass", "all"] = QC["filter"],
    kinship: Table | Literal["none"] | None = None,
    components: Literal[0] | None = ANCESTRY["components"],
    device: Device = DEFAULTS["device"],
    trait_types: TraitTypes | None = None,
    numeric: Sequence[str] = (),
    table: pd.DataFrame | None = None,
    derive: Mapping[str, str] | None = None,
    where: str | None = None,
    strata: Sequence[str] = (),
    visit_column: str | None = None,
) -> ScoresResult:
    """Each polygenic score's interaction with each exposure, for each deviation of the score.

    The weights must come from other samples. Those that were trained on these always seem to interact.

    Args:
        scores: Names, each with a file of weights or with a column of `table`; or the scores themselves, as
            [samples] or [samples, scores]. A file needs genotypes from `read_genotypes`, which have names and alleles.
        genome_assembly: That of the genotypes. A file that names another is refused.

    The other arguments are those of `scan` and `robust`.
    """
    settings = settings_of(arguments := locals() | {"chromosomes": None}, "scan") | {"analyses": ["scores"]}
    if isinstance(scores, str | PathLike):
        raise InputError("must give each file or column a name, as in {'bmi': 'weights.txt'}", file="scores")
    if isinstance(scores, Mapping):
        if not any(are_names := [isinstance(one, str | PathLike) for one in scores.values()]):
            arguments["scores"] = pd.DataFrame(scores)
        elif all(are_names):
            settings["scores"], arguments["scores"] = {name: str(own) for name, own in scores.items()}, None
        else:
            raise InputError(
                "mixes files with values; put the values in `table`, and name their columns", file="scores"
            )
    study = ArrayStudy(arguments, settings)
    named, data, blocks = study.schedule.scores.named, study.data, study.blocks_to_test
    files = {name: one for name, one in named.items() if isinstance(one, ScoreValues)}
    index = VariantIndex(block.labels() for block in blocks) if files else None
    matched = {
        one: matched_or_refused(one.weights.file.path, genome_assembly, index, blocks)
        for one in files.values()
        if index
    }
    values: dict[Any, Any] = {one: data.column(one.column) for one in named.values() if isinstance(one, ScoreColumn)}
    wanted, by_file = (
        {tests: list(named.values()) for _, tests in study.schedule.scores.tests},
        {one.weights: own for one, own in matched.items()},
    )
    with study.schedule.plan.hardware.allocate() as held:
        values |= computed(matched, blocks, data, held) if matched else {}
        found = dict(tested_scores(wanted, values.__getitem__, by_file.__getitem__, blocks, data, held))
    by_name = {name: matched[one] for name, one in files.items()}
    results_beyond.add_matching_notes(by_name, study.tables[None])
    for pair, tests in study.schedule.scores.tests:
        tested = {name: found[tests][one] for name, one in named.items()}
        results_beyond.add_scores(pair, tested, by_name, study.tables[pair.stratum])
    by_sample = pd.DataFrame({name: values[one] for name, one in named.items()}, study.sample_index)

    def made(stratum: str | None) -> ScoresResult:
        frames: dict[str, Any] = study.frames(stratum, "scores", "score_effects", "score_cells", *SHARED)
        return ScoresResult(**frames, score_values=by_sample)

    return study.result(made)


@dataclass(frozen=True, repr=False)
class SetsResult:
    """Frames with the columns of the workflow's tables of the same names."""

    sets: pd.DataFrame
    samples: pd.DataFrame
    notes: pd.DataFrame
    missing: pd.DataFrame
    strata: dict[str, "SetsResult"] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"SetsResult.sets:\n{self.sets[['trait', 'exposure', 'set', 'mask', 'n_carriers', 'p_value']]}"


def sets(
    genotypes: Matrix,
    traits: Table,
    exposures: Table,
    covariates: Table | None = None,
    file: File | None = None,
    *,
    annotation: File | None = None,
    masks: Mapping[str, Sequence[str]] | None = None,
    maf: float = DEFAULTS["sets"]["maf"],
    exposure_by_covariates: bool = SCAN["exposure_by_covariates"],
    exposure_curve: bool | None = SCAN["exposure_curve"],
    scale: Literal["raw", "rank"] = SCAN["scale"],
    genome_assembly: str = SCAN["genome_assembly"],
    max_missing: float = QC["missing"],
    info: float = QC["info"],
    hwe: float = QC["hwe"],
    filter: Literal["pass", "all"] = QC["filter"],
    kinship: Table | Literal["none"] | None = None,
    components: Literal[0] | None = ANCESTRY["components"],
    device: Device = DEFAULTS["device"],
    trait_types: TraitTypes | None = None,
    numeric: Sequence[str] = (),
    table: pd.DataFrame | None = None,
    derive: Mapping[str, str] | None = None,
    where: str | None = None,
    strata: Sequence[str] = (),
    visit_column: str | None = None,
) -> SetsResult:
    """Burden and SKAT tests of each set's interaction with each exposure, given its variants' main effects.

    Args:
        file: A GTF, GFF or BED file of named regions, or regenie's set list. An array's IDs are its column numbers.
        annotation: regenie's annotation file.
        masks: Names, each with the annotations that it includes.
        maf: The highest minor allele frequency in a set.
        kinship: Related pairs, from which samples are dropped. By default any are found.

    The other arguments are those of `scores` and `scan`.
    """
    arguments = {name: value for name, value in locals().items() if name != "maf"} | {"chromosomes": None}
    own = {"file": file and str(file), "annotation": annotation and str(annotation), "masks": masks or {}, "maf": maf}
    study = ArrayStudy(arguments, settings_of(arguments, "scan") | {"analyses": ["sets"], "sets": own})
    pairs, tests = zip(*study.schedule.sets.tests, strict=True)
    listed = listed_by(tests[0].listing, VariantIndex(block.labels() for block in study.blocks_to_test))
    found = tested_sets(tests, listed, np.arange(len(listed.names)), study.blocks_to_test, study.data, 1)
    for pair, tested in zip(pairs, found, strict=True):
        study.tables[pair.stratum]["sets"] += results_beyond.add_sets(pair, tested, listed, study.tables[pair.stratum])

    def made(stratum: str | None) -> SetsResult:
        frames: dict[str, Any] = study.frames(stratum, "sets", *SHARED)
        return SetsResult(**frames)

    return study.result(made)
