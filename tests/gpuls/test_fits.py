"""Fits checked against dense NumPy, on what gpuls.py cannot do."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from dense import rn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gxeflow import __version__
from gxeflow.gpuls import actions, compact
from gxeflow.gpuls.inputs import open_matrix
from gxeflow.linalg import hardware, memory
from gxeflow.linalg.columns import CodedColumns, read

FILES = "-y y.h5 -e e.h5"
ROUTES = ("one step", "one step -k", "one step -g", "ls")


@pytest.fixture
def fit(gpuls, solver):
    """One model by any route, with beta as [columns, traits]."""

    def fit(route, flags):
        if route == "ls":
            assert gpuls(f"--compute-Ab -X x.h5 {FILES} {flags} -o ab.h5").code == 0
            done = gpuls(f"--compute-ls -Ab ab.h5 -X x.h5 {FILES} {flags} -o fit.h5")
            assert "not computed from" not in done.messages
            return done
        done = gpuls(f"-x x.h5 {FILES} {flags} {route.removeprefix('one step')} -o fit.h5")
        return replace(done, arrays=done.arrays | {"beta": done["beta"].T}) if "-g" in route else done

    return fit


def joint(x, e, *, ranked=False):
    products = np.hstack([x * column[:, None] for column in e.T])
    return np.hstack([np.ones((len(x), 1)), x, np.apply_along_axis(rn, 0, products) if ranked else products, e])


def assert_is_least_squares(done, design, y, *, atol=1e-10):
    """For a design with an intercept."""
    beta, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-11)
    r2, n = 1 - (y - design @ beta).var(0) / y.var(0), len(y)
    assert_allclose(done["ypred"], design @ beta, rtol=0, atol=atol)
    assert_allclose(done["adj_r2"], 1 - (1 - r2) * (n - 1) / (n - rank), rtol=0, atol=atol)
    assert_allclose(done["f_statistic"], r2 / (1 - r2) * (n - rank) / (rank - 1), rtol=10 * atol)
    return beta


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("ranked", [False, True])
def test_each_exposure_has_its_own_products(cohort, save, fit, route, ranked):
    e = np.hstack([cohort.e, cohort.rng.integers(0, 2, (90, 1)), cohort.rng.normal(3, 1, (90, 1))])
    save(e=e)
    done = fit(route, "-i -n -t " + ("-qi" if route == "ls" else "-s") * ranked)
    beta = assert_is_least_squares(done, joint(cohort.x, e, ranked=ranked), cohort.y)
    assert_allclose(done["beta"], beta, rtol=0, atol=1e-10)


def test_one_step_does_not_pair_the_columns_of_a_wide_e(cohort, save, fit):
    x, e = cohort.x[:, :2], cohort.rng.normal(size=(90, 2))
    save(x=x, e=e)
    assert_is_least_squares(fit("one step", "-int"), joint(x, e), cohort.y)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("environment", [True, False])
def test_a_singular_design_takes_its_degrees_of_freedom_from_the_rank(cohort, save, fit, route, environment):
    x = np.hstack([cohort.x, cohort.x[:, :1], 2 - cohort.x[:, 1:2], np.zeros((90, 1)), np.full((90, 1), 2)])
    save(x=x)
    done, design = fit(route, "-i -n" + " -t" * environment), joint(x, cohort.e)[:, : 21 + environment]
    assert_is_least_squares(done, design, cohort.y)
    dropped = [7, 8, 9, 10, 17, 18, 19, 20] if environment else [7, 8, 9, 10, 17, 19, 20]
    assert f"left out: {', '.join(str(column + 1) for column in dropped)}\n" in done.messages
    assert not done["beta"][dropped].any()
    assert_allclose(design @ done["beta"], done["ypred"], rtol=0, atol=1e-10)
    if "-g" in route:
        kept = np.delete(design, dropped, axis=1)
        df, error = 90 - kept.shape[1], np.square(cohort.y - done["ypred"]).sum(0)
        t = np.delete(done["beta"], dropped, 0).T / np.sqrt(
            np.outer(error / df, np.linalg.inv(kept.T @ kept).diagonal())
        )
        assert_allclose(np.delete(done["t_p_values"], dropped, 1), 2 * stats.t.sf(np.abs(t), df), rtol=1e-9)
        assert np.isnan(done["t_p_values"][:, dropped]).all()


@pytest.mark.parametrize("route", ROUTES)
def test_a_column_of_ones_in_x_serves_as_the_intercept(cohort, save, fit, route):
    save(x=np.hstack([np.ones((90, 1)), cohort.x]))
    beta = np.linalg.lstsq(np.hstack([np.ones((90, 1)), cohort.x, cohort.e]), cohort.y)[0]
    assert_allclose(fit(route, "-t")["beta"], beta, rtol=1e-10)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shift", [2_000, 20_200_101])
def test_an_exposure_far_from_zero_gives_the_same_fit(cohort, save, fit, route, shift):
    e = np.round(10 * cohort.e)
    save(e=e + shift)
    done = fit(route, "-i -n -t")
    beta = assert_is_least_squares(done, joint(cohort.x, e), cohort.y)
    assert_allclose(done["beta"][7:13], beta[7:13], rtol=1e-8)


def test_a_cheap_a_reaches_the_same_answer_at_any_scale(cohort, save, fit, monkeypatch):
    monkeypatch.setattr(actions, "EXACT_WORK", 0)
    x, scales = cohort.rng.normal(2, 1, (90, 6)), np.logspace(-30, 30, 6)
    save(x=x * scales)
    done = fit("one step", "-i -n -t")
    beta = assert_is_least_squares(done, joint(x, cohort.e), cohort.y, atol=1e-9)
    assert_allclose(done["beta"][1:7] * scales[:, None], beta[1:7], rtol=0, atol=1e-8)


@pytest.mark.parametrize("route", ["one step", "ls"])
def test_preconditioning_on_several_cards_ends(save, fit, monkeypatch, route):
    rng = np.random.default_rng(2)
    x, e, y = rng.binomial(2, 0.3, (400, 70)), rng.normal(size=(400, 2)), rng.normal(size=(400, 3))
    save(x=x, e=e, y=y)
    monkeypatch.setenv(hardware.EMULATION_VARIABLE, "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "70,71")
    monkeypatch.setattr(actions, "ASSUMED_CARD_BYTES", 250_000)
    done = fit(route, "-i -n -t -p")
    assert "2 emulated GPU(s)" in done.messages
    assert_is_least_squares(done, joint(x, e), y)


def test_a_kept_ab_spans_several_panels_and_says_what_made_it(save, gpuls, monkeypatch):
    monkeypatch.setattr(memory, "CPU_PANEL_ROWS", 32)
    rng = np.random.default_rng(3)
    x, e, y = rng.binomial(2, 0.3, (200, 25)), rng.normal(size=(200, 2)), rng.normal(size=(200, 1))
    save(x=x, e=e, y=y)
    command = f"-x x.h5 {FILES} -int -k -a 350000 -b 36000 -d 10 -o fit.h5"
    assert gpuls(command).new_files == {"fit.h5", "fit.Ab.h5"}
    design = joint(x, e)
    with h5py.File("fit.Ab.h5") as file:
        assert_allclose(file["A"][()], design.T @ design / 200, rtol=0, atol=1e-14)
        assert_array_equal(file["A"][()], file["A"][()].T)
        assert_allclose(file["b"][()], design.T @ y / 200, rtol=0, atol=1e-14)
        provenance = json.loads(file.attrs["provenance"])
    assert provenance["gxeflow"] == __version__ and provenance["command"] == ["gpuls", *command.split()]
    assert_is_least_squares(gpuls(f"--compute-ls -Ab fit.Ab.h5 -X x.h5 {FILES} -i -n -t -o again.h5"), design, y)


@pytest.mark.parametrize(
    ("columns", "card_gb", "count"), [(25_000, None, 1), (36_000, None, 2), (36_000, 80, 1), (260_000, None, 4)]
)
def test_the_gpu_count_assumes_ten_gigabytes_without_a_card(monkeypatch, columns, card_gb, count):
    monkeypatch.setattr(hardware, "visible_card_sizes", lambda: [card_gb * memory.GB] if card_gb else [])
    assert actions.gpus_to_request(memory.Problem(325_992, columns, 1, 8 * 325_992 * columns)) == count


@pytest.mark.parametrize("kind", ["calls", "standardised", "any four values", "late dosages"])
def test_x_is_held_compactly_and_without_loss(cohort, save, monkeypatch, tmp_path, kind):
    monkeypatch.setattr(compact, "VALUES_AT_ONCE", 200)
    monkeypatch.setattr(compact, "MOST_BYTES_IN_MEMORY", 0)
    x = np.hstack([cohort.x, cohort.x[:, :1] > 0, np.ones((90, 1))])
    if kind == "standardised":
        x[:4] = x[4:].mean(0)
        x = (x - x.mean(0)) / (0.1 + x.std(0))
    elif kind == "any four values":
        x = np.take_along_axis(cohort.rng.normal(size=(4, 8)), cohort.rng.integers(0, 4, (90, 8)), axis=0)
    elif kind == "late dosages":
        x[:, -1] = cohort.rng.uniform(0, 2, 90)
    save(x=x)
    order = cohort.rng.permutation(90)
    columns = compact.compact_columns(open_matrix(Path("x.h5")), order, tmp_path)
    assert_array_equal(read(columns, slice(0, 90), slice(0, 8)).numpy().T, x[order])
    assert isinstance(columns, CodedColumns) == (kind != "late dosages")
    assert getattr(columns, "linear", False) == (kind in ("calls", "standardised"))


def test_help_does_not_import_torch():
    program = "import sys, gxeflow.gpuls as g\ntry: g.main(['--help'])\nfinally: print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "--compute-Ab" in done.stdout and done.stdout.endswith("False\n")
