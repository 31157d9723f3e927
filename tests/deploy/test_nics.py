"""What a play does when a port goes down."""

import shutil

from gresgen.common import gpu_map
from tests.deploy.runs import play
from tests.deploy.test_plan import INCLUDING, SLURM_CONF, installed, node
from tests.plays.harness import Cluster
from tests.sim.catalog import no_gpus, with_nics


def test_a_port_that_is_down_changes_no_file_until_that_is_accepted(tmp_path):
    machine = with_nics(node("n1"))
    cluster = Cluster(tmp_path, no_gpus(), machine)
    for host in cluster.hosts:
        cluster.seed(host, SLURM_CONF, INCLUDING)
    play(cluster)
    before = installed(cluster)
    machine.nics[0].up = False
    cluster.put(machine)
    for has_facts in (True, False):
        if not has_facts:
            shutil.rmtree(cluster.facts)
        assert "n1: NIC mlx5_1 (0000:01:10.0) is down. The GPUs keep their NICs" in play(cluster).text
        assert installed(cluster) == before
    assert play(cluster, accept="n1").changed == {"n1"}
    assert [path for path, text in installed(cluster).items() if before[path] != text] == [f"roots/n1{gpu_map.PATH}"]
    assert [row["nic_names"] for row in gpu_map.parse(cluster.file("n1", gpu_map.PATH).read_text())] == ["mlx5_0"] * 2
