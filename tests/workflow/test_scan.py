"""Scans of real and simulated files."""

import hashlib
import os
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES, needs_cuda
from scipy import stats
from shared_material import UNADJUSTED, shared
from studies import EMULATED, ENDING, Study, finished_jobs

from gxeflow import read_genotypes
from gxeflow.analyses.scan.metadata import read_metadata
from gxeflow.errors import GxeflowError
from gxeflow.jobs.runner import scope_of
from gxeflow.jobs.summarize import write_results
from gxeflow.pipeline.tasks import Summarize

COLUMNS = (
    *("chromosome", "base_pair_location", "effect_allele", "other_allele", "beta", "standard_error"),
    *("effect_allele_frequency", "p_value", "rsid", "variant_id", "id", "n", "neg_log_10_p_value", "beta_g", "se_g"),
    *("cov_g_gxe", "p_joint", "beta_marginal", "se_marginal", "p_marginal", "refitted", "n_cases", "info"),
    *("model_se_marginal", "model_se_g", "model_standard_error", "model_cov_g_gxe"),
    *("p_exposure", "p_excess", "beta_exposure", "se_exposure", "n_called"),
)


def read(study, name):
    options = {"na_values": ["#NA"], "keep_default_na": False}
    return pd.read_csv(study.output / "scan" / f"{name}.tsv.gz", sep="\t", **options).set_index("id", drop=False)


def mice(folder, traits, errors, **config):
    data = shared("data/mice")
    columns = {"traits": traits, "exposures": ["male"], "covariates": ["PC1"], "analyses": ["scan"]}
    options = {"errors": errors, "exposure_by_covariates": False, "min_cell_count": 0, "refit": False}
    files = {"genotypes": data / "chr19.bed", "phenotypes": data / "traits.tsv"}
    return Study(folder, **files, **columns, scan=options, qc={"maf": 0.001}, **UNADJUSTED, **config).run_in_process()


def assert_printed(ours, theirs, floor=0):
    """Six significant digits were printed there, and seven here."""
    np.testing.assert_allclose(ours, theirs, rtol=6e-6, atol=floor)


@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_the_mice_match_gem(tmp_path, device):
    study = mice(tmp_path, ["CD8", "MCH", "CD8_high"], "robust", device=device)
    for trait in study.config["traits"]:
        gem = pd.read_csv(shared(f"data/mice/peers/gem.{trait}.tsv"), sep="\t", skiprows=1, index_col="SNPID")
        ours = read(study, f"{trait}.male")
        assert set(ours.id) == set(gem.index)
        gem = gem.loc[ours.id]
        same = (ours.effect_allele == gem.Effect_Allele).to_numpy()
        assert (ours.n == gem.N_Samples).all()
        assert_printed(np.where(same, ours.effect_allele_frequency, 1 - ours.effect_allele_frequency), gem.AF, 1e-7)
        assert_printed(np.where(same, 1, -1) * ours.beta, gem["Beta_G-male"])
        assert_printed(np.where(same, 1, -1) * ours.beta_marginal, gem.Beta_Marginal)
        assert_printed(ours.standard_error, gem["robust_SE_Beta_G-male"])
        assert_printed(ours.se_marginal, gem.robust_SE_Beta_Marginal)
        assert_printed(ours.p_value, gem.robust_P_Value_Interaction)
        assert_printed(ours.p_joint, gem.robust_P_Value_Joint)
        assert_printed(ours.p_marginal, gem.robust_P_Value_Marginal)
        meta = read_metadata(study.output / "scan" / f"{trait}.male.tsv.gz-meta.yaml")
        uncentred = ours.beta_g - meta["interaction"]["exposure_centre"] * ours.beta
        assert_printed(np.where(same, 1, -1) * uncentred, gem.Beta_G, 1e-6)


def test_the_mice_match_plink(tmp_path):
    study = mice(tmp_path, ["CD8", "MCH"], "model")
    for trait in study.config["traits"]:
        plink = pd.read_csv(shared(f"data/mice/peers/plink2.{trait}.glm.linear"), sep="\t").dropna(subset="P")
        ours = read(study, f"{trait}.male")
        interaction, joint = (
            plink[test == plink.TEST].set_index("ID").loc[ours.id] for test in ("ADDxmale", "USER_2DF")
        )
        assert len(ours) > 200 and (ours.effect_allele == interaction.A1).all()
        assert_printed(ours[["beta", "standard_error", "p_value"]], interaction[["BETA", "SE", "P"]])
        # PLINK takes the joint F to have n degrees of freedom, where R and gxeflow take those of the residual.
        assert_printed(stats.f.isf(ours.p_joint, 2, ours.n - 5), joint.T_OR_F_STAT, 1e-6)
        assert_printed(stats.f.sf(stats.f.isf(ours.p_joint, 2, ours.n - 5), 2, ours.n), joint.P)


