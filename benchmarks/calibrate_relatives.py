"""Calibration and power with relatives, who also share a home and its interaction with the exposure.

python benchmarks/calibrate_relatives.py [--families FILE] [--traits N] [--variants N] [scan] [robust] [power]

The cohorts of 5,000 are those of families.py. It fails if a row misses its aim.
"""

import argparse
import runpy
import sys
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

import gxeflow
from gxeflow.arrays import Floats

COHORTS = {"A third": "biobank", "All": "families"}
NO_GXE = {"G": 0.3, "home": 0.15, "home_e": 0.15, "uneven": True}
WITH_GXE = NO_GXE | {"GxE": 0.1, "home_e": 0.1}
MOST_INFLATION, MOST_EXCESS, MOST_EXCESS_IF_RARE = 0.03, 1.3, 1.5
MOST_BIAS, MOST_FALSE_POSITIVES = 0.005, 0.075
SCANNED_TRAITS = 40
EFFECT = 0.05


def judged(value: float, form: str, is_met: bool) -> str:
    return format(value, form) if is_met else f"**{value:{form}}**"


def chromosome_x(cohort: Any, n_variants: int) -> tuple[Floats, Floats]:
    """Unlinked variants, on which a male counts 0 or 2; and who is male."""
    rng, size = cohort.rng, len(cohort.founder)
    is_male, is_child = rng.random(size) < 0.5, ~cohort.founder & ~cohort.twin
    is_male[cohort.mother[is_child]], is_male[cohort.father[is_child]] = False, True
    is_male[cohort.twin] = is_male[cohort.mother[cohort.twin]]
    maternal, paternal = rng.random((2, size, n_variants), np.float32) < rng.uniform(0.05, 0.5, n_variants)
    for person in np.argsort(cohort.depth, kind="stable"):
        mother, father = cohort.mother[person], cohort.father[person]
        if cohort.twin[person]:
            maternal[person], paternal[person] = maternal[mother], paternal[mother]
        elif is_child[person]:
            maternal[person] = np.where(rng.random(n_variants) < 0.5, maternal[mother], paternal[mother])
            paternal[person] = maternal[father]
        if is_male[person]:
            paternal[person] = maternal[person]
    return (maternal.astype(np.float32) + paternal)[cohort.sampled], is_male[cohort.sampled]


