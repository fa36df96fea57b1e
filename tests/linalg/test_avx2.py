"""The processor's own integer products."""

import numpy as np
import pytest
import torch
from cohorts import columns_of

from gxeflow.arrays import round_up, spans
from gxeflow.linalg import parallel, shorts
from gxeflow.linalg.hardware import cpu_has_avx2
from gxeflow.linalg.kernels import cpu, cpu_tables
from gxeflow.linalg.packing import NO_DOSAGE

pytestmark = pytest.mark.skipif(not cpu_has_avx2(), reason="needs AVX2")
ROWS = 221


@pytest.fixture
def gram(monkeypatch):
    """The lower triangle and the rounding, from a wide tile and a narrower one, on three threads."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(parallel, "SMALLEST_SHARED_WORK", 0)

    def gram(values, add, panel_rows=64):
        total = torch.zeros((ROWS, ROWS), dtype=torch.float64)
        panels = [(rows, total[rows, : rows.stop].clone()) for rows in spans(ROWS, panel_rows)]
        rounding = sum(add(panels, tile.contiguous()) for tile in torch.from_numpy(values).split(9984, dim=1))
        for rows, panel in panels:
            total[rows, : rows.stop] = panel
        return total.tril().numpy(), rounding[:ROWS].numpy()

    return gram


@pytest.mark.parametrize("panel_rows", [64, 160])
@pytest.mark.parametrize("codes", [[0, 1, 2], [0], [2], [0, 2]])
def test_grams_of_counts_are_exact(codes, panel_rows, gram):
    rng = np.random.default_rng(0)
    counts = (rng.choice(codes, (224, 12_032)) - rng.integers(3, size=(224, 1))).astype(np.int8)
    found, rounding = gram(counts, cpu.add_gram_of_counts, panel_rows)
    np.testing.assert_array_equal(found, np.tril(counts[:ROWS].astype(float) @ counts[:ROWS].astype(float).T))
    assert not rounding.any()


def test_a_gram_of_counts_with_more_columns_than_are_taken_at_once():
    size = cpu_tables.COLUMNS_AT_ONCE + 75
    counts = torch.from_numpy(np.random.default_rng(0).integers(-1, 2, (size, 128), np.int8))
    rows = slice(size - 200, size)
    panel = torch.zeros((200, size), dtype=torch.float64)
    cpu.add_gram_of_counts([(rows, panel)], counts)
    assert torch.equal(panel, (counts[rows].double() @ counts.double().T).tril(rows.start))


@pytest.mark.parametrize("n_rows", [33, 301])
def test_weighted_triangles_and_sums_of_squares_equal_numpy(n_rows):
    rng = np.random.default_rng(2)
    left, right = torch.from_numpy(rng.standard_normal((2, n_rows, 3 * shorts.CHUNK), np.float32))
    weights = torch.from_numpy(rng.standard_normal((3, 2), np.float32))
    sums = torch.zeros((2, round_up(n_rows, shorts.NARROW), round_up(n_rows, shorts.WIDE)))
    shorts.add_weighted_triangles(sums, shorts.Rows.rounded(left), shorts.Rows.rounded(right).packed(), weights)
    expected = torch.einsum("cw,ick,jck->wij", weights, left.view(n_rows, 3, -1), right.view(n_rows, 3, -1))
    np.testing.assert_allclose(sums[:, :n_rows, :n_rows].tril(), expected.tril(), atol=0.05)
    lower, sizes = left[:, :n_rows].tril(), [5, 0, n_rows - 5]
    expected = [part.square().sum(0) for part in (lower @ right[:, :500]).split(sizes)]
    np.testing.assert_allclose(shorts.sum_squares(lower, right[:, :500], sizes), torch.stack(expected), rtol=2e-3)


def test_grams_of_real_values_never_overflow_and_state_their_rounding(gram):
    values = np.random.default_rng(1).standard_normal((224, 12_032)).astype(np.float32)
    values[0], values[1], values[2], values[3] = 0, 1, -1, np.arange(12_032) == 7
    values[4] *= 1e6
    found, rounding = gram(values, shorts.add_gram)
    exact = np.tril(values[:ROWS].astype(float) @ values[:ROWS].astype(float).T)
    norms = np.sqrt(exact.diagonal())
    # By Cauchy and Schwarz, with a rounding that is at most √3 times its typical size.
    bound = np.outer(norms, np.sqrt(3 * rounding))
    assert (np.abs(found - exact) <= bound + bound.T + 1e-6 * np.outer(norms, norms)).all()
    assert (rounding[1:] < 1e-7 * norms[1:] ** 2).all()
    np.testing.assert_allclose(found[5:, 5:], exact[5:, 5:], rtol=0, atol=2e-5 * 12_032)


@pytest.mark.parametrize(("n_rows", "inner", "outer"), [(1, 1, 1), (7, 513, 33), (200, 1100, 31), (13, 35, 1099)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("triangular", [False, True])
def test_rough_products_have_four_digits_whatever_the_sizes_of_rows_and_columns(
    monkeypatch, n_rows, inner, outer, transposed, triangular
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    rng = np.random.default_rng(4)
    left = rng.standard_normal((n_rows, inner)) * 10 ** rng.uniform(-8, 8, (n_rows, 1))
    right = rng.standard_normal((inner, outer + 3)) * 10 ** rng.uniform(-8, 8, outer + 3)
    left[0], right[:, 0], right[:, 2] = 1, 1, 0
    left = np.tril(left, inner - n_rows) if triangular else left
    operands = [torch.from_numpy(one).float() for one in (left, right.copy("F") if transposed else right)]
    found = shorts.multiply(operands[0], operands[1][:, :outer]).numpy()
    norms = np.outer(np.linalg.norm(left, axis=1), np.linalg.norm(right[:, :outer], axis=0))
    assert (np.abs(found - left @ right[:, :outer]) <= 2.5e-4 * norms).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_rough_products_keep_a_nan_and_the_digits_of_tiny_values(transposed):
    left, right = torch.ones((3, 600)), torch.ones((2, 600)).T if transposed else torch.ones((600, 2))
    left[1], right[5, 1] = 1e-24, torch.nan
    np.testing.assert_allclose(shorts.multiply(left, right), [[600, np.nan], [6e-22, np.nan], [600, np.nan]], rtol=1e-3)


@pytest.mark.parametrize(("n_rows", "width", "n_packed"), [(1, 1, 1), (5, 1025, 33), (100, 700, 1030)])
@pytest.mark.parametrize("extreme", [False, True])
def test_products_of_dosages_and_slices_are_exact(n_rows, width, n_packed, extreme):
    rng = np.random.default_rng(5)
    dosages = rng.integers(-30_000, -29_999 if extreme else 30_001, (n_rows, width + 1), np.int16)
    slices = rng.integers(-128, -127 if extreme else 128, (n_packed, width), np.int16)
    padded = torch.from_numpy(np.pad(slices, [(0, 0), (0, width % 2)]))
    rows, packed = shorts.Rows.exact(torch.from_numpy(dosages), width), shorts.Rows.exact(padded, width).packed()
    np.testing.assert_array_equal(
        shorts.multiply_rows(rows, packed, torch.float64), dosages[:, :-1].astype(float) @ slices.T
    )


@pytest.mark.parametrize(("n_rows", "n_samples"), [(1, 1), (31, 2752), (221, 1001)])
@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("extreme", [False, True])
def test_products_of_counts_and_slices_are_exact(monkeypatch, n_rows, n_samples, power, extreme):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(parallel, "SMALLEST_SHARED_WORK", 0)
    rng = np.random.default_rng(2)
    counts = rng.choice([0, 1, 2, np.nan], (1 if extreme else n_samples, n_rows)) * np.ones((n_samples, 1))
    slices, shift = rng.integers(-128, -127 if extreme else 128, (45, n_samples)), rng.integers(3, size=n_rows)
    words = columns_of(counts, torch.device("cpu")).codes.words
    found = cpu.TabledSlices(torch.from_numpy(slices).to(torch.int8), power).multiply(words, torch.from_numpy(shift))
    np.testing.assert_array_equal(found, np.nan_to_num((counts - shift) ** power).T @ slices.T)


@pytest.mark.parametrize(("n_dosages", "n_samples", "n_rows"), [(1, 1, 1), (13, 800, 28), (6, 384, 41)])
@pytest.mark.parametrize("unit", [255, 30_000])
def test_sums_of_squared_dosages_equal_numpy(monkeypatch, n_dosages, n_samples, n_rows, unit):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(parallel, "SMALLEST_SHARED_WORK", 0)
    rng = np.random.default_rng(6)
    steps, offsets = rng.integers(-unit, unit + 1, (n_dosages, n_samples + 1)), unit * rng.integers(-1, 2, n_dosages)
    is_gap, few = rng.random(steps.shape) < 0.1, rng.standard_normal((n_rows, n_samples))
    dosages = torch.from_numpy(np.where(is_gap, NO_DOSAGE, steps)).short()
    found = cpu.FewRows(torch.from_numpy(few)).sums_of_squares(dosages, torch.from_numpy(offsets))
    expected = ((steps + offsets[:, None]) ** 2 * ~is_gap)[:, :-1] @ few.T
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 * unit**2)


@pytest.mark.parametrize(
    ("n_rows", "inner", "outer"), [(1, 1, 1), (3, 17, 5), (8, 4100, 6), (13, 35, 4099), (44, 9, 13), (23, 9, 7)]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_products_with_few_rows_equal_numpy(monkeypatch, n_rows, inner, outer, transposed):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(parallel, "SMALLEST_SHARED_WORK", 0)
    rng = np.random.default_rng(3)
    few = rng.standard_normal((inner, n_rows)).T
    padded = rng.standard_normal((outer, inner + 3)).T if transposed else rng.standard_normal((inner, outer + 3))
    matrix = padded[:inner, :outer]
    found = cpu.FewRows(torch.from_numpy(few)).times(torch.from_numpy(matrix))
    np.testing.assert_allclose(found, few @ matrix, rtol=0, atol=1e-11)
