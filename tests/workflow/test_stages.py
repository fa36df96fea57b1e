"""Whole studies against dense NumPy, job by job."""

import cohorts
import dense
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shared_material import reference
from studies import EMULATED, Study, assert_same_numbers

from gxeflow import read_genotypes
from gxeflow.errors import DeviceError, GxeflowError

OLS = {"intercept": True, "interaction": True, "environment": True, "normalize": []}


def ragged_study(folder, seed, dosages, analyses):
    """Two files in different sample orders; traits, exposures and covariates that lack different samples."""
    rng, n = np.random.default_rng(seed), 260
    ids = [f"{number:05d}" for number in rng.permutation(n)]
    matrices = [cohorts.genotypes(rng, n, 21, copies=2, dosages=dosages), cohorts.genotypes(rng, n, 10)]
    for number, (matrix, order) in enumerate(zip(matrices, [np.arange(n), rng.permutation(n)], strict=True)):
        frame = pd.DataFrame(matrix, pd.Index(ids, name="IID"), [f"v{number}_{j}" for j in range(matrix.shape[1])])
        frame.iloc[order].to_csv(folder / f"part{number}.tsv", sep="\t", na_rep="NA")
    table = pd.DataFrame({kind: cohorts.exposure(rng, n, kind) for kind in ("tied", "binary", "normal")})
    table[["a", "b", "c"]] = cohorts.traits(rng, matrices[0], table.tied.to_numpy(), 3)
    table["site"] = rng.choice(["north", "south", "west"], n)
    for column, count in {"b": 30, "tied": 5, "normal": 7}.items():
        table.loc[rng.choice(n, count), column] = np.nan
    table.assign(IID=ids).sample(frac=1, random_state=1).to_csv(folder / "table.csv", index=False, na_rep="NA")
    columns = {"traits": ["a", "b", "c"], "exposures": ["tied", "binary"], "covariates": ["normal", "site"]}
    files = {"genotypes": folder / "part*.tsv", "phenotypes": folder / "table.csv"}
    study = Study(folder, **files, **columns, analyses=analyses, block_size=11, qc={"maf": 0, "missing": 1})
    return study.run_in_process(), [matrices[0][:, :11], matrices[0][:, 11:], matrices[1]], table


def sample_set(table, trait, exposure):
    used = table[[trait, exposure, "normal"]].notna().all(axis=1).to_numpy()
    rows = table[used]
    covariates = np.column_stack([rows.normal, rows.site == "south", rows.site == "west"]).astype(float)
    return used, rows[trait].to_numpy(), rows[exposure].to_numpy(), covariates


@settings(max_examples=3)
@given(seed=st.integers(0, 2**32), dosages=st.booleans())
def test_ols_on_traits_that_lack_different_samples(tmp_path_factory, seed, dosages):
    study, blocks, table = ragged_study(tmp_path_factory.mktemp("study"), seed, dosages, ["ols"])
    rows = study.table("blocks")
    assert len(rows) == 3 * 2 * 3 and study.table("variance").empty
    with h5py.File(study.output / "coefficients.h5") as file:
        assert file["variants/id"].asstr()[-1] == "v1_9"
        for row in rows.itertuples():
            used, y, e, covariates = sample_set(table, row.trait, row.exposure)
            design = dense.ols_design(blocks[row.block - 1][used], e, covariates, **OLS)
            beta, _, rank = dense.regress(design, y)
            assert (row.n, row.rank) == (used.sum(), rank - 1)
            assert row.r2 == pytest.approx(dense.ols_r2(design, y, True), abs=1e-9)
            group, mine = file[f"ols/{row.trait}/{row.exposure}"], file["variants/block"][:] == row.block
            assert list(group["fixed_names"].asstr()) == [
                "(intercept)",
                row.exposure,
                "normal",
                "site=south",
                "site=west",
            ]
            if rank == design.shape[1]:
                stored = np.concatenate([group["fixed"][row.block - 1], group["G"][mine], group["GxE"][mine]])
                np.testing.assert_allclose(stored, beta, rtol=1e-8)


@settings(max_examples=3)
@given(seed=st.integers(0, 2**32), dosages=st.booleans())
def test_monsterlm_on_traits_that_lack_different_samples(tmp_path_factory, seed, dosages):
    estimate = reference("monsterlm").estimate
    study, blocks, table = ragged_study(tmp_path_factory.mktemp("study"), seed, dosages, ["monsterlm"])
    rows = study.table("variance")
    assert len(rows) == 3 * 2 * 3
    for row in rows.itertuples():
        used, y, e, covariates = sample_set(table, row.trait, row.exposure)
        expected = estimate([block[used] for block in blocks], y, e, covariates)[row.component]
        np.testing.assert_allclose((row.estimate, row.se), expected, rtol=0, atol=1e-9)
    counts = study.table("samples").query("trait == 'b' and exposure == 'tied'").set_index("step")
    assert counts.removed["trait missing"] == table.b.isna().sum()
    assert counts.remaining.iloc[-1] == 260 - counts.removed.sum() == sample_set(table, "b", "tied")[0].sum()


