"""The rows that pairs, fits and scans add to the result tables, whether they come from files or from arrays."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

from gxeflow.analyses import BLOCK_ANALYSES, VARIANCE_ANALYSES, scores, sets, units
from gxeflow.analyses.partition import disagreement
from gxeflow.analyses.regression import Totals, add_sums
from gxeflow.analyses.robust.predictions import unpredicted
from gxeflow.analyses.rows import BLOCK_COLUMNS, VARIANCE_COLUMNS, block_row, variance_row
from gxeflow.analyses.scan.cells import CELL_COLUMNS, CURVE_COLUMNS
from gxeflow.analyses.scan.findings import INFLATION_COLUMNS, LEAD_COLUMNS
from gxeflow.analyses.scan.inflation import EXPLAINED_BY, INFLATED, is_inflated, unexplained_inflation
from gxeflow.analyses.scan.stratified import EFFECT_COLUMNS
from gxeflow.arrays import Floats
from gxeflow.config import exposures_of
from gxeflow.files.tsv import Row
from gxeflow.genotypes.annotations import EVERY_VARIANT
from gxeflow.genotypes.genes import Genes
from gxeflow.pipeline import verdicts
from gxeflow.pipeline.cohort_findings import TOO_SHORT
from gxeflow.pipeline.plan import Batch, Plan
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.summed_fits import FittedBlock, stacked
from gxeflow.pipeline.tasks import ScanTable
from gxeflow.wording import EVERYONE, UNADJUSTED_SLOPES

if TYPE_CHECKING:
    import pandas as pd

Tables = dict[str, list[Row]]

SLOPES_KEY = "exposure_by_covariates"
LACKS_SLOPES = f"{UNADJUSTED_SLOPES}, which can pass for interactions; remove `scan.{SLOPES_KEY}: false`"

COLUMNS = {
    "variance": VARIANCE_COLUMNS,
    "variance_by_chromosome": (*VARIANCE_COLUMNS[:-1], "chromosome", *VARIANCE_COLUMNS[-1:]),
    "blocks": BLOCK_COLUMNS,
    "samples": ("trait", "exposure", "step", "removed", "remaining", "cases", "controls"),
    "notes": ("trait", "exposure", "note", "level", "analysis", "group"),
    "missing": ("analysis", "trait", "exposure", "reason", "group"),
    "lead_variants": LEAD_COLUMNS,
    "inflation": INFLATION_COLUMNS,
    "lead_effects": EFFECT_COLUMNS,
    "lead_cells": CELL_COLUMNS,
    "lead_survival": CURVE_COLUMNS,
    "findings": verdicts.COLUMNS,
}
COLUMNS |= scores.COLUMNS | {"sets": sets.COLUMNS, "units": units.COLUMNS}
COLUMNS |= {one.table.name: one.table.columns for one in BLOCK_ANALYSES.values() if one.table}


def no_rows() -> Tables:
    return {name: [] for name in COLUMNS}


def add_pairs(plan: Plan, tables: Tables) -> None:
    tables["notes"] += [{"note": note, "level": "warning"} for note in plan.notes]
    unseen = [TOO_SHORT] if plan.adjusts and not plan.can_look else []
    tables["notes"] += [{"note": note} for note in (*plan.remedies, *plan.choices, *unseen)]
    for pair in plan.pairs:
        which = {"trait": pair.trait, "exposure": pair.exposure}
        counts = list(pair.remaining.values())
        for step, (before, after) in zip(pair.remaining, pairwise([counts[0], *counts]), strict=True):
            tables["samples"].append(which | {"step": step, "removed": before - after, "remaining": after})
        if pair.n_cases is not None:
            tables["samples"].append(
                {**tables["samples"].pop(), "cases": pair.n_cases, "controls": counts[-1] - pair.n_cases}
            )
        tables["notes"] += [which | {"note": note} for note in pair.notes]
        for name, warnings in pair.warnings.items():
            about = which | {"level": "warning", "analysis": name, "group": EVERYONE}
            tables["notes"] += [about | {"note": warning} for warning in warnings]
        refusal = {"group": EVERYONE, "reason": pair.refusal}
        tables["missing"] += [which | refusal | {"analysis": name} for name in pair.refused]


def add_block_notes(schedule: Schedule, tables: Tables) -> None:
    plan, lists = schedule.plan, schedule.lists
    tables["notes"] += [{"note": note} for listed in lists for note in listed.notes]
    tables["notes"] += [{"note": warning, "level": "warning"} for listed in lists for warning in listed.warnings]
    if any(scan.predicted_by for scan in plan.scans):
        fitted, scanned = (
            {part.block.chromosome or "" for part in own.parts} for own in (schedule.blocks, schedule.scan_blocks)
        )
        tables["notes"] += [{"note": note, "level": "warning"} for note in unpredicted(fitted, scanned or fitted)]
    for key, model in plan.models.items():
        analysis, parts, at_borders = model.design.analysis, schedule.parts(key).parts, lists[0].border_warning
        if at_borders and analysis in VARIANCE_ANALYSES and not plan.most_probes(model.design):
            tables["notes"].append({"analysis": analysis, "note": f"{analysis}: {at_borders}", "level": "warning"})
        if model.split and plan.config["block_size"] and len(parts) > len(schedule.blocks.parts):
            note = (
                f"{analysis} cuts its blocks to at most {max(part.block.n_variants for part in parts):,} variants, "
                f"since a `block_size` of {plan.config['block_size']:,} could fit {model.design.size.n_samples:,} "
                "samples almost exactly"
            )
            tables["notes"].append({"analysis": analysis, "exposure": model.exposure, "note": note})


def add_fits(
    batch: Batch, blocks: Iterable[FittedBlock], statistics: Mapping[str, Floats] | None, tables: Tables
) -> Totals | None:
    """Add a batch's rows, and return its totals unless a fit is a refusal. Without `statistics`, only list the fits."""
    genome, by_chromosome, refusal, n_variants = Totals(), [], None, 0
    for chromosome, numbered in groupby(enumerate(blocks, 1), key=lambda item: item[1].chromosome):
        totals, before = Totals(), n_variants
        for number, fitted in numbered:
            tables["blocks"] += _block_rows(batch, number, fitted)
            n_variants += fitted.block.n_variants
            add_sums(genome.sums, fitted.of_genome)
            for name, fit in fitted.fits.items():
                totals.add(name, fit)
                genome.add(name, fit)
                refusal = refusal or fit.refusal
        if statistics is not None and not refusal:
            condensed = BLOCK_ANALYSES[batch.analysis].condense(totals, statistics)
            by_chromosome.append((chromosome, replace(condensed, probe_sums=genome.probe_sums), n_variants - before))
    if refusal:
        refuse(batch, refusal, tables)
        return None
    if statistics is not None:
        rows = list(_variance_rows(batch, genome, statistics, n_variants))
        tables["variance"] += rows
        if find := BLOCK_ANALYSES[batch.analysis].findings:
            own_scale = (row for row in rows if (row["component"], row["scale"]) == ("GxE", "raw"))
            for total, found in zip(own_scale, find(genome, statistics), strict=True):
                about = {name: total[name] for name in ("analysis", "trait", "exposure", "group", "n_samples")}
                tables["findings"].append(about | found | {"log_p_own_scale": total["log_p"]})
        for chromosome, totals, count in by_chromosome:  # calibrated by the whole genome's probes, so that they add up
            own = (row for row in _variance_rows(batch, totals, statistics, count) if row["component"] != "E")
            tables["variance_by_chromosome"] += [row | {"chromosome": chromosome} for row in own]
        tables["notes"] += [row | {"note": warning, "level": "warning"} for row in rows for warning in row["warnings"]]
    return genome


