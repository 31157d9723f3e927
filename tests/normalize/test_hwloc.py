"""Real hwloc, which slurmd counts cores with, judges our core numbers."""

import os
import re
import subprocess

import pytest
from hypothesis import given, settings, strategies

from gresgen.captures import import_captures
from gresgen.facts import codec
from gresgen.node.probe.main import probe
from gresgen.normalize.cores import local_cores, slurm_cores, topology_of
from tests.collector.trees import unpack
from tests.sim import tree
from tests.sim.machine import Cpus, Machine
from tests.support import CORPUS, needs_corpus, require_program

WITH_CORES = sorted(path for path in CORPUS.glob("hwloc-xml/*.xml") if 'type="Core"' in path.read_text())


def hwloc(program, source, *arguments):
    # Without this, hwloc adds what the CPU under the test says of itself.
    env = {**os.environ, "HWLOC_COMPONENTS": "-x86"}
    command = [require_program(program), "--input", source, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=env).stdout


def hwlocs_cores(source, *arguments):
    listing = hwloc("lstopo-no-graphics", source, "--of", "console", "--no-io", *arguments)
    cores = re.split(r"Core L#\d+", listing)[1:]
    return [tuple(int(cpu) for cpu in re.findall(r"PU L#\d+ \(P#(\d+)", core)) for core in cores]


def our_cores(facts):
    return [core.cpus for core in topology_of(facts.cpu).cores]


def as_format_2(path, folder):
    """hwloc 2 cannot read format 3, whose CPU and PCI objects are the same."""
    text = path.read_text()
    if '<topology version="3.0">' not in text:
        return path
    text = text[: text.rindex("</object>")].replace('version="3.0"', 'version="2.0"') + "</object></topology>"
    (folder / path.name).write_text(re.sub(r' id="obj\d+"| osdev_type="\d+"', "", text))
    return folder / path.name


def facts_in_tree(root):
    return codec.from_observation("n1", probe(str(root)), "tree")


@needs_corpus
@pytest.mark.parametrize("path", WITH_CORES, ids=lambda path: path.name)
def test_captured_topologies(path, tmp_path):
    facts, _ = import_captures("n1", [path])
    readable = as_format_2(path, tmp_path)
    assert our_cores(facts) == hwlocs_cores(readable)
    counted = slurm_cores(topology_of(facts.cpu))
    for gpu in {gpu.pci: gpu for gpu in facts.gpus}.values():
        near = hwloc("hwloc-calc", readable, f"pci={gpu.pci}", "--intersect", "core")
        assert ",".join(map(str, local_cores(counted, gpu.local_cpus))) == near.strip()


@needs_corpus
@pytest.mark.parametrize(
    ("archive", "strip"),
    [("power9-6xv100-gpu-numa.tar.bz2", 1), ("dgx-spark-gb10.tar.bz2", 1), ("ghw-nvidia-accel.tar.gz", 0)],
)
def test_captured_trees(archive, strip, tmp_path):
    root = unpack(f"hwloc-xml/sysfs/{archive}", tmp_path, strip)
    assert our_cores(facts_in_tree(root)) == hwlocs_cores(root, "--disallowed")


@settings(max_examples=30)
@given(
    strategies.builds(
        Cpus,
        sockets=strategies.integers(1, 3),
        numa_per_socket=strategies.integers(1, 2),
        cores_per_numa=strategies.sampled_from([2, 4]),
        threads=strategies.integers(1, 2),
        numbering=strategies.sampled_from(["blocks", "round_robin", "adjacent"]),
        l3_per_numa=strategies.integers(1, 2),
        core_id_step=strategies.sampled_from([1, 4]),
        memory_only_nodes=strategies.integers(0, 2),
    ),
    strategies.sets(strategies.integers(1, 47), max_size=6),
)
def test_any_linux_numbering(tmp_path, cpus, offline):
    cpus.offline = frozenset(offline.intersection(cpus.of_numa(-1)))
    root = tree.write_tree(Machine("n1", cpus, []), tmp_path / "root")
    collected = facts_in_tree(root)
    assert our_cores(collected) == hwlocs_cores(root)
    for options in ([], ["--export-xml-flags", "1"]):
        (tmp_path / "lstopo.xml").write_text(hwloc("lstopo-no-graphics", root, "--of", "xml", *options))
        assert our_cores(import_captures("n1", [tmp_path / "lstopo.xml"])[0]) == our_cores(collected)
