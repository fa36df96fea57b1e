"""Stores a small finished study in the present format, for later versions to open. Run it once for each version."""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from studies import Study

from gxeflow.analyses.robust import estimation
from gxeflow.files.records import FORMAT_VERSION

estimation.MOST_PROBES = estimation.FEWEST_PROBES = 4  # the usual number would make the archive twenty times as large

archive = Path(__file__).resolve().with_name(f"version{FORMAT_VERSION}")
if archive.with_suffix(".tar.xz").exists():
    sys.exit(f"{archive.name} is kept already, and users have files like it")
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    dosages = np.random.default_rng(0).uniform(0, 2, (120, 3))
    np.savetxt("dosages.txt", dosages, fmt="%.2f")
    files = {"genotypes": ["chr1.bed", "dosages.txt"], "phenotypes": "traits.tsv", "output": "results"}
    settings = {"analyses": ["robust", "monsterlm", "ols", "scan"], "ancestry": {"components": 1}}
    settings |= {"robust": {"null_traits": 2}, "scan": {"lead_p": 0.05}, "genes": "genes.bed"}
    Path("genes.bed").write_text("1\t0\t9000\tGENE\n")
    study = Study.simulated(Path(), samples=120, variants=6, n_traits=1, **files | settings)
    os.utime("chr1.bed", (1e9, 1e9))  # a store checks its .bed's time to the nanosecond, which an archive rounds
    study.run_in_process(before=None)
    for folder in Path("results/work").iterdir():
        if folder.is_dir() and folder.name != "stores":  # the rest is a cache
            shutil.rmtree(folder)
    shutil.rmtree("results/figures")
    Path("results/report.html").unlink()
    shutil.make_archive(str(archive), "xztar")
