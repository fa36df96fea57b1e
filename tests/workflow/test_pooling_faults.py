"""What `gxeflow meta` and `gxeflow export` must neither misread nor raise a false alarm on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import chi2
from studies import Study

import gxeflow
from gxeflow.analyses.scan.gwas_ssf import POSITION_BITS, Conformity
from gxeflow.analyses.scan.metadata import catalog_notes
from gxeflow.cli import main
from gxeflow.errors import InputError
from gxeflow.pooling import results
from gxeflow.pooling.alleles import align
from gxeflow.pooling.evidence import Sample, shared_noise
from gxeflow.pooling.own_findings import OwnLead
from gxeflow.pooling.verdicts import with_cohorts_verdicts

EFFECTS = ["Beta_Marginal", "Beta_G", "Beta_G-e"]
ERRORS = [f"robust_SE_{name}" for name in EFFECTS]
FREQUENCY = np.random.default_rng(0).uniform(0.1, 0.9, 400)


@pytest.fixture(autouse=True)
def in_its_folder_with_no_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(results, "write_report", lambda *_: None)


def gem(seed, spread=1, n=5000):
    """GEM's results for 400 null variants on two chromosomes, and a trait whose noise has this spread."""
    se, at = spread / np.sqrt(2 * n * FREQUENCY * (1 - FREQUENCY)), np.arange(400)
    labels = {"SNPID": [f"v{one}" for one in at], "CHR": 1 + at // 200, "POS": 300_000 * (1 + at % 200)}
    labels |= {"Non_Effect_Allele": "A", "Effect_Allele": "G", "N_Samples": n, "AF": FREQUENCY}
    effects = dict(zip(EFFECTS, se * np.random.default_rng(seed).normal(size=(3, 400)), strict=True))
    return pd.DataFrame(labels | effects | dict.fromkeys(ERRORS, se) | {"robust_Cov_Beta_G_G-e": 0.0})


def pool(files, **options):
    for name, content in files.items():
        Path(name).write_text(content if isinstance(content, str) else content.to_csv(sep="\t", index=False))
    return gxeflow.meta(list(files), "pooled", **options)


def pooled_scan():
    return pd.read_csv("pooled/scan/trait.e.tsv.gz", sep="\t", na_values="#NA", index_col="id")


def aligned(*cohorts):
    """Align cohorts' (position, effect allele, other allele, frequency)."""
    rows = pd.DataFrame([row for own in cohorts for row in own], columns=["key", "effect_allele", "other_allele", "af"])
    table = pa.table({name: rows[name].tolist() for name in rows})
    numbers = np.repeat(np.arange(len(cohorts)), list(map(len, cohorts)))
    return align(table, numbers, rows.af.to_numpy(), np.ones(len(rows), bool), same_strand=False)


@pytest.mark.parametrize(
    ("flips", "drift", "least_kept"),
    [
        (lambda at, rng: at == 1, 0.2, 0.35),
        (lambda at, rng: at >= 0, 0.2, 0.35),
        (lambda at, rng: (at > 1000) & (at < 1500), 0.2, 0.35),
        (lambda at, rng: rng.random(len(at)) < 0.05, 0.2, 0),
        (lambda at, rng: rng.random(len(at)) < 0.5, 0.2, 0),
        (lambda at, rng: rng.random(len(at)) < 0.5, 0.01, 0.7),
    ],
    ids=["one", "all", "a region", "scattered", "half", "half in one ancestry"],
)
@pytest.mark.parametrize("has_third", [False, True])
def test_no_palindrome_gets_the_wrong_sign(flips, drift, least_kept, has_third):
    rng, at = np.random.default_rng(1), np.arange(4000)
    one = rng.uniform(0.05, 0.95, 4000)
    other, is_flipped = (one + drift * rng.normal(size=4000)).clip(0.01, 0.99), flips(at, rng)
    spellings = np.array([["AG", "TC"], ["AT", "TA"]])[1 * (at % 4 == 0)]
    cohorts = [
        [(1 + row, *spellings[row, int(turned[row])], own[row]) for row in at]
        for own, turned in ((one, 0 * at), (other, is_flipped))
    ]
    without_palindromes = [row for row in cohorts[0] if row[2] == "G"]
    found = aligned(*([without_palindromes] if has_third else []), *cohorts)
    is_last = found.rows >= len(found.set_aside) - 4000
    assert not found.is_reversed[is_last].any()
    assert (found.set_aside[-4000::4] == 0).mean() >= least_kept


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ([("T", "TG", 0.06), ("TG", "T", 0.22)], [[0, 3], [1, 2]]),
        ([("T", "TG", 0.78), ("TG", "T", 0.94)], [[0, 2], [1, 3]]),  # it counts REF
        ([("T", "TG", 0.8)], [[0, 2], [1]]),
        ([("T", "TG", 0.5)], [[0], [1]]),
        ([("TG", "T", 0.2), ("TG", "T", 0.2)], [[0], [1]]),
    ],
)
def test_an_insertion_and_a_deletion_at_one_place_are_two_variants(second, expected):
    found = aligned([(9, "TG", "T", 0.2), (9, "T", "TG", 0.05)], [(9, *row) for row in second])
    assert sorted(part.tolist() for part in np.split(found.rows, found.starts[1:])) == expected


