"""Installing away from the checkout, with only the libraries that the package declares."""

import os
import subprocess
import sys
import venv
from importlib import metadata

import pytest
from studies import CHECKOUT

pytestmark = pytest.mark.product


def test_a_wheel_and_a_git_url_each_run_a_study_in_a_folder_with_a_space(tmp_path):
    folder = tmp_path / "my folder"
    venv.create(folder / "my venv", symlinks=True)
    python = folder / "my venv" / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", python]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*words):
        done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", CHECKOUT)
    for number, source in enumerate([next(folder.glob("*.whl")), f"git+{CHECKOUT.as_uri()}"]):
        run(*pip, "uninstall", "--yes", "gxeflow")
        run(*pip, "install", "--no-compile", source, f"torch=={metadata.version('torch')}")
        assert run(python, "-c", "import gxeflow; print(gxeflow.SNAKEFILE)").startswith(str(folder))
        gxeflow, study = python.with_name("gxeflow"), folder / f"study {number}"
        run(gxeflow, "init", f"new {number}")
        run(gxeflow, "simulate", study, "--samples=600", "--variants=60", "--chromosomes=1")
        assert "report.html" in run(gxeflow, "run", study / "config.yaml").splitlines()[-1]
        assert "trait3 × exposure" in (study / "results" / "report.html").read_text()
