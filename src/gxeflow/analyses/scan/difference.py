"""The test of whether a variant's interaction, and its marginal effect, differ between two strata."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from gxeflow.analyses.scan.column import Column
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.spread import Distribution, ScanPoints, Skyline, places_of
from gxeflow.analyses.scan.tests import COLUMNS
from gxeflow.analyses.scan.tests.interaction import PLACE
from gxeflow.analyses.statistics import widened_error
from gxeflow.arrays import Flags, Floats
from gxeflow.files.formatting import DIGITS
from gxeflow.genotypes.blocks import Labels

SIDES = ("first", "second")
PLOTTED = (*SIDES, "difference")
_OF_EACH = {"beta": "beta", "se": "se", "p": "log_p"}


def columns_of(levels: Sequence[str]) -> list[Column]:
    def column(name: str, array: str) -> Column:
        return Column(name, array, "p" if array.startswith("log_p") else "number", "term", digits="digits")

    return [
        COLUMNS[PLACE],
        COLUMNS["id"],
        *(column(f"{name}_difference", f"{array}_difference") for name, array in _OF_EACH.items()),
        Column("neg_log_10_p_difference", "log_p_difference", "height", "term", digits="digits"),
        column("p_marginal_difference", "log_p_marginal_difference"),
        *(
            column(f"{name}_in_{level}", f"{array}_{side}")
            for side, level in zip(SIDES, levels, strict=True)
            for name, array in _OF_EACH.items()
        ),
    ]


def compared(first: ScanResults, second: ScanResults) -> ScanResults:
    """Give the second's effects less the first's. The strata are taken to be independent."""
    both = dict(zip(SIDES, (first, second), strict=True))

    def of(results: ScanResults, *arrays: str) -> list[Floats]:
        return [found if (found := results.get(array)).ndim > 1 else found[:, None] for array in arrays]

    found = {f"{array}_{side}": of(results, array)[0] for side, results in both.items() for array in _OF_EACH.values()}
    tested = _difference(*(of(one, *_OF_EACH.values()) for one in both.values()))
    found |= dict(zip((f"{array}_difference" for array in _OF_EACH.values()), tested, strict=True))
    marginal = _difference(*(of(one, "beta_marginal", "se_marginal", "log_p_marginal") for one in both.values()))
    shape = np.broadcast_shapes(*(one.shape for one in found.values()))
    found = {name: np.broadcast_to(values, shape) for name, values in found.items()}
    digits = np.minimum(*(np.nan_to_num(one.get("digits"), nan=DIGITS) for one in both.values()))
    withheld = np.maximum(first.withheld, second.withheld)
    return ScanResults(withheld=withheld, digits=digits, log_p_marginal_difference=marginal[2][:, 0], **found)


def _difference(first: Sequence[Floats], second: Sequence[Floats]) -> tuple[Floats, Floats, Floats]:
    beta, se = second[0] - first[0], np.hypot(widened_error(*first), widened_error(*second))
    return beta, se, math.log(2) + log_ndtr(-np.abs(beta) / se)


class Miami:
    """Gathers the points of both strata's interaction tests, and of their difference, for one term of the exposure."""

    def __init__(self, term: int) -> None:
        self._term, self._skylines, self._spread = term, {name: Skyline() for name in PLOTTED}, Distribution()

    def add(self, labels: Labels, found: ScanResults, is_tested: Flags) -> None:
        if not len(found):
            return
        for name, skyline in self._skylines.items():
            log_p = np.where(is_tested, found.get(f"log_p_{name}")[:, self._term], np.nan)
            skyline.add(*places_of(labels), log_p, labels["id"])
        self._spread.add(log_p)

    def points(self) -> ScanPoints:
        return ScanPoints.of(self._skylines, {"difference": self._spread}, {})
