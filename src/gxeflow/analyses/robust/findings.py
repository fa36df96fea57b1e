"""A pair's findings: its G×E split into amplification and the rest, and what may go through the exposure.

If a trait is G + e I + noise, each variant has a main effect and a slope in e. *Amplification* is the part of the
slopes that is in proportion to the main effects, I = a G, and any change of the trait's scale makes some. The *rest*
is the same on every scale. Both come from the trait's latent score s and from s∘ẽ, as the variants alone predict
them. The sums of their products are S = M V M′, where V has the variances and the covariance of G and I, and M has
the responses of the two columns to those. ẽ is what the covariates leave of e. With e itself, a variant that varies
most in a more exposed ancestry would seem to have a slope for its main effect alone.

A heritable exposure makes slopes in proportion to the variants' effects on it. So the trait, its residual times ẽ,
and e itself are predicted too, with no e among the covariates.

For the standard errors, each sample's products are kept only as sums in bins. A family lies in one bin.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from gxeflow.analyses import latent
from gxeflow.analyses.regression import Totals
from gxeflow.analyses.robust.estimation import Calibration, NullCheck
from gxeflow.analyses.statistics import is_binary, log_chi2_tails, log_normal_tail, weighted_residuals
from gxeflow.arrays import Floats, Integers

N_BINS = 1024  # which leave a standard error uncertain by 2%
LARGEST_A = 1  # beyond it, effects change sign within one deviation of e, which is no amplification
# The mixtures of s and s∘ẽ, of which one has no genetic signal if all G×E is amplification.
MIXTURES = np.column_stack([np.linspace(-LARGEST_A, LARGEST_A, 801), np.ones(801)])
END_QUANTILES = 0.1, 0.9
CLEARLY_POSITIVE = 3  # standard errors
WIDEST_SE = 0.25  # of a heritability or a correlation that is given
LIABILITY_ROUNDS, MOST_LIABILITY_GXE = 8, 0.2
ESTIMATES = ("G", "GxE", "amplification", "rest", "a", "h2_low", "h2_high", "rg")
RATIOS = {"a", "rg"}  # in which κ cancels
SAMPLES_PREVALENCE = "the sizes assume that the population has the sample's share of cases; see `prevalence`"
UNCALIBRATED = "without probes there are no sizes; see `robust.calibrate`"


class Fitted(IntEnum):
    """The columns that the variants predict of each trait."""

    SCORE = 0
    SCORE_BY_E = 1
    TRAIT = 2
    RESIDUAL_BY_E = 3
    EXPOSURE = 4


class LatentScale:
    """Puts one sample set's traits on the latent scale. e is standardised, and `bins` has each sample's bin.

    The first `n_plain` columns of the `basis` are the intercept and the covariates.
    """

    def __init__(self, e: Floats, basis: Floats, n_plain: int, bins: Integers) -> None:
        self._e, self._basis, self._plain, self._bins = e, basis, basis[:, :n_plain], bins
        self._ends = np.unique(e) if is_binary(e) else np.quantile(e, END_QUANTILES)
        self._levels, self._curve = np.unique(e.round(1), return_inverse=True)[1], np.array([e**0, e, e**2])
        self._level_means = np.bincount(self._levels, e) / np.bincount(self._levels)

    def __call__(self, trait: Floats, weights: Floats, prevalence: float | None) -> tuple[Floats, dict[str, Any]]:
        """Give a trait's two weighted columns, s and s∘ẽ, and the statistics that `findings` needs of it."""
        observed, (score, slope), e = weights > 0, np.zeros((2, len(trait))), self._e
        bins = latent.bins_of(trait[observed])
        x = self._basis[:, 1:] if observed.all() else self._basis.T[1:].compress(observed, axis=1).T
        score[observed], slope[observed] = latent.scores_and_slopes(latent.fit_probit(bins, x), bins, x, prevalence)
        squares, slope = weights * score**2, weights * slope
        (centred,), curve = weighted_residuals(e[None], self._plain, slope, 0)[0], self._curve * slope
        # The liability's variance at each end of e, from a quadratic in e.
        inverse = np.linalg.pinv(np.dot(curve, self._curve.T), 1e-10, hermitian=True)
        reading, fit = np.vander(self._ends, 3, increasing=True) @ inverse, np.dot(self._curve, squares)
        deviations = (reading @ self._curve) * (squares - (inverse @ fit) @ curve)
        return np.array([score, score * centred]) * weights, {
            "is_binary": bins.max() == 1,
            "has_prevalence": bool(prevalence),
            "ends": self._ends,
            "levels": self._level_means,
            "responses": np.array([np.bincount(self._levels, own) for own in (slope, slope * centred)]),
            "end_variances": reading @ fit,
            "binned_end_variances": np.array(list(map(self.binned, deviations))),
            "binned_curve": np.array(list(map(self.binned, curve))),
        }

    def binned(self, values: Floats) -> Floats:
        return np.bincount(self._bins, values, N_BINS).astype(float)


