"""The report as one HTML page that needs no other file. The template escapes every value."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
import yaml
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from gxeflow import wording
from gxeflow.report.findings import Detail
from gxeflow.report.first_screen import FirstScreen
from gxeflow.report.gallery import Exhibit
from gxeflow.report.methods import Methods
from gxeflow.report.pair_page import Pages, Pair, overview, pairs_of
from gxeflow.report.results import StudyResults
from gxeflow.report.sections import study_tables
from gxeflow.report.table import SHOWN_ROWS, Table, packed
from gxeflow.wording import EVERYONE, Verdict, pair_name

PICTURE_BYTES = 3_000_000
MOST_REMARKS, MOST_GENES = 100, 100_000
# Each imports only from those before it.
MODULES = ("dom", "search", "table", "plot", "genes", "manhattan", "region", "intervals", "curves", "pages", "main")


class Contents:
    """The pairs, the study's tables, and the pairs' pages. Those are made singly, for processes to share."""

    def __init__(self, results: StudyResults) -> None:
        self.pairs = pairs_of(results)
        self._results, self._pages = results, Pages(self.pairs, results)

    @cached_property
    def tables(self) -> dict[str, Table]:
        return {table.name: table for table in (overview(self.pairs), *study_tables(self._results, self.pairs))}

    def packed_tables(self) -> dict[str, str]:
        return {f"rows-{name}": packed(table) for name, table in self.tables.items() if table.rows}

    def packed_page(self, pair: Pair) -> str:
        return packed(self._pages.of(pair))


def render(
    results: StudyResults,
    contents: Contents,
    pages: Iterable[str],
    lines: list[str],
    methods: Methods,
    pictures: Iterable[tuple[Exhibit, str]],
) -> str:
    pairs, tables = contents.pairs, contents.tables
    data = contents.packed_tables() | {f"pair-{number}": page for number, page in enumerate(pages)}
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
    environment.filters |= {"whole": wording.whole, "counted": wording.counted, "prose": _prose}
    scripts = {
        "own": Markup(_script()),
        "plotly": Markup(
            get_plotlyjs()
            if results.scans or len(results.pair_findings) or len(results.tables["score_effects"])
            else ""
        ),
    }
    strengths = [pair.strength for pair in pairs.values()]
    return environment.get_template("report.html.j2").render(
        results=results,
        config=results.config,
        settings=yaml.safe_dump(_settings(results), allow_unicode=True, sort_keys=False, default_flow_style=None),
        today=datetime.now(UTC).date(),
        summary=[line for line in lines if not isinstance(line, Detail)],
        first=FirstScreen(results),
        methods=methods,
        pictures=shown,
        pictures_left_out=left_out,
        tables=tables,
        shown_rows=SHOWN_ROWS,
        most_remarks=MOST_REMARKS,
        n_analysed=max((row["remaining"] for row in results.sample_sizes.values()), default=0),
        n_genotyped=results.tables["samples"].remaining.max(),
        withheld=sum((Counter(scan.withheld) for scan in results.scans), Counter()).most_common(),
        meanings={
            own.value: own.meaning for own in Verdict if any(lead.get("verdict") == own for lead in results.leads)
        },
        clusters=results.tables["ancestry"].cluster.value_counts().sort_index().to_dict(),
        warnings=_notes(results.tables["notes"], "warning"),
        notes=_notes(results.tables["notes"], "note"),
        study={
            "pairs": list(pairs),
            "first": strengths.index(max(strengths)) if pairs else None,
            "shownRows": SHOWN_ROWS,
        },
        packed=data | {"genes": packed(_genes(results))},
        scripts=scripts,
        # Only these may run, whatever a name holds.
        allowed=" ".join(
            f"'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'" for script in scripts.values()
        ),
    )


def _script() -> str:
    """Join the modules into one, since a page that stands alone cannot import them."""
    folder = files("gxeflow.report") / "script"
    joined = "\n".join((folder / f"{name}.js").read_text(encoding="utf-8") for name in MODULES)
    return re.sub(r"(?m)^import .*\n|^export ", "", joined)


def _prose(words: str) -> Markup:
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(words))))


def _settings(results: StudyResults) -> dict[str, Any]:
    return {"cohorts": list(results.cohorts), **results.config["meta"]} if results.is_pooled else dict(results.config)


def _genes(results: StudyResults) -> list[Any]:
    """List the genes of each plotted chromosome, with those that code first. If they are very many, the last go."""
    plotted = dict.fromkeys(name for scan in results.scans for name in scan.points.chromosomes)
    found = {
        name: sorted(results.genes.within(name, 0, float("inf")), key=lambda gene: not gene.is_coding)
        for name in plotted
    }
    share = min(1, MOST_GENES / max(1, sum(map(len, found.values()))))
    return [[name, [gene[:4] for gene in own[: round(share * len(own))]]] for name, own in found.items()]


def _notes(notes: pd.DataFrame, level: str) -> list[dict[str, Any]]:
    """The notes of one level, each text once, with the pairs that it is about."""
    found = []
    for text, rows in notes[notes.level == level].groupby("note", sort=False):
        about = [
            pair_name(str(row.trait), str(row.exposure))
            + ("" if row.group in (EVERYONE, "NA") else f" in cluster {row.group!s}")
            for row in rows.itertuples()
            if (row.trait, row.exposure) != ("NA", "NA")
        ]
        found.append({"text": text, "about": list(dict.fromkeys(about))})
    return found