def alike(frame):
    return frame.assign(**{"Beta_G-e": 0.6 * gem(1)["Beta_G-e"] + 0.8 * frame["Beta_G-e"]})


def with_loci(frame, sign=1):
    return frame.assign(**{"Beta_G-e": frame["Beta_G-e"] + sign * 0.3 * (frame.index % 20 == 0)})


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (gem(2, spread=38.67, n=900), r"standard deviation is 1 and 38\.7.*--same-units"),
        (gem(2, spread=0.4), r"standard deviation is 1 and 0\.4.*--same-units"),
        (gem(2).drop(columns="Beta_G").assign(**{ERRORS[2]: gem(2)[ERRORS[2]] / 12}), "exposure is 0 ± 1 and – ± 12"),
        (alike(gem(2)), r"share samples.*correlation of 0\.[56].*--distinct-samples"),
        (with_loci(gem(2), -1), "opposite signs at 20 of the 20 loci.*--same-units"),
        (gem(2).assign(Effect_Allele="A", Non_Effect_Allele="G"), "correct the headers of the alleles"),
        (gem(2).assign(POS=gem(2).POS + np.arange(400).clip(0, 1)), "shares only 1 of its 400 variants"),
        (gem(2).assign(CHR=gem(2).CHR + 2), "parts of one cohort.*`cat`"),
    ],
)
def test_the_rows_show_what_cannot_be_pooled(other, words):
    with pytest.raises(InputError, match=words):
        pool({"a.out": with_loci(gem(1)), "b.out": other})


def test_other_sizes_ancestries_and_shares_of_cases_raise_no_alarm():
    unrelated = np.random.default_rng(5).permutation(FREQUENCY)
    found = pool({"a.out": gem(1, spread=2), "b.out": gem(2, spread=7, n=80_000).assign(AF=unrelated)})
    assert found.notes.query("level == 'warning'").empty and found.cohorts.trait_sd[0] == pytest.approx(2)
    assert pool({"a.out": gem(1), "b.out": gem(2, spread=39)}, same_units=True).cohorts.n_shared.tolist() == [400] * 2


