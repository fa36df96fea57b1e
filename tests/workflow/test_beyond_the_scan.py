"""Scores, sets and the scan's further tests as studies: what is planted is found, reruns are small, and they pool."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from reports import data_of, plots_of, text_of
from studies import Study

import gxeflow
from gxeflow.simulation.cohort import write_cohort
from gxeflow.simulation.scenarios import Settings


def planted(folder, scenario, seed=1, **config):
    written = write_cohort(folder, Settings(4000, 240, 2, seed=seed, scenario=scenario))
    return Study(folder, **yaml.safe_load(written.read_text()) | config)


def arguments(study):
    table = pd.read_csv(study.config["phenotypes"], sep="\t", index_col="IID")
    return {"traits": study.config["traits"], "exposures": "exposure", "covariates": ["age", "sex"], "table": table}


@pytest.mark.parametrize("test", ["variance", "curve", "3df", "two_step"])
def test_each_further_test_finds_what_is_planted_for_it(tmp_path, test):
    study = planted(tmp_path, test, scan={"tests": [test], "lead_p": 1e-6, "clump_r2": 1}).run_in_process()
    name = study.table("../truth").component.str.extract(r"(sim\d+_\d+)")[0].dropna().iloc[0]
    leads = study.table("lead_variants").query(f"trait == 'trait1' and id == '{name}'")
    assert test in set(leads.test) and test in set(study.table("inflation").test)
    column = "two_step_limit" if test == "two_step" else f"p_{test}"
    assert pd.read_csv(study.output / "scan/trait1.exposure.tsv.gz", sep="\t")[column].between(0, 1).all()


def test_tests_that_follow_from_the_others_repeat_no_scan(tmp_path):
    study = planted(tmp_path, "curve").run_in_process()
    study.set(scan={"tests": ["curve", "3df", "two_step"]}).run_in_process()
    assert set(study.done) == {"scan_table", "summarize"}


def test_a_study_with_no_exposure_has_a_file_for_each_trait(tmp_path):
    study = planted(tmp_path, "variance", exposures=[], strata=["sex"]).run_in_process(before=None)
    rows = pd.read_csv(study.output / "scan/trait1.tsv.gz", sep="\t")
    assert list(rows)[4:8] == ["beta", "standard_error", "effect_allele_frequency", "p_value"] and "p_joint" not in rows
    best = rows.id[rows.p_variance.idxmin()]
    assert best in set(study.table("lead_variants").id) and best in (study.output / "report.html").read_text()
    with pytest.raises(gxeflow.InputError, match="no exposure"):
        gxeflow.meta([study.output, shutil.copytree(study.output, tmp_path / "other")], tmp_path / "pooled")


def test_a_study_of_scores_equals_python_s_and_repeats_only_what_changes(tmp_path):
    study = planted(tmp_path, "scores").run_in_process(before=None)
    assert "size only The score simulated for trait1 × exposure: interaction 0.1" in text_of(study.output)
    assert len(plots_of(data_of(study.output, "pair")["0"])[0]["lines"]) == 4
    found, files = study.table("scores"), study.config["scores"]
    assert found.verdict.tolist() == ["size only", "none"] and found.beta[0] == pytest.approx(0.02**0.5, abs=0.05)
    own = gxeflow.scores(gxeflow.read_genotypes(study.config["genotypes"]), scores=files, **arguments(study))
    assert own.scores.beta.to_numpy() == pytest.approx(found.beta)
    assert study.table("score_values").simulated.to_numpy() == pytest.approx(own.score_values.simulated, rel=1e-6)

    before = {folder: study.pieces(folder) for folder in ("weights", "scores", "score_tests")}
    study.set(scores={"renamed": files["simulated"]}).run_in_process()
    assert set(study.done) == {"summarize"}
    (tmp_path / "absent.txt").write_text("rs1 A 1\nrs2 C 2\n")
    study.set(scores=files | {"smoker": "smoker", "absent": str(tmp_path / "absent.txt")})
    with pytest.raises(gxeflow.GxeflowError, match=r"score 'absent'.*0 of its 2 variants are used"):
        study.run_in_process()
    assert all(set(old) <= set(study.pieces(folder)) for folder, old in before.items())
    assert study.table("scores").score.tolist() == ["simulated", "smoker"] * 2 and len(study.table("missing")) == 2
    assert "0 of its 2 variants are used" in study.command("check").stdout


def test_a_study_of_sets_beside_a_scan_equals_python_s_and_takes_a_new_trait_alone(tmp_path):
    study = planted(tmp_path, "sets", analyses=["scan", "sets"], traits=["trait1"], traits_per_job=1)
    assert "GENE1, damaging, for trait1 × exposure: its rare" in text_of(study.run_in_process(before=None).output)
    found, options = study.table("sets"), dict(study.config["sets"])
    assert set(found[found.p_value < 1e-4].set) == {"GENE1", "GENE2"}
    own = gxeflow.sets(gxeflow.read_genotypes(options.pop("genotypes")), **options, **arguments(study))
    assert own.sets.p_value.to_numpy() == pytest.approx(found.p_value, nan_ok=True)
    assert not pd.read_csv(study.output / "scan/trait1.exposure.tsv.gz", sep="\t").id.str.startswith("rare").any()
    study.set(traits=["trait1", "trait2"], strata=["sex"]).run_in_process()
    assert "list_sets" not in study.done and study.done["fit_sets"] == 5
    assert len(study.table("strata/sex=1/sets")) == len(study.table("sets")) == 2 * len(found)


@pytest.mark.parametrize("analysis", ["scores", "sets"])
def test_meta_pools_scores_and_burdens_unless_their_units_differ(tmp_path, analysis):
    studies = [planted(tmp_path / str(seed), analysis, seed).run_in_process() for seed in (1, 2)]
    folders, names = (
        [one.output for one in studies],
        ("beta", "standard_error") if analysis == "scores" else ("beta_burden", "se_burden"),
    )
    pooled = getattr(gxeflow.meta(folders, tmp_path / "pooled"), analysis).iloc[0]
    beta, se = np.transpose([one.table(analysis).loc[0, list(names)].astype(float) for one in studies])
    assert pooled[list(names)].tolist() == pytest.approx(
        [np.average(beta, weights=se**-2), np.sum(se**-2) ** -0.5], rel=0.02
    )
    assert (pooled.direction, pooled.n_cohorts) == ("++", 2) and 0 < pooled.p_heterogeneity < 1

    changes = {"scores": {"scores": {"simulated": str(tmp_path / "few.txt")}}}
    third = planted(tmp_path / "3", analysis, 3)
    if analysis == "scores":
        lines = Path(third.config["scores"]["simulated"]).read_text().splitlines(keepends=True)
        (tmp_path / "few.txt").write_text("".join(lines[: len(lines) // 3]))
    third.set(**changes.get(analysis) or {"sets": third.config["sets"] | {"maf": 0.02}}).run_in_process()
    at_once = gxeflow.meta([*folders, third.output], tmp_path / "all")
    in_turn = gxeflow.meta([tmp_path / "pooled", third.output], tmp_path / "in turn")
    size = "n_samples" if analysis == "scores" else "n_carriers"
    one, other = (getattr(own, analysis).loc[0, [size, *names]].tolist() for own in (at_once, in_turn))
    assert one == pytest.approx(other, rel=1e-4) and one[0] > pooled[size]
    assert at_once.notes.note.str.contains("may not be one score|another `sets.maf`").sum() == 1

    studies[1].edit_table(lambda frame: frame.assign(exposure=frame.exposure.astype(float) * 10))
    studies[1].run_in_process()
    with pytest.raises(gxeflow.InputError, match=f"the {analysis} of .* in other units"):
        gxeflow.meta(folders, tmp_path / "pooled")


def test_ancestry_need_not_wait_for_the_blocks_of_sets(tmp_path):
    study = planted(tmp_path, "sets", ancestry={"components": 1})
    study.run_in_process(before="cut_blocks")
    study.do(study.plan.blocking)
    schedule = study.schedule
    assert not schedule.has_blocks and study.plan.blocking in schedule.jobs_for(schedule.ancestry.needs())
