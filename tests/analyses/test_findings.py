"""The balanced ridge, the latent scale and a pair's findings, against their dense statements and known truths."""

import cohorts
import dense_robust
import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICES
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri_exp
from shared_material import reference

import gxeflow
from gxeflow.analyses import latent, robust
from gxeflow.analyses.robust import balance
from gxeflow.analyses.robust.estimation import Calibration
from gxeflow.analyses.robust.findings import findings
from gxeflow.errors import InputError
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.workspace import Workspace


def standard(values):
    return (values - values.mean(0)) / values.std(0)


def linked(rng, n, m):
    """Genotypes whose second half is in far stronger LD than the first."""
    draws = rng.standard_normal((2, n, m))
    for place in range(1, m):
        kept = 0.98 if place > m // 2 else 0.2
        draws[:, :, place] = kept * draws[:, :, place - 1] + (1 - kept**2) ** 0.5 * draws[:, :, place]
    return (draws > rng.uniform(0, 1, m)).sum(0).astype(float)


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_the_penalties_equal_the_reference(device, monkeypatch):
    monkeypatch.setattr(balance, "LARGEST_STEP", 3)  # as the reference's, which swing where there is little LD
    rng = np.random.default_rng(1)
    matrix = linked(rng, 500, 200)
    matrix[rng.random(matrix.shape) < 0.02], matrix[:, 7] = np.nan, 1
    blocks, allocation = np.hsplit(matrix, 10), Allocation((device,), (1 << 30,)) if device.type == "cuda" else None
    found = np.delete(np.concatenate(dense_robust.penalties_of(blocks, allocation=allocation)), 7)
    np.testing.assert_allclose(found, np.concatenate(reference("balanced").penalties(blocks)), rtol=1e-6)


def test_some_samples_and_stretches_give_nearly_the_penalties_of_all(monkeypatch):
    rng = np.random.default_rng(2)
    blocks = [linked(rng, 3000, 150) for _ in range(8)]
    exact = np.log(dense_robust.penalties_of(blocks))
    monkeypatch.setattr(balance, "BALANCING_SAMPLES", 600)
    monkeypatch.setattr(balance, "STRETCH_VARIANTS", 150)
    moved = np.log(dense_robust.penalties_of(blocks)) - exact
    assert exact[:, 90:].mean() - exact[:, :70].mean() > 2
    assert abs(moved[:, 90:].mean()) < 0.08 and abs(moved[:, :70].mean()) < 0.08


def test_ancestry_among_the_covariates_raises_no_penalty():
    rng = np.random.default_rng(3)
    group, gaps = np.arange(1500) % 2, np.repeat([0, 0.4], 100)
    blocks = np.hsplit(rng.binomial(2, 0.3 + np.outer(group, gaps)).astype(float), 4)
    logs = np.log(dense_robust.penalties_of(blocks, group[:, None].astype(float)))
    # The groups take 28% of those variants' variance, and so their penalties must fall by as much.
    assert logs[2:].mean() - logs[:2].mean() == pytest.approx(np.log(0.72), abs=0.05)


KINDS = {
    "normal": lambda y: y,
    "skewed": np.exp,
    "half zeros": lambda y: np.maximum(y, np.median(y)),
    "four points": lambda y: np.digitize(y, [-1, 0.5, 1.5]).astype(float),
    "disease": lambda y: (y > np.quantile(y, 0.8)).astype(float),
}


@given(seed=st.integers(0, 2**32), kind=st.sampled_from(list(KINDS)), prevalence=st.sampled_from([None, 0.02]))
def test_the_latent_scale_equals_the_reference(seed, kind, prevalence):
    rng = np.random.default_rng(seed)
    e, covariates, dense = rng.standard_normal(600), rng.standard_normal((600, 2)), reference("latent")
    y = KINDS[kind](0.6 * e + 0.3 * covariates[:, 0] + rng.standard_normal(600))
    basis, bins = robust.nuisance_basis(cohorts.context(e, covariates)), latent.bins_of(y)
    prevalence = prevalence if kind == "disease" else None
    found = latent.scores_and_slopes(latent.fit_probit(bins, basis[:, 1:]), bins, basis[:, 1:], prevalence)
    expected = dense.liability(y, basis, prevalence) if prevalence else dense.latent(y, basis)
    np.testing.assert_allclose(found, expected, atol=5e-3)


def fitted(blocks, y, e, covariates, workspace):
    context, options = cohorts.context(e, covariates), {"ridge": 0.5, "calibrate": True, "null_traits": 0}
    targets, (probes, dense_probes) = robust.targets(y, context, options), dense_robust.probes_of(blocks, e, covariates)
    totals = cohorts.totals(robust, blocks, targets, context, workspace, probes, **options)
    return findings(totals, targets.statistics), Calibration.of(totals.probe_sums, 0, len(e)), dense_probes


