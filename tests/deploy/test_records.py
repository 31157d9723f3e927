"""The controller has the fleet's record and a node has its own part, and no partial or old view loses anything."""

import dataclasses
import shutil

import pytest

from gresgen.common.boot_conf import PROGRAM
from gresgen.errors import GresgenError
from gresgen.plan.install.kept_lines import have_same_lines
from gresgen.plan.state import record
from gresgen.plan.state.slurm_copy import SlurmCopy
from tests.audit.sites import BASE, GRES_CONF, NODES_CONF, SLURM_CONF, node, site, tree
from tests.deploy.runs import play
from tests.plays.harness import Cluster
from tests.sim.catalog import no_gpus

INCLUDING = f"{BASE}Include nodes.conf\n"
SOME = {"slurm": {"version": "24.11"}}


def weighted(name):
    return SOME | {"overrides": [{"nodes": name, "slurm": {"node_parameters": {"Weight": 7}}}]}


def record_on(cluster, host):
    return record.decode(cluster.file(host, record.PATH).read_text(), host)


def slurm_files(cluster, host):
    texts = {path: cluster.file(host, path).read_text() for path in (SLURM_CONF, GRES_CONF, NODES_CONF)}
    return SlurmCopy("/etc/slurm", NODES_CONF, texts)


def checkout(cluster):
    """The facts folder as it is now, for a later run."""
    return str(shutil.copytree(cluster.facts, cluster.folder / "old"))


@pytest.fixture
def cluster(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING}, node("n1"), node("n2"))
    play(cluster, settings=SOME)
    return cluster


def test_one_nodes_change_touches_no_other_configless_node_under_full_host_names(tmp_path):
    def named(name, minors=(1, 0)):
        return dataclasses.replace(node(f"{name}.cluster.example", minors), hostname=name)

    def addressed(count):
        return {"nodes": f"n[1-{count}]", "slurm": {"node_parameters": {"NodeAddr": f"192.0.2.[1-{count}]"}}}

    cluster = Cluster(tmp_path, no_gpus(), named("n1"), named("n2"))
    cluster.seed("head", SLURM_CONF, f"SlurmctldParameters=enable_configless\n{INCLUDING}")
    for host in ("n1.cluster.example", "n2.cluster.example"):
        cluster.hosts[host]["gresgen_slurm_dir"] = ""
    play(cluster, settings={"overrides": [addressed(2)]})
    assert list(record_on(cluster, "n1.cluster.example").nodes) == ["n1"]
    assert record_on(cluster, "head").nodes["n2"].role.host == "n2.cluster.example"
    assert cluster.file("head", record.PATH).read_text().count('"gpus":[{') == 1

    cluster.put(named("n2", (0, 1)))
    cluster.put(named("n3"))
    changed = {"head", "n2.cluster.example", "n3.cluster.example"}
    for host in changed - {"head"}:
        cluster.hosts[host]["gresgen_slurm_dir"] = ""
    settings = {"overrides": [addressed(3), {"nodes": "n2", "types": {"*": "fast"}}]}
    assert play(cluster, settings=settings).changed == changed


def test_under_another_scheduler_one_host_keeps_the_fleets_record(tmp_path):
    cluster = site(tmp_path, {"/var/spool/torque/server_priv/nodes": ""}, node("a1"), node("a2"))
    play(cluster, settings={"targets": ["torque"], "torque": {"translate": True}})
    shutil.rmtree(cluster.facts)
    assert play(cluster, "a1", settings={"targets": ["torque"], "torque": {"translate": True}}).changed == set()
    assert [len(record_on(cluster, host).nodes) for host in ("head", "a1", "a2")] == [3, 1, 1]


def test_old_settings_are_refused_without_the_controller(cluster):
    old = checkout(cluster)
    play(cluster, settings=SOME | {"types": {"*": "fast"}})
    with pytest.raises(GresgenError, match="older than the installed ones"):
        play(cluster, "n1", settings=SOME, facts_dir=old)


@pytest.mark.parametrize("has_seen_controller", [False, True])
def test_an_old_checkout_without_the_controller_changes_no_other_nodes_lines(cluster, has_seen_controller):
    old = checkout(cluster)
    cluster.put(node("n2", (0, 1)))
    play(cluster, settings=weighted("n2"))
    before = tree(cluster)
    if has_seen_controller:
        play(cluster, "head", settings=weighted("n2"), facts_dir=old)
    for _ in range(2):
        play(cluster, "n1", settings=SOME, facts_dir=old)
    assert tree(cluster) == before


