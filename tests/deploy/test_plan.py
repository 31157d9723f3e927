"""The plan: what a run refuses, keeps and says. tests/working_cluster has real Slurm judge the results."""

import dataclasses
import shutil

import pytest

from gresgen.deploy import steps
from gresgen.errors import GresgenError
from gresgen.facts import store
from gresgen.plan.state.host import PlayHosts
from tests.deploy.runs import play
from tests.plays.harness import Cluster
from tests.sim.catalog import at, no_gpus
from tests.sim.machine import Cpus, Gpu, Machine

GRES_CONF, NODES_CONF, SLURM_CONF = (f"/etc/slurm/{name}.conf" for name in ("gres", "nodes", "slurm"))
BASE = "ClusterName=c\nSlurmctldHost=head\nSelectType=select/cons_tres\n"
INCLUDING = f"{BASE}Include nodes.conf\nPartitionName=all Nodes=ALL\n"
COUNTS = "CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2"
PYXIS = "required /usr/lib/slurm/spank_pyxis.so\n"
A100 = {"types": {"*A100*": "a100"}}


def node(name, minors=(1, 0), model="NVIDIA A100-SXM4-40GB"):
    return Machine(name, Cpus(), [Gpu(at(rank + 1), minor, rank % 2, model) for rank, minor in enumerate(minors)])


def site(folder, files, hosts=None):
    cluster = Cluster(folder, no_gpus(), node("n1"), node("n2"))
    for host in hosts or cluster.hosts:
        for path, text in files.items():
            cluster.seed(host, path, text)
    return cluster


def text(cluster, path, host="head"):
    return cluster.file(host, path).read_text()


def installed(cluster):
    return {path: content for path, content in cluster.snapshot().items() if path.startswith("roots/")}


@pytest.fixture
def working(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING})
    play(cluster)
    return cluster


@pytest.fixture
def configless(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: f"SlurmctldParameters=enable_configless\n{INCLUDING}"}, ["head"])
    play(cluster)
    return cluster


def test_a_second_run_changes_nothing_and_says_nothing(working):
    run = play(working)
    assert (run.changed, run.fleet["changed"], run.fleet["plan"], run.fleet["warnings"]) == (set(), False, "", [])
    assert {len(replies) for replies in run.replies.values()} == {1}


def test_a_node_that_leaves_must_be_drained_and_all_daemons_restarted(working):
    store.retire(working.facts, "n2")
    del working.hosts["n2"]
    said = play(working).text
    assert "RECONFIGURE: n2\n  they leave Slurm" in said and "restart slurmctld and every slurmd together" in said


def test_a_large_slurm_conf_crosses_the_wire_once(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING + "# a long comment\n" * 5000})
    play(cluster)
    assert sum(b"a long comment" in reply for replies in play(cluster).replies.values() for reply in replies) == 1


@pytest.mark.parametrize("limit", [None, "head", "n1", "head,n2"])
def test_a_run_from_an_empty_folder_changes_nothing(working, limit):
    before = installed(working)
    shutil.rmtree(working.facts)
    for _ in range(2):
        run = play(working, limit)
        assert (run.changed, run.fleet["changed"]) == (set(), False)
    assert installed(working) == before


@pytest.mark.parametrize("with_its_record", [True, False])
def test_old_facts_do_not_come_back(working, with_its_record):
    old = shutil.copytree(
        working.facts, working.folder / "old", ignore=None if with_its_record else shutil.ignore_patterns(".*")
    )
    working.put(node("n2", (0, 1)))
    play(working)
    before = installed(working)
    shutil.copytree(old, working.facts, dirs_exist_ok=True)
    for _ in range(2):
        assert "n2: the facts folder is older" in play(working, "head,n1").text
    assert installed(working) == before


