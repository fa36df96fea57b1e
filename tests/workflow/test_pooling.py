"""`gxeflow meta` and `gxeflow export`, against the whole cohort, dense algebra and GEM's own files."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy.stats import chi2, norm
from shared_material import UNADJUSTED, shared
from studies import Study

import gxeflow
from gxeflow.analyses.scan.metadata import read_metadata
from gxeflow.cli import main
from gxeflow.errors import InputError
from gxeflow.pooling import reading, results, spill

COMPLEMENT = str.maketrans("ACGT", "TGCA")
FILE = "scan/trait1.exposure.tsv.gz"


def read(path, skip=0):
    return pd.read_csv(path, sep="\t", skiprows=skip, na_values="#NA", dtype={"direction": str})


@pytest.fixture(autouse=True)
def no_report(request, monkeypatch):
    """Drawing takes most of the time."""
    if "report" not in request.node.name:
        monkeypatch.setattr(results, "write_report", lambda *_: None)


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    """A cohort and its two parts, whose exposures have other means. One variant interacts, and has no main effect."""
    folder = tmp_path_factory.mktemp("halves")
    settings = {"traits": ["trait1"], "exposures": ["exposure", "diet"], "covariates": [], "analyses": ["scan"]}
    study = Study.simulated(
        folder, samples=6000, variants=80, chromosomes=2, scan={"exposure_curve": False}, **settings
    )
    rng, g = np.random.default_rng(0), gxeflow.read_genotypes(folder / "chr1.bed").to_numpy()
    causal, is_first = np.nanstd(g, 0).argmax(), np.arange(6000) < 2500
    e = 50 + 8 * rng.standard_normal(6000) + 5 * is_first
    y = 0.04 * np.nan_to_num(g[:, causal] - np.nanmean(g[:, causal])) * (e - e.mean()) + rng.standard_normal(6000)
    study.edit_table(lambda frame: frame.assign(exposure=e, trait1=y, diet=rng.choice(["fish", "meat", "nuts"], 6000)))
    ids = pd.read_csv(study.config["phenotypes"], sep="\t").IID
    for name, chosen in {"whole": ids, "one": ids[is_first], "other": ids[~is_first]}.items():
        chosen.to_csv(folder / f"{name}.txt", index=False, header=False)
        study.set(output=folder / name, samples={"keep": str(folder / f"{name}.txt")}).run_in_process()
        shutil.rmtree(folder / name / "work")
    return folder


def edited(halves, folder, rows=lambda frame: frame, about=lambda metadata: None, name="other"):
    """A copy of one cohort's scan."""
    (folder / name / "scan").mkdir(parents=True)
    rows(read(halves / name / FILE)).to_csv(folder / name / FILE, sep="\t", index=False, na_rep="#NA")
    about(metadata := read_metadata(halves / name / f"{FILE}-meta.yaml"))
    (folder / name / f"{FILE}-meta.yaml").write_text(yaml.safe_dump(metadata))
    return folder / name


def swapped(frame):
    effects = {name: -frame[name] for name in ("beta", "beta_g", "beta_marginal", "beta_exposure")}
    alleles = {"effect_allele": frame.other_allele, "other_allele": frame.effect_allele}
    return frame.assign(**effects, **alleles, effect_allele_frequency=1 - frame.effect_allele_frequency)


def flipped(frame):
    return frame.assign(**{name: frame[name].str.translate(COMPLEMENT) for name in ("effect_allele", "other_allele")})


def assert_same(one, other, rtol=1e-5):
    pd.testing.assert_frame_equal(read(one / FILE), read(other / FILE), rtol=rtol, atol=1e-9)


