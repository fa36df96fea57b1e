"""The report of a large study, and how soon a browser opens it."""

import base64
import gzip
import re
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from runs import Lines, Study, Tools
from scipy.special import log_ndtr

from gxeflow.analyses.scan.spread import Distribution, ScanPoints, Skyline
from gxeflow.files.hdf5 import read_arrays, write_arrays
from gxeflow.pipeline.schedule import Schedule
from gxeflow.simulation.scenarios import Settings

VARIANTS = 1_000_000
MOST_BYTES = 25e6


def large_report(folder: Path, tools: Tools) -> Lines:
    """A small real study of 100 traits with many leads, whose plots are then given a million simulated tests each."""
    settings = {"analyses": ["robust", "monsterlm", "scan"], "ancestry": {"components": 4, "clusters": 3}}
    settings |= {"scan": {"lead_p": 0.005}, "robust": {"null_traits": 0}, "traits_per_job": 100, "gram_on": "gpu"}
    study = Study(folder, Settings(3000, 4400, 100, 22, scenario="ancestry"), device="cpu", **settings)
    study.set(block_size=200).run("--until", "summarize")
    plan, rng = study.plan, np.random.default_rng(0)
    sizes = (VARIANTS * np.linspace(5, 1, 22) / 66).round().astype(int)
    places = [(str(number), 3000.0 * np.arange(size)) for number, size in enumerate(sizes, 1)]
    ids = np.char.add("rs", rng.integers(10**8, size=sizes[0]).astype(str))
    for table in Schedule(plan).scans.tables:
        z = rng.standard_normal((3, sizes.sum()))
        for peak in rng.integers(sizes.sum() - 60, size=40):
            z[:, peak : peak + 60] += rng.exponential([[1.5], [4], [4]]) * rng.random(60)
        log_p = dict(zip(("interaction", "joint", "marginal"), np.log(2) + log_ndtr(-np.abs(z)), strict=True))
        skylines, spreads = {"interaction": Skyline(), "joint": Skyline()}, {test: Distribution() for test in log_p}
        for skyline, values in zip(skylines.values(), log_p.values(), strict=False):
            for (name, positions), own in zip(places, np.split(values, sizes.cumsum()), strict=False):
                skyline.add(name, positions, own, ids[: len(own)])
        for test, spread in spreads.items():
            spread.add(log_p[test])
        path = plan.paths.of(table.points)
        write_arrays(path, replace(ScanPoints.of(skylines, spreads, {}), regions=read_arrays(path, ScanPoints).regions))
        plan.paths.drawn(table).unlink(missing_ok=True)  # so that the report draws it anew
    (job,) = study.jobs("report")
    size, packed = plan.paths.report.stat().st_size, re.findall(r'id="pair-\d+">(.*?)<', plan.paths.report.read_text())
    pages = b"".join(gzip.decompress(base64.b64decode(one)) for one in packed)
    if size >= MOST_BYTES:
        sys.exit(f"The report has {size:,} bytes")
    shown = f"""{pages.count(b'"kind":"manhattan"') // 2} scans and {pages.count(b'"kind":"region"'):,} regions"""
    yield f"100 traits, 1,000,000 variants: {size / 1e6:.1f} MB with {shown}, in {job.seconds:.0f} s"
    yield from _opened(plan.paths.report)


def _opened(report: Path) -> Lines:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(3):
            page, started = browser.new_page(offline=True), time.perf_counter()
            page.goto(report.as_uri())
            loaded = time.perf_counter() - started
            page.wait_for_selector("body[aria-busy=false]")
            drawn = time.perf_counter() - started
            yield f"Chromium opens it in {loaded:.1f} s, and has drawn the first pair after {drawn:.1f} s"
            page.close()
