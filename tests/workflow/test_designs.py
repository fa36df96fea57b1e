"""Whole studies of each kind of trait, with derived columns, subsets and strata."""

import re

import kinds
import numpy as np
import pandas as pd
import pytest
from reports import data_of, plots_of
from scipy.stats import norm
from studies import Study

import gxeflow
from gxeflow.cli import main
from gxeflow.errors import InputError
from gxeflow.pipeline.leftovers import leftovers
from gxeflow.pooling import results

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N = 1500
UNADJUSTED = {"samples": {"kinship": "none"}, "ancestry": {"components": 0}}


def designed(folder, **config):
    """The first variant interacts with `e` in women alone. Visits are in a second table."""
    study, rng = Study.simulated(folder, samples=N, variants=40), np.random.default_rng(0)
    g = gxeflow.read_genotypes(study.config["genotypes"][0])
    ids, table = pd.read_csv(study.config["phenotypes"], sep="\t")[["IID"]], kinds.people(rng, N)
    values = g.to_numpy()
    hit = np.nan_to_num((own := values[:, np.nanstd(values, 0).argmax()]) - np.nanmean(own))
    effect = hit * table.e * (table.sex == "f")
    table = pd.concat([ids, kinds.with_traits(rng, table, effect)], axis=1)
    table["crp"] = np.exp(effect + rng.normal(size=N))
    table["prostate"] = (rng.random(N) < 0.3) * (table.sex == "m") * 1
    table.to_csv(folder / "people.tsv", sep="\t", index=False)
    visits = kinds.visits(rng, table, slope=0.5 * hit)[["IID", "age", "sbp", "smokes"]]
    visits.sample(frac=1, random_state=1).to_csv(folder / "visits.tsv", sep="\t", index=False)
    settings = {
        "phenotypes": folder / "people.tsv",
        "exposures": ["e"],
        "covariates": ["c", "sex"],
        "analyses": ["scan"],
    }
    study.set(**UNADJUSTED | settings | {"block_size": 20} | config)
    return study, g, table.set_index("IID"), visits.set_index("IID")


def scan_of(folder, name):
    return pd.read_csv(folder / f"{name}.tsv.gz", sep="\t")


def assert_alike(written, found, names=("beta", "standard_error", "p_value", "p_joint")):
    found = found.set_index("id").loc[written.id]
    np.testing.assert_allclose(written[list(names)], found[list(names)].astype(float), rtol=2e-5)


def test_each_kind_gives_pythons_numbers_and_is_reported_and_pooled(tmp_path, monkeypatch):
    traits = list(kinds.TYPES)
    study, g, table, _ = designed(tmp_path, traits=traits, trait_types=kinds.TYPES, scan={"lead_p": 1e-5})
    study.run_in_process(before=None)
    options = {"table": table, "trait_types": kinds.TYPES, "lead_p": 1e-5, **kinds.UNADJUSTED}
    found = gxeflow.scan(g, traits, "e", ["c", "sex"], **options)
    for trait in traits:
        assert_alike(scan_of(study.output, f"scan/{trait}.e"), found.variants[found.variants.trait == trait])
    assert set(study.table("lead_variants").query("test == 'interaction'").trait) == set(traits)
    np.testing.assert_allclose(study.table("lead_survival").survival, found.lead_survival.survival, rtol=1e-6)
    assert len(found.lead_survival) and (study.output / "figures/lead_survival.pdf").exists()
    pages = (lead for pair in data_of(study.output, "pair").values() for lead in pair["leads"])
    curves = [plot["steps"] for lead in pages for plot in plots_of(lead) if plot["kind"] == "curves"]
    assert curves[0][0][2][-1] in found.lead_survival.survival.round(4).tolist()
    assert re.search(r"\d events of ", (study.output / "methods.md").read_text())

    monkeypatch.setattr(results, "write_report", lambda *_: None)
    halves = [tmp_path / "one", tmp_path / "other"]
    for half, where in zip(halves, ("round(1000 * c) % 2 == 0", "round(1000 * c) % 2 == 1"), strict=True):
        study.set(output=half, samples={"kinship": "none", "where": where}).run_in_process()
    pooled = gxeflow.meta(halves, tmp_path / "pooled", lead_p=1e-4)
    assert set(pooled.lead_variants.trait) == set(traits)
    for trait in traits:
        own, *each = (scan_of(one, f"scan/{trait}.e").set_index("id") for one in (tmp_path / "pooled", *halves))
        by_tests = [(one.beta_marginal.abs() / norm.isf(one.p_marginal / 2))[one.p_marginal < 0.8415] for one in each]
        weights = [one.se_marginal.combine(error, np.fmax) ** -2 for one, error in zip(each, by_tests, strict=True)]
        wanted = sum(one.beta_marginal * weight for one, weight in zip(each, weights, strict=True)) / sum(weights)
        np.testing.assert_allclose(own.beta_marginal, wanted[own.index], atol=1e-5)
    assert scan_of(tmp_path / "pooled", "scan/event.e").n_events.max() == table.event.sum()
    gxeflow.export(halves[0], tmp_path / "gem")
    exported, own = (
        pd.read_csv(tmp_path / "gem/event.e.gem.tsv", sep="\t", comment="#"),
        scan_of(halves[0], "scan/event.e"),
    )
    by_errors = 2 * norm.sf((exported["Beta_G-e"] / exported["robust_SE_Beta_G-e"]).abs())
    assert (by_errors > 0.9999 * own.p_value)[own.p_value < 0.8].all()
    study.set(traits=["count"], trait_types={}).run_in_process()
    with pytest.raises(InputError, match="types differ, count and quantitative"):
        gxeflow.meta(halves, tmp_path / "mixed")


