"""What the Slurm target decides. tests/real_slurm shows that Slurm agrees."""

import functools
import random
import re

import pytest
from msgspec.structs import replace

from gresgen.errors import GresgenError
from gresgen.render import render
from gresgen.settings.site import Site
from gresgen.util import hostlist
from tests.sim import catalog
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import facts_of, rendered


@functools.cache
def facts(machine):
    return facts_of(machine())


def values(key, fleet, **slurm):
    text = rendered(fleet, {"slurm": slurm}, "slurm")["slurm/gres.conf"]
    return re.findall(rf"^NodeName.* {key}=(\S+)", text, re.MULTILINE)


def two_vendors():
    return Machine("n1", Cpus(), [Gpu(at(1), 128, model="AMD Instinct MI210", vendor="amd"), Gpu(at(2), 0)])


def alternating():
    return Machine("n1", Cpus(), [Gpu(at(n + 1), n, model=["NVIDIA A10", "NVIDIA A40"][n % 2]) for n in range(3)])


def one_thread_offline():
    return Machine("n1", Cpus(offline=frozenset([9])), [Gpu(at(1), 0)])


def short_first_socket():
    return Machine("n1", Cpus(offline=frozenset([2, 3, 10, 11])), [Gpu(at(1), 0, numa=1)])


EXACT, WHOLE = ["18-23", "6-11", "42-47", "30-35"], ["0-23", "0-23", "24-47", "24-47"]


@pytest.mark.parametrize(
    ("slurm", "expected"),
    [
        ({"version": "24.05"}, EXACT),
        ({"version": "24.11"}, WHOLE),
        ({}, WHOLE),
        ({"sockets": "numa"}, EXACT),
        ({"sockets": "l3", "version": "25.05"}, EXACT),
        ({"sockets": "l3", "version": "25.11"}, ["18-20", "6-8", "42-44", "30-32"]),
        ({"cores": False}, []),
    ],
)
def test_cores_follow_the_release_and_the_sockets(slurm, expected):
    assert values("Cores", [facts(catalog.odd_numa)], **slurm) == expected


def test_a_newer_controller_decides_the_cores_of_older_nodes():
    node = replace(facts(catalog.odd_numa), slurm_version="23.11.4")
    assert values("Cores", [node]) == EXACT
    assert values("Cores", [node, replace(facts(catalog.no_gpus), slurm_version="24.11.5")]) == WHOLE


@pytest.mark.parametrize(
    ("machine", "slurm", "first"),
    [
        (catalog.reversed_minors, {}, "/dev/nvidia3"),
        (catalog.reversed_minors, {"version": "20.11"}, "/dev/gresgen/gpu0"),
        (catalog.lsf_exclusive, {"version": "20.11"}, "/dev/nvidia0"),
        (catalog.amd_four, {"version": "20.11"}, "/dev/gresgen/gpu0"),
    ],
)
def test_auto_takes_stable_paths_only_where_kernel_paths_cannot_be_right(machine, slurm, first):
    assert values("File", [facts(machine)], **slurm)[0] == first


@pytest.mark.parametrize(
    ("machine", "settings", "message"),
    [
        (catalog.reversed_minors, {"slurm": {"version": "20.11", "device_paths": "kernel"}}, "cannot be right"),
        (catalog.reversed_minors, {"slurm": {"version": "21.08", "sockets": "numa"}}, "needs Slurm 22.05"),
        (catalog.reversed_minors, {"slurm": {"cross_check": True}}, "would drain the node"),
        (catalog.reversed_minors, {"slurm": {"device_paths": "stable"}, "boot_unit": False}, "made by the boot unit"),
        (catalog.four_v100, {"slurm": {"cross_check": True}, "types": {"*": "big"}}, "part of the detected name"),
        (catalog.partly_mig, {"slurm": {"mig": "static"}}, "ConstrainDevices=yes"),
        (catalog.four_v100, {"slurm": {"shards": {"per_gpu": 2}, "mps": {"per_gpu": 2}}}, "only one of"),
        (catalog.four_v100, {"mps_daemon": True, "targets": ["lsf"]}, "would compete.*Set mps_daemon: false"),
        (catalog.four_v100, {"mps_daemon": True, "withhold": [catalog.four_v100().gpus[0].pci]}, "counts only its own"),
        (short_first_socket, {"slurm": {"cross_check": True, "version": "22.05"}}, "would drain the node or bind"),
        (catalog.torque_eight, {"nvlink_bandwidth": "half"}, "needs driver 535"),
        (catalog.four_v100, {"nvlink": "enabled", "driver_options": {"NVreg_NvLinkDisable": 1}}, "another setting"),
    ],
)
def test_what_cannot_be_right_is_refused(machine, settings, message):
    with pytest.raises(GresgenError, match=message):
        rendered([facts(machine)], settings)


