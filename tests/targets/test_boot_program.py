"""The installed gresgen-boot, on a simulated node."""

import contextlib
import copy
import os
import shutil

import pytest

from gresgen.common.image_tree import TABLE
from tests.plays.harness import Cluster
from tests.rig.node import SimulatedNode
from tests.rig.scenario import collect_and_render
from tests.sim import catalog
from tests.sim.machine import Gpu
from tests.support import facts_of, python36, rendered, require_root
from tests.working_cluster.starts import installed_by_first_release

BOOT = "/usr/local/sbin/gresgen-boot"
SLURM_AND_LSF = {"targets": ["slurm", "lsf"]}
STABLE = {"slurm": {"device_paths": "stable"}}


@contextlib.contextmanager
def node_with(machine, settings):
    require_root()
    with SimulatedNode(machine, make_devices=machine.gpus[0].vendor == "amd") as node:
        out = collect_and_render(node, settings)
        for folder in ("etc", "usr/local"):
            node.run("cp", "-r", f"{out}/nodes/{machine.name}/{folder}/.", f"/{folder}")
        for path in out.glob("slurm/*.conf"):
            shutil.copy(path, node.work / "etc/slurm")
        (node.work / "etc/slurm/slurm.conf").write_text("Include nodes.conf\n")
        yield node


def modes(node, value="compute_mode"):
    return "".join(path.read_text() for path in sorted(node.work.glob(f"nvml/*/{value}")))


def test_it_makes_devices_and_links_and_sets_modes_on_python_3_6():
    settings = STABLE | {"compute_mode": "exclusive_process", "persistence_mode": False, "withhold": ["0000:81:00.0"]}
    with node_with(catalog.reversed_minors(), settings) as node:
        assert "/dev/nvidia3 does not exist" in node.run(BOOT, "--check", check=False).stderr
        assert modes(node) == "0000"
        node.run(python36(), BOOT)
        assert [os.minor(node.path(f"/dev/gresgen/gpu{n}").stat().st_rdev) for n in range(4)] == [3, 2, 1, 0]
        assert node.path("/dev/nvidiactl").stat().st_mode == 0o20666
        assert (modes(node), modes(node, "persistence_mode")) == ("3323", "0000")
        assert node.run(BOOT).stdout == node.run(BOOT, "--check").stdout == ""


def test_a_node_picks_its_own_files_from_the_tree_and_an_unknown_one_is_told_why_not():
    require_root()
    machine = catalog.reversed_minors()
    with SimulatedNode(machine, make_devices=False) as node:
        out = collect_and_render(node, {"image": True, "withhold": ["0000:81:00.0"]})
        for folder in ("etc", "usr/local"):
            node.run("cp", "-r", f"{out}/image/rootfs/{folder}/.", f"/{folder}")
        node.run("hostname", "stranger")
        done = node.run(BOOT, check=False)
        assert done.returncode == 2 and "stranger has GPUs, and the tree in its image does not list it" in done.stderr

        for path in out.glob("slurm/*.conf"):
            text = path.read_text().replace(" Boards=", " NodeHostname=stranger Boards=")
            (node.work / "etc/slurm" / path.name).write_text(text)
        (node.work / "etc/slurm/slurm.conf").write_text("Include nodes.conf\n")
        node.run(python36(), BOOT)
        assert [os.minor(node.path(f"/dev/gresgen/gpu{n}").stat().st_rdev) for n in range(4)] == [3, 2, 1, 0]
        assert modes(node) == "0020"

        # The image is newer than the lines, which still offer the card that it closes.
        gres_conf = node.work / "etc/slurm/gres.conf"
        gres_conf.write_text(gres_conf.read_text().replace(' Cores=""', ""))
        assert "/dev/nvidia1 is not meant for jobs" in node.run(BOOT, "--check", check=False).stderr


@pytest.mark.parametrize("later", [{"withhold": ["0000:81:00.0"]}, {"types": {"*": "big"}}, STABLE])
def test_an_older_tree_passes_the_lines_that_a_play_installs_without_waiting(later):
    with node_with(catalog.reversed_minors(), {"image": True}) as node:
        for path in collect_and_render(node, later).glob("slurm/*.conf"):
            shutil.copy(path, node.work / "etc/slurm")
        assert node.run(BOOT, check=False).stderr == ""


