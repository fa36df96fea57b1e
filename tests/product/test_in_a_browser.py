"""The report in Chromium."""

import os
import shutil
import subprocess
from itertools import combinations
from urllib.parse import parse_qs, urlparse

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from shared_material import shared
from studies import Study

from gxeflow.wording import p_value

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
        resize(page, width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(line in done.stdout.replace("`", "") for line in page.locator(".summary li").all_text_contents())
    return page


def settle(page):
    page.wait_for_timeout(50)
    page.wait_for_selector("body[aria-busy=false]")


def resize(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.wait_for_timeout(300)
    settle(page)


def follow(page, link):
    link.click()
    settle(page)


def hover(page, plot, point, beside=0):
    """Moves to one of a plot's points, or so many pixels beside it, and gives the text that appears."""
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2 + beside, box["y"] + box["height"] / 2, steps=3)
    page.wait_for_timeout(120)  # Plotly draws a label every 50 ms at most
    return "".join(plot.locator(".hovertext").all_text_contents())


def diamonds_of(plot):
    return plot.locator('.point[style*="rgb(123, 45, 142)"]')


def zoom(page, plot, left, right):
    plot.scroll_into_view_if_needed()
    box = plot.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + left * box["width"], box["y"] + 8)
    page.mouse.down()
    page.mouse.move(box["x"] + right * box["width"], box["y"] + box["height"] - 8, steps=4)
    page.mouse.up()
    page.wait_for_timeout(400)


def test_the_overview_finds_a_pair_by_its_name(browser, tmp_path):
    page = open_report(browser, Study.simulated(tmp_path / "study", n_traits=6), tmp_path)
    for query, traits in {"trait3 × exposure": ["trait3"], "trait3 × smoker": []}.items():
        page.locator("#overview input").fill(query)
        expect(page.locator("#overview tbody td:first-child")).to_have_text(traits)


def test_every_section_is_there_and_names_stay_text(browser, tmp_path):
    sizes = {"samples": 900, "variants": 200, "chromosomes": 2, "scenario": "ancestry", "block_size": 50}
    columns = {
        "traits": [MARKUP, "trait2"],
        "exposures": [OTHER_SCRIPTS],
        "analyses": ["robust", "monsterlm", "scan", "scores", "sets"],
    }
    further = {
        "scan": {"lead_p": 0.01, "tests": ["variance", "curve", "3df", "two_step"]},
        "scores": {GENE: "smoker"},
        "sets": {"maf": 0.2},
    }
    study = Study.simulated(tmp_path / "study", gram_on="gpu", **sizes | columns | further)
    study.edit_table(lambda frame: frame.rename(columns={"trait1": MARKUP, "exposure": OTHER_SCRIPTS})[7:])
    (genes := study.folder / "genes.bed").write_text("".join(f"{name}\t0\t999999\t{GENE}\n" for name in "12"))
    for path in study.folder.glob("*.bim"):
        path.write_text(path.read_text().replace("sim", VARIANT))
    page = open_report(browser, study.set(genes=genes), tmp_path)
    follow(page, page.locator("#overview a.cell").first)
    expect(page.locator("#pair h2")).to_have_text(f"{MARKUP} × {OTHER_SCRIPTS}")
    assert page.locator("#pair h3").all_text_contents() == [
        "Variance explained",
        "Variant by variant",
        "Polygenic scores",
        "Sets of rare variants",
    ]
    plots = page.locator("#pair .plots > .manhattan")
    assert plots.count() == 6 and GENE in plots.first.text_content()
    assert VARIANT in hover(page, plots.first, diamonds_of(plots.first).first)
    follow(page, page.get_by_text("Open its first lead"))
    assert page.locator("#lead h2").inner_text().startswith(VARIANT) and MARKUP in page.locator("#lead h2").inner_text()
    assert GENE in page.locator("#lead .plots > .region").text_content()
    assert page.evaluate("[...document.querySelectorAll('section')].map(section => section.id)") == [
        *("findings", "overview", "pair", "lead", "warnings", "verdicts", "variance", "chromosomes", "scans", "leads"),
        *("scores", "sets", "ancestry", "samples", "convergence", "stages", "methods"),
    ]
    assert page.locator("img").count() == 8 and page.title() == f"G×E report: {MARKUP}, trait2"
    for section in ("variance", "samples"):
        assert page.locator(f"#{section} td").all_text_contents()[:2] == [MARKUP, OTHER_SCRIPTS]
    assert page.locator("#variance tbody tr").count() == len(study.table("variance").query("component == 'G'"))
    assert {"convert", "ab_solve", "scan", "fit_sets"} <= set(page.locator("#stages td").all_text_contents())
    assert MARKUP in page.locator("#paragraph").inner_text() and "\\<img" in (study.output / "methods.md").read_text()
    assert "`" not in page.locator("body").inner_text() and "Cases" not in page.locator("th").all_text_contents()
    assert not page.faults


