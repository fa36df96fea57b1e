"""The analyses in dense NumPy and SciPy, sharing no code with the package."""

import numpy as np
from scipy import stats


def rn(x):
    return stats.norm.ppf(stats.rankdata(x, axis=0) / (len(x) + 1))


def imputed(matrix):
    return np.where(np.isnan(matrix), np.nanmean(matrix, 0), matrix)


def regress(design, y):
    """(coefficients, fitted values, rank) by SVD, on columns of equal length."""
    norms = np.linalg.norm(design, axis=0)
    norms[norms == 0] = 1
    beta, _, rank, _ = np.linalg.lstsq(design / norms, y, rcond=1e-8)
    beta = (beta.T / norms).T
    return beta, design @ beta, rank


def ols_design(matrix, e, covariates, *, intercept, interaction, environment, normalize):
    """The columns [1, E, covariates, G, G∘E], by their flags."""
    g = rn(imputed(matrix)) if "G" in normalize else imputed(matrix)
    e = rn(e) if "E" in normalize else e
    product = rn(g * e[:, None]) if "GxE" in normalize else g * e[:, None]
    fixed = [np.ones(len(e))] * intercept + [e] * environment + ([] if covariates is None else [covariates])
    return np.column_stack([*fixed, g * (np.ptp(g, axis=0) > 0), *[product] * interaction])


def ols_r2(design, y, intercept):
    residual = y - regress(design, y)[1]
    return 1 - (residual**2).sum(0) / ((y - y.mean(0) * intercept) ** 2).sum(0)


def monsterlm_designs(matrix, e, binary):
    """G and G×E for an exposure that is already prepared."""
    centred = np.nan_to_num(matrix - np.nanmean(matrix, 0))
    g = centred[:, centred.any(0)]
    g = g / g.std(0, ddof=1)
    product = g * e[:, None]
    return {"G": g, "GxE": stats.zscore(product, ddof=1) if binary else rn(product)}
