"""The verdicts that depend on the whole study: on its number of pairs, and on what is known of its cohort."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from gxeflow.analyses.robust.findings import ESTIMATES
from gxeflow.files.tsv import Row, p_value_text
from gxeflow.wording import COHORT_DOUBTS, EVERYONE, HERITABLE_EXPOSURE, LEVEL, Verdict, percent

TESTS = ("p_GxE", "p_amplification", "p_rest")
COLUMNS = (
    *("trait", "exposure", "group", "verdict", "n_samples", "note"),
    *(name + suffix for name in ESTIMATES for suffix in ("", "_se")),
    *(*TESTS, "G_without_exposure", "G_without_exposure_se", "p_beyond_exposure", "neg_log_10_p_rest"),
)
BEYOND_EXPOSURE = 0.025
NOTABLE_FAMILIES = 0.02  # the share of the samples, in families too large to leave out, that puts a pair in doubt


def judged(rows: Sequence[Row], doubts: Sequence[str]) -> list[Row]:
    """Make the rows of `findings.tsv`. `doubts` says what the cohort has that no analysis allows for."""
    limit = math.log(LEVEL / max(1, sum(row["group"] == EVERYONE for row in rows)))
    return [{**row, **_judged(row, limit, list(doubts))} for row in rows]


def of_scores(rows: Sequence[Row]) -> list[Row]:
    """Give the verdict `none` to the scores whose interactions do not pass a level that is shared among all."""
    height = -math.log10(LEVEL / max(1, len(rows)))
    return [row if row["neg_log_10_p_value"] > height else {**row, "verdict": Verdict.NONE} for row in rows]


def leads_in_cohort(leads: Iterable[Row], notes: Iterable[Row]) -> list[Row]:
    """Give the verdict `cohort` to the leads on which a note, of their pair or of the study, casts that doubt."""
    doubted = {(row.get("trait"), row.get("exposure")) for row in notes if row["note"].startswith(COHORT_DOUBTS)}
    return [
        {**row, "verdict": Verdict.COHORT}
        if row.get("verdict", Verdict.NONE) != Verdict.NONE
        and doubted & {(None, None), (row["trait"], row["exposure"])}
        else row
        for row in leads
    ]


def _judged(row: Row, limit: float, doubts: list[str]) -> dict[str, Any]:
    heritability, notes = row["exposure_heritability"], list(row["notes"])
    if (count := row["n_in_large_families"]) > NOTABLE_FAMILIES * row["n_samples"]:
        doubts.append(f"{count:,} samples are in families too large to leave out, whose homes can pass for G and G×E")
    if heritability is not None:
        notes.append(f"{HERITABLE_EXPOSURE}, by {percent(heritability)}, so see G_without_exposure too")
    verdict: Verdict | None = Verdict.HOLDS
    if math.isnan(row["log_p_own_scale"] + row["log_p_rest"]):
        verdict = None
    elif min(row["log_p_rest"], row["log_p_GxE"], row["log_p_own_scale"]) > limit:
        verdict = Verdict.NONE
    elif doubts:
        verdict = Verdict.COHORT
    elif row["log_p_rest"] > limit:
        verdict = Verdict.SCALE
    elif heritability is not None and row["log_p_beyond_exposure"] > math.log(BEYOND_EXPOSURE):
        verdict = Verdict.EXPOSURE
    if verdict in (Verdict.SCALE, Verdict.EXPOSURE):
        notes.insert(0, f"the G×E {verdict.meaning}")
    tests = {name: p_value_text(row[f"log_{name}"]) for name in (*TESTS, "p_beyond_exposure")}
    words = {"verdict": verdict, "note": "; ".join([*doubts, *notes]) or None}
    return {**tests, **words, "neg_log_10_p_rest": -row["log_p_rest"] / math.log(10)}
