"""How often artefacts and true interactions hold, for pairs and for leads, on unbroken chromosomes.

python benchmarks/calibrate_findings.py [--traits N] [--samples N] [--seed S] [pairs | leads | ROW…]

The rows of a million variants need 32 GB of memory, and a card if they are not to take hours. They run only if named.
It fails if a row misses its aim, unless the manual publishes that miss.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from calibrate_variance import chromosome
from scipy.stats import binom

import gxeflow
from gxeflow.arrays import Floats

CHROMOSOMES, VARIANTS = 4, 1000
LEVEL, FALSE_PAIRS, FALSE_LEADS, TRUE_LEADS = 0.05, 0.075, 0.02, 0.9
LEAD_Z = 6.5  # of a planted interaction, so that it is found near 5e-8
NEAR = 150  # variants, within which a lead may be the planted one's
STRETCH = 100  # of variants that siblings share or do not


def standard(values: Any) -> Floats:
    return (values - values.mean(0)) / values.std(0)


@cache
def genome(history: str, n: int, seed: int) -> tuple[Any, Any]:
    """Give the allele counts, and one haplotype of the last chromosome."""
    parts = [chromosome(history, n, VARIANTS, 100 * seed + one) for one in range(CHROMOSOMES)]
    return np.hstack([part.counts.astype(np.int8) for part in parts]), parts[-1].haplotypes


class Cohort:
    """Draws `count` traits at a time. `hit` has one common variant for each, and `groups` any families or peoples."""

    def __init__(self, row: "Row", n: int, count: int, rng: np.random.Generator, seed: int) -> None:
        self.rng, self.shape, self.counts = rng, (n, count), genome(row.history, n, seed)[0].copy()
        self.pairs = None
        self.chromosomes = np.repeat(np.arange(1, CHROMOSOMES + 1), VARIANTS).astype(str)
        self.groups, self.male = np.arange(n) % 3, rng.random(n) < 0.5
        if row.siblings:
            self.groups = np.r_[np.arange(n // 2) // 2, n // 2 + np.arange(n - n // 2)]
            shared = np.repeat(rng.random((n // 4, self.counts.shape[1] // STRETCH)) < 0.5, STRETCH, 1)
            self.counts[1 : n // 2 : 2][shared] = self.counts[: n // 2 : 2][shared]
            # 10 Mb could not resolve them.
            self.pairs = np.column_stack([np.arange(n // 2).reshape(-1, 2), np.full(n // 4, 0.25)])
        if row.on_x:
            self.chromosomes[-VARIANTS:] = "X"
            self.counts[self.male, -VARIANTS:] = 2 * genome(row.history, n, seed)[1][self.male]
        minor = 0.5 - np.abs(self.counts.mean(0) - 1) / 2
        is_offered = (minor < 0.03) if row.rare else (minor > 0.15)
        self.places = rng.choice(np.flatnonzero(is_offered & (self.chromosomes == "X" if row.on_x else True)), count)
        self.standardised = standard(self.counts.astype(np.float32))
        self.hit, self.alleles = self.standardised[:, self.places].astype(float), self.counts[:, self.places]
        self.causal = self.standardised[:, is_offered] if row.rare else self.standardised
        self.hidden = rng.standard_normal((n, 1))
        self.e = standard(row.exposure(self))
        if row.copies > 1:
            by_variant = np.empty((row.copies, *self.counts.T.shape), np.int8)
            for number, copy in enumerate(by_variant):
                copy[:] = (self.counts[rng.permutation(n)] if number else self.counts).T
            self.counts = by_variant.reshape(-1, n).T
            further = np.linspace(1 + CHROMOSOMES, 23, (row.copies - 1) * CHROMOSOMES, endpoint=False).astype(int)
            self.chromosomes = np.r_[self.chromosomes, np.repeat(further, VARIANTS).astype(str)]

    def noise(self) -> Floats:
        return self.rng.standard_normal(self.shape)

    def polygene(self, share: float = 1) -> Floats:
        effects = self.rng.standard_normal((self.causal.shape[1], self.shape[1]), np.float32)
        return standard(self.causal @ (effects if share == 1 else effects * (self.rng.random(effects.shape) < share)))

    def of_groups(self) -> Floats:
        return self.rng.standard_normal((self.groups.max() + 1, self.shape[1]))[self.groups]

    def additive(self, hit: float = 0) -> Floats:
        return hit * self.hit + 0.55 * self.polygene() + 0.4 * self.e + 0.7 * self.noise()

    def interacting(self, main: float = 0, times: float = 1) -> Floats:
        """Add an interaction in each trait's own variant. `main` is that variant's effect, over the interaction."""
        size = times * LEAD_Z / self.shape[0] ** 0.5
        return size * self.hit * (main + self.e) + 0.55 * self.polygene() + 0.2 * self.e + 0.83 * self.noise()


def normal(c: Cohort) -> Floats:
    return c.noise()[:, :1]


def heritable(c: Cohort) -> Floats:
    return 0.55 * c.polygene()[:, :1] + 0.6 * c.hidden + 0.55 * normal(c)


def moved(c: Cohort) -> Floats:
    """Each trait's variant has a large effect on it."""
    return 0.2 * c.hit.sum(1, keepdims=True) + 0.6 * c.hidden + 0.5 * normal(c)


