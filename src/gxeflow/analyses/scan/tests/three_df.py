"""The joint test with the variant's effect on the exposure added to it (Gauderman and others, 2019).

The joint test is given the exposure, so the two are independent and their χ² add.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gxeflow.analyses.scan.column import Column, Completion, Shown, VariantTest, lack_of_exposure
from gxeflow.analyses.statistics import chi2_of, log_chi2_tails, skew_of_counts, skewness, unskewed
from gxeflow.arrays import Floats

if TYPE_CHECKING:
    from gxeflow.analyses.scan.results import ScanResults

COLUMNS = (Column("p_3df", "log_p_3df", "p", digits="digits", in_leads="p_3df", shown=Shown("3df", regions=10)),)


class Added(Completion):
    """Each part is weakened by whatever a skewed trait or exposure adds to it, as they do for a rare variant.

    An exposure with several categories adds its strongest contrast, with Šidák's allowance for the others.
    """

    @cached_property
    def _skews(self) -> tuple[Floats, Floats]:
        """Those of the exposure's terms, and of the scores that have sandwich errors, over the root of the samples."""
        terms, residual = self.own.terms, self.model.fit.residual
        root = math.sqrt(self.model.members.sum())
        return skewness(terms) / root, skewness(residual[:, None] * np.insert(terms, 0, 1, axis=1)) / root

    def arrays(self, results: "ScanResults") -> dict[str, Floats]:
        of_g, (of_terms, of_scores) = skew_of_counts(results.frequency[:, None]), self._skews
        df, count = 1 + self.model.design.terms.shape[1], len(of_terms)
        joint = chi2_of(results.log_p_joint, df)
        if hasattr(results, "model_se"):
            z = np.column_stack([results.beta_marginal / results.se_marginal, results.beta / results.se])
            joint *= _weakened(z, of_g * of_scores).sum(1) / (z**2).sum(1).clip(1e-300)
        z = (results.get("beta_exposure") / results.get("se_exposure")).reshape(len(results), -1)
        added = _weakened(z, of_g * of_terms).max(1)
        if count > 1:
            least = log_chi2_tails(added, 1)
            of_all = np.log(-np.expm1(count * np.log1p(-np.exp(least.clip(-30, -1e-9)))))
            added = chi2_of(of_all + (least + 30).clip(max=0), 1)
        return {"log_p_3df": log_chi2_tails(joint + added, df + 1)}


def _weakened(z: Floats, skew: Floats) -> Floats:
    return np.minimum(z**2, unskewed(z, skew) ** 2)


TEST = VariantTest(COLUMNS, asked_as="3df", objection=lack_of_exposure, completion=Added)
