"""CPUs, malformed trees, and what a node must have."""

import ast
import sys

import pytest

from gresgen import bundle
from tests.collector.trees import change, collect_changed, faults
from tests.sim import catalog, tree
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import REPOSITORY, facts_of, gresgen

CPUS = "sys/devices/system/cpu"


def machine_with(numa=0, **cpus):
    return Machine("n1", Cpus(**{"cores_per_numa": 2, **cpus}), [Gpu(at(1), 0, numa)])


def packages(facts):
    return [(package.id, package.cores) for package in facts.cpu.packages]


def numa_nodes(facts):
    return [(node.id, node.cpus) for node in facts.cpu.numa_nodes]


def test_offline_cpus_and_memory_only_nodes():
    facts = facts_of(machine_with(offline=frozenset({1, 5, 6}), memory_only_nodes=2))
    assert packages(facts) == [(0, ("0,4",)), (1, ("2", "3,7"))]
    assert numa_nodes(facts) == [(0, "0,4"), (1, "2-3,7"), (2, ""), (3, "")]
    assert facts.gpus[0].local_cpus == "0,4"


def test_hybrid_cores():
    assert facts_of(machine_with(sockets=1, efficiency=frozenset({1, 3}))).cpu.efficiency_cpus == "1,3"


def test_numa_node_minus_one_is_unknown():
    (gpu,) = facts_of(machine_with(numa=-1)).gpus
    assert (gpu.numa_node, gpu.local_cpus) == (None, "0-7")


def test_emulated_numa_nodes_that_share_cpus(tmp_path):
    facts = collect_changed(machine_with(), tmp_path, {"sys/devices/system/node/node2/cpulist": "0-1,4-5"})
    assert numa_nodes(facts) == [(0, "0-1,4-5"), (1, "2-3,6-7"), (2, "")]


def test_packages_without_numbers_stay_apart(tmp_path):
    unnumbered = {f"{CPUS}/cpu{cpu}/topology/physical_package_id": "-1" for cpu in range(8)}
    assert packages(collect_changed(machine_with(), tmp_path, unnumbered)) == [(0, ("0,4", "1,5")), (1, ("2,6", "3,7"))]


def test_a_sandbox_without_topology(tmp_path):
    facts = collect_changed(machine_with(), tmp_path, {f"{CPUS}/cpu0/topology/physical_package_id": None})
    assert (facts.cpu, len(facts.gpus)) == (None, 1)


def test_a_container_that_hides_cpus_is_noticed(tmp_path):
    facts = collect_changed(machine_with(), tmp_path, {f"{CPUS}/online": "0-3"}, status=1)
    assert faults(facts) == [("confined", None)]
    assert "hides CPUs 4-7" in facts.faults[0].detail


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        (f"{CPUS}/online", "0-99999999999", "'0-99999999999' is not a CPU list"),
        (f"sys/bus/pci/devices/{at(1)}/numa_node", "left", "'left' is not a number"),
        (f"proc/driver/nvidia/gpus/{at(1)}/information", "Device Minor: ?", "'?' is not a minor"),
        ("sys/devices/virtual/kfd/kfd/topology/nodes/1/properties", "simd_count 4", "has no location_id"),
    ],
)
def test_a_malformed_tree_is_bad_input(path, text, cause, tmp_path):
    change(tree.write_tree(machine_with(), tmp_path), {path: text})
    assert gresgen("collect", "--sysroot", tmp_path, status=2).stderr == f"gresgen: {tmp_path}: /{path}: {cause}\n"


def test_a_folder_that_is_no_tree(tmp_path):
    assert "has neither sys/ nor proc/" in gresgen("collect", "--sysroot", tmp_path, status=2).stderr
    change(tree.write_tree(catalog.no_gpus(), tmp_path), {"sys/bus/pci/devices/notes.txt": ""})
    assert "'notes.txt' is not a PCI address" in gresgen("collect", "--sysroot", tmp_path, status=2).stderr


NODE_CODE = sorted(path for folder in ("common", "node") for path in (REPOSITORY / "gresgen" / folder).rglob("*.py"))


@pytest.mark.parametrize("path", NODE_CODE, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_node_code_needs_only_python_3_6_and_pynvml(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 6))))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    outside = {name.partition(".")[0] for name in modules if not name.startswith(("gresgen.node", "gresgen.common"))}
    assert outside <= {*sys.stdlib_module_names, "pynvml"}


def hidden_uses_of_pynvml(text):
    """The lines that reach pynvml other than as `pynvml.NAME`, which is all that the bundle keeps of it."""
    nodes = list(ast.walk(ast.parse(text)))
    plain = [
        node.value
        for node in nodes
        if isinstance(node, ast.Attribute)
        and not node.attr.startswith("__")
        and ast.get_source_segment(text, node) == f"pynvml.{node.attr}"
    ]
    plain += [name for node in nodes if isinstance(node, ast.Import) for name in node.names if not name.asname]
    naming = (node for node in nodes if any(value == "pynvml" for _, value in ast.iter_fields(node)))
    return [node.lineno for node in naming if node not in plain]


def test_node_code_uses_pynvml_only_as_the_bundle_can_see():
    users = {path: path.read_text() for path in NODE_CODE if "pynvml" in path.read_text()}
    assert users
    assert {path: lines for path, text in users.items() if (lines := hidden_uses_of_pynvml(text))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "from pynvml import nvmlInit",
        "import pynvml as nv",
        "getattr(pynvml, name)",
        "nv = pynvml",
        "pynvml.__dict__[name]",
        "(pynvml\n.nvmlInit)",
        "importlib.import_module('pynvml')",
    ],
)
def test_a_use_of_pynvml_that_the_bundle_would_miss_is_noticed(text):
    assert hidden_uses_of_pynvml(text) == [1]


def test_the_bundle_finds_an_import_however_it_is_written():
    text = (
        "import gresgen.a\n"
        "from gresgen.b import (\n    c,\n    d as e,\n)\n"
        "def f():\n    try:\n        pass\n    except OSError:\n        from gresgen.g import h  # late\n"
        "'from gresgen.i import j'\n"
    )
    found = {name.removeprefix("gresgen.") for name in bundle._imported(text)}
    assert found == {"a", "b", "b.c", "b.d", "g", "g.h"}
