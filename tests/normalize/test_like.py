"""`like`, the node-local files, and the files for a new cluster."""

import functools
import re

import pytest
from msgspec.structs import replace

from gresgen import api
from gresgen.common import gpu_map
from gresgen.common.boot_conf import BootConf
from gresgen.errors import GresgenError
from gresgen.facts import store
from gresgen.node.boot import health
from gresgen.settings.site import Site
from tests.sim import catalog
from tests.support import REPOSITORY, facts_of, gresgen, rendered, write_facts

LIKE = {"overrides": [{"nodes": "c[1-3]", "like": "reversed01"}]}
LOCAL = {"slurm": {"node_local": True}}


@functools.cache
def example(name="reversed01"):
    return store.read_file(REPOSITORY / f"examples/facts/{name}.json")


def lines_of(text, nodes):
    return [line.partition(" ")[2] for line in text.splitlines() if line.startswith(f"NodeName={nodes} ")]


def local_files(files):
    return {path.split("/", 2)[2]: text for path, text in files.items() if path.startswith("slurm/node-local/")}


def test_borrowed_nodes_get_the_models_lines_with_stable_paths_and_no_uuid():
    files = rendered([example()], LIKE)
    own = lines_of(files["slurm/gres.conf"], "reversed01")
    stable = [re.sub(r"/dev/nvidia(\d)", lambda minor: f"/dev/gresgen/gpu{3 - int(minor[1])}", line) for line in own]
    assert lines_of(files["slurm/gres.conf"], "c[1-3]") == stable != own
    assert lines_of(files["slurm/nodes.conf"], "c[1-3],reversed01")
    assert {(row["uuid"], row["minor"]) for row in gpu_map.parse(files[f"nodes/c2{gpu_map.PATH}"])} == {("-", "-")}


def test_own_facts_win_and_change_no_line_if_only_the_minors_differ():
    in_order = tuple(replace(gpu, minor=minor) for minor, gpu in enumerate(example().gpus))
    files = rendered([example(), replace(example(), node="c1", gpus=in_order)], LIKE)
    assert files["slurm/gres.conf"] == rendered([example()], LIKE)["slurm/gres.conf"]
    files = rendered([example(), replace(example("volta01"), node="c1")], LIKE)
    assert "gpu:v100" in lines_of(files["slurm/nodes.conf"], "c1")[0]


def test_a_model_may_be_in_its_own_list_and_keeps_its_lines():
    files = rendered([example()], {"overrides": [{"nodes": "reversed[01-02]", "like": "reversed01"}]})
    alone = rendered([example()])["slurm/gres.conf"]
    assert lines_of(files["slurm/gres.conf"], "reversed01") == lines_of(alone, "reversed01")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("{nodes: a, like: b}", "a: .*:2: .*like: b has no facts that can be used"),
        ("{nodes: a, like: a}", "a has no facts that can be used"),
        ("{nodes: a, like: b}\n- {nodes: b, like: a}", "b and a are like each other"),
        ("{nodes: b, like: reversed01}\n- {nodes: a, like: b}", ":3: .*b has no facts, and is itself like reversed01"),
        ("{nodes: ALL, like: reversed01}", "must be a host name"),
        ("{nodes: a, like: 'n[1-2]'}", "a host name"),
        ("{nodes: a, like: reversed01, slurm: {device_paths: kernel}}", "a: kernel paths cannot .* through `like`"),
        ("{nodes: a, like: reversed01, boot_unit: false}", "boot_unit is false. .* through `like`"),
    ],
)
def test_what_cannot_be_borrowed_is_refused(overrides, message, tmp_path):
    (tmp_path / "s.yml").write_text(f"overrides:\n- {overrides}\n")
    with pytest.raises(GresgenError, match=message):
        api.render({"reversed01": example()}, api.load_settings(tmp_path / "s.yml"))


def test_the_boot_check_of_a_borrowed_node_takes_other_minors_and_no_other_model():
    files = rendered([example()], LIKE)
    rows, conf = gpu_map.parse(files[f"nodes/c1{gpu_map.PATH}"]), BootConf(files["nodes/c1/etc/gresgen/boot.conf"])

    def problems(model):
        gpus = [
            {"pci": row["pci"], "vendor": "nvidia", "minor": minor, "uuid": f"GPU-{minor}", "model": model}
            for minor, row in enumerate(rows)
        ]
        return health.compare(health.pair(rows, gpus), gpus, conf)[0]

    assert (len(problems(example().gpus[0].model)), len(problems("NVIDIA L4"))) == (0, 4)


