"""After each kind of fault, a rerun finishes with the same numbers and repeats no finished job."""

import shutil

import pytest
from clusters import SITE, finish_off_the_cluster, local_twin, log_of, outputs_of, rules_of, small_study
from studies import ENDING, assert_fails_saying, assert_same_numbers

pytestmark = pytest.mark.cluster

NO_RETRIES = ("--retries", "0")
RESUMED = "Going on from the saved state"


@pytest.fixture
def study(tmp_path):
    study = small_study(tmp_path)
    study.run_in_process(before="ab_matrix")
    return study


def assert_rerun_finishes(cluster, study):
    """The fault struck `ab_matrix`, and `ab_vectors` finished beside it. Returns the new `ab_matrix` job."""
    assert not list(study.output.glob("work/A/[!.]*")) and not list(study.output.glob("*.tsv"))
    assert rules_of(job for job in cluster.new_jobs() if job.completed) == {"ab_vectors": 1}
    again = cluster.finish_rule(study, "ab_matrix", leaving={"solve": 1} | ENDING)
    assert [job.rule for job in again] == ["ab_matrix"]
    assert_same_numbers(study, local_twin(study))
    return again[0]


def test_scancel(cluster, study):
    order = cluster.order("hold", "ab_matrix")
    with cluster.start(study, *NO_RETRIES) as run:
        cluster.ask("scancel", run.held_job(order))
        assert_fails_saying(run.wait(), "ab_matrix", "its state is saved")
    assert RESUMED in log_of(study, assert_rerun_finishes(cluster, study))


def test_a_job_killed_in_the_middle_of_a_write(cluster, study):
    cluster.order("kill_in_write", "ab_matrix")
    assert_fails_saying(cluster.run(study, *NO_RETRIES), "ab_matrix", "FAILED")
    assert [file.stat().st_size <= 3000 for file in study.output.glob("work/A/.*.partial")] == [True]
    assert_rerun_finishes(cluster, study)


def test_a_failed_write(cluster, study):
    cluster.order("fail_write", "ab_matrix")
    assert_fails_saying(cluster.run(study, *NO_RETRIES), "work/A/", "could not be written", "File too large")
    assert not list(study.output.glob("work/A/.*"))
    assert_rerun_finishes(cluster, study)


def test_snakemake_killed(cluster, study):
    order = cluster.order("hold", "ab_matrix")
    with cluster.start(study) as run:
        abandoned = run.held_job(order)
        run.process.kill()
    # Nobody sees `ab_vectors` finish, and yet it must not run again.
    cluster.wait_for_queue([abandoned])
    assert cluster.run(study, "--detailed-summary").returncode == 0
    assert cluster.ask("squeue", "--noheader", "--format=%i %T").split() == [abandoned, "RUNNING"]
    assert RESUMED in log_of(study, assert_rerun_finishes(cluster, study))
    assert "JobState=CANCELLED" in cluster.ask("scontrol", "show", "job", abandoned)


def test_a_preempted_solve_is_queued_again_and_goes_on(cluster, tmp_path):
    study = small_study(tmp_path, device="cuda")
    study.run_in_process(before="solve")
    order = cluster.order("hold", "solve")
    with cluster.start(study, *NO_RETRIES, *outputs_of(study, "solve")) as run:
        job = run.held_job(order)
        cluster.ask("scontrol", "requeue", job)
        run.wait_until(lambda: cluster.ask("squeue", "--noheader", "--format=%T", f"--job={job}") == "PENDING\n")
        cluster.ask("scontrol", "update", f"JobId={job}", "StartTime=now+2")  # Slurm would wait two minutes
        done = run.wait()
    assert done.returncode == 0, done.stdout
    (solve,) = cluster.new_jobs()
    assert solve["Restarts"] == "1" and RESUMED in log_of(study, solve)
    finish_off_the_cluster(study)
    assert_same_numbers(study, local_twin(study))


def test_with_accounting_a_cancelled_job_is_tried_again(cluster, accounting, tmp_path):
    study = small_study(tmp_path, slurm=SITE | {"account": "lab"})
    study.run_in_process(before="solve")
    order = cluster.order("hold", "solve")
    with cluster.start(study, *outputs_of(study, "solve")) as run:
        cluster.ask("scancel", run.held_job(order))
        done = run.wait()
    assert done.returncode == 0, done.stdout
    assert [(job.rule, job["JobState"], job["Account"]) for job in cluster.new_jobs()] == [
        ("solve", "CANCELLED", "lab"),
        ("solve", "COMPLETED", "lab"),
    ]
    assert "--name" in accounting.read_text()
    finish_off_the_cluster(study)
    assert_same_numbers(study, local_twin(study))


def test_a_failing_trait_gets_larger_retries_and_does_not_stop_the_others(cluster, tmp_path):
    study = small_study(tmp_path, traits_per_job=1)
    study.run_in_process(before="solve")
    doomed = next(job.key for job in study.schedule.jobs() if job.rule == "solve" and "trait1" in job.description)
    for _ in range(3):
        cluster.order("fail_write", "solve", doomed)
    done = cluster.run(study)
    assert_fails_saying(done, "partial", "missing.tsv")
    assert "trait1 × exposure" in done.stdout.splitlines()[-1] and "File too large" in done.stdout.splitlines()[-1]
    assert (study.table("blocks").trait.tolist(), study.table("missing").trait.tolist()) == (["trait2"], ["trait1"])

    tries = [job for job in cluster.new_jobs() if doomed in job.name]
    for sizes in zip(*((job.memory_mb, job.minutes, int(job["CPUs/Task"])) for job in tries), strict=True):
        assert len(sizes) == 3 and sizes[0] < sizes[1] < sizes[2]

    assert [job.name for job in cluster.finish_rule(study, "solve")] == [tries[0].name]
    assert study.table("missing").empty
    assert_same_numbers(study, local_twin(study))


def test_a_site_with_limits_that_cancels_what_it_preempts(cluster, accounting, tmp_path):
    study = small_study(tmp_path, device="cuda")
    study.run_in_process(before="solve")
    sbatch, sacct = accounting.with_name("sbatch"), accounting.with_name("sacct")
    sacct.write_text(sacct.read_text().replace("& by 0", "PREEMPTED"))
    refusal = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    real = shutil.which("sbatch", path=cluster.environment["PATH"])
    sbatch.write_text(f'#!/bin/sh\nif mkdir {tmp_path}/refused 2>/dev/null; then {refusal}; fi\nexec {real} "$@"\n')
    sbatch.chmod(0o755)
    order, defaults = cluster.order("hold", "solve"), ("--default-resources", "slurm_account=lab")
    cluster.ask("scontrol", "update", "PartitionName=gpu", "MaxTime=5")
    try:
        with cluster.start(study, *defaults, *NO_RETRIES, *outputs_of(study, "solve")) as run:
            cluster.ask("scancel", run.held_job(order))
            done = run.wait()
    finally:
        cluster.ask("scontrol", "update", "PartitionName=gpu", "MaxTime=UNLIMITED")
    assert done.returncode == 0 and "the rest wait" in done.stdout, done.stdout
    first, second = cluster.new_jobs()
    assert [(job["Account"], job.minutes, job.memory_mb) for job in (first, second)] == [
        ("lab", 5, first.memory_mb)
    ] * 2
    assert second.completed and RESUMED in log_of(study, second)
