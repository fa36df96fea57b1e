"""What the page's script draws from: each pair of trait and exposure, with its plots' points and its leads."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from gxeflow.analyses.scan.spread import CELLS_ACROSS, CELLS_UP, ScanPoints
from gxeflow.arrays import Floats
from gxeflow.report.findings import ReportedScan, StudyResults, panel_title
from gxeflow.wording import EVERYONE, LEVEL, counted, p_value, percent, significant, whole

# Of the page: all that is drawn, and the part of it that may go to the scans before any regional plot has its turn.
DATA_BYTES, SCAN_BYTES = 14_000_000, 10_000_000
MOST_LEADS, MOST_GENES, TOP_QUANTILES = 200, 60, 50


@dataclass
class Pair:
    """A cell of the overview. `strength` is the −log10 p of its G×E, or failing that of its strongest interaction."""

    number: int
    trait: str
    exposure: str
    samples: str
    estimates: list[dict[str, Any]]
    main: dict[Any, Any] | None
    scan: ReportedScan | None
    leads: list[dict[str, Any]] = field(default_factory=list)
    has_gxe: bool = False
    drawn: dict[str, Any] = field(default_factory=dict)

    @property
    def n_interactions(self) -> int:
        return len({(lead.get("chromosome"), lead["x"]) for lead in self.leads if lead["test"] == "interaction"})

    @property
    def peak(self) -> float:
        return float(self.scan.points.manhattan["interaction"][1].max(initial=0)) if self.scan else 0

    @property
    def strength(self) -> tuple[int, float]:
        return self.has_gxe + bool(self.n_interactions), max(self.peak, _known(self.main, "neg_log_10_p_value") or 0)

    @property
    def json(self) -> Markup:
        about = {"trait": self.trait, "exposure": self.exposure, "samples": self.samples, "estimates": self.estimates}
        return _as_json(about | {"figure": self.scan and f"figures/scan.{self.scan.stem}.pdf"} | self.drawn)


def pairs_of(results: StudyResults) -> dict[tuple[str, str], Pair]:
    """The pairs of trait and exposure that have a result.

    Each lead of `results` that the page can show gets its `link`.
    """
    variance, sizes = results.tables["variance"], results.sample_sizes()
    estimates: dict[tuple[str, str], dict[str, dict[str, Any]]] = {}
    for row in variance[(variance.group == EVERYONE) & (variance.component != "E")].to_dict("records"):
        name = f"{row['analysis']}, {row['scale']} scale"
        own = estimates.setdefault((row["trait"], row["exposure"]), {}).setdefault(name, {"name": name})
        own[row["component"]] = f"{percent(row['estimate'])} ({percent(row['ci_low'])} to {percent(row['ci_high'])})"
        own |= {"p": p_value(row["neg_log_10_p_value"])} if row["component"] == "GxE" else {}
    main = results.main_estimates().query("component == 'GxE'").to_dict("records")
    mains, scans = {(row["trait"], row["exposure"]): row for row in main}, {one.pair: one for one in results.scans}
    pairs = {
        key: Pair(
            number, *key, _samples(sizes[key]), list(estimates.get(key, {}).values()), mains.get(key), scans.get(key)
        )
        for number, key in enumerate(key for key in sizes if key in estimates or key in scans)
    }
    for pair in pairs.values():
        pair.has_gxe = (_known(pair.main, "neg_log_10_p_value") or 0) > -math.log10(LEVEL / max(1, len(mains)))
    for lead in results.leads:
        pairs[lead["trait"], lead["exposure"]].leads.append(lead)
    _add_plots(results, pairs)
    return pairs


def _samples(sizes: Mapping[str, float]) -> str:
    classes = (
        "" if math.isnan(sizes["cases"]) else f": {whole(sizes['cases'])} cases and {whole(sizes['controls'])} controls"
    )
    return counted(int(sizes["remaining"]), "sample") + classes


def _add_plots(results: StudyResults, pairs: Mapping[tuple[str, str], Pair]) -> None:
    """Give the pairs their plots while there is room: the strongest scans, then the strongest leads' regions."""
    used = 0
    for pair in sorted(pairs.values(), key=lambda pair: pair.strength, reverse=True):
        if pair.scan and used < SCAN_BYTES:
            leads = [_lead(lead, pair.scan.points) for lead in pair.leads[:MOST_LEADS]]
            pair.drawn = {"scan": _plots(pair.scan.points), "leads": leads, "allLeads": len(pair.leads), "regions": {}}
            used += len(pair.json)
            for number, lead in enumerate(pair.leads[:MOST_LEADS]):
                lead["link"] = f"pair-{pair.number}-lead-{number}"
    for lead in (lead for lead in results.leads if "link" in lead and "region" in lead):
        pair = pairs[lead["trait"], lead["exposure"]]
        if pair.scan and used < DATA_BYTES and lead["region"] not in pair.drawn["regions"]:
            points = pair.scan.points.regions[lead["region"]]
            genes = results.genes.within(lead["chromosome"], min(points["position"]), max(points["position"]))
            genes.sort(key=lambda gene: (gene.name != lead.get("gene"), not gene.is_coding, gene.first - gene.last))
            region = pair.drawn["regions"][lead["region"]] = {
                **points,
                "genes": [gene[:4] for gene in genes[:MOST_GENES]],
            }
            used += len(_as_json(region))