def test_a_retired_node_does_not_come_back_from_an_old_folder_or_a_stale_host(working):
    old = shutil.copytree(working.facts, working.folder / "old")
    del working.hosts["n2"]
    (working.facts / "retired").mkdir()
    (working.facts / "n2.json").rename(working.facts / "retired/n2.json")
    play(working, "head")
    play(working, facts_dir=str(old))
    assert "n2" not in text(working, GRES_CONF) + text(working, NODES_CONF, "n1")


@pytest.mark.parametrize("order", [("n1", "head"), ("head", "n1", "head")])
def test_limited_runs_in_any_order_reach_the_same_files(working, order):
    working.put(node("n1", (0, 1)))
    for host in order:
        play(working, host)
    assert text(working, GRES_CONF) == text(working, GRES_CONF, "n1")
    assert play(working).changed == {"n2"}


def test_forgotten_settings_are_refused_from_any_folder(working):
    play(working, settings=A100)
    shutil.rmtree(working.facts)
    with pytest.raises(GresgenError, match="gresgen_allow=settings"):
        play(working)
    play(working, allow="settings")
    assert "Type=a100-sxm4-40gb" in text(working, GRES_CONF)


def test_gresgen_yml_is_read_by_default(working, monkeypatch):
    monkeypatch.chdir(working.folder)
    (working.folder / "gresgen.yml").write_text("types: {'*A100*': a100}\n")
    assert "n[1-2]\n    types: the Type a100-sxm4-40gb becomes a100" in play(working).text


def test_a_driver_that_renames_the_model_is_refused_even_beside_a_change_of_settings(working):
    working.put(node("n1", model="NVIDIA A100 SXM4"))
    before = text(working, GRES_CONF)
    run = play(working, settings={"slurm": {"node_parameters": {"Weight": 5}}}, failed=["n1"])
    assert "gresgen_allow=types" in run.refusals and "Held back" in run.fleet["plan"]
    assert set(before.splitlines()) >= {line for line in text(working, GRES_CONF).splitlines() if "n[1-2]" in line}
    assert "Weight=5" in text(working, NODES_CONF)
    play(working, settings={"slurm": {"node_parameters": {"Weight": 5}}}, allow=["types"])
    assert "NodeName=n1 Name=gpu Type=a100_sxm4 " in text(working, GRES_CONF)


def test_a_new_type_needs_the_node_and_the_controller_in_one_run(working):
    before = text(working, GRES_CONF, "n1")
    assert play(working, "n1", settings=A100, failed=["n1"]).holds["controller-missing"] == "n1"
    assert text(working, GRES_CONF, "n1") == before
    run = play(working, "head,n1", settings=A100)
    assert run.holds == {"node-missing": "n2"} and "n2\n  it is not in this run" in run.text
    assert "NodeName=n2 Name=gpu Type=a100-sxm4-40gb " in text(working, GRES_CONF)
    assert play(working, "head,n1", settings=A100).changed == set()
    play(working, settings=A100)
    assert "sxm4" not in text(working, GRES_CONF) + text(working, NODES_CONF)


def test_a_node_whose_install_fails_gets_its_old_lines_back_on_the_controller(working):
    def spoil():
        working.seed("n2", GRES_CONF, text(working, GRES_CONF, "n2") + "# edited\n")

    play(working, settings=A100, before_install=spoil, failed=["n2"])
    lines = [line for line in text(working, NODES_CONF).splitlines() if line.startswith("NodeName")]
    assert [line.split()[0] + line.rpartition("gpu:")[2] for line in lines] == [
        "NodeName=n1a100:2",
        "NodeName=n2a100-sxm4-40gb:2",
    ]


def test_a_configless_node_gets_no_map_if_the_controller_fails(configless):
    def spoil():
        configless.seed("head", GRES_CONF, text(configless, GRES_CONF) + "# edited\n")

    before = text(configless, "/etc/gresgen/gpu.map", "n1")
    configless.put(node("n1", (0, 1)))
    assert "the controller head did not get them" in play(configless, before_install=spoil, failed=["head", "n1"]).text
    assert play(configless, "n1", failed=["n1"]).holds == {"controller-missing": "n1"}
    assert text(configless, "/etc/gresgen/gpu.map", "n1") == before
    play(configless)
    assert text(configless, "/etc/gresgen/gpu.map", "n1") != before


