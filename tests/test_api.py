"""The analyses as functions on arrays and frames."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES, needs_cuda
from shared_material import reference, shared
from studies import EMULATED, Study

import gxeflow

pytestmark = pytest.mark.filterwarnings("ignore:.*(leverage|heritable|times as wide|LD crosses|inflated)")
NO_QC = {"maf": 0, "max_missing": 1}
on_each_device = pytest.mark.parametrize("device", DEVICE_NAMES)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Traits with different gaps, in a table that is in another order than the genotypes and lacks some of them."""
    config = {"analyses": ["robust", "monsterlm", "ols", "scan"], "block_size": 25, "scan": {"lead_p": 0.01}}
    study = Study.simulated(tmp_path_factory.mktemp("api"), samples=600, qc={"maf": 0.1}, **config)
    study.edit_table(lambda frame: frame.assign(trait2=frame.trait2.where(frame.index % 7 > 0)).iloc[:5:-1])
    study.edit_table(lambda frame: frame.assign(sex=frame.sex.map({"0": "f", "1": "m"})))
    return study.run_in_process()


@pytest.fixture(scope="module")
def arguments(study):
    table = gxeflow.read_table(study.config["phenotypes"])
    genotypes = gxeflow.read_genotypes(study.config["genotypes"][0])
    return genotypes, table[["trait1", "trait2"]], table.exposure, table[["age", "sex"]]


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    return rng.integers(0, 3, (200, 10), dtype=np.int8), rng.standard_normal(200), rng.standard_normal(200)


def assert_same_table(frame, table):
    numbers = table.select_dtypes("number").columns.difference(["residual", "iterations", "chromosome", "gpus"])
    assert list(frame) == list(table) and frame.trait.tolist() == table.trait.tolist()
    np.testing.assert_allclose(frame[numbers].astype(float), table[numbers], rtol=1e-6, atol=1e-9)


@on_each_device
@pytest.mark.parametrize("name", ["robust", "monsterlm", "ols"])
def test_an_analysis_gives_the_workflows_tables(study, arguments, name, device):
    found = getattr(gxeflow, name)(*arguments, block_size=25, maf=0.1, device=device)
    for table in ("variance", "variance_by_chromosome", "blocks"):
        assert_same_table(getattr(found, table), study.table(table).query("analysis == @name"))
    assert_same_table(found.samples, study.table("samples"))
    assert "trait2" in repr(found) and found.missing.empty and set(found.blocks.gpus) == {int(device == "cuda")}


@on_each_device
def test_a_scan_gives_the_workflows_files(study, arguments, device):
    found = gxeflow.scan(*arguments, lead_p=0.01, maf=0.1, device=device)
    file = pd.read_csv(study.output / "scan" / "trait2.exposure.tsv.gz", sep="\t").drop(columns=["rsid", "variant_id"])
    own = found.variants[(found.variants.trait == "trait2") & found.variants.note.isna()].reset_index()
    pd.testing.assert_frame_equal(own[list(file)].astype(file.dtypes), file, rtol=2e-6)
    for table in ("lead_variants", "inflation"):
        assert_same_table(getattr(found, table), study.table(table))


def test_pruning_and_moved_borders_are_those_of_the_workflow(tmp_path):
    pruning, blocks = {"ld_r2": 0.3, "ld_window": 30, "ld_step": 5}, {"block_size": 40, "block_borders": "low_ld"}
    study = Study.simulated(tmp_path, variants=200, qc=pruning, ancestry={"components": 1}, **blocks).run_in_process()
    table, genotypes = gxeflow.read_table(study.config["phenotypes"]), gxeflow.read_genotypes(tmp_path / "chr1.bed")
    components = gxeflow.ancestry(genotypes, 1, device="cpu", **pruning).components
    np.testing.assert_allclose(components.PC1, study.table("ancestry").PC1, atol=1e-5)
    covariates = table[study.config["covariates"]].join(components)
    found = gxeflow.monsterlm(genotypes, table[["trait1", "trait2"]], table.exposure, covariates, **pruning, **blocks)
    assert_same_table(found.variance, study.table("variance"))
    assert found.blocks.n_variants.tolist() == study.table("blocks").n_variants.tolist()
    assert found.variance.n_variants[0] < 150 and found.notes.note.str.startswith("LD pruning removes").any()


@pytest.mark.parametrize("device", ["cpu", "emulated", pytest.param("cuda", marks=needs_cuda)])
def test_arrays_give_the_references_estimate(arrays, device, monkeypatch):
    for name, value in EMULATED.items() if device == "emulated" else ():
        monkeypatch.setenv(name, value)
    g, y, e = arrays
    options = {"calibrate": False, "device": device.replace("emulated", "auto")}
    found = gxeflow.robust(g, y, e, chromosomes=[2] * 4 + [1] * 6, **options, **NO_QC)
    expected = reference("robust").estimate([g[:, 4:].astype(float), g[:, :4].astype(float)], y, e, ridge=0.5)
    raw = found.variance.query("scale == 'raw'")
    np.testing.assert_allclose(raw[["estimate", "se"]], [expected[name][:2] for name in raw.component], atol=1e-6)
    assert found.blocks.n_variants.tolist() == [6, 4] and set(found.blocks.gpus) == {int(device != "cpu")}


