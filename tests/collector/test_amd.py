"""AMD GPUs from a simulated KFD topology."""

import shutil

from gresgen.normalize.fleet import normalize
from tests.collector.trees import collect_changed, collect_tree, faults, unavailable
from tests.sim import catalog, tree
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import facts_of

NODES = "sys/devices/virtual/kfd/kfd/topology/nodes"


def in_order(facts):
    return normalize([facts]).nodes[facts.node].hardware.gpus


def test_rocms_order_render_nodes_links_and_locality():
    gpus = in_order(facts_of(catalog.amd_four()))
    assert [(gpu.pci, gpu.kernel_path, gpu.socket) for gpu in gpus] == [
        (at(0x63), "/dev/dri/renderD136", 1),
        (at(0x43), "/dev/dri/renderD128", 1),
        (at(0x03), "/dev/dri/renderD152", 0),
        (at(0x26), "/dev/dri/renderD144", 0),
    ]
    assert (gpus[1].links, gpus[1].type, gpus[1].memory_mib) == ((1, -1, 1, 1), "mi210", 65520)


def test_partitions_share_their_cards_address_beside_an_audio_function():
    machine = catalog.amd_four(partitions=8)
    machine.other_devices = [("0000:63:00.1", 0x1002, 0x040300)]
    gpus = in_order(facts_of(machine))
    assert len(gpus) == 32
    assert [(gpu.pci, gpu.partition, gpu.minor, gpu.memory_mib) for gpu in gpus[:8]] == [
        (at(0x63), part, 136 + part, 8190) for part in range(8)
    ]


def test_functions_that_are_gpus_are_not_partitions(tmp_path):
    machine = Machine("n1", Cpus(), [Gpu(at(5), 128, vendor="amd", partitions=2)])
    second = {"sys/bus/pci/devices/0000:05:00.1/vendor": "0x1002", "sys/bus/pci/devices/0000:05:00.1/class": "0x038000"}
    facts = collect_changed(machine, tmp_path, second)
    assert [(gpu.pci, gpu.partition) for gpu in facts.gpus] == [(at(5), None), ("0000:05:00.1", None)]


def test_a_vm_without_numa_data_is_not_put_on_node_0():
    (gpu,) = facts_of(Machine("n1", Cpus(), [Gpu(at(5), 128, -1, vendor="amd")])).gpus
    assert (gpu.numa_node, gpu.local_cpus) == (None, "0-15")


def test_a_denied_gpu_is_hidden_and_not_lost(tmp_path):
    facts = collect_changed(catalog.amd_four(), tmp_path, {f"{NODES}/2/properties": None}, status=1)
    assert unavailable(facts) == [(at(0x63), "hidden")]
    assert {kind for kind, _ in faults(facts)} == {"confined"}


def test_a_card_that_kfd_lacks_is_lost(tmp_path):
    shutil.rmtree(tree.write_tree(catalog.amd_four(), tmp_path) / NODES / "5")
    assert faults(collect_tree(tmp_path, status=1)) == [("gpu-lost", at(0x26))]


def test_nvidias_gpus_come_before_amds():
    machine = Machine("n1", Cpus(), [Gpu(at(1), 128, vendor="amd"), Gpu(at(2), 0)])
    assert [(gpu.vendor, gpu.ordinal) for gpu in in_order(facts_of(machine))] == [("nvidia", 0), ("amd", 0)]
