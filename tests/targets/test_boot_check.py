"""What the installed gresgen-boot makes of Slurm's files, and what it tells Prometheus. One node serves all tests."""

import copy
import re
import subprocess
import sys

import pytest

from gresgen.common import gpu_map
from gresgen.common.content import digest
from gresgen.common.order_scripts import PROLOG
from tests.rig.slurm import RIG_DIR
from tests.sim import catalog
from tests.sim.machine import Cpus, Gpu, Machine, link_all
from tests.support import python36, require
from tests.targets.test_boot_program import BOOT, modes, node_with

MODELS = ["NVIDIA A100-SXM4-40GB"] * 2 + ["NVIDIA L40S"] * 2
MACHINE = Machine(
    "gpu01",
    Cpus(numbering="round_robin"),
    link_all([Gpu(catalog.at(0x10 * (rank + 1)), 3 - rank, rank // 2, MODELS[rank]) for rank in range(4)], 6),
)
LINES = [f"Name=gpu File=/dev/nvidia{3 - rank} Cores={'0-3' if rank < 2 else '4-7'}\n" for rank in range(4)]
RIGHT, IN_MINOR_ORDER = "".join(LINES), "".join(reversed(LINES))
WRONG_ORDER = "a job that is given /dev/nvidia0 runs on /dev/nvidia3, which is near the cores 0-3, not 4-7"
UNIT = "/etc/systemd/system/slurmd.service"


@pytest.fixture(scope="module")
def installed():
    with node_with(MACHINE, {"compute_mode": {catalog.at(0x20): "exclusive_process"}}) as node:
        node.run(BOOT)
        write(node, {"slurm.conf": lambda text: f"{text}TaskProlog={PROLOG}\n", "cgroup.conf": ""})
        yield node, {path: path.read_text() for path in (node.work / "etc/slurm").iterdir()}


@pytest.fixture
def node(installed):
    node, texts = installed
    yield node
    node.path(UNIT).unlink(missing_ok=True)
    for path, text in texts.items():
        path.write_text(text)
    if node.machine != MACHINE:
        node.reboot_as(MACHINE)
        node.run(BOOT)


def verdict(node, *options):
    """The cause, or None if the node passes."""
    done = node.run(python36(), BOOT, "--check", *options, check=False)
    assert done.returncode == (1 if done.stderr else 0), done.stderr
    return done.stderr or None


def write(node, files):
    for name, text in files.items():
        path = node.path(name if name.startswith("/") else f"/etc/slurm/{name}")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes((text(path.read_text()) if callable(text) else text).encode())


def swap(first, second):
    return lambda text: re.sub(f"{first}|{second}", lambda found: first if found[0] == second else second, text)


CROSSED = swap("a100-sxm4-40gb", "l40s")
CONFINED = {"slurm.conf": lambda text: f"{text}TaskPlugin=task/cgroup\n", "cgroup.conf": "ConstrainDevices=yes\n"}


def untyped(gres_conf, count=4, **more):
    """The files of a site that has no Types."""
    return {"gres.conf": gres_conf, "nodes.conf": lambda text: re.sub(r"Gres=\S+", f"Gres=gpu:{count}", text), **more}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"gres.conf": lambda text: f"# A note\n{text}NodeName=gpu[02-09] Name=gpu File=/dev/nvidia[0-7]\n"}, None),
        (untyped(RIGHT.lower().replace(" ", " \\\n\t").replace("\n", "\r\n")), None),
        (untyped("Name=gpu File=/dev/nvidia[3,2] Cores=0-3\nName=gpu File=/dev/nvidia[1,0] Cores=4-7\n"), None),
        ({"gres.conf": "AutoDetect=nvml\n"}, None),
        ({"gres.conf": "AutoDetect=nvidia\n"}, WRONG_ORDER),
        ({"gres.conf": lambda text: f"{text}AutoDetect=nvidia\n"}, None),
        (untyped(IN_MINOR_ORDER), WRONG_ORDER),
        (untyped(IN_MINOR_ORDER, **CONFINED), None),
        (untyped("Include more.conf\n", **{"more.conf": f"Include gres.conf\n{IN_MINOR_ORDER}"}), WRONG_ORDER),
        (untyped("".join(f"NodeName=gpu[01-02] {line}" for line in LINES[:3]) + LINES[3]), WRONG_ORDER),
        (untyped(RIGHT.replace(LINES[1], "")), "it has 3 of the 4 GPUs of the node gpu01"),
        (untyped(RIGHT.replace(LINES[1], ""), 3), "runs on /dev/nvidia2, which is not meant for jobs"),
        (untyped(RIGHT.replace("nvidia0", "nvidiactl")), "/dev/nvidiactl is no GPU of this node"),
        ({"gres.conf": swap("Cores=0-3", "Cores=4-7")}, "/dev/nvidia3 is near the cores 0-3, not 4-7"),
        (untyped(RIGHT.replace("0-3", "0,2,4,6")), None),
        (untyped("Name=gpu File=/dev/nvidia[0-3]\n"), None),
        ({"gres.conf": CROSSED, "nodes.conf": CROSSED}, "though the job asked for the Type l40s"),
        ({"gres.conf": swap("l40s", "small"), "nodes.conf": swap("l40s", "small")}, None),
        ({"nodes.conf": CROSSED}, "a job that is given /dev/nvidia1 runs on /dev/nvidia3"),
        ({"gres.conf": swap("gpu01", "gpu02")}, "it has 0 of the 4 GPUs of the node gpu01"),
        ({"nodes.conf": swap("NodeName=gpu01", "NodeName=n[1-2] NodeHostname=x,gpu01")}, "4 GPUs of the node n2"),
    ],
)
def test_slurms_files_are_judged_by_the_binding_that_they_give(node, files, cause):
    write(node, files)
    found = verdict(node)
    assert cause in found if cause and found else found == cause


