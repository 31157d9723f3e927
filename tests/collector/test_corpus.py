"""Real sysfs, procfs and KFD trees through `collect --sysroot`."""

import re
import shutil

import pytest

from gresgen.normalize.fleet import normalize
from tests.collector.trees import change, collect_changed, collect_tree, unpack
from tests.sim import catalog
from tests.support import CORPUS, needs_corpus

pytestmark = needs_corpus
TOPOLOGY = "sys/devices/virtual/kfd/kfd/topology"


def in_order(root):
    return normalize([collect_tree(root)]).nodes["n1"].hardware.gpus


def test_eight_mi210s_in_two_hives(tmp_path):
    unpack("amd/kfd-mi210-xgmi-pcie.tar.gz", tmp_path / TOPOLOGY)
    gpus = in_order(tmp_path)
    assert [gpu.pci[5:7] for gpu in gpus] == ["63", "43", "03", "26", "e3", "c3", "83", "a3"]
    assert [(gpu.minor, gpu.numa_node) for gpu in gpus] == [(128 + rank, rank // 4) for rank in range(8)]
    assert (gpus[0].links, gpus[7].links) == ((-1, 1, 1, 1, 0, 0, 0, 0), (0, 0, 0, 0, 1, 1, 1, -1))


def test_mi300s_in_cpx_mode(tmp_path):
    unpack("amd/kfd-mi300-cpx.tar.gz", tmp_path / TOPOLOGY, strip=2)
    gpus = in_order(tmp_path)
    stated = [(tmp_path / TOPOLOGY / f"nodes/{node}/properties").read_text() for node in range(2, 65)]
    assert [gpu.minor for gpu in gpus] == [int(re.search(r"drm_render_minor (\d+)", text)[1]) for text in stated]
    buses = ["05", "27", "47", "65", "85", "a7", "c7", "e5"]
    assert [(gpu.pci, gpu.partition) for gpu in gpus] == [(f"0000:{buses[n // 8]}:00.0", n % 8) for n in range(63)]


def test_mi300as_that_differ_by_domain(tmp_path):
    _, *nodes = re.split(r"-{9,}\n", (CORPUS / "amd/mi300-4gpu-kfd-properties.txt").read_text())
    change(tmp_path, {f"{TOPOLOGY}/nodes/{number}/properties": text for number, text in enumerate(nodes) if text})
    assert [(gpu.pci, gpu.minor) for gpu in in_order(tmp_path)] == [(f"000{n}:02:00.0", 128 + 8 * n) for n in range(4)]


@pytest.mark.parametrize(
    ("name", "version", "gpus"),
    [
        ("lambda-2xa6000-535-minors-10", "535.113.01", [("2e", 1, "NVIDIA RTX A6000"), ("41", 0, "NVIDIA RTX A6000")]),
        ("uninitialised-gpu-418", "418.152.00", [("01", 0, None)]),
    ],
)
def test_procfs(name, version, gpus, tmp_path):
    shutil.copytree(CORPUS / "proc-nvidia" / name, tmp_path / "proc/driver/nvidia")
    facts = collect_tree(tmp_path)
    assert [(gpu.pci[5:7], gpu.minor, gpu.model) for gpu in facts.gpus] == gpus
    assert [gpu.uuid is None for gpu in facts.gpus] == [model is None for *_, model in gpus]
    assert (facts.driver.version, facts.driver.params["DeviceFileMode"]) == (version, "438")


def test_minors_out_of_pci_order(tmp_path):
    found = (CORPUS / "proc-nvidia/princeton-8xa100-minors-23016745.grep.txt").read_text()
    change(tmp_path, dict(re.findall(r"/(\S+information):(.*)", found)))
    assert [gpu.minor for gpu in in_order(tmp_path)] == [2, 3, 0, 1, 6, 7, 4, 5]


def test_a_real_table_of_mig_capabilities(tmp_path):
    table = {"proc/driver/nvidia-caps/mig-minors": (CORPUS / "proc-nvidia/nvidia-caps/mig-minors").read_text()}
    gpu = collect_changed(catalog.partly_mig(), tmp_path, table).gpus[1]
    assert [device.capability_minors for device in gpu.mig_devices] == [(156, 157), (219, 220), (228, 229)]


def test_power9_with_gpus_as_numa_nodes(tmp_path):
    facts = collect_tree(unpack("hwloc-xml/sysfs/power9-6xv100-gpu-numa.tar.bz2", tmp_path))
    assert [(gpu.local_cpus, gpu.minor) for gpu in facts.gpus] == [("0-15", None)] * 3 + [("88-103", None)] * 3
    assert [node.id for node in facts.cpu.numa_nodes if not node.cpus] == list(range(250, 256))


def test_a_snapshot_of_sysfs_alone(tmp_path):
    (gpu,) = collect_tree(unpack("hwloc-xml/sysfs/ghw-nvidia-accel.tar.gz", tmp_path, strip=0)).gpus
    assert (gpu.pci, gpu.minor, gpu.numa_node, gpu.local_cpus) == ("0000:06:00.0", None, None, "0-7")


def test_arm_cores_of_two_kinds_all_count(tmp_path):
    cpu = collect_tree(unpack("hwloc-xml/sysfs/dgx-spark-gb10.tar.bz2", tmp_path)).cpu
    assert (len(cpu.packages[0].cores), cpu.l3_caches, cpu.efficiency_cpus) == (20, ("0-9", "10-19"), None)
