"""The scan's arithmetic against dense regressions and the reference, and each hard case."""

import cohorts
import dense
import numpy as np
import pytest
import torch
from cohorts import DEVICES, columns_of
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from shared_material import reference

from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.families import family_of
from gxeflow.analyses.scan.families.saddlepoint import Outcomes, log_tail_by_search
from gxeflow.analyses.scan.family import TraitModel, fit_null
from gxeflow.analyses.scan.follow_up import clump
from gxeflow.analyses.scan.null_model import null_design
from gxeflow.analyses.scan.scanner import Scanner
from gxeflow.analyses.scan.spread import Distribution
from gxeflow.cohort.variables import Context

on_each_device = pytest.mark.parametrize("device", DEVICES, ids=str)


def scan(matrix, traits, e, covariates=None, *, device=DEVICES[0], arithmetic=None, levels=(), crossed=True, **options):
    """One result for each trait, which uses the samples where it is not NaN."""
    first = {"exposure_by_covariates": crossed, "exposure_curve": False, "refit": False}
    models, options = [], cohorts.settings("scan", **first | options)
    for y in traits:
        used = ~np.isnan(y)
        adjusted = cohorts.context(e[used], None if covariates is None else covariates[used]).covariates
        design = null_design(Context("e", e[used], adjusted, levels), options)
        family = family_of(y[used], options)
        models.append(TraitModel.of(used, family, design, fit_null(family, design, y[used]), y[used].copy))
    scanner = Scanner(models, options, {"maf": 0, "missing": 1}, cohorts.small_tiles(device, arithmetic))
    return scanner(columns_of(matrix, device), np.nanmean(matrix, 0))


def as_table(results):
    return np.column_stack(list(vars(results).values()))


def cohort(seed, kind="normal", n=700, m=40, **options):
    rng = np.random.default_rng(seed)
    matrix, e = cohorts.genotypes(rng, n, m, **options), cohorts.exposure(rng, n, kind)
    return rng, matrix, e, cohorts.traits(rng, matrix, e, 1)[:, 0], rng.standard_normal((n, 3))


@on_each_device
@given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(["normal", "skewed", "age", "binary"]),
    dosages=st.booleans(),
    crossed=st.booleans(),
    arithmetic=st.sampled_from([name for name in cohorts.ARITHMETICS if name != "bfloat16"]),
    curved=st.booleans(),
)
def test_it_equals_the_reference(device, seed, kind, dosages, crossed, arithmetic, curved):
    curved &= kind != "skewed"  # the reference's spline is too collinear there
    rng, matrix, e, y, covariates = cohort(seed, kind, dosages=dosages)
    traits = [
        y,
        np.where(rng.random(700) < 0.3, np.nan, y**2),
        (rng.random(700) < expit(covariates[:, 0])).astype(float),
    ]
    found = scan(
        matrix,
        traits,
        e,
        covariates,
        device=device,
        arithmetic=arithmetic,
        crossed=crossed,
        min_cell_count=1,
        exposure_curve=curved,
    )
    for trait, results in zip(traits, found, strict=True):
        used = ~np.isnan(trait)
        rows = list(reference("scan").scan(matrix[used], trait[used], e[used], covariates[used], crossed, curved))
        ours = {"beta": results.beta, "standard_error": results.se, "p_value": np.exp(results.log_p)}
        ours |= {"p_joint": np.exp(results.log_p_joint), "p_marginal": np.exp(results.log_p_marginal)}
        for name in rows[0]:
            expected = np.array([row[name] for row in rows])
            actual = np.ravel(ours[name] if name in ours else getattr(results, name))
            np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7 * np.median(np.abs(expected)))
        np.testing.assert_allclose(results.frequency, np.nanmean(matrix[used], 0) / 2, rtol=1e-12)


