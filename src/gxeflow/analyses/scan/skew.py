"""Joint hits that only a trait's skew has made.

The few carriers of a rare allele may all lack the trait's long tail. That lowers their mean and their sandwich error
together, so their z is too large. An interaction's verdict tests that on another scale, but a joint lead has none.
"""

import math

from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.statistics import chi2_of, log_chi2_tails, skew_of_counts, skewness
from gxeflow.arrays import Flags, Integers

SHORTFALL = 0.1  # the share of the sandwich's variance that skew is expected to take, from which it matters


class SkewGuard:
    """For a quantitative trait with sandwich errors."""

    def __init__(self, model: TraitModel) -> None:
        self._skew = float(skewness(model.fit.residual)) / math.sqrt(len(model.fit.residual))
        self._df = 1 + model.design.terms.shape[1]

    def fails(self, results: ScanResults, hits: Integers, threshold: float) -> Flags:
        """Say which hits are open to this, and miss the threshold once their main effect has the model's error."""
        beta, se, model_se, frequency, log_p = (
            results.get(name)[hits]
            for name in ("beta_marginal", "se_marginal", "model_se_marginal", "frequency", "log_p_joint")
        )
        is_open = self._skew * skew_of_counts(frequency) * beta / se < -SHORTFALL
        weakened = chi2_of(log_p, self._df) - (beta / se) ** 2 + (beta / model_se) ** 2
        return is_open & (log_chi2_tails(weakened.clip(0), self._df) > threshold)