def test_a_damaged_facts_file_holds_back_its_node_alone(working):
    (working.facts / "n2.json").write_text("")
    working.put(node("n1", (0, 1)))
    run = play(working, failed=["n2"])
    assert run.holds == {"facts-damaged": "n2"} and "n2.json:1: not JSON" in run.refusals
    assert "NodeName=n2 Name=gpu" in text(working, GRES_CONF) and "NodeName=n1 Name=gpu" in text(working, GRES_CONF)


@pytest.mark.parametrize("content", ["", "{}", "[" * 5000, "\xff"])
def test_a_damaged_record_is_written_anew(working, content):
    before = working.snapshot()
    working.seed("n1", "/etc/gresgen/installed.json", content)
    (working.facts / ".installed.json").write_text(content)
    assert "is damaged" in play(working).text
    assert working.snapshot() == before


def test_a_host_from_another_cluster_does_not_bring_its_nodes(working, tmp_path):
    other = Cluster(tmp_path / "other", node("n3"), node("t1"))
    play(other)
    working.put(node("n3"))
    working.seed("n3", "/etc/gresgen/installed.json", text(other, "/etc/gresgen/installed.json", "n3"))
    play(working)
    assert "n[1-3]" in text(working, GRES_CONF) and "t1" not in text(working, GRES_CONF)


HAND_WRITTEN = {
    SLURM_CONF: f"{BASE}GresTypes=gpu\nInclude nodes.conf\nPartitionName=all Nodes=ALL\n",
    NODES_CONF: f"NodeName=n[1-2] {COUNTS} Gres=gpu:a100:2\n",
    GRES_CONF: "Name=gpu Type=a100 Cores=0-3 File=/dev/nvidia[0-1]\n",
}


@pytest.mark.parametrize(
    ("path", "old", "new", "kind", "failed"),
    [
        (NODES_CONF, "Gres=", "RealMemory=1000 Gres=", "memory", ["n1", "n2"]),
        (NODES_CONF, "Gres=", "Features=ib,big Gres=", "parameters", ["n1", "n2"]),
        (NODES_CONF, "Gres=", "NodeAddr=10.0.0.[1-2] Gres=", "parameters", ["n1", "n2"]),
        (NODES_CONF, "CPUs=16", "CPUs=8", "cpus", ["n1", "n2"]),
        (NODES_CONF, "a100:2", "a100:1", "gpus", ["n1", "n2"]),
        (GRES_CONF, "]\n", "] Flags=explicit\n", "gres", ["n1", "n2"]),
        (GRES_CONF, HAND_WRITTEN[GRES_CONF], "AutoDetect=nvml\n", "accounting", ["n1", "n2"]),
        (GRES_CONF, " Cores=0-3", "", "cores", ["n1", "n2"]),
        (NODES_CONF, "\n", "\nPartitionName=short Nodes=n1\n", "partitions", ["head", "n1", "n2"]),
        (NODES_CONF, "\n", "\nSuspendTime=60\n", "other-lines", ["head", "n1", "n2"]),
    ],
)
def test_replacing_a_file_does_not_lose_what_it_said(tmp_path, path, old, new, kind, failed):
    files = HAND_WRITTEN | {path: HAND_WRITTEN[path].replace(old, new)}
    cluster = site(tmp_path, files)
    run = play(cluster, settings=A100, replace_foreign=True, failed=failed)
    assert f"gresgen_allow={kind}" in run.refusals
    assert ("lines-lost" if "head" in failed else "not-asked-for") in run.holds
    assert {each: text(cluster, each) for each in files} == files
    allowed = "partitions,parameters" if kind == "partitions" else kind
    play(cluster, settings=A100, replace_foreign=True, allow=allowed)
    assert "File=/dev/nvidia1 Cores=0-3" in text(cluster, GRES_CONF)


