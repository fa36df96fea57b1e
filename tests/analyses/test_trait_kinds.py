"""The scans of times to an event, ordered categories, counts and visits, against the dense forms and R."""

import shutil
import subprocess

import cohorts
import kinds
import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2
from shared_material import reference

import gxeflow
from gxeflow.analyses.scan import weights
from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
on_each_device = pytest.mark.parametrize("device", cohorts.DEVICE_NAMES)
needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
PLAIN = {"exposure_curve": False, "exposure_by_covariates": False}
EFFECTS = ["beta_g", "beta", "se_g", "standard_error", "beta_marginal", "se_marginal"]


def cohort(seed, n=1500, m=12, main=0.5, product=0.4, **options):
    rng = np.random.default_rng(seed)
    g, table = cohorts.genotypes(rng, n, m, dosages=options.pop("dosages", False)), kinds.people(rng, n)
    first = np.nan_to_num(g[:, 0] - np.nanmean(g[:, 0]))
    return g, kinds.with_traits(rng, table, first * (main + product * table.e), **options)


def scan(g, table, trait, exposure="e", covariates="c", **options):
    options = kinds.UNADJUSTED | {"trait_types": kinds.types_of(trait), "device": "cpu"} | options
    return gxeflow.scan(g, trait, exposure, covariates, table=table, **options)


def in_r(folder, table, program):
    table.to_csv(folder / "d.tsv", sep="\t", index=False)
    (folder / "fit.R").write_text(f'd <- read.delim("d.tsv")\ncat(sprintf("%.12g", {{{program}}}))')
    return np.array(subprocess.check_output(["Rscript", "fit.R"], cwd=folder, text=True).split(), float)


def filled(g):
    return np.where(np.isnan(g), np.nanmean(g, 0), g)


@on_each_device
@pytest.mark.parametrize(("events", "dosages"), [(0.25, False), (0.03, True)])
def test_a_time_to_event_gives_the_dense_scan(device, events, dosages):
    g, table = cohort(1, events=events, dosages=dosages, main=0.8)
    found = scan(g, table, "event", device=device, **PLAIN).variants
    times = (table[name].to_numpy() for name in ("entry", "end"))
    dense = reference("survival").scan(
        g, *times, table.event.to_numpy() == 1, table.e.to_numpy(), table[["e", "c"]].to_numpy()
    )
    wanted = pd.DataFrame(dense)
    assert found.refitted.tolist() == wanted.p_ratio.notna().tolist() and 0 < found.refitted.sum() < len(found)
    for name in ("beta", "standard_error", "p_value", "beta_marginal", "p_marginal"):
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, err_msg=name)
    assert (found.n_events == table.event.sum()).all()


FITS = {
    "event": "survival::coxph(survival::Surv(entry, end, event) ~ TERMS, d, eps = 1e-11, timefix = FALSE)",
    "pain": 'MASS::polr(factor(pain) ~ TERMS, d, method = "probit", Hess = TRUE, control = list(reltol = 1e-15))',
    "count": "glm(count ~ TERMS + offset(log_years), poisson, d, epsilon = 1e-13)",
}


@needs_r
@pytest.mark.parametrize(
    ("trait", "n", "within"),
    [("event", 1500, 1e-6), ("event", COARSE_FROM_SAMPLES, 1e-6), ("pain", 1500, 1e-4), ("count", 1500, 1e-6)],
)
def test_a_hit_is_fitted_as_r_fits_it(tmp_path, trait, n, within):
    g, table = cohort(2, n, m=1)
    both, alone = (FITS[trait].replace("TERMS", terms) for terms in ("g * e + c * e", "g + c * e"))
    program = f"""both <- {both}; alone <- {alone}; errors <- function(fit) sqrt(diag(vcov(fit)))
        c(coef(both)[c("g", "g:e")], errors(both)[c("g", "g:e")], coef(alone)["g"], errors(alone)["g"])"""
    wanted = in_r(tmp_path, table.assign(g=filled(g)[:, 0], e=table.e - table.e.mean()), program)
    found = scan(g, table, trait, exposure_curve=False, errors="model").variants.iloc[0]
    assert found.refitted
    np.testing.assert_allclose(found[EFFECTS].astype(float), wanted, rtol=within)


