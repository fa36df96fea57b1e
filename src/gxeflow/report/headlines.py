"""The findings in words."""

import math
from typing import Any

from gxeflow.report.formats import counted, p_value, percent
from gxeflow.report.study_results import StudyResults

LEVEL = 0.05
MOST_SENTENCES = 6


def headlines(results: StudyResults) -> list[str]:
    lines = [*_variance(results), *_scan(results)]
    if not lines and len(blocks := results.tables["blocks"]):
        lines.append(f"{counted(len(blocks), 'regression')} by block are in blocks.tsv; their R² do not add up.")
    if missing := len(results.tables["missing"]):
        lines.insert(0, f"The study is incomplete: missing.tsv lists {counted(missing, 'result')} that it lacks.")
    notes = results.tables["notes"]
    if warnings := notes[notes.level == "warning"].note.nunique():
        lines.append(f"{counted(warnings, 'warning')} in notes.tsv and the report may bear on these findings.")
    return lines


def _variance(results: StudyResults) -> list[str]:
    estimates = results.main_estimates()
    rows = estimates[estimates.component == "GxE"].sort_values("neg_log_10_p_value", ascending=False, kind="stable")
    if rows.empty:
        return []
    threshold = -math.log10(LEVEL / len(rows))
    found = int((rows.neg_log_10_p_value > threshold).sum())
    correction = f"p < {LEVEL}" + f" / {len(rows)}" * (len(rows) > 1)
    lines = [
        f"The {results.main_analysis} estimator finds G×E in {found or 'none'} of {counted(len(rows), 'pair')} "
        f"of trait and exposure ({correction})."
    ]
    shown = len(rows) if len(rows) <= MOST_SENTENCES else min(found, MOST_SENTENCES)
    return lines + [_pair(results, row, threshold) for row in rows.head(shown).itertuples()]


def _pair(results: StudyResults, row: Any, threshold: float) -> str:
    table = results.tables["variance"]
    same_pair = (table.trait == row.trait) & (table.exposure == row.exposure)
    own = table[same_pair & (table.analysis == row.analysis) & (table.group == "all")].set_index(["component", "scale"])
    interval = f"95% interval {percent(row.ci_low)} to {percent(row.ci_high)}; " * (not math.isnan(row.se))
    sentence = (
        f"{row.trait} × {row.exposure}: G×E explains {percent(row.estimate)} of the variance "
        f"({interval}p = {p_value(row.neg_log_10_p_value)}), and G {percent(own.estimate['G', row.scale])}."
    )
    if {("GxE", "raw"), ("GxE", "rank")} <= set(own.index):
        strength = own.neg_log_10_p_value["GxE"]
        if strength.max() > threshold and strength.min() < -math.log10(LEVEL):
            sentence += f" It is found only on the {strength.idxmax()} scale, so it may be an effect of scale."
    return sentence


def _scan(results: StudyResults) -> list[str]:
    if not results.scans:
        return []
    limit = f"p ≤ {results.config['scan']['lead_p']:g}"
    if not (leads := [lead for lead in results.leads() if lead["test"] == "interaction"]):
        return [f"No single variant has an interaction with {limit} in {counted(len(results.scans), 'scan')}."]
    best, n_scans = leads[0], len({(lead["trait"], lead["exposure"]) for lead in leads})
    count = len({(lead["trait"], lead["exposure"], lead["id"]) for lead in leads})
    return [
        f"The scan finds {counted(count, 'lead variant')} with an interaction ({limit}), in {n_scans} of "
        f"{counted(len(results.scans), 'scan')}. The strongest is {best['id']}, for {best['trait']} × "
        f"{best['exposure']} (p = {p_value(best['neg_log_10_p_value'])})."
    ]
