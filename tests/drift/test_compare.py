"""What follows from a change under different settings, and how a fleet's changes are grouped."""

import itertools
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gresgen.drift import outcomes
from gresgen.drift.compare import compare
from gresgen.drift.drift_kinds import DRIFT_KINDS
from gresgen.drift.formats import FORMATS
from gresgen.errors import GresgenError
from gresgen.facts.losses import FaultKind
from gresgen.facts.schema import Fault, Unavailable, empty_facts
from gresgen.settings.site import Site
from tests.drift.changes import cut_link, linked, mig, on_all, reverse_minors, setting
from tests.drift.changes import edited as machine_with
from tests.drift.fleets import copies, copy, facts, with_driver, with_gpus, with_minors, without_gpu
from tests.sim import catalog
from tests.support import facts_of, rendered

GRES_CONF, NODES_CONF, MAP = "slurm/gres.conf", "slurm/nodes.conf", "/etc/gresgen/gpu.map"
BOOT_CONF = "/etc/gresgen/boot.conf"
STABLE = {"slurm": {"device_paths": "stable"}}


def findings(old, new, data=None, **options):
    return compare({old.node: old}, {new.node: new}, Site(data), **options).findings


def brief(found):
    return [(each.kind, each.action, each.matters) for each in found]


def paths(files):
    return [file.path for file in files]


def test_every_kind_of_fault_is_a_kind_of_change():
    assert set(get_args(FaultKind)) <= set(DRIFT_KINDS)


def test_renumbered_minors_matter_under_torque_because_its_hook_changes():
    settings = {"targets": ["torque"], "torque": {"translate": True}}
    (finding,) = findings(facts(linked), with_minors(facts(linked), [3, 2, 1, 0]), settings)
    assert finding.matters and set(paths(finding.files)) - {MAP} == {"/etc/profile.d/gresgen-torque.sh"}


def test_the_order_of_a_files_gpus_is_no_change():
    old = facts(linked)
    assert findings(old, replace(old, gpus=old.gpus[::-1])) == ()


@pytest.mark.parametrize(
    ("data", "action", "matters", "files"),
    [
        (None, "drain", True, [GRES_CONF, BOOT_CONF, MAP]),
        (STABLE, "render", False, [MAP]),
        ({"targets": ["openpbs"]}, "render", False, [MAP]),
        ({"targets": ["lsf"]}, "render", False, [MAP]),
    ],
)
def test_what_renumbered_minors_take_depends_on_the_settings(data, action, matters, files):
    (finding,) = findings(facts(linked), with_minors(facts(linked), [3, 2, 1, 0]), data)
    assert (finding.kind, finding.action, finding.matters) == ("minors", action, matters)
    assert paths(finding.files) == files
    assert finding.details[0].text == "0,1,2,3 -> 3,2,1,0"


@pytest.mark.parametrize(
    ("slurm", "action"), [({}, "render"), ({"mig": "static", "constrain_devices": True}, "drain")], ids=str
)
def test_capability_files_are_part_of_the_minors(slurm, action):
    def renumbered():
        machine = mig()
        for minor, gpu in enumerate(machine.gpus):
            gpu.minor = minor
        return machine

    (finding,) = findings(facts(mig), facts(renumbered), {"slurm": slurm})
    assert (finding.kind, finding.action) == ("minors", action)


@pytest.mark.parametrize(
    ("model", "data", "matters"),
    [
        ("NVIDIA V100-SXM2-16GB", None, False),
        ("Tesla V100S", None, True),
        ("Tesla V100S", {"types": {"*V100*": "v100"}}, False),
    ],
)
def test_a_new_model_name_matters_only_if_the_type_follows_it(model, data, matters):
    (finding,) = findings(facts(linked), with_gpus(facts(linked), model=model), data)
    assert (finding.kind, finding.matters, GRES_CONF in paths(finding.files)) == ("model", matters, matters)


@pytest.mark.parametrize(
    ("profiling", "expected"), [("admins", ("reboot", True)), ("everyone", ("none", False)), (None, ("none", False))]
)
def test_an_option_that_leaves_its_setting_takes_a_reboot(profiling, expected):
    new = with_driver(facts(linked), "550.127.05", RmProfilingAdminOnly="0")
    assert brief(findings(facts(linked), new, {"profiling": profiling})) == [("module-option", *expected)]


