"""A scan's Manhattan and quantile plots, as the page's script takes them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gxeflow.analyses.scan.spread import CELLS_ACROSS, CELLS_UP
from gxeflow.arrays import Floats
from gxeflow.report import blocks
from gxeflow.report.lead_page import threshold_of
from gxeflow.report.results import ReportedScan, StudyResults
from gxeflow.report.table import Row
from gxeflow.wording import pair_name, significant, test_title

TOP_QUANTILES = 50


def scan_plots(
    scan: ReportedScan, leads: Sequence[Row], inflation: Mapping[str, float], results: StudyResults
) -> Iterator[blocks.Block]:
    """Each of the `leads` has a page."""
    points, pair = scan.points, pair_name(scan.trait, scan.exposure)
    genome = {"chromosomes": points.chromosomes, "edges": points.edges.tolist(), "origins": points.origins}
    for test, beside in points.panels().items():
        own, named = points.manhattan[test], points.named[test]
        unnamed, step = own[:, own[1] < min(named["height"], default=math.inf)], float(own[1].max(initial=8)) / CELLS_UP
        manhattan = {
            "kind": "manhattan",
            "title": f"{pair}: {test_title(test).lower()} test of each variant",
            "axis": f"{test_title(test)}, −log10 p",
            "threshold": threshold_of(test, results),
            "genome": genome | {"isPlaced": points.is_placed, "columns": CELLS_ACROSS},
            "plot": {
                "named": {**named, "height": list(map(blocks.plotted_height, named["height"]))},
                "step": step,
                "runs": _runs(unnamed, points.edges[-1] / CELLS_ACROSS, step),
            },
            "leads": [
                _diamond(lead, scan) for lead in leads if lead["test"] == test and lead["contrast"] in (None, "all")
            ],
        }
        series = [
            {
                "name": f"{name}, λ = {significant(inflation.get(name, math.nan))}",
                "points": _thinned(points.quantiles[name]),
            }
            for name in beside
        ]
        yield from blocks.plots(manhattan, {"kind": "quantiles", "title": f"{pair}: against chance", "series": series})


def _thinned(quantiles: Floats) -> Any:
    return np.hstack([quantiles[:, :TOP_QUANTILES], quantiles[:, TOP_QUANTILES::3]]).round(2).tolist()


def _runs(points: Floats, width: float, step: float) -> list[list[int]]:
    """The columns, and the lowest and highest rows, of each run of cells that have points. Small gaps are closed."""
    columns, rows = np.rint(points / [[width], [step]]).astype(int)
    columns, rows = np.divmod(np.flatnonzero(np.bincount(columns * (CELLS_UP + 1) + rows.clip(0))), CELLS_UP + 1)
    starts = np.flatnonzero((np.diff(columns, prepend=-1) > 0) | (np.diff(rows, prepend=0) > 3))
    return [columns[starts].tolist(), rows[starts].tolist(), rows[np.append(starts, len(rows))[1:] - 1].tolist()]


def _diamond(lead: Row, scan: ReportedScan) -> dict[str, Any]:
    about = {"id": str(lead["id"]), "position": lead.get("base_pair_location"), "x": scan.points.place_of(lead)}
    return (
        about
        | {"height": blocks.plotted_height(lead["neg_log_10_p_value"])}
        | {key: lead.get(key) for key in ("chromosome", "gene", "link")}
    )
