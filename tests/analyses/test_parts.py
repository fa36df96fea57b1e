"""`partition` and `joint` against their dense statements, and the scan's adjusted exposures against R."""

import shutil
import subprocess

import cohorts
import numpy as np
import pandas as pd
import pytest
import torch
from cohorts import DEVICE_NAMES
from numpy.testing import assert_allclose
from scipy.stats import chi2, t
from shared_material import reference

import gxeflow
from gxeflow.analyses import moments
from gxeflow.errors import InputError
from gxeflow.genotypes.annotations import FREQUENCY_EDGES
from gxeflow.linalg import memory
from gxeflow.linalg.workspace import Workspace

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N, M, BLOCKS = 600, 240, 12
PLAIN = {"block_size": M // BLOCKS, "calibrate": False, "maf": 0, "max_missing": 1}


def cohort(seed, kind="normal"):
    rng = np.random.default_rng(seed)
    matrix, e = cohorts.genotypes(rng, N, M), cohorts.exposure(rng, N, kind)
    return rng, matrix, e, cohorts.traits(rng, matrix, e), rng.standard_normal((N, 2))


@pytest.fixture(params=["float64", "float32"])
def tolerance(request, monkeypatch):
    """In standard errors. Panels are so small that A has several."""
    monkeypatch.setattr(memory, "CPU_PANEL_ROWS", 16)
    monkeypatch.setattr(moments, "EXACT_ENTRIES", 0 if request.param == "float32" else 1e9)
    return 1e-3 if request.param == "float32" else 1e-8


@pytest.mark.parametrize("device", DEVICE_NAMES)
@pytest.mark.parametrize("kind", ["normal", "binary"])
def test_partition_equals_the_dense_one(kind, device, tolerance):
    rng, matrix, e, y, covariates = cohort(0, kind)
    named = {"one": rng.random(M) < 0.3, "other": np.arange(M) % 3 == 0}
    found = gxeflow.partition(matrix, y, e, covariates, named, device=device, **PLAIN).parts
    frequency = np.nanmean(matrix, 0) / 2
    bins = pd.get_dummies(pd.cut(np.minimum(frequency, 1 - frequency), FREQUENCY_EDGES)).to_numpy()
    bins = bins[:, bins.any(0)]
    marks = np.column_stack([np.ones(M), bins[:, :-1], *named.values()])
    dense = reference("annotations").estimate(np.split(matrix, BLOCKS, 1), np.split(marks, BLOCKS), y, e, covariates)
    found = found[found.annotation != found.annotation.unique()[bins.shape[1]]]

    def ours(column):
        return found[column].to_numpy().reshape(2, 2, -1).transpose(1, 2, 0)

    assert_allclose((ours("estimate") - dense["part"][0]) / dense["part"][1], 0, atol=tolerance)
    assert_allclose(ours("se"), dense["part"][1], rtol=tolerance)
    expected = 2 * t.sf(np.abs(dense["excess"][0] / dense["excess"][1])[:, -2:], BLOCKS - 1)
    assert_allclose(ours("p_value")[:, -2:], expected, rtol=10 * tolerance)
    shown = ~np.isnan(ours("enrichment"))
    assert (shown == (dense["part"][0] > 3 * dense["part"][1])[:, :1]).all() and shown.any()
    for column, figure in zip(("enrichment", "enrichment_se"), dense["enrichment"], strict=True):
        assert_allclose(ours(column)[shown], figure[shown], atol=10 * tolerance)


@pytest.mark.parametrize("device", DEVICE_NAMES)
@pytest.mark.parametrize("kind", ["normal", "binary", "overflowing"])
def test_half_precision_hardly_moves_partition(kind, device, monkeypatch):
    rng = np.random.default_rng(0)
    matrix, e = rng.binomial(2, rng.uniform(0.02, 0.5, 1200), (2000, 1200)), cohorts.exposure(rng, 2000, "normal")
    e = (e > 1).astype(float) if kind == "binary" else e
    if kind == "overflowing":
        matrix[:, ::100] = rng.binomial(2, 0.012, (2000, 12))
        matrix[0, ::100], e[0] = 2, 30
    y, options = cohorts.traits(rng, matrix, e), PLAIN | {"block_size": 100, "device": device}
    exact = gxeflow.partition(matrix, y, e, **options).parts
    monkeypatch.setattr(moments, "ROUGH_ENTRIES", 0)
    monkeypatch.setattr(Workspace, "rough_dtype", torch.float16)
    rough = gxeflow.partition(matrix, y, e, **options).parts
    moved = ((rough.estimate - exact.estimate) / exact.se).abs()
    assert moved.notna().equals(exact.se.notna()) and 0 < moved.max() < 0.005


def test_an_annotation_that_cannot_be_tested_gets_its_reason():
    rng, matrix, e, y, _ = cohort(1)
    half = rng.random(M) < 0.5
    named = {"half": half, "rest": ~half, "none": [], "few": (np.arange(M) < 60) & (rng.random(M) < 0.5)}
    named |= {"one": np.arange(M) < 5}
    found = gxeflow.partition(matrix, y[:, 0], e, None, named, **PLAIN)
    rows = found.parts.query("component == 'G'").set_index("annotation")
    assert rows.p_value[list(named)].notna().tolist() == [True, False, False, False, False]
    reasons = ["follows from", "has no variant", "too few blocks for a test: in effect 2.", "only one tells it"]
    assert all(words in note for words, note in zip(reasons, rows.note[list(named)[1:]], strict=True))
    assert rows.estimate["half"] + rows.estimate["rest"] == pytest.approx(rows.estimate["all"])
    assert len(found.notes.query("level == 'warning'")) == 4
    whole = gxeflow.partition(matrix, y[:, 0], e, None, {"half": half}, **PLAIN | {"block_size": M}).parts
    assert whole.p_value.isna().all() and (whole.se > 0).all()


def test_flags_in_a_series_go_by_their_index():
    rng, matrix, e, y, _ = cohort(1)
    frame = pd.DataFrame(matrix).add_prefix("rs")
    flags = pd.Series(rng.random(M) < 0.3, frame.columns)
    given = flags.to_numpy(), flags.sort_index(), flags.to_numpy().astype(object), set(flags.index[flags])
    found = [gxeflow.partition(frame, y[:, 0], e, None, {"a": one}, **PLAIN).parts.estimate.iloc[-1] for one in given]
    assert_allclose(found, found[0], rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_joint_equals_the_dense_one(device, tolerance):
    rng, matrix, e, y, covariates = cohort(2)
    exposures = np.column_stack([e, np.exp(0.5 * e / e.std() + rng.standard_normal(N)), rng.random(N) < 0.3])
    found = gxeflow.joint(matrix, y, exposures, covariates, device=device, **PLAIN).parts
    dense, weights = reference("exposures").estimate(
        np.split(matrix, BLOCKS, 1), np.arange(BLOCKS) % 2, y, exposures, covariates
    )
    for part, (estimate, se, null) in dense.items():
        own = found[found.part == part]
        assert_allclose((own.estimate - estimate.ravel()) / se.ravel(), 0, atol=tolerance)
        assert_allclose(own.se, se.ravel(), rtol=tolerance)
        assert_allclose(own.p_value, t.sf(estimate / null, np.inf).ravel(), rtol=100 * tolerance)
    assert_allclose(found.query("part == 'alone'").weight, weights[None].ravel(), atol=10 * tolerance)


@pytest.mark.parametrize("analysis", [gxeflow.partition, gxeflow.joint])
def test_the_probes_undo_ld_across_blocks(analysis):
    rng, matrix, e, y, _ = cohort(3)
    exposures = np.column_stack([e, rng.standard_normal(N)])[:, : 1 + (analysis is gxeflow.joint)]

    def total(genotypes, calibrate):
        parts = analysis(genotypes, y[:, 0], exposures, **PLAIN | {"calibrate": calibrate}).parts
        return parts.estimate.iloc[0]

    twice = np.hstack([matrix, matrix])
    assert total(twice, False) == pytest.approx(2 * total(matrix, False))
    assert total(twice, True) == pytest.approx(total(matrix, True), rel=0.05)


def test_joint_counts_the_samples_that_lack_an_exposure_and_names_one_that_follows():
    rng, matrix, e, y, _ = cohort(4)
    exposures = pd.DataFrame({"e": e, "gaps": np.where(np.arange(N) < 70, np.nan, rng.standard_normal(N))})
    found = gxeflow.joint(matrix, y, exposures, **PLAIN)
    assert set(found.parts.n_samples) == {530} and found.notes.note.str.contains("70 samples .* lack one").any()
    with pytest.raises(InputError, match="column 'sum': the exposure is constant, or follows from the other"):
        gxeflow.joint(matrix, y, exposures.assign(sum=exposures.e + exposures.gaps), **PLAIN)
    with pytest.raises(InputError, match="column 'kind': the exposure has 3 categories"):
        gxeflow.joint(matrix, y, exposures.assign(kind=["a", "b", "c"] * 200), **PLAIN)
    covariates, common = rng.standard_normal((N, 12)), rng.random(N) < 0.4
    with pytest.raises(InputError, match="the exposure 'rare' rests on so few samples"):
        gxeflow.joint(matrix, y, pd.DataFrame({"e": e, "rare": np.arange(N) < 10}), covariates, **PLAIN)
    with pytest.raises(InputError, match="what tells 'ill' and 'treated' apart rests on"):
        gxeflow.joint(matrix, y, pd.DataFrame({"ill": common, "treated": common ^ (np.arange(N) < 10)}), covariates)
    with pytest.raises(InputError, match="the trait follows from the exposures"):
        gxeflow.joint(matrix, e + exposures.gaps.to_numpy(), exposures, **PLAIN)
    with pytest.raises(InputError, match="from 2 to 40 exposures, not 1"):
        gxeflow.joint(matrix, y, e)
    with pytest.raises(InputError, match="use fewer of either"):
        gxeflow.joint(matrix, y, rng.standard_normal((N, 25)))


IN_R = """
d <- read.csv("d.csv"); for (n in c("a", "b", "c")) d[[n]] <- d[[n]] - mean(d[[n]])
for (trait in c("y", "ill")) for (g in c("g0", "g1")) {
  d$g <- d[[g]]; d$t <- d[[trait]]; family <- if (trait == "y") gaussian() else binomial()
  null <- glm(t ~ (a + b + c)^2 + (a + b + c) * x, family, d, control = list(epsilon = 1e-14))
  full <- update(null, . ~ . + g + g:a + g:b + g:c)
  X <- model.matrix(full); k <- tail(seq_len(ncol(X)), 3)
  r <- residuals(if (trait == "y") null else full, "response")
  bread <- solve(crossprod(X * sqrt(family$variance(fitted(full)))))
  V <- (bread %*% crossprod(X * r) %*% bread)[k, k]; b <- coef(full)[k]
  cat(sprintf("%.12g", c(b, sqrt(diag(V)), pchisq(b %*% solve(V, b), 3, lower.tail = FALSE))), "\\n")
}
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_adjusted_exposures_equal_rs_with_sandwich_errors(tmp_path, device):
    """The sandwich has the null model's residuals, and after a refit those of the whole model."""
    rng, n = np.random.default_rng(5), 1500
    g, (a, noise, x, other) = rng.binomial(2, 0.4, (n, 2)), rng.standard_normal((4, n))
    y = 0.5 * g[:, 0] * a + 0.8 * g[:, 1] + noise * (1 + a**2) ** 0.5
    table = pd.DataFrame({"y": y, "ill": 1 * (y > 0.8), "a": a, "b": 0.6 * a + 0.8 * other, "c": 1 * (x + other > 0)})
    table.assign(x=x, g0=g[:, 0], g1=g[:, 1]).to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "fit.R").write_text(IN_R)
    printed = subprocess.run(["Rscript", "fit.R"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    expected = np.array(printed.split(), dtype=float).reshape(2, 2, 7)
    arguments, options = (
        (g, table[["y", "ill"]], table[["a", "b", "c"]], x),
        {"exposure_curve": False, "device": device},
    )
    found = gxeflow.scan(*arguments, adjust_exposures=True, **options).variants
    ours = [
        found[column].to_numpy().reshape(2, 3, 2).transpose(0, 2, 1)
        for column in ("beta", "standard_error", "p_all_exposures")
    ]
    assert_allclose(np.dstack(ours[:2]), expected[..., :6], rtol=1e-6)
    assert_allclose(*(chi2.isf(p, 3) ** 0.5 for p in (ours[2][..., 0], expected[..., 6])), rtol=1e-6)
    alone = gxeflow.scan(*arguments, **options).variants
    assert alone.p_value[2] < 1e-3 < found.p_value[2]  # the proxy's
    assert_allclose(found.effect_allele_frequency, alone.effect_allele_frequency)
