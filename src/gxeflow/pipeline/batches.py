"""Filling a plan with its pairs, models, batches and scans."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gxeflow.analyses import BLOCK_ANALYSES, VARIANCE_ANALYSES
from gxeflow.analyses.kinship import kinship_word
from gxeflow.analyses.scan.cost import count_weights
from gxeflow.analyses.scan.families import family_name
from gxeflow.analyses.statistics import is_binary
from gxeflow.arrays import Flags, spans
from gxeflow.cohort.relatives import NO_RELATIVES
from gxeflow.config import exposures_of, further_columns, score_columns
from gxeflow.errors import InputError
from gxeflow.genotypes.sex import maleness_of_column
from gxeflow.pipeline.doubts import costly_gaps
from gxeflow.pipeline.keys import digest
from gxeflow.pipeline.plan import AS_PUBLISHED, Batch, Model, Pair, Plan, PlannedScan
from gxeflow.pipeline.population import Population, set_key
from gxeflow.pipeline.sample_sets import TraitSet, form_trait_sets, weighted_trait_set
from gxeflow.pipeline.tasks import DesignModel, DesignTraits, Trait, Values
from gxeflow.pipeline.trait_types import type_of
from gxeflow.wording import EVERYONE, file_name_part

USUAL_TRAITS = 32
FEW_SAMPLE_SETS = 4  # each costs as much as a whole analysis with shared weights
CHOSEN = {
    "exact": "`{analysis}.missing: auto` chose `exact`: the traits form only {count} sample sets, so each is fitted on "
    "its own samples",
    "shared": "`{analysis}.missing: auto` chose `shared`: the traits form {count:,} sample sets, so each is weighted "
    "up to the samples that have the exposure and the covariates",
}
DROPPED = "{analyses} cannot allow for relatives, so there they are dropped, which leaves {count:,} samples"
NOT_ADJUSTED = "{analyses}: as published, this allows for no relatives or ancestry that the config does not name"
TOGETHER = "{analyses}: {lacking:,} samples with this trait lack one of the exposures or more, and {count:,} are used"
NOT_PREDICTED = "`robust` does not fit this pair, so its scan is not adjusted for any predictions"
NOT_WEIGHTED = (
    "{analysis} fits this trait on its own samples, not by weights: the covariates or the exposure show a kind of "
    "sample in which it is hardly ever observed"
)


def sex_of(population: Population, config: Mapping[str, Any]) -> Values | None:
    if not (name := config["samples"]["sex"]):
        return None
    try:
        maleness_of_column(population.columns[name].values, population.columns[name].levels)
    except InputError as error:
        raise InputError(
            error.cause, file=population.files[name], place=f"column {name!r}, for {error.place}"
        ) from None
    return Values(name, digest(population.columns[name]))


def columns_of_scores(population: Population, config: Mapping[str, Any]) -> dict[str, Values]:
    for column in (own for own in score_columns(config).values() if population.columns[own].levels is not None):
        raise population.fault(column, "is a score, and so must have numbers")
    return {name: Values(own, digest(population.columns[own])) for name, own in score_columns(config).items()}


def add_analyses(plan: Plan, population: Population, clusters: Mapping[str, Flags]) -> dict[str, Flags]:
    """Plan every analysis, and return the sample sets that they use."""
    config, sample_sets = plan.config, dict[str, Flags]()
    for name in config["prevalence"]:
        if not is_binary(population.columns[name].values[population.has(name)]):
            cause = "has a `prevalence`, which only a trait with two values can have"
            raise population.fault(name, cause)
    for exposure in exposures_of(config):
        pairs = _add_by_samples(plan, population, exposure, EVERYONE, config["analyses"], sample_sets)
        plan.pairs.extend(pairs.values())
        if analyses := [name for name in config["analyses"] if name in VARIANCE_ANALYSES]:
            for name, members in clusters.items():
                within = replace(population, steps={**population.steps, "in another cluster": members})
                for trait, pair in _add_by_samples(plan, within, exposure, name, analyses, sample_sets).items():
                    if pair.refusal and not pairs[trait].refusal:
                        pairs[trait].notes.append(f"cluster {name} is not analysed on its own: {pair.refusal}")
    losses = [warning for warning in costly_gaps(plan, population) if warning not in plan.notes]
    if not (plan.batches or plan.scans or plan.beyond or plan.stratum):
        raise InputError("\n".join(dict.fromkeys([*losses, *(pair.refusal or pair.notes[-1] for pair in plan.pairs)])))
    plan.notes.extend(losses)
    if config["scan"]["predictions"]:
        _add_predictions(plan)
    if plan.taken_together("scan"):
        _share_tests(plan)
    _order_and_name_scans(plan)
    plan.pairs.sort(key=lambda pair: (config["traits"].index(pair.trait), exposures_of(config).index(pair.exposure)))
    return sample_sets


def _add_by_samples(
    plan: Plan,
    population: Population,
    exposure: str,
    cluster: str,
    analyses: Sequence[str],
    sample_sets: dict[str, Flags],
) -> dict[str, Pair]:
    """Plan one exposure. Analyses that cannot allow for relatives, or need every exposure, get their own sample sets.

    A pair counts the samples of those that ask for least, and has a note of the others'.
    """
    kinds: dict[tuple[bool, bool, bool], list[str]] = {}
    found_pairs = bool(population.relatives) and kinship_word(plan.config["samples"]) is None
    for name in analyses:
        is_plain = name in AS_PUBLISHED and (found_pairs or (plan.finds_structure and plan.n_components > 0))
        drops = bool(population.relatives) and (
            name == "sets" or (name in BLOCK_ANALYSES and not BLOCK_ANALYSES[name].keeps_relatives)
        )
        drops &= not (is_plain and found_pairs)
        joins = bool(plan.taken_together(name))
        if name == "scan" or not joins or exposure == plan.config["exposures"][0]:
            kinds.setdefault((is_plain, joins, drops), []).append(name)
    pairs: dict[str, Pair] = {}
    for (is_plain, joins, drops), names in sorted(kinds.items()):
        own = population.without_relatives() if drops else population
        own = replace(own, relatives=NO_RELATIVES) if is_plain else own
        seen = replace(plan, n_components=0) if is_plain and plan.finds_structure else plan  # it shares what is added
        own = own.with_exposures(plan.config["exposures"]) if joins else own
        for trait, pair in _add_exposure(seen, own, exposure, cluster, names, sample_sets).items():
            words = {"analyses": " and ".join(names), "count": min(pair.remaining.values())}
            notes = [DROPPED.format(**words)] if drops else []
            notes += [NOT_ADJUSTED.format(**words)] if is_plain else []
            if joins:
                *earlier, has_all = own.steps.values()
                lacking = np.logical_and.reduce([*earlier, own.has(trait), ~has_all])
                notes.append(TOGETHER.format(**words, lacking=int(lacking.sum())))
            if trait in pairs:
                notes += [f"{words['analyses']}: {note}" for note in pair.notes if note not in pairs[trait].notes]
                pair = _merged(pairs[trait], pair)
            pairs[trait] = replace(pair, notes=list(dict.fromkeys([*pair.notes, *notes])))
    return pairs


def _merged(pair: Pair, other: Pair) -> Pair:
    """Join two analyses' verdicts on a pair, keeping the first one's samples and notes."""
    refusal = "; ".join(dict.fromkeys(filter(None, (pair.refusal, other.refusal)))) or None
    refused, skipped = pair.refused + other.refused, pair.skipped + other.skipped
    return replace(pair, refusal=refusal, refused=refused, skipped=skipped, warnings=pair.warnings | other.warnings)


def _add_exposure(
    plan: Plan,
    population: Population,
    exposure: str,
    cluster: str,
    analyses: Sequence[str],
    sample_sets: dict[str, Flags],
) -> dict[str, Pair]:
    def add(one: TraitSet, names: Sequence[str]) -> None:
        if one.traits and names:
            sample_sets[one.sample_set] = one.members
            sample_sets.update({} if one.visits is None else {set_key(one.visits): one.visits})
            _add_trait_set(plan, population, one.with_context(population, plan, exposure), cluster, names)

    weighting = [name for name in analyses if name in BLOCK_ANALYSES and BLOCK_ANALYSES[name].weights_gaps]
    trait_sets = []
    for one in form_trait_sets(population, plan, exposure, analyses):
        one = one if cluster == EVERYONE else _unless_small(one, plan.config["ancestry"]["smallest_cluster"])
        add(one, [name for name in analyses if name not in weighting])
        trait_sets.append(replace(one, context=None))
    pairs = {pair.trait: pair for one in trait_sets for pair in one.pairs}
    for name in weighting:
        fitted = [
            trait for trait in plan.config["traits"] if name not in (*pairs[trait].refused, *pairs[trait].skipped)
        ]
        missing, n_sets = (
            plan.config["robust"]["missing"],
            sum(not set(fitted).isdisjoint(one.traits) for one in trait_sets),
        )
        if missing == "auto":
            missing = "exact" if n_sets <= FEW_SAMPLE_SETS else "shared"
            if n_sets > 1 and cluster == EVERYONE:
                note = CHOSEN[missing].format(analysis=name, count=n_sets)
                plan.choices.append(f"with {exposure!r}, {note}")
        shared: Collection[str] = ()
        if missing == "shared" and fitted:
            add(weighted := weighted_trait_set(population, plan, exposure, fitted), [name])
            shared = weighted.traits
            for trait in set(fitted) - set(shared):
                pairs[trait].notes.append(NOT_WEIGHTED.format(analysis=name))
        for one in trait_sets:
            own = {trait: values for trait, values in one.traits.items() if trait in fitted and trait not in shared}
            add(replace(one, traits=own), [name])
    return pairs


def _unless_small(trait_set: TraitSet, smallest: int) -> TraitSet:
    if (n_samples := int(trait_set.members.sum())) >= smallest:
        return trait_set
    reason = f"it has {n_samples:,} samples with this trait, and `ancestry.smallest_cluster` is {smallest:,}"
    pairs = [replace(pair, refusal=reason, refused=list(VARIANCE_ANALYSES)) for pair in trait_set.pairs]
    return replace(trait_set, traits={}, pairs=pairs)


def _add_trait_set(
    plan: Plan, population: Population, trait_set: TraitSet, cluster: str, analyses: Sequence[str]
) -> None:
    context, predictors = trait_set.context, trait_set.predictors
    assert context is not None and predictors is not None
    every, exposure = [Values(name, digest(own)) for name, own in trait_set.traits.items()], context.exposure_name
    skipped = {(pair.trait, name) for pair in trait_set.pairs for name in pair.skipped}
    if modelled := [name for name in analyses if name not in BLOCK_ANALYSES]:
        n_weights = count_weights(context, plan.config["scan"])
        levels = list(population.among([exposure], trait_set.members, trait_set.visits)[exposure].levels or ())
        for trait, values in zip(every, trait_set.traits.values(), strict=True):
            stem = ".".join(map(file_name_part, [trait.name, exposure] if plan.config["exposures"] else [trait.name]))
            family, names = (
                family_name(values, type_of(population, plan.config, trait.name)),
                further_columns(plan.config, trait.name),
            )
            columns = population.among(list(names.values()), trait_set.members, None)
            further = {key: Values(name, digest(columns[name])) for key, name in names.items()}
            scan = PlannedScan(
                trait, exposure, predictors, family, n_weights, stem, None, further, levels, plan.stratum
            )
            for name in (name for name in modelled if (trait.name, name) not in skipped):
                (plan.scans if name == "scan" else plan.beyond).append(replace(scan, analysis=name))
    for analysis in (name for name in analyses if name in BLOCK_ANALYSES):
        if not (traits := [trait for trait in every if (trait.name, analysis) not in skipped]):
            continue
        models, owner = [], BLOCK_ANALYSES[analysis].models_of or analysis
        split = BLOCK_ANALYSES[owner].split(context, plan.options(owner), plan.config["block_size"], plan.n_variants)
        for outline in BLOCK_ANALYSES[owner].outlines(context, plan.options(owner)):
            # A model is not shown what it does not use, so that other exposures and covariates find its A.
            used = predictors if outline.uses_exposure else replace(predictors, exposures=())
            used = used if outline.uses_covariates else replace(used, covariates=())
            design = DesignModel(owner, outline.name, used, dict(outline.options), outline.size)
            plan.models[design.key] = Model(design, exposure, split)
            models.append(design.key)
        prevalence = plan.config["prevalence"] if BLOCK_ANALYSES[analysis].findings else {}
        for run in spans(len(traits), plan.config["traits_per_job"] or USUAL_TRAITS):
            own = tuple(Trait(one.name, one.digest, prevalence.get(one.name)) for one in traits[run])
            prepared = DesignTraits(analysis, predictors, own, plan.fit_settings(analysis))
            observed = [int((~np.isnan(trait_set.traits[trait.name])).sum()) for trait in traits[run]]
            plan.batches[digest(prepared, cluster, plan.stratum)] = Batch(
                prepared, models, observed, cluster, plan.stratum
            )


def _add_predictions(plan: Plan) -> None:
    fitted = {
        (trait, batch.exposure): key
        for key, batch in plan.batches.items()
        if (batch.analysis, batch.cluster) == ("robust", EVERYONE)
        for trait in batch.traits
    }
    pairs = {(pair.trait, pair.exposure): pair for pair in plan.pairs}
    for number, scan in enumerate(plan.scans):
        if (batch := fitted.get((scan.trait.name, scan.exposure))) is None:
            pairs[scan.trait.name, scan.exposure].warnings.setdefault("scan", []).append(NOT_PREDICTED)
        plan.scans[number] = replace(scan, predicted_by=batch)


def _share_tests(plan: Plan) -> None:
    first: dict[str, PlannedScan] = {}
    for number, scan in enumerate(plan.scans):
        plan.scans[number] = replace(first.setdefault(scan.trait.name, scan), exposure=scan.exposure, stem=scan.stem)


def _order_and_name_scans(plan: Plan) -> None:
    for own in (plan.scans, plan.beyond):
        own.sort(key=lambda scan: plan.config["traits"].index(scan.trait.name))
    stems = distinct_stems([(scan.stem, scan.trait.name, scan.exposure) for scan in plan.scans])
    plan.scans[:] = [replace(scan, stem=stem) for scan, stem in zip(plan.scans, stems, strict=True)]


def distinct_stems(stems: Sequence[tuple[str, str, str | None]]) -> list[str]:
    """Give a suffix to each stem that another has too, from the two names that it comes with.

    Dots in names, or a file system that ignores case, could give two scans one file.
    """
    counts = Counter(stem.casefold() for stem, *_ in stems)
    # The 1 keeps the suffixes that users' scripts have seen.
    return [stem if counts[stem.casefold()] == 1 else f"{stem}-{digest(1, *names)[:6]}" for stem, *names in stems]