def test_model_errors_are_those_of_least_squares():
    _, matrix, e, y, covariates = cohort(1, m=5)
    (results,) = scan(matrix, [y], e, covariates, crossed=False, errors="model")
    null = np.column_stack([np.ones(700), e, covariates])
    for j, g in enumerate(dense.imputed(matrix).T):
        designs = [null, np.column_stack([null, g]), np.column_stack([null, g, g * (e - e.mean())])]
        bare, marginal, full = (((y - dense.regress(design, y)[1]) ** 2).sum() for design in designs)
        se = np.sqrt(np.linalg.inv(designs[2].T @ designs[2])[-1, -1] * full / 693)
        assert (results.beta[j, 0], results.se[j, 0]) == pytest.approx(
            (dense.regress(designs[2], y)[0][-1], se), rel=1e-8
        )
        assert results.log_p[j, 0] == pytest.approx(stats.f.logsf((marginal - full) / full * 693, 1, 693), rel=1e-7)
        assert results.log_p_joint[j] == pytest.approx(stats.f.logsf((bare - full) / 2 / full * 693, 2, 693), rel=1e-7)
        assert results.log_p_marginal[j] == pytest.approx(
            stats.f.logsf((bare - marginal) / marginal * 694, 1, 694), rel=1e-7
        )


def test_a_trait_does_not_depend_on_its_companions():
    rng, matrix, e, y, covariates = cohort(2, n=3000)
    sparse = np.where(rng.random(3000) < 0.9, np.nan, y[::-1])
    together = scan(matrix, [y, sparse], e, covariates)
    for trait, results in zip([y, sparse], together, strict=True):
        used = ~np.isnan(trait)
        (alone,) = scan(matrix[used], [trait[used]], e[used], covariates[used])
        np.testing.assert_allclose(as_table(results), as_table(alone), rtol=1e-7, atol=1e-10)
    assert not np.allclose(together[0].frequency, together[1].frequency)


def test_shifting_the_exposure_or_swapping_alleles_changes_no_p_value():
    _, matrix, e, y, covariates = cohort(3)
    (plain,), (shifted,), (swapped,) = (
        scan(*data, covariates) for data in [(matrix, [y], e), (matrix, [y], e + 25), (2 - matrix, [y], e)]
    )
    np.testing.assert_allclose(as_table(shifted), as_table(plain), rtol=1e-6, atol=1e-10)
    np.testing.assert_allclose([swapped.beta, swapped.log_p], [-plain.beta, plain.log_p], rtol=1e-6, atol=1e-10)
    np.testing.assert_allclose(swapped.log_p_joint, plain.log_p_joint, rtol=1e-6)


def test_three_levels_give_one_test_whichever_is_the_reference():
    rng, matrix, _, y, covariates = cohort(4)
    e = rng.integers(0, 3, 700).astype(float)
    (first,), (second,) = (
        scan(matrix, [y], coded, covariates, levels=("a", "b", "c"), errors="model") for coded in (e, (e + 1) % 3)
    )
    np.testing.assert_allclose([first.log_p_all, first.log_p_joint], [second.log_p_all, second.log_p_joint], rtol=1e-6)
    np.testing.assert_allclose(first.beta[:, 1], -second.beta[:, 0], atol=1e-9)
    g, levels = dense.imputed(matrix)[:, :1], (e[:, None] == [1, 2]).astype(float)
    null = np.column_stack([np.ones(700), levels, covariates, *(covariates * level[:, None] for level in levels.T), g])
    without, full = (((y - dense.regress(design, y)[1]) ** 2).sum() for design in (null, np.hstack([null, g * levels])))
    assert first.log_p_all[0] == pytest.approx(stats.f.logsf((without - full) / 2 / full * 685, 2, 685), rel=1e-7)