def treatment(c: Cohort) -> Floats:
    c.hidden = 0.35 * c.hit[:, :1] + 0.5 * c.polygene()[:, :1] + 0.79 * normal(c)
    return 1.0 * (c.hidden + 0.5 * normal(c) > 1)


def cases(values: Floats, share: float) -> Floats:
    return 1.0 * (values > np.quantile(values, 1 - share, axis=0))


def with_gaps(c: Cohort, values: Floats) -> Floats:
    return np.where(c.noise() + 0.5 * c.e > 0.6, np.nan, values)


@dataclass(frozen=True)
class Row:
    """`at_once` is how many traits may share an exposure. A row `is_published` as a miss.

    Further `copies` of the genome have their samples shuffled, and so have no effects.
    """

    traits: Callable[[Cohort], Floats]
    exposure: Callable[[Cohort], Floats] = normal
    is_true: bool = False
    history: str = "growth"
    siblings: bool = False
    on_x: bool = False
    rare: bool = False
    categories: bool = False
    at_once: int = 200
    copies: int = 1
    is_published: bool = False
    options: dict[str, Any] = field(default_factory=dict)


def skewed(c: Cohort) -> Floats:
    return np.exp(0.75 * normal(c))


def binary(c: Cohort) -> Floats:
    return 1.0 * (normal(c) > 0.5)


def thirds(c: Cohort) -> Floats:
    return 1.0 * np.digitize(normal(c), [-0.4, 0.4])


def by_groups(c: Cohort) -> Floats:
    return 0.5 * c.polygene() + 0.4 * c.of_groups() * (1 + c.e) + 0.6 * c.noise()


def amplified_polygene(c: Cohort) -> Floats:
    """Some sixty variants are amplified so much that chance takes a few of them over the line."""
    return (1 + 0.3 * c.e) * 0.7 * c.polygene(0.015) + 0.7 * c.noise()


def true_gxe(c: Cohort) -> Floats:
    return 0.55 * c.polygene() + 0.1**0.5 * c.polygene() * c.e + 0.2 * c.e + 0.75 * c.noise()