def test_two_halves_pool_to_the_whole_and_to_a_report(halves, tmp_path, capsys):
    assert main(["meta", str(halves / "one"), str(halves / "other"), "--output", str(tmp_path)]) == 0
    both = (
        read(tmp_path / FILE)
        .merge(read(halves / "whole" / FILE), on="id", suffixes=("", "_whole"))
        .query("n_cohorts == 2")
    )
    assert len(both) > 60 and (both.n == 6000).all()
    for effect, error in {"beta": "standard_error", "beta_g": "se_g", "beta_marginal": "se_marginal"}.items():
        assert ((both[effect] - both[f"{effect}_whole"]) / both[error]).abs().max() < 0.5
        assert (both[error] / both[f"{error}_whole"]).median() == pytest.approx(1, abs=0.02)
    assert_allclose(both.effect_allele_frequency, both.effect_allele_frequency_whole, atol=1e-3)
    ours, whole = (read_metadata(own / f"{FILE}-meta.yaml") for own in (tmp_path, halves / "whole"))
    for name in ("exposure_centre", "exposure_sd"):
        assert ours["interaction"][name] == pytest.approx(whole["interaction"][name])

    lead = read(tmp_path / "lead_variants.tsv").query("test == 'interaction'").iloc[0]
    assert lead.id == both.id[both.p_value_whole.idxmin()] and abs(lead.beta_g) < 3 * lead.se_g
    again = read(tmp_path / "replication.tsv").query("test == 'interaction' and id == @lead.id").set_index("cohort")
    assert again.replicates.tolist() == [True, True]
    assert_allclose(again.beta_others[["one", "other"]], again.beta[["other", "one"]])
    assert_allclose(again.p_others, norm.sf(again.beta_others / again.se_others), rtol=1e-9)
    by_contrast = read(tmp_path / "scan/trait1.diet.nuts.tsv.gz")
    assert by_contrast.p_joint.isna().all() and by_contrast.p_value.notna().all()
    assert f"The strongest is {lead.id}" in capsys.readouterr().out
    assert f"The strongest is {lead.id}" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures/scan.trait1.exposure.pdf").exists()


def test_the_numbers_are_those_of_dense_algebra(halves, tmp_path):
    cohorts = [halves / name for name in ("one", "other", "whole")]
    with pytest.raises(InputError, match="and whole cannot be pooled: they seem to share samples"):
        gxeflow.meta(cohorts, tmp_path)
    gxeflow.meta([path / FILE for path in cohorts], tmp_path, distinct_samples=True)
    own = [read(path / FILE).set_index("id") for path in cohorts]
    centres = [read_metadata(path / f"{FILE}-meta.yaml")["interaction"]["exposure_centre"] for path in cohorts]
    for row in read(tmp_path / FILE).query("n_cohorts == 3").itertuples():
        rows, b, w = pd.DataFrame([frame.loc[row.id] for frame in own]), [], []
        for one, centre in zip(rows.itertuples(), centres, strict=True):
            move = np.array([[1, centres[2] - centre], [0, 1]])
            b.append(move @ [one.beta_g, one.beta])
            w.append(
                np.linalg.inv(move @ [[one.se_g**2, one.cov_g_gxe], [one.cov_g_gxe, one.standard_error**2]] @ move.T)
            )
        v = np.linalg.inv(sum(w))
        pooled = v @ sum(map(np.dot, w, b))
        found = row.beta_g, row.beta, row.se_g**2, row.standard_error**2, row.cov_g_gxe
        assert_allclose(found, [*pooled, *v.diagonal(), v[0, 1]], rtol=2e-6)
        marginal, alone = (
            np.average(rows[name], weights=rows[se] ** -2)
            for name, se in (("beta_marginal", "se_marginal"), ("beta", "standard_error"))
        )
        together = sum((one - pooled) @ weight @ (one - pooled) for one, weight in zip(b, w, strict=True))
        statistics = pooled @ sum(w) @ pooled, (((rows.beta - alone) / rows.standard_error) ** 2).sum(), together
        assert_allclose(
            [row.p_joint, row.p_heterogeneity, row.p_heterogeneity_joint], chi2.sf(statistics, [2, 2, 4]), rtol=2e-6
        )
        assert row.beta_marginal == pytest.approx(marginal, rel=2e-6)
        assert row.direction == "".join("-+"[int(beta > 0)] for beta in rows.beta)


