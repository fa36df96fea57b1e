"""The parts of a pair's or a lead's page, as `script/pages.js` draws them."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gxeflow import wording
from gxeflow.analyses.rows import Z_95
from gxeflow.report.table import Row, Table, interval, number_in
from gxeflow.wording import Verdict

Block = dict[str, Any]


def heading(title: str) -> Block:
    return {"heading": title}


def paragraph(words: str, style: str = "") -> Block:
    return {"text": words, "style": style}


def verdict(subject: str, given: str, more: str = "") -> Block:
    style = "verdict" if given in (Verdict.HOLDS, Verdict.NONE) else "verdict doubted"
    return paragraph(f"Verdict: {given}. {subject} {Verdict(given).meaning}. {more}".strip(), style)


def table(own: Table) -> list[Block]:
    return [{"table": own}] if own.rows else []


def plots(*own: Block | None) -> list[Block]:
    return [{"plots": found}] if (found := list(filter(None, own))) else []


def intervals(
    title: str,
    axis: str,
    rows: Iterable[Row],
    spell: Callable[[float], str] = wording.significant,
    *,
    is_pooled: bool = False,
) -> Block | None:
    """Plot the `beta` of each `stratum` that has one. Shares are drawn in percent."""
    unit, spelt = 100 if spell is wording.percent else 1, interval("beta", "standard_error", spell)
    lines = [
        [
            row["stratum"],
            *(float(f"{unit * one:.4g}") for one in (row["beta"], Z_95 * row["standard_error"])),
            spelt(row),
        ]
        for row in rows
        if math.isfinite(number_in(row, "beta") + number_in(row, "standard_error"))
    ]
    return {"kind": "intervals", "title": title, "axis": axis, "lines": lines, "pooled": is_pooled} if lines else None


def plotted_height(height: float) -> float:
    """Give the height of a p-value once it is rounded as the tables round it, so that the script can spell it alike."""
    return round(wording.height_of(wording.p_value(min(height, 1e9))), 3) + 0.0


def units_of_effects(trait: str, model: Mapping[str, Any]) -> str:
    kind = model.get("trait_type")
    if kind in ("quantitative", "repeated", None):
        return f"deviations of the rank-normalised {trait}" if model.get("scale") == "rank" else f"units of {trait}"
    ratios = {"binary": "log odds", "survival": "log hazard ratio", "count": "log rate ratio"}
    return f"{ratios.get(kind, 'latent deviations')} of {trait}"


def step_of_exposure(exposure: str, model: Mapping[str, Any], contrast: str | None = None) -> str:
    levels = list(model.get("exposure_levels") or ())
    if len(levels) == 2 and not all(map(_is_number, levels)):
        contrast = f"{levels[1]} vs {levels[0]}"
    if contrast == "all":
        return f"for each category of {exposure} against the first"
    if model.get("term", exposure) != model.get("exposure", exposure) and ": " in exposure:  # a pooled contrast
        return f"for {exposure}"
    return f"for {exposure} {contrast}" if contrast else f"per unit of {exposure}"


def _is_number(level: str) -> bool:
    return level.lstrip("-").replace(".", "", 1).isdecimal()