@pytest.mark.parametrize(
    ("machine", "settings", "message"),
    [
        (catalog.odd_numa, {}, "numa_node_as_socket"),
        (alternating, {}, "set slurm.interleaved_types to autodetect, or to constrained if jobs are confined"),
        (two_vendors, {}, "only NVIDIA's are listed"),
        (catalog.switched, {"nvlink": "disabled"}, "it has NVSwitches"),
        (catalog.four_v100, {"driver_options": {"NVreg_Nope": 1}}, "does not list NVreg_Nope"),
        (catalog.four_v100, {"overrides": [{"nodes": "volta1"}]}, "names no node that has facts"),
        (catalog.amd_four, {"withhold": ["0000:63:00.0"]}, "can still use the withheld one"),
        (one_thread_offline, {}, "Slurm counts 8 of its 15 CPUs"),
        (catalog.four_v100, {"withhold": ["0000:99:00.0"]}, "matches no GPU"),
        (catalog.four_v100, {"compute_mode": "prohibited", "boot_unit": False}, "compute_mode has no effect"),
    ],
)
def test_warnings_name_the_choices(machine, settings, message):
    assert sum(message in warning for warning in render([facts(machine)], Site(settings)).warnings()) == 1


def test_a_node_that_has_no_slurm_yet_gets_the_fleets():
    head = replace(facts(catalog.no_gpus), slurm_version="20.11.4")
    assert values("File", [facts(catalog.reversed_minors), head])[0] == "/dev/gresgen/gpu0"


@pytest.mark.parametrize(("version", "profile"), [("22.05.8", "7g.79gb"), ("24.11.5", "7g.80gb")])
def test_lint_too_gives_a_node_that_has_no_slurm_yet_the_fleets(version, profile):
    head = replace(facts(catalog.no_gpus), slurm_version=version)
    node = facts_of(Machine("n1", Cpus(), [Gpu(at(1), 0, 0, "NVIDIA H100 80GB HBM3", mig=[("7g.80gb", 0)])]))
    assert f"hbm3_{profile}:1" in rendered([replace(node, slurm_version=None), head])["slurm/nodes.conf"]


def test_no_drop_in_changes_the_time_that_a_daemon_may_take_to_start():
    files = rendered([facts(catalog.four_v100)], {"targets": ["slurm", "openpbs"]})
    drop_ins = [files[f"nodes/volta01/etc/systemd/system/{name}.service.d/gresgen.conf"] for name in ("slurmd", "pbs")]
    assert [("ExecStartPre=" in text, "TimeoutStartSec=" in text) for text in drop_ins] == [(True, False)] * 2


def test_the_mps_daemon_can_leave_out_the_last_gpu():
    machine = catalog.four_v100()
    files = rendered([facts(catalog.four_v100)], {"mps_daemon": True, "withhold": [machine.usable()[-1].pci]})
    uuids = ",".join(gpu.uuid for gpu in machine.usable()[:-1])
    assert f"CUDA_VISIBLE_DEVICES={uuids}\n" in files["nodes/volta01/etc/systemd/system/gresgen-mps.service"]


def test_an_override_gives_gres_to_a_node_without_gpus():
    fleet = [facts(catalog.no_gpus), replace(facts(catalog.no_gpus), node="fpga1")]
    overrides = [{"nodes": "fpga1", "slurm": {"gres": [{"name": "fpga", "count": 2}]}}]
    files = rendered(fleet, {"slurm": {"gres": [{"name": "scratch", "count": 1}]}, "overrides": overrides})
    assert files["slurm/gres.conf"].endswith("\nNodeName=fpga1 Name=fpga Count=2\n")
    assert re.search(r"GresTypes=gpu,fpga\nNodeName=fpga1 CPUs=8 .* Gres=fpga:2\n$", files["slurm/nodes.conf"])


def test_slips_in_the_facts_get_a_warning():
    amd = facts(catalog.amd_four)
    imported = replace(amd, gpus=tuple(replace(gpu, kfd_node=None) for gpu in amd.gpus))
    first, second = render([imported, replace(imported, node="amd01.example.org")]).warnings()
    assert "lack ROCm's order" in first and "one machine under two names" in second
    assert "one machine under two names" in render([amd, replace(amd, node="AMD01")]).warnings()[0]


