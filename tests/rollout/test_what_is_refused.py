"""What a rollout refuses before it changes anything."""

import pytest

from examples.hand_written_cluster import FILES, SLURM_CONF, machines
from gresgen.deploy import steps
from gresgen.errors import GresgenError
from gresgen.normalize.fleet import normalize
from gresgen.plan.compare import Comparison
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.protocol import NodeState
from gresgen.rollout.controller_restart import check_controller_may_restart, check_partitions_outlast_restart
from tests.deploy import runs
from tests.plays.harness import Cluster


@pytest.mark.parametrize(
    ("settings", "tasks", "message"),
    [
        ({"targets": ["lsf"]}, None, "a rollout serves only Slurm"),
        (None, None, "under gresgen_root none is touched"),
        (None, "hosts: all", "must be a list of Ansible tasks"),
        (None, "- [", "gresgen_while_drained: while parsing"),
    ],
)
def test_a_rollout_that_cannot_work_says_why(tmp_path, settings, tasks, message):
    cluster, state = Cluster(tmp_path, *machines()), steps.RunState(str(tmp_path))
    for name, text in FILES.items():
        cluster.seed("head", f"/etc/slurm/{name}", text)
    hosts, before = list(cluster.hosts), cluster.snapshot()
    runs.collect(cluster, state, runs.Run(), hosts, settings)
    (tmp_path / "tasks.yml").write_text(tasks or "")
    options = {"step": "plan", "settings": settings, "facts_dir": str(cluster.facts), "dest": None}
    options["while_drained"] = tasks and str(tmp_path / "tasks.yml")
    with pytest.raises(GresgenError, match=message):
        steps.roll_out(None, state, options, steps.PlayHosts.around(hosts, hosts, hosts, hosts), print)
    assert cluster.snapshot() == before


def check_restart(written, *states, gres_conf="", in_nodes_conf=False):
    conf = SLURM_CONF.replace("gpu:a100:2", written)
    texts = {"slurm.conf": "Include nodes.conf\n", "nodes.conf": conf} if in_nodes_conf else {"slurm.conf": conf}
    texts = {f"/etc/slurm/{name}": text for name, text in (texts | {"gres.conf": gres_conf}).items()}
    copy = SlurmCopy("/etc/slurm", "/etc/slurm/nodes.conf", texts)
    check_controller_may_restart(Comparison(copy, copy, normalize([])), {state.name: state for state in states})


@pytest.mark.parametrize("in_nodes_conf", [False, True])
@pytest.mark.parametrize(
    ("written", "loaded"),
    [
        ("gpu:a100:2", "gpu:a100:3(S:0-1)"),
        ("gpu:t4:1,gpu:a40:1", "gpu:a40:1(S:0,1),gpu:t4:1"),
        # Slurm 24.11 ends every job of the node when its controller restarts on the new Type.
        ("gpu:ampere:2", "gpu:a100:2(S:0-1)"),
        ("gpu:a100:2", "gpu:2"),
        ("gpu:a100:2", "gpu:a100:2(S:0-1),shard:a100:8(S:0-1)"),
    ],
)
def test_an_edited_gres_is_not_loaded_under_jobs(written, loaded, in_nodes_conf):
    with pytest.raises(GresgenError, match="gpu01: the Gres= of their node line"):
        check_restart(written, NodeState("gpu01", gres=loaded), in_nodes_conf=in_nodes_conf)
    check_restart(written, NodeState("gpu01", gres=loaded, is_drained=True), in_nodes_conf=in_nodes_conf)


def test_the_order_in_which_autodetect_has_found_the_types_is_no_edit():
    shown = NodeState("gpu01", gres="gpu:1g.5gb:4(S:0-1),gpu:3g.20gb:2(S:0-1),shard:1g.5gb:1K")
    check_restart("gpu:3g.20gb:2,gpu:1g.5gb:4,shard:1024", shown, gres_conf="NodeName=gpu01 AutoDetect=nvml\n")


def test_a_node_that_left_the_files_stops_it_and_a_dynamic_one_does_not():
    with pytest.raises(GresgenError, match="old: Slurm's list of nodes changes"):
        check_restart("gpu:2", NodeState("old"))
    check_restart(
        "gpu:2,shard:8", NodeState("new", is_dynamic=True), NodeState("gpu01", gres="gpu:a100:2(S:0-1),shard:8")
    )


def test_partitions_must_have_the_states_that_a_restart_would_give_them():
    lines = 'PartitionName=a\npartitionname=Default state=drain\nPartitionName=b\nPartitionName="c" State=Up\n'
    conf = SlurmCopy("/etc/slurm", "/etc/slurm/nodes.conf", {"/etc/slurm/slurm.conf": SLURM_CONF + lines}).slurm_conf
    check_partitions_outlast_restart(conf, {"a": "UP", "b": "DRAIN", "c": "UP"})
    for name, state in (("a", "DOWN"), ("b", "UP"), ("made-with-scontrol", "UP")):
        with pytest.raises(GresgenError, match=f"Slurm has PartitionName={name} State={state},"):
            check_partitions_outlast_restart(conf, {name: state})