def test_coefficients_are_those_of_least_squares(arrays):
    g, y, e = arrays
    found = gxeflow.ols(pd.DataFrame(g).add_prefix("rs"), np.column_stack([-y, y]), e, device="cpu").coefficients
    own = found.query("trait == 'trait2'")
    assert own.id.tolist() == ["(intercept)", "exposure", *[f"rs{number}" for number in range(10)] * 2]
    expected = np.linalg.lstsq(np.column_stack([np.ones(200), e, g, g * e[:, None]]), y)[0]
    np.testing.assert_allclose(own.coefficient, expected, atol=1e-8)


def test_the_mice_give_the_published_figures():
    data = shared("data/mice")
    parts = [gxeflow.read_genotypes(data / f"chr{number}.bed") for number in (18, 19)]
    frame = pd.DataFrame(np.hstack([part.to_numpy() for part in parts]), parts[0].sample_ids)
    table = gxeflow.read_table(data / "traits.tsv")
    chromosomes = np.concatenate([part.variants.chromosome for part in parts])
    found = gxeflow.monsterlm(frame, table.CD8, table.male, table.PC1, chromosomes=chromosomes, device="cpu", **NO_QC)
    np.testing.assert_allclose(found.variance.estimate, [0.3990346, 0.0389042, -0.0005908], atol=1e-6)


@on_each_device
def test_components_are_those_of_an_svd(arrays, device):
    g = arrays[0].astype(float)
    g[:, :6] = g[:, :6] / 4 + 1.5 * (np.arange(200) < 80)[:, None]
    found = gxeflow.ancestry(pd.DataFrame(g, [f"s{row}" for row in range(200)]), 2, clusters=2, device=device)
    expected = np.linalg.svd((g - g.mean(0)) / g.std(0), full_matrices=False)[0][:, 0]
    assert abs(np.corrcoef(found.components.PC1, expected)[0, 1]) == pytest.approx(1)
    assert found.clusters.tolist() == [2] * 80 + [1] * 120 and found.clusters.index[0] == "s0"


def test_a_refused_trait_is_warned_of_and_the_others_go_on(arrays):
    g, y, e = arrays
    with pytest.warns(UserWarning, match="traits: column 'flat': the trait is constant") as caught:
        found = gxeflow.scan(g, pd.DataFrame({"flat": 1.0, "y": y}), e, device="cpu")
    assert caught[0].filename == __file__
    assert found.missing.trait.tolist() == ["flat"] and set(found.variants.trait) == {"y"}


def test_what_may_be_misread_is_warned_of(arrays):
    g, y, e = arrays
    with pytest.warns(UserWarning) as caught:
        gxeflow.monsterlm(numbered(np.tile(g, 2)), pd.DataFrame(y), e, block_size=10, device="cpu")
    said = "\n".join(str(warning.message) for warning in caught)
    assert all(words in said for words in ("by position", "LD crosses 1 of 1 block borders"))


@pytest.mark.parametrize("kind", [str, "category", pd.CategoricalDtype(["control", "case"], ordered=True)])
def test_cases_are_the_cases(arrays, kind):
    g, y, e = arrays
    words, level = pd.Series(np.where(y > 0, "case", "control")).astype(kind), pd.qcut(e, 2, labels=["z", "a"])
    found, expected = (gxeflow.scan(g, *given, device="cpu") for given in ((words, level), (y > 0, level == "a")))
    np.testing.assert_allclose(found.variants[["beta", "beta_g"]], expected.variants[["beta", "beta_g"]])


@pytest.mark.parametrize("n_values", [2, 3])
def test_a_quantitative_trait_gets_least_squares_whatever_its_values(arrays, n_values):
    g, _, e = arrays
    y, e, place = g[:, 0] % n_values, e > 0, np.resize([11001, 11002, 11003], 200)
    settled = {"trait_types": {"trait": {"type": "quantitative"}}, "numeric": ["covariate"]}
    found = gxeflow.scan(g[:, 1:2], y, e, place, exposure_by_covariates=False, device="cpu", **settled)
    expected = np.linalg.lstsq(np.column_stack([np.ones(200), place - 11002, e, g[:, 1], g[:, 1] * e]), y)[0][-1]
    np.testing.assert_allclose(found.variants.beta, expected, rtol=1e-6)
    assert found.samples.cases.isna().all()


def test_variants_at_position_zero_are_leads_of_their_own(tmp_path):
    Study.simulated(tmp_path, samples=1000, variants=3)
    (tmp_path / "chr1.bim").write_text("".join(f"0 v{number} 0 0 A G\n" for number in range(3)))
    genotypes, table = gxeflow.read_genotypes(tmp_path / "chr1.bed"), gxeflow.read_table(tmp_path / "traits.tsv")
    leads = gxeflow.scan(genotypes, table.trait1, table.exposure, lead_p=1, device="cpu").lead_variants
    assert leads.query("test == 'interaction'").n_clumped.tolist() == [1, 1, 1]


