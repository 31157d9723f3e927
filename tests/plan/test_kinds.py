"""Each kind of change has a whole row, and an example that the one comparison finds. A new kind needs one here too."""

import inspect

import pytest

from gresgen.normalize.fleet import normalize
from gresgen.plan import differences
from gresgen.plan.compare import Comparison
from gresgen.plan.consent import Consent
from gresgen.plan.kinds import ALLOWABLE, ON_CLUSTER, ON_NODE, ChangeKind, OnCluster, OnNode
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.settings.site import Site
from tests.audit.sites import BASE, COUNTS, GRES_CONF, NODES_CONF, SLURM_CONF, lines

FILES = {
    SLURM_CONF: f"{BASE}GresTypes=gpu,disk\nMaxNodeCount=9\nInclude nodes.conf\n",
    NODES_CONF: f"NodeName=n1 {COUNTS} RealMemory=1000 Weight=5 Gres=gpu:a:2,disk:4\n"
    "PartitionName=short Nodes=n1\nSuspendTime=60\n",
    GRES_CONF: lines("0 Type=a Cores=0-3", "1 Type=a Cores=4-7") + "Name=disk Count=4\n",
}
NO_CORES = {" Cores=0-3": "", " Cores=4-7": ""}
AUTODETECT = {"Name=disk": "AutoDetect=nvml\nName=disk"}
FOUR = {"gpu:a:2": "gpu:a:4", "Name=disk": lines("2 Type=a Cores=0-3", "3 Type=a Cores=0-3") + "Name=disk"}
LINKED = FOUR | {
    f"nvidia{minor} ": f"nvidia{minor} Links={links} "
    for minor, links in enumerate(["-1,0,0,4", "0,-1,0,0", "0,0,-1,0", "4,0,0,-1"])
}
# For each kind on a node: the edits that give the files before and after, whether it drains, and needs consent.
NODE_EXAMPLES = [
    (ChangeKind.NODES, {}, {"n1": "n2"}, False, True),
    (ChangeKind.TYPES, {}, {"gpu:a:": "gpu:b:", "Type=a": "Type=b"}, True, True),
    (ChangeKind.GPUS, {}, {"Cores=4-7": 'Cores=""'}, True, True),
    (ChangeKind.GRES, {}, {"disk:4": "disk:3", "Count=4": "Count=3"}, True, True),
    (ChangeKind.ACCOUNTING, AUTODETECT, {}, True, True),
    (ChangeKind.CORES, NO_CORES, {}, False, True),
    (ChangeKind.NUMBERING, {}, {"nvidia0": "nvidia2"}, True, False),
    (ChangeKind.NUMBERING, {}, {"Sockets=2 CoresPerSocket=4": "Sockets=4 CoresPerSocket=2"}, True, False),
    (ChangeKind.NUMBERING, {}, {"gpu:a:2": "gpu:a:1,gpu:a:1"}, True, False),
    (ChangeKind.AFFINITY, {}, {"Cores=0-3": "Cores=4-7"}, False, False),
    (ChangeKind.CORES, {}, {"Cores=0-3": "Cores=4-7"}, False, True),
    (ChangeKind.PLACEMENT, LINKED, FOUR, False, True),
    (ChangeKind.ENVIRONMENT, {}, {"Name=gpu": "Name=gpu Flags=nvidia_gpu_env"}, False, False),
    (ChangeKind.FLAGS_UNTIL_RESTART, {}, {"Name=gpu": "Name=gpu Flags=nvidia_gpu_env"}, True, False),
    (ChangeKind.CPUS, {}, {"CPUs=16": "CPUs=8"}, True, True),
    (ChangeKind.MEMORY, {}, {"RealMemory=1000": "RealMemory=900"}, False, True),
    (ChangeKind.PARAMETERS, {}, {" Weight=5": ""}, False, True),
    (ChangeKind.PARTITIONS, {}, {"PartitionName=short Nodes=n1\n": ""}, False, True),
]
CLUSTER_EXAMPLES = [
    (ChangeKind.NODES, {"Name=": "NodeName=n1 Name="}),
    (ChangeKind.PARTITIONS, {"PartitionName=short Nodes=n1\n": ""}),
    (ChangeKind.OTHER_LINES, {"SuspendTime=60\n": ""}),
]
# Slurm's view does not show these. tests/deploy has plays that are refused for them, and pass once they are allowed.
FOUND_ELSEWHERE = {ChangeKind.TOPOLOGY, ChangeKind.SETTINGS, ChangeKind.IN_SERVICE}


def edited(edits, paths=FILES):
    texts = dict(FILES)
    for old, new in edits.items():
        texts |= {path: texts[path].replace(old, new) for path in paths}
    return SlurmCopy("/etc/slurm", NODES_CONF, texts)


def test_every_kind_has_its_examples():
    assert ON_NODE.keys() | ON_CLUSTER.keys() == set(ChangeKind)
    assert {example[0] for example in NODE_EXAMPLES} == ON_NODE.keys()
    assert {kind for kind, row in ON_CLUSTER.items() if not row.detect} == FOUND_ELSEWHERE
    assert {kind for kind, _ in CLUSTER_EXAMPLES} == ON_CLUSTER.keys() - FOUND_ELSEWHERE


def test_every_detection_has_its_row():
    functions = [each for name, each in inspect.getmembers(differences, inspect.isfunction) if not name.startswith("_")]
    detections = {each for each in functions if each.__module__ == differences.__name__}
    assert detections == {row.detect for row in (*ON_NODE.values(), *ON_CLUSTER.values())} - {None}


@pytest.mark.parametrize("part", [OnNode, OnCluster])
def test_no_part_of_a_row_can_be_left_out(part):
    for left_out in part.__struct_fields__:
        with pytest.raises(TypeError, match=left_out):
            part(**{name: None for name in part.__struct_fields__ if name != left_out})


@pytest.mark.parametrize(("kind", "before", "after", "drains", "needs_consent"), NODE_EXAMPLES, ids=str)
def test_a_change_on_a_node_is_found_and_what_needs_consent_can_be_allowed(kind, before, after, drains, needs_consent):
    site = Site({"slurm": {"version": "22.05"}} if kind is ChangeKind.FLAGS_UNTIL_RESTART else {})
    comparison = Comparison(edited(before), edited(after), normalize([], site))
    changes = [change for change in comparison.changes("n1") if change.kind is kind]
    assert changes and comparison.needs_drain("n1") == drains
    assert bool(Consent().lacking(changes)) == needs_consent == (ON_NODE[kind].how_to_keep is not None)
    if needs_consent:
        assert not Consent(allowed=frozenset([ALLOWABLE[str(kind)]])).lacking(changes)


@pytest.mark.parametrize(("kind", "edits"), CLUSTER_EXAMPLES, ids=str)
def test_a_loss_that_is_about_no_node_is_found_and_can_be_allowed(kind, edits):
    after = edited(edits, [GRES_CONF] if kind is ChangeKind.NODES else FILES)
    changes = Comparison(edited({}), after, normalize([])).cluster_changes
    assert [change.kind for change in Consent().lacking(changes)] == [kind]
    assert not Consent(allowed=frozenset([ALLOWABLE[str(kind)]])).lacking(changes)