def test_a_node_is_mended_from_an_empty_folder_and_the_others_keep_their_lines(cluster):
    shutil.rmtree(cluster.facts)
    cluster.put(node("n1", (0, 1)))
    play(cluster, "n1", settings=SOME)
    lines = [line.split()[0] + line.partition("nvidia")[2][0] for line in cluster.file("n1", GRES_CONF).open()
             if line.startswith("NodeName") and "File=" in line]  # fmt: skip
    assert lines == ["NodeName=n10", "NodeName=n11", "NodeName=n21", "NodeName=n20"]
    play(cluster, settings=SOME)
    assert len({cluster.file(host, GRES_CONF).read_text() for host in cluster.hosts}) == 1


def test_a_host_catches_up_without_the_controller_from_the_folder_that_made_its_files(cluster):
    cluster.put(node("n1", (0, 1)))
    for limit in ("n1", "head", "n2"):
        play(cluster, limit, settings=SOME)
    assert play(cluster, settings=SOME).changed == set()


def test_a_login_host_that_knows_no_other_deletes_no_shared_program(cluster):
    cluster.put(no_gpus("login"))
    cluster.seed("login", SLURM_CONF, INCLUDING)
    play(cluster, settings=SOME)
    shutil.copytree(cluster.file("n1", "/usr/local"), cluster.file("login", "/usr/local"), dirs_exist_ok=True)
    shutil.rmtree(cluster.facts)
    assert play(cluster, "login", settings=SOME).changed == set() and cluster.file("login", PROGRAM).exists()


def renamed(name):
    """The machine n2, with its cards, under another name."""
    return dataclasses.replace(node("n2"), name=name)


@pytest.mark.parametrize("by_variable", [True, False])
def test_a_renamed_node_gives_up_its_old_name(cluster, by_variable):
    if by_variable:
        cluster.hosts["n2"]["gresgen_node_name"] = "n7"
    else:
        del cluster.hosts["n2"]
        cluster.put(renamed("n7"))
        cluster.root("n2").rename(cluster.root("n7"))
    assert "both names" not in play(cluster, settings=SOME).text
    assert "NodeName=n[1,7] " in cluster.file("head", NODES_CONF).read_text()
    assert not (cluster.facts / "n2.json").exists() and play(cluster, settings=SOME).changed == set()


def test_a_copy_of_a_nodes_disk_takes_no_name_away(cluster):
    del cluster.hosts["n2"]
    cluster.put(node("n7"))
    shutil.copytree(cluster.root("n2"), cluster.root("n7"))
    play(cluster, settings=SOME)
    assert "NodeName=n[1-2,7] " in cluster.file("head", NODES_CONF).read_text()


def put_back(cluster, host, backup):
    shutil.rmtree(cluster.root(host))
    shutil.copytree(backup, cluster.root(host))


@pytest.mark.parametrize("is_reinstalled", [False, True])
def test_a_controller_that_has_lost_a_node_gets_it_back_from_another_hosts_files(cluster, is_reinstalled):
    backup = shutil.copytree(cluster.root("head"), cluster.folder / "backup")
    if is_reinstalled:
        shutil.rmtree(backup / "etc/gresgen")
        for path in (GRES_CONF, NODES_CONF):
            (backup / path[1:]).unlink()
    cluster.put(node("n3", (0, 1)))
    cluster.seed("n3", SLURM_CONF, INCLUDING)
    play(cluster, settings=SOME)
    good = slurm_files(cluster, "n1")
    put_back(cluster, "head", backup)
    shutil.rmtree(cluster.facts)
    play(cluster, "head,n1", settings=SOME)
    assert all(have_same_lines(slurm_files(cluster, host), good) for host in ("head", "n1"))
    assert play(cluster, "head,n1", settings=SOME).changed == set()
    play(cluster, settings=SOME)
    assert slurm_files(cluster, "head").texts == good.texts


def test_a_reinstalled_controller_alone_gets_no_files_without_nodes(cluster):
    shutil.rmtree(cluster.root("head"))
    cluster.seed("head", SLURM_CONF, INCLUDING)
    with pytest.raises(GresgenError, match=r"no facts tell of n\[1-2\].*without --limit"):
        play(cluster, "head", settings=SOME, facts_dir=str(cluster.folder / "empty"))
    play(cluster, "head", settings=SOME)
    assert slurm_files(cluster, "head").texts == slurm_files(cluster, "n1").texts


def test_a_stale_host_brings_back_no_node_that_the_settings_have_dropped(cluster):
    play(cluster, settings=SOME | {"overrides": [{"nodes": "c1", "like": "n1"}]})
    play(cluster, "head,n1", settings=SOME, allow="nodes")
    assert "c1" in cluster.file("n2", NODES_CONF).read_text()
    play(cluster, settings=SOME)
    assert not any("c1" in cluster.file(host, NODES_CONF).read_text() for host in cluster.hosts)
