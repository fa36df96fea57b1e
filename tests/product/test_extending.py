"""Adding to gxeflow as docs/architecture.md says: a new module, and its name where the page puts it."""

import shutil

import numpy as np
import pytest
from studies import CHECKOUT, Study

from gxeflow import read_genotypes

pytestmark = pytest.mark.product

FORMAT = """
import numpy as np

from gxeflow.genotypes.formats.source import Description, Source
from gxeflow.genotypes.variants import Variants


def open_source(path, n_samples):
    matrix = np.load(path)
    names = np.array([f"v{number}" for number in range(matrix.shape[1])])
    return Source(path, Description(*matrix.shape), lambda: Variants(names), lambda: iter([matrix.T]))
"""
ANALYSIS = """
import numpy as np

from gxeflow.analyses.regression import BlockAnalysis, Design, Estimate, Outline, Size, Targets, Term


def outlines(context, options):
    return [Outline("G", Size(len(context.exposure)))]


def design(model, context, options):
    return Design([Term("G")], np.arange(len(context.exposure)))


def targets(traits, context, options):
    return Targets((traits - traits.mean(0)) / traits.std(0, ddof=1))


def estimates(totals, statistics):
    by_trait = sum(fit.r2 for fit in totals.fits["G"])
    return [[Estimate("G", "raw", r2), Estimate("GxE", "raw", 0.0)] for r2 in by_trait]


ANALYSIS = BlockAnalysis(outlines, design, targets, estimates)
"""
SOLVER = """
import torch

from gxeflow.linalg.cg import Iterate


def refinement(apply, precondition, start, residual, **_):
    x = start + precondition(residual)
    left = residual - apply(x - start)
    return Iterate(x, left, precondition(left), torch.full((x.shape[1],), 21))
"""
NAMES = {
    "src/gxeflow/genotypes/formats/__init__.py": ("FORMATS = (", 'FORMATS = (Format("npy", "NumPy", (".npy",)),'),
    "src/gxeflow/analyses/__init__.py": (
        "VARIANCE_ANALYSES =",
        'from . import r2\nBLOCK_ANALYSES["r2"] = r2.ANALYSIS\nVARIANCE_ANALYSES =',
    ),
    "workflow/schemas/config.schema.yaml": ("enum: [ols,", "enum: [r2, ols,"),
    "src/gxeflow/linalg/least_squares.py": (
        "import Operator, conjugate_gradients",
        "import Operator\nfrom .refinement import refinement as conjugate_gradients",
    ),
}


def test_a_format_an_analysis_and_a_solver_are_one_module_each(tmp_path):
    copy = tmp_path / "copy"
    for folder in ("src", "workflow", "profiles", "envs"):
        shutil.copytree(CHECKOUT / folder, copy / folder)
    for name, text in {"genotypes/formats/npy": FORMAT, "analyses/r2": ANALYSIS, "linalg/refinement": SOLVER}.items():
        (copy / "src" / "gxeflow" / f"{name}.py").write_text(text)
    for name, (old, new) in NAMES.items():
        (copy / name).write_text((copy / name).read_text().replace(old, new))

    study = Study.simulated(tmp_path, qc={"maf": 0, "missing": 1})
    matrix = np.nan_to_num(read_genotypes(tmp_path / "chr1.bed").to_numpy())
    np.save(tmp_path / "calls.npy", matrix)
    done = study.set(genotypes=tmp_path / "calls.npy", analyses=["r2"]).command("run", PYTHONPATH=str(copy / "src"))
    assert done.returncode == 0, done.stdout

    y = np.genfromtxt(study.config["phenotypes"], skip_header=1, usecols=(1, 2))
    x = np.column_stack([np.ones(len(y)), matrix])
    expected = (x @ np.linalg.lstsq(x, y)[0]).var(0) / y.var(0)
    np.testing.assert_allclose(study.table("variance").estimate[::2], expected, atol=1e-9)
    assert set(study.table("blocks").iterations) == {42}
