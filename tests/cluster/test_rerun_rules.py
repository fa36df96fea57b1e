"""Reruns do the least, by the list of jobs that Slurm ran."""

import os

import pytest
from clusters import local_twin, rules_of, small_study
from studies import assert_same_numbers

pytestmark = pytest.mark.cluster

ONE_TRAIT = {"design_traits": 1, "ab_vectors": 1, "solve": 1}
ONE_MODEL = ONE_TRAIT | {"design_model": 1, "ab_matrix": 1}


def finished_study(folder, *traits):
    return small_study(folder, traits=list(traits), traits_per_job=1).run_in_process().as_if_reported()


def edit(column):
    return lambda frame: frame.assign(**{column: frame[column].where(frame.index != 7, "51")})


def assert_reruns(cluster, study, expected):
    assert rules_of(cluster.finish_rule(study, "solve")) == expected
    assert_same_numbers(study, local_twin(study))


def test_a_touched_and_reordered_table_reruns_nothing(cluster, tmp_path):
    study = finished_study(tmp_path, "trait1")
    os.utime(study.config["phenotypes"])
    assert cluster.finish(study) == []
    study.edit_table(lambda frame: frame.iloc[::-1, ::-1])
    assert cluster.finish(study) == []
    assert_same_numbers(study, local_twin(study))


def test_a_new_trait_converts_nothing_and_builds_no_matrix(cluster, tmp_path):
    assert_reruns(cluster, finished_study(tmp_path, "trait1").set(traits=["trait1", "trait2"]), ONE_TRAIT)


def test_a_new_exposure_converts_nothing(cluster, tmp_path):
    assert_reruns(cluster, finished_study(tmp_path, "trait1").set(exposures=["exposure", "smoker"]), ONE_MODEL)


@pytest.mark.parametrize(
    ("traits", "column", "expected"), [(["trait1", "trait2"], "trait2", ONE_TRAIT), (["trait1"], "age", ONE_MODEL)]
)
def test_an_edited_value_reruns_exactly_what_used_it(cluster, tmp_path, traits, column, expected):
    study = finished_study(tmp_path, *traits)
    before = study.table("blocks").r2
    study.edit_table(edit(column))
    assert_reruns(cluster, study, expected)
    assert (study.table("blocks").r2 != before).tolist() == [False] * (len(traits) - 1) + [True]