@needs_r
@pytest.mark.parametrize("trait", ["event", "pain", "count"])
def test_effects_in_each_level_and_a_leads_strata_are_those_of_r(tmp_path, trait):
    rng = np.random.default_rng(3)
    g, table = rng.binomial(2, 0.3, (2500, 1)).astype(float), kinds.people(rng, 2500)
    table = kinds.with_traits(rng, table, g[:, 0] * table.group.map({"a": 0, "b": 0.9, "c": 0.3}))
    program = f"""fit <- {FITS[trait].replace("TERMS", "group + c + g:group")}
        own <- grep(":g", names(coef(fit)), value = TRUE)
        c(coef(fit)[own], sqrt(diag(vcov(fit)))[own])"""
    wanted = in_r(tmp_path, table.assign(g=g[:, 0]), program).reshape(2, 3)
    found = scan(g, table, trait, "group", errors="model", lead_p=1e-4, **PLAIN)
    row = found.variants.iloc[0]
    np.testing.assert_allclose(
        [[row[f"{name}_in_{level}"] for level in "abc"] for name in ("beta", "se")], wanted, rtol=2e-4
    )
    np.testing.assert_allclose(found.lead_effects.beta, wanted[0], atol=2e-3)
    np.testing.assert_allclose(found.lead_effects.standard_error, wanted[1], rtol=0.03)


@on_each_device
@pytest.mark.parametrize("errors", ["robust", "model"])
def test_effects_in_each_level_are_those_of_least_squares(device, errors):
    g, table = cohort(4, m=3)
    found = scan(g, table, "c", "group", None, errors=errors, device=device, **PLAIN).variants
    levels = pd.get_dummies(table.group).to_numpy(float)
    for variant, own in enumerate(filled(g).T):
        x = np.hstack([levels * own[:, None], levels])
        beta, bread = np.linalg.lstsq(x, table.c)[0], np.linalg.inv(x.T @ x)
        row = found[found.id == variant].iloc[-1]
        np.testing.assert_allclose(row[[f"beta_in_{level}" for level in "abc"]].astype(float), beta[:3], rtol=1e-5)
        plain = np.sqrt(bread.diagonal() * np.sum((table.c - x @ beta) ** 2) / (len(x) - 6))[:3]
        within = 1e-5 if errors == "model" else 0.15
        np.testing.assert_allclose(row[[f"se_in_{level}" for level in "abc"]].astype(float), plain, rtol=within)


@on_each_device
def test_ordered_categories_take_one_step_from_the_latent_scale(device):
    g, table = cohort(5, main=0, product=0)
    x, e = np.column_stack([np.ones(len(g)), table.e, table.c]), (table.e - table.e.mean()).to_numpy()
    r, w = reference("latent").latent(table.pain.to_numpy(), x)
    found = scan(g, table, "pain", device=device, errors="model", refit=False, **PLAIN).variants
    for row, own in zip(found.itertuples(), filled(g).T, strict=True):
        whole = np.column_stack([x, own, own * e])
        inverse = np.linalg.inv(whole.T @ (w[:, None] * whole))
        assert row.beta == pytest.approx((inverse @ whole.T @ r)[-1], abs=1e-4)
        assert row.standard_error == pytest.approx(inverse[-1, -1] ** 0.5, rel=1e-4)


@on_each_device
def test_a_count_is_tested_by_a_sandwich_at_the_model_with_the_variant(device):
    g, table = cohort(19, m=1)
    x, y = np.column_stack([np.ones(len(g)), table.e, table.c, filled(g)]), table["count"].to_numpy()
    beta, product = np.zeros(4), filled(g)[:, 0] * table.e.to_numpy()
    for _ in range(30):
        w = np.exp(x @ beta + table.log_years.to_numpy())
        beta += np.linalg.solve(x.T @ (w[:, None] * x), x.T @ (y - w))
    parts = (y - w) * (product - x @ np.linalg.solve(x.T @ (w[:, None] * x), x.T @ (w * product)))
    found = scan(g, table, "count", device=device, **PLAIN).variants.iloc[0]
    assert found.refitted and found.p_value == pytest.approx(chi2.sf(parts.sum() ** 2 / (parts @ parts), 1), rel=1e-5)


