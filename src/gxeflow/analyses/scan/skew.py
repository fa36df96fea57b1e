"""Joint and marginal p-values that a trait's skew has made too small.

The few carriers of a rare allele may all lack the trait's long tail. That lowers their mean and their sandwich errors
together, so their z is too large. The model's errors err the other way in that tail.
"""

import math

import numpy as np

from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.statistics import chi2_of, log_chi2_tails, skew_of_counts

SHORTFALL = 0.1  # the share of the sandwich's variance that skew is expected to take, from which it matters
CORRECTED_BELOW = math.log(0.01)
BEYOND_DOUBT = math.log(1e-15)  # a p-value that is this small either way stays the sandwich's


def allowing_for_skew(results: ScanResults, skewness: float, n_terms: int) -> ScanResults:
    """Where a trait of this `skewness` has shrunk a variant's errors, test it as if its carriers had the usual noise.

    `n_terms` counts the exposure's.
    """
    corrected = {}
    for name, df in {"log_p_marginal": 1, "log_p_joint": 1 + n_terms}.items() if skewness else ():
        if not len(small := np.flatnonzero((log_p := results.get(name)) < CORRECTED_BELOW)):
            continue
        beta, se, model_se, frequency, n = (
            np.broadcast_to(results.get(array), len(results))[small]
            for array in ("beta_marginal", "se_marginal", "model_se_marginal", "frequency", "n")
        )
        is_open = (skewness * skew_of_counts(frequency) * beta / se / np.sqrt(n) < -SHORTFALL) & (se < model_se)
        if len(chosen := small[is_open]):
            weakened = log_chi2_tails(chi2_of(log_p[chosen], df) * (se / model_se)[is_open] ** 2, df)
            corrected[name] = own = log_p.copy()
            own[chosen] = np.where(weakened > BEYOND_DOUBT, weakened, log_p[chosen])
    return results.with_arrays(**corrected) if corrected else results
