"""The tests of `scan.tests`, against the dense references."""

import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES
from scipy import stats
from scipy.special import expit
from shared_material import reference

import gxeflow
from gxeflow.analyses.statistics import chi2_of, log_chi2_tails

ALL = ["variance", "curve", "3df", "two_step"]
PLAIN = {"kinship": "none", "components": 0}
SIZES = pytest.mark.parametrize("n", [4000, 21_000])
DEVICES = pytest.mark.parametrize("device", DEVICE_NAMES)


def deviates(p):
    return stats.norm.isf(np.asarray(p) / 2)


def cohort(n, m=120, seed=1):
    rng = np.random.default_rng(seed)
    g = rng.binomial(2, rng.uniform(0.03, 0.6, m), (n, m)).astype(float)
    known, g[rng.random(g.shape) < 0.01] = g.copy(), np.nan
    return rng, g, known - known.mean(0), rng.standard_normal(n), rng.standard_normal((n, 2))


@SIZES
@DEVICES
@pytest.mark.parametrize("is_positive", [False, True])
def test_the_variance_test_is_the_reference_s_with_no_exposure(n, device, is_positive):
    rng, g, known, _, covariates = cohort(n)
    noise = rng.gamma(8, size=n) / 8**0.5 - 8**0.5
    y = 20 * is_positive + 0.5 * known[:, 1] + covariates[:, 0] + noise * np.exp(0.2 * known[:, 0])
    found = gxeflow.scan(g, y, covariates=covariates, tests=["variance"], device=device, **PLAIN)
    x = np.column_stack([np.ones(n), covariates])
    wanted = deviates([one["p_any_scale"] for one in reference("variance_test").scan(g, y, x)])
    own = deviates(found.variants.p_variance)
    assert wanted[0] > 6 and own[0] == pytest.approx(wanted[0], rel=1e-5)
    assert own == pytest.approx(wanted, abs=0.03)
    assert found.lead_variants.query("test == 'variance'").id.astype(int).tolist() == [0]
    slopes = [np.linalg.lstsq(np.column_stack([one, x]), y)[0][0] for one in np.nan_to_num(g - np.nanmean(g, 0)).T]
    assert found.variants.beta.to_numpy() == pytest.approx(slopes, abs=1e-4)
    assert set(found.inflation.test) == {"marginal", "variance"}


def test_an_effect_that_adds_on_the_log_scale_is_no_effect_on_the_spread():
    rng, g, known, e, _ = cohort(8000)
    y = np.exp(0.5 * known[:, 0] + rng.standard_normal(len(g)))
    assert stats.levene(*(y[g[:, 0] == count] for count in range(3))).pvalue < 1e-8
    assert gxeflow.scan(g, y, e, tests=["variance"], **PLAIN).variants.p_variance[0] > 0.01


@SIZES
@DEVICES
def test_the_curve_is_a_regression_on_the_variant_times_a_u(n, device):
    rng, g, known, e, covariates = cohort(n)
    u = reference("verdicts").curve(e)
    y = 0.2 * known[:, 0] * u + known[:, 1] * (0.4 + 0.2 * e) + 0.3 * covariates[:, 0] * u + rng.standard_normal(n)
    found = gxeflow.scan(g, y, e, covariates, tests=["curve"], exposure_curve=False, device=device, **PLAIN)
    plain, wanted = np.column_stack([np.ones(n), covariates]), []
    x = np.hstack([plain * term[:, None] for term in (e**0, e, u)])
    for one in np.nan_to_num(g - np.nanmean(g, 0)).T:
        basis = np.linalg.qr(np.column_stack([x, one, one * e]))[0]
        z, r = (own - basis @ (basis.T @ own) for own in (one * u, y))
        wanted.append(abs(z @ r) / np.linalg.norm(z * r))
    own = deviates(found.variants.p_curve)
    assert own[0] > 5.5 and found.variants.p_value[0] > 1e-3 and own[1] < 3
    # A z under 3 comes from the sums alone, which leave out terms of the order 1 / √n.
    assert own[2:] == pytest.approx(wanted[2:], abs=12 / n**0.5) and own[0] == pytest.approx(wanted[0], rel=0.1)
    assert found.lead_variants.query("test == 'curve'").id.astype(int).tolist() == [0]


