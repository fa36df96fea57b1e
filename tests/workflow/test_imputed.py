"""Scans of imputed files where they lie, with QC in the same pass."""

import shutil

import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES
from imputed_files import imputed, plink2, write_bgen, write_indexed, write_sample, write_table
from numpy.testing import assert_allclose
from studies import ENDING, Study, assert_quiet, finished_jobs

import gxeflow
from gxeflow.analyses.scan import scanner
from gxeflow.errors import InputError
from gxeflow.genotypes.formats import bgen, in_place
from gxeflow.linalg.hardware import cpu_has_avx2
from gxeflow.pipeline.leftovers import leftovers

N, M = 500, 40
IDS = [str(number) for number in range(1000, 1000 + N)]
PLINK_MODEL = {"errors": "model", "exposure_by_covariates": False}


@pytest.fixture
def chances():
    return imputed(np.random.default_rng(0), N, M)


@pytest.fixture
def table(tmp_path, chances):
    return write_table(tmp_path / "traits.tsv", np.random.default_rng(1), IDS, chances[3] @ [0, 1, 2])


@pytest.fixture
def study(tmp_path, chances, table, monkeypatch):
    monkeypatch.setattr(in_place, "SITES_IN_A_PAGE", 7)
    write_sample(tmp_path / "g.sample", IDS)
    files = {"genotypes": write_bgen(tmp_path / "g.bgen", chances), "phenotypes": tmp_path / "traits.tsv"}
    return Study(tmp_path, **files, traits=["y"], exposures=["e"], covariates=["age"], analyses=["scan"], block_size=16)


@pytest.mark.parametrize("bits", [8, 12])
def test_only_dosages_of_one_byte_get_wide_slices(tmp_path, chances, bits, monkeypatch):
    seen, is_in_bytes = [], scanner.is_in_bytes
    monkeypatch.setattr(scanner, "is_in_bytes", lambda blocks: seen.append(is_in_bytes(blocks)) or seen[-1])
    genotypes = gxeflow.read_genotypes(write_bgen(tmp_path / "g.bgen", chances, bits=bits))
    gxeflow.scan(genotypes, *np.random.default_rng(0).standard_normal((2, N)), device="cpu", info=0.3)
    assert seen == [bits == 8] * cpu_has_avx2()


def results(study, name="y.e"):
    return pd.read_csv(study.output / "scan" / f"{name}.tsv.gz", sep="\t", na_values=["#NA"], dtype={"chromosome": str})


def notes(study):
    return "\n".join(study.table("notes").note)


def assert_as_of_arrays(found, dosages, table, trait="y", **options):
    expected = gxeflow.scan(dosages.T, table[trait], table.e, table.age, device="cpu", **options).variants
    expected = expected[expected.note.isna()]
    for column in ("beta", "standard_error", "p_value", "p_marginal", "n", "n_cases"):
        assert_allclose(found[column], expected[column], rtol=1e-6, err_msg=column)


@pytest.mark.parametrize("kind", ["g.bgen", "deep.bgen", "g.pgen", "g.bcf", "g.vcf.gz"])
def test_tests_info_and_filters_equal_those_of_plink(study, kind):
    folder = study.folder
    plink2(folder, "--bgen g.bgen ref-first --sample g.sample --make-pgen --out g")
    plink2(folder, "--pfile g --export bgen-1.2 ref-first bits=16 --out deep")
    plink2(folder, "--pfile g --export vcf vcf-dosage=DS-force id-paste=iid --out plain")
    if kind.endswith(("bcf", "gz")):
        write_indexed(folder / "plain.vcf", folder / kind)
    tests = "--pheno traits.tsv --pheno-name y --covar traits.tsv --covar-name e age --glm interaction omit-ref"
    limits = "--maf 0.01 --mach-r2-filter 0.3 --hwe 0.1"
    plink2(folder, f"--pfile g {limits} {tests} --parameters 1-4 --freq cols=+machr2 --out theirs")
    study.set(genotypes=folder / kind, qc={"info": 0.3, "hwe": 0.1}, scan=PLINK_MODEL).run_in_process()
    theirs, ours = pd.read_csv(folder / "theirs.y.glm.linear", sep="\t").query("TEST == 'ADDxe'"), results(study)
    assert ours.id.tolist() == theirs.ID.tolist() and 20 < len(ours) < 31
    # PLINK rounds a dosage to 1 / 16,384, and prints four decimals of it in a VCF.
    assert_allclose(ours.beta / ours.standard_error, theirs.T_STAT, atol=3e-4)
    quality = pd.read_csv(folder / "theirs.afreq", sep="\t").set_index("ID").loc[ours.id]
    assert_allclose(ours["info"], quality.MACH_R2.clip(upper=1), atol=2e-6 if kind == "g.pgen" else 2e-4)
    assert f"{kind}: {len(ours)} of 40 variants pass QC" in notes(study) and "badly" not in notes(study)
    assert study.plan.sources.popitem()[1].in_place


