"""Leads by LD against PLINK, their effects by stratum against plain regressions, conditioning, and genes."""

import gzip
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from shared_material import shared
from studies import Study

import gxeflow
from gxeflow.analyses.scan import follow_up
from gxeflow.errors import InputError
from gxeflow.genotypes.genes import Gene, Genes
from gxeflow.genotypes.variants import with_letter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PLAIN = {"exposure_by_covariates": False, "device": "cpu"}


def scan_file(study, name="trait1.exposure"):
    return pd.read_csv(study.output / f"scan/{name}.tsv.gz", sep="\t", na_values="#NA")


def two_signals(folder, **config):
    """Two unlinked variants interact, about 250 kb apart and in different blocks."""
    study = Study.simulated(folder, samples=3000, variants=200, n_traits=1, analyses=["scan"], block_size=30, **config)
    genotypes, rng = gxeflow.read_genotypes(folder / "chr1.bed"), np.random.default_rng(0)
    g = pd.DataFrame(genotypes.to_numpy(), columns=genotypes.variant_ids)
    names = [g.iloc[:, own].std().idxmax() for own in (slice(20, 40), slice(120, 140))]
    effect = (g[names] - g[names].mean()).fillna(0) @ [0.4, 0.25]
    study.edit_table(
        lambda frame: frame.assign(trait1=effect * frame.exposure.astype(float) + rng.standard_normal(3000))
    )
    return study, names, g


def test_an_unlinked_second_signal_is_a_lead_and_outlasts_conditioning(tmp_path, monkeypatch):
    monkeypatch.setattr(follow_up, "VARIANTS_HELD", 9)
    (tmp_path / "genes.bed").write_text("chr1\t0\t100000\t=near\nchr1\t400000\t400001\tfar\n")
    study, names, g = two_signals(tmp_path, genes=tmp_path / "genes.bed")
    leads = study.run_in_process().table("lead_variants")
    own, joint = (leads[leads.test == test].set_index("id") for test in ("interaction", "joint"))
    assert own.index[0] == names[0] and names[1] in own.index and own.n_clumped.max() > 1
    assert (g[own.index].corr().to_numpy()[np.triu_indices(len(own), 1)] ** 2 < 0.11).all()
    assert own.gene[names].tolist() == ["=near", "far"]
    assert own.gene_distance[names].tolist() == [0, 400_001 - own.base_pair_location[names[1]]]
    assert joint[["beta", "standard_error"]].isna().all(axis=None) and joint.p_value.equals(joint.p_joint)
    assert_allclose(joint.loc[names, ["beta_interaction", "p_interaction"]], own.loc[names, ["beta", "p_value"]])
    assert study.table("lead_effects").groupby("id").size().to_dict() == dict.fromkeys(leads.id, 4)
    assert study.set(scan={"clump_r2": 0}).run_in_process().table("lead_variants").id.tolist() == names[:1] * 2

    found = scan_file(study.set(scan={"condition": names[0], "exposure_by_covariates": False}).run_in_process())
    assert names[0] not in set(found.id) and study.table("lead_variants").id[0] == names[1]
    table, first = gxeflow.read_table(study.config["phenotypes"]).reset_index(), g[names[0]].fillna(g[names[0]].mean())
    covariates = table[["age", "sex"]].assign(g=first, product=first * table.exposure)
    expected = gxeflow.scan(g, table.trait1, table.exposure, covariates, **PLAIN).variants
    in_python = gxeflow.scan(
        g, table.trait1, table.exposure, table[["age", "sex"]], condition=names[:1], **PLAIN
    ).variants
    for other in (expected, in_python):
        assert_allclose(found[["beta", "p_value"]], other.set_index("id").loc[found.id, ["beta", "p_value"]], rtol=1e-5)
    with pytest.raises(InputError, match=r"scan.condition`: no variant has the ID 'rs1'"):
        study.set(scan={"condition": [names[0], "rs1"]}).run_in_process()


