"""Inputs as people have them, through whole studies. Their forms are tested file by file in tests/readers."""

import csv
import gzip
import html
import shutil

import numpy as np
import pandas as pd
import pytest
from shared_material import shared
from studies import Study, assert_same_numbers

from gxeflow import read_genotypes
from gxeflow.analyses.scan.metadata import read_metadata
from gxeflow.cli.arguments import run_command
from gxeflow.errors import GxeflowError, InputError
from gxeflow.wording import file_name_part

SMALL = {"samples": 300, "variants": 12, "n_traits": 1, "analyses": ["monsterlm", "scan"]}


def scan(study, name="trait1.exposure"):
    path = study.output / "scan" / f"{name}.tsv.gz"
    return pd.read_csv(path, sep="\t", na_values=["#NA"], keep_default_na=False, index_col="id")


def assert_same_results(one, other):
    assert_same_numbers(one, other)
    pd.testing.assert_frame_equal(scan(one), scan(other), rtol=2e-6)  # seven digits are printed


def write_vcf(path, matrix, *, rows=slice(None), columns=slice(None), chromosome="1", swapped=False, haploid=None):
    calls, variants = matrix.to_numpy(), matrix.variants
    alleles = (variants.counted_allele, variants.other_allele)[:: 1 if swapped else -1]
    codes = np.nan_to_num(2 - calls if swapped else calls, nan=3).astype(int)
    texts = np.array(["0/0", "0/1", "1/1", "./."])[codes]
    if haploid is not None:
        texts[haploid] = np.array(["0", "1", "1", "."])[codes[haploid]]
    lines = [["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *matrix.sample_ids[rows]]]
    for j in range(matrix.shape[1])[columns]:
        site = [chromosome, str(variants.position[j]), variants.ids[j], alleles[0][j], alleles[1][j]]
        lines.append([*site, ".", ".", ".", "GT", *texts[rows, j]])
    path.write_text("##fileformat=VCFv4.2\n" + "".join("\t".join(line) + "\n" for line in lines))
    return path


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return Study.simulated(tmp_path_factory.mktemp("clean"), **SMALL).run_in_process()


@pytest.fixture
def study(tmp_path):
    return Study.simulated(tmp_path, **SMALL)


@pytest.fixture
def matrix(clean):
    return read_genotypes(clean.folder / "chr1.bed")


def test_the_bgen_example_matches_gem(tmp_path):
    data = shared("data/gem_example")
    study = Study(
        tmp_path,
        genotypes=data / "example.bgen",
        phenotypes=data / "example.pheno",
        traits=["pheno2"],
        exposures=["cov1"],
        covariates=["cov3"],
        analyses=["scan"],
        scan={"exposure_by_covariates": False, "refit": False},
    )
    ours = scan(study.run_in_process(), "pheno2.cov1")
    gem = pd.read_csv(data / "my_example.out", sep="\t", index_col="RSID")
    assert ours.index.tolist() == gem.index.tolist()
    for name, theirs in {"n": "N_Samples", "effect_allele": "Effect_Allele", "base_pair_location": "POS"}.items():
        assert ours[name].tolist() == gem[theirs].tolist()
    for name, theirs in {
        "effect_allele_frequency": "AF",
        "beta": "Beta_G-cov1",
        "standard_error": "robust_SE_Beta_G-cov1",
        "p_value": "robust_P_Value_Interaction",
        "p_joint": "robust_P_Value_Joint",
        "beta_marginal": "Beta_Marginal",
        "se_marginal": "robust_SE_Beta_Marginal",
        "p_marginal": "robust_P_Value_Marginal",
    }.items():
        np.testing.assert_allclose(ours[name], gem[theirs], rtol=6e-6, err_msg=name)  # GEM prints six digits


def test_every_broken_file_stops_a_study_with_its_name_and_cause(tmp_path):
    folder = shared("data/formats")
    with (folder / "manifest.tsv").open() as file:
        entries = [entry for entry in csv.DictReader(file, delimiter="\t") if entry["kind"] == "bad"]
    assert len(entries) == 29
    sound = {"genotypes": folder / "genotypes/plink2_bed.bed", "phenotypes": folder / "tables/plain.tsv"}
    for entry in entries:
        files = sound | {"genotypes" if entry["role"] == "genotypes" else "phenotypes": folder / entry["path"]}
        study = Study(tmp_path, **files, traits=["trait_a"], exposures=["exposure"], analyses=["scan"])
        with pytest.raises(GxeflowError) as caught:
            study.run_in_process()
        before, named, cause = str(caught.value).partition(f"{folder / entry['path']}: ")
        assert named and not before, caught.value
        for choices in entry["error_words"].lower().split(";"):
            assert any(word in cause.lower() for word in choices.split("/")), caught.value
        assert [path.name for path in study.output.glob("*")] in ([], ["work"])
        assert not list(study.output.glob("work/stores/*"))


def test_no_id_in_common_stops_before_any_job(study, capsys):
    study.edit_table(lambda frame: frame.assign(IID="x" + frame.IID))
    assert run_command(["check", str(study.path)]) == 1
    message = capsys.readouterr().err
    assert all(f"'{side}S000000{number}'" in message for side in ("", "x") for number in (1, 2, 3))


def test_shuffled_rows_and_strangers_change_nothing(study, clean):
    def disturb(frame):
        strangers = frame[:20].assign(IID=frame.IID[:20].str.replace("S0", "S"), trait1="<0.5")
        return pd.concat([frame, strangers]).sample(frac=1, random_state=1)

    study.edit_table(disturb)
    assert_same_results(study.run_in_process(), clean)


def test_genotype_files_are_joined_by_id_and_the_loss_is_reported(study, matrix, tmp_path):
    rng = np.random.default_rng(0)
    first = write_vcf(tmp_path / "a.vcf", matrix, rows=np.arange(290), columns=slice(6))
    second = write_vcf(tmp_path / "b.vcf", matrix, rows=rng.permutation(np.arange(10, 300)), columns=slice(6, None))
    study.set(genotypes=[first, second]).run_in_process()
    assert study.table("samples").set_index("step").removed["not in every genotype file"] == 20
    common = Study.simulated(tmp_path / "common", **SMALL)
    common.set(genotypes=write_vcf(tmp_path / "c.vcf", matrix, rows=np.arange(10, 290)))
    assert_same_results(study, common.run_in_process())


def test_every_missing_code_is_dropped_and_counted(study, tmp_path):
    codes = [".", "", "NA", "nan", "-9"]
    study.edit_table(lambda frame: frame.assign(trait1=[*codes, *frame.trait1[5:]]))
    assert study.run_in_process().table("samples").set_index("step").removed["trait missing"] == 5
    without = Study.simulated(tmp_path / "without", **SMALL)
    without.edit_table(lambda frame: frame[5:])
    assert_same_results(study, without.run_in_process())


def test_cases_coded_1_and_2_are_binary(study, tmp_path):
    other = Study.simulated(tmp_path / "other", **SMALL)
    for each, base in ((study, 1), (other, 0)):
        each.edit_table(lambda frame, base=base: frame.assign(trait1=base + (frame.trait1.astype(float) > 0)))
        each.set(analyses=["scan"]).run_in_process()
    pd.testing.assert_frame_equal(scan(study), scan(other))
    assert "trait 'trait1' is binary: 2 against 1" in study.table("notes").note.tolist()


def test_the_scale_of_covariates_changes_nothing(tmp_path):
    def add(frame, scaled):
        year = 2010 - frame.age.astype(float)
        added = pd.DataFrame({"year": year, "square": year**2, "pc": np.random.default_rng(0).normal(0, 1e-3, 300)})
        return frame.join((added - added.mean()) / added.std() if scaled else added)

    settings = SMALL | {"covariates": ["year", "square", "pc"]}
    studies = [Study.simulated(tmp_path / str(scaled), **settings) for scaled in (False, True)]
    for scaled, each in enumerate(studies):
        each.edit_table(lambda frame, scaled=scaled: add(frame, scaled))
        assert not each.run_in_process().table("notes").note.str.contains("dropped").any()
    assert_same_results(*studies)


def test_haploid_males_on_x_are_coded_0_and_2(study, matrix, tmp_path):
    is_male = np.arange(300) % 2 == 0
    first = write_vcf(tmp_path / "a.vcf", matrix, columns=slice(6), chromosome="chrX", haploid=is_male)
    second = write_vcf(tmp_path / "b.vcf", matrix, columns=slice(6, None), chromosome="23", haploid=is_male)
    study.set(genotypes=[first, second], autosomes=22).run_in_process()
    calls = matrix.to_numpy()
    calls[is_male] = 2 * np.sign(calls[is_male])
    np.testing.assert_allclose(scan(study).effect_allele_frequency, np.nanmean(calls, axis=0) / 2, rtol=1e-6)
    assert study.table("blocks")[["chromosome", "n_variants"]].values.tolist() == [["X", 12]] * 2


def test_swapped_alleles_flip_effects_but_not_p_values(study, matrix, clean, tmp_path):
    study.set(genotypes=write_vcf(tmp_path / "g.vcf", matrix, swapped=True), analyses=["scan"]).run_in_process()
    ours, expected = scan(study), scan(clean)
    assert ours.effect_allele.equals(expected.other_allele) and ours.other_allele.equals(expected.effect_allele)
    effects, p_values = ["beta", "beta_g", "beta_marginal"], ["p_value", "p_joint", "p_marginal"]
    np.testing.assert_allclose(ours[effects], -expected[effects], rtol=2e-6)
    np.testing.assert_allclose(ours[p_values], expected[p_values], rtol=2e-6)


@pytest.mark.product
def test_any_name_stays_text_through_snakemake(study, clean):
    traits = ['../LDL/HDL {ratio} 100%\t"c"', "'$(touch hacked); `x` \\'", "NA", "é" * 200]
    exposure = "{wildcards.x} * 'é'"
    study.edit_table(
        lambda frame: frame.assign(**dict.fromkeys(traits, frame.trait1)).rename(columns={"exposure": exposure})
    )
    done = study.set(traits=traits, exposures=[exposure]).command("run")
    assert done.returncode == 0, done.stdout
    for name in ("variance", "blocks", "samples"):
        table = pd.read_csv(study.output / f"{name}.tsv", sep="\t", dtype=str, keep_default_na=False)
        assert table.trait.unique().tolist() == traits and set(table.exposure) == {exposure}
    expected = gzip.decompress((clean.output / "scan" / "trait1.exposure.tsv.gz").read_bytes())
    for trait in traits:
        path = study.output / "scan" / f"{file_name_part(trait)}.{file_name_part(exposure)}.tsv.gz"
        assert gzip.decompress(path.read_bytes()) == expected
        meta = read_metadata(path.with_name(f"{path.name}-meta.yaml"))
        assert (meta["trait_description"], meta["interaction"]["exposure"]) == ([trait], exposure)
    assert not list(study.folder.rglob("hacked"))
    page = html.unescape((study.output / "report.html").read_text())
    assert all(name in page for name in (*traits, exposure))
    assert not [path for path in study.output.rglob("*") if path.is_file() and run_command(["inspect", str(path)])]


def warnings_of(study):
    return "\n".join(study.run_in_process().table("notes").query("level == 'warning'").note)


def test_variants_in_two_files_are_refused(tmp_path):
    study = Study.simulated(tmp_path, qc={"maf": 0}, **SMALL)
    for suffix in (".bed", ".fam"):
        shutil.copy(tmp_path / f"chr1{suffix}", tmp_path / f"copy{suffix}")
    sites = pd.read_csv(tmp_path / "chr1.bim", sep="\t", header=None)
    sites.loc[:1, [4, 5]], sites.loc[2, 4] = ["G", "A"], "T"  # two with their alleles swapped, and another variant
    sites.to_csv(tmp_path / "copy.bim", sep="\t", header=False, index=False)
    assert "share" not in warnings_of(study)
    with pytest.raises(InputError, match=r"(chr1|copy).bed and .*(chr1|copy).bed share 11 variants"):
        study.set(genotypes=tmp_path / "*.bed").run_in_process()


def test_a_readers_warning_reaches_the_results(tmp_path):
    calls = np.random.default_rng(0).integers(0, 3, (300, 6)).astype(float)
    calls[7, 3] = -9
    np.savetxt(tmp_path / "calls.txt", calls, fmt="%g")
    assert "-9 is read as missing" in warnings_of(Study.simulated(tmp_path, genotypes=tmp_path / "calls.txt", **SMALL))


@pytest.mark.parametrize(
    ("column", "values", "words", "settled"),
    [
        (
            "trait1",
            [1, 2, 0],
            "has only 0, 1 and 2.*`trait_types`",
            {"trait_types": {"trait1": {"type": "quantitative"}}},
        ),
        ("exposure", [0, 1, 1, 0, -3], "-3 looks like a code.*`tables.missing`", {"tables": {"missing": [-3]}}),
        ("age", [*range(40, 70), 7777], "7777 looks like a code.*`tables.numeric`", {"tables": {"numeric": ["age"]}}),
        ("age", range(11001, 11008), "`tables.categorical`.*`tables.numeric`", {"tables": {"categorical": ["age"]}}),
    ],
)
def test_other_programs_codes_are_refused_until_a_key_settles_them(study, column, values, words, settled):
    study.edit_table(lambda frame: frame.assign(**{column: np.resize(values, len(frame))}))
    with pytest.raises(GxeflowError, match=f"traits.tsv: column '{column}'.*{words}"):
        study.run_in_process()
    plan = study.set(**settled).plan
    assert plan.scans and not plan.notes
