"""The next play finishes what a killed one left."""

import sys

import pytest

from gresgen.common import atomic
from gresgen.common.unfinished import INITRAMFS_MARK
from gresgen.deploy import steps
from tests.audit.sites import GRES_CONF, node, site, tree
from tests.audit.test_remove import HAND_WRITTEN, TYPED
from tests.deploy.runs import play, remove
from tests.plays.harness import Cluster
from tests.rig.node import SimulatedNode
from tests.support import require_root

# Runs the agent, and kills it at its first call of a function on a path with this ending.
KILLED_AGENT = """#!{python}
import os, sys
real = os.{function}
def call(*paths):
    if paths[-1].endswith({ending!r}):
        os.kill(os.getpid(), 9)
    real(*paths)
os.{function} = call
exec(sys.stdin.read())
"""
MOMENTS = {
    "before any file": ("replace", "undo.json"),
    "after the backup": ("replace", "gres.conf"),
    "after every file": ("unlink", atomic.STAGED),
}


def killed_install(folder, moment):
    cluster = site(folder, HAND_WRITTEN)
    before, variables, agent = tree(cluster), dict(cluster.hosts["n1"]), folder / "killed-agent"
    function, ending = MOMENTS[moment]
    agent.write_text(KILLED_AGENT.format(python=sys.executable, function=function, ending=ending))
    agent.chmod(0o755)

    def swap():
        cluster.hosts["n1"]["ansible_python_interpreter"] = str(agent)

    play(cluster, settings=TYPED, replace_foreign=True, before_install=swap, failed=["n1"])
    cluster.hosts["n1"] = variables
    assert list(cluster.root("n1").rglob(f"*{atomic.STAGED}"))
    return cluster, before


@pytest.mark.parametrize("moment", MOMENTS)
def test_the_next_install_leaves_no_staged_file_and_one_backup(tmp_path, moment):
    cluster, _ = killed_install(tmp_path, moment)
    of_another_host = cluster.seed("n1", f"/etc/slurm/.gres.conf.0{atomic.STAGED}", "")
    play(cluster, settings=TYPED, replace_foreign=True)
    assert list(cluster.root("n1").rglob(f"*{atomic.STAGED}")) == [of_another_host]
    assert [path.name for path in cluster.root("n1").rglob("*.before-gresgen*")] == ["gres.conf.before-gresgen"]
    assert {len(replies) for replies in play(cluster, settings=TYPED).replies.values()} == {1}


def test_a_removal_takes_staged_files_and_a_second_backup_away(tmp_path):
    cluster, before = killed_install(tmp_path, "after every file")
    cluster.seed("n1", f"{GRES_CONF}.before-gresgen.2", HAND_WRITTEN[GRES_CONF])
    remove(cluster)
    assert tree(cluster) == before


def test_a_rebuild_of_the_initramfs_is_asked_for_until_it_has_worked(tmp_path, monkeypatch):
    require_root()
    install_host = steps.install_host
    monkeypatch.setattr(steps, "install_host", lambda *arguments: install_host(*arguments, rebuilds=True))
    with SimulatedNode(node("n1")) as live:
        cluster = Cluster(tmp_path)
        cluster.put_live(live)
        cluster.hosts["n1"] |= {"gresgen_root": "", "gresgen_sysroot": "/"}

        def notifies_handler():
            result = play(cluster, settings={"profiling": "everyone"}).results["n1"]
            return result["changed"] and result["rebuild_initramfs"]

        assert notifies_handler() and notifies_handler()
        live.run("rm", INITRAMFS_MARK)
        assert not notifies_handler()
