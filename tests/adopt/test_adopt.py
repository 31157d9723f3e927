"""What adopt derives from a folder, and what it refuses."""

from dataclasses import replace
from functools import cache

import pytest
import yaml
from msgspec.structs import replace as with_fields

from gresgen import api
from tests.adopt.steps import paste, patches_in
from tests.sim import catalog
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import facts_of, gresgen, write_facts
from tests.working_cluster.site import CPUS, gpu_node

A100, V100 = "NVIDIA A100-SXM4-40GB", "Tesla V100-SXM2-32GB"
BARE = "Name=gpu Type=a100 File=/dev/nvidia[0-3]\n"
FOUR = BARE.replace("\n", " Cores=4-7\n")
TWO_TYPES = "Name=gpu Type=v100 File=/dev/nvidia[0-1]\nName=gpu Type=a100 File=/dev/nvidia[2-3]\n"
CONFINED = {"more": "TaskPlugin=task/cgroup\n", "cgroup": "ConstrainDevices=yes\n"}


@cache
def node(models=(A100,) * 4):
    """Its minors are the reverse of PCI order."""
    machine = gpu_node("n1", (3, 2, 1, 0))
    return facts_of(replace(machine, gpus=[replace(g, model=m) for g, m in zip(machine.gpus, models, strict=True)]))


def write_site(folder, gres="gpu:a100:4", gres_conf=FOUR, *, line=f"n1 {CPUS}", more="", cgroup="", end="\n"):
    main = f"SlurmctldHost=head\nSelectType=select/cons_tres\nGresTypes=gpu,shard,mps,nic\nClusterName=c\n{more}"
    main += f"NodeName={line} Gres={gres}\nPartitionName=all Nodes=ALL\n"
    for name, text in (("slurm", main), ("gres", gres_conf), ("cgroup", cgroup)):
        (folder / f"{name}.conf").write_bytes(text.replace("\n", end).encode())
    return folder


def adopt(folder, facts=None, names=("n1",), **options):
    fleet = {name: with_fields(facts or node(), node=name) for name in names}
    return api.adopt(folder, fleet, **{"slurm_version": "24.11", **options})


def derived(adoption):
    """The settings, less those that every site of these tests gets."""
    data = yaml.safe_load(adoption.text)
    for key in ("version", "node_lines"):
        data["slurm"].pop(key, None)
    del data["adopted_files"], data["node_programs"]
    return data


def kinds(adoption):
    return {str(change.kind) for changes in adoption.changes.values() for change in changes}


def apply_patches(adoption):
    for patch in patches_in(adoption.advice()):
        paste(patch)


SHARES_BY_FILE = "".join(f"Name=mps File=/dev/nvidia{minor} Count={n}\n" for minor, n in ((0, 100), (3, 200)))


@pytest.mark.parametrize(
    ("site", "slurm"),
    [
        ({"gres": "gpu:4"}, {"typed": False}),
        ({"gres": "gpu:a100:4,shard:10"}, {"shards": {"total": 10}}),
        ({"gres": "gpu:a100:4,shard:a100:8"}, {"shards": {"per_gpu": 2, "typed": True}}),
        (
            {"gres": "gpu:a100:4,shard:8", "gres_conf": FOUR + "Name=shard Count=8 Flags=one_sharing\n"},
            {"shards": {"per_gpu": 2, "flags": ["one_sharing"]}},
        ),
        (
            {"gres": "gpu:a100:4,mps:300", "gres_conf": FOUR + SHARES_BY_FILE},
            {"mps": {"per_gpu": {"0000:10:00.0": 200, "0000:40:00.0": 100}}},
        ),
        (
            {"gres": "gpu:a100:4,nic:2", "gres_conf": FOUR + "Name=nic File=/dev/ib[0-1] Cores=0-3\n"},
            {"gres": [{"name": "nic", "file": "/dev/ib[0-1]", "cores": "0-3"}]},
        ),
        ({"gres_conf": FOUR + "Name=nic File=/dev/ib0\n"}, {}),
        ({"gres_conf": FOUR.replace("\n", " Flags=no_gpu_env\n")}, {"flags": ["no_gpu_env"]}),
        ({"more": "SlurmdParameters=numa_node_as_socket,allow_ecores\n"}, {"sockets": "numa", "allow_ecores": True}),
        ({"line": "n1 CPUs=16", "gres_conf": BARE}, {"cores": False}),
    ],
)
def test_settings_say_what_the_lines_did(tmp_path, site, slurm):
    adoption = adopt(write_site(tmp_path, **site))
    assert derived(adoption)["slurm"] == {"flags": []} | slurm
    assert (kinds(adoption), adoption.not_kept, adoption.held) == ({"binding"}, {}, set())


@pytest.mark.parametrize("more", ["", "SelectTypeParameters=CR_Core,ENFORCE_BINDING_GRES\n"])
def test_gpus_without_cores_get_none(tmp_path, more):
    adoption = adopt(write_site(tmp_path, gres_conf=BARE, more=more))
    assert derived(adoption)["overrides"] == [{"nodes": "n1", "slurm": {"cores": False}}]
    assert (kinds(adoption), adoption.not_kept) == ({"binding"}, {})


