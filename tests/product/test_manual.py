"""The manual's commands, configs, code and links, as they stand."""

import re

import pytest
from manual import BLOCK, follow_page
from studies import CHECKOUT

pytestmark = pytest.mark.product

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
EXAMPLES = {page.stem: BLOCK.findall(page.read_text()) for page in PAGES}


@pytest.mark.parametrize("page", [page for page, examples in EXAMPLES.items() if examples])
def test_a_page_can_be_followed(page, tmp_path):
    follow_page(page, EXAMPLES[page], EXAMPLES["README"], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w/.]*)#?([\w-]*)\)", page.read_text()):
        titles = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(errors="replace"), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)]
