"""Adding to gxeflow as docs/reference/architecture.md says: a new module, and its name where the page puts it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from reports import data_of, plots_of
from scipy import stats
from studies import CHECKOUT, Study, run_command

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


FAMILY = """
import numpy as np

from gxeflow.analyses.scan.family import Family
from gxeflow.analyses.scan.null_model import NullFit


class Poisson(Family):
    @staticmethod
    def takes(trait):
        return len(np.unique(trait)) > 2 and (trait >= 0).all() and (trait % 1 == 0).all()

    def fit_null(self, design, trait):
        x, mean = design.columns, np.full(len(trait), trait.mean())
        for _ in range(25):
            mean = mean * np.exp(x @ np.linalg.solve(x.T @ (mean[:, None] * x), x.T @ (trait - mean)))
        return NullFit(residual=trait - mean, weights=mean)

    def describe(self, fit):
        return {"model": "Poisson"}


FAMILY = Poisson
"""
TEST = """
from gxeflow.analyses.scan.column import Column, Shown, VariantTest

SPREAD = Column("p_spread", kind="p", in_leads="p_spread", shown=Shown("spread", regions=5), pooling="fisher")


def add_weights(trait, matrix):
    from gxeflow.analyses.scan.weights import QUADRATIC

    squares = trait.residual.square()
    scores, ones = (squares - squares.mean()) / squares.std(correction=0), trait.projection.terms[:, :1]
    plain = matrix.add(trait.rows, 2, lambda: scores[:, None] ** scores.new_tensor([0, 1]))
    return plain, matrix.add(trait.rows, 1, lambda: ones, QUADRATIC)


def estimate(run, kept):
    import torch

    (total, score), squares = run.at([one[0] for one in kept]).unbind(2), run.at([one[1] for one in kept])[..., 0]
    z = score / (squares - total**2 / run.each([len(trait.rows) for trait in run.traits])).sqrt()
    return run.by_trait(p_spread=torch.special.log_ndtr(-z.abs()) + torch.tensor(2.0, dtype=z.dtype).log())