def test_on_one_socket_cores_take_nothing(tmp_path):
    facts = facts_of(Machine("n1", Cpus(sockets=1), [Gpu(catalog.at(0x10 * (n + 1)), n, 0) for n in range(4)]))
    write_site(tmp_path, gres_conf=BARE, line="n1 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2")
    assert derived(adopt(tmp_path, facts)) == {"slurm": {"flags": []}, "types": {A100: "a100"}}


@pytest.mark.parametrize(("lines", "key"), [("", "autodetect"), (BARE, "cross_check")])
def test_a_working_autodetect_stays(tmp_path, lines, key):
    adoption = adopt(write_site(tmp_path, gres_conf=f"AutoDetect=nvml\n{lines}"))
    assert derived(adoption)["slurm"] == {key: True} and not adoption.changes


def test_only_what_differs_goes_into_overrides(tmp_path):
    more = f"NodeName=n[3-4] {CPUS} Gres=gpu:4,shard:8\n"
    write_site(tmp_path, "gpu:a100:4,shard:8", line=f"n[1-2] {CPUS}", more=more)
    assert derived(adopt(tmp_path, names=["n1", "n2", "n3", "n4", "login"])) == {
        "slurm": {"flags": [], "shards": {"per_gpu": 2}},
        "types": {A100: "a100"},
        "overrides": [{"nodes": "login", "targets": []}, {"nodes": "n[3-4]", "slurm": {"typed": False}}],
    }


@pytest.mark.parametrize("second", ["v100", "volta"])
@pytest.mark.parametrize("models", [(V100, V100, A100, A100), (A100, A100, V100, V100)])
def test_types_follow_the_models_that_they_name_whatever_the_minors_are(tmp_path, models, second):
    write_site(tmp_path, f"gpu:{second}:2,gpu:a100:2", TWO_TYPES.replace("v100", second))
    assert derived(adopt(tmp_path, node(models)))["types"] == {A100: "a100", V100: second}


@pytest.mark.parametrize(
    ("total", "shards"),
    [(8, {"per_gpu": 2}), (9, {"per_gpu": {"0000:10:00.0": 2, "0000:20:00.0": 3, V100: 2}})],
)
def test_each_type_keeps_its_shares_when_the_types_change_places(tmp_path, total, shards):
    lines = "Name=gpu Type=v100 File=/dev/nvidia[0-1]\nName=gpu Type=a100 File=/dev/nvidia3\n"
    write_site(tmp_path, f"gpu:v100:2,gpu:a100:2,shard:{total}", f"{lines}Name=gpu Type=a100 File=/dev/nvidia2\n")
    adoption = adopt(tmp_path, node((A100, A100, V100, V100)))
    assert derived(adoption)["slurm"]["shards"] == shards and kinds(adoption) == {"binding"}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_patch_splits_a_line_and_keeps_each_nodes_address(tmp_path, end):
    line = f"n[1-3] NodeAddr=10.0.0.[7-9] \\\n  {CPUS} Weight=5"
    write_site(tmp_path, "gpu:v100:2,gpu:a100:2,nic:1", TWO_TYPES, line=line, end=end)
    facts = node((A100, A100, V100, V100))
    adoption = adopt(tmp_path, facts, ["n2"])
    assert adoption.held == {"n2"} and kinds(adoption) == {"binding"}
    apply_patches(adoption)
    assert (tmp_path / "slurm.conf").read_bytes().decode().split(end)[4:6] == [
        f"NodeName=n1,n3 NodeAddr=10.0.0.7,10.0.0.9 {CPUS} Weight=5 Gres=gpu:v100:2,gpu:a100:2,nic:1",
        f"NodeName=n2 NodeAddr=10.0.0.8 {CPUS} Weight=5 Gres=gpu:a100:2,gpu:v100:2,nic:1",
    ]
    assert not adopt(tmp_path, facts, ["n2"]).held


def test_alternating_types_are_kept_only_where_jobs_are_confined(tmp_path):
    lines = "Name=gpu Type=a100 File=/dev/nvidia[1,3]\nName=gpu Type=v100 File=/dev/nvidia[0,2]\n"
    facts = node((A100, V100, A100, V100))
    confined = adopt(write_site(tmp_path, "gpu:a100:2,gpu:v100:2", lines, **CONFINED), facts)
    assert derived(confined)["slurm"]["interleaved_types"] == "constrained" and not confined.held
    unconfined = adopt(write_site(tmp_path, "gpu:a100:2,gpu:v100:2", lines), facts)
    assert "the GPUs lose the Type a100" in unconfined.not_kept["n1"]
    assert unconfined.held == {"n1"} and unconfined.gres_patch is None