def test_nodes_without_facts_keep_the_meaning_of_their_lines(tmp_path):
    others = f"NodeName=DEFAULT Weight=3\nNodeName=c[1-2] NodeAddr=10.0.0.[8-9] {COUNTS} Gres=scratch:1G\n"
    files = {
        SLURM_CONF: HAND_WRITTEN[SLURM_CONF].replace("=gpu", "=gpu,scratch"),
        NODES_CONF: HAND_WRITTEN[NODES_CONF] + others,
        GRES_CONF: HAND_WRITTEN[GRES_CONF] + "Name=scratch Count=1G\n",
    }
    cluster = site(tmp_path, files)
    play(cluster, "head,n1", settings=A100, replace_foreign=True)
    assert text(cluster, GRES_CONF).endswith(
        "NodeName=c[1-2] Name=scratch Count=1G\nNodeName=n2 Name=gpu Type=a100 Cores=0-3 File=/dev/nvidia[0-1]\n"
    )
    assert "GresTypes=gpu,scratch\n" in text(cluster, NODES_CONF)
    assert f"NodeName=c2 Weight=3 NodeAddr=10.0.0.9 {COUNTS} Gres=scratch:1G\n" in text(cluster, NODES_CONF)
    assert play(cluster, "head,n1", settings=A100).changed == set()


def test_no_flag_installs_what_slurm_would_drain(tmp_path):
    files = {SLURM_CONF: f"{BASE}GresTypes=gpu\n{HAND_WRITTEN[NODES_CONF]}", GRES_CONF: HAND_WRITTEN[GRES_CONF]}
    cluster = site(tmp_path, files)
    settings = {"lint": {"ignore": ["count-too-low"]}}
    run = play(
        cluster, settings=settings, replace_foreign=True, allow="types,gpus", accept="n[1-2]", failed=["n1", "n2"]
    )
    assert "Gres=gpu:a100-sxm4-40gb:2" in run.refusals and text(cluster, GRES_CONF) == files[GRES_CONF]


def test_a_default_real_memory_of_the_site_wins(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: f"NodeName=DEFAULT RealMemory=2000\n{INCLUDING}"})
    play(cluster)
    assert "RealMemory" not in text(cluster, NODES_CONF)


def test_an_include_through_a_link_is_our_file(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING.replace("nodes.conf", "/opt/slurm/nodes.conf")})
    for host in cluster.hosts:
        cluster.file(host, "/opt").mkdir()
        cluster.file(host, "/opt/slurm").symlink_to("../etc/slurm")
    assert "nodes: new in Slurm" in play(cluster).text and play(cluster).text.strip() == ""


@pytest.mark.parametrize("host", ["n1.cluster.example", "192.0.2.11", "N1"])
@pytest.mark.parametrize(
    ("target", "path", "listing", "written_to"),
    [
        ("slurm", None, None, GRES_CONF),
        ("torque", "/var/spool/torque/server_priv/nodes", "n1 np=8\n", None),
        ("lsf", "/usr/share/lsf/conf/lsf.cluster.c", "Begin Host\nHOSTNAME model\nn1 !\nEnd Host\n", None),
        ("openpbs", "/var/spool/pbs/mom_priv/config", "", "/var/spool/pbs/mom_priv/config.d/gresgen"),
    ],
)
def test_a_host_gets_the_name_that_its_scheduler_knows(tmp_path, host, target, path, listing, written_to):
    cluster = Cluster(tmp_path, dataclasses.replace(node(host), hostname="n1"))
    if path:
        cluster.seed(host, path, listing)
    settings = {"targets": [target], "torque": {"translate": True}}
    play(cluster, settings=settings)
    written = text(cluster, written_to or path, host)
    assert host not in written and "n1" in written and (cluster.facts / "n1.json").exists()
    assert play(cluster, settings=settings).changed == set()


