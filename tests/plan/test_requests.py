"""A change that can make a request fail, or move a Type, is in the plan. tests/real_slurm shows what Slurm refuses."""

import dataclasses
import shutil

import pytest

from tests.audit.sites import (
    A100,
    BASE,
    CGROUP_CONF,
    CONFINING,
    COUNTS,
    GRES_CONF,
    SLURM_CONF,
    V100,
    lines,
    node,
    node_lines,
    site,
    tree,
)
from tests.deploy.runs import play
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine

CONFINED = {CGROUP_CONF: "ConstrainDevices=yes\n"}


def with_gpus_on(*sockets):
    return Machine("n1", Cpus(), [Gpu(at(rank + 1), rank, socket) for rank, socket in enumerate(sockets)])


def untyped(version="22.05", **slurm):
    return {"settings": {"slurm": {"typed": False, "version": version, **slurm}}, "replace_foreign": True}


# The site's Cores=, the sockets that the GPUs are really on, and what the plan says.
NARROWED_CORES = {
    "out of range": (("0-3,8-11", "4-7,12-15"), (0, 1), "the GPUs get Cores="),
    "two sockets to one": (("0-3", "4-7"), (0, 0), "gpu:2 is near 50% of the cores, and was near 100%"),
}


def site_with_cores(folder, cores, sockets):
    gres_conf = lines(*(f"{minor} Cores={each}" for minor, each in enumerate(cores)))
    return site(folder, {SLURM_CONF: BASE + node_lines(), GRES_CONF: gres_conf}, with_gpus_on(*sockets))


@pytest.mark.parametrize(("cores", "sockets", "said"), NARROWED_CORES.values(), ids=NARROWED_CORES)
@pytest.mark.parametrize("way_on", [untyped(cores=False), untyped() | {"allow": "cores"}], ids=["keep", "allow"])
def test_mended_cores_that_refuse_large_jobs_need_consent(tmp_path, cores, sockets, said, way_on):
    cluster = site_with_cores(tmp_path, cores, sockets)
    run = play(cluster, failed=["n1"], **untyped())
    assert run.holds == {"not-asked-for": "n1"} and said in run.refusals
    assert "slurm.cores: false" in run.refusals and "gresgen_allow=cores" in run.refusals
    assert "n1" in play(cluster, **way_on).changed


@pytest.mark.parametrize(
    ("cores", "version"),
    [(("4-7", "0-3"), "22.05"), (("0-3", "0-3"), "22.05"), (("0-3,8-11", "4-7,12-15"), "24.11")],
    ids=["crossed", "one socket to two", "the node is invalid today"],
)
def test_mended_cores_that_leave_jobs_as_many_need_none(tmp_path, cores, version):
    assert "becomes Cores=0-3 4-7" in play(site_with_cores(tmp_path, cores, (0, 1)), **untyped(version)).fleet["plan"]


def two_types(folder, minors=(0, 1), names=("fast", "old")):
    slurm_conf = BASE + CONFINING + "GresTypes=gpu\nInclude nodes.conf\n"
    files = {
        SLURM_CONF: slurm_conf,
        "/etc/slurm/nodes.conf": f"NodeName=n1 {COUNTS} Gres=gpu:{names[0]}:1,gpu:{names[1]}:1\n",
        GRES_CONF: lines(f"0 Type={names[0]} Cores=0-3", f"1 Type={names[1]} Cores=4-7"),
    }
    return site(folder, files | CONFINED, node("n1", minors, (A100, V100)))


def pinned(a100, v100):
    return {"settings": {"types": {A100: a100, V100: v100}}, "replace_foreign": True}


def test_a_mistaken_pin_does_not_move_a_type_unasked(tmp_path):
    cluster = two_types(tmp_path)
    run = play(cluster, failed=["n1"], **pinned("old", "fast"))
    assert f"the Type fast moves from the cards at {at(1)} to those at {at(2)}" in run.refusals
    assert "moves" not in play(cluster, **pinned("fast", "old")).text
    assert play(cluster, failed=["n1"], **pinned("old", "fast")).holds == {"not-asked-for": "n1"}
    assert "types: the Type old moves" in play(cluster, allow="types", **pinned("old", "fast")).fleet["plan"]


def test_types_go_back_to_their_cards_without_consent(tmp_path):
    crossed = two_types(tmp_path / "crossed", (1, 0), ("a100", "v100"))
    assert "binding: the Type a100 moves" in play(crossed, **pinned("a100", "v100")).fleet["plan"]
    cluster = two_types(tmp_path / "renumbered")
    play(cluster, **pinned("fast", "old"))
    cluster.put(node("n1", (1, 0), (A100, V100)))
    assert "the Type fast moves" in play(cluster, **pinned("fast", "old")).fleet["plan"]


