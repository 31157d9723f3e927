"""Our keys go into a site's own files, and all else stays byte for byte."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gresgen.targets import lsf, openpbs, torque
from gresgen.targets.merging import MergeError
from tests.support import CORPUS, needs_corpus

NODES = "# header\ng01 np=8 gpus=4 a100\ng03 np=8 gpus=2 v100\n"
CONF = 'LSF_GPU_AUTOCONFIG=Y\nLSB_RESOURCE_ENFORCE="gpu"\nLSF_HOST_MAX_GPU=16\n'
SHARED = """Begin Resource
RESOURCENAME TYPE INTERVAL INCREASING CONSUMABLE DESCRIPTION
gg_count Numeric () N N (Number of GPUs)
ngpus Numeric 60 N N (From elim)
End Resource
"""
CLUSTER = "Begin ResourceMap\nRESOURCENAME LOCATION\ngg_count (4@[g01] \\\n  2@[g03])\nEnd ResourceMap\n"
MERGES = [
    (torque.NODES, NODES),
    (torque.ENVIRONMENT, "CUDA_DEVICE_ORDER=PCI_BUS_ID\n"),
    (torque.MOM_CONFIG, "$cuda_visible_devices true\n"),
    (lsf.CONF, CONF),
    (lsf.SHARED, SHARED),
    (lsf.CLUSTER, CLUSTER),
]


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        ("", "g01 np=8 gpus=4 a100\ng03 np=8 gpus=2 v100\n"),
        ("g01 np=64 GPUS=1 ib\ng03\tgpus=2 v100 ", "g01 np=64 GPUS=4 ib a100\ng03\tgpus=2 v100 "),
        ("#g01\ng010\ng03 v100", "#g01\ng010\ng03 v100 gpus=2\ng01 np=8 gpus=4 a100\n"),
        ("g[01-03] np=9\r\n", "g01 np=9 gpus=4 a100\r\ng02 np=9\r\ng03 np=9 gpus=2 v100\r\n"),
        ("c[1-9] np=2\ng01.example.org\nG03\n", "c[1-9] np=2\ng01.example.org gpus=4 a100\nG03 gpus=2 v100\n"),
    ],
)
def test_torque_nodes(theirs, expected):
    assert torque.NODES.merge(theirs, NODES) == expected


def test_torque_nodes_as_the_server_rewrites_them_need_no_change():
    rewritten = "g03 np=8 gpus=2 v100 mom_service_port=15002\ng01 np=8 a100 gpus=4\n"
    assert torque.NODES.merge(rewritten, NODES) == rewritten


def test_mom_config_keeps_spelling_and_comment():
    merged = torque.MOM_CONFIG.merge("$CUDA_Visible_Devices\toff # why\n", "$cuda_visible_devices true\n")
    assert merged == "$CUDA_Visible_Devices\ttrue # why\n"


def test_lsf_conf():
    theirs = '#LSF_GPU_AUTOCONFIG=N\nLSB_RESOURCE_ENFORCE="cpu memory" # limits\nLSF_HOST_MAX_GPU=32\n'
    expected = theirs.replace("memory", "memory gpu") + "LSF_GPU_AUTOCONFIG=Y\n"
    assert lsf.CONF.merge(theirs, CONF) == expected


def test_lsf_rows_follow_the_sites_columns_and_only_ours_are_replaced():
    start = "begin  resource\n# note\nRESOURCENAME TYPE INTERVAL INCREASING RELEASE DESCRIPTION # Keywords\n"
    theirs = f"{start}ngpus Numeric 30 N () (theirs)\ngg_old String () () () (stale)\nEnd Resource\n"
    expected = theirs.replace("gg_old String () () () (stale)", "gg_count  Numeric  ()  N  ()  (Number of GPUs)")
    assert lsf.SHARED.merge(theirs, SHARED) == expected


def test_lsf_row_over_several_lines_is_replaced_whole():
    theirs = CLUSTER.replace("2@[g03]", "8@[g07]").replace("End", "scratch ([all])\nEnd")
    assert lsf.CLUSTER.merge(theirs, CLUSTER) == CLUSTER.replace("End", "scratch ([all])\nEnd")


@pytest.mark.parametrize(
    ("place", "theirs", "ours", "message"),
    [
        (lsf.CONF, "LSB_RESOURCE_ENFORCE=cpu memory\n", CONF, "in quotes"),
        (lsf.CONF, 'LSB_RESOURCE_ENFORCE="cpu \\\n memory"\n', CONF, "on one line"),
        (lsf.CONF, "LSB_RESOURCE_ENFORCE= # off\n", CONF, "in quotes"),
        (torque.NODES, "g01\n", "g01.a gpus=1\ng01.b gpus=2\n", "could be g01.a or g01.b"),
        (torque.NODES, "g01 num_node_boards=2\n", NODES, "NUMA boards"),
    ],
)
def test_a_line_that_an_edit_would_spoil_is_refused(place, theirs, ours, message):
    with pytest.raises(MergeError, match=message):
        place.merge(theirs, ours)


def test_lsf_rows_of_a_second_section_are_not_repeated():
    first = "Begin Resource\nRESOURCENAME TYPE\n# a comment \\\nEnd Resource\n"
    merged = lsf.SHARED.merge(first + "Begin Resource\nRESOURCENAME TYPE\nngpus Numeric\nEnd Resource\n", SHARED)
    assert (merged.count("ngpus"), merged.count("gg_count")) == (1, 1)


@pytest.mark.parametrize("theirs", ["Begin Resource\n", "Begin Resource\nmg Boolean () () (x)\nEnd Resource\n"])
def test_a_broken_lsf_section_is_not_edited(theirs):
    with pytest.raises(MergeError, match="Resource section"):
        lsf.SHARED.merge(theirs, SHARED)


def test_sched_config():
    merge, ours = openpbs.SCHED_CONFIG.merge, 'resources: "ngpus"\n'
    merged = merge('# resources: "x"\nresources: "ncpus, mem"\n', ours)
    assert merged == '# resources: "x"\nresources: "ncpus, mem, ngpus"\n' == merge(merged, ours)
    with pytest.raises(MergeError, match="no line like"):
        merge("round_robin: False\n", ours)


@pytest.mark.parametrize(("place", "ours"), MERGES)
@given(lines=st.lists(st.text("ab=$#( \t\x0c\xe9\udce9", max_size=12)), end=st.sampled_from(["\n", "\r\n"]))
def test_other_lines_stay_and_a_second_merge_changes_nothing(place, ours, lines, end):
    theirs = "".join(line + end for line in lines)
    merged = place.merge(theirs, ours)
    assert merged.startswith(theirs) and len(merged) > len(theirs)
    assert place.merge(merged, ours) == merged


@needs_corpus
@pytest.mark.parametrize(
    ("path", "place", "ours"),
    [
        ("torque-g0rg0n/nodes", torque.NODES, NODES),
        ("lsf-aws/lsf.shared", lsf.SHARED, SHARED),
        ("lsf-aws/lsf.cluster.LSFCluster", lsf.CLUSTER, CLUSTER),
    ],
)
def test_real_sites_files_only_gain_lines(path, place, ours):
    theirs = (CORPUS / "sched-conf" / path).read_text()
    merged = place.merge(theirs, ours)
    remaining = iter(merged.splitlines())
    assert all(line in remaining for line in theirs.splitlines())
    assert merged != theirs and place.merge(merged, ours) == merged
