"""What the releases gave programs to read: their tables, scans, coefficients and frames, and the files of `gpuls`.

A column added at the end passes, as does a new key or dataset. Otherwise mend the code, and not these lists.
"""

import gzip
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import rdata
import yaml
from manual import run

import gxeflow
from gxeflow.analyses.scan.metadata import read_metadata
from gxeflow.gpuls import main as gpuls

VARIANCE = (
    "analysis trait exposure component scale group estimate se ci_low ci_high p_value n_samples n_variants "
    "neg_log_10_p_value null_rejected"
)
TABLES = {
    "variance": VARIANCE,
    "variance_by_chromosome": f"{VARIANCE} chromosome",
    "blocks": "analysis trait exposure block model n columns rank r2 adj_r2 f_statistic f_p_value iterations residual "
    "gpus gpus_emulated chromosome n_variants f_neg_log_10_p_value group left_out",
    "lead_variants": "trait exposure test contrast id chromosome base_pair_location effect_allele other_allele "
    "effect_allele_frequency beta standard_error beta_g se_g cov_g_gxe p_value neg_log_10_p_value n_clumped",
    "inflation": "trait exposure test contrast maf n_variants lambda",
    "samples": "trait exposure step removed remaining",
    "notes": "trait exposure note level analysis group",
    "missing": "analysis trait exposure reason group",
}
ANCESTRY = "IID PC1 cluster FID"
TESTED = (
    "chromosome base_pair_location effect_allele other_allele beta standard_error effect_allele_frequency p_value "
    "rsid variant_id id n neg_log_10_p_value beta_g se_g cov_g_gxe p_joint beta_marginal se_marginal p_marginal"
)
WITHHELD = (
    "id note beta_marginal se_marginal p_marginal chromosome base_pair_location effect_allele other_allele "
    "effect_allele_frequency n"
)
METADATA = (
    "data_file_name data_file_md5sum file_type date_metadata_last_modified trait_description genome_assembly "
    "coordinate_system samples analysis_software adjusted_covariates minor_allele_freq_lower_limit is_harmonised "
    "author_notes interaction"
)
INTERACTION_METADATA = (
    "format_version exposure term exposure_levels exposure_centre exposure_sd model errors saddlepoint "
    "exposure_by_covariates main_effect covariance"
)
VARIANTS_FRAME = (
    "trait exposure contrast id chromosome base_pair_location effect_allele other_allele effect_allele_frequency n "
    "beta standard_error p_value neg_log_10_p_value beta_g se_g cov_g_gxe p_joint p_all_contrasts beta_marginal "
    "se_marginal p_marginal note"
)
COEFFICIENTS_FRAME = "trait exposure block term id coefficient kept"

SAMPLES, VARIANTS = 400, 20
# A dataset's shape, and NumPy's letter for its type.
NUMBERS, FLAGS, WHOLE_NUMBERS, TEXTS = (((VARIANTS,), kind) for kind in "fbiO")
LABELS = {"id": TEXTS, "chromosome": TEXTS, "counted_allele": TEXTS, "other_allele": TEXTS}
LABELS |= {"block": WHOLE_NUMBERS, "position": WHOLE_NUMBERS}
TERMS = {"G": NUMBERS, "GxE": NUMBERS, "G_kept": FLAGS, "GxE_kept": FLAGS}


def assert_begins_with(columns, released):
    assert list(columns)[: len(released.split())] == released.split()