@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_a_bgen_gives_the_numbers_of_its_dosages_and_warns_of_poor_ones(study, chances, table, device):
    chances[5, :9] = np.nan
    write_bgen(study.folder / "g.bgen", chances)
    study.edit_table(lambda frame: frame.iloc[20:])
    study.set(traits=["y", "ill"], analyses=["scan", "robust"], device=device).run_in_process()
    dosages, table = (
        chances @ [0, 1, 2],
        table.assign(**{name: table[name].mask(table.index >= N - 20) for name in ("y", "ill")}),
    )
    for trait in ("y", "ill"):
        assert_as_of_arrays(results(study, f"{trait}.e"), dosages, table, trait)
    assert "tests 8 badly imputed variants" in notes(study)
    expected = gxeflow.robust(dosages.T, table[["y", "ill"]], table.e, table.age, block_size=16, device="cpu").variance
    assert_allclose(study.table("variance").estimate, expected.estimate, rtol=0, atol=1e-9)


@pytest.mark.product
def test_uk_biobanks_files_as_they_come(tmp_path, chances):
    """No IDs in the files, one .sample for the autosomes, an X with fewer people, withdrawals, and array data."""
    rng, ids = np.random.default_rng(2), ["-1", *IDS[1:-1], "-2"]
    table, on_x = write_table(tmp_path / "t.tsv", rng, IDS, chances[3] @ [0, 1, 2]), np.arange(N) % 7 != 3
    write_bgen(tmp_path / "imp_chr1.bgen", chances[:20], names=["rs1"] * 20, index=True)
    write_bgen(tmp_path / "imp_chr2.bgen", chances[20:30], "02", first=20)
    write_bgen(tmp_path / "imp_chrX.bgen", chances[30:, on_x], "X", first=30)
    write_sample(tmp_path / "ukb1_s500.sample", ids)
    write_sample(tmp_path / "ukb1_X.sample", np.array(ids)[on_x])
    array = pd.DataFrame(rng.binomial(2, 0.3, (N + 1, 30)), pd.Index(["9", *IDS[::-1]], name="IID"))
    array.add_prefix("a").to_csv(tmp_path / "array.csv")
    columns = {"traits": ["y"], "exposures": ["e"], "covariates": ["age"], "analyses": ["robust", "scan"]}
    files = {"genotypes": tmp_path / "array.csv", "phenotypes": tmp_path / "t.tsv"}
    study = Study(tmp_path, **files, **columns, scan={"genotypes": str(tmp_path / "imp_chr*.bgen")})
    with pytest.raises(InputError, match=r"imp_chr1.bgen: has no sample IDs.*ukb1_X.sample.*`sample_file`"):
        _ = study.plan
    with pytest.raises(
        InputError, match=r"imp_chrX.bgen: has 429 samples, but ukb1_s500.sample lists 500; add its own"
    ):
        _ = study.set(sample_file=tmp_path / "ukb1_s500.sample").plan
    done = study.set(sample_file=tmp_path / "ukb1_*.sample").command("run")
    assert_quiet(done)

    found, dosages, kept = results(study), chances @ [0, 1, 2], np.arange(N) % (N - 1) != 0
    assert found.groupby("chromosome").n.max().to_dict() == {"1": 498, "2": 498, "23": 427}
    assert_as_of_arrays(found[:-10], dosages[:30, kept], table[kept])
    assert_as_of_arrays(found[-10:], dosages[30:, kept & on_x], table[kept & on_x])
    assert set(study.table("variance").n_variants) == {30} and set(study.table("variance").n_samples) == {498}
    assert leftovers(study.plan, matrices=False) == []

    study.set(scan={"genotypes": str(tmp_path / "imp_chr[12].bgen")})
    repeated = dict.fromkeys(("cut_blocks", "scan", "scan_labels", "scan_table"), 1)
    assert finished_jobs(study.command("run")) == repeated | ENDING


