"""What Slurm is asked for, by its own records."""

import sysconfig
from pathlib import Path

import kinds
import numpy as np
import pandas as pd
import pytest
import yaml
from clusters import SITE, local_twin, rules_of, small_study
from studies import CHECKOUT, Study, assert_fails_saying, assert_same_numbers

from gxeflow.config import read_config
from gxeflow.pipeline.loading import current_plan
from gxeflow.pipeline.schedule import Schedule
from gxeflow.simulation.cohort import write_cohort
from gxeflow.simulation.scenarios import Settings

pytestmark = pytest.mark.cluster

# Blocks that need one, two and four cards of this size.
BLOCK_SIZES = (20, 38, 110)
CARD_GB = 0.0001


def uneven_study(folder, **site):
    settings = {"device": "auto", "gpu_memory_gb": CARD_GB, "block_size": 200, "qc": {"maf": 0, "missing": 1}}
    study = small_study(folder, variants=sum(BLOCK_SIZES), n_traits=1, slurm=SITE | site, **settings)
    bim = folder / "chr1.bim"
    chromosomes = [number for number, size in enumerate(BLOCK_SIZES, 1) for _ in range(size)]
    lines = zip(chromosomes, bim.read_text().splitlines(), strict=True)
    bim.write_text("".join(f"{number}\t{line.split(maxsplit=1)[1]}\n" for number, line in lines))
    return study


def count_file_of(study, job):
    schedule = Schedule(current_plan(read_config(study.path), on_cluster=True))
    (file,) = {schedule.plan.paths.of(schedule.find(*job.name).ab_vectors.gpu_count)} & set(
        study.output.glob("work/b/*")
    )
    return int(file.read_text())


def assert_placed(study, jobs, field):
    solves = {count_file_of(study, job): job for job in jobs if job.rule == "solve"}
    assert sorted(solves) == [1, 2, 4]
    for count, job in solves.items():
        assert (job["Partition"], job["NumNodes"], job.gpu_request) == ("gpu", "1", {field: f"gpu:standin:{count}"})
    assert all((job["Partition"], job.gpu_request) == ("cpu", {}) for job in jobs if job.rule != "solve")
    assert all(job.completed for job in jobs)
    assert study.table("blocks").gpus.tolist() == [1, 2, 4]
    assert_same_numbers(study, local_twin(study))


def test_snakemake_in_a_checkout_asks_for_the_counted_gpus(cluster, tmp_path):
    study = uneven_study(tmp_path, gpu_model="standin", account="lab")
    snakemake = Path(sysconfig.get_path("scripts"), "snakemake")
    jobs = cluster.finish(study, command=[snakemake, "--configfile"], folder=CHECKOUT)
    once = dict.fromkeys(["convert", "cut_blocks", "design_model", "design_traits", "summarize", "report"], 1)
    assert rules_of(jobs) == once | {"ab_matrix": 3, "ab_vectors": 3, "solve": 3}
    assert {job["Account"] for job in jobs} == {"lab"}
    assert_placed(study, jobs, "TresPerJob")


def test_gres(cluster, tmp_path):
    study = uneven_study(tmp_path, gpu_model="standin", gpu_flag="gres").set(device="cuda")
    study.run_in_process(before="solve")
    assert_placed(study, cluster.finish_rule(study, "summarize", leaving={"report": 1}), "TresPerNode")


def test_a_count_of_zero_goes_to_the_cpu_partition(cluster, tmp_path):
    study = small_study(tmp_path, slurm=SITE | {"gpu_model": "standin", "gpu_constraint": "fast"})
    study.run_in_process(before="solve")
    (solve,) = cluster.finish_rule(study, "solve")
    assert count_file_of(study, solve) == 0
    assert (solve["Partition"], solve.gpu_request, solve["Features"]) == ("cpu", {}, "(null)")
    assert_same_numbers(study, local_twin(study))


def test_gram_on_gpu_stops_at_the_gpus_of_a_node(cluster, tmp_path):
    study = uneven_study(tmp_path, gpus_per_node=3).set(device="cuda", gram_on="gpu", blocks_per_job=2)
    study.run_in_process(before="ab_solve")
    jobs = {job.name: job for job in cluster.finish_rule(study, "ab_solve")}
    fused = [jobs["ab_solve", task.key] for task in study.schedule.regressions.fused]
    assert [(job["Partition"], job.gpu_request["TresPerJob"]) for job in fused] == [("gpu", "gpu:2"), ("gpu", "gpu:3")]
    assert len(jobs) == 2 and not (study.output / "work" / "A").exists()
    assert_same_numbers(study, local_twin(study))


def test_a_refusal_by_slurm_is_the_last_thing_said(cluster, tmp_path):
    study = small_study(tmp_path, slurm={"cpu_partition": "absent"})
    assert_fails_saying(cluster.run(study), "key `slurm`", "invalid partition specified: absent")
    assert cluster.new_jobs() == []


def test_events_visits_and_strata_give_the_numbers_of_a_local_run(cluster, tmp_path):
    study, rng = small_study(tmp_path, samples=400, n_traits=1, analyses=["scan"], slurm=SITE), np.random.default_rng(0)
    ids = pd.read_csv(study.config["phenotypes"], sep="\t").IID
    table = kinds.visits(rng, kinds.with_traits(rng, kinds.people(rng, len(ids)).assign(IID=ids), 0))
    table.to_csv(study.config["phenotypes"], sep="\t", index=False)
    columns = {"traits": ["event", "sbp"], "exposures": ["e"], "covariates": ["c"], "strata": ["sex"]}
    study.set(**columns, trait_types=kinds.types_of("event"), tables={"visit_column": "age"}, device="auto")
    jobs, local = cluster.finish(study), local_twin(study)
    assert rules_of(jobs)["scan"] == 1 and all(job.completed for job in jobs)
    for name in ("sex.event.e", "sex.sbp.e"):
        found, wanted = (pd.read_csv(one.output / f"strata/{name}.tsv.gz", sep="\t") for one in (study, local))
        assert len(found)
        pd.testing.assert_frame_equal(found, wanted)


def test_scores_sets_and_further_tests_give_the_numbers_of_a_local_run(cluster, tmp_path):
    written = write_cohort(tmp_path, Settings(1000, 60, 1, 1, scenario="sets"))
    variants = pd.read_csv(tmp_path / "chr1.bim", sep="\t", header=None)[[1, 4]]
    variants.assign(weight=np.random.default_rng(0).normal(size=60)).to_csv(
        tmp_path / "w.txt", header=False, index=False
    )
    more = {"scores": {"some": str(tmp_path / "w.txt")}, "scan": {"tests": ["variance", "curve", "3df", "two_step"]}}
    more |= {"analyses": ["scan", "scores", "sets"], "device": "auto", "slurm": SITE}
    study = Study(tmp_path, **yaml.safe_load(written.read_text()) | more)
    jobs, local = cluster.finish(study), local_twin(study)
    assert all(job.completed for job in jobs) and {"match_scores", "list_sets", "fit_sets"} <= set(rules_of(jobs))
    assert {job.rule for job in jobs if job.gpu_request} == {"scan", "compute_scores", "fit_scores"}
    for name in ("scores.tsv", "sets.tsv", "scan/trait1.exposure.tsv.gz"):
        found, wanted = (pd.read_csv(one.output / name, sep="\t") for one in (study, local))
        assert len(found)
        pd.testing.assert_frame_equal(found, wanted)
