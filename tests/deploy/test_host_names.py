"""Every part gives the same answer to whether two names mean one host."""

import pytest

from gresgen.deploy.hosts.node_names import KnownNames
from gresgen.util.host_names import HostNames, is_same_host, pair_spellings


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("GPU01", "gpu01", True),
        ("gpu01.example.org", "GPU01", True),
        ("gpu01.Example.org", "gpu01.example.org", True),
        ("gpu01", "gpu011", False),
        ("192.0.2.1", "192.0.2.2", False),
        ("192.0.2.1", "192", False),
    ],
)
def test_lint_the_merges_and_the_plan_agree(first, second, is_same):
    for one, other in ((first, second), (second, first)):
        nodes = KnownNames({other})
        assert is_same_host(one, other) == is_same
        assert HostNames([other]).matching(one) == ([other] if is_same else [])
        assert pair_spellings([one], [other]) == ({one: other} if is_same else {})
        assert nodes.find([one]) == (other if is_same else None)


def test_two_domains_are_two_hosts():
    assert not is_same_host("g1.a", "g1.b")
    assert HostNames(["g1.a", "g1.b"]).matching("G1.a") == ["g1.a"]
