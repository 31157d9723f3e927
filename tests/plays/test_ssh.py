"""The playbooks over real SSH and sudo, on nodes that have no interpreter set and no root prefix."""

import contextlib
import dataclasses
import sys

import pytest

from tests.plays.harness import Cluster
from tests.rig import ssh
from tests.rig.node import SimulatedNode
from tests.sim import catalog
from tests.support import python36, require_root

SETTINGS = {"compute_mode": "exclusive_process", "slurm": {"device_paths": "stable"}}


@pytest.mark.parametrize("pipelining", ["true", "false"])
def test_healthy_hosts_converge_and_the_rest_keep_their_lines(pipelining, tmp_path):
    require_root()
    cluster = Cluster(tmp_path)
    cluster.environment["ANSIBLE_PIPELINING"] = pipelining
    del cluster.environment["ANSIBLE_REMOTE_TMP"]
    machines = [catalog.no_gpus(), catalog.reversed_minors("old"), catalog.four_v100("down"), catalog.odd_numa("hung")]
    with contextlib.ExitStack() as stack:
        nodes = {machine.name: stack.enter_context(SimulatedNode(machine)) for machine in machines}
        for name, node in nodes.items():
            cluster.hosts[name] = ssh.serve(node, python36() if name == "old" else sys.executable)

        def gres_conf(name):
            return (nodes[name].work / "etc/slurm/gres.conf").read_text()

        assert cluster.play(settings=SETTINGS).changed == set(nodes)
        assert cluster.play(settings=SETTINGS).changed == set()
        assert (nodes["old"].work / "nvml/0/compute_mode").read_text() == "3"
        before = gres_conf("head")

        cluster.hosts["down"]["ansible_port"] = 2
        nodes["hung"].reboot_as(dataclasses.replace(machines[3], nvml="hang"))
        changed = SETTINGS | {"overrides": [{"nodes": "old", "types": {"*": "ampere"}}]}
        outcome = cluster.play(settings=changed, timeout=3, status=4)
        assert (outcome.failed, outcome.hosts_with("unreachable")) == ({"hung"}, {"down"})
        assert gres_conf("head") == gres_conf("old") != before == gres_conf("hung")
        kept = [line for line in before.splitlines() if line.startswith(("NodeName=down", "NodeName=hung"))]
        assert len(kept) == 10 and set(kept) < set(gres_conf("head").splitlines())

        drift = cluster.play(playbook="gresgen.gpu.drift", settings=changed, timeout=3, status=2)
        assert "no answer within 3 s" in drift.text


def test_a_verbose_play_prints_no_part_of_slurm_conf(tmp_path):
    require_root()
    cluster = Cluster(tmp_path)
    del cluster.environment["ANSIBLE_REMOTE_TMP"]
    with SimulatedNode(catalog.no_gpus()) as node:
        cluster.hosts["head"] = ssh.serve(node, sys.executable)
        cluster.hosts["down"] = cluster.hosts["head"] | {"ansible_port": 2}
        (node.work / "etc/slurm/slurm.conf").write_text("ClusterName=c\nAccountingStoragePass=made-up-secret\n")
        outcome = cluster.play("-vvv", "--check", status=None)
    assert "head" in outcome.changed and "made-up-secret" not in outcome.raw
    assert "Connection refused" in outcome.text
