"""The manual's pages and their code blocks."""

import re

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def title(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    """`(language, file name or "", text)` of each fenced block."""
    return re.findall(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```$', page.read_text(encoding="utf-8"))
