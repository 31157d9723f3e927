"""Fresh roots boot with the tree and Slurm's files, and with nothing else of gresgen's."""

import json

import pytest

from gresgen.common import boot_conf, gpu_map
from gresgen.targets.image import TREE
from gresgen.targets.slurm.task_prolog import PROLOG
from tests.support import facts_of, rendered
from tests.vm.machine import USER, VirtualMachine, small_machine
from tests.vm.slurm import ENABLED, registered_state, slurm_files

SETTINGS = {"image": True, "slurm": {"device_paths": "stable", "version": "24.11"}}
# Slurm must find an address for the node that does not run.
SETTINGS["slurm"]["node_parameters"] = {"NodeAddr": "127.0.0.1,127.0.0.1", "RealMemory": 500}


def machine_of(name, minors):
    """gpu01 has four A100s, and gpu02 has an A100 and an H100."""
    machine = small_machine(name)
    if name == "gpu02":
        machine.gpus = machine.gpus[1:3]
        machine.gpus[1].model = "NVIDIA H100 PCIe"
    for gpu, minor in zip(machine.gpus, minors, strict=True):
        gpu.minor = minor
    return machine


@pytest.mark.parametrize(("name", "minors"), [("gpu01", (1, 3, 0, 2)), ("gpu02", (1, 0))])
def test_each_kind_of_node_binds_jobs_rightly_on_minors_that_its_facts_never_had(name, minors):
    out = rendered([facts_of(machine_of("gpu01", (3, 2, 1, 0))), facts_of(machine_of("gpu02", (0, 1)))], SETTINGS)
    tree = {path.removeprefix(TREE): text for path, text in out.items() if path.startswith(TREE)}
    files = {file: out[f"slurm/{file}"] for file in ("gres.conf", "nodes.conf")}
    files = slurm_files(files, name, f"TaskProlog={PROLOG}", confine=False)
    with VirtualMachine(machine_of(name, minors), tree | files | ENABLED, make_devices=False) as vm:
        assert registered_state(vm) == ("idle", "none")
        done = vm.run("gresgen", "verify", "--format=json", f"--nodes={name}", user=USER, timeout=900)
        (node,) = json.loads(done.stdout)["nodes"]
        assert (node["verdict"], len(node["gpus"])) == ("right", len(minors))
        assert vm.sh(f"cat {gpu_map.PATH} {boot_conf.PATH}") == "".join(
            out[f"nodes/{name}{path}"] for path in (gpu_map.PATH, boot_conf.PATH)
        )
        assert vm.sh("readlink -f /dev/gresgen/gpu0") == f"/dev/nvidia{minors[0]}\n"
