"""Seeded random sites that work."""

import random
from dataclasses import dataclass, replace

import yaml

from gresgen.bundle import program
from tests.adopt import steps
from tests.support import RELEASES
from tests.working_cluster import starts
from tests.working_cluster.judge import BOOT_PROGRAM
from tests.working_cluster.site import CPUS, Site, cpu_node, gpu_node
from tests.working_cluster.without_ansible import as_in_inventory

# How an inventory may call a node whose name is gpu01.
INVENTORY_NAMES = ["gpu0{}", "gpu0{}.cluster.example", "192.0.2.1{}", "GPU0{}"]
GRES_CONFS = {
    "cores": "{nodes}Name=gpu {type}File=/dev/nvidia[0-1] Cores=0-3\n"
    "{nodes}Name=gpu {type}File=/dev/nvidia[2-3] Cores=4-7\n",
    "no cores": "{nodes}Name=gpu {type}File=/dev/nvidia[0-3]\n",
    "autodetect": "AutoDetect=nvml\n",
}


@dataclass
class Layout:
    # Who wrote gres.conf: the site, gresgen, or gresgen 0.1.0. An adopted site has had adopt, and no install yet.
    author: str
    release: str = "24.11"
    configless: bool = False
    # Whether the node lines are in an included nodes.conf, or in slurm.conf.
    included: bool = True
    # Whether hosts are told which files they need not get, as the docs advise for the last two.
    told: bool = False
    inventory_name: str = INVENTORY_NAMES[0]
    gres_conf: str = "cores"
    names_in_gres_conf: bool = True
    typed: bool = True
    minors_of_gpu02: tuple = (0, 1, 2, 3)
    # Any of shards, scratch, parameters, partition, prolog, login, cpu node and cpu node in inventory.
    extras: tuple = ()
    shared: tuple = ()
    read_only: tuple = ()


def random_layout(seed):
    rng = random.Random(f"layout {seed}")
    layout = _random_files(rng)
    chances = {"/usr/local": 0.35, "/etc/slurm": 0 if layout.configless else 0.35}
    shared = tuple(folder for folder, chance in chances.items() if rng.random() < chance)
    return replace(layout, shared=shared, read_only=("/usr/local",) if rng.random() < 0.2 else ())


def _random_files(rng):
    author = rng.choices(["site", "adopted site", "gresgen", "gresgen 0.1.0"], [3, 3, 4, 1])[0]
    configless = rng.random() < 0.35
    if author == "gresgen 0.1.0":
        return Layout(author, configless=configless, told=configless)
    extras = [name for name in ("shards", "scratch", "parameters", "partition", "prolog") if rng.random() < 0.35]
    # Without a slurm.conf nothing tells a login host from a new node.
    extras += rng.choice(
        [[], [], [], ["cpu node"], ["cpu node", "cpu node in inventory"], [] if configless else ["login"]]
    )
    return Layout(
        author,
        # The newest release is not everywhere, and a seed gives the same history wherever it runs.
        release=rng.choice(RELEASES[1:3]),
        configless=configless,
        included=rng.random() < 0.7,
        told=rng.random() < 0.5,
        inventory_name=rng.choices(INVENTORY_NAMES, [3, 1, 1, 1])[0],
        # Adopt gives no Cores= to a site that has none, and the judge wants every job near its GPU.
        gres_conf=rng.choice([each for each in GRES_CONFS if (each, author) != ("no cores", "adopted site")]),
        names_in_gres_conf=rng.random() < 0.6,
        typed=rng.random() < 0.8,
        minors_of_gpu02=rng.choice([(0, 1, 2, 3), (3, 2, 1, 0)]),
        extras=tuple(extras),
    )


