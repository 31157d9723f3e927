"""The real command and the real pynvml, on simulated NVIDIA machines."""

import json
import shutil

import pytest

from gresgen.facts import codec
from gresgen.facts.schema import GpuFacts, Link
from tests.collector.trees import collect_changed, collect_tree, faults, unavailable
from tests.sim import catalog, tree
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine, link_all
from tests.support import collect, facts_of, gresgen

FIRST, SECOND, THIRD = at(1), at(2), at(3)


def three(state="ok", nvml="ok"):
    gpus = [Gpu(FIRST, 2, 0), Gpu(SECOND, 0, 1, state=state), Gpu(THIRD, 11, 1, compute_mode=3, persistence_mode=0)]
    return Machine("n1", Cpus(cores_per_numa=2), link_all(gpus, 4), nvml=nvml)


def minors(facts):
    return [(gpu.pci, gpu.minor) for gpu in facts.gpus]


def test_a_healthy_machine():
    machine = three()
    machine.params = {"RegistryDwordsPerDevice": '"pci=0000:01:00.0;k=v"'}
    facts = facts_of(machine)
    assert facts.gpus[2] == GpuFacts(
        pci=THIRD,
        vendor="nvidia",
        minor=11,
        nvml_index=2,
        uuid=machine.gpus[2].uuid,
        model="NVIDIA A100-SXM4-40GB",
        memory_mib=40960,
        numa_node=1,
        local_cpus="2-3,6-7",
        links=(Link(FIRST, 4), Link(SECOND, 4)),
        compute_mode="exclusive_process",
        persistence_mode=False,
        mig_mode=False,
    )
    assert facts.driver.version == "550.127.05"
    assert facts.driver.params["RegistryDwordsPerDevice"] == "pci=0000:01:00.0;k=v"


def test_without_nvml_procfs_gives_order_and_minors():
    facts = facts_of(three(nvml="missing"))
    assert minors(facts) == [(FIRST, 2), (SECOND, 0), (THIRD, 11)]
    assert {(gpu.nvml_index, gpu.links, gpu.model) for gpu in facts.gpus} == {(None, None, "NVIDIA A100-SXM4-40GB")}


@pytest.mark.parametrize(
    ("nvml", "cause"), [("hang", "no answer within"), ("crash", "crashed"), ("mismatch", "NVML does not start")]
)
def test_a_broken_nvml_is_a_fault_that_nobody_can_accept(nvml, cause, tmp_path):
    deadline = ["--timeout", 1] if nvml == "hang" else []
    assert cause in collect(three(nvml=nvml), *deadline, "--accept", "-o", tmp_path, status=1).stderr
    assert not (tmp_path / "n1.json").exists()


@pytest.mark.parametrize(("nvml", "kind"), [("hang", "driver-hung"), ("crash", "driver-error")])
def test_only_a_driver_that_gives_no_answer_counts_as_hung(nvml, kind):
    """After a hang, the boot check waits ten minutes before it asks again."""
    printed = collect(three(nvml=nvml), "--timeout", 1 if nvml == "hang" else 60, status=1).stdout
    assert [fault["kind"] for fault in json.loads(printed)["faults"]] == [kind]


@pytest.mark.parametrize("error", [3, 4, 25], ids=["unsupported", "no-permission", "struct-version"])
def test_optional_calls_that_fail_give_absent_values(error, tmp_path):
    keys = ["minor", "uuid", "name", "memory_mib", "compute_mode", "persistence_mode", "mig_mode", "lanes"]
    machine = three()
    gpu = collect_changed(machine, tmp_path, {f"nvml/0/{key}": f"!{error}" for key in keys}).gpus[0]
    assert (gpu.memory_mib, gpu.compute_mode, gpu.persistence_mode, gpu.mig_mode) == (None,) * 4
    assert (gpu.minor, gpu.uuid, gpu.model) == (2, machine.gpus[0].uuid, machine.gpus[0].model)


def test_an_old_library_lacks_calls(tmp_path):
    machine = three()
    machine.gpus[0].links["switch"] = 2
    library = tree.nvml_library_folder("nvmlDeviceGetMigMode", "nvmlDeviceGetNvLinkRemoteDeviceType")
    env = tree.environment(machine, tmp_path) | {"LD_LIBRARY_PATH": str(library)}
    gpu = collect_tree(tree.write_tree(machine, tmp_path), env=env).gpus[0]
    assert (gpu.mig_mode, gpu.links, gpu.switch_lanes) == (None, (Link(SECOND, 4), Link(THIRD, 4)), 2)


@pytest.mark.parametrize("error", ["!15", "!999"])
@pytest.mark.parametrize("call", ["handle", "uuid"])
def test_a_lost_gpu_is_a_fault_and_the_others_are_read(call, error, tmp_path):
    facts = collect_changed(three(), tmp_path, {f"nvml/1/{call}": error}, status=1)
    assert (unavailable(facts), faults(facts)) == ([(SECOND, "lost")], [("gpu-lost", SECOND)])
    assert [(gpu.minor, gpu.nvml_index) for gpu in facts.gpus] == [(2, 0), (11, 2)]


@pytest.mark.parametrize("state", ["vfio", "nouveau", "excluded"])
def test_cards_set_aside_on_purpose_are_no_fault(state):
    facts = facts_of(three(state))
    assert (unavailable(facts), minors(facts)) == ([(SECOND, state)], [(FIRST, 2), (THIRD, 11)])
    assert [gpu.switch_lanes for gpu in facts.gpus] == [0, 0]