def visited(seed, n=600, m=8, slope=0.0, **options):
    rng = np.random.default_rng(seed)
    g = cohorts.genotypes(rng, n, m, **options)
    first = np.nan_to_num(g[:, 0] - np.nanmean(g[:, 0]))
    return g, kinds.visits(rng, kinds.people(rng, n), 0.3 * first, slope * first)


@on_each_device
@pytest.mark.parametrize(("exposure", "dosages"), [("age", False), ("smokes", True), ("e", False)])
def test_visits_give_the_dense_scan(device, exposure, dosages):
    g, table = visited(6, slope=0.2, dosages=dosages)
    shuffled = table.sample(frac=1, random_state=0)
    found = scan(g, shuffled, "sbp", exposure, visit_column="age", device=device, **PLAIN).variants
    dense, ones, time = reference("repeated"), np.ones(len(table)), (table.age - table.age.mean()) / table.age.std()
    x, t = np.column_stack([ones, table[exposure], table.c]), np.column_stack([ones, time])
    null = dense.null_model(table.index.to_numpy(), table.sbp.to_numpy(), table[exposure].to_numpy(float), x, t)
    wanted = pd.DataFrame(dense.scan(g, null))
    for name in wanted:
        np.testing.assert_allclose(
            found[name], wanted[name], rtol=2e-3, atol=2e-5 * name.startswith("beta"), err_msg=name
        )
    assert (found.n == len(g)).all()


@needs_r
def test_visits_agree_with_lmer_and_geeglm(tmp_path):
    g, table = visited(7, n=1200, m=1)
    data = table.assign(g=filled(g)[table.index, 0], id=table.index, t=(table.age - table.age.mean()) / 10)
    program = """mixed <- coef(summary(lme4::lmer(sbp ~ g * t + c + (t | id), d, REML = FALSE)))["g:t", 1:2]
        gee <- coef(summary(geepack::geeglm(sbp ~ g * t + c, id = id, data = d, corstr = "exchangeable")))["g:t", 1:2]
        c(mixed, unlist(gee)) / 10"""
    mixed, mixed_error, gee, gee_error = in_r(tmp_path, data, program)
    found, by_model = (
        scan(g, table, "sbp", "age", visit_column="age", errors=errors, **PLAIN).variants.iloc[0]
        for errors in ("robust", "model")
    )
    assert abs(found.beta - mixed) < 0.02 * mixed_error and by_model.standard_error == pytest.approx(
        mixed_error, rel=0.01
    )
    assert abs(found.beta - gee) < 0.6 * gee_error and 0.85 < found.standard_error / gee_error < 1.02


def verdict_of(found):
    return found.lead_variants.query("test == 'interaction'").iloc[0]


@pytest.mark.parametrize(("is_real", "verdict"), [(True, "holds"), (False, "first visit")])
def test_a_birth_cohorts_effect_does_not_pass_for_a_trajectory(is_real, verdict):
    g, table = visited(8, n=4000, m=1, slope=0.6 * is_real, missing=0)
    if not is_real:
        table["sbp"] += 0.12 * (g[table.index, 0] - g.mean()) * (table.groupby(level=0).age.transform("min") - 50)
    found = scan(g, table, "sbp", "age", visit_column="age")
    lead = verdict_of(found)
    assert lead.verdict == verdict and (lead.p_beyond_first_visit < 1e-6) == is_real
    assert found.lead_effects.beta.is_monotonic_increasing