@pytest.mark.product
def test_a_scan_runs_in_chunks_that_rerun_singly(tmp_path):
    options = {"chunk_size": 30, "lead_p": 1e-4, "clump_r2": 0, "genome_assembly": "GRCh38"}
    study = Study.simulated(tmp_path, samples=3000, chromosomes=2, traits=["trait1"], analyses=["scan"], scan=options)
    os.utime(study.config["genotypes"][0], (time.time() + 7200,) * 2)  # a file server's clock may be ahead
    done = study.command("run")
    assert done.returncode == 0 and finished_jobs(done)["scan"] == 2, done.stdout
    table, path = read(study, "trait1.exposure"), study.output / "scan" / "trait1.exposure.tsv.gz"
    assert tuple(table.columns) == COLUMNS and table.rsid.isna().all() and table.variant_id.iloc[0] == "1_2500_G_A"
    meta = read_metadata(path.with_name(f"{path.name}-meta.yaml"))
    assert meta["data_file_md5sum"] == hashlib.md5(path.read_bytes()).hexdigest()
    assert meta["adjusted_covariates"][:6] == [
        "exposure",
        "age",
        "sex",
        "age × exposure",
        "sex × exposure",
        "exposure²",
    ]
    assert len(meta["adjusted_covariates"]) == 11 and not table.refitted.any() and table.n_cases.isna().all()
    leads = study.table("lead_variants").query("test == 'interaction'")
    assert leads.id.tolist() == table.sort_values("p_value").drop_duplicates("chromosome").id.tolist()
    assert leads.n_clumped.sum() == (table.p_value <= 1e-4).sum()
    assert set(study.table("inflation").test) == {"marginal", "interaction", "joint"}

    path.unlink()
    assert finished_jobs(study.command("run")) == {"scan_table": 1} | ENDING and path.stat().st_nlink == 1

    work = study.output / "work"
    for file in (next(work.glob("receipts/scan/*")), *work.glob("tables/*.json"), *work.glob("summary/*")):
        file.unlink()
    assert study.pending_jobs() == {"scan": 1, "scan_table": 1} | ENDING


@pytest.mark.parametrize("cards", [EMULATED, pytest.param({}, marks=needs_cuda)], ids=["emulated", "cuda"])
def test_passes_runs_and_chunks_do_not_change_the_numbers(tmp_path, monkeypatch, cards):
    settings = {"analyses": ["scan"], "exposures": ["exposure", "smoker"], "variants": 90}
    whole = Study.simulated(tmp_path / "whole", **settings).run_in_process()
    for name, value in cards.items():
        monkeypatch.setenv(name, value)
    pieces = {"device": "cuda", "gpu_memory_gb": 0.00002, "block_size": 25, "scan": {"chunk_size": 50}}
    cut = Study.simulated(tmp_path / "cut", **settings, **pieces).run_in_process()
    for name in ("trait1.exposure", "trait2.smoker", "trait2.smoker.withheld"):
        pd.testing.assert_frame_equal(read(cut, name), read(whole, name), rtol=2e-6)


def test_each_contrast_has_a_file_and_earlier_files_go(tmp_path):
    study = Study.simulated(tmp_path, traits=["trait1"], analyses=["scan"]).run_in_process()
    study.edit_table(lambda frame: frame.assign(**{"diet/type": np.resize(["fish", "meat", "vegan"], 400)}))
    with pytest.raises(GxeflowError, match="only `scan` and `scores` take more than two"):
        study.set(exposures=["diet/type"], analyses=["robust"]).run_in_process()
    study.set(analyses=["scan", "robust", "monsterlm"], robust={"missing": "shared"}).run_in_process()
    assert sorted(path.name for path in study.output.glob("scan/*.gz")) == [
        f"trait1.diet%2Ftype.{last}.tsv.gz" for last in ("meat", "vegan", "withheld")
    ]
    meat, vegan = (read(study, f"trait1.diet%2Ftype.{level}") for level in ("meat", "vegan"))
    assert meat.p_all_contrasts.equals(vegan.p_all_contrasts) and not meat.beta.equals(vegan.beta)
    (note,) = (note for note in study.table("notes").note if "robust" in note)
    assert study.table("missing").empty and "3 categories" in note and "skipped by robust and monsterlm" in note


def test_binary_and_skewed_traits_get_their_columns_and_reruns(tmp_path):
    study = Study.simulated(tmp_path, samples=1500, analyses=["scan", "robust"], scan={"lead_p": 0.01})
    study.edit_table(
        lambda frame: frame.assign(
            trait1=(frame.trait1.astype(float) > 0) * 1, trait2=np.exp(frame.trait2.astype(float))
        )
    )
    assert study.run_in_process().table("findings").note.notna().tolist()[0]
    assert study.table("notes").query("level == 'warning'").empty
    table, cases = read(study, "trait1.exposure"), pd.read_csv(study.config["phenotypes"], sep="\t").trait1.sum()
    assert (
        set(table.n_cases) == {cases} and set(table.refitted) == {0, 1} and table.refitted[table.p_value < 0.05].all()
    )

    def changed(**options):
        before = {table.tests for table in study.schedule.scans.tables}
        return [table.trait for table in study.set(scan=options).schedule.scans.tables if table.tests not in before]

    assert changed(refit=False) == ["trait1"] and changed(refit=False, scale="rank") == ["trait2"]
    assert not read(study.run_in_process(), "trait1.exposure").refitted.any()


