"""Filling a plan with its pairs, models, batches and scans."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gxeflow.analyses import BLOCK_ANALYSES, VARIANCE_ANALYSES
from gxeflow.analyses.robust.estimation import count_null_traits
from gxeflow.analyses.scan import count_weights, curved_exposures, refit_below
from gxeflow.analyses.statistics import is_binary
from gxeflow.arrays import Flags, spans
from gxeflow.errors import InputError
from gxeflow.pipeline.doubts import costly_gaps
from gxeflow.pipeline.paths import key_of
from gxeflow.pipeline.plan import FIRST_METHODS, Batch, Model, Pair, Plan, Scan
from gxeflow.pipeline.sample_sets import TraitSet, form_trait_sets, weighted_trait_set
from gxeflow.pipeline.study_data import Population
from gxeflow.wording import EVERYONE, file_name_part

USUAL_TRAITS = 32
TRAITS_FOR_A_CARD = 256  # of a scan. Fewer would leave it waiting for the genotypes
FEW_SAMPLE_SETS = 4  # each costs as much as a whole analysis with shared weights
CHOSEN = {
    "exact": "`{analysis}.missing: auto` chose `exact`: the traits form only {count} sample sets, so each is fitted on "
    "its own samples",
    "shared": "`{analysis}.missing: auto` chose `shared`: the traits form {count:,} sample sets, so each is weighted "
    "up to the samples that have the exposure and the covariates",
}
DROPPED = "{analyses} cannot allow for relatives, so there they are dropped, which leaves {count:,} samples"
TOGETHER = "{analyses}: {lacking:,} samples with this trait lack one of the exposures or more, and {count:,} are used"
NOT_PREDICTED = "`robust` does not fit this pair, so its scan is not adjusted for any predictions"
NOT_WEIGHTED = (
    "{analysis} fits this trait on its own samples, not by weights: the covariates or the exposure show a kind of "
    "sample in which it is hardly ever observed"
)


def add_analyses(plan: Plan, population: Population, clusters: Mapping[str, Flags]) -> dict[str, Flags]:
    """Returns the sample sets that they use."""
    config, sample_sets = plan.config, dict[str, Flags]()
    for exposure in config["exposures"]:
        pairs = _add_by_samples(plan, population, exposure, EVERYONE, config["analyses"], sample_sets)
        plan.pairs.extend(pairs.values())
        if analyses := [name for name in config["analyses"] if name in VARIANCE_ANALYSES]:
            for name, members in clusters.items():
                within = replace(population, steps={**population.steps, "in another cluster": members})
                for trait, pair in _add_by_samples(plan, within, exposure, name, analyses, sample_sets).items():
                    if pair.refusal and not pairs[trait].refusal:
                        pairs[trait].notes.append(f"cluster {name} is not analysed on its own: {pair.refusal}")
    losses = [warning for warning in costly_gaps(plan, population) if warning not in plan.notes]
    if not plan.batches and not plan.scans:
        raise InputError("\n".join(dict.fromkeys([*losses, *(pair.refusal or pair.notes[-1] for pair in plan.pairs)])))
    plan.notes.extend(losses)
    if config["scan"]["predictions"]:
        _add_predictions(plan)
    if plan.taken_together("scan"):
        _share_tests(plan)
    _batch_scans(plan)
    plan.pairs.sort(key=lambda pair: (config["traits"].index(pair.trait), config["exposures"].index(pair.exposure)))
    return sample_sets


def _add_by_samples(
    plan: Plan,
    population: Population,
    exposure: str,
    cluster: str,
    analyses: Sequence[str],
    sample_sets: dict[str, Flags],
) -> dict[str, Pair]:
    """The analyses that cannot allow for relatives, or that need every exposure, get sample sets of their own.

    A pair counts the samples of those that ask for least, and has a note of the others'.
    """
    kinds: dict[tuple[bool, bool], list[str]] = {}
    for name in analyses:
        drops = bool(population.relatives) and name != "scan" and not BLOCK_ANALYSES[name].keeps_relatives
        joins = bool(plan.taken_together(name))
        if name == "scan" or not joins or exposure == plan.config["exposures"][0]:
            kinds.setdefault((joins, drops), []).append(name)
    pairs: dict[str, Pair] = {}
    for (joins, drops), names in sorted(kinds.items()):
        own = population.without_relatives() if drops else population
        own = own.with_exposures(plan.config["exposures"]) if joins else own
        for trait, pair in _add_exposure(plan, own, exposure, cluster, names, sample_sets).items():
            words = {"analyses": " and ".join(names), "count": min(pair.remaining.values())}
            notes = [DROPPED.format(**words)] * drops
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
    """With the first one's samples and notes."""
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
    def add(one: TraitSet, names: Sequence[str], **chosen: str) -> None:
        if one.traits and names:
            sample_sets[one.sample_set] = one.members
            _add_trait_set(plan, one.with_context(population, plan, exposure), cluster, names, chosen)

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
            plan.options(name)["missing"],
            sum(not set(fitted).isdisjoint(one.traits) for one in trait_sets),
        )
        if missing == "auto":
            missing = "exact" if n_sets <= FEW_SAMPLE_SETS else "shared"
            if n_sets > 1 and cluster == EVERYONE:
                note = CHOSEN[missing].format(analysis=name, count=n_sets)
                plan.choices.append(f"with {exposure!r}, {note}")
        shared: Collection[str] = ()
        if missing == "shared" and fitted:
            add(weighted := weighted_trait_set(population, plan, exposure, fitted), [name], missing=missing)
            shared = weighted.traits
            for trait in set(fitted) - set(shared):
                pairs[trait].notes.append(NOT_WEIGHTED.format(analysis=name))
        for one in trait_sets:
            own = {trait: values for trait, values in one.traits.items() if trait in fitted and trait not in shared}
            add(replace(one, traits=own), [name], missing=missing)
    return pairs


