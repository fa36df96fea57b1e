"""Scans that adjust for `robust`'s predictions."""

import numpy as np
import pandas as pd
import pytest
from studies import Study

import gxeflow
from gxeflow.errors import InputError
from gxeflow.pipeline.leftovers import leftovers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def predicting(folder, chromosomes=3, **config):
    settings = {"analyses": ["robust", "scan"], "scan": {"predictions": True}, "block_size": None}
    settings |= {"robust": {"calibrate": False, "null_traits": 0}}
    return Study.simulated(folder, variants=90, chromosomes=chromosomes, **settings | config)


def scanned(study, trait):
    return pd.read_csv(study.output / f"scan/{trait}.exposure.tsv.gz", sep="\t", index_col="id")


@pytest.mark.parametrize("gram_on", ["cpu", "gpu"])
def test_both_routes_give_pythons_numbers_with_gaps_and_cases(tmp_path, gram_on):
    study = predicting(tmp_path, gram_on=gram_on, robust={})
    study.edit_table(
        lambda frame: frame.assign(trait2=(1 * (frame.trait2.astype(float) > 0)).where(frame.index % 7 > 0))
    )
    study.run_in_process()
    table = pd.read_csv(study.config["phenotypes"], sep="\t", index_col="IID")
    arguments = gxeflow.read_genotypes(tmp_path / "chr*.bed"), table[["trait1", "trait2"]], table.exposure
    adjusted, plain = (
        gxeflow.scan(*arguments, table[["age", "sex"]], predictions=one, device="cpu").variants.set_index(
            ["trait", "id"]
        )
        for one in (True, False)
    )
    for trait in ("trait1", "trait2"):
        found = scanned(study, trait)
        expected, without = (one.loc[trait].loc[found.index] for one in (adjusted, plain))
        assert (found.beta - expected.beta).abs().max() < 1e-4 * found.standard_error.min()
        assert (found.beta - without.beta).abs().max() > 0.05 * found.standard_error.min()
    assert (scanned(study, "trait1").se_marginal / plain.se_marginal["trait1"]).mean() < 0.99
    assert not leftovers(study.plan, matrices=False)


def test_a_new_trait_repeats_no_scan_and_another_ridge_repeats_all(tmp_path):
    study = predicting(tmp_path, traits=["trait1"])

    def tests(**changes):
        study.set(**changes).run_in_process(before="design_traits")
        return {table.tests for table in study.schedule.scans.tables}

    scans = tests()
    assert scans < tests(traits=["trait1", "trait2"])
    assert not scans & tests(robust=study.config["robust"] | {"ridge": 1})
    assert study.run_in_process(before="predict") and study.pending_jobs().keys() >= {"predict", "scan"}


def test_one_chromosome_changes_nothing_and_says_so(tmp_path):
    study = predicting(tmp_path, 1).run_in_process()
    assert study.table("notes").note.str.contains("no effect on chromosome 1:").any()
    adjusted = scanned(study, "trait1")
    pd.testing.assert_frame_equal(adjusted, scanned(study.set(scan={}).run_in_process(), "trait1"))


def test_predictions_need_robust_and_chromosomes(tmp_path):
    with pytest.raises(InputError, match=r"key `scan.predictions`: .* add that to `analyses`"):
        _ = predicting(tmp_path, analyses=["scan"]).plan
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="needs each variant's chromosome"):
        gxeflow.scan(rng.binomial(2, 0.4, (200, 20)), *rng.standard_normal((2, 200)), predictions=True)


def test_blocks_of_one_variant_and_unplaced_variants_keep_their_effects():
    rng = np.random.default_rng(1)
    g, e = rng.binomial(2, 0.4, (1500, 12)), rng.standard_normal(1500)
    g[:, -1] = g[:, 0]
    y = 0.3 * g[:, :1] + rng.standard_normal((1500, 20))
    found = gxeflow.scan(g, y, e, predictions=True, chromosomes=[*range(1, 12), 0])
    adjusted, plain = (
        one.variants.pivot(index="trait", columns="id", values="beta_marginal")
        for one in (found, gxeflow.scan(g, y, e))
    )
    assert (adjusted[0] / plain[0]).between(0.95, 1.05).all() and np.allclose(adjusted[11], plain[11])
    assert found.notes.note.str.contains("no effect on chromosome 0:").any()
