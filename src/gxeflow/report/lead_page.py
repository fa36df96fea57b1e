"""A lead's page: its units, its verdict with each rival's test, its region, its effects, and its other pairs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gxeflow import wording
from gxeflow.analyses.scan.follow_up import IN_LD
from gxeflow.analyses.scan.verdicts import CHECKS, EXPLAINED, GENOME_WIDE, OWN_CHECKS, WEAKENED
from gxeflow.report import blocks
from gxeflow.report.blocks import Block
from gxeflow.report.findings import DISAGREEMENT, disagrees
from gxeflow.report.results import ReportedScan, StudyResults
from gxeflow.report.sections import pair_columns
from gxeflow.report.table import (
    Row,
    Table,
    address,
    height,
    interval,
    name,
    number_in,
    p_value,
    place,
    significant,
    text,
    whole,
)
from gxeflow.wording import NO_EXPOSURE, TWO_STEP, Verdict, counted, pair_name, test_title

RIVALS = {
    Verdict.SCALE: "Amplification, or another scale of the trait",
    Verdict.DOMINANCE: "Dominance, here or at a stronger variant nearby",
    Verdict.EXPOSURE: "An effect on the exposure, with an unmeasured cause",
    Verdict.X_CODING: "The other coding of X in males",
    Verdict.FRAILTY: "Unmeasured differences in risk",
    Verdict.FIRST_VISIT: "The exposure at the first visit",
}
TESTS = {"interaction": "p_interaction", "joint": "p_joint", "marginal": "p_marginal", "on the exposure": "p_exposure"}
TESTS |= {"variance": "p_variance", "curve": "p_curve", "3df": "p_3df"}
ELSEWHERE = {"Interaction": interval("beta_interaction", "se_interaction"), "p": height("interaction_height")}
ELSEWHERE |= {"Marginal effect": interval("beta_marginal", "se_marginal"), "Its p": p_value("p_marginal")}
MOST_GENES_NAMED = 60


def lead_page(
    lead: Mapping[str, Any], scan: ReportedScan, results: StudyResults, others: Sequence[Row], *, with_region: bool
) -> Block:
    """`others` has the variant's tests in the study's pairs, as far as those are known."""
    pair, allele = pair_name(scan.trait, scan.exposure), lead.get("effect_allele", "the allele")
    units, near = blocks.units_of_effects(scan.trait, scan.model), f", near {lead['gene']}" if "gene" in lead else ""
    title, test = (
        f"{lead['id']}{near}: {pair}",
        ", ".join(filter(None, [f"{test_title(lead['test'])} test", lead["contrast"]])),
    )
    step = blocks.step_of_exposure(scan.exposure, scan.model, lead["contrast"])
    facts = [
        f"{test}: p = {height('neg_log_10_p_value')(lead)}.",
        f"Its limit is {wording.significant(lead['two_step_limit'])}." if lead["test"] == TWO_STEP else "",
        f"It is at {place(lead)}." if place(lead) else "",
        f"Its alleles are {allele} and {lead['other_allele']}." if lead.get("other_allele") else "",
        (
            f"The frequency of {allele} is {significant('effect_allele_frequency')(lead)}, and its clump has "
            f"{counted(lead['n_clumped'], 'variant')}."
        ),
        f"Effects are in {units}, for each copy of {allele}"
        + ("." if scan.exposure == NO_EXPOSURE else f", and the interaction is also {step}."),
    ]
    region = scan.points.regions.get(lead.get("region", "")) if with_region else None
    if results.is_pooled:
        strata = [
            *lead["effects"],
            {
                "stratum": "Pooled",
                "beta": lead["beta_interaction"],
                "standard_error": lead["se_interaction"],
                "n": lead["n"],
            },
        ]
        plotted = (
            f"{title}. The interaction in each cohort, with 95% intervals; heterogeneity p = "
            f"{p_value('p_heterogeneity')(lead)}"
        )
    else:
        strata, plotted = lead["effects"], f"{title}. Its effect by {scan.exposure}, with 95% intervals"
    found = [
        {"text": f"Back to {pair}", "link": address(*scan.pair)},
        paragraph_of(facts),
        *_verdict(lead, is_pooled=results.is_pooled),
        *(blocks.paragraph(one, "warning") for one in results.notes_on(*scan.pair, analysis="scan")),
        *([blocks.paragraph(_heterogeneity(lead), "warning" if disagrees(lead) else "")] if results.is_pooled else []),
        *blocks.plots(
            _region_plot(lead, scan, region, title, results) if region else None,
            blocks.intervals(
                plotted,
                f"{units}, per {allele[:12]}" + f" and {step}" * results.is_pooled,
                strata,
                is_pooled=results.is_pooled,
            ),
        ),
        *blocks.table(
            _effects(
                strata, "Cohort" if results.is_pooled else "Exposure", "Interaction" if results.is_pooled else "Effect"
            )
        ),
        blocks.heading("Its tests"),
        *blocks.table(_tests(lead)),
        *(_curves(lead, title) if lead.get("curves") and with_region else []),
        *_cells(lead, has_events="n_events" in scan.model),
        *_in_strata(
            results.in_strata.get((*scan.pair, *lead["place"]), []), title, f"{units}, per {allele[:12]} and {step}"
        ),
        *(
            _neighbours(lead, region, results)
            if region
            else [
                blocks.paragraph(
                    "It has no regional plot, as it has no position or is not among the strongest.", "soft"
                )
            ]
        ),
        *_elsewhere(others, results),
    ]
    return {"title": title, "link": lead["link"], "blocks": found}


def paragraph_of(sentences: Sequence[str]) -> Block:
    return blocks.paragraph(" ".join(filter(None, sentences)))


def _verdict(lead: Row, *, is_pooled: bool) -> Iterator[Block]:
    if "verdict" not in lead:
        return
    yield blocks.verdict(
        "The interaction", lead["verdict"], f"In the cohorts: {own}." if (own := lead.get("cohort_verdicts")) else ""
    )
    names = RIVALS | ({Verdict.SCALE: "Amplification"} if is_pooled else {})
    rows = [
        {"rival": names[rival], "p": lead[column]} for rival, column in (CHECKS | OWN_CHECKS).items() if column in lead
    ]
    yield from blocks.table(
        Table.of(
            "rivals", rows, {"Rival explanation": text("rival")}, {"p of the interaction that it leaves": p_value("p")}
        )
    )
    if is_pooled:
        untested = ["dominance", "another scale of the trait"]
        untested += ["an effect on the exposure"] * (CHECKS[Verdict.EXPOSURE] not in lead)
        judged = "only the cohorts' own verdicts" if lead.get("cohort_verdicts") else "no cohort has a verdict to"
        yield blocks.paragraph(
            f"The pooled tests cannot show {' or '.join(untested)}, and {judged} speak of those.", "warning"
        )
    if rows:
        share = min(1, lead["neg_log_10_p_value"] / wording.height_of(GENOME_WIDE)) if lead["test"] == TWO_STEP else 1
        yield blocks.paragraph(
            (
                f"A rival explains the interaction if it leaves p > {EXPLAINED**share:.2g}, and weakens it if it "
                f"leaves p > {WEAKENED**share:.2g}."
            ),
            "soft",
        )


def _heterogeneity(lead: Row) -> str:
    beta, se = np.array([(row["beta"], row["standard_error"]) for row in lead["effects"]]).T
    if len(beta) < 2:
        return "Only one cohort has this variant."
    q = float(np.sum(((beta - np.average(beta, weights=se**-2)) / se) ** 2))
    sizes = (
        f"Q = {wording.significant(q)}, p = {p_value('p_heterogeneity')(lead)}, I² = "
        f"{max(0, 1 - (len(beta) - 1) / max(q, 1e-9)):.0%}"
    )
    start = f"The cohorts disagree (p < {DISAGREEMENT})." if disagrees(lead) else "The cohorts do not clearly disagree."
    return (
        f"{start} Heterogeneity: {sizes}. The pooled estimate has fixed effects, with weights from each cohort's "
        "covariance."
    )


def _effects(rows: Sequence[Row], stratum: str, effect: str) -> Table:
    numbers = {"Samples": whole("n"), "Cases": whole("n_cases"), "Frequency": significant("effect_allele_frequency")}
    return Table.of("effects", rows, {stratum: name("stratum")}, numbers | {effect: interval("beta", "standard_error")})


def _tests(lead: Row) -> Table:
    sizes = {"interaction": ("beta_interaction", "se_interaction"), "marginal": ("beta_marginal", "se_marginal")}
    rows = [
        {"test": test, "p": lead[column]} | dict(zip(("beta", "se"), map(lead.get, sizes.get(test, ())), strict=False))
        for test, column in TESTS.items()
        if lead.get(column, "NA") != "NA"
    ]
    rows += (
        [
            {
                "test": "excess risk due to interaction (RERI), for the allele that raises the risk",
                "beta": lead["reri"],
                "se": lead["reri_se"],
            }
        ]
        if "reri" in lead
        else []
    )
    return Table.of("tests", rows, {"Test": text("test")}, {"Estimate": interval("beta", "se"), "p": p_value("p")})


def observed(rows: Sequence[Row], by: Mapping[str, Any], file: str, *, has_events: bool = False) -> Table:
    """Make a table of the trait as it was measured, in cells of something and the exposure."""
    has_cases = any(number_in(row, "n_cases") >= 0 for row in rows)
    spell = wording.percent if has_cases else wording.significant

    def mean(row: Row) -> str:
        value, low, high = (spell(number_in(row, column)) for column in ("mean", "ci_low", "ci_high"))
        return value if value == wording.UNKNOWN else f"{value} ({low} to {high})"

    count, share = ("Events", "Share, whatever the follow-up") if has_events else ("Cases", "Risk")
    numbers = {"Samples": whole("n"), count: whole("n_cases"), share if has_cases else "Mean": mean}
    return Table.of("cells", rows, {**by, "Exposure": name("stratum")}, numbers, file)


def _curves(lead: Row, title: str) -> list[Block]:
    plots = []
    for stratum, rows in pd.DataFrame(lead["curves"]).groupby("stratum", sort=False):
        steps = [
            [f"Copies: {copies}", own.time.round(3).tolist(), own.survival.round(4).tolist()]
            for copies, own in rows.groupby("genotype")
        ]
        plots.append(
            {"kind": "curves", "title": f"{title}. Exposure: {stratum}", "axis": "Without the event", "steps": steps}
        )
    pairs_of_plots = (block for at in range(0, len(plots), 2) for block in blocks.plots(*plots[at : at + 2]))
    return [blocks.heading("Survival by genotype and exposure"), *pairs_of_plots]


def _in_strata(rows: Sequence[Row], title: str, axis: str) -> Iterator[Block]:
    if rows:
        effects = [{**row, "beta": row["beta_interaction"], "standard_error": row["se_interaction"]} for row in rows]
        yield blocks.heading("In each stratum")
        yield from blocks.plots(
            blocks.intervals(f"{title}. The interaction by stratum, with 95% intervals", axis, effects)
        )
        yield from blocks.table(Table.of("strata", rows, {"Stratum": name("stratum")}, ELSEWHERE))


def _cells(lead: Row, *, has_events: bool) -> list[Block]:
    table = observed(lead.get("cells", []), {"Copies": text("genotype")}, "lead_cells.tsv", has_events=has_events)
    own = blocks.table(table)
    return [blocks.heading("The trait by genotype and exposure, with no model"), *own] if own else []


def _region_plot(lead: Row, scan: ReportedScan, region: Row, title: str, results: StudyResults) -> Block:
    test = lead["test"] if lead["test"] in scan.points.manhattan else "interaction"
    points = {
        "id": region["id"],
        "position": region["position"],
        "height": list(map(blocks.plotted_height, region["height"])),
    }
    return {
        "kind": "region",
        "title": f"{title}. The variants around it",
        "axis": f"{test_title(test)}, −log10 p",
        "chromosome": lead["chromosome"],
        "region": points | ({"r2": [round(one, 2) for one in region["r2"]]} if "r2" in region else {}),
        "threshold": threshold_of(test, results),
    }


def threshold_of(test: str, results: StudyResults) -> float | None:
    """In two steps, each variant has its own."""
    return None if test == TWO_STEP else wording.height_of(results.config["scan"]["lead_p"])


def _neighbours(lead: Row, region: Row, results: StudyResults) -> Iterator[Block]:
    n_near, n_measured = region["counts"]
    drawn = f"The plot has {len(region['id']):,} of the {counted(n_near, 'tested variant')} within 500 kb"
    if "r2" not in region:
        drawn += ", the strongest among them. There are no genotypes to give their LD."
    else:
        among = f", of the {n_measured:,} strongest" if n_measured < n_near else ""
        drawn += f", with every one that has r² ≥ {IN_LD}{among}."
    spanned = results.genes.within(lead["chromosome"], min(region["position"]), max(region["position"]))
    genes = [gene.name for gene in sorted(spanned, key=lambda gene: gene.first)]
    more = f" and {len(genes) - MOST_GENES_NAMED:,} more" if genes[MOST_GENES_NAMED:] else ""
    yield blocks.heading("Its region")
    yield paragraph_of(
        [drawn, f"It spans {counted(len(genes), 'gene')}: {', '.join(genes[:MOST_GENES_NAMED])}{more}." * bool(genes)]
    )
    points = zip(region["id"][1:], region["position"][1:], region["height"][1:], region.get("r2", ())[1:], strict=False)
    rows = [
        {"id": own, "chromosome": lead["chromosome"], "base_pair_location": at, "height": high, "r2": r2}
        for own, at, high, r2 in sorted(points, key=lambda point: -point[3])
        if r2 >= IN_LD
    ]
    numbers = {"r²": lambda row: f"{row['r2']:.2f}", "p": height("height")}
    yield from blocks.table(Table.of("neighbours", rows, {"Variant in LD": name("id"), "Place": place}, numbers))


def _elsewhere(rows: Sequence[Row], results: StudyResults) -> Iterator[Block]:
    if len(results.scans) > 1 and results.config["exposures"]:
        yield blocks.heading("The same variant in the study's pairs")
        if len(rows) < len(results.scans):
            yield blocks.paragraph(
                "These are only the pairs in which it is a lead. The files in scan/ have the others.", "soft"
            )
        heights = np.nan_to_num([row["interaction_height"] for row in rows])
        strongest = [rows[at] for at in np.argsort(-heights, kind="stable")]
        yield from blocks.table(
            Table.of("pairs", strongest, pair_columns({scan.pair for scan in results.scans}), ELSEWHERE)
        )