def add_moments(
    plan: Plan, batch: Batch, blocks: Iterable[FittedBlock], statistics: Mapping[str, Floats], tables: Tables
) -> None:
    table, totals = BLOCK_ANALYSES[batch.analysis].table, Totals()
    assert table is not None
    for fit in (fit for block in blocks for fit in block.fits.values()):
        totals.add(batch.analysis, fit)
    fits = totals.fits[batch.analysis]
    moments = stacked(fits, "moments") | stacked(fits, "trait_moments") | totals.probe_sums
    found = table.rows(moments, statistics, plan.options(batch.analysis))
    for which, n_samples, rows in zip(traits_of(batch), batch.n_observed, found, strict=True):
        tables[table.name] += [which | {"n_samples": n_samples} | row for row in rows]
        about = {"analysis": batch.analysis, "level": "warning"}
        tables["notes"] += [about | {"note": note} for row in rows for note in row.get("warnings", ())]


def refuse(batch: Batch, reason: str, tables: Tables) -> None:
    """List the batch as missing. For a cluster or a stratum it is only a note, since its size was not chosen."""
    if batch.cluster == EVERYONE and not batch.stratum:
        tables["missing"] += [which | {"reason": reason} for which in traits_of(batch)]
    else:
        group = batch.stratum or f"cluster {batch.cluster}"
        note = f"{group} is not analysed on its own by {batch.analysis}: {reason}"
        tables["notes"] += [which | {"note": note} for which in traits_of(batch)]


