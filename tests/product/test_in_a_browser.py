"""The report in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from shared_material import shared
from studies import Study

pytestmark = pytest.mark.product

MARKUP = "<img src=x onerror=document.title='run'>&amp;</td>"
GENE, VARIANT = "<b>&lt;</script>", "<a>%{x}</script>"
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
    page.on("pageerror", lambda error: faults.append(error))
    page.goto(address)
    page.wait_for_selector("body[aria-busy=false]")
    assert fetched == [address] and faults == []
    page.faults = faults
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(link => document.querySelector(link.hash))")
    for width in (400, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(line in done.stdout for line in page.locator(".findings li").all_text_contents())
    return page


def hover(page, points, number=0):
    """Moves to one of a plot's points, and gives the text that appears."""
    point = page.locator(points).nth(number)
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    page.wait_for_timeout(120)  # Plotly draws a label every 50 ms at most
    return page.locator(f"{points.split()[0]} .hovertext").text_content()


def test_every_section_is_there_and_names_stay_text(browser, tmp_path):
    sizes = {"samples": 900, "variants": 200, "chromosomes": 2, "scenario": "ancestry", "block_size": 50}
    columns = {"traits": [MARKUP, "trait2"], "exposures": [OTHER_SCRIPTS], "analyses": ["robust", "monsterlm", "scan"]}
    study = Study.simulated(tmp_path / "study", gram_on="gpu", scan={"lead_p": 0.01}, **sizes | columns)
    study.edit_table(lambda frame: frame.rename(columns={"trait1": MARKUP, "exposure": OTHER_SCRIPTS})[7:])
    (genes := study.folder / "genes.bed").write_text("".join(f"{name}\t0\t999999\t{GENE}\n" for name in "12"))
    for path in study.folder.glob("*.bim"):
        path.write_text(path.read_text().replace("sim", VARIANT))
    page = open_report(browser, study.set(genes=genes), tmp_path)
    page.locator("#overview a.cell").first.click()
    expect(page.locator("#pair-title")).to_have_text(f"{MARKUP} × {OTHER_SCRIPTS}")
    page.wait_for_selector("body[aria-busy=false]")
    assert page.locator("#lead-title").inner_text().startswith(VARIANT)
    for plot, name in {"manhattan-interaction": GENE, "region": GENE, "effects": OTHER_SCRIPTS}.items():
        assert name in page.locator(f"#{plot}").text_content()
    assert VARIANT in hover(page, "#manhattan-interaction .scatterlayer .trace:last-child .point")
    assert page.evaluate("[...document.querySelectorAll('section')].map(section => section.id)") == [
        *("findings", "overview", "warnings", "verdicts", "variance", "chromosomes", "scans", "leads", "ancestry"),
        *("samples", "convergence", "stages", "methods"),
    ]
    assert page.locator("img").count() == 5 and page.title() == f"G×E report: {MARKUP}, trait2"
    for section in ("variance", "samples"):
        assert page.locator(f"#{section} td").all_text_contents()[:2] == [MARKUP, OTHER_SCRIPTS]
    assert page.locator("#variance tbody tr").count() == len(study.table("variance").query("component == 'G'"))
    assert {"convert", "ab_solve", "scan"} <= set(page.locator("#stages td").all_text_contents())


def test_the_mices_report_leads_from_the_overview_to_a_region(browser, tmp_path):
    data = shared("data/mice")
    columns = {"traits": ["CD8", "MCH", "CD8_high"], "exposures": ["male"], "covariates": ["PC1"]}
    files = {"genotypes": data / "chr*.bed", "phenotypes": data / "traits.tsv"}
    study = Study(tmp_path, analyses=["robust", "scan"], scan={"lead_p": 0.01}, **columns | files)
    page = open_report(browser, study, tmp_path)
    assert "of 3 pairs" in page.locator(".findings").inner_text()
    page.locator("#overview a.cell").nth(2).click()
    expect(page.locator("#pair-samples")).to_contain_text("1,410 samples: 435 cases and 975 controls")

    leads = study.table("lead_variants").query("trait == 'CD8_high' and test == 'joint'")
    lead, diamonds = leads.iloc[0], "#manhattan-joint .scatterlayer .trace:last-child .point"
    expect(page.locator(diamonds)).to_have_count(len(leads))
    assert lead.id in page.locator("#manhattan-joint .annotation").all_text_contents()
    assert all("Click for its region" in hover(page, diamonds, number) for number in range(len(leads)))
    assert hover(page, diamonds).startswith(f"{lead.id}{lead.chromosome}:{lead.base_pair_location:,}p = ")
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#lead-title")).to_have_text(lead.id)
    expect(page.locator("#effects")).to_contain_text("Joint: p = ")
    assert (
        "Interaction: p = " in page.locator("#effects").text_content() and page.locator("#effects .yerror").count() == 2
    )
    assert "r² = 1" in hover(page, "#region .scatterlayer .trace:last-child .point")
    effects = study.table("lead_effects").query("trait == 'CD8_high' and id == @lead.id")
    assert page.locator("#lead-effects td:nth-child(3)").all_text_contents() == [f"{n:.0f}" for n in effects.n_cases]

    (plot := page.locator("#manhattan-interaction")).scroll_into_view_if_needed()
    box, width = plot.bounding_box(), "own => own.layout.xaxis.range[1] - own.layout.xaxis.range[0]"
    before = plot.evaluate(width)
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 200, steps=4)
    page.mouse.up()
    assert plot.evaluate(width) < before / 4

    page.locator("#leads").get_by_role("button", name="p of the test").click()
    shown = page.locator("#leads tbody tr:visible")
    p_values = list(map(float, shown.locator("td:nth-last-child(3)").all_text_contents()))
    assert p_values == sorted(p_values) and len(p_values) == len(study.table("lead_variants"))
    page.locator("#leads input").fill("cd8_high JOINT")
    assert shown.count() == len(leads) and not page.faults
