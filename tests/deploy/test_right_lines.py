"""A play mends the lines that are wrong, and leaves a site's right lines as they are."""

import re
from dataclasses import replace

import pytest
import yaml

from gresgen.util.hostlist import expand
from tests.adopt import steps
from tests.audit.sites import BASE, CGROUP_CONF, CONFINING, GRES_CONF, SLURM_CONF, lines, node, node_lines, site
from tests.deploy.runs import audit, play
from tests.deploy.test_render_after_play import render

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


@pytest.fixture
def with_own_files(tmp_path):
    """Each node has its own gres.conf, which is right only for it, and the controller has none."""
    cluster = site(tmp_path, {SLURM_CONF: BASE + node_lines(names="n[1-2]")}, node("n1", (0, 1)), node("n2", (1, 0)))
    cluster.seed("n1", GRES_CONF, RIGHT)
    cluster.seed("n2", GRES_CONF, lines("1 Cores=0-3", "0 Cores=4-7"))
    cluster.version = "24.11"
    steps.adopt(cluster)
    steps.install(cluster)
    return cluster


def test_a_node_outside_the_run_is_not_judged_by_another_hosts_file(with_own_files):
    before = outside_our_folder(with_own_files)
    for limit in ("n1", "head", "head,n2", None):
        assert steps.install(with_own_files, limit).text.strip() == ""
    assert outside_our_folder(with_own_files) == before


def test_a_node_that_was_mended_alone_is_not_drained_again_when_the_controller_follows(with_own_files):
    with_own_files.put(node("n2", (0, 1)))
    assert steps.install(with_own_files, "n2").fleet["drain"] == "n2"
    assert steps.install(with_own_files, "n1").text.strip() == ""
    assert steps.install(with_own_files).fleet["drain"] == ""


def test_no_output_folder_lacks_the_lines_of_a_node_with_a_file_of_its_own(with_own_files):
    done = render(with_own_files, "out")
    assert done.returncode == 2 and "n[1-2]: these nodes keep your lines in a gres.conf of their own" in done.stderr
    steps.install(with_own_files, dest=str(with_own_files.folder / "out"))
    written = (with_own_files.folder / "out/slurm/gres.conf").read_text()
    assert "NodeName=n1 Name=gpu" in written and "NodeName=n2 Name=gpu" in written
    assert render(with_own_files, "out", "--check").returncode == 0


def test_render_keeps_right_lines_through_an_edit_that_shapes_no_line(tmp_path):
    cluster, _ = adopted(tmp_path)
    steps.install(cluster)
    (tmp_path / "gresgen.yml").write_text(yaml.safe_dump(with_settings(cluster) | {"node_programs": ["bind"]}))
    render(cluster, "out")
    steps.install(cluster)
    assert render(cluster, "out", "--check").returncode == 0


def test_the_values_that_are_advised_for_a_sites_line_have_the_memory_if_that_is_too_high(tmp_path):
    too_high = {SLURM_CONF: BASE + node_lines(names="n[1-2]").replace(" Gres=", " RealMemory=250000 Gres=")}
    cluster, _ = adopted(tmp_path, more=too_high)
    steps.install(cluster)
    cluster.put(replace(node("n2"), memory_mib=128000))
    refusal = steps.install(cluster, accept="n2", failed=["n2"]).refusals
    advised = re.search(r"would fit the new gres.conf: .*(RealMemory=\d+)", refusal)[1]
    line_of_n2 = node_lines(names="n2").replace(" Gres=", f" {advised} Gres=")
    steps.edit_slurm_conf(
        cluster, lambda text: text.replace("n[1-2]", "n1") + line_of_n2.replace("GresTypes=gpu\n", "")
    )
    steps.install(cluster, accept="n2")


def test_a_sites_line_for_a_node_that_has_no_gpu_left_is_told_to_lose_its_gres(tmp_path):
    cluster, _ = adopted(tmp_path)
    steps.install(cluster)
    cluster.put(node("n2", ()))
    refusal = steps.install(cluster, accept="n2", failed=["n2"]).refusals
    assert "Take Gres= out" in refusal and "Types" not in refusal
