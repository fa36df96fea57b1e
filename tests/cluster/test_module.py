"""The manual's example of a module, on a cluster."""

import re
import sys

import pytest
from clusters import local_twin, small_study
from studies import CHECKOUT, assert_fails_saying, assert_same_numbers

pytestmark = pytest.mark.cluster


def test_a_module_says_why_a_job_failed_and_asks_slurm_for_its_gpus(cluster, tmp_path):
    study = small_study(tmp_path, device="auto", output="results")
    study.path = study.path.rename(tmp_path / "study.yaml")
    (example,) = re.findall(r"```snakemake\n(.*?)```", (CHECKOUT / "docs" / "python.md").read_text(), re.DOTALL)
    (tmp_path / "Snakefile").write_text(example)
    (tmp_path / "slurm").symlink_to(CHECKOUT / "profiles" / "slurm")
    snakemake = [sys.executable, "-m", "snakemake", "--configfile"]
    cluster.order("fail_write", "convert")
    failed = cluster.run(study, "--retries=0", command=snakemake)
    assert_fails_saying(failed, "could not be written")
    assert "probably killed" not in failed.stdout

    on_cards = [job for job in cluster.finish(study, command=snakemake) if job.gpu_request]
    assert [(job.rule, job["Partition"]) for job in on_cards] == [("gxe_solve", "gpu")]
    assert_same_numbers(study.set(output=tmp_path / "results"), local_twin(study))
