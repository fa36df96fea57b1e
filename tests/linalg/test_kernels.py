"""Each kernel against NumPy, on every device that is present."""

import cohorts
import dense
import numpy as np
import pytest
import torch
from cohorts import DEVICES, columns_of
from hypothesis import given
from hypothesis import strategies as st

from gxeflow.files.jit import compiled
from gxeflow.genotypes.quality import sum_steps
from gxeflow.linalg.cholesky import inverse_forms_together
from gxeflow.linalg.columns import CodedColumns, Codes, ScaledColumns, read, standardised
from gxeflow.linalg.kernels import available, kernels_for, multiply_bytes
from gxeflow.linalg.packing import NO_DOSAGE
from gxeflow.linalg.parallel import run_apart
from gxeflow.linalg.ranks import RankedProduct, rank_normalised, ranked_by_sorting
from gxeflow.linalg.some_sums import Factored, add_some_samples, sum_some_columns
from gxeflow.linalg.sums import WeightedSums

pytestmark = pytest.mark.parametrize("device", DEVICES, ids=str)
seeds = st.integers(0, 2**32)


def whole(columns):
    return read(columns, slice(0, columns.n_samples), slice(0, len(columns))).cpu().numpy().T


def test_the_kernels_run_here(device):
    assert available(device)


@given(seed=seeds, n=st.sampled_from([31, 32, 64, 65, 300, 2500]))
def test_packing_keeps_values_counts_and_gaps(device, seed, n):
    rng = np.random.default_rng(seed)
    matrix = cohorts.genotypes(rng, n, 37, missing=0.1)
    chosen = rng.permutation(n)[: n - 3]
    codes = columns_of(matrix, device).codes.take(torch.from_numpy(chosen))
    matrix = matrix[chosen]
    np.testing.assert_array_equal(whole(CodedColumns.imputed(codes)), dense.imputed(matrix))
    counts = [(matrix == 0).sum(0), (matrix == 1).sum(0), (matrix == 2).sum(0), np.isnan(matrix).sum(0)]
    np.testing.assert_array_equal(codes.counts.cpu().T, counts)
    offsets, gaps = codes.gaps
    np.testing.assert_array_equal(gaps.cpu(), np.isnan(matrix).T.nonzero()[1])
    sums, shared = kernels_for(device).sum_over_gaps(codes.words[5:], codes.n_samples, offsets, gaps)
    absent = np.isnan(matrix).astype(int)
    np.testing.assert_array_equal(sums.cpu(), absent.T @ np.nan_to_num(matrix, nan=3)[:, 5:])
    np.testing.assert_array_equal(shared.cpu(), absent.T @ absent[:, 5:])


def test_gaps_are_listed_in_long_columns_however_many_there_are(device):
    absent = np.random.default_rng(0).random((40_000, 5)) < [0.5, 0, 1, 0.002, 0]
    offsets, gaps = columns_of(np.where(absent, np.nan, 1), device).codes.gaps
    np.testing.assert_array_equal(offsets.diff().cpu(), absent.sum(0))
    np.testing.assert_array_equal(gaps.cpu(), absent.T.nonzero()[1])


@given(seed=seeds, n=st.integers(1, 300), share=st.sampled_from([0.05, 0.3, 0.7, 0.97, 1]))
def test_samples_in_ascending_order_close_up_and_leave_zeros_after_them(device, seed, n, share):
    rng = np.random.default_rng(seed)
    codes, chosen = rng.integers(4, size=(3, 4 * n)), np.union1d(np.flatnonzero(rng.random(4 * n) < share), [0])
    packed = torch.from_numpy((codes.reshape(3, n, 4) << [0, 2, 4, 6]).sum(2).astype(np.uint8))
    words = Codes.gather([(packed, torch.from_numpy(chosen))], (len(chosen), 3), device, recoding=(2, 3, 1, 0)).words
    found = (words.cpu().numpy()[..., None] >> np.arange(0, 64, 2) & 3).reshape(3, -1)
    np.testing.assert_array_equal(found[:, : len(chosen)], np.array([2, 3, 1, 0])[codes[:, chosen]])
    assert not found[:, len(chosen) :].any()