def test_the_tree_does_nothing_on_a_node_without_gpus():
    require_root()
    out = rendered([facts_of(catalog.reversed_minors())], {"image": True})
    with SimulatedNode(catalog.no_gpus()) as node:
        for path in (BOOT, TABLE):
            node.path(path).parent.mkdir(parents=True, exist_ok=True)
            node.path(path).write_text(out[f"image/rootfs{path}"])
        assert [node.run("sh", BOOT, *options).stdout for options in ([], ["--check"])] == ["", ""]
        assert not node.path("/dev/gresgen").exists() and os.listdir(node.path("/etc/gresgen")) == ["image"]


def add_gpu(bus):
    return lambda machine: machine.gpus.append(Gpu(catalog.at(bus), 4, model=machine.gpus[0].model, uuid="GPU-1"))


def change(position, **values):
    return lambda machine: vars(machine.gpus[position]).update(values)


@pytest.mark.parametrize(
    ("edit", "settings", "cause"),
    [
        (lambda machine: machine.gpus.pop(1), STABLE, "GPU 1 at 0000:03:00.0 is missing"),
        (change(1, state="lost"), STABLE, "GPU 1 at 0000:03:00.0 is missing"),
        (add_gpu(1), STABLE, "is not meant for jobs"),
        (add_gpu(0xF0), STABLE, None),
        (add_gpu(0xF0), {"targets": ["lsf"]}, "is new"),
        (add_gpu(0xF0), SLURM_AND_LSF, "is new"),
        (change(0, minor=7), {}, "gres.conf: /dev/nvidia0 does not exist"),
        (change(0, minor=7), STABLE, None),
        (change(0, minor=7), {"targets": ["torque"]}, "has the minor 7"),
        (change(0, minor=7), {"targets": ["lsf"]}, None),
        (change(0, numa=1), {}, "/dev/nvidia0 is near the cores 18-35, not 0-17"),
        (change(0, uuid="GPU-2"), {}, None),
        (change(0, uuid="GPU-2"), {"mps_daemon": True, "compute_mode": "exclusive_process"}, "has the UUID GPU-2"),
        (
            change(0, uuid="GPU-2", model="NVIDIA A10"),
            {},
            "A10, though the job asked for the Type gtx_1080",
        ),
        (change(0, uuid="GPU-2", model="NVIDIA A10"), {"slurm": {"typed": False}}, None),
        (change(0, uuid="GPU-2", model="NVIDIA A10"), {"targets": ["lsf"]}, "is now a NVIDIA_A10"),
        (change(0, model="NVIDIA GeForce GTX 1080"), {}, None),
        (change(0, mig=[("3g.20gb", 1), ("3g.20gb", 2)]), {}, "is in MIG mode"),
        (lambda machine: vars(machine).update(nvml="mismatch"), {}, "NVML does not start"),
        (lambda machine: vars(machine).update(nvml="hang"), {}, "no answer within 2 s"),
    ],
)
def test_it_fails_exactly_when_jobs_would_be_bound_wrongly(edit, settings, cause):
    machine = catalog.lsf_exclusive()
    with node_with(machine, settings) as node:
        machine = copy.deepcopy(machine)
        edit(machine)
        node.reboot_as(machine)
        for arguments in ([], ["--check"]):
            done = node.run(BOOT, "--timeout=2", *arguments, check=False)
            assert (done.returncode, (cause or "") in done.stderr) == (1 if cause else 0, True), done.stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [(STABLE, "is near the cores 0-7, not 8-15"), ({"targets": ["lsf"]}, "ROCm counts the GPUs in another order")],
)
def test_amd_links_follow_rocms_order_and_a_new_order_is_caught(settings, cause):
    machine = catalog.amd_four(partitions=2)
    with node_with(machine, settings) as node:
        node.run(BOOT)
        assert os.readlink(node.path("/dev/gresgen/gpu3")) == "../dri/renderD129"
        machine.gpus.reverse()
        node.reboot_as(machine)
        assert cause in node.run(BOOT, check=False).stderr


