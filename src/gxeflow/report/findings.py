"""The findings in words, for the terminal and the top of the report."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from gxeflow.analyses.robust.findings import SAMPLES_PREVALENCE
from gxeflow.analyses.rows import Z_95
from gxeflow.report.results import PAIR, StudyResults
from gxeflow.report.table import number_in
from gxeflow.wording import (
    EVERYONE,
    FOUND_ANCESTRY,
    FOUND_RELATIVES,
    HERITABLE_EXPOSURE,
    LEVEL,
    MANY_RELATIVES,
    MORE_ANCESTRY,
    OF_THE_INTERACTION,
    TWO_STEP,
    UNADJUSTED_SLOPES,
    UNEXPLAINED_INFLATION,
    UNEXPLAINED_INTERACTIONS,
    Verdict,
    counted,
    p_value,
    pair_name,
    percent,
    test_title,
)

MOST_SENTENCES, MOST_NAMED = 6, 3
DISAGREEMENT = 0.01  # the p-value of heterogeneity under which a pooled lead is flagged

_FINDS = {
    "joint": "The joint test, of a variant with its interaction,",
    "3df": "The test that adds a variant's effect on the exposure",
    "variance": "The test of a variant's effect on the trait's spread",
    "curve": "The test of a U-shaped interaction",
    TWO_STEP: "The interaction's test in two steps",
}


class Detail(str):
    """A sentence on single findings, in whose place the page has its lists."""


def panel_title(lead: Mapping[str, Any]) -> list[str]:
    """The title lines of a lead's panel, which name the test by which it leads.

    A joint test may lead by the main effect alone, so the interaction's p-value follows it.
    """
    test = ", ".join(filter(None, [test_title(lead["test"]), lead["contrast"]]))
    lines = [f"{test}: p = {p_value(lead['neg_log_10_p_value'])}"]
    if "verdict" in lead:
        lines.append(f"Verdict: {lead['verdict']}")
    if lead["test"] not in OF_THE_INTERACTION and "interaction_height" in lead:
        lines.append(f"Interaction: p = {p_value(lead['interaction_height'])}")
    return lines


def headlines(results: StudyResults) -> list[str]:
    lines = [
        *(_pairs(results) if len(results.pair_findings) else _variance(results)),
        *_partition(results.unless_in_doubt("partition")),
        *_joint(results.unless_in_doubt("exposures")),
        *_untested(results),
        *_scan(results),
        *_other_tests(results),
        *_scores(results),
        *_sets(results),
        *_strata(results),
        *_replication(results),
    ]
    if not lines and len(blocks := results.tables["blocks"]):
        lines.append(f"{counted(len(blocks), 'regression')} by block are in the report and in blocks.tsv.")
    if missing := len(results.tables["missing"]):
        lines.insert(0, f"The study is incomplete: missing.tsv lists {counted(missing, 'result')} that it lacks.")
    notes = results.tables["notes"]
    lines[:0] = _confounding(notes)
    if warnings := notes[notes.level == "warning"].note.nunique():
        lines.append(Detail(f"{counted(warnings, 'warning')} in notes.tsv and the report may bear on these findings."))
    return lines


def _confounding(notes: pd.DataFrame) -> list[str]:
    starts = FOUND_RELATIVES, FOUND_ANCESTRY, MANY_RELATIVES, MORE_ANCESTRY, UNADJUSTED_SLOPES
    lines = [f"{note[0].upper()}{note[1:]}." for note in notes.note.unique() if note.startswith(starts)]
    for start in (UNEXPLAINED_INFLATION, UNEXPLAINED_INTERACTIONS):
        if len(inflated := notes[notes.note.str.startswith(start)]):
            first, more = inflated.iloc[0], f" and {len(inflated) - 1} more" if len(inflated) > 1 else ""
            lines.append(f"For {first.trait} × {first.exposure}{more}, {first.note}.")
    return lines


def _others(verdicts: Iterable[tuple[str, str]], noun: str, subject: str) -> list[str]:
    """Count the findings that do not hold, by their verdicts, and name the first few of each."""
    names: dict[str, list[str]] = {}
    for name, verdict in verdicts:
        names.setdefault(verdict, []).append(name)
    lines: list[str] = []
    for verdict in Verdict:
        if verdict not in (Verdict.HOLDS, Verdict.NONE) and (own := names.get(verdict)):
            listed = ", ".join(own[:MOST_NAMED]) + (f" and {len(own) - MOST_NAMED:,} more" if own[MOST_NAMED:] else "")
            lines.append(Detail(f"In {counted(len(own), noun)}, {subject} {verdict.meaning}: {listed}."))
    return lines


def _pairs(results: StudyResults) -> list[str]:
    table = results.pair_findings.sort_values("neg_log_10_p_rest", ascending=False, kind="stable")
    holding = table[table.verdict == Verdict.HOLDS]
    criterion = f"p < {LEVEL} / {len(table)}" if len(table) > 1 else f"p < {LEVEL}"
    lines = [
        f"The robust estimator finds G×E that holds in {len(holding) or 'none'} of {counted(len(table), 'pair')} of "
        f"trait and exposure ({criterion}).",
        *(
            Detail(f"{row.trait} × {row.exposure}: {sizes_of(row)}")
            for _, row in holding.head(MOST_SENTENCES).iterrows()
        ),
        *_others(zip(table.trait + " × " + table.exposure, table.verdict, strict=True), "pair", "the G×E"),
    ]
    lacking = table[table.verdict == Verdict.NONE] if len(table) <= MOST_SENTENCES else table[:0]
    return lines + [Detail(f"{row.trait} × {row.exposure}: {sizes_of(row)}") for _, row in lacking.iterrows()]


def sizes_of(row: "pd.Series[Any]") -> str:
    """Say how much G×E a row of `findings.tsv` has, if it holds or if there is none."""
    p = f"p = {p_value(row.neg_log_10_p_rest)}"
    if math.isnan(row.rest):
        return f"{p} for G×E beyond amplification."
    assumed = " This assumes the sample's share of cases." if SAMPLES_PREVALENCE in row.note else ""
    if HERITABLE_EXPOSURE in row.note:
        assumed += f" The exposure is heritable, and without it G is {percent(row.G_without_exposure)} of the trait."
    estimate, se = (row.rest, row.rest_se) if row.verdict == Verdict.HOLDS else (row.GxE, row.GxE_se)
    interval = f"95% interval {percent(estimate - Z_95 * se)} to {percent(estimate + Z_95 * se)}"
    if row.verdict != Verdict.HOLDS:
        return f"no sign of G×E across the genome, at {percent(estimate)} ({interval}); G is {percent(row.G)}.{assumed}"
    return (
        f"G×E beyond amplification explains {percent(estimate)} of the latent variance ({interval}; {p}), "
        f"and G {percent(row.G)}.{assumed}"
    )


def shortfall_of(row: Mapping[Any, Any], n_pairs: int) -> str:
    """Say by how much a row of `findings.tsv` misses, if its verdict is `scale`."""
    if row["verdict"] != Verdict.SCALE:
        return ""
    size = "" if math.isnan(row["rest"]) else f", {percent(row['rest'])} of the latent variance,"
    return (
        f"The part beyond amplification{size} has p = {p_value(row['neg_log_10_p_rest'])}, and needs "
        f"{p_value(-math.log10(LEVEL / n_pairs))}."
    )


def _variance(results: StudyResults) -> list[str]:
    table = results.tables["variance"]
    table = table[(table.analysis == results.main_analysis) & (table.group == EVERYONE)]
    pairs = [rows.set_index(["component", "scale"]) for _, rows in table.groupby(["trait", "exposure"], sort=False)]
    if not pairs:
        return []
    pairs.sort(key=lambda rows: -_strengths(rows).max())
    threshold = -math.log10(LEVEL / len(pairs))
    passes = pd.DataFrame(list(map(_strengths, pairs))) > threshold
    found = int(passes.any(axis=1).sum())
    criterion = f"p < {LEVEL} / {len(pairs)}" if len(pairs) > 1 else f"p < {LEVEL}"
    if found > passes.all(axis=1).sum():
        criterion += "; " + " and ".join(f"{count} on the {scale} scale" for scale, count in passes.sum().items())
    lines = [
        f"The {results.main_analysis} estimator finds G×E in {found or 'none'} of {counted(len(pairs), 'pair')} "
        f"of trait and exposure ({criterion})."
    ]
    shown = len(pairs) if len(pairs) <= MOST_SENTENCES else min(found, MOST_SENTENCES)
    return lines + [_pair_sentence(rows, threshold) for rows in pairs[:shown]]


def _strengths(rows: pd.DataFrame) -> "pd.Series[float]":
    """The −log10 p of one pair's G×E, by scale."""
    return rows.neg_log_10_p_value["GxE"].fillna(0)


