"""Samples with one copy of X, however a file codes them, and the pseudoautosomal regions."""

import bgen
import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES
from imputed_files import write_indexed, write_table, write_vcf
from numpy.testing import assert_allclose
from studies import Study

import gxeflow
from gxeflow.analyses.scan.metadata import read_metadata
from gxeflow.files import isolation
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.variants import Variants

N, POSITIONS = 400, np.r_[100_000 * np.arange(1, 5), 10**7 * np.arange(1, 7)]
IDS, IS_MALE = [f"s{row}" for row in range(N)], np.arange(N) % 2 == 1
IS_HAPLOID = IS_MALE & (POSITIONS > 3e6)[:, None]  # the first variants are in PAR1
ALONE = {"kinship": "none", "components": 0, "device": "cpu"}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(isolation, "CAN_FORK", False)


@pytest.fixture
def haplotypes():
    """Each haplotype's chance of ALT [variants, samples, 2], imputed with an r² of 0.6. A lone one is there twice."""
    chances = np.random.default_rng(0).beta(0.2, 0.7 / 1.5, (len(POSITIONS), N, 2)).round(3)
    return np.where(IS_HAPLOID[..., None], chances[..., :1], chances)


def expected_info(haplotypes):
    copies, alleles = 2 - IS_HAPLOID, np.where(IS_HAPLOID, haplotypes[..., 0], haplotypes.sum(2))
    frequency = alleles.sum(1) / copies.sum(1)
    return ((alleles - copies * frequency[:, None]) ** 2).sum(1) / (copies.sum(1) * frequency * (1 - frequency))


def write_x(folder, haplotypes, *, with_calls):
    records = []
    for number, (position, own, is_haploid) in enumerate(zip(POSITIONS, haplotypes, IS_HAPLOID, strict=True)):
        cells = [
            ("0:" if one else "0|0:") * with_calls + f"{pair[: 2 - one].sum():.3f}"
            for pair, one in zip(own, is_haploid.tolist(), strict=True)
        ]
        records.append(f"X {position} v{number} A G . . . {'GT:DS' if with_calls else 'DS'} {' '.join(cells)}")
    return write_vcf(folder / "g.vcf", records, IDS)


@pytest.mark.parametrize("device", DEVICE_NAMES)
@pytest.mark.parametrize("kind", ["vcf", "bcf", "single, by a column", "bgen", "doubled, by a list"])
def test_info_counts_each_copy_of_x_once(tmp_path, haplotypes, kind, device):
    path, sex = write_x(tmp_path, haplotypes, with_calls="single" not in kind), None
    if kind == "bcf":
        path = write_indexed(path, tmp_path / "g.bcf")
    elif "single" in kind:
        sex = 1.0 * IS_MALE
    elif kind != "vcf":
        with bgen.BgenWriter(path := tmp_path / "g.bgen", N) as writer:
            for number, (own, is_haploid) in enumerate(zip(haplotypes, IS_HAPLOID & (kind == "bgen"), strict=True)):
                chances = np.stack([1 - own, own], axis=2).reshape(N, 4)
                chances[is_haploid, 2:] = np.nan
                options = {"ploidy": (2 - is_haploid).astype(np.uint8), "phased": True, "bit_depth": 32}
                writer.add_variant("v", f"v{number}", "X", POSITIONS[number], ["A", "G"], chances, **options)
        lines = (f"{one} {0 if kind == 'bgen' else 2 - male}\n" for one, male in zip(IDS, IS_MALE, strict=True))
        (tmp_path / "g.sample").write_text("ID sex\n0 D\n" + "".join(lines))
    y, e = np.random.default_rng(1).standard_normal((2, N))
    found = gxeflow.scan(gxeflow.read_genotypes(path), y, e, sex=sex, **ALONE | {"device": device}).variants
    assert_allclose(found["info"], expected_info(haplotypes), rtol=1e-6)
    assert_allclose(found.effect_allele_frequency, haplotypes.mean((1, 2)), rtol=1e-6)
    assert abs(found["info"][4:].mean() - 0.6) < 0.02


def test_a_study_doubles_males_that_are_coded_0_to_1_before_qc(tmp_path, haplotypes):
    table = write_table(tmp_path / "t.tsv", np.random.default_rng(1), IDS, 0).assign(male=1 * IS_MALE)
    table[::-1].to_csv(tmp_path / "t.tsv", sep="\t", index=False)
    expected = expected_info(haplotypes)
    files = {"genotypes": write_x(tmp_path, haplotypes, with_calls=False), "phenotypes": tmp_path / "t.tsv"}
    keys = {"samples": {"sex": "male"}, "qc": {"info": float(np.median(expected))}, "analyses": ["scan"]}
    study = Study(tmp_path, **files, traits=["y"], exposures=["e"], **keys).run_in_process()
    found, passes = pd.read_csv(study.output / "scan/y.e.tsv.gz", sep="\t"), expected > np.median(expected)
    assert_allclose(found["info"], expected[passes], rtol=1e-6)
    assert_allclose(
        found.beta, gxeflow.scan(haplotypes.sum(2)[passes].T, table.y, table.e, **ALONE).variants.beta, 1e-6
    )


@pytest.mark.parametrize("share", [1.0, 0.999], ids=["calls", "dosages"])
def test_males_coded_0_and_1_are_doubled_and_diploid_samples_are_not(share):
    rng = np.random.default_rng(2)
    alleles, (y, e) = share * rng.binomial(1, 0.45, (2, N, 160)), rng.standard_normal((2, N))
    alleles[:, :3, 0] = np.nan
    single, doubled = (np.where(IS_MALE[:, None], dose * alleles[0], alleles.sum(0)) for dose in (1, 2))
    for given, meant, sex in ((single, doubled, None), (alleles.sum(0), alleles.sum(0), 1.0 * IS_MALE)):
        found = gxeflow.scan(given, y, e, chromosomes=["X"] * 160, sex=sex, **ALONE).variants
        assert_allclose(found.effect_allele_frequency, np.nanmean(meant, 0) / 2, rtol=1e-9)
    assert found["info"].isna().all() if share == 1 else found["info"].mean() > 0.95


@pytest.mark.parametrize(("first", "last"), [("PAR1", "PAR2"), ("XY", "XY")])
def test_the_pseudoautosomal_regions_have_the_genes_and_the_places_of_x(tmp_path, first, last):
    sites = [("1", 5), (first, 600_000), ("X", 5 * 10**6), ("X", 9 * 10**7), (last, 155_750_000), ("Y", 5)]
    (tmp_path / "genes.bed").write_text("chrX\t590000\t660000\tINSIDE\n")
    keys = {"analyses": ["scan"], "genes": tmp_path / "genes.bed", "scan": {"lead_p": 1}}
    study = Study.simulated(tmp_path, samples=200, variants=6, n_traits=1, **keys)
    (tmp_path / "chr1.bim").write_text("".join(f"{name} v{at} 0 {at} A G\n" for name, at in sites))
    scan = study.run_in_process().output / "scan/trait1.exposure.tsv.gz"
    assert pd.read_csv(scan, sep="\t").base_pair_location.tolist() == [at for _, at in sites]
    assert read_metadata(scan.with_name(f"{scan.name}-meta.yaml"))["file_type"] == "GWAS-SSF v1.0"
    assert set(study.table("lead_variants").query("id == 'v600000'").gene) == {"INSIDE"}
    variants = Variants(*(np.array([site[at] for site in sites]) for at in (0, 0, 1)))
    assert Regions.parse(["X:1-6000000"]).contain(variants, "").tolist() == [False, True, True, False, False, False]