def test_alleles_order_and_pieces_change_nothing(halves, tmp_path, monkeypatch):
    def disguised(frame):
        parts = [frame[::4], swapped(frame[1::4]), flipped(frame[2::4]), flipped(swapped(frame[3::4]))]
        return (
            pd.concat(parts)
            .sample(frac=1, random_state=0)
            .assign(effect_allele=lambda own: own.effect_allele.str.lower())
        )

    gxeflow.meta([halves / "one", edited(halves, tmp_path / "plain")], tmp_path / "expected")
    monkeypatch.setattr(spill, "ROWS_AT_ONCE", 20)
    monkeypatch.setattr(spill, "MARK_EVERY", 2)
    monkeypatch.setattr(reading.batches, "__kwdefaults__", {"block_bytes": 4000})
    cohorts = gxeflow.meta([halves / "one", edited(halves, tmp_path, disguised)], tmp_path / "found").cohorts
    shared_rows = read(tmp_path / "expected" / FILE).n_cohorts == 2
    pd.testing.assert_frame_equal(
        *(read(tmp_path / name / FILE)[shared_rows] for name in ("found", "expected")), rtol=1e-5
    )
    assert cohorts.n_swapped[0] == cohorts.n_flipped[0] == 0 and min(cohorts.n_swapped[1], cohorts.n_flipped[1]) > 30


@pytest.mark.parametrize(
    ("first", "second", "has_flips", "expected"),
    [
        ("A T 0.2", "A T 0.22", False, "++"),
        ("A T 0.2", "T A 0.78", False, "+-"),
        ("C G 0.2", "G C 0.22", True, "++"),
        ("C G 0.2", "G C 0.22", False, "do not tell the strand"),
        ("A T 0.45", "A T 0.45", True, "do not tell the strand"),
        ("A AT 0.1", "AT A 0.9", False, "+-"),
        ("A AT 0.1", "AT A 0.3", False, "an insertion and a deletion"),
        ("A G 0.1", "A C 0.1", False, "+? ?+"),
        ("A G 0.1", "A G 0.1, G A 0.9", False, "more than once"),
        ("A G 0.1", "0 G 0.1", False, "lacks a position or two alleles"),
    ],
)
def test_what_is_ambiguous_is_set_aside(halves, tmp_path, first, second, has_flips, expected):
    def with_variant(spelt, rest):
        def rows(frame):
            own = (
                dict(zip(("effect_allele", "other_allele", "effect_allele_frequency"), one.split(), strict=True))
                for one in spelt.split(",")
            )
            return pd.concat(
                [rest(frame), *(frame[:1].assign(id="it", base_pair_location=7, beta=0.1, **one) for one in own)]
            )

        return rows

    one = edited(halves, tmp_path, with_variant(first, pd.DataFrame), name="one")
    other = edited(halves, tmp_path, with_variant(second, flipped if has_flips else pd.DataFrame))
    gxeflow.meta([one, other], tmp_path / "pooled")
    found = " ".join(sorted(read(tmp_path / "pooled" / FILE).query("id == 'it'").direction))
    notes = " ".join(read(tmp_path / "pooled/scan/trait1.exposure.withheld.tsv.gz").query("cohort == 'other'").note)
    assert (found, notes) == (expected, "") if expected[0] == "+" else found == "+?" and expected in notes
    if first == second:
        gxeflow.meta(
            [one, edited(halves, tmp_path / "same", with_variant(second, pd.DataFrame))],
            tmp_path / "pooled",
            same_strand=True,
        )
        assert read(tmp_path / "pooled" / FILE).query("id == 'it'").direction.tolist() == ["++"]


def named(frame):
    return frame.assign(id=frame.id.str.replace("sim", "rs").str.replace("_", "0"))


