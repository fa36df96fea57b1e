"""`robust` against its dense statement, on every route through the arithmetic."""

from dataclasses import replace

import cohorts
import numpy as np
import pytest
import torch
from cohorts import DEVICES, columns_of
from dense import rn
from dense_robust import calibrated, probes_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, ndtri, ndtri_exp
from shared_material import reference

import gxeflow
from gxeflow.analyses import robust
from gxeflow.analyses.robust import fit as block_fit
from gxeflow.analyses.robust.estimation import Calibration
from gxeflow.analyses.robust.findings import findings
from gxeflow.analyses.statistics import Observation
from gxeflow.analyses.terms import build_matrix
from gxeflow.arrays import length
from gxeflow.linalg import nested, products
from gxeflow.linalg.gram import build_gram
from gxeflow.linalg.groups import Groups
from gxeflow.linalg.hardware import cpu_has_avx2
from gxeflow.linalg.steps import Steps
from gxeflow.linalg.workspace import HOST, Workspace

UNCALIBRATED = {"ridge": 0.5, "calibrate": False, "null_traits": 0}
TINY_RIDGE = 1e-5  # a block can still fit a sample almost exactly


def estimate(blocks, y, e, covariates=None, workspace=None, **options):
    """{(trait, scale, component): Estimate}"""
    context, options = cohorts.context(e, covariates), UNCALIBRATED | options
    targets = robust.targets(y, context, options)
    probes = probes_of(blocks, e, covariates)[0] if options["calibrate"] else None
    totals = cohorts.totals(robust, blocks, targets, context, workspace or Workspace.on_cpu(4096), probes, **options)
    found = robust.estimates(totals, targets.statistics)
    return {(index, one.scale, one.component): one for index, of in enumerate(found) for one in of}


def assert_matches_reference(found, blocks, y, e, covariates=None, weights=None, ridge=0.5, calibrate=False):
    known, probes = None, probes_of(blocks, e, covariates)[1] if calibrate else None
    for (index, scale, component), one in found.items():
        trait, observed = y[:, index].copy(), ~np.isnan(y[:, index])
        if scale == "rank":
            trait[observed] = rn(trait[observed])
        w = None if weights is None else weights[index]
        if calibrate:
            expected, known = calibrated(blocks, trait, e, covariates, probes, weights=w, ridge=ridge)
        else:
            expected = reference("robust").estimate(blocks, trait, e, covariates, w, None, ridge)
        share, se, null_se = expected[component]
        np.testing.assert_allclose(one.times_counted, known[component][0] if known else np.nan, rtol=1e-7)
        np.testing.assert_allclose([one.estimate, one.se], [share, se], rtol=0, atol=1e-6)
        np.testing.assert_allclose(-ndtri_exp(one.log_p), share / null_se, rtol=0, atol=1e-5)


def cohort(seed, kind="normal", *, n=500, m=70, **options):
    rng = np.random.default_rng(seed)
    matrix, e = cohorts.genotypes(rng, n, m, **options), cohorts.exposure(rng, n, kind)
    return rng, matrix, e, cohorts.traits(rng, matrix, e)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(["normal", "skewed", "tied", "age", "binary"]),
    missing=st.sampled_from([0, 0.02, 0.2]),
    singular=st.booleans(),
    dosages=st.sampled_from([False, False, True]),
    n_covariates=st.sampled_from([0, 3]),
    homes=st.sampled_from([(0,), (0, 1, None)]),
    ridge=st.sampled_from([0.5, 0.01, TINY_RIDGE]),
)
def test_estimates_equal_the_reference(device, seed, kind, missing, singular, dosages, n_covariates, homes, ridge):
    rng, matrix, e, y = cohort(seed, kind, n=900, m=60, missing=missing, copies=3 * singular, dosages=dosages)
    e = np.log1p(e) if kind == "skewed" else e
    if singular:
        matrix[:, 10], matrix[:, 11], matrix[0, 11] = 1, 2, 1  # a constant and a singleton
        matrix[:, 5] = matrix[:, 4]
    covariates = rng.standard_normal((len(e), n_covariates)) if n_covariates else None
    blocks = [matrix[:, :20], matrix[:, 20:]]
    found = estimate(blocks, y, e, covariates, cohorts.small_tiles(device, homes=homes), ridge=ridge)
    assert_matches_reference(found, blocks, y, e, covariates, ridge=ridge)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize(("kind", "ridge", "n"), [("normal", 0.5, 600), ("binary", 0.01, 600), ("age", 0.5, 90)])
