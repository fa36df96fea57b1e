"""A small version of the calibration that the manual reports."""

import os
import subprocess
import sys

import pytest
from studies import CHECKOUT

pytestmark = pytest.mark.product

# Beside other tests, a second thread would only spin.
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def run(script, *arguments):
    words = [sys.executable, CHECKOUT / "benchmarks" / script, *arguments]
    done = subprocess.run(words, env=os.environ | ONE_THREAD, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "rows",
    [("growth-100", "rare", "noise"), ("missing", "constant", "ancestry")],
    ids="+".join,
)
def test_robust_is_unbiased_and_calibrated(rows):
    printed = run("calibrate_variance.py", *rows, "--traits=200", "--samples=1000", "--no-peers")
    assert all(f"| `{row}` | 0 |" in printed for row in rows)


def test_artefacts_do_not_hold_and_true_interactions_do():
    rows = "pairs:disease", "pairs:ancestry", "pairs:true", "leads:half-zeros", "leads:true-flip"
    printed = run("calibrate_findings.py", *rows, "--traits=60", "--samples=2500")
    assert len(printed.splitlines()) == len(rows)


def test_events_and_visits_are_calibrated():
    rows = "survival:siblings", "visits:rough"
    printed = run("calibrate_designs.py", *rows, "--tests=25000", "--samples=2000", "--workers=1")
    assert all(f"| `{row}` |" in printed for row in rows)


def test_the_scan_is_calibrated_where_the_trait_is_not_linear():
    scenarios = ("curved", "skewed", "uneven_liability")
    printed = run("calibrate_scan.py", *scenarios, "--tests=20000", "--samples=3000", "--workers=1")
    assert all(f"| `{name}` |" in printed for name in scenarios)