@DEVICES
@pytest.mark.parametrize("kind", ["common", "rare", "events", "count", "ordinal"])
def test_the_curve_is_found_in_each_kind_of_trait(kind, device):
    rng, g, known, e, _ = cohort(12_000, 200)
    risk = 0.45 * known[:, 0] * (e.clip(-2.3, 2.3) ** 2 - 1) + 0.3 * e
    columns = {
        "common": {"y": rng.random(len(e)) < expit(risk)},
        "rare": {"y": rng.random(len(e)) < expit(risk - 3)},
        "events": {"y": (time := rng.exponential(np.exp(-risk))) < 0.1, "time": time.clip(max=0.1)},
        "count": {"y": rng.poisson(np.exp(risk / 2))},
        "ordinal": {"y": np.digitize(risk + rng.standard_normal(len(e)), [-1, 0, 0.5, 1])},
    }[kind]
    types = {"events": {"type": "survival", "time": "time"}, "count": {"type": kind}, "ordinal": {"type": kind}}
    traits = pd.DataFrame(columns)
    found = gxeflow.scan(
        g, traits, e, tests=ALL, trait_types={"y": types.get(kind, {"type": "binary"})}, device=device, **PLAIN
    )
    assert (
        found.variants.p_curve[0] < 1e-7 and stats.kstest(found.variants.p_curve[1:].dropna(), "uniform").pvalue > 0.01
    )
    assert "p_variance" not in found.variants and any("`variance` is not tested" in note for note in found.notes.note)


def test_three_degrees_add_the_effect_on_the_exposure_and_two_steps_have_the_reference_s_limits():
    rng, g, known, e, covariates = cohort(4000, 400)
    e += 0.3 * known[:, 0]
    y = known[:, 1] * (0.25 + 0.115 * e) + 0.3 * e + rng.standard_normal(len(e)) * np.exp(0.2 * e)
    found = gxeflow.scan(g, y, e, covariates, tests=["3df", "two_step"], **PLAIN)
    rows, module = found.variants, reference("variance_test")
    wanted = stats.chi2.sf(stats.chi2.isf(rows.p_joint, 2) + stats.chi2.isf(rows.p_exposure, 1), 3)
    # An allowance for skew, of which these have next to none, can only weaken the sum.
    assert (rows.p_3df >= wanted * (1 - 1e-9)).all() and deviates(rows.p_3df) == pytest.approx(
        deviates(wanted), rel=0.05, abs=0.02
    )
    assert rows.p_3df[0] < 1e-8 < rows.p_joint[0]
    # The marginal effect is the main one plus so much of the interaction.
    share = -rows.model_cov_g_gxe / rows.model_standard_error**2
    correlation = (rows.cov_g_gxe + share * rows.standard_error**2) / rows.se_marginal / rows.standard_error
    screen = module.independent_screen(
        rows.beta_marginal / rows.se_marginal, rows.beta / rows.standard_error, correlation
    )
    assert rows.two_step_limit.to_numpy() == pytest.approx(module.two_step_limits(screen))
    assert rows.two_step_limit.sum() <= 0.05
    leads = found.lead_variants.query("test == 'two_step'")
    assert leads.id.tolist() == rows.id[rows.p_value <= rows.two_step_limit].tolist() and 1 in set(leads.id.astype(int))
    assert leads.verdict.notna().all() and "interaction" not in set(found.lead_variants.test)


def test_further_tests_change_no_other_column_and_take_categories_and_several_exposures():
    rng, g, known, e, covariates = cohort(3000)
    y, diet = 0.4 * known[:, 0] * (e**2 - 1) + rng.standard_normal(len(e)), rng.choice(list("abc"), len(e))
    exposures = pd.DataFrame({"e": e, "diet": diet})
    plain, further = (gxeflow.scan(g, y, exposures, covariates, tests=own, **PLAIN).variants for own in ([], ALL))
    assert further[plain.columns].equals(plain)
    by_diet = further[further.exposure == "diet"]
    assert by_diet.p_curve.isna().all() and by_diet[["p_variance", "p_3df", "two_step_limit"]].notna().all(axis=None)
    exposures = pd.DataFrame({"smokes": diet == "a", "e": e})
    both = gxeflow.scan(g, y, exposures, tests=ALL, adjust_exposures=True, **PLAIN).variants.groupby("exposure").p_curve
    assert both.min()["e"] < 1e-10 and both.count()["smokes"] == 0


@pytest.mark.parametrize("df", [1, 2, 3, 12])
def test_a_statistic_is_found_again_from_its_tail(df):
    statistics = np.geomspace(0.1, 1e5, 40)
    assert chi2_of(log_chi2_tails(statistics, df), df) == pytest.approx(statistics, rel=1e-6)


def test_without_an_exposure_only_the_spread_can_be_tested():
    rng, g, *_ = cohort(500, 10)
    with pytest.raises(gxeflow.InputError, match=r"exposures.*may not be empty, unless"):
        gxeflow.scan(g, rng.random(500))
    with pytest.raises(gxeflow.InputError, match="only an exposure gives it a test"):
        gxeflow.scan(g, rng.random(500) < 0.5, tests=["variance"])
