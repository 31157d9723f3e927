"""Captures give the facts that the collector would, and no more than they state."""

import itertools
import re

import pytest
from hypothesis import given, settings, strategies
from msgspec.structs import replace

from gresgen.captures import import_captures
from gresgen.facts import codec
from gresgen.normalize.fleet import normalize
from tests.captures.samples import imported, lstopo_xml, saved, smi_listing, smi_text, smi_xml
from tests.sim import catalog
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.sim.tree import mig_uuid
from tests.support import facts_of, gresgen, rendered

either_smi = pytest.mark.parametrize("smi", [smi_text, smi_xml])


def warnings_of(folder, *texts, accept=False):
    return "\n".join(import_captures("n1", saved(folder, *texts), accept)[1])


def gpu_lines(facts):
    return [line for line in rendered([facts])["slurm/gres.conf"].splitlines() if " Name=gpu" in line]


@pytest.mark.parametrize("machine", [catalog.odd_numa, catalog.lsf_exclusive, catalog.switched])
def test_joined_captures_equal_collected_facts(machine, tmp_path):
    collected = facts_of(machine("n1"))
    for smi, version in [(smi_text, 2), (smi_xml, 3)]:
        facts = imported(tmp_path, smi(machine("n1")), lstopo_xml(machine("n1"), version))
        assert (facts.cpu, facts.driver.version) == (collected.cpu, collected.driver.version)
        assert [replace(gpu, mig_mode=False) for gpu in facts.gpus] == list(collected.gpus)


@settings(max_examples=40)
@given(strategies.integers(0, 10**6), strategies.sampled_from([smi_text, smi_xml]), strategies.integers(1, 3))
def test_random_machines_keep_order_minors_cpus_and_links(tmp_path, seed, smi, version):
    machine = catalog.random_machine(seed)
    facts = imported(tmp_path, lstopo_xml(machine, version), smi(machine))
    gpus = normalize([facts]).nodes["n1"].hardware.gpus
    truth = machine.usable()
    assert [(gpu.pci, gpu.minor, gpu.model) for gpu in gpus] == [(gpu.pci, gpu.minor, gpu.model) for gpu in truth]
    assert [sorted(codec.cpu_set(gpu.cpus)) for gpu in gpus] == [machine.cpus.of_numa(gpu.numa) for gpu in truth]
    rows = [tuple(-1 if gpu is peer else gpu.links.get(peer.pci, 0) for peer in truth) for gpu in truth]
    assert [gpu.links for gpu in gpus] == (rows if version > 1 else [None] * len(truth))
    assert [node.cpus == "" for node in facts.cpu.numa_nodes].count(True) == machine.cpus.memory_only_nodes


def test_the_order_of_files_does_not_matter(tmp_path):
    machine = catalog.partly_mig()
    texts = [smi_text(machine), smi_xml(machine), lstopo_xml(machine, cuda_order=[0, 1, 2]), smi_listing(machine)]
    assert len({codec.encode(imported(tmp_path, *order)) for order in itertools.permutations(texts)}) == 1


@either_smi
def test_no_topology_means_no_cores_or_links(smi, tmp_path):
    lines = gpu_lines(imported(tmp_path, smi(catalog.reversed_minors())))
    assert [re.search(r"File=(\S+)", line)[1] for line in lines] == [f"/dev/nvidia{minor}" for minor in (3, 2, 1, 0)]
    assert not re.search("Cores=|Links=", "".join(lines))


def test_no_minors_means_stable_paths(tmp_path):
    lines = gpu_lines(imported(tmp_path, lstopo_xml(catalog.four_v100())))
    assert [re.search(r"File=(\S+) Cores=(\S+)", line).groups() for line in lines] == [
        (f"/dev/gresgen/gpu{index}", "0-19" if index < 2 else "20-39") for index in range(4)
    ]