def interacting(seed, exposure, n=1000, m=40):
    rng = np.random.default_rng(seed)
    matrix, covariates = cohorts.genotypes(rng, n, m, missing=0), rng.standard_normal((n, 2))
    main, slopes, on_e = standard(standard(matrix) @ rng.standard_normal((m, 3))).T
    e = 0.6 * on_e + rng.standard_normal(n)
    e = standard((e > 0.3).astype(float) if exposure == "binary" else e)
    y = 0.7 * main * (1 + 0.2 * e) + 0.3 * slopes * e + 0.3 * e + 0.2 * covariates[:, 0] + 0.6 * rng.standard_normal(n)
    return np.hsplit(matrix, 2), y, e, covariates


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize(("kind", "exposure"), [("skewed", "normal"), ("disease", "normal"), ("four points", "binary")])
def test_the_split_and_the_exposures_check_equal_the_references(device, kind, exposure, monkeypatch):
    cohorts.take_few_probes(monkeypatch)
    # With covariates, the reference would not take them out of e.
    (blocks, y, e, _), covariates = interacting(4, exposure), np.empty((1000, 0))
    y, dense, split = KINDS[kind](y), reference("robust"), reference("split")
    (found,), calibration, probes = fitted(blocks, y[:, None], e, covariates, cohorts.small_tiles(device))

    def fit(columns):
        r, _, u, _ = dense.predict(blocks, columns, e, covariates, ridge=0.5)
        return r, u[0]

    score, slope = (one[:, None] for one in reference("latent").latent(y, dense.nuisance(e, covariates)))
    figures, _ = split.split(split.g_predictor(fit, probes), e, score, slope, binary=kind == "disease")
    for name in ("G", "GxE", "a", "amplification", "rest"):
        np.testing.assert_allclose(found[name], figures[name][0], atol=2e-4)
        np.testing.assert_allclose(found[f"{name}_se"], figures[name][1], rtol=0.1)
    known = {"G": (calibration.times_counted, calibration.shortfall), "GxE": (1, 1)}
    mixtures = score * (e[:, None] - e @ slope / slope.sum() - np.linspace(-1, 1, 801))
    estimate, _, null_se = dense.estimate(blocks, mixtures, e, covariates, None, known, 0.5)["G"]
    z = -ndtri_exp([found["log_p_GxE"], found["log_p_rest"]])
    np.testing.assert_allclose(z, [(estimate / null_se)[400], (estimate / null_se).min()], atol=5e-3)

    # The reference's probes keep e in them, so its κ is a little different.
    x, u, _ = reference("verdicts").unadjusted(blocks, np.column_stack([e, y]), covariates, 0.5)
    shares = (x * u).sum(0) / (x**2).sum(0) / calibration.times_counted
    np.testing.assert_allclose([found["exposure_heritability"], found["G_without_exposure"]], shares, atol=1e-7)
    headline = reference("verdicts").headline(blocks, y, e, covariates, probes)
    np.testing.assert_allclose(found["G_without_exposure_se"], headline["G_without_e"][1], rtol=0.1)
    assert -ndtri_exp(found["log_p_beyond_exposure"]) < 1.15 * headline["rest"][0] / headline["rest"][2]


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_low_precision_hardly_moves_the_findings(device, monkeypatch):
    cohorts.take_few_probes(monkeypatch)
    blocks, y, e, covariates = interacting(5, "normal")
    exact = fitted(blocks, y[:, None], e, covariates, Workspace.on_cpu(4096))[0]
    cohorts.take_low_precision(monkeypatch)
    rough = fitted(blocks, y[:, None], e, covariates, cohorts.small_tiles(device))[0]
    pd.testing.assert_frame_equal(pd.DataFrame(rough), pd.DataFrame(exact), rtol=5e-3, atol=5e-4)


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(6)
    matrix = rng.binomial(2, rng.uniform(0.1, 0.5, 100), (8000, 100)).astype(float)
    return (
        matrix,
        standard(standard(matrix) @ np.linalg.qr(rng.standard_normal((100, 3)))[0]).T,
        rng.standard_normal((3, 8000)),
    )


