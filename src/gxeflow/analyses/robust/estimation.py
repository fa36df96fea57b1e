"""From the sums over `robust`'s blocks to its estimates, their tests and their warnings.

The arrays' last axes are [scales, components] for a trait, and [components] for the probes.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import scipy

from gxeflow.analyses.regression import Estimate, Options, Totals
from gxeflow.analyses.statistics import log_normal_tail
from gxeflow.arrays import Floats
from gxeflow.linalg.groups import Groups

SCALES = ("raw", "rank")
COMPONENTS = ("G", "GxE")
MOST_LEVERAGE = 0.95

FEWEST_PROBES, MOST_PROBES = 16, 128  # of each kind
MOST_PROBE_VALUES = 8_000_000  # of each kind, to bound their memory
PROBED_VARIANTS = 32_768  # κ is a mean over the variants, and so many at random give it within a fraction of 1%
NOISE_SAMPLES = 8192  # the most for which a block stores the noise probes' r u
NULL_TRAITS_WITHOUT_PROBES = 20
NULL_LEVEL = 0.05
TOLERATED_FALSE_POSITIVES = 0.075  # with few independent variants, the score's tail is a little heavier than normal
# A warning needs evidence that chance would give this rarely, so that a study of many traits is not flooded.
WARNING_P = 0.005
NOTABLE_PROBE_ERROR = 0.05


def count_probes(n_samples: int, n_variants: int) -> int:
    """How many probes of each kind to make.

    64 give κ within 1% for 4,000 samples or variants, and more of both need fewer.
    """
    return max(FEWEST_PROBES, min(64 * 4000 // min(n_samples, n_variants), most_probes(n_samples)))


def most_probes(n_samples: int) -> int:
    return max(FEWEST_PROBES, min(MOST_PROBES, MOST_PROBE_VALUES // n_samples))


def count_null_traits(options: Options) -> int:
    if options["null_traits"] is not None:
        return options["null_traits"]
    return 0 if options["calibrate"] else NULL_TRAITS_WITHOUT_PROBES


@dataclass(frozen=True)
class Calibration:
    """What the probes say of one component. Without probes, the blocks count as independent.

    Attributes:
        times_counted: κ, the score Σ r u over Σ r² in probes that are all of this component.
        relative_error: The standard error of κ, as a share of it.
        shortfall: ω, the variance of the noise probes' score over the sum of the blocks' own variances.
        from_other: Its score over Σ r² in probes that are all of the other component.
        noise_z: Each noise probe's test statistic.
    """

    times_counted: float = 1
    relative_error: float = 0
    shortfall: float = 1
    from_other: float = 0
    noise_z: Floats | None = None

    @property
    def notable_error(self) -> float:
        """The relative error, where it is large enough to belong in an estimate's standard error."""
        return self.relative_error if self.relative_error >= NOTABLE_PROBE_ERROR else 0

    @classmethod
    def of(cls, sums: Mapping[str, Floats], component: int, n_samples: int) -> "Calibration":
        """One component's calibration, from the `sums` that `fit.py` gives for the probes, added up over the blocks."""
        if not sums:
            return cls()
        of_g, of_gxe, noise = sums["scores"][..., component]
        own = (of_g, of_gxe)[component]
        variances = sums["noise_variances"][:, component]
        if not (own.sum() > 0 and variances.min() > 0):
            return cls(times_counted=math.nan)
        counted, error = own.mean() / n_samples, own.std(ddof=1) / own.mean() / math.sqrt(len(own))
        # ω needs each sample's r u summed over the blocks and then squared, but only some samples' are stored.
        # They give the ratio of that to the sum of each block's own squares, which is known for all samples.
        in_all, in_stored = sums["noise_squares"][:, component]
        overlap = np.square(sums["noise_products"][:, component]).sum() / in_stored
        shortfall = 2 * overlap * in_all / variances.sum()
        return cls(
            counted,
            error,
            shortfall,
            (of_gxe, of_g)[component].mean() / n_samples,
            noise / np.sqrt(shortfall * variances),
        )


