"""Traits from genetic scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gxeflow.model.arrays import Floats, Integers
from gxeflow.model.transforms import standardise
from gxeflow.simulation.scenarios import Scenario

G_SHARE = 0.2
GXE_SHARE = 0.1
E_SHARE = 0.02
ANCESTRY_BY_EXPOSURE_SHARE = 0.05
EXPOSED_SHARE = 0.1


@dataclass(frozen=True)
class Phenotypes:
    """`truth` has each trait's shares of the variance that is left beside the covariates and ancestry."""

    traits: dict[str, Floats]
    others: dict[str, Floats]
    truth: dict[str, dict[str, float]]


def populations_of(n_samples: int, scenario: Scenario) -> Integers:
    return np.arange(n_samples) % scenario.populations


def simulate_phenotypes(rng: np.random.Generator, scores: Floats, scenario: Scenario) -> Phenotypes:
    """`scores` is [2, traits, samples]: the genetic values that act alone, and those that act with the exposure."""
    n = scores.shape[2]
    exposure, population = _exposure(rng, n, scenario), populations_of(n, scenario)
    e, spread = standardise(exposure), np.ones(n)
    if scenario.uneven_noise:
        spread = np.sqrt(1 + (exposure if scenario.exposure == "rare" else e**2))
    traits, truth = {}, {}
    for index in range(scores.shape[1]):
        main, modifier = (_within(score, population) for score in scores[:, index])
        shares = {"G": G_SHARE, "GxE": GXE_SHARE if scenario.interaction and index % 2 == 0 else 0.0, "E": E_SHARE}
        parts = [(shares["G"], main), (shares["GxE"], modifier * e), (shares["E"], e)]
        if scenario.populations > 1:
            parts.append(
                (ANCESTRY_BY_EXPOSURE_SHARE, standardise(rng.standard_normal(scenario.populations)[population]) * e)
            )
        parts.append((1 - sum(share for share, _ in parts), spread * rng.standard_normal((n,))))
        trait = np.sum([np.sqrt(share) * standardise(part) for share, part in parts], axis=0) + 0.3 * population
        traits[f"trait{index + 1}"], truth[f"trait{index + 1}"] = trait, shares
    others: dict[str, Any] = {
        "exposure": exposure,
        "smoker": rng.random((n,)) < 0.3,
        "age": rng.integers(40, 70, n),
        "sex": rng.integers(1, 3, n),
    }
    if scenario.populations > 1:
        others["population"] = population + 1
    if scenario.unobserved:
        # The exposed and the old are missing more often, so complete cases are not a random sample.
        leaning = 0.5 * e + 0.5 * standardise(others["age"].astype(float))
        for trait in traits.values():
            reluctance = leaning + rng.logistic(size=n)
            trait[reluctance > np.quantile(reluctance, 1 - scenario.unobserved)] = np.nan
    return Phenotypes(traits, {name: values.astype(float) for name, values in others.items()}, truth)


def _exposure(rng: np.random.Generator, n: int, scenario: Scenario) -> Floats:
    draws = rng.standard_normal((n,))
    if scenario.exposure == "rare":
        return (draws > np.quantile(draws, 1 - EXPOSED_SHARE)).astype(float)
    return np.exp(0.75 * draws) if scenario.exposure == "skewed" else draws


def _within(score: Floats, population: Integers) -> Floats:
    return score - (np.bincount(population, score) / np.bincount(population))[population]