def scan_rows(cohort: Any, given: argparse.Namespace) -> Iterator[list[str]]:
    """The traits' effects lie on other chromosomes than the variants that are tested."""
    e, table = cohort.exposure(), np.column_stack(cohort.table)
    y, null = (
        cohort.traits(cohort.genome(10), e, SCANNED_TRAITS, **NO_GXE)[0],
        cohort.genome(given.variants // 200, ld=0),
    )
    x, is_male = chromosome_x(cohort, given.variants)
    cases = {share: 1.0 * (y > np.quantile(y, 1 - share, axis=0)) for share in (0.3, 0.02)}
    rows = {
        "Quantitative": (null, y, e, cohort.covariates),
        "30% cases": (null, cases[0.3], e, cohort.covariates),
        "2% cases": (null, cases[0.02], e, cohort.covariates),
        "Three categories": (null, y, pd.qcut(e, 3, ["low", "middle", "high"]), cohort.covariates),
        "Chromosome X": (x, y, e, np.column_stack([cohort.covariates, is_male])),
    }
    for name, arguments in rows.items():
        cells = []
        for kinship in (None, table):
            found = gxeflow.scan(*arguments, kinship=kinship, device="cpu").variants
            for p in (found.p_value.dropna(), found.p_marginal.dropna())[: 1 if kinship is None else 2]:
                inflation, excess = chdtri(1, p.median()) / chdtri(1, 0.5), (p < 1e-3).mean() / 1e-3
                most = MOST_EXCESS_IF_RARE if name == "2% cases" else MOST_EXCESS
                cells.append(judged(inflation, ".2f", kinship is None or abs(inflation - 1) <= MOST_INFLATION))
                cells.append(judged(excess, ".2f", kinship is None or excess <= most))
        yield [name, *cells]


def robust_rows(cohort: Any, given: argparse.Namespace) -> Iterator[list[str]]:
    """Each run of traits has its own exposure, so that no row rests on one draw of it."""
    genome, table = cohort.genome(10), np.column_stack(cohort.table)
    options = {"chromosomes": np.arange(genome.shape[1]) // 200, "device": "cpu", "missing": "shared"}
    for name, shares, gaps in (("None", NO_GXE, 0), ("0.10", WITH_GXE, 0), ("None, 30% missing", NO_GXE, 0.3)):
        runs: dict[bool, list[pd.DataFrame]] = {False: [], True: []}
        for run in range(given.traits // 200):
            e = cohort.exposure()
            y, truth = cohort.traits(genome, e, 200, **shares)
            y[cohort.rng.random(y.shape) < gaps] = np.nan
            for is_kept, own in list(runs.items())[run > 0 :]:  # one run shows what ignoring them does
                found = gxeflow.robust(genome, y, e, cohort.covariates, kinship=table if is_kept else None, **options)
                raw = found.variance.query("scale == 'raw'")
                own.append(raw.assign(error=raw.estimate - np.column_stack([truth["G"], truth["GxE"]]).ravel()))
        cells = []
        for is_kept, own in runs.items():
            main, gxe = (rows for _, rows in pd.concat(own).groupby("component"))
            for bias in (gxe.error.mean(), main.error.mean())[: 1 + is_kept]:
                cells.append(judged(bias, "+.4f", not is_kept or abs(bias) < MOST_BIAS))
            rate = (gxe.p_value < 0.05).mean()
            cells.append(judged(rate, ".1%", not is_kept or "GxE" in shares or rate <= MOST_FALSE_POSITIVES))
        yield [name, *cells, f"{(gxe.error.abs() < 1.96 * gxe.se).mean():.1%}"]


def power_rows(cohort: Any, given: argparse.Namespace) -> Iterator[list[str]]:
    """Of the scan at p < 1e-3, for one variant in each trait, and of `robust` at 0.05.

    Also the planted interactions' mean estimate as a share of the truth, and the others' rate of p < 1e-3.
    """
    genome, e, table, kept = cohort.genome(10), cohort.exposure(), np.column_stack(cohort.table), cohort.unrelated()
    planted = cohort.genome(1, m=200, ld=0)
    effects = EFFECT * (planted - planted.mean(0)) / planted.std(0) * (1 + e[:, None])
    few = genome[:, 100::400]
    backgrounds = {
        "Spread out": cohort.traits(genome, e, 200, **WITH_GXE)[0],
        "In five variants": cohort.traits(few, e, 200, **WITH_GXE)[0],
    }
    diffuse = cohort.traits(genome, e, 200, **NO_GXE | {"GxE": 0.03})[0]
    both, chromosomes = np.hstack([genome, planted]), np.arange(2200) // 200
    for name, rows, kinship in (("Dropped", kept, None), ("Kept", slice(None), table)):
        others = {"exposures": e[rows], "covariates": cohort.covariates[rows], "kinship": kinship, "device": "cpu"}
        found = gxeflow.robust(genome[rows], diffuse[rows], chromosomes=chromosomes[:2000], **others).variance
        power = (found.query("scale == 'raw' and component == 'GxE'").p_value < 0.05).mean()
        yield [name, f"{len(e[rows]):,}", f"robust: {power:.0%}"]
        for (background, y), predictions in product(backgrounds.items(), {False, kinship is not None}):
            options = others | {"predictions": predictions, "chromosomes": chromosomes}
            tests = gxeflow.scan(both[rows], (y + effects)[rows], **options).variants
            place = tests.id.astype(int) - 2000
            is_planted = tests.trait.str.removeprefix("trait").astype(int) - 1 == place
            own, null = tests[is_planted], tests[(place >= 0) & ~is_planted]
            shares = (f"{(p < 1e-3).mean():.0%}" for p in (own.p_value, own.p_marginal))
            estimate = (own.beta * planted.std(0)[place[is_planted]]).mean() / EFFECT
            gains = f"χ² {(own.beta**2 / own.standard_error**2).mean():.1f}", f"{estimate:.2f}"
            excess = f"{(null.p_value < 1e-3).mean() / 1e-3:.2f}"
            yield [name + ", with predictions" * predictions, background, *shares, *gains, excess]


def main() -> int:
    tables = {"scan": scan_rows, "robust": robust_rows, "power": power_rows}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--families", type=Path, default=Path(__file__).parents[2] / "shared/tools/families.py")
    parser.add_argument("--traits", type=int, default=1000, help="for each row of robust, in runs of 200")
    parser.add_argument("--variants", type=int, default=5000, help=f"for each of the scan's {SCANNED_TRAITS} traits")
    given, missed = parser.parse_args(), False
    warnings.simplefilter("ignore", UserWarning)
    cohort_of = runpy.run_path(str(given.families))["Cohort"]
    for name in given.tables:
        print(name)
        for related, kind in COHORTS.items():
            for cells in tables[name](cohort_of(kind), given):
                print("|", " | ".join([related, *cells]), "|", flush=True)
                missed |= any("**" in cell for cell in cells)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