@pytest.mark.parametrize(
    ("linkage", "polygenic", "errors", "overlap"),
    [(0, 0, 1, 0.25), (0.8, 0.2, 1, 0.6), (0, 3, 1, 0), (0.99, 1, 1, 0), (0.999, 0, 1, 0), (0, 0, 1.3, 0)],
)
def test_shared_noise_is_told_from_true_effects_ld_and_wide_errors(linkage, polygenic, errors, overlap):
    rng, se = np.random.default_rng(2), np.array([[1], [0.6]]) * np.ones(4000)
    for _ in range(20):
        *own, shared, true = lfilter([np.sqrt(1 - linkage**2)], [1, -linkage], rng.normal(size=(4, 4000)))
        beta = se * (np.sqrt(1 - overlap) * np.array(own) + np.sqrt(overlap) * shared) + np.sqrt(polygenic) * true
        assert bool(shared_noise(Sample(np.arange(4000), beta, errors * se, 0.3 + 0 * se))) == bool(overlap)


def test_gems_0_and_1_are_refused_for_words_whose_shares_they_mirror(tmp_path):
    study = Study.simulated(tmp_path, variants=6, n_traits=1, analyses=["scan"])
    study.edit_table(lambda frame: frame.assign(exposure=np.where(frame.index % 5, "no", "yes")))
    (path,) = gxeflow.export(study.run_in_process().output, "gem")
    path.write_text(path.read_text().replace("e_0\t", "e_2\t").replace("e_1\t", "e_0\t").replace("e_2\t", "e_1\t"))
    with pytest.raises(InputError, match=r"stand for 'yes', but 20% and 80%.*--same-units"):
        gxeflow.meta(["results", path], "pooled")


def test_a_cohorts_files_are_one_cohort_whether_apart_or_joined():
    parts = ["#dispersion: 0.9\n" + own.to_csv(sep="\t", index=False) for _, own in gem(2).groupby("CHR")]
    effects = np.mean([gem(seed)["Beta_G-e"] for seed in (1, 2)], 0)
    for names in (
        ["west.out"],
        ["west.chr1.out", "west.chr2.out"],
        ["site2_1.out", "site2_2.out"],
        ["c1_v2.out", "c2_v2.out"],
    ):
        files = dict(zip(names, parts if names[1:] else ["".join(parts) + "  \n"], strict=True))
        assert pool({"east.out": gem(1), **files}).cohorts.n.tolist() == [5000, 5000]
        assert_allclose(pooled_scan().beta, effects, rtol=1e-6)
    with pytest.raises(InputError, match="line 204, column 'POS': 'AF' is not a number"):
        pool({"east.out": gem(1), "west.out": parts[0] + parts[1].replace("POS", "AF")})


@pytest.mark.parametrize("by_the_model", [dict.fromkeys(EFFECTS, 9.0), {}])
def test_metagems_robust_errors_go_with_its_robust_effects(by_the_model):
    theirs = gem(2).rename(columns={name: f"robust_{name}" for name in EFFECTS}).assign(**by_the_model)
    pool({"a.out": gem(1), "b.out": theirs})
    expected = (gem(1)[EFFECTS] + gem(2)[EFFECTS]) / 2
    assert_allclose(pooled_scan()[["beta_marginal", "beta_g", "beta"]], expected, rtol=1e-6)


def test_genomic_control_widens_only_inflated_errors_and_symbols_are_counted():
    one, other = gem(1).assign(**{"Beta_G-e": 1.5 * gem(1)["Beta_G-e"]}), gem(2).assign(**{"Beta_G-e": 1e-4})
    other.loc[:2, ["Effect_Allele", "Non_Effect_Allele"]] = "I", "D"
    found = pool({"a.out": one, "b.out": other}, genomic_control=True)
    inflation = np.median((one["Beta_G-e"] / one[ERRORS[2]]) ** 2) / chi2.median(1)
    assert found.cohorts["lambda"][0] == pytest.approx(inflation, rel=1e-4)
    expected = one[ERRORS[2]][3:] / np.sqrt(1 + 1 / inflation)
    assert_allclose(pooled_scan().query("n_cohorts == 2").standard_error, expected, rtol=1e-4)
    assert found.notes.note.str.contains("b.out spells the alleles of 3 variants with symbols").sum() == 1


