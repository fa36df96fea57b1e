"""Columns and names that a study refuses, and ordinary ones that are like them."""

from contextlib import nullcontext

import numpy as np
import pytest
from studies import Study

from gxeflow import InputError
from gxeflow.cohort.variables import Variable
from gxeflow.config import validate_config
from gxeflow.pipeline.doubts import IN_A_CONFIG, refuse_codes
from gxeflow.pipeline.population import NOT_IN_TABLES, Population
from gxeflow.wording import is_formula

STUDY = {"genotypes": "g", "phenotypes": "t", "traits": "y", "exposures": "e", "analyses": "scan"}


def judge(name, values, **keys):
    column = Variable(np.resize(np.array(values, float), 600))
    columns = dict.fromkeys("ye", Variable(np.linspace(0, 1, 600))) | {name: column}
    population = Population(None, 600, {NOT_IN_TABLES: np.ones(600, bool)}, columns, {name: "t"})
    refuse_codes(population, validate_config(STUDY | {"covariates": [name] * (name not in "ye")} | keys), IN_A_CONFIG)


@pytest.mark.parametrize(
    ("name", "values", "are_groups"),
    [
        ("f.54.0.0", [10003, *range(11001, 11024)], True),
        ("place", range(101, 108), True),
        ("place", [1, 1001, 1002, 1003, 2001, 2002, 3001], True),
        ("genotypingBatch", range(1, 96), True),
        ("site_id", [3, 17, 40], True),
        ("ethnic_group", range(1, 7), True),
        ("hospital", range(1, 9), True),
        ("home_clinic_id", range(1, 9), True),
        ("sbp_clinic", range(100, 180), False),
        ("age2", np.arange(40, 70) ** 2, False),
        ("birth_cohort", range(1950, 1960), False),
        ("seen", range(200601, 200613), False),
        ("sodium", range(135, 146), False),
        ("pressure", range(990, 1031), False),
        ("systolic", range(100, 150), False),
        ("dose", [1000, 1250, 1500, 2000], False),
        ("herd_size", range(20, 60), False),
        ("nights_in_hospital", range(8), False),
        ("e", [0, 1, 2], False),
        ("y", range(1, 6), False),
    ],
)
def test_codes_of_groups_are_told_from_quantities(name, values, are_groups):
    with pytest.raises(InputError, match="codes of groups") if are_groups else nullcontext():
        judge(name, values)
    judge(name, values, tables={"numeric": [name]})


@pytest.mark.parametrize(
    ("values", "keys", "message"),
    [
        ([0.5, 1.5, 2.5], {"y": {"type": "binary"}}, "column 'y': is binary by `trait_types`.*but has 3$"),
        ([0, 1, 2], {"y": {"type": "binary"}}, "but has 3. If this is PLINK's coding"),
        ([0, 1], {"y": {"type": "ranked"}}, "`trait_types.y.type`: cannot be 'ranked'; .*binary"),
        ([0, 1], {"y": "binary"}, "`trait_types.y`: must be a section such as {type"),
        ([0, 1], {"y": {"kind": "binary"}}, "`trait_types.y.kind`: is not a known key"),
        ([0, 1], {"Y": {"type": "binary"}}, "`trait_types.Y`: is not among the traits; did you mean `y`"),
        ([0, 1], {"y": {"type": "quantitative"}}, "`prevalence.y`: is only for a binary trait"),
    ],
)
def test_a_type_that_does_not_fit_is_refused(values, keys, message):
    with pytest.raises(InputError, match=message):
        judge("y", values, trait_types=keys, prevalence={"y": 0.1})
    judge("y", [1, 2, np.nan], trait_types={"y": {"type": "binary"}}, prevalence={"y": 0.1})


def test_formulas_are_told_from_signs_and_numbers():
    assert all(map(is_formula, ["=1+1", " =A1", "+A1", "-2+3", "@SUM(A1)", "-2+3+cmd|' /C calc'!A0", "-log(p)"]))
    assert not any(map(is_formula, ["-", "+", "-12", "+1.5e-3", "HLA-B", "-/-", "++", "+ve", "-5 to 0", ">=5", "a=b"]))


def test_what_a_spreadsheet_would_run_is_refused(tmp_path):
    study = Study.simulated(tmp_path, samples=60, variants=6, n_traits=1, analyses=["scan"])
    columns = {"=1+1": np.linspace(0, 1, 60), "level": ["@A1", "b"] * 30, "sign": ["-", "+"] * 30}
    study.edit_table(lambda frame: frame.assign(**columns).replace({"S0000001": "=A1"}))
    (fam := tmp_path / "chr1.fam").write_text(fam.read_text().replace("S0000001", "=A1"))
    assert not study.set(exposures=["sign"], covariates=["=1+1"]).plan.notes  # none of these begins a cell
    for keys, message in (
        ({"ancestry": {"components": 1}}, "chr1.bed: the sample IDs: '=A1'"),
        ({"exposures": ["level"]}, "traits.tsv: column 'level': '@A1'"),
        ({"traits": ["=1+1"]}, r"traits.tsv: column '=1\+1'"),
    ):
        with pytest.raises(InputError, match=f"{message}.* a spreadsheet would run it as a formula"):
            study.set(**keys).run_in_process()
