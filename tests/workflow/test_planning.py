"""Sample sets, covariates and refusals."""

import numpy as np
import pandas as pd
import pytest
from studies import EMULATED, Study, assert_same_numbers

from gxeflow.analyses.cost import Cost
from gxeflow.cli.check import forecast
from gxeflow.errors import GxeflowError, InputError
from gxeflow.launch.directives import card_shares
from gxeflow.pipeline import costs
from gxeflow.pipeline.tasks import AbSolve, Scan


def notes_of(study):
    return "\n".join(note for pair in study.plan.pairs for note in pair.notes)


def test_traits_of_one_sample_set_share_their_models(tmp_path):
    study = Study.simulated(tmp_path, n_traits=3, traits_per_job=1, exposures=["exposure", "smoker"])
    study.edit_table(lambda frame: frame.assign(trait3=frame.trait3.where(frame.index > 0)))
    plan = study.plan
    assert len(plan.batches) == 6
    assert sorted((model.design.name, model.design.size.n_samples) for model in plan.models.values()) == [
        ("G", 399), ("G", 400), ("GxE", 399), ("GxE", 399), ("GxE", 400), ("GxE", 400),
    ]  # fmt: skip


def test_text_and_numeric_codings_of_a_binary_exposure_agree(tmp_path):
    numeric = Study.simulated(tmp_path / "numeric", exposures=["sex"]).run_in_process()
    text = Study.simulated(tmp_path / "text", exposures=["sex"])
    text.edit_table(lambda frame: frame.assign(sex=frame.sex.map({"1": "M", "2": "F"})))
    assert_same_numbers(text.run_in_process(), numeric)
    assert "'M' is coded 1 and 'F' is coded 0" in notes_of(text)
    assert "binary: 2 against 1" in notes_of(numeric) and "not also a covariate" in notes_of(numeric)


def test_redundant_covariates_are_named_and_dropped(tmp_path):
    def add(frame):
        batch = np.arange(400) % 26
        batch[0] = 26
        return frame.assign(copy=frame.age, batch=[f"b{b}x" for b in batch], array=[f"a{b % 2}x" for b in batch])

    plain = Study.simulated(tmp_path / "plain", covariates=["age", "batch"], analyses=["ols", "monsterlm"])
    padded = Study.simulated(
        tmp_path / "padded", covariates=["age", "copy", "batch", "array"], analyses=["ols", "monsterlm"]
    )
    for study in (plain, padded):
        study.edit_table(add)
    assert_same_numbers(padded.run_in_process(), plain.run_in_process())
    for words in ("'copy' is dropped", "'array=a1x' is dropped", "only 1 sample at level 'b26x'"):
        assert words in notes_of(padded)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(exposure="1"), "column 'exposure': the exposure is constant"),
        (lambda frame: frame.assign(exposure=frame.age), "column 'exposure': the exposure is redundant"),
        (lambda frame: frame.assign(exposure=np.resize(["x", "y", "z"], 400)), "has 3 categories"),
        (lambda frame: frame.assign(trait1=2.5 * frame.exposure.astype(float) + 1), "follows from the exposure"),
        (lambda frame: frame.assign(trait1=frame.trait1.where(frame.index < 4)), "only 4 genotyped samples"),
    ],
)
def test_a_study_with_nothing_to_analyse_stops_before_any_job(tmp_path, change, message):
    study = Study.simulated(tmp_path, n_traits=1)
    study.edit_table(change)
    with pytest.raises(GxeflowError, match=f"traits.tsv: .*{message}"):
        _ = study.plan


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"nowhere\*.bed: no such file, though `genotypes` names it"):
        _ = Study.simulated(tmp_path, genotypes="nowhere*.bed").plan


def test_a_value_that_no_sample_set_uses_changes_no_key(tmp_path):
    study = Study.simulated(tmp_path)
    study.edit_table(lambda frame: frame.assign(exposure=frame.exposure.where(frame.index > 0)))
    before = study.plan
    stranger = pd.DataFrame([{"IID": "stranger", "trait1": "1"}])
    study.edit_table(lambda frame: pd.concat([frame.assign(age=frame.age.where(frame.index > 0, "99")), stranger]))
    assert study.plan.key != before.key
    assert (study.plan.models, study.plan.batches) == (before.models, before.batches)


def test_the_forecast_bounds_the_run(tmp_path):
    study = Study.simulated(tmp_path, samples=2000, variants=900, block_size=400, qc={"maf": 0.1})
    bound = forecast(study.plan)
    real = forecast(study.run_in_process().plan)
    assert real.exact and not bound.exact
    for rule, jobs in real.jobs.items():
        assert len(jobs) <= len(bound.jobs[rule])
        assert max(job.memory_mb() for job in jobs) <= max(job.memory_mb() for job in bound.jobs[rule])
    stored = sum(file.stat().st_size for file in (study.output / "work" / "A").iterdir())
    assert stored <= sum(job.disk_bytes for job in bound.jobs["ab_matrix"])


def test_a_retry_asks_for_more():
    cost = Cost(memory_bytes=2e9, seconds=5)
    for resource in (cost.memory_mb, cost.threads, cost.minutes):
        assert resource(1) < resource(2) < resource(3)


@pytest.mark.parametrize("cards", [1, 2, 4])
def test_a_job_may_wait_for_a_card_unless_every_card_has_a_scan(cards):
    whole, scan, solve = (card_shares(cards, kind) for kind in (None, Scan, AbSolve))
    assert whole // solve == cards + 1 and whole // scan == cards and whole - cards * scan < solve


def test_the_balance_hands_the_solve_all_the_cores_that_it_needs(tmp_path, monkeypatch):
    for name, value in (EMULATED | {"CUDA_VISIBLE_DEVICES": "0"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(costs, "pass_seconds", lambda _: 1e6)  # as for a biobank
    monkeypatch.setattr(costs, "SUMMING_THREADS", 5)
    study = Study.simulated(tmp_path, analyses=["robust"], device="cuda", gram_on="gpu", gpu_memory_gb=16)
    jobs = forecast(study.plan).jobs
    assert jobs["balance"][0].threads() == jobs["ab_solve"][0].threads() > costs.BALANCING_THREADS
