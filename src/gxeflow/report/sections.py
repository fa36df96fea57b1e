"""The tables of the report's sections. A pair's page has some of them again, for its own rows."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from gxeflow import wording
from gxeflow.analyses import VARIANCE_ANALYSES
from gxeflow.report.findings import disagrees
from gxeflow.report.results import PAIR, StudyResults, by_pair
from gxeflow.report.table import (
    MOST_ROWS,
    Cell,
    Columns,
    Row,
    Table,
    address,
    height,
    interval,
    linked,
    name,
    note,
    p_value,
    percent,
    place,
    significant,
    text,
    whole,
)
from gxeflow.wording import EVERYONE, NO_EXPOSURE, OF_THE_INTERACTION

MOST_INTERACTION_LEADS, MOST_LEADS = 100_000, 20_000
CASES = {"Cases": whole("cases"), "Controls": whole("controls")}
SKIPPED = "so it is skipped by"


def pair_columns(pages: Collection[tuple[str, str]]) -> Columns:
    def trait(row: Row) -> Cell:
        pair = row["trait"], row["exposure"]
        return {"text": pair[0], "link": address(*pair)} if pair in pages else pair[0]

    return {"Trait": trait, "Exposure": lambda row: "" if row["exposure"] == NO_EXPOSURE else row["exposure"]}


def _group(row: Row) -> str:
    return "" if row["group"] in (EVERYONE, "NA") else row["group"]


def reasons_for_no_variance(results: StudyResults, pair: tuple[str, str]) -> list[str]:
    notes = (one for one in results.notes_on(*pair, "note") if SKIPPED in one)
    return [one for one in notes if any(analysis in one.partition(SKIPPED)[2] for analysis in VARIANCE_ANALYSES)]


def estimates(results: StudyResults) -> list[dict[str, Any]]:
    """Put G and G×E side by side. A pair that is skipped has the reason in their place."""
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in results.rows("variance"):
        own = rows.setdefault(tuple(row[key] for key in (*PAIR, "analysis", "scale", "group")), {})
        own |= (
            row
            if row["component"] == "GxE"
            else {row["component"]: row["estimate"], f"{row['component']}_se": row["se"]}
        )
        sizes = results.sample_sizes[row["trait"], row["exposure"]]
        own |= {key: sizes[key] for key in ("cases", "controls") if row["n_samples"] == sizes["remaining"]}
    for pair in results.sample_sizes:
        for reason in reasons_for_no_variance(results, pair):
            rows[*pair, "", "", EVERYONE] = dict(zip(PAIR, pair, strict=True)) | {"group": EVERYONE, "note": reason}
    order = {pair: at for at, pair in enumerate(results.sample_sizes)}
    return [rows[key] for key in sorted(rows, key=lambda key: (key[4] != EVERYONE, order[key[0], key[1]]))]


def variance_table(rows: Sequence[Row], pair: Columns) -> Table:
    texts = {**pair, "Estimator": text("analysis"), "Scale": text("scale"), "Cluster": _group, "Note": note("note")}
    numbers = {"Samples": whole("n_samples"), **CASES, "G": interval("G", "G_se", wording.percent)}
    numbers |= {"G×E": interval("estimate", "se", wording.percent), "p of G×E": height("neg_log_10_p_value")}
    numbers |= {"Times counted": significant("times_counted"), "Null check": percent("null_rejected")}
    return Table.of("variance", rows, texts, numbers, "variance.tsv")


def leads_table(rows: Sequence[Row], pair: Columns, total: int) -> Table:
    def test(row: Row) -> str:
        return ", ".join(filter(None, [row["test"], row["contrast"]]))

    texts = {
        **pair,
        "Variant": linked("id"),
        "Test": test,
        "Place": place,
        "Gene": text("gene"),
        "Allele": text("effect_allele"),
    }
    texts |= {"Verdict": text("verdict"), "Cohorts": lambda row: text("direction")(row) + " disagree" * disagrees(row)}
    numbers = {"Frequency": significant("effect_allele_frequency"), "p of the test": height("neg_log_10_p_value")}
    numbers |= {"Interaction": interval("beta_interaction", "se_interaction"), "Its p": height("interaction_height")}
    return Table.of(
        "leads",
        rows,
        texts,
        numbers | {"Heterogeneity p": p_value("p_heterogeneity")},
        "lead_variants.tsv",
        total=total,
    )


def scores_table(rows: Sequence[Row], pair: Columns) -> Table:
    texts = {
        **pair,
        "Score": name("score"),
        "Contrast": text("contrast"),
        "Verdict": text("verdict"),
        "Cohorts": text("direction"),
    }
    numbers = {
        "Samples": whole("n_samples"),
        "Variants": whole("n_variants"),
        "Weight matched": percent("weight_matched"),
    }
    numbers |= {"Effect": interval("beta_score", "se_score"), "Interaction": interval("beta", "standard_error")}
    numbers |= {
        "p": height("neg_log_10_p_value"),
        "p beyond scale": p_value("p_beyond_scale"),
        "Heterogeneity p": p_value("p_heterogeneity"),
    }
    return Table.of(
        "scores", sorted(rows, key=lambda row: -np.nan_to_num(row["neg_log_10_p_value"])), texts, numbers, "scores.tsv"
    )


def sets_table(rows: pd.DataFrame, pair: Columns, most: int, total: int) -> Table:
    texts = {
        **pair,
        "Set": name("set"),
        "Mask": name("mask"),
        "Place": place,
        "Cohorts": text("direction"),
        "Note": note("note"),
    }
    numbers = {
        "Variants": whole("n_variants"),
        "Carriers": whole("n_carriers"),
        "Burden": interval("beta_burden", "se_burden"),
    }
    numbers |= {"Its p": p_value("p_burden"), "SKAT p": p_value("p_skat"), "p": height("neg_log_10_p_value")}
    numbers |= {"Main effect p": p_value("p_main"), "Heterogeneity p": p_value("p_heterogeneity")}
    return Table.of("sets", rows.head(most).to_dict("records"), texts, numbers, "sets.tsv", total=total)


def inflation_of(heights: "pd.Series[float]") -> float:
    return float(chdtri(1, 10 ** -heights.median()) / chdtri(1, 0.5))


def overall_inflation(rows: Iterable[Row]) -> dict[str, Any]:
    """Give one scan's λ under the name of its test, and the number of variants that it `tested`."""
    found: dict[str, Any] = {}
    for row in (row for row in rows if row["maf"] == "all" and row["contrast"] in (None, "NA", "all")):
        if row["test"] == "interaction" or not found:
            found["tested"] = row["n_variants"]
        found[row["test"]] = row["lambda"]
    return found