@pytest.mark.parametrize(("r2", "kb"), [(0.1, 500), (0.3, 3000)])
def test_leads_and_their_clumps_are_those_of_plink(tmp_path, r2, kb):
    """The mice are made homozygous, since only then is PLINK's r² of estimated haplotypes that of the calls."""
    if not shutil.which("plink1.9"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("plink1.9 is not installed")
    data = shared("data/mice")
    codes = np.fromfile(data / "chr19.bed", np.uint8)
    codes[3:] |= codes[3:] >> 1 & 0x55
    codes.tofile(tmp_path / "g.bed")
    for suffix in ("bim", "fam"):
        shutil.copy(data / f"chr19.{suffix}", tmp_path / f"g.{suffix}")
    genotypes, table = gxeflow.read_genotypes(tmp_path / "g.bed"), gxeflow.read_table(data / "traits.tsv")
    found = gxeflow.scan(genotypes, table.MCH.fillna(0), table.male, lead_p=0.05, clump_kb=kb, clump_r2=r2, **PLAIN)
    tests = found.variants.rename(columns={"id": "SNP", "p_joint": "P"})
    tests[["SNP", "P"]].dropna().to_csv(tmp_path / "p", sep=" ", index=False)
    options = f"--bfile g --make-founders --clump p --clump-p1 0.05 --clump-p2 0.05 --clump-r2 {r2} --clump-kb {kb}"
    subprocess.run(["plink1.9", "--silent", "--memory", "500", *options.split()], cwd=tmp_path, check=True)
    theirs, ours = pd.read_csv(tmp_path / "plink.clumped", sep=r"\s+"), found.lead_variants.query("test == 'joint'")
    assert len(ours) > 10 and ours.n_clumped.max() > 3
    assert_allclose(ours.p_value, theirs.P, rtol=5e-3)  # of variants that are copies, either may lead
    assert ours.n_clumped.tolist() == (theirs.SP2.str.count(r"\(") + 1).tolist()


def regression(x, y, is_binary):
    beta = np.zeros(x.shape[1])
    for _ in range(25):
        mean = 1 / (1 + np.exp(-x @ beta)) if is_binary else x @ beta
        inverse = np.linalg.inv((x.T * (mean * (1 - mean) if is_binary else 1)) @ x)
        beta += inverse @ x.T @ (y - mean)
    return beta, np.sqrt(inverse.diagonal() * (1 if is_binary else ((y - mean) ** 2).sum() / np.subtract(*x.shape)))


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("kind", ["quartiles", "mostly zero", "mostly highest", "categories"])
def test_effects_by_stratum_are_those_of_a_regression(kind, is_binary):
    rng = np.random.default_rng(1)
    g, age, e = rng.binomial(2, 0.3, (1200, 6)).astype(float), rng.standard_normal(1200), rng.standard_normal(1200)
    g[rng.random(g.shape) < 0.02], y = np.nan, age + g[:, 0] * np.abs(e) + rng.standard_normal(1200)
    y, e = (
        (y > 1) * 1.0 if is_binary else y,
        {"mostly zero": e.clip(0.3) - 0.3, "mostly highest": e.clip(max=-0.3)}.get(kind, e),
    )
    strata = pd.Series(
        pd.qcut(e, 4, duplicates="drop")
        if kind == "quartiles"
        else pd.cut(e, [-9, -1, 0.5, 9], labels=["low", "b", "a"])
    )
    if kind.startswith("mostly"):
        strata = pd.Series(
            pd.cut(
                e,
                [
                    -9,
                    *{"mostly zero": [0, np.quantile(e, 0.75)], "mostly highest": [np.quantile(e, 0.25), -0.3 - 1e-9]}[
                        kind
                    ],
                    9,
                ],
            )
        )
    found = gxeflow.scan(
        g, y, strata if kind == "categories" else e, age, lead_p=1, errors="model", **PLAIN
    ).lead_effects
    indicators = pd.get_dummies(strata).to_numpy(float)
    assert found.id.nunique() == 6
    for variant, rows in found.groupby("id"):
        own = pd.Series(g[:, variant])
        centred = (own - own.groupby(strata, observed=True).transform("mean")).fillna(0).to_numpy()
        x = np.column_stack([centred[:, None] * indicators, indicators, age, *[e] * (kind != "categories")])
        assert_allclose(
            rows[["beta", "standard_error"]].T, np.array(regression(x, y, is_binary))[:, : len(rows)], rtol=1e-6
        )
        assert_allclose(rows.effect_allele_frequency, own.groupby(strata, observed=True).mean() / 2)
        assert rows.n.tolist() == own.groupby(strata, observed=True).count().tolist()
        assert (
            rows.n_cases.tolist() == ((own.notna() * y) @ indicators).tolist()
            if is_binary
            else rows.n_cases.isna().all()
        )


@pytest.mark.parametrize("pairs", [None, np.column_stack([np.arange(300), np.arange(300, 600), np.full(300, 0.25)])])
def test_two_categories_have_the_scans_own_effects_and_errors(pairs):
    rng = np.random.default_rng(2)
    g, e = rng.binomial(2, 0.3, (900, 5)), rng.random(900) < 0.3
    y = np.tile(rng.standard_normal(300), 3) + (1 + e) * rng.standard_normal(900)
    found = gxeflow.scan(g, y, e, rng.standard_normal(900), lead_p=1, kinship=pairs, device="cpu")
    tests, effects = found.variants, found.lead_effects.sort_values(["stratum", "id"])
    for at, (_, rows) in zip([-e.mean(), 1 - e.mean()], effects.groupby("stratum"), strict=True):
        assert_allclose(rows.beta, tests.beta_g + at * tests.beta, rtol=1e-6)
        variance = tests.se_g**2 + 2 * at * tests.cov_g_gxe + (at * tests.standard_error) ** 2
        assert_allclose(rows.standard_error, np.sqrt(variance), rtol=1e-6 if pairs is None else 5e-3)
    assert_allclose(effects.effect_allele_frequency, np.ravel([tests.frequency_in_0, tests.frequency_in_1]))


def test_a_stratum_in_which_no_case_carries_the_allele_has_no_effect():
    rng = np.random.default_rng(3)
    g, e, y = rng.binomial(2, 0.3, (2000, 1)), rng.standard_normal(2000), rng.random(2000) < 0.2
    y[(e < np.quantile(e, 0.25)) & (g[:, 0] > 0)] = False
    effects = gxeflow.scan(g, y, e, lead_p=1, **PLAIN).lead_effects
    assert effects.beta.isna().tolist() == [True, False, False, False] and effects.n_cases.sum() == y.sum()


def test_the_reference_level_can_be_chosen(tmp_path):
    study = Study.simulated(tmp_path, n_traits=1, variants=10, exposures=["diet"], analyses=["scan"])
    study.edit_table(lambda frame: frame.assign(diet=np.resize(["fish", "meat", "nuts"], len(frame))))
    meat = scan_file(study.run_in_process(), "trait1.diet.meat")
    fish = scan_file(study.set(tables={"reference": {"diet": "meat"}}).run_in_process(), "trait1.diet.fish")
    assert_allclose(
        fish[["beta", "p_all_contrasts", "n_in_meat"]],
        meat[["beta", "p_all_contrasts", "n_in_meat"]] * [-1, 1, 1],
        rtol=1e-5,
    )
    for reference, words in {
        ("diet", "Meat"): "has no level 'Meat'",
        ("sex", "2"): "holds numbers",
        ("Diet", "meat"): "is not among",
    }.items():
        with pytest.raises(InputError, match=words):
            study.set(tables={"reference": dict([reference])}).run_in_process()


GENES = {"1": [Gene("A B", 100, 300, "+"), Gene("RNA", 150, 200, "-", False)], "X": [Gene("C", 7, 9, "+")]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "gencode.gtf.gz",
            '##title\nchr1|H|gene|100|300|.|+|.|gene_id "E1"; gene_type "protein_coding"; gene_name "A B"; level 2;\n'
            'chr1|H|exon|100|120|.|+|.|gene_name "A B";\n'
            'chr1|H|gene|150|200|.|-|.|gene_type "lncRNA"; gene_name "RNA";\n'
            'chrX|H|gene|7|9|.|+|.|gene_id "C";\n',
        ),
        (
            "refseq.txt",
            "NC_000001.11|R|region|1|999|.|+|.|Name=1\r\nNC_000001.11|R|gene|100|300|.|+|.|ID=gene-1;Name=A%20B\r\n"
            "NC_000001.11|R|ncRNA_gene|150|200|.|-|.|Name=RNA\r\n\r\nNC_000023.11|R|gene|7|9|.|+|.|Name=C\r\n##FASTA\r\nAC",
        ),
        (
            "exons.gtf",
            '1|U|exon|250|300|.|+|.|gene_id "A B";\n1|U|exon|100|120|.|+|.|gene_id "A B";\n'
            '1|U|exon|150|200|.|-|.|gene_id "RNA"; gene_biotype "miRNA";\n23|U|exon|7|9|.|+|.|gene_id "C";\n',
        ),
    ],
)
def test_genes_are_read_from_each_kind_of_file(tmp_path, name, text):
    data = text.replace("|", "\t").encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    genes = Genes.read(tmp_path / name).renamed(lambda name: with_letter(name, 22))
    assert genes.by_chromosome == GENES
    found = [genes.nearest({"chromosome": "1", "base_pair_location": position}) for position in (90, 170, 301, 0)]
    assert found == [*({"gene": "A B", "gene_distance": distance} for distance in (10, 0, 1)), {}]
    assert "no lead has a gene" in genes.warnings(["2"])[0] and not genes.warnings(["2", "X"])


