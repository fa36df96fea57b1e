"""Preparing exposures and traits. A model's file is a recipe for X, never X itself."""

import logging

from gxeflow.io.array_records import write_arrays
from gxeflow.model.registry import BLOCK_ANALYSES
from gxeflow.planning.plan import Plan
from gxeflow.planning.study_data import StudyData

log = logging.getLogger(__name__)


def design_model(plan: Plan, model: str) -> None:
    found = plan.models[model]
    context = StudyData(plan).context(found.sample_set, found.exposure)
    recipe = BLOCK_ANALYSES[found.analysis].recipe(found.name, context, plan.options(found.analysis))
    write_arrays(plan.paths.recipe(model), recipe, vars(found))


def design_traits(plan: Plan, batch: str) -> None:
    found, data = plan.batches[batch], StudyData(plan)
    context = data.context(found.sample_set, found.exposure)
    for note in context.covariates.notes:
        log.debug("%s", note)
    traits = data.traits(found.sample_set, found.traits)
    targets = BLOCK_ANALYSES[found.analysis].targets(traits, context, plan.options(found.analysis))
    write_arrays(plan.paths.targets(batch), targets, vars(found))
