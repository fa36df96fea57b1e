"""Looking at an array study's cohort, and allowing for what is found, as a workflow's first jobs do."""

from gxeflow.analyses.ancestry.shared import find_shared
from gxeflow.analyses.kinship import Impression
from gxeflow.analyses.kinship.find import find_pairs
from gxeflow.analyses.look import look_at
from gxeflow.api.arguments import Held
from gxeflow.arrays import Flags, Floats
from gxeflow.cohort.variables import filled_covariates
from gxeflow.genotypes.autosomes import Ends
from gxeflow.genotypes.blocks import SampleRows
from gxeflow.pipeline import cohort_findings
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.population import Population
from gxeflow.threads import job_threads


def allow_for_cohort(plan: Plan, population: Population, held: Held) -> tuple[Plan, Population, list[str]]:
    """Give the plan and the samples with any relatives and components, and the doubts that are left."""

    def of_samples(members: Flags) -> tuple[SampleRows, Floats]:
        columns = {name: population.columns[name] for name in plan.spanning}
        return {key: own[members] for key, own in held.rows.items()}, filled_covariates(columns, members)

    def look(members: Flags) -> Impression:
        return look_at(held.files, *of_samples(members), job_threads(), is_regional=False)

    if not (plan.adjusts and plan.can_look):
        return plan, population, []
    seen = look(population.selected() if population.unrelated is None else population.unrelated)
    plan = cohort_findings.after_looking(plan, population, seen)
    rows, covariates = of_samples(population.selected())
    if task := plan.kinship:
        with plan.hardware.allocate() as allocation:
            pairs = find_pairs(held.files, rows, task.lowest, allocation, by_default=True)
        plan, population = cohort_findings.with_pairs(plan, population, pairs)
    if plan.finds_structure:
        unrelated = None if population.unrelated is None else population.unrelated[population.selected()]
        with plan.hardware.allocate() as allocation:
            found = find_shared(Ends.of(held.files), rows, covariates, unrelated, plan.shared_variants, allocation)
        plan, population = cohort_findings.with_components(plan, population, found)
    return plan, population, cohort_findings.doubts(plan, seen)
