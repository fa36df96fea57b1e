"""The report of a large study."""

import shutil
import sys
from pathlib import Path

import numpy as np
from runs import Lines, Study, Tools
from scipy.special import log_ndtr

from gxeflow.analyses.scan.spread import Distribution, Skyline
from gxeflow.files.hdf5 import write_arrays
from gxeflow.pipeline.rules import SCAN_TABLE
from gxeflow.simulation.scenarios import Settings

VARIANTS = 1_000_000
MOST_BYTES = 20e6


def large_report(folder: Path, tools: Tools) -> Lines:
    """A small real study of 100 traits, whose plots are then given a million simulated tests each."""
    settings = {"analyses": ["robust", "monsterlm", "scan"], "ancestry": {"components": 4, "clusters": 3}}
    settings |= {"scan": {"lead_p": 1e-3}, "robust": {"null_traits": 0}, "traits_per_job": 100, "gram_on": "gpu"}
    study = Study(folder, Settings(3000, 1100, 100, 22, scenario="ancestry"), device="cpu", **settings)
    shutil.rmtree(study.plan.paths.output)
    study.run("--until", "summarize")
    plan, rng = study.plan, np.random.default_rng(0)
    sizes = (VARIANTS * np.linspace(5, 1, 22) / 66).round().astype(int)
    places = [(str(number), 3000.0 * np.arange(size)) for number, size in enumerate(sizes, 1)]
    for table in plan.scan_tables:
        z = rng.standard_normal((3, sizes.sum()))
        for peak in rng.integers(sizes.sum() - 60, size=40):
            z[:, peak : peak + 60] += rng.exponential([[1.5], [4], [4]]) * rng.random(60)
        log_p = dict(zip(("interaction", "joint", "marginal"), np.log(2) + log_ndtr(-np.abs(z)), strict=True))
        skyline, spreads = Skyline(), {test: Distribution() for test in log_p}
        for (name, positions), own in zip(places, np.split(log_p["interaction"], sizes.cumsum()), strict=False):
            skyline.add(name, positions, own)
        for test, spread in spreads.items():
            spread.add(log_p[test])
        write_arrays(plan.path(SCAN_TABLE(table), ".h5"), skyline.points(spreads))
        plan.paths.drawn(table).unlink()  # so that the report draws it anew
    (job,) = study.jobs("report")
    size, shown = plan.paths.report.stat().st_size, plan.paths.report.read_text().count('alt="Plot of scans')
    if size >= MOST_BYTES:
        sys.exit(f"The report has {size:,} bytes")
    yield f"100 traits, 1,000,000 variants: {size / 1e6:.1f} MB with {shown} scans, in {job.seconds:.0f} s"
