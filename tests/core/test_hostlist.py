import pytest
from hypothesis import given
from hypothesis import strategies as st

from gresgen.util.hostlist import HostlistError, HostlistTooLong, expand, fold
from tests.rig.scenario import slurm_on
from tests.sim import catalog

names = st.sets(st.from_regex(r"(n|gpu-|r[12]n|a\.b)[019]{0,3}(-ib)?", fullmatch=True), min_size=1, max_size=40)


@given(names, st.randoms())
def test_folding_keeps_the_set_and_ignores_the_order(nodes, rng):
    assert sorted(expand(fold(nodes))) == sorted(nodes)
    assert fold(rng.sample(sorted(nodes), len(nodes))) == fold(nodes)


@given(st.text("n019[],- ", max_size=16))
def test_any_text_expands_or_is_refused_with_a_cause(text):
    try:
        assert not set("[], ") & set("".join(expand(text, limit=10_000)))
    except HostlistError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/dev/nvidia[3,2,0-1]", ["/dev/nvidia3", "/dev/nvidia2", "/dev/nvidia0", "/dev/nvidia1"]),
        ("r[1-2]n[09-10],x", ["r1n09", "r1n10", "r2n09", "r2n10", "x"]),
    ],
)
def test_expansion_keeps_the_written_order(text, expected):
    assert expand(text) == expected


@pytest.mark.parametrize("text", ["n[1-999999999]", "a[1-9999]b[1-9999]"])
def test_a_huge_list_is_refused_before_it_is_made(text):
    with pytest.raises(HostlistTooLong, match="1,000,000"):
        expand(text)


def test_real_slurm_reads_our_lists_as_we_do():
    nodes = {*expand("gpu[8-11],gpu[008-011],gpu[098-101],r[1-2]n[01-03],n0,n00,login,a1-ib,big[1-70000]")}
    with slurm_on(catalog.no_gpus(), "24.11") as slurm:
        slurm.configure({"nodes.conf": "NodeName=head\n"})
        assert sorted(slurm.run("scontrol", "show", "hostnames", fold(nodes)).stdout.split()) == sorted(nodes)
