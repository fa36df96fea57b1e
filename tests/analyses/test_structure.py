"""Components against an exact SVD, clusters against scikit-learn, and LD against NumPy's correlations."""

import cohorts
import numpy as np
import pytest
import torch
from cohorts import DEVICES, columns_of
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from gxeflow.analyses.ancestry import sharpening
from gxeflow.analyses.ancestry.fit import decompose
from gxeflow.analyses.ancestry.shared import find_shared
from gxeflow.api.arguments import genotypes_of
from gxeflow.errors import InputError
from gxeflow.genotypes import linkage
from gxeflow.genotypes.autosomes import Ends
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.kmeans import kmeans
from gxeflow.linalg.workspace import HOST


def three_populations(seed=0, n=450, m=900):
    rng = np.random.default_rng(seed)
    population, ancestral = rng.choice(3, n, p=[0.5, 0.3, 0.2]), rng.uniform(0.1, 0.9, m)
    matrix = rng.binomial(2, rng.beta(30 * ancestral, 30 * (1 - ancestral), (3, m))[population]).astype(float)
    matrix[rng.random(matrix.shape) < 0.02], matrix[:, 7] = np.nan, 1
    return matrix, population


def ancestry(matrix, device=HOST, **options):
    def runs():
        return (columns_of(part, device) for part in np.array_split(matrix, 3, axis=1))

    return decompose(runs, len(matrix), cohorts.small_tiles(device), **{"clusters": 0, "seed": 1} | options)


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_components_and_clusters_agree_with_exact_methods(device):
    matrix, population = three_populations()
    found = ancestry(matrix, device, components=4, clusters=3)
    centred = np.delete(np.nan_to_num(matrix - np.nanmean(matrix, 0)), 7, axis=1)
    left, singular, _ = np.linalg.svd(centred / centred.std(0, ddof=1), full_matrices=False)
    exact = left[:, :4] * singular[:4] / np.sqrt(899)
    exact *= np.sign((exact * found.components).sum(0))
    np.testing.assert_allclose(found.components, exact, rtol=0, atol=1e-4 * np.abs(exact).max())
    np.testing.assert_allclose(found.explained, singular[:4] ** 2 / (singular**2).sum(), rtol=1e-8)
    assert adjusted_rand_score(found.clusters, KMeans(3, n_init=10, random_state=0).fit_predict(exact)) == 1
    assert found.clusters.tolist() == (population + 1).tolist() and found.n_variants == 899 and not found.notes


@pytest.mark.parametrize("components", [4, 24])
@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_a_large_studys_rough_components_are_close_to_the_exact_ones(device, components):
    matrix, _ = three_populations()
    exact, rough = (ancestry(matrix, device, components=components, clusters=3, roughly=so) for so in (False, True))
    errors = np.linalg.norm(rough.components - exact.components, axis=0) / np.linalg.norm(exact.components, axis=0)
    assert errors[:2].max() < 2e-4 and errors.max() < 1e-2  # only the first two are not noise
    np.testing.assert_allclose(rough.explained, exact.explained, rtol=1e-4)
    assert rough.clusters.tolist() == exact.clusters.tolist() and not rough.notes


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_a_strong_components_rounding_does_not_swamp_the_weak_ones(device):
    rng = np.random.default_rng(3)
    matrix = 1 + np.outer(rng.standard_normal(450), rng.uniform(0.1, 0.2, 900)) + 0.02 * rng.standard_normal((450, 900))
    exact, rough = (ancestry(matrix, device, components=24, roughly=so) for so in (False, True))
    assert exact.explained[0] > 5000 * exact.explained[1] and not rough.notes  # as in a biobank of two continents
    errors = np.linalg.norm(rough.components - exact.components, axis=0) / np.linalg.norm(exact.components, axis=0)
    assert errors.max() < 1e-2