def _unless_small(trait_set: TraitSet, smallest: int) -> TraitSet:
    if (n_samples := int(trait_set.members.sum())) >= smallest:
        return trait_set
    reason = f"it has {n_samples:,} samples with this trait, and `ancestry.smallest_cluster` is {smallest:,}"
    pairs = [replace(pair, refusal=reason, refused=list(VARIANCE_ANALYSES)) for pair in trait_set.pairs]
    return replace(trait_set, traits={}, pairs=pairs)


def _add_trait_set(
    plan: Plan, trait_set: TraitSet, cluster: str, analyses: Sequence[str], chosen: Mapping[str, str]
) -> None:
    """`chosen` has the options that were left to the plan."""
    context, sample_set, names = trait_set.context, trait_set.sample_set, list(trait_set.traits)
    assert context is not None
    exposure, covariates = trait_set.exposure_key, trait_set.covariates_key
    if "scan" in analyses:
        inputs = key_of(sample_set, exposure, context.exposure_levels, context.binary_labels, covariates)
        _add_scans(plan, trait_set, inputs)
    for analysis in analyses:
        if analysis not in BLOCK_ANALYSES or context.exposure_levels:
            continue
        models, options = [], plan.options(analysis) | dict(chosen)
        owner = BLOCK_ANALYSES[analysis].models_of or analysis
        split = BLOCK_ANALYSES[owner].split(context, plan.options(owner), plan.config["block_size"], plan.n_variants)
        for outline in BLOCK_ANALYSES[owner].outlines(context, plan.options(owner)):
            used = (outline.uses_exposure and exposure, outline.uses_covariates and covariates, outline.options)
            models.append(key_of(owner, outline.name, sample_set, cluster, *used))
            model = Model(owner, outline.name, sample_set, context.exposure_name, outline.size, split)
            plan.models[models[-1]] = model
        # Probes are made from the whole genome, so with them a block's fit depends on the other blocks too.
        genome = plan.blocking if plan.most_probes(model) else None
        added = _if_any(genome, split and vars(split))
        added += (plan.annotations, plan.blocking) * BLOCK_ANALYSES[analysis].is_annotated
        for run in spans(len(names), plan.config["traits_per_job"] or USUAL_TRAITS):
            traits, values = names[run], [trait_set.traits[name] for name in names[run]]
            observed = [int((~np.isnan(trait)).sum()) for trait in values]
            batch = Batch(
                analysis, context.exposure_name, traits, sample_set, len(values[0]), models, observed, cluster
            )
            plan.batches[key_of(models, exposure, covariates, _keyed(analysis, options), traits, values, *added)] = (
                batch
            )