def test_the_coarse_weights_of_many_gaps_add_up_exactly(device):
    rng = np.random.default_rng(0)
    absent, weights = rng.random((9000, 5)) < [0, 0.9, 0, 0.3, 0], rng.integers(30_000, 32_000, (9000, 3))
    sums = WeightedSums(torch.from_numpy(weights).to(device, torch.float32), 1, cohorts.small_tiles(device))
    found = sums(columns_of(np.where(absent, np.nan, 1), device), torch.zeros(5, dtype=torch.float64))
    np.testing.assert_array_equal(found.gaps.cpu(), absent.T @ weights)


def test_tasks_that_run_apart_have_one_thread_each_and_restore_the_count(device):
    before, seen = torch.get_num_threads(), []
    torch.set_num_threads(3)
    run_apart([lambda: seen.append(torch.get_num_threads())] * 4, device)
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert (seen, after) == ([1 if device.type == "cpu" else 3] * 4, 3)


def test_gathering_recodes(device):
    packed = torch.tensor([[0b11_10_01_00]], dtype=torch.uint8)
    codes = Codes.gather([(packed, torch.tensor([3, 0, 1, 2, 0]))], (5, 1), device, recoding=(2, 3, 1, 0))
    assert int(codes.words[0, 0]) == 0b10_01_11_10_00


@given(
    seed=seeds,
    n=st.sampled_from([40, 96, 333, 3000]),
    kind=st.sampled_from(["normal", "skewed", "tied", "age", "binary", "scores", "adjacent"]),
    levels=st.sampled_from(["raw", "standardised", "ranked"]),
)
def test_ranks_from_prefix_sums_equal_a_sort(device, seed, n, kind, levels):
    rng = np.random.default_rng(seed)
    matrix = cohorts.genotypes(rng, n, 24, missing=0.05)
    matrix[:, 0] = 2
    matrix[:, 1] = rng.permutation(np.resize([0.0, 2, 1, 1], n)) if n % 4 == 0 else 0  # a mean of exactly 1
    if kind == "scores":  # symmetric up to rounding, so products of opposite levels tie or miss by one bit
        e = dense.rn(np.arange(n))
    elif kind == "adjacent":  # neighbouring floats, whose products round together
        e = 1.7 + np.spacing(1.7) * rng.integers(0, 50, n)
    else:
        e = cohorts.exposure(rng, n, kind)
    e = torch.from_numpy(np.sort(e)).to(device)
    source = columns_of(matrix, device)
    source = {"raw": source, "standardised": standardised(source), "ranked": rank_normalised(source, device)}[levels]
    expected = dense.rn(whole(source) * e.cpu().numpy()[:, None])
    product = RankedProduct(source, e)
    for ranked in (product, product.stored(), ranked_by_sorting(ScaledColumns(source, e), device)):
        np.testing.assert_allclose(whole(ranked), expected, rtol=0, atol=1e-12)
        part = read(ranked, slice(32, n - 1), slice(3, 9)).cpu().numpy().T
        np.testing.assert_allclose(part, expected[32:-1, 3:9], rtol=0, atol=1e-12)


@pytest.mark.parametrize("dosages", [False, True])
def test_rank_normalising_genotypes(device, dosages):
    matrix = cohorts.genotypes(np.random.default_rng(1), 200, 12, dosages=dosages)
    ranked = rank_normalised(columns_of(matrix, device), device)
    np.testing.assert_allclose(whole(ranked), dense.rn(dense.imputed(matrix)), rtol=0, atol=1e-12)


