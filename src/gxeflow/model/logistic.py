"""Logistic regression by Newton's method."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from gxeflow.model.arrays import Flags, Floats

ITERATION_LIMIT = 50
CERTAIN = 1e-7  # a fitted probability this near to its outcome means that the sample is separated


@dataclass(frozen=True)
class LogisticFit:
    """`misfit` is each sample's fitted probability of the outcome that it does not have."""

    slopes: Floats
    misfit: Floats
    converged: bool


def fit_logistic(x: Floats, cases: Flags) -> LogisticFit:
    """`x` is [samples, k]: an intercept, then standardised columns."""
    signs, slopes = 2.0 * cases - 1, np.zeros(x.shape[1])
    slopes[0] = np.log(cases.mean() / (1 - cases.mean()))

    def loss(candidate: Floats) -> float:
        return float(np.logaddexp(0, -signs * (x @ candidate)).sum())

    for _ in range(ITERATION_LIMIT):
        misfit = expit(-signs * (x @ slopes))
        score = x.T @ (signs * misfit)
        step = np.linalg.lstsq(x.T @ ((misfit * (1 - misfit))[:, None] * x), score, rcond=1e-14)[0]
        # Separated samples approach their outcome for ever, so with those a smaller gain must do.
        if score @ step < (1e-9 if misfit.min() < CERTAIN else 1e-18):
            return LogisticFit(slopes, misfit, converged=True)
        before = loss(slopes)
        while loss(slopes + step) > before * (1 + 1e-12):
            step /= 2
        slopes += step
    return LogisticFit(slopes, misfit, converged=False)
