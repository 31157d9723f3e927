"""The playbook gresgen.gpu.site, and its safe defaults."""

import dataclasses
import importlib.util
import json
from pathlib import Path

import pytest

from tests.plays.harness import Cluster
from tests.sim import catalog
from tests.support import facts_of, gresgen, rendered

GRES_CONF = "/etc/slurm/gres.conf"
MODPROBE = "/etc/modprobe.d/gresgen-nvidia.conf"
HOSTS = {"head", "lsf01", "reversed01"}
IN_BATCHES = {"serial": 1, "roles": ["gresgen.gpu.configure"]}


def renumbered(machine):
    for gpu in machine.gpus:
        gpu.minor = 3 - gpu.minor
    return machine


def machines():
    return [catalog.no_gpus(), catalog.lsf_exclusive(), catalog.reversed_minors()]


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path, *machines())


@pytest.fixture
def converged(cluster):
    cluster.play()
    return cluster


@pytest.mark.parametrize("pipelining", ["true", "false"])
def test_it_installs_what_the_command_renders_and_then_changes_nothing(cluster, pipelining):
    cluster.environment["ANSIBLE_PIPELINING"] = pipelining
    assert cluster.play(output_dir="out").changed == HOSTS
    expected = rendered(map(facts_of, machines()))
    for host in HOSTS:
        assert cluster.file(host, GRES_CONF).read_text() == expected["slurm/gres.conf"]
    assert cluster.file("lsf01", "/etc/gresgen/gpu.map").read_text() == expected["nodes/lsf01/etc/gresgen/gpu.map"]
    on_head = sorted(path.name for path in cluster.root("head").rglob("*") if path.is_file())
    scripts = ["gresgen-cuda-order.sh", "gresgen-task-prolog"]
    assert on_head == ["gres.conf", *scripts, "installed.json", "nodes.conf", "undo.json"]
    gresgen("render", cluster.facts, "-o", cluster.folder / "out", "--check")
    before = cluster.snapshot()
    assert cluster.play(output_dir="out").changed == set()
    assert cluster.snapshot() == before


def test_check_mode_shows_the_diff_and_writes_nothing(cluster):
    outcome = cluster.play("--check", "--diff")
    assert outcome.changed == HOSTS
    assert "+NodeName=reversed01 Name=gpu Type=a100-sxm4-40gb File=/dev/nvidia3" in outcome.raw
    assert cluster.snapshot() == {} and "nothing was installed" in outcome.text


def test_nodes_outside_the_limit_or_unreachable_keep_their_lines(converged):
    before = converged.snapshot()
    assert converged.play("--limit", "head").changed == set()
    converged.take_down("lsf01")
    converged.put(catalog.four_v100())
    assert converged.play(status=4).hosts_with("unreachable") == {"lsf01"}
    text = converged.file("head", GRES_CONF).read_text()
    assert "NodeName=lsf01 Name=gpu" in text and "NodeName=volta01 Name=gpu" in text
    assert converged.snapshot()["gresgen-facts/lsf01.json"] == before["gresgen-facts/lsf01.json"]


def test_one_serial_run_leaves_every_batch_with_the_whole_fleet(cluster):
    cluster.play(playbook=IN_BATCHES)
    whole = rendered(map(facts_of, machines()))["slurm/gres.conf"]
    assert {cluster.file(host, GRES_CONF).read_text() for host in HOSTS} == {whole}
    assert cluster.play(playbook=IN_BATCHES).changed == set()


def test_hosts_that_a_serial_run_leaves_stale_are_named(converged):
    converged.put(renumbered(catalog.lsf_exclusive()))
    converged.take_down("reversed01")
    assert "head: their scheduler files are now stale" in converged.play(playbook=IN_BATCHES, status=4).text


