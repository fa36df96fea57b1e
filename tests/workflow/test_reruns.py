"""Reruns do the least, by the list of jobs that Snakemake would run."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from studies import ENDING, Study, assert_fails_saying, assert_same_numbers, finished_jobs, stage_rows

SOLVING = {"ab_vectors": 2, "solve": 2, "design_traits": 1} | ENDING


@pytest.fixture
def study(tmp_path):
    study = Study.simulated(tmp_path, n_traits=3, traits=["trait1", "trait2"], traits_per_job=1)
    return study.run_in_process().as_if_reported()


def edit(column):
    return lambda frame: frame.assign(**{column: frame[column].where(frame.index != 7, "51")})


def test_touching_reordering_or_widening_the_table_reruns_nothing(study):
    study.edit_table(lambda frame: frame.iloc[::-1, ::-1].assign(unused="1"))
    assert study.pending_jobs() == {}


def test_a_run_with_nothing_to_do_still_says_where_the_results_are(study):
    done = study.command("run")
    assert "Nothing to be done" in done.stdout and done.stdout.endswith(f"the results are in {study.output}\n")


@pytest.mark.product
def test_other_hardware_reruns_nothing(study):
    assert study.set(device="cuda", gpu_memory_gb=40).pending_jobs() == {}


def test_a_new_trait_converts_nothing_and_builds_no_matrix(study):
    assert study.set(traits=["trait1", "trait2", "trait3"]).pending_jobs() == SOLVING


def test_a_new_exposure_converts_nothing_and_shares_the_matrix_of_g(study):
    expected = {"design_model": 1, "design_traits": 2, "ab_matrix": 1, "ab_vectors": 4, "solve": 4} | ENDING
    assert study.set(exposures=["exposure", "smoker"]).pending_jobs() == expected


def test_an_edited_trait_reruns_only_that_trait(study):
    study.edit_table(edit("trait2"))
    assert study.pending_jobs() == SOLVING


def test_an_edited_covariate_reruns_all_but_the_matrix_of_g(study):
    study.edit_table(edit("age"))
    expected = {"design_model": 1, "design_traits": 2, "ab_matrix": 1, "ab_vectors": 4, "solve": 4} | ENDING
    assert study.pending_jobs() == expected


@pytest.mark.product
def test_undoing_an_edit_does_not_serve_its_tables(study):
    original = Path(study.config["phenotypes"]).read_bytes()
    study.edit_table(edit("trait2"))
    done = study.command("run", "--verbose")
    assert done.returncode == 0 and "Finished jobid" in done.stdout and stage_rows(done) == []
    assert "Finished jobid" in study.plan.paths.snakemake_log.read_text()
    Path(study.config["phenotypes"]).write_bytes(original)
    assert study.pending_jobs() == ENDING


@pytest.mark.product
def test_replaced_genotypes_are_converted_even_if_older(study):
    os.utime(study.config["genotypes"][0], (1e9, 1e9))
    assert study.pending_jobs()["convert"] == 1


@pytest.mark.product
def test_cleaning_keeps_the_study_finished(study):
    study.edit_table(edit("age"))
    work = study.run_in_process().as_if_reported().output / "work"
    assert len(list(work.glob("A/*"))) == 3
    assert study.command("clean").returncode == 0
    assert (len(list(work.glob("A/*"))), len(study.pieces("fits"))) == (2, 4)
    assert study.command("clean", "--matrices").returncode == 0
    assert not list(work.glob("A/*")) and study.pending_jobs() == {}


@pytest.mark.product
def test_a_dry_run_works_between_the_stages(tmp_path):
    study = Study.simulated(tmp_path, device="cuda", gpu_memory_gb=1)
    assert study.pending_jobs()["convert"] == 1
    study.run_in_process(before="ab_matrix")
    assert study.pending_jobs() == {"ab_matrix": 2, "ab_vectors": 2, "solve": 2} | ENDING
    study.run_in_process(before="solve")
    assert study.pending_jobs() == {"solve": 2} | ENDING


def test_a_refused_trait_does_not_stop_the_others(tmp_path):
    study = Study.simulated(tmp_path, gram_on="gpu")
    study.edit_table(lambda frame: frame.assign(trait2="3"))
    assert_fails_saying(study.command("run"), "traits.tsv", "'trait2'", "constant", "missing.tsv")
    assert set(study.table("variance").trait) == {"trait1"}
    assert study.table("missing").trait.tolist() == ["trait2"]
    assert study.pending_jobs() == ENDING


def test_a_failed_job_leaves_partial_tables_and_only_it_reruns(study, tmp_path):
    whole = Study(tmp_path, **study.config | {"output": shutil.copytree(study.output, tmp_path / "whole")})
    paths = study.set().plan.paths
    solves = [job for job in study.schedule.jobs() if job.rule == "solve" and "trait2" in job.description]
    for file in (*(paths.of(job.fit) for job in solves), paths.table("variance")):
        file.unlink()
    broken = paths.of(solves[0].ab_vectors.vectors)
    intact = broken.read_bytes()
    broken.write_bytes(b"")
    assert_fails_saying(study.command("run"), "trait2 × exposure", broken.name, "damaged")
    assert set(study.table("variance").trait) == {"trait1"}
    assert "damaged" in study.table("missing").set_index("trait").reason["trait2"]

    broken.write_bytes(intact)
    assert finished_jobs(study.command("run")) == {"solve": 1} | ENDING
    assert_same_numbers(study, whole)
    assert study.table("missing").empty


def test_either_route_reuses_the_fits_of_the_other(tmp_path):
    for first, second, folder in ("cpu", "gpu", "sums"), ("gpu", "cpu", "fits"):
        study = Study.simulated(tmp_path / first, analyses=["robust"], gram_on=first).run_in_process()
        expected = study.table("variance")
        study.plan.paths.table("variance").unlink()
        assert study.set(gram_on=second).run_in_process().table("variance").equals(expected)
        assert not study.pieces(folder)


@pytest.mark.product
def test_fused_fits_that_are_gone_are_made_again(tmp_path):
    study = Study.simulated(tmp_path, analyses=["robust", "monsterlm"], gram_on="gpu").run_in_process()
    expected = study.table("variance")
    for path in (*study.pieces("sums"), study.pieces("fits")[0], study.output / "variance.tsv"):
        path.unlink()
    assert finished_jobs(study.command("run")) == {"ab_solve": 2} | ENDING
    np.testing.assert_allclose(study.table("variance").estimate, expected.estimate, rtol=0, atol=1e-9)


def test_other_qc_that_leaves_the_same_blocks_repeats_no_fit(tmp_path):
    study = Study.simulated(tmp_path, analyses=["robust"], gram_on="gpu").run_in_process()
    assert study.set(qc={"maf": 0.0101}).run_in_process().done == {"cut_blocks": 1, "summarize": 1}


def test_a_store_that_is_made_again_repeats_no_finished_job(study):
    shutil.rmtree(study.output / "work" / "stores")
    assert study.set(traits=["trait1", "trait2", "trait3"]).pending_jobs() == SOLVING | {"convert": 1}
