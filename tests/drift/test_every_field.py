"""diff and show notice a change in any field of the facts. The fields are found by reflection."""

import re

import click
import pytest
from msgspec import inspect
from msgspec.structs import replace

from gresgen.common.vendors import AMD, VENDORS
from gresgen.drift.compare import compare
from gresgen.facts.schema import FORMAT, Facts
from gresgen.settings.site import Site
from gresgen.show import terminal, views
from tests.drift.changes import linked
from tests.drift.fleets import copies, facts, with_driver, with_gpus
from tests.sim import catalog

# Each node has its own values in these, so it is `show NODE` that must notice them.
PER_NODE = {"node", "uuid", "gpu_instance", "compute_instance", "capability_minors", "tray"}
# Of NICs, the fleet's view compares only these.
NIC_STATE = {"kind", "up", "gbit_per_s"}
# Two values for each text that has a syntax. Any other text field gets these CPU lists.
TEXTS = {
    "pci": (catalog.at(1), catalog.at(2)),
    "gpu": (catalog.at(1), catalog.at(2)),
    "peer": (catalog.at(1), catalog.at(2)),
    "version": ("550.1", "560.1"),
    "slurm_version": ("24.11.5", "24.11.6"),
    "profile": ("1g.5gb", "1g.6gb"),
}
CPU_LISTS = ("0", "1")


def bare(kind):
    """A type without its annotations and its None."""
    if isinstance(kind, inspect.Metadata):
        return bare(kind.type)
    return bare(kind.types[0]) if isinstance(kind, inspect.UnionType) else kind


def leaves(kind, path=()):
    """The path of each innermost field. A tuple stands for its first item."""
    kind = bare(kind)
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield from leaves(field.type, (*path, field.name))
    elif isinstance(kind, inspect.VarTupleType):
        yield from leaves(kind.item_type, path)
    elif path != ("format",):
        yield path


def example(kind, changed=None, path=()):
    """Facts with every field set and one item in each tuple. The field at `changed` has its second value."""
    kind = bare(kind)
    if isinstance(kind, inspect.StructType):
        return kind.cls(**{field.name: example(field.type, changed, (*path, field.name)) for field in kind.fields})
    if isinstance(kind, inspect.VarTupleType):
        return (example(kind.item_type, changed, path),)
    if path == ("format",):
        return FORMAT
    values = {
        inspect.IntType: (4096, 8192) if path == ("memory_mib",) else (1, 2),
        inspect.BoolType: (True, False),
        inspect.StrType: TEXTS.get(path[-1], CPU_LISTS),
        inspect.DictType: ({"Option": "0"}, {"Option": "1"}),
    }.get(type(kind)) or sorted(kind.values, key=lambda value: value not in ("nvidia", "gpu-lost"))
    return values[1] if path == changed else values[0]


FACTS = inspect.type_info(Facts)
FIELDS = list(leaves(FACTS))


def node(name, field, changed=False):
    """A node that renders, unless the field is one that only a node with a fault or without GPUs has."""
    each = example(FACTS, field if changed else None)
    healthy = {"faults": (), "undescribed_gpus": 0, "had_gpus": False}
    healthy.pop(field[0], None)
    if field == ("had_gpus",):
        return replace(each, node=name, gpus=(), **healthy | {"had_gpus": changed})
    unavailable = tuple(replace(card, pci=card.pci.replace("0000:", "0001:")) for card in each.unavailable)
    name = f"{name}x" if changed and field == ("node",) else name
    return replace(each, node=name, unavailable=unavailable, **healthy)


def by_name(*fleet):
    return {each.node: each for each in fleet}


def new_driver(each):
    return with_driver(each, "580.1")


@pytest.mark.parametrize("field", FIELDS, ids=".".join)
def test_diff_notices_a_change_in_each_field(field):
    def told_of_n2(*new):
        findings = compare(by_name(node("n1", field), node("n2", field)), by_name(*new), Site()).findings
        return {(each.kind, detail.text) for each in findings for detail in each.details if "n2" in detail.nodes}

    n1, n2, changed = node("n1", field), node("n2", field), node("n2", field, changed=True)
    assert told_of_n2(n1, changed) - told_of_n2(n1, n2)
    assert told_of_n2(new_driver(n1), changed) == told_of_n2(n1, changed)
    if field != ("driver", "version"):
        assert told_of_n2(new_driver(n1), new_driver(changed)) - told_of_n2(new_driver(n1), new_driver(n2))


def fleet_text(*fleet):
    return click.unstyle(terminal.fleet_text(views.fleet_view(fleet, Site())))


@pytest.mark.parametrize("field", FIELDS, ids=".".join)
def test_show_notices_a_change_in_each_field(field):
    n1, n2, changed = node("n1", field), node("n2", field), node("n2", field, changed=True)
    if field[-1] in PER_NODE or field[0] == "mig_profiles" or (field[0] == "network" and field[-1] not in NIC_STATE):
        before, after = (terminal.node_text(views.node_view(each, Site())) for each in (n2, changed))
        assert before != after
        return
    assert fleet_text(n1, changed) != fleet_text(n1, n2)
    assert fleet_text(new_driver(n1), changed) != fleet_text(new_driver(n1), n2)
    if n1.gpus:
        peers = [new_driver(n1), *(node(f"n{number}", field) for number in range(3, 7))]
        assert re.search(r"^  n2: \S", fleet_text(*peers, changed), re.MULTILINE)


def test_a_field_without_wording_is_named_with_both_values():
    old = copies(facts(linked), 3)
    new = old | {"gpu0002": with_gpus(old["gpu0002"], 0, nvml_index=7)}
    (finding,) = compare(old, new, Site()).findings
    assert finding.details[0].text == "gpus[0].nvml_index 0 -> 7"
    odd = old | {"gpu0002": replace(old["gpu0002"], undescribed_gpus=2)}
    assert views.fleet_view(odd.values(), Site()).outliers == [("gpu0002", "undescribed_gpus 2 (peers: 0)")]


def test_a_vendor_needs_only_its_row(monkeypatch):
    row = AMD._replace(name="intel", runtime="Level Zero", visible_devices_variable="ZE_AFFINITY_MASK")
    monkeypatch.setitem(VENDORS, "intel", row)
    old = with_gpus(facts(catalog.amd_four), vendor="intel", kfd_node=None)
    text = click.unstyle(terminal.node_text(views.node_view(old, Site())))
    assert "Level Zero" in text and "ZE_AFFINITY_MASK=0,1,2,3" in text
    assert "ROC" not in text.upper()
    (finding,) = compare(by_name(old), by_name(with_gpus(old, 0, minor=200)), Site()).findings
    assert finding.kind == "minors"
