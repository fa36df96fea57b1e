"""Bias, coverage and false positives of `robust`'s G×E, on unbroken chromosomes. It fails if a row misses.

python benchmarks/calibrate_variance.py [--traits N] [--samples N] [--seed S] [--mice FOLDER] [--no-peers] [ROW…]
"""

import argparse
import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msprime
import numpy as np
import pandas as pd
from genie import Genie, ld_scores
from scipy.stats import binom

import gxeflow
from gxeflow.arrays import Floats
from gxeflow.simulation.cohort import G_SHARE, populations_of, simulate_phenotypes
from gxeflow.simulation.scenarios import SCENARIOS

EXPOSURES = 4  # each row draws so many, each with its own probes
BASES_PER_VARIANT = 2500
PEERS_BLOCK_SIZE, PEERS_TRAITS = 200, 200
LEVEL, BIAS, COVERAGE, FALSE_POSITIVES, SPREAD = 0.05, 0.005, 0.93, 0.075, 1.2


@dataclass(frozen=True)
class Genome:
    counts: Floats
    haplotypes: Any = None  # one of each sample's two

    @cached_property
    def standardised(self) -> Floats:
        return np.nan_to_num((self.counts - np.nanmean(self.counts, 0)) / np.nanstd(self.counts, 0))

    @cached_property
    def minor(self) -> Floats:
        return 0.5 - np.abs(np.nanmean(self.counts, 0) - 1) / 2

    @cached_property
    def scores(self) -> Floats:
        return ld_scores(self.standardised)


# Which variants have effects, which are of one size on the standardised scale.
EFFECTS: dict[str, Callable[[Genome], Any]] = {
    "even": lambda genome: slice(None),
    "rare": lambda genome: genome.minor < 0.05,
    "common": lambda genome: genome.minor > 0.2,
    "low LD": lambda genome: genome.scores < np.quantile(genome.scores, 0.25),
    "high LD": lambda genome: genome.scores > np.quantile(genome.scores, 0.75),
}


@dataclass(frozen=True)
class Row:
    """`scenario` is one of `gxeflow simulate`, and `options` are arguments of `gxeflow.robust`."""

    history: str = "growth"
    variants_per_sample: float = 0.75
    effects: str = "even"
    scenario: str = "normal"
    options: dict[str, Any] = field(default_factory=dict)
    against_genie: bool = False
    further_g: float = 0  # the share of the trait that a second, independent G takes


ROWS = {
    "growth": Row(against_genie=True),
    "growth-100": Row(options={"block_size": 100}),
    "rare-variants": Row(effects="rare"),
    "common-variants": Row(effects="common"),
    "low-ld": Row(effects="low LD"),
    "high-ld": Row(effects="high LD"),
    "heritable": Row(further_g=0.375),
    "skewed": Row(scenario="skewed"),
    "rare": Row(scenario="rare"),
    "noise": Row(scenario="noise"),
    "rare-noise": Row(scenario="rare-noise"),
    "missing": Row(scenario="missing", options={"missing": "shared"}),
    "constant": Row("constant", against_genie=True),
    "constant-100": Row("constant", options={"block_size": 100}),
    "wide": Row(variants_per_sample=2, against_genie=True),
    "ancestry": Row("split", scenario="ancestry"),
    "mice": Row("mice", against_genie=True),
}


@lru_cache(maxsize=1)
def chromosome(history: str, n: int, n_variants: int, seed: int) -> Genome:
    """One coalescent chromosome, thinned to so many of its variants with a minor allele frequency over 1%.

    Populations have a size of 10,000. With `growth` they grew fifty-fold in the last 200 generations. With `split`,
    three parted 1,000 generations ago, for an Fst near 0.05.
    """
    population, demography = np.zeros(n, dtype=int), msprime.Demography.isolated_model([10_000])
    if history == "growth":
        demography = msprime.Demography.isolated_model([500_000], growth_rate=[math.log(50) / 200])
        demography.add_population_parameters_change(200, initial_size=10_000, growth_rate=0)
    if history == "split":
        population, demography = populations_of(n, SCENARIOS["ancestry"]), msprime.Demography.isolated_model([1e4] * 4)
        demography.add_population_split(1000, derived=[0, 1, 2], ancestral=3)
    samples = [msprime.SampleSet(int(k), population=index) for index, k in enumerate(np.bincount(population))]
    region = {"sequence_length": BASES_PER_VARIANT * n_variants, "recombination_rate": 1e-8, "random_seed": seed}
    trees = msprime.sim_ancestry(samples, demography=demography, **region)
    trees = msprime.sim_mutations(trees, 5e-9, model=msprime.BinaryMutationModel(), random_seed=seed)
    common = [
        site.genotypes.astype(np.int8) for site in trees.variants(copy=False) if abs(site.genotypes.mean() - 0.5) < 0.49
    ]
    both = np.empty((n, 2, n_variants), np.int8)
    chosen = np.sort(np.random.default_rng(seed).choice(len(common), n_variants, replace=False))
    both[np.argsort(population, kind="stable")] = np.array(common)[chosen].T.reshape(n, 2, -1)
    return Genome(both.sum(1).astype(float), both[:, 0])