def test_lint_compares_borrowed_nodes_with_the_models_hardware(tmp_path):
    facts, site = {"reversed01": example()}, Site(LIKE | LOCAL)
    facts["volta01"] = example("volta01")
    api.write(api.render(facts, site), tmp_path)
    result = api.lint([tmp_path], facts, site)
    assert result.errors == 0 and [path.rpartition("/")[2] for path in result.files if "/slurm/" in path] == [
        "gres.conf",
        "nodes.conf",
    ]
    conf = tmp_path / "slurm/gres.conf"
    conf.write_text(re.sub(r"(NodeName=c\[1-3\])\S*(.*)gpu0", r"\1\2gpu7", conf.read_text()))
    assert "c[1-3]" in {finding.nodes for finding in api.lint([tmp_path], facts, site).findings}


def test_diff_and_show_do_not_call_such_nodes_lost_or_odd(tmp_path):
    without, site = {"reversed01": example()}, Site(LIKE)
    with_c1 = without | {"c1": replace(example(), node="c1")}
    assert [api.diff(old, new, site).findings for old, new in ((with_c1, without), (without, with_c1))] == [(), ()]
    other = without | {"c1": replace(example("volta01"), node="c1")}
    assert [finding.kind for finding in api.diff(without, other, site).findings] == ["node-added"]
    (tmp_path / "s.yml").write_text("overrides: [{nodes: c1, like: reversed01}]")
    folder = write_facts(tmp_path / "facts", without.values())
    assert gresgen("show", folder, "-c", tmp_path / "s.yml").stdout == gresgen("show", folder).stdout
    assert "like reversed01" in gresgen("show", folder, "c1", "-c", tmp_path / "s.yml", status=2).stderr


def test_node_local_files_are_written_once_for_a_class_and_only_if_asked():
    other_minors = tuple(replace(gpu, minor=minor) for minor, gpu in enumerate(example().gpus))
    fleet = [example(), replace(example(), node="a1", gpus=other_minors)]
    assert not local_files(rendered(fleet))
    alone, both = local_files(rendered([example()], LOCAL)), local_files(rendered(fleet, LOCAL, "slurm"))
    assert alone.keys() == both.keys() < local_files(rendered([example("booster01"), *fleet], LOCAL)).keys()
    (name,) = {path.partition("/")[0] for path in both}
    assert "NodeName" not in both[f"{name}/gres.conf"] + both[f"{name}/slurmd.env"]
    assert "GPU-" not in both[f"{name}/root{gpu_map.PATH}"]


def test_the_conf_string_has_the_sites_parameters_but_no_single_machines():
    parameters = {"Features": "big", "NodeAddr": "10.0.0.1", "State": "CLOUD"}
    files = local_files(rendered([example()], {"slurm": {"node_local": True, "node_parameters": parameters}}))
    (text,) = (text for path, text in files.items() if path.endswith("slurmd.env"))
    assert ("Features=big" in text, "NodeAddr" in text, "CLOUD" in text) == (True, False, False)


def test_a_card_withheld_by_uuid_gives_no_files_that_would_offer_it():
    rendering = api.render({"n": example()}, Site(LOCAL | {"withhold": [example().gpus[0].uuid]}))
    assert not [file for file in rendering.files_to_copy if "node-local" in file.path]
    assert any("gets no node-local files" in warning for warning in rendering.warnings())


def test_the_example_tracks_every_gres_and_type_but_no_withheld_one():
    other = [{"name": "nic", "type": "ib", "count": 2, "no_consume": True}]
    settings = {"types": {"*": "a100"}, "withhold": [example().gpus[0].pci], "slurm": {"gres": other}}
    settings["slurm"]["shards"] = {"per_gpu": 2}
    text = rendered([example()], settings, "slurm")["slurm/slurm.conf.example"]
    assert "\n#AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/nic,gres/nic:ib,gres/shard\n" in text


@pytest.mark.parametrize(("other", "comment"), [(catalog.four_v100, ""), (catalog.odd_numa, "#")])
def test_a_parameter_that_would_make_another_nodes_lines_wrong_is_commented(other, comment):
    settings = {"overrides": [{"nodes": "reversed01", "slurm": {"sockets": "numa"}}]}
    text = rendered([example(), facts_of(other())], settings, "slurm")["slurm/slurm.conf.example"]
    assert f"\n{comment}SlurmdParameters=numa_node_as_socket\n" in text
