"""An admin finds a refusal in docs/reference/refusals.md by its words or its code, so the page must have both."""

import ast
import functools
import re

import pytest

from gresgen.holds import Cause
from gresgen.plan import causes  # noqa: F401 (it defines the plan's causes)
from gresgen.plan.kinds import ALLOWABLE
from gresgen.targets import table  # noqa: F401 (it imports those of each target)
from tests.support import REPOSITORY

PAGE = (REPOSITORY / "docs/reference/refusals.md").read_text()
CAUSES = [cause for each in Cause.__subclasses__() for cause in each.__members__.values()]
WORDING = {cause.code: cause.value for cause in CAUSES}
SOURCES = [
    ast.parse(path.read_text())
    for folder in ("gresgen", "ansible/plugins")
    for path in (REPOSITORY / folder).rglob("*.py")
]


def first_cells(heading):
    """The first column of each table that starts with this heading."""
    tables = re.findall(rf"(?m)^\| {heading} \|.*\n((?:\|.*\n)+)", PAGE)
    return [row.split("|")[1].strip() for rows in tables for row in rows.splitlines()]


def quotes_in(cell):
    return re.findall("`(.+?)`", cell)


def codes_in(cell):
    listed = re.search(r"` \(([a-z, -]+)\)$", cell)
    return listed[1].split(", ") if listed else []


def is_in(quote, text):
    return all(part in text for part in quote.split(" … "))


def texts_that_code_uses(trees):
    """Every string but those that stand alone, as a docstring does."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    unused = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    constants = (node.value for node in nodes if isinstance(node, ast.Constant) and id(node) not in unused)
    return "\n".join(value for value in constants if isinstance(value, str))


@functools.cache
def calls_of_hold():
    calls = (node for tree in SOURCES for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in calls if isinstance(call.func, ast.Attribute) and call.func.attr == "hold"]


def test_each_kind_that_gresgen_allow_takes_has_a_row():
    assert sorted(quote for cell in first_cells("Kind") for quote in quotes_in(cell)) == sorted(ALLOWABLE)


def test_the_page_has_the_code_of_each_cause_and_no_other():
    in_rows = {code for cell in first_cells("The message says") for code in codes_in(cell)}
    # Two members with the same wording would be one.
    assert len(WORDING) == len(CAUSES)
    assert in_rows.union(re.findall(r"[Tt]he code is\s`(.+?)`", PAGE)) == WORDING.keys()


def test_a_row_with_codes_quotes_the_wording_of_just_those_causes():
    cells = [cell for cell in first_cells("The message says") if codes_in(cell)]
    assert cells
    for cell in cells:
        matches = [(quote, code) for quote in quotes_in(cell) for code in codes_in(cell) if is_in(quote, WORDING[code])]
        assert {quote for quote, _ in matches} == set(quotes_in(cell)), cell
        assert {code for _, code in matches} == set(codes_in(cell)), cell


def test_each_other_quoted_message_is_a_text_that_the_code_uses():
    quotes = [quote for cell in first_cells("The message says") if not codes_in(cell) for quote in quotes_in(cell)]
    texts = texts_that_code_uses(SOURCES)
    assert quotes
    assert [quote for quote in quotes if not is_in(quote, texts)] == []


def test_a_docstring_does_not_count_as_a_message():
    assert texts_that_code_uses([ast.parse('def f():\n    """Told."""\n    return "Said."')]) == "Said."


@pytest.mark.parametrize("cause", CAUSES, ids=lambda cause: cause.code)
def test_a_cause_is_used_and_each_use_fills_just_the_gaps_of_its_wording(cause):
    def names_it(node):
        return isinstance(node, ast.Attribute) and node.attr == cause.name

    calls = [node for node in calls_of_hold() if any(map(names_it, ast.walk(node.func)))]
    gaps = set(re.findall(r"\{(\w+)\}", cause.value)) - {"held_back"}
    assert calls
    assert [{keyword.arg for keyword in call.keywords} for call in calls] == [gaps] * len(calls)
