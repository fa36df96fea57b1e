"""Everything that the report is made from."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from gxeflow.analyses import VARIANCE_ANALYSES
from gxeflow.analyses.scan.spread import ScanPoints
from gxeflow.files.records import stored_as
from gxeflow.genotypes.genes import NO_GENES, Genes
from gxeflow.wording import (
    EVERYONE,
    LEVEL,
    Verdict,
)

# Names stay text even where they look like numbers, or are spelt NA.
TEXT_COLUMNS = {"analysis", "trait", "exposure", "component", "scale", "group", "chromosome", "model", "step", "note"}
TEXT_COLUMNS |= {"level", "reason", "test", "contrast", "maf", "IID", "FID", "gpus_emulated", "annotation", "part"}
TEXT_COLUMNS |= {"cohort", "file", "id", "effect_allele", "other_allele", "replicates", "errors"}
TEXT_COLUMNS |= {"same_direction", "gene", "verdict", "direction", "cohort_verdicts", "lead_contrast"}
TEXT_COLUMNS |= {"score", "stratum", "set", "mask", "trait_type", "levels"}

PAIR = ["trait", "exposure"]


@dataclass(frozen=True)
class ReportedScan:
    """One scan, as the report shows it.

    `leads` has rows of `lead_variants.tsv`, each with its `effects`. `withheld` counts variants by reason.
    `model` is the `interaction` of its metadata.
    """

    trait: str
    exposure: str
    stem: str
    leads: list[dict[str, Any]]
    points: ScanPoints
    withheld: dict[str, int]
    model: Mapping[str, Any] = field(default_factory=dict)

    @property
    def pair(self) -> tuple[str, str]:
        return self.trait, self.exposure


@stored_as("Difference")
@dataclass(frozen=True)
class Difference:
    """The variant whose interaction differs most clearly between a `column`'s two strata, with its −log10 p."""

    trait: str
    exposure: str
    column: str
    height: float
    variant: str


@dataclass(frozen=True)
class StudyResults:
    """Everything that the report is made from. `usage` has a row for each job: its `rule`, `seconds` and `megabytes`.

    Pooled results have the tables `cohorts` and `replication`. Everyone's have those of any `strata`,
    and a stratum's have its name. `elsewhere` has each pair's test of the interaction at some leads' places,
    and `in_strata` has each stratum's, by a lead's trait, exposure and place.
    """

    tables: Mapping[str, pd.DataFrame]
    scans: list[ReportedScan]
    usage: pd.DataFrame
    config: Mapping[str, Any]
    versions: Mapping[str, str]
    genes: Genes = NO_GENES
    stratum: str | None = None
    strata: Mapping[str, "StudyResults"] = field(default_factory=dict)
    differences: Sequence[Difference] = ()
    elsewhere: Mapping[tuple[int, ...], list[dict[str, Any]]] = field(default_factory=dict)
    cohorts: Sequence[str] = ()
    in_strata: Mapping[tuple[Any, ...], list[dict[str, Any]]] = field(default_factory=dict)

    @property
    def is_pooled(self) -> bool:
        return bool(self.cohorts)

    @property
    def n_components(self) -> int:
        return sum(str(name).startswith("PC") for name in self.tables["ancestry"])

    def rows(self, table: str) -> list[dict[Any, Any]]:
        return self.tables[table].to_dict("records")

    @cached_property
    def _notes(self) -> dict[tuple[str, str], list[dict[Any, Any]]]:
        return by_pair(self.rows("notes"))

    def notes_on(self, trait: str, exposure: str, level: str = "warning", analysis: str | None = None) -> list[str]:
        """List a pair's own notes. With NA for both names, they are the whole study's."""
        rows = self._notes.get((trait, exposure.rpartition(": ")[0] or exposure if self.is_pooled else exposure), [])
        own = (row for row in rows if row["level"] == level and row["group"] in (EVERYONE, "NA"))
        return list(dict.fromkeys(row["note"] for row in own if not analysis or row["analysis"] in (analysis, "NA")))

    @cached_property
    def sets(self) -> pd.DataFrame:
        """The sets and masks that could be tested, strongest first, with whether each `passes` a shared level."""
        table = (
            self.tables["sets"]
            .dropna(subset="neg_log_10_p_value")
            .sort_values("neg_log_10_p_value", ascending=False, kind="stable")
        )
        return table.assign(passes=table.neg_log_10_p_value > -math.log10(LEVEL / max(1, len(table))))

    @cached_property
    def sample_sizes(self) -> dict[tuple[str, str], dict[Any, Any]]:
        """Each pair's `remaining` samples, with its `cases` and `controls`."""
        return {(row["trait"], row["exposure"]): row for row in self.tables["samples"].to_dict("records")}

    @property
    def main_analysis(self) -> str | None:
        return next((name for name in VARIANCE_ANALYSES if name in set(self.tables["variance"].analysis)), None)

    @property
    def pair_findings(self) -> pd.DataFrame:
        return self.tables["findings"][self.tables["findings"].group == EVERYONE]

    def unless_in_doubt(self, name: str) -> pd.DataFrame:
        """Give a table without the traits and pairs whose G×E has a rival explanation."""
        table, found = self.tables[name], self.pair_findings
        doubted = found[~found.verdict.isin([Verdict.HOLDS, Verdict.NONE, "NA"])]
        if name == "exposures":  # it has a total for each trait
            return table[~table.trait.isin(set(doubted.trait) - set(found[found.verdict == Verdict.HOLDS].trait))]
        return table[~pd.MultiIndex.from_frame(table[PAIR]).isin(pd.MultiIndex.from_frame(doubted[PAIR]))]

    def main_estimates(self, table: str = "variance") -> pd.DataFrame:
        """The estimates of the preferred analysis, for everyone, on its first scale."""
        rows = self.tables[table]
        rows = rows[(rows.analysis == self.main_analysis) & (rows.group == EVERYONE)]
        return rows[rows.scale.isin(rows.scale.head(1))]

    @cached_property
    def leads(self) -> list[dict[str, Any]]:
        """All leads, strongest first within: interactions that hold, other ones, further tests, and joint tests."""
        rows = [lead | {"trait": scan.trait, "exposure": scan.exposure} for scan in self.scans for lead in scan.leads]
        for row in rows:
            row.update(self.genes.nearest(row))
        return sorted(
            rows,
            key=lambda lead: (
                lead["test"] != "interaction",
                lead["test"] in ("joint", "3df"),
                lead.get("verdict") != Verdict.HOLDS,
                -lead["neg_log_10_p_value"],
            ),
        )


def by_pair(rows: Iterable[dict[Any, Any]]) -> dict[tuple[str, str], list[dict[Any, Any]]]:
    found: dict[tuple[str, str], list[dict[Any, Any]]] = {}
    for row in rows:
        found.setdefault((row["trait"], row["exposure"]), []).append(row)
    return found


def read_result_table(path: Path) -> pd.DataFrame:
    types: dict[str, type] = defaultdict(lambda: float, dict.fromkeys(TEXT_COLUMNS, str))
    gaps = {str(name): ["NA"] for name in pd.read_csv(path, sep="\t", nrows=0) if name not in TEXT_COLUMNS}
    return pd.read_csv(path, sep="\t", dtype=types, na_values=gaps, keep_default_na=False)
