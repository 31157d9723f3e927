"""A host gets the programs that are asked for or needed, in the chosen folder, and loses none that it shares."""

import shutil

import pytest

from gresgen.common import bind_conf, boot_conf
from gresgen.targets import boot
from gresgen.targets.slurm.task_prolog import PROFILE, PROLOG
from gresgen.targets.table import NODE_PATHS, SCHEDULERS
from tests.audit.sites import BASE, GRES_CONF, NODES_CONF, SLURM_CONF, node, site, tree
from tests.deploy.runs import drift, play, remove
from tests.sim.catalog import at
from tests.support import require_root

INCLUDING = {SLURM_CONF: f"{BASE}Include nodes.conf\n"}
PROGRAMS = {"boot": boot_conf.PROGRAM, "bind": bind_conf.PROGRAM, "task_prolog": PROLOG, "login_script": PROFILE}
NONE = {"node_programs": False}


def beyond_data(cluster, host):
    """The host's files, less Slurm's and those in /etc/gresgen."""
    root = cluster.root(host)
    paths = {f"/{path.relative_to(root)}" for path in root.rglob("*") if path.is_file()}
    return {path for path in paths if not path.startswith(("/etc/slurm/", "/etc/gresgen/"))}


def programs_on(cluster, host):
    return {name for name, path in PROGRAMS.items() if cluster.file(host, path).exists()}


def test_without_programs_a_host_gets_only_data(tmp_path):
    cluster = site(tmp_path, INCLUDING)
    run = play(cluster, settings=NONE)
    assert beyond_data(cluster, "n1") == beyond_data(cluster, "head") == set() and "Programs" not in run.text
    assert "File=/dev/nvidia1" in cluster.file("n1", GRES_CONF).read_text()


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_program_can_be_asked_for_alone(tmp_path, program):
    cluster = site(tmp_path, INCLUDING)
    play(cluster, settings={"node_programs": [program]})
    assert programs_on(cluster, "n1") == {program}


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"compute_mode": "exclusive_process"}, "it sets compute_mode"),
        ({"persistence_mode": True}, "it sets persistence_mode"),
        ({"mps_daemon": True, "compute_mode": "exclusive_process"}, "mps_daemon needs it"),
        ({"slurm": {"device_paths": "stable"}}, "their lines in gres.conf name the stable device paths"),
        ({"slurm": {"version": "20.11"}}, "their lines in gres.conf name the stable device paths"),
    ],
)
def test_what_needs_the_boot_program_gets_just_that_and_the_plan_says_why(tmp_path, settings, why):
    cluster = site(tmp_path, INCLUDING)
    assert f"n1: {boot_conf.PROGRAM}, because {why}" in play(cluster, settings=NONE | settings).fleet["plan"]
    assert programs_on(cluster, "n1") == {"boot"} and beyond_data(cluster, "head") == set()
    assert play(cluster, settings=NONE | settings).text.strip() == ""


def test_only_the_boot_programs_own_files_come_and_go_with_it():
    drop_ins = {boot.drop_in_path(target.daemon_unit) for target in SCHEDULERS.values()}
    assert set(filter(boot.is_its_file, NODE_PATHS)) == {*boot.NODE_PATHS, *drop_ins}


def test_a_host_without_targets_gets_no_program_and_may_lose_its_card(tmp_path):
    cluster, settings = (
        site(tmp_path, INCLUDING, node("n1"), node("login")),
        {"overrides": [{"nodes": "login", "targets": []}]},
    )
    play(cluster, settings=settings)
    assert beyond_data(cluster, "login") == set()
    cluster.put(node("login", minors=()))
    assert not drift(cluster, settings=settings)["matters"]
    run = play(cluster, settings=settings)
    assert not run.holds and not run.fleet["warnings"]


def test_a_configless_node_gets_no_file_of_slurms(tmp_path):
    cluster = site(tmp_path, {})
    cluster.seed("head", SLURM_CONF, f"SlurmctldParameters=enable_configless\n{INCLUDING[SLURM_CONF]}")
    for limit in (None, "n1"):
        play(cluster, limit)
        assert (
            not cluster.file("n1", "/etc/slurm").exists()
            and "NodeName=n1" in cluster.file("head", NODES_CONF).read_text()
        )
    cluster.seed("n1", GRES_CONF, "# Written by gresgen, and nothing reads it.\n")
    assert drift(cluster)["findings"] == []


def test_turning_the_programs_off_leaves_only_the_prolog_that_slurmd_may_still_name(tmp_path):
    cluster = site(tmp_path, INCLUDING)
    play(cluster)
    assert "restart" not in play(cluster, settings=NONE).text
    assert beyond_data(cluster, "n1") == {PROLOG}


def test_hosts_that_share_the_folder_agree_on_its_files_and_delete_none_that_another_needs(tmp_path):
    require_root()
    cluster = site(tmp_path, INCLUDING, node("n1"), node("n2"))
    cluster.share("/usr/local", "head")
    settings = {"overrides": [{"nodes": "n1", "withhold": [at(1)]}]}
    play(cluster, settings=settings)
    for limit in (None, "head", "n2"):
        assert play(cluster, limit, settings=settings).changed == set() and "boot" in programs_on(cluster, "head")
    play(cluster, "head,n1", settings={"node_programs": False}, allow="gpus")
    assert {"boot", "bind"} <= programs_on(cluster, "head")
    play(cluster, settings={"node_programs": False}, allow="gpus")
    assert programs_on(cluster, "head") == {"task_prolog"}


def test_a_read_only_folder_is_named_in_the_plan_and_another_one_works(tmp_path):
    require_root()
    cluster = site(tmp_path, {})
    for host in cluster.hosts:
        cluster.file(host, "/usr/local").mkdir(parents=True)
        cluster.make_unwritable(host, "/usr/local")
    before = tree(cluster)
    run = play(cluster, check=True, failed=cluster.hosts)
    assert run.holds == {"programs-folder-unfit": "head,n1"} and "Set programs_folder" in run.refusals
    play(cluster, settings={"programs_folder": "/opt/gresgen"})
    assert {path for path in beyond_data(cluster, "n1") if not path.startswith("/etc/")} == {
        path.replace("/usr/local", "/opt/gresgen") for path in PROGRAMS.values() if path != PROFILE
    }
    units = cluster.file("n1", "/etc/systemd").rglob("*.*")
    assert not any("/usr/local" in path.read_text() for path in units if path.is_file())
    remove(cluster)
    assert tree(cluster) == before


def test_programs_move_to_a_new_folder_and_a_prolog_that_is_named_stays_where_it_is(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: f"TaskProlog={PROLOG}\n{INCLUDING[SLURM_CONF]}"})
    play(cluster)
    shutil.rmtree(cluster.file("n1", "/usr/local/libexec"))
    run = play(cluster, settings={"programs_folder": "/opt/gresgen/"})
    assert "restart" not in run.text and programs_on(cluster, "n1") == {"task_prolog", "login_script"}
    assert cluster.file("n1", "/opt/gresgen/sbin/gresgen-boot").exists()


@pytest.mark.parametrize("mode", [0o700, 0o1777], ids=["closed to users", "anyone can write"])
def test_no_program_goes_below_a_folder_with_the_wrong_mode(tmp_path, mode):
    cluster = site(tmp_path, {"/srv/admin/notes": ""}, with_head=False)
    cluster.file("n1", "/srv/admin").chmod(mode)
    assert play(cluster, settings={"programs_folder": "/srv/admin/gresgen"}, failed=["n1"]).holds == {
        "programs-folder-unfit": "n1"
    }