def missing_in(stratum: str, tables: Tables) -> list[Row]:
    """Restate what a stratum lacks for the whole study's table."""
    return [{**row, "reason": f"in {stratum}: {row['reason']}"} for row in tables["missing"]]


def add_scan(scan: ScanTable, leads: Iterable[Row], inflation: Iterable[Row], genes: Genes, tables: Tables) -> None:
    """Add a scan's rows, except for its `effect_rows`."""
    rows = [which_scan(scan) | dict(row) | genes.nearest(row) for row in leads]
    tables["lead_variants"] += rows
    interacting = {(row.get("chromosome"), row["x"]): row for row in rows if "cells" in row}
    tables["lead_cells"] += [row | cell for row in interacting.values() for cell in row["cells"]]
    tables["lead_survival"] += [row | point for row in interacting.values() for point in row.get("curves", ())]
    tables["inflation"] += [which_scan(scan) | dict(row) for row in inflation]


def add_scan_notes(scan: ScanTable, notes: Iterable[str], warnings: Iterable[str], tables: Tables) -> None:
    tables["notes"] += [which_scan(scan) | {"note": note} for note in notes]
    tables["notes"] += [which_scan(scan) | {"note": note, "level": "warning"} for note in warnings]


def _explain_inflation(plan: Plan, tables: Tables, ld_score: float | None) -> None:
    """Hold each scan's λ against the variance that `robust` finds, and note what that leaves."""
    shares, lacks_slopes = dict[tuple[str, str, str], list[tuple[float, float]]](), not plan.config["scan"][SLOPES_KEY]
    if lacks_slopes and plan.scans and plan.finds_structure and plan.n_components:
        tables["notes"].append({"analysis": "scan", "note": LACKS_SLOPES, "level": "warning"})
    for row in (row for row in tables["variance"] if (row["analysis"], row["group"]) == ("robust", EVERYONE)):
        shares.setdefault((row["trait"], row["exposure"], row["component"]), []).append((row["estimate"], row["se"]))
    sizes = {(row["trait"], row["exposure"]): row for row in tables["findings"] if row["group"] == EVERYONE}
    for row in (row for row in tables["inflation"] if row["maf"] == "all" and row["test"] in EXPLAINED_BY):
        pair, component = (row["trait"], row["exposure"]), EXPLAINED_BY[row["test"]]
        if ld_score and (own := sizes.get(pair)):
            estimates = [
                *shares[*pair, component],
                *([(own[component], own[f"{component}_se"])] if component in own else []),
            ]
            for note in unexplained_inflation(row, estimates, own["n_samples"], ld_score):
                tables["notes"].append(_warning(row, note))
        elif component == "GxE" and is_inflated(row):
            tables["notes"].append(_warning(row, INFLATED) | {"level": "note"})
            tables["notes"] += [_warning(row, LACKS_SLOPES)] if lacks_slopes else []


