"""The shortcuts that a scan takes for many samples, each against the exact arithmetic."""

import copy
from dataclasses import replace

import cohorts
import numpy as np
import pytest
import torch
from cohorts import DEVICES, columns_of
from scipy.special import expit

from gxeflow.analyses.scan import run, scanner, weights
from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES, COARSE_STORED_BYTES
from gxeflow.analyses.scan.families import family_of, saddlepoint
from gxeflow.analyses.scan.family import TraitModel, fit_null
from gxeflow.analyses.scan.loadings import Loadings
from gxeflow.analyses.scan.null_model import null_design
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.genotypes import on_device
from gxeflow.genotypes.encoding import to_dosages
from gxeflow.linalg import newton, sums
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.columns import DosageColumns
from gxeflow.linalg.kernels import kernels_for, row_products, tilted_sums
from gxeflow.linalg.workspace import Workspace

pytestmark = pytest.mark.parametrize("device", DEVICES, ids=str)
N = COARSE_FROM_SAMPLES


def scan(matrix, y, e, covariates, device, arithmetic=None, unit=None, levels=(), **options):
    options = cohorts.settings("scan", **options)
    design = null_design(replace(cohorts.context(e, covariates), exposure_levels=levels), options)
    family = family_of(y, options)
    model = TraitModel.of(np.ones(len(y), bool), family, design, fit_null(family, design, y), y.copy)
    forced = arithmetic if device.type == "cpu" else None
    workspace = Workspace((device,), Workspace.on_cpu(matrix.shape[1]).placement, forced_arithmetic=forced)
    is_wide = unit == sums.SMALL_UNIT and workspace.has_short_products
    testing = scanner.Scanner([model], options, {"maf": 0, "missing": 1}, workspace, is_wide=is_wide)
    columns = (
        DosageColumns.of(torch.from_numpy(to_dosages(matrix.T, unit)).to(device))
        if unit
        else columns_of(matrix, device)
    )
    return testing(columns, np.nanmean(matrix, 0))[0]


def log_p(results):
    return np.column_stack([results.log_p, results.log_p_joint, results.log_p_marginal])


def assert_within_the_bounds(coarse, exact):
    """As they are printed, z and standard errors are close. Leads and small interaction p-values are exact."""
    assert coarse.withheld.tolist() == exact.withheld.tolist()
    is_exact = (exact.log_p.min(1) < np.log(1e-4)) | (exact.log_p_joint < np.log(5e-8))
    assert (coarse.digits[is_exact] == 7).all() and (coarse.exposure_digits[is_exact] == 7).all()
    np.testing.assert_allclose(log_p(coarse)[is_exact], log_p(exact)[is_exact], rtol=0, atol=1e-7)
    pairs = ("beta", "se"), ("beta_g", "se_g"), ("beta_marginal", "se_marginal"), ("beta_exposure", "se_exposure")
    for names in pairs:
        digits = coarse.exposure_digits if "se_exposure" in names else coarse.digits
        as_printed = np.vectorize(lambda value, count: float(f"{value:.{count}g}"))
        beta, se = (as_printed(getattr(coarse, name).T, digits) for name in names)
        true_beta, true_se = (getattr(exact, name).T for name in names)
        np.testing.assert_allclose(beta / se, true_beta / true_se, rtol=0, atol=0.005)
        np.testing.assert_allclose(se, true_se, rtol=0.002)
        assert not (np.abs(getattr(coarse, names[1]).T / true_se - 1) > 10.0 ** (1 - digits.astype(int)) / 2).any()
    return is_exact


def counting_exact(monkeypatch):
    counts, take_again = [], run.sum_some_columns
    monkeypatch.setattr(run, "sum_some_columns", lambda *call: counts.append(len(call[1])) or take_again(*call))
    return counts


