"""`gpuls` beside gpuls.py, both run as programs on the same files."""

from itertools import compress, product
from pathlib import Path

import h5py
import numpy as np
import pytest
from dense import rn
from numpy.testing import assert_allclose
from scipy import stats

FLAGS = ("-i", "-n", "-t", "-qx", "-qi", "-qe")
COMBINATIONS = [" ".join(compress(FLAGS, chosen)) for chosen in product((0, 1), repeat=len(FLAGS))]
IN_ONE_STEP = {"-qx": "-q", "-qe": "-r", "-qi": "-s"}
FILES = "-X x.h5 -y y.h5"


def assert_same_fit(ours, theirs, *, intercept):
    """Equal in keys, shapes, types and values, once gpuls.py's intercept is counted only once."""
    expected = dict(theirs.arrays)
    if intercept:
        n, columns = len(theirs["ypred"]), theirs["beta"].size // len(theirs["r2"])
        expected["adj_r2"] = 1 - (1 - theirs["adj_r2"]) * (n - columns - 1) / (n - columns)
    assert ours.arrays.keys() == expected.keys(), ours.messages
    for key, values in expected.items():
        # gpuls.py takes p-values as 1 − cdf, which is good to 1e-16 and no further.
        assert_allclose(ours[key], values, rtol=1e-8, atol=1e-12, err_msg=key, strict=True)


def assert_same_ab(ours, theirs):
    assert ours.arrays.keys() == theirs.arrays.keys(), ours.messages
    for key in "Ab":
        assert_allclose(ours[key], theirs[key], rtol=0, atol=1e-14 * np.abs(theirs[key]).max(), strict=True)


def assert_every_action_agrees(gpuls, original, files, flags, *, original_files=None):
    """Returns gpuls.py's fit by --compute-ls."""
    theirs, ours, intercept = f"{original_files or files} {flags}", f"{files} {flags}", "-i" in flags.split()
    assert_same_ab(gpuls(f"--compute-Ab {ours} -o ab.h5"), original(f"--compute-Ab {theirs} -o their_ab.h5"))
    for action in ("--compute-slow", "--compute-ls -Ab their_ab.h5"):
        found, expected = gpuls(f"{action} {ours} -o fit.h5"), original(f"{action} {theirs} -o their_fit.h5")
        assert_same_fit(found, expected, intercept=intercept)
        assert "not computed from" not in found.messages
    return expected


@pytest.mark.parametrize("flags", COMBINATIONS)
def test_every_combination_of_flags(cohort, gpuls, original, solver, flags):
    theirs = assert_every_action_agrees(gpuls, original, "-X x.txt -y y.txt -e e.h5", flags)
    wrapper_flags = " ".join(IN_ONE_STEP.get(flag, flag) for flag in flags.split())
    ours = gpuls(f"-x x.txt -y y.txt -e e.txt {wrapper_flags} -p -o fit.h5")
    assert_same_fit(ours, theirs, intercept="-i" in flags.split())
    assert solver in ours.messages


@pytest.mark.parametrize("flags", ["", "-i -p", "-n -t -qi -qe", "-qx -p", "-i -n -t -qx -qi -qe"])
def test_without_an_exposure_only_qx_differs(cohort, save, gpuls, original, flags):
    save(ranked=np.apply_along_axis(rn, 0, cohort.x))
    their_files = "-X ranked.h5 -y y.h5" if "-qx" in flags else FILES
    assert_every_action_agrees(gpuls, original, FILES, flags, original_files=their_files)


@pytest.mark.parametrize("flags", ["-n -t", "-i -n -t -qx -qi -qe"])
@pytest.mark.parametrize("kind", ["dosages", "standardised", "binary exposure", "E as wide as X", "one variant"])
def test_other_kinds_of_input(cohort, save, gpuls, original, solver, kind, flags):
    x, e, rng = cohort.x, cohort.e, cohort.rng
    if kind == "dosages":
        x = x + rng.uniform(0, 0.2, x.shape)
    elif kind == "standardised":
        x[:5] = x[5:].mean(0)
        x = (x - x.mean(0)) / x.std(0)
    elif kind == "binary exposure":
        e = (e > 0.5) + 1.0
    else:
        x, e = x[:, :1] if kind == "one variant" else x, rng.normal(size=x.shape)
    save(x=x, e=e)
    assert_every_action_agrees(gpuls, original, f"{FILES} -e e.h5", flags)