def test_the_probes_calibrate_as_the_reference_does(device, kind, ridge, n):
    """In the last, a block has more columns than there are samples."""
    rng, matrix, e, y = cohort(13, kind, n=n, m=100)
    blocks, covariates = [matrix[:, ::2], matrix[:, 1::2]], rng.standard_normal((n, 2))
    found = estimate(blocks, y, e, covariates, cohorts.small_tiles(device), ridge=ridge, calibrate=True)
    assert_matches_reference(found, blocks, y, e, covariates, ridge=ridge, calibrate=True)


def test_the_probes_are_what_the_reference_would_draw():
    rng, matrix, e, _ = cohort(14, n=1500, m=120)
    blocks, dense = [matrix[:, ::2], matrix[:, 1::2]], reference("robust")
    ours, theirs = (
        dense.calibrate(blocks, e, None, probes, 0.5)
        for probes in (probes_of(blocks, e)[1], dense.make_probes(blocks, e, rng, 256))
    )
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()), rtol=0.03)


def test_blocks_that_repeat_each_other_count_twice_and_change_no_estimate():
    _, matrix, e, y = cohort(15, n=1500)
    once, twice = (estimate([matrix] * copies, y, e, ridge=0.5, calibrate=True) for copies in (1, 2))
    for key, one in once.items():
        assert twice[key].times_counted == pytest.approx(2 * one.times_counted, rel=0.03)
        np.testing.assert_allclose([twice[key].estimate, twice[key].se], [one.estimate, one.se], rtol=0.03)
        assert twice[key].log_p == pytest.approx(one.log_p, rel=0.03)


def test_the_probes_ignore_the_counted_allele_and_the_blocks():
    _, matrix, e, _ = cohort(16)
    np.testing.assert_allclose(probes_of([matrix], e)[0], probes_of(np.hsplit(2 - matrix, 2), e)[0], atol=1e-10)


def test_some_samples_give_the_noise_probes_overlap_for_all(monkeypatch):
    _, matrix, e, y = cohort(17, "skewed", n=3000, m=90)
    blocks, e = [matrix[:, start::3] for start in range(3)], np.sqrt(e)
    every = estimate(blocks, y, e, ridge=0.5, calibrate=True)
    monkeypatch.setattr(block_fit, "NOISE_SAMPLES", 1000)
    for key, some in estimate(blocks, y, e, ridge=0.5, calibrate=True).items():
        assert some.estimate == every[key].estimate and some.log_p == pytest.approx(every[key].log_p, rel=0.02)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_g_does_not_leak_into_gxe_even_in_a_large_block():
    rng = np.random.default_rng(19)
    matrix, e = rng.binomial(2, 0.3, (1000, 400)), rng.standard_normal(1000)
    y = matrix @ rng.standard_normal((400, 20)) / np.sqrt(0.42 * 400) + rng.standard_normal((1000, 20))
    for size in (400, None):
        found = gxeflow.robust(matrix, y, e, block_size=size, device="cpu").variance
        assert abs(found.query("component == 'GxE'").estimate.mean()) < 0.02


def test_an_outlying_exposure_is_named_as_the_cause():
    _, matrix, e, y = cohort(20, missing=0)
    with pytest.raises(gxeflow.InputError, match=r"1 of 500 samples hold \d+% of the exposure's variance.*outliers"):
        gxeflow.robust(matrix, y, np.r_[300, e[1:]], device="cpu")


def test_a_ridge_that_leaves_no_degree_of_freedom_has_no_f_test():
    _, matrix, e, y = cohort(21, missing=0)
    found = gxeflow.robust(matrix, y, e, ridge=1000, null_traits=0, device="cpu")
    assert found.blocks.f_p_value.isna().all() and found.variance.estimate.notna().all()
    assert found.variance.null_rejected.isna().all()


def test_genotypes_that_never_vary_give_no_estimate_and_say_so():
    _, matrix, e, y = cohort(18, m=5)
    for one in estimate([np.ones_like(matrix)], y, e, ridge=0.5, calibrate=True).values():
        assert np.isnan([one.estimate, one.se, one.log_p]).all() and "no estimate" in one.warnings[0]


