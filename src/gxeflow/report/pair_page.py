"""The overview, and the page of each pair of trait and exposure, as far as the report has room for them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import pandas as pd

from gxeflow import wording
from gxeflow.report import blocks, sections
from gxeflow.report.blocks import Block
from gxeflow.report.findings import shortfall_of
from gxeflow.report.lead_page import lead_page, observed
from gxeflow.report.results import PAIR, ReportedScan, StudyResults, by_pair
from gxeflow.report.scan_plots import scan_plots
from gxeflow.report.table import Cell, Row, Table, address, interval, name, number_in, p_value, text, whole
from gxeflow.wording import EVERYONE, NO_EXPOSURE, OF_THE_INTERACTION, Verdict, counted, pair_name, percent, significant

# These keep the report under 25 MB. Leads take their turns with the interactions first, and scans by strength.
MOST_LEAD_PAGES, MOST_OF_A_PAIR, REGION_POINTS, MOST_SCANS_PLOTTED = 3000, 200, 250_000, 400
MOST_SETS, MOST_SCORES_PLOTTED = 30, 6
LATENT = {"G": "G", "GxE": "G×E", "amplification": "of which amplification", "rest": "and the rest"}
ALONG = {"h2_low": "h² where it is low", "h2_high": "h² where it is high"}


@dataclass
class Pair:
    """All that a study has of one trait and exposure. `rows` are those of each table."""

    trait: str
    exposure: str
    rows: dict[str, list[dict[Any, Any]]]
    sets: pd.DataFrame | None
    scan: ReportedScan | None
    leads: list[dict[str, Any]] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, str]:
        return self.trait, self.exposure

    @property
    def finding(self) -> Row:
        return next((row for row in self.rows["findings"] if row["group"] == EVERYONE and row["verdict"] != "NA"), {})

    @property
    def peak(self) -> tuple[float, str] | None:
        """The −log10 p and the name of the strongest variant, in the interaction's test if there is one."""
        if not self.scan:
            return None
        named = self.scan.points.named.get("interaction") or next(iter(self.scan.points.named.values()))
        return (named["height"][0], named["id"][0]) if named["id"] else None

    @property
    def has_hits(self) -> bool:
        return any(lead.get("verdict") == Verdict.HOLDS for lead in self.leads)

    @property
    def strength(self) -> tuple[int, float]:
        heights = [number_in(row, "neg_log_10_p_value") for table in ("main", "scores") for row in self.rows[table]]
        heights += [self.peak[0]] if self.peak else []
        heights += [] if self.sets is None else [self.sets.neg_log_10_p_value.iloc[0]]
        return (self.finding.get("verdict") == Verdict.HOLDS) + self.has_hits, max([0, *filter(math.isfinite, heights)])


