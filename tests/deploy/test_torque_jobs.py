"""No play changes what Torque's GPU numbers mean on a node while jobs run there."""

import os
from pathlib import Path

import pytest

from gresgen.targets import torque
from tests.audit.sites import A100, V100, node, site, tree
from tests.deploy.runs import play, remove

HOME = "/var/spool/torque"
DEFAULTS = {"targets": ["torque"]}
TORQUE = DEFAULTS | {"torque": {"translate": True}}
SCRIPTS = [torque.HOOK, torque.STARTER]
STRAIGHT, REVERSED = (0, 1), (1, 0)


def settings(**torque_settings):
    return TORQUE | {"torque": {"translate": True, **torque_settings}}


def cluster_of(folder, *machines, config="", environment="LANG=C\n"):
    files = {f"{HOME}/mom_priv/config": config, f"{HOME}/pbs_environment": environment}
    # The folder is there on an idle node too.
    return site(folder, files | {f"{HOME}/mom_priv/jobs/6.head.SC": ""}, *machines, with_head=False)


def start_job(cluster, host="n1", path="mom_priv/jobs/7.head.JB"):
    return cluster.seed(host, f"{HOME}/{path}", "")


def restart_mom(cluster, host="n1"):
    Path(cluster.hosts[host]["gresgen_sysroot"], "proc/41").mkdir(exist_ok=True)
    cluster.seed(host, f"{HOME}/mom_priv/mom.lock", "41\n\0")
    # File times are too coarse to put the two in order.
    os.utime(cluster.file(host, f"{HOME}/mom_priv/config"), (1, 1))
    os.utime(cluster.file(host, f"{HOME}/mom_priv/mom.lock"), (2, 2))


def seed_second_release(cluster):
    """Give each host what 0.2.0 installed, and a running MOM."""
    for host in cluster.hosts:
        table = "0:0:0 1:1:1" if host == "straight" else "1:0:0 0:1:1"
        cluster.seed(host, torque.HOOK, f"# Written by gresgen\nawk -v table='{table}'\n")
        for path in torque.OLD_SCRIPTS:
            cluster.seed(host, path, "# Written by gresgen\n")
        restart_mom(cluster, host)


def scripts_on(cluster, host="n1"):
    return [path for path in torque.NODE_PATHS if cluster.file(host, path).exists()]


def assert_held(cluster, run, **options):
    before = tree(cluster)
    assert "pbsnodes -o NODE" in run(cluster, failed=["n1"], **options).text
    assert tree(cluster) == before