def test_withdrawn_samples_are_left_out_of_qc(study, chances, table):
    chances[0, :30] = [0, 0, 1]
    write_bgen(study.folder / "g.bgen", chances)
    write_sample(study.folder / "g.sample", [*(str(-number) for number in range(1, 31)), *IDS[30:]])
    assert "39 of 40 variants pass" in notes(study.run_in_process())
    assert study.table("samples").set_index("step").removed["withdrawn"] == 30
    found = gxeflow.scan(gxeflow.read_genotypes(study.folder / "g.bgen"), table.y.to_numpy(), table.e.to_numpy())
    assert set(found.variants.n) == {N - 30}


def test_a_chromosome_with_too_few_of_a_traits_samples_is_withheld(study, chances):
    write_bgen(study.folder / "y.bgen", chances[1:4, :8], "Y", ids=IDS[:8], first=100)
    study.set(genotypes=study.folder / "*.bgen").run_in_process()
    withheld = results(study, "y.e.withheld")
    assert len(results(study)) == 39 and withheld.n.tolist() == [8] * 3 and "cannot be fitted" in withheld.note[0]


@pytest.mark.parametrize("analyses", [["scan"], ["scan", "ols"]], ids="+".join)
@pytest.mark.parametrize("kind", ["indexed", "walked", "bed"])
def test_regions_and_lists_select_variants(study, chances, kind, analyses, monkeypatch):
    folder = study.folder
    write_bgen(folder / "g.bgen", chances, index=kind == "indexed")
    if kind == "bed":
        plink2(folder, "--bgen g.bgen ref-first --sample g.sample --hard-call-threshold 0.49 --make-bed --out g")
        study.set(genotypes=folder / "g.bed")
    (folder / "genes.bed").write_text("track name=genes\nchr1\t29999\t32000\tA1\nchr1\t36000\t37000\n")
    (folder / "keep.csv").write_text('"","ID"\n' + "".join(f'"{j}","rs{j}"\n' for j in range(M) if j != 7))
    (folder / "drop.txt").write_text("rs6\n")
    qc = {"regions": ["chr1:6,000-9,000", str(folder / "genes.bed"), "2"], "missing": 1}
    study.set(analyses=analyses, qc=qc | {"keep": str(folder / "keep.csv"), "drop": str(folder / "drop.txt")})
    if kind == "indexed":
        assert study.plan
        monkeypatch.setattr(bgen.Reader, "_walk", None)
    assert results(study.run_in_process()).id.tolist() == ["rs5", "rs8", "rs29", "rs30", "rs31", "rs36"]
    assert "holds no variant on chromosome 2" in notes(study)
    assert sum(part.block.n_variants for part in study.schedule.blocks.parts) == 6 * (
        "ols" in analyses or kind == "bed"
    )


def test_nothing_selected_or_passing_is_an_error(study):
    with pytest.raises(InputError, match=r"no variant is selected; `qc.regions` holds no variant on chromosome 9"):
        study.set(qc={"regions": 9}).run_in_process()
    with pytest.raises(InputError, match=r"no variant passes: .*g.bgen: 0 of 40"):
        study.set(qc={"maf": 0.5}).run_in_process()


