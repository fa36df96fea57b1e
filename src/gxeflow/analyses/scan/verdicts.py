"""A lead's verdict: how much of its interaction each rival explanation leaves.

Each check gives a z for the interaction that is left, in the lead's own direction. The exposure's terms are
standardised throughout. What is here needs only summary statistics, and `refitted_lead.py` adds what needs samples.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy

from gxeflow.analyses.scan.trends import KNOWN_TO, Slopes, shrunk
from gxeflow.analyses.statistics import log_chi2_tails, log_normal_tail
from gxeflow.arrays import Floats
from gxeflow.files.tsv import p_value_text
from gxeflow.wording import Verdict

EXPLAINED, WEAKENED, GENOME_WIDE = 1e-3, 1e-5, 5e-8
SLACK = 0.1  # no scale is exactly right, so a correction is uncertain by this share of itself
USUAL_C = 0.3  # in deviations of the trait's noise: the spread of c where the genome does not show it
LOGISTIC_DEVIATION = math.pi / math.sqrt(3)
CHECKS = {
    Verdict.SCALE: "p_beyond_scale",
    Verdict.DOMINANCE: "p_beyond_dominance",
    Verdict.EXPOSURE: "p_beyond_exposure",
    Verdict.X_CODING: "p_other_x_coding",
}
OWN_CHECKS = {Verdict.FRAILTY: "p_beyond_frailty", Verdict.FIRST_VISIT: "p_beyond_first_visit"}  # of one kind of trait


class Effects(NamedTuple):
    """A variant's main effect and then its interactions, with their covariance."""

    values: Floats
    covariance: Floats

    @property
    def direction(self) -> Floats:
        return self.values[1:]

    def z(self, direction: Floats) -> float:
        """Test the interactions. Several give the z of their joint p-value. It is negative against `direction`."""
        weighted = np.linalg.pinv(self.covariance[1:, 1:], hermitian=True) @ self.values[1:]
        log_p = log_chi2_tails(np.array([max(0, weighted @ self.values[1:])]), len(weighted))[0]
        return math.copysign(z_of(log_p), weighted @ direction)

    def beyond(self, slopes: Floats, errors: Floats, cause: tuple[Floats, Floats] | None = None) -> "Effects":
        """Take out `slopes` times the main effect, or times an independent `cause`, which comes with its variance."""
        mix = np.eye(len(self.values))
        mix[1:, 0] = 0 if cause else -slopes
        size, variance = cause or (self.values[0], 0)
        doubt = (errors**2 + (SLACK * slopes) ** 2) * size**2 + slopes**2 * variance
        left = np.r_[self.values[0], self.values[1:] - slopes * size]
        return Effects(left, mix @ self.covariance @ mix.T + np.diag(np.r_[0, doubt]))

    def z_where_weakest(self, ends: Floats) -> float:
        """Give the least z of the variant's own effect, in its usual direction, at some values [ends, terms] of e."""
        mixes = np.column_stack([np.ones(len(ends)), ends])
        errors = np.sqrt(((mixes @ self.covariance) * mixes).sum(1))
        return float((np.sign(self.values[0]) * (mixes @ self.values) / errors).min())


def z_of(log_p: float) -> float:
    """Give the z of a two-sided p-value."""
    return float(-scipy.special.ndtri_exp(log_p - math.log(2)))


def standardised_slopes(slopes: Slopes, deviations: Floats) -> Slopes:
    return Slopes(
        slopes.a * deviations, slopes.se_a * deviations, slopes.c * deviations**2, slopes.se_c * deviations**2
    )


def knows_amplification(slopes: Slopes) -> bool:
    return bool((slopes.se_a <= KNOWN_TO).all())


def beyond_the_genome(effects: Effects, slopes: Slopes) -> list[Effects]:
    """Take out the amplification that the other variants show, if they show it well enough."""
    return [effects.beyond(slopes.a, slopes.se_a)] if knows_amplification(slopes) else []


def beyond_the_exposure(effects: Effects, slopes: Slopes, on_exposure: tuple[Floats, Floats], prior: Floats) -> Effects:
    return effects.beyond(*shrunk(slopes.c, slopes.se_c, prior), on_exposure)


def verdict_cells(
    checks: Mapping[Verdict, Iterable[float]],
    other_coding: Mapping[Verdict, Iterable[float]],
    *,
    is_size_only: bool,
    own_log_p: float = -math.inf,
) -> dict[str, Any]:
    """Make a lead's cells from each rival's z, with the samples as they are coded, and on X as they might be.

    The limits are meant for a lead at 5e-8. For a weaker `own_log_p`, their logarithms shrink in proportion.
    """
    share = min(1, own_log_p / math.log(GENOME_WIDE))
    own, other = ({name: list(z) for name, z in one.items()} for one in (checks, other_coding))
    on_x = [z for each in other.values() for z in each]
    in_turn = [
        (Verdict.X_CODING, other.get(Verdict.DOMINANCE, [])),
        *((name, own.get(name, [])) for name in (Verdict.DOMINANCE, *OWN_CHECKS, Verdict.EXPOSURE, Verdict.SCALE)),
        (Verdict.X_CODING, on_x),
    ]
    log_p = [(name, log_normal_tail(np.min(z))) for name, z in in_turn if z]
    verdicts = [name for name, one in log_p if one > share * math.log(EXPLAINED)]
    # X has too few variants for chance to need the stricter limit. A check that could not be made confirms nothing.
    if any(math.isnan(one) or (one > share * math.log(WEAKENED) and not on_x) for _, one in log_p):
        verdicts.append(Verdict.WEAKENED)
    verdicts.append(Verdict.SIZE_ONLY if is_size_only else Verdict.HOLDS)
    return {"verdict": verdicts[0]} | {(CHECKS | OWN_CHECKS)[name]: p_value_text(one) for name, one in log_p}


def is_size_only(effects: Effects, ends: Floats, slopes: Slopes) -> bool:
    """Say whether the variant acts the same way at every end of e, with no amplification known to compare."""
    return not knows_amplification(slopes) and log_normal_tail(effects.z_where_weakest(ends)) < math.log(EXPLAINED)