def _pair_sentence(rows: pd.DataFrame, threshold: float) -> str:
    """A sentence on one pair's G×E, on the first scale that shows any, or else on the first scale."""
    strengths = _strengths(rows)
    scale = (strengths > threshold).idxmax()
    row, main = (rows.loc[[(component, scale)]].iloc[0] for component in ("GxE", "G"))
    interval = "" if math.isnan(row.se) else f"95% interval {percent(row.ci_low)} to {percent(row.ci_high)}; "
    sentence = (
        f"{row.trait} × {row.exposure}: on the {scale} scale, G×E explains {percent(row.estimate)} of the variance "
        f"({interval}p = {p_value(row.neg_log_10_p_value)}), and G {percent(main.estimate)}."
    )
    if strengths.max() > threshold and strengths.min() < -math.log10(LEVEL):
        sentence += f" There is no sign of it on the {strengths.idxmin()} scale, so it may be an effect of scale."
    return sentence


def _passing(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The rows whose tests pass a level shared among them all, strongest first; and that criterion."""
    count = int(rows.neg_log_10_p_value.notna().sum())
    passing = rows[rows.neg_log_10_p_value > -math.log10(LEVEL / max(1, count))]
    criterion = f"p < {LEVEL} / {count}" if count > 1 else f"p < {LEVEL}"
    return passing.sort_values("neg_log_10_p_value", ascending=False), criterion


def _partition(table: pd.DataFrame) -> list[str]:
    if table.empty:
        return []
    rows = table[table.component == "GxE"]
    passing, criterion = _passing(rows)
    if rows.p_value.isna().all():
        return ["No annotation could be tested; partition.tsv says why."]
    if passing.empty:
        return [f"No annotation holds more or less of the G×E than its size would give ({criterion})."]
    best = passing.iloc[0]
    times = "" if math.isnan(best.enrichment) else f", {best.enrichment:.1f} times its share"
    return [
        f"G×E is unevenly spread in {counted(len(passing), 'test')} of an annotation ({criterion}). The clearest is "
        f"{best.annotation}, for {best.trait} × {best.exposure}: it holds {percent(best.estimate)} of the variance"
        f"{times} (p = {p_value(best.neg_log_10_p_value)})."
    ]


def _joint(table: pd.DataFrame) -> list[str]:
    if table.empty:
        return []
    totals, unique = table[table.part == "total"], _passing(table[table.part == "unique"])[0]
    passing, criterion = _passing(totals)
    found = f"{len(passing) or 'none'} of {counted(len(totals), 'trait')}"
    lines = [f"Together, the exposures have G×E in {found} ({criterion})."]
    for row in (own for _, own in passing.head(MOST_SENTENCES).iterrows()):
        names = unique[unique.trait == row.trait].exposure.tolist()
        carriers = f"{' and '.join(names)} {'keeps' if len(names) == 1 else 'keep'}" if names else "none clearly keeps"
        lines.append(f"{row.trait}: they explain {percent(row.estimate)}; given the others, {carriers} a part.")
    return lines


def _untested(results: StudyResults) -> list[str]:
    """Say where `partition` or `joint` finds G×E in a trait that has no verdict."""
    parts, totals = results.tables["partition"], results.tables["exposures"]
    found = (_passing(rows)[0].trait for rows in (parts[parts.component == "GxE"], totals[totals.part == "total"]))
    if not (traits := set().union(*found) - set(results.pair_findings.trait)):
        return []
    return [
        f"In {counted(len(traits), 'trait')}, that G×E cannot be told from amplification, scale or an effect through "
        "the exposure; add `robust` to the `analyses` to test those."
    ]


def _scan(results: StudyResults) -> list[str]:
    if not results.config.get("exposures"):
        return []
    scans = [scan for scan in results.scans if scan.points.manhattan["interaction"].size]
    lines = [f"{counted(n, 'scan')} could test no variant." for n in [len(results.scans) - len(scans)] if n]
    if not scans:
        return lines
    limit = f"p ≤ {results.config['scan']['lead_p']:g}"
    if not (leads := [lead for lead in results.leads if lead["test"] == "interaction"]):
        return [f"No single variant has an interaction with {limit} in {counted(len(scans), 'scan')}.", *lines]
    # A variant that leads for several contrasts has the verdict of its best.
    distinct = {(one["trait"], one["exposure"], one.get("chromosome"), one["x"]): one for one in reversed(leads)}
    leads = [
        lead for lead in leads if distinct[lead["trait"], lead["exposure"], lead.get("chromosome"), lead["x"]] is lead
    ]
    named = ((f"{lead['id']} for {lead['trait']} × {lead['exposure']}", lead["verdict"]) for lead in leads)
    lines[:0], finder = _others(named, "lead", "the interaction"), "meta-analysis" if results.is_pooled else "scan"
    if not (leads := [lead for lead in leads if lead["verdict"] == Verdict.HOLDS]):
        return [f"No single variant has an interaction that holds ({limit}) in {counted(len(scans), 'scan')}.", *lines]
    best, n_scans = leads[0], len({(lead["trait"], lead["exposure"]) for lead in leads})
    n_variants = len({(lead["id"], lead.get("chromosome"), lead.get("base_pair_location")) for lead in leads})
    near = f", near {best['gene']}" if "gene" in best else ""
    return [
        f"The {finder} finds {counted(n_variants, 'lead variant')} with an interaction that holds "
        f"({limit}), in {n_scans} of {counted(len(scans), 'scan')}. The strongest is {best['id']}{near}, for "
        f"{best['trait']} × {best['exposure']} (p = {p_value(best['neg_log_10_p_value'])}).",
        *lines,
    ]


def disagrees(row: Mapping[Any, Any]) -> bool:
    """Say whether the cohorts differ on a pooled interaction."""
    return number_in(row, "p_heterogeneity") < DISAGREEMENT


def _other_tests(results: StudyResults) -> list[str]:
    lines, made = (
        [],
        dict.fromkeys(test for scan in results.scans for test in scan.points.manhattan if test != "interaction"),
    )
    for test in made:
        leads = sorted(
            (lead for lead in results.leads if lead["test"] == test), key=lambda lead: -lead["neg_log_10_p_value"]
        )
        subject = _FINDS.get(test, f"The {test} test")
        if leads:
            best, count = leads[0], counted(len(leads), "lead")
            strongest = (
                f"{best['id']}, for {pair_name(best['trait'], best['exposure'])} (p = "
                f"{p_value(best['neg_log_10_p_value'])})"
            )
            lines.append(f"{subject} has {count}. The strongest is {strongest}.")
        elif test != "joint" or results.is_pooled:
            lines.append(f"{subject} has no lead.")
    if split := list(dict.fromkeys(str(lead["id"]) for lead in results.leads if disagrees(lead))):
        lines.append(
            f"The cohorts disagree on the interaction of {counted(len(split), 'lead')} (heterogeneity p < "
            f"{DISAGREEMENT}), such as {split[0]}."
        )
    return lines


def _scores(results: StudyResults) -> list[str]:
    if (table := results.tables["scores"]).empty:
        return []
    found, count = table[table.verdict != Verdict.NONE], int((table.verdict == Verdict.HOLDS).sum())
    names = (f"{row['score']} for {row['trait']} × {row['exposure']}" for row in found.to_dict("records"))
    line = (
        f"A polygenic score interacts in {len(found) or 'none'} of {counted(len(table), 'test')} ({_passing(table)[1]})"
    )
    held = f", and that holds in {count or 'none'}" if len(found) else ""
    return [f"{line}{held}.", *_others(zip(names, found.verdict, strict=True), "score test", "the interaction")]


def _sets(results: StudyResults) -> list[str]:
    if results.sets.empty:
        return ["No set of rare variants could be tested; sets.tsv says why."] * (not results.tables["sets"].empty)
    passing, criterion = _passing(results.sets)
    line = (
        f"A set of rare variants interacts in {len(passing) or 'none'} of {counted(len(results.sets), 'test')} "
        f"({criterion})."
    )
    return [line] + [
        Detail(
            f"The strongest is {best['set']}, {best['mask']}, for {best['trait']} × {best['exposure']} (p = "
            f"{p_value(best['neg_log_10_p_value'])})."
        )
        for best in passing.head(1).to_dict("records")
    ]


def _strata(results: StudyResults) -> list[str]:
    lines, limit = [], results.config["scan"]["lead_p"] if results.strata else 1
    for name, own in results.strata.items():
        counts = {
            "pair": int((own.pair_findings.verdict == Verdict.HOLDS).sum()),
            "interaction lead": len(
                {lead["id"] for lead in own.leads if lead["test"] == "interaction" and lead["verdict"] == Verdict.HOLDS}
            ),
        }
        if any(counts.values()):
            held = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
            lines.append(f"In the stratum {name}, G×E holds for {held}.")
    lines[MOST_SENTENCES:] = ["So it does in other strata."] * (len(lines) > MOST_SENTENCES)
    if clear := [one for one in results.differences if one.height >= -math.log10(limit)]:
        best = max(clear, key=lambda one: one.height)
        lines.append(
            f"A variant's interaction differs between two strata (p ≤ {limit:g}) in {len(clear):,} of "
            f"{counted(len(results.differences), 'comparison')}. The strongest is {best.variant}, for {best.trait} × "
            f"{best.exposure} by {best.column} (p = {p_value(best.height)})."
        )
    elif results.differences:
        lines.append(f"No variant's interaction differs between two strata with p ≤ {limit:g}.")
    return lines


def _replication(results: StudyResults) -> list[str]:
    if not results.is_pooled:
        return []
    table = results.tables["replication"].query("test == 'interaction'")
    if table.empty:
        return ["No cohort has an interaction lead of its own."]
    # A variant that leads for several contrasts counts once, by its best.
    best_first = table.sort_values("replicates", key=lambda own: own.map({"True": 0, "False": 1}))
    table = best_first.drop_duplicates([*PAIR, "cohort", "id", "chromosome", "base_pair_location"])
    tested = table[table.replicates != "NA"]
    line = (
        f"Of the cohorts' own {counted(len(table), 'interaction lead')}, {len(tested):,} could be tested in the others"
    )
    count = (tested.replicates == "True").sum()
    return [f"{line}, and {f'{count:,}' if count else 'none'} replicated."]