def test_mig_instances_keep_their_short_type_names(tmp_path):
    machine = gpu_node("n1", (1, 0))
    machine.gpus[1].mig = [("3g.20gb", 1), ("3g.20gb", 2)]
    facts = facts_of(machine)
    adoption = adopt(write_site(tmp_path, "gpu:a100:1,gpu:3g.20gb:2", "AutoDetect=nvml\n", **CONFINED), facts)
    assert derived(adoption) == {"slurm": {"autodetect": True, "constrain_devices": True}, "types": {A100: "a100"}}
    assert not adoption.changes and not adoption.not_kept and not adoption.held
    assert api.render({"n1": facts}, adoption.settings, "slurm").files[0].text.endswith("n1 AutoDetect=nvml\n")


def test_a_node_that_works_and_cannot_be_written_keeps_its_lines(tmp_path):
    gpus = [Gpu(catalog.at(0x10 * (n + 1)), 128 + n, n, "AMD Instinct MI210", vendor="amd") for n in range(2)]
    adoption = adopt(write_site(tmp_path, "gpu:2", "AutoDetect=rsmi\n"), facts_of(Machine("n1", Cpus(), gpus)))
    assert derived(adoption)["overrides"] == [{"nodes": "n1", "targets": []}]
    assert "accounting" in adoption.not_kept["n1"] and not adoption.held


def test_a_node_that_lacks_a_gpu_is_held_and_the_others_are_adopted(tmp_path):
    write_site(tmp_path, more=f"NodeName=n2 {CPUS} Gres=gpu:a100:5\n")
    adoption = adopt(tmp_path, names=["n1", "n2"])
    assert "slurm.conf:5: Gres= counts 5 GPUs and the facts have 4" in adoption.not_kept["n2"]
    assert adoption.held == {"n2"} and set(adoption.changes) == {"n1"}


def test_moved_lines_keep_every_parameter(tmp_path):
    more = f'NodeName=DEFAULT Weight=3\nNodeName=n9 {CPUS} Reason="bad fan" State=DOWN Gres=gpu:a100:4\n'
    line = "n[2,1] CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 NodeAddr=10.0.0.[1-2] Feature=ib,big"
    adoption = adopt(write_site(tmp_path, line=line, more=more), names=["n1", "n2", "n9"], move_node_lines=True)
    facts = {name: with_fields(node(), node=name) for name in ("n1", "n2", "n9")}
    nodes_conf = api.render(facts, adoption.settings, "slurm").files[1].text
    assert [each for each in nodes_conf.splitlines() if each.startswith("NodeName")] == [
        "NodeName=n[1-2] CPUs=8 Boards=1 SocketsPerBoard=2 CoresPerSocket=4 ThreadsPerCore=2 Feature=ib,big "
        "NodeAddr=10.0.0.2,10.0.0.1 Weight=3 Gres=gpu:a100:4"
    ]
    apply_patches(adoption)
    main = (tmp_path / "slurm.conf").read_text()
    assert main.endswith(f"{more}Include nodes.conf\nPartitionName=all Nodes=ALL\n") and "GresTypes" not in main


@pytest.mark.parametrize(
    ("site", "message"),
    [
        ({"gres_conf": "\nName=gpu Fiel=/dev/nvidia0\n"}, "gres.conf:2: Fiel is not a key"),
        ({"more": "Include /srv/racks.conf\n"}, "slurm.conf:5: there is no file /srv/racks.conf"),
        ({"more": "MaxNodeCount=9\n"}, "gres.conf:1: dynamic nodes read this line"),
        ({"line": f"other {CPUS}"}, "nothing to adopt"),
        ({"line": f"n1 {CPUS}".replace(" ", "\xa0"), "gres": "nic:1"}, "slurm.conf:5: the line starts with"),
        ({"gres_conf": f"# GPUs\r{FOUR.strip()}"}, "gres.conf:1: its lines end with CR alone"),
    ],
)
def test_bad_or_partial_files_are_refused(tmp_path, site, message):
    write_site(tmp_path, **site)
    facts = write_facts(tmp_path / "facts", [node()])
    assert message in gresgen("adopt", tmp_path, "--facts", facts, "-o", tmp_path / "gresgen.yml", status=2).stderr
    assert not (tmp_path / "gresgen.yml").exists()


def test_a_line_that_slurm_reads_otherwise_than_it_looks_is_named(tmp_path):
    write_site(tmp_path, gres_conf=f"{FOUR}NodeName=n1\xa0Name=nic\xa0Count=2\n")
    assert r"gres.conf:2: the line starts with 'NodeName=n1\xa0Name" in adopt(tmp_path).advice()


def test_the_command_never_overwrites_settings(tmp_path):
    write_site(tmp_path, "gpu:a100:3", FOUR.replace("0-3", "1-3"))
    arguments = ("adopt", tmp_path, "--facts", write_facts(tmp_path / "facts", [node()]), "-o", tmp_path / "own.yml")
    assert "+NodeName=n1" in gresgen(*arguments, status=1).stderr
    written = (tmp_path / "own.yml").read_text()
    assert yaml.safe_load(written)["overrides"] == [{"nodes": "n1", "withhold": ["0000:40:00.0"]}]
    again = gresgen(*arguments, status=1)
    assert "It lacks nothing" in again.stderr and not again.stdout and (tmp_path / "own.yml").read_text() == written
