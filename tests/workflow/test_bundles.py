"""Small files and blocks share their jobs, and a rerun still repeats only what is lacking."""

import shutil
from unittest.mock import Mock

import pytest
from studies import Study, assert_same_numbers, finished_jobs

from gxeflow.analyses.cost import MOST_THREADS, Cost
from gxeflow.cli.check import forecast
from gxeflow.launch import directives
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


@pytest.mark.parametrize(("jobs_in_memory", "threads"), [(100, 2), (4, 6), (0.1, 12)])
def test_blocks_share_a_machine_as_far_as_its_memory_holds_them(tmp_path, monkeypatch, jobs_in_memory, threads):
    study = Study.simulated(tmp_path, variants=12, analyses=["ols"], block_size=2, blocks_per_job=1).run_in_process()
    task, bundles = next(job for job in study.schedule.jobs() if isinstance(job, Solve)), Bundles(study.schedule)
    monkeypatch.setattr(bundles, "cost", lambda _: Cost(memory_bytes=1e9, seconds=1000))
    monkeypatch.setattr(directives, "memory_bytes", lambda: jobs_in_memory * 1e9)
    launched = Mock(plan=study.plan, workflow=Mock(cores=12), invocation=Mock(on_cluster=False))
    launched.task.return_value, launched.bundles_of.return_value = task, bundles
    assert directives.Directives(Solve, launched).threads({}, attempt=1) == threads
    launched.workflow.is_main_process = False  # as within a cluster's job
    assert directives.Directives(Solve, launched).threads({}, attempt=1) == MOST_THREADS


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
