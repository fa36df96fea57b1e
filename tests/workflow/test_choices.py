"""What a config leaves to the defaults: the route, the handling of gaps, and how the work is shared out."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from studies import EMULATED, Study, assert_same_numbers

from gxeflow.cli.check import forecast
from gxeflow.config import read_config
from gxeflow.pipeline import schedule as scheduling
from gxeflow.pipeline.loading import current_plan
from gxeflow.pipeline.schedule import Schedule

GB = 1e9


def jobs(plan):
    return Counter({rule: len(costs) for rule, costs in forecast(plan).jobs.items()})


def with_gaps(folder, **config):
    return Study.simulated(folder, samples=1500, scenario="missing", robust={}, **config)


def as_a_biobank(plan, n_samples=325_992, n_variants=1_500_000):
    """The plan of a small study, with the sizes that planning goes by made large."""
    source, each, split = next(iter(plan.sources.values())), n_variants // 30, scheduling.Split(2500, 2500)
    stores = [replace(source.convert, n_samples=n_samples, reading=number) for number in range(30)]
    sources = {
        one.key: replace(source, name=one.key, convert=one, n_variants=each, chromosomes={str(one.reading): each})
        for one in stores
    }

    def grown(task):
        return replace(task, predictors=replace(task.predictors, n_samples=n_samples))

    designs = {
        key: replace(one.design, size=replace(one.design.size, n_samples=n_samples)) for key, one in plan.models.items()
    }
    models = {
        designs[key].key: replace(one, design=designs[key], split=one.split and split)
        for key, one in plan.models.items()
    }
    batches = {
        key: replace(one, prepared=grown(one.prepared), models=[designs[model].key for model in one.models])
        for key, one in plan.batches.items()
    }
    scans = list(map(grown, plan.scans))
    return replace(plan, sources=sources, models=models, batches=batches, scans=scans, n_samples=n_samples)


def test_a_small_study_stays_staged_and_exact(tmp_path):
    study = with_gaps(tmp_path, n_traits=3, analyses=["robust", "monsterlm"])
    auto, stated = study.plan, study.set(gram_on="cpu", robust={"missing": "exact"}, traits_per_job=32).plan
    assert (auto.models, auto.batches) == (stated.models, stated.batches)
    assert jobs(auto) == jobs(stated) and jobs(auto)["solve"] and not jobs(auto)["ab_solve"]


def test_many_sample_sets_share_one_matrix_and_check_says_so(tmp_path):
    study = with_gaps(tmp_path, n_traits=5, analyses=["robust"])
    done = study.command("check")
    assert "`robust.missing: auto` chose `shared`: the traits form 5 sample sets" in done.stdout
    assert "`gram_on: auto` chose `cpu`, the staged route, for robust" in done.stdout
    auto = study.run_in_process().plan
    assert study.table("notes").note.str.contains("chose `shared`").sum() == 1
    assert len(auto.models) == 1 and auto.batches == study.set(robust={"missing": "shared"}).plan.batches
    assert len(study.set(robust={"missing": "exact"}).plan.models) == 5


def test_a_biobank_is_fused_into_few_jobs_and_little_disk(tmp_path):
    study = with_gaps(tmp_path, n_traits=100, analyses=["robust", "scan"], block_size=None, device="auto")
    plan = as_a_biobank(current_plan(read_config(study.path), on_cluster=True))
    costs = forecast(plan).jobs
    assert not {"ab_matrix", "solve"} & set(costs) and sum(map(len, costs.values())) <= 300
    assert min(len(costs["scan"]), len(costs["ab_solve"])) >= 4  # so that several nodes can share the work
    assert sum(job.disk_bytes for job in costs["ab_solve"]) < 5 * GB
    assert sum(job.disk_bytes for job in costs["convert"]) < len(plan.sources) * GB / 10


def test_monsterlm_stays_staged_until_its_matrices_would_fill_a_disk(tmp_path):
    plan = Study.simulated(tmp_path, block_size=None).plan
    assert not Schedule(as_a_biobank(plan, n_variants=150_000)).regressions.is_fused("monsterlm")
    assert Schedule(as_a_biobank(plan)).regressions.is_fused("monsterlm")
    assert not Schedule(as_a_biobank(replace(plan, config=plan.config | {"gram_on": "cpu"}))).regressions.is_fused(
        "monsterlm"
    )


def test_every_local_card_gets_blocks_and_a_chunk(tmp_path, monkeypatch):
    settings = {"analyses": ["robust", "scan"], "chromosomes": 2, "variants": 160, "block_size": 20}
    expected = Study.simulated(tmp_path / "cpu", **settings).run_in_process()
    for name, value in EMULATED.items():
        monkeypatch.setenv(name, value)
    study = Study.simulated(tmp_path / "cards", device="cuda", gram_on="gpu", **settings).run_in_process()
    assert [jobs(study.plan)[rule] for rule in ("scan", "ab_solve")] == [4, 4]
    assert_same_numbers(study, expected)


@pytest.mark.parametrize("blocks_per_job", [1, 2, 3, 7, 9])
def test_sums_are_the_same_wherever_jobs_cut_the_chromosomes(tmp_path, blocks_per_job):
    settings = {"analyses": ["robust"], "chromosomes": 3, "variants": 180, "block_size": 20}
    staged = Study.simulated(tmp_path / "staged", **settings).run_in_process()
    summed = Study.simulated(tmp_path / "summed", gram_on="gpu", blocks_per_job=blocks_per_job, **settings)
    assert_same_numbers(summed.run_in_process(), staged)
    by_chromosome = (one.table("variance_by_chromosome")[["estimate", "se"]] for one in (summed, staged))
    np.testing.assert_allclose(*by_chromosome, rtol=0, atol=1e-9)
    stored = {path: path.stat().st_mtime_ns for path in summed.pieces("sums")}
    (summed.output / "variance.tsv").unlink()
    assert_same_numbers(summed.set(blocks_per_job=4).run_in_process(), staged)
    assert {path: path.stat().st_mtime_ns for path in summed.pieces("sums")} == stored
