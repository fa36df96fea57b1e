"""`ols` against dense least squares."""

import cohorts
import dense
import numpy as np
import pytest
from cohorts import DEVICES
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from gxeflow.analyses import ols
from gxeflow.analyses.statistics import adjusted_r2, f_test

OPTIONS = st.fixed_dictionaries(
    {
        "intercept": st.booleans(),
        "interaction": st.sampled_from([True, True, False]),
        "environment": st.booleans(),
        "normalize": st.lists(st.sampled_from(["G", "GxE", "E"]), unique=True),
    }
)
DEFAULTS = {"intercept": True, "interaction": True, "environment": True, "normalize": []}


@pytest.mark.parametrize("device", DEVICES, ids=str)
@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    options=OPTIONS,
    kind=st.sampled_from(["normal", "skewed", "tied", "age", "binary"]),
    missing=st.sampled_from([0, 0.01, 0.2]),
    copies=st.sampled_from([0, 0, 3]),
    dosages=st.sampled_from([False, False, True]),
    n_covariates=st.sampled_from([0, 2]),
    arithmetic=st.sampled_from(cohorts.ARITHMETICS),
    cheap=st.booleans(),
)
def test_it_equals_dense_least_squares(
    device, seed, options, kind, missing, copies, dosages, n_covariates, arithmetic, cheap
):
    rng = np.random.default_rng(seed)
    n, m = int(rng.integers(400, 600)), int(rng.integers(20, 50))
    matrix = cohorts.genotypes(rng, n, m, missing=missing, copies=copies, dosages=dosages)
    if copies:
        matrix[:, 5] = 2
    e, covariates = cohorts.exposure(rng, n, kind), rng.normal(3, 2, (n, n_covariates))
    y = cohorts.traits(rng, matrix, e)
    stated = ols.design("joint", cohorts.context(e, covariates), options)
    fit = cohorts.fit(ols, stated, matrix, y, cohorts.small_tiles(device, arithmetic), cheap=cheap)

    design = dense.ols_design(matrix, e, covariates, **options)
    beta, fitted, rank = dense.regress(design, y)
    assert fit.rank == rank - options["intercept"]
    np.testing.assert_allclose(fit.r2, dense.ols_r2(design, y, options["intercept"]), rtol=0, atol=1e-9)
    ours = np.concatenate(list(fit.coefficients.values()))
    if rank == design.shape[1]:
        assert np.linalg.norm(ours - beta) <= 1e-8 * np.linalg.norm(beta)
    elif options["intercept"]:  # any solution must give the same fit, with the constant variant as stored
        design[:, len(stated.fixed_names) + 5] = 0 if "G" in options["normalize"] else matrix[:, 5]
        np.testing.assert_allclose(design @ ours, fitted, rtol=0, atol=1e-7)


def test_badly_scaled_covariates_change_nothing():
    rng = np.random.default_rng(3)
    matrix, e = cohorts.genotypes(rng, 500, 30), rng.integers(1935, 1970, 500).astype(float)
    year, component = rng.integers(1935, 1970, 500).astype(float), rng.normal(0, 1e-3, 500)
    y = cohorts.traits(rng, matrix, e) + 1e6
    raw, tame = np.column_stack([year, year**2, component]), stats.zscore(np.column_stack([year, component]))
    tame = np.column_stack([tame, tame[:, 0] ** 2])
    workspace = cohorts.small_tiles(DEVICES[0])
    fit = cohorts.fit(ols, ols.design("joint", cohorts.context(e, raw), DEFAULTS), matrix, y, workspace, cheap=True)
    design = dense.ols_design(matrix, stats.zscore(e), tame, **DEFAULTS)
    assert fit.rank == 64
    np.testing.assert_allclose(fit.r2, dense.ols_r2(design, y - 1e6, True), rtol=0, atol=1e-9)


def test_statistics_match_r():
    # summary(lm(mpg ~ wt + hp, mtcars))
    r2 = 0.826785451882791
    assert adjusted_r2(r2, 32, 2) == pytest.approx(0.814839620978156, rel=1e-12)
    statistic, log_p = f_test(r2, 32, 2, intercept=True)
    assert statistic == pytest.approx(69.2112133917777, rel=1e-11)
    assert np.exp(log_p) == pytest.approx(9.1090543852221e-12, rel=1e-10)