@pytest.mark.parametrize("arithmetic", ["integer", "float32", *["avx2"] * ("avx2" in cohorts.ARITHMETICS)])
@pytest.mark.parametrize("errors", ["robust", "model"])
def test_coarse_weights_keep_to_the_bounds_whatever_the_covariates_explain(device, monkeypatch, arithmetic, errors):
    """Among the covariates are ancestry, a lead variant, one that nearly copies a variant, and a rare level."""
    rng = np.random.default_rng(0)
    matrix, e = cohorts.genotypes(rng, N, 120, missing=0.01), cohorts.exposure(rng, N, "age")
    ancestry = rng.random(N)
    matrix[:, :20] = rng.binomial(2, 0.05 + 0.9 * ancestry[:, None], (N, 20))
    known = np.nan_to_num(matrix[:, 30:32], nan=1)
    copy, level = known[:, 1] + 0.01 * rng.standard_normal(N), np.arange(N) < 15
    covariates = np.column_stack([ancestry, known[:, 0], copy, level, rng.standard_normal(N)])
    y = 0.3 * cohorts.traits(rng, matrix, e, 1)[:, 0] + ancestry + rng.standard_normal(N)
    coarse = scan(matrix, y, e, covariates, device, arithmetic, errors=errors)
    monkeypatch.setattr(weights, "COARSE_FROM_SAMPLES", N + 1)
    is_exact = assert_within_the_bounds(coarse, scan(matrix, y, e, covariates, device, "float32", errors=errors))
    assert is_exact.sum() > 5 and (coarse.digits < 7).sum() > 30


@pytest.mark.parametrize("unit", [None, 255])
@pytest.mark.parametrize(("fst", "exposure"), [(1e-4, "skewed"), (0.1, "normal"), (0.1, "skewed"), (0.1, "binary")])
def test_mixed_ancestry_and_skewed_columns_keep_to_the_bounds_and_most_need_no_second_pass(
    device, monkeypatch, fst, exposure, unit
):
    rng = np.random.default_rng(4)
    group, p = rng.choice(3, N, p=[0.7, 0.2, 0.1]), rng.uniform(0.05, 0.5, 150)
    matrix = rng.binomial(2, rng.beta(p * (1 - fst) / fst, (1 - p) * (1 - fst) / fst, (3, 150))[group]).astype(float)
    matrix[rng.random(matrix.shape) < 0.02 * (group[:, None] == 2)] = np.nan
    covariates = np.column_stack([np.eye(3)[group, 1:], np.zeros((N, 3))]) + 0.02 * rng.standard_normal((N, 5))
    e = rng.standard_normal(N) + 0.3 * group
    y = np.exp(0.6 * rng.standard_normal(N) * np.sqrt(0.8 + 0.2 * e**2))
    e = {"skewed": np.where(e < -0.5, 0, np.exp(e)), "normal": e, "binary": 1.0 * (e > 1.2)}[exposure]
    taken_again = counting_exact(monkeypatch)
    coarse = scan(matrix, y, e, covariates, device, unit=unit)
    assert sum(taken_again) < len(p) / 4
    monkeypatch.setattr(weights, "COARSE_FROM_SAMPLES", N + 1)
    assert_within_the_bounds(coarse, scan(matrix, y, e, covariates, device, "float32"))


@pytest.mark.parametrize(("shares", "n_distinct"), [((0.95, 0.05), 10), ((0.5, 0.3, 0.1, 0.07, 0.03), 40)])
def test_with_categories_most_products_follow_from_others_within_the_bounds(device, monkeypatch, shares, n_distinct):
    rng = np.random.default_rng(7)
    group, covariates = rng.choice(len(shares), N, p=shares), rng.standard_normal((N, 3))
    matrix = rng.binomial(2, expit(rng.uniform(-2, 0, 100) + covariates[:, :1] * rng.normal(0, 0.2, 100))).astype(float)
    y, levels = rng.standard_normal(N) * (1 + group / 3) + covariates[:, 0], list("abcde")[: len(shares)]
    arguments, made, distinct = (matrix, y, 1.0 * group, covariates, device), [], weights.Distinct.of
    monkeypatch.setattr(weights.Distinct, "of", lambda *call: made.append(distinct(*call)) or made[-1])
    taken_again = counting_exact(monkeypatch)
    coarse = scan(*arguments, levels=levels)
    assert len(made[0].places) == n_distinct
    assert sum(taken_again) < 25
    monkeypatch.setattr(weights, "COARSE_FROM_SAMPLES", N + 1)
    assert_within_the_bounds(coarse, scan(*arguments, "float32", levels=levels))