def test_a_variant_in_two_files_is_refused(study, chances):
    write_bgen(study.folder / "h.bgen", chances[:3], ids=IDS)
    with pytest.raises(InputError, match=r"g.bgen and .*h.bgen share 3 variants or more, such as rs0.*`genotypes`"):
        study.set(genotypes=study.folder / "*.bgen").run_in_process()


def test_damage_names_its_variant_and_loses_no_finished_block(study, monkeypatch):
    monkeypatch.setattr("gxeflow.jobs.scanning.USUAL_BLOCK_SIZE", 16)
    path = study.folder / "g.bgen"
    data = bytearray(path.read_bytes())
    data[data.index(b"rs35") + 100] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"g.bgen: variant rs35 at 1:36000: its data are damaged"):
        study.run_in_process()
    assert len(study.pieces("tests")) == 2
    (study.folder / "damaged.txt").write_text("rs35")
    assert len(results(study.set(qc={"drop": str(study.folder / "damaged.txt")}).run_in_process())) == 38
    assert len(study.pieces("tests")) == 3
    (study.folder / "damaged.txt").write_text("'rs35'\n\ufeffrs1\u200b\n")  # only the first block has changed
    assert len(results(study.run_in_process())) == 37
    assert len(study.pieces("tests")) == 4


def test_python_streams_files_and_selects_from_them(study, chances, table, monkeypatch):
    folder, dosages, indexed = study.folder, chances @ [0, 1, 2], table.set_index("IID")
    (folder / "g.bgen").unlink()
    write_bgen(folder / "chr2.bgen", chances[:25], "2", index=True)
    write_bgen(folder / "chr10.bgen", chances[25:, ::-1], "10", ids=IDS[::-1], first=25)
    with pytest.raises(InputError, match="name that as `sample_file`"):
        gxeflow.scan(gxeflow.read_genotypes(folder / "chr2.bgen"), indexed.y, indexed.e)
    shutil.move(folder / "g.sample", folder / "elsewhere")
    with pytest.warns(UserWarning, match=r"chr2.bgen: has no sample IDs, so \w+ is matched to it by position"):
        gxeflow.scan(gxeflow.read_genotypes(folder / "chr2.bgen")[:, :3], indexed.y, indexed.e)
    shutil.move(folder / "elsewhere", folder / "chr2.sample")
    matrix = gxeflow.read_genotypes(folder / "chr*.bgen")
    assert matrix.shape == (N, M) and matrix.sample_ids.tolist() == IDS
    assert_allclose(matrix[::-2, 20:30].to_numpy(), dosages[20:30, ::-2].T, rtol=1e-15)
    assert matrix.select(ids=["rs30", "rs2"]).variant_ids.tolist() == ["rs2", "rs30"]
    with pytest.warns(UserWarning, match="ids: no variant has 1 of them, such as 'ids.txt'"):
        matrix.select(ids=["rs2", "ids.txt"])
    in_region = gxeflow.read_genotypes(
        [folder / "chr2.bgen", folder / "chr10.bgen"], regions=["2:2000-3000", "10:1000"]
    )
    assert_allclose(in_region.to_numpy(), dosages[[1, 2, 25]].T, rtol=1e-15)

    monkeypatch.setattr(type(matrix), "to_numpy", None)
    found = gxeflow.scan(matrix[50:, :35], indexed.y, indexed.e, indexed.age, info=0.3, device="cpu").variants
    assert_as_of_arrays(found, dosages[:35, 50:], table[50:], info=0.3)
    assert len(found) == 27 and found["info"].between(0.3, 1).all()
    streamed = gxeflow.robust(matrix, indexed.y, indexed.e, device="cpu").variance
    held = gxeflow.robust(dosages.T, table.y, table.e, chromosomes=matrix.variants.chromosome, device="cpu").variance
    assert_allclose(streamed.estimate, held.estimate, rtol=0, atol=1e-9)
