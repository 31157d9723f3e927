"""Whatever facts pass the schema, diff and show have an answer, and it is safe to print."""

import json

import click
from hypothesis import given, settings
from hypothesis import strategies as st

from gresgen.drift.compare import compare
from gresgen.drift.formats import FORMATS
from gresgen.facts import codec
from gresgen.settings.site import Site
from gresgen.show import pages, terminal, views
from tests.drift.pages import HOSTILE, self_contained
from tests.sim.catalog import at


def some(required=None, **optional):
    def strategies(values):
        return {key: st.sampled_from(each) if isinstance(each, list) else each for key, each in values.items()}

    return st.fixed_dictionaries(strategies(required or {}), optional=strategies(optional))


ADDRESSES, TEXTS = [at(bus) for bus in (1, 2, 3, 4)], ["NVIDIA A10", "Tesla T4", "", HOSTILE, "\ud800\x9b"]
MIG = some(
    {"gpu_instance": [0, 1], "compute_instance": [0]}, profile=["1g.5gb", "1g.6gb", "x"], uuid=["MIG-a", "MIG-b"]
)
GPU = some(
    {"pci": ADDRESSES, "vendor": ["nvidia", "nvidia", "amd"], "minor": [None, 0, 1, 2, 3]},
    partition=[0],
    nvml_index=[0, 1],
    cuda_index=[0, 1],
    kfd_node=[1, 2],
    uuid=["GPU-a", "GPU-b", "GPU-c"],
    model=TEXTS,
    numa_node=[0, 1, 9],
    local_cpus=["0", "1-3", "", ",", "77"],
    links=st.lists(some({"peer": ADDRESSES, "lanes": [1, 2]}), max_size=2),
    switch_lanes=[1],
    compute_mode=["default", "prohibited"],
    mig_mode=[False, True],
    mig_devices=st.lists(MIG, max_size=2),
)
FACTS = some(
    {"gpus": st.lists(GPU, max_size=3, unique_by=(lambda gpu: gpu["pci"], lambda gpu: gpu["minor"]))},
    unavailable=st.lists(some({"pci": ADDRESSES, "vendor": ["nvidia"], "reason": ["lost", "vfio"]}), max_size=1),
    faults=st.lists(some({"kind": ["gpu-lost", "driver-hung"], "detail": TEXTS}, pci=ADDRESSES), max_size=1),
    slurm_version=["20.02.1", "23.02.7", "24.11.5"],
    driver=some(version=["550.1", "580.1"], params=[{"NvLinkDisable": "1"}, {"NvLinkDisable": HOSTILE}]),
    cpu=some({"packages": [[{"id": 0, "cores": ["0", "1"]}]]}, numa_nodes=[[{"id": 0, "cpus": "0"}]]),
)


def decoded(data, name="n1"):
    return codec.decode(json.dumps({"format": 1, "node": name, **data}), name)


def assert_printable(text):
    assert click.unstyle(text).replace("\n", "").isprintable()
    assert "\x1b[2J" not in text and "\nNodeName=x" not in text


@settings(max_examples=80)
@given(FACTS, FACTS)
def test_any_two_facts_can_be_compared(old, new):
    report = compare({"n1": decoded(old)}, {"n1": decoded(new)}, Site(), file_diffs=True)
    for form in ("text", "json", "markdown"):
        assert_printable(FORMATS[form](report))


@settings(max_examples=40)
@given(FACTS, FACTS)
def test_any_facts_can_be_shown(usual, odd):
    fleet = views.fleet_view([decoded(usual, "n1"), decoded(usual, "n2"), decoded(odd, "n3")], Site())
    node = views.node_view(decoded(odd), Site())
    assert_printable(terminal.fleet_text(fleet) + terminal.node_text(node))
    self_contained(pages.node_page(node))