def without_unshown_effects(leads: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Empty the `effects` of those of a scan's leads that can have no page, as they are most of its summary."""
    heights = sorted((lead["neg_log_10_p_value"] for lead in leads if lead["test"] == "joint"), reverse=True)
    lowest = min(heights[:MOST_OF_A_PAIR], default=0)
    return [
        lead | {"effects": []} if lead["test"] == "joint" and lead["neg_log_10_p_value"] < lowest else lead
        for lead in leads
    ]


def pairs_of(results: StudyResults) -> dict[tuple[str, str], Pair]:
    """Gather the pairs. Each lead of the `results` that is to have a page gets its `link`."""
    rows = {
        table: by_pair(results.rows(table))
        for table in ("findings", "scores", "score_effects", "score_cells", "units", "missing")
    }
    rows |= {"estimates": by_pair(sections.estimates(results))}
    rows |= {"main": by_pair(results.main_estimates().query("component == 'GxE'").to_dict("records"))}
    sets: dict[Any, pd.DataFrame] = dict(iter(results.sets.groupby(PAIR, sort=False)))
    scans = {scan.pair: scan for scan in results.scans}
    pairs = {
        key: Pair(
            key[0], key[1], {table: own.get(key, []) for table, own in rows.items()}, sets.get(key), scans.get(key)
        )
        for key in dict.fromkeys([*results.sample_sizes, *rows["scores"], *sets])
    }
    n_pages, taken = 0, Counter[str]()
    for lead in results.leads:
        (pair := pairs[lead["trait"], lead["exposure"]]).leads.append(lead)
        if n_pages < MOST_LEAD_PAGES and len(pair.leads) <= MOST_OF_A_PAIR:
            test = None if lead["test"] == "interaction" else lead["test"]
            link, n_pages = address(*pair.key, lead=str(lead["id"]), test=test, contrast=lead["contrast"]), n_pages + 1
            taken[link] += 1  # several variants may have one name
            lead["link"] = link + f"&number={taken[link]}" * (taken[link] > 1)
    return pairs


def _counts(pair: Pair) -> tuple[int, int]:
    """Count the interaction leads and the others. A variant that leads for several contrasts counts once."""
    counts = _by_test(pair)
    return counts["interaction"], counts.total() - counts["interaction"]


def _by_test(pair: Pair) -> Counter[str]:
    return Counter(test for test, _ in dict.fromkeys((lead["test"], tuple(lead["place"])) for lead in pair.leads))


def _cell(pair: Pair | None) -> Cell:
    if pair is None:
        return wording.UNKNOWN
    lines = [
        f"G×E {percent(row['estimate'])}, p = {wording.p_value(row['neg_log_10_p_value'])}" for row in pair.rows["main"]
    ]
    if verdict := pair.finding.get("verdict"):
        lines = [
            f"G×E {percent(pair.finding['GxE'])}, verdict: {verdict}"
            if pair.finding["GxE"] == pair.finding["GxE"] and verdict != Verdict.SCALE  # which the latent scale removes
            else f"{lines[0]}, verdict: {verdict}"
        ]
    lines += ["No variance: skipped"] * any("note" in row for row in pair.rows["estimates"])
    if pair.scan:
        lines += [f"{pair.peak[1]}: p = {wording.p_value(pair.peak[0])}"] if pair.peak else []
        own, others = _counts(pair)
        lines.append(
            counted(others, "lead")
            if pair.exposure == NO_EXPOSURE
            else counted(own, "interaction lead") + f", {others:,} other" * bool(others)
        )
    if scores := pair.rows["scores"]:
        lines.append(
            f"Scores that interact: {sum(row['verdict'] != Verdict.NONE for row in scores):,} of {len(scores):,}"
        )
    lines += [] if pair.sets is None else [f"Sets that interact: {pair.sets.passes.sum():,} of {len(pair.sets):,}"]
    lines += ["Incomplete"] * bool(pair.rows["missing"])
    style = "cell" + " gxe" * (verdict == Verdict.HOLDS) + " hits" * pair.has_hits
    key = 1e10 * pair.strength[0] + min(1e9, pair.strength[1])
    return {"text": "\n".join(lines) or "Open", "link": address(*pair.key), "style": style, "key": key}


def overview(pairs: dict[tuple[str, str], Pair]) -> Table:
    traits, exposures = (list(dict.fromkeys(key[at] for key in pairs)) for at in (0, 1))
    rows: list[list[Cell]] = [
        [trait, *(_cell(pairs.get((trait, exposure))) for exposure in exposures)] for trait in traits
    ]
    return Table("overview", ["Trait", *exposures], 1, rows, None, "")


class Pages:
    """Makes each pair's page, with those of its leads. The pairs share the report's room for plots."""

    def __init__(self, pairs: dict[tuple[str, str], Pair], results: StudyResults) -> None:
        self._results, self._inflations = results, sections.inflations(results)
        plotted = sorted((pair for pair in pairs.values() if pair.scan), key=lambda pair: pair.strength, reverse=True)
        self._has_plots, room = {pair.key for pair in plotted[:MOST_SCANS_PLOTTED]}, REGION_POINTS
        self._with_regions, self._as_lead = set[str](), dict[Any, dict[tuple[str, str], dict[str, Any]]]()
        for lead in results.leads:
            key = lead["trait"], lead["exposure"]
            self._as_lead.setdefault((lead["id"], lead.get("base_pair_location")), {}).setdefault(key, lead)
            if "link" in lead and "region" in lead and room > 0 and (scan := pairs[key].scan):
                self._with_regions.add(lead["link"])
                room -= len(scan.points.regions[lead["region"]]["id"]) + len(lead.get("curves", ()))

    def of(self, pair: Pair) -> Block:
        results, scan, linked = self._results, pair.scan, [lead for lead in pair.leads if "link" in lead]
        found = [*_top(pair, results), *_variance(pair), *(self._of_scan(pair, scan, linked) if scan else ())]
        found += [*_scores(pair), *_sets(pair), *_strata(pair, results)]
        leads = [self._of_lead(lead, scan) for lead in linked] if scan else []
        return {"title": pair_name(*pair.key), "link": address(*pair.key), "blocks": found, "leads": leads}

    def _of_scan(self, pair: Pair, scan: ReportedScan, linked: list[dict[str, Any]]) -> Iterator[Block]:
        yield from (blocks.heading("Variant by variant"), blocks.paragraph(_said_of_leads(pair, self._results)))
        yield from blocks.table(sections.leads_table(pair.leads[:MOST_OF_A_PAIR], {}, len(pair.leads)))
        figure = f"figures/scan.{scan.stem}.pdf"
        if pair.key in self._has_plots:
            yield from scan_plots(scan, linked, self._inflations[pair.key], self._results)
            hint = "Drag to zoom, and double-click to go back. A diamond is a lead, and opens it."
            yield blocks.paragraph(f"{hint} For papers: {figure}", "soft")
        else:
            yield blocks.paragraph(f"To keep this page small, this scan is plotted only in {figure}.", "soft")

    def _of_lead(self, lead: dict[str, Any], scan: ReportedScan) -> Block:
        as_lead = self._as_lead[lead["id"], lead.get("base_pair_location")]
        others = self._results.elsewhere.get(tuple(lead["place"])) or list(as_lead.values())
        return lead_page(lead, scan, self._results, others, with_region=lead["link"] in self._with_regions)


def _top(pair: Pair, results: StudyResults) -> Iterator[Block]:
    if sizes := results.sample_sizes.get(pair.key):
        classes = (
            ""
            if math.isnan(sizes["cases"])
            else f": {whole('cases')(sizes)} cases and {whole('controls')(sizes)} controls"
        )
        if pair.scan and (n_events := pair.scan.model.get("n_events")):
            classes = f", with {counted(n_events, 'event')}"
        yield blocks.paragraph(f"{counted(int(sizes['remaining']), 'sample')}{classes}.", "soft")
    said = ""
    if finding := pair.finding:
        said = text("note")(finding).removeprefix(f"the G×E {Verdict(finding['verdict']).meaning}").strip("; ")
        misses = shortfall_of(finding, len(results.pair_findings))
        more = f"{misses} {said and f'{said[0].upper()}{said[1:]}.'}".strip()
        yield blocks.verdict("The G×E", finding["verdict"], more)
    reasons = dict.fromkeys(f"{row['analysis']} has no result: {row['reason']}" for row in pair.rows["missing"])
    yield from (
        blocks.paragraph(one, "warning")
        for one in (*reasons, *results.notes_on(*pair.key), *results.notes_on("NA", "NA"))
        if one not in said
    )
    yield from (
        blocks.paragraph(one, "soft")
        for one in results.notes_on(*pair.key, "note")
        if sections.SKIPPED in one or "is not tested" in one
    )
    for lead in (lead for lead in pair.leads[:1] if "link" in lead):
        yield {"text": f"Open its first lead, {lead['id']}", "link": lead["link"]}


def _variance(pair: Pair) -> Iterator[Block]:
    if not (estimates := [row for row in pair.rows["estimates"] if "note" not in row]):
        return
    yield blocks.heading("Variance explained")
    if finding := pair.finding:
        title, p_values = pair_name(*pair.key), {name: finding.get(f"p_{name}") for name in LATENT}
        split, along = (
            [
                {"stratum": label, "beta": finding[key], "standard_error": finding[f"{key}_se"], "p": p_values.get(key)}
                for key, label in own.items()
            ]
            for own in (LATENT, ALONG)
        )
        yield from blocks.plots(
            blocks.intervals(
                f"{title}: the split of G×E, with 95% intervals", "% of the latent variance", split, percent
            ),
            blocks.intervals(
                f"{title}: heritability along the exposure, with 95% intervals", "Heritability, %", along, percent
            ),
        )
        rows = [row for row in (*split, *along) if row["beta"] == row["beta"]]
        numbers = {"Share": interval("beta", "standard_error", percent), "p": p_value("p")}
        yield from blocks.table(
            Table.of("latent", rows, {"On the latent scale": text("stratum")}, numbers, "findings.tsv")
        )
        if finding["rg"] == finding["rg"]:
            yield blocks.paragraph(
                f"The genetic correlation between low and high is {interval('rg', 'rg_se')(finding)}."
            )
        elif math.isnan(finding["h2_low"] + finding["h2_high"]):
            yield blocks.paragraph(
                "The samples are too few to give the heritability at both ends of the exposure.", "soft"
            )
    yield from blocks.table(sections.variance_table(estimates, {}))


def _said_of_leads(pair: Pair, results: StudyResults) -> str:
    counts, limit = _by_test(pair), f"p ≤ {results.config['scan']['lead_p']:g}"
    if not counts:
        return f"No variant is a lead, by any test ({limit})."
    said = "; ".join(f"{counted(count, 'lead')} by the {test} test" for test, count in counts.items())
    has_none = pair.exposure != NO_EXPOSURE and counts.keys().isdisjoint(OF_THE_INTERACTION)
    return f"No variant's interaction has {limit}. " * has_none + f"This pair has {said}."


def _scores(pair: Pair) -> Iterator[Block]:
    if not (rows := pair.rows["scores"]):
        return
    kind, _, ranks = next(
        (row["trait_type"] for row in pair.rows["units"] if row["analysis"] == "scores"), ""
    ).partition(" ")
    units = (
        blocks.units_of_effects(pair.trait, {"trait_type": kind, "scale": ranks and "rank"})
        if kind
        else "the cohorts' units"
    )
    yield from (
        blocks.heading("Polygenic scores"),
        blocks.paragraph(f"Effects are in {units}, for each deviation of the score.", "soft"),
    )
    yield from blocks.table(sections.scores_table(rows, {}))
    strongest = list(dict.fromkeys(row["score"] for row in sorted(rows, key=lambda row: -row["neg_log_10_p_value"])))[
        :MOST_SCORES_PLOTTED
    ]
    effects = {score: [row for row in pair.rows["score_effects"] if row["score"] == score] for score in strongest}
    yield from blocks.plots(
        *(
            blocks.intervals(f"{score}: its effect on {pair.trait} by {pair.exposure}, with 95% intervals", units, own)
            for score, own in effects.items()
        )
    )
    cells = [row for row in pair.rows["score_cells"] if row["score"] in strongest]
    yield from blocks.table(
        observed(cells, {"Score": name("score"), "Its fifth": whole("quintile")}, "score_cells.tsv")
    )


def _sets(pair: Pair) -> Iterator[Block]:
    if pair.sets is not None:
        inflation = significant(sections.inflation_of(pair.sets.neg_log_10_p_value))
        yield from (
            blocks.heading("Sets of rare variants"),
            blocks.paragraph(f"{counted(len(pair.sets), 'test')}, with λ = {inflation}."),
        )
        yield from blocks.table(sections.sets_table(pair.sets, {}, MOST_SETS, len(pair.sets)))


def _strata(pair: Pair, results: StudyResults) -> Iterator[Block]:
    if not (strata := {name: own for name, own in results.strata.items() if pair.key in own.sample_sizes}):
        return
    yield blocks.heading("In each stratum")
    for one in (one for one in results.differences if (one.trait, one.exposure) == pair.key):
        yield blocks.paragraph(
            f"By {one.column}, the interaction of {one.variant} differs most (p = {wording.p_value(one.height)})."
        )
    for folder, own in strata.items():
        size = counted(int(own.sample_sizes[pair.key]["remaining"]), "sample")
        yield {
            "text": f"Open {own.stratum}, with {size}",
            "link": f"strata/{quote(folder)}/report.html{address(*pair.key)}",
        }