def test_an_unbound_card_is_a_fault_until_accepted():
    assert faults(facts_of(three("unbound"), status=1)) == [("gpu-lost", SECOND)]
    assert unavailable(facts_of(three("unbound"), "--accept")) == [(SECOND, "no-driver")]


def test_a_job_that_hides_a_gpu_is_noticed():
    facts = facts_of(three("hidden"), "--accept", status=1)
    assert (unavailable(facts), faults(facts)) == ([(SECOND, "hidden")], [("confined", SECOND)])


@pytest.mark.parametrize(("devices", "fault"), [(3, "gpu-lost"), (2, "confined")])
def test_a_gpu_that_nvml_leaves_out_is_dead_unless_its_device_file_is_withheld(devices, fault, tmp_path):
    machine = three()
    tree.write_tree(machine, tmp_path)
    (tmp_path / "nvml/count").write_text("2")
    (tmp_path / "dev").mkdir()
    for gpu in machine.usable()[:devices]:
        (tmp_path / f"dev/nvidia{gpu.minor}").touch()
    done = gresgen("collect", "--sysroot", tmp_path, "--name=n1", env=tree.environment(machine, tmp_path), status=1)
    assert faults(codec.decode(done.stdout, "")) == [(fault, machine.usable()[2].pci)]


def test_a_container_that_masks_procfs_is_noticed(tmp_path):
    tree.write_tree(three(), tmp_path)
    shutil.rmtree(tmp_path / "proc/driver/nvidia/gpus" / SECOND)
    assert faults(collect_tree(tmp_path, status=1)) == [("confined", SECOND)]


def test_another_machines_nvml_is_not_mixed_into_a_tree(tmp_path):
    other = catalog.four_v100()
    env = tree.environment(other, tree.write_tree(other, tmp_path / "other"))
    facts = collect_tree(tree.write_tree(three(), tmp_path / "ours"), env=env)
    assert minors(facts) == [(FIRST, 2), (SECOND, 0), (THIRD, 11)]


def test_switches_and_a_bmc_are_not_gpus():
    machine = catalog.switched()
    machine.other_devices += [("0000:18:00.1", 0x10DE, 0x040300), (at(1), 0x1002, 0x030000)]
    machine.gpus[1].lanes_down = 3
    facts = facts_of(machine)
    assert [(gpu.links, gpu.switch_lanes) for gpu in facts.gpus] == [((), 18), ((), 15), *[((), 18)] * 6]
    assert facts.unavailable == ()


def test_a_node_without_gpus():
    facts = facts_of(catalog.no_gpus())
    assert (facts.gpus, facts.driver, len(facts.cpu.packages)) == ((), None, 1)


def test_domains_past_ffff_come_last():
    addresses = ["000a:01:00.0", "ffff:01:00.0", "10000:01:00.0"]
    machine = Machine("n1", Cpus(), link_all([Gpu(address, 2 - rank) for rank, address in enumerate(addresses)], 1))
    facts = facts_of(machine)
    assert [(gpu.pci, gpu.nvml_index) for gpu in facts.gpus] == [(pci, rank) for rank, pci in enumerate(addresses)]
    assert [link.peer for link in facts.gpus[0].links] == addresses[1:]


def test_the_same_hardware_gives_the_same_bytes(monkeypatch):
    machine = catalog.partly_mig()
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    first = collect(machine).stdout
    machine.gpus.reverse()
    machine.gpus[1].mig.reverse()
    monkeypatch.setenv("PYTHONHASHSEED", "2")
    assert collect(machine).stdout == first


def test_mig_capabilities_are_looked_up_by_minor(tmp_path):
    machine = catalog.partly_mig()
    whole, middle, last = collect_changed(machine, tmp_path, {"nvml/1/mig1/gpu_instance": None}).gpus
    assert (whole.mig_mode, whole.mig_devices) == (False, ())
    assert [(device.profile, device.uuid) for device in middle.mig_devices] == [
        ("3g.20gb", tree.mig_uuid(machine.gpus[1], 2)),
        ("1g.5gb", tree.mig_uuid(machine.gpus[1], 10)),
    ]
    assert (last.nvml_index, last.minor) == (2, 0)
    assert [device.capability_minors for device in last.mig_devices] == [(12, 13), (21, 22)]


def test_a_mig_device_without_a_profile_in_its_name(tmp_path):
    facts = collect_changed(catalog.partly_mig(), tmp_path, {"nvml/1/mig0/name": "A100-SXM4-40GB"})
    assert facts.gpus[1].mig_devices[0].profile == "3g.20gb"


INSTANCES = {f"proc/driver/nvidia/capabilities/gpu0/mig/gi{instance}/ci0/access": "" for instance in (1, 2)}


def test_a_job_that_hides_mig_devices_is_noticed(tmp_path):
    assert collect_changed(catalog.partly_mig(), tmp_path, INSTANCES).gpus[2].mig_devices[1].profile == "3g.20gb"
    facts = collect_changed(catalog.partly_mig(), tmp_path, INSTANCES | {"nvml/2/mig0/gpu_instance": None}, status=1)
    assert faults(facts) == [("confined", at(0x30))]


def test_without_nvml_a_partitioned_gpu_does_not_pass_for_a_whole_one(tmp_path):
    machine = catalog.partly_mig()
    machine.nvml = "missing"
    gpu = collect_changed(machine, tmp_path, INSTANCES).gpus[2]
    assert gpu.mig_mode
    assert [(d.profile, d.capability_minors) for d in gpu.mig_devices] == [(None, (12, 13)), (None, (21, 22))]