def test_variants_that_cannot_be_tested_are_withheld_with_their_marginal_test():
    _, matrix, e, y, _ = cohort(5, "binary", m=6, missing=0)
    matrix[e == 1, 0], matrix[:, 1], matrix[:, 2], matrix[0, 2] = 1, 2, 0, 1
    matrix[e == 1, 3], matrix[np.flatnonzero(e)[:2], 3], matrix[:, 4] = 0, 1, matrix[:, 5]
    y[np.flatnonzero(e)[:2]] = 50  # two exposed carriers with extreme traits
    (results,) = scan(matrix, [y], e)
    assert results.withheld.tolist() == [Withheld.COLLINEAR, Withheld.CONSTANT, *[Withheld.SMALL_CELL] * 2, 0, 0]
    assert np.isnan(results.beta[:4]).all() and np.isfinite(results.log_p_marginal).tolist() == [1, 0, 1, 1, 1, 1]
    assert results.beta[4] == results.beta[5]


def test_a_mostly_zero_exposure_has_cells_too():
    rng, matrix, _, y, _ = cohort(12, m=2, missing=0)
    e = np.where(np.arange(700) < 20, rng.lognormal(size=700), 0)
    matrix[:20] = np.column_stack([np.arange(20) < 2, np.arange(20) % 3])
    assert scan(matrix, [y], e)[0].withheld.tolist() == [Withheld.SMALL_CELL, Withheld.NO]


def test_twenty_exposed_of_five_thousand_give_no_false_lead():
    rng = np.random.default_rng(6)
    matrix, e = rng.binomial(2, rng.uniform(0.05, 0.5, 4000), (5000, 4000)).astype(float), np.arange(5000) < 20
    (results,) = scan(matrix, [rng.standard_normal(5000) * (1 + 2 * e)], e.astype(float))
    p = np.exp(results.log_p[results.withheld == 0])
    assert len(p) > 1000 and p.min() > 1e-4 and (p < 0.01).mean() < 0.013


@pytest.mark.parametrize("errors", ["robust", "model"])
def test_huge_effects_keep_finite_ordered_p_values(errors):
    rng = np.random.default_rng(7)
    matrix, e = rng.binomial(2, 0.5, (60_000, 3)).astype(float), rng.choice([-1.0, 1.0], 60_000)
    y = ((matrix - 1) * e[:, None]) @ [0.055, 0.25, 0.38] + rng.standard_normal(60_000)
    (results,) = scan(matrix, [y], e, errors=errors)
    assert abs(results.beta / results.se).max() > 55
    for log_p in (results.log_p[:, 0], results.log_p_joint):
        assert np.isfinite(log_p).all() and (np.diff(log_p) < 0).all()


def test_a_separating_covariate_is_diagnosed():
    (_, _, e, _, covariates), options = cohort(8), cohorts.settings("scan")
    y, design = (covariates[:, 1] > 0).astype(float), null_design(cohorts.context(e, covariates), options)
    assert "50 iterations: 'c1' separates cases from controls" in fit_null(family_of(y, options), design, y).failure


def test_a_level_without_cases_drops_out_of_the_scan():
    rng, matrix, e, _, covariates = cohort(9, missing=0)
    y, small = (rng.random(700) < 0.4).astype(float), np.arange(700) < 6
    y[small] = 0
    (results,) = scan(matrix, [y], e, np.column_stack([covariates, small]), crossed=False)
    (without,) = scan(matrix[~small], [y[~small]], e[~small], covariates[~small], crossed=False)
    np.testing.assert_allclose(results.log_p, without.log_p, rtol=1e-5, atol=1e-7)


def test_the_saddlepoint_matches_an_exact_tail():
    rng = np.random.default_rng(10)
    loadings, chances = rng.integers(-3, 40, 300) * (rng.random(300) < 0.2), rng.uniform(0.005, 0.02, 300)
    exact = np.zeros(4000)
    exact[500] = 1
    for z, chance in zip(loadings, chances, strict=True):
        exact = (1 - chance) * exact + chance * np.roll(exact, z)
    sd, mean = np.sqrt(loadings**2 @ (chances * (1 - chances))), loadings @ chances
    cuts = np.array([100, 160, 250])
    scaled = torch.from_numpy(np.tile(loadings / sd, (3, 1)))
    found = log_tail_by_search(scaled, Outcomes(torch.from_numpy(chances)), (cuts - 0.5 - mean) / sd, np.ones(3, bool))
    np.testing.assert_allclose(2 * np.exp(found), [exact[500 + cut :].sum() for cut in cuts], rtol=0.1)


