"""Small files and blocks share their jobs, and a rerun still repeats only what is lacking."""

import shutil

import pytest
from studies import Study, assert_same_numbers, finished_jobs

from gxeflow.cli.check import forecast
from gxeflow.pipeline.bundles import Bundles
from gxeflow.pipeline.tasks import Solve

STAGED = ("ab_matrix", "ab_vectors", "solve")


def counts(study):
    return {rule: len(jobs) for rule, jobs in forecast(study.plan).jobs.items()}


def test_a_small_study_with_a_skewed_exposure_has_few_jobs(tmp_path):
    settings = {"analyses": ["robust", "scan"], "block_size": None, "scenario": "skewed", "chromosomes": 22}
    study = Study.simulated(tmp_path, samples=2000, variants=1000, n_traits=3, **settings)
    assert sum(counts(study).values()) <= 30 and counts(study)["solve"] >= 1
    assert counts(study.set(blocks_per_job=1))["solve"] >= 22


def test_a_job_is_named_by_the_last_block_that_is_lacking(tmp_path):
    study = Study.simulated(tmp_path, variants=12, analyses=["ols"], block_size=2).run_in_process()
    solves, paths = [job for job in study.schedule.jobs() if isinstance(job, Solve)][:6], study.plan.paths
    bundles = Bundles(study.schedule)
    assert bundles.jobs(solves) == bundles.work_of(solves[-1]) == solves[-1:]
    for job in solves[1:4:2]:
        paths.of(job.fit).unlink()
    assert bundles.jobs(solves[:1]) == [solves[3]] and bundles.work_of(solves[3]) == solves[1:4:2]


@pytest.mark.product
def test_bundles_give_the_numbers_of_single_jobs_and_redo_only_what_changed(tmp_path):
    settings = {"variants": 24, "chromosomes": 6, "analyses": ["ols"], "block_size": 2}
    study, apart = (Study.simulated(tmp_path / name, **settings) for name in ("bundled", "apart"))
    jobs = finished_jobs(study.command("run"))
    assert jobs["convert"] == 1 and all(0 < jobs[rule] <= 2 for rule in STAGED)
    assert_same_numbers(study, apart.run_in_process())

    made = {path: path.stat().st_mtime_ns for path in study.pieces("fits")}
    (study.folder / "chr2.bed").touch()
    shutil.rmtree(study.output / "work" / "A")
    assert finished_jobs(study.command("run"))["convert"] == 1
    assert all(path.stat().st_mtime_ns == time for path, time in made.items())
    assert len(study.pieces("fits")) == len(made) * 7 // 6
    assert_same_numbers(study, apart)
    assert not study.pending_jobs()