@dataclass(frozen=True)
class NullCheck:
    """The share of traits without G×E in which the test finds it: the trait's own null traits, or the noise probes.

    Where that is too high, the errors need a `widening` that brings it down to the test's level.
    """

    rejected: float = math.nan
    widening: float = 1
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, sums: Mapping[str, Floats], scale: int, calibration: Calibration) -> "NullCheck":
        if sums["simulated_scores"].shape[1]:
            scores, variances = sums["simulated_scores"][scale], sums["simulated_variances"][scale]
            with np.errstate(divide="ignore", invalid="ignore"):
                z = np.nan_to_num(scores / np.sqrt(calibration.shortfall * variances))
            expected, where = NULL_LEVEL, f"on the {SCALES[scale]} scale, "
        elif calibration.noise_z is not None and sums["is_checked"]:
            z, expected, where = calibration.noise_z, TOLERATED_FALSE_POSITIVES, ""
        else:
            return cls()
        count = int((z > (limit := scipy.special.ndtri(1 - NULL_LEVEL))).sum())
        if not count or scipy.special.bdtrc(count - 1, len(z), expected) >= WARNING_P:
            return cls(count / len(z))
        widening = float(np.quantile(z, 1 - NULL_LEVEL) / limit)
        done = (
            f"{where}{count} of {len(z)} simulated traits without G×E had p < {NULL_LEVEL}, so the tests and the "
            f"intervals of G×E take errors that are {widening:.2f} times as wide"
        )
        return cls(count / len(z), widening, (done,))


def condense(totals: Totals, statistics: Mapping[str, Floats]) -> Totals:
    """Replace each sample's r u in the totals by `spread`, the covariance of the two scores that those imply."""
    if "products" not in totals.sums:
        return totals
    sums = dict(totals.sums)
    products, sums["spread"] = sums.pop("products"), np.empty((*sums["score"].shape, len(COMPONENTS)))
    families = Groups(products.shape[-1], statistics.get("family_counts", np.empty((1, 0)))[0].astype(np.int64))
    for index, squares in enumerate(statistics["squares"]):
        shares = sums["score"][index] / statistics["total"][index, :, None]
        for scale, own_squares in enumerate(squares):  # one at a time stays in the cache
            own = products[index, scale] * (2 * statistics["unit"][index, scale])
            own -= shares[scale, :, None] * own_squares
            own = families.sums(own - own.mean(1, keepdims=True))
            sums["spread"][index, scale] = np.einsum("ai,bi->ab", own, own)
    return replace(totals, sums=sums)


def estimates(totals: Totals, statistics: Mapping[str, Floats]) -> list[list[Estimate]]:
    totals, results = condense(totals, statistics), list[list[Estimate]]()
    n_samples = statistics["squares"].shape[2]
    calibrations = [Calibration.of(totals.probe_sums, component, n_samples) for component in range(len(COMPONENTS))]
    warnings = (*_leverage_warnings(totals), *_probe_warnings(calibrations))
    # The inverse of the counts takes out what each component leaks into the other's score.
    (main, into_main), (product, into_product) = ((one.times_counted, one.from_other) for one in calibrations)
    mixes = np.array([[product, -into_main], [-into_product, main]]) / (main * product - into_main * into_product)
    for index, on_each_scale in enumerate(statistics["total"]):
        sums = {name: values[index] for name, values in totals.sums.items()}
        results.append(
            [
                _estimate(sums, float(total), scale, component, mixes[component], calibration, warnings)
                for scale, total in enumerate(on_each_scale)
                for component, calibration in enumerate(calibrations)
            ]
        )
    return results


def _estimate(
    sums: Mapping[str, Floats],
    total: float,
    scale: int,
    component: int,
    mix: Floats,
    calibration: Calibration,
    warnings: tuple[str, ...],
) -> Estimate:
    score, spread = float(mix @ sums["score"][scale]), float(mix @ sums["spread"][scale] @ mix)
    null = float(sums["null_variance"][scale, component]) * calibration.shortfall / calibration.times_counted**2
    check = NullCheck.of(sums, scale, calibration) if COMPONENTS[component] == "GxE" else NullCheck()
    se = math.hypot(check.widening * math.sqrt(max(spread - null, null)), calibration.notable_error * score) / total
    log_p = log_normal_tail(score / math.sqrt(null) / check.widening) if null > 0 else math.nan
    rejected, warnings = check.rejected, warnings + check.warnings
    counted = math.nan if calibration.noise_z is None else calibration.times_counted
    return Estimate(COMPONENTS[component], SCALES[scale], score / total, se, log_p, rejected, counted, warnings)


def _probe_warnings(calibrations: list[Calibration]) -> list[str]:
    if any(math.isnan(one.times_counted) for one in calibrations):
        return ["the blocks find no variance even in probes that are all genetic, so there is no estimate"]
    if not (error := max(one.notable_error for one in calibrations)):
        return []
    return [
        "so few samples inform these variants, as with a rare exposure, that `times_counted` is uncertain by "
        f"{error:.0%}; the intervals include that, and the p-values do not depend on it"
    ]


def _leverage_warnings(totals: Totals) -> list[str]:
    counts = [fit.left_out for fit in totals.fits["joint"] if fit.left_out]
    if not counts:
        return []
    return [
        f"{len(counts)} block(s) each leave out up to {max(counts):,} samples with a leverage of {MOST_LEVERAGE} or "
        "more, so the estimates rest on the others; extreme exposures do that, as do large blocks and rare variants"
    ]
