"""docs/reference/refusals.md shows each cause and each kind in the code's own words.

A table's first two columns are made from the code. Its third is written on the page, and is kept.
"""

import ast
import functools
import re

import pytest

from gresgen.holds import Cause
from gresgen.plan.causes import RemovalCause
from gresgen.plan.kinds import ALLOWABLE, ON_CLUSTER, ON_NODE
from gresgen.targets import table  # noqa: F401 (it imports the causes of each target)
from tests.support import REPOSITORY, assert_expected

PAGE = REPOSITORY / "docs/reference/refusals.md"
CAUSES = [cause for each in Cause.__subclasses__() for cause in each.__members__.values()]


@functools.cache
def calls_of_hold():
    trees = (ast.parse(path.read_text()) for path in (REPOSITORY / "gresgen").rglob("*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in calls if isinstance(call.func, ast.Attribute) and call.func.attr == "hold"]


def gaps_in(cause):
    return set(re.findall(r"\{(\w+)\}", cause.value)) - {"held_back"}


def with_table(page, heading, words_by_key):
    """The page, with a row for just these keys in the first table under that heading."""
    found = re.search(rf"(?s)\n## {heading}\n.*?\n\|---\|---\|---\|\n((?:\|[^\n]*\n)*)", page)
    notes = dict(re.findall(r"(?m)^\| `(.+?)` \|.*\| ?(.*?) ?\|$", found[1]))
    rows = (f"| `{key}` | {words} | {notes.get(key, '')} |\n" for key, words in sorted(words_by_key.items()))
    return page[: found.start(1)] + "".join(rows) + page[found.end(1) :]


def test_the_documented_refusals_are_the_causes_and_kinds():
    words = {cause: cause.hold(**dict.fromkeys(gaps_in(cause), "…")).words() for cause in CAUSES}
    of_removal = {cause.code: words.pop(cause) for cause in RemovalCause}
    steps = {word: (ON_NODE.get(kind) or ON_CLUSTER[kind]).how_to_keep for word, kind in ALLOWABLE.items()}
    page = with_table(PAGE.read_text(), "The run would take something from users", steps)
    page = with_table(page, "A node is held back", {cause.code: text for cause, text in words.items()})
    assert_expected(PAGE, with_table(page, "Remove refuses", of_removal))


def test_each_cause_has_a_code_of_its_own():
    # Two members with the same wording would be one.
    assert len({cause.code for cause in CAUSES}) == len(CAUSES)


def test_a_row_says_more_than_its_gaps():
    assert re.findall(r"(?m)^\| `(.+?)` \| … \|  \|$", PAGE.read_text()) == []


@pytest.mark.parametrize("cause", CAUSES, ids=lambda cause: cause.code)
def test_a_cause_is_used_and_each_use_fills_just_the_gaps_of_its_wording(cause):
    def names_it(node):
        return isinstance(node, ast.Attribute) and node.attr == cause.name

    calls = [node for node in calls_of_hold() if any(map(names_it, ast.walk(node.func)))]
    assert calls
    assert [{keyword.arg for keyword in call.keywords} for call in calls] == [gaps_in(cause)] * len(calls)
