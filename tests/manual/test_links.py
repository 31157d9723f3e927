"""Every relative link in the repository's Markdown leads to a file, and every #anchor to a heading."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

from tests.support import REPOSITORY

FOLDERS = ("ansible", "benchmarks", "docs", "examples")
FENCED_CODE = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCED_CODE.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub gives the page's headings. A repeated heading gets -1, -2 and so on."""
    headings = re.findall(r"^#+ +(.*?) *$", re.sub(r"\]\(.*?\)", "]", prose(page)), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        if not target.exists() or (parts.fragment and parts.fragment not in anchors(target)):
            broken.append(link)
    return broken


def test_every_link_resolves():
    pages = [*REPOSITORY.glob("*.md"), *(page for name in FOLDERS for page in (REPOSITORY / name).rglob("*.md"))]
    assert REPOSITORY / "docs/reference/slurm.md" in pages
    assert [f"{page.relative_to(REPOSITORY)}: {link}" for page in pages for link in broken_links(page)] == []


def test_a_missing_file_and_a_missing_heading_are_found(tmp_path):
    (tmp_path / "a.md").write_text("# Runs with `--limit`\n## Twice\n## Twice\n```\n# comment\n```\n")
    (tmp_path / "b.md").write_text(
        "# Here\n[1](a.md#runs-with---limit) [2](a.md#twice-1) [3](#here) [4](https://example.org/x) `[5](code)`\n"
        "[6](a.md#comment) ![7](c.png) [8](#there)\n"
    )
    assert broken_links(tmp_path / "b.md") == ["a.md#comment", "c.png", "#there"]