def test_modes_that_a_scheduler_sets_for_each_job_are_set_once_a_boot():
    with node_with(catalog.lsf_exclusive(), {"targets": ["lsf"], "compute_mode": "shared"}) as node:
        node.run(BOOT)
        (node.work / "nvml/1/compute_mode").write_text("3")
        node.run(BOOT)
        assert modes(node) == "0300"


def test_the_role_sets_modes_and_mends_links_and_then_changes_nothing(tmp_path):
    require_root()
    with SimulatedNode(catalog.reversed_minors(), make_devices=False) as node:
        cluster = Cluster(tmp_path)
        cluster.put_live(node, python36())
        settings = STABLE | {"compute_mode": "exclusive_process"}
        cluster.play("--check", settings=settings)
        assert modes(node) == "0000" and not node.path("/dev/gresgen").exists()
        cluster.play(settings=settings)
        assert modes(node) == "3333"
        assert cluster.play(settings=settings).changed == set()
        node.path("/dev/gresgen/gpu2").unlink()
        assert cluster.play(settings=settings).changed == {"reversed01"}
        node.run(BOOT, "--check")


def test_a_failed_install_leaves_the_check_true_to_the_old_gres_conf(tmp_path):
    require_root()
    machine = catalog.reversed_minors()
    with SimulatedNode(machine) as node:
        cluster = Cluster(tmp_path)
        cluster.put_live(node)
        cluster.play()
        machine.gpus[0].minor = 7
        node.reboot_as(machine)
        (node.work / "nvml/1/may_set").write_text("!999")
        assert "nothing was installed" in cluster.play(settings={"compute_mode": "prohibited"}, status=2).text
        assert "/dev/nvidia3 does not exist" in node.run(BOOT, check=False).stderr


def test_no_unit_is_installed_whose_program_could_not_start(tmp_path):
    require_root()
    with SimulatedNode(catalog.reversed_minors()) as node:
        node.path("/usr/local/sbin/python3").write_text("#!/bin/sh\nexit 127\n")
        node.path("/usr/local/sbin/python3").chmod(0o755)
        cluster = Cluster(tmp_path)
        cluster.put_live(node)
        assert "finds no python3" in cluster.play(status=2).text
        assert not node.path("/etc/systemd/system/slurmd.service.d/gresgen.conf").exists()


def test_a_card_that_is_no_longer_withheld_is_opened_again(tmp_path):
    require_root()
    with SimulatedNode(catalog.four_v100()) as node:
        cluster = Cluster(tmp_path)
        cluster.put_live(node)
        cluster.play(settings={"withhold": ["0000:61:00.0"]})
        assert modes(node) == "0200"
        cluster.play(settings={"withhold": []})
        assert modes(node) == "0000"


def test_gres_conf_is_not_installed_if_the_links_cannot_be_made(tmp_path):
    require_root()
    with SimulatedNode(catalog.reversed_minors()) as node:
        node.path("/dev/gresgen").write_text("in the way")
        cluster = Cluster(tmp_path)
        cluster.put_live(node)
        assert "/dev/gresgen" in cluster.play(settings=STABLE, status=2).text
        assert list((node.work / "etc/slurm").iterdir()) == []


def test_the_first_releases_units_are_replaced_and_no_daemon_depends_on_ours(tmp_path):
    site, settings = installed_by_first_release(tmp_path, "defaults")

    def units():
        return {path: text for path, text in site.installed("gpu02").items() if path.startswith("/etc/systemd/")}

    before = units()
    assert b"Requires=gresgen-boot.service" in b"".join(before.values())
    site.run(settings)
    assert units().keys() == {*before, "/etc/systemd/system/gresgen-recheck.service"}
    assert b"Requires=" not in b"".join(units().values())
    assert b"gresgen-boot --before" in units()["/etc/systemd/system/slurmd.service.d/gresgen.conf"]
