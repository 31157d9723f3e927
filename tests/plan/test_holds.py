"""Holds are values with a code. A node may have several, and a target may bring its own."""

import re

from msgspec.structs import replace

from gresgen.holds import Cause
from gresgen.plan.causes import InstallCause
from gresgen.plan.wording import describe_holds
from gresgen.targets.guards import Objection
from gresgen.targets.table import TARGETS
from tests.audit.sites import GRES_CONF, NODES_CONF, SLURM_CONF, lines, node, site, tree
from tests.audit.test_remove import INCLUDING
from tests.deploy.runs import play
from tests.sim import mig_parted
from tests.sim.catalog import splittable


def test_a_node_is_told_all_of_its_causes_at_once(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING})
    play(cluster)
    cluster.put(node("n1", models=["Renamed"] * 2))
    run = play(cluster, "n1", failed=["n1"])
    assert run.holds == {"not-asked-for": "n1", "controller-missing": "n1"}
    assert "gresgen_allow=types" in run.refusals and "controller together" in run.refusals
    assert play(cluster, "n1", allow="types", failed=["n1"]).holds == {"controller-missing": "n1"}
    assert play(cluster, allow="types").holds == {}


def test_a_hold_on_one_line_names_each_code():
    holds = [InstallCause.FOREIGN_FILE.hold(path="/a"), InstallCause.SHARED_MACHINE.hold()]
    assert re.fullmatch(r"\(foreign-file\) /a: .* another cause: \(shared-machine\) it .*", describe_holds(holds))


def test_other_sockets_on_the_node_line_alone_need_the_controller(tmp_path):
    nodes_conf = "GresTypes=gpu\nNodeName=n1 Sockets=1 CoresPerSocket=8 ThreadsPerCore=2 Gres=gpu:2\n"
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING, NODES_CONF: nodes_conf, GRES_CONF: lines(1, 0)})
    slurm = {"typed": False, "flags": [], "cores": False, "node_parameters": {"RealMemory": None}}
    options = {"settings": {"slurm": slurm}, "replace_foreign": True}
    assert play(cluster, "n1", failed=["n1"], **options).holds == {"controller-missing": "n1"}
    assert "Sockets=1 CoresPerSocket=8 becomes Sockets=2 CoresPerSocket=4" in play(cluster, **options).fleet["plan"]


def test_a_target_brings_its_own_guard(tmp_path, monkeypatch):
    class MapCause(Cause):
        MAP_IN_USE = "a job reads {path}, so {held_back}"

    def guard(hosts):
        for name, host in hosts.items():
            if "/etc/gresgen/gpu.map" in host.texts:
                yield Objection([name], MapCause.MAP_IN_USE.hold(path="{its map}"))

    cluster = site(tmp_path, {}, with_head=False)
    before = tree(cluster)
    monkeypatch.setitem(TARGETS, "map", replace(TARGETS["map"], install_guard=guard))
    run = play(cluster, failed=["n1"])
    assert run.holds == {"map-in-use": "n1"} and tree(cluster) == before
    assert run.refusals.startswith("Held back (map-in-use): n1\n  a job reads {its map}, so it is held back")
    assert run.failures == {"n1": "n1 is held back (map-in-use). The plan above says why"}


def test_the_setting_image_has_the_last_word_on_a_root_for_a_guard_too(tmp_path):
    files = {mig_parted.UNIT: "", "/usr/bin/nvidia-mig-parted": "", "/proc/self/mounts": "head:/n1 / nfs4 rw 0 0\n"}
    cluster = site(tmp_path, files, splittable("n1"), with_head=False)
    settings = {"mig_layout": {"*": {"3g.20gb": 2}}}
    assert play(cluster, settings=settings, failed=["n1"]).holds == {"layout-would-not-last": "n1"}
    assert play(cluster, settings=settings | {"image": False}).holds == {}