@pytest.fixture(scope="module")
def mice(browser, tmp_path_factory):
    data, folder = shared("data/mice"), tmp_path_factory.mktemp("mice")
    columns = {"traits": ["CD8", "MCH", "CD8_high"], "exposures": ["male"], "covariates": ["PC1"]}
    lines = (
        f"{name}\t{start}\t{start + 30_000}\tGene{name}n{start // 10_000}\n"
        for name in (18, 19)
        for start in range(0, 90_000_000, 10_000)
    )
    (genes := folder / "genes.bed").write_text("".join(lines))
    files = {"genotypes": data / "chr*.bed", "phenotypes": data / "traits.tsv", "genes": genes}
    study = Study(folder, analyses=["robust", "scan"], scan={"lead_p": 0.01}, **columns | files)
    return open_report(browser, study, folder), study


@pytest.fixture
def page(mice):
    """The mice's report, open at the disease."""
    page, _ = mice
    resize(page, 1280)
    page.locator("#leads input").fill("")
    follow(page, page.locator("#overview a.cell").nth(0))
    follow(page, page.locator("#overview a.cell").nth(2))
    yield page
    assert not page.faults


@pytest.fixture(scope="module")
def leads(mice):
    return mice[1].table("lead_variants").query("trait == 'CD8_high'")


def test_the_first_screen_links_each_finding_and_a_cell_s_counts_are_its_page_s(page, leads):
    assert "of 3 pairs" in page.locator(".summary").inner_text()
    expect(page.locator("#pair")).to_contain_text("1,410 samples: 435 cases and 975 controls")
    n_interactions = (leads.test == "interaction").sum()
    assert (
        f"{n_interactions} interaction leads, {len(leads) - n_interactions} other"
        in page.locator("a.cell").nth(2).inner_text()
    )
    assert page.locator("#pair td a").count() == len(leads)
    first = page.locator(".findings li", has_text="interaction").first
    assert first.bounding_box()["y"] + page.evaluate("scrollY") < 800
    follow(page, first.locator("a"))
    expect(page.locator("#lead p.verdict")).to_contain_text(f"Verdict: {first.locator('.verdict').inner_text()}.")


def test_a_diamond_names_and_opens_its_own_lead_and_nothing_beside_it_does(page, leads):
    plot, joint = page.locator("#pair .plots > .manhattan").nth(1), leads.query("test == 'joint'")
    diamonds = diamonds_of(plot)
    expect(diamonds).to_have_count(len(joint))
    for number, lead in enumerate(joint.itertuples()):
        wanted = f"{lead.id}{lead.chromosome}:{lead.base_pair_location:,}p = {p_value(lead.neg_log_10_p_value)}"
        assert hover(page, plot, diamonds.nth(number)).startswith(wanted)
    before, lead = page.url, joint.iloc[0]
    assert "Click" not in hover(page, plot, diamonds.first, beside=9)
    page.mouse.down()
    page.mouse.up()
    page.wait_for_timeout(400)  # or the next click would make a double one
    assert page.url == before
    hover(page, plot, diamonds.first)
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#lead h2")).to_have_text(f"{lead.id}, near {lead.gene}: CD8_high × male")
    wanted = {"trait": ["CD8_high"], "exposure": ["male"], "lead": [lead.id], "test": ["joint"]}
    assert parse_qs(urlparse(page.url).fragment) == wanted


def test_a_lead_s_page_has_its_units_its_neighbours_and_plots_that_save_with_titles(page, leads, mice):
    lead = leads.query("test == 'joint'").nlargest(10, "neg_log_10_p_value").nlargest(1, "n_clumped").iloc[0]
    follow(page, page.locator(f'#pair td a[href$="lead={lead.id}&test=joint"]'))
    said, region = page.locator("#lead").inner_text(), page.locator("#lead .plots > .region")
    assert "log odds of CD8_high" in said and "with every one that has r² ≥ 0.2" in said
    assert "genes fit" in region.text_content()
    assert "r² = 1" in hover(page, region, diamonds_of(region).first)
    effects = mice[1].table("lead_effects").query("trait == 'CD8_high' and id == @lead.id")
    assert page.locator("#lead .table", has_text="Frequency").locator("td:nth-child(3)").all_text_contents() == [
        f"{n:.0f}" for n in effects.n_cases
    ]
    in_ld = region.evaluate("own => own.data.slice(1, 5).flatMap(trace => trace.x).length")
    assert page.locator("#lead .table", has_text="Variant in LD").locator("tbody tr").count() == in_ld > 0
    assert page.locator("#lead .table", has_text="Marginal effect").locator("tbody tr").count() == 3
    with page.expect_download() as saving:
        region.locator('[data-title^="Download"]').click()
    assert lead.id in saving.value.suggested_filename and "CD8_high × male" in saving.value.path().read_text()
    with page.expect_download() as saving:
        page.locator("#variance").get_by_role("button", name="Save").click()
    assert "Variance explained, with the exposure male" in saving.value.path().read_text()


