"""Calibration of `partition` and `joint` on unbroken chromosomes.

python benchmarks/calibrate_parts.py [--traits N] [partition] [blocks] [joint]

It fails if a row misses its aim. `blocks` has none: it shows the false positives of G and G×E in few blocks.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from calibrate_relatives import MOST_BIAS, MOST_FALSE_POSITIVES, judged

import gxeflow
from gxeflow.analyses import partition
from gxeflow.arrays import Flags, Floats
from gxeflow.simulation.cohort import mosaic_counts

SAMPLES, VARIANTS, CHROMOSOMES, TRAITS_AT_ONCE = 4000, 6000, 2, 200
G, GXE = 0.3, 0.1


class Cohort:
    def __init__(self, seed: int) -> None:
        self.rng, self.places = np.random.default_rng(seed), np.arange(VARIANTS)
        one = np.zeros(SAMPLES, np.int64)
        parts = [row for _ in range(CHROMOSOMES) for row in mosaic_counts(self.rng, one, VARIANTS // CHROMOSOMES)]
        self.counts, self.age = np.array(parts).T, self.rng.standard_normal(SAMPLES)
        self.standard = ((self.counts - self.counts.mean(0)) / self.counts.std(0)).astype(np.float32)
        self.options = {"chromosomes": 1 + self.places * CHROMOSOMES // VARIANTS, "device": "cpu", "missing": "shared"}

    def exposure(self, kind: str, draws: Floats | None = None) -> Floats:
        draws = self.rng.standard_normal(SAMPLES) if draws is None else draws
        e = {"skewed": np.exp(0.75 * draws), "binary": 1.0 * (draws > 0.84)}.get(kind, draws)
        return (e - e.mean()) / e.std()

    def traits(self, e: Floats, sizes: Floats, *, uneven: bool = False, gaps: bool = False) -> Floats:
        """`sizes` has each variant's share of the variance through G×E. Gaps are 30%, and more among the exposed."""
        main, slope = (
            self.standard @ (np.sqrt(own) * self.rng.standard_normal((TRAITS_AT_ONCE, VARIANTS))).T.astype(np.float32)
            for own in (G / VARIANTS, sizes)
        )
        noise = 1 + uneven * e**2
        y = np.sqrt((1 - G - sizes.sum()) * noise / noise.mean())[:, None] * self.rng.standard_normal(main.shape)
        y += main + slope * e[:, None] + 0.3 * self.age[:, None]
        return np.where(gaps & (self.rng.logistic(size=y.shape) + 0.4 * e.clip(max=2)[:, None] > 0.88), np.nan, y)


