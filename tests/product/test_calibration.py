"""A small version of the calibration that the manual reports."""

import os
import subprocess
import sys

import pytest
from studies import CHECKOUT

pytestmark = pytest.mark.product

# Beside other tests, a second thread would only spin.
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


@pytest.mark.parametrize("scenario", ["normal", "rare", "noise", "ancestry", "missing"])
def test_robust_is_unbiased_and_calibrated(scenario):
    script = [sys.executable, CHECKOUT / "benchmarks" / "calibrate_variance.py", scenario]
    script += ["--traits=200", "--samples=1500"]
    done = subprocess.run(script, env=os.environ | ONE_THREAD, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and f"| {scenario} | 0 | robust |" in done.stdout, done.stdout + done.stderr
