"""A lead's verdict, and each variant's excess and effect on the exposure, against dense forms and known truths."""

import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm
from shared_material import reference

import gxeflow
from gxeflow.analyses.scan.families.linear import Linear
from gxeflow.analyses.scan.refitted_lead import Refit
from gxeflow.errors import InputError

N, M, HIT = 8000, 160, 10
CHROMOSOMES = np.repeat(["1", "2", "3", "X"], M // 4)
ON_X = M - 10


def standard(values):
    return (values - values.mean(0)) / values.std(0)


class Cohort:
    def __init__(self, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.male, frequencies = rng.random(N) < 0.5, rng.uniform(0.25, 0.5, M)
        is_haploid = np.outer(self.male, CHROMOSOMES == "X")
        self.copies = rng.binomial(2 - is_haploid, frequencies)
        self.g = (self.copies * (1 + is_haploid)).astype(float)
        self.hit, self.polygene = standard(self.g[:, HIT]), standard(self.g[:, 20:120] @ rng.standard_normal(100))
        self.e, self.noise, self.hidden, self.age = standard(rng.standard_normal((N, 4))).T

    def scan(self, y, e=None, **options):
        exposure = self.e if e is None else e
        return gxeflow.scan(self.g, y, exposure, self.age, chromosomes=CHROMOSOMES, **{"device": "cpu"} | options)

    def lead(self, y, e=None, variant=HIT, **options):
        leads = self.scan(y, e, **options).lead_variants
        return leads[(leads.test == "interaction") & (leads.id.astype(int) == variant)].iloc[0]


@pytest.fixture(scope="module")
def c():
    return Cohort()


def additive(c):
    return 0.4 * c.hit + 0.5 * c.polygene + 0.5 * c.e + 0.6 * c.noise


def raised(c, by=0.4):
    return standard(by * c.hit + 0.6 * c.hidden + 0.6 * c.e)


CASES = {
    "flip": (lambda c: (0.1 * c.hit * c.e + 0.5 * c.polygene + c.noise, c.e), "holds"),
    "flip in a disease": (lambda c: (1.0 * (0.15 * c.hit * c.e + 0.5 * c.polygene + c.noise > 0.5), c.e), "holds"),
    "flip in a variant that raises e": (lambda c: (0.1 * c.hit * raised(c, 0.1) + c.noise, raised(c, 0.1)), "holds"),
    "log-normal": (lambda c: (np.exp(additive(c)), c.e), "scale"),
    "half zeros": (lambda c: (additive(c).clip(0), c.e), "scale"),
    "amplified genes": (lambda c: ((0.4 * c.hit + 0.5 * c.polygene) * (1 + 0.25 * c.e) + c.noise, c.e), "scale"),
    "amplified alone": (lambda c: (0.4 * c.hit * (1 + 0.3 * c.e) + c.noise, c.e), "size only"),
    "recessive": (lambda c: (1.5 * (c.g[:, HIT] == 2) + c.noise, raised(c)), "dominance"),
    "hidden cause": (lambda c: (0.5 * c.hidden * raised(c) + 0.6 * c.noise, raised(c)), "exposure"),
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_lead_gets_its_verdict(c, name):
    make, verdict = CASES[name]
    assert c.lead(*make(c)).verdict == verdict


def test_a_variant_that_only_tags_a_recessive_one_does_not_hold():
    c = Cohort(2)
    c.g[:, HIT + 1] = c.rng.binomial(c.g[:, HIT].astype(int), 0.7)
    assert c.lead(3 * (c.g[:, HIT] == 2) + c.noise / 2, raised(c, 0.8), HIT + 1, clump_r2=1).verdict == "dominance"


@pytest.mark.parametrize("name", ["flip", "flip in a disease", "log-normal", "amplified genes", "recessive"])
def test_the_checks_equal_the_reference(c, name):
    y, e = CASES[name][0](c)
    found = c.scan(y, e)
    variants, lead = found.variants, found.lead_variants.query(f"test == 'interaction' and id == {HIT}").iloc[0]
    others = variants[40:120].rename(columns={"beta_exposure": "alpha", "se_exposure": "se_alpha"})
    others = {column: values.to_numpy() for column, values in others.items()}
    p_exposure, _, p = reference("verdicts").checks(c.g[:, HIT], y, e, c.age[:, None], others)
    np.testing.assert_allclose(np.log(lead.p_exposure), np.log(p_exposure), rtol=1e-6)
    expected = {
        "dominance": p["dominance"],
        "scale": max(p.get(one, 0) for one in ("latent", "risk", "spread", "log", "genome")),
    }
    expected |= {"exposure": p["exposure"]} if "disease" in name else {}  # the noise's growth bounds it for the others
    # No check is taken for stronger than the scan's own test.
    refit = reference("verdicts").refit(
        c.g[:, HIT], y, e, reference("scan").null_design(e, c.age[:, None], True, True)
    )[0]
    factor = min(1, norm.isf(lead.p_value / 2) / abs(refit["beta"] / refit["standard_error"]))
    for check, value in expected.items():
        assert norm.isf(lead[f"p_beyond_{check}"]) == pytest.approx(factor * norm.isf(value), abs=0.06), check
    a, se_a = reference("verdicts").trend(others, others["beta_g"], others["se_g"], others["cov_g_gxe"])
    if se_a <= 0.2:
        z = np.divide(*reference("split").excess(variants[:40], a, se_a))
        np.testing.assert_allclose(norm.isf(variants.p_excess[:40] / 2), np.abs(z), rtol=0.1)


@pytest.mark.parametrize("device", DEVICE_NAMES)
@given(seed=st.integers(0, 2**32), is_binary=st.booleans(), n_levels=st.sampled_from([0, 2, 3]))
def test_the_effect_on_the_exposure_is_that_of_its_own_regression(device, seed, is_binary, n_levels):
    rng = np.random.default_rng(seed)
    g, (e, y, *covariates) = rng.binomial(2, 0.4, (400, 5)).astype(float), rng.standard_normal((4, 400))
    e, covariates = e + 0.4 * g[:, 0] + covariates[0], np.column_stack(covariates)
    g[rng.random(g.shape) < 0.02] = np.nan
    codes = pd.qcut(e, n_levels, labels=False) if n_levels else None
    exposure = pd.Series(np.array(["a", "b", "c"])[codes]) if n_levels else e
    found = gxeflow.scan(g, 1.0 * (y > 0) if is_binary else y, exposure, covariates, max_missing=1, device=device)
    plain, filled = np.column_stack([np.ones(400), covariates]), np.where(np.isnan(g), np.nanmean(g, 0), g)
    cleared = filled - plain @ np.linalg.lstsq(plain, filled)[0]
    for level, (_, own) in enumerate(found.variants.groupby("contrast", dropna=False), 1):
        term = 1.0 * (codes == level) if n_levels else e
        residual, rows = term - plain @ np.linalg.lstsq(plain, term)[0], cleared / (cleared**2).sum(0)
        beta, se = residual @ rows, np.sqrt(residual**2 @ rows**2)
        expected = [beta, se, 2 * norm.sf(np.abs(beta / se))]
        np.testing.assert_allclose(
            own[["beta_exposure", "se_exposure", "p_exposure"]].T, expected, rtol=1e-6, atol=1e-9
        )


def test_the_excess_is_calibrated_where_every_variant_is_amplified(c):
    y = 2 * c.polygene * (1 + 0.3 * c.e) + c.noise
    variants = c.scan(y).variants[20:120]
    assert (variants.p_value < 0.05).mean() > 0.3 and (variants.p_excess < 0.05).mean() < 0.1
    alone = gxeflow.scan(c.g[:, 20:120], y, c.e, device="cpu").variants
    assert (alone.p_excess < 0.05).mean() < 0.1


def test_categories_get_a_verdict_for_each_contrast_and_for_all(c):
    codes = np.digitize(c.e, [-0.4, 0.4])
    diet = pd.Series(np.array(["a", "b", "c"])[codes], name="diet")
    for y, verdict in ((0.2 * c.hit * (codes - 1) + c.noise, "holds"), ((1 + 0.5 * codes) * additive(c), "scale")):
        leads = c.scan(y + 0.5 * c.polygene, diet).lead_variants.query(f"test == 'interaction' and id == {HIT}")
        assert leads.set_index("contrast").verdict[["c vs a", "all"]].tolist() == [verdict] * 2


@pytest.mark.parametrize("sex", [None, "words", "numbers"])
def test_an_allele_on_x_that_acts_alike_in_both_sexes_does_not_hold(c, sex):
    column = {"words": pd.Series(np.where(c.male, "M", "F")), "numbers": 2.0 - c.male}.get(sex)
    lead = c.lead(0.6 * c.copies[:, ON_X] + c.noise, 1.0 * c.male, ON_X, sex=column)
    assert lead.verdict == "x coding" and lead.p_other_x_coding > 0.01
    assert c.lead(0.15 * standard(c.g[:, ON_X]) * standard(c.male) + c.noise, 1.0 * c.male, ON_X).verdict == "holds"


def test_a_true_interaction_with_sex_holds_where_males_count_as_1(c):
    y, sex = 0.15 * standard(c.g[:, ON_X]) * standard(c.male) + c.noise, 1.0 * c.male
    halved = c.scan(y, sex, x_males=1)
    assert halved.variants.p_exposure.min() > 1e-4
    for found in (halved, gxeflow.scan(c.copies, y, sex, chromosomes=CHROMOSOMES, sex=sex, device="cpu")):
        assert found.lead_variants.query(f"test == 'interaction' and id == {ON_X}").verdict.tolist() == ["holds"]


def test_a_lone_variant_on_x_with_no_sex_given_does_not_hold(c):
    own, y = [*range(120), ON_X], 0.6 * c.copies[:, ON_X] + c.noise
    leads = gxeflow.scan(c.g[:, own], y, 1.0 * c.male, chromosomes=CHROMOSOMES[own], device="cpu").lead_variants
    assert leads.query("test == 'interaction'").verdict.tolist() in (["weakened"], ["scale"])


def test_a_column_of_sex_that_the_calls_contradict_or_that_has_other_values_is_refused():
    c = Cohort(1)
    c.g[:, 60:120] = np.tile(c.g[:, 120:], 2)[:, :60]
    on_x = np.where(np.arange(M) < 60, "1", "X")
    wrong = {
        "in 100% of its females": 1.0 + c.male,
        "in [45].% of its females": 2.0 - c.male[::-1],
        "has '3'": 3.0 * c.male,
    }
    for cause, sex in (wrong | {"and 0% of its males": np.full(N, 2)}).items():
        with pytest.raises(InputError, match=cause):
            gxeflow.scan(c.g, c.noise, c.e, chromosomes=on_x, sex=sex, kinship="none", components=0)


@pytest.mark.parametrize("device", DEVICE_NAMES)
@pytest.mark.parametrize("is_binary", [False, True])
def test_x_males_1_scans_the_copies_given_sex_and_keeps_the_frequencies(c, device, is_binary):
    y = 0.3 * c.copies[:, ON_X] * (1 + c.e) + c.noise
    y = 1.0 * (y > 0.5) if is_binary else y
    halved, doubled = (c.scan(y, x_males=dose, device=device) for dose in (1, 2))
    copies = gxeflow.scan(c.copies[:, 120:].astype(float), y, c.e, np.column_stack([c.age, c.male]), device="cpu")
    given_sex = gxeflow.scan(c.g[:, 120:], y, c.e, np.column_stack([c.age, c.male]), device="cpu")
    copies.variants["beta_exposure"] = given_sex.variants.beta_exposure
    columns = ["beta", "standard_error", "beta_g", "beta_exposure"]
    expected = np.vstack([doubled.variants[columns][:120], copies.variants[columns]])
    np.testing.assert_allclose(halved.variants[columns], expected, rtol=1e-6, atol=1e-8)
    effects = halved.lead_effects.query(f"id == {ON_X}")
    misses = (effects.beta - 0.3 * (1 + effects.exposure_mean)) / effects.standard_error
    assert len(effects) == 4 and (is_binary or misses.abs().max() < 3)
    np.testing.assert_allclose(halved.variants.effect_allele_frequency, doubled.variants.effect_allele_frequency)


def test_a_diseases_lead_has_its_cells_and_its_excess_risk(c):
    g, e = c.g[:, HIT], 1.0 * (c.e > 0)
    y = 1.0 * (np.random.default_rng(2).random(N) < expit(-1.5 + 0.1 * g + 0.3 * e + 0.7 * g * e))
    found = c.scan(y, e)
    lead, cells = found.lead_variants.query("test == 'interaction'").iloc[0], found.lead_cells
    expected = pd.Series(y).groupby([g, e]).agg(["size", "sum", "mean"])
    np.testing.assert_allclose(cells[["n", "n_cases", "mean"]].astype(float), expected)
    assert ((cells.ci_low < cells["mean"]) & (cells["mean"] < cells.ci_high)).all()

    x = np.column_stack([g, e, g * e, np.ones(N), c.age])
    slopes = minimize(
        lambda b: np.logaddexp(0, x @ b).sum() - y @ x @ b, np.zeros(5), jac=lambda b: (expit(x @ b) - y) @ x
    ).x
    risk = expit(x @ slopes)
    draws = np.random.default_rng(3).multivariate_normal(slopes, np.linalg.inv(x.T * risk * (1 - risk) @ x), 20_000)

    def reri(b):
        return np.exp(b[..., :3].sum(-1)) - np.exp(b[..., :2]).sum(-1) + 1

    assert lead.reri == pytest.approx(reri(slopes), rel=1e-4) and lead.reri_se == pytest.approx(
        reri(draws).std(), rel=0.03
    )
    swapped = gxeflow.scan(2 - c.g, y, e, c.age, kinship="none", components=0).lead_variants.query(
        "test == 'interaction'"
    )
    assert swapped[["reri", "reri_se"]].iloc[0].tolist() == pytest.approx([lead.reri, lead.reri_se], rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_least_squares_judges_each_lead_as_a_whole_refit_does(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    g, (e, age, noise) = rng.binomial(2, [0.3, 0.4, 0.5], (3000, 3)), rng.standard_normal((3, 3000))
    g[:, 1] = np.where(rng.random(3000) < 0.6, g[:, 0], g[:, 1])
    g[:, 2] //= 2  # has no heterozygotes of its own
    y = 0.8 * (g[:, 0] == 2) + (g @ [0.1, 0.2, 0.3] + 0.3) * e + 0.2 * age + noise

    def leads():
        return gxeflow.scan(g, y, e, age, lead_p=1e-3, clump_r2=0.9).lead_variants.query("test == 'interaction'")

    quick = leads()
    monkeypatch.setattr(Linear, "with_lead", Refit)
    assert len(quick) == 3
    pd.testing.assert_frame_equal(quick, leads(), rtol=1e-8, atol=0)