@pytest.mark.parametrize(
    ("unit", "arithmetic"), [(255, "integer"), (16_384, "integer"), (30_000, "integer"), (255, None), (30_000, None)]
)
def test_dosages_in_whole_steps_give_the_numbers_of_float64(device, monkeypatch, unit, arithmetic):
    rng = np.random.default_rng(3)
    calls, e = rng.binomial(2, np.linspace(0.01, 0.99, 24), (N, 24)), rng.standard_normal(N)
    matrix = (
        np.rint(np.clip(calls + (rng.random(calls.shape) < 0.2) * rng.normal(0, 0.3, calls.shape), 0, 2) * unit) / unit
    )
    matrix[:, ::3][rng.random((N, 8)) < 0.02], matrix[:, 1] = np.nan, 2
    covariates = np.column_stack([rng.standard_normal(N), calls[:, 7] + rng.standard_normal(N)])
    y = 0.05 * calls[:, 4:12].sum(1) * (1 + e) + rng.standard_normal(N)
    whole = scan(matrix, y, e, covariates, device, arithmetic, unit)
    monkeypatch.setattr(weights, "COARSE_FROM_SAMPLES", N + 1)
    exact = scan(matrix, y, e, covariates, device, "float32")
    assert assert_within_the_bounds(whole, exact).sum() > 3 and whole.withheld[1]
    np.testing.assert_allclose(whole.frequency, exact.frequency, rtol=1e-12)


@pytest.mark.parametrize("unit", [255, 256])
def test_the_largest_dosages_and_slices_have_exact_sums(device, unit):
    rng, digits = np.random.default_rng(0), [-(2**14), 2**14 - 1, 2**14, -(2**22) - 2**14]
    whole = np.column_stack([np.tile(digits, (1500, 1)), rng.integers(-(2**22), 2**22, 1500)])
    matrix = np.column_stack([np.zeros(1500), np.full(1500, 2), rng.integers(2 * unit + 1, size=1500) / unit])
    workspace = Workspace((device,), Workspace.on_cpu(3).placement)
    product = sums.WeightedSums(torch.from_numpy(whole).to(device, torch.float64), 1, workspace)
    columns = DosageColumns.of(torch.from_numpy(to_dosages(matrix.T, unit)).to(device))
    found = product(columns, torch.zeros(3, dtype=torch.float64)).observed.cpu()
    np.testing.assert_allclose(found, matrix.T @ whole, rtol=1e-13, atol=1e-5)


@pytest.mark.parametrize("missing", [0, 0.02])
def test_traits_with_shared_and_with_other_samples_keep_to_the_bounds_in_one_pass(device, monkeypatch, missing):
    rng, n, options = np.random.default_rng(6), N + 2000, cohorts.settings("scan")
    matrix, e = rng.binomial(255, np.linspace(0.1, 0.9, 12), (n, 12)) * 2 / 255, np.exp(rng.standard_normal(n))
    matrix[rng.random(matrix.shape) < missing] = np.nan
    covariates, traits = rng.standard_normal((n, 2)), rng.standard_normal((3, n))
    sets = [np.arange(n) >= 1000, np.arange(n) < n - 2000]
    designs, models = [null_design(cohorts.context(e[own], covariates[own]), options) for own in sets], []
    for y, number in zip(traits, (0, 1, 0), strict=True):
        own, design = y[sets[number]], designs[number]
        family = family_of(own, options)
        models.append(TraitModel.of(sets[number], family, design, fit_null(family, design, own), own.copy))
    workspace = Workspace((device,), Workspace.on_cpu(12).placement)
    columns = DosageColumns.of(torch.from_numpy(to_dosages(matrix.T, 255)).to(device))
    together = scanner.Scanner(models, options, {"maf": 0, "missing": 1}, workspace)(columns, np.nanmean(matrix, 0))
    monkeypatch.setattr(weights, "COARSE_FROM_SAMPLES", n + 1)
    for found, y, own in zip(together, traits, (sets[0], sets[1], sets[0]), strict=True):
        assert (found.digits < 7).any()
        assert_within_the_bounds(found, scan(matrix[own], y[own], e[own], covariates[own], device, "float32"))


