"""What a study does about the relatives and the ancestry that it finds, and what it must doubt where it does not."""

from dataclasses import replace

import numpy as np

from gxeflow.analyses.ancestry import MOST_SHARED, Ancestry
from gxeflow.analyses.kinship import AUTO, NONE, TABLES, FoundPairs, Impression, kinship_word
from gxeflow.cohort.relatives import Relatives
from gxeflow.cohort.selection import keeps_relatives
from gxeflow.cohort.variables import Variable
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.population import Population, set_key
from gxeflow.wording import FOUND_ANCESTRY, FOUND_RELATIVES, MANY_RELATIVES, MORE_ANCESTRY, counted

UNRESOLVED = (
    f"{MANY_RELATIVES}, and the variants are too few or too badly imputed to tell which; name a table as "
    "`samples.kinship`"
)
NO_PAIRS = "the variants are too few, or too badly imputed, to tell relatives from strangers, so no pairs are used"
TOO_SHORT = (
    "the variants are too few, or lie too near each other, to show all ancestry; it must be among the covariates"
)
ANCESTRY_OR_LD = (
    f"{MORE_ANCESTRY} span, or else LD from their first variants to their last; give their chromosomes or positions, "
    "or ancestry components as covariates"
)


def after_looking(plan: Plan, population: Population, seen: Impression) -> Plan:
    """Ask for the jobs that the look calls for, where the config leaves that open."""
    plan = replace(plan, awaits_look=False, first_look=plan.look)
    if not (seen.is_long or seen.has_structure):
        plan = replace(plan, choices=[*plan.choices, TOO_SHORT])
    if seen.has_structure and not seen.is_long and plan.may_find_structure:
        plan = replace(plan, doubts=[*plan.doubts, ANCESTRY_OR_LD])
    if seen.has_relatives is None and kinship_word(plan.config["samples"]) is None:
        plan = replace(plan, remedies=[*plan.remedies, f"{NO_PAIRS}; name a table of any as `samples.kinship`"])
    if seen.has_relatives and kinship_word(plan.config["samples"]) is None:
        plan = replace(plan, awaits_kinship=True, kinship_set=set_key(population.selected()))
    if seen.has_structure and seen.is_long and plan.config["ancestry"]["components"] is None:
        plan = replace(plan, awaits_ancestry=True, finds_structure=True)
    return plan


def with_pairs(plan: Plan, population: Population, found: FoundPairs) -> tuple[Plan, Population]:
    places, settings = np.flatnonzero(population.selected()), plan.config["samples"]
    pairs, plan = (
        Relatives.of(places[found.first], places[found.second], found.kinship),
        replace(plan, awaits_kinship=False),
    )
    if not found.are_resolved and kinship_word(settings) is None:
        plan = replace(plan, doubts=[*plan.doubts, UNRESOLVED])
    elif not found.are_resolved:  # the next look says whether there are any
        plan = replace(plan, remedies=[*plan.remedies, NO_PAIRS])
    elif pairs and kinship_word(settings) is None:
        treatment = "kept, and allowed for" if keeps_relatives(settings) else "broken by dropping samples"
        done = f"{FOUND_RELATIVES}: {counted(len(pairs), 'pair')} with a kinship over {found.lowest:.3g}, {treatment}"
        plan = replace(plan, remedies=[*plan.remedies, done])
    return plan, population.with_pairs(pairs, settings)


def with_components(plan: Plan, population: Population, found: Ancestry) -> tuple[Plan, Population]:
    """Add the components as columns. A sample that the keep and drop lists remove has none."""
    count, plan = found.components.shape[1], replace(plan, awaits_ancestry=False)
    if plan.finds_structure and count:
        doubts = [f"{MORE_ANCESTRY} and {MOST_SHARED} components span; raise `ancestry.components`"]
        done = f"{FOUND_ANCESTRY}: {counted(min(count, MOST_SHARED), 'component')} joined the covariates"
        plan = replace(plan, remedies=[*plan.remedies, done], n_components=min(count, MOST_SHARED))
        plan = replace(plan, doubts=[*plan.doubts, *doubts]) if count > MOST_SHARED else plan
    components = np.full((len(selected := population.selected()), count), np.nan)
    components[selected] = found.components
    columns = dict(zip(plan.components, map(Variable, components.T), strict=False))
    files = {**population.files, **dict.fromkeys(columns, "ancestry")}
    return plan, replace(population, columns={**population.columns, **columns}, files=files)


def doubts(plan: Plan, last_look: Impression | None) -> list[str]:
    """List what the cohort has that the study does not allow for."""
    found, word = list(plan.doubts), kinship_word(plan.config["samples"])
    remedies = {
        NONE: "remove `samples.kinship: none`",
        TABLES: "`samples.kinship` lacks their pairs, so complete or remove it",
        AUTO: "the variants do not show all their pairs, so name a table as `samples.kinship`",
    }
    if last_look and last_look.has_relatives and (word in remedies or (word is None and not plan.adjusts)):
        remedy = remedies[word] if word and plan.adjusts else "set `samples.kinship: auto`"
        found.append(f"{MANY_RELATIVES}, and what families share can pass for G and G×E; {remedy}")
    if last_look and last_look.has_structure and (last_look.is_long or plan.adjusts) and not plan.may_find_structure:
        remedy = "remove or raise" if plan.adjusts else "set"
        found.append(f"{MORE_ANCESTRY} span, which can pass for G and G×E; {remedy} `ancestry.components`")
    return found
