"""A removal under --limit judges the hosts that it leaves behind."""

import shutil

import pytest

from gresgen.common.boot_conf import PROGRAM
from tests.audit.sites import BASE, GRES_CONF, SLURM_CONF, lines, node, node_lines, site, tree
from tests.audit.test_remove import TYPED, assert_refused
from tests.deploy.runs import play, remove
from tests.plays.harness import interpreter
from tests.sim.tree import environment
from tests.support import require_root

# In the order of the minors, which gives jobs the other card.
MISBOUND = {
    SLURM_CONF: BASE + node_lines("gpu:a100:2", "n[1-2]"),
    GRES_CONF: lines("0 Type=a100 Cores=4-7", "1 Type=a100 Cores=0-3"),
}


@pytest.fixture
def cluster(tmp_path):
    return site(tmp_path, MISBOUND, node("n1"), node("n2"))


def test_a_configless_node_is_not_left_with_a_boot_check_that_fails(cluster):
    for host in ("n1", "n2"):
        shutil.rmtree(cluster.file(host, "/etc/slurm"))
    cluster.seed("head", SLURM_CONF, f"SlurmctldParameters=enable_configless\n{MISBOUND[SLURM_CONF]}")
    play(cluster, settings=TYPED, replace_foreign=True)
    assert_refused(cluster, "left-behind", r"\(left-behind\): n2\n", "head,n1")
    remove(cluster)


@pytest.mark.parametrize("keeps_facts", [True, False])
def test_nor_is_a_node_that_may_mount_the_same_slurm_folder(cluster, keeps_facts):
    require_root()
    play(cluster, settings=TYPED, replace_foreign=True)
    sysroot, folders = cluster.folder / "machines/n1", (cluster.file(host, "/etc/slurm") for host in ("head", "n1"))
    mount = sysroot / "mount"
    mount.write_text(f'#!/bin/sh\nmount --bind {" ".join(map(str, folders))} && exec "$@"\n')
    mount.chmod(0o755)
    interpreter(sysroot / "python", environment(node("n1"), sysroot), prefix=["unshare", "--mount", str(mount)])
    if not keeps_facts:
        (cluster.facts / ".installed.json").unlink()
    assert_refused(cluster, "left-behind", r"\(left-behind\): n2\n", "n1")


def test_nor_are_the_nodes_of_a_controller_that_exports_its_slurm_folder(cluster):
    play(cluster, settings=TYPED, replace_foreign=True)
    cluster.seed("head", "/var/lib/nfs/etab", "/etc/slurm\t*(ro)\n")
    assert_refused(cluster, "left-behind", r"\(left-behind\): n\[1-2\]\n", "head")


@pytest.mark.parametrize("keeps_facts", [True, False])
def test_the_programs_stay_until_no_host_is_left_that_may_share_them(cluster, keeps_facts):
    before = tree(cluster)
    play(cluster, settings=TYPED, replace_foreign=True)
    if not keeps_facts:
        shutil.rmtree(cluster.facts)
    assert "programs stay" in remove(cluster, "n1").text
    assert cluster.file("n1", PROGRAM).exists() and cluster.file("n1", GRES_CONF).read_text() == MISBOUND[GRES_CONF]
    remove(cluster)
    assert tree(cluster) == before
