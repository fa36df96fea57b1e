"""Genomes unlike ours: more autosomes, or thousands of contigs."""

import pandas as pd
import pytest
from imputed_files import plink2
from studies import Study

import gxeflow
from gxeflow.analyses.scan.metadata import read_metadata


def on_chromosomes(folder, names, **config):
    config = {"analyses": ["scan"], "n_traits": 1, "scan": {"min_cell_count": 0}} | config
    study = Study.simulated(folder, variants=len(names), **config)
    (folder / "chr1.bim").write_text("".join(f"{name} v{at} 0 {at + 1} A G\n" for at, name in enumerate(names)))
    return study


def scanned(study):
    path = study.run_in_process().output / "scan/trait1.exposure.tsv.gz"
    return pd.read_csv(path, sep="\t", dtype=str).chromosome.tolist(), read_metadata(
        path.with_name(f"{path.name}-meta.yaml")
    )


@pytest.mark.parametrize(
    ("written", "autosomes", "read", "published"),
    [
        ("22 23 24 26", None, "22 X Y MT", "22 23 24 25"),
        ("23 25 26 29 X", None, "23 25 26 29 X", "23 25 26 29 X"),
        ("23 25 26 27", 26, "23 25 26 X", "23 25 26 X"),
        ("19 20", 19, "19 X", "19 23"),
    ],
)
def test_chromosomes_keep_their_numbers(tmp_path, written, autosomes, read, published):
    study = on_chromosomes(tmp_path, written.split(), autosomes=autosomes)
    chromosomes, about = scanned(study)
    assert chromosomes == published.split()
    assert about["file_type"] == ("non-GWAS-SSF" if "X" in published else "GWAS-SSF v1.0")
    assert (
        gxeflow.read_genotypes(tmp_path / "chr1.bed", autosomes=autosomes).variants.chromosome.tolist() == read.split()
    )
    assert study.table("notes").note.str.contains("taken as in humans").any() == ("Y" in read)


@pytest.mark.parametrize(("declared", "last"), [(True, "26"), (False, "29")])
def test_a_pgen_says_or_shows_its_species(tmp_path, declared, last):
    study = on_chromosomes(tmp_path, ["1", "25", last], genes=tmp_path / "genes.bed", scan={"lead_p": 1})
    (tmp_path / "genes.bed").write_text("25\t0\t9\tOWN\nX\t0\t9\tOTHER\n")
    plink2(tmp_path, "--bfile chr1 --chr-set 29 --make-pgen --out g")
    lines = (tmp_path / "g.pvar").read_text().splitlines(keepends=True)
    (tmp_path / "g.pvar").write_text("".join(line for line in lines if declared or "chrSet" not in line))
    assert scanned(study.set(genotypes=tmp_path / "g.pgen", qc={"regions": ["25"]}))[0] == ["25"]
    assert set(study.table("lead_variants").gene) == {"OWN"}


def test_one_file_settles_it_for_the_others_and_for_pooling(tmp_path):
    outputs = []
    for number, samples in enumerate((400, 420)):
        (folder := tmp_path / str(number)).mkdir()
        study = Study.simulated(folder, samples=samples, variants=2, chromosomes=2, n_traits=1, analyses=["scan"])
        for file, name in (("chr1.bim", 25), ("chr2.bim", 28)):
            (folder / file).write_text(f"{name} v{name} 0 5 A G\n")
        assert scanned(study)[0] == ["25", "28"]
        outputs.append(study.output)
    (exported,) = gxeflow.export(outputs[1], tmp_path / "gem")
    gxeflow.meta([outputs[0], exported], tmp_path / "pooled")
    pooled = pd.read_csv(tmp_path / "pooled/scan/trait1.exposure.tsv.gz", sep="\t")
    assert (pooled.chromosome.tolist(), pooled.n_cohorts.tolist()) == ([25, 28], [2, 2])


@pytest.mark.parametrize("kind", ["bed", "pgen"])
def test_small_contigs_share_their_blocks_and_keep_their_tests(tmp_path, kind):
    names = ["1"] * 6 + [f"scaffold{number // 3}" for number in range(600)]
    study = on_chromosomes(tmp_path, names, analyses=["monsterlm", "scan"], block_size=None, scan={"lead_p": 0.01})
    plink2(tmp_path, "--bfile chr1 --allow-extra-chr --make-pgen --out chr1")
    study.set(genotypes=tmp_path / f"chr1.{kind}")
    study.run_in_process(before=None)
    assert len(study.schedule.scan_blocks.parts) == 2 and len(study.schedule.jobs()) < 20
    assert set(study.table("variance_by_chromosome").chromosome) == {"1", "small contigs"}
    found = pd.read_csv(
        study.output / "scan/trait1.exposure.tsv.gz", sep="\t", dtype={"chromosome": str}, index_col="id"
    )
    assert found.chromosome.to_dict() == {f"v{at}": name for at, name in enumerate(names) if f"v{at}" in found.index}
    table, matrix = (
        gxeflow.read_table(tmp_path / "traits.tsv"),
        gxeflow.read_genotypes(tmp_path / "chr1.bed").to_numpy(),
    )
    expected = gxeflow.scan(matrix, table.trait1, table.exposure, table[["age", "sex"]]).variants.p_value.dropna()
    assert found.p_value[[f"v{at}" for at in expected.index]].tolist() == pytest.approx(expected.tolist(), rel=1e-5)
    assert study.table("lead_variants").chromosome.str.startswith("scaffold").any()


@pytest.mark.parametrize(
    ("second", "is_valid"),
    [
        ("1 v 0 9 AT A", True),
        ("1 v 0 9 * A", False),
        ("1 v 0 9 I D", False),
        ("2 v 0 0 A G", False),
        ("1 v 0 4 A G", False),
    ],
)
def test_only_what_the_standard_allows_is_stamped(tmp_path, second, is_valid):
    study = on_chromosomes(tmp_path, ["1", "1"])
    (tmp_path / "chr1.bim").write_text(f"1 u 0 5 A G\n{second}\n")
    about = scanned(study)[1]
    assert (about["file_type"] == "GWAS-SSF v1.0", about["is_sorted"]) == (is_valid, is_valid)
    assert study.table("notes").note.str.contains("not valid GWAS-SSF").any() != is_valid


def test_variant_id_begins_with_the_reference_allele(tmp_path):
    study = on_chromosomes(tmp_path, ["1"])
    plink2(tmp_path, "--bfile chr1 --make-just-pvar --export A --out g")
    study.set(genotypes=tmp_path / "g.raw", variants=tmp_path / "g.pvar").run_in_process()
    row = pd.read_csv(study.output / "scan/trait1.exposure.tsv.gz", sep="\t").iloc[0]
    assert (row.effect_allele, row.variant_id) == ("G", "1_1_G_A")