def test_hosts_outside_the_limit_are_named_as_stale(converged):
    converged.put(renumbered(catalog.lsf_exclusive()))
    outcome = converged.play("--limit", "lsf01")
    assert "head,reversed01: their scheduler files are now stale" in outcome.text
    assert "RECONFIGURE: lsf01 their GPU lines change" in outcome.text


def test_a_configless_node_keeps_its_map_until_the_controller_gets_its_lines(converged):
    converged.put(renumbered(catalog.lsf_exclusive()))
    converged.hosts["lsf01"]["gresgen_slurm_dir"] = ""
    before = converged.snapshot()
    assert "this node and the Slurm controller together" in converged.play("--limit", "lsf01", status=2).text
    assert converged.snapshot() == before
    assert "RECONFIGURE: lsf01 their GPU lines change" in converged.play("--limit", "lsf01,head").text


def test_a_node_that_cannot_be_rendered_does_not_stop_the_others(cluster):
    unmade = catalog.partly_mig()
    unmade.gpus[1].mig = []
    cluster.put(unmade)
    outcome = cluster.play(status=2)
    assert outcome.failed == {"mig01"} and "has no instances" in outcome.text
    assert sorted(path.stem for path in cluster.facts.glob("[!.]*")) == sorted(HOSTS)
    assert "lsf01" in cluster.file("head", GRES_CONF).read_text()


def test_fewer_mig_instances_need_consent_and_a_drain(tmp_path):
    machine, settings = catalog.partly_mig(), {"slurm": {"constrain_devices": True}}
    cluster = Cluster(tmp_path, machine)
    cluster.play(settings=settings)
    machine.gpus[1].mig.pop()
    cluster.put(machine)
    assert "gresgen_allow=gpus" in cluster.play(settings=settings, status=2).text
    assert "RECONFIGURE: mig01 their GPU lines change" in cluster.play(settings=settings, allow="gpus").text


def test_a_node_whose_last_gpu_is_gone_stays_in_every_schedulers_files(cluster):
    nodes = cluster.seed("head", "/var/spool/torque/server_priv/nodes", "lsf01 np=4\n")
    settings = {"targets": ["slurm", "torque", "openpbs"], "torque": {"translate": True}}
    cluster.play(settings=settings)
    cluster.put(dataclasses.replace(catalog.lsf_exclusive(), gpus=[]))
    assert "RECONFIGURE: lsf01 their GPU lines change" in cluster.play(settings=settings, accept="lsf01").text
    line = "NodeName=lsf01 CPUs=72 Boards=1 SocketsPerBoard=2 CoresPerSocket=18 ThreadsPerCore=2 RealMemory=255488\n"
    assert line in cluster.file("head", "/etc/slurm/nodes.conf").read_text()
    assert nodes.read_text().startswith("lsf01 np=4 gtx_1080\n")
    assert "ngpus = 0" in cluster.file("lsf01", "/var/spool/pbs/mom_priv/config.d/gresgen").read_text()
    assert cluster.play(settings=settings).changed == set()
    assert "3 unchanged" in cluster.play(playbook="gresgen.gpu.drift", settings=settings).text


def test_a_sites_own_gres_conf_stays_until_the_admin_says_so(cluster):
    theirs = cluster.seed("lsf01", GRES_CONF, "Name=gpu File=/dev/nvidia[0-3]\n")
    outcome = cluster.play(status=2, allow="cores")
    assert outcome.failed == {"lsf01"} and "gresgen did not write this file" in outcome.text
    assert [path for path in cluster.root("lsf01").rglob("*") if path.is_file()] == [theirs]
    cluster.play(replace_foreign=True, allow="cores")
    assert "Cores=" in theirs.read_text()
    assert theirs.with_name("gres.conf.before-gresgen").read_text() == "Name=gpu File=/dev/nvidia[0-3]\n"


def test_a_retired_node_loses_its_lines(converged):
    del converged.hosts["reversed01"]
    gresgen("retire", converged.facts, "reversed01")
    converged.play()
    assert "reversed01" not in converged.file("head", GRES_CONF).read_text()


