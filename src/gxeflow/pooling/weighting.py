"""Fixed-effect pooling by the inverse of each cohort's covariance (Manning and others, Genetic Epidemiology 2011).

A cohort's b = (main effect, interaction) has the covariance V and the precision W = V⁻¹. The pooled effects are
(Σ W)⁻¹ Σ W b, with the covariance (Σ W)⁻¹. Heterogeneity is Cochran's Q.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from gxeflow.analyses.scan.column import Column, Withheld
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.statistics import log_chi2_tails
from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.pooling.reading import moved, numbers


@dataclass(frozen=True)
class Effects:
    """Effects by row. Where main effects are not pooled, each is 0 with an error of 1, and bears on nothing."""

    beta_g: Floats
    se_g: Floats
    cov_g_gxe: Floats
    beta: Floats
    standard_error: Floats
    beta_marginal: Floats
    se_marginal: Floats
    effect_allele_frequency: Floats
    n: Floats

    @classmethod
    def of(cls, table: pa.Table, *, has_main_effect: bool) -> "Effects":
        found, zeros = cls(*(numbers(table, one.name) for one in fields(cls))), np.zeros(len(table))
        return found if has_main_effect else replace(found, beta_g=zeros, se_g=zeros + 1, cov_g_gxe=zeros)

    def moved(self, by: Floats) -> "Effects":
        """Give the main effects where the exposure is higher by so much."""
        beta_g, se_g, cov = moved(self.beta_g, self.se_g, self.beta, self.standard_error, self.cov_g_gxe, by)
        return replace(self, beta_g=beta_g, se_g=se_g, cov_g_gxe=cov)

    def controlled(self, interaction: Floats, marginal: Floats) -> "Effects":
        """Widen the errors by these factors. A main effect at its cohort's mean takes that of the marginal effect."""
        return replace(
            self,
            standard_error=self.standard_error * interaction,
            se_marginal=self.se_marginal * marginal,
            se_g=self.se_g * marginal,
            cov_g_gxe=self.cov_g_gxe * interaction * marginal,
        )

    @property
    def _columns(self) -> list[Floats]:
        return [getattr(self, one.name) for one in fields(self)]

    @property
    def are_usable(self) -> Flags:
        conditions = [*map(np.isfinite, self._columns), self.se_marginal > 0, self.standard_error > 0, self.n > 0]
        conditions.append(np.abs(self.effect_allele_frequency - 0.5) <= 0.5)
        return np.logical_and.reduce([*conditions, np.abs(self.cov_g_gxe) < self.se_g * self.standard_error])

    def take(self, rows: Integers, is_reversed: Flags | bool = False) -> "Effects":
        own, signs = Effects(*(column[rows] for column in self._columns)), 1 - 2.0 * is_reversed
        effects = {name: signs * getattr(own, name) for name in ("beta_g", "beta", "beta_marginal")}
        return replace(own, **effects, effect_allele_frequency=is_reversed + signs * own.effect_allele_frequency)

    @cached_property
    def weighted(self) -> Floats:
        """For each row, W's entries for the main effect, between the two and for the interaction, and then W b."""
        main, own, cov = self.se_g**2, self.standard_error**2, self.cov_g_gxe
        w = np.array([own, -cov, main]) / (main * own - cov**2)
        return np.array([*w, w[0] * self.beta_g + w[1] * self.beta, w[1] * self.beta_g + w[2] * self.beta])

    @property
    def joint_statistic(self) -> Floats:
        return self.weighted[3] * self.beta_g + self.weighted[4] * self.beta

    def pooled(self, starts: Integers) -> "Effects":
        """Pool each variant's rows, which begin at its entry in `starts`."""
        main, mixed, own, main_score, score = np.add.reduceat(self.weighted, starts, axis=1)
        se_g2, cov, se2 = np.array([own, -mixed, main]) / (main * own - mixed**2)
        beta_g, beta = se_g2 * main_score + cov * score, cov * main_score + se2 * score
        beta_marginal, precision = weighted_mean(self.beta_marginal, self.se_marginal**-2, starts)
        frequency, n = weighted_mean(self.effect_allele_frequency, self.n, starts)
        return Effects(beta_g, np.sqrt(se_g2), cov, beta, np.sqrt(se2), beta_marginal, precision**-0.5, frequency, n)

    def tested(self, *, has_main_effect: bool) -> ScanResults:
        log_p = log_chi2_tails((self.beta / self.standard_error) ** 2, 1)
        by_term = {"beta": self.beta, "se": self.standard_error, "log_p": log_p}
        found = {"frequency": self.effect_allele_frequency, "n": self.n, "log_p_all": log_p}
        found |= {"beta_marginal": self.beta_marginal, "se_marginal": self.se_marginal}
        found |= {"log_p_marginal": log_chi2_tails((self.beta_marginal / self.se_marginal) ** 2, 1)}
        if has_main_effect:
            by_term["cov_g_gxe"] = self.cov_g_gxe
            found |= {"beta_g": self.beta_g, "se_g": self.se_g, "log_p_joint": -self.joint_statistic / 2}
        found |= {name: values[:, None] for name, values in by_term.items()}
        return ScanResults.untested(len(log_p), Withheld.NO).with_arrays(**found)


