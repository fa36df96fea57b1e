"""`robust`, the scan and the ancestry components with relatives kept, against their dense statements."""

from dataclasses import replace

import cohorts
import numpy as np
import pandas as pd
import pytest
import torch
from cohorts import DEVICE_NAMES, DEVICES
from dense_robust import penalties_of, with_penalties
from scipy.special import expit, ndtri_exp
from scipy.stats import chi2
from shared_material import reference

import gxeflow
from gxeflow.analyses import robust
from gxeflow.analyses.ancestry.fit import decompose
from gxeflow.analyses.robust.probes import make_probes
from gxeflow.cohort.relatives import Relatives
from gxeflow.errors import InputError
from gxeflow.linalg.groups import Groups

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SIZES = [2] * 60 + [3] * 25 + [4, 4, 7, 13, 19]
NONE = np.empty((1000, 0))


def related(seed, kind="normal", n=1000, m=50, sizes=SIZES, **options):
    """Families of siblings, scattered over the rows, who share half their variants and a home."""
    rng = np.random.default_rng(seed)
    matrix, e = cohorts.genotypes(rng, n, m, **options), cohorts.exposure(rng, n, kind)
    homes, pairs = rng.standard_normal((n, 2)), []
    for family in np.split(rng.permutation(n), np.cumsum(sizes))[:-1]:
        matrix[family] = np.where(rng.random((len(family), 1)) < rng.random(m) * 1.4, matrix[family[0]], matrix[family])
        homes[family] = homes[family[0]]
        pairs += [(one, other, rng.uniform(0.2, 0.3)) for k, one in enumerate(family) for other in family[:k]]
    first, second, kinship = map(np.array, zip(*pairs, strict=True))
    y = cohorts.traits(rng, matrix, e) + homes * (1 + (e / e.std())[:, None])
    return rng, matrix, e, y, (first, second, kinship)


def fit_robust(blocks, y, e, covariates, table, workspace, **options):
    context = replace(cohorts.context(e, covariates), relatives=Relatives.of(*table))
    options = {"null_traits": 0, "calibrate": False} | options
    targets, design, probes = robust.targets(y, context, options), robust.design("joint", context, options), None
    if options["calibrate"]:
        probes = make_probes(design, list(map(cohorts.variant_set, blocks)), {"matrix": np.arange(len(e))})
    found = robust.estimates(
        cohorts.totals(robust, blocks, targets, context, workspace, probes, **options), targets.statistics
    )
    in_rows = None if probes is None else np.hsplit(probes.T[np.argsort(design.order)], 3)
    return [[one for one in own if one.scale == "raw"] for own in found], in_rows


def assert_robust_matches(found, expected, tolerance=1e-7):
    for trait, own in enumerate(found):
        for one in own:
            share, se, null_se = (figures[trait] for figures in expected[one.component])
            np.testing.assert_allclose([one.estimate, one.se], [share, se], rtol=0, atol=tolerance)
            np.testing.assert_allclose(-ndtri_exp(one.log_p), share / null_se, rtol=0, atol=100 * tolerance)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize(
    ("kind", "ridge", "calibrate"), [("normal", 0.5, True), ("binary", 0.01, False), ("age", 1e-5, False)]
)
def test_robust_equals_the_reference(device, kind, ridge, calibrate, monkeypatch):
    cohorts.take_few_probes(monkeypatch)
    rng, matrix, e, y, table = related(1, kind)
    blocks, covariates, dense = (
        [matrix[:, :20], matrix[:, 20:]],
        rng.standard_normal((len(e), 2)),
        reference("relatives"),
    )
    found, probes = fit_robust(
        blocks, y, e, covariates, table, cohorts.small_tiles(device), ridge=ridge, calibrate=calibrate
    )
    known = dense.calibrate(blocks, e, covariates, table, probes, ridge) if calibrate else None
    if calibrate:
        predict, fixed = dense.predict, dense.orth(dense.nuisance((e - e.mean()) / e.std(), covariates))
        rest = (e - e.mean()) / e.std(), fixed, dense.families(table, len(e)), ridge
        counts = reference("balanced").counts(probes[:2], [predict(blocks, own, *rest)[0] for own in probes[:2]])
        mixes = counts.diagonal()[:, None] * np.linalg.inv(counts)
        dense.predict = lambda *arguments: (np.tensordot(mixes, (own := predict(*arguments))[0], 1), own[1])
    assert_robust_matches(found, dense.estimate(blocks, y, e, covariates, table, known, ridge)[0])


