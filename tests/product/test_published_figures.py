"""Real files, and the figures that MonsterLM's own script gives for them."""

import numpy as np
import pytest
from cohorts import needs_cuda
from shared_material import shared
from studies import CHECKOUT, Study, assert_quiet, assert_same_numbers, run_command

from gxeflow import read_genotypes

pytestmark = pytest.mark.product

NO_QC = {"maf": 0, "missing": 1}


def demo(folder, **config):
    data = shared("data/monsterlm_demo")
    settings = {
        "genotypes": data / "genotype_matrix_sim_3blocks.RData",
        "phenotypes": [data / "outcome_A.RData", data / "exposure_A.RData"],
        "traits": ["outcome_A"],
        "exposures": ["exposure_A"],
        "analyses": ["monsterlm"],
        "qc": NO_QC,
    }
    return Study(folder, **settings | config)


def mice(folder, **config):
    data = shared("data/mice")
    columns = {"traits": ["CD8"], "exposures": ["male"], "covariates": ["PC1"], "analyses": ["monsterlm"]}
    return Study(folder, genotypes=data / "chr*.bed", phenotypes=data / "traits.tsv", qc=NO_QC, **columns | config)


def assert_estimates(study, expected):
    variance = study.table("variance")
    found = variance[variance.analysis == "monsterlm"].set_index("component")
    np.testing.assert_allclose(found.estimate[["G", "GxE", "E"]], expected, rtol=0, atol=1e-6)
    return found


def test_the_demo_in_three_blocks(tmp_path):
    study = demo(tmp_path, block_size=500)
    done = study.command("run")
    assert done.returncode == 0, done.stdout
    found = assert_estimates(study, [0.1973437, 0.0514329, 0.0016214])
    intervals = [[0.1661194, 0.2285679], [0.0260304, 0.0768354]]
    np.testing.assert_allclose(found.loc[["G", "GxE"], ["ci_low", "ci_high"]], intervals, rtol=0, atol=1e-6)
    assert set(found.n_samples) == {5000} and set(found.n_variants) == {1500}


def test_the_demo_as_three_overlapping_files(tmp_path):
    matrix = read_genotypes(shared("data/monsterlm_demo/genotype_matrix_sim_3blocks.RData")).to_numpy()
    for number, columns in enumerate([slice(0, 500), slice(499, 1000), slice(999, 1500)], 1):
        np.savetxt(tmp_path / f"block{number}.txt", matrix[:, columns], fmt="%g")
    study = demo(tmp_path, genotypes=tmp_path / "block*.txt", gram_on="gpu")
    done = study.command("run")
    assert done.returncode == 0, done.stdout
    assert_estimates(study, [0.2025808, 0.0512604, 0.0016214])


def test_the_mice_from_a_checkout(tmp_path):
    study = mice(tmp_path)
    options = ["--profile", "local", "--configfile", study.path, "--directory", tmp_path]
    done = run_command(["snakemake", *options], CHECKOUT)
    assert done.returncode == 0, done.stdout
    assert_quiet(done)
    assert_estimates(study, [0.3990346, 0.0389042, -0.0005908])
    blocks = study.table("blocks")
    assert blocks[["block", "chromosome", "model"]].values.tolist() == [
        [1, 18, "G"],
        [1, 18, "GxE"],
        [2, 19, "G"],
        [2, 19, "GxE"],
    ]
    assert set(blocks.gpus) == {0}


@needs_cuda
@pytest.mark.parametrize("gram_on", ["cpu", "gpu"])
def test_the_mice_on_a_gpu(tmp_path, tmp_path_factory, gram_on):
    both = {"analyses": ["monsterlm", "ols"]}
    study = mice(tmp_path, device="auto", gram_on=gram_on, **both)
    done = study.command("run")
    assert done.returncode == 0, done.stdout
    assert_quiet(done)
    assert_estimates(study, [0.3990346, 0.0389042, -0.0005908])
    assert set(study.table("blocks").gpus) == {1}
    assert_same_numbers(study, mice(tmp_path_factory.mktemp("cpu"), **both).run_in_process())