@pytest.mark.parametrize(
    ("values", "data", "expected"),
    [
        ({"compute_mode": "exclusive_process"}, {"compute_mode": "exclusive_process"}, ("compute-mode", "none", False)),
        ({"compute_mode": "prohibited"}, {"compute_mode": "default"}, ("compute-mode", "render", True)),
        ({"persistence_mode": False}, {"persistence_mode": True}, ("persistence-mode", "render", True)),
        ({"memory_mib": 16160}, None, ("memory", "none", False)),
        ({"memory_mib": 16160}, {"slurm": {"shards": {"memory_mib": 1024}}}, ("memory", "drain", True)),
        ({"compute_mode": None}, None, ("details", "none", False)),
        ({"minor": None}, None, ("details", "drain", True)),
    ],
    ids=str,
)
def test_a_value_is_judged_by_the_settings_and_the_files(values, data, expected):
    assert brief(findings(facts(linked), with_gpus(facts(linked), **values), data)) == [expected]


def test_cudas_default_order_matters_once_both_sides_know_it():
    def ordered(order):
        gpus = (replace(gpu, cuda_index=index) for gpu, index in zip(facts(linked).gpus, order, strict=True))
        return replace(facts(linked), gpus=tuple(gpus))

    assert brief(findings(ordered([0, 1, 2, 3]), ordered([2, 3, 0, 1]))) == [("cuda-order", "render", True)]
    assert brief(findings(facts(linked), ordered([2, 3, 0, 1]))) == []
    assert brief(findings(ordered([2, 3, 0, 1]), facts(linked))) == []


def test_replacing_a_card_that_is_withheld_by_uuid_is_told_for_that_node_alone():
    old = copies(facts(linked), 3)
    new = {name: with_gpus(each, 1, uuid=f"GPU-new-{name}") for name, each in old.items()}
    report = compare(old, new, Site({"withhold": ["GPU-gpu0002-1"]}))
    assert [(each.kind, each.action, each.hostlist) for each in report.findings] == [
        ("gpu-replaced", "drain", "gpu0002"),
        ("withholding", "drain", "gpu0002"),
        ("gpu-replaced", "render", "gpu[0001,0003]"),
    ]


def test_each_cause_gets_its_own_files():
    new = with_driver(with_minors(with_gpus(facts(linked), model="Tesla V100S"), [1, 0, 2, 3]), "580.65.06")
    assert [(each.kind, paths(each.files)) for each in findings(facts(linked), new)] == [
        ("minors", [GRES_CONF, BOOT_CONF, MAP]),
        ("model", [GRES_CONF, NODES_CONF, BOOT_CONF, MAP]),
        ("driver", []),
    ]


def test_a_lost_gpu_changes_files_only_once_it_is_accepted():
    (finding,) = findings(facts(linked), without_gpu(facts(linked), 0), file_diffs=True)
    assert finding.files == ()
    assert paths(finding.files_if_accepted) == [GRES_CONF, NODES_CONF, BOOT_CONF, MAP]
    removed, added = finding.files_if_accepted[1].diff.splitlines()[-2:]
    assert (removed[0], removed[-2:], added[0], added[-2:]) == ("-", ":4", "+", ":3")


def test_an_accepted_loss_is_no_drift_but_a_repeated_fault_is():
    address = facts(linked).gpus[0].pci
    stored = replace(without_gpu(facts(linked), 0), unavailable=(Unavailable(address, "nvidia", "lost"),))
    fresh = replace(stored, faults=(Fault("gpu-lost", "NVML cannot reach it", address),))
    assert findings(stored, fresh) == ()
    assert brief(findings(fresh, fresh)) == [("gpu-lost", "repair", True)]
    assert brief(findings(fresh, facts(linked))) == [("gpu-added", "drain", True)]


def test_a_hung_driver_is_one_finding():
    hung = replace(facts(linked), gpus=(), driver=None, faults=(Fault("driver-hung", "NVML: no answer"),))
    (finding,) = findings(facts(linked), hung)
    assert (finding.kind, finding.files, finding.files_if_accepted) == ("driver-fault", (), ())


@pytest.mark.parametrize(("state", "status", "bound"), [("unbound", 1, "no driver"), ("nouveau", 0, "nouveau")])
def test_a_module_that_did_not_load_is_a_driver_fault(state, status, bound):
    (finding,) = findings(facts(linked), facts_of(machine_with(linked, on_all(state=state))(), status=status))
    assert (finding.kind, finding.details[0].text) == ("driver-fault", f"{bound} is bound to its GPUs")


def test_a_lost_link_does_not_hide_renumbered_minors():
    found = findings(facts(linked), facts(machine_with(linked, cut_link, reverse_minors)))
    assert brief(found) == [("link-lost", "repair", True), ("minors", "drain", True)]


def test_a_lost_link_does_not_hide_a_field_without_wording():
    found = findings(facts(linked), with_gpus(facts(machine_with(linked, cut_link)), 0, nvml_index=7))
    assert [each.kind for each in found] == ["link-lost", "details"]