def test_a_name_that_slurm_conf_uses_stays(tmp_path):
    cluster = Cluster(tmp_path, dataclasses.replace(node("n1.example"), hostname="n1"))
    cluster.seed("n1.example", SLURM_CONF, f"{BASE}GresTypes=gpu\nNodeName=n1.example {COUNTS} Gres=gpu:a100:2\n")
    play(cluster, settings=A100)
    assert "NodeName=n1.example Name=gpu" in text(cluster, GRES_CONF, "n1.example")


def test_a_node_stored_under_an_address_is_renamed_with_its_baseline(tmp_path):
    cluster = Cluster(tmp_path, node("192.0.2.11"))
    play(cluster)
    cluster.put(dataclasses.replace(node("192.0.2.11", (1,)), hostname="n1"))
    assert "is gone from the bus" in play(cluster, failed=["192.0.2.11"]).text
    cluster.put(dataclasses.replace(node("192.0.2.11"), hostname="n1"))
    play(cluster)
    assert "192.0.2.11" not in text(cluster, GRES_CONF, "192.0.2.11") and play(cluster).changed == set()


def test_a_login_host_with_a_gpu_is_no_node_in_any_later_run(working):
    working.put(node("login"))
    working.seed("login", SLURM_CONF, INCLUDING)
    working.seed("login", "/usr/bin/sinfo", "")
    assert "login: it has GPUs and does not run slurmd" in play(working, "login").text
    play(working, "head")
    assert "login" not in text(working, NODES_CONF) and "n[1-2]" in text(working, NODES_CONF, "login")


def test_an_output_folder_keeps_the_nodes_outside_the_limit(working):
    out = working.folder / "out"
    play(working, dest=str(out))
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    shutil.rmtree(working.facts)
    play(working, "n1", dest=str(out))
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


def test_check_mode_tells_the_same_plan_and_writes_nothing(working):
    working.put(node("n1", (0, 1)))
    before = working.snapshot()
    predicted = play(working, check=True).fleet["plan"]
    assert working.snapshot() == before
    assert (
        predicted == play(working).fleet["plan"] and "the order nvidia1 nvidia0 becomes the order nvidia0" in predicted
    )


def test_one_hosts_foreign_file_does_not_stop_the_others(tmp_path):
    cluster = site(tmp_path, {GRES_CONF: "AutoDetect=nvml\n"}, ["n1"])
    play(cluster, failed=["n1"])
    assert "NodeName=n2 Name=gpu" in text(cluster, GRES_CONF) and "n1" not in text(cluster, NODES_CONF)


def test_a_configless_node_without_a_record_gets_no_map_that_only_the_folder_vouches_for(configless):
    configless.put(node("n1", (0, 1)))
    configless.hosts["n1"]["gresgen_slurm_dir"] = ""
    play(configless, before_install=lambda: configless.seed("head", GRES_CONF, ""), failed=["head", "n1"])
    configless.file("n1", "/etc/gresgen/installed.json").unlink()
    assert "controller together" in play(configless, "n1", failed=["n1"]).text


def test_hosts_that_have_failed_are_no_later_batch():
    hosts = PlayHosts.around(["c"], ["b", "c", "e"], ["a", "b", "c", "d", "e"], [])
    assert (hosts.earlier, hosts.later) == ({"a", "b", "d"}, {"e"})


def test_a_change_of_types_needs_every_controller(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING.replace("=head\n", "=head\nSlurmctldHost=head2\n")})
    cluster.put(no_gpus("head2"))
    cluster.seed("head2", SLURM_CONF, text(cluster, SLURM_CONF))
    play(cluster)
    assert "and head would not get them" in play(cluster, "head2,n1", settings=A100, failed=["n1"]).text
    assert "and head2 would not get them" in play(cluster, "head,n1", settings=A100, failed=["n1"]).text


def test_a_controller_that_no_inventory_names_is_found_by_its_daemon(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING.replace("=head", "=slurm-vip")})
    play(cluster)
    assert "and slurm-vip would not get them" in play(cluster, settings=A100, failed=["n1", "n2"]).text
    cluster.seed("head", "/run/slurmctld.pid", "7\n")
    play(cluster, settings=A100)
    assert "Gres=gpu:a100:2" in text(cluster, NODES_CONF)


