"""How often the tests of scores and of sets reject a true null. It fails where a rate is surely over 1.3 times 1e-3.

python benchmarks/calibrate_beyond.py {scores,sets,main} [--tests N] [--samples N] [--seed S] [SCENARIO…]
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from calibrate_scan import DEFAULTS, MOST
from scipy.special import expit
from scipy.stats import poisson

from gxeflow.analyses.scan.families import family_of
from gxeflow.analyses.scan.family import TraitModel, fit_null
from gxeflow.analyses.scan.null_model import null_design
from gxeflow.analyses.scores.tested import ScoreTester
from gxeflow.analyses.sets import NUMBERS
from gxeflow.analyses.sets.model import SetModel
from gxeflow.arrays import Floats
from gxeflow.cohort.variables import Context, Variable, encode_covariates
from gxeflow.linalg.workspace import HOST

LEVEL, VARIANTS, FREQUENCIES, SETS_FOR_A_TRAIT = 1e-3, 30, (1e-4, 5e-3), 100
Simulate = Callable[[np.random.Generator, Floats, Floats], Floats]


def _normal(rng: np.random.Generator, ancestry: Floats) -> Floats:
    return rng.standard_normal(len(ancestry)) + ancestry


def _skewed(rng: np.random.Generator, ancestry: Floats) -> Floats:
    return np.exp(0.75 * _normal(rng, ancestry))


def _exposed(rng: np.random.Generator, ancestry: Floats) -> Floats:
    return 1.0 * (rng.random(len(ancestry)) < 0.1 + 0.2 * ancestry)


def _noise(rng: np.random.Generator, mean: Floats, e: Floats) -> Floats:
    return mean + rng.standard_normal(len(e)) * np.sqrt(0.5 + e**2 / e.var())


def _skewed_noise(rng: np.random.Generator, mean: Floats, e: Floats) -> Floats:
    return mean + (np.exp(0.8 * rng.standard_normal(len(e))) - math.exp(0.32)) * np.exp(0.3 * np.tanh(e - e.mean()))


def _log_normal(rng: np.random.Generator, mean: Floats, e: Floats) -> Floats:
    return mean + np.exp(1.2 * rng.standard_normal(len(e)))


def _mostly_zeros(rng: np.random.Generator, mean: Floats, e: Floats) -> Floats:
    return np.exp(mean / 2 + rng.standard_normal(len(e))) * (rng.random(len(e)) < 0.2)


def _cases(share: float) -> Simulate:
    return lambda rng, mean, e: 1.0 * (rng.random(len(e)) < expit(math.log(share) + mean - mean.mean()))


# Each has an exposure that goes with ancestry, and a trait from its mean and that exposure.
SCENARIOS: dict[str, tuple[Callable[[np.random.Generator, Floats], Floats], Simulate]] = {
    "unequal noise": (_normal, _noise),
    "skewed trait and exposure": (_skewed, _skewed_noise),
    "skewed trait, 20% exposed": (_exposed, _skewed_noise),
    "20% cases": (_normal, _cases(0.2)),
    "2% cases": (_normal, _cases(0.02)),
    "2% cases, skewed exposure": (_skewed, _cases(0.02)),
    "2% cases, 20% exposed": (_exposed, _cases(0.02)),
    "very skewed trait, 20% exposed": (_exposed, _log_normal),
    "80% zeros": (_normal, _mostly_zeros),
}


def model_of(name: str, rng: np.random.Generator, ancestry: Floats, genetic: Floats, e: Floats) -> TraitModel:
    """Ancestry raises the trait, and changes the exposure's effect."""
    gentle = np.tanh((e - e.mean()) / e.std() / 2)
    trait = SCENARIOS[name][1](rng, genetic + 0.5 * gentle + 0.5 * ancestry * (1 + gentle), e)
    design = null_design(Context("e", e, encode_covariates({"ancestry": Variable(ancestry)}, len(e))), DEFAULTS)
    family = family_of(trait, DEFAULTS)
    return TraitModel.of(np.ones(len(e), bool), family, design, fit_null(family, design, trait), trait.copy)


def of_scores(name: str, n: int, rng: np.random.Generator) -> Iterator[list[float]]:
    """The score goes with ancestry and the exposure. Its effect is curved, and changes with ancestry."""
    while True:
        e = SCENARIOS[name][0](rng, ancestry := rng.beta(0.5, 0.5, n))
        s = _normal(rng, ancestry) + 0.2 * np.tanh(e - e.mean())
        model = model_of(name, rng, ancestry, s * (0.2 + 0.05 * s + 0.2 * ancestry), e)
        found = None if model.fit.failure else ScoreTester(model, HOST, 1e-300)(torch.from_numpy(s[None]), [bool])[0]()
        if found and not found.refusal:
            yield [found.rows["scores"][0]["neg_log_10_p_value"] * -math.log(10)]


def of_sets(name: str, n: int, rng: np.random.Generator, *, of_main: bool = False) -> Iterator[list[float]]:
    """Each variant is from one ancestry. A fifth have a main effect, unless the test is `of_main` effects."""
    columns, share = (["p_main"], 0) if of_main else (["p_burden", "p_skat", "p_value"], 0.2)
    while True:
        e, sets, genetic = SCENARIOS[name][0](rng, ancestry := rng.beta(0.5, 0.5, n)), [], np.zeros(n)
        origins = np.cumsum([ancestry, 1 - ancestry], 1)
        for _ in range(SETS_FOR_A_TRAIT):
            counts = 1 + rng.poisson(2 * n * np.exp(rng.uniform(*np.log(FREQUENCIES), VARIANTS)))
            variants = np.repeat(np.arange(VARIANTS), counts)
            by_origin = [np.searchsorted(own, rng.random(len(variants)) * own[-1]) for own in origins]
            sets.append((variants, samples := np.where(variants % 2, *by_origin), np.ones(len(variants))))
            np.add.at(genetic, samples, (rng.normal(0, 0.4, VARIANTS) * (rng.random(VARIANTS) < share))[variants])
        tester = SetModel(model_of(name, rng, ancestry, genetic, e))
        for own in sets:
            found = dict(zip(NUMBERS, tester.test(*own), strict=True))
            yield from [[found[column] for column in columns]] * (not found["note"])


ANALYSES: dict[str, tuple[Callable[[str, int, np.random.Generator], Iterator[list[float]]], list[str]]] = {
    "scores": (of_scores, ["Interaction"]),
    "sets": (of_sets, ["Burden", "SKAT", "Both"]),
    "main": (partial(of_sets, of_main=True), ["Main effects"]),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("analysis", choices=list(ANALYSES))
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--tests", type=int, default=50_000)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    given, failed = parser.parse_intermixed_args(), False
    torch.set_num_threads(1)
    tests, columns = ANALYSES[given.analysis]
    print(
        "| Scenario |",
        " | ".join(f"{one}, 0.05 / 1e-3" for one in columns),
        "|\n" + "| --- " * (1 + len(columns)) + "|",
    )
    for name in given.scenarios:
        found = tests(name, given.samples, np.random.default_rng([given.seed, list(SCENARIOS).index(name)]))
        p = np.exp([next(found) for _ in range(given.tests)])
        cells = (f"{(own < 0.05).mean() / 0.05:.2f} / {(own < LEVEL).mean() / LEVEL:.2f}" for own in p.T)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
        failed |= bool(((p < LEVEL).sum(0) > poisson.ppf(0.999, MOST * given.tests * LEVEL)).any())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