def test_a_very_skewed_exposure_keeps_its_whole_spline():
    _, matrix, e, y = cohort(1, "skewed", n=3000, m=10)
    assert robust.nuisance_basis(cohorts.context(e)).shape[1] == 8
    assert_matches_reference(estimate([matrix], y, e), [matrix], y, e)


def test_a_nearly_redundant_variant_counts_toward_g():
    rng, matrix, e, y = cohort(2, missing=0, dosages=True)
    matrix[:, 40] = matrix[:, 3] + 1e-4 * rng.standard_normal(len(e))
    assert_matches_reference(estimate([matrix], y, e, ridge=TINY_RIDGE), [matrix], y, e, ridge=TINY_RIDGE)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("kind", ["normal", "binary"])
@pytest.mark.parametrize("ridge", [0.01, 0.5])
def test_weights_equal_the_reference(device, kind, ridge):
    rng, matrix, e, y = cohort(3, kind, n=800, m=40)
    covariates = rng.standard_normal((len(e), 2))
    y[rng.random(y.shape) > expit(1 + 0.5 * e + 0.5 * covariates[:, 0])[:, None]] = np.nan
    x = np.column_stack([np.ones(len(e)), covariates, e] + [e**2] * (kind != "binary"))
    weights = []
    for observed in ~np.isnan(y.T):
        fit = minimize(
            lambda slopes, seen: (
                np.logaddexp(0, x @ slopes).sum() - seen @ x @ slopes,
                x.T @ (expit(x @ slopes) - seen),
            ),
            np.zeros(x.shape[1]),
            (observed,),
            method="Newton-CG",
            jac=True,
            tol=1e-14,
        )
        weights.append(observed / expit(x @ fit.x))
    found = estimate([matrix], y, e, covariates, cohorts.small_tiles(device), ridge=ridge)
    assert_matches_reference(found, [matrix], y, e, covariates, weights, ridge)


def test_a_trait_of_one_sex_cannot_be_weighted():
    rng = np.random.default_rng(4)
    sex = rng.integers(2, size=1000)
    observation = Observation(cohorts.context(rng.standard_normal(1000), sex[:, None].astype(float)))
    assert observation.can_weight(rng.random(1000) < 0.4 + 0.4 * sex)
    assert not observation.can_weight((sex == 1) & (rng.random(1000) < 0.9))


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("arithmetic", cohorts.ARITHMETICS)
@pytest.mark.parametrize("kind", ["normal", "binary"])
@pytest.mark.parametrize("options", [{"ridge": 0.05}, {"calibrate": True}], ids=["small ridge", "default"])
def test_low_precision_moves_the_estimate_by_under_a_hundredth_of_its_error(
    monkeypatch, device, arithmetic, kind, options
):
    cohorts.take_few_probes(monkeypatch)
    _, matrix, e, y = cohort(5, kind, n=2000, m=120, copies=2)
    exact = estimate([matrix], y, e, **options)
    cohorts.take_low_precision(monkeypatch)
    for key, rough in estimate([matrix], y, e, workspace=cohorts.small_tiles(device, arithmetic), **options).items():
        assert abs(rough.estimate - exact[key].estimate) < 0.01 * exact[key].se
        assert rough.se == pytest.approx(exact[key].se, rel=1e-3)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("ridge", [0.05, 0.5])
def test_a_design_that_is_held_in_half_precision_gives_the_same_estimates(monkeypatch, device, ridge):
    cohorts.take_few_probes(monkeypatch)
    _, matrix, e, y = cohort(5, n=9001, m=120, copies=2)
    exact, held = estimate([matrix], y, e, ridge=ridge, calibrate=True), []
    cohorts.take_low_precision(monkeypatch)
    monkeypatch.setattr(nested.Inverse, "of", lambda factor, of=nested.Inverse.of: held.append(1) or of(factor))
    monkeypatch.setitem(products.FLOAT_SAMPLES, device.type, 4096)
    workspace = cohorts.small_tiles(device, "float16", spare=10**9)
    for key, rough in estimate([matrix], y, e, workspace=workspace, ridge=ridge, calibrate=True).items():
        assert held and abs(rough.estimate - exact[key].estimate) < 0.01 * exact[key].se
        assert rough.se == pytest.approx(exact[key].se, rel=1e-3)


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_a_large_study_takes_even_a_small_block_in_low_precision(monkeypatch, device):
    cohorts.take_few_probes(monkeypatch)
    _, matrix, e, y = cohort(5, n=20_000, m=170, copies=2)
    workspace = cohorts.small_tiles(device)
    found = estimate([matrix], y, e, workspace=workspace)
    monkeypatch.setitem(vars(robust.ANALYSIS), "exact_work", np.inf)
    for key, exact in estimate([matrix], y, e, workspace=workspace).items():
        assert 1e-9 < abs(found[key].estimate - exact.estimate) / exact.se < 0.01
        assert found[key].se == pytest.approx(exact.se, rel=1e-3)


