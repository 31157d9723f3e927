"""What a rollout refuses before it changes anything."""

import pytest

from examples.hand_written_cluster import FILES, SLURM_CONF, machines
from gresgen.deploy import steps
from gresgen.errors import GresgenError
from gresgen.normalize.fleet import normalize
from gresgen.plan.compare import Comparison
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.protocol import NodeState
from gresgen.rollout.controller_restart import check_controller_may_restart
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


def check_restart(written, *states):
    conf = SLURM_CONF.replace("gpu:a100:2", written)
    copy = SlurmCopy("/etc/slurm", None, {"/etc/slurm/slurm.conf": conf})
    check_controller_may_restart(Comparison(copy, copy, normalize([])), {state.name: state for state in states})


@pytest.mark.parametrize(
    ("written", "loaded"), [("gpu:a100:2", "gpu:a100:3(S:0-1)"), ("gpu:t4:1,gpu:a40:1", "gpu:a40:1(S:0,1),gpu:t4:1")]
)
def test_an_edited_gres_is_not_loaded_under_jobs(written, loaded):
    with pytest.raises(GresgenError, match=r"gpu01: their Gres= in slurm\.conf"):
        check_restart(written, NodeState("gpu01", gres=loaded))
    check_restart(written, NodeState("gpu01", gres=loaded, is_drained=True))


def test_a_node_that_left_the_files_stops_it_and_a_dynamic_one_does_not():
    with pytest.raises(GresgenError, match="old: Slurm's list of nodes changes"):
        check_restart("gpu:2", NodeState("old"))
    check_restart("gpu:2", NodeState("new", is_dynamic=True), NodeState("gpu01", gres="gpu:a100:2(S:0-1),shard:8"))