def test_zooming_gives_megabases_and_then_genes(page):
    plot = page.locator("#pair .plots > .manhattan").first
    zoom(page, plot, 0.1, 0.3)
    assert "Chromosome 18, Mb" in plot.text_content() and "Gene18n" in plot.locator(".infolayer").text_content()
    zoom(page, plot, 0.4, 0.45)
    assert plot.locator(".textpoint", has_text="Gene18n").count() > 10
    assert "λ = " in page.locator("#pair .quantiles").first.text_content()


def test_tables_search_by_whole_words_sort_reset_and_download(page, leads, mice):
    box, rows, lead, every = (
        page.locator("#leads input"),
        page.locator("#leads tbody tr"),
        leads.iloc[0],
        mice[1].table("lead_variants"),
    )
    place, effects = f"chr{lead.chromosome}:{lead.base_pair_location}", every.beta_interaction.map("{:.3g}".format)
    for query, count in {
        "cd8_high × MALE joint": (leads.test == "joint").sum(),
        lead.id: (every.id == lead.id).sum(),
        place: (every.base_pair_location == lead.base_pair_location).sum(),
        "19:1-30,000,000": ((every.chromosome == 19) & (every.base_pair_location <= 3e7)).sum(),
        lead.gene: (every.gene == lead.gene).sum(),
        "join": 0,
    }.items():
        box.fill(query)
        expect(rows).to_have_count(int(count))
    expect(page.locator("#leads [role=status]")).to_contain_text("None of these")
    box.fill((negative := effects[effects.str.startswith("-0.")].iloc[0])[:4])
    expect(rows.filter(has_text=negative.replace("-", "−")).first).to_be_visible()
    box.fill("")
    page.locator("#leads").get_by_role("button", name="p of the test").click()
    expect(rows).to_have_count(len(every))
    wanted = list(map(p_value, every.neg_log_10_p_value.sort_values(ascending=False)))
    expect(rows.locator("td:nth-last-child(3)")).to_have_text(wanted)
    with page.expect_download() as saving:
        page.locator("#leads").get_by_role("button", name="Download").click()
    saved = pd.read_csv(saving.value.path(), sep="\t")
    assert sorted(saved.Variant) == sorted(every.id) and saved["p of the test"].dtype == float

    page.locator("#pair input").last.fill("joint")
    follow(page, page.locator("#overview a.cell").first)
    assert not any(one.input_value() for one in page.locator("#pair input").all())


def test_the_keyboard_reaches_a_lead_in_a_few_steps_and_a_narrow_window_overprints_no_label(page):
    page.locator("#overview a.cell").first.focus()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#pair h2")).to_be_focused()
    expect(page.locator("#pair h2")).to_have_text("MCH × male")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#lead h2")).to_be_focused()
    resize(page, 380)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    for labels in (".annotation-text", ".xtick text"):
        boxes = [one.bounding_box() for one in page.locator("#pair .plots > .manhattan").first.locator(labels).all()]
        assert boxes and all(
            one["x"] + one["width"] <= other["x"] or other["x"] + other["width"] <= one["x"]
            for one, other in combinations(boxes, 2)
        )


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_it_prints_whole(page, mice, tmp_path, paper):
    follow(page, page.get_by_text("Open its first lead"))
    page.pdf(path=tmp_path / "printed.pdf", format=paper)
    printed = subprocess.run(
        ["pdftotext", "-layout", "printed.pdf", "-"], cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout
    words, every = printed.split(), mice[1].table("lead_variants")
    assert all(p_value(height) in words for height in every.neg_log_10_p_value)
    assert printed.count("Frequency") > 3  # a header on each page of the leads
    last_tick = page.locator("#pair .plots > .manhattan").first.locator(".xtick text").last.text_content()
    assert last_tick == "19" and last_tick in words
    page.emulate_media(media="print")
    page.add_style_tag(content="body { width: 182mm; margin: 0 }")
    widest = page.evaluate(
        "Math.max(...[...document.querySelectorAll('table, .main-svg, img, p')].map(one => "
        "one.getBoundingClientRect().right))"
    )
    page.evaluate("document.head.lastChild.remove()")
    page.emulate_media(media="null")
    assert widest <= 182 / 25.4 * 96 + 1
