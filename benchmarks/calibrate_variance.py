"""Bias, coverage and false positives of the G×E estimate, on coalescent genotypes. It fails if `robust` misses.

python benchmarks/calibrate_variance.py [--traits N] [--samples N] [--seed S] [SCENARIO…]
"""

import argparse
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import msprime
import numpy as np
from runs import columns_of, variant_set
from scipy.stats import binom

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.ancestry.fit import decompose
from gxeflow.analyses.driver import Driver, fit_blocks
from gxeflow.analyses.regression import Estimate, Totals
from gxeflow.arrays import Floats
from gxeflow.cohort.variables import Context, Variable, encode_covariates
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.workspace import HOST, Workspace
from gxeflow.simulation.cohort import GXE_SHARE, populations_of, simulate_phenotypes
from gxeflow.simulation.scenarios import SCENARIOS, Scenario

TRAITS_PER_EXPOSURE = 50
SAMPLES_PER_VARIANT = 20  # in a block
REGIONS_FOR_COMPONENTS = 20
LEVEL, BIAS, COVERAGE, FALSE_POSITIVES = 0.05, 0.005, 0.93, (0.03, 0.075)
Row = tuple[str, float]  # estimator and truth


def coalescent_regions(rng: np.random.Generator, n: int, count: int, scenario: Scenario) -> Iterator[Floats]:
    """Unlinked regions of common variants. Populations split 1,000 generations ago, for an Fst near 0.05."""
    demography = msprime.Demography.isolated_model([10_000] * (scenario.populations + 1))
    demography.add_population_split(1000, derived=list(range(scenario.populations)), ancestral=scenario.populations)
    population, size = populations_of(n, scenario), n // SAMPLES_PER_VARIANT
    samples = [msprime.SampleSet(int(k), population=index) for index, k in enumerate(np.bincount(population))]
    for seed in rng.integers(1, 2**31, count).tolist():
        region = {"sequence_length": 4000 * size, "recombination_rate": 1e-8, "random_seed": seed}
        trees = msprime.sim_ancestry(samples, demography=demography, **region)
        alleles = msprime.sim_mutations(trees, 1.25e-8, model=msprime.BinaryMutationModel(), random_seed=seed)
        counts = alleles.genotype_matrix().reshape(-1, n, 2).sum(2)
        common = np.flatnonzero(np.abs(counts.mean(1) - 1) < 0.9)
        matrix = np.empty((n, size))
        matrix[np.argsort(population, kind="stable")] = counts[np.sort(rng.choice(common, size, replace=False))].T
        yield matrix


def estimates(name: str, blocks: list[Floats], traits: Floats, context: Context) -> list[Estimate]:
    """Each trait's G×E, on the analysis's first scale."""
    analysis, totals = BLOCK_ANALYSES[name], Totals()
    targets = analysis.targets(traits, context, {})
    variants, (rows, *_) = zip(*map(variant_set, blocks), strict=True)
    drivers = {
        one.name: Driver(analysis, {}, analysis.design(one.name, context, {}), rows, targets.values, Allocation())
        for one in analysis.outlines(context, {})
    }
    for _, model, fit in fit_blocks(variants, lambda _: drivers, Allocation()):
        totals.add(model, fit)
    return [next(one for one in of if one.component == "GxE") for of in analysis.estimates(totals, targets.statistics)]


def run(rng: np.random.Generator, scenario: Scenario, n: int, n_traits: int) -> dict[Row, list[Estimate]]:
    n_blocks = max(3, math.ceil(scenario.fewest_variants * SAMPLES_PER_VARIANT))
    regions = list(
        coalescent_regions(rng, n, REGIONS_FOR_COMPONENTS if scenario.populations > 1 else n_blocks, scenario)
    )
    blocks, components = regions[:n_blocks], {}
    if scenario.populations > 1:
        runs, settings = [columns_of(region, HOST) for region in regions], {"clusters": 0, "seed": 1}
        found = decompose(lambda: runs, n, Workspace.on_cpu(n), components=scenario.populations - 1, **settings)
        components = {f"PC{number}": values for number, values in enumerate(found.components.T, 1)}
    g = np.hstack([(block - block.mean(0)) / block.std(0) for block in blocks])
    per_exposure, rows = TRAITS_PER_EXPOSURE * (1 + scenario.interaction), defaultdict(list)
    for _ in range(-(-n_traits // TRAITS_PER_EXPOSURE)):
        scores = rng.standard_normal((2, per_exposure, g.shape[1])) @ g.T
        # The same seed gives the same values with and without the gaps.
        seed, whole = int(rng.integers(2**31)), replace(scenario, unobserved=0)
        cohort, uncut = (simulate_phenotypes(np.random.default_rng(seed), scores, kind) for kind in (scenario, whole))
        traits, values = (np.array(list(one.traits.values())).T for one in (cohort, uncut))
        covariates = {"age": cohort.others["age"], "sex": cohort.others["sex"]} | components
        # Complete cases need a Gram for each pattern of gaps, so there all traits take the first one's.
        complete = ~np.isnan(traits[:, 0])
        routes = {name: (name, values, complete) for name in ("robust", "monsterlm")}
        if scenario.unobserved:
            routes["robust, shared"] = "robust", traits, np.ones(n, dtype=bool)
        for label, (name, y, members) in routes.items():
            variables = {key: Variable(column[members]) for key, column in covariates.items()}
            context = Context("e", cohort.others["exposure"][members], encode_covariates(variables, members.sum()))
            estimated = estimates(name, [block[members] for block in blocks], y[members], context)
            for truth, one in zip(cohort.truth.values(), estimated, strict=True):
                rows[label, truth["GxE"]].append(one)
    return rows


def judge(found: list[Estimate], truth: float, *, small: bool) -> tuple[str, list[str]]:
    """The table's cells, and the targets that are missed. A small run allows for its own binomial noise."""
    value, se, log_p = np.array([(one.estimate, one.se, one.log_p) for one in found]).T
    count, bias, noise = len(found), value.mean() - truth, value.std(ddof=1) / math.sqrt(len(found))
    covered, rejected = (np.abs(value - truth) <= 1.96 * se).mean(), (log_p < math.log(LEVEL)).mean()
    least, (low, high) = COVERAGE, FALSE_POSITIVES
    if small:
        least, low, high = binom.ppf([0.001, 0.001, 0.999], count, [least, low, high]) / count
    misses = {
        "bias": abs(bias) >= BIAS and abs(bias) > 3 * noise,
        "coverage": covered < least,
        "false positives": truth == 0 and not low <= rejected <= high,
    }
    cells = f"{bias:+.4f} ± {noise:.4f} | {covered:.1%} | {rejected:.1%}"
    return cells, [name for name, missed in misses.items() if missed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=[name for name in SCENARIOS if name != "null"])
    parser.add_argument("--traits", type=int, default=1000, help="for each row")
    parser.add_argument("--samples", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=1)
    options, failed = parser.parse_args(), False
    print("| Scenario | True G×E | Estimator | Bias | Coverage | p < 0.05 | Misses |", "| --- " * 7 + "|", sep="\n")
    for name in options.scenarios:
        rng = np.random.default_rng([options.seed, list(SCENARIOS).index(name)])
        rows = run(rng, SCENARIOS[name], options.samples, options.traits)
        for truth in (0, GXE_SHARE):
            for estimator in (label for label, value in rows if value == truth):
                cells, misses = judge(rows[estimator, truth], truth, small=options.traits < 1000)
                print(f"| {name} | {truth:g} | {estimator} | {cells} | {', '.join(misses)} |", flush=True)
                failed |= bool(misses) and estimator != "monsterlm"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
