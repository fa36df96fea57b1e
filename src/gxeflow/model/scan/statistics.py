"""From each variant's A, u and B to estimates and tests."""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any

import numpy as np

from gxeflow.model.arrays import Flags, Floats, Integers
from gxeflow.model.tails import log_chi2_tails, log_f_tails

# A column of which the model leaves less than this share cannot be told from rounding in the sums.
DEGENERATE = 1e-7
BY_TERM = ("beta", "se", "log_p", "cov_g_gxe")


class Withheld(IntEnum):
    """Why a variant has no interaction estimate. Later reasons give way to earlier ones."""

    NO = 0
    CONSTANT = 1
    MISSING = 2
    RARE = 3
    SMALL_CELL = 4
    COLLINEAR = 5


@dataclass(frozen=True)
class Moments:
    """For Z = [g, g∘e…] less its fit on X: A = Z′WZ, u = Z′r and B = Z′ diag(r²) Z, one for each variant.

    `sizes` is the diagonal that A would have without that fit.
    """

    a: Floats
    u: Floats
    b: Floats
    sizes: Floats


@dataclass
class ScanResults:
    """Arrays by variant. Those in `BY_TERM` have a column for each term of the exposure."""

    withheld: Integers
    frequency: Floats
    beta: Floats
    se: Floats
    log_p: Floats
    beta_g: Floats
    se_g: Floats
    cov_g_gxe: Floats
    log_p_all: Floats
    log_p_joint: Floats
    beta_marginal: Floats
    se_marginal: Floats
    log_p_marginal: Floats

    def as_table(self) -> Floats:
        """[variants, fields]"""
        return np.column_stack(list(vars(self).values()))

    @classmethod
    def of_table(cls, table: Floats) -> "ScanResults":
        names = [field.name for field in fields(cls)]
        n_terms = 1 + (table.shape[1] - len(names)) // len(BY_TERM)
        parts = np.split(table, np.cumsum([n_terms if name in BY_TERM else 1 for name in names[:-1]]), axis=1)
        values: list[Any] = [part if name in BY_TERM else part[:, 0] for name, part in zip(names, parts, strict=True)]
        return cls(values[0].astype(np.int64), *values[1:])


def invert(matrices: Floats, sizes: Floats | None = None) -> tuple[Floats, Flags]:
    """The inverses of many small positive matrices, and whether each has no pivot that is negligible beside `sizes`.

    Sweeping all at once is ten times as fast as a LAPACK call for each.
    """
    swept = np.moveaxis(matrices, 0, -1).copy()
    floors = DEGENERATE * (np.diagonal(matrices, axis1=1, axis2=2) if sizes is None else sizes)
    sound = np.ones(len(matrices), dtype=bool)
    for k in range(len(swept)):
        sound &= swept[k, k] > floors[:, k]
        pivot = np.where(sound, swept[k, k], np.inf)
        row = swept[k] / pivot
        swept -= swept[:, k, None] * row
        swept[k], swept[:, k], swept[k, k] = row, row, -1 / pivot
    return -np.moveaxis(swept, -1, 0), sound


def estimate(
    moments: Moments, withheld: Integers, frequency: Floats, *, robust: bool, squares: float | None, df: int
) -> ScanResults:
    """`squares` is r′r for a quantitative trait, else None, and `df` is n less the null model's columns."""
    a, u, b = moments.a, moments.u, moments.b
    width, (inverse, usable) = u.shape[1], invert(a, moments.sizes)
    has_margin = (withheld != Withheld.CONSTANT) & (a[:, 0, 0] > DEGENERATE * moments.sizes[:, 0])
    usable &= df > width
    if robust:
        usable &= invert(b)[1]
    withheld = np.where((withheld == Withheld.NO) & ~usable, Withheld.COLLINEAR, withheld)
    tested = withheld == Withheld.NO

    with np.errstate(all="ignore"):
        beta_marginal = np.where(has_margin, u[:, 0] / a[:, 0, 0], np.nan)
        beta = np.where(tested[:, None], np.einsum("vij,vj->vi", inverse, u), np.nan)
        exact = not robust and squares is not None
        if robust:
            variance = inverse @ b @ inverse
            marginal_variance = b[:, 0, 0] / a[:, 0, 0] ** 2
        elif squares is not None:
            noise = np.where(tested, np.maximum(squares - (u * beta).sum(1), 1e-16 * squares) / (df - width), 1)
            variance = inverse * noise[:, None, None]
            marginal_variance = (squares - u[:, 0] * beta_marginal) / (df - 1) / a[:, 0, 0]
        else:
            variance, marginal_variance = inverse, 1 / a[:, 0, 0]
        se = np.where(tested[:, None], np.sqrt(np.diagonal(variance, axis1=1, axis2=2)), np.nan)
        se_marginal = np.where(has_margin, np.sqrt(marginal_variance), np.nan)

    def log_p(wald: Floats, tested_terms: int, fitted_terms: int = width) -> Floats:
        if exact:
            return log_f_tails(wald / tested_terms, tested_terms, df - fitted_terms)
        return log_chi2_tails(wald, tested_terms)

    def wald(first: int) -> Floats:
        part = beta[:, first:]
        return np.einsum("vi,vij,vj->v", part, invert(variance[:, first:, first:], 0 * part)[0], part)

    return ScanResults(
        withheld=withheld.astype(np.int64),
        frequency=frequency,
        beta=beta[:, 1:],
        se=se[:, 1:],
        log_p=log_p((beta[:, 1:] / se[:, 1:]) ** 2, 1),
        beta_g=beta[:, 0],
        se_g=se[:, 0],
        cov_g_gxe=np.where(tested[:, None], variance[:, 0, 1:], np.nan),
        log_p_all=log_p(wald(1), width - 1),
        log_p_joint=log_p(wald(0), width),
        beta_marginal=beta_marginal,
        se_marginal=se_marginal,
        log_p_marginal=log_p((beta_marginal / se_marginal) ** 2, 1, 1),
    )
