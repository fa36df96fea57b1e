"""`robust`, ancestry and LD pruning through the workflow's stages."""

import shutil
import subprocess
from functools import partial

import h5py
import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES, take_few_probes
from dense import rn
from dense_robust import by_default
from shared_material import UNADJUSTED, reference, shared
from sklearn.metrics import adjusted_rand_score
from studies import EMULATED, Study, assert_quiet, assert_same_numbers, finished_jobs

import gxeflow
from gxeflow import read_genotypes
from gxeflow.cli.check import forecast
from gxeflow.errors import GxeflowError
from gxeflow.pipeline.leftovers import leftovers

NO_QC = {"maf": 0, "missing": 1}


def simulated(folder, **config):
    return Study.simulated(folder, **{"analyses": ["robust"], "qc": NO_QC} | config)


def assert_reference(rows, blocks, y, e, covariates, calibrate=True, means=None):
    assert len(rows) == 4
    estimate = partial(by_default, means=means) if calibrate else partial(reference("robust").estimate, ridge=0.5)
    for row in rows.itertuples():
        expected = estimate(blocks, rn(y) if row.scale == "rank" else y, e, covariates)[row.component]
        np.testing.assert_allclose([row.estimate, row.se], expected[:2], rtol=0, atol=1e-6)
        assert (row.n_samples, row.n_variants) == (len(y), sum(block.shape[1] for block in blocks))


def notes(study, words):
    found = study.table("notes")
    return found[found.note.str.contains(words)]


@pytest.mark.parametrize("device", DEVICE_NAMES)
@pytest.mark.parametrize(("exposure", "gram_on"), [("male", "cpu"), ("MCH", "gpu")])
@pytest.mark.parametrize("calibrate", [True, False])
def test_the_mice_equal_the_reference(tmp_path, device, exposure, gram_on, calibrate):
    data = shared("data/mice")
    columns = {"traits": ["CD8"], "exposures": [exposure], "covariates": ["PC1"], "analyses": ["robust"]}
    files = {"genotypes": data / "chr*.bed", "phenotypes": data / "traits.tsv"}
    columns |= UNADJUSTED | {"block_size": 500, "robust": {"calibrate": calibrate}}
    study = Study(tmp_path, qc=NO_QC, device=device, gram_on=gram_on, **columns | files).run_in_process()
    matrices = {number: read_genotypes(data / f"chr{number}.bed") for number in (18, 19)}
    table = pd.read_csv(data / "traits.tsv", sep="\t", dtype={"IID": str}).set_index("IID").loc[matrices[18].sample_ids]
    known = table[["CD8", exposure]].notna().all(axis=1).to_numpy()
    blocks, table = {number: matrix.to_numpy()[known] for number, matrix in matrices.items()}, table[known]
    rest = table.CD8.to_numpy(), table[exposure].to_numpy(float), table[["PC1"]].to_numpy(), calibrate
    means = [np.nanmean(matrix.to_numpy(), 0) for matrix in matrices.values()]
    assert_reference(study.table("variance"), list(blocks.values()), *rest, means)
    by_chromosome = study.table("variance_by_chromosome").groupby("chromosome")
    assert list(by_chromosome.groups) == list(blocks)
    for number, rows in () if calibrate else by_chromosome:  # the probes and the penalties are the whole genome's
        assert_reference(rows, [blocks[number]], *rest)


def test_routes_batches_and_cards_give_the_same_numbers(tmp_path, monkeypatch):
    take_few_probes(monkeypatch)
    both = {"n_traits": 3, "chromosomes": 2, "block_size": 20, "analyses": ["robust", "monsterlm"]}
    staged = simulated(tmp_path / "staged", **both).run_in_process()
    for name, value in EMULATED.items():
        monkeypatch.setenv(name, value)
    fused = simulated(tmp_path / "fused", gram_on="gpu", device="cuda", gpu_memory_gb=5e-5, traits_per_job=2, **both)
    assert_same_numbers(staged, fused.run_in_process())
    assert fused.table("blocks").gpus.max() > 1
    pd.testing.assert_series_equal(*(study.table("variance").null_rejected for study in (staged, fused)))
    keys = ["analysis", "trait", "component", "scale"]
    parts = staged.table("variance_by_chromosome").groupby(keys).estimate.sum()
    np.testing.assert_allclose(parts, staged.table("variance").set_index(keys).estimate[parts.index], atol=1e-12)