def _plots(points: ScanPoints) -> dict[str, Any]:
    plots = {}
    for test, own in points.manhattan.items():
        named = points.named[test]
        unnamed = own[:, own[1] < min(named["height"], default=math.inf) - 0.005]
        step = float(own[1].max(initial=8)) / CELLS_UP
        plots[test] = {"named": named, "step": step, "runs": _runs(unnamed, points.edges[-1] / CELLS_ACROSS, step)}
    quantiles = {
        test: np.hstack([own[:, :TOP_QUANTILES], own[:, TOP_QUANTILES::3]]) for test, own in points.quantiles.items()
    }
    genome: dict[str, Any] = {
        "chromosomes": points.chromosomes,
        "edges": points.edges.tolist(),
        "origins": points.origins,
    }
    genome |= {"isPlaced": points.is_placed, "columns": CELLS_ACROSS, "panels": list(points.panels().items())}
    return genome | {"plots": plots, "quantiles": {test: own.round(2).tolist() for test, own in quantiles.items()}}


def _runs(points: Floats, width: float, step: float) -> list[list[int]]:
    """The columns, and the lowest and highest rows, of each run of cells that have points. Small gaps are closed."""
    columns, rows = np.rint(points / [[width], [step]]).astype(int)
    columns, rows = np.divmod(np.flatnonzero(np.bincount(columns * (CELLS_UP + 1) + rows.clip(0))), CELLS_UP + 1)
    starts = np.flatnonzero((np.diff(columns, prepend=-1) > 0) | (np.diff(rows, prepend=0) > 3))
    return [columns[starts].tolist(), rows[starts].tolist(), rows[np.append(starts, len(rows))[1:] - 1].tolist()]


def _lead(lead: Mapping[str, Any], points: ScanPoints) -> dict[str, Any]:
    return {
        "id": str(lead["id"]),
        "test": lead["test"],
        "contrast": lead["contrast"],
        "chromosome": lead.get("chromosome"),
        "position": lead.get("base_pair_location"),
        "x": points.place_of(lead),
        "height": round(min(lead["neg_log_10_p_value"], 1e9), 2),
        "p": p_value(lead["neg_log_10_p_value"]),
        "title": panel_title(lead),
        "allele": lead.get("effect_allele"),
        "frequency": significant(lead["effect_allele_frequency"]),
        "clumped": lead["n_clumped"],
        "gene": lead.get("gene"),
        "region": lead.get("region"),
        "effects": list(_effects(lead)),
    }


def _effects(lead: Mapping[str, Any]) -> Iterator[list[Any]]:
    for row in lead["effects"]:
        numbers = (_known(row, name) for name in ("beta", "standard_error", "effect_allele_frequency"))
        yield [row["stratum"], row["n"], row["n_cases"], *(one and float(f"{one:.4g}") for one in numbers)]


def _known(row: Mapping[str, Any] | None, name: str) -> float | None:
    return row[name] if row and math.isfinite(row[name]) else None


def _as_json(value: Any) -> Markup:
    return htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)
