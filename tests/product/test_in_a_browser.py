"""The report in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from shared_material import shared
from studies import Study

pytestmark = pytest.mark.product

MARKUP = "<img src=x onerror=document.title='run'>&amp;</td>"
OTHER_SCRIPTS = "體重 $\\frac$ {{ 1 }}"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def open_report(browser, study, tmp_path):
    """Runs the study, and opens a copy of its report that has no other file beside it and no network."""
    done = study.command("run")
    assert done.returncode == 0, done.stdout
    assert done.stdout.splitlines()[-1] == f"gxeflow: open {study.output / 'report.html'}"
    address = (tmp_path / "alone.html").as_uri()
    shutil.copy(study.output / "report.html", tmp_path / "alone.html")
    page, fetched, faults = browser.new_page(offline=True), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: faults.append(message.text))
    page.goto(address)
    assert fetched == [address] and faults == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(link => document.querySelector(link.hash))")
    for width in (1280, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(line in done.stdout for line in page.locator(".findings li").all_text_contents())
    return page


def test_every_section_is_there_and_names_stay_text(browser, tmp_path):
    sizes = {"samples": 900, "variants": 200, "chromosomes": 2, "scenario": "ancestry", "block_size": 50}
    columns = {"traits": [MARKUP, "trait2"], "exposures": [OTHER_SCRIPTS], "analyses": ["robust", "monsterlm", "scan"]}
    study = Study.simulated(tmp_path / "study", gram_on="gpu", scan={"lead_p": 0.01}, **sizes | columns)
    study.edit_table(lambda frame: frame.rename(columns={"trait1": MARKUP, "exposure": OTHER_SCRIPTS})[7:])
    page = open_report(browser, study, tmp_path)
    assert page.evaluate("[...document.querySelectorAll('section')].map(section => section.id)") == [
        *("findings", "warnings", "variance", "chromosomes", "scans", "leads", "ancestry"),
        *("samples", "convergence", "stages", "methods"),
    ]
    assert page.locator("img").count() == 7 and page.title() == f"G×E report: {MARKUP}, trait2"
    for section in ("variance", "samples"):
        assert page.locator(f"#{section} td").all_text_contents()[:2] == [MARKUP, OTHER_SCRIPTS]
    assert page.locator("#variance tbody tr").count() == len(study.table("variance").query("component == 'G'"))
    assert {"convert", "ab_solve", "scan"} <= set(page.locator("#stages td").all_text_contents())


def test_the_mice_give_a_report(browser, tmp_path):
    data = shared("data/mice")
    columns = {"traits": ["CD8", "MCH", "CD8_high"], "exposures": ["male"], "covariates": ["PC1"]}
    files = {"genotypes": data / "chr*.bed", "phenotypes": data / "traits.tsv"}
    page = open_report(browser, Study(tmp_path, analyses=["robust", "scan"], **columns | files), tmp_path)
    assert "of 3 pairs" in page.locator(".findings").inner_text() and page.locator("#scans img").count() == 3
