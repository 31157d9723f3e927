"""What the reports of drift and audit share: their formats, and quoting for Markdown."""

import os
import re

import msgspec

from gresgen.errors import GresgenError

ENDINGS = {".txt": "text", ".json": "json", ".md": "markdown", ".html": "html"}


def report_format(path: str | None) -> str | None:
    """The format that a report's file name asks for."""
    form = ENDINGS.get(os.path.splitext(path)[1].lower()) if path else None
    if path and not form:
        raise GresgenError(f"{path}: a report's name must end in one of {', '.join(ENDINGS)}")
    return form


def as_json(report: msgspec.Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(report), indent=2).decode() + "\n"


def backticks(content: str) -> str:
    """Return more backticks than the content has in a row, so that it cannot end its own quoting."""
    return "`" + max(re.findall("`+", content), key=len, default="")


def code_span(content: str) -> str:
    """Quote text for Markdown, so that it makes no link, tag or mention."""
    padding = " " if "`" in content else ""
    return f"{backticks(content)}{padding}{content}{padding}{backticks(content)}"
