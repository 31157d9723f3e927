"""A play mends the lines that are wrong, and leaves a site's right lines as they are."""

import pytest
import yaml

from gresgen.util.hostlist import expand
from tests.adopt import steps
from tests.audit.sites import BASE, CGROUP_CONF, CONFINING, GRES_CONF, SLURM_CONF, lines, node, node_lines, site
from tests.deploy.runs import audit, play

RIGHT = lines("0 Cores=0-3", "1 Cores=4-7")


def adopted(folder, gres_conf=RIGHT, minors_of_n2=(0, 1), more=None):
    files = {SLURM_CONF: BASE + node_lines(names="n[1-2]"), GRES_CONF: gres_conf} | (more or {})
    cluster = site(folder, files, node("n1", (0, 1)), node("n2", minors_of_n2))
    cluster.version = "24.11"
    return cluster, steps.adopt(cluster)


def outside_our_folder(cluster):
    return {
        path: text
        for path, text in cluster.snapshot().items()
        if path.startswith("roots/") and "/etc/gresgen/" not in path
    }


def with_settings(cluster, **slurm):
    settings = yaml.safe_load((cluster.folder / "gresgen.yml").read_text())
    return settings | {"slurm": settings["slurm"] | slurm}


@pytest.mark.parametrize("gres_conf", [RIGHT, "Name=gpu File=/dev/nvidia[0-1]\n", "AutoDetect=nvml\n"])
def test_a_site_that_is_bound_rightly_gets_only_data_and_needs_no_restart(tmp_path, gres_conf):
    cluster, adoption = adopted(tmp_path, gres_conf)
    before = outside_our_folder(cluster)
    assert adoption["summary"].endswith("Nothing changes for Slurm's users.")
    assert steps.install(cluster).text.strip() == "" and outside_our_folder(cluster) == before
    assert steps.install(cluster).changed == set() and audit(cluster)["passed"]


def test_only_the_node_that_is_wrong_is_mended_and_restarted(tmp_path):
    cluster, _ = adopted(tmp_path, minors_of_n2=(1, 0))
    run = steps.install(cluster)
    assert (run.fleet["drain"], set(expand(run.fleet["restart"]))) == ("n2", {"head", "n2"}) and "n1" not in run.text
    assert cluster.file("n1", GRES_CONF).read_text().endswith(RIGHT.replace("Name=", "NodeName=n1 Name="))
    assert audit(cluster)["passed"] and steps.install(cluster).changed == set()


def test_a_node_that_goes_wrong_later_is_mended_then(tmp_path):
    cluster, _ = adopted(tmp_path)
    steps.install(cluster)
    cluster.put(node("n2", (1, 0)))
    assert audit(cluster)["nodes"]["n2"] != "right"
    assert steps.install(cluster).fleet["drain"] == "n2" and audit(cluster)["nodes"]["n2"] == "right"


def test_a_host_with_a_gres_conf_of_its_own_keeps_it_while_another_is_mended(tmp_path):
    cluster, _ = adopted(tmp_path, minors_of_n2=(1, 0))
    cluster.seed("n1", GRES_CONF, f"# For n1.\n{RIGHT}")
    steps.install(cluster)
    assert cluster.file("n1", GRES_CONF).read_text() == f"# For n1.\n{RIGHT}" and audit(cluster)["passed"]


@pytest.mark.parametrize(
    ("slurm", "word"),
    [
        ({"keep_right_lines": False}, "Links="),
        ({"device_paths": "stable"}, "/dev/gresgen/"),
        ({"flags": ["nvidia_gpu_env", "opencl_env"]}, "opencl_env"),
        ({"cross_check": True}, "AutoDetect=nvml"),
    ],
)
def test_a_setting_that_asks_for_other_lines_gets_them(tmp_path, slurm, word):
    cluster, _ = adopted(tmp_path)
    steps.install(cluster)
    play(cluster, settings=with_settings(cluster, **slurm), allow="gres")
    assert word in cluster.file("n1", GRES_CONF).read_text()


def test_adopt_notes_that_jobs_are_confined(tmp_path):
    confining = {SLURM_CONF: BASE + CONFINING + node_lines(names="n[1-2]"), CGROUP_CONF: "ConstrainDevices=yes\n"}
    cluster, _ = adopted(tmp_path, more=confining)
    assert with_settings(cluster)["slurm"]["constrain_devices"] is True
