"""A small version of the calibration that the manual reports."""

import subprocess
import sys

import pytest
from studies import CHECKOUT

pytestmark = pytest.mark.product


@pytest.mark.parametrize("scenario", ["normal", "rare", "noise", "ancestry", "missing"])
def test_robust_is_unbiased_and_calibrated(scenario):
    script = [sys.executable, CHECKOUT / "benchmarks" / "calibrate_variance.py", scenario]
    done = subprocess.run([*script, "--traits=200", "--samples=1500"], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and f"| {scenario} | 0 | robust |" in done.stdout, done.stdout + done.stderr
