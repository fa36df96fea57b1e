"""Filling a plan with its pairs, models, batches and scans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gxeflow.errors import InputError
from gxeflow.model.arrays import Flags
from gxeflow.model.registry import BLOCK_ANALYSES, VARIANCE_ANALYSES
from gxeflow.planning.keys import key_of
from gxeflow.planning.plan import Batch, Model, Pair, Plan
from gxeflow.planning.population import Population
from gxeflow.planning.sample_sets import Group, form_groups, shared_group
from gxeflow.planning.scans import add_scans, group_scans
from gxeflow.report.names import EVERYONE

NOT_WEIGHTED = (
    "robust fits this trait on its own samples, not by weights: the covariates or the exposure show a kind of "
    "sample in which it is hardly ever observed"
)


def add_analyses(plan: Plan, population: Population, clusters: Mapping[str, Flags]) -> dict[str, Flags]:
    """Returns the sample sets that they use."""
    config, sample_sets = plan.config, dict[str, Flags]()
    for exposure in config["exposures"]:
        pairs = _add_exposure(plan, population, exposure, EVERYONE, config["analyses"], sample_sets)
        plan.pairs.extend(pairs.values())
        if analyses := [name for name in config["analyses"] if name in VARIANCE_ANALYSES]:
            for name, members in clusters.items():
                within = replace(population, steps={**population.steps, "in another cluster": members})
                for trait, pair in _add_exposure(plan, within, exposure, name, analyses, sample_sets).items():
                    if pair.refusal and not pairs[trait].refusal:
                        pairs[trait].notes.append(f"cluster {name} is not analysed on its own: {pair.refusal}")
    if not plan.batches and not plan.scans:
        raise InputError("\n".join(dict.fromkeys(str(pair.refusal) for pair in plan.pairs)))
    group_scans(plan)
    plan.pairs.sort(key=lambda pair: (config["traits"].index(pair.trait), config["exposures"].index(pair.exposure)))
    return sample_sets


def _add_exposure(
    plan: Plan,
    population: Population,
    exposure: str,
    label: str,
    analyses: Sequence[str],
    sample_sets: dict[str, Flags],
) -> dict[str, Pair]:
    groups = list(form_groups(population, plan, exposure))
    if label != EVERYONE:
        groups = [_unless_small(group, plan.config["ancestry"]["smallest_cluster"]) for group in groups]
    pairs = {pair.trait: pair for group in groups for pair in group.pairs}
    work = [(group, list(analyses)) for group in groups]
    fitted = [trait for trait in plan.config["traits"] if "robust" not in pairs[trait].refused]
    if "robust" in analyses and plan.config["robust"]["missing"] == "shared" and fitted:
        shared = shared_group(population, plan, exposure, fitted)
        work = [(group, [name for name in analyses if name != "robust"]) for group in groups] + [(shared, ["robust"])]
        for group in groups:
            own = {trait: values for trait, values in group.traits.items() if trait not in shared.traits}
            work.append((replace(group, traits=own), ["robust"]))
        for trait in set(fitted) - set(shared.traits):
            pairs[trait].notes.append(NOT_WEIGHTED)
    for group, names in work:
        if group.traits and names:
            sample_sets[group.sample_set] = group.members
            _add_group(plan, group, label, names)
    return pairs


def _unless_small(group: Group, smallest: int) -> Group:
    if (n_samples := int(group.members.sum())) >= smallest:
        return group
    reason = f"it has {n_samples:,} samples with this trait, and `ancestry.smallest_cluster` is {smallest:,}"
    pairs = [replace(pair, refusal=reason, refused=list(VARIANCE_ANALYSES)) for pair in group.pairs]
    return replace(group, traits={}, pairs=pairs)


def _add_group(plan: Plan, group: Group, label: str, analyses: Sequence[str]) -> None:
    context, names, size = group.context, list(group.traits), plan.config["traits_per_job"]
    assert context is not None
    n_samples = len(context.exposure)
    exposure = key_of(context.exposure_name, context.exposure)
    covariates = key_of(context.covariates.names, context.covariates.values, plan.ancestry)
    if "scan" in analyses:
        add_scans(
            plan, group, key_of(group.sample_set, exposure, context.exposure_levels, context.binary_labels, covariates)
        )
    for analysis in analyses:
        if analysis not in BLOCK_ANALYSES or context.exposure_levels:
            continue
        models, options = [], plan.options(analysis)
        for shape in BLOCK_ANALYSES[analysis].shapes(context, options):
            used = (shape.uses_exposure and exposure, shape.uses_covariates and covariates, shape.options)
            models.append(key_of(analysis, shape.name, group.sample_set, label, *used))
            sizes = (n_samples, shape.columns_per_variant, shape.fixed_columns, shape.sorts_values)
            which = (analysis, shape.name, group.sample_set, context.exposure_name)
            plan.models[models[-1]] = Model(*which, *sizes, targets_per_trait=shape.targets_per_trait)
        for start in range(0, len(names), size):
            traits = names[start : start + size]
            values = [group.traits[name] for name in traits]
            observed = [int((~np.isnan(trait)).sum()) for trait in values]
            batch = Batch(analysis, context.exposure_name, traits, group.sample_set, n_samples, models, observed, label)
            plan.batches[key_of(models, exposure, covariates, options, traits, values)] = batch