@pytest.mark.parametrize(
    ("rows", "about", "words"),
    [
        (named, {"genome_assembly": "hg38"}, "assemblies differ, GRCh37 and hg38"),
        (
            lambda frame: named(frame).eval("base_pair_location = base_pair_location + 2500"),
            {},
            "assemblies seem to differ",
        ),
        (lambda frame: frame.eval("base_pair_location = base_pair_location + 1"), {}, "share no variant"),
        (named, {"exposure_centre": 600, "exposure_sd": 96}, "600 ± 96, so it seems to be coded differently"),
        (named, {"exposure_levels": ["no", "yes"]}, r"coded differently, as a number and as \[no, yes\]"),
        (named, {"scale": "rank"}, "rank-normalised in only one"),
        (named, {"conditioned_on": ["rs7"]}, r"differ in `conditioned_on`, \[\] and \[rs7\].*--same-model"),
        (lambda frame: frame.eval("se_marginal = 18 * se_marginal"), {}, "the trait's standard deviation is"),
        (named, {"exposure": "age"}, "share no trait and exposure"),
        (lambda frame: frame.assign(effect_allele=None), {}, "lack positions or alleles"),
        (lambda frame: frame.drop(columns="se_g"), {}, "has no column 'se_g'"),
        (
            lambda frame: frame.astype({"beta": str}).replace({"beta": {str(frame.beta[3]): "0,5"}}),
            {},
            "line 5, column 'beta': '0,5' is not a number",
        ),
    ],
)
def test_what_cannot_be_pooled_is_refused_and_nothing_is_written(halves, tmp_path, rows, about, words):
    def change(metadata):
        (metadata if "genome_assembly" in about else metadata["interaction"]).update(about)

    one = edited(halves, tmp_path, named, lambda metadata: metadata.update(genome_assembly="GRCh37"), name="one")
    with pytest.raises(InputError, match=words):
        gxeflow.meta([one, edited(halves, tmp_path, rows, change)], tmp_path / "pooled")
    assert not list(tmp_path.glob("pooled/*"))


def test_no_file_of_the_users_is_replaced(halves, tmp_path):
    cohorts = [halves / "one", halves / "other"]
    for arguments, words in {
        (*cohorts, halves / "whole"): "holds a cohort's results",
        (cohorts[0], cohorts[0], tmp_path): "named twice",
    }.items():
        with pytest.raises(InputError, match=words):
            gxeflow.meta(arguments[:2], arguments[2])
    (tmp_path / "notes.tsv").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.tsv: is not a file that gxeflow wrote"):
        gxeflow.meta(cohorts, tmp_path)
    (tmp_path / "notes.tsv").rename(tmp_path / "mine.tsv")
    gxeflow.meta(cohorts, tmp_path)
    gxeflow.meta([cohorts[0] / FILE, cohorts[1]], tmp_path)
    assert (tmp_path / "mine.tsv").read_text() == "mine" and not list(tmp_path.glob("scan/*diet*"))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")),
        lambda text: text.replace("\t", ",").replace("G-exposure", "G.exposure").encode(),
    ],
)
def test_an_exported_cohort_pools_as_itself(halves, tmp_path, saved):
    (path,) = gxeflow.export(halves / "other", tmp_path / "gem")
    (tmp_path / "theirs.out").write_bytes(saved(path.read_text()))
    gxeflow.meta([halves / "one", halves / "other"], tmp_path / "expected")
    gxeflow.meta([halves / "one", tmp_path / "theirs.out"], tmp_path / "found")
    found, expected = (read(tmp_path / name / FILE) for name in ("found", "expected"))
    assert ((found.beta_g - expected.beta_g) / found.se_g).abs().max() < 0.05  # GEM's file tells the mean only roughly
    columns = ["id", "n_called", "direction", "beta", "standard_error", "p_joint", "p_marginal", "p_heterogeneity"]
    pd.testing.assert_frame_equal(found[columns], expected[columns], rtol=2e-3, atol=1e-6)


def test_a_cohorts_lead_of_all_contrasts_and_its_verdict_are_carried(halves, tmp_path):
    other = shutil.copytree(halves / "other", tmp_path / "other")
    leads = read(other / "lead_variants.tsv").query("test == 'interaction' and exposure == 'exposure'")[:1]
    of_diet = leads.assign(exposure="diet", contrast="all", verdict="scale")
    pd.concat([leads.assign(verdict="dominance"), of_diet]).to_csv(other / "lead_variants.tsv", sep="\t", index=False)
    found = gxeflow.meta([halves / "one", other], tmp_path / "pooled")
    carried = found.replication.query("exposure == 'diet' and lead_contrast == 'all' and verdict == 'scale'")
    assert carried.contrast.tolist() == ["meat vs fish", "nuts vs fish"] and carried.p_others.notna().all()
    lead = found.lead_variants.query("test == 'interaction'").iloc[0]
    assert (lead.verdict, lead.n, lead.direction) == ("dominance", 6000, "++") and 0 < float(lead.p_heterogeneity) < 1
    assert lead.cohort_verdicts.endswith("other: dominance")