def test_traits_with_different_gaps_share_one_matrix(tmp_path):
    study = simulated(tmp_path, samples=1500, n_traits=4, scenario="missing")
    study.edit_table(lambda frame: frame.assign(trait4=frame.trait4.where(frame.sex == "1")))
    assert sorted(batch.traits for batch in study.plan.batches.values()) == [["trait1", "trait2", "trait3"], ["trait4"]]
    assert len(study.plan.models) == 2
    weighted = study.run_in_process().table("variance")
    assert notes(study, "own samples, not by weights").trait.tolist() == ["trait4"]
    exact = study.set(robust={"missing": "exact"}).run_in_process().table("variance")
    assert len(study.plan.models) == 4 and weighted.n_samples.tolist() == exact.n_samples.tolist()
    assert (abs(weighted.estimate - exact.estimate) < 1.5 * exact.se).all()


def test_robust_chooses_blocks_of_its_own_beside_those_of_ols(tmp_path):
    sizes = {"samples": 1500, "variants": 560, "n_traits": 1, "block_size": None}
    study = simulated(tmp_path, analyses=["robust", "ols"], gram_on="gpu", **sizes).run_in_process()
    widths = study.table("blocks").groupby("analysis").n_variants.agg(list)
    assert widths.to_dict() == {"ols": [560], "robust": [70] * 8} and notes(study, "LD crosses|cuts its").empty
    matrix, table = read_genotypes(tmp_path / "chr1.bed").to_numpy(), pd.read_csv(study.config["phenotypes"], sep="\t")
    columns = table.trait1.to_numpy(), table.exposure.to_numpy(), table[["age", "sex"]].to_numpy()
    assert_reference(study.table("variance"), np.hsplit(matrix, 8), *columns)
    with h5py.File(study.output / "coefficients.h5") as file:
        assert set(file["variants/block"]) == {1} and "block" not in file["ols/trait1/exposure"]
        assert np.bincount(file["robust/trait1/exposure/block"]).tolist() == [0, *[70] * 8]
    assert leftovers(study.plan, matrices=False) == []
    found = gxeflow.robust(matrix, *columns, maf=0, device="cpu").variance
    np.testing.assert_allclose(found.estimate, study.table("variance").estimate, rtol=0, atol=1e-9)


@pytest.mark.parametrize("block_size", [None, 25_000])
def test_no_block_size_is_refused_under_a_ridge(tmp_path, block_size):
    sizes = {"samples": 200, "variants": 400, "n_traits": 1, "block_size": block_size}
    study = simulated(tmp_path, scenario="rare", gram_on="gpu", **sizes).run_in_process()
    assert study.table("variance").estimate.notna().sum() == 4 and not study.table("blocks").left_out.any()
    assert len(notes(study, "cuts its blocks to at most 9 variants")) == bool(block_size)


def test_without_probes_the_default_is_20_null_traits(tmp_path):
    study = simulated(tmp_path, robust={"calibrate": False})
    implied = study.run_in_process().table("variance")
    assert study.set(robust={"calibrate": False, "null_traits": 20}).run_in_process().table("variance").equals(implied)


def test_another_chromosome_repeats_the_fits_but_not_the_matrices(tmp_path):
    study = simulated(tmp_path, chromosomes=2)
    both = study.config["genotypes"]
    study.set(genotypes=both[:1]).run_in_process()
    done = study.set(genotypes=both).run_in_process().done
    assert [done[rule] for rule in ("ab_matrix", "probes", "solve")] == [1, 1, 2]


def test_with_a_tiny_ridge_a_rare_exposure_is_refused_with_a_block_size_that_works(tmp_path):
    study = simulated(tmp_path, scenario="rare", variants=40, block_size=40, robust={"ridge": 1e-5, "calibrate": False})
    with pytest.raises(GxeflowError, match="`block_size: 20`"):
        study.run_in_process()
    assert study.table("variance").empty and len(study.table("missing")) == 2
    assert len(study.set(block_size=20).run_in_process().table("variance")) == 8


