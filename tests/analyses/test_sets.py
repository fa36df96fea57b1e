"""The tests of sets against the dense reference and a dense logistic fit, and the files that list them."""

import numpy as np
import pandas as pd
import pytest
from cohorts import write_plink
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from shared_material import reference

import gxeflow
from gxeflow.analyses.sets.tails import log_mixture_tail, log_tails_of_cases
from gxeflow.analyses.statistics import curve_terms, standardise

PLAIN = {"kinship": "none", "components": 0}
N, GENES, SIZE = 5001, 6, 15


@pytest.fixture(scope="module")
def exome(tmp_path_factory):
    """The first variant of each gene is common, and the counted allele of every third is the major one."""
    folder, rng, places = tmp_path_factory.mktemp("sets"), np.random.default_rng(1), np.arange(GENES * SIZE)
    rare = rng.binomial(2, np.where(places % SIZE, np.exp(rng.uniform(-8.5, -5, len(places))), 0.2), (N, len(places)))
    ids, counts = np.array([f"v{j}" for j in places]).reshape(GENES, SIZE), np.where(places % 3, rare, 2 - rare)
    write_plink(
        folder / "g.bed", counts, 1 + places // SIZE // 3, ids.ravel(), 100 * (1 + places), ["AG"] * len(places)
    )
    (folder / "sets.txt").write_text("".join(f"G{k} {1 + k // 3} 1 {','.join(own)}\n" for k, own in enumerate(ids)))
    (folder / "sets.bed").write_text(
        "".join(f"chr{1 + k // 3}\t{1500 * k}\t{1500 * (k + 1)}\tG{k}\n" for k in range(GENES))
    )
    kinds = "".join(f"v{j} G{j // SIZE} {['LoF', 'missense'][j % 2]}\n" for j in places if j % 5)
    (folder / "kinds.txt").write_text(kinds)
    genes = [rare[:, SIZE * k + 1 : SIZE * (k + 1)].astype(float) for k in range(GENES)]
    return folder, gxeflow.read_genotypes(folder / "g.bed"), genes, rng.standard_normal((4, N))


def null_design(e, age):
    return np.column_stack([e**0, e, age, age * e, curve_terms(standardise(e))])


def dense_tests(module, g, y, e, x):
    """The reference's, except that allowing for skew adds at most 0.3 deviations to the burden's plain z."""
    found, (columns, weights) = module.test_set(g, y, e, x, variances := module.noise(y, x)), module.pooled(g)
    design = np.column_stack([(columns * weights).sum(1) * e, y, x, columns]) / np.sqrt(variances)[:, None]
    hat = (known := design[:, 2:]) * (inverse := np.linalg.pinv(known)).T
    burden, residual = (design[:, :2] - known @ (inverse @ design[:, :2])).T
    plain = abs(burden @ residual) / np.linalg.norm(burden * residual / np.sqrt((1 - hat.sum(1)).clip(1e-6)))
    p_burden = max(found["p_burden"], 2 * stats.norm.sf(plain + 0.3))
    return found | {"p_burden": p_burden, "p_value": module.cauchy([p_burden, found["p_skat"]])}


@pytest.mark.parametrize("is_binary", [False, True])
def test_a_quantitative_trait_has_the_reference_s_tests(exome, is_binary):
    (folder, genotypes, genes, (e, age, noise, _)), module = exome, reference("gene_sets")
    e = 1.0 * (e > 0.5) if is_binary else e
    y = genes[0].sum(1) * (1 + 0.6 * e) + genes[1].sum(1) + age + np.exp(0.5 * noise + 0.2 * e)
    found = gxeflow.sets(genotypes, y, e, age, folder / "sets.txt", **PLAIN).sets
    x = null_design(e, age)[:, : 4 if is_binary else None]
    wanted = pd.DataFrame([dense_tests(module, own[:, own.any(0)], y, e, x) for own in genes])
    # Those who carry nothing enter only to the first order in the main effects, which are large in the first two sets.
    own, dense = np.log(found[list(wanted)].to_numpy()), np.log(wanted.to_numpy())
    assert own[:2] == pytest.approx(dense[:2], rel=5e-3, abs=2e-3) and own[2:] == pytest.approx(dense[2:], abs=2e-3)
    assert found.n_carriers.tolist() == [own.any(1).sum() for own in genes]
    assert found.n_variants.tolist() == [own.any(0).sum() for own in genes]
    assert found.beta_burden[0] == pytest.approx(0.6 / 0.85, abs=3 * found.se_burden[0]) and found.p_value[0] < 1e-4
    assert (found.p_main < 1e-6).tolist() == [True, True, False, False, False, False]