def test_the_first_releases_scans_are_pooled_and_exported(tmp_path, caplog):
    for name in ("one", "other"):
        shutil.unpack_archive(Path(__file__).parents[1] / "formats/version1.tar.xz", tmp_path / name)
    old = read(tmp_path / "one/results" / FILE)
    old.assign(beta_marginal=0).to_csv(tmp_path / "other/results" / FILE, sep="\t", index=False, na_rep="#NA")
    gxeflow.meta([tmp_path / "one/results", tmp_path / "other/results"], tmp_path / "pooled")
    found, placed = read(tmp_path / "pooled" / FILE), old.dropna(subset="base_pair_location")
    assert_allclose(found[["beta", "beta_g", "se_g"]], placed[["beta", "beta_g", "se_g"]] * [1, 1, 0.5**0.5], rtol=1e-6)
    gem = pd.read_csv(*gxeflow.export(tmp_path / "one/results", tmp_path / "gem"), sep="\t")
    assert_allclose(gem["robust_SE_Beta_G-exposure"], placed.standard_error)
    assert "SE_Beta_G" not in gem and "--meta-option 2" in caplog.text and "3 variants lack a position" in caplog.text


def assert_as_gems(path, theirs):
    """Every column. GEM prints six digits, and may count the other allele."""
    ours, gem = (
        pd.read_csv(one, sep="\t", comment="#").set_index("SNPID").drop(columns="RSID", errors="ignore")
        for one in (path, theirs)
    )
    assert set(ours.index) == set(gem.index) and not ours.isna().any(axis=None) and len(gem.columns) > 15
    ours = ours.loc[gem.index]
    other = (ours.Effect_Allele != gem.Effect_Allele).to_numpy()
    assert (np.where(other, ours.Effect_Allele, ours.Non_Effect_Allele) == gem.Non_Effect_Allele).all()
    for name in gem.columns.drop(["Effect_Allele", "Non_Effect_Allele"]):
        turned = 1 - ours[name] if name.startswith("AF") else -ours[name] if name.startswith("Beta") else ours[name]
        assert_allclose(
            np.where(other, turned, ours[name]),
            gem[name],
            rtol=2e-5,
            atol=1e-6 * name.startswith(("Beta", "AF")),
            err_msg=name,
        )
    return list(ours), list(gem)


def test_the_mice_are_exported_as_gem_wrote_them_and_pool_with_its_files(tmp_path):
    data, traits = shared("data/mice"), ["CD8", "MCH", "CD8_high"]
    settings = {"exposures": ["male"], "covariates": ["PC1"], "analyses": ["scan"], "qc": {"maf": 0.001}}
    settings["scan"] = {"exposure_by_covariates": False, "refit": False, "min_cell_count": 0}
    study = Study(
        tmp_path, genotypes=data / "chr19.bed", phenotypes=data / "traits.tsv", traits=traits, **settings | UNADJUSTED
    )
    assert (
        main(["export", str(study.run_in_process().output), "--format", "gem", "--output", str(tmp_path / "gem")]) == 0
    )
    for trait in traits:
        path, theirs = tmp_path / f"gem/{trait}.male.gem.tsv", data / f"peers/gem.{trait}.tsv"
        ours, gem = assert_as_gems(path, theirs)
        assert ours == [*gem, "INFO"]
        dispersions = [float(one.read_text().split()[1]) for one in (path, theirs)]
        assert dispersions[0] == pytest.approx(dispersions[1], rel=1e-5)
    found = gxeflow.meta(
        [study.output, *(data / f"peers/gem.{trait}.tsv" for trait in ("MCH", "CD8_high"))],
        tmp_path / "pooled",
        same_strand=True,
        distinct_samples=True,
    )
    assert "CD8 × male is not pooled" in found.notes.note[0]
    assert found.cohorts.query("trait == 'CD8_high'").n_cases.tolist() == [435, 435]
    for trait in traits[1:]:
        own, pooled = (read(folder / f"scan/{trait}.male.tsv.gz") for folder in (study.output, tmp_path / "pooled"))
        both = pooled.merge(own, on="id")
        assert len(both) > 200 and (both.p_heterogeneity_joint > 0.999).all()
        assert_allclose(both[["beta_g_x", "se_g_x"]], both[["beta_g_y", "se_g_y"]] * [1, 0.5**0.5], atol=1e-5)