def mice(folder: Path) -> Genome:
    """Real genotypes of close relatives, with the variants that pass the default QC."""
    whole = Genome(np.hstack([gxeflow.read_genotypes(bed).to_numpy() for bed in sorted(folder.glob("*.bed"))]))
    return Genome(whole.counts[:, (whole.minor >= 0.01) & (np.isnan(whole.counts).mean(0) <= 0.05)])


def run(row: Row, genome: Genome, n_traits: int, rng: np.random.Generator, *, peers: bool) -> pd.DataFrame:
    """The estimates of G and G×E, with their `estimator` and `truth`. `monsterlm` gets only one exposure."""
    scenario, causal = SCENARIOS[row.scenario], genome.standardised[:, EFFECTS[row.effects](genome)]
    genie = Genie(genome.standardised, genome.minor, genome.scores) if peers and row.against_genie else None
    found, count = [], -(-n_traits // EXPOSURES) * (1 + scenario.interaction)
    for draw in range(EXPOSURES):
        cohort = simulate_phenotypes(rng, rng.standard_normal((2, count, causal.shape[1])) @ causal.T, scenario)
        traits, others = pd.DataFrame(cohort.traits), pd.DataFrame(cohort.others)
        traits = traits * math.sqrt(1 - row.further_g)
        if row.further_g:
            further = causal @ rng.standard_normal((causal.shape[1], count))
            traits += math.sqrt(row.further_g) * further / further.std(0)
        covariates = others[["age", "sex"]]
        if scenario.populations > 1:
            covariates = covariates.assign(population=others.population.astype("category"))
        data, common = (genome.counts, traits, others.exposure, covariates), {"maf": 0, "device": "cpu"}
        tables = {"robust": gxeflow.robust(*data, **common, **row.options).variance}
        if peers and draw == 0 and not scenario.unobserved:
            few = (genome.counts, traits.iloc[:, :PEERS_TRAITS], *data[2:])
            block_size = row.options.get("block_size", PEERS_BLOCK_SIZE)
            tables["monsterlm"] = gxeflow.monsterlm(*few, **common, block_size=block_size).variance
        if genie:
            shares = genie.gxe(traits.to_numpy(), others.exposure.to_numpy(), covariates.to_numpy())
            tables["GENIE"] = pd.DataFrame({"trait": list(traits), "component": "GxE", "scale": "", "estimate": shares})
        for name, table in tables.items():
            table = table[table.scale == table.scale.iloc[0]]
            truth = [cohort.truth[trait]["GxE"] * (1 - row.further_g) for trait in table.trait]
            found.append(table.assign(estimator=name, truth=truth, true_g=G_SHARE + row.further_g * (1 - G_SHARE)))
    return pd.concat(found)


def judge(found: pd.DataFrame, truth: float, *, small: bool) -> tuple[list[str], list[str]]:
    """The table's cells, and the aims that are missed. A small run allows for its own sampling noise."""
    of = defaultdict(pd.DataFrame, iter(found.groupby(["estimator", "component"])))
    own, main = of["robust", "GxE"], of["robust", "G"]
    count, bias, spread = len(own), own.estimate.mean() - truth, own.estimate.std()
    covered, rejected = ((own.estimate - truth).abs() <= 1.96 * own.se).mean(), (own.p_value < LEVEL).mean()
    least, most, largest = COVERAGE, FALSE_POSITIVES, BIAS
    if small:
        least, most = binom.ppf([0.001, 0.999], count, [least, most]) / count
        largest += 3 * spread / math.sqrt(count)
    ratio = spread / of["GENIE", "GxE"].estimate.std() if len(of["GENIE", "GxE"]) else math.nan
    misses = {
        "bias": abs(bias) >= largest,
        "coverage": covered < least,
        "false positives": truth == 0 and rejected > most,
        "spread": ratio > SPREAD,
    }
    cells = [f"{own.times_counted.mean():.2f}", f"{(main.estimate - main.true_g).mean():+.3f}"]
    cells += [f"{bias:+.4f} ± {spread / math.sqrt(count):.4f}", f"{covered:.1%}", f"{rejected:.1%}"]
    cells += ["" if math.isnan(ratio) else f"{ratio:.2f}"]
    monsterlm = of["monsterlm", "GxE"]
    cells += [f"{monsterlm.estimate.mean() - truth:+.3f}" if len(monsterlm) else ""]
    return cells, [name for name, missed in misses.items() if missed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--traits", type=int, default=1000, help="for each row and truth")
    parser.add_argument("--samples", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mice", type=Path, default=Path(__file__).resolve().parents[2] / "shared/data/mice")
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    options, failed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    columns = ["Row", "True G×E", "κ", "G: bias", "G×E: bias", "Coverage", "p < 0.05", "Spread over GENIE's"]
    columns += ["`monsterlm`: bias", "Misses"]
    print("|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|")
    for name in options.rows:
        row, rng = ROWS[name], np.random.default_rng([options.seed, list(ROWS).index(name)])
        sizes = options.samples, int(row.variants_per_sample * options.samples)
        genome = mice(options.mice) if row.history == "mice" else chromosome(row.history, *sizes, options.seed)
        for truth, found in run(row, genome, options.traits, rng, peers=options.peers).groupby("truth"):
            cells, misses = judge(found, truth, small=options.traits < 1000)
            print(f"| `{name}` | {truth:g} |", " | ".join([*cells, ", ".join(misses)]), "|", flush=True)
            failed |= bool(misses)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
