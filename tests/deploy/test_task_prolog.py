"""A play names no TaskProlog by itself, keeps one that is there, and checks each script on each host."""

import pytest

from gresgen.targets.slurm.task_prolog import PROLOG
from tests.audit.sites import BASE, NODES_CONF, SLURM_CONF, node, site
from tests.deploy.runs import audit, drift, play
from tests.deploy.test_plan import PYXIS
from tests.sim.catalog import at

INCLUDING = f"{BASE}Include nodes.conf\n"
LINE = f"TaskProlog={PROLOG}\n"
CHAINING = {"slurm": {"task_prolog": "/etc/slurm/mine"}}


def with_own_prolog(cluster, *hosts, mode=0o755):
    for host in hosts:
        cluster.seed(host, "/etc/slurm/mine", "#!/bin/sh\n").chmod(mode)
    return cluster


@pytest.mark.parametrize(
    "files",
    [
        {SLURM_CONF: INCLUDING},
        {SLURM_CONF: f"TaskProlog=/etc/slurm/mine\n{INCLUDING}", "/etc/slurm/plugstack.conf": PYXIS},
    ],
    ids=["plain", "pyxis"],
)
def test_no_prolog_is_named_or_advised_where_no_binding_depends_on_it(tmp_path, files):
    cluster = site(tmp_path, files)
    assert "prolog" not in (play(cluster).text + audit(cluster)["summary"]).lower()
    assert "TaskProlog" not in cluster.file("n1", NODES_CONF).read_text()


def test_a_cluster_that_has_the_line_keeps_it_and_a_new_node_gets_both(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING})
    play(cluster)
    for host in cluster.hosts:
        path = cluster.file(host, NODES_CONF)
        path.write_text(path.read_text().replace("NodeName=", f"{LINE}NodeName=", 1))
    assert play(cluster).text.strip() == ""
    cluster.put(node("n2"))
    cluster.seed("n2", SLURM_CONF, INCLUDING)
    assert f"n2: {PROLOG}, because Slurm names it" in play(cluster, settings={"node_programs": False}).fleet["plan"]
    assert all(LINE in cluster.file(host, NODES_CONF).read_text() for host in cluster.hosts)
    assert cluster.file("n2", PROLOG).exists()


@pytest.mark.parametrize(
    "mode", [None, 0o644, 0o750, 0o711], ids=["missing", "not executable", "only for root", "unreadable"]
)
def test_a_chained_prolog_that_users_cannot_run_holds_its_node_and_fails_the_audit(tmp_path, mode):
    cluster = with_own_prolog(site(tmp_path, {SLURM_CONF: LINE + INCLUDING}, node("n1"), node("n2")), "n1", "n2")
    play(cluster, settings=CHAINING)
    assert audit(cluster, settings=CHAINING)["passed"]
    if mode:
        with_own_prolog(cluster, "n2", mode=mode)
    else:
        cluster.file("n2", "/etc/slurm/mine").unlink()
    assert play(cluster, settings=CHAINING, failed=["n2"]).holds == {"prolog-unusable": "n2"}
    assert drift(cluster, settings=CHAINING)["matters"]
    report = audit(cluster, settings=CHAINING)
    assert not report["passed"] and "/etc/slurm/mine" in report["summary"]


def test_a_mistyped_prolog_reaches_no_host(tmp_path):
    cluster = with_own_prolog(site(tmp_path, {SLURM_CONF: LINE + INCLUDING}), "head", "n1")
    play(cluster, settings=CHAINING)
    play(cluster, settings={"slurm": {"task_prolog": "/etc/slurm/mien"}}, failed=["n1"])
    assert not any("mien" in cluster.file(host, PROLOG).read_text() for host in cluster.hosts)


@pytest.mark.parametrize(
    ("settings", "words"),
    [(CHAINING, "slurm.task_prolog has no effect until"), ({"withhold": [at(1)]}, "n1: jobs with --exclusive")],
)
def test_the_line_is_asked_for_once_where_a_setting_depends_on_it(tmp_path, settings, words):
    cluster = with_own_prolog(site(tmp_path, {SLURM_CONF: INCLUDING}), "n1")
    settings = settings | {"node_programs": False}
    (asked,) = [each for each in play(cluster, settings=settings).fleet["warnings"] if LINE.strip() in each]
    assert words in asked and cluster.file("n1", PROLOG).exists()
    assert not play(cluster, settings=settings).fleet["warnings"]


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("", {"/etc/slurm/plugstack.conf": "include p.d/*.conf", "/etc/slurm/p.d/a.conf": PYXIS}),
        ("PlugStackConfig=/opt/stack\n", {"/opt/stack": f"include /opt/stack\r\n{PYXIS}"}),
        ("", {"/etc/slurm/plugstack.conf": f"#{PYXIS}"}),
    ],
    ids=["included", "named", "commented out"],
)
def test_the_line_is_not_asked_for_where_a_plugin_may_start_containers(tmp_path, line, files):
    said = play(site(tmp_path, {SLURM_CONF: line + INCLUDING} | files), settings={"withhold": [at(1)]}).text
    assert (LINE.strip() in said) == any(text.startswith("#") for text in files.values())


def test_the_plan_names_a_chained_prolog_that_goes(tmp_path):
    cluster = with_own_prolog(site(tmp_path, {SLURM_CONF: LINE + INCLUDING}), "n1")
    play(cluster, settings=CHAINING)
    assert (
        "n1: new jobs no longer run /etc/slurm/mine" in play(cluster, settings={"node_programs": False}).fleet["plan"]
    )


def test_a_named_prolog_is_kept_up_to_date_in_a_folder_that_the_settings_have_left(tmp_path):
    named = PROLOG.replace("/usr/local", "/opt/a")
    cluster = with_own_prolog(site(tmp_path, {SLURM_CONF: f"TaskProlog={named}\n{INCLUDING}"}), "n1")
    play(cluster, settings={"programs_folder": "/opt/a"})
    play(cluster, settings=CHAINING | {"programs_folder": "/opt/b"})
    assert "/etc/slurm/mine" in cluster.file("n1", named).read_text()
