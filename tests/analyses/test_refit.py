"""The scan's refits of binary traits, against R's `glm`, PLINK 2 and a dense maximum of Firth's likelihood."""

import shutil
import subprocess

import cohorts
import dense
import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import chi2
from studies import Study

import gxeflow

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
on_each_device = pytest.mark.parametrize("device", DEVICE_NAMES)
EVERY_VARIANT = {"lead_p": 1, "maf": 0, "max_missing": 1, "min_cell_count": 0}
EFFECTS = ["beta_g", "beta", "se_g", "standard_error", "beta_marginal", "se_marginal"]

GLM = """
d <- read.delim(commandArgs(TRUE)[1]); d$e <- d$e - mean(d$e)
errors <- function(fit, kind) {
  bread <- vcov(fit)
  sqrt(diag(if (kind == "model") bread else bread %*% crossprod(model.matrix(fit) * (d$y - fitted(fit))) %*% bread))
}
tight <- glm.control(epsilon = 1e-14, maxit = 100)
both <- glm(y ~ g * e + c * e, binomial, d, control = tight)
alone <- glm(y ~ g + c * e, binomial, d, control = tight)
kind <- commandArgs(TRUE)[2]; terms <- c("g", "g:e")
cat(sprintf("%.12g", c(coef(both)[terms], errors(both, kind)[terms], coef(alone)["g"], errors(alone, kind)["g"])))
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
@pytest.mark.parametrize(
    ("n", "frequency", "baseline", "odds_ratio", "errors"),
    [(20_000, 0.15, -1, 3.3, "robust"), (20_000, 0.15, -1, 3.3, "model"), (300_000, 0.02, -5, 40, "model")],
)
def test_a_large_main_effect_is_fitted_as_glm_fits_it(tmp_path, n, frequency, baseline, odds_ratio, errors):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": rng.binomial(2, frequency, n), "e": rng.normal(size=n), "c": rng.normal(size=n)}).round(4)
    data["y"] = rng.binomial(1, expit(baseline + np.log(odds_ratio) * data.g + data.e + 0.3 * data.c))
    data.to_csv(tmp_path / "data.tsv", sep="\t", index=False)
    (tmp_path / "glm.R").write_text(GLM)
    printed = subprocess.check_output(["Rscript", tmp_path / "glm.R", tmp_path / "data.tsv", errors], text=True)
    arguments, options = (data[["g"]], data.y, data.e, data.c), {"errors": errors, "exposure_curve": False}
    found, one_step = (gxeflow.scan(*arguments, **options, refit=refit).variants.iloc[0] for refit in (True, False))
    np.testing.assert_allclose(found[EFFECTS].astype(float), np.array(printed.split(), float), rtol=1e-6)
    assert found.refitted and not one_step.refitted and one_step.p_value < 1e-4 < 0.01 < found.p_value


def maximum(x, y, *, firth, free=None):
    """The coefficients, the inverse of the information there, and the loss. Only the first `free` may leave 0."""

    def information(beta):
        return x.T @ (x * (expit(x @ beta) * expit(-x @ beta))[:, None])

    def loss(beta):
        return np.logaddexp(0, x @ beta).sum() - y @ x @ beta - firth * np.linalg.slogdet(information(beta))[1] / 2

    def padded(some):
        return np.pad(some, (0, x.shape[1] - len(some)))

    best = minimize(lambda some: loss(padded(some)), np.zeros(free or x.shape[1]), jac="3-point", tol=1e-8)
    return padded(best.x), np.linalg.inv(information(padded(best.x))), best.fun


@on_each_device
@pytest.mark.parametrize("dosages", [False, True])
def test_few_cases_get_firths_penalty_and_many_do_not(device, dosages):
    rng = np.random.default_rng(2)
    matrix, e = cohorts.genotypes(rng, 1500, 4, dosages=dosages), cohorts.exposure(rng, 1500, "binary")
    many, few = ((rng.random(1500) < share).astype(float) for share in (0.45, 0.012))
    few[(e == 1) & ~(matrix[:, 0] < 0.5)], few[:200] = 0, np.nan  # no exposed carrier is a case
    for y, firth in ((many, False), (few, True)):
        found, used = gxeflow.scan(matrix, y, e, errors="model", device=device, **EVERY_VARIANT).variants, y == y
        assert found.refitted.all()
        for g, row in zip(dense.imputed(matrix[used]).T, found.itertuples(), strict=True):
            centred = e[used] - e[used].mean()
            x = np.column_stack([np.ones(len(g)), centred, g, g * centred])
            beta, covariance, least = maximum(x, y[used], firth=firth)
            expected = [*beta[2:], *np.sqrt(covariance.diagonal()[2:]), covariance[2, 3]]
            ours = [row.beta_g, row.beta, row.se_g, row.standard_error, row.cov_g_gxe]
            np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)
            joint = beta[2:] @ np.linalg.solve(covariance[2:, 2:], beta[2:])
            if firth:
                joint, product = (2 * (maximum(x, y[used], firth=True, free=free)[2] - least) for free in (2, 3))
                assert row.p_value == pytest.approx(chi2.sf(product, 1), rel=1e-3)
            assert row.p_joint == pytest.approx(np.exp(-joint / 2), rel=1e-3)


@on_each_device
def test_a_rare_disease_with_some_carriers_is_tested_by_likelihood_ratios(device):
    rng = np.random.default_rng(6)
    g, e = rng.binomial(2, 0.05, 8000), rng.normal(size=8000)
    y = rng.binomial(1, expit(-4 + 1.2 * g))
    (row,) = gxeflow.scan(g[:, None], y, e, exposure_curve=False, device=device).variants.itertuples()
    x = np.column_stack([np.ones(8000), e, g, g * e])
    null, alone, both = (maximum(x, y, firth=False, free=free)[2] for free in (2, 3, 4))
    expected = chi2.sf(2 * np.array([null - alone, alone - both, null - both]), [1, 1, 2])
    np.testing.assert_allclose([row.p_marginal, row.p_value, row.p_joint], expected, rtol=1e-5)


@on_each_device
def test_an_exposure_with_three_categories_is_refitted_whole(device):
    rng = np.random.default_rng(3)
    g, e = rng.binomial(2, 0.3, 4000), rng.integers(3, size=4000)
    y = rng.binomial(1, expit(-1 + 1.5 * g + 0.8 * (e == 2)))
    found = gxeflow.scan(g[:, None], y, pd.Series(e, dtype="category"), errors="model", device=device).variants
    terms = (e[:, None] == [1, 2]) - (e[:, None] == [1, 2]).mean(0)
    beta, covariance, _ = maximum(np.column_stack([np.ones(4000), terms, g, g[:, None] * terms]), y, firth=False)
    np.testing.assert_allclose(
        [found.beta, found.standard_error], [beta[4:], covariance.diagonal()[4:] ** 0.5], rtol=1e-4
    )
    wald = beta[4:] @ np.linalg.solve(covariance[4:, 4:], beta[4:])
    np.testing.assert_allclose(found.p_all_contrasts, np.exp(-wald / 2), rtol=1e-3)


@on_each_device
def test_a_variant_that_separates_the_cases_gets_a_finite_effect(device):
    rng = np.random.default_rng(4)
    g, e = rng.binomial(2, 0.3, 2000), rng.normal(size=2000)
    y = np.where(g == 1, rng.random(2000) < 0.5, g == 2)  # many copies of both alleles in each class, yet no maximum
    (row,) = gxeflow.scan(g[:, None], y, e, exposure_curve=False, device=device).variants.itertuples()
    beta, *_ = maximum(np.column_stack([np.ones(2000), e, g]), y, firth=True)
    assert row.beta_marginal == pytest.approx(beta[2], rel=1e-4) and row.p_value > 0.01


def test_a_perfect_interaction_is_a_lead_and_a_perfect_protector_gets_a_warning():
    rng = np.random.default_rng(7)
    matrix, e = rng.binomial(2, [0.3, 0.05], (3000, 2)), rng.normal(size=3000)
    found = gxeflow.scan(matrix[:, :1], matrix[:, 0] * e > 0, e, exposure_curve=False, device="cpu")
    assert set(found.lead_variants.test) == {"interaction", "joint"}
    found = gxeflow.scan(matrix, (rng.random(3000) < 0.4) & (matrix[:, 1] == 0), e, device="cpu")
    assert "no case" in found.variants.note[1] and found.variants.p_marginal[1] < 1e-20
    assert found.notes.note.str.contains(f"may be hits, such as {found.variants.id[1]}").any()


def test_a_mostly_zero_exposure_needs_no_cases_at_zero():
    rng = np.random.default_rng(8)
    matrix, e = rng.binomial(2, 0.3, (3000, 2)), rng.exponential(size=3000) * (rng.random(3000) < 0.4)
    found = gxeflow.scan(matrix, (e > 0) & (rng.random(3000) < 0.3), e, device="cpu")
    assert found.variants.p_value.notna().all()


@on_each_device
def test_only_large_effects_and_possible_hits_are_refitted(device):
    rng = np.random.default_rng(5)
    matrix, e = rng.binomial(2, 0.3, (5000, 400)), rng.normal(size=5000)
    y = rng.binomial(1, expit(-1 + 0.4 * matrix[:, 0] + 0.4 * (matrix[:, 1] - 0.6) * e))
    found, one_step = (gxeflow.scan(matrix, y, e, refit=refit, device=device).variants for refit in (True, False))
    assert found.refitted[:2].all() and found.refitted.sum() < 8
    own = found.columns.drop("p_excess")  # which depends on the other variants too
    pd.testing.assert_frame_equal(found[~found.refitted][own], one_step[~found.refitted][own])


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs PLINK 2")
@pytest.mark.parametrize(("share", "method"), [(0.4, "no-firth"), (0.005, "firth")])
def test_the_refits_match_plink(tmp_path, share, method):
    options = {"errors": "model", "exposure_by_covariates": False, "lead_p": 1}
    study = Study.simulated(tmp_path, samples=3000, variants=12, analyses=["scan"], traits=["trait1"], scan=options)
    matrix = np.nan_to_num(gxeflow.read_genotypes(tmp_path / "chr1.bed").to_numpy())  # PLINK would drop those samples
    table = pd.read_csv(study.config["phenotypes"], sep="\t").assign(FID=lambda frame: frame.IID)
    table["trait1"] = 1 + (table.trait1 > table.trait1.quantile(1 - share))
    table[["FID", "IID", "trait1", "exposure", "age", "sex"]].to_csv(tmp_path / "plink.tsv", sep="\t", index=False)
    codes = np.array([3, 2, 0], np.uint8)[matrix.T.astype(int)].reshape(12, -1, 4) @ np.array([1, 4, 16, 64], np.uint8)
    (tmp_path / "chr1.bed").write_bytes(b"\x6c\x1b\x01" + codes.tobytes())
    model = f"--glm interaction omit-ref {method} cols=+beta --parameters 1-5 --covar-variance-standardize"
    columns = "--pheno plink.tsv --pheno-name trait1 --covar plink.tsv --covar-name exposure age sex"
    subprocess.run(f"plink2 --bfile chr1 {columns} {model}".split(), cwd=tmp_path, check=True, capture_output=True)
    theirs = pd.read_csv(next(tmp_path.glob("plink2.trait1.glm.*")), sep="\t").set_index("TEST")
    study.set(phenotypes=tmp_path / "plink.tsv").run_in_process()
    ours = pd.read_csv(study.output / "scan" / "trait1.exposure.tsv.gz", sep="\t")
    has_carriers = (table.trait1 == 2).to_numpy() @ matrix > 0
    assert ours.id.tolist() == theirs.ID["ADD"][has_carriers].tolist() and has_carriers.mean() > 0.5
    theirs = theirs[theirs.ID.isin(ours.id)]
    # PLINK works in single precision, and stops sooner.
    np.testing.assert_allclose(ours.beta_g, theirs.BETA["ADD"], atol=2e-3)
    np.testing.assert_allclose(ours.beta * table.exposure.std(), theirs.BETA["ADDxexposure"], atol=2e-3)
    if method == "no-firth":  # with the penalty, PLINK's errors are those of data that the penalty has added to
        np.testing.assert_allclose(ours.p_value, theirs.P["ADDxexposure"], rtol=1e-2)