def test_the_series_gives_the_tails_of_the_whole_saddlepoint(device, monkeypatch):
    rng = np.random.default_rng(1)
    matrix, e = rng.binomial(2, np.geomspace(0.002, 0.5, 100), (N, 100)).astype(float), rng.standard_normal(N)
    y = (rng.random(N) < expit(-3.2 + 0.3 * e + (matrix - matrix.mean(0)) @ rng.normal(0, 0.1, 100))).astype(float)
    tails, by_series = [], saddlepoint._log_tail_by_series
    monkeypatch.setattr(saddlepoint, "_log_tail_by_series", lambda *call: tails.append(by_series(*call)) or tails[-1])
    short = scan(matrix, y, e, None, device, refit=False)
    monkeypatch.setattr(weights, "COARSE_FROM_SAMPLES", N + 1)
    n_short, quick = sum(np.isfinite(one).sum() for one in tails[::2]), scan(matrix, y, e, None, device, refit=False)
    assert_within_the_bounds(short, quick)
    np.testing.assert_allclose(log_p(short), log_p(quick), rtol=0, atol=1e-3)
    assert n_short > 10 and 0.3 < np.isfinite(np.concatenate(tails)).mean() < 1
    monkeypatch.setattr(saddlepoint, "available", lambda device: False)
    np.testing.assert_allclose(log_p(quick), log_p(scan(matrix, y, e, None, device, refit=False)), rtol=0, atol=1e-6)


def test_the_search_in_float32_gives_the_tails_of_a_skewed_exposure(device, monkeypatch):
    rng = np.random.default_rng(6)
    matrix, e = rng.binomial(2, np.geomspace(0.005, 0.5, 200), (N, 200)).astype(float), rng.lognormal(0, 1, N)
    y = (rng.random(N) < 0.02).astype(float)
    searched, search = [], saddlepoint.log_tail_by_search
    monkeypatch.setattr(
        saddlepoint, "log_tail_by_search", lambda z, *rest: searched.extend(z.dtype for _ in z) or search(z, *rest)
    )
    rough = scan(matrix, y, e, None, device, refit=False)
    assert searched.count(torch.float32) > 5
    monkeypatch.setattr(weights, "COARSE_FROM_SAMPLES", N + 1)
    assert_within_the_bounds(rough, scan(matrix, y, e, None, device, refit=False))


def test_small_effects_are_refitted_only_if_notable_and_one_step_is_close(device, monkeypatch):
    rng = np.random.default_rng(5)
    matrix, e = rng.binomial(2, np.geomspace(0.01, 0.5, 60), (2 * N, 60)).astype(float), rng.standard_normal(2 * N)
    effects = (matrix - matrix.mean(0)) / matrix.std(0) @ np.append(np.full(59, 0.05), 0.1)
    y = (rng.random(2 * N) < expit(-1.6 + 0.5 * e + effects)).astype(float)
    spared = scan(matrix, y, e, None, device)
    monkeypatch.setattr(weights, "COARSE_FROM_SAMPLES", 2 * N + 1)
    every = scan(matrix, y, e, None, device)
    is_lead = every.log_p_joint < np.log(5e-8)
    assert is_lead.any() and spared.refitted[is_lead].all() and (every.refitted - spared.refitted).sum() > 10
    np.testing.assert_allclose(log_p(spared)[is_lead], log_p(every)[is_lead], rtol=1e-7)
    np.testing.assert_allclose(spared.beta / spared.se, every.beta / every.se, rtol=0, atol=0.1)


