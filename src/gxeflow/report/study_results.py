"""Everything that the report shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gxeflow.model.registry import VARIANCE_ANALYSES
from gxeflow.report.names import EVERYONE
from gxeflow.report.scan_points import ScanPoints

# Names stay text even where they look like numbers, or are spelt NA.
TEXT_COLUMNS = {"analysis", "trait", "exposure", "component", "scale", "group", "chromosome", "model", "step", "note"}
TEXT_COLUMNS |= {"level", "reason", "test", "contrast", "maf", "IID", "FID", "gpus_emulated"}


@dataclass(frozen=True)
class ScanSummary:
    """`leads` has rows of `lead_variants.tsv`, each with its `effects`. `withheld` counts variants by reason."""

    trait: str
    exposure: str
    stem: str
    leads: list[dict[str, Any]]
    points: ScanPoints
    withheld: dict[str, int]


@dataclass(frozen=True)
class StudyResults:
    """`usage` has a row for each job: its `rule`, `seconds` and `megabytes`."""

    tables: Mapping[str, pd.DataFrame]
    scans: list[ScanSummary]
    usage: pd.DataFrame
    config: Mapping[str, Any]
    versions: Mapping[str, str]

    @property
    def main_analysis(self) -> str | None:
        return next((name for name in VARIANCE_ANALYSES if name in set(self.tables["variance"].analysis)), None)

    def main_estimates(self, table: str = "variance") -> pd.DataFrame:
        """Of the preferred analysis, for everyone, on its first scale."""
        rows = self.tables[table]
        rows = rows[(rows.analysis == self.main_analysis) & (rows.group == EVERYONE)]
        return rows[rows.scale.isin(rows.scale.head(1))]

    def leads(self) -> list[dict[str, Any]]:
        """Interactions first, then joint tests, each strongest first."""
        rows = [lead | {"trait": scan.trait, "exposure": scan.exposure} for scan in self.scans for lead in scan.leads]
        return sorted(rows, key=lambda lead: (lead["test"] != "interaction", -lead["neg_log_10_p_value"]))


def read_result_table(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, sep="\t", dtype=object, na_filter=False)
    for name in set(frame) - TEXT_COLUMNS:
        frame[name] = frame[name].replace("NA", "nan").astype(float)
    return frame
