"""A play sees a GPU count on OpenPBS's server that wins over our vnode file. A script stands in for pbsnodes."""

import os
import re
import shlex
import time

import pytest

from gresgen.node.agent import openpbs
from gresgen.targets import openpbs_guard
from tests.audit.sites import node
from tests.deploy.runs import play
from tests.plays.harness import Cluster
from tests.rig.node import SimulatedNode
from tests.sim.catalog import at, no_gpus
from tests.support import require_root

SETTINGS = {"targets": ["openpbs"]}
VNODES = "/var/spool/pbs/mom_priv/config.d/gresgen"
NODES = ("n1", "n2", "n3")


class Site(Cluster):
    """Nodes with two GPUs each, and a server in private namespaces. A MOM's count never replaces one from qmgr."""

    def __init__(self, folder, server):
        super().__init__(folder, *map(node, NODES))
        self.put_live(server)
        self.hosts["head"] |= {"gresgen_root": "", "gresgen_sysroot": "/"}
        self.from_qmgr, self.from_mom = {}, {}
        # The host of each vnode.
        self.vnodes = {name: name for name in (*NODES, "unknown; reboot")}
        self.conf = server.path("/etc/pbs.conf")
        self.conf.write_text(f'PBS_EXEC="{folder}"\nPBS_START_SERVER=1\n')
        self.calls = folder / "calls"
        (folder / "bin").mkdir()
        self.answer_with(f'echo "$@" >>{self.calls}; cat {folder}/listing')

    def answer_with(self, script):
        (self.folder / "bin/pbsnodes").write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "bin/pbsnodes").chmod(0o755)

    @property
    def counts(self):
        return self.from_mom | self.from_qmgr

    def run(self, limit=None, settings=SETTINGS, **options):
        with open(self.folder / "listing", "w") as listing:
            for name, host in self.vnodes.items():
                count = f"     resources_available.ngpus = {self.counts[name]}\n" if name in self.counts else ""
                listing.write(f"{name}\n     state = free\n     resources_available.host = {host}\n{count}")
                listing.write("     resources_assigned.ngpus = 7\n     comment = was resources_available.ngpus = 8\n\n")
        return play(self, limit, settings=settings, **options)

    def run_printed_commands(self, text):
        for command in re.findall("`(qmgr .*?)`", text):
            names = re.fullmatch(r"unset node (\S+) resources_available\.ngpus", shlex.split(command)[2])[1]
            for name in names.split(","):
                self.from_qmgr.pop(name, None)
                self.from_mom.pop(name, None)

    def restart_moms(self):
        for name in NODES:
            if self.file(name, VNODES).exists():
                self.from_mom[name] = int(self.file(name, VNODES).read_text().split()[-1])
                os.utime(self.file(name, VNODES), (time.time() - 20,) * 2)
                os.utime(self.seed(name, "/var/spool/pbs/mom_priv/mom.lock", "1\n"), (time.time() - 10,) * 2)


@pytest.fixture
def site(tmp_path):
    require_root()
    with SimulatedNode(no_gpus()) as server:
        yield Site(tmp_path, server)


def on_counts(run):
    return [warning for warning in run.fleet["warnings"] if "OpenPBS's server" in warning]


def test_too_many_gpus_hold_a_node_back_too_few_warn_and_the_printed_steps_mend_both(site):
    site.from_qmgr = {"n1": 4, "n2": 1, "n3": 2}
    run = site.run(failed=["n1"])
    assert run.holds == {"openpbs-count-too-high": "n1"}
    assert "ngpus = 4 for it, and gresgen counts 2" in run.refusals and not site.file("n1", VNODES).exists()
    (warning,) = on_counts(run)
    assert warning.startswith("n2: ") and "some of their GPUs get no jobs" in warning
    assert site.calls.read_text() == "-av\n"
    site.run_printed_commands(run.text)
    assert site.from_qmgr == {"n3": 2} and on_counts(site.run()) == []
    site.restart_moms()
    assert site.counts == dict.fromkeys(NODES, 2) and on_counts(site.run()) == []


def test_a_count_that_may_be_our_earlier_one_is_refused_only_once_it_has_outlived_a_restart(site):
    site.from_qmgr = {"n1": 2}
    site.run()
    site.restart_moms()
    fewer = SETTINGS | {"withhold": [at(1)]}
    for _ in range(2):
        (warning,) = on_counts(site.run(settings=fewer))
        assert "GPUs that are not there" in warning and "'unset node n1,n2,n3 resources_available.ngpus'" in warning
    site.restart_moms()
    assert on_counts(site.run(settings=fewer, failed=["n1"])) == []


