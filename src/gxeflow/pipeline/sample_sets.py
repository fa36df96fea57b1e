"""Forming each trait's sample set, and refusing the pairs of trait and exposure that cannot be analysed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.scan.cost import count_null_columns
from gxeflow.analyses.scan.families import family_of
from gxeflow.analyses.scan.null_model import count_cases
from gxeflow.analyses.statistics import Observation, is_binary
from gxeflow.arrays import Flags, Floats
from gxeflow.cohort.variables import Context, Variable, are_plainly_independent, independent_columns, restricted
from gxeflow.pipeline import trait_types
from gxeflow.pipeline.plan import Pair, Plan
from gxeflow.pipeline.population import Population, set_key
from gxeflow.pipeline.tasks import Predictors
from gxeflow.threads import in_threads, planning_threads
from gxeflow.wording import NO_EXPOSURE, counted

FEWEST_SAMPLES = 10
MOST_CATEGORIES = 20
FOLLOWS_FROM_COVARIATES = "is redundant: it follows from the covariates, so remove those that copy it"


@dataclass(frozen=True)
class TraitSet:
    """The traits that share a sample set under one exposure. `traits` holds only those that are not refused.

    Repeated measures share their `visits` too.
    """

    sample_set: str
    members: Flags
    context: Context | None
    traits: dict[str, Floats]
    pairs: list[Pair]
    predictors: Predictors | None = None
    visits: Flags | None = None

    def with_context(self, population: Population, plan: Plan, exposure: str) -> "TraitSet":
        if self.context:
            return self
        context, predictors = population.context(self.members, exposure, plan.covariates, self.visits)
        return replace(self, context=context, predictors=predictors)


def form_trait_sets(population: Population, plan: Plan, exposure: str, analyses: Sequence[str]) -> Iterator[TraitSet]:
    """Group the traits by their sample sets under this exposure. Each context is large, so callers should keep few."""
    sharing: dict[tuple[str, str | None], tuple[TraitSet, dict[str, dict[str, int]]]] = {}
    later_steps = _later_steps(population, plan, exposure)
    for trait in plan.config["traits"]:
        members, visits = np.ones(plan.n_samples, dtype=bool), None
        remaining = {"genotyped": population.n_in_any_file, "not in every genotype file": plan.n_samples}
        steps = {**population.steps, **trait_types.steps_of(population, plan.config, trait), **later_steps}
        if trait in (long := population.long).columns:
            visits = population.visits_with([trait])
            for step, names in zip(later_steps, ([exposure, *population.together], plan.covariates), strict=True):
                visits &= population.visits_with(names)
                steps[step] = long.visits.have_any(visits, plan.n_samples)
        for step, passes in steps.items():
            members &= passes
            remaining[step] = int(np.count_nonzero(members))
        visits = None if visits is None else visits & members[long.visits.samples]
        own = TraitSet(set_key(members), members, None, {}, [], visits=visits)
        sharing.setdefault((own.sample_set, None if visits is None else set_key(visits)), (own, {}))[1][trait] = (
            remaining
        )
    return in_threads(
        lambda own: _trait_set(population, plan, exposure, list(analyses), *own), sharing.values(), planning_threads()
    )


def weighted_trait_set(population: Population, plan: Plan, exposure: str, traits: Sequence[str]) -> TraitSet:
    """Form the sample set without regard to any trait, with those of `traits` that can be weighted up to it."""
    steps = [*population.steps.values(), *_later_steps(population, plan, exposure).values()]
    members = np.logical_and.reduce(steps)
    shared = TraitSet(set_key(members), members, None, {}, []).with_context(population, plan, exposure)
    assert shared.context is not None
    observation, rows = Observation(shared.context), np.flatnonzero(members)

    def values_if_weighted(trait: str) -> Floats | None:
        values = restricted(population.columns[trait], rows).values
        return values if observation.can_weight(~np.isnan(values)) else None

    found = zip(traits, in_threads(values_if_weighted, traits, planning_threads()), strict=True)
    return replace(shared, traits={trait: values for trait, values in found if values is not None})


def _later_steps(population: Population, plan: Plan, exposure: str) -> dict[str, Flags]:
    adjusted = np.logical_and.reduce([np.ones(plan.n_samples, dtype=bool), *map(population.has, plan.covariates)])
    return {"exposure missing": population.has(exposure), "covariate missing": adjusted}


def _trait_set(
    population: Population,
    plan: Plan,
    exposure: str,
    analyses: list[str],
    trait_set: TraitSet,
    counts: dict[str, dict[str, int]],
) -> TraitSet:
    n = int(trait_set.members.sum())

    def fault(name: str, cause: str) -> str:
        return str(population.fault(name, cause))

    if n < FEWEST_SAMPLES:
        cause = f"only {n} genotyped samples have this trait, the exposure {exposure!r} and every covariate"
        pairs = [Pair(trait, exposure, counts[trait], [], fault(trait, cause), analyses) for trait in counts]
        return replace(trait_set, pairs=pairs)

    trait_set = trait_set.with_context(population, plan, exposure)
    context, used = trait_set.context, population.among([exposure, *counts], trait_set.members, trait_set.visits)
    assert context is not None
    matrix = np.array([variable.values for variable in used.values()]).T
    # Too many categories are refused below, before anything is made of them.
    terms = _exposure_terms(context) if len(context.exposure_levels) <= MOST_CATEGORIES else matrix[:, :0]
    terms = np.column_stack([terms, *(other.values for other in context.others.values())])
    if are_plainly_independent(context.covariates.values, terms, *(used[name].values[:, None] for name in counts)):
        explained = with_exposure = [False] * len(used)
    else:
        explained, with_exposure = context.covariates.explain(matrix, terms)
    causes = {name: _objection(used[name], redundant) for name, redundant in zip(used, explained, strict=True)}
    if context.exposure_levels:
        causes[exposure] = _objection_to_categories(context)
    if exposure == NO_EXPOSURE:
        causes[exposure] = None
    determined = dict(zip(used, with_exposure, strict=True))
    shared_notes = [*context.covariates.notes, *_coding("exposure", exposure, used[exposure])]
    shared_notes += _notes_on_visits(population, [exposure, *plan.covariates], context)
    if relatives := context.relatives:
        n_related = len(np.union1d(relatives.first, relatives.second))
        shared_notes.append(
            f"{n_related:,} of the {n:,} samples have a relative among them, in {counted(len(relatives), 'pair')}"
        )
    if exposure in plan.covariates:
        shared_notes.append(f"{exposure!r} is the exposure here, so it is not also a covariate")

    of_context = next((fault(name, cause) for name, cause in _objections_to_several(context)), None)
    of_context = of_context or next(
        filter(None, (BLOCK_ANALYSES[name].objection(context) for name in analyses if name in BLOCK_ANALYSES)), None
    )
    pairs, n_columns = [], count_null_columns(context, plan.config["scan"])
    predictors = {*context.exposures, *plan.covariates}
    for trait in counts:
        refusal, kind, values = of_context, trait_types.type_of(population, plan.config, trait), used[trait].values
        unfit = trait_types.objection_to_scan(plan.config, trait, values, predictors, n_columns)
        if causes[exposure]:
            refusal = fault(exposure, f"the exposure {causes[exposure]}")
        elif unfit and {"scan", "scores"} & set(analyses):
            refusal = fault(trait, f"the trait {unfit}")
        elif exposure == NO_EXPOSURE and (kind not in (None, "quantitative") or (not kind and is_binary(values))):
            refusal = fault(trait, "the trait is not one quantity for each sample, so only an exposure gives it a test")
        elif kind == "survival":
            pass  # all may have the event, since their times differ
        elif causes[trait]:
            refusal = fault(trait, f"the trait {causes[trait]}")
        elif determined[trait]:
            source = "the exposures" if context.others else f"the exposure {exposure!r}"
            refusal = fault(trait, f"the trait follows from {source} and any covariates")
        coding = (
            [] if kind not in (None, "binary") and used[trait].levels is None else _coding("trait", trait, used[trait])
        )
        notes = [*shared_notes, *coding, *trait_types.notes_on(trait, values, kind)]
        if refusal:
            pairs.append(Pair(trait, exposure, counts[trait], notes, refusal, analyses))
            continue
        skipped, lacking = list[str](), [name for name in analyses if name not in ("scan", "scores")]
        if lacking and context.exposure_levels:
            skipped, cause = (
                lacking,
                f"has {len(context.exposure_levels)} categories, and only `scan` and `scores` take more than two",
            )
            notes.append(fault(exposure, f"the exposure {cause}, so it is skipped by {' and '.join(skipped)}"))
        elif skipped := [
            name for name in lacking if kind in trait_types.ONLY_SCANNED or (name, kind) == ("sets", "ordinal")
        ]:
            cause = (
                f"is {trait_types.ONLY_SCANNED[kind]}, for which only `scan` and `scores` have a method"
                if kind in trait_types.ONLY_SCANNED
                else "is ordinal"
            )
            notes.append(fault(trait, f"the trait {cause}, so it is skipped by {' and '.join(skipped)}"))
        caveats = {name: _caveats(name, values, kind, plan) for name in analyses if name not in skipped}
        n_cases = count_cases(family_of(values, plan.config["scan"], kind).classes(values))
        pairs.append(Pair(trait, exposure, counts[trait], notes, None, [], skipped, caveats, n_cases))
    traits = {pair.trait: used[pair.trait].values for pair in pairs if not pair.refusal}
    return replace(trait_set, traits=traits, pairs=pairs)


def _notes_on_visits(population: Population, names: Sequence[str], context: Context) -> list[str]:
    if visits := context.visits:
        return [f"the {len(visits.starts):,} samples have {len(visits):,} visits"]
    changing = ", ".join(repr(name) for name in dict.fromkeys(names) if name in population.long.columns)
    return [f"a trait with one value for each sample takes the first known value of {changing}"] * bool(changing)


def _caveats(analysis: str, trait: Floats, kind: str | None, plan: Plan) -> list[str]:
    if analysis == "scan":
        return trait_types.caveats_of_scan(plan.config, kind)
    return BLOCK_ANALYSES[analysis].caveats(trait, plan.options(analysis)) if analysis in BLOCK_ANALYSES else []


def _objection(variable: Variable, redundant: bool) -> str | None:
    if variable.values.min() == variable.values.max():
        return f"is constant: it has the same value in all {len(variable.values):,} samples of the sample set"
    if variable.levels is not None and len(variable.levels) > 2:
        shown = ", ".join(map(repr, variable.levels[:3]))
        cause = f"has {len(variable.levels):,} categories ({shown}…), but must be numeric or have two"
        advice = "If they are the labels of numbers, list it in `tables.numeric`"
        return f"{cause}. List any that mean missing in `tables.missing`. {advice}"
    if redundant:
        return FOLLOWS_FROM_COVARIATES
    return None


def _exposure_terms(context: Context) -> Floats:
    exposure, n_levels = context.exposure[:, None], len(context.exposure_levels)
    return (exposure == np.arange(1, n_levels)).astype(float) if n_levels else exposure


def _objection_to_categories(context: Context) -> str | None:
    n_levels = len(context.exposure_levels)
    if n_levels > MOST_CATEGORIES:
        return f"has {n_levels:,} categories, and may have {MOST_CATEGORIES}"
    columns = np.hstack([context.covariates.values, _exposure_terms(context)])
    return FOLLOWS_FROM_COVARIATES if len(independent_columns(columns)) < columns.shape[1] else None


def _objections_to_several(context: Context) -> Iterator[tuple[str, str]]:
    """Yield each exposure that cannot be taken with the others, and why."""
    if not context.others:
        return
    levels = {context.exposure_name: context.exposure_levels} | {
        name: one.levels for name, one in context.others.items()
    }
    for name, own in levels.items():
        if len(own or ()) > 2:
            yield name, f"the exposure has {len(own or ())} categories, and may have two if it is taken with others"
    columns, first = (
        np.column_stack([context.covariates.values, *context.exposures.values()]),
        len(context.covariates.names),
    )
    kept = independent_columns(columns)
    for index, name in enumerate(context.exposures, first):
        if index not in kept:
            yield name, "the exposure is constant, or follows from the other exposures and any covariates; remove it"


def _coding(role: str, name: str, variable: Variable) -> list[str]:
    if not is_binary(variable.values):
        return []
    if variable.levels is None:
        return [f"{role} {name!r} is binary: {variable.values.max():g} against {variable.values.min():g}"]
    return [f"{role} {name!r} is binary: {variable.levels[1]!r} is coded 1 and {variable.levels[0]!r} is coded 0"]