def test_a_fault_holds_the_node_until_it_is_accepted(converged):
    before = converged.snapshot()
    broken = catalog.lsf_exclusive()
    broken.gpus[3].state = "lost"
    converged.put(broken)
    outcome = converged.play(status=2)
    assert outcome.failed == {"lsf01"} and "GPU 0000:84:00.0 is lost" in outcome.text
    assert converged.snapshot() == before
    assert "RECONFIGURE: lsf01 their GPU lines change" in converged.play(accept="lsf01").text
    assert "Gres=gpu:gtx_1080:3" in converged.file("head", "/etc/slurm/nodes.conf").read_text()
    assert converged.play().changed == set()


def test_only_nodes_whose_lines_change_are_to_be_drained(converged):
    outcome = converged.play(settings={"types": {"*A100*": "a100"}})
    assert "!!! DRAIN BEFORE ANY RESTART OR RECONFIGURE: reversed01 their GPU lines change" in outcome.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"slurm": {"socket": "numa"}}, "gresgen_settings: slurm.socket: unknown key; did you mean 'sockets'?"),
        ("missing.yml", "missing.yml: No such file"),
    ],
)
def test_bad_settings_are_named_once_and_nothing_is_written(cluster, settings, message):
    outcome = cluster.play(settings=settings, status=2)
    assert message in outcome.text and outcome.raw.count("fatal:") == 1
    assert not any(cluster.snapshot().values())


def test_settings_that_differ_between_hosts_are_refused(cluster):
    cluster.hosts["lsf01"]["gresgen_settings"] = {"compute_mode": "exclusive_process"}
    assert "gresgen_settings differs on lsf01" in cluster.play(status=2).text


def test_an_unquoted_version_and_a_node_name(cluster):
    cluster.hosts["reversed01"]["gresgen_node_name"] = "nid001"
    cluster.play(settings={"slurm": {"version": 23.10}})
    assert "NodeName=nid001 Name=gpu Type=a100-sxm4-40gb File=/dev/nvidia3 Cores=48-63" in (
        cluster.file("head", GRES_CONF).read_text()
    )


def test_text_from_a_node_stays_text(tmp_path):
    machine = catalog.four_v100()
    for gpu in machine.gpus:
        gpu.model = "{{ 6 * 7 }} $(touch x) File=/dev/sda #"
    cluster = Cluster(tmp_path, machine)
    cluster.play()
    assert "Type=6_7_touch_x_file_dev_sda File=/dev/nvidia0 " in cluster.file("volta01", GRES_CONF).read_text()
    assert json.loads((cluster.facts / "volta01.json").read_text())["gpus"][0]["model"] == machine.gpus[0].model


def test_module_options_ask_for_a_reboot_and_go_with_their_setting(cluster):
    outcome = cluster.play(settings={"nvlink": "disabled"})
    assert "lsf01,reversed01: reboot" in outcome.text
    assert "options nvidia NVreg_NvLinkDisable=1\n" in cluster.file("lsf01", MODPROBE).read_text()
    rebooted = catalog.reversed_minors()
    rebooted.params = {"NvLinkDisable": 1}
    cluster.put(rebooted)
    assert "[WARNING]: lsf01: reboot" in cluster.play(settings={"nvlink": "disabled"}).text
    assert "reversed01: reboot" in cluster.play(allow="settings").text
    assert not cluster.file("lsf01", MODPROBE).exists()


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("/etc/modprobe.d/nvidia.conf", "options nvidia NVreg_NvLinkDisable=0\n", "nvidia.conf:1 sets"),
        ("/proc/cmdline", "ro nvidia.NVreg_NvLinkDisable=0\n", "the kernel command line sets"),
        ("/etc/modprobe.d/x.conf", "install nvidia modprobe -i nvidia; modprobe -i nvidia-x;\n", "named nvidia-x,"),
    ],
)
def test_options_that_would_not_take_effect_fail_the_host(tmp_path, path, text, message):
    cluster = Cluster(tmp_path, catalog.lsf_exclusive())
    cluster.seed("lsf01", path, text)
    assert message in cluster.play(settings={"nvlink": "disabled"}, status=2).text