def _if_any(*parts: Any) -> tuple[Any, ...]:
    """Parts of a key that the first release did not have. Where none applies, its files are found again."""
    return parts if any(parts) else ()


def _keyed(analysis: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as a key takes them, so that the first release's results are found where they still hold."""
    if BLOCK_ANALYSES[analysis].table:
        return {"analysis": analysis, "calibrate": options["calibrate"]}
    first = FIRST_METHODS.get(analysis, {})
    keyed = {name: value for name, value in options.items() if name not in first or value != first[name]}
    return keyed | {"null_traits": count_null_traits(options)} if analysis == "robust" else keyed


def _add_scans(plan: Plan, trait_set: TraitSet, context_key: str) -> None:
    context, options = trait_set.context, plan.options("scan")
    assert context is not None
    n_weights, curved = count_weights(context, options), bool(curved_exposures(context, options))
    for trait, values in trait_set.traits.items():
        stem = f"{file_name_part(trait)}.{file_name_part(context.exposure_name)}"
        scan = Scan(trait, context.exposure_name, trait_set.sample_set, len(values), n_weights, "", stem)
        binary = is_binary(values)
        added = _if_any(curved, binary and refit_below(options), not binary and options["scale"] == "rank")
        added += _if_any(plan.conditions)
        plan.scans[key_of(context_key, options["exposure_by_covariates"], trait, values, *added)] = scan


def _add_predictions(plan: Plan) -> None:
    """A scan's key takes in how its own trait is fitted, but not which other traits share the batch."""
    fitted = {
        (trait, batch.exposure): key
        for key, batch in plan.batches.items()
        if (batch.analysis, batch.cluster) == ("robust", EVERYONE)
        for trait in batch.traits
    }
    pairs, options = {(pair.trait, pair.exposure): pair for pair in plan.pairs}, plan.options("robust")
    for key, scan in list(plan.scans.items()):
        if (batch := fitted.get((scan.trait, scan.exposure))) is None:
            pairs[scan.trait, scan.exposure].warnings.setdefault("scan", []).append(NOT_PREDICTED)
            continue
        (model,) = plan.batches[batch].models
        split = plan.models[model].split
        how = model, plan.blocking, split and vars(split), options["ridge"], options["predicted_scale"]
        plan.scans[key_of(key, *how)] = replace(plan.scans.pop(key), predicted_by=batch)


def _share_tests(plan: Plan) -> None:
    first: dict[str, str] = {}
    for key, scan in list(plan.scans.items()):
        if (tested_by := first.setdefault(scan.trait, key)) != key:
            predicted_by = plan.scans[tested_by].predicted_by
            plan.scans[key_of(key, tested_by)] = replace(
                plan.scans.pop(key), tested_by=tested_by, predicted_by=predicted_by
            )


def _batch_scans(plan: Plan) -> None:
    """A batch has some traits with all their exposures, whatever their sample sets."""
    traits = plan.config["traits"]
    size = plan.config["traits_per_job"] or (TRAITS_FOR_A_CARD if plan.hardware.on_gpu else USUAL_TRAITS)
    ordered = sorted(plan.scans.items(), key=lambda item: traits.index(item[1].trait))
    members: dict[int, list[str]] = {}
    for key, scan in ordered:
        members.setdefault(traits.index(scan.trait) // size, []).append(key)
    # Dots in names, or a file system that ignores case, could give two scans one name.
    stems = Counter(scan.stem.casefold() for scan in plan.scans.values())
    plan.scans.clear()
    for key, scan in ordered:
        stem = scan.stem if stems[scan.stem.casefold()] == 1 else f"{scan.stem}-{key_of(scan.trait, scan.exposure)[:6]}"
        plan.scans[key] = replace(scan, scan_batch=key_of(members[traits.index(scan.trait) // size]), stem=stem)