def inflations(results: StudyResults) -> dict[tuple[str, str], dict[str, Any]]:
    rows = by_pair(results.rows("inflation"))
    return {scan.pair: overall_inflation(rows.get(scan.pair, ())) for scan in results.scans}


def _scans(results: StudyResults, pair: Columns) -> Table:
    found = inflations(results)
    rows = [
        results.sample_sizes[scan.pair] | {"tested": 0, "withheld": sum(scan.withheld.values())} | found[scan.pair]
        for scan in results.scans
    ]
    tests = dict.fromkeys(
        ["interaction", "joint", "marginal", *(test for own in found.values() for test in own if test != "tested")]
    )
    numbers = {
        "Samples": whole("remaining"),
        **CASES,
        "Variants tested": whole("tested"),
        "Withheld": whole("withheld"),
    }
    return Table.of("scans", rows, pair, numbers | {f"λ {test}": significant(test) for test in tests}, "inflation.tsv")


def samples_by_analysis(results: StudyResults) -> dict[tuple[str, str], dict[str, float]]:
    found, tables = {pair: dict[str, float]() for pair in results.sample_sizes}, results.tables
    counts = [
        *(
            (scan.pair, "scan", scan.model.get("n_samples", results.sample_sizes[scan.pair]["remaining"]))
            for scan in results.scans
        ),
        *(
            ((row["trait"], row["exposure"]), row["analysis"], row["n"])
            for row in tables["blocks"].query("analysis == 'ols'").to_dict("records")
        ),
    ]
    for table, analysis in {"variance": None, "units": None, "partition": "partition", "exposures": "joint"}.items():
        rows = (row for row in results.rows(table) if row.get("group", EVERYONE) == EVERYONE)
        counts += [((row["trait"], row["exposure"]), analysis or row["analysis"], row["n_samples"]) for row in rows]
    for pair, analysis, count in counts:
        found.get(pair, {})[analysis] = count
    return found


def _samples(results: StudyResults, pair: Columns) -> Table:
    table, used = results.tables["samples"], samples_by_analysis(results)
    removed = {key: dict(zip(own.step, own.removed, strict=True)) for key, own in table.groupby(PAIR, sort=False)}
    rows = [sizes | removed[key] | used[key] for key, sizes in results.sample_sizes.items()]
    numbers = {str(step).capitalize(): whole(step) for step in dict.fromkeys(table[table.removed > 0].step)}
    numbers |= {"Left": whole("remaining"), **CASES} | {f"In {one}": whole(one) for one in results.config["analyses"]}
    return Table.of("samples", rows, pair, numbers, "samples.tsv")


def _convergence(blocks: pd.DataFrame) -> Table:
    singular = (blocks["rank"] < blocks["columns"]) & (blocks.analysis != "robust")  # its `rank` is what a ridge leaves
    groups = blocks.assign(singular=singular).groupby(["analysis", "model"], sort=False)
    largest = {one: (one, "max") for one in ("iterations", "residual", "gpus")}
    rows = groups.agg(count=("block", "size"), singular=("singular", "sum"), **largest).reset_index().to_dict("records")
    numbers = {"Regressions": whole("count"), "Singular": whole("singular"), "Most iterations": whole("iterations")}
    numbers |= {"Largest residual": lambda row: f"{row['residual']:.0e}", "Most GPUs": whole("gpus")}
    return Table.of("convergence", rows, {"Analysis": text("analysis"), "Model": text("model")}, numbers, "blocks.tsv")


