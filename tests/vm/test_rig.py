"""The virtual machine confines and pins jobs, and its stand-in CUDA counts as the real one is documented to."""

from tests.sim.catalog import at
from tests.vm.machine import USER, small_machine
from tests.vm.slurm import cuda_devices, rendered_in, srun, start_slurm, what_tasks_get

CARDS = [at(0x10), at(0x20), at(0x30), at(0x40)]


def test_each_task_is_confined_to_the_card_beside_its_core(vm):
    out = rendered_in(vm)
    assert start_slurm(vm, {name: out[f"slurm/{name}"] for name in ("gres.conf", "nodes.conf")}) == ("idle", "none")
    assert what_tasks_get(vm, "--ntasks=4", "--gpus-per-task=1") == [[[card], [n]] for n, card in enumerate(CARDS)]
    # The cgroup hides the others, also from a job that drops Slurm's variable, and from NVML.
    assert '"reason": "hidden"' in srun(vm, "--gres=gpu:1", "gresgen", "collect", check=False).stdout
    assert what_tasks_get(vm, "--gres=gpu:1", "env", "-u", "CUDA_VISIBLE_DEVICES") == [[CARDS[:1], [0]]]


def test_cuda_counts_the_fastest_first_unless_told_otherwise(vm):
    machine = small_machine()
    machine.gpus[2].model = "NVIDIA H100 PCIe"
    vm.change_hardware(machine)
    assert cuda_devices(vm, USER) == [CARDS[2], CARDS[0], CARDS[1], CARDS[3]]
    assert cuda_devices(vm, USER, CUDA_DEVICE_ORDER="PCI_BUS_ID") == CARDS
    assert cuda_devices(vm, USER, CUDA_VISIBLE_DEVICES=f"0,{machine.gpus[3].uuid},7,1") == [CARDS[2], CARDS[3]]
    assert cuda_devices(vm, USER, CUDA_VISIBLE_DEVICES="") == []