def test_visits_in_a_table_of_their_own_give_pythons_numbers(tmp_path):
    tables = {
        "phenotypes": [str(tmp_path / "people.tsv"), str(tmp_path / "visits.tsv")],
        "tables": {"visit_column": "age"},
    }
    settings = {
        "traits": ["sbp", "crp"],
        "exposures": ["age"],
        "covariates": ["c", "smokes"],
        "analyses": ["robust", "scan"],
    }
    study, g, table, visits = designed(tmp_path, **tables, **settings)
    study.run_in_process(before=None)
    arguments = [visits.sbp, visits.age, visits[["smokes"]].join(table.c).set_axis(visits.index)]
    found = gxeflow.scan(g, *arguments, visit_column="age", **kinds.UNADJUSTED).variants
    assert_alike(scan_of(study.output, "scan/sbp.age"), found)
    first = visits.groupby(level=0).first().join(table)
    found = gxeflow.scan(g, first.crp, first.age, first[["c", "smokes"]], **kinds.UNADJUSTED).variants
    assert_alike(scan_of(study.output, "scan/crp.age"), found)
    assert study.table("findings").trait.tolist() == ["crp"]
    assert (
        study.table("lead_variants").query("trait == 'sbp' and test == 'interaction'").p_beyond_first_visit.min() < 1e-4
    )

    pd.concat([visits, visits[3:4]]).reset_index().to_csv(tmp_path / "visits.tsv", sep="\t", index=False)
    with pytest.raises(InputError, match=rf"visits.tsv.*{visits.index[3]}.*twice"):
        study.run_in_process()


def test_strata_equal_separate_runs_and_two_are_compared(tmp_path, monkeypatch, capsys):
    settings = {"traits": ["log_crp", "prostate"], "derive": {"log_crp": "log(crp)"}, "analyses": ["robust", "scan"]}
    study, g, table, _ = designed(tmp_path, **settings, covariates=["c", "sex"], strata=["sex"], block_size=40)
    assert main(["check", str(study.path)]) == 0 and "sex=f, prostate: this stratum is not" in capsys.readouterr().out
    monkeypatch.setattr("gxeflow.jobs.report.job_threads", lambda: 6)  # so that each report has workers of its own
    study.run_in_process(before=None)
    assert study.done["scan"] == study.done["compare_strata"] == 1 and study.table("missing").empty
    folders, each = {level: study.output / f"strata/sex={level}" for level in "fm"}, {}
    for level, folder in folders.items():
        own = table[table.sex == level]
        arguments = g, np.log(own.crp), own.e, own.c
        each[level] = scan_of(folder, "scan/log_crp.e").set_index("id")
        assert_alike(each[level].reset_index(), gxeflow.scan(*arguments, **kinds.UNADJUSTED).variants)
        assert all((folder / name).exists() for name in study.plan.results)
        assert pd.read_csv(folder / "findings.tsv", sep="\t").n_samples.eq(len(own)).all()
    differences = scan_of(study.output, "strata/sex.log_crp.e").set_index("id")
    z = (each["m"].beta - each["f"].beta) / np.hypot(each["m"].standard_error, each["f"].standard_error)
    np.testing.assert_allclose(norm.isf(differences.p_difference / 2), z.abs()[differences.index], rtol=0.02)
    assert differences.p_difference.min() < 1e-8
    page = (study.output / "report.html").read_text()
    assert "differs between two strata (p ≤ 5e-08) in 1 of 1 comparison" in page and "In the stratum sex=f" in page
    assert 'href="strata/sex%3Df/report.html"' in page and "figures/strata.sex.log_crp.e.pdf" in page

    found = gxeflow.scan(
        g, "log_crp", "e", ["c", "sex"], table=table, derive=settings["derive"], strata=["sex"], **kinds.UNADJUSTED
    )
    assert_alike(differences.reset_index(), found.differences, ["p_difference", "beta_in_f", "p_marginal_difference"])
    assert_alike(each["m"].reset_index(), found.strata["sex=m"].variants)
    monkeypatch.setattr(results, "write_report", lambda *_: None)
    assert len(gxeflow.meta(list(folders.values()), tmp_path / "pooled").inflation)

    assert not leftovers(study.plan, matrices=False) and not study.run_in_process(before=None).done
    (study.output / "strata/sex.log_crp.e.tsv.gz").unlink()
    assert set(study.run_in_process().done) == {"compare_strata", "summarize"}
    assert set(study.set(strata=[]).run_in_process().done) <= {"scan_null", "summarize"}
    assert not (study.output / "strata").exists()