def test_a_stratum_of_visits_without_carriers_has_no_effect_in_a_large_study():
    g, table = visited(9, n=COARSE_FROM_SAMPLES, m=12, missing=0)
    g[:] = np.random.default_rng(0).random(g.shape) < 0.1
    g[table.index[table.e > table.e.quantile(0.7)]] = 0
    effects = scan(g, table, "sbp", "e", visit_column="age", lead_p=1, clump_r2=0).lead_effects
    assert len(effects) == 4 * 12 and effects.beta.isna().equals(effects.stratum.str.startswith(">"))


@pytest.mark.parametrize("is_real", [True, False])
def test_frailty_does_not_pass_for_an_interaction(is_real):
    rng, n = np.random.default_rng(9), 19_000
    g, table = rng.binomial(2, 0.4, (n, 1)).astype(float), kinds.people(rng, n)
    effect = -0.3 * g[:, 0] * table.e if is_real else 1.5 * g[:, 0] + table.e + np.log(rng.gamma(0.7, 1, n))
    found = scan(g, kinds.with_traits(rng, table, effect, events=0.5), "event", lead_p=1e-4)
    lead = verdict_of(found)
    assert (lead.verdict == "holds") == is_real == (lead.p_beyond_frailty < 0.01)


@needs_r
def test_a_leads_curves_are_those_of_survfit(tmp_path):
    rng = np.random.default_rng(10)
    g, table = rng.binomial(2, 0.4, (2000, 1)).astype(float), kinds.people(rng, 2000)
    table = kinds.with_traits(rng, table, 1.2 * g[:, 0] * (table.sex == "m"))
    curves = scan(g, table, "event", "sex", lead_p=1e-4).lead_survival
    assert len(curves.groupby(["genotype", "stratum"])) == 6
    own = curves[(curves.genotype == 1) & (curves.stratum == "m")]
    program = f"""fit <- survival::survfit(survival::Surv(entry, end, event) ~ 1, d)
        at <- summary(fit, c({", ".join(map(str, own.time))})); c(at$surv, at$lower)"""
    wanted = in_r(tmp_path, table[(g[:, 0] == 1) & (table.sex == "m")], program)
    np.testing.assert_allclose([*own.survival, *own.ci_low], wanted, rtol=1e-5)


@on_each_device
@pytest.mark.parametrize("trait", ["event", "pain", "count", "sbp"])
def test_twins_with_one_trait_count_once_and_gaps_drop_their_samples(device, trait):
    g, table = visited(11, n=900, m=30) if trait == "sbp" else cohort(11, n=900, m=30, product=0)
    options = {"device": device, "visit_column": "age" if trait == "sbp" else None, **PLAIN}
    table[trait] = table[trait].mask(table.index < 100)
    alone = scan(g[100:], table[table.index >= 100].rename(lambda at: at - 100), trait, "group", **options).variants
    pairs = np.column_stack([np.arange(900), np.arange(900, 1800), np.full(900, 0.5)])
    twice = pd.concat([table, table.rename(lambda at: at + 900)])
    found = scan(np.vstack([g, g]), twice, trait, "group", kinship=pairs, **options).variants
    assert (found.n == 1600).all()
    assert (found.standard_error / alone.standard_error).median() == pytest.approx(1, abs=0.05)
    assert (found.neg_log_10_p_value / alone.neg_log_10_p_value).median() == pytest.approx(1, abs=0.08)


@on_each_device
@pytest.mark.parametrize("trait", ["event", "pain", "count", "sbp"])
def test_a_large_study_stays_within_the_bounds(device, trait, monkeypatch):
    n = COARSE_FROM_SAMPLES
    g, table = visited(12, n, slope=0.1) if trait == "sbp" else cohort(12, n, 8, main=0.2, product=0.15)
    table["e"] = np.exp(table.e / 2)
    options = {"device": device, "visit_column": "age" if trait == "sbp" else None}
    coarse = scan(g, table, trait, **options).variants
    monkeypatch.setattr(weights, "COARSE_FROM_SAMPLES", n + 1)
    exact = scan(g, table, trait, **options).variants
    assert coarse.refitted[exact.p_value < 1e-4].eq(trait != "sbp").all()
    coarse, exact = (one[coarse.refitted == exact.refitted] for one in (coarse, exact))
    np.testing.assert_allclose(coarse.standard_error, exact.standard_error, rtol=0.002)
    np.testing.assert_allclose(*(one.beta / one.standard_error for one in (coarse, exact)), atol=0.005)
    assert not coarse.beta.equals(exact.beta)