@pytest.mark.skipif(not cpu_has_avx2(), reason="needs AVX2")
@pytest.mark.parametrize("kind", ["normal", "skewed", "age"])
def test_an_a_in_steps_moves_no_estimate_with_mixed_ancestry_and_rare_variants(monkeypatch, kind):
    rng, n, m = np.random.default_rng(1), 12_001, 90
    groups = rng.integers(3, size=n)
    matrix = rng.binomial(2, np.maximum(rng.beta(0.6, 3, (3, m)) * rng.choice([0.02, 1], m), 5e-4)[groups]).astype(
        float
    )
    e = cohorts.exposure(rng, n, kind)
    e += (groups == 1) * e.std().round()
    y, covariates = cohorts.traits(rng, matrix, e), np.eye(3)[groups, 1:]
    y[:, 1] = rng.standard_normal(n) * np.sqrt(1 + np.abs(e) / e.std())
    exact, taken, add = estimate([matrix], y, e, covariates), [], Steps.add_gram
    cohorts.take_low_precision(monkeypatch)
    monkeypatch.setattr(Steps, "add_gram", lambda steps, total: taken.append(steps) or add(steps, total))
    workspace = replace(Workspace.on_cpu(4096), forced_arithmetic="avx2")
    for key, rough in estimate([matrix], y, e, covariates, workspace).items():
        assert abs(rough.estimate - exact[key].estimate) < 0.01 * exact[key].se
        assert rough.se == pytest.approx(exact[key].se, rel=1e-3)
    assert 0 < sum(map(length, taken[0].others)) < n / 2


def test_a_step_never_takes_in_a_lone_sample_of_another_exposure():
    e = np.repeat([0.0, 1, 2, 3], [1023, 1025, 1024, 1024])
    stated, matrix = (
        robust.design("joint", cohorts.context(e), {}),
        cohorts.genotypes(np.random.default_rng(0), 4096, 3),
    )
    steps = Steps.of(build_matrix(stated, columns_of(matrix, HOST), Workspace.on_cpu(20)).x)
    assert steps.others == [slice(512, 1024)]


@pytest.mark.parametrize(("ridge", "dtype"), [(0.5, torch.float16), (TINY_RIDGE, torch.float64)])
def test_half_precision_is_left_where_it_blurs_the_leverages(ridge, dtype):
    rng, matrix, e, _ = cohort(6, missing=0, dosages=True)
    matrix[:, 35:] = matrix[:, :35] + 2e-3 * rng.standard_normal((len(e), 35))
    stated = robust.design("joint", cohorts.context(e), {})
    design = build_matrix(stated, columns_of(matrix[stated.order], HOST), cohorts.small_tiles(HOST, "float16")).x
    alone = Groups(len(e), stated.family_counts)
    penalties = torch.tensor([0] * 8 + [ridge] * 140, dtype=torch.float64)
    found, exact = (nested.nest(design, build_gram(design), alone, penalties, exact_work=work) for work in (0, np.inf))
    assert found.dtype == dtype
    np.testing.assert_allclose(found.leverages, exact.leverages, rtol=5e-3)


def test_samples_with_high_leverage_are_left_out_and_reported():
    _, matrix, e, y = cohort(7)
    matrix[:, :3] = np.eye(len(e), 3)
    found = estimate([matrix], y, e, ridge=TINY_RIDGE)
    assert_matches_reference(found, [matrix], y, e, ridge=TINY_RIDGE)
    assert "up to 3 samples with a leverage" in found[0, "raw", "GxE"].warnings[0]