@pytest.mark.parametrize("device", DEVICE_NAMES)
@pytest.mark.product
def test_ancestry_through_snakemake(tmp_path, device):
    ancestry = {"components": 2, "clusters": 3}
    sizes = {"samples": 900, "variants": 300, "n_traits": 1, "scenario": "ancestry", "block_size": 75}
    study = simulated(tmp_path, ancestry=ancestry, gram_on="gpu", device=device, **sizes)
    (tmp_path / "drop.txt").write_text("S0000001\n")
    study.set(samples={"drop": str(tmp_path / "drop.txt")}, analyses=["robust", "scan"])
    most = sum(map(len, forecast(study.plan).jobs.values()))
    assert study.pending_jobs()["cut_blocks"] == 1
    done = study.command("run")
    assert done.returncode == 0, done.stdout
    assert finished_jobs(done).total() <= most and study.pending_jobs() == {}
    assert_quiet(done)

    found, table = study.table("ancestry"), pd.read_csv(study.config["phenotypes"], sep="\t")[1:]
    assert list(found)[:4] == ["IID", "PC1", "PC2", "cluster"] and found.IID.tolist() == table.IID.tolist()
    assert adjusted_rand_score(found.cluster, table.population) > 0.95
    matrix, variance = read_genotypes(tmp_path / "chr1.bed").to_numpy()[1:], study.table("variance")
    covariates = np.column_stack([table[["age", "sex"]], found[["PC1", "PC2"]]])
    assert variance.group.unique().tolist() == ["all", "1", "2", "3"]
    means = np.split(np.nanmean(matrix, 0), 4)
    for group, rows in variance.groupby("group"):
        own = (found.cluster.astype(str) == group).to_numpy() | (group == "all")
        y, e = table.trait1.to_numpy()[own], table.exposure.to_numpy()[own]
        assert_reference(rows, np.split(matrix[own], 4, axis=1), y, e, covariates[own], means=means)
    assert "PC2 (ancestry)" in (study.output / "scan" / "trait1.exposure.tsv.gz-meta.yaml").read_text()
    assert leftovers(study.plan, matrices=False) == []

    study.edit_table(lambda frame: frame.assign(trait1=frame.trait1[::-1].to_numpy()))
    assert not {"ancestry", "convert", "design_model"} & set(study.pending_jobs())


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"block_size": 300, "analyses": ["monsterlm"]}, "too many for"),
        ({"ancestry": {"smallest_cluster": 400}}, "smallest_cluster"),
    ],
)
def test_a_small_cluster_gets_a_note(tmp_path, config, reason):
    config = config | {"ancestry": {"components": 2, "clusters": 3} | config.get("ancestry", {})}
    study = simulated(tmp_path, samples=600, variants=300, n_traits=1, scenario="ancestry", **config).run_in_process()
    assert set(study.table("variance").group) == {"all"} and study.table("missing").empty
    assert len(notes(study, f"is not analysed on its own.*{reason}")) == 3


def test_pruning_thins_the_regressions_and_not_the_scan(tmp_path):
    qc = {"maf": 0.01, "ld_r2": 0.2, "ld_window": 30, "ld_step": 5}
    study = simulated(tmp_path, variants=200, n_traits=1, qc=qc, analyses=["robust", "scan"]).run_in_process()
    files = (study.output / "scan" / f"trait1.exposure{part}.tsv.gz" for part in ("", ".withheld"))
    assert sum(len(pd.read_csv(file, sep="\t")) for file in files) == 200
    with h5py.File(study.output / "coefficients.h5") as file:
        kept = file["variants/id"].asstr()[:].tolist()
    assert set(study.table("variance").n_variants) == {len(kept)} and 20 < len(kept) < 150
    if shutil.which("plink2"):
        (tmp_path / "kept.txt").write_text("\n".join(kept))
        prune = ["plink2", "--bfile", "chr1", "--indep-pairwise", "30", "5", "0.2"]
        subprocess.run(prune, cwd=tmp_path, check=True, capture_output=True)
        assert len(kept) == pytest.approx(len((tmp_path / "plink2.prune.in").read_text().split()), rel=0.1)


def test_borders_move_to_lower_ld_and_what_crosses_them_is_reported(tmp_path):
    rng = np.random.default_rng(0)
    regions = [(rng.standard_normal((500, 1)) + rng.normal(0, 0.5, (500, size)) > 0) for size in (42, 36, 42)]
    study = simulated(tmp_path, samples=500, n_traits=1, block_size=50, analyses=["robust", "monsterlm"])
    np.savetxt(tmp_path / "matrix.txt", np.hstack(regions), fmt="%d")
    study.set(genotypes=tmp_path / "matrix.txt").run_in_process()
    assert notes(study, "LD crosses 2 of 2 block borders")[["level", "analysis"]].values.tolist() == [
        ["warning", "monsterlm"]
    ]
    study.set(block_borders="low_ld").run_in_process()
    assert (
        study.table("blocks").drop_duplicates("block").n_variants.tolist() == [42, 36, 42]
        and notes(study, "LD crosses").empty
    )