@pytest.mark.parametrize(("nvlink", "action"), [(None, "render"), ("disabled", "none"), ("enabled", "reboot")])
def test_disabled_nvlink_matters_where_no_file_shows_links(nvlink, action):
    new = facts(machine_with(catalog.switched, setting(params={"NvLinkDisable": 1})))
    found = findings(facts(catalog.switched), new, {"nvlink": nvlink})
    assert brief(found) == [("module-option", action, action != "none")]


def test_a_partial_capture_is_no_lost_gpu():
    whole = with_gpus(facts(linked), links=None)
    partial = replace(whole, gpus=whole.gpus[:1], undescribed_gpus=3)
    assert brief(findings(whole, partial)) == [("facts-incomplete", "repair", True)]
    assert brief(findings(partial, whole)) == [("gpu-added", "drain", True)]


def test_the_diffs_of_a_new_node_leave_out_the_boot_program():
    report = compare({}, copies(facts(linked), 1), Site(), file_diffs=True)
    assert "NodeName=gpu0001" in FORMATS["text"](report)
    assert FORMATS["text"](report).count("\n") < 50


def test_facts_that_do_not_render_are_a_finding():
    data = {"slurm": {"version": "20.11", "device_paths": "kernel"}}
    refused = with_minors(facts(linked), [3, 2, 1, 0])
    (finding,) = findings(facts(linked), refused, data)
    assert finding.details[0].text.endswith("(Minors renumbered)")
    assert (finding.kind, finding.action) == ("refused", "repair")
    assert "kernel paths cannot be right" in finding.details[0].text
    assert brief(findings(refused, with_driver(refused, "580.65.06"), data)) == [("driver", "none", False)]
    assert brief(findings(refused, facts(linked), data)) == [("minors", "drain", True)]


def test_a_refusal_names_each_nodes_own_gpu():
    old = copies(with_gpus(facts(linked), memory_mib=None, links=()), 2)
    old["gpu0002"] = with_gpus(old["gpu0002"], 0, pci=catalog.at(1))
    new = {name: with_minors(each, [3, 2, 1, 0]) for name, each in old.items()}
    finding = compare(old, new, Site({"slurm": {"shards": {"memory_mib": 1024}}})).findings[0]
    assert [catalog.at(1) in detail.text for detail in finding.details] == [False, True]


