"""`scores`: each polygenic score's interaction with each exposure.

    link(mean of y) = X α + s β + s² δ + (s∘C) θ + (s∘e) γ

X is the scan's null design, s the standardised score and C the covariates. Without s² and s∘C, a curve in the score or
an interaction with a covariate would pass for γ.

| Step | Module |
| --- | --- |
| A file of weights | `weights.py` |
| The study's variants that it lists | `matching.py` |
| Each sample's scores, all in one pass | `values.py` |
| The regressions | `fit.py` |
| Whether the weights came from these samples | `training.py` |
| A score's rows in the tables | `tested.py` |
"""

from dataclasses import dataclass, field
from typing import Any

from gxeflow.analyses.scan.verdicts import CHECKS, OWN_CHECKS
from gxeflow.wording import Verdict

_WHICH = ("trait", "exposure", "score")
_RIVALS = (CHECKS[Verdict.SCALE], CHECKS[Verdict.EXPOSURE], *OWN_CHECKS.values())
COLUMNS = {
    "scores": (
        *(*_WHICH, "n_samples", "n_variants", "weight_matched", "beta_score", "beta", "standard_error", "p_value"),
        *("neg_log_10_p_value", "verdict", "contrast", "se_score", *_RIVALS, "reri", "reri_se"),
    ),
    "score_effects": (
        *(*_WHICH, "stratum", "exposure_mean", "beta", "standard_error", "ci_low", "ci_high", "p_value"),
        *("neg_log_10_p_value", "n", "n_cases"),
    ),
    "score_cells": (*_WHICH, "quintile", "stratum", "n", "n_cases", "mean", "ci_low", "ci_high"),
}


@dataclass(frozen=True)
class TestedScore:
    """One score's rows for one trait and exposure, by table, or why it has none."""

    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    refusal: str | None = None
    units: dict[str, Any] = field(default_factory=dict)
