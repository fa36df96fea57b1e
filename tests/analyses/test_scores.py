"""Polygenic scores against the dense reference, PLINK 2 and R, and their files as users have them."""

import gzip
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES, write_plink
from scipy.special import expit
from shared_material import reference

import gxeflow
from gxeflow.analyses.statistics import curve_terms, standardise

PLAIN = {"kinship": "none", "components": 0}
N, M = 1500, 300
COMPLEMENT = str.maketrans("ACGT", "TGCA")
HEADER = "###PGS CATALOG SCORING FILE\n#format_version=2.0\n#weight_type=NR\n#genome_build=GRCh37\n#citation=A, B; C\n"


class Cohort:
    def __init__(self, folder):
        rng = self.rng = np.random.default_rng(1)
        frequency, self.folder = rng.uniform(0.05, 0.95, M), folder
        self.g = rng.binomial(2, frequency, (N, M)).astype(float)
        self.g[rng.random((N, M)) < 0.01] = np.nan
        self.alleles = rng.choice(["AG", "CT", "GT", "CA", "AT", "GC"], M, p=[0.3, 0.3, 0.15, 0.15, 0.05, 0.05])
        first, second = ([pair[at] for pair in self.alleles] for at in (0, 1))
        self.listed = pd.DataFrame({"rsID": [f"rs{j}" for j in range(M)], "chr_name": np.repeat([1, 2], M // 2)})
        self.listed["chr_position"], swapped = 1000 * np.arange(1, M + 1), rng.random(M) < 0.5
        write_plink(
            folder / "g.bed", self.g, self.listed.chr_name, self.listed.rsID, self.listed.chr_position, self.alleles
        )
        self.listed["effect_allele"], self.listed["other_allele"] = np.where(swapped, [second, first], [first, second])
        self.listed["effect_weight"] = rng.normal(size=M).round(5)
        self.frequency = np.where(swapped, 1 - frequency, frequency)
        self.dosages = np.where(swapped, 2 - self.g, self.g)
        self.dosages = np.where(np.isnan(self.dosages), np.nanmean(self.dosages, 0), self.dosages)
        self.is_clear = ~np.isin(self.alleles, ["AT", "GC"])
        self.e, self.covariates = rng.standard_normal(N), rng.standard_normal((N, 2))
        self.y, self.genotypes = rng.standard_normal(N), gxeflow.read_genotypes(folder / "g.bed")

    def written(self, frame, top=HEADER, name="score.txt", **options):
        text = top + frame.to_csv(index=False, **{"sep": "\t"} | options)
        (self.folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return self.folder / name

    def scored(self, path, y=None, **options):
        return gxeflow.scores(
            self.genotypes, self.y if y is None else y, self.e, self.covariates, {"s": path}, **PLAIN | options
        )

    def sums(self, used):
        return self.dosages[:, used] @ self.listed.effect_weight[used]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return Cohort(tmp_path_factory.mktemp("scores"))


def null_design(e, covariates):
    return np.column_stack([e**0, e, covariates, covariates * e[:, None], curve_terms(standardise(e))])


@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_a_catalog_file_gives_the_reference_s_score_and_test(cohort, device):
    module, listed = reference("polygenic"), cohort.listed
    variants = [
        (*place, *pair)
        for place, pair in zip(listed[["chr_name", "chr_position"]].to_numpy(), cohort.alleles, strict=True)
    ]
    s, share = module.score(cohort.g, variants, list(listed.iloc[:, 1:].itertuples(index=False)))
    y = 0.03 * s * (1 + cohort.e) + cohort.y * np.exp(0.3 * cohort.e)
    found = cohort.scored(cohort.written(listed.iloc[:, 1:], name="PGS1.txt.gz"), y, device=device)
    (row,), values = found.scores.itertuples(), found.score_values.s.to_numpy()
    assert values - values.mean() == pytest.approx(s) and row.weight_matched == pytest.approx(share)
    wanted = module.test_score(s, y, cohort.e, cohort.covariates, null_design(cohort.e, cohort.covariates))
    assert (row.beta, row.standard_error, row.p_value) == pytest.approx(tuple(wanted.values()), rel=1e-7, abs=0)
    assert row.n_variants == cohort.is_clear.sum() and f"{M - row.n_variants} left out as A/T" in " ".join(
        found.notes.note
    )
    assert found.score_effects.beta.is_monotonic_increasing and found.score_effects.n.sum() == N


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs PLINK 2")
def test_values_are_plink_s(cohort):
    path = cohort.written(cohort.listed[cohort.is_clear].iloc[:, [0, 3, 5]], "", header=False, sep=" ")
    words = ["plink2", "--bfile", "g", "--score", path, "cols=+scoresums", "--out", "theirs"]
    subprocess.run(words, cwd=cohort.folder, check=True, capture_output=True)
    theirs = pd.read_csv(cohort.folder / "theirs.sscore", sep="\t").SCORE1_SUM
    assert cohort.scored(path).score_values.s.to_numpy() == pytest.approx(theirs, rel=1e-5, abs=1e-5)


def harmonised(listed):
    """Its own positions are another assembly's, and it lacks the other allele."""
    own = {"hm_chr": listed.chr_name, "hm_pos": listed.chr_position, "hm_inferOtherAllele": listed.other_allele}
    return listed.drop(columns=["rsID", "other_allele"]).assign(chr_position=listed.chr_position + 7, **own)


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (harmonised, {"header_text": HEADER.replace("37", "38") + "#HmPOS_build=GRCh37\n"}),
        (lambda listed: listed.assign(chr_position=listed.chr_position + 1000), {"header_text": ""}),
        (lambda listed: listed.drop(columns=["chr_name", "chr_position"]), {"sep": ";", "decimal": ","}),
        (lambda listed: listed.iloc[::-1, 1:].assign(chr_name="chr" + listed.chr_name.astype(str)), {"sep": ","}),
        (lambda listed: listed.assign(effect_allele=listed.effect_allele.str.lower()), {}),
        (
            lambda listed: listed.assign(effect_weight=np.exp(listed.effect_weight)),
            {"header_text": "#weight_type=OR\n"},
        ),
    ],
)
def test_other_forms_of_a_file_give_the_same_values(cohort, change, options):
    path = cohort.written(change(cohort.listed), options.pop("header_text", HEADER), **options)
    assert cohort.scored(path, genome_assembly="hg19").score_values.s.to_numpy() == pytest.approx(
        cohort.sums(cohort.is_clear)
    )


@pytest.mark.parametrize("is_flipped", [False, True])
def test_frequencies_tell_the_strand_of_a_t_and_c_g_variants_unless_they_are_near_a_half(cohort, is_flipped):
    listed = cohort.listed.assign(allelefrequency_effect=cohort.frequency)
    for name in ("effect_allele", "other_allele") if is_flipped else ():
        listed[name] = listed[name].str.translate(COMPLEMENT)
    minor = 0.5 - np.minimum(np.abs(cohort.frequency - 0.5), np.abs(cohort.dosages.mean(0) / 2 - 0.5))
    used = cohort.is_clear | (minor < 0.4)
    assert cohort.is_clear.sum() < used.sum() < M
    assert cohort.scored(cohort.written(listed)).score_values.s.to_numpy() == pytest.approx(cohort.sums(used))


def test_rows_that_are_not_additive_are_left_out_and_counted(cohort):
    is_plain = np.arange(M) >= 10
    found = cohort.scored(cohort.written(cohort.listed.assign(is_recessive=~is_plain)))
    assert found.score_values.s.to_numpy() == pytest.approx(cohort.sums(cohort.is_clear & is_plain))
    assert "10 left out as not additive" in " ".join(found.notes.note)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (
            lambda listed: listed,
            {"genome_assembly": "GRCh38"},
            "its header says GRCh37, and the variants are on GRCh38",
        ),
        (
            lambda listed: listed.iloc[:, 1:].assign(chr_position=listed.chr_position + 3),
            {},
            "0 of its 300 variants are used",
        ),
        (
            lambda listed: listed.assign(effect_weight=["x", *listed.effect_weight[1:]]),
            {},
            "line 7.*'x' is not a number",
        ),
        (
            lambda listed: listed.drop(columns="effect_weight"),
            {},
            "or a header that names effect_allele, effect_weight",
        ),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(cohort, change, options, words):
    with pytest.raises(gxeflow.InputError, match=rf"score\.txt.*{words}"):
        cohort.scored(cohort.written(change(cohort.listed)), **options)


@pytest.mark.parametrize("of_interactions", [False, True])
def test_weights_that_were_trained_on_these_samples_are_refused(cohort, of_interactions):
    z = (cohort.dosages - cohort.dosages.mean(0)) * (cohort.e[:, None] if of_interactions else 1)
    path = cohort.written(cohort.listed.assign(effect_weight=cohort.y @ z / (z**2).sum(0)))
    with pytest.raises(gxeflow.InputError, match="they were trained on them"):
        cohort.scored(path)
    with pytest.raises(gxeflow.InputError, match="made from the trait itself"):
        gxeflow.scores(cohort.g, cohort.y, cohort.e, scores=cohort.y + 0.1 * cohort.covariates[:, 0], **PLAIN)


def test_a_lasso_that_was_trained_on_these_samples_is_refused(cohort):
    g = standardise(cohort.dosages)
    z = (y := cohort.y * np.exp(0.5 * cohort.e)) @ g / N**0.5 / y.std()
    weights = np.sign(z) * (np.abs(z) - 1.3).clip(0) / cohort.dosages.std(0)
    with pytest.raises(gxeflow.InputError, match="they were trained on them"):
        cohort.scored(cohort.written(cohort.listed.assign(effect_weight=weights)[weights != 0]), y)


@pytest.mark.parametrize(
    ("kind", "is_ratio", "has_column"),
    [("Odds Ratio", True, False), ("OR", False, False), ("OR", False, True), ("log(OR)", False, False)],
)
def test_a_header_that_names_a_ratio_may_have_its_logarithms(cohort, kind, is_ratio, has_column):
    logs = cohort.listed.effect_weight.abs() * (3 if has_column or "log" in kind else 0.1) + 0.01
    wanted = cohort.scored(cohort.written(cohort.listed.assign(effect_weight=logs))).score_values
    listed = cohort.listed.assign(
        effect_weight=np.exp(logs) if is_ratio else logs, **{"OR": np.exp(logs)} if has_column else {}
    )
    found = cohort.scored(cohort.written(listed, f"#weight_type={kind}\n"))
    pd.testing.assert_frame_equal(found.score_values, wanted, rtol=1e-5)
    assert found.notes.note.str.contains("logarithms").sum() == ("log" not in kind)


def test_a_repeated_row_counts_once_and_rows_that_disagree_not_at_all(cohort):
    clear = cohort.listed[cohort.is_clear]
    found = cohort.scored(cohort.written(pd.concat([clear, clear[1:40], clear[:1].assign(effect_weight=0.5)])))
    assert found.score_values.s.to_numpy() == pytest.approx(cohort.sums(clear.index[1:]), abs=1e-3)
    assert found.notes.note.str.contains("39 left out as copies.*2 left out as one allele's rows").sum() == 1


def test_the_verdict_tells_amplification_from_an_effect_that_changes_sign():
    rng = np.random.default_rng(2)
    g, (s, e, noise) = rng.binomial(2, 0.3, (20_000, 2)), rng.standard_normal((3, 20_000))
    traits = {
        "amplified": (0.5 * s + noise) * np.exp(0.2 * e),
        "crossing": 0.1 * s * e + noise,
        "plain": 0.5 * s + noise,
    }
    found = gxeflow.scores(g, pd.DataFrame(traits), e, scores=s, **PLAIN).scores
    assert found.verdict.tolist() == ["scale", "holds", "none"] and found.p_value[0] < 1e-20


IN_R = """
d <- read.delim("d.tsv"); d$s <- (d$s - mean(d$s)) / sqrt(mean((d$s - mean(d$s))^2)); d$e <- d$e - mean(d$e)
right <- "~ e * age + s + I(s^2) + s:age + s:e"
fits <- list(glm(paste("case", right), binomial, d, epsilon = 1e-14),
             glm(paste("count", right), poisson, d, epsilon = 1e-14),
             survival::coxph(as.formula(paste("survival::Surv(time, event)", right)), d))
x <- model.matrix(fits[[1]])
parts <- x %*% vcov(fits[[1]]) * residuals(fits[[1]], "response") / (1 - hatvalues(fits[[1]]))
effects <- sapply(fits, function(fit) coef(fit)[["e:s"]])
cat(sprintf("%.12g", c(effects, sqrt(sum(parts[, "e:s"]^2)), sqrt(vcov(fits[[3]])["e:s", "e:s"]))))
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_diseases_counts_and_events_have_r_s_estimates(tmp_path, device):
    rng = np.random.default_rng(3)
    s, e, age = rng.standard_normal((3, 3000))
    time = rng.exponential(np.exp(-(risk := 0.5 * s + 0.3 * e + 0.2 * s * e + 0.2 * age)))
    table = pd.DataFrame({"s": s, "e": e, "age": age, "case": 1 * (rng.random(3000) < expit(risk - 1))})
    table = table.assign(count=rng.poisson(np.exp(risk / 2)), time=time.clip(max=0.5), event=1 * (time < 0.5))
    table.to_csv(tmp_path / "d.tsv", sep="\t", index=False)
    (tmp_path / "fit.R").write_text(IN_R)
    printed = subprocess.run(["Rscript", "fit.R"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    *effects, of_case, of_event = map(float, printed.split())
    types = {"count": {"type": "count"}, "event": {"type": "survival", "time": "time"}}
    options = {"table": table, "trait_types": types, "exposure_curve": False, "device": device} | PLAIN
    found = gxeflow.scores(
        rng.binomial(2, 0.3, (3000, 2)), ["case", "count", "event"], "e", "age", {"pgs": "s"}, **options
    )
    assert found.scores.beta.to_numpy() == pytest.approx(effects, rel=1e-5)
    assert found.scores.standard_error[0] == pytest.approx(of_case, rel=1e-5)
    assert found.scores.standard_error[2] == pytest.approx(of_event, rel=0.1)
    cells = found.score_cells.query("trait == 'case'").groupby("quintile")[["n", "n_cases"]].sum()
    assert cells.n_cases.tolist() == table.case.groupby(pd.qcut(s, 5), observed=True).sum().tolist() and set(
        cells.n
    ) == {600}


def test_gaps_categories_visits_and_relatives():
    rng = np.random.default_rng(4)
    g, (s, noise, e), diet = (
        rng.binomial(2, 0.3, (4000, 2)),
        rng.standard_normal((3, 4000)),
        rng.choice(list("abc"), 4000),
    )
    y, has = 0.4 * s * (diet == "c") + noise, np.arange(4000) >= 500
    gapped = gxeflow.scores(g, y, pd.Series(diet), scores=np.where(has, s, np.nan), **PLAIN).scores
    alone = gxeflow.scores(g[has], y[has], pd.Series(diet[has]), scores=s[has], **PLAIN).scores
    assert gapped.contrast.tolist() == ["b vs a", "c vs a"] and set(gapped.n_samples) == {3500}
    assert gapped.beta.to_numpy() == pytest.approx(alone.beta) and gapped.beta[1] == pytest.approx(0.4, abs=0.12)

    once = gxeflow.scores(g, y, e, scores=s, **PLAIN).scores.standard_error[0]
    twins = np.column_stack([np.arange(4000), 4000 + np.arange(4000), np.full(4000, 0.5)])
    twice = gxeflow.scores(
        *(np.concatenate([one, one]) for one in (g, y, e)), scores=np.tile(s, 2), kinship=twins, components=0
    )
    assert twice.scores.standard_error[0] == pytest.approx(once, rel=0.02)

    visits = pd.DataFrame({"age": np.tile([0.0, 1, 2], 4000)}, pd.Index(np.arange(4000).repeat(3)))
    visits["y"] = (noise + 0.3 * s).repeat(3) + 0.1 * s.repeat(3) * visits.age + 0.5 * rng.standard_normal(12_000)
    found = gxeflow.scores(g, "y", "age", scores=s, table=visits, visit_column="age", **PLAIN).scores
    assert found.beta[0] == pytest.approx(0.1, abs=0.02) and found.standard_error[0] == pytest.approx(
        0.5 / 8000**0.5, rel=0.1
    )


@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_scores_that_are_fitted_together_have_the_results_of_each_alone(device):
    rng = np.random.default_rng(5)
    g, (e, age, y, plain, other) = rng.binomial(2, 0.3, (1000, 2)), rng.standard_normal((5, 1000))
    # Some make columns redundant: the score's own square, or all of it in two strata.
    scores = {"plain": plain, "two values": 1.0 * (other > 0), "partly": other * (e > np.median(e))}
    scores |= {"gaps": np.where(age > 1, np.nan, other), "aged": 2 * age}
    traits = pd.DataFrame({"y": y + 0.2 * plain, "disease": 1.0 * (y + 0.2 * plain > 0.5)})
    with pytest.warns(UserWarning, match="score '(aged|constant)'"):
        together = gxeflow.scores(g, traits, e, age, scores | {"constant": 0 * e}, device=device, **PLAIN)
    for name in ("plain", "two values", "partly", "gaps"):
        alone = gxeflow.scores(g, traits, e, age, {name: scores[name]}, device="cpu", **PLAIN)
        for table in ("scores", "score_effects"):
            found, wanted = (
                getattr(one, table).query("score == @name", local_dict={"name": name}) for one in (together, alone)
            )
            numbers = ["beta", "standard_error"]
            assert len(wanted) and found[numbers].to_numpy() == pytest.approx(wanted[numbers].to_numpy(), nan_ok=True)
    assert together.missing.reason.str.contains("'constant'.* the same in every sample").sum() == 2
    assert together.missing.reason.str.contains("'aged'.* cannot be estimated").sum() == 2


def test_a_score_of_two_values_has_its_own_effect_in_each_stratum():
    rng = np.random.default_rng(6)
    g, (e, noise), carries = (
        rng.binomial(2, 0.3, (4000, 2)),
        rng.standard_normal((2, 4000)),
        1.0 * (rng.random(4000) < 0.2),
    )
    liability = noise + 0.5 * carries / carries.std()
    found = gxeflow.scores(
        g, pd.DataFrame({"y": liability, "disease": 1.0 * (liability > 1)}), e, scores=carries, **PLAIN
    )
    assert found.scores.beta_score.tolist() == pytest.approx([0.5, 0.85], abs=0.1)
    assert found.score_effects.beta.tolist() == pytest.approx([0.5] * 4 + [0.85] * 4, abs=0.2)
    crossed = gxeflow.scores(g, noise + 0.5 * (carries - carries.mean()) * e, e, scores=carries, **PLAIN)
    amplified = gxeflow.scores(g, noise + carries * (2 + 0.4 * e), e, scores=carries, **PLAIN)
    assert [crossed.scores.verdict[0], amplified.scores.verdict[0]] == ["holds", "size only"]
