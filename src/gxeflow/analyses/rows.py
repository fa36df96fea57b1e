"""The rows that estimates and fits give the result tables."""

import math
from typing import Any

from gxeflow.analyses.regression import BlockFit, Estimate
from gxeflow.analyses.statistics import adjusted_r2, f_test
from gxeflow.files.tsv import p_value_text

Z_95 = 1.96
VARIANCE_COLUMNS = (
    *("analysis", "trait", "exposure", "component", "scale", "group", "estimate", "se", "ci_low", "ci_high"),
    *("p_value", "n_samples", "n_variants", "neg_log_10_p_value", "null_rejected", "times_counted"),
)
BLOCK_COLUMNS = (
    *("analysis", "trait", "exposure", "block", "model", "n", "columns", "rank", "r2", "adj_r2", "f_statistic"),
    *("f_p_value", "iterations", "residual", "gpus", "gpus_emulated", "chromosome", "n_variants"),
    *("f_neg_log_10_p_value", "group", "left_out"),
)


def variance_row(found: Estimate) -> dict[str, Any]:
    return {
        "component": found.component,
        "scale": found.scale,
        "estimate": found.estimate,
        "se": found.se,
        "ci_low": found.estimate - Z_95 * found.se,
        "ci_high": found.estimate + Z_95 * found.se,
        **p_value_cells(found.log_p),
        "null_rejected": found.null_rejected,
        "times_counted": found.times_counted,
        "log_p": found.log_p,
        "warnings": found.warnings,
    }


def p_value_cells(log_p: float) -> dict[str, Any]:
    return {"p_value": p_value_text(log_p), "neg_log_10_p_value": -log_p / math.log(10)}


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
