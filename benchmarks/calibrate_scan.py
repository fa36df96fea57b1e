"""How often the scan rejects a true null. It fails if a rate at 1e-3 is above 1.3e-3.

python benchmarks/calibrate_scan.py [--tests N] [--seed S]
"""

import argparse
import sys
from collections.abc import Callable, Iterator

import numpy as np
from runs import columns_of
from scipy.special import expit

from gxeflow.analyses.scan import ScanResults, fit_null, null_design
from gxeflow.analyses.scan.scanner import Scanner
from gxeflow.analyses.scan.weights import TraitModel
from gxeflow.arrays import Floats
from gxeflow.cohort.variables import Context, Variable, encode_covariates
from gxeflow.linalg.workspace import HOST, Workspace

SAMPLES, VARIANTS, TRAITS = 10_000, 2_000, 25
LEVEL, MOST = 1e-3, 1.3e-3
OPTIONS = {"errors": "robust", "min_cell_count": 10}

# Takes each sample's ancestry, and gives the exposure and [traits, samples] on which no variant acts.
Scenario = Callable[[np.random.Generator, Floats], tuple[Floats, Floats]]


def _noise(rng: np.random.Generator) -> Floats:
    return rng.standard_normal((TRAITS, SAMPLES))


def noise_by_exposure(rng: np.random.Generator, ancestry: Floats) -> tuple[Floats, Floats]:
    e = rng.standard_normal(SAMPLES)
    return e, 0.3 * e + _noise(rng) * np.sqrt(0.5 + e**2)


def rare_exposure(rng: np.random.Generator, ancestry: Floats) -> tuple[Floats, Floats]:
    e = (rng.random(SAMPLES) < 0.05).astype(float)
    return e, 0.5 * e + _noise(rng) * (1 + e)


def ancestry_by_exposure(rng: np.random.Generator, ancestry: Floats) -> tuple[Floats, Floats]:
    e = rng.standard_normal(SAMPLES) + ancestry
    return e, ancestry + ancestry * e + _noise(rng)


def rare_cases(rng: np.random.Generator, ancestry: Floats) -> tuple[Floats, Floats]:
    e = rng.standard_normal(SAMPLES)
    return e, (rng.random((TRAITS, SAMPLES)) < expit(-4.9 + 0.3 * e + 0.5 * ancestry)).astype(float)


def rare_cases_binary_exposure(rng: np.random.Generator, ancestry: Floats) -> tuple[Floats, Floats]:
    e = (rng.random(SAMPLES) < 0.3).astype(float)
    return e, (rng.random((TRAITS, SAMPLES)) < expit(-5 + 0.4 * e + 0.5 * ancestry)).astype(float)


SCENARIOS: list[Scenario] = [
    noise_by_exposure,
    rare_exposure,
    ancestry_by_exposure,
    rare_cases,
    rare_cases_binary_exposure,
]


def null_scans(scenario: Scenario, rng: np.random.Generator) -> Iterator[ScanResults]:
    """Endless results on admixed samples, with allele frequencies from 1% to 50% that depend on ancestry."""
    while True:
        ancestry = rng.beta(0.5, 0.5, SAMPLES)
        ends = np.exp(rng.uniform(np.log(0.01), np.log(0.5), VARIANTS)) * rng.uniform(0.6, 1.4, (2, VARIANTS))
        chances = np.column_stack([ancestry, 1 - ancestry]) @ ends
        genotypes = (rng.random((2, SAMPLES, VARIANTS), np.float32) < chances).sum(0, dtype=float)
        exposure, traits = scenario(rng, ancestry)
        context = Context("exposure", exposure, encode_covariates({"ancestry": Variable(ancestry)}, SAMPLES))
        design = null_design(context, exposure_by_covariates=True)
        models = [TraitModel(np.ones(SAMPLES, dtype=bool), design, fit_null(design, trait)) for trait in traits]
        scanner = Scanner(models, OPTIONS, {"maf": 0.01, "missing": 0.05}, Workspace.on_cpu(VARIANTS))
        yield from scanner(columns_of(genotypes, HOST), genotypes.mean(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    options, worst = parser.parse_args(), 0.0
    print("scenario\ttests\tinteraction\tjoint\tmarginal")
    for number, scenario in enumerate(SCENARIOS):
        tests, rejected = 0, np.zeros(3)
        for results in null_scans(scenario, np.random.default_rng([options.seed, number])):
            log_p = np.column_stack([results.log_p, results.log_p_joint, results.log_p_marginal])[results.withheld == 0]
            tests, rejected = tests + len(log_p), rejected + (log_p < np.log(LEVEL)).sum(0)
            if tests >= options.tests:
                break
        print(scenario.__name__, tests, *(f"{rate:.2e}" for rate in rejected / tests), sep="\t", flush=True)
        worst = max(worst, rejected.max() / tests)
    sys.exit(f"A rate is above {MOST}" if worst > MOST else 0)


if __name__ == "__main__":
    main()