def test_it_merges_into_other_schedulers_files(cluster):
    nodes = cluster.seed("head", "/var/spool/torque/server_priv/nodes", b"# caf\xe9\r\nlsf01 np=72 ib\r\n")
    nodes.chmod(0o600)
    conf = cluster.seed("head", "/usr/share/lsf/conf/lsf.conf", 'LSB_RESOURCE_ENFORCE="cpu"\n')
    hosts = cluster.seed("head", "/usr/share/lsf/conf/lsf.cluster.lilac", "Begin Host\nEnd Host\n")
    backup = cluster.seed("head", "/usr/share/lsf/conf/lsf.cluster.lilac.bak", "")
    cluster.seed("lsf01", "/var/spool/torque/mom_priv/config", "$logevent 255\n")
    settings = {"targets": ["torque", "lsf", "openpbs"], "torque": {"cgroups": False, "translate": True}}
    assert "no host of this run has /usr/share/lsf/conf/lsf.shared, " in cluster.play("--diff", settings=settings).text
    assert nodes.read_bytes() == (
        b"# caf\xe9\r\nlsf01 np=72 ib gpus=4 gtx_1080\r\nreversed01 np=64 gpus=4 a100-sxm4-40gb\r\n"
    )
    assert nodes.stat().st_mode & 0o777 == 0o600
    assert conf.read_text().startswith('LSB_RESOURCE_ENFORCE="cpu gpu"\nLSF_GPU_AUTOCONFIG=Y\n')
    assert "(4@[lsf01] 4@[reversed01])" in hosts.read_text() and backup.read_text() == ""
    mom = cluster.file("lsf01", "/var/spool/torque/mom_priv/config").read_text()
    assert mom == "$logevent 255\n$cuda_visible_devices true\n$job_starter /etc/gresgen-job-starter\n"
    assert "ngpus = 4" in cluster.file("lsf01", "/var/spool/pbs/mom_priv/config.d/gresgen").read_text()
    assert not cluster.file("head", GRES_CONF).exists()
    assert not cluster.file("reversed01", "/var/spool/torque").exists()
    assert cluster.play(settings=settings).changed == set()


def test_a_link_cannot_lead_an_install_out_of_the_root(cluster):
    outside = cluster.folder / "outside"
    outside.mkdir()
    cluster.file("head", "/etc").mkdir(parents=True)
    cluster.file("head", "/etc/slurm").symlink_to(outside)
    assert "leads out of" in cluster.play(status=2).text
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("strategy", ["free", "host_pinned"])
def test_the_role_refuses_a_strategy_under_which_hosts_do_not_wait_for_each_other(tmp_path, strategy):
    cluster = Cluster(tmp_path, catalog.four_v100(), catalog.reversed_minors())
    before = cluster.snapshot()
    outcome = cluster.play(playbook={"strategy": strategy, "roles": ["gresgen.gpu.configure"]}, status=2)
    assert f"this play has the strategy {strategy}" in outcome.text
    assert cluster.snapshot() == before and not cluster.facts.exists()


def test_the_role_works_under_mitogen(tmp_path):
    cluster = Cluster(tmp_path, catalog.reversed_minors())
    plugins = Path(importlib.util.find_spec("ansible_mitogen").origin).parent / "plugins/strategy"
    # Mitogen uses parts of Ansible that are deprecated.
    cluster.environment |= {"ANSIBLE_STRATEGY_PLUGINS": str(plugins), "ANSIBLE_DEPRECATION_WARNINGS": "false"}
    assert cluster.play(playbook={"strategy": "mitogen_linear", "roles": ["gresgen.gpu.configure"]}).changed
    assert cluster.play().changed == set()