def test_a_family_that_a_block_fits_exactly_is_omitted_and_nearly_redundant_variants_count():
    rng, matrix, e, y, table = related(2, missing=0, dosages=True)
    matrix[:, 0] = np.isin(np.arange(len(e)), [table[0][0], table[1][0]])
    matrix[:, 1] = matrix[:, 2] + 3e-4 * rng.standard_normal(len(e))
    found, _ = fit_robust([matrix], y, e, None, table, cohorts.small_tiles(DEVICES[0]), ridge=1e-5)
    assert_robust_matches(found, reference("relatives").estimate([matrix], y, e, NONE, table, None, 1e-5)[0], 1e-6)
    assert "leave out up to 2 samples" in found[0][0].warnings[0]


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("ridge", [0.5, 0.05])
@pytest.mark.parametrize("held", [False, True])
def test_low_precision_hardly_moves_robust(device, ridge, held, monkeypatch):
    cohorts.take_low_precision(monkeypatch)
    _, matrix, e, y, table = related(3)
    workspace = cohorts.small_tiles(device, "float16", spare=10**9) if held else cohorts.small_tiles(device)
    found, _ = fit_robust([matrix], y, e, None, table, workspace, ridge=ridge)
    assert_robust_matches(found, reference("relatives").estimate([matrix], y, e, NONE, table, None, ridge)[0], 3e-4)


