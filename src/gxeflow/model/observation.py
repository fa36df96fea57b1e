"""Weights that let a trait with missing samples stand for the whole sample set."""

import numpy as np

from gxeflow.model.analysis import Context
from gxeflow.model.arrays import Flags, Floats
from gxeflow.model.covariates import with_intercept
from gxeflow.model.logistic import fit_logistic

# Weights average 1, unless some kind of sample is never observed. The estimate is then too low by as much.
TOLERATED_SHORTFALL = 0.03


class Observation:
    """The chance of being observed, as a logistic function of the covariates, e and e²."""

    def __init__(self, context: Context) -> None:
        e = context.exposure - context.exposure.mean()
        self._columns = with_intercept(np.column_stack([context.covariates.values, e, e**2]))[0]

    def weights(self, observed: Flags) -> Floats:
        if observed.all():
            return np.ones(len(observed))
        misfit = fit_logistic(self._columns, observed).misfit
        return np.divide(1, 1 - misfit, out=np.zeros(len(observed)), where=observed)

    def can_weight(self, observed: Flags) -> bool:
        return bool(abs(self.weights(observed).mean() - 1) <= TOLERATED_SHORTFALL)
