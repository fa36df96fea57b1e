"""A cohort's own leads and warnings, where its scan lies in its study's folder."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gxeflow.analyses.scan.gwas_ssf import published_chromosome
from gxeflow.errors import InputError
from gxeflow.files.opening import reading
from gxeflow.pipeline.paths import Paths
from gxeflow.pooling.scans import CohortScan

NUMBERS = ("base_pair_location", "neg_log_10_p_value")
NEEDED_OF_LEADS = {"trait", "exposure", "contrast", "test", "id", "chromosome", "base_pair_location"}


class OwnLead(NamedTuple):
    """A row of a cohort's `lead_variants.tsv`. `contrast` is `all` for a test of all an exposure's levels."""

    test: str
    id: str
    chromosome: str
    position: int
    contrast: str | None
    verdict: str | None
    neg_log_10_p_value: float


def own_leads(scan: CohortScan) -> list[OwnLead] | None:
    """List the scan's leads with those of all its exposure's contrasts, or give None if no table has them."""
    found = []
    for part in scan.parts:
        if (rows := _rows(part, "lead_variants", NEEDED_OF_LEADS)) is None:
            return None
        wanted = {(part.trait, part.exposure, contrast) for contrast in (part.compared or "NA", "all")}
        found += [
            OwnLead(
                row["test"],
                row["id"],
                published_chromosome(row["chromosome"], part.autosomes),
                int(row["base_pair_location"]),
                None if row["contrast"] == "NA" else row["contrast"],
                None if row.get("verdict") == "NA" else row.get("verdict"),
                row.get("neg_log_10_p_value", 0),
            )
            for row in rows
            if (row["trait"], row["exposure"], row["contrast"]) in wanted and row["base_pair_location"] > 0
        ]
    return found


def own_warnings(scan: CohortScan) -> Iterator[str]:
    """Yield the cohort's warnings that bear on this scan."""
    about = {"analysis": "scan", "trait": scan.trait, "exposure": scan.exposure}
    rows = (row for part in scan.parts for row in _rows(part, "notes", {"note", "level"}) or ())
    for row in rows:
        if row["level"] == "warning" and all(row.get(name, own) in (own, "NA") for name, own in about.items()):
            yield f"{row['note']} (in {scan.cohort})"


def _rows(scan: CohortScan, table: str, needed: set[str]) -> Sequence[Mapping[Any, Any]] | None:
    folder = scan.path.absolute().parent
    paths = Paths(folder.parent)
    if scan.is_gem or folder != paths.scans or not (path := paths.table(table)).is_file():
        return None
    return read_own_table(path, needed, NUMBERS).to_dict("records")


def read_own_table(path: Path, needed: Collection[str], numbers: Collection[str]) -> pd.DataFrame:
    """Read one of a study's result tables. All but the `numbers` stay text, with NA for a gap."""
    types: dict[str, type] = defaultdict(lambda: str, dict.fromkeys(numbers, float))
    gaps = {name: ["", "NA"] for name in numbers}
    with reading(path):
        try:
            frame = pd.read_csv(
                path, sep="\t", dtype=types, na_values=gaps, keep_default_na=False, encoding_errors="replace"
            )
        except ValueError as error:
            raise InputError(f"is not as gxeflow wrote it ({str(error).strip()[:100]})", file=path) from error
    for name in sorted(set(needed) - set(frame)):
        raise InputError(f"has no column {name!r}, so it is not as gxeflow wrote it", file=path, place="line 1")
    return frame.replace("", "NA")  # a spreadsheet may have left gaps empty