def test_a_node_that_lost_its_count_is_told_to_restart_its_mom(site):
    site.run()
    site.restart_moms()
    del site.from_mom["n2"]
    (warning,) = on_counts(site.run())
    assert warning.startswith("n2: ") and "Restart their MOMs" in warning and "qmgr" not in warning


def test_a_node_without_our_vnode_file_keeps_its_count(site):
    site.from_qmgr, site.hosts["n1"]["gresgen_openpbs_home"] = {"n1": 4}, ""
    assert on_counts(site.run()) == [] and on_counts(site.run("head,n3")) == []


@pytest.mark.parametrize("own_count", [{}, {"n1": 0}, {"n1": "@n1[0]"}])
def test_gpus_that_the_server_counts_on_other_vnodes_are_not_counted_again(site, own_count):
    site.vnodes |= {"n1[0]": "n1", "n1[1]": "n1", "n2[0]": "n2"}
    site.from_mom = {"n1[0]": 1, "n1[1]": 1, "n2": 2, "n2[0]": "@n2", **own_count}
    run = site.run(failed=["n1"])
    assert run.holds == {"openpbs-other-vnode": "n1"}
    assert "on the vnode n1[0]" in run.refusals and "pbs_mom -s remove" not in run.text
    assert not site.file("n1", VNODES).exists() and on_counts(run) == []
    site.hosts["n1"]["gresgen_openpbs_home"] = ""
    assert on_counts(site.run()) == []


def test_a_node_that_already_has_our_file_beside_other_vnodes_is_told_to_remove_it(site):
    site.run()
    site.vnodes["n1[0]"], site.from_mom["n1[0]"] = "n1", 2
    steps = "`pbs_mom -s remove gresgen` on it and `qmgr -c 'unset node n1 resources_available.ngpus'`"
    assert steps in site.run(failed=["n1"]).refusals


@pytest.mark.parametrize("known_as", ["n1.example.org", "N1"])
def test_no_vnode_file_is_written_under_another_name_than_the_servers(site, known_as):
    site.vnodes[known_as], site.from_qmgr[known_as] = site.vnodes.pop("n1"), 2
    assert f"knows it as {known_as}." in site.run(failed=["n1"]).refusals
    site.hosts["n1"]["gresgen_node_name"] = known_as
    assert on_counts(site.run()) == [] and f"\n{known_as}: " in site.file("n1", VNODES).read_text()


def test_a_vnode_file_of_the_sites_is_seen_without_the_server(tmp_path):
    cluster = Cluster(tmp_path, *map(node, NODES))
    lines = {"n1": "n1[0]: resources_available.ngpus = 2", "n2": "n2:resources_available.ngpus=1\r"}
    for name, line in (lines | {"n3": "n3: resources_available.ngpus = 2"}).items():
        cluster.seed(name, f"{os.path.dirname(VNODES)}/cards", f"$configversion 2\n{line}\n")
    run = play(cluster, settings=SETTINGS, failed=["n1", "n2"])
    assert run.refusals.count("config.d/cards sets ngpus") == 1
    assert [name for name in NODES if cluster.file(name, VNODES).exists()] == ["n3"]


def test_a_server_without_nodes_has_answered(site):
    site.answer_with("echo pbsnodes: Server has no node list >&2; exit 1")
    assert on_counts(site.run()) == []


@pytest.mark.parametrize(
    ("script", "cause"), [("echo cannot connect >&2; exit 1", "cannot connect"), ("exec sleep 60", "within 2 s")]
)
def test_a_server_that_gives_no_answer_stops_nothing(site, script, cause):
    site.answer_with(script)
    site.hosts["head"]["gresgen_timeout"] = 2
    (warning,) = on_counts(site.run())
    assert warning.startswith("head: ") and cause in warning and site.file("n1", VNODES).exists()


def test_only_the_server_is_asked_and_only_for_the_openpbs_target(site):
    site.run(settings={"targets": ["torque"], "torque": {"translate": True}}, check=True)
    site.conf.write_text(site.conf.read_text().replace("SERVER=1", "SERVER=0"))
    site.run(check=True)
    assert not site.calls.exists()


def test_no_server_is_asked_under_a_root_prefix(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/pbs.conf").write_text(f"PBS_EXEC={tmp_path}\nPBS_START_SERVER=1\n")
    assert openpbs.survey(str(tmp_path), VNODES, 5) == {"other_files": {}}


def test_a_long_list_of_nodes_is_split_between_commands(site, monkeypatch):
    monkeypatch.setattr(openpbs_guard, "MAX_NODES_IN_A_COMMAND", 2)
    site.from_qmgr = dict.fromkeys(NODES, 1)
    assert re.findall(r"unset node (\S+)", site.run().text) == ["n1,n2", "n3"]
