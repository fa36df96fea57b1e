"""Studies that keep their relatives."""

import numpy as np
import pandas as pd
import pytest
from studies import Study, assert_same_numbers

import gxeflow
from gxeflow.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IDS = np.array([f"S{number:07d}" for number in range(1, 401)])
WITHIN = pd.DataFrame({"ID1": IDS[:90:3], "ID2": IDS[1:90:3], "Kinship": 0.25})
BETWEEN = pd.DataFrame({"ID1": IDS[2:90:3], "ID2": IDS[1:90:3], "Kinship": [0.06] * 20 + [0.03] * 10})


def with_relatives(folder, **config):
    study = Study.simulated(folder, covariates=[], **config)
    WITHIN.to_csv(folder / "king.kin", sep="\t", index=False)
    BETWEEN.to_csv(folder / "king.kin0", sep=" ", index=False)
    return study.set(samples={"kinship": str(folder / "king.kin*"), "relatives": "keep"})


def test_both_routes_keep_them_as_python_does_and_monsterlm_drops_them(tmp_path):
    study = with_relatives(tmp_path, analyses=["robust", "monsterlm", "scan"], qc={"maf": 0})
    study.edit_table(lambda frame: frame.assign(trait2=frame.trait2.where(frame.index % 7 > 0)))
    variance = study.run_in_process().table("variance").query("trait == 'trait1'").groupby("analysis").n_samples
    assert variance.max().to_dict() == {"monsterlm": 370, "robust": 400}
    notes = study.table("notes").query("trait == 'trait1'").note.tolist()
    assert "80 of the 400 samples have a relative among them, in 50 pairs" in notes
    assert "monsterlm cannot allow for relatives, so there they are dropped, which leaves 370 samples" in notes

    table = pd.read_csv(study.config["phenotypes"], sep="\t", index_col="IID")
    arguments = gxeflow.read_genotypes(tmp_path / "chr1.bed"), table[["trait1", "trait2"]], table.exposure
    options = {"kinship": pd.concat([WITHIN, BETWEEN]), "maf": 0, "device": "cpu"}
    expected, ignoring = (
        gxeflow.robust(*arguments, block_size=100, **options | one).variance for one in ({}, {"kinship": None})
    )
    ours = study.table("variance").query("analysis == 'robust'")
    np.testing.assert_allclose(ours[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-6)
    assert not np.allclose(ours.estimate, ignoring.estimate, atol=1e-4)
    tests = pd.read_csv(study.output / "scan/trait2.exposure.tsv.gz", sep="\t")
    expected = gxeflow.scan(*arguments, **options).variants.query("trait == 'trait2'").dropna(subset="beta")
    np.testing.assert_allclose(tests.standard_error, expected.standard_error, rtol=1e-6)

    fused = Study(tmp_path, **study.config | {"output": tmp_path / "fused", "gram_on": "gpu"}).run_in_process()
    assert_same_numbers(fused, study)


def test_another_table_repeats_what_depends_on_its_pairs_and_no_more(tmp_path):
    study = with_relatives(tmp_path, analyses=["robust", "monsterlm", "scan"])

    def keys():
        plan = study.plan
        return {model.analysis: key for key, model in plan.models.items()} | {"scan": list(plan.scans)}

    before = keys()
    BETWEEN[:25][::-1].to_csv(tmp_path / "king.kin0", sep=",", index=False)
    assert keys() == before
    BETWEEN[:19].to_csv(tmp_path / "king.kin0", sep=",", index=False)
    assert [name for name, key in keys().items() if key == before[name]] == ["monsterlm"]


def test_the_components_leave_no_relative_without_them(tmp_path):
    study = with_relatives(tmp_path, analyses=["robust"], ancestry={"components": 2}).run_in_process()
    assert set(study.table("variance").n_samples) == {400} and study.table("notes").note.str.contains("50 pairs").any()
    x, found = gxeflow.read_genotypes(tmp_path / "chr1.bed").to_numpy(), study.table("ancestry").PC1
    x, unrelated = np.nan_to_num(x - np.nanmean(x, 0)), ~np.isin(IDS, WITHIN.ID2)
    x = (x - x[unrelated].mean(0)) / x.std(0)
    assert abs(np.corrcoef(found, x @ np.linalg.svd(x[unrelated])[2][0])[0, 1]) > 0.9999


def test_keeping_them_needs_a_table(tmp_path):
    with pytest.raises(InputError, match=r"key `samples.relatives`: .* set `samples.kinship`"):
        _ = Study.simulated(tmp_path, samples=50).set(samples={"relatives": "keep"}).plan
