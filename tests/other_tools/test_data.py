"""Slurm's lines as data, and the variables that the filters make of them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gresgen import api
from gresgen.deploy import lookup, role_variables
from gresgen.deploy.records import without_hosts
from gresgen.facts import store
from gresgen.plan.state.slurm_data import folded, for_each_node
from tests.audit.sites import node
from tests.support import REPOSITORY, facts_of, gresgen

EXAMPLES = REPOSITORY / "examples/facts"
TYPES = {"types": {"*": "a100"}}


@pytest.fixture
def folder(tmp_path):
    for machine in (node("n1"), node("n2", minors=(0, 1)), node("n3", minors=(0,))):
        store.write(tmp_path, facts_of(machine))
    return tmp_path


def data_of(folder, **slurm):
    return api.slurm_data(folder, api.load_settings(TYPES | {"slurm": slurm}))


def statements(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def test_the_command_and_the_library_give_the_rendered_lines_under_the_schema(tmp_path):
    data = json.loads(gresgen("render", EXAMPLES, "--format", "json").stdout)
    jsonschema.validate(data, json.loads((REPOSITORY / "schemas/slurm.schema.json").read_text()))
    assert data == api.slurm_data(EXAMPLES)
    gres_conf, nodes_conf = (statements(file.text) for file in api.render(api.load_facts(EXAMPLES), only="slurm").files)
    written = [" ".join(map("=".join, line.items())) for line in (*data["gres"], *data["nodes"])]
    assert written == gres_conf + nodes_conf[1:]
    assert (statements(data["gres_text"]), statements(data["nodes_text"])) == (gres_conf, nodes_conf)
    assert data["by_node"].keys() == api.load_facts(EXAMPLES).keys()


def test_the_lines_keep_their_order_and_off_stays_text(folder):
    lines = [line for line in data_of(folder)["gres"] if line["NodeName"] == "n1"]
    assert [line.get("File") or line["AutoDetect"] for line in lines] == ["off", "/dev/nvidia1", "/dev/nvidia0"]


def test_the_settings_have_the_keys_that_the_lines_need(folder):
    settings = data_of(folder, sockets="numa", shards={"per_gpu": 2})["settings"]
    assert settings == {"GresTypes": "gpu,shard", "SlurmdParameters": "numa_node_as_socket"}
    own = {"grestypes": ["bandwidth", "gpu"], "ClusterName": "c"}
    assert role_variables.slurm_config({"settings": settings}, own) == own | {
        "grestypes": "bandwidth,gpu,shard",
        "SlurmdParameters": "numa_node_as_socket",
    }


def test_a_sites_node_keeps_its_own_keys_and_is_split_where_its_nodes_differ(folder):
    own = [{"name": "n[1-3]", "Weight": 5, "gres": "gpu:9", "NodeAddr": "a[1-3]"}, {"name": "cpu1", "CPUs": 4}]
    *ours, other = role_variables.galaxy_nodes(data_of(folder, node_lines="site"), own)
    assert other == own[1]
    assert ours == [
        {"name": f"n{number}", "Weight": "5", "NodeAddr": f"a{number}", "Gres": f"gpu:a100:{count}"}
        for number, count in ((1, 2), (2, 2), (3, 1))
    ]
    with pytest.raises(api.GresgenError, match=r"n\[2-3\]: with slurm.node_lines: site"):
        role_variables.galaxy_nodes(data_of(folder, node_lines="site"), [{"name": "n1"}])


def test_a_sites_own_gres_lines_replace_those_of_their_nodes(folder):
    own = {"NodeName": "n1", "Name": "gpu", "Count": 2}
    lines = role_variables.galaxy_gres(data_of(folder), [own])
    assert [line for line in lines if line["NodeName"] == "n1"] == [own]
    assert {line["NodeName"] for line in lines} == {"n1", "n2", "n3"}


def test_a_node_group_gets_one_line_or_is_refused(folder):
    def group_of(*names):
        own = [{"name": "gpu", "node_params": {"Weight": 5}}]
        return role_variables.openhpc_nodegroups(data_of(folder), own, {"hpc_gpu": list(names)}, "hpc")[0]

    group = group_of("n1", "n2")
    assert [item["conf"] for item in group["gres"]] == ["gpu:a100:2"]
    assert group["node_params"].items() >= {"Weight": 5, "Sockets": "2", "CoresPerSocket": "4"}.items()
    assert group["ram_mb"] == data_of(folder)["by_node"]["n1"]["RealMemory"]
    with pytest.raises(api.GresgenError, match="n1 needs another than n3"):
        group_of("n1", "n3")


@given(
    st.dictionaries(st.integers(0, 30), st.dictionaries(st.sampled_from(["Gres", "NodeAddr"]), st.sampled_from("ab")))
)
def test_folding_keeps_each_nodes_line(values):
    lines = {f"n{number}": {"NodeName": f"n{number}", **pairs} for number, pairs in values.items()}
    assert {each["NodeName"]: each for line in folded(lines.values()) for each in for_each_node(line)} == lines


def test_a_run_works_the_data_out_once_until_the_facts_or_the_settings_change(folder, tmp_path_factory, monkeypatch):
    calls, work_out = [], without_hosts.slurm_data
    monkeypatch.setattr(without_hosts, "slurm_data", lambda *arguments: calls.append(1) or work_out(*arguments))
    monkeypatch.chdir(tmp_path_factory.mktemp("run"))

    def nodes(settings=None):
        return lookup.look_up_slurm(".", str(folder), settings)["by_node"]

    assert list(nodes(TYPES)) == list(nodes(TYPES)) == ["n1", "n2", "n3"] and len(calls) == 1
    store.write(folder, facts_of(node("n4")))
    assert "n4" in nodes(TYPES)
    assert "older" in nodes({"types": {"*": "older"}})["n1"]["Gres"]
    for second, name in enumerate(("old", "new")):
        Path("gresgen.yml").write_text(json.dumps({"types": {"*": name}}))
        os.utime("gresgen.yml", (second, second))
        assert all(f"gpu:{name}:" in nodes(settings)["n1"]["Gres"] for settings in (None, {}, "", "gresgen.yml"))


def test_a_host_that_finds_the_data_worked_out_imports_no_parser(folder, tmp_path_factory):
    scratch = str(tmp_path_factory.mktemp("run"))
    call = f"api.for_ansible('lookup').look_up_slurm({scratch!r}, {str(folder)!r}, {TYPES!r})"
    command = [sys.executable, "-c", f"import sys; from gresgen import api; {call}; print('msgspec' in sys.modules)"]
    assert [subprocess.check_output(command, text=True).strip() for _ in range(2)] == ["True", "False"]