def test_cudas_default_order_reaches_the_model(tmp_path):
    machine, order = catalog.torque_eight(), [2, 3, 0, 1, 4, 5, 6, 7]
    facts = imported(tmp_path, smi_xml(machine), lstopo_xml(machine, version=1, cuda_order=order))
    gpus = normalize([facts]).nodes["n1"].hardware.gpus
    assert [(gpu.ordinal, gpu.nvml_index, gpu.cuda_index, gpu.socket) for gpu in gpus] == [
        (rank, rank, order[rank], rank // 4) for rank in range(8)
    ]


def test_nvidia_smis_memory_and_spelling_win(tmp_path):
    machine = catalog.four_v100()
    topology = lstopo_xml(machine, cuda_order=range(4)).replace("Tesla V100", "NVIDIA Tesla V100")
    assert imported(tmp_path, topology).gpus[0].memory_mib == 16384 - 500
    gpu = imported(tmp_path, topology, smi_text(machine)).gpus[0]
    assert (gpu.memory_mib, gpu.model) == (16384, "Tesla V100-SXM2-16GB")


@either_smi
@pytest.mark.parametrize("nothing", ["N/A", "[N/A]", "Unknown Error", "Insufficient Permissions", "Not Supported"])
def test_a_value_that_the_driver_lacks_is_unknown(smi, nothing, tmp_path):
    machine = Machine("n1", Cpus(), [Gpu(at(1), 77)])
    gpu = imported(tmp_path, re.sub(r"\b77\b|40960 MiB|Default|Enabled", nothing, smi(machine))).gpus[0]
    assert (gpu.minor, gpu.memory_mib, gpu.compute_mode, gpu.persistence_mode) == (None,) * 4
    assert gpu.uuid == machine.gpus[0].uuid


@either_smi
def test_mig_profiles_come_only_from_the_listing(smi, tmp_path):
    machine = catalog.partly_mig()
    assert "add the output of nvidia-smi -L" in warnings_of(tmp_path, smi(machine))
    devices = imported(tmp_path, smi(machine)).gpus[1].mig_devices
    assert [(d.gpu_instance, d.profile, d.memory_mib) for d in devices] == [
        (2, None, 14592),
        (9, None, 4864),
        (10, None, 4864),
    ]
    facts = imported(tmp_path, smi(machine), smi_listing(machine))
    assert [device.uuid for device in facts.gpus[2].mig_devices] == [mig_uuid(machine.gpus[2], gi) for gi in (1, 2)]
    assert "gpu:nvidia_a100_3g.20gb:3,gpu:nvidia_a100_1g.5gb:2" in rendered([facts])["slurm/nodes.conf"]


@pytest.mark.parametrize(
    ("device_id", "hwloc", "rate", "lanes"),
    [
        (0x15F9, "2.5.0", 20000, 4),
        (0x1DB1, "2.5.0", 25000, 4),
        (0x2330, "2.10.0", 25000, 4),
        (0x20B0, "2.9.0", 50000, None),
        (0x2901, "2.12.0", 50000, None),
        (0x2330, "2.12.0", 26562, None),
    ],
)
def test_bandwidth_becomes_lanes_only_where_the_rate_is_certain(device_id, hwloc, rate, lanes, tmp_path):
    text = lstopo_xml(catalog.odd_numa(), hwloc=hwloc, device_id=device_id, rate=rate)
    links = imported(tmp_path, text).gpus[0].links
    assert (links and links[0].lanes) == lanes
    assert ("links are unknown" in warnings_of(tmp_path, text)) == (lanes is None)


def test_amd_cards_have_render_minors_and_partitions(tmp_path):
    machine = Machine("n1", Cpus(), [Gpu(at(1), 8, state="vfio"), Gpu(at(2), 0, state="vfio")])
    text = lstopo_xml(machine).replace("0302 [10de", "0380 [1002")
    named = '<object type="OSDev" name="rsmi0"><info name="GPUModel" value="MI300X"/></object>'
    second = '<object type="OSDev" name="rsmi1"><info name="AMDUUID" value="abc"/></object>'
    text = text.replace('<object type="OSDev" name="renderD128">', f'{named}{second}<object name="renderD128">')
    assert [(gpu.pci, gpu.partition, gpu.minor, gpu.model, gpu.uuid) for gpu in imported(tmp_path, text).gpus] == [
        (at(1), None, 136, None, None),
        (at(2), 0, None, "MI300X", None),
        (at(2), 1, None, "MI300X", "GPU-0000000000000abc"),
    ]
    assert "does not tell ROCm's order" in warnings_of(tmp_path, text)


def test_efficiency_cores_are_intels_only(tmp_path):
    kind = '<cpukind cpuset="0x000000f0"><info name="CoreType" value="{}"/></cpukind></topology>'
    text = lstopo_xml(Machine("n1", Cpus(threads=1), []))
    assert imported(tmp_path, text.replace("</topology>", kind.format("IntelAtom"))).cpu.efficiency_cpus == "4-7"
    assert imported(tmp_path, text.replace("</topology>", kind.format("IntelCore"))).cpu.efficiency_cpus is None


def test_what_a_job_may_have_hidden_from_lstopo_is_named(tmp_path):
    machine = Machine("n1", Cpus(offline=frozenset({1, 9})), [Gpu(at(1), 0, state="hidden"), Gpu(at(2), 1)])
    text = lstopo_xml(machine).replace('type="Machine"', 'type="Machine" complete_cpuset="0x0000ffff"')
    said = warnings_of(tmp_path, text)
    assert "CPUs 1,9 are not in the capture" in said
    assert f"saw other GPUs and not {at(1)}" in said


def test_lstopo_without_devices_gives_only_the_cpus(tmp_path):
    machine = catalog.four_v100()
    bare = lstopo_xml(Machine("n1", machine.cpus, []))
    assert "lists no PCI devices" in warnings_of(tmp_path, bare)
    facts = imported(tmp_path, bare, smi_xml(machine))
    assert (len(facts.cpu.packages), [gpu.local_cpus for gpu in facts.gpus]) == (2, [None] * 4)


@either_smi
def test_captures_of_single_gpus_complete_one_another(smi, tmp_path):
    machine = catalog.reversed_minors()
    facts = imported(tmp_path, *(smi(machine, slice(index, index + 1)) for index in range(4)))
    assert [(gpu.minor, gpu.nvml_index) for gpu in facts.gpus] == [(3, None), (2, None), (1, None), (0, None)]


RESAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace("    ", "\t"),
    "empty-lines": lambda text: "\n\n" + text.replace("\n", "\n\n"),
    "indented": lambda text: "  " + text.replace("\n", "  \n  "),
    "colours": lambda text: text.replace("NVIDIA", "\x1b[01;31m\x1b[KNVIDIA\x1b[m").replace("Minor", "\x1b[1mMinor"),
    "prompt": lambda text: "admin@n1:~$ capture\n" + text,
}


