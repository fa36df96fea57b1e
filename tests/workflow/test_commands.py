"""What the commands say."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from studies import Study, assert_fails_saying, snakemake_log, stage_rows

from gxeflow.cli import main
from gxeflow.config import EXAMPLES, read_config, schema, validate_config
from gxeflow.pipeline.output_folder import exclusive


def test_check_reports_counts_and_needs(tmp_path, capsys):
    study = Study.simulated(tmp_path, chromosomes=2, device="auto", gpu_memory_gb=0.00002)
    assert main(["check", str(study.path), "--profile", "slurm"]) == 0
    said = capsys.readouterr().out
    for words in ("400 samples and 60 variants in 2 file(s)", "Jobs: 20", "Memory: ", "GPUs: 4 of 20.0 kB", "stored A"):
        assert words in said
    assert not (study.output / "work" / "stores").exists()


def test_check_fails_on_a_refused_trait(tmp_path, capsys):
    study = Study.simulated(tmp_path)
    study.edit_table(lambda frame: frame.assign(trait2="3"))
    assert main(["check", str(study.path)]) == 1
    assert "column 'trait2': the trait is constant" in capsys.readouterr().err


def test_a_misspelt_column_stops_the_run_before_any_job(tmp_path):
    study = Study.simulated(tmp_path, traits=["triat1"])
    assert_fails_saying(study.command("run"), "traits.tsv", "triat1", "trait1")
    assert not (study.output / "logs").exists()


def test_a_fault_found_by_a_job_is_the_last_thing_said(tmp_path):
    folder = tmp_path / "my study"
    study = Study.simulated(folder, genotypes=folder / "calls.txt")
    calls = np.random.default_rng(0).integers(0, 3, (400, 5)).astype(str).astype(object)
    calls[250, 3] = "AG"
    np.savetxt(folder / "calls.txt", calls, fmt="%s")
    done = study.command("run")
    assert_fails_saying(done, "calls.txt", "line 251", "AG")
    assert done.stdout.count("gxeflow: error") == 1 and ("Converting genotypes", 0, 1) in stage_rows(done)
    for snakemakes_own in ("CalledProcessError", "Error in rule convert", "did not complete successfully"):
        assert snakemakes_own in snakemake_log(done) and snakemakes_own not in done.stdout
    assert not list(study.output.glob("*.tsv"))


def test_cuda_without_a_card_fails_at_once(tmp_path):
    study = Study.simulated(tmp_path, device="cuda")
    assert_fails_saying(study.command("run", "--cores", "1", CUDA_VISIBLE_DEVICES=""), "no GPU is visible")
    assert not (study.output / "work" / "stores").exists()


def test_a_second_run_in_the_same_folder_is_refused(tmp_path):
    study = Study.simulated(tmp_path)
    with exclusive(study.plan.paths):
        assert_fails_saying(study.command("run", "--cores", "1"), "another run")


def test_simulated_variance_is_recovered(tmp_path):
    assert main(["simulate", str(tmp_path), "--samples=20000", "--variants=200", "--traits=2", "--seed=4"]) == 0
    names = {"genotypes": tmp_path / "chr*.bed", "phenotypes": tmp_path / "traits.tsv", "traits": ["trait1", "trait2"]}
    study = Study(tmp_path, **names, exposures=["exposure"], analyses=["ols"], ols={"interaction": True})
    explained = study.run_in_process().table("blocks").groupby("trait").adj_r2.sum()
    truth = pd.read_csv(tmp_path / "truth.tsv", sep="\t").set_index(["component", "trait"]).value
    np.testing.assert_allclose(explained, truth["G"] + truth["GxE"] + 2 * truth["E"], atol=0.02)  # E is in both blocks


def test_simulation_depends_only_on_its_seed(tmp_path, monkeypatch):
    def simulate(name, seed):
        assert main(["simulate", str(tmp_path / name), "--samples=101", "--variants=4200", f"--seed={seed}"]) == 0
        return [(tmp_path / name / file).read_bytes() for file in ("chr1.bed", "traits.tsv")]

    first = simulate("first", 1)
    monkeypatch.setattr("gxeflow.simulation.cohort.SMALLEST_SHARED_WORK", 0)
    assert first == simulate("again", 1) != simulate("other", 2)


def test_simulate_does_not_overwrite_a_real_study(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("mine")
    assert main(["simulate", str(tmp_path)]) == 1
    assert "config.yaml: exists" in capsys.readouterr().err and (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.parametrize("name", ["slurm", "local"])
def test_a_checkout_has_the_profiles_where_snakemake_looks(name):
    assert (Path(__file__).parents[2] / name / "config.yaml").is_file()


def test_init_writes_every_default_and_overwrites_nothing(tmp_path, capsys):
    assert main(["init", str(tmp_path / "new study")]) == 0
    path = tmp_path / "new study" / "config.yaml"
    assert yaml.safe_load(path.read_text()).keys() == schema()["properties"].keys()
    assert read_config(path) == validate_config(EXAMPLES)
    assert yaml.safe_load((path.parent / "slurm" / "config.yaml").read_text())["executor"] == "slurm"
    path.write_text("mine")
    assert main(["init", str(path.parent)]) == 1
    assert "config.yaml: exists already" in capsys.readouterr().err and path.read_text() == "mine"
