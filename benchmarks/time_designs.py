"""Scans of times to an event, of visits and within strata at biobank size, each beside the plain one."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from runs import Lines, Tools
from time_study import GENOME, UNADJUSTED, genome_of

N_TRAITS, N_VISITS = 20, 5
LEVELS, DISEASES = ([f"{letter}{number}" for number in range(N_TRAITS)] for letter in "hk")
EVENTS = {name: {"type": "survival", "time": f"end_{name}", "entry": "entry"} for name in DISEASES}
# Each is compared with the last before it that has no keys but its traits.
STUDIES: dict[str, dict[str, Any]] = {
    "diseases": {"traits": DISEASES},
    "times to event": {"traits": DISEASES, "trait_types": EVENTS},
    "one visit": {"traits": LEVELS},
    "five visits": {
        "traits": [f"visited_{name}" for name in LEVELS],
        "phenotypes": ["designs.tsv", "visits.tsv"],
        "tables": {"visit_column": "age"},
    },
    "two strata": {"traits": LEVELS, "strata": ["sex"]},
}


def write_tables(folder: Path) -> None:
    """From the rough study's traits with loci, and its diseases."""
    table, rng = pd.read_csv(folder / "rough.tsv", sep="\t", engine="pyarrow"), np.random.default_rng(0)
    table = table.filter(regex=r"^(IID|e|c\d+)$").join(table[LEVELS + DISEASES])
    entry, followed = rng.uniform(40, 70, len(table)).round(2), rng.uniform(8, 14, len(table))
    ends = {
        f"end_{name}": (entry + 0.01 + followed * np.where(table[name] == 1, rng.random(len(table)), 1)).round(2)
        for name in DISEASES
    }
    table = table.assign(entry=entry, sex=rng.integers(2, size=len(table)), **ends)
    rows = np.repeat(np.arange(len(table)), N_VISITS)
    visits = {"IID": table.IID.to_numpy()[rows], "age": (entry[rows] + 3 * (np.arange(len(rows)) % N_VISITS)).round(2)}
    for name in LEVELS:
        slopes = rng.normal(0, 0.02, len(table))[rows] * (visits["age"] - 60)
        visits[f"visited_{name}"] = (table[name].to_numpy()[rows] + slopes + rng.normal(0, 0.5, len(rows))).round(3)
    for name, own in {"visits": pd.DataFrame(visits), "designs": table}.items():
        options = csv.WriteOptions(delimiter="\t", quoting_style="none")
        csv.write_csv(pa.Table.from_pandas(own, preserve_index=False), folder / f"{name}.tsv", options)


def designs(folder: Path, tools: Tools) -> Lines:
    cohort, plain = genome_of(folder, tools), np.ones(2)
    if not (cohort.folder / "designs.tsv").exists():
        write_tables(cohort.folder)
    for name, own in STUDIES.items():
        config = {"genotypes": "genome/part*.bed", "phenotypes": "designs.tsv", "analyses": ["scan"]} | UNADJUSTED | own
        run = cohort.set(GENOME, **config).command("run")
        null, scan = (_seconds(cohort.results / "logs" / rule) for rule in ("scan_null", "scan"))
        plain = np.array([run.seconds, scan]) if len(own) == 1 else plain
        times = "{:.2f} and {:.2f} times the plain one".format(*[run.seconds, scan] / plain)
        yield f"{name}: the run {run.seconds:.0f} s and its scan {scan:.0f} s, {times}; null models {null:.0f} s"


def _seconds(logs: Path) -> float:
    return sum(float(re.findall(r"Finished in ([\d.]+) s", path.read_text())[-1]) for path in logs.iterdir())