@pytest.mark.parametrize("capture", [smi_text, smi_xml, lstopo_xml])
@pytest.mark.parametrize("form", RESAVED)
def test_resaved_files_give_the_same_facts(capture, form, tmp_path):
    text = capture(catalog.partly_mig())
    assert imported(tmp_path, RESAVED[form](text)) == imported(tmp_path, text)


def test_text_is_read_in_any_case_and_with_repeated_runs(tmp_path):
    text = smi_text(catalog.lsf_exclusive())
    gpu = imported(tmp_path, text.lower()).gpus[3]
    assert (gpu.pci, gpu.minor, gpu.compute_mode) == (at(0x84), 3, "exclusive_process")
    assert imported(tmp_path, f"{text}\n$ uptime\n 10:00 up\n{text}") == imported(tmp_path, text)


def test_the_command_stores_facts_and_keeps_them_from_a_lost_gpu(tmp_path):
    machine, folder = catalog.four_v100(), tmp_path / "facts"
    files = saved(tmp_path, smi_text(machine), lstopo_xml(machine))
    printed = gresgen("import", "--name", "n1", *files).stdout
    assert gresgen("import", "--name", "n1", *files, "-o", folder).stderr == "n1: 4 GPUs, stored\n"
    machine.gpus.pop()
    fewer = saved(tmp_path, smi_text(machine))
    assert "0000:89:00.0 is gone" in gresgen("import", "--name", "n1", *fewer, "-o", folder, status=1).stderr
    assert (folder / "n1.json").read_text() == printed


@pytest.mark.parametrize("smi", [smi_text, smi_xml])
def test_a_whole_terminal_session_is_read(smi, tmp_path):
    machine = catalog.partly_mig()
    units = "==============NVSMI LOG==============\n\nDriver Version : 550.127.05\nAttached Units : 0"
    session = "\n$ nvidia-smi\n".join(["", smi(machine), smi_listing(machine), units, ""])
    assert imported(tmp_path, session) == imported(tmp_path, smi(machine), smi_listing(machine))


def test_a_gap_in_the_minors_gets_a_warning_unless_lstopo_shows_the_bus(tmp_path):
    machine = catalog.four_v100()
    assert not warnings_of(tmp_path, smi_text(machine))
    del machine.gpus[:2]
    assert "hidden by a job" in warnings_of(tmp_path, smi_text(machine))
    machine.gpus[0].links = machine.gpus[1].links = {}
    assert not warnings_of(tmp_path, smi_text(machine), lstopo_xml(machine))