@pytest.mark.parametrize(
    ("trait", "column", "value", "cause"),
    [
        ("event", "end", -1, "column 'end', sample 's7'.*-1 is negative"),
        ("event", "entry", 99, "column 'entry', sample 's7'.*after the end"),
        ("event", "event", 2, "column 'event', sample 's7'.*2 is not 0 or 1"),
        ("count", "count", -1, "column 'count', sample 's7'.*negative"),
        ("count", "count", 0.5, "column 'count', sample 's7'.*not a whole number"),
    ],
)
def test_an_impossible_value_is_refused_with_its_sample(trait, column, value, cause):
    g, table = cohort(13, n=100)
    table = table.astype({column: float}).rename(lambda at: f"s{at}")
    table.loc["s7", column] = value
    with pytest.raises(gxeflow.InputError, match=cause):
        scan(pd.DataFrame(g, table.index), table, trait, numeric=[column])


@needs_r
def test_all_may_have_the_event(tmp_path):
    g, table = cohort(20, m=1, events=0.9)
    g, table = g[table.event == 1], table[table.event == 1].reset_index(drop=True)
    wanted = in_r(
        tmp_path, table.assign(g=filled(g)[:, 0]), f"coef({FITS['event'].replace('TERMS', 'g * e + c')})['g:e']"
    )
    assert scan(g, table, "event", **PLAIN).variants.beta.tolist() == pytest.approx(wanted, rel=1e-6)


def test_poissons_errors_come_with_a_warning():
    with pytest.warns(UserWarning, match="takes counts to be Poisson's"):
        scan(*cohort(21, n=200), "count", errors="model")


def test_a_repeated_visit_is_refused():
    g, table = visited(14, n=50)
    with pytest.raises(gxeflow.InputError, match=r"column 'age', sample number 1.*twice"):
        scan(g, pd.concat([table, table[:1]]), "sbp", visit_column="age")


@on_each_device
def test_traits_that_share_a_pass_keep_their_own_times_and_offsets(device):
    g, table = cohort(17, n=800)
    other = cohort(18, n=800)[1].add_suffix("2").assign(event2=table.event, count2=table["count"])
    types = kinds.TYPES | {"event2": {"type": "survival", "time": "end2"}, "count2": {"type": "count", "offset": "c2"}}
    options = {"table": table.join(other), "device": device, **kinds.UNADJUSTED}
    together = gxeflow.scan(g, list(types), "e", trait_types=types, **options).variants
    for trait, own in together.groupby("trait"):
        alone = gxeflow.scan(g, trait, "e", trait_types={trait: types[trait]}, **options).variants
        assert alone.refitted.any()
        np.testing.assert_allclose(own[[*EFFECTS, "p_value"]], alone[[*EFFECTS, "p_value"]], rtol=1e-5)


def test_a_traits_further_columns_may_stand_beside_it():
    g, table = cohort(15, n=400)
    types = kinds.types_of("event")
    found = gxeflow.scan(g, table[["end", "event", "entry"]], table.e, table.c, trait_types=types, **kinds.UNADJUSTED)
    pd.testing.assert_frame_equal(found.variants, scan(g, table, "event").variants)


def test_robust_takes_ordered_categories_and_says_what_it_cannot():
    g, table = cohort(16, n=500, m=30)
    table["pain"] = pd.Categorical.from_codes(table.pain, ["none", "mild", "some", "bad", "awful"], ordered=True)
    traits = ["pain", "event", "count"]
    found = gxeflow.robust(g, traits, "e", table=table, trait_types=kinds.TYPES, **kinds.UNADJUSTED)
    assert found.findings.trait.tolist() == ["pain"] and found.missing.empty
    assert set(found.notes[found.notes.note.str.contains("only `scan` and `scores` have a method")].trait) == {
        "event",
        "count",
    }