def test_both_vendors_on_one_node_get_both_flags_on_every_line():
    assert values("Flags", [facts(two_vendors)], constrain_devices=True) == ["nvidia_gpu_env,amd_gpu_env"] * 2


def test_autodetect_is_refused_where_it_would_miss_another_vendors_gpus():
    machine = Machine("n1", Cpus(), [two_vendors().gpus[0], Gpu(at(2), 0, mig=[("7g.40gb", 0)])])
    with pytest.raises(GresgenError, match="would find only NVIDIA's GPUs"):
        values("Flags", [facts_of(machine)], constrain_devices=True)


def test_nvidia_settings_leave_amd_nodes_alone():
    settings = {"nvlink": "disabled", "compute_mode": "exclusive_process", "mps_daemon": True, "persistence_mode": True}
    assert rendered([facts(catalog.amd_four)], settings) == rendered([facts(catalog.amd_four)])


def test_equal_nodes_fold_whatever_the_order_of_input():
    kinds = [facts(catalog.reversed_minors), facts(catalog.four_v100)]
    fleet = [replace(kinds[number > 10], node=f"gpu{number:02}") for number in range(1, 15)]
    expected = rendered(fleet, only="slurm")
    assert set(re.findall(r"^NodeName=(\S+)", expected["slurm/gres.conf"], re.MULTILINE)) == {
        "gpu[01-10]",
        "gpu[11-14]",
    }
    rng = random.Random(1)
    fleet = [replace(node, gpus=tuple(rng.sample(node.gpus, 4))) for node in rng.sample(fleet, len(fleet))]
    assert rendered(fleet, only="slurm") == expected


def test_stable_paths_fold_nodes_whose_minors_differ():
    first = facts(catalog.reversed_minors)
    second = replace(first, node="reversed02", gpus=tuple(replace(gpu, minor=gpu.nvml_index) for gpu in first.gpus))
    assert len(values("File", [first, second])) == 8
    assert len(values("File", [first, second], device_paths="stable")) == 4


def test_overrides_merge_key_by_key_and_later_ones_win():
    fleet = [replace(facts(catalog.four_v100), node=name) for name in hostlist.expand("g[1-3]")]
    settings = {
        "types": {"*": "any"},
        "slurm": {"node_parameters": {"Weight": 1, "Features": "ib"}},
        "overrides": [
            {"nodes": "g[2-3]", "types": {"*v100*": "volta"}, "slurm": {"node_parameters": {"weight": 2}}},
            {"nodes": ["g3"], "slurm": {"node_parameters": {"Features": None}}},
        ],
    }
    lines = re.findall(r"^NodeName=(\S+).*Memory=\d+ (.*)", rendered(fleet, settings)["slurm/nodes.conf"], re.MULTILINE)
    assert lines == [
        ("g1", "Features=ib Weight=1 Gres=gpu:any:4"),
        ("g2", "Features=ib weight=2 Gres=gpu:volta:4"),
        ("g3", "weight=2 Gres=gpu:volta:4"),
    ]


def test_output_with_an_error_is_refused(tmp_path):
    """A site's template can undo what the layout decided."""
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/gres.conf.j2").write_text(
        "{{ header }}\n{% for nodes, notes, lines in blocks %}{% for line in lines | sort %}"
        "NodeName={{ nodes }} {{ line }}\n{% endfor %}{% endfor %}"
    )
    with pytest.raises(GresgenError, match=r"nothing was written:\nslurm/gres.conf:\d+: "):
        rendered([facts(catalog.reversed_minors)], {"templates": str(tmp_path)})


def two_models():
    return Machine("n1", Cpus(), [Gpu(at(n + 1), n, model=["NVIDIA A10", "NVIDIA A40"][n // 2]) for n in range(3)])


@pytest.mark.parametrize(
    ("version", "per_gpu", "withhold", "gres"),
    [
        ("24.11", 2, [at(1)], "gpu:a10:2,gpu:a40:1,shard:a10:2,shard:a40:2"),
        ("24.11", 2, [at(3)], "gpu:a10:3,shard:a10:4"),
        ("24.11", {"*A10": 2}, [], "gpu:a10:2,gpu:a40:1,shard:4"),
        ("22.05", {"*A10": 2}, [], "gpu:a10:2,gpu:a40:1,shard:a10:4"),
    ],
)
def test_typed_shares_leave_no_type_without_some(version, per_gpu, withhold, gres):
    settings = {"withhold": withhold, "slurm": {"version": version, "shards": {"per_gpu": per_gpu, "typed": True}}}
    assert f" Gres={gres}\n" in rendered([facts(two_models)], settings, "slurm")["slurm/nodes.conf"]