def test_each_kind_of_pair_gets_its_verdict(large):
    matrix, (main, slopes, _), (e, noise, gaps) = large
    additive, true = 0.6 * main + 0.5 * e + 0.6 * noise, 0.3**0.5 * main + 0.1**0.5 * slopes * e + 0.6**0.5 * noise
    traits = {"additive": additive, "true": true, "with gaps": np.where(gaps + 0.5 * e > 0.5, np.nan, true)}
    traits |= {name: KINDS[name](additive) for name in ("skewed", "half zeros", "disease")}
    traits["amplified"] = (1 + 0.25 * e) * (0.6 * main + 0.8 * noise)
    found = gxeflow.robust(matrix, pd.DataFrame(traits), e, missing="shared").findings.set_index("trait")
    assert found.verdict.tolist() == ["none", "holds", "holds", "scale", "scale", "scale", "scale"]
    for trait, truths in {
        "true": {"G": 0.3, "rest": 0.1, "h2_low": 0.436, "h2_high": 0.436, "rg": 0.293},
        "with gaps": {"G": 0.3, "rest": 0.1},
        "amplified": {"h2_low": 0.36, "h2_high": 0.36, "rg": 1},
        "disease": {"G": 0.5, "rest": 0},
    }.items():
        for name, truth in truths.items():
            assert abs(found[name][trait] - truth) < 3 * found[f"{name}_se"][trait] + 0.005, (trait, name)
    assert "sample's share of cases" in found.note["disease"] and "cannot be told apart" in found.note["skewed"]


def test_what_goes_through_a_heritable_exposure_does_not_hold_even_beside_amplification(large):
    matrix, (main, slopes, on_e), (hidden, own, noise) = large
    e = standard(0.6 * on_e + 0.6 * hidden + 0.5 * own)
    through = 0.5 * hidden * e + 0.7 * noise
    traits = {"through": through, "both": (0.6 * main + through) * (1 + 0.3 * e), "true": 0.3 * slopes * e + noise}
    found = gxeflow.robust(matrix, pd.DataFrame(traits | {"collider": hidden + 0.5 * noise}), e).findings
    assert found.verdict.tolist() == ["exposure", "exposure", "holds", "none"]
    assert found.G[3] > 0.05 and abs(found.G_without_exposure[3]) < 0.01


def test_main_effects_make_no_rest_where_an_ancestry_is_more_exposed():
    rng, group = np.random.default_rng(8), np.arange(4000) % 2
    matrix = rng.binomial(2, np.where(group[:, None] == np.arange(100) % 2, 0.4, 0.03)).astype(float)
    e, y = (
        rng.standard_normal(4000) + 2 * group,
        standard(matrix @ rng.standard_normal((100, 6))) + rng.standard_normal((4000, 6)),
    )
    found = gxeflow.robust(matrix, np.hstack([y, y + e[:, None] > 2]), e, group).findings
    assert "holds" not in set(found.verdict) and abs(found.rest.mean()) < 0.01


def test_a_prevalence_undoes_the_oversampling_of_cases():
    rng = np.random.default_rng(7)
    matrix = rng.binomial(2, 0.3, (60_000, 40)).astype(np.int8)
    liability = 0.2**0.5 * standard(matrix @ rng.standard_normal(40)) + 0.8**0.5 * rng.standard_normal(60_000)
    cases = liability > np.quantile(liability, 0.95)
    kept = cases | (rng.random(60_000) < 0.06)
    data = matrix[kept].astype(float), pd.Series(cases[kept], name="d"), rng.standard_normal(kept.sum())
    assumed, told = (gxeflow.robust(*data, prevalence=own).findings.iloc[0] for own in (None, {"d": 0.05}))
    assert abs(told.G - 0.2) < 0.03 and assumed.G > 0.3 and told.note is None
    with pytest.raises(InputError, match="only a trait with two values"):
        gxeflow.robust(data[0], pd.Series(liability[kept], name="d"), data[2], prevalence={"d": 0.05})


def test_rare_carriers_who_lack_a_traits_long_tail_make_no_joint_lead():
    rng, n = np.random.default_rng(3), 6000
    g, e = rng.binomial(2, 0.3, (n, 20)).astype(float), rng.standard_normal(n)
    y = np.exp(rng.standard_normal(n))
    # Variant 0 has no effect that the model's error would show: its carriers merely have no large value.
    g[:, 0] = np.isin(np.arange(n), rng.choice(np.flatnonzero(y < 2), 130, replace=False))
    g[:, 1] = np.isin(np.arange(n), rng.choice(n, 400, replace=False))
    y[g[:, 1] == 1] *= 0.1
    y[np.flatnonzero(g[:, 0] + g[:, 1] == 0)[:3]] = 60
    found = gxeflow.scan(g, y, e, kinship="none", components=0, clump_kb=0, device="cpu")
    tests = found.variants
    assert abs(tests.beta_marginal[0] / tests.se_marginal[0]) > 6 and tests.p_joint[1] < 5e-8
    by_model = gxeflow.scan(g, y, e, kinship="none", components=0, errors="model", device="cpu").variants
    assert tests.p_marginal[0] == pytest.approx(by_model.p_marginal[0], rel=0.05) and tests.p_joint[0] > 1e-5
    assert found.lead_variants.query("test == 'joint'").id.astype(int).tolist() == [1]