def test_only_a_busy_node_that_is_renumbered_waits_for_its_install_and_its_removal(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", REVERSED), node("idle", REVERSED), node("straight", STRAIGHT))
    before = tree(cluster)
    job, other_job = start_job(cluster), start_job(cluster, "straight")
    assert play(cluster, settings=TORQUE, failed=["n1"]).changed == {"idle", "straight"}
    assert scripts_on(cluster) == []
    job.unlink()
    assert play(cluster, settings=TORQUE).results["n1"]["changed"]
    start_job(cluster)
    assert not play(cluster, settings=TORQUE).changed
    remove(cluster, failed=["n1"])
    assert [scripts_on(cluster, host) for host in cluster.hosts] == [SCRIPTS, [], []]
    job.unlink()
    other_job.unlink()
    remove(cluster)
    assert tree(cluster) == before


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("path", ["mom_priv/jobs/7[1].head.JB", "aux/7.headgpu"])
def test_each_of_a_jobs_files_counts(tmp_path, path, check):
    cluster = cluster_of(tmp_path, node("n1", REVERSED))
    start_job(cluster, path=path)
    assert_held(cluster, play, settings=TORQUE, check=check)


def test_a_job_that_starts_after_the_plan(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", REVERSED))
    play(cluster, settings=TORQUE, failed=["n1"], before_install=lambda: start_job(cluster))
    assert scripts_on(cluster) == []
    start_job(cluster).unlink()
    play(cluster, settings=TORQUE)
    remove(cluster, failed=["n1"], before_apply=lambda: start_job(cluster))
    assert scripts_on(cluster) == SCRIPTS


@pytest.mark.parametrize(
    "later", [settings(translate=False), settings(version="5.1.3"), settings(cgroups=True), {"targets": []}]
)
def test_settings_that_renumber_wait(tmp_path, later):
    cluster = cluster_of(tmp_path, node("n1", REVERSED))
    play(cluster, settings=settings(version="6.1.3"))
    start_job(cluster)
    assert_held(cluster, play, settings=later)


@pytest.mark.parametrize("later", [settings(version="6.1.3"), settings(visible_devices="uuid", cgroups=False)])
def test_a_new_hook_that_gives_the_same_cards_goes_through(tmp_path, later):
    cluster = cluster_of(tmp_path, node("n1", REVERSED))
    play(cluster, settings=TORQUE)
    start_job(cluster)
    assert torque.HOOK in play(cluster, settings=later).results["n1"]["files"]


def test_a_changed_table_waits(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", REVERSED))
    play(cluster, settings=TORQUE)
    cluster.put(node("n1", STRAIGHT))
    start_job(cluster)
    assert_held(cluster, play, settings=TORQUE)


def test_an_upgrade_from_the_first_release_goes_through(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", REVERSED))
    lines = ["# Written by gresgen", """    awk -v node='n1' -v column="$1" -v table='1:0:0 0:1:1' '"""]
    cluster.seed("n1", torque.HOOK, "\n".join(lines))
    start_job(cluster)
    assert torque.HOOK in play(cluster, settings=TORQUE).results["n1"]["files"]


def test_a_hook_that_cannot_be_read_is_not_replaced_under_jobs(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", STRAIGHT))
    cluster.seed("n1", torque.HOOK, "# Written by gresgen\n. /opt/site/cards.sh\n")
    start_job(cluster)
    assert_held(cluster, play, settings=TORQUE)


@pytest.mark.parametrize("chosen", [TORQUE, settings(translate=False)])
def test_a_node_with_several_models_waits_for_a_new_order(tmp_path, chosen):
    cluster = cluster_of(tmp_path, node("n1", STRAIGHT, (V100, A100)))
    job = start_job(cluster)
    assert_held(cluster, play, settings=chosen)
    job.unlink()
    assert ("only while the node is idle" in play(cluster, settings=chosen).text) == (chosen != TORQUE)
    start_job(cluster)
    assert_held(cluster, remove)
    job.unlink()
    assert "only while the node is idle" in remove(cluster).text


def test_a_node_with_several_models_that_had_pci_order_goes_through(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", STRAIGHT, (V100, A100)), environment="CUDA_DEVICE_ORDER=PCI_BUS_ID\n")
    start_job(cluster)
    assert play(cluster, settings=TORQUE).changed


def test_a_node_whose_jobs_saw_all_cards_waits(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", STRAIGHT), config="$cuda_visible_devices False\n")
    start_job(cluster)
    assert_held(cluster, play, settings=TORQUE)


@pytest.mark.parametrize("chosen", [settings(version="5.1.3"), settings(cgroups=True), settings(translate=False)])
def test_a_first_install_that_translates_nothing_goes_through(tmp_path, chosen):
    cluster = cluster_of(tmp_path, node("n1", REVERSED))
    start_job(cluster)
    assert play(cluster, settings=chosen).changed


def test_jobs_under_a_devices_cgroup_hold_nothing_back(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", REVERSED))
    start_job(cluster)
    Path(cluster.hosts["n1"]["gresgen_sysroot"], "sys/fs/cgroup/devices/torque/7.head").mkdir(parents=True)
    assert play(cluster, settings=TORQUE).changed


@pytest.mark.parametrize(
    ("machine", "config"),
    [
        (node("n1", REVERSED), ""),
        (node("n1", STRAIGHT, (V100, A100)), ""),
        (node("n1", STRAIGHT), "$cuda_visible_devices false\n"),
    ],
)
def test_an_idle_node_whose_jobs_would_get_other_cards_waits_for_the_admins_choice(tmp_path, machine, config):
    cluster = cluster_of(tmp_path, machine, config=config)
    before = tree(cluster)
    assert "Set torque.translate: true" in play(cluster, settings=DEFAULTS, failed=["n1"]).text
    assert tree(cluster) == before
    play(cluster, settings=TORQUE)
    assert scripts_on(cluster) == SCRIPTS


def test_a_sites_own_starter_stays(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", REVERSED), config="$job_starter /opt/start\n")
    assert "torque.job_starter: false" in play(cluster, settings=TORQUE, failed=["n1"]).text
    play(cluster, settings=settings(job_starter=False))
    assert scripts_on(cluster) == [torque.HOOK]
    assert cluster.file("n1", f"{HOME}/mom_priv/config").read_text() == "$job_starter /opt/start\n"


@pytest.mark.parametrize("run", [remove, lambda cluster: play(cluster, settings=settings(translate=False))])
def test_the_starter_stays_until_the_mom_has_restarted_without_it(tmp_path, run):
    cluster = cluster_of(tmp_path, node("n1", REVERSED))
    play(cluster, settings=TORQUE)
    restart_mom(cluster)
    assert "restart pbs_mom, and run the play again" in run(cluster).text
    run(cluster)
    assert scripts_on(cluster) == [torque.STARTER] and not cluster.file("n1", f"{HOME}/mom_priv/config").read_text()
    restart_mom(cluster)
    run(cluster)
    assert scripts_on(cluster) == []


def test_a_play_that_drops_the_target_leaves_the_starter_that_the_config_names(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", STRAIGHT))
    play(cluster, settings=TORQUE)
    play(cluster, settings={"targets": []})
    assert scripts_on(cluster) == [torque.STARTER]
    cluster.seed("n1", f"{HOME}/mom_priv/config", "")
    play(cluster, settings={"targets": []})
    assert scripts_on(cluster) == []
    assert b'"torque": null' in play(cluster, settings={"targets": []}).replies["n1"][0]


def test_the_second_releases_scripts_go_once_every_mom_has_the_starter(tmp_path):
    cluster = cluster_of(tmp_path, node("n1", REVERSED), node("straight", STRAIGHT))
    seed_second_release(cluster)
    job = start_job(cluster)
    play(cluster, settings=DEFAULTS, failed=["n1"])
    assert scripts_on(cluster, "straight") == [torque.HOOK, *torque.OLD_SCRIPTS]
    play(cluster, settings=TORQUE)
    restart_mom(cluster, "straight")
    assert "some nodes do not run the job starter yet" in play(cluster, settings=TORQUE).text
    assert scripts_on(cluster) == scripts_on(cluster, "straight") == list(torque.NODE_PATHS)
    restart_mom(cluster)
    assert "running jobs may still call" in play(cluster, settings=TORQUE).text
    assert (scripts_on(cluster), scripts_on(cluster, "straight")) == ([*SCRIPTS, torque.OLD_PBSDSH], SCRIPTS)
    job.unlink()
    play(cluster, settings=TORQUE)
    assert scripts_on(cluster) == SCRIPTS


def test_the_second_releases_scripts_go_at_once_where_nothing_is_translated(tmp_path):
    cluster = cluster_of(tmp_path, node("straight", STRAIGHT))
    seed_second_release(cluster)
    play(cluster, settings=DEFAULTS)
    assert scripts_on(cluster, "straight") == [torque.HOOK]


def test_the_second_releases_scripts_stay_until_the_admin_chooses_where_torque_names_no_card(tmp_path):
    cluster = cluster_of(tmp_path, node("straight", STRAIGHT), config="$cuda_visible_devices false\n")
    seed_second_release(cluster)
    assert "Set torque.translate: true" in play(cluster, settings=DEFAULTS, failed=["straight"]).text
    assert scripts_on(cluster, "straight") == [torque.HOOK, *torque.OLD_SCRIPTS]