@pytest.mark.parametrize("roughly", [False, True])
def test_more_components_than_the_genotypes_have_are_refused(roughly):
    matrix = three_populations(n=60)[0][:, :6]
    assert ancestry(matrix, components=6, roughly=roughly).explained.sum() == pytest.approx(1)
    with pytest.raises(InputError, match=r"ancestry\.components.*only 6"):
        ancestry(matrix, components=7, roughly=roughly)


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_overlapping_clusters_are_as_tight_as_scikit_learns(device):
    rng = np.random.default_rng(1)
    points = rng.standard_normal((1500, 4)) + 2 * rng.standard_normal((6, 4))[rng.integers(6, size=1500)]
    whole, tiled = (
        kmeans(torch.from_numpy(points).to(device), 6, seed=3, tile_entries=size).cpu().numpy()
        for size in (10**6, 2000)
    )
    inertia = sum(len(part := points[whole == k]) * part.var(0).sum() for k in range(6))
    assert inertia <= 1.0001 * KMeans(6, n_init=10, random_state=0).fit(points).inertia_
    assert whole.tolist() == tiled.tolist() and (np.diff(np.bincount(whole)) <= 0).all()


def test_no_cluster_is_empty_though_points_coincide():
    points = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(10, 1)
    assert kmeans(points, 5, seed=0).bincount(minlength=5).min() >= 1


def reader(matrix):
    return lambda places: matrix.T[places].astype(np.float32)


@given(
    seed=st.integers(0, 99), window=st.integers(2, 700), step=st.integers(1, 40), r2=st.sampled_from([0.1, 0.3, 0.9])
)
def test_pruning_leaves_no_linked_pair_and_removes_only_linked_variants(seed, window, step, r2):
    matrix = cohorts.genotypes(np.random.default_rng(seed), 150, 1100, copies=5)
    kept = linkage.prune(reader(matrix), np.nanmean(matrix, 0) / 2, window=window, step=step, r2=r2)
    squares, together = np.corrcoef(np.nan_to_num(matrix - np.nanmean(matrix, 0)).T) ** 2, np.zeros((1100, 1100), bool)
    for start in range(0, 1100, step):
        together[start : start + window, start : start + window] = True
    squares = np.where(together & ~np.eye(1100, dtype=bool), squares, 0)
    assert squares[np.ix_(kept, kept)].max() <= r2 + 1e-5
    assert (squares[~kept].max(1, initial=0) > r2 - 1e-5).all()


def test_of_a_linked_pair_the_rarer_goes():
    common = np.arange(200) % 3.0
    matrix = np.column_stack([np.where(np.arange(200) < 10, 0, common), common, 2 - common])
    assert linkage.prune(reader(matrix), matrix.mean(0) / 2, window=5, step=1, r2=0.5).tolist() == [False, True, False]


def test_a_border_moves_to_the_gap_between_two_regions():
    rng = np.random.default_rng(2)
    regions = [rng.standard_normal((2000, 1)) + rng.standard_normal((2000, size)) for size in (47, 53)]
    read = reader(np.hstack(regions))
    assert linkage.weakest_border(read, 50, 6, 100) == 47
    assert len(linkage.tagged_across(read, np.arange(47), np.arange(47, 100))) == 0
    assert len(linkage.tagged_across(read, np.arange(50), np.arange(50, 100))) == 53


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_found_ancestry_is_nearly_the_best_sum_of_genotypes_however_often_it_is_sharpened(device, monkeypatch):
    rng, n, m, r = np.random.default_rng(4), 2500, 600, 0.95
    people, liabilities = np.arange(n) % 2, rng.standard_normal((2, n, m))
    for j in (j for j in range(m) if j % 10):
        liabilities[..., j] = r * liabilities[..., j - 1] + np.sqrt(1 - r**2) * liabilities[..., j]
    calls = (liabilities < 0.22 * rng.standard_normal((2, m))[people]).sum(0).astype(np.int8)
    held = genotypes_of(calls, np.repeat([1, 2], m // 2))
    allocation = Allocation() if device == HOST else Allocation((device,), (10**10,))

    def missed(rounds):
        monkeypatch.setattr(sharpening, "ROUNDS", rounds)
        found = find_shared(Ends.of(held.files), held.rows, np.empty((n, 0)), None, m, allocation)
        return 1 - np.corrcoef(found.components.T, people)[0, -1] ** 2

    columns = np.column_stack([np.ones(n), calls])
    least = np.linalg.lstsq(columns, people)[1][0] / (n - m - 1) / people.var()
    usual, plain, often = map(missed, (sharpening.ROUNDS, 0, 6))
    assert max(usual, often) < 1.3 * least < plain / 1.3