@pytest.mark.parametrize(
    "service",
    [
        "ExecStart=/usr/sbin/slurmd -D -f /etc/other/slurm.conf -Nn7",
        "ExecStart=/usr/sbin/slurmd -Df /etc/other/slurm.conf -sNn7",
        "Environment=A=b SLURM_CONF=/etc/other/slurm.conf\nExecStart=/usr/bin/numactl -l /usr/sbin/slurmd -N n7",
        "EnvironmentFile=-/etc/other/env\nExecStart=/usr/sbin/slurmd\nExecStart=\nExecStart=/usr/sbin/slurmd $OPTIONS",
        "EnvironmentFile=/etc/other/env\nExecStart=/bin/sh -c 'exec /usr/sbin/slurmd ${OPTIONS}'",
    ],
)
def test_it_reads_the_files_that_slurmds_unit_names(node, service):
    other = {
        "slurm.conf": f"NodeName=n7 Gres=gpu:4\nTaskProlog={PROLOG}\n",
        "gres.conf": "".join(f"NodeName=n7 {line}" for line in reversed(LINES)),
        "env": '# Ours\nOPTIONS="-N n7 -f /etc/other/slurm.conf"\n',
    }
    write(node, {UNIT: f"[Service]\n{service}\n", **{f"/etc/other/{name}": text for name, text in other.items()}})
    assert f"/etc/other/gres.conf: {WRONG_ORDER}" in verdict(node)


def test_an_unpaired_apostrophe_in_slurmds_options_does_not_stop_the_check(node):
    unit = "[Service]\nEnvironmentFile=/etc/other/env\nExecStart=/usr/sbin/slurmd -D $SLURMD_OPTIONS\n"
    write(node, {UNIT: unit, "/etc/other/env": "SLURMD_OPTIONS=-N n7 # Bob's name for it\n"})
    assert verdict(node) is None
    assert "has no node n7" in node.run(BOOT, "--check").stdout


def reboot(node, **changes):
    """`changes` has the machine's `cpus`, or a list of values for a field of its GPUs."""
    machine = copy.deepcopy(MACHINE)
    machine.cpus = changes.pop("cpus", machine.cpus)
    for field, values in changes.items():
        for gpu, value in zip(machine.gpus, values, strict=True):
            setattr(gpu, field, value)
    link_all(machine.gpus, 6)
    node.reboot_as(machine)
    return node.run(BOOT, check=False)