def weighted_mean(values: Floats, weights: Floats, starts: Integers) -> tuple[Floats, Floats]:
    """Give each variant's mean, in which NaN counts for nothing, and the sum of its weights."""
    totals = np.add.reduceat(np.where(np.isnan(values), 0, weights), starts)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.nan_to_num(values) * weights, starts) / totals, totals


def pooled_column(column: Column, values: Floats, sizes: Floats, starts: Integers) -> Floats:
    """Pool a column that is no effect, by its own rule. `sizes` has each row's samples."""
    if column.pooling == "sum":
        return np.add.reduceat(values, starts)
    if column.pooling == "mean":
        return weighted_mean(values, sizes, starts)[0]
    statistics, counts = (np.add.reduceat(one, starts) for one in (-2 * np.nan_to_num(values), 1 * ~np.isnan(values)))
    return _log_tails(statistics, 2 * counts)


def pooled_effect(beta: Floats, se: Floats, starts: Integers) -> tuple[Floats, Floats]:
    """Pool an effect by the inverse of its variance, in the cohorts that give it."""
    mean, precision = weighted_mean(beta, np.nan_to_num(se**-2), starts)
    return mean, np.where(precision > 0, precision, np.nan) ** -0.5


def _log_tails(statistics: Floats, df: Integers) -> Floats:
    """Give the log p of χ² statistics, or NaN where there is no degree of freedom."""
    log_p = np.full(len(df), np.nan)
    for count in np.unique(df[df > 0]).tolist():
        log_p[df == count] = log_chi2_tails(statistics[df == count], count)
    return log_p


def log_heterogeneity(values: Floats, errors: Floats, starts: Integers) -> Floats:
    """Give the log p of Cochran's Q for each run of rows. It is NaN for one cohort."""
    sizes = np.diff(starts, append=len(values))
    by_row = ((values - np.repeat(weighted_mean(values, errors**-2, starts)[0], sizes)) / errors) ** 2
    return _log_tails(np.add.reduceat(by_row, starts), sizes - 1)


def heterogeneity(rows: Effects, pooled: Effects, starts: Integers, *, has_main_effect: bool) -> list[Floats]:
    """Give the log p of Q for the interaction, for both effects, and for the marginal one."""
    sizes = np.diff(starts, append=len(rows.n))
    main, own = rows.beta_g - np.repeat(pooled.beta_g, sizes), rows.beta - np.repeat(pooled.beta, sizes)
    together = rows.weighted[0] * main**2 + 2 * rows.weighted[1] * main * own + rows.weighted[2] * own**2
    return [
        log_heterogeneity(rows.beta, rows.standard_error, starts),
        _log_tails(np.add.reduceat(together, starts), 2 * has_main_effect * (sizes - 1)),
        log_heterogeneity(rows.beta_marginal, rows.se_marginal, starts),
    ]


def pooled_moments(sizes: Floats, means: Floats, sds: Floats, *, ddof: int) -> tuple[float, float]:
    """Give the mean and the standard deviation of all the cohorts' samples. `ddof` is also that of their own."""
    mean = sizes @ means / sizes.sum()
    return float(mean), float(np.sqrt(((sizes - ddof) @ sds**2 + sizes @ (means - mean) ** 2) / (sizes.sum() - ddof)))