@pytest.mark.parametrize(
    ("pooled", "own", "expected"),
    [
        ("holds", [("dominance", 0, 9), ("holds", 0, 9)], "dominance"),
        ("size only", [("scale", 400, 9)], "scale"),
        ("exposure", [("scale", 0, 9)], "exposure"),
        ("holds", [("scale", 600, 9)], "holds"),
        ("holds", [("scale", 0, 3)], "holds"),
        ("holds", [("weakened", 0, 9)], "weakened"),
        ("holds", [("weakened", 0, 9), ("holds", 0, 9)], "holds"),
    ],
)
def test_a_pooled_lead_takes_the_rival_that_a_cohort_found(pooled, own, expected):
    leads = {
        str(number): [OwnLead("interaction", "v", "1", 1000 + distance, None, verdict, height)]
        for number, (verdict, distance, height) in enumerate(own)
    }
    effects = [{"stratum": name, "beta": 5, "standard_error": 1} for name in leads]
    lead = {"chromosome": "1", "base_pair_location": 1000, "verdict": pooled, "effects": effects}
    assert with_cohorts_verdicts(lead, leads, 500)["verdict"] == expected


def test_an_export_counts_calls_and_follows_the_order_of_alleles(tmp_path, caplog):
    settings = {"variants": 6, "n_traits": 1, "exposures": ["exposure", "smoker"], "analyses": ["scan"]}
    study = Study.simulated(tmp_path, **settings).run_in_process()
    assert study.table("notes").note.str.contains("GWAS Catalog needs a `genome_assembly`.*lacks 2, 3").any()

    def exported(*options):
        caplog.clear()
        assert main(["export", "results", "--output", "gem", *options]) == 0
        return [pd.read_csv(f"gem/trait1.{name}.gem.tsv", sep="\t", comment="#") for name in settings["exposures"]]

    continuous, plain = exported()
    called = np.isfinite(gxeflow.read_genotypes("chr1.bed").to_numpy()).sum(0)
    assert continuous.N_Samples.tolist() == plain.N_Samples.tolist() == called.tolist() != [400] * 6
    assert "the same `--variants`" in caplog.text

    expected, turned = plain.copy(), plain[:2]
    expected.loc[:1, ["Effect_Allele", "Non_Effect_Allele"]] = turned[["Non_Effect_Allele", "Effect_Allele"]].to_numpy()
    expected.update(pd.concat([-turned.filter(regex="^Beta"), 1 - turned.filter(regex="^AF")], axis=1))
    table = expected.assign(CHR="chr1", REF=expected.Non_Effect_Allele, ALT=expected.Effect_Allele)
    table[["CHR", "POS", "REF", "ALT"]][:5].to_csv("order.csv", index=False)
    pd.testing.assert_frame_equal(exported("--variants", "order.csv")[1], expected, atol=1e-6)
    assert "`--variants` lacks 1 variant," in caplog.text and "the same `--variants`" not in caplog.text

    scan = pd.read_csv(path := "results/scan/trait1.smoker.tsv.gz", sep="\t", dtype=str)
    scan["variant_id"] = "1_" + scan.base_pair_location + "_" + table.REF + "_" + table.ALT
    scan.drop(columns="n_called").to_csv(path, sep="\t", index=False)  # as an earlier release wrote it
    pd.testing.assert_frame_equal(exported()[1], expected, atol=1e-6)

    table.assign(POS=table.POS + 1)[["CHR", "POS", "REF", "ALT"]].to_csv("order.csv", index=False)
    with pytest.raises(InputError, match="none of its variants is in `--variants`"):
        gxeflow.export("results", "gem", variants="order.csv")


@pytest.mark.parametrize(("chromosomes", "ending"), [(range(1, 23), None), ([23], None), (range(1, 22), "lacks 22")])
def test_the_catalog_takes_all_autosomes_or_x_alone(chromosomes, ending):
    (rows := Conformity()).add((np.repeat(chromosomes, 100_000) << POSITION_BITS) + 1)
    assert [note[-8:] for note in catalog_notes("GRCh38", rows)] == ([ending] if ending else [])