PAIRS = {
    "additive": Row(Cohort.additive),
    "disease": Row(lambda c: cases(c.additive(0.3), 0.15)),
    "rare-disease": Row(lambda c: cases(c.additive(), 0.03)),
    "log-normal": Row(lambda c: np.exp(c.additive())),
    "half-zeros": Row(lambda c: c.additive().clip(0)),
    "four-points": Row(lambda c: 1.0 * np.digitize(c.additive(), [0, 0.8, 1.6]), binary),
    "skewed-exposure": Row(lambda c: np.exp(0.7 * c.additive()), skewed),
    "amplified": Row(lambda c: (1 + 0.25 * c.e) * c.additive()),
    "gaps": Row(lambda c: with_gaps(c, np.exp(c.additive())), options={"missing": "shared"}),
    "rare-variants": Row(lambda c: np.exp(c.additive()), rare=True),
    "hidden-cause": Row(
        lambda c: 0.4 * c.polygene() + c.hidden * (0.5 + 0.4 * c.e) + 0.7 * c.noise(), heritable, at_once=50
    ),
    "siblings": Row(by_groups, siblings=True),
    "ancestry": Row(by_groups, lambda c: normal(c) + c.groups[:, None], history="split"),
    "treatment": Row(lambda c: c.hidden - 0.4 * c.e, treatment, at_once=1),
    "true": Row(true_gxe, is_true=True),
    "true-log-normal": Row(lambda c: np.exp(true_gxe(c)), is_true=True),
    "true-heritable-exposure": Row(true_gxe, heritable, is_true=True),
    "million": Row(lambda c: np.exp(c.additive()), copies=250, at_once=400),
}
LEADS = {
    "log-normal": Row(lambda c: np.exp(c.additive(0.3))),
    "half-zeros": Row(lambda c: c.additive(0.3).clip(0)),
    "counts": Row(lambda c: 1.0 * c.rng.poisson(np.exp(1 + 0.7 * c.additive(0.4)))),
    "added-risks": Row(lambda c: 1.0 * (c.rng.random(c.shape) < 0.02 + 0.4 * (c.e > 0) + 0.1 * c.alleles), binary),
    "amplified": Row(lambda c: (1 + 0.25 * c.e) * c.additive(0.3)),
    "amplified-genes": Row(lambda c: (1 + 0.3 * c.e) * (0.25 * c.hit + 0.55 * c.polygene()) + 0.8 * c.noise()),
    "categories": Row(lambda c: (1 + 0.25 * c.e) * c.additive(0.35), thirds, categories=True),
    "gaps": Row(lambda c: with_gaps(c, np.exp(c.additive(0.4)))),
    "rare-variants": Row(lambda c: (1 + 0.3 * c.e) * c.additive(0.4), rare=True),
    "siblings": Row(lambda c: (1 + 0.25 * c.e) * (0.35 * c.hit + by_groups(c)), siblings=True),
    "ancestry": Row(lambda c: (1 + 0.25 * c.e) * (0.35 * c.hit + by_groups(c)), history="split"),
    "dominance": Row(lambda c: 2.5 * (c.alleles == 2) + c.noise(), moved, at_once=10),
    "hidden-cause": Row(lambda c: c.hidden * (0.5 + 0.5 * c.e) + 0.5 * c.noise(), moved, at_once=10),
    "treatment": Row(lambda c: c.hidden - 0.4 * c.e, treatment, at_once=1),
    "x-coding": Row(
        lambda c: 0.6 * c.alleles / (1 + c.male[:, None]) + c.noise(), lambda c: 1.0 * c.male[:, None], on_x=True
    ),
    "true-flip": Row(Cohort.interacting, is_true=True),
    "true-exposed-only": Row(lambda c: c.interacting(-c.e.min()), binary, is_true=True),
    "true-skewed": Row(lambda c: np.exp(0.5 * c.interacting(times=1.15)), is_true=True),
    "true-disease": Row(lambda c: cases(c.interacting(times=1.4), 0.3), is_true=True),
    "true-rare-disease": Row(lambda c: cases(c.interacting(times=2.2), 0.05), is_true=True),
    "true-categories": Row(lambda c: c.interacting(times=1.1), thirds, is_true=True, categories=True),
    "true-gaps": Row(lambda c: with_gaps(c, c.interacting(times=1.25)), is_true=True),
    "true-rare-variants": Row(lambda c: c.interacting(times=1.3), is_true=True, rare=True),
    "true-siblings": Row(lambda c: c.interacting(times=1.2) + 0.5 * c.of_groups(), is_true=True, siblings=True),
    "true-ancestry": Row(lambda c: c.interacting(times=1.1) + 0.3 * c.of_groups() * c.e, is_true=True, history="split"),
    "true-heritable-exposure": Row(Cohort.interacting, heritable, is_true=True),
    "true-moves-exposure": Row(Cohort.interacting, moved, is_true=True, at_once=10),
    "true-on-x": Row(Cohort.interacting, is_true=True, on_x=True),
    "true-on-x-by-sex": Row(Cohort.interacting, lambda c: 1.0 * c.male[:, None], is_true=True, on_x=True),
    "amplified-polygene": Row(amplified_polygene),
    "million": Row(amplified_polygene, copies=250),
    "true-million": Row(Cohort.interacting, is_true=True, copies=250),
}


