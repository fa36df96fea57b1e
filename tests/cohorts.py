"""Small random cohorts, and the workspaces that every numerical test runs in."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.driver import Driver
from gxeflow.analyses.regression import Totals
from gxeflow.analyses.robust import estimation
from gxeflow.cohort.variables import Context, Variable, encode_covariates
from gxeflow.config import schema
from gxeflow.genotypes.blocks import VariantSet
from gxeflow.genotypes.on_device import Loader
from gxeflow.genotypes.reader import InMemory
from gxeflow.linalg.hardware import cpu_has_avx2
from gxeflow.linalg.memory import Placement
from gxeflow.linalg.workspace import HOST, Journal, Workspace
from gxeflow.simulation import plink

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ARITHMETICS = ["integer", "bfloat16", "float32", *["avx2"] * cpu_has_avx2()]
DEVICES = [HOST, pytest.param(torch.device("cuda", 0), marks=needs_cuda)]
DEVICE_NAMES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def small_tiles(device, arithmetic=None, *, homes=(0,), resident=True, spare=0, **fields):
    """A workspace whose tiles and panels are so small that a test's data spans several."""
    placement = Placement(32, homes * 64, tile_bytes=100_000, data_resident=resident, spare_bytes=spare)
    devices = (device,) * (1 + max(home or 0 for home in homes))
    return Workspace(devices, placement, forced_arithmetic=arithmetic if device == HOST else None, **fields)


def genotypes(rng, n, m, *, missing=0.02, copies=0, dosages=False):
    """[n, m] allele counts in LD. The last `copies` repeat earlier ones, every second with alleles swapped."""
    latent = rng.standard_normal((2, n, m))
    for j in range(1, m):
        latent[..., j] = 0.7 * latent[..., j - 1] + 0.7 * latent[..., j]
    matrix = (latent < rng.uniform(-1.2, 1.2, m)).sum(0).astype(float)
    if dosages:
        matrix = np.clip(matrix + rng.normal(0, 0.1, matrix.shape), 0, 2)
        matrix[:, ::2] = (64 * matrix[:, ::2]).round() / 64  # ties, in values that binary fractions hold exactly
    matrix[rng.random(matrix.shape) < missing] = np.nan
    for k in range(copies):
        matrix[:, m - 1 - k] = 2 - matrix[:, k] if k % 2 and not dosages else matrix[:, k]
    return matrix


def write_plink(bed, matrix, chromosomes, ids, positions, alleles):
    """`alleles` has each variant's counted allele and then the other."""
    rows = (plink.packed(np.nan_to_num(own).astype(np.uint8), np.flatnonzero(np.isnan(own))) for own in matrix.T)
    bed.write_bytes(plink.MAGIC + b"".join(rows))
    plink.write_lists(bed, (f"S{number}" for number in range(len(matrix))), ())
    sites = zip(chromosomes, ids, positions, alleles, strict=True)
    bed.with_suffix(".bim").write_text(
        "".join(f"{on} {name} 0 {at} {own[0]} {own[1]}\n" for on, name, at, own in sites)
    )


def exposure(rng, n, kind):
    return {
        "normal": lambda: rng.standard_normal(n),
        "skewed": lambda: rng.lognormal(0, 1.5, n),
        "tied": lambda: rng.integers(-3, 6, n).astype(float),
        "age": lambda: rng.integers(40, 70, n).astype(float),
        "binary": lambda: rng.permutation(np.arange(n) < 0.3 * n).astype(float),
    }[kind]()


def traits(rng, matrix, e, k=2):
    g = np.nan_to_num(matrix - np.nanmean(matrix, 0)) / np.sqrt(matrix.shape[1])
    main, product = (g @ rng.standard_normal((matrix.shape[1], k)) for _ in range(2))
    return 5 + main + product * ((e - e.mean()) / e.std())[:, None] + rng.standard_normal((len(e), k))


def context(e, covariates=None):
    columns = [] if covariates is None else covariates.T
    return Context("e", e, encode_covariates({f"c{j}": Variable(c) for j, c in enumerate(columns)}, len(e)))


def variant_set(matrix):
    """All the variants of [samples, variants], with no QC."""
    held = InMemory(matrix)
    return VariantSet(None, {"matrix": held}, {"matrix": np.arange(held.n_variants)}, held.moments.mean)


def columns_of(matrix, device):
    return Loader(variant_set(matrix)).columns({"matrix": np.arange(len(matrix))}, device)


def settings(section, **changes):
    """That section of a config, with its defaults."""
    return {key: rule["default"] for key, rule in schema()["properties"][section]["properties"].items()} | changes


def driver(analysis, design, targets, workspace, probes=None, **options):
    allocation = SimpleNamespace(device=workspace.device, workspace=lambda problem, journal: workspace)
    return Driver(analysis, options, design, {"matrix": np.arange(len(targets))}, targets, allocation, probes)


def totals(analysis, blocks, targets, context, workspace, probes=None, **options):
    found, analysis = Totals(), analysis.ANALYSIS
    for outline in analysis.outlines(context, options):
        design = analysis.design(outline.name, context, options)
        fitter = driver(analysis, design, targets.values, workspace, probes, **options)
        for block in blocks:
            found.add(outline.name, fitter.fit(Loader(variant_set(block)), Journal()))
    return found


def fit(analysis, design, matrix, targets, workspace, *, cheap=False):
    analysis = replace(analysis.ANALYSIS, exact_work=0 if cheap else None)
    return driver(analysis, design, targets, workspace).fit(Loader(variant_set(matrix)), Journal())


def take_low_precision(monkeypatch):
    """Have even a small block take the A and the leverages of a large one."""
    for analysis in BLOCK_ANALYSES.values():
        monkeypatch.setitem(vars(analysis), "exact_work", 0)


def take_few_probes(monkeypatch):
    """For comparisons of two ways to the same numbers, in tiles so small that each probe takes its own pass."""
    monkeypatch.setattr(estimation, "MOST_PROBES", estimation.FEWEST_PROBES)