@on_each_device
@pytest.mark.parametrize("refit", [False, True])
def test_rare_cases_stay_calibrated(device, refit):
    rng = np.random.default_rng(11)
    matrix, e = rng.binomial(2, 0.03, (3000, 300)).astype(float), (rng.random(3000) < 0.3).astype(float)
    found = scan(matrix, (rng.random((20, 3000)) < 0.01).astype(float), e, device=device, refit=refit)
    # The joint test is corrected along one direction only, which errs on the safe side when carriers are so few.
    for name, fewest in {"log_p": 0.02, "log_p_marginal": 0.02, "log_p_joint": 0.01}.items():
        p = np.exp([getattr(results, name) for results in found])
        assert fewest < (p < 0.05).mean() < 0.06 and (p < 1e-3).sum() <= 12
    results, one_step = found[0], found[0].refitted == 0
    implied = 2 * stats.norm.sf(abs(results.beta / results.se))
    np.testing.assert_allclose(implied[one_step], np.exp(results.log_p[one_step]), rtol=1e-9)


def test_clumps_and_inflation():
    log_p, position = -np.array([30.0, 50, 20, 40, 25]), np.array([100, 500, 1300, 500, np.nan])
    assert list(clump(log_p, np.array(["1", "1", "1", "2", ""]), position, 500)) == [(1, 2), (3, 1), (4, 1), (2, 1)]
    squares = 1.3 * stats.chi2.ppf(np.arange(1, 100) / 100, 1)
    spread = Distribution()
    spread.add(np.append(stats.chi2.logsf(squares, 1), np.nan))
    assert (spread.count, spread.inflation()) == (99, pytest.approx(1.3))


def test_a_curved_effect_of_the_exposure_is_no_interaction():
    rng = np.random.default_rng(13)
    matrix = rng.binomial(2, 0.3, (10_000, 1)).astype(float)
    e = rng.standard_normal(10_000) + 0.3 * matrix[:, 0]
    y = 0.3 * e**2 + rng.standard_normal(10_000)
    straight, curved = (scan(matrix, [y], e, exposure_curve=curve)[0].log_p[0, 0] for curve in (False, None))
    assert straight < np.log(1e-6) and curved > np.log(0.01)


def test_a_curve_that_the_cases_cannot_fit_gives_way_to_a_simpler_one():
    rng, matrix, e, *_ = cohort(14, n=2000, m=5)
    y = (rng.random(2000) < 0.1 * (e > -0.2)).astype(float)
    y[np.argsort(e)[850]] = 1
    options = cohorts.settings("scan")
    fit = fit_null(family_of(y, options), null_design(cohorts.context(e), options), y)
    assert fit.n_dropped > 0 and f"loses {fit.n_dropped} terms" in fit.notes[-1]
    assert np.isfinite(scan(matrix, [y], e, exposure_curve=True, refit=True)[0].log_p).all()


def test_the_rank_scale_is_a_scan_of_the_ranks():
    _, matrix, e, y, covariates = cohort(15)
    (ranked,), (expected,) = (
        scan(matrix, [np.exp(y)], e, covariates, scale="rank"),
        scan(matrix, [dense.rn(y)], e, covariates),
    )
    np.testing.assert_allclose(as_table(ranked), as_table(expected), rtol=1e-8, atol=1e-12)


def test_an_exposure_group_without_cases_withholds_every_interaction():
    rng, matrix, *_ = cohort(16, n=2000, m=8)
    e = (np.arange(2000) < 60).astype(float)
    (results,) = scan(matrix, [(rng.random(2000) < 0.3) * (1 - e)], e, refit=True, lead_p=0.1)
    assert set(results.withheld) == {Withheld.ONE_CLASS} and np.isnan(results.beta).all()
    assert results.refitted.all() and np.isfinite(results.log_p_marginal).all()