def _stages(usage: pd.DataFrame) -> Table:
    times = {"jobs": ("seconds", "size"), "total": ("seconds", "sum"), "longest": ("seconds", "max")}
    rows = usage.groupby("rule", sort=False).agg(**times, memory=("megabytes", "max")).reset_index().to_dict("records")
    numbers: Columns = {
        "Jobs": whole("jobs"),
        "Time in all": lambda row: wording.duration(row["total"]),
        "Longest job": lambda row: wording.duration(row["longest"]),
        "Most memory, MB": whole("memory"),
    }
    return Table.of("stages", rows, {"Stage": text("rule")}, numbers)


def _of_variance(results: StudyResults, pair: Columns) -> list[Table]:
    p, notes = {"p": height("neg_log_10_p_value")}, {"Note": note("note")}
    shares = {
        "G": percent("G"),
        "Amplification": percent("amplification"),
        "Rest": interval("rest", "rest_se", wording.percent),
    }
    shares |= {"p of the rest": height("neg_log_10_p_rest"), "h² low": percent("h2_low"), "h² high": percent("h2_high")}
    part = interval("estimate", "se", wording.percent)
    of_parts = {"Variants": whole("n_variants"), "Part": part, "Enrichment": significant("enrichment")} | p
    of_blocks = {"Block": whole("block"), "Samples": whole("n"), "Rank": whole("rank"), "R²": percent("r2")}
    of_blocks |= {"Adjusted R²": percent("adj_r2"), "p of F": height("f_neg_log_10_p_value")}
    by_exposure = {
        "Trait": name("trait"),
        "Exposure": lambda row: row["exposure"] * (row["part"] != "total"),
        "Part": text("part"),
    }
    return [
        Table.of(
            "verdicts",
            results.rows("findings"),
            {**pair, "Cluster": _group, "Verdict": text("verdict"), **notes},
            shares | {"Their correlation": significant("rg")},
            "findings.tsv",
        ),
        variance_table(estimates(results), pair),
        Table.of(
            "partition",
            results.rows("partition"),
            {**pair, "Component": text("component"), "Annotation": name("annotation"), **notes},
            of_parts,
            "partition.tsv",
        ),
        Table.of(
            "exposures",
            results.rows("exposures"),
            by_exposure,
            {"G×E": part, **p, "Weight": significant("weight")},
            "exposures.tsv",
        ),
        Table.of(
            "regressions",
            results.tables["blocks"].query("analysis == 'ols'").to_dict("records"),
            pair,
            of_blocks,
            "blocks.tsv",
        ),
    ]


def _of_pooling(results: StudyResults, pair: Columns) -> list[Table]:
    def replicates(row: Row) -> str:
        return {"True": "yes", "False": "no"}.get(row["replicates"], "not tested")

    own = {**pair, "Cohort": name("cohort")}
    of_leads = {
        "Test": text("test"),
        "Contrast": name("contrast"),
        "Variant": name("id"),
        "Place": place,
        "Own verdict": text("verdict"),
        "Replicates": replicates,
    }
    in_others = {
        "Interaction": significant("beta"),
        "p": height("neg_log_10_p_value"),
        "Other cohorts": whole("n_others"),
    }
    in_others |= {"Interaction there": significant("beta_others"), "p there": height("neg_log_10_p_others")}
    sizes = {"Samples": whole("n"), "Cases": whole("n_cases"), "Trait's noise": significant("trait_sd")}
    sizes |= {
        "Exposure's mean": significant("exposure_mean"),
        "Its deviation": significant("exposure_sd"),
        "λ": significant("lambda"),
    }
    sizes |= {
        one.replace("_", " ").capitalize(): whole(f"n_{one}")
        for one in ("variants", "shared", "swapped", "flipped", "set_aside")
    }
    return [
        Table.of("replication", results.rows("replication"), own | of_leads, in_others, "replication.tsv"),
        Table.of("cohorts", results.rows("cohorts"), own | {"Errors": text("errors")}, sizes, "cohorts.tsv"),
    ]


def study_tables(results: StudyResults, pages: Collection[tuple[str, str]]) -> list[Table]:
    """Make every section's table but the overview. `pages` has the pairs that have one."""
    pair, leads = pair_columns(pages), results.leads
    n_interactions = sum(lead["test"] in OF_THE_INTERACTION for lead in leads)
    held = sorted(leads, key=lambda lead: lead["test"] not in OF_THE_INTERACTION)[
        : min(max(n_interactions, MOST_LEADS), MOST_INTERACTION_LEADS)
    ]
    return [
        Table.of(
            "missing",
            results.rows("missing"),
            {"Analysis": text("analysis"), **pair, "Cluster": _group, "Reason": note("reason")},
            {},
            "missing.tsv",
        ),
        *_of_variance(results, pair),
        _scans(results, pair),
        leads_table(held, pair, len(leads)),
        scores_table(results.rows("scores"), pair),
        sets_table(results.sets, pair, MOST_ROWS, len(results.tables["sets"])),
        *_of_pooling(results, pair),
        _samples(results, pair),
        _convergence(results.tables["blocks"]),
        _stages(results.usage),
    ]