def test_long_options_and_the_gpu_count(cohort, gpuls, original):
    flags = "--intercept --interaction --environment --quantile-x --quantile-interaction --quantile-e --precondition"
    command = f"--compute-Ab -X x.txt -y y.txt -e e.h5 {flags} -o ab.h5 --gpu-guess"
    assert_same_ab(gpuls(f"{command} ours"), original(f"{command} theirs"))
    assert Path("ours").read_text() == Path("theirs").read_text()


def test_the_original_solves_our_ab(cohort, gpuls, original):
    inputs = f"{FILES} -e e.h5 -i -n -t -p"
    assert gpuls(f"--compute-Ab {inputs} -o ab.h5").code == 0
    command = f"--compute-ls -Ab ab.h5 {inputs} -o fit.h5"
    assert_same_fit(gpuls(command), original(command), intercept=True)


def test_an_ab_of_other_samples_predicts_these(cohort, save, gpuls, original, solver):
    save(train_x=cohort.x[:60], train_y=cohort.y[:60], x=cohort.x[60:], y=cohort.y[60:])
    original("--compute-Ab -X train_x.h5 -y train_y.h5 -i -o ab.h5")
    command = f"--compute-ls -Ab ab.h5 {FILES} -i -o fit.h5"
    ours, theirs = gpuls(command), original(command)
    for key in ("beta", "ypred", "r2"):
        assert_allclose(ours[key], theirs[key], rtol=1e-9, strict=True)
    assert "ab.h5 was not computed from these inputs" in ours.messages


def test_a_float32_ab_gives_float64_answers(cohort, save, gpuls, original, solver):
    x, y = (cohort.x + cohort.e).astype(np.float32), cohort.y.astype(np.float32)
    save(x=x, y=y)
    assert original(f"--compute-Ab {FILES} -o ab.h5")["A"].dtype == np.float32
    found = gpuls(f"--compute-ls -Ab ab.h5 {FILES} -o fit.h5")
    assert_allclose(found["beta"], np.linalg.lstsq(x.astype(float), y.astype(float))[0], rtol=1e-10)


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("--compute-Ab -X absent.h5 -y y.h5 -o out.h5", 1),
        ("--compute-Ab -X x.xyz -y y.h5 -o out.h5", 1),
        ("--compute-slow -y y.h5 -o out.h5", 1),
        ("--compute-ls -X x.h5 -y y.h5 -o out.h5", 1),
        ("--compute-ls -Ab x.h5 -X x.h5 -y y.h5 -o out.h5", 1),
        ("--compute-Ab -X x.h5 -y short.h5 -o out.h5", 2),
        ("--compute-Ab -X wide.h5 -y y.h5 -o out.h5", 2),
        ("--compute-slow -X x.h5 -y y.h5 -e short.h5 -n -o out.h5", 2),
        ("--compute-Ab -X x.h5 -y y.h5", 2),
        ("--compute-Ab -X x.h5 -y y.h5 -o out.h5 --unknown", 2),
    ],
)
def test_exit_codes(cohort, save, gpuls, original, command, code):
    save(short=cohort.e[1:], wide=cohort.x.T)
    Path("x.xyz").write_text(Path("x.txt").read_text())
    assert original(command).code == code
    gpuls(command).assert_refused(code)


def test_small_p_values_do_not_round_to_zero(cohort, save, gpuls, original):
    save(y=cohort.x[:, :1] + cohort.rng.normal(size=(90, 2)) * [0.1, 1e-6])
    command = f"--compute-slow {FILES} -i -o fit.h5"
    theirs, ours = original(command), gpuls(command)
    assert not theirs["f_p_value"].any() and not theirs["t_p_values"][:, 1].any()
    assert_allclose(ours["f_p_value"][0], stats.f.sf(theirs["f_statistic"][0], 6, 83), rtol=1e-9)
    assert ours["f_p_value"][1] > 0 and 0 < ours["t_p_values"][1, 1] < ours["t_p_values"][0, 1] < 1e-30
    with h5py.File("fit.h5") as file:
        for key in ("f_p_value", "t_p_values"):
            logarithms = file[key].attrs["neg_log_10"]
            assert 400 < logarithms.max() < np.inf
            assert_allclose(10 ** -logarithms[0], ours[key][0], rtol=1e-12)


def test_one_column_of_text_is_read(cohort, save, gpuls, original):
    save(y=cohort.y[:, :1])
    from_text = "--compute-slow -X x.txt -y y.txt -e e.txt -n -o fit.h5"
    assert original(from_text).code == 1
    assert_same_fit(gpuls(from_text), original(from_text.replace(".txt", ".h5")), intercept=False)
