"""How often the scans of events, ordered categories, counts and visits reject a true null, with default settings.

python benchmarks/calibrate_designs.py [--tests N] [--samples N] [--workers N] [--seed S] [KIND:COHORT…]

It fails where a rate is surely over 1.3 times its level.
"""

import argparse
import multiprocessing
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from runs import CORES
from scipy.stats import poisson

import gxeflow
from gxeflow.arrays import Floats

TRAITS, VARIANTS = [f"y{number}" for number in range(25)], 1000
LEVELS, MOST = np.array([0.05, 1e-3, 1e-4]), 1.3
COHORTS = ("rough", "rare", "siblings", "imputed", "main_effect")


@dataclass(frozen=True)
class Cohort:
    """`predictor` [samples, traits] has no interaction with a variant. `share` of the samples have an event."""

    rng: np.random.Generator
    g: Floats
    table: pd.DataFrame
    predictor: Floats
    share: float
    options: dict[str, Any]

    @classmethod
    def of(cls, name: str, n: int, rng: np.random.Generator) -> "Cohort":
        m, options = 1 if "main_effect" in name else VARIANTS, dict[str, Any](kinship="none")
        frequencies = np.full(m, 0.0115) if "rare" in name else rng.uniform(0.05, 0.5, m)
        e, c, shared = rng.standard_normal(n), rng.standard_normal(n), np.zeros((n, len(TRAITS)))
        g = (rng.random((2, n, m), np.float32) < frequencies).sum(0, dtype=np.float32)
        if name == "siblings":
            parents = rng.random((2, 2, n // 2, m), np.float32) < frequencies
            each = (np.where(rng.random(parents.shape[1:], np.float32) < 0.5, *parents).sum(0) for _ in range(2))
            g, pairs = np.vstack(list(each), dtype=np.float32), np.arange(n).reshape(2, -1).T
            e, shared = (
                0.6 * e + 0.8 * np.tile(e[: n // 2], 2),
                np.tile(rng.normal(0, 0.8, (n // 2, len(TRAITS))), (2, 1)),
            )
            options["kinship"] = np.column_stack([pairs, np.full(n // 2, 0.25)])
        predictor = (0.4 * e + 0.3 * c + ("main_effect" in name) * np.log(3) * (g[:, 0] - g[:, 0].mean()))[:, None]
        exposure: Any = np.exp(0.6 * e) if name == "rough" else e
        if name == "imputed":
            g = (0.8 * g + 0.4 * frequencies + rng.normal(0, 0.1, g.shape)).clip(0, 2)
            exposure = np.array(["low", "middle", "high"])[np.digitize(e, [0, 1])]
        share = 0.01 if "rare" in name else 0.05 if name == "main_effect" else 0.2
        options |= {"maf": 0} if m == 1 else {}  # chance must not take the only variant
        table = pd.DataFrame({"e": exposure, "c": c, "normal": e})
        return cls(rng, g.astype(float), table, predictor + shared, share, options)

    def normal(self) -> Floats:
        return self.rng.standard_normal(self.predictor.shape)


def survival(cohort: Cohort, name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Entry is late and times are tied. In the rough cohort the hazards are not proportional."""
    rng, n = cohort.rng, len(cohort.table)
    waits = rng.exponential(np.exp(-cohort.predictor))
    waits **= np.exp(0.4 * cohort.table[["normal"]].to_numpy()) if name == "rough" else 1
    waits *= 10 / np.quantile(waits, cohort.share, axis=0)
    entry, followed = rng.uniform(0, 5, (n, 1)) * (name != "rough"), rng.uniform(7, 13, (n, 1))
    ends = pd.DataFrame(np.ceil(20 * (entry + np.minimum(waits, followed))), columns=[f"end_{one}" for one in TRAITS])
    table = cohort.table.join([pd.DataFrame(1 * (waits < followed), columns=TRAITS), ends])
    types = {trait: {"type": "survival", "time": f"end_{trait}", "entry": "entry"} for trait in TRAITS}
    return table.assign(entry=np.floor(20 * entry)), {"trait_types": types}


def ordinal(cohort: Cohort, name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """In the rough cohort the liability's noise grows with the exposure."""
    liability = cohort.predictor + cohort.normal() * np.exp(
        0.3 * cohort.table[["normal"]].to_numpy() * (name == "rough")
    )
    cuts = np.quantile(liability, [0.8, 0.95, 0.99] if name == "rare" else [0.4, 0.7, 0.85, 0.95])
    table = cohort.table.join(pd.DataFrame(np.digitize(liability, cuts), columns=TRAITS))
    return table, {"trait_types": {trait: {"type": "ordinal"} for trait in TRAITS}}


def count(cohort: Cohort, name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Negative binomial, with a mean of about 2, or 0.3 in the rare cohort."""
    means = (0.3 if name == "rare" else 2) * np.exp(cohort.predictor) * cohort.rng.gamma(1, 1, cohort.predictor.shape)
    table = cohort.table.join(pd.DataFrame(cohort.rng.poisson(means), columns=TRAITS))
    return table, {"trait_types": {trait: {"type": "count"} for trait in TRAITS}, "numeric": TRAITS}


def visits(cohort: Cohort, name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """One to five, with skewed noise that is autocorrelated. Age is the exposure, unless that has categories."""
    rng, n = cohort.rng, len(cohort.table)
    sample = np.repeat(np.arange(n), rng.integers(1, 6, n))
    number = np.arange(len(sample)) - np.searchsorted(sample, sample)
    age = 50 + 5 * cohort.table.normal.to_numpy()[sample] + 4 * number + rng.uniform(0, 2, len(sample))
    noise = rng.exponential(size=(len(sample), len(TRAITS)))
    noise[1:] += 0.6 * noise[:-1] * (number[1:, None] > 0)
    values = (cohort.predictor + cohort.normal())[sample] + cohort.normal()[sample] * (age[:, None] - 55) / 20 + noise
    table = cohort.table.iloc[sample].assign(age=age, **dict(zip(TRAITS, values.T, strict=True)))
    return table if name == "imputed" else table.assign(e=age), {"visit_column": "age"}


KINDS = {kind.__name__: kind for kind in (survival, ordinal, count, visits)}
ROWS = [f"{kind}:{name}" for kind in KINDS for name in COHORTS if (kind, name) != ("visits", "main_effect")]
ROWS += ["survival:rare_main_effect"]


def rejections(row: str, given: argparse.Namespace, batch: int) -> Floats:
    """Count one cohort's interaction tests, and those that are under each level."""
    warnings.simplefilter("ignore", UserWarning)
    (kind, name), rng = row.split(":"), np.random.default_rng([given.seed, ROWS.index(row), batch])
    cohort = Cohort.of(name, given.samples * (1 + ("rare" in name)) // (1 + (name == "main_effect")), rng)
    table, options = KINDS[kind](cohort, name)
    if name == "imputed":
        table[TRAITS[:5]] = table[TRAITS[:5]].mask(rng.random((len(table), 5)) < 0.1)
    found = gxeflow.scan(
        cohort.g, TRAITS, "e", "c", table=table, components=0, device="cpu", **cohort.options, **options
    )
    p = found.variants.p_value.dropna().to_numpy()
    return np.r_[len(p), (p[:, None] < LEVELS).sum(0)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument("--tests", type=int, default=200_000, help="a row with a main effect has a hundredth as many")
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=CORES)
    parser.add_argument("--seed", type=int, default=1)
    given, failed = parser.parse_args(), False
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")  # for the workers
    print("| Row | Tests |", " | ".join(f"p < {level:g}" for level in LEVELS), "|\n" + "| --- " * 5 + "|")
    with ProcessPoolExecutor(given.workers, multiprocessing.get_context("spawn")) as pool:
        for row in given.rows:
            batches = range(max(1, given.tests // len(TRAITS) // (100 if "main_effect" in row else VARIANTS)))
            tests, *rejected = np.sum(list(pool.map(partial(rejections, row, given), batches)), 0)
            print(
                f"| `{row}` | {tests:,} |",
                " | ".join(f"{one:.2f}" for one in rejected / (tests * LEVELS)),
                "|",
                flush=True,
            )
            failed |= (rejected > poisson.ppf(0.999, MOST * tests * LEVELS))[:2].any()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
