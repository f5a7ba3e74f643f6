"""The pages of the manual, and their fenced blocks."""

import re
from typing import NamedTuple

from support.client_cases import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


class Block(NamedTuple):
    page: str
    language: str
    code: str


BLOCKS = [Block(page.stem, *fenced) for page in PAGES for fenced in FENCED.findall(page.read_text("utf-8"))]


def find(page, snippet):
    """The one block on that page which holds the snippet."""
    found = [block for block in BLOCKS if block.page == page and snippet in block.code]
    assert len(found) == 1, f"{len(found)} blocks of {page}.md hold {snippet!r}"
    return found[0]