def numbered(values):
    return pd.DataFrame(values, pd.RangeIndex(1, len(values) + 1, name="IID"))


def named(values, prefix="s"):
    return pd.DataFrame(values, [f"{prefix}{row}" for row in range(len(values))]).add_prefix(prefix)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g, y, e: {"genotypes": g.T}, "traits: has 200 rows, and the genotypes have 10 samples"),
        (lambda g, y, e: {"genotypes": g[:, 0]}, r"genotypes: must be samples by variants.*\(200,\)"),
        (lambda g, y, e: {"genotypes": np.where(g == 2, -9, g)}, "genotypes: row \\d+, variant 0: is -9"),
        (lambda g, y, e: {"genotypes": np.full(g.shape, "AG")}, "genotypes: must hold only numbers"),
        (lambda g, y, e: {"genotypes": named(g), "traits": named(y, "t")}, "traits: shares no sample ID.*'t0'.*'s0'"),
        (lambda g, y, e: {"traits": named(y), "exposures": pd.Series(e, named(e).index[::-1])}, "another index"),
        (lambda g, y, e: {"traits": pd.Series(y).sort_values()}, "traits: is indexed by row numbers in another"),
        (
            lambda g, y, e: {"genotypes": named(g), "traits": pd.Series(y, ["a"] * 200)},
            "traits: has the sample ID 'a' twice",
        ),
        (lambda g, y, e: {"covariates": pd.Series([".", *e[1:]])}, "covariates: column 'covariate': has '.' among"),
        (lambda g, y, e: {"traits": np.r_[np.inf, y[1:]]}, "traits: column 'trait': has inf"),
        (lambda g, y, e: {"covariates": pd.Series(y, name="exposure")}, "differs from the column of that name"),
        (lambda g, y, e: {"genotypes": np.where(g.T[:, ::-1].T == 0, -1, g)}, "-1 is the only value outside 0 to 2"),
        (lambda g, y, e: {"genotypes": named(g), "traits": named(y)[::-1]}, "exposures: has no sample IDs, while"),
        (lambda g, y, e: {"genotypes": numbered(g), "traits": pd.Series(y)[1:]}, "traits: has an index of row numbers"),
        (lambda g, y, e: {"traits": np.r_[-9, y[1:] + 20]}, "traits: column 'trait': -9 looks like a code.*`numeric`"),
        (lambda g, y, e: {"traits": g[:, 0]}, "traits: column 'trait': has only 0, 1 and 2.*`trait_types`"),
        (lambda g, y, e: {"covariates": g[:, 0] + np.int32(11001)}, "codes of groups.*pandas category.*`numeric`"),
        (lambda g, y, e: {"numeric": ["age"]}, "numeric: 'age' is not among the traits"),
        (lambda g, y, e: {"trait_types": {"y": {"type": "binary"}}}, "trait_types.y: is not among the traits"),
        (lambda g, y, e: {"max_missing": 5}, "max_missing: must be at most 1, not 5"),
        (lambda g, y, e: {"missing": "shred"}, "missing: cannot be 'shred'; did you mean `shared`"),
        (lambda g, y, e: {"chromosomes": [1, 2]}, "chromosomes: must name one for each of the 10 variants"),
        (lambda g, y, e: {"ridge": 0}, "ridge: 0 gave release 0.1.0's biased estimate.*remove it"),
        (lambda g, y, e: {"ridge": -1}, "ridge: must be at least 0"),
        (lambda g, y, e: {"exposures": np.ones(200)}, "exposures: column 'exposure': the exposure is constant"),
    ],
)
def test_a_faulty_argument_is_named(arrays, change, message):
    given = dict(zip(("genotypes", "traits", "exposures"), arrays, strict=True)) | change(*arrays)
    with pytest.raises(gxeflow.InputError, match=message):
        gxeflow.robust(**given, device="cpu")


def test_importing_the_package_or_asking_for_help_loads_no_large_library():
    script = "import sys, gxeflow.cli.arguments as a; a._parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "gxeflow" in loaded and not {"torch", "numpy", "pandas", "snakemake"} & set(loaded)
    assert all(getattr(gxeflow, name).__doc__ for name in gxeflow.__all__)


def test_withdrawn_samples_take_no_part_in_the_components(tmp_path):
    Study.simulated(tmp_path)
    (tmp_path / "chr1.fam").write_text("".join(f"{name} {name} 0 0 0 -9\n" for name in (-1, -2, *range(1002, 1400))))
    matrix = gxeflow.read_genotypes(tmp_path / "chr1.bed")
    found, expected = (gxeflow.ancestry(one, 2, device="cpu").components for one in (matrix, matrix[2:]))
    assert found[:2].isna().all(axis=None)
    pd.testing.assert_frame_equal(found[2:], expected)
