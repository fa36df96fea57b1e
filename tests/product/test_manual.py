"""The manual's commands, configs and code, run page by page as they stand."""

import os
import re
import subprocess
import sys
import sysconfig

import h5py
import numpy as np
import pandas as pd
import pytest
import rdata
import yaml
from studies import CHECKOUT, Study

from gxeflow.config import validate_config
from gxeflow.config.template import EXAMPLES

pytestmark = pytest.mark.product

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# CI runs make itself, and has neither conda nor, in this test, a cluster.
LEFT_OUT = re.compile(r"make |.*--sdm conda")
QUEUES = re.compile(r"(gxeflow run|snakemake) .*--profile slurm")


def lay_out_examples(folder):
    """The files that the manual takes for granted."""
    study = Study.simulated(folder / "data", samples=600, variants=80, chromosomes=2)
    names = {"trait1": "bmi", "trait2": "ldl", "exposure": "whr"}
    rng = np.random.default_rng(0)
    study.edit_table(lambda frame: frame.rename(columns=names).assign(PC1=rng.random(600), PC2=rng.random(600)))
    (folder / "study.yaml").write_text(dict(BLOCK.findall(PAGES[0].read_text()))["yaml"])
    for name, values in {
        "G": rng.integers(3, size=(50, 4)),
        "y": rng.random((50, 1)),
        "E": rng.random((50, 1)),
    }.items():
        rdata.write_rda(folder / f"{name}.RData", {name: values.astype(float)})
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file[name] = values.astype(float)


def run(folder, *words):
    environment = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{words[-1]}\n{done.stdout}{done.stderr}"


def follow(language, text, folder):
    if language == "yaml":
        validate_config(EXAMPLES | yaml.safe_load(text))
        if named := re.match(r"# (\S+\.yaml)\n", text):
            (folder / named[1]).write_text(text)
    elif language == "python":
        run(folder, sys.executable, "-c", text)
    elif language == "snakemake":
        (folder / "Snakefile").write_text(text)
        run(folder, "snakemake", "--cores=2")
    elif language == "sh":
        for command in (re.sub(r"\s+#.*", "", line) for line in text.splitlines() if not LEFT_OUT.match(line)):
            if command.startswith("snakemake"):
                run(CHECKOUT, "sh", "-c", f'{command.replace("study", "$0/study")} --dry-run -d "$0"', folder)
            else:
                run(folder, "sh", "-c", command + " --dry-run" * bool(QUEUES.match(command)))
    elif language == "console":
        run(folder, "sh", "-c", text.splitlines()[0].removeprefix("$ "))
    else:
        assert language == "text"


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem)
def test_a_page_can_be_followed(page, tmp_path):
    lay_out_examples(tmp_path)
    for language, text in BLOCK.findall(page.read_text()):
        follow(language, text, tmp_path)
    if page.stem in ("README", "tutorial", "python"):
        assert "Findings" in (tmp_path / "results" / "report.html").read_text()
    if page.stem == "tutorial":
        found = pd.read_csv(tmp_path / "results" / "variance.tsv", sep="\t")
        found = found.query("component == 'GxE' and scale == 'raw' and exposure == 'exposure'")
        assert (found.ci_low < [0.1, 0]).all() and (found.ci_high > [0.1, 0]).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w/.]*)#?([\w-]*)\)", page.read_text()):
        titles = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)]