def header(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return file.readline().removesuffix("\n").split("\t")


def assert_holds(group, released):
    assert {name: (group[name].shape, group[name].dtype.kind) for name in released if name in group} == released


@pytest.fixture
def cohort(tmp_path):
    run(tmp_path, f"gxeflow simulate . --samples={SAMPLES} --variants={VARIANTS} --traits=1 --chromosomes=1")
    table = pd.read_csv(tmp_path / "traits.tsv", sep="\t")
    table.assign(diet=np.resize(["fish", "meat", "plants"], SAMPLES)).to_csv(
        tmp_path / "traits.tsv", sep="\t", index=False
    )
    return tmp_path


def results_of(cohort, **changes):
    """Every table is made, but not the report, which takes longer than they do."""
    config = yaml.safe_load((cohort / "config.yaml").read_text()) | {"output": "results", "device": "cpu"} | changes
    (cohort / "config.yaml").write_text(yaml.safe_dump(config))
    run(cohort, "gxeflow run config.yaml --until summarize")
    return cohort / "results"


def assert_is_a_scan(path, released):
    assert_begins_with(header(path), released)
    metadata = read_metadata(Path(f"{path}-meta.yaml"))
    assert set(METADATA.split()) <= set(metadata)
    assert set(INTERACTION_METADATA.split()) <= set(metadata["interaction"])
    assert {"sample_size", "case_control_study"} <= set(metadata["samples"][0])


def test_the_files_of_a_study(cohort):
    results = results_of(cohort, analyses=["ols", "robust", "scan"], ancestry={"components": 1})
    for name, released in (TABLES | {"ancestry": ANCESTRY}).items():
        assert_begins_with(header(results / f"{name}.tsv"), released)
    assert_is_a_scan(results / "scan" / "trait1.exposure.tsv.gz", TESTED)
    assert_begins_with(header(results / "scan" / "trait1.exposure.withheld.tsv.gz"), WITHHELD)
    with h5py.File(results / "coefficients.h5") as file:
        assert {"format_version", "gxeflow_format", "provenance"} <= set(file.attrs)
        assert_holds(file["variants"], LABELS)
        assert_holds(file["robust/trait1/exposure"], TERMS)
        assert_holds(file["ols/trait1/exposure"], TERMS | {"fixed": ((1, 5), "f"), "fixed_names": ((5,), "O")})
        assert {"trait": "trait1", "exposure": "exposure"}.items() <= dict(file["ols/trait1/exposure"].attrs).items()
    provenance = json.loads((results / "provenance.json").read_text())
    assert {"gxeflow_format", "format_version", "gxeflow", "created"} <= set(provenance)
    assert {"config", "genotype_files", "versions"} <= set(provenance["content"])


@pytest.mark.product
def test_the_files_of_a_scan_with_contrasts(cohort):
    scans = results_of(cohort, analyses=["scan"], exposures=["diet"]) / "scan"
    for level in ("meat", "plants"):
        assert_is_a_scan(scans / f"trait1.diet.{level}.tsv.gz", f"{TESTED} p_all_contrasts")
    assert_begins_with(header(scans / "trait1.diet.withheld.tsv.gz"), WITHHELD)


@pytest.mark.product
def test_the_coefficients_of_monsterlm_and_of_clusters(cohort):
    results = results_of(cohort, analyses=["monsterlm"], ancestry={"components": 1, "clusters": 2}, gram_on="gpu")
    with h5py.File(results / "coefficients.h5") as file:
        for group in ("", "/cluster 1", "/cluster 2"):
            assert_holds(file[f"monsterlm/trait1/exposure{group}"], TERMS)


@pytest.mark.filterwarnings("ignore:the interaction tests are inflated")
def test_what_the_functions_return(cohort):
    genotypes, table = gxeflow.read_genotypes(cohort / "chr1.bed"), gxeflow.read_table(cohort / "traits.tsv")
    assert genotypes.shape == genotypes.to_numpy().shape == (SAMPLES, VARIANTS)
    assert table.index.name == "IID" and len(genotypes.samples.fid) == SAMPLES
    assert list(genotypes.sample_ids) == list(genotypes.samples.iid) == list(table.index)
    assert list(genotypes.variant_ids) == list(genotypes.variants.ids) and len(genotypes.variants) == VARIANTS
    for name in ("ids", "chromosome", "position", "counted_allele", "other_allele"):
        assert getattr(genotypes.variants, name).shape == (VARIANTS,)

    for analysis in (gxeflow.robust, gxeflow.monsterlm, gxeflow.ols):
        found = analysis(genotypes, table.trait1, table.exposure, device="cpu")
        assert isinstance(found, gxeflow.VarianceResult)
        assert_begins_with(found.coefficients, COEFFICIENTS_FRAME)
        for name in ("variance", "variance_by_chromosome", "blocks", "samples", "notes", "missing"):
            assert_begins_with(getattr(found, name), TABLES[name])
    for exposure in (table.exposure, table.diet):
        found = gxeflow.scan(genotypes, table.trait1, exposure, device="cpu")
        assert isinstance(found, gxeflow.ScanResult)
        assert_begins_with(found.variants, VARIANTS_FRAME)
        for name in ("lead_variants", "inflation", "samples", "notes", "missing"):
            assert_begins_with(getattr(found, name), TABLES[name])
    found = gxeflow.ancestry(genotypes, 2, clusters=2, device="cpu")
    assert isinstance(found, gxeflow.AncestryResult) and found.components.index.equals(table.index)
    assert (list(found.components), found.clusters.name, found.explained.shape) == (["PC1", "PC2"], "cluster", (2,))


def test_the_files_of_gpuls(tmp_path, monkeypatch):
    samples, columns, traits = 50, 4, 2
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    np.savetxt("G.txt", rng.integers(3, size=(samples, columns)))
    np.savetxt("y.txt", rng.random((samples, traits)))
    for flags in (
        "--compute-Ab -X G.txt -o Ab.h5 -g gpus.txt",
        "--compute-ls -X G.txt -Ab Ab.h5 -o ls.h5",
        "--compute-slow -X G.txt -o slow.h5",
        "-x G.txt -k -o fit.h5",
        "-x G.txt -g -o fit.RData",
    ):
        monkeypatch.setattr(sys, "argv", ["gpuls", "-y", "y.txt", *flags.split()])
        assert not gpuls()

    ab = {"A": (columns, columns), "b": (columns, traits)}
    fit = {"beta": (columns, traits), "ypred": (samples, traits)}
    fit |= dict.fromkeys(["r2", "adj_r2", "f_statistic", "f_p_value"], (traits,))
    tested = fit | {"beta": (traits, columns), "t_p_values": (traits, columns)}
    for stem, shapes in {"Ab": ab, "fit.Ab": ab, "ls": fit, "fit": fit, "slow": tested}.items():
        with h5py.File(f"{stem}.h5") as file:
            assert_holds(file, {name: (shape, "f") for name, shape in shapes.items()})
            assert {"gxeflow", "command", "terms", "n_samples"} <= set(json.loads(file.attrs["provenance"]))
            assert all("neg_log_10" in file[name].attrs for name in shapes if "p_value" in name)
    assert Path("gpus.txt").read_text() == "1"

    tested |= {"neg_log_10_f_p_value": (traits,), "neg_log_10_t_p_values": (traits, columns)}
    contents = rdata.read_rda("fit.RData")["contents"]
    assert_begins_with(contents, " ".join(tested))
    assert {name: contents[name].shape[::-1] for name in tested} == tested