def test_a_disease_has_the_score_test_of_a_converged_logistic_model(exome):
    (folder, genotypes, genes, (e, age, noise, _)), module = exome, reference("gene_sets")
    cases = 1.0 * (stats.norm.cdf(noise) < expit(-0.5 + 0.4 * e + genes[0].sum(1) * (0.5 + 1.2 * e) + genes[1].sum(1)))
    found, wanted = gxeflow.sets(genotypes, cases, e, age, folder / "sets.txt", **PLAIN).sets, []
    for g, weights in (module.pooled(own[:, own.any(0)]) for own in genes):
        x, z = np.column_stack([null_design(e, age), g]), g @ weights / 25 * (e - e.mean())
        slopes = np.zeros(x.shape[1])
        for _ in range(12):
            risk = expit(x @ slopes)
            slopes += np.linalg.solve(gram := (x.T * (w := risk * (1 - risk))) @ x, x.T @ (cases - risk))
        z -= x @ np.linalg.solve(gram, x.T @ (w * z))
        wanted.append((z @ (cases - risk) / (w @ z**2), (w @ z**2) ** -0.5))
    beta, se = np.transpose(wanted)
    assert found.beta_burden.to_numpy() == pytest.approx(beta, rel=0.01, abs=2e-3)
    assert found.se_burden.to_numpy() == pytest.approx(se, rel=0.03)
    assert found.p_value[0] < 1e-4 < found.p_value[1:].min() and found.p_main[1] < 1e-4


def test_carriers_who_all_have_a_trait_s_floor_show_no_more_than_chance_allows(exome):
    folder, genotypes, genes, (e, age, noise, draws) = exome
    carriers = genes[2].any(1)
    y = np.exp(noise) * ((draws > 2) & ~carriers)
    by_chance = (y == 0).mean() ** carriers.sum()
    assert gxeflow.sets(genotypes, y, e, age, folder / "sets.txt", **PLAIN).sets.p_main[2] > by_chance > 1e-4


def test_regions_a_set_list_and_dosages_give_one_result(exome):
    folder, genotypes, _, (e, age, y, _) = exome
    wanted = gxeflow.sets(genotypes, y, e, age, folder / "sets.txt", **PLAIN).sets
    listed = (folder / "sets.txt").read_text()
    (folder / "saved.csv").write_text(
        "My sets\r\ngene;chr;pos;ids\r\n\r\n" + listed.replace(" ", ";").replace("\n", "\r\n")
    )
    (folder / "regions.txt").write_text((folder / "sets.bed").read_text())
    for name in ("sets.bed", "regions.txt", "saved.csv"):
        pd.testing.assert_frame_equal(gxeflow.sets(genotypes, y, e, age, folder / name, **PLAIN).sets, wanted)
    values = genotypes.to_numpy()
    (folder / "numbered.txt").write_text(listed.replace("v", ""))
    blurred = values + np.select([values == 0, values == 2], [0.001, -0.001]) * (np.arange(N) % 7 == 0)[:, None]
    found = gxeflow.sets(blurred, y, e, age, folder / "numbered.txt", **PLAIN).sets
    assert found.p_value.to_numpy() == pytest.approx(wanted.p_value, rel=1e-3)


def test_masks_take_the_annotations_that_they_name(exome):
    folder, genotypes, genes, (e, _, y, _) = exome
    masks = {"LoF": ["LoF"], "rest": ["missense", "NULL"]}
    found = gxeflow.sets(
        genotypes, y, e, None, folder / "sets.bed", annotation=folder / "kinds.txt", masks=masks, **PLAIN
    ).sets
    is_lof = [(j % 2 == 0 and j % 5 > 0) for j in range(1, SIZE)]
    assert found["mask"].tolist() == ["LoF", "rest"] * GENES
    assert found.n_carriers[:2].tolist() == [genes[0][:, own].any(1).sum() for own in (is_lof, np.logical_not(is_lof))]
    unlisted = gxeflow.sets(genotypes, y, e, annotation=folder / "kinds.txt", masks={"LoF": ["LoF"]}, **PLAIN).sets
    assert unlisted.p_value.tolist() == found.p_value[::2].tolist()
    with pytest.raises(
        gxeflow.InputError, match="has no annotation 'lof', which the mask 'm' names; it has LoF, missense"
    ):
        gxeflow.sets(genotypes, y, e, annotation=folder / "kinds.txt", masks={"m": ["lof"]}, **PLAIN)


def test_an_annotation_that_is_missing_or_in_another_case_is_not_passed_over(exome, tmp_path):
    folder, genotypes, _, (e, _, y, _) = exome
    options = {"annotation": tmp_path / "kinds.txt", "masks": {"m": ["LoF"]}} | PLAIN
    options["annotation"].write_text(text := (folder / "kinds.txt").read_text())
    notes = gxeflow.sets(genotypes, y, e, None, folder / "sets.txt", **options).notes.note
    assert notes.str.contains(f": {GENES * SIZE - len(text.splitlines())} of the sets' .* have no line").sum() == 1
    options["annotation"].write_text(text.replace("LoF", "LOF", 1))
    with pytest.raises(gxeflow.InputError, match="has both 'LoF' and 'LOF'"):
        gxeflow.sets(genotypes, y, e, None, folder / "sets.txt", **options)


