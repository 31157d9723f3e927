"""One node's numbers and ready values."""

import re

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gresgen.facts.schema import Cpu, Facts, Package
from gresgen.settings.site import Site
from gresgen.show import pages, terminal, views
from tests.drift.fleets import facts, with_gpus, with_nics
from tests.drift.pages import self_contained
from tests.sim import catalog
from tests.support import collect, facts_of, gresgen, rendered, write_facts

PREFIX = "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES="


def view(node, data=None):
    return views.node_view(node, Site(data))


def column(shown, title, header):
    (table,) = (table for table in shown.tables if table.title == title)
    return [row[table.headers.index(header)].text for row in table.rows]


def test_gpus_on_odd_numa_nodes_get_the_sites_cpu_map(tmp_path):
    collect(catalog.odd_numa(), "-o", tmp_path)
    for arguments in ([tmp_path, "booster01"], [tmp_path / "booster01.json"], [tmp_path]):
        assert "--cpu-bind=map_cpu:18,6,42,30\n" in gresgen("show", *arguments).stdout


def test_reversed_minors_are_marked_and_each_core_gets_its_near_gpu():
    shown = view(facts(catalog.reversed_minors))
    assert column(shown, "Numbers", "Device") == [f"/dev/nvidia{minor}*" for minor in (3, 2, 1, 0)]
    assert column(shown, "Numbers", "NVML") == ["0", "1", "2", "3"]
    assert column(shown, "Links", "1") == ["4", "x", "4", "4"]
    assert ("Near CPUs 0-15,64-79", f"{PREFIX}3") in shown.bindings
    assert ("For tasks placed in CPU order", f"{PREFIX}3,2,1,0") in shown.bindings


def test_cudas_default_order_is_shown_where_it_is_known():
    node = facts(catalog.torque_eight)
    assert "CUDA default" not in terminal.node_text(view(node))
    shown = view(replace(node, gpus=tuple(replace(gpu, cuda_index=gpu.minor) for gpu in node.gpus)))
    assert column(shown, "Numbers", "CUDA default") == ["2*", "3*", "0*", "1*", "4", "5", "6", "7"]
    assert column(shown, "Numbers", "Slurm cores") == ["0-5"] * 4 + ["6-11"] * 4
    assert ("The same, in CUDA's default order", "CUDA_VISIBLE_DEVICES=2,3,0,1,4,5,6,7") in shown.bindings


def test_a_withheld_card_keeps_its_number_and_gets_no_task():
    shown = view(facts(catalog.odd_numa), {"withhold": ["0000:44:00.0"]})
    assert column(shown, "Cards", "Withheld") == ["-", "yes", "-", "-"]
    first, _, *others = column(shown, "Numbers", "UUID")
    visible = f"CUDA_VISIBLE_DEVICES={','.join([first, *others])}"
    assert [value for _, value in shown.bindings[:3:2]] == ["--cpu-bind=map_cpu:18,42,30", visible]


def test_the_masks_hold_each_gpus_share_of_its_near_cores():
    masks = dict(view(facts(catalog.four_v100)).bindings)["The same, with all near cores"]
    both_threads_of_ten_cores = 0x3FF | 0x3FF << 40
    assert masks == "--cpu-bind=mask_cpu:" + ",".join(hex(both_threads_of_ten_cores << 10 * n) for n in range(4))


def test_the_minors_of_partitions_are_folded():
    shown = view(facts_of(catalog.amd_four(partitions=8)))
    assert dict(shown.summary.lines)["Minors"] == "136-143,128-135,152-159,144-151"


def test_rocms_order_is_not_guessed():
    imported = with_gpus(facts(catalog.amd_four), kfd_node=None)
    shown = view(imported)
    assert "ROCm" not in shown.tables[0].headers
    assert shown.bindings[2][1] == f"ROCR_VISIBLE_DEVICES={','.join(column(shown, 'Numbers', 'UUID'))}"
    assert len(view(with_gpus(imported, uuid="GPU-same")).bindings) == 2


def test_gpus_that_a_capture_leaves_out_are_told():
    shown = view(replace(facts(catalog.odd_numa), undescribed_gpus=4))
    assert dict(shown.summary.lines)["Missing"].startswith("4 GPUs")
    assert "=GPU-" in shown.bindings[2][1]


def test_mig_instances_are_named_by_uuid():
    shown = view(facts(catalog.partly_mig))
    uuids = column(shown, "Numbers", "UUID")[:1] + column(shown, "MIG instances", "UUID")
    assert [value for _, value in shown.bindings[2:]] == [f"CUDA_VISIBLE_DEVICES={uuid}" for uuid in uuids]


