"""`monsterlm` against dense least squares, and against the reference statement of the whole estimator."""

import cohorts
import dense
import mpmath
import numpy as np
import pytest
from cohorts import DEVICES
from hypothesis import given, settings
from hypothesis import strategies as st
from shared_material import reference

from gxeflow.analyses import monsterlm

COHORTS = {
    "seed": st.integers(0, 2**32),
    "kind": st.sampled_from(["normal", "skewed", "tied", "binary"]),
    "missing": st.sampled_from([0, 0.01, 0.2]),
    "copies": st.sampled_from([0, 3]),
    "dosages": st.sampled_from([False, False, True]),
}


def cohort(seed, kind, missing, copies, dosages):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(300, 500))
    matrix = cohorts.genotypes(rng, n, 70, missing=missing, copies=copies, dosages=dosages)
    if copies:
        matrix[:, 10], matrix[:, 11], matrix[0, 11] = 1, 2, 1  # a constant and a singleton
    e = cohorts.exposure(rng, n, kind)
    return rng, matrix, e, cohorts.traits(rng, matrix, e)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@settings(max_examples=60)
@given(arithmetic=st.sampled_from(cohorts.ARITHMETICS), cheap=st.booleans(), **COHORTS)
def test_blocks_equal_dense_least_squares(device, arithmetic, cheap, **shape):
    _, matrix, e, y = cohort(**shape)
    context = cohorts.context(e)
    r = monsterlm.targets(y, context, {}).values
    binary = shape["kind"] == "binary"
    designs = dense.monsterlm_designs(matrix, (e - e.mean()) / e.std(ddof=1) if binary else dense.rn(e), binary)
    for name, design in designs.items():
        workspace = cohorts.small_tiles(device, arithmetic, spare=shape["seed"] % 2 * 10**9)
        fit = cohorts.fit(monsterlm, monsterlm.design(name, context, {}), matrix, r, workspace, cheap=cheap)
        beta, fitted, rank = dense.regress(design, r)
        assert (fit.columns, fit.rank) == (70, rank)
        np.testing.assert_allclose(fit.r2, fitted.var(0, ddof=1), rtol=0, atol=1e-9)
        if rank == 70:
            assert np.linalg.norm(fit.coefficients[name] - beta) <= 1e-8 * np.linalg.norm(beta)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@given(covariates=st.sampled_from([None, "continuous", "tied"]), **COHORTS)
def test_estimates_equal_the_reference(device, covariates, **shape):
    rng, matrix, e, y = cohort(**shape)
    if covariates == "tied":
        covariates, y = rng.integers(0, 3, (len(e), 2)).astype(float), y.round()
    elif covariates:
        covariates = rng.standard_normal((len(e), 3))
    context, blocks = cohorts.context(e, covariates), [matrix[:, :30], matrix[:, 30:]]
    targets = monsterlm.targets(y, context, {})
    totals = cohorts.totals(monsterlm, blocks, targets, context, cohorts.small_tiles(device))
    for trait, estimates in zip(y.T, monsterlm.estimates(totals, targets.statistics), strict=True):
        expected = reference("monsterlm").estimate(blocks, trait, e, covariates)
        for found in estimates:
            np.testing.assert_allclose((found.estimate, found.se), expected[found.component], rtol=0, atol=1e-9)


@pytest.mark.parametrize("n", [50, 400, 5000, 500_000])
@pytest.mark.parametrize("true_r2", [-0.6, -0.01, 0, 0.02, 0.75])
def test_variance_of_r2_at_any_sample_size(n, true_r2):
    p = n // 10
    with mpmath.workdps(40):
        rho, m = mpmath.mpf(true_r2), mpmath.mpf(n)
        mean = (m - p - 1) / (m - 1) * (1 - rho) * mpmath.hyp2f1(1, 1, (m + 1) / 2, rho)
        square = (m - p - 1) * (m - p + 1) / (m * m - 1) * (1 - rho) ** 2 * mpmath.hyp2f1(2, 2, (m + 3) / 2, rho)
        expected = float(square - mean**2)
    assert monsterlm.r2_variance(true_r2, n, p) == pytest.approx(expected, rel=1e-8)


def test_threads_do_not_change_the_answer(monkeypatch):
    _, matrix, e, y = cohort(0, "normal", 0.01, 3, False)
    designs = [monsterlm.design(name, cohorts.context(e), {}) for name in ("G", "GxE")]
    alone = [
        cohorts.fit(monsterlm, design, matrix, y, cohorts.small_tiles(DEVICES[0]), cheap=True).r2 for design in designs
    ]
    monkeypatch.setattr("gxeflow.linalg.parallel.SMALLEST_SHARED_WORK", 0)
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    shared = [
        cohorts.fit(monsterlm, design, matrix, y, cohorts.small_tiles(DEVICES[0]), cheap=True).r2 for design in designs
    ]
    np.testing.assert_array_equal(shared, alone)