def test_ids_that_are_not_genotyped_are_counted(exome, tmp_path):
    _, genotypes, _, (e, _, y, _) = exome
    (tmp_path / "sets.txt").write_text("A 1 1 v0,v1,v2,w3,w4\nB 9 1 w5,w6\n")
    with pytest.warns(UserWarning, match="2 of the sets' 5 variants are not in the genotypes"):
        found = gxeflow.sets(genotypes, y, e, None, tmp_path / "sets.txt", **PLAIN)
    assert found.notes.note.str.contains(f"use {found.sets.n_variants[0]} of their 3 genotyped").sum() == 1


def test_an_extreme_carrier_makes_no_burden(tmp_path):
    rng, n = np.random.default_rng(0), 5000
    g, e = rng.binomial(2, 0.002, (n, 15)), 1.0 * (rng.random(n) < 0.2)
    y = np.exp(rng.standard_normal(n))
    y[np.flatnonzero(g.any(1) & (e > 0))[:4]] = 30, 35, 40, 45
    (tmp_path / "sets.txt").write_text(f"A 1 1 {','.join(map(str, range(15)))}\n")
    found = gxeflow.sets(g, y, e, None, tmp_path / "sets.txt", **PLAIN).sets
    assert found.p_burden[0] > 1e-3


def test_a_first_set_that_lacks_a_cell_is_not_taken_for_a_title(exome, tmp_path):
    _, genotypes, _, (e, _, y, _) = exome
    (tmp_path / "sets.txt").write_text("A 100 v1,v2\nB 1 200.0 v3,v4\n")
    with pytest.raises(gxeflow.InputError, match="line 1: a set must have"):
        gxeflow.sets(genotypes, y, e, None, tmp_path / "sets.txt", **PLAIN)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("GENE1 1 5 rs1,rs2\n", "none of its sets has a variant of the genotypes"),
        ("GENE1 1 5 v1,v2\nGENE2 v3\n", "line 2.*a set must have a name, a chromosome, a position and its IDs"),
        ("=A1() 1 5 v1,v2\n", "a spreadsheet would run the set"),
    ],
)
def test_a_faulty_list_is_refused(exome, tmp_path, text, words):
    _, genotypes, _, (e, _, y, _) = exome
    (tmp_path / "sets.txt").write_text(text)
    with pytest.raises(gxeflow.InputError, match=words):
        gxeflow.sets(genotypes, y, e, None, tmp_path / "sets.txt", **PLAIN)


def test_what_cannot_be_tested_says_why(exome):
    folder, genotypes, genes, (e, _, y, other) = exome
    exposed = 1.0 * (e > 0) * ~genes[0].any(1)
    traits = pd.DataFrame({"y": y, "n": (other**2).round()})
    pairs = np.array([[0, 1, 0.25]])
    options = {"trait_types": {"n": {"type": "count"}}, "components": 0, "kinship": pairs}
    found = gxeflow.sets(genotypes.to_numpy(), traits, exposed, None, numbered(folder), **options)
    assert (
        found.sets.p_value.isna().tolist() == [True] + [False] * 5
        and "do not differ in the exposure" in found.sets.note[0]
    )
    notes = " ".join(found.notes.note)
    assert "so it is skipped by sets" in notes and "sets cannot allow for relatives" in notes
    few = gxeflow.sets(genotypes, y, e, None, folder / "sets.txt", maf=1e-4, **PLAIN).sets
    assert set(few.note) == {"fewer than 5 carriers"} and few.beta_burden.isna().all()


def numbered(folder):
    (path := folder / "by_number.txt").write_text((folder / "sets.txt").read_text().replace("v", ""))
    return path


@given(df=st.integers(1, 30), height=st.floats(0.01, 200), size=st.floats(1e-6, 1e6))
def test_a_mixture_of_equal_parts_is_a_chi_square(df, height, size):
    statistic = stats.chi2.isf(np.exp(-height), df)
    assert log_mixture_tail(size * statistic, np.full(df, size)) == pytest.approx(-height, abs=0.16)


def test_the_tails_of_few_cases_are_those_of_a_simulation():
    rng = np.random.default_rng(0)
    loadings, chances = rng.lognormal(size=200), np.full(200, 0.01)
    sums = ((rng.random((100_000, 200), np.float32) < 0.01) - chances) @ loadings
    at = np.quantile(np.abs(sums), 0.998)
    assert np.exp(log_tails_of_cases(at, loadings, chances, 0)) == pytest.approx(0.002, rel=0.35)
    assert 2 * stats.norm.sf(at / sums.std()) < 2e-4