def test_a_block_that_fits_the_exposed_exactly_is_refused():
    _, matrix, e, y = cohort(8)
    context = cohorts.context((np.arange(len(e)) < 40).astype(float))
    targets, options = robust.targets(y, context, {}), UNCALIBRATED | {"ridge": TINY_RIDGE}
    (fit,) = cohorts.totals(robust, [matrix], targets, context, Workspace.on_cpu(200), **options).fits["joint"]
    assert "fits 40 of 500 samples" in fit.refusal and "block_size: 20" in fit.refusal


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_simulated_traits_are_tested_as_real_ones_would_be(device):
    _, matrix, e, y = cohort(10, n=600, m=30)
    context, count = cohorts.context(e), 5
    targets = robust.targets(y[:, :1], context, {})
    options = UNCALIBRATED | {"null_traits": count}
    sums = cohorts.totals(robust, [matrix], targets, context, cohorts.small_tiles(device), **options).sums
    signs = np.empty((len(e), count))
    signs[np.argsort(e)] = 2 * np.random.default_rng(1).integers(2, size=(count, len(e)), dtype=np.int8).T - 1
    share, _, null_se = reference("robust").estimate([matrix], targets.values[:, :1] * signs, e, ridge=0.5)["GxE"]
    z = sums["simulated_scores"][0, 0] / np.sqrt(sums["simulated_variances"][0, 0])
    np.testing.assert_allclose(z, share / null_se, rtol=0, atol=1e-6)


def test_the_check_passes_uneven_noise_and_ignores_real_interaction():
    rng, matrix, e, y = cohort(11, n=2000, m=60)
    y[:, 1] = rng.standard_normal(len(e)) * np.sqrt(1 + e**2)
    found = estimate([matrix], y, e, null_traits=2000, calibrate=True)
    assert found[0, "raw", "GxE"].log_p < -20 and np.isnan(found[0, "raw", "G"].null_rejected)
    assert all(0.025 < one.null_rejected < 0.085 for key, one in found.items() if key[2] == "GxE")


def test_results_do_not_depend_on_units_or_companions():
    _, matrix, e, y = cohort(12)
    together = estimate([matrix], y, e, null_traits=30)
    for key, alone in estimate([matrix], 1e25 * y[:, :1], 25 + 1e3 * e, null_traits=30).items():
        np.testing.assert_allclose(
            *([one.estimate, one.se, one.null_rejected] for one in (alone, together[key])), atol=1e-8
        )


def test_doubts_from_the_probes_go_into_the_errors():
    _, matrix, e, y = cohort(13)
    context, options = cohorts.context(e), UNCALIBRATED | {"calibrate": True, "null_traits": None}
    targets = robust.targets(y, context, options)
    probes = probes_of([matrix], e, None)[0]
    totals = cohorts.totals(robust, [matrix], targets, context, Workspace.on_cpu(4096), probes, **options)

    def gxe(change):
        sums = totals.probe_sums | {"scores": change(totals.probe_sums["scores"].copy())}
        changed = replace(totals, probe_sums=sums)
        return robust.estimates(changed, targets.statistics)[0][1], findings(changed, targets.statistics)[0]

    def noisy(scores):
        scores[2] *= 4
        return scores

    def uncertain(scores):
        scores[:2] += 1.5 * scores[:2].mean(1, keepdims=True) * np.resize([1, -1], scores.shape[1])[:, None]
        return scores

    (plain, plain_row), (widened, widened_row), (unsure, unsure_row) = map(gxe, (np.copy, noisy, uncertain))
    factor = np.quantile(4 * Calibration.of(totals.probe_sums, 1, len(e)).noise_z, 0.95) / ndtri(0.95)
    assert factor > 2 and f"{factor:.2f} times as wide" in widened.warnings[-1] and widened.estimate == plain.estimate
    pairs = (plain.log_p, widened.log_p), (plain_row["log_p_GxE"], widened_row["log_p_GxE"])
    np.testing.assert_allclose([widened.se / plain.se, *(ndtri_exp(a) / ndtri_exp(b) for a, b in pairs)], factor)
    assert unsure.log_p == pytest.approx(plain.log_p) and "the intervals include that" in unsure.warnings[-1]
    least = 1.5 / np.sqrt(len(probes) // 3)
    assert unsure.se > np.hypot(plain.se, least * plain.estimate) * 0.99 > plain.se
    assert unsure_row["G_se"] > plain_row["G_se"] and unsure_row["log_p_rest"] == pytest.approx(plain_row["log_p_rest"])