def _runs(n_traits: int, run: Callable[..., pd.DataFrame], *arguments: Any) -> pd.DataFrame:
    return pd.concat([run(Cohort(seed), *arguments) for seed in range(n_traits // TRAITS_AT_ONCE)])


def _cells(rows: pd.DataFrame, is_null: bool) -> list[str]:
    error, rate = rows.estimate - rows.truth, (rows.p_value < 0.05).mean()
    return [
        judged(error.mean(), "+.4f", abs(error.mean()) < MOST_BIAS) + f" ± {error.sem():.4f}",
        f"{(error.abs() < 1.96 * rows.se).mean():.0%}",
        judged(rate, ".1%", not is_null or rate <= MOST_FALSE_POSITIVES),
    ]


def _parted(cohort: Cohort, named: dict[str, Flags], sizes: Floats, kind: str = "", **how: bool) -> pd.DataFrame:
    e = cohort.exposure(kind)
    found = gxeflow.partition(
        cohort.counts, cohort.traits(e, sizes, **how), e, cohort.age, named, **cohort.options
    ).parts
    truth = {name: sizes[marks].sum() for name, marks in (named | {"all": cohort.places >= 0}).items()}
    of_g = G * found.n_variants / VARIANTS
    return found.assign(truth=found.annotation.map(truth).where(found.component == "GxE", of_g))


def _annotated(cohort: Cohort, scenario: str) -> pd.DataFrame:
    """The null annotation is in stretches too, and has the same share of the enriched one as the genome."""
    named = {"enriched": cohort.places // 20 % 5 == 0, "null": cohort.places // 15 % 4 == 1}
    frequency = cohort.counts.mean(0) / 2
    sizes = 1 + 15 * named["enriched"] / 1.0
    sizes *= (frequency * (1 - frequency)) ** (0.75 * (scenario == "Larger in common variants"))
    sizes *= GXE * (scenario != "No G×E, skewed, unequal noise") / sizes.sum()
    kind = next((word for word in ("skewed", "binary") if word in scenario), "")
    return _parted(cohort, named, sizes, kind, uneven="noise" in scenario, gaps="gaps" in scenario)


def partition_rows(n_traits: int) -> Iterator[list[str]]:
    scenarios = (
        "Ordinary",
        "Larger in common variants",
        "A binary exposure",
        "With gaps",
        "No G×E, skewed, unequal noise",
    )
    for scenario in scenarios:
        found = dict(list(_runs(n_traits, _annotated, scenario).query("component == 'GxE'").groupby("annotation")))
        total, enriched = _cells(found["all"], False)[0], _cells(found["enriched"], "No G×E" in scenario)
        yield [scenario, total, *enriched, *_cells(found["null"], True)]


def _confined(cohort: Cohort, n_blocks: int) -> pd.DataFrame:
    """Half the variants of some blocks, in stretches. There are 40 blocks."""
    chosen = np.isin(cohort.places // 150, cohort.rng.permutation(40)[:n_blocks])
    named = {"null": chosen & (cohort.places // 15 % 2 == 0)}
    cohort.options["block_size"] = 150
    return _parted(cohort, named, np.full(VARIANTS, GXE / VARIANTS))


def blocks_rows(n_traits: int) -> Iterator[list[str]]:
    fewest, partition.FEWEST_BLOCKS = partition.FEWEST_BLOCKS, 0
    for n_blocks in (2, 3, 5, 8, 12, 20):
        found = _runs(n_traits, _confined, n_blocks).query("annotation == 'null'")
        yield [str(n_blocks), *(f"{(rows.p_value < 0.05).mean():.1%}" for _, rows in found.groupby("component"))]
    partition.FEWEST_BLOCKS = fewest


def _with_proxy(cohort: Cohort, scenario: str) -> pd.DataFrame:
    """The second exposure does nothing, and its draws correlate with the first's by 0.6."""
    draws = cohort.rng.standard_normal((10 if "Ten" in scenario else 2, SAMPLES))
    draws[1] = 0.6 * draws[0] + 0.8 * draws[1]
    kind = next((word for word in ("skewed", "binary") if word in scenario.lower()), "")
    e, share = np.array([cohort.exposure(kind, own) for own in draws]).T, GXE * ("no G×E" not in scenario)
    y = cohort.traits(e[:, 0], np.full(VARIANTS, share / VARIANTS), uneven="noise" in scenario, gaps="gaps" in scenario)
    found = gxeflow.joint(cohort.counts, y, e, cohort.age, **cohort.options).parts
    return found.assign(truth=share * (found.part == "total"))


def joint_rows(n_traits: int) -> Iterator[list[str]]:
    for scenario in ("Two exposures", "Skewed", "Binary", "With gaps", "Ten exposures", "Ten, no G×E, unequal noise"):
        found = _runs(n_traits, _with_proxy, scenario)
        total, proxy = found.query("part == 'total'"), found.query("part == 'unique' and exposure == 'exposure2'")
        yield [scenario, *_cells(total, "no G×E" in scenario), *_cells(proxy, True)]


def main() -> int:
    tables = {"partition": partition_rows, "blocks": blocks_rows, "joint": joint_rows}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument(
        "--traits", type=int, default=1000, help=f"for each row; each {TRAITS_AT_ONCE} have a new cohort"
    )
    given, missed = parser.parse_args(), False
    warnings.simplefilter("ignore", UserWarning)
    for name in given.tables:
        print(name)
        for cells in tables[name](given.traits):
            print("|", " | ".join(cells), "|", flush=True)
            missed |= any("**" in cell for cell in cells)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