def test_a_stratum_goes_without_a_rare_event_and_without_its_own_exposure(tmp_path):
    derive = {"breast": "event if sex == 'f' or c > 2.2 else 0", "onset": "1 + 0 * event"}
    types = {name: {"type": "survival", "time": "end"} for name in derive}
    settings = {"traits": list(derive), "exposures": ["e", "sex"], "scan": {"adjust_exposures": True}}
    study = designed(tmp_path, **settings, derive=derive, trait_types=types, strata=["sex"])[0].run_in_process()
    scanned = {path.relative_to(study.output).as_posix() for path in study.output.glob("strata/*/scan/*.e.tsv.gz")}
    assert scanned == {
        f"strata/sex={level}/scan/{name}.e.tsv.gz" for level, name in (("f", "breast"), ("f", "onset"), ("m", "onset"))
    }
    assert "too few for a model" in (study.output / "strata/sex=m/notes.tsv").read_text()
    assert len(scan_of(study.output, "scan/onset.e")) > 30 and study.table("missing").empty


def test_where_equals_a_keep_list(tmp_path):
    study, _, table, _ = designed(
        tmp_path, traits=["crp"], samples={"kinship": "none", "where": "c > 0 and group != 'a'"}
    )
    by_expression = scan_of(study.run_in_process().output, "scan/crp.e")
    (tmp_path / "keep.txt").write_text("\n".join(table.query("c > 0 and group != 'a'").index))
    study.set(samples={"kinship": "none", "keep": str(tmp_path / "keep.txt")}).run_in_process()
    pd.testing.assert_frame_equal(by_expression, scan_of(study.output, "scan/crp.e"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"derive": {"y": "log(cpr)"}, "traits": ["y"]}, r"'cpr'.*derive\.y|derive\.y.*'cpr'"),
        ({"derive": {"y": "log(count)"}, "traits": ["y"]}, r"column 'y', sample '\w+'.*no finite result"),
        ({"derive": {"y": "z + 1", "z": "y"}, "traits": ["y"]}, "made from itself"),
        ({"derive": {"crp": "c + 1"}}, "crp"),
        ({"samples": {"where": "c"}}, "must be true or false"),
        ({"samples": {"where": "c > 99"}}, "leaves no genotyped sample"),
        ({"traits": ["event"], "trait_types": kinds.types_of("event"), "covariates": ["end"]}, "has its own time"),
        ({"traits": ["count"], "trait_types": {"count": {"type": "count", "offset": "end"}}}, "must be a logarithm"),
        ({"strata": ["c"]}, "must have 2 to 20"),
        ({"traits": ["event"], "trait_types": {"event": {"type": "survival"}}}, "time"),
        (
            {"traits": ["event"], "trait_types": {"event": {"type": "survival", "time": "c"}}},
            r"people.tsv.*column 'c', sample '\w+'.*negative",
        ),
    ],
)
def test_a_faulty_design_is_refused_before_any_job(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        _ = designed(tmp_path, **{"traits": ["crp"]} | settings)[0].plan


def test_a_few_whole_numbers_stay_quantitative_and_check_names_the_key(tmp_path, capsys):
    study = designed(tmp_path, traits=["pain"])[0]
    assert main(["check", str(study.path)]) == 0
    assert "`trait_types` can make it ordinal" in capsys.readouterr().out and study.plan.scans[0].family == "linear"
