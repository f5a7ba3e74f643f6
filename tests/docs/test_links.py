"""Every relative link leads to a file, and to a heading in it if it names one."""

import re

import pytest
from manual import FENCED, PAGES

from support.client_cases import ROOT

OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "tests/fixtures/README.md"]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def links(page):
    """As each target's path and anchor."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    assert [(path, anchor) for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {path for path, _ in links(readme)}
