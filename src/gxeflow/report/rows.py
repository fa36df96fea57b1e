"""The columns of each result table, and how its rows follow from fits and estimates."""

import math
from collections.abc import Iterator
from typing import Any

from gxeflow.io.samples import SampleIds
from gxeflow.model.analysis import BlockFit, Estimate
from gxeflow.model.ancestry import Ancestry
from gxeflow.model.arrays import Integers
from gxeflow.model.fit_statistics import adjusted_r2, f_test
from gxeflow.report.tsv import Row, p_value_text

Z_95 = 1.96

_WHICH = ("analysis", "trait", "exposure")
_VARIANCE = (
    *(*_WHICH, "component", "scale", "group", "estimate", "se", "ci_low", "ci_high", "p_value"),
    *("n_samples", "n_variants", "neg_log_10_p_value", "null_rejected"),
)
COLUMNS = {
    "variance": _VARIANCE,
    "variance_by_chromosome": (*_VARIANCE, "chromosome"),
    "blocks": (
        *(*_WHICH, "block", "model", "n", "columns", "rank", "r2", "adj_r2", "f_statistic", "f_p_value"),
        *("iterations", "residual", "gpus", "gpus_emulated", "chromosome", "n_variants", "f_neg_log_10_p_value"),
        *("group", "left_out"),
    ),
    "samples": ("trait", "exposure", "step", "removed", "remaining"),
    "notes": ("trait", "exposure", "note", "level", "analysis", "group"),
    "missing": (*_WHICH, "reason", "group"),
    "lead_variants": (
        *("trait", "exposure", "test", "contrast", "id", "chromosome", "base_pair_location"),
        *("effect_allele", "other_allele", "effect_allele_frequency", "beta", "standard_error", "beta_g", "se_g"),
        *("cov_g_gxe", "p_value", "neg_log_10_p_value", "n_clumped"),
    ),
    "inflation": ("trait", "exposure", "test", "contrast", "maf", "n_variants", "lambda"),
}


def variance_row(found: Estimate) -> dict[str, Any]:
    return {
        "component": found.component,
        "scale": found.scale,
        "estimate": found.estimate,
        "se": found.se,
        "ci_low": found.estimate - Z_95 * found.se,
        "ci_high": found.estimate + Z_95 * found.se,
        "p_value": p_value_text(found.log_p),
        "neg_log_10_p_value": -found.log_p / math.log(10),
        "null_rejected": found.null_rejected,
        "warnings": found.warnings,
    }


def block_row(fit: BlockFit, trait: int) -> dict[str, Any]:
    r2, n_free = float(fit.r2[trait]), fit.n_samples - fit.absorbed
    statistic, log_p = f_test(r2, n_free, fit.rank, intercept=fit.intercept)
    return {
        "n": fit.n_samples,
        "columns": fit.columns,
        "rank": fit.rank,
        "r2": r2,
        "adj_r2": adjusted_r2(r2, n_free, fit.rank),
        "f_statistic": statistic,
        "f_p_value": p_value_text(log_p),
        "f_neg_log_10_p_value": -log_p / math.log(10),
        "iterations": int(fit.iterations[trait]),
        "residual": float(fit.residual[trait]),
        "left_out": fit.left_out,
    }


def ancestry_table(found: Ancestry, ids: SampleIds | None, rows: Integers) -> tuple[list[str], Iterator[Row]]:
    """Samples without IDs go by their row numbers."""
    columns: dict[str, list[Any]] = {"IID": (ids.iid if ids else rows + 1).tolist()}
    columns |= {f"PC{number}": values.tolist() for number, values in enumerate(found.components.T, 1)}
    columns["cluster"] = [cluster or None for cluster in found.clusters.tolist()]
    if ids and ids.fid is not None:
        columns["FID"] = ids.fid.tolist()
    return list(columns), (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