def test_a_family_too_large_to_leave_out_goes_into_the_verdict_and_the_others_are_still_left_out():
    _, matrix, e, y, table = related(4, sizes=[*SIZES, 21])
    found, _ = fit_robust([matrix], y, e, None, table, cohorts.small_tiles(DEVICES[0]), ridge=0.5)
    others = [column[: -21 * 20 // 2] for column in table]
    assert_robust_matches(found, reference("relatives").estimate([matrix], y, e, NONE, others, None, 0.5)[0])
    judged = gxeflow.robust(matrix, y, e, kinship=np.column_stack(table)).findings
    assert judged.note.str.contains("21 samples are in families too large").all() and "holds" not in set(judged.verdict)


@pytest.mark.parametrize("width", [1, 3, 8, 40])
def test_tiles_are_cut_anew_at_the_borders_of_groups(width):
    groups, values = Groups(30, np.array([0, 0, 3, 1, 0, 0, 0, 2])), torch.arange(30)[None]

    def overwritten():
        tile = torch.zeros((1, width + 2), dtype=torch.int64)
        for start in range(0, 30, width):
            tile[:, : min(width, 30 - start)] = values[:, start : start + width]
            yield slice(start, min(30, start + width)), tile

    pieces = [(samples, tile.clone()) for samples, tile in groups.unparted(overwritten())]
    assert torch.equal(torch.cat([tile for _, tile in pieces], 1), values)
    assert all(torch.equal(tile, values[:, samples]) for samples, tile in pieces)
    assert {samples.stop for samples, _ in pieces} <= {*range(8), 9, 11, 13, 16, 23, 30}


def scanned(matrix, y, e, table=None, **options):
    kinship = None if table is None else np.column_stack(table)
    return gxeflow.scan(matrix, y, e, kinship=kinship, **{"device": "cpu", "max_missing": 1} | options).variants


@pytest.mark.parametrize("device", DEVICE_NAMES)
@pytest.mark.parametrize("kind", ["normal", "binary"])
def test_the_scan_equals_the_reference(device, kind):
    rng, matrix, e, y, table = related(5, kind, m=20)
    traits = {
        "gaps": np.where(rng.random(len(e)) < 0.3, np.nan, y[:, 0]),
        "cases": 1.0 * (y[:, 1] > np.median(y[:, 1])),
    }
    found = scanned(
        matrix, pd.DataFrame(traits), e, table, device=device, refit=False, exposure_curve=False, min_cell_count=0
    )
    for name, trait in traits.items():
        used = ~np.isnan(trait)
        own, places = used[table[0]] & used[table[1]], used.cumsum() - 1
        pairs = places[table[0][own]], places[table[1][own]], table[2][own]
        expected = pd.DataFrame(reference("relatives").scan(matrix[used], trait[used], e[used], NONE[used], pairs))
        np.testing.assert_allclose(found[found.trait == name][expected.columns], expected, rtol=1e-6)


def dense_tests(g, r, w, terms, table):
    """χ² of the marginal, the joint and the interactions' test, with the model's errors and a full kinship matrix."""
    x = np.column_stack([np.ones(len(r)), terms])
    z = g[:, None] * x - x @ np.linalg.solve(x.T @ (w[:, None] * x), x.T @ (w[:, None] * g[:, None] * x))
    a, u, twice = z.T @ (w[:, None] * z), z.T @ r, np.zeros((len(r), len(r)))
    twice[table[0], table[1]] = twice[table[1], table[0]] = 2 * table[2]
    sizes, directions = np.linalg.eigh((r[:, None] * x).T @ twice @ (r[:, None] * x))
    b = a + a[0, 0] / w.sum() * (directions * sizes.clip(0)) @ directions.T
    beta, variance = np.linalg.solve(a, u), np.linalg.inv(a) @ b @ np.linalg.inv(a)
    return u[0] ** 2 / b[0, 0], u @ np.linalg.solve(b, u), beta[1:] @ np.linalg.solve(variance[1:, 1:], beta[1:])


@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_rare_cases_and_categories_take_the_kinship_term_before_the_saddlepoint(device):
    rng, matrix, _, y, table = related(6, n=2000, m=60, missing=0, sizes=[5] * 400)
    levels, cases = rng.integers(3, size=len(y)), 1.0 * (y[:, 0] > np.quantile(y[:, 0], 0.91))
    found = scanned(matrix, cases, np.array(list("abc"))[levels], table, device=device, refit=False)
    risk, terms = (np.bincount(levels, cases) / np.bincount(levels))[levels], np.eye(3)[levels, 1:]
    tests = [dense_tests(g, cases - risk, risk * (1 - risk), terms - terms.mean(0), table) for g in matrix.T]
    expected = chi2.sf(tests, [1, 3, 2])
    ours, is_normal = found[["p_marginal", "p_joint", "p_all_contrasts"]].to_numpy()[:60], expected > 0.05
    np.testing.assert_allclose(ours[is_normal], expected[is_normal], rtol=1e-6)
    np.testing.assert_allclose(np.log(ours[~is_normal]), np.log(expected[~is_normal]), rtol=0.15)
    assert (~is_normal).sum() > 10


@pytest.mark.parametrize("device", DEVICE_NAMES)
@pytest.mark.parametrize("baseline", [0, -4.5])
def test_a_refit_adds_the_variance_that_relatives_add_to_one_step(device, baseline):
    rng, matrix, e, y, table = related(7, n=2000, m=10, missing=0, sizes=[5] * 400)
    cases = 1.0 * (rng.random(len(e)) < expit(baseline + y[:, 0] - y[:, 0].mean()))
    options = {"device": device, "lead_p": 1, "exposure_curve": False}
    kept, apart = (scanned(matrix, cases, e, one, **options) for one in (table, None))
    steps = [scanned(matrix, cases, e, one, refit=False, **options) for one in (table, None)]
    assert kept.refitted.all() and (kept.se_g > 1.01 * apart.se_g).all()
    np.testing.assert_allclose(kept.beta, apart.beta, rtol=1e-9)
    np.testing.assert_allclose(kept.se_g**2 - apart.se_g**2, steps[0].se_g ** 2 - steps[1].se_g ** 2, rtol=1e-6)
    for p, se in {"p_value": "standard_error", "p_marginal": "se_marginal"}.items():
        np.testing.assert_allclose(chi2.isf(kept[p], 1) / chi2.isf(apart[p], 1), (apart[se] / kept[se]) ** 2, rtol=1e-5)


def test_the_models_errors_gain_what_the_sandwich_gains():
    _, matrix, e, y, table = related(8, m=10)
    gains = [
        scanned(matrix, y, e, table, errors=errors).standard_error ** 2
        - scanned(matrix, y, e, errors=errors).standard_error ** 2
        for errors in ("model", "robust")
    ]
    np.testing.assert_allclose(*gains, rtol=1e-6)
    assert (gains[0] > 0).all()


def test_a_frame_of_pairs_is_matched_by_id_in_any_order_and_faults_are_named():
    _, matrix, e, y, table = related(9, m=5)
    ids = pd.Index([f"s{number}" for number in range(len(e))])
    frame = pd.DataFrame({"Kinship": table[2], "IBS0": 0, "ID2": ids[table[0]], "#IID1": ids[table[1]]})
    ignored = pd.DataFrame({"Kinship": [0.04, 0.5, 0.25], "ID2": ["s1", "s2", "s3"], "#IID1": ["s2", "s2", "absent"]})
    named, repeated = pd.DataFrame(matrix, ids), pd.concat([frame[::-1], ignored, frame[:9]])
    found = gxeflow.scan(named, y, e, kinship=repeated, device="cpu").variants
    np.testing.assert_allclose(found.p_value, scanned(matrix, y, e, table).p_value, rtol=1e-9)
    for genotypes, kinship, message in [
        (matrix, frame, "not a row number"),
        (matrix, [[0, 1000, 0.25]], "1000.0, which is not a row number"),
        (named, [[0, 1, 0.25]], "not one of the genotypes' sample IDs"),
        (matrix, [[0, 1, 25]], "not a number of at most 1"),
        (matrix, np.eye(1000) / 2, "needs the columns"),
    ]:
        with pytest.raises(InputError, match=f"kinship: .*{message}"):
            gxeflow.robust(genotypes, y, e, kinship=kinship, device="cpu")


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_components_come_from_the_unrelated_and_the_rest_are_projected(device):
    rng = np.random.default_rng(10)
    origin, unrelated = rng.integers(3, size=300), np.arange(300) < 220
    matrix = rng.binomial(2, np.clip(rng.normal(0.4, 0.12, (3, 200)), 0.05, 0.95)[origin]).astype(float)
    matrix[220:] = matrix[0]  # a family that would be the first component
    runs, workspace = lambda: [cohorts.columns_of(matrix, device)], cohorts.small_tiles(device)
    found = decompose(runs, 300, workspace, components=2, clusters=0, seed=1, unrelated=unrelated).components
    x = (matrix - matrix[unrelated].mean(0)) / matrix.std(0)
    expected = x @ np.linalg.svd(x[unrelated], full_matrices=False)[2][:2].T
    np.testing.assert_allclose(np.abs(np.corrcoef(found.T, expected.T).diagonal(2)), 1, atol=1e-6)


@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_a_scan_with_predictions_is_one_with_the_dense_predictions_as_a_covariate(device):
    rng, matrix, e, y, table = related(11, m=90, missing=0)
    y, covariates, chromosomes = y[:, 0], rng.standard_normal((1000, 1)), 1 + np.arange(90) // 30
    dense, standard = reference("relatives"), (e - e.mean()) / e.std()
    family = Relatives.of(*table).families(1000)
    fixed = dense.orth(dense.nuisance(standard, covariates))
    r, parts = dense.remove(fixed, y), []
    blocks = np.split(matrix, 3, axis=1)
    for own, penalties in zip(blocks, penalties_of(blocks, covariates), strict=True):
        dense = with_penalties([own], [penalties], "relatives")
        u = np.array(list(dense.estimate([own], y, e, covariates, table, ridge=0.5)[1].values()))
        of_family = np.array([np.bincount(family, r * one)[family] for one in u])
        df = [[(one**2).sum()] for one in dense.bases(fixed, dense.standardised(own), standard, 0.5)]
        parts.append(np.vstack([u, u * ((u @ r)[:, None] - 2 * of_family) / df]))
    mix = np.linalg.lstsq(sum(parts).T, r)[0]
    options = {"kinship": np.column_stack(table), "maf": 0, "device": device}
    found = gxeflow.scan(matrix, y, e, covariates, predictions=True, chromosomes=chromosomes, **options).variants
    for number, own in enumerate(np.split(matrix, 3, axis=1)):
        adjusted = np.column_stack([covariates, covariates[:, 0] * e, mix @ (sum(parts) - parts[number])])
        expected = gxeflow.scan(own, y, e, adjusted, exposure_by_covariates=False, exposure_curve=True, **options)
        for column in ("beta", "standard_error", "beta_marginal"):
            np.testing.assert_allclose(found[column][chromosomes == 1 + number], expected.variants[column], atol=1e-6)
