"""A pooled lead's verdict. Summary statistics show neither dominance nor any other scale, but the cohorts' own do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gxeflow.analyses.scan import verdicts
from gxeflow.analyses.scan.trends import Slopes
from gxeflow.pooling.own_findings import OwnLead
from gxeflow.wording import Verdict

NORMAL_ENDS = np.array([[-1.2816], [1.2816]])  # the 10% and 90% points
RIVALS: tuple[Verdict, ...] = (Verdict.COHORT, Verdict.X_CODING, Verdict.DOMINANCE, Verdict.EXPOSURE, Verdict.SCALE)
RIVALS += (Verdict.FRAILTY, Verdict.FIRST_VISIT)
TELLING = 6  # the least −log10 p of a cohort's lead whose verdict counts, since a weak one fails its checks anyway
SHOWN_Z = 3  # of a pooled lead in a cohort, if that cohort's lead nearby is to be the same signal


def with_cohorts_verdicts(
    lead: Mapping[str, Any], own_leads: Mapping[str, Sequence[OwnLead]], reach: float
) -> dict[str, Any]:
    """Give a judged lead the rival that a cohort found for the same signal, unless it has one already."""
    found = {}
    for effect in lead["effects"]:
        distances = {
            own: abs(own.position - lead["base_pair_location"])
            for own in own_leads[effect["stratum"]]
            if own.verdict and own.chromosome == lead["chromosome"] and own.neg_log_10_p_value >= TELLING
        }
        limit = reach if abs(effect["beta"]) > SHOWN_Z * effect["standard_error"] else 0
        if near := [own for own, distance in distances.items() if distance <= limit]:
            found[effect["stratum"]] = min(near, key=lambda own: (distances[own], own.contrast == "all")).verdict
    verdict, given = lead["verdict"], set(found.values())
    if Verdict.COHORT in given or verdict not in RIVALS:
        verdict = next((one for one in RIVALS if one in given), verdict)
    if verdict == Verdict.HOLDS and Verdict.WEAKENED in given and Verdict.HOLDS not in given:
        verdict = Verdict.WEAKENED
    return {"verdict": verdict, "cohort_verdicts": "; ".join(f"{name}: {own}" for name, own in found.items()) or None}


def pooled_verdict(
    lead: Mapping[str, Any], slopes: Slopes, deviation: float, levels: tuple[float, float] | None, *, is_binary: bool
) -> dict[str, Any]:
    """Judge a row of `lead_variants.tsv`. `levels` are the exposure's two values less its centre, if it has two."""
    units, slopes = np.array([1, deviation]), verdicts.standardised_slopes(slopes, np.array([deviation]))
    has_main_effect = np.isfinite(lead["beta_g"])
    main = [lead[name] for name in ("beta_g", "se_g", "cov_g_gxe")] if has_main_effect else None
    beta, se, cov = main or (lead["beta_marginal"], lead["se_marginal"], 0)
    covariance = np.array([[se**2, cov], [cov, lead["se_interaction"] ** 2]]) * np.outer(units, units)
    effects = verdicts.Effects(np.array([beta, lead["beta_interaction"]]) * units, covariance)
    ends = NORMAL_ENDS if levels is None else np.array(levels)[:, None] / deviation
    left = {Verdict.SCALE: verdicts.beyond_the_genome(effects, slopes)}
    if np.isfinite(lead.get("beta_exposure", np.nan)):
        frequency = lead["effect_allele_frequency"]
        noise = lead["se_marginal"] * np.sqrt(2 * frequency * (1 - frequency) * lead["n"])
        prior = verdicts.USUAL_C * np.array([verdicts.LOGISTIC_DEVIATION if is_binary else noise])
        alpha, error = (np.array([lead[name] / deviation]) for name in ("beta_exposure", "se_exposure"))
        left[Verdict.EXPOSURE] = [verdicts.beyond_the_exposure(effects, slopes, (alpha, error**2), prior)]
    own = {name: [one.z(effects.direction) for one in each] for name, each in left.items()}
    recoded = {}
    if levels and lead["chromosome"] == "X":
        # If the exposure is sex, another coding of the males makes the effect in one level twice that in the other.
        (low, high), errors = ends[:, 0], np.zeros(1)
        halved = (
            effects.beyond(np.array([1 / (one - 2 * other)]), errors) for one, other in ((low, high), (high, low))
        )
        recoded[Verdict.DOMINANCE] = [one.z(effects.direction) for one in halved]
    return verdicts.verdict_cells(own, recoded, is_size_only=verdicts.is_size_only(effects, ends, slopes))
