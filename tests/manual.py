"""Following the examples of a manual as a user would, through the commands and `import gxeflow` alone."""

import os
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import rdata
import yaml

import gxeflow

BLOCK = re.compile(r"^```(?!text)(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# CI runs make itself, and has neither conda nor, in these tests, a cluster.
LEFT_OUT = re.compile(r"make |.*--sdm conda")
QUEUES = re.compile(r"(gxeflow run|snakemake) .*--profile slurm")


def examples_by_page(text):
    """From several pages in one text, each under a heading with its name."""
    parts = re.split(r"^## (\w+)\.md$", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], map(BLOCK.findall, parts[2::2]), strict=True))


RELEASED = examples_by_page((Path(__file__).parent / "release" / "examples.md").read_text())


def run(folder, command):
    environment = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"


def follow_page(name, examples, readme, folder):
    """Every page takes the config among the README's examples for granted, as `study.yaml`."""
    _lay_out_files(folder)
    (folder / "study.yaml").write_text(next(text for language, text in readme if language == "yaml"))
    for language, text in examples:
        _follow(language, text, folder)
    if name in ("README", "tutorial", "python"):
        assert "Findings" in (folder / "results" / "report.html").read_text()
    if name == "tutorial":
        found = pd.read_csv(folder / "results" / "variance.tsv", sep="\t")
        found = found.query("component == 'GxE' and scale == 'raw' and exposure == 'exposure'")
        assert (found.ci_low < [0.1, 0]).all() and (found.ci_high > [0.1, 0]).all()


def _follow(language, text, folder):
    if language == "yaml":
        _use_config(text, folder)
    elif language == "python":
        run(folder, f"python -c {shlex.quote(text)}")
    elif language == "snakemake":
        (folder / "Snakefile").write_text(text)
        run(folder, "snakemake --cores=2")
    elif language == "console":
        run(folder, text.splitlines()[0].removeprefix("$ "))
    else:
        assert language == "sh"
        for command in (re.sub(r"\s+#.*", "", line) for line in text.splitlines() if not LEFT_OUT.match(line)):
            if command.startswith("snakemake"):
                checkout, here = Path(gxeflow.SNAKEFILE).parents[1], shlex.quote(str(folder))
                run(checkout, f"{command.replace('study', f'{here}/study')} --dry-run -d {here}")
            else:
                run(folder, command + " --dry-run" * bool(QUEUES.match(command)))


def _use_config(text, folder):
    """A whole config is left for the commands that follow. A few keys are added to the study's, and checked."""
    keys = yaml.safe_load(text)
    if "genotypes" in keys:
        named = re.match(r"# (\S+\.yaml)\n", text)
        (folder / (named[1] if named else "study.yaml")).write_text(text)
        return
    study = yaml.safe_load((folder / "study.yaml").read_text())
    if "tables" in keys:
        study |= {"phenotypes": "animals.csv", "covariates": ["age", "centre"]}
    (folder / "changed.yaml").write_text(yaml.safe_dump(study | keys))
    run(folder, "gxeflow check changed.yaml")


def _lay_out_files(folder):
    """Those that the examples name."""
    run(folder, "gxeflow simulate data --samples=600 --variants=80 --traits=2 --chromosomes=2 --missing=0.01")
    rng = np.random.default_rng(0)
    table = pd.read_csv(folder / "data" / "traits.tsv", sep="\t")
    table = table.rename(columns={"trait1": "bmi", "trait2": "ldl", "exposure": "whr"})
    table = table.assign(PC1=rng.random(600), PC2=rng.random(600))
    table.to_csv(folder / "data" / "traits.tsv", sep="\t", index=False)

    animals = table.rename(columns={"IID": "animal"}).assign(centre=rng.integers(3, size=600), вид="мышь")
    animals.to_csv(folder / "animals.csv", sep=";", decimal=",", encoding="cp1251", index=False)
    table.IID[:550].to_csv(folder / "european.txt", header=False, index=False)
    table.IID[:5].to_csv(folder / "withdrawn.csv", header=False, index=False)
    for name in ("cohort.kin0", "data/king.kin0"):
        (folder / name).write_text(f"ID1\tID2\tKinship\n{table.IID[10]}\t{table.IID[11]}\t0.25\n")

    (folder / "blocks").mkdir()
    rdata.write_rda(folder / "blocks" / "1.RData", {"block": rng.integers(3, size=(600, 20)).astype(float)})
    for name, columns in {
        "traits": pd.DataFrame(rng.random((600, 3)), columns=["ApoB", "HDL", "LDL"]),
        "whr": table.whr.rename("WHR"),
        "covariates": table[["age", "sex", "PC1", "PC2"]],
    }.items():
        columns.to_csv(folder / f"{name}.txt", sep=" ", index=False)

    matrices = {"G": rng.integers(3, size=(50, 4)).astype(float), "y": rng.random((50, 1)), "E": rng.random((50, 1))}
    for name, values in matrices.items():
        rdata.write_rda(folder / f"{name}.RData", {name: values})
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file[name] = values
