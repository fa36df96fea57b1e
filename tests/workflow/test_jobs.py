"""What surrounds a job: its threads, its memory and its progress lines."""

import gc
import logging
import os
import subprocess
import sys

import pytest
import torch
from studies import EMULATED, Study

from gxeflow.errors import DeviceError
from gxeflow.linalg.allocation import hold_cards

COUNT_THREADS = """
import sys, threadpoolctl
from gxeflow.cli.arguments import run_command
assert run_command(sys.argv[1:]) == 0
import torch
print(torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
"""


def test_a_job_takes_the_threads_that_it_was_given_whatever_the_environment_says(tmp_path):
    study = Study.simulated(tmp_path)
    key, plan = study.run_in_process(before="ab_matrix").key, study.plan
    job = ["job", "ab_matrix", plan.paths.plan(plan.key), key, "--log", tmp_path / "log"]
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    counts = subprocess.check_output([sys.executable, "-c", COUNT_THREADS, *job, "--threads=1"], env=environment)
    assert set(counts.split()) == {b"1"}


def test_no_tensor_waits_for_the_garbage_collector(tmp_path):
    """A job takes many blocks in turn, and a card has room for one."""
    everything = {"analyses": ["ols", "monsterlm", "robust", "scan"], "ancestry": {"components": 1}}
    study = Study.simulated(tmp_path, gram_on="gpu", **everything)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        study.run_in_process(before="summarize")
        gc.collect()
        assert [item.shape for item in gc.garbage if type(item) is torch.Tensor] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_full_card_is_reported_with_the_keys_that_help(monkeypatch):
    for name, value in EMULATED.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(DeviceError, match=r"16 GB ran out.*`block_size`"), hold_cards(1, emulated_bytes=16 * 10**9):
        raise torch.OutOfMemoryError


@pytest.mark.parametrize("seconds", [0, 1000])
def test_only_long_work_logs_its_progress(tmp_path, monkeypatch, caplog, seconds):
    for module in ("progress", "jobs.saved_state"):
        monkeypatch.setattr(f"gxeflow.{module}.SECONDS_BETWEEN_LINES", seconds)
    monkeypatch.setattr(logging.getLogger("gxeflow"), "propagate", True)
    with caplog.at_level(logging.INFO, "gxeflow"):
        Study.simulated(tmp_path, analyses=["ols", "scan"]).run_in_process()
    for line in (
        "chr1.bed: 60 of 60 variants, 00:00 left\n",
        "X′X: 100%",
        "factorisation: 100%",
        "Scanning: 60 of 60 variants",
    ):
        assert (line in caplog.text) == (seconds == 0), line
