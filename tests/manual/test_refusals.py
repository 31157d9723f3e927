"""An admin finds a refusal in docs/reference/refusals.md by its words, so the page must have the product's words."""

import ast
import re

from gresgen.plan.kinds import ALLOWABLE
from tests.support import REPOSITORY

PAGE = (REPOSITORY / "docs/reference/refusals.md").read_text()


def quoted_in_column(heading):
    """The code spans in the first column of each table that starts with this heading."""
    tables = re.findall(rf"(?m)^\| {heading} \|.*\n((?:\|.*\n)+)", PAGE)
    cells = (row.split("|")[1] for table in tables for row in table.splitlines())
    return [span for cell in cells for span in re.findall("`(.+?)`", cell)]


def texts_in_source():
    paths = (path for folder in ("gresgen", "ansible/plugins") for path in (REPOSITORY / folder).rglob("*.py"))
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text())))
    return "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))


def test_each_kind_that_gresgen_allow_takes_has_a_row():
    assert sorted(quoted_in_column("Kind")) == sorted(ALLOWABLE)


def test_each_quoted_message_is_in_the_source():
    quotes, source = quoted_in_column("The message says"), texts_in_source()
    assert quotes
    assert [quote for quote in quotes if not all(part in source for part in quote.split(" … "))] == []