def test_refits_are_the_same_with_all_pairs_of_columns_at_hand(device, monkeypatch):
    rng = np.random.default_rng(2)
    matrix, e, covariates = cohorts.genotypes(rng, 3000, 20), rng.standard_normal(3000), rng.standard_normal((3000, 2))
    y = (rng.random(3000) < 0.2).astype(float)
    paired = scan(matrix, y, e, covariates, device, lead_p=0.1)
    monkeypatch.setattr(newton, "FITS_FOR_PAIRS", 100)
    singly = scan(matrix, y, e, covariates, device, lead_p=0.1)
    assert paired.refitted.all()
    np.testing.assert_allclose(log_p(paired), log_p(singly), rtol=1e-8)


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_refits_do_not_depend_on_the_cheap_steps_that_begin_them(device, monkeypatch, share):
    rng = np.random.default_rng(8)
    matrix, e = rng.binomial(2, np.geomspace(0.005, 0.5, 20), (4000, 20)).astype(float), rng.standard_normal(4000)
    covariates = np.column_stack([matrix[:, -1] + rng.standard_normal(4000), np.exp(e + rng.standard_normal(4000))])
    odds = (matrix - matrix.mean(0))[:, 1::6] @ [2.5, -1.5, 1, 1.2] + 0.4 * matrix[:, 10] * e + 0.3 * covariates[:, 0]
    y = (rng.random(4000) < expit(np.log(share) + odds)).astype(float)
    quick = scan(matrix, y, e, covariates, device, lead_p=0.1)
    monkeypatch.setattr(newton, "APPROACHING_STEPS", 0)
    plain = scan(matrix, y, e, covariates, device, lead_p=0.1)
    assert quick.refitted.sum() > 15 and quick.withheld.tolist() == plain.withheld.tolist()
    np.testing.assert_allclose(log_p(quick), log_p(plain), rtol=1e-4)
    np.testing.assert_allclose(quick.beta, plain.beta, rtol=1e-7)


def diseases_of_other_samples(rng, n, n_variants, options):
    matrix = rng.binomial(2, np.geomspace(0.02, 0.5, n_variants), (n, n_variants)).astype(float)
    e, covariates = rng.standard_normal(n), matrix[:, -2:] + rng.standard_normal((n, 2))
    odds = -3 + 0.3 * e + (matrix - matrix.mean(0))[:, ::7].sum(1) * 0.4
    matrix[rng.random(matrix.shape) < 0.01] = np.nan
    models = []
    for share in (1, 0.9, 0.85):
        own, y = rng.random(n) < share, (rng.random(n) < expit(odds)).astype(float)
        design, family = null_design(cohorts.context(e[own], covariates[own]), options), family_of(y, options)
        models.append(TraitModel.of(own, family, design, fit_null(family, design, y[own]), y[own].copy))
    return matrix, models


@pytest.mark.parametrize("is_dosed", [False, True])
def test_the_short_series_is_that_of_the_loadings_for_traits_with_other_samples(device, monkeypatch, is_dosed):
    rng, options, n = np.random.default_rng(9), cohorts.settings("scan", refit=False), N * 5 // 4 + 3
    matrix, models = diseases_of_other_samples(rng, n, 150, options)
    power_sums, compared = Loadings.power_sums, []

    def checked(self, chosen, mix, weights):
        found, z = power_sums(self, chosen, mix, weights), self.read(chosen, mix, torch.float64)
        powers = z[:, None] ** torch.arange(2, 9, device=device)[:, None] * weights
        compared.append(((found - powers.sum(2)).abs() / powers.abs().sum(2)).amax(0))
        return found

    monkeypatch.setattr(Loadings, "power_sums", checked)
    workspace, doses = (
        Workspace((device,), Workspace.on_cpu(150).placement),
        rng.choice([0.5, 1], n) if is_dosed else None,
    )
    testing = scanner.Scanner(models, options, {"maf": 0, "missing": 1}, workspace, doses)
    testing(columns_of(matrix, device), np.nanmean(matrix, 0))
    assert len(compared) == 3 and torch.stack(compared).max() < 5e-3
    assert torch.stack(compared)[:, 0].max() < 1e-4  # the variance