def test_qc_and_blocks_in_genome_order(tmp_path):
    study = Study.simulated(tmp_path, variants=220, chromosomes=11, block_size=6, qc={"maf": 0.2, "missing": 0.015})
    study.set(genotypes=sorted(study.config["genotypes"], reverse=True), analyses=["ols"], gram_on="gpu")
    rows = study.run_in_process().table("blocks").query("trait == 'trait1'")
    assert rows.block.tolist() == list(range(1, len(rows) + 1)) and rows.chromosome.is_monotonic_increasing
    for number in range(1, 12):
        matrix = read_genotypes(tmp_path / f"chr{number}.bed").to_numpy()
        frequency = np.nanmean(matrix, 0) / 2
        kept = ((np.minimum(frequency, 1 - frequency) >= 0.2) & (np.isnan(matrix).mean(0) <= 0.015)).sum()
        sizes = rows.n_variants[rows.chromosome == number].tolist()
        assert (sum(sizes), len(sizes)) == (kept, -(-kept // 6))
        assert sizes == sorted(sizes, reverse=True) and sizes[0] - sizes[-1] <= 1


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    settings = {"samples": 1500, "variants": 600, "chromosomes": 2, "analyses": ["monsterlm", "ols"]}
    return Study.simulated(tmp_path_factory.mktemp("staged"), **settings).run_in_process()


@pytest.mark.parametrize("changes", [{"gram_on": "gpu", "blocks_per_job": 1}, {"traits_per_job": 1}])
def test_routes_and_batches_do_not_change_the_numbers(staged, tmp_path, changes):
    study = Study(tmp_path, **staged.config | changes | {"output": tmp_path / "results"}).run_in_process()
    assert_same_numbers(study, staged)
    assert (study.output / "work" / "A").exists() == ("gram_on" not in changes)


@pytest.mark.parametrize("gram_on", ["cpu", "gpu"])
@pytest.mark.parametrize(("card_gb", "counts"), [(1, {1}), (0.002, {1, 3}), (0.0001, {4})])
def test_emulated_cards(staged, tmp_path, monkeypatch, gram_on, card_gb, counts):
    for name, value in EMULATED.items():
        monkeypatch.setenv(name, value)
    changes = {"output": tmp_path / "results", "device": "auto", "gpu_memory_gb": card_gb, "gram_on": gram_on}
    study = Study(tmp_path, **staged.config | changes).run_in_process()
    assert_same_numbers(study, staged)
    blocks = study.table("blocks")
    assert set(blocks.gpus) == (counts if gram_on == "cpu" else {max(counts)}) and blocks.gpus_emulated.all()
    assert study.table("notes").note.str.contains("GXEFLOW_EMULATE_GPUS").any()


def test_a_job_without_its_gpu_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("GXEFLOW_EMULATE_GPUS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(DeviceError, match="promised 1 GPU"):
        Study.simulated(tmp_path, device="cuda").run_in_process()


def test_names_stay_text(tmp_path):
    names = ['LDL/HDL "ratio" {x}', "007", "$(touch x); 'y'\\"]
    study = Study.simulated(tmp_path, n_traits=3, traits=names)
    frame = pd.read_csv(study.config["phenotypes"], sep="\t")
    frame.rename(columns=dict(zip(["trait1", "trait2", "trait3"], names, strict=True))).to_csv(
        tmp_path / "t.csv", index=False
    )
    study.set(phenotypes=tmp_path / "t.csv").run_in_process()
    assert study.table("variance").trait.unique().tolist() == names
    with h5py.File(study.output / "coefficients.h5") as file:
        assert {group["exposure"].attrs["trait"] for group in file["monsterlm"].values()} == set(names)


def test_a_block_as_wide_as_the_samples_names_a_size_that_works(tmp_path):
    study = Study.simulated(tmp_path, samples=100, variants=60, block_size=60, analyses=["ols"])
    with pytest.raises(GxeflowError, match=r"124 columns, too many for 100 samples; set `block_size: 23`.*47 at most"):
        study.run_in_process()
    assert not (study.output / "blocks.tsv").exists()
    assert len(study.set(block_size=47).run_in_process().table("blocks")) == 4


def test_qc_that_leaves_nothing(tmp_path):
    with pytest.raises(GxeflowError, match=r"`qc`: no variant passes: .*chr1.bed: 0 of 60"):
        Study.simulated(tmp_path, qc={"maf": 0.5, "missing": 0}).run_in_process()