def test_gems_example_is_exported_as_gem_wrote_it(tmp_path):
    data = shared("data/gem_example")
    columns = {
        "traits": ["pheno2"],
        "exposures": ["cov1"],
        "covariates": ["cov3"],
        "analyses": ["scan"],
        "qc": {"maf": 0.001},
    }
    options = {"exposure_by_covariates": False, "refit": False, "min_cell_count": 0}
    study = Study(tmp_path, genotypes=data / "example.bgen", phenotypes=data / "example.pheno", scan=options, **columns)
    (path,) = gxeflow.export(study.run_in_process().output, tmp_path / "gem")
    assert_as_gems(path, data / "my_example.out")
    assert_allclose(
        pd.read_csv(path, sep="\t", comment="#").INFO, read(study.output / "scan/pheno2.cov1.tsv.gz")["info"]
    )
    found = gxeflow.meta([study.output, data / "my_example.out"], tmp_path / "pooled", distinct_samples=True)
    assert "so there is no joint test" in " ".join(found.notes.note)


@pytest.mark.parametrize(("values", "first"), [((1, 5), "1"), ((0, 1), "1")])
def test_numbers_that_were_made_labels_are_exported_and_pooled_as_numbers(tmp_path, values, first):
    study = Study.simulated(tmp_path, variants=5, n_traits=1, analyses=["scan"], scan={"lead_p": 1})
    study.edit_table(lambda frame: frame.assign(exposure=np.where(frame.exposure.astype(float) > 0.3, *values)))
    (bim := tmp_path / "chr1.bim").write_text(bim.read_text().replace("sim1_2", "."))
    found = {}
    for name, tables in {
        "numbers": {},
        "labels": {"categorical": "exposure", "reference": {"exposure": first}},
    }.items():
        output = study.set(output=tmp_path / name, tables=tables).run_in_process().output
        found[name] = read(*gxeflow.export(output, tmp_path / f"{name}.gem"), skip=1)
    assert "." in found["labels"].SNPID.tolist()
    pd.testing.assert_frame_equal(found["labels"], found["numbers"], rtol=1e-4, atol=1e-7)
    pooled = gxeflow.meta([tmp_path / "labels", tmp_path / "numbers"], tmp_path / "pooled")
    again = read(*gxeflow.export(pooled.output, tmp_path / "pooled.gem"))
    np.testing.assert_allclose(again["Beta_G-exposure"], found["numbers"]["Beta_G-exposure"], rtol=1e-4)
    assert pooled.replication.query("test == 'joint'").beta.isna().all()
    with pytest.raises(InputError, match="pooled already"):
        gxeflow.meta([pooled.output, tmp_path / "labels"], tmp_path / "twice")


@pytest.mark.parametrize("skewness", [0, 6])
def test_a_pooled_main_effect_that_skew_may_have_made_is_tested_with_the_model_s_error(halves, tmp_path, skewness):
    def with_a_false_hit(frame):
        first = {"beta_marginal": -0.4, "se_marginal": 0.1, "model_se_marginal": 0.2, "effect_allele_frequency": 0.01}
        frame.loc[0, list(first)] = list(first.values())
        return frame

    def skewed(metadata):
        metadata["interaction"]["skewness"] = skewness

    cohorts = [edited(halves, tmp_path, with_a_false_hit, skewed, name) for name in ("one", "other")]
    gxeflow.meta(cohorts, tmp_path / "pooled")
    found = read(tmp_path / "pooled" / FILE).iloc[0]
    assert found.se_marginal == pytest.approx(0.1 / 2**0.5, rel=1e-5)
    assert found.p_marginal == pytest.approx(chi2.sf(8 if skewness else 32, 1), rel=1e-4)