def test_suspects_that_wait_for_later_runs_are_refitted_as_in_one_run(device, monkeypatch):
    options, qc = cohorts.settings("scan"), cohorts.settings("qc", maf=0)
    matrix, models = diseases_of_other_samples(np.random.default_rng(4), 6000, 80, options)
    variants, rows = cohorts.variant_set(matrix), {"matrix": np.arange(len(matrix))}
    batches, refit = [], type(models[0].family).refit
    allocation = Allocation((device,), (10**11,)) if device.type == "cuda" else Allocation()
    monkeypatch.setattr(type(models[0].family), "refit", lambda *call: batches.append(len(call[1])) or refit(*call))

    def scanned(run):
        monkeypatch.setitem(on_device.VARIANTS_AT_ONCE, device.type, run)
        planned = {number: scanner.Planned(50, model.members) for number, model in enumerate(models)}
        found = scanner.scan_blocks([variants], rows, planned, lambda _: models, options, qc, allocation)
        copies = [copy.deepcopy(one.results) for one in found]  # as they are when they are handed on
        return [ScanResults.joined([one[trait] for one in copies]) for trait in range(3)]

    waited, n_batches, at_once = scanned(5), len(batches), scanned(80)
    assert n_batches <= 9 and sum(batches[:n_batches]) == sum(batches[n_batches:]) > 20
    for one, other in zip(waited, at_once, strict=True):
        for name, values in vars(one).items():
            np.testing.assert_allclose(values, getattr(other, name), rtol=1e-6, err_msg=name)


def test_stored_results_keep_the_exact_variants_digits_in_less_room(device):
    rng = np.random.default_rng(7)
    matrix, e = rng.binomial(2, 0.3, (N, 100)).astype(float), rng.standard_normal(N)
    matrix[:, 5] = 1
    found = scan(matrix, 0.3 * matrix[:, 3] * e + rng.standard_normal(N), e, None, device)
    records, is_exact = found.as_records(), found.digits == 7
    stored = ScanResults.of_records(records)
    assert is_exact[3] and len(records) < 105 and records.itemsize <= COARSE_STORED_BYTES
    for name, values in vars(found).items():
        np.testing.assert_allclose(getattr(stored, name), values, rtol=2e-7, err_msg=name)
    for name in ("beta", "se", "log_p", "log_p_joint", "beta_marginal"):
        np.testing.assert_allclose(getattr(stored, name)[is_exact], getattr(found, name)[is_exact], rtol=1e-14)


def test_sums_of_powers(device):
    rng = np.random.default_rng(3)
    values, factors = rng.uniform(-1, 1, (7, 2500)), rng.standard_normal((15, 2500))
    found = kernels_for(device).power_sums(*(torch.from_numpy(part).to(device) for part in (values, factors)))
    np.testing.assert_allclose(found.cpu(), (values[:, None] ** np.arange(2, 17)[:, None] * factors).sum(2), atol=1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float64, 1e-10)])
def test_the_loops_over_a_few_long_rows(device, dtype, tolerance):
    rng, n = np.random.default_rng(4), 4999
    values, mix, terms, slopes, basis = (
        rng.standard_normal(shape) for shape in [(19, n), (19, 2), (2, n), (19, 5), (5, n)]
    )

    def on_device(*arrays):
        return [torch.tensor(one, dtype=dtype, device=device) for one in arrays]

    found = kernels_for(device).scale_and_add(*on_device(values, mix, terms, slopes, basis))
    np.testing.assert_allclose(found.cpu(), values * (mix @ terms) + slopes @ basis, atol=tolerance)
    left, right = rng.standard_normal((2, 3, 5, n))
    found = row_products(*(one[:, 1:] for one in on_device(left, right)))
    np.testing.assert_allclose(found.cpu(), left[:, 1:] @ right[:, 1:].mT, atol=tolerance)
    rows, tilts, logits = np.array([3, 0, 3]), np.array([2.0, 5, -4]), rng.normal(-3, 1, n)
    z, own_tilts, own_logits = on_device(values / 10, tilts, logits)
    found = tilted_sums(z, torch.from_numpy(rows).to(device), own_tilts, own_logits, with_cumulant=True)
    z, chances = values[rows] / 10, expit(logits)
    tilted = expit(logits + (moved := z * tilts[:, None]))
    expected = (
        z * (tilted - chances),
        z**2 * tilted * (1 - tilted),
        np.log1p(chances * np.expm1(moved)) - moved * chances,
    )
    np.testing.assert_allclose(found.cpu(), np.sum(expected, 2), atol=tolerance)
