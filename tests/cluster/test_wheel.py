"""A wheel, installed away from the checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from clusters import local_twin, rules_of, small_study
from studies import CHECKOUT, assert_same_numbers, snakemake_log

pytestmark = pytest.mark.cluster


def install_wheel(folder):
    """The new environment borrows this one's libraries. Their .pth files, which name the checkout, are not read."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT], check=True)
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv" / "bin" / "python"
    subprocess.run([*pip, "--python", python, "install", "--no-deps", *folder.glob("*.whl")], check=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return python.with_name("gxeflow")


def test_a_wheel_runs_on_slurm_in_a_folder_with_a_space(cluster, tmp_path):
    gxeflow = install_wheel(tmp_path)
    study = small_study(tmp_path / "my study", device="auto", gram_on="gpu")
    done = cluster.run(study.set(output=Path("my results")), command=[gxeflow, "run"])
    assert done.returncode == 0, done.stdout
    assert "site-packages/gxeflow/bundled/workflow/Snakefile" in snakemake_log(done)
    rules = ["convert", "cut_blocks", "design_model", "design_traits", "ab_solve", "summarize", "report"]
    assert rules_of(cluster.new_jobs()) == dict.fromkeys(rules, 1)
    assert_same_numbers(study.set(output=study.folder / "my results"), local_twin(study))