def test_the_plan_names_the_variables_that_jobs_lose_with_our_flags(tmp_path):
    gpus = [Gpu(at(rank + 1), 128 + rank, rank, "AMD Instinct MI210", vendor="amd") for rank in range(2)]
    files = {SLURM_CONF: BASE + node_lines(), GRES_CONF: "Name=gpu File=/dev/dri/renderD[128-129]\n"}
    cluster = site(tmp_path, files, Machine("n1", Cpus(), gpus))
    said = play(cluster, **untyped(cores=False)).fleet["plan"]
    assert "jobs no longer get ZE_AFFINITY_MASK, CUDA_VISIBLE_DEVICES, GPU_DEVICE_ORDINAL" in said


@pytest.mark.parametrize("in_run", [["n1", "n2"], ["n1"]], ids=["by UUID", "by NodeHostname"])
def test_two_nodes_of_one_machine_do_not_close_each_others_cards(tmp_path, in_run):
    gpus = [Gpu(at(rank + 1), rank, rank, uuid=f"GPU-{rank}0000000-1111-2222-3333-444444444444") for rank in range(2)]
    on_one_host = "" if len(in_run) > 1 else " NodeHostname=box Port=[7001-7002]"
    files = {
        SLURM_CONF: f"{BASE}GresTypes=gpu\nNodeName=n[1-2] {COUNTS} Gres=gpu:2{on_one_host}\n",
        GRES_CONF: "NodeName=n1 Name=gpu File=/dev/nvidia0\nNodeName=n2 Name=gpu File=/dev/nvidia1\n",
    }
    cluster = site(tmp_path, files, *(Machine(name, Cpus(), gpus) for name in in_run))
    before, options = tree(cluster), untyped(cores=False)
    options["settings"]["overrides"] = [{"nodes": "n1", "withhold": [at(2)]}, {"nodes": "n2", "withhold": [at(1)]}]
    run = play(cluster, failed=in_run, allow="gpus", **options)
    assert run.holds["shared-machine"] == run.fleet["held"] and "`targets: []`" in run.refusals
    assert {path for path in tree(cluster).keys() - before.keys() if "/roots/n" in str(path)} == set()
    options["settings"]["overrides"] = [{"nodes": "n[1-2]", "targets": []}]
    play(cluster, **options)
    assert cluster.file("n1", GRES_CONF).read_text() == files[GRES_CONF]


def four_gpus(model=A100):
    return node("n1", range(4), [model] * 4)


@pytest.mark.parametrize(
    ("machine", "gres", "said"),
    [
        (four_gpus(V100), "gpu:v100:4", "gpu:a100:4 becomes gpu:v100:4"),
        (dataclasses.replace(four_gpus(), gpus=four_gpus().gpus[:3]), "gpu:a100:3", "gpu:a100:4 becomes gpu:a100:3"),
    ],
    ids=["swapped cards", "four to three"],
)
def test_the_plan_tells_what_jobs_had_before_the_site_edited_its_gres(tmp_path, machine, gres, said):
    options = {"settings": {"types": {A100: "a100", V100: "v100"}}, "accept": "n1"}
    cluster = site(tmp_path, {SLURM_CONF: BASE + node_lines("gpu:a100:4")}, four_gpus())
    play(cluster, **options)
    cluster.put(machine)
    held = play(cluster, failed=["n1"], **options)
    assert f"Gres={gres}" in held.refusals and held.fleet["plan"] == ""
    for host in cluster.hosts:
        cluster.seed(host, SLURM_CONF, BASE + node_lines(gres))
    run = play(cluster, **options)
    assert run.fleet["plan"].splitlines()[2:] == [f"    binding: in gres.conf, {said}, as the node line has it"]
    assert run.fleet["drain"] == "n1"


def with_tmp_disk(mib):
    return {"settings": {"slurm": {"node_parameters": {"TmpDisk": mib}}}}


def test_a_tmp_disk_that_a_node_lacks_is_not_written(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: f"{BASE}TmpFS=/scratch\nInclude nodes.conf\n"})
    cluster.file("n1", "/scratch").mkdir()
    play(cluster)
    size = shutil.disk_usage(tmp_path).total >> 20
    assert play(cluster, "head", **with_tmp_disk(size + 1)).holds == {"node-missing": "n1"}
    run = play(cluster, failed=["n1"], **with_tmp_disk(size + 1))
    assert run.holds == {"tmp-disk-too-small": "n1"} and f"Its /scratch has {size} MiB" in run.refusals
    assert "TmpDisk" not in cluster.file("head", "/etc/slurm/nodes.conf").read_text()
    assert f"gains TmpDisk={size}" in play(cluster, **with_tmp_disk(size)).fleet["plan"]
