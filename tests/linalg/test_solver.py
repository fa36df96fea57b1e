"""One contract for A on one card, sharded, or streamed; and how the solver treats hard designs."""

import cohorts
import dense
import numpy as np
import pytest
import torch
from cohorts import DEVICES, columns_of

from gxeflow.errors import ConvergenceError
from gxeflow.linalg.cg import conjugate_gradients
from gxeflow.linalg.cholesky import Factor
from gxeflow.linalg.columns import DenseColumns, standardised
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.gram import build_gram
from gxeflow.linalg.least_squares import least_squares
from gxeflow.linalg.memory import GB, Problem, gpus_needed, place_on_cards

on_each_device = pytest.mark.parametrize("device", DEVICES, ids=str)
PLACEMENTS = {
    "resident": {},
    "sharded": {"homes": (0, 1, 2)},
    "streamed": {"homes": (None,), "resident": False},
    "partly streamed": {"homes": (None, 0, 1)},
}


@on_each_device
@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("missing", [0.01, 0.2])
def test_every_placement_multiplies_factors_and_solves_alike(device, placement, missing):
    rng, workspace = np.random.default_rng(0), cohorts.small_tiles(device, **PLACEMENTS[placement])
    matrix = cohorts.genotypes(rng, 700, 150, missing=missing)
    x = dense.monsterlm_designs(matrix, np.ones(700), True)["G"]
    a, b = x.T @ x / 700, torch.from_numpy(rng.standard_normal((150, 3))).to(device)
    held = build_gram(DesignMatrix([standardised(columns_of(matrix, workspace.data_device))], workspace)).matrix
    addresses = [panel.data_ptr() for panel in held.panels]
    np.testing.assert_allclose(held.multiply(b).cpu(), a @ b.cpu().numpy(), rtol=0, atol=1e-12)

    expected, factor = np.linalg.solve(a, b.cpu()), Factor(held, 1e-9 * held.diagonal(), "factor")
    for precondition, most in ((factor.solve, 1), (torch.clone, 150)):
        options = {"b_norms": b.norm(dim=0), "tolerance": 1e-11, "limit": most}
        found = conjugate_gradients(held.multiply, precondition, torch.zeros_like(b), b, **options)
        np.testing.assert_allclose(found.x.cpu(), expected, rtol=0, atol=1e-9)
    assert [panel.data_ptr() for panel in held.panels] == addresses


def plain_cg(a, b, limit):
    return conjugate_gradients(a.mm, torch.clone, 0 * b, b, b_norms=b.norm(dim=0), tolerance=1e-10, limit=limit)


def test_each_right_hand_side_steps_and_stops_alone():
    a = torch.diag(torch.linspace(1, 50, 30, dtype=torch.float64))
    b = torch.stack([1e12 * torch.eye(30)[0], 1e-12 * torch.ones(30), torch.zeros(30)], dim=1).double()
    together = plain_cg(a, b, 100)
    assert together.iterations.tolist() == [1, int(plain_cg(a, b[:, 1:2], 100).iterations), 0]
    np.testing.assert_allclose(together.x, b / a.diagonal()[:, None], rtol=1e-8)


def test_not_converging_is_an_error():
    a = torch.diag(torch.linspace(1, 50, 30, dtype=torch.float64))
    with pytest.raises(ConvergenceError, match="in 3 iterations for 1 of 1"):
        plain_cg(a, torch.ones(30, 1).double(), 3)


def hard_design(rng, kind):
    """(X, its rank, whether a cheap A has to be given up)"""
    x = rng.standard_normal((3000, 120))
    noise = rng.standard_normal((3000, 120))
    if kind == "a few copies":
        x[:, 50], x[:, 90] = -x[:, 3], x[:, 10] + x[:, 70]
        return x, 118, False
    if kind == "near copies on both sides of the limit":
        x[:, 50], x[:, 60], x[:, 70] = (
            x[:, 3] + 1e-2 * noise[:, 0],
            x[:, 4] + 1e-4 * noise[:, 1],
            x[:, 5] + 1e-5 * noise[:, 2],
        )
        return x, 119, False
    if kind == "a copy of a near copy":
        x[:, 50] = x[:, 3] + 1e-3 * noise[:, 0]
        x[:, 100] = x[:, 50]
        return x, 119, False
    if kind == "many copies":
        x[:, 80:] = x[:, :40]
        return x, 80, True
    # Every pivot is large, yet the columns are all but dependent.
    return x @ (np.eye(120) - np.triu(np.full((120, 120), 0.08), 1)), 120, True


@on_each_device
@pytest.mark.parametrize("arithmetic", ["integer", "float32", None])
@pytest.mark.parametrize(
    "kind",
    ["a few copies", "near copies on both sides of the limit", "a copy of a near copy", "many copies", "hidden"],
)
@pytest.mark.parametrize("singly", [False, True])
def test_hard_designs_get_their_true_rank(device, arithmetic, kind, singly, monkeypatch):
    if singly:  # as when there is room to examine only some doubtful columns at once
        monkeypatch.setattr("gxeflow.linalg.preconditioner.CG_VECTORS", 10**6)
    rng, workspace = np.random.default_rng(1), cohorts.small_tiles(device, arithmetic)
    x, rank, gives_up = hard_design(rng, kind)
    y = torch.from_numpy(x @ rng.normal(0, 0.05, (120, 2)) + rng.standard_normal((3000, 2)))
    design = DesignMatrix([DenseColumns(torch.from_numpy(x.T.copy()).to(device))], workspace)
    gram = build_gram(design, **({"exact_work": 0} if arithmetic else {}))
    solution = least_squares(design, gram, design.project(y), y)
    kept = solution.kept.cpu().numpy()
    assert kept.sum() == rank
    assert (gram.noise == 0) == (gives_up or arithmetic is None)
    beta = np.linalg.lstsq(x[:, kept], y.numpy(), rcond=None)[0]
    errors = ((y.numpy() - x[:, kept] @ beta) ** 2).mean(0)
    np.testing.assert_allclose(solution.mean_square_error.cpu(), errors, rtol=0, atol=1e-10)
    assert np.linalg.norm(solution.coefficients.cpu().numpy()[kept] - beta) <= 1e-8 * np.linalg.norm(beta)


def biobank(columns):
    return Problem(325_992, columns, 13, 325_992 * 25_000 // 2)


@pytest.mark.parametrize(
    ("columns", "card_gb", "count"),
    [(25_000, 80, 1), (25_000, 16, 1), (50_000, 16, 3), (100_000, 80, 2), (260_000, 80, 4)],
)
def test_the_gpu_count_holds_a_float64_square(columns, card_gb, count):
    assert gpus_needed(biobank(columns), card_gb * GB, 4) == count
    streamed = place_on_cards(biobank(columns), [card_gb * GB] * count).streamed
    assert streamed == (8 * columns**2 > count * card_gb * GB)
