"""The boot check never blocks what gresgen has just rendered, and never passes it with two GPUs' files exchanged."""

import re
from types import SimpleNamespace

import msgspec
import pytest

from gresgen.common import boot_conf, gpu_map
from gresgen.errors import GresgenError
from gresgen.node.boot import binding, health
from gresgen.node.boot.slurm_files import read_config
from gresgen.node.shared.slurmd import Slurmd
from tests.sim import catalog
from tests.sim.machine import Cpus
from tests.support import facts_of, rendered

SETTINGS = [
    {},
    {"version": "20.11"},
    {"version": "22.05", "device_paths": "stable"},
    {"version": "22.05", "node_parameters": {"ThreadsPerCore": 1}},
    {"version": "24.11", "sockets": "numa"},
    {"sockets": "l3"},
    {"cores": False},
    {"cross_check": True, "sockets": "numa"},
    {"interleaved_types": "constrained", "mig": "static"},
]
UNEVEN = catalog.odd_numa()
UNEVEN.cpus = Cpus(numa_per_socket=4, cores_per_numa=6, threads=1, offline=frozenset({1}))
MACHINES = [*map(catalog.random_machine, range(12)), catalog.partly_mig(), catalog.amd_four(partitions=2), UNEVEN]
CONFINED = {"slurm.conf": "TaskPlugin=task/cgroup\nInclude nodes.conf\n", "cgroup.conf": "ConstrainDevices=yes\n"}


def problems(facts, out, folder, confined, monkeypatch):
    own, seen = f"nodes/{facts.node}", msgspec.to_builtins(facts)
    conf = boot_conf.BootConf(out[own + boot_conf.PATH])
    pairs = health.pair(gpu_map.parse(out[own + gpu_map.PATH]), seen["gpus"])
    files = {name: out[f"slurm/{name}"] for name in ("gres.conf", "nodes.conf")}
    for name, text in (files | CONFINED | ({} if confined else {"cgroup.conf": ""})).items():
        (folder / name).write_text(text)
    slurmd = Slurmd(["slurmd", "-N", facts.node], {})
    read, links = read_config(slurmd, str(folder / "slurm.conf"), {}), health.wanted_links(pairs)
    assert read.gpu_lines
    # This machine has none of the device files.
    paths = SimpleNamespace(exists=bool, realpath=lambda path: links.get(path, path))
    monkeypatch.setattr(binding, "os", SimpleNamespace(path=paths))
    return health.compare(pairs, seen["gpus"], conf)[0] + binding.Binding(pairs, seen["cpu"], conf, read).problems()


@pytest.mark.parametrize("machine", MACHINES, ids=range(len(MACHINES)))
def test_a_fresh_rendering_passes_and_exchanged_files_fail(machine, tmp_path, monkeypatch):
    facts, tried = facts_of(machine), 0
    for slurm in SETTINGS:
        try:
            out = rendered([facts], {"slurm": slurm})
        except GresgenError:
            continue
        tried += 1
        confined = "interleaved_types" in slurm
        assert problems(facts, out, tmp_path, confined, monkeypatch) == [], slurm
        paths = list(dict.fromkeys(re.findall(r"Files?=(/[^\s,]+)", out["slurm/gres.conf"])))
        if len(paths) > 1 and "AutoDetect=off" in out["slurm/gres.conf"]:
            other = {paths[0]: paths[-1], paths[-1]: paths[0]}
            parts = re.split(r"(/dev/[^\s,]+)", out["slurm/gres.conf"])
            out["slurm/gres.conf"] = "".join(other.get(part, part) for part in parts)
            assert problems(facts, out, tmp_path, confined, monkeypatch), slurm
    assert tried
