"""How often the tests of `scan.tests` reject a true null. It fails where a rate is surely over 1.3 times its level.

python benchmarks/calibrate_further.py [--tests N] [--samples N] [--seed S] [SCENARIO…]

Two steps are judged by the share of scans, of 2,000 variants, in which any variant passes its limit.
"""

import argparse
import sys
import warnings
from collections.abc import Callable

import calibrate_scan as scenarios
import numpy as np
import pandas as pd
from calibrate_scan import MOST, TRAITS, People, admixed
from scipy.special import expit
from scipy.stats import poisson

import gxeflow
from gxeflow.arrays import Floats

LEVEL, FAMILY_LEVEL, VARIANTS = 1e-3, 0.05, 2000
COLUMNS = {"p_variance": "variance", "p_curve": "curve", "p_3df": "3df"}


def heavy_tails(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    return e, 0.3 * e + people.rng.standard_t(3, (TRAITS, len(e)))


def ancestry_noise(people: People) -> tuple[Floats, Floats]:
    e = people.normal() + people.ancestry
    return e, people.ancestry * (1 + e + 0.5 * e**2) + people.normal(TRAITS) * (1 + people.ancestry)


def rare_cases_skewed(people: People) -> tuple[Floats, Floats]:
    e = np.exp(0.75 * people.normal())
    return e, people.cases(-4.9 + 0.3 * np.log(e) + 0.5 * people.ancestry)


def common_cases(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    return e, people.cases(-1.5 + 0.5 * e + 0.5 * people.ancestry)


def shifts(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    return e, 0.6 * people.g.T[:TRAITS] + 0.3 * e + people.rng.gamma(4, 0.5, (TRAITS, len(e)))


def large_odds(people: People) -> tuple[Floats, Floats]:
    e = people.normal()
    return e, (people.rng.random((TRAITS, len(e))) < expit(-3 + np.log(3) * people.g.T[:TRAITS] + 0.5 * e)) * 1.0


# In these, each trait has one common variant with a main effect, and only that test counts.
OWN = (shifts, large_odds)
PLAIN = scenarios.uneven_noise, scenarios.rare_exposure, scenarios.skewed_both, heavy_tails, ancestry_noise
SCENARIOS = {one.__name__: one for one in (*PLAIN, common_cases, scenarios.rare_cases, rare_cases_skewed, *OWN)}


def scanned(simulate: Callable[[People], tuple[Floats, Floats]], n: int, rng: np.random.Generator) -> pd.DataFrame:
    people = admixed(rng, n, *((TRAITS, 0.1) if simulate in OWN else (VARIANTS, 0.01)))
    exposure, traits = simulate(people)
    tests, plain = [*COLUMNS.values(), "two_step"], {"kinship": "none", "components": 0, "lead_p": 1e-300}
    tests = tests[:2] if simulate in OWN else tests
    rows = gxeflow.scan(people.g, pd.DataFrame(traits.T), exposure, people.ancestry, tests=tests, **plain).variants
    rows = rows[rows.note.isna()]
    return rows[rows.trait == [f"trait{int(one) + 1}" for one in rows.id]] if simulate in OWN else rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--tests", type=int, default=500_000)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    given, failed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    print("| Scenario | Tests | Level | `variance` | `curve` | `3df` | `two_step`, of scans |\n" + "| --- " * 7 + "|")
    for name in given.scenarios:
        simulate, rng = SCENARIOS[name], np.random.default_rng([given.seed, list(SCENARIOS).index(name)])
        wanted, level = (given.tests / 500, FAMILY_LEVEL) if simulate in OWN else (given.tests, LEVEL)
        found = [scanned(simulate, given.samples, rng)]
        while sum(map(len, found)) < wanted:
            found.append(scanned(simulate, given.samples, rng))
        rows, cells = pd.concat(found, keys=range(len(found)), names=["round"]), []
        for column in COLUMNS:
            rejected = (rows[column] < level).sum() if column in rows else np.nan
            cells.append(f"{rejected / len(rows) / level:.2f}".replace("nan", ""))
            failed |= bool(rejected > poisson.ppf(0.999, MOST * len(rows) * level))
        if "two_step_limit" in rows:
            erred = (rows.p_value <= rows.two_step_limit).groupby(["round", rows.trait]).any()
            cells.append(f"{erred.mean():.1%} of {len(erred)}")
            failed |= bool(erred.sum() > poisson.ppf(0.999, MOST * len(erred) * FAMILY_LEVEL))
        print(f"| `{name}` | {len(rows):,} | {level:g} |", " | ".join([*cells, ""][:4]), "|", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
