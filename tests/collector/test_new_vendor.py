"""A vendor is one row in the table and one probe module. This adds one to a copy of the package."""

import os
import re
import shutil
import subprocess

import pytest

from tests.collector.trees import change
from tests.sim import tree
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import GRESGEN, REPOSITORY, gresgen

RENDER = "/dev/dri/renderD"
ROW = """\
INTEL = Vendor(
    name="intel",
    pci_vendor_id=0x8086,
    gpu_classes=(0x0380,),
    kernel_driver="xe",
    device_prefix="/dev/dri/renderD",
    minors_count_from_zero=False,
    runtime="Level Zero",
    visible_devices_variable="ZE_AFFINITY_MASK",
    slurm_detector="oneapi",
    slurm_env_flag="intel_gpu_env",
)
"""
PROBE = """\
from gresgen.common.vendors import INTEL
from gresgen.node.probe.pci import DEVICES


def probe(sysroot, cards, timeout, found):
    for address, card in cards.items():
        minors = sysroot.numbered(f"{DEVICES}/{address}/drm", "renderD")
        if card.vendor is INTEL and minors:
            found.gpus.append({"vendor": INTEL.name, "pci": address, "minor": minors[0], "model": "Max 1100"})


def explain_unlisted(sysroot, address, found):
    found.mark_lost(address, INTEL.name, "lost", "it has no render node")
"""
LISTER = """

def _list_intel(sysroot):
    minors = {pci: sysroot.numbered(f"{PCI_DEVICES}/{pci}/drm", "renderD") for pci in sysroot.addresses(PCI_DEVICES)}
    return [(pci, str(found[0]), "", "") for pci, found in minors.items() if found]


_LISTERS += (("intel", _list_intel),)
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    shutil.copytree(REPOSITORY / "gresgen", folder / "gresgen")
    table = (folder / "gresgen/common/vendors.py").read_text()
    table = table.replace("\nVENDORS = ", f"\n{ROW}VENDORS = ").replace("(NVIDIA, AMD)", "(NVIDIA, AMD, INTEL)")
    cards = (folder / "gresgen/node/bind/cards.py").read_text() + LISTER
    change(folder / "gresgen", {"common/vendors.py": table, "node/probe/intel.py": PROBE, "node/bind/cards.py": cards})
    return {"PYTHONPATH": str(folder)}


def collect_with_intel(package, folder, other_gpus, minors, status=0):
    """Collect into folder/facts. `minors` has each Intel card's render node, by bus."""
    machine = Machine("n1", Cpus(), other_gpus)
    machine.other_devices = [(at(bus), 0x8086, 0x038000) for bus in minors]
    root = tree.write_tree(machine, folder / "root")
    for bus, minor in minors.items():
        device = root / "sys/bus/pci/devices" / at(bus)
        change(device, {"numa_node": "0", "local_cpulist": ",".join(map(str, machine.cpus.of_numa(0)))})
        (device / "driver").symlink_to("../../drivers/xe")
        if minor:
            (device / f"drm/renderD{minor}").mkdir(parents=True)
    env = package | tree.environment(machine, root)
    done = gresgen("collect", "--name", "n1", "--sysroot", root, env=env, status=status)
    change(folder, {"facts/n1.json": done.stdout})
    return done


def test_its_gpus_are_collected_rendered_and_shown(package, tmp_path):
    collect_with_intel(package, tmp_path, [], {1: 129, 2: 128})
    said = gresgen("render", tmp_path / "facts", "-o", tmp_path / "out", env=package).stderr
    gres_conf = re.sub("#.*", "", (tmp_path / "out/slurm/gres.conf").read_text())
    assert re.findall(r"File=(\S+) Cores=0-3 Flags=intel_gpu_env", gres_conf) == [f"{RENDER}129", f"{RENDER}128"]
    shown = gresgen("show", tmp_path / "facts", "n1", env=package).stdout
    assert "ZE_AFFINITY_MASK" in shown
    assert [word for word in ("AMD", "amd_", "rsmi", "ROC") if word in said + gres_conf + shown] == []


def test_each_vendors_gpus_stand_together_in_the_tables_order(package, tmp_path):
    others = [Gpu(at(5), 0), Gpu(at(2), 130, vendor="amd"), Gpu(at(4), 131, vendor="amd")]
    collect_with_intel(package, tmp_path, others, {1: 128, 3: 129})
    shown = gresgen("show", tmp_path / "facts", "n1", env=package).stdout
    assert sorted(range(1, 6), key=lambda bus: shown.index(at(bus))) == [5, 2, 4, 1, 3]


def test_its_module_explains_a_card_that_its_driver_does_not_list(package, tmp_path):
    assert "it has no render node" in collect_with_intel(package, tmp_path, [], {1: None}, status=1).stderr


@pytest.mark.parametrize(
    ("others", "minors", "is_reported"),
    [
        ([Gpu(at(2), 128, vendor="amd")], {}, True),
        ([], {1: 128}, True),
        ([Gpu(at(2), 128, vendor="amd")], {1: 129}, True),
        # Its NVIDIA cards have render nodes too, which the facts do not list.
        ([Gpu(at(2), 0)], {1: 128}, False),
    ],
    ids=["amd", "intel", "amd and intel", "nvidia and intel"],
)
def test_a_missing_render_node_is_found_for_each_vendor_that_has_them(package, tmp_path, others, minors, is_reported):
    collect_with_intel(package, tmp_path, others, minors)
    change(tmp_path, {"gres.conf": f"NodeName=n1 Name=gpu File={RENDER}140\n"})
    lint = [GRESGEN, "lint", tmp_path / "gres.conf", "--facts", tmp_path / "facts"]
    done = subprocess.run(lint, env=os.environ | package, capture_output=True, text=True)
    assert done.returncode in (0, 1) and ("file-missing" in done.stdout) == is_reported, done.stdout + done.stderr


@pytest.mark.parametrize("foreign", ["HIP_VISIBLE_DEVICES=1", "CUDA_VISIBLE_DEVICES=0,1", "GPU_DEVICE_ORDINAL=7"])
def test_bind_neither_reads_nor_sets_hips_variables_for_its_gpus(package, tmp_path, foreign):
    collect_with_intel(package, tmp_path, [], {1: 129, 2: 128})
    gresgen("render", tmp_path / "facts", "-o", tmp_path / "out", env=package)
    root = shutil.copytree(tmp_path / "out/nodes/n1", tmp_path / "root", dirs_exist_ok=True)
    variables = ["ZE_AFFINITY_MASK=0,1", "LOCAL_RANK=0", "LOCAL_WORLD_SIZE=2", foreign]
    bind = ["env", *variables, root / "usr/local/bin/gresgen-bind", f"--sysroot={root}", "--print", "--keep-cpus"]
    said = subprocess.run(bind, capture_output=True, text=True, check=True).stdout
    assert said.split()[2:] == [f"gpu={at(1)}", "cpus=kept", "numa=kept", "ZE_AFFINITY_MASK=0"]
