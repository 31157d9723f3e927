"""YAML tags and host lists that would give no plain data, or too much of it."""

import pytest

from gresgen.errors import GresgenError
from gresgen.settings.document import parse_yaml
from gresgen.util import hostlist


@pytest.mark.parametrize(
    "value", ["!!int [1]", "!!float {a: 1}", "!!timestamp [1]", "!!bool x", "!!binary YQ==", "!!set {a}", "{!x a: 1}"]
)
def test_a_tag_that_does_not_fit_is_refused_with_its_line(value):
    with pytest.raises(GresgenError, match=r"s\.yml:2: the tag '!.*' does not fit"):
        parse_yaml(f"a: 1\nb: {value}\n", "s.yml")


def test_tags_that_fit_and_merge_keys_are_read():
    assert parse_yaml("a: &a {x: !!str 1}\nb: {<<: *a, y: !!int '2'}\n", "s.yml")[0]["b"] == {"x": "1", "y": 2}


@pytest.mark.parametrize("text", ["n" * 5000 + "[1-999999]", "[1-999]" + "x" * 5000, "n[1-999999]" + "[1]" * 1600])
def test_a_range_of_very_long_names_is_refused_before_it_is_expanded(text):
    with pytest.raises(hostlist.HostlistTooLong, match="limit of 255 characters"):
        hostlist.expand(text)
