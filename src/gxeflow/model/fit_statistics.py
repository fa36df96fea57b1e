"""Adjusted R² and the F test of a regression with `rank` columns beside any intercept."""

import math

from gxeflow.model.tails import log_f_tail


def adjusted_r2(r2: float, n_samples: int, rank: int) -> float:
    return 1 - (1 - r2) * (n_samples - 1) / (n_samples - rank - 1)


def f_test(r2: float, n_samples: int, rank: int, *, intercept: bool) -> tuple[float, float]:
    """(F, log p), or NaN if the design has no column to test."""
    if rank == 0:
        return math.nan, math.nan
    df_error = n_samples - rank - intercept
    statistic = max(r2, 0) / (1 - r2) * df_error / rank if r2 < 1 else math.inf
    return statistic, log_f_tail(statistic, rank, df_error)