def test_a_matrix_gets_positions_from_the_variants_key(tmp_path):
    bed = Study.simulated(tmp_path, traits=["trait1"], analyses=["scan"]).run_in_process()
    np.savetxt(tmp_path / "calls.txt", read_genotypes(tmp_path / "chr1.bed").to_numpy(), fmt="%g")
    expected = read(bed, "trait1.exposure")
    bare = read(bed.set(genotypes=tmp_path / "calls.txt").run_in_process(), "trait1.exposure")
    assert bare.chromosome.isna().all() and bed.table("notes").note.str.contains("not valid GWAS-SSF").any()
    placed = read(bed.set(variants=tmp_path / "chr1.bim").run_in_process(), "trait1.exposure")
    pd.testing.assert_frame_equal(placed, expected)


def test_lists_and_kinship_come_before_qc_for_every_analysis(tmp_path):
    study = Study.simulated(tmp_path, traits=["trait1"], analyses=["scan", "monsterlm"], qc={"maf": 0.2})
    ids = [f"S{number:07d}" for number in range(1, 401)]
    (tmp_path / "keep").write_text("\n".join(ids[:150]))
    (tmp_path / "drop").write_text("\n".join(ids[140:160]))
    pairs = [(0, 1, 0.25), (0, 2, 0.25), (3, 4, 0.05), (5, 145, 0.25)]
    (tmp_path / "kin").write_text("ID1 ID2 Kinship\n" + "".join(f"{ids[a]} {ids[b]} {k}\n" for a, b, k in pairs))
    study.set(
        samples={
            name: str(tmp_path / file) for name, file in {"keep": "keep", "drop": "drop", "kinship": "kin"}.items()
        }
    )
    removed = study.run_in_process().table("samples").set_index("step").removed
    assert removed[["not on the keep list", "on the drop list", "related"]].tolist() == [250, 10, 1]
    frequency = np.nanmean(read_genotypes(tmp_path / "chr1.bed").to_numpy()[1:140], 0) / 2
    passing = frequency[np.minimum(frequency, 1 - frequency) >= 0.2]
    np.testing.assert_allclose(read(study, "trait1.exposure").effect_allele_frequency, passing, rtol=1e-6)
    assert study.table("variance")[["n_samples", "n_variants"]].values.tolist() == [[139, len(passing)]] * 3


def test_qc_is_applied_again_in_each_sample_set(tmp_path):
    study = Study.simulated(tmp_path, analyses=["scan"])
    calls = read_genotypes(tmp_path / "chr1.bed").to_numpy()[:, 0]
    study.edit_table(
        lambda frame: frame.assign(trait2=frame.trait2.where((calls == 0) | (frame.index == calls.tolist().index(1))))
    )
    study.run_in_process()
    assert "sim1_1" in read(study, "trait1.exposure").index
    row = read(study, "trait2.exposure.withheld").loc["sim1_1"]
    assert "qc.maf" in row.note and 0 < row.p_marginal <= 1


def test_the_metadata_names_the_levels_of_a_binary_exposure(tmp_path):
    study = Study.simulated(tmp_path, analyses=["scan"], exposures=["sex"])
    study.edit_table(lambda frame: frame.assign(sex=frame.sex.map({"1": "M", "2": "F"})))
    meta = read_metadata(study.run_in_process().output / "scan" / "trait1.sex.tsv.gz-meta.yaml")
    assert meta["interaction"]["exposure_levels"] == ["F", "M"]


def test_a_separated_trait_fails_alone(tmp_path):
    study = Study.simulated(tmp_path, analyses=["scan"])
    study.edit_table(lambda frame: frame.assign(trait2=(frame.age.astype(int) > 55).astype(int)))
    with pytest.raises(GxeflowError, match="'age' separates cases from controls"):
        study.run_in_process()
    schedule = study.schedule
    assert [row["trait"] for row in write_results(schedule, scope_of(schedule, Summarize(schedule)))] == ["trait2"]
    assert len(read(study, "trait1.exposure")) > 50


@pytest.mark.gwas_ssf
def test_the_gwas_catalog_accepts_a_genome(tmp_path):
    sizes = {"samples": 300, "variants": 110_000, "chromosomes": 22, "block_size": 25_000}
    study = Study.simulated(tmp_path, **sizes, traits=["trait1"], analyses=["scan"]).run_in_process()
    command = [os.environ["GWAS_SSF"], "validate", study.output / "scan" / "trait1.exposure.tsv.gz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Data table is valid" in done.stdout, done.stdout + done.stderr
