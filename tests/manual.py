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
from imputed_files import imputed, write_bgen, write_sample

import gxeflow

BLOCK = re.compile(r"^```(?!text)(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# CI runs make itself, and has neither conda nor, in these tests, a cluster.
LEFT_OUT = re.compile(r"make |.*--sdm conda")
QUEUES = re.compile(r"(gxeflow run|snakemake) .*--profile slurm")
TABLE_OF_PAGE = dict.fromkeys(["events", "visits", "scales", "subsets", "scan"], "results/inflation.tsv")
TABLE_OF_PAGE |= {"variance": "results/findings.tsv", "scores": "results/score_cells.tsv"}


def run(folder, command):
    environment = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"


def follow_page(name, examples, readme, folder):
    """Every page takes the config among the README's examples for granted, as `study.yaml`."""
    (_lay_out_biobank if name == "biobank" else _lay_out_files)(folder)
    (folder / "study.yaml").write_text(next(text for language, text in readme if language == "yaml"))
    for language, text in examples:
        _follow(language, text, folder)
    if name in ("README", "tutorial", "python"):
        assert "Findings" in (folder / "results" / "report.html").read_text()
    if name in TABLE_OF_PAGE:
        assert len(pd.read_csv(folder / TABLE_OF_PAGE[name], sep="\t"))
    if name == "sets":
        found = pd.read_csv(folder / "results" / "sets.tsv", sep="\t")
        assert set(found[found.p_value < 1e-4].set) == {"GENE1", "GENE2"}
    if name == "further":
        assert "curve" in set(pd.read_csv(folder / "cohort/results/lead_variants.tsv", sep="\t").test)
    if name == "biobank":
        in_region = pd.read_csv(folder / "fto" / "scan" / "bmi.activity.tsv.gz", sep="\t").id.tolist()
        assert in_region == [f"rs{number}" for number in range(50, 60) if number % 5 != 4]  # `qc.info` still holds
        run(folder, "gxeflow run biobank.yaml")
        found = pd.read_csv(folder / "results" / "scan" / "bmi.activity.tsv.gz", sep="\t", dtype={"chromosome": str})
        assert found.groupby("chromosome").n.max().to_dict() == {"1": 591, "16": 591, "23": 571}
        assert found["info"].min() >= 0.8
        assert "Findings" in (folder / "results" / "report.html").read_text()
    if name == "tutorial":
        found = pd.read_csv(folder / "results" / "findings.tsv", sep="\t").query("exposure == 'exposure'")
        assert found.verdict.tolist() == ["holds", "scale"]
        assert ((found.GxE - [0.1, 0]).abs() < 1.96 * found.GxE_se).all()
        if any("gxeflow meta" in text for _, text in examples):
            assert pd.read_csv(folder / "pooled" / "lead_variants.tsv", sep="\t").id[0] == "sim1_210"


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
    run(folder, "gxeflow simulate data --scenario=manual --samples=600 --variants=80 --traits=2 --missing=0.01")
    rng, table = np.random.default_rng(0), pd.read_csv(folder / "data" / "traits.tsv", sep="\t")

    animals = table.rename(columns={"IID": "animal"}).assign(centre=rng.integers(3, size=600), вид="мышь")
    animals.to_csv(folder / "animals.csv", sep=";", decimal=",", encoding="cp1251", index=False)
    table.IID[:550].to_csv(folder / "european.txt", header=False, index=False)
    table.IID[:5].to_csv(folder / "withdrawn.csv", header=False, index=False)
    for name in ("cohort.kin0", "data/king.kin0"):
        (folder / name).write_text(f"ID1\tID2\tKinship\n{table.IID[10]}\t{table.IID[11]}\t0.25\n")

    (folder / "genes.bed").write_text("chr1\t0\t100000000\tGENE\n")
    ids = pd.read_csv(folder / "data" / "chr1.bim", sep="\t", header=None)[1]
    ids.to_csv(folder / "hapmap3.txt", header=False, index=False)
    ids[:3].to_csv(folder / "failed.txt", header=False, index=False)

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


def _lay_out_biobank(folder):
    """Of 600 people, 4 have negative IDs, 5 have withdrawn since, and 2 are relatives. X lacks the last 20."""
    run(folder, "gxeflow simulate array --samples=600 --variants=200 --traits=2 --chromosomes=2")
    rng, ids = np.random.default_rng(0), [-1, -2, -3, -4, *range(1_000_004, 1_000_600)]
    for number in (1, 2):
        stem = folder / "array" / f"ukb22418_c{number}_b0_v2"
        for suffix in (".bed", ".bim"):
            (folder / "array" / f"chr{number}{suffix}").rename(stem.with_suffix(suffix))
        stem.with_suffix(".fam").write_text("".join(f"{one} {one} 0 0 1 Batch_b001\n" for one in ids))
    table = pd.read_csv(folder / "array" / "traits.tsv", sep="\t").assign(eid=ids)
    table = table.rename(columns={"trait1": "bmi", "trait2": "ldl", "exposure": "activity"})
    table[4:][["eid", "bmi", "ldl", "activity", "age", "sex"]].to_csv(folder / "traits.tsv", sep="\t", index=False)
    (folder / "withdrawn.csv").write_text("".join(f"{one}\n" for one in ids[4:9]))
    (folder / "ukb_rel.dat").write_text(f"ID1 ID2 HetHet IBS0 Kinship\n{ids[10]} {ids[11]} 0.08 0.004 0.25\n")

    for name in ("imputed", "samples"):
        (folder / name).mkdir()
    for number, (chromosome, n_samples) in enumerate({"01": 600, "16": 600, "X": 580}.items()):
        path = folder / "imputed" / f"ukb22828_c{chromosome.lstrip('0')}_b0_v3.bgen"
        write_bgen(path, imputed(rng, n_samples, 30), chromosome, index=True, first=30 * number, start=53_679_500)
    write_sample(folder / "samples" / "ukb22828_c1_b0_v3_s487159.sample", ids)
    write_sample(folder / "samples" / "ukb22828_cX_b0_v3_s486507.sample", ids[:580])
