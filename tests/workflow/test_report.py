"""What the report says. How it looks in a browser is tested under `product`."""

import math
import re
import shutil
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from reports import data_of, plots_of, tables_of, text_of, words_of
from scipy.special import chdtri
from studies import Study

import gxeflow
from gxeflow import wording
from gxeflow.analyses.scan.spread import Distribution, ScanPoints, Skyline
from gxeflow.report import blocks, page, pair_page
from gxeflow.simulation.cohort import write_cohort
from gxeflow.simulation.scenarios import Settings


def test_it_leads_with_the_findings_and_keeps_to_its_size(tmp_path, monkeypatch):
    study = Study.simulated(tmp_path, samples=4000, variants=40, analyses=["robust", "scan"], scan={"lead_p": 1e-5})
    study.edit_table(lambda frame: frame.assign(trait2=frame.trait2.where(frame.index >= 123)))
    monkeypatch.setattr(page, "PICTURE_BYTES", 30_000)
    monkeypatch.setattr(pair_page, "MOST_SCANS_PLOTTED", 1)
    said = text_of(study.run_in_process(before=None).output)
    row = study.table("findings").iloc[0]
    lead = study.table("lead_variants").query("verdict == 'holds'").sort_values("p_value").iloc[0]
    findings = said[: said.index("G is the share")]
    assert "finds G×E that holds in 1 of 2 pairs" in findings and f"The strongest is {lead.id}, for trait1" in findings
    assert (
        f"explains {row.rest:.1%} of the latent variance (95% interval {row.rest - 1.96 * row.rest_se:.1%} to"
        in findings
    )
    assert "Trait missing Left In robust In scan trait1 exposure 0 4,000 4,000 4,000 trait2 exposure 123 3,877" in said
    markup = study.plan.paths.report.read_text()
    first, second = data_of(study.output, "pair").values()
    assert [plot["kind"] for plot in plots_of(first)] == ["intervals"] * 2 + ["manhattan", "quantiles"] * 2
    assert "plotted only in figures/scan.trait2.exposure.pdf" in words_of(second) and "No variant" in words_of(second)
    assert tables_of(first)["latent"][3]["Share"].startswith(f"{row.rest:.1%} (") and "Verdict: holds" in words_of(
        first
    )
    own = next(one for one in first["leads"] if one["title"] == f"{lead.id}: trait1 × exposure")
    assert f"Effects are in units of trait1, for each copy of {lead.effect_allele}" in words_of(own)
    assert [one["p of the interaction that it leaves"] for one in tables_of(own)["rivals"]] == [
        wording.p_value(-math.log10(lead[f"p_beyond_{rival}"])) for rival in ("scale", "dominance", "exposure")
    ]
    other = pd.read_csv(study.output / "scan/trait2.exposure.tsv.gz", sep="\t", index_col="id").loc[lead.id]
    assert tables_of(own)["pairs"][1]["p"] == wording.p_value(other.neg_log_10_p_value)
    methods = (study.output / "methods.md").read_text()
    assert "in 3,877 to 4,000 samples" in methods and "by linear regression" in methods and "doi:10.3982" in methods
    assert "saddlepoint" not in methods and "Relatives" not in methods and "p ≤ 1e-05" in methods
    assert "are only in figures/" in said and sum(map(len, re.findall('src="(.*?)"', markup))) < 40_000
    assert {"scan.trait2.exposure.pdf", "variance.1.exposure.svg"} <= {
        path.name for path in study.plan.paths.figures.iterdir()
    }


def test_neither_a_skewed_trait_nor_an_empty_scan_passes_for_no_finding(tmp_path):
    settings = {"analyses": ["robust", "scan"], "scan": {"min_cell_count": 1e5}, "n_traits": 1}
    study = Study.simulated(tmp_path, samples=3000, variants=100, **settings)
    study.edit_table(lambda frame: frame.assign(trait1=np.exp(5 * frame.trait1.astype(float))))
    said = text_of(study.run_in_process(before=None).output)
    assert "G×E that holds in 1 of 1 pair" in said and study.table("variance").p_value[1] > 0.05
    assert "1 scan could test no variant" in said and "No single variant" not in said
    assert "the scan withholds most variants" in said and "100 for “minor allele count below" in said


def test_a_report_of_ols_alone_replaces_the_figures_of_the_last(tmp_path):
    study = Study.simulated(tmp_path, n_traits=1).run_in_process(before=None)
    (study.plan.paths.figures / "mine.pdf").touch()
    shutil.rmtree(study.plan.paths.work)
    study.set(analyses=["ols"]).run_in_process(before=None)
    assert f"{study.table('blocks').r2[0]:.1%}" in text_of(study.output)
    assert [path.name for path in study.plan.paths.figures.iterdir()] == ["mine.pdf"]


def test_what_is_skipped_or_dropped_is_said_in_its_place(tmp_path):
    study = Study.simulated(
        tmp_path, samples=600, scenario="demo", analyses=["robust", "partition", "scan"], block_size=None
    )
    study.edit_table(
        lambda frame: frame.assign(diet=np.resize(list("abc"), len(frame)), case=1 * (frame.index % 12 == 1))
    )
    said = text_of(
        study.set(traits=["case"], exposures=["exposure", "diet"], covariates=[]).run_in_process(before=None).output
    )
    variance, samples = (data_of(study.output, "rows")[name] for name in ("variance", "samples"))
    assert "has 3 categories" in variance["rows"][-1][variance["headers"].index("Note")] and "`" not in said
    assert dict(zip(samples["headers"], samples["rows"][0], strict=True))["In partition"] == "510"
    methods = (study.output / "methods.md").read_text()
    assert (
        "by logistic regression" in methods
        and "a saddlepoint correction" in methods
        and "except by partition" in methods
    )


