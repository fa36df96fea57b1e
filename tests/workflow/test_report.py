"""What the report says. How it looks in a browser is tested under `product`."""

import html
import json
import math
import re
import shutil

import numpy as np
import pytest
from scipy.special import chdtri
from studies import Study

from gxeflow import wording
from gxeflow.analyses.scan.spread import Distribution, ScanPoints, Skyline
from gxeflow.report import explorer, page


def text_of(study):
    markup = re.sub(
        r"<style>.*?</style>|<script.*?</script>|<[^>]*>", " ", study.plan.paths.report.read_text(), flags=re.DOTALL
    )
    return " ".join(html.unescape(markup).split())


def test_it_leads_with_the_findings_and_keeps_to_its_size(tmp_path, monkeypatch):
    study = Study.simulated(tmp_path, samples=4000, variants=40, analyses=["robust", "scan"], scan={"lead_p": 1e-5})
    study.edit_table(lambda frame: frame.assign(trait2=frame.trait2.where(frame.index >= 123)))
    monkeypatch.setattr(page, "PICTURE_BYTES", 30_000)
    monkeypatch.setattr(explorer, "SCAN_BYTES", 1)
    said = text_of(study.run_in_process(before=None))
    row = study.table("findings").iloc[0]
    lead = study.table("lead_variants").query("verdict == 'holds'").sort_values("p_value").iloc[0]
    findings = said[: said.index("G is the share")]
    assert "finds G×E that holds in 1 of 2 pairs" in findings and f"The strongest is {lead.id}, for trait1" in findings
    assert (
        f"explains {row.rest:.1%} of the latent variance (95% interval {row.rest - 1.96 * row.rest_se:.1%} to"
        in findings
    )
    assert "Trait missing Analysed trait1 exposure 0 4,000 trait2 exposure 123 3,877" in said
    markup = study.plan.paths.report.read_text()
    pairs = list(map(json.loads, re.findall(r'id="data-\d">(.*?)</script>', markup)))
    assert [(pair["trait"], "scan" in pair) for pair in pairs] == [("trait1", True), ("trait2", False)]
    assert "are only in figures/" in findings and sum(map(len, re.findall('src="(.*?)"', markup))) < 40_000
    assert {"scan.trait2.exposure.pdf", "variance.1.exposure.svg"} <= {
        path.name for path in study.plan.paths.figures.iterdir()
    }


def test_neither_a_skewed_trait_nor_an_empty_scan_passes_for_no_finding(tmp_path):
    settings = {"analyses": ["robust", "scan"], "scan": {"min_cell_count": 1e5}, "n_traits": 1}
    study = Study.simulated(tmp_path, samples=3000, variants=100, **settings)
    study.edit_table(lambda frame: frame.assign(trait1=np.exp(5 * frame.trait1.astype(float))))
    said = text_of(study.run_in_process(before=None))
    assert "G×E that holds in 1 of 1 pair" in said and study.table("variance").p_value[1] > 0.05
    assert "1 scan could test no variant" in said and "No single variant" not in said
    assert "the scan withholds most variants" in said and "100 for “minor allele count below" in said


def test_a_report_of_ols_alone_replaces_the_figures_of_the_last(tmp_path):
    study = Study.simulated(tmp_path, n_traits=1).run_in_process(before=None)
    (study.plan.paths.figures / "mine.pdf").touch()
    shutil.rmtree(study.plan.paths.work)
    study.set(analyses=["ols"]).run_in_process(before=None)
    assert f"{study.table('blocks').r2[0]:.1%}" in text_of(study)
    assert [path.name for path in study.plan.paths.figures.iterdir()] == ["mine.pdf"]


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