def cohorts(row: Row, options: argparse.Namespace, n_traits: int, rng: np.random.Generator) -> Any:
    """Yield cohorts with their traits and exposure. A row that needs an exposure for each trait gets fewer."""
    count = min(row.at_once, n_traits)
    for _ in range(min(n_traits // count, max(1, n_traits // 10))):
        cohort = Cohort(row, options.samples, count, rng, options.seed)
        exposure = pd.Series(cohort.e[:, 0], name="e")
        yield (
            cohort,
            pd.DataFrame(row.traits(cohort)).add_prefix("y"),
            exposure.round(6).astype("category") if row.categories else exposure,
        )


def judge_pairs(row: Row, options: argparse.Namespace, rng: np.random.Generator) -> tuple[int, int, str]:
    """Count the pairs, and those that would hold if each were a study's only one."""
    found, raw = [], []
    for cohort, traits, e in cohorts(row, options, options.traits, rng):
        result = gxeflow.robust(
            cohort.counts, traits, e, chromosomes=cohort.chromosomes, kinship=cohort.pairs, maf=0, **row.options
        )
        found.append(result.findings)
        raw.append(result.variance.query("component == 'GxE' and scale == 'raw'").p_value)
    table = pd.concat(found)
    through_e = table.note.fillna("").str.contains("exposure is heritable") & (table.p_beyond_exposure > 0.025)
    covered = ((table.rest - 0.1 * row.is_true).abs() <= 1.96 * table.rest_se).mean()
    cells = f"{(pd.concat(raw) < LEVEL).mean():.1%} | {table.rest.mean():+.4f} | {covered:.0%}"
    return len(table), int(((table.p_rest < LEVEL) & ~through_e).sum()), cells


def judge_leads(row: Row, options: argparse.Namespace, rng: np.random.Generator) -> tuple[int, int, str]:
    """Count the leads and those that hold. With a true one planted, only the strongest near it counts."""
    found = []
    for cohort, traits, e in cohorts(row, options, options.traits // 2, rng):
        leads = gxeflow.scan(
            cohort.counts, traits, e, chromosomes=cohort.chromosomes, kinship=cohort.pairs
        ).lead_variants
        leads = leads[leads.test == "interaction"].sort_values("neg_log_10_p_value", ascending=False)
        leads = leads.assign(place=leads.id.astype(int), planted=cohort.places[leads.trait.str[1:].astype(int)])
        is_near = (leads.place - leads.planted).abs() < NEAR
        # These variants have no positions to be clumped by.
        leads = leads.assign(locus=np.where(is_near, -1, leads.place // NEAR)).drop_duplicates(["trait", "locus"])
        found.append(leads[leads.locus < 0].verdict if row.is_true else leads.verdict)
    verdicts = pd.concat(found)
    others = verdicts[verdicts != "holds"].value_counts()
    return (
        len(verdicts),
        int((verdicts == "holds").sum()),
        ", ".join(f"{name} {count}" for name, count in others.items()),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["pairs", "leads"], help="such as pairs:disease or leads:dominance")
    parser.add_argument("--traits", type=int, default=400, help="for each row of pairs; a row of leads has half")
    parser.add_argument("--samples", type=int, default=8000)
    parser.add_argument("--seed", type=int, default=1)
    options, failed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    for kind, rows, judge in (("pairs", PAIRS, judge_pairs), ("leads", LEADS, judge_leads)):
        for number, (name, row) in enumerate(rows.items()):
            if f"{kind}:{name}" not in options.rows and (kind not in options.rows or row.copies > 1):
                continue
            count, holding, cells = judge(row, options, np.random.default_rng([options.seed, number, len(kind + name)]))
            aim = TRUE_LEADS if row.is_true else FALSE_PAIRS if kind == "pairs" else FALSE_LEADS
            misses = holding < aim * count if row.is_true else holding > aim * count
            # A run fails only beyond its own sampling noise.
            chance = binom.cdf(holding, count, aim) if row.is_true else binom.sf(holding - 1, count, aim)
            failed |= not count or (chance < 0.001 and not row.is_published)
            share = f"{holding / max(1, count):.1%}"
            print(f"| {kind} | `{name}` | {count} | {f'**{share}**' if misses else share} | {cells} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
