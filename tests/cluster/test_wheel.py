"""A wheel, installed away from the checkout."""

from pathlib import Path

import pytest
from clusters import FAULTS, local_twin, rules_of, small_study
from installations import Installation
from studies import assert_same_numbers, snakemake_log

pytestmark = pytest.mark.cluster


def test_a_wheel_runs_on_slurm_in_a_folder_with_a_space(cluster, tmp_path):
    installation = Installation(tmp_path)
    installation.install(installation.build_wheel())
    cluster.environment["PYTHONPATH"] = str(FAULTS)  # which could otherwise name the checkout
    study = small_study(tmp_path / "my study", device="auto", gram_on="gpu")
    done = cluster.run(study.set(output=Path("my results")), command=[installation.gxeflow, "run"])
    assert done.returncode == 0, done.stdout
    assert "site-packages/gxeflow/bundled/workflow/Snakefile" in snakemake_log(done)
    rules = ["convert", "cut_blocks", "design_model", "design_traits", "ab_solve", "summarize", "report"]
    assert rules_of(cluster.new_jobs()) == dict.fromkeys(rules, 1)
    assert_same_numbers(study.set(output=study.folder / "my results"), local_twin(study))
