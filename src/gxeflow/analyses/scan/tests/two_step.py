"""A limit for each interaction's p-value, which is laxer where the variant has a main effect.

Variants are ranked by their main effect, less the part of it that goes with the interaction's error. Bins of 5, 10, 20…
get half, a quarter, an eighth… of one half of α. The other half is spread evenly, for what the ranking cannot see.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gxeflow.analyses.scan.column import Column, Completion, Shown, VariantTest, Withheld, lack_of_exposure
from gxeflow.analyses.statistics import chi2_of
from gxeflow.arrays import Floats
from gxeflow.wording import LEVEL, TWO_STEP

if TYPE_CHECKING:
    from gxeflow.analyses.scan.results import ScanResults

FIRST_BIN, UNSCREENED = 5, 0.5
SHOWN_SHARE = 0.1  # of the variants, by rank, that λ and the plots are of
COLUMNS = (
    Column("two_step_limit", in_leads="two_step_limit", shown=Shown(TWO_STEP, regions=10, limits="log_p_two_step")),
)


class Limits(Completion):
    @cached_property
    def _screens(self) -> list[Floats]:
        return []

    def add(self, results: "ScanResults") -> None:
        screens = _screen(results)
        self._screens.append(screens[~np.isnan(screens)])

    @cached_property
    def _edges(self) -> tuple[Floats, float, int]:
        """The strongest screen of each bin but the first, rising; the least that is shown; and the number of tests."""
        falling = np.sort(np.concatenate([[], *self._screens]))[::-1]
        starts = FIRST_BIN * (2 ** np.arange(1, 48) - 1)
        self._screens.clear()
        shown = falling[int(SHOWN_SHARE * len(falling)) :].max(initial=0)
        return falling[starts[starts < len(falling)]][::-1], shown, max(1, len(falling))

    def arrays(self, results: "ScanResults") -> dict[str, Floats]:
        (edges, shown, n_tests), screens = self._edges, _screen(results)
        bins = np.where(np.isnan(screens), np.nan, len(edges) - np.searchsorted(edges, screens))
        limits = LEVEL * (UNSCREENED / n_tests + (1 - UNSCREENED) / (2 * FIRST_BIN * 4**bins))
        is_shown = (screens >= shown) | (results.log_p_all <= np.log(limits))
        return {"two_step_limit": limits, "log_p_two_step": np.where(is_shown, results.log_p_all, np.nan)}


def _screen(results: "ScanResults") -> Floats:
    """Give the χ² of the marginal test, less the part that goes with the interaction under unequal noise."""
    if not hasattr(results, "model_se"):  # the model's own errors make the two independent
        found = chi2_of(results.log_p_marginal, 1)
    elif (n_terms := results.beta.shape[1]) > 1:
        found = chi2_of(results.log_p_joint, 1 + n_terms) - chi2_of(results.log_p_all, n_terms)
    else:
        beta, se, cov, model_se, model_cov = (
            results.get(name)[:, 0] for name in ("beta", "se", "cov_g_gxe", "model_se", "model_cov")
        )
        correlation = ((cov / se - se * model_cov / model_se**2) / results.se_marginal).clip(-0.999, 0.999)
        found = (results.beta_marginal / results.se_marginal - correlation * beta / se) ** 2 / (1 - correlation**2)
    return np.where(results.withheld == Withheld.NO, found, np.nan)


TEST = VariantTest(COLUMNS, asked_as=TWO_STEP, objection=lack_of_exposure, completion=Limits)
