"""The report as one HTML page that needs no other file. The template escapes every value."""

import math
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
import yaml
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from gxeflow import wording
from gxeflow.analyses.rows import Z_95
from gxeflow.report.explorer import pairs_of
from gxeflow.report.findings import PAIR, StudyResults
from gxeflow.report.gallery import Exhibit
from gxeflow.wording import EVERYONE, Verdict, counted

PICTURE_BYTES = 4_000_000
MOST_ROWS = 600
Rows = list[dict[Any, Any]]


def render(results: StudyResults, lines: list[str], pictures: Iterable[tuple[Exhibit, str]]) -> str:
    shown, left_out, room = list[tuple[Exhibit, str]](), 0, PICTURE_BYTES
    for exhibit, picture in (one for one in pictures if one[0].section != "scans"):
        if (room := room - len(picture)) >= 0:
            shown.append((exhibit, picture))
        left_out += room < 0
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gxeflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("percent", "p_value", "significant", "whole", "duration"):
        environment.filters[name] = getattr(wording, name)
    environment.filters["counted"] = counted
    tables, samples, pairs = results.tables, results.tables["samples"], pairs_of(results)
    own_script = files("gxeflow.report").joinpath("templates/explore.js").read_text(encoding="utf-8")
    scripts = {"explore": Markup(own_script), "plotly": Markup(get_plotlyjs() if results.scans else "")}
    first = max(pairs.values(), key=lambda pair: pair.strength).number if pairs else None
    return environment.get_template("report.html.j2").render(
        results=results,
        config=results.config,
        settings=yaml.safe_dump(dict(results.config), allow_unicode=True, sort_keys=False, default_flow_style=None),
        today=datetime.now(UTC).date(),
        headlines=lines,
        pictures=shown,
        pictures_left_out=left_out,
        most_rows=MOST_ROWS,
        z_95=Z_95,
        n_genotyped=samples.remaining.max(),
        estimates=_estimates(tables["variance"]),
        inflation=_inflation(results),
        withheld=sum((Counter(scan.withheld) for scan in results.scans), Counter()).most_common(),
        regressions=tables["blocks"].query("analysis == 'ols'").to_dict("records"),
        leads=results.leads,
        verdicts=tables["findings"].to_dict("records"),
        meanings={verdict.value: verdict.meaning for verdict in Verdict},
        n_components=sum(str(name).startswith("PC") for name in tables["ancestry"]),
        pairs=pairs,
        sizes=results.sample_sizes(),
        study={
            "first": first,
            "threshold": -math.log10(results.config["scan"]["lead_p"]),
            "isPooled": results.is_pooled,
        },
        scripts=scripts,
        # Only these may run, whatever a name holds.
        allowed=" ".join(
            f"'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'" for script in scripts.values()
        ),
        cohorts=tables["cohorts"].to_dict("records") if results.is_pooled else [],
        replication=tables["replication"].to_dict("records") if results.is_pooled else [],
        partition=tables["partition"].to_dict("records"),
        exposures=tables["exposures"].to_dict("records"),
        clusters=tables["ancestry"].cluster.value_counts().sort_index().to_dict(),
        steps=list(dict.fromkeys(samples[samples.removed > 0].step)),
        dropped=_dropped(samples),
        warnings=_notes(tables["notes"], "warning"),
        notes=_notes(tables["notes"], "note"),
        missing=tables["missing"].to_dict("records"),
        convergence=_convergence(tables["blocks"]),
        stages=_stages(results.usage),
    )


def _estimates(variance: pd.DataFrame) -> Rows:
    """The rows of the table of estimates, with G and G×E side by side."""
    keys = [*PAIR, "analysis", "scale", "group"]
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in variance.to_dict("records"):
        rows.setdefault(tuple(row[key] for key in keys), {})[row["component"]] = row
    order = {pair: place for place, pair in enumerate(dict.fromkeys(key[:2] for key in rows))}
    return [rows[key] for key in sorted(rows, key=lambda key: (key[4] != EVERYONE, order[key[:2]]))]


def _inflation(results: StudyResults) -> Rows:
    table = results.tables["inflation"]
    rows: dict[tuple[str, str], dict[str, Any]] = {
        (scan.trait, scan.exposure): {"scan": scan, "tested": 0}
        | dict.fromkeys(("interaction", "joint", "marginal"), math.nan)
        for scan in results.scans
    }
    for row in table[(table.maf == "all") & table.contrast.isin(["NA", "all"])].to_dict("records"):
        tested = {"tested": row["n_variants"]} if row["test"] == "interaction" else {}
        rows[row["trait"], row["exposure"]] |= {row["test"]: row["lambda"], **tested}
    return list(rows.values())


def _dropped(samples: pd.DataFrame) -> Rows:
    return [
        {"trait": trait, "exposure": exposure, "left": rows.remaining.min()}
        | {"removed": dict(zip(rows.step, rows.removed, strict=True))}
        for (trait, exposure), rows in samples.groupby(PAIR, sort=False)
    ]


def _notes(notes: pd.DataFrame, level: str) -> Rows:
    """The notes of one level, each text once, with the pairs that it is about."""
    found = []
    for text, rows in notes[notes.level == level].groupby("note", sort=False):
        about = [
            f"{row.trait} × {row.exposure}" + ("" if row.group in (EVERYONE, "NA") else f" in cluster {row.group}")
            for row in rows.itertuples()
            if (row.trait, row.exposure) != ("NA", "NA")
        ]
        found.append({"text": text, "about": list(dict.fromkeys(about))})
    return found


def _convergence(blocks: pd.DataFrame) -> Rows:
    singular = (blocks["rank"] < blocks["columns"]) & (blocks.analysis != "robust")  # its `rank` is what a ridge leaves
    groups = blocks.assign(singular=singular).groupby(["analysis", "model"], sort=False)
    largest = {name: (name, "max") for name in ("iterations", "residual", "gpus")}
    return groups.agg(count=("block", "size"), singular=("singular", "sum"), **largest).reset_index().to_dict("records")


def _stages(usage: pd.DataFrame) -> Rows:
    times = {"jobs": ("seconds", "size"), "total": ("seconds", "sum"), "longest": ("seconds", "max")}
    return usage.groupby("rule", sort=False).agg(**times, memory=("megabytes", "max")).reset_index().to_dict("records")