TEST = VariantTest((SPREAD,), lambda n_terms, n_null_columns: 3, add_weights, estimate)
"""
SCAN_NAMES = {
    "src/gxeflow/analyses/scan/families/__init__.py": ('NAMES = ("', 'NAMES = ("poisson", "'),
    "src/gxeflow/analyses/scan/tests/__init__.py": ('")\nTESTS', '", "spread")\nTESTS'),
}


def extended(tmp_path, modules, names):
    """The environment of a copy of gxeflow that has these modules too."""
    copy = tmp_path / "copy"
    for folder in ("src", "workflow", "profiles", "envs"):
        shutil.copytree(CHECKOUT / folder, copy / folder)
    for name, text in modules.items():
        (copy / "src" / "gxeflow" / f"{name}.py").write_text(text)
    for name, (old, new) in names.items():
        (copy / name).write_text((copy / name).read_text().replace(old, new))
    return {"PYTHONPATH": str(copy / "src")}


def test_a_family_and_a_test_are_one_module_and_one_line_each(tmp_path):
    environment = extended(
        tmp_path, {"analyses/scan/families/poisson": FAMILY, "analyses/scan/tests/spread": TEST}, SCAN_NAMES
    )
    settings = {
        "analyses": ["scan"],
        "covariates": [],
        "scan": {"exposure_curve": False, "errors": "model", "lead_p": 1e-4},
    }
    studies, scans = [], []
    for n in (900, 1000):
        study, rng = Study.simulated(tmp_path / str(n), samples=n, variants=20, **settings), np.random.default_rng(n)
        g = read_genotypes(study.folder / "chr1.bed").to_numpy()
        g, e = np.where(np.isnan(g), np.nanmean(g, 0), g), rng.standard_normal(n)
        widest = g.var(0).argmax()
        counts, y = rng.poisson(np.exp(1 + 0.3 * e)), rng.standard_normal(n) * (1 + g[:, widest])
        study.edit_table(lambda frame, own={"trait1": counts, "trait2": y, "exposure": e}: frame.assign(**own))
        done = study.command("run", **environment)
        assert done.returncode == 0, done.stdout
        studies.append(study.output)
        scans.append(pd.read_csv(study.output / "scan/trait2.exposure.tsv.gz", sep="\t", index_col="id"))

    # The family: one Newton step of Poisson regression, densely.
    x, mean = np.column_stack([np.ones(n), e - e.mean()]), np.full(n, counts.mean())
    for _ in range(25):
        mean = mean * np.exp(x @ np.linalg.solve(x.T @ (mean[:, None] * x), x.T @ (counts - mean)))
    full = np.column_stack([x, g[:, [widest]] * x])
    inverse = np.linalg.inv(full.T @ (mean[:, None] * full))
    found = pd.read_csv(study.output / "scan/trait1.exposure.tsv.gz", sep="\t", index_col="id").loc[
        name := f"sim1_{widest + 1}"
    ]
    expected = [(inverse @ full.T @ (counts - mean))[3], inverse[3, 3] ** 0.5]
    np.testing.assert_allclose(found[["beta", "standard_error"]].astype(float), expected, rtol=1e-6)
    assert "model: Poisson" in (study.output / "scan/trait1.exposure.tsv.gz-meta.yaml").read_text()

    # The test: its column in the files, its leads, its λ, its plots, and its pooling.
    squares = (y - x @ np.linalg.lstsq(x, y)[0]) ** 2
    p_value = stats.chi2.sf(n * np.corrcoef(squares, g[:, widest])[0, 1] ** 2, 1)
    assert scans[1].columns[-1] == "p_spread" and scans[1].p_spread[name] == pytest.approx(p_value, rel=1e-6, abs=0)
    lead = study.table("lead_variants").query("test == 'spread'").iloc[0]
    assert lead.id == name and lead.p_spread == pytest.approx(p_value, rel=1e-6, abs=0)
    assert "spread" in set(study.table("inflation").test)
    assert any(
        plot["title"].endswith("spread test of each variant") for plot in plots_of(data_of(study.output, "pair")["0"])
    )
    done = run_command(["gxeflow", "meta", *studies, "--output", "pooled", "--same-strand"], tmp_path, **environment)
    assert done.returncode == 0, done.stdout
    pooled = pd.read_csv(tmp_path / "pooled/scan/trait2.exposure.tsv.gz", sep="\t", index_col="id").query(
        "n_cohorts == 2"
    )
    by_fisher = stats.combine_pvalues([own.p_spread[pooled.index] for own in scans]).pvalue
    assert len(pooled) > 10
    np.testing.assert_allclose(pooled.p_spread, by_fisher, rtol=1e-5)


def test_a_format_an_analysis_and_a_solver_are_one_module_each(tmp_path):
    modules = {"genotypes/formats/npy": FORMAT, "analyses/r2": ANALYSIS, "linalg/refinement": SOLVER}
    environment = extended(tmp_path, modules, NAMES)
    study = Study.simulated(tmp_path, qc={"maf": 0, "missing": 1})
    matrix = np.nan_to_num(read_genotypes(tmp_path / "chr1.bed").to_numpy())
    np.save(tmp_path / "calls.npy", matrix)
    done = study.set(genotypes=tmp_path / "calls.npy", analyses=["r2"]).command("run", **environment)
    assert done.returncode == 0, done.stdout

    y = np.genfromtxt(study.config["phenotypes"], skip_header=1, usecols=(1, 2))
    x = np.column_stack([np.ones(len(y)), matrix])
    expected = (x @ np.linalg.lstsq(x, y)[0]).var(0) / y.var(0)
    np.testing.assert_allclose(study.table("variance").estimate[::2], expected, atol=1e-9)
    assert set(study.table("blocks").iterations) == {42}