def test_a_broken_template_is_an_error_and_not_drift(tmp_path):
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/gres.conf.j2").write_text("{% if")
    with pytest.raises(GresgenError, match="template slurm/gres"):
        findings(facts(linked), replace(facts(linked), slurm_version="24.11.5"), {"templates": str(tmp_path)})


def test_a_newer_controller_changes_the_lines_of_nodes_that_did_not_change():
    node = replace(facts(catalog.odd_numa), slurm_version="23.02.7")
    old, new = (
        {node.node: node, "head": replace(empty_facts("head"), slurm_version=version)}
        for version in ("23.02.7", "24.11.5")
    )
    found = compare(old, new, Site()).findings
    assert [(each.hostlist, each.action, paths(each.files)) for each in found] == [
        # Only Cores= changes.
        ("booster01", "render", [GRES_CONF, BOOT_CONF]),
        ("head", "none", []),
    ]
    assert compare(old, {node.node: node}, Site(), unknown=["head"]).findings == ()


def test_nodes_that_came_went_or_did_not_answer():
    fleet = copies(facts(linked), 5)
    old = {name: fleet[name] for name in ("gpu0001", "gpu0002", "gpu0003")}
    new = {name: fleet[name] for name in ("gpu0001", "gpu0004", "gpu0005")} | {"head": facts(catalog.no_gpus)}
    report = compare(old, new, Site({"targets": ["openpbs"]}), unknown=["gpu0003"])
    assert [(each.kind, each.hostlist, each.action) for each in report.findings] == [
        ("node-gone", "gpu0002", "render"),
        ("node-added", "gpu[0004-0005]", "render"),
        ("node-added", "head", "none"),
    ]
    assert "openpbs/vnodes/NODE" in paths(report.findings[1].files)
    assert report.unknown == ("gpu0003",)
    assert "Not reached: gpu0003" in FORMATS["text"](report)


def test_an_unreached_node_alone_does_not_fail_and_is_not_vouched_for():
    report = compare(copies(facts(linked), 1), {}, Site(), unknown=["gpu0001"])
    assert not report.matters
    assert "still true" not in FORMATS["text"](report)


def test_nodes_with_their_own_minors_and_addresses_are_judged_once(monkeypatch):
    old = copies(with_gpus(facts(linked), links=()), 23)
    old = {name: with_gpus(each, 0, pci=catalog.at(number)) for number, (name, each) in enumerate(old.items())}
    orders = list(itertools.permutations(range(4)))[1:]
    new = {name: with_minors(each, order) for (name, each), order in zip(old.items(), orders, strict=True)}
    renders, render = [], outcomes.render_alone
    monkeypatch.setattr(outcomes, "render_alone", lambda *arguments: renders.append(1) or render(*arguments))
    report = compare(old, new, Site())
    assert len(renders) == 2
    assert [len(finding.details) for finding in report.findings] == [23]
    assert "and 18 more variants" in FORMATS["text"](report)


EDITS = st.one_of(
    st.permutations(range(4)).map(lambda order: lambda each: with_minors(each, order)),
    st.sampled_from(["550.127.05", "580.65.06"]).map(lambda version: lambda each: with_driver(each, version)),
    st.builds(
        lambda only, values: lambda each: with_gpus(each, only, **values),
        st.integers(0, 3),
        st.sampled_from(
            [
                {"model": "Tesla V100S"},
                {"uuid": "GPU-other"},
                {"uuid": None},
                {"numa_node": 1, "local_cpus": "4-7,12-15"},
                {"memory_mib": 8192},
                {"compute_mode": "prohibited"},
                {"nvml_index": 7},
            ]
        ),
    ),
)
SETTINGS = st.sampled_from(
    [
        None,
        STABLE,
        {"slurm": {"version": "20.11"}},
        {"withhold": ["GPU-other"]},
        {"targets": ["torque", "lsf"], "torque": {"translate": True}},
    ]
)


def edited(name, edits):
    each = copy(facts(linked), name)
    for edit in edits:
        each = edit(each)
    return each


@settings(max_examples=60)
@given(st.lists(EDITS, max_size=2), st.lists(EDITS, max_size=3), SETTINGS)
def test_no_file_changes_without_a_finding_that_lists_it(old_edits, new_edits, data):
    old, new = edited("n1", old_edits), edited("n1", new_edits)
    before, after = rendered([old], data), rendered([new], data)
    changed = {path.removeprefix("nodes/n1") for path in before | after if before.get(path) != after.get(path)}
    # No host has this file.
    changed.discard("slurm/slurm.conf.example")
    found = findings(old, new, data)
    assert changed <= {file.path for each in found for file in (*each.files, *each.files_if_accepted)}
    assert any(each.matters for each in found) or changed <= {MAP}


@settings(max_examples=30)
@given(st.lists(st.tuples(st.lists(EDITS, max_size=1), st.lists(EDITS, max_size=2)), min_size=4, max_size=6), SETTINGS)
def test_a_node_gets_the_same_findings_in_a_fleet_as_alone(histories, data):
    old, new = ({f"n{n}": edited(f"n{n}", each[side]) for n, each in enumerate(histories)} for side in (0, 1))

    def told(found, name):
        details = ((each, detail) for each in found for detail in each.details if name in detail.nodes)
        return {(each.kind, each.action, each.matters, each.files, detail.text) for each, detail in details}

    together = compare(old, new, Site(data)).findings
    for name in old:
        assert told(together, name) == told(findings(old[name], new[name], data), name)


@pytest.mark.parametrize(("targets", "playbook"), [(["slurm"], "rollout"), (["slurm", "torque"], "site")])
def test_advice_names_the_rollout_where_it_serves(targets, playbook):
    data = {"targets": targets, "torque": {"translate": True}}
    (finding,) = findings(facts(linked), with_minors(facts(linked), [3, 2, 1, 0]), data)
    assert f"gresgen.gpu.{playbook}" in finding.advice


def test_advice_names_the_way_to_accept_that_this_run_has():
    old = facts(catalog.four_v100)
    (usual,), (in_a_play,) = (findings(old, without_gpu(old, 1), **how) for how in ({}, {"accept_with": "-e x=NODE"}))
    assert usual.advice.endswith("accept it with `gresgen collect --accept`.")
    assert in_a_play.advice.endswith("accept it with -e x=NODE.")


@pytest.mark.parametrize(("option", "speaks_of_nvlink"), [("NvLinkDisable", True), ("EnableMSI", False)])
def test_a_module_option_speaks_of_nvlink_only_if_it_cuts_it(option, speaks_of_nvlink):
    old, new = (with_driver(facts(catalog.switched), "550.127.05", **{option: value}) for value in "01")
    (finding,) = findings(old, new)
    assert ("NVLink" in finding.details[0].text + finding.effect) == speaks_of_nvlink
