"""How often the scan rejects a true null. It fails where a rate is surely over 1.3 times its level.

python benchmarks/calibrate_scan.py [--tests N] [--samples N] [--workers N] [--seed S] [SCENARIO…]
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from runs import CORES, columns_of
from scipy.special import expit
from scipy.stats import poisson

from gxeflow.analyses.scan.families import family_of
from gxeflow.analyses.scan.family import TraitModel, fit_null
from gxeflow.analyses.scan.null_model import null_design
from gxeflow.analyses.scan.scanner import Scanner
from gxeflow.analyses.scan.skew import allowing_for_skew
from gxeflow.analyses.statistics import skewness
from gxeflow.arrays import Floats
from gxeflow.cohort.variables import Context, Variable, encode_covariates
from gxeflow.config import schema
from gxeflow.linalg.workspace import HOST, Workspace

TRAITS = 25
LEVELS, MOST = np.array([1e-3, 1e-5]), 1.3
DEFAULTS = {key: rule["default"] for key, rule in schema()["properties"]["scan"]["properties"].items()}


@dataclass(frozen=True)
class People:
    """Admixed samples, with allele counts [samples, variants] whose frequencies depend on their ancestry."""

    rng: np.random.Generator
    ancestry: Floats
    g: Floats

    def normal(self, *shape: int) -> Floats:
        return self.rng.standard_normal((*shape, len(self.g)))

    def exposed(self, share: float) -> Floats:
        return (self.rng.random(len(self.g)) < share).astype(float)

    def cases(self, log_odds: Floats) -> Floats:
        return (self.rng.random((TRAITS, len(self.g))) < expit(log_odds)).astype(float)

    def score(self) -> Floats:
        """Of variance 1, with an equal part from each variant."""
        return ((self.g - self.g.mean(0)) / self.g.std(0)).sum(1) / np.sqrt(self.g.shape[1])


def admixed(rng: np.random.Generator, n: int, n_variants: int, rarest: float) -> People:
    origin = rng.beta(0.5, 0.5, n)
    ends = np.exp(rng.uniform(np.log(rarest), np.log(0.5), n_variants)) * rng.uniform(0.6, 1.4, (2, n_variants))
    chances = np.column_stack([origin, 1 - origin]) @ ends
    return People(rng, origin, (rng.random((2, n, n_variants), np.float32) < chances).sum(0, dtype=float))


# Each gives the exposure, and [traits, samples] in which no variant interacts with it.


def uneven_noise(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    return e, 0.3 * e + people.normal(TRAITS) * np.sqrt(0.5 + e**2)


def rare_exposure(people: People) -> tuple[Floats, Floats]:
    e = people.exposed(0.05)
    return e, 0.5 * e + people.normal(TRAITS) * (1 + e)


def ancestry(people: People) -> tuple[Floats, Floats]:
    e = people.normal() + people.ancestry
    return e, people.ancestry + people.ancestry * e + people.normal(TRAITS)


def rare_cases(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    return e, people.cases(-4.9 + 0.3 * e + 0.5 * people.ancestry)


def rare_cases_exposed(people: People) -> tuple[Floats, Floats]:
    e = people.exposed(0.3)
    return e, people.cases(-5 + 0.4 * e + 0.5 * people.ancestry)


def uneven_liability(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    liability = 0.3 * e + people.normal(TRAITS) * np.sqrt(0.5 + 0.5 * e**2)
    return e, (liability > np.quantile(liability, 0.98, axis=1, keepdims=True)).astype(float)


def skewed_noise(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    return e, np.exp(0.2 * e + 0.8 * people.normal(TRAITS))


def skewed_both(people: People) -> tuple[Floats, Floats]:
    e, traits = skewed_noise(people)
    return np.exp(e), traits


def curved(people: People) -> tuple[Floats, Floats]:
    e = 0.7 * people.score() + 0.7 * people.normal()
    return e, 0.3 * e**2 + people.normal(TRAITS)


def skewed(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    return e, np.exp(0.5 * people.score() + 0.5 * e + 0.7 * people.normal(TRAITS))


def main_effect(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    return e, people.cases(-1 + np.log(3.3) * people.g.T + e)


@dataclass(frozen=True)
class Scenario:
    """With `few`, there are only as many variants as traits, and they are common and have effects.

    With `own`, each trait has one of them, and only that test counts. It has a hundredth as many tests.
    """

    simulate: Callable[[People], tuple[Floats, Floats]]
    few: bool = False
    own: bool = False
    options: dict[str, Any] = field(default_factory=dict)


PLAIN = (uneven_noise, rare_exposure, ancestry, rare_cases, rare_cases_exposed, uneven_liability)
SCENARIOS = {simulate.__name__: Scenario(simulate) for simulate in PLAIN} | {
    "curved": Scenario(curved, few=True),
    "skewed": Scenario(skewed, few=True, options={"scale": "rank"}),
    "main_effect": Scenario(main_effect, few=True, own=True),
    "skewed_noise": Scenario(skewed_noise),
    "skewed_both": Scenario(skewed_both),
}


def null_tests(scenario: Scenario, n: int, options: dict[str, Any], rng: np.random.Generator) -> Iterator[Floats]:
    """Endless log p [tests, 3], of the interaction, the joint and the marginal test."""
    n_variants, rarest = (TRAITS, 0.1) if scenario.few else (2000, 0.01)
    while True:
        origin = (people := admixed(rng, n, n_variants, rarest)).ancestry
        exposure, traits = scenario.simulate(people)
        design = null_design(Context("e", exposure, encode_covariates({"ancestry": Variable(origin)}, n)), options)
        kinds, everyone = ((family_of(trait, options), trait) for trait in traits), np.ones(n, dtype=bool)
        models = [TraitModel.of(everyone, family, design, fit_null(family, design, y), y.copy) for family, y in kinds]
        scanner = Scanner(models, options, {"maf": 0.01, "missing": 0.05}, Workspace.on_cpu(n_variants))
        for index, found in enumerate(scanner(columns_of(people.g, HOST), people.g.mean(0))):
            skew = float(skewness(fit.residual)) if (fit := models[index].fit).has_dispersion else 0
            found = allowing_for_skew(found.with_arrays(n=n), skew, 1)
            counted = (found.withheld == 0) & ((np.arange(n_variants) == index) | (not scenario.own))
            yield np.column_stack([found.log_p, found.log_p_joint, found.log_p_marginal])[counted]


def count(name: str, given: argparse.Namespace, worker: int) -> tuple[int, Floats]:
    """One worker's tests, and how many of them each kind of test rejects at each level."""
    torch.set_num_threads(1)
    scenario, rng = SCENARIOS[name], np.random.default_rng([given.seed, list(SCENARIOS).index(name), worker])
    options = DEFAULTS | scenario.options
    tests, rejected = 0, np.zeros((3, len(LEVELS)))
    for log_p in null_tests(scenario, given.samples, options, rng):
        tests, rejected = tests + len(log_p), rejected + (log_p[..., None] < np.log(LEVELS)).sum(0)
        if tests * given.workers >= given.tests / (100 if scenario.own else 1):
            break
    return tests, rejected


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--tests", type=int, default=1_000_000)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=CORES)
    parser.add_argument("--seed", type=int, default=1)
    given, failed = parser.parse_args(), False
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")  # for the workers
    columns = [f"{test}, {level:.0e}" for test in ("Interaction", "Joint", "Marginal") for level in LEVELS]
    print("| Scenario | Tests |", " | ".join(columns), "|\n" + "| --- " * 8 + "|")
    for name in given.scenarios:
        with ProcessPoolExecutor(given.workers, multiprocessing.get_context("spawn")) as pool:
            tests, rejected = map(sum, zip(*pool.map(partial(count, name, given), range(given.workers)), strict=True))
        rejected = rejected[: 1 if SCENARIOS[name].few else 3]  # a variant with an effect is null in one test only
        cells = [f"{ratio:.2f}" for ratio in (rejected / tests / LEVELS).ravel()]
        print(f"| `{name}` | {tests:,} |", " | ".join(cells + [""] * (6 - len(cells))), "|", flush=True)
        failed |= (rejected > poisson.ppf(0.999, MOST * tests * LEVELS)).any()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