def _robust_estimates(tables: Tables) -> dict[tuple[str, str, str], Row]:
    wanted = ("robust", EVERYONE, "raw")
    rows = (row for row in tables["variance"] if (row["analysis"], row["group"], row["scale"]) == wanted)
    return {(row["trait"], row["exposure"], row["component"]): row for row in rows}


def _warning(about: Row, note: str) -> dict[str, Any]:
    return {name: about[name] for name in ("analysis", "trait", "exposure", "group")} | {
        "note": note,
        "level": "warning",
    }


def finish(plan: Plan, tables: Tables, doubts: Sequence[str], ld_score: float | None = None) -> None:
    """Put the rows in the config's order, settle the verdicts, and say each note once.

    `doubts` says what the cohort has that the study does not allow for.
    """
    tables["notes"] += [{"note": doubt, "level": "warning"} for doubt in doubts]
    _explain_inflation(plan, tables, ld_score)
    tables["lead_variants"] = verdicts.leads_in_cohort(tables["lead_variants"], tables["notes"])
    tables["scores"] = verdicts.leads_in_cohort(verdicts.of_scores(tables["scores"]), tables["notes"])
    for name in ("variance", "variance_by_chromosome", "blocks", "missing", "partition", "findings"):
        tables[name].sort(key=lambda row: _config_order(plan, row))
    tables["findings"] = verdicts.judged(tables["findings"], doubts)
    tables["exposures"].sort(key=lambda row: plan.config["traits"].index(row["trait"]))
    estimates = _robust_estimates(tables)
    for row in tables["partition"]:
        if row["annotation"] == EVERY_VARIANT and (
            same := estimates.get((row["trait"], row["exposure"], row["component"]))
        ):
            tables["notes"] += [_warning(row, note) for note in disagreement(row, same)]
    notes = ({"level": "note"} | dict(row) for row in tables["notes"])
    tables["notes"] = list({tuple(map(row.get, COLUMNS["notes"])): row for row in notes}.values())


def traits_of(batch: Batch) -> list[dict[str, Any]]:
    shared = {"analysis": batch.analysis, "exposure": batch.exposure, "group": batch.cluster}
    return [shared | {"trait": trait} for trait in batch.traits]


def which_scan(scan: ScanTable) -> dict[str, Any]:
    return {"analysis": "scan", "trait": scan.trait, "exposure": scan.exposure, "group": EVERYONE}


def _config_order(plan: Plan, row: Row) -> list[int]:
    orders = {
        "analysis": plan.config["analyses"],
        "trait": plan.config["traits"],
        "exposure": exposures_of(plan.config),
    }
    cluster = 0 if row["group"] == EVERYONE else int(row["group"])
    return [*(names.index(row[column]) for column, names in orders.items()), cluster]


def _block_rows(batch: Batch, number: int, fitted: FittedBlock) -> Iterator[Row]:
    place = {"block": number, "chromosome": fitted.block.chromosome, "n_variants": fitted.block.n_variants}
    for name, fit in fitted.fits.items():
        solve = {"model": name, "gpus": fitted.provenance[name]["gpus"]}
        solve["gpus_emulated"] = fitted.provenance[name]["emulated"]
        yield from (which | place | solve | block_row(fit, index) for index, which in enumerate(traits_of(batch)))


def _variance_rows(
    batch: Batch, totals: Totals, statistics: Mapping[str, Floats], n_variants: int
) -> Iterator[dict[str, Any]]:
    if (add_up := BLOCK_ANALYSES[batch.analysis].estimates) is None:
        return
    estimates = add_up(totals, statistics)
    for which, n_samples, found in zip(traits_of(batch), batch.n_observed, estimates, strict=True):
        yield from (which | {"n_samples": n_samples, "n_variants": n_variants} | variance_row(one) for one in found)


def as_frame(rows: Iterable[Row], columns: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd  # the light jobs do without it

    frame = pd.DataFrame(list(rows), columns=list(columns))
    p_values = [name for name in columns if re.search("p_value$|^p_", name)]  # text, since the smallest fit no float
    return frame.assign(**{name: frame[name].mask(frame[name] == "NA").astype(float) for name in p_values})
