"""Long jobs go on from their saved state."""

import os
import signal
from dataclasses import replace

import cohorts
import pytest
from studies import EMULATED, Study, assert_same_numbers

from gxeflow.errors import PreemptedError
from gxeflow.jobs import runner, saved_state, summing
from gxeflow.linalg import allocation

SETTINGS = {"samples": 500, "variants": 70, "exposures": ["exposure", "smoker"], "robust": {"null_traits": 2}}
SETTINGS["analyses"] = ["monsterlm", "ols", "robust"]
SAVED_AS_THEY_GO = {"X′X", "missing calls", "factorisation", "leverages"}


@pytest.fixture
def small_steps(monkeypatch):
    """Small tiles, and a cheap A, give a small study every kind of step."""
    workspace = allocation.Allocation.workspace

    def smaller(self, problem, journal):
        usual = workspace(self, problem, journal)
        return replace(usual, placement=replace(usual.placement, panel_rows=32, homes=(0,) * 9, tile_bytes=50_000))

    monkeypatch.setattr(allocation.Allocation, "workspace", smaller)
    cohorts.take_low_precision(monkeypatch)


@pytest.mark.parametrize("gram_on", ["cpu", "gpu"])
def test_jobs_that_are_ended_again_and_again_still_finish(tmp_path, monkeypatch, small_steps, gram_on):
    expected = Study.simulated(tmp_path / "straight", gram_on=gram_on, **SETTINGS).run_in_process()
    study = Study.simulated(tmp_path / "ended", gram_on=gram_on, **SETTINGS)
    study.run_in_process(before="ab_matrix" if gram_on == "cpu" else "ab_solve")
    plan, tick, ticks, ended_in = study.plan, saved_state.SavedState.tick, [], set()

    def ending_tick(self, task, done, total):
        # Any other pass over X is saved only when it is complete, so a job is ended in it only once.
        if task in SAVED_AS_THEY_GO or task not in ticks:
            ticks.append(task)
            ended_in.add(task)
            os.kill(os.getpid(), signal.SIGTERM)
        tick(self, task, done, total)

    monkeypatch.setattr(saved_state.SavedState, "tick", ending_tick)
    for job in (schedule := study.schedule).jobs():
        ticks.clear()
        for _ in range(200 * (job.rule != "report")):
            try:
                runner.do(schedule, job)
                break
            except PreemptedError:
                continue
    assert_same_numbers(study, expected)
    unsaved = {"leverages"} if gram_on == "gpu" else set()  # there, `robust` saves its sums between blocks
    assert ended_in >= {*SAVED_AS_THEY_GO, "X′Xv", "fitted values"} - unsaved
    assert not list(plan.paths.work.glob("state/*"))


@pytest.mark.parametrize("blocks_per_job", [2, 6])
def test_robust_goes_on_from_its_sums_after_each_block(tmp_path, monkeypatch, blocks_per_job):
    settings = {"analyses": ["robust"], "chromosomes": 2, "variants": 120, "block_size": 20}
    expected = Study.simulated(tmp_path / "straight", **settings).run_in_process()
    study = Study.simulated(tmp_path / "ended", gram_on="gpu", blocks_per_job=blocks_per_job, **settings)
    add, added = summing.Summer.add, []

    def add_and_end(self, fit):
        add(self, fit)
        added.append(fit)
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(summing.Summer, "add", add_and_end)
    for _ in range(6):
        with pytest.raises(PreemptedError):
            study.run_in_process()
    assert_same_numbers(study.run_in_process(), expected)
    assert len(added) == 6 and not list(study.plan.paths.work.glob("state/*"))


def interrupt_first_matrix(study, monkeypatch):
    job, tick = study.run_in_process(before="ab_matrix"), saved_state.SavedState.tick

    def crashing_tick(self, *progress):
        tick(self, *progress)
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(saved_state.SavedState, "tick", crashing_tick)
        study.do(job)
    return next(study.output.glob("work/state/*"))


def test_state_is_saved_at_intervals_and_serves_only_the_same_inputs(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "gxeflow")
    study = Study.simulated(tmp_path, checkpoint_minutes=0)
    assert interrupt_first_matrix(study, monkeypatch).exists()
    study.set(qc={"maf": 0.2}).run_in_process()
    assert "saved state" not in caplog.text
    study.set(qc={}).run_in_process()
    assert "Going on from the saved state" in caplog.text


def test_a_damaged_state_is_passed_over(tmp_path, monkeypatch):
    study = Study.simulated(tmp_path / "damaged", checkpoint_minutes=0)
    interrupt_first_matrix(study, monkeypatch).write_bytes(b"half a file")
    assert_same_numbers(study.run_in_process(), Study.simulated(tmp_path / "straight").run_in_process())


def test_a_gpu_job_that_dies_keeps_its_finished_blocks(tmp_path):
    study = Study.simulated(tmp_path, chromosomes=3, gram_on="gpu").run_in_process()
    fits = study.pieces("fits")
    fits.pop().unlink()
    (study.output / "blocks.tsv").unlink()
    written = [fit.stat().st_mtime_ns for fit in fits]
    assert len(study.run_in_process().table("blocks")) == 3 * 2 * 2
    assert [fit.stat().st_mtime_ns for fit in fits] == written


def test_jobs_that_run_together_get_different_cards(tmp_path, monkeypatch):
    for name, value in (EMULATED | {"CUDA_VISIBLE_DEVICES": "90,91,92"}).items():
        monkeypatch.setenv(name, value)
    plan = Study.simulated(tmp_path, device="cuda").plan

    def give_up(_seconds):
        raise TimeoutError

    monkeypatch.setattr(allocation.time, "sleep", give_up)
    with plan.hardware.allocate(2) as first, plan.hardware.allocate(1) as second:
        assert (len(first.devices), len(second.devices)) == (2, 1)
        with pytest.raises(TimeoutError), plan.hardware.allocate(1):
            pass
    with plan.hardware.allocate(4) as short:
        assert len(short.devices) == 3
