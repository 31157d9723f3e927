"""Seeded properties of the record and of the lines that a play keeps."""

from hypothesis import given
from hypothesis import strategies as st

from gresgen.cluster.offer import offers_of
from gresgen.facts import store
from gresgen.plan.install.kept_lines import kept_gres_lines, kept_node_lines
from gresgen.plan.state import record
from gresgen.plan.state.slurm_copy import SlurmCopy
from tests.support import REPOSITORY

NAMES = [f"n{number}" for number in range(1, 7)]
FACTS = [record.shared_facts(facts, ()) for facts in store.read_all(REPOSITORY / "examples/facts").values()]
ENTRIES = st.builds(
    record.NodeEntry,
    st.integers(1, 3),
    st.sampled_from([None, *FACTS]),
    st.builds(record.HostRole, has_prolog=st.booleans()),
    st.sampled_from([(), ("a", "b")]),
)
NODE_WORDS = [
    "Weight=5",
    "Features=a,b",
    'Reason="a \\# b"',
    "RealMemory=9",
    "Gres=gpu:2",
    "Gres=gpu:1,disk:2G",
    "CPUs=4",
]
GRES_LINES = [
    "Name=gpu File=/dev/nvidia0",
    "Name=gpu File=/dev/nvidia1 Cores=0",
    "Name=disk Count=2G",
    "AutoDetect=nvml",
]
SUBSETS = st.lists(st.sampled_from(NAMES), unique=True)


@given(st.dictionaries(st.sampled_from(NAMES), ENTRIES))
def test_a_record_comes_back_whole_and_in_one_spelling(entries):
    def text(nodes):
        return record.encode(
            record.InstallRecord(
                nodes, "k", 1, ("j",), dict.fromkeys(nodes, "k"), {"k": {"types": {"b": "x", "a": "y"}}}
            )
        )

    decoded = record.decode(text(entries), "record")
    assert decoded.nodes == entries and list(decoded.settings["k"]["types"]) == ["b", "a"]
    assert record.encode(decoded) == text(dict(reversed(entries.items())))


@st.composite
def slurm_files(draw):
    words = st.lists(st.sampled_from(NODE_WORDS), unique_by=lambda word: word.partition("=")[0]).map(" ".join)
    names = draw(st.permutations(NAMES))
    nodes = f"NodeName=DEFAULT {draw(words)}\nNodeName={','.join(names[:4])} NodeAddr=10.0.0.[1-4] {draw(words)}\n"
    nodes += f"nodename={','.join(names[4:])} {draw(words)}\n"
    lines = draw(st.lists(st.tuples(SUBSETS, st.sampled_from(GRES_LINES)), unique_by=lambda pair: pair[1]))
    return nodes, "".join(f"NodeName={','.join(names)} {line}\n" if names else f"{line}\n" for names, line in lines)


def copy_of(nodes, gres):
    main = "ClusterName=c\nSlurmctldHost=head\nGresTypes=gpu,disk\nInclude nodes.conf\n"
    return SlurmCopy("/s", "/s/nodes.conf", {"/s/slurm.conf": main, "/s/nodes.conf": nodes, "/s/gres.conf": gres}, {})


def kept(copy, replaced):
    return kept_node_lines(copy.nodes_conf_lines, replaced), kept_gres_lines(copy.parsed, replaced)


@given(slurm_files(), SUBSETS)
def test_kept_lines_mean_what_they_meant_and_stay_as_they_are(files, replaced):
    before = copy_of(*files)
    after = copy_of(*kept(before, replaced))
    old, new = offers_of(before.parsed), offers_of(after.parsed)
    for name in set(NAMES) - set(replaced):
        # AutoDetect and a gpu line say nothing of a node whose Gres= has no GPU.
        assert new[name] == old[name] if old[name].shared.gpus else new[name].shared[:7] == old[name].shared[:7]
    assert after.parsed.slurm_conf.line_of.keys().isdisjoint(replaced)
    if len(replaced) < len(NAMES):
        assert kept(after, replaced) == kept(before, replaced)
