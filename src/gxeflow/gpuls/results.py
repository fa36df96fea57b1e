"""A regression's arrays, under gpuls.py's names and in its shapes."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from gxeflow.errors import InputError
from gxeflow.gpuls.inputs import Inputs
from gxeflow.gpuls.regression import Regression
from gxeflow.gpuls.request import Request
from gxeflow.model.arrays import Floats, Integers
from gxeflow.model.fit_statistics import adjusted_r2, f_test
from gxeflow.model.tails import log_f_tails

log = logging.getLogger(__name__)

SMALLEST_P = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class Results:
    """`neg_log_10` has an entry for each array of p-values. `rank` counts any intercept."""

    arrays: dict[str, Floats]
    neg_log_10: dict[str, Floats]
    rank: int


def require_variation(request: Request, inputs: Inputs) -> None:
    """R² would be 0 / 0."""
    baseline = inputs.traits[0] * request.terms.intercept
    for column in np.flatnonzero((inputs.traits == baseline).all(0))[:1]:
        raise InputError(
            "the trait is constant, so nothing can explain it", file=request.y, place=f"column {column + 1}"
        )


def summarise(request: Request, inputs: Inputs, regression: Regression, places: Integers) -> Results:
    traits, intercept, back = inputs.traits, request.terms.intercept, np.argsort(places)
    n_samples, rank = len(traits), int(regression.kept.sum())
    n_slopes = rank - intercept
    if n_samples - n_slopes - 1 < 1:
        cause = f"{n_samples} samples are too few for a design of {len(places)} columns; use at most {n_samples - 2}"
        raise InputError(cause, file=request.x)
    if len(dropped := np.sort(places[~regression.kept]) + 1):
        listed = ", ".join(map(str, dropped[:10])) + ", …" * (len(dropped) > 10)
        log.warning("the design is singular, of rank %d; these columns are redundant and left out: %s", rank, listed)

    error = np.square(traits - regression.fitted).sum(0)
    r2 = 1 - error / np.square(traits - traits.mean(0) * intercept).sum(0)
    statistics, log_p = np.array([f_test(value, n_samples, n_slopes, intercept=intercept) for value in r2]).T
    beta, logarithms = regression.coefficients[back], {"f_p_value": log_p}
    if regression.inverse_diagonal is not None:
        variances = np.where(regression.kept, regression.inverse_diagonal, np.nan)[back]
        beta, df = beta.T, n_samples - rank  # --compute-slow has a row for each trait, --compute-ls a column
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit
            logarithms["t_p_values"] = log_f_tails(beta**2 / np.outer(error / df, variances), 1, df)
    arrays = {
        "beta": beta,
        "ypred": regression.fitted[np.argsort(inputs.order)],
        "r2": r2,
        "adj_r2": np.array([adjusted_r2(value, n_samples, n_slopes) for value in r2]),
        "f_statistic": statistics,
        **{name: np.maximum(np.exp(values), SMALLEST_P) for name, values in logarithms.items()},
    }
    return Results(arrays, {name: values / -math.log(10) for name, values in logarithms.items()}, rank)