def test_a_lead_s_page_has_its_strata_and_the_methods_what_each_left_out(tmp_path):
    settings = {"analyses": ["scan"], "strata": ["smoker"], "covariates": ["age", "smoker"], "scan": {"lead_p": 1e-4}}
    study = Study.simulated(tmp_path, samples=3000, variants=12, n_traits=1, **settings).run_in_process(before=None)
    (pair,) = data_of(study.output, "pair").values()
    lead, links = pair["leads"][0], [block["link"] for block in pair["blocks"] if "strata/" in block.get("link", "")]
    drawn = next(plot for plot in plots_of(lead) if "by stratum" in plot["title"])
    assert len(drawn["lines"]) == len(links) == 2 and "By smoker, the interaction of" in words_of(pair)
    for (_, beta, *_), link in zip(drawn["lines"], links, strict=True):
        folder = (study.output / unquote(link.partition("#")[0])).parent
        tested = pd.read_csv(folder / "scan/trait1.exposure.tsv.gz", sep="\t").set_index("id")
        assert beta == pytest.approx(tested.beta[lead["title"].partition(":")[0]], rel=1e-3)
        assert re.search("smoker[^.]* was left out", (folder / "methods.md").read_text())


def test_the_methods_give_the_kinship_that_the_variants_could_show(tmp_path):
    study = Study.simulated(tmp_path, samples=1000, variants=1500, n_traits=1, scenario="demo", analyses=["scan"])
    study.set(samples={"kinship": "auto", "relatives": "drop"}).run_in_process(before=None)
    lowest = study.table("notes").note.str.extract("^kinship.tsv lists .* over (.*)")[0].dropna().item()
    n_dropped = study.table("samples").query("step == 'related'").removed.item()
    said = (study.output / "methods.md").read_text()
    assert float(lowest) > 0.1 and f"kinship over {lowest} " in said and f"and {n_dropped} samples were dropped" in said


def test_a_pooled_lead_has_a_forest_and_is_flagged_where_the_cohorts_disagree(tmp_path):
    first = Study.simulated(tmp_path / "a", samples=3000, variants=12, n_traits=1, analyses=["scan"]).run_in_process()
    write_cohort(tmp_path / "b", Settings(3000, 12, 1, 1, seed=2, scenario="null"))
    second = Study(tmp_path / "b", **yaml.safe_load((tmp_path / "b/config.yaml").read_text()) | {"analyses": ["scan"]})
    found = gxeflow.meta(
        [first.output, second.run_in_process().output], tmp_path / "pooled", lead_p=1e-4, genomic_control=False
    )
    lead = found.lead_variants.query("test == 'interaction'").sort_values("p_heterogeneity").iloc[0]
    said, (pair,) = text_of(found.output), data_of(found.output, "pair").values()
    own = next(one for one in pair["leads"] if one["title"].startswith(f"{lead.id}:"))
    forest = plots_of(own)[-1]
    assert [line[0] for line in forest["lines"]] == ["a/results", "b/results", "Pooled"] and forest["pooled"]
    assert forest["lines"][-1][1] == pytest.approx(lead.beta, rel=1e-3) and "The cohorts disagree" in words_of(own)
    assert (
        "The cohorts disagree: heterogeneity p" in said
        and "The joint test" in said
        and "genomic_control: false" in said
    )
    assert "No genomic control was applied" in (found.output / "methods.md").read_text()


@given(st.floats(1e-3, 400))
def test_a_plot_s_height_spells_the_same_p_value_as_the_full_number(height):
    assert float(wording.p_value(blocks.plotted_height(height))) == float(wording.p_value(height))


def test_thinning_keeps_the_peak_and_the_quantiles():
    log_p = np.log(np.random.default_rng(0).random(1_000_000))
    log_p[[5, 700_000]] = np.nan, -50 * math.log(10)
    skyline, spread = Skyline(), Distribution()
    for number, part in enumerate(np.split(log_p, 10)):
        skyline.add(
            "12"[number // 5], number % 5 * 100_000 + np.arange(100_000.0), part, number * 100_000 + np.arange(100_000)
        )
        spread.add(part)
    points = ScanPoints.of({"joint": skyline}, {"interaction": spread}, {})
    assert points.named["joint"]["id"][:2] == list(map(str, np.argsort(log_p)[:2]))
    assert spread.inflation() == pytest.approx(chdtri(1, np.nanmedian(np.exp(log_p))) / chdtri(1, 0.5), rel=2e-4)
    x, y = points.manhattan["joint"]
    assert len(x) < 20_000 and y.max() == pytest.approx(50)
    assert (x[y.argmax()] - points.edges[1]) / np.diff(points.edges)[1] == pytest.approx(0.4, abs=0.01)
    expected, observed = points.quantiles["interaction"]
    np.testing.assert_allclose(observed[expected < 3], expected[expected < 3], atol=0.05)


@pytest.mark.parametrize(("neg_log", "text"), [(0.30103, "0.5"), (7.30103, "5.0e-8"), (800.001, "1.0e-800")])
def test_p_values_are_spelt_from_their_logarithms(neg_log, text):
    assert wording.p_value(neg_log) == text