@pytest.mark.parametrize("n", [5, 1024, 2500])
def test_steps_of_dosages_are_summed_over_the_chosen_samples(device, n):
    rng, units = np.random.default_rng(n), np.array([[1], [255], [1000], [16384], [30000], [32767]])
    steps, is_chosen = rng.integers(-units, units + 1, (len(units), n)), rng.random(n) < 0.8
    is_gap = rng.random(steps.shape) < 0.1
    rows = np.hstack([np.where(is_gap, NO_DOSAGE, steps), units]).astype(np.int16)
    known = ~is_gap & is_chosen
    calls = [10 * np.abs(steps - centre * units) <= units for centre in (-1, 0, 1)]
    expected = np.column_stack([units, *((known * each).sum(1) for each in (1, steps, steps**2, *calls))])
    if device.type == "cuda":
        found = kernels_for(device).sum_steps(*(torch.from_numpy(one).to(device) for one in (rows, is_chosen))).cpu()
    else:
        found = compiled(sum_steps)(rows, -is_chosen.astype(np.int16), True)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(32, 32, 64), (2208, 544, 192)])
def test_products_of_bytes_are_exact(device, shape):
    (height, width, depth), rng = shape, np.random.default_rng(0)
    left, right = (rng.integers(-128, 128, (rows, depth + 128), np.int8) for rows in (height, width))
    found = multiply_bytes(*(torch.from_numpy(one).to(device)[:, 64:-64] for one in (left, right)))
    np.testing.assert_array_equal(found.cpu(), left[:, 64:-64].astype(float) @ right[:, 64:-64].T)


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize(("n_terms", "k"), [(1, 5), (3, 70)])
def test_sums_over_some_samples_or_some_columns_are_numpy_s(device, dosages, n_terms, k):
    rng = np.random.default_rng(0)
    matrix = cohorts.genotypes(rng, 2500, 90, dosages=dosages)
    shift, fill = np.nanmean(matrix, 0).round(), rng.uniform(-0.5, 0.5, (2, 90))
    values = np.where(np.isnan(matrix), fill[:, None], matrix - shift)
    columns, there = columns_of(matrix, device), lambda array: torch.tensor(array, device=device)

    apart = np.sort([rng.choice(2500, 64, replace=False) for _ in fill])
    weights, sums = rng.standard_normal((2, 64, k), np.float32), there(np.ones((2, 90, k)))
    add_some_samples(sums, columns, *map(there, (apart, weights, shift, fill)), 100_000)
    expected = 1 + np.take_along_axis(values, apart[..., None], 1).mT @ weights
    np.testing.assert_allclose(sums.cpu(), expected, atol=1e-4)

    chosen, rows = rng.permutation(90)[:75], np.flatnonzero(rng.random(2500) < 0.9)
    factors, basis = rng.standard_normal((n_terms, len(rows))), rng.standard_normal((k, len(rows)))
    given = *map(there, (chosen, shift[chosen], fill[0, chosen], rows)), [Factored(there(factors), there(basis).T)]
    expected = np.einsum("iv,ti,ki->vtk", values[0][np.ix_(rows, chosen)], factors, basis).reshape(75, -1)
    for scratch_bytes in (10**6, 10**9):
        np.testing.assert_allclose(sum_some_columns(columns, *given, scratch_bytes)[0].cpu(), expected, atol=1e-10)


def test_blocks_of_any_sizes_are_solved_together_to_three_digits(device):
    matrix = cohorts.genotypes(np.random.default_rng(0), 1000, 800, missing=0, copies=50)
    ld, blocks = np.corrcoef(matrix.T), [(slice(0, 800), slice(None)), (slice(100, 107), slice(90, 300))]
    systems = [(ld[own, own] + 0.1 * np.eye(own.stop - own.start), ld[own, near]) for own, near in blocks]
    given = (
        [torch.tensor(one, dtype=torch.float32, device=device) for one in own] for own in zip(*systems, strict=True)
    )
    for found, (a, b) in zip(inverse_forms_together(*given), systems, strict=True):
        np.testing.assert_allclose(found.cpu(), (b * np.linalg.solve(a, b)).sum(0), rtol=2e-3)