def test_other_bus_numbers_and_a_numa_split_pass_and_modes_reach_the_same_card(node):
    split = Cpus(numa_per_socket=2, cores_per_numa=2)
    done = reboot(node, cpus=split, numa=[0, 1, 2, 3], pci=[catalog.at(bus) for bus in (0x20, 0x30, 0x40, 0x50)])
    assert (done.returncode, modes(node)) == (0, "0300"), done.stderr


def test_more_cores_fail(node):
    assert "since the node line counts cores wrongly" in reboot(node, cpus=Cpus(cores_per_numa=8)).stderr


def test_without_a_slurm_conf_more_cores_fail_by_the_counts_that_gresgen_wrote(node):
    node.path("/etc/slurm/slurm.conf").unlink()
    assert verdict(node) is None
    refused = reboot(node, cpus=Cpus(cores_per_numa=5)).stderr
    assert "the gres.conf that gresgen wrote" in refused and "counts cores wrongly" in refused


def test_a_play_is_judged_by_the_files_that_it_is_about_to_install(node):
    def install(text):
        expected = digest(node.path("/etc/slurm/gres.conf").read_bytes())
        edit = {"path": "/etc/slurm/gres.conf", "text": text, "mode": 0o644, "expected": expected, "backup": False}
        staged = "from gresgen.node.boot import check; from gresgen.node.agent import file_install as files"
        script = f"files.apply('', [{edit!r}], False, lambda staged: print(check.run(9, staged=staged).problems))"
        return node.run(sys.executable, "-c", f"{staged}; {script}").stdout

    write(node, untyped(RIGHT))
    assert WRONG_ORDER in install(IN_MINOR_ORDER)
    assert install(RIGHT) == "[]\n"


def metrics(node, status):
    promtool = RIG_DIR / "promtool/promtool"
    require(promtool.exists(), "promtool, which root installs with `make rig`")
    done = node.run(python36(), BOOT, "--check", "--format", "prometheus", check=False)
    checked = subprocess.run([promtool, "check", "metrics"], input=done.stdout, capture_output=True, text=True)
    assert (done.returncode, checked.returncode, checked.stdout + checked.stderr) == (status, 0, "")
    assert f"gresgen_check_status {status}" in done.stdout.splitlines()
    return done.stdout.splitlines()


def test_promtool_accepts_the_metrics_for_each_verdict(node):
    reboot(node, lanes_down=[0, 18, 0, 0], model=['An "odd" \\ card', *MODELS[1:]])
    lines = metrics(node, 0)
    numbers = f'index="3",slurm_index="3",pci="0000:40:00.0",minor="0",nvml_index="3",UUID="{MACHINE.gpus[3].uuid}"'
    assert f'gresgen_gpu_info{{{numbers},model="NVIDIA_L40S"}} 1' in lines
    assert {'gresgen_gpu_links_up{index="1"} 0', 'gresgen_gpu_links_expected{index="1"} 18'} <= set(lines)
    assert "GPU 1 at 0000:20:00.0 has 0 of its 18 links up\n" in node.run(BOOT, "--check").stdout
    reboot(node, state=["ok", "lost", "ok", "ok"])
    assert 'gresgen_gpu_present{index="1"} 0' in metrics(node, 1)
    node.run("mv", gpu_map.PATH, "/etc/gpu.map")
    try:
        metrics(node, 2)
    finally:
        node.run("mv", "/etc/gpu.map", gpu_map.PATH)


def test_no_device_file_is_made_under_modify_device_files_0(node):
    machine = copy.deepcopy(MACHINE)
    machine.params["ModifyDeviceFiles"] = 0
    node.reboot_as(machine)
    assert "/dev/nvidia3 does not exist" in node.run(BOOT, check=False).stderr
    assert not list(node.path("/dev").glob("nvidia*"))