@pytest.mark.parametrize(
    ("own_lines", "slurm"),
    [(f"NodeName=n1 {COUNTS} Gres=gpu:a100:2\n", {}), (f"NodeName=head {COUNTS}\n", {"node_lines": "site"})],
    ids=["it would define a node twice", "there is no nodes.conf"],
)
def test_node_lines_are_advised_where_an_include_would_stop_the_daemons(tmp_path, own_lines, slurm):
    slurm_conf, settings = f"{BASE}GresTypes=gpu\n{own_lines}", A100 | {"slurm": slurm}
    cluster = site(tmp_path, {SLURM_CONF: slurm_conf})
    (advice,) = (each for each in play(cluster, settings=settings).fleet["warnings"] if "Slurm lacks" in each)
    assert "Include" not in advice
    for host in cluster.hosts:
        cluster.seed(host, SLURM_CONF, slurm_conf + advice.split("`")[1] + "\n")
    assert "Slurm lacks" not in play(cluster, settings=settings).text


def test_the_advised_flag_keeps_the_kinds_that_were_allowed_already(tmp_path):
    lines = f"GresTypes=gpu\nNodeName=n[1-2] {COUNTS} Weight=5 Gres=gpu:big:2\n"
    gres = "NodeName=n[1-2] Name=gpu Type=big File=/dev/nvidia[0-1] Cores=0-3\n"
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING, NODES_CONF: lines, GRES_CONF: gres})
    refusal = play(cluster, replace_foreign=True, allow="types", failed=None).refusals
    assert "gresgen.gpu.adopt" in refusal and refusal.endswith("-e gresgen_allow=types,parameters")
    play(cluster, replace_foreign=True, allow="types,parameters")


def test_drift_without_its_settings_is_not_advised_a_flag_that_it_ignores(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING})
    play(cluster, settings=A100)
    state = steps.RunState(str(tmp_path / "state"))
    with pytest.raises(GresgenError, match="the last run had settings") as refusal:
        steps.check_drift(state, {"report": None, "settings": None, "facts_dir": str(cluster.facts)}, PlayHosts())
    assert "gresgen_allow" not in str(refusal.value)


def test_another_clusters_facts_folder_is_refused(working, tmp_path):
    other = Cluster(tmp_path / "other", node("t1"))
    other.seed("t1", SLURM_CONF, INCLUDING.replace("Name=c", "Name=test"))
    with pytest.raises(GresgenError, match="holds the facts of the cluster c"):
        play(other, facts_dir=str(working.facts))


def test_without_a_record_the_installed_files_tell_of_settings_and_of_a_lost_gpu(tmp_path):
    cluster, settings = Cluster(tmp_path, node("n1")), {"targets": ["torque"], "torque": {"translate": True}}
    play(cluster, settings=settings)
    shutil.rmtree(cluster.facts)
    cluster.file("n1", "/etc/gresgen/installed.json").unlink()
    with pytest.raises(GresgenError, match="gresgen_allow=settings"):
        play(cluster)
    cluster.put(node("n1", (1,)))
    assert "is gone from the bus" in play(cluster, settings=settings, failed=["n1"]).text


@pytest.mark.parametrize("spoilt", ["head", "n1"])
def test_facts_that_a_node_never_installed_do_not_reach_the_controller_later(configless, spoilt):
    path = GRES_CONF if spoilt == "head" else "/etc/gresgen/gpu.map"
    before = text(configless, GRES_CONF)
    configless.put(node("n1", (0, 1)))

    def spoil():
        configless.seed(spoilt, path, text(configless, path, spoilt) + "# edited\n")

    play(configless, before_install=spoil, failed={spoilt, "n1"})
    play(configless, "head,n2")
    assert text(configless, GRES_CONF) == before