def test_one_name_at_two_loci_is_two_genes_and_a_lifted_file_is_of_its_new_assembly(tmp_path):
    exons = [
        ("A", "1", 100),
        ("B", "2", 150),
        ("A", "3", 160),
        ("A", "1", 900),
        ("A", "4", 5000),
        ("A", "4", 9_000_000),
    ]
    lines = (
        f'1\tU\texon\t{at}\t{at + 9}\t.\t+\t.\tgene_id "{name}"; transcript_id "{own}";\n' for name, own, at in exons
    )
    (path := tmp_path / "lifted.gtf").write_text("##of the genome (GRCh38), mapped to GRCh37\n" + "".join(lines))
    found = {gene[:3] for gene in Genes.read(path, "hg19").by_chromosome["1"]}
    assert found == {("A", 100, 909), ("B", 150, 159), ("A", 5000, 5009), ("A", 9_000_000, 9_000_009)}
    with pytest.raises(InputError, match="says GRCh37"):
        Genes.read(path, "GRCh38.p14")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("genes.bed", "1\t5\t9\n", "line 1: a gene's name must follow"),
        ("genes.gtf", '1\tH\tgene\t5\t9\t.\t+\t.\tgene_id "A"\n1\tH\tgene\t5e3\n', "line 2: a line of a GTF"),
        ("genes.gff", "##gff-version 3\n", "names no genes"),
    ],
)
def test_a_faulty_file_of_genes_is_refused(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: {words}"):
        Genes.read(tmp_path / name)
