"""The job hook, in real shells."""

import functools
import itertools
import os
import subprocess

import pytest
from msgspec.structs import replace

from tests.sim import catalog
from tests.support import facts_of, rendered

MACHINE = catalog.torque_eight("g1")
PCI_ORDER = MACHINE.usable()
# What Torque calls each card.
NUMBERINGS = {"minor": lambda gpu: gpu.minor, "nvml": PCI_ORDER.index}
RELEASES = {"4.2.10": "nvml", "5.1.3": "nvml", "6.0.3": "nvml", "6.0.4": "minor", "6.1.1.1": "nvml", "6.1.3": "minor"}

pytestmark = pytest.mark.parametrize("shell", ["sh", "bash"])


@functools.cache
def hook(node="g1", **torque):
    settings = {"targets": ["torque"], "torque": {"translate": True, **torque}}
    files = rendered([replace(facts_of(MACHINE), node=node)], settings, "torque")
    return files.get(f"nodes/{node}/etc/profile.d/gresgen-torque.sh")


def job(shell, folder, text, gpu_file, **environment):
    """(CUDA_VISIBLE_DEVICES, CUDA_DEVICE_ORDER, standard error) after a strict login shell read the hook."""
    (folder / "hook.sh").write_text(text)
    if gpu_file is not None:
        (folder / "7gpu").write_text("".join(f"{line}\n" for line in gpu_file))
        environment["PBS_GPUFILE"] = str(folder / "7gpu")
    script = 'set -eu; . ./hook.sh; echo "$1 $CUDA_VISIBLE_DEVICES ${CUDA_DEVICE_ORDER-none}"'
    environment |= {"PATH": os.environ["PATH"], "PBS_JOBID": "7", "CUDA_VISIBLE_DEVICES": "untouched"}
    done = subprocess.run(
        [shell, "-c", script, "job", "arg"], cwd=folder, env=environment, capture_output=True, text=True
    )
    argument, devices, order = done.stdout.split()
    assert argument == "arg"
    return devices, order, done.stderr


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("told_by", ["settings", "job"])
def test_a_job_sees_the_cards_that_it_was_assigned(shell, release, told_by, tmp_path):
    text = hook(version=release) if told_by == "settings" else hook()
    environment = {"PBS_VERSION": f"TORQUE-{release}"} if told_by == "job" else {}
    for cards in [*itertools.combinations(PCI_ORDER, 1), PCI_ORDER[1:5], PCI_ORDER]:
        lines = [f"g1-gpu{NUMBERINGS[RELEASES[release]](card)}" for card in reversed(cards)]
        devices, order, _ = job(shell, tmp_path, text, lines, **environment)
        assert order == "PCI_BUS_ID"
        assert [PCI_ORDER[int(ordinal)] for ordinal in devices.split(",")] == list(cards)


def test_uuids(shell, tmp_path):
    devices, _, _ = job(shell, tmp_path, hook(visible_devices="uuid"), ["g1-gpu0", "g1-gpu2"])
    assert devices == f"{PCI_ORDER[0].uuid},{PCI_ORDER[2].uuid}"


@pytest.mark.parametrize(("node", "expected"), [("g1", "4"), ("g10", "5"), ("gpu-1-11", "6"), ("a-gpu1", "7")])
@pytest.mark.parametrize("domain", ["", ".example.org"])
def test_host_names_match_exactly(shell, node, expected, domain, tmp_path):
    hosts = {"g1": 4, "g10": 5, "gpu-1-11": 6, "a-gpu1": 7, "gpu-1-1": 0, "xg1": 1, "a": 2}
    assert job(shell, tmp_path, hook(node), [f"{host}{domain}-gpu{n}" for host, n in hosts.items()])[0] == expected


@pytest.mark.parametrize("lines", [["g1-gpu0", "g1-gpu8"], ["g2-gpu0"]])
def test_a_miss_warns_and_leaves_the_variable_alone(shell, lines, tmp_path):
    devices, _, errors = job(shell, tmp_path, hook(), lines)
    assert devices == "untouched" and "CUDA_VISIBLE_DEVICES is left alone" in errors


def test_a_ranks_own_choice_survives_another_login_shell(shell, tmp_path):
    twice = f"{hook()}\nCUDA_VISIBLE_DEVICES=3\n{hook()}"
    assert job(shell, tmp_path, twice, ["G1-gpu0", "G1-gpu1"]) == ("3", "PCI_BUS_ID", "")


def test_outside_a_gpu_job_it_does_nothing(shell, tmp_path):
    assert job(shell, tmp_path, hook(), None) == ("untouched", "none", "")


@pytest.mark.parametrize(("controller", "expected"), [("devices", "untouched"), ("cpuset", "2")])
def test_cgroup_builds_are_left_alone(shell, controller, expected, tmp_path):
    assert hook(cgroups=True) is None
    (tmp_path / "cgroup").write_text(f"5:{controller}:/torque/24.server\n")
    assert job(shell, tmp_path, hook().replace("/proc/self/cgroup", "cgroup"), ["g1-gpu0"])[0] == expected


def test_a_ranks_own_choice_survives_an_upgrade(shell, tmp_path):
    mark_of_first_release = f"g1:{tmp_path}/7gpu"
    assert job(shell, tmp_path, hook(), ["g1-gpu0"], GRESGEN_TORQUE_JOB=mark_of_first_release)[0] == "untouched"


def test_an_unknown_gpu_warns_even_where_torque_sets_no_variable(shell, tmp_path):
    text = f"unset CUDA_VISIBLE_DEVICES\n{hook()}\nCUDA_VISIBLE_DEVICES=x"
    assert "or an unknown one" in job(shell, tmp_path, text, ["g1-gpu8"])[2]