def build(layout, folder):
    """The site, and the settings that keep all that its users have. Its first backup is the nodes' image."""
    if layout.author == "gresgen 0.1.0":
        site, settings = starts.installed_by_first_release(folder, "settings", layout.configless)
        for node in site.nodes if "/usr/local" in layout.shared else ():
            # The sample's boot program checks nothing, so a node would seem to break once another host upgrades it.
            # Today's stands in for it, and makes the checks that the old boot.conf asks for.
            site.seed(node, BOOT_PROGRAM, f"#!/usr/bin/env python3\n# Written by gresgen.\n{program('boot')}")
    else:
        site, settings = _hand_written(layout, folder), _keeping(layout)
    for host in site.machines if layout.told else ():
        if layout.configless and host in site.nodes:
            site.variables[host] = {"gresgen_slurm_dir": ""}
        elif not layout.included:
            site.variables[host] = {"gresgen_slurm_nodes_conf": ""}
    site.back_up()
    if layout.author == "gresgen":
        settings |= {"programs_folder": "/opt/gresgen"} if layout.read_only else {}
        starts.adopt(site, settings, allow=["accounting", "cores", "partitions", "other-lines"])
    for folder in layout.shared:
        site.move_to_file_server(folder)
    for folder in layout.read_only:
        site.keep_read_only(folder)
    if layout.author == "adopted site":
        site.send_configless_files()
        steps.adopt(as_in_inventory(site))
        # A play without settings would find the file.
        settings = yaml.safe_load((site.folder / "gresgen.yml").rename(site.folder / "adopted.yml").read_text())
    return site, settings


def _hand_written(layout, folder):
    extras, nodes = layout.extras, [gpu_node("gpu01"), gpu_node("gpu02", layout.minors_of_gpu02)]
    nodes += [cpu_node("cpu01")] if "cpu node" in extras else []
    site = Site(folder, *nodes, release=layout.release, configless=layout.configless)
    site.inventory_names = {f"gpu0{number}": layout.inventory_name.format(number) for number in (1, 2)}
    if "cpu node" in extras and "cpu node in inventory" not in extras:
        del site.hosts["cpu01"]
    if "login" in extras:
        site.add(gpu_node("login", minors=[0]))
    # A line that names no node is also for the node without GPUs.
    names = "NodeName=gpu[01-02] " if layout.names_in_gres_conf or "cpu node" in extras else ""
    gres = {"gpu": "gpu:a100:4" if layout.typed else "gpu:4"}
    gres_conf = GRES_CONFS[layout.gres_conf].format(nodes=names, type="Type=a100 " if layout.typed else "")
    if "shards" in extras:
        gres["shard"] = "shard:8"
        gres_conf += "NodeName=gpu[01-02] Name=shard Count=8\n"
    if "scratch" in extras:
        gres["scratch"] = "scratch:10G"
        gres_conf += "NodeName=gpu[01-02] Name=scratch Count=10G Flags=CountOnly\n"
    parameters = "RealMemory=250000" + (" Weight=10 Features=ib" if "parameters" in extras else "")
    node_lines = f"GresTypes={','.join(gres)}\nNodeName=gpu[01-02] {CPUS} {parameters} Gres={','.join(gres.values())}\n"
    node_lines += "PartitionName=short Nodes=gpu[01-02]\n" if "partition" in extras else ""
    first = site.write_own_prolog() if "prolog" in extras else ""
    first += f"NodeName=cpu01 {CPUS} RealMemory=250000\n" if "cpu node" in extras else ""
    return site.write_slurm_files(node_lines, gres_conf, layout.included, first)


def _keeping(layout):
    slurm = {"node_parameters": {"RealMemory": 250000}}
    if "parameters" in layout.extras:
        slurm["node_parameters"] |= {"Weight": 10, "Features": "ib"}
    if "shards" in layout.extras:
        slurm["shards"] = {"per_gpu": 2}
    if "scratch" in layout.extras:
        slurm["gres"] = [{"name": "scratch", "count": "10G"}]
    return {"types": {"*A100*": "a100"}, "slurm": slurm}