def findings(totals: Totals, statistics: Mapping[str, Floats]) -> list[dict[str, Any]]:
    """Give each trait's figures for `findings.tsv`. Those that begin with `log_p` are logarithms of p-values."""
    of_g, of_gxe = (
        Calibration.of(totals.probe_sums, component, statistics["squares"].shape[2]) for component in (0, 1)
    )
    rows = []
    for index in range(len(statistics["squares"])):
        own = {name: values[index] for name, values in (*totals.sums.items(), *statistics.items())}
        calibration = replace(of_g, shortfall=of_g.shortfall * NullCheck.of(own, 0, of_gxe).widening ** 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            sizes, tests = (
                one | other for one, other in zip(_split(own, calibration), _exposure(own, calibration), strict=True)
            )
        notes = [SAMPLES_PREVALENCE] if own["is_binary"] and not own["has_prevalence"] else []
        if not totals.probe_sums:
            sizes, notes = {}, [UNCALIBRATED]
        cells = {
            name + suffix: float(one)
            for name, both in sizes.items()
            for suffix, one in zip(("", "_se"), both, strict=True)
        }
        rows.append(cells | tests | {"notes": notes, "n_in_large_families": int(own.get("too_large", 0))})
    return rows


Sizes = dict[str, tuple[float, float]]


def _z(products: Floats, null: Floats, mixtures: Floats) -> Floats:
    """Test whether the variants predict each of some mixtures [count, k] of the columns."""
    pairs = (mixtures[:, :, None] * mixtures[:, None]).reshape(len(mixtures), -1)
    return pairs @ products.ravel() / np.sqrt(((pairs @ null.reshape(products.size, -1)) * pairs).sum(1))


def _split(own: Mapping[str, Any], calibration: Calibration) -> tuple[Sizes, dict[str, Any]]:
    counted, null = calibration.times_counted, own["latent_null"] * calibration.shortfall
    binned = own["binned_products"][:3]
    products = binned.sum(1)[[[0, 1], [1, 2]]]
    z_total, *z_rest = _z(products, null, np.vstack([[0, 1], MIXTURES]))

    # From here on S is given by its three distinct entries.
    rows, columns = np.triu_indices(2)
    # `null` holds 2 N_ab N_cd, and the covariance of S_ab with S_cd is N_ac N_bd + N_ad N_bc.
    noise = (null.transpose(0, 2, 1, 3) + null.transpose(0, 2, 3, 1))[rows, columns][:, rows, columns] / 2
    noise, binned, curve = noise / counted**2, binned / counted, own["binned_curve"].T
    moments = np.concatenate([binned.sum(1), own["end_variances"]])
    # What e alone decides of a sample's term is no part of its error.
    parts = 2 * (binned - (curve @ np.linalg.lstsq(curve, binned.T, rcond=1e-7)[0]).T)
    parts = np.vstack([parts, own["binned_end_variances"]])
    steps = 1e-5 * np.concatenate([np.sqrt(noise.diagonal()), own["end_variances"]])
    sizes = {}
    for name, (value, *moved) in _figures(moments[:, None] + np.insert(np.diag(steps), 0, 0, axis=1), own).items():
        gradient = (moved - value) / steps
        floor = gradient[:3] @ noise @ gradient[:3]
        sizes[name] = value, np.sqrt(np.maximum(np.square(gradient @ parts).sum() - floor, floor))

    z_amplification = np.divide(*sizes.pop("covariance"))
    for name in sizes.keys() - RATIOS:
        sizes[name] = sizes[name][0], np.hypot(sizes[name][1], calibration.notable_error * sizes[name][0])
    is_known = {name: sizes[name][1] <= WIDEST_SE for name in ("h2_low", "h2_high", "rg")}
    is_known |= {name: is_known[name] and sizes[name][0] <= 1 for name in ("h2_low", "h2_high")}
    is_positive = {name: sizes[name][0] > CLEARLY_POSITIVE * sizes[name][1] for name in ("G", "h2_low", "h2_high")}
    is_known |= {"a": is_positive["G"], "rg": is_known["rg"] and is_positive["h2_low"] and is_positive["h2_high"]}
    return {name: both for name, both in sizes.items() if is_known.get(name, True)}, {
        "log_p_GxE": log_normal_tail(z_total),
        "log_p_rest": log_normal_tail(np.min(z_rest)),
        "log_p_amplification": float(log_chi2_tails(z_amplification**2, 1)),
    }


def _figures(moments: Floats, own: Mapping[str, Any]) -> dict[str, Floats]:
    """Compute the figures from each column of `moments`: S's three entries, and the variance at each end of e."""
    levels, ends, products = own["levels"], own["ends"], moments[[[0, 1], [1, 2]], :].transpose(2, 0, 1)
    deviations = np.ones((len(products), 1, len(levels)))
    # A disease shows its liability only in units of its deviation at each e, which G×E itself changes.
    for _ in range(LIABILITY_ROUNDS if own["is_binary"] else 1):
        inverse = np.linalg.inv((own["responses"] / deviations) @ np.vander(levels, 2, increasing=True))
        (main, between), (_, slopes) = (inverse @ products @ inverse.mT * len(own["squares"][0])).transpose(1, 2, 0)
        growth = np.nan_to_num(slopes)[:, None, None]
        deviations = (1 + np.abs(growth).clip(max=MOST_LIABILITY_GXE) * (levels**2 - 1)) ** (np.sign(growth) / 2)
    low, high = (main + 2 * between * end + slopes * end**2 for end in ends)
    variances = 1 + slopes * (ends[:, None] ** 2 - 1) if own["is_binary"] else moments[3:]
    a = (between / np.abs(main)).clip(-LARGEST_A, LARGEST_A)
    amplified = a * (2 * between - a * main)
    return {
        "G": main,
        "GxE": slopes,
        "amplification": amplified,
        "rest": slopes - amplified,
        "a": between / main,
        "covariance": between,
        "h2_low": low / variances[0],
        "h2_high": high / variances[1],
        "rg": (main + between * ends.sum() + slopes * ends.prod()) / np.sqrt(np.abs(low * high)),
    }


def _exposure(own: Mapping[str, Any], calibration: Calibration) -> tuple[Sizes, dict[str, Any]]:
    products, null = own["unadjusted_products"], own["unadjusted_null"] * calibration.shortfall
    each, divisor = np.eye(len(Fitted)), len(own["squares"][0]) * calibration.times_counted
    of_e, of_trait = (null[(place,) * 4] for place in (Fitted.EXPOSURE, Fitted.TRAIT))
    heritable = products[Fitted.EXPOSURE, Fitted.EXPOSURE]
    is_heritable, mixtures = bool(heritable > CLEARLY_POSITIVE * math.sqrt(of_e)), each[[Fitted.RESIDUAL_BY_E]]
    if is_heritable:  # the latent mixtures are tried too, since either rival could hide behind the other
        mixtures = np.vstack([mixtures, MIXTURES @ each[:2]])
        mixtures[:, Fitted.EXPOSURE] = -mixtures @ products[Fitted.EXPOSURE] / heritable
    total = products[Fitted.TRAIT, Fitted.TRAIT]
    spread = np.square(2 * own["binned_products"][3] - total * own["binned_shares"]).sum()
    sizes = {"G_without_exposure": (total / divisor, np.sqrt(max(spread - of_trait, of_trait)) / divisor)}
    tests = {"log_p_beyond_exposure": log_normal_tail(_z(products, null, mixtures).min())}
    return sizes, tests | {"exposure_heritability": heritable / divisor if is_heritable else None}
