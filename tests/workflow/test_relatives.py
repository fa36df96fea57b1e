"""Studies that keep their relatives, find them, or are told of them."""

import re

import numpy as np
import pandas as pd
import pytest
from imputed_files import plink2
from shared_material import shared
from studies import Study, assert_quiet, assert_same_numbers, finished_jobs

import gxeflow
from gxeflow.errors import InputError
from gxeflow.files.records import read_record
from gxeflow.pipeline.leftovers import leftovers
from gxeflow.pipeline.output_folder import Headlines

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
        return {model.design.analysis: key for key, model in plan.models.items()} | {"scan": plan.scans}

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


def test_they_cannot_be_kept_unknown(tmp_path):
    with pytest.raises(InputError, match=r"key `samples.relatives`: .* remove `samples.kinship: none`"):
        _ = Study.simulated(tmp_path, samples=50).set(samples={"relatives": "keep", "kinship": "none"}).plan


def the_mice(folder, **config):
    files = {"genotypes": shared("data/mice") / "chr*.bed", "phenotypes": shared("data/mice/traits.tsv")}
    return Study(folder, **files, traits=["CD8"], exposures=["male"], **{"analyses": ["scan"]} | config)


def test_auto_lists_the_pairs_of_plink_and_drops_as_its_table_does(tmp_path, monkeypatch):
    monkeypatch.setattr("gxeflow.analyses.kinship.find.TAIL_ALLOWANCE", 0)  # one chromosome resolves no pairs
    monkeypatch.setattr("gxeflow.analyses.kinship.planes.TOO_HETEROZYGOUS", 100)
    mice = shared("data/mice/chr19")
    (tmp_path / "some.txt").write_text("".join(mice.with_suffix(".fam").read_text().splitlines(True)[::4]))
    plink2(tmp_path, f"--bfile {mice} --keep some.txt --make-king-table --king-table-filter 0.0442 --out king")
    some = {"keep": str(tmp_path / "some.txt"), "kinship_cutoff": 0.25}
    study = (
        the_mice(tmp_path, samples=some | {"kinship": "auto"}).set(genotypes=mice.with_suffix(".bed")).run_in_process()
    )
    ours, theirs = study.table("kinship"), pd.read_csv(tmp_path / "king.kin0", sep="\t").dropna()
    both = ours.merge(theirs, left_on=["IID1", "IID2"], right_on=["IID2", "IID1"])
    assert len(ours) == len(theirs) == len(both) > 10_000
    for column in ("NSNP", "HETHET", "IBS0", "KINSHIP"):
        np.testing.assert_allclose(both[f"{column}_x"], both[f"{column}_y"], rtol=6e-6)
    samples, tests = study.table("samples"), (study.output / "scan/CD8.male.tsv.gz").read_bytes()
    study.set(samples=some | {"kinship": str(study.output / "kinship.tsv")}).run_in_process()
    pd.testing.assert_frame_equal(study.table("samples"), samples)
    assert "related" in set(samples.step) and (study.output / "scan/CD8.male.tsv.gz").read_bytes() == tests


@pytest.mark.product
def test_auto_through_snakemake_passes_over_chromosome_x_and_is_not_repeated(tmp_path):
    study = Study.simulated(tmp_path, samples=200, variants=6000, chromosomes=2, n_traits=1, covariates=[])
    for chromosome, copied in ((1, 5), (2, 20)):  # a byte holds four samples
        calls = np.memmap(tmp_path / f"chr{chromosome}.bed", mode="r+", offset=3).reshape(-1, 50)
        calls[:, :copied] = calls[:, -copied:]
    (tmp_path / "chr2.bim").write_text(re.sub(r"(?m)^2\b", "X", (tmp_path / "chr2.bim").read_text()))
    (tmp_path / "gone.txt").write_text(IDS[0])
    samples = {"kinship": "auto", "kinship_cutoff": 0.3, "drop": str(tmp_path / "gone.txt")}
    study.set(analyses=["scan"], samples=samples, ancestry={"components": 1}, block_size=None)
    assert_quiet(study.command("run"))
    twins = study.table("kinship").query("KINSHIP > 0.2")
    assert twins[["IID1", "IID2"]].to_numpy().T.tolist() == [IDS[1:20].tolist(), IDS[181:200].tolist()]
    assert study.table("samples").set_index("step").removed["related"] == 19 and len(study.table("ancestry")) == 180
    assert not leftovers(study.plan, matrices=False)
    pairs = next(study.output.glob("work/kinship/*")).stat().st_mtime_ns
    assert "kinship" not in finished_jobs(study.set(samples=samples | {"relatives": "keep"}).command("run"))
    assert study.table("samples").remaining.min() == 199
    assert next(study.output.glob("work/kinship/*")).stat().st_mtime_ns == pairs


def test_the_mice_are_told_first_that_their_relatives_cannot_be_resolved(tmp_path):
    study = the_mice(tmp_path).run_in_process(before=None)
    found, doubt, *_ = read_record(study.plan.paths.headlines, Headlines).lines
    assert found.startswith("Ancestry was found") and not (study.output / "kinship.tsv").exists()
    assert doubt.startswith("Many of the samples are relatives, and the variants are too few")


@pytest.mark.product
def test_a_scan_that_is_inflated_beyond_its_g_is_in_the_headlines(tmp_path):
    rng, population = np.random.default_rng(0), np.arange(800) % 2
    counts = rng.binomial(2, 0.4 + 0.06 * rng.standard_normal((2, 1500))[population])
    counts[:, 1::2] = counts[:, ::2]
    np.savetxt(tmp_path / "g.txt", counts, "%d")
    noise, e = rng.standard_normal((2, 800))
    polygenic = (counts - counts.mean(0)) @ rng.standard_normal(1500) / 30 + noise
    table = pd.DataFrame({"polygenic": polygenic, "stratified": 4 * population + noise, "e": e})
    table.to_csv(tmp_path / "t.tsv", sep="\t", index=False)
    columns = {"traits": ["polygenic", "stratified"], "exposures": ["e"], "analyses": ["robust", "scan"]}
    study = Study(tmp_path, genotypes=tmp_path / "g.txt", phenotypes=tmp_path / "t.tsv", **columns)
    study.set(robust={"calibrate": False, "null_traits": 0}).run_in_process(before=None)
    assert (study.table("inflation").query("test == 'marginal' and maf == 'all'")["lambda"] > 1.3).all()
    doubt, inflated, *_ = read_record(study.plan.paths.headlines, Headlines).lines
    assert doubt.startswith("The genotypes show more ancestry")
    assert inflated.startswith("For stratified × e, the marginal tests are inflated far beyond")