def test_amd_partitions_stand_in_rocms_order():
    shown = view(facts_of(catalog.amd_four(partitions=2)))
    assert column(shown, "Numbers", "Device")[:3] == [f"/dev/dri/renderD{minor}" for minor in (136, 137, 128)]
    assert ("Near CPUs 0-7,16-23", "ROCR_VISIBLE_DEVICES=4,5,6,7") in shown.bindings
    assert self_contained(pages.node_page(shown)).count("rect", "gpu") == 4


def test_a_fault_and_an_unusable_card_are_shown():
    machine = catalog.four_v100()
    machine.gpus[1].state, machine.gpus[2].state = "lost", "vfio"
    shown = view(facts_of(machine, status=1))
    assert column(shown, "Faults", "PCI") == ["0000:61:00.0"]
    assert column(shown, "Cards that jobs cannot use", "Reason") == ["lost", "vfio"]
    assert self_contained(pages.node_page(shown)).count("rect", "absent") == 2


def test_unknown_locality_gives_no_cpu_map():
    bare = with_gpus(
        replace(facts(catalog.odd_numa), cpu=None), numa_node=None, local_cpus=None, links=None, minor=None
    )
    assert view(bare).bindings == [("Each GPU, in that order", f"{PREFIX}0,1,2,3")]
    assert dict(view(bare).summary.lines)["Minors"] == "unknown"
    assert "CPU topology unknown" in pages.node_page(view(bare))


def test_a_node_without_gpus_says_so():
    assert click.unstyle(terminal.node_text(view(facts(catalog.no_gpus)))).startswith("head: no GPUs\n")


@settings(max_examples=12)
@given(st.integers(0, 1000))
def test_each_gpu_gets_its_own_core_near_it_and_its_own_place_in_the_picture(seed):
    machine = catalog.random_machine(seed)
    shown = view(facts_of(machine))
    cpus = [int(cpu) for cpu in re.findall(r"\d+", shown.bindings[0][1])]
    assert all(cpu in machine.cpus.of_numa(gpu.numa) for cpu, gpu in zip(cpus, machine.usable(), strict=True))
    assert all(len(set(core.cpus) & set(cpus)) <= 1 for core in machine.cpus.cores())
    assert len(set(cpus)) == len(cpus)
    page = self_contained(pages.node_page(shown))
    assert page.count("rect", "numa") == machine.cpus.numa_count
    boxes = [each for tag, each in page.tags if tag == "rect" and each["class"] == "gpu"]
    edges = [edge for box in boxes for edge in (float(box["x"]), float(box["x"]) + float(box["width"]))]
    assert len(boxes) == len(cpus) and edges == sorted(edges)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["."], ".: holds no facts"), ([".", "n1"], ".: has no facts of n1"), ([".", "../n1"], "is not a host name")],
    ids=str,
)
def test_bad_input_gets_one_message(tmp_path, arguments, message):
    done = gresgen("show", *arguments, status=2, cwd=tmp_path)
    assert message in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("source", ["facts", "settings", "fleet"])
def test_show_and_render_agree_on_core_numbers_for_every_release(source, tmp_path):
    cpu = Cpu((Package(0, tuple(map(str, range(8)))),), efficiency_cpus="4-7")
    hybrid = with_gpus(replace(facts(catalog.four_v100), cpu=cpu), local_cpus="0-7", numa_node=None)
    for version in ("20.11", "21.08", "22.05", "23.02", "23.11", "24.05", "24.11", "25.05", "25.11", "26.05"):
        node = replace(hybrid, slurm_version=version if source == "facts" else None)
        fleet = [node, Facts(1, "head", (), slurm_version=version if source == "fleet" else "26.05")]
        data = {"slurm": {"version": version}} if source == "settings" else None
        written = set(re.findall(r"Cores=(\S+)", rendered(fleet, data, "slurm")["slurm/gres.conf"]))
        shown = column(views.node_view(node, Site(data), fleet.copy), "Numbers", "Slurm cores")
        assert set(shown) == written == {"0-7" if version < "23.02" else "0-3"}
        if (source, version) == ("fleet", "22.05"):
            assert re.search(r" 0-7 +0-7 ", gresgen("show", write_facts(tmp_path, fleet), node.node).stdout)


def test_nics_are_in_the_tables_and_the_drawing():
    shown = view(with_nics(with_nics(facts(catalog.rails), "mlx5_0", up=False), "mlx5_3", name="<b>"))
    assert column(shown, "Each GPU's NICs", "NICs") == ["<b>", "mlx5_2", "mlx5_1", "mlx5_1"]
    assert column(shown, "Each GPU's NICs", "Distance") == ["PIX", "PIX", "PIX", "NODE"]
    assert column(shown, "NICs", "GPUs") == ["0", "1", "2-3", "-"]
    assert column(shown, "NICs", "Left out") == ["-", "-", "-", "down"]
    assert re.findall(r">(mlx5_\d|&lt;b&gt;)</text>", pages.node_page(shown)) == [
        "&lt;b&gt;",
        "mlx5_2",
        *["mlx5_1"] * 2,
    ]
