"""Rules about slurm.conf and cgroup.conf, and about which nodes the files name."""

import os
from collections import Counter
from typing import NamedTuple

from gresgen.formats.sources import Source, SourceLocation
from gresgen.lint.context import Context
from gresgen.lint.findings import Hits, RuleSet, clip
from gresgen.lint.slurm import values
from gresgen.lint.slurm.gres_conf import GresConf
from gresgen.lint.slurm.slurm_conf import SlurmConf
from gresgen.util.hostlist import fold

TRES_KINDS = {"billing", "cpu", "energy", "mem", "node", "pages", "vmem"}
NAMED_TRES_KINDS = {"bb", "fs", "gres", "ic", "license"}


class Cluster(NamedTuple):
    slurm: SlurmConf
    gres: GresConf | None
    context: Context
    nodes_conf: Source | None = None

    @property
    def types(self) -> list[str]:
        return self.slurm.gres_types() or []

    @property
    def shared_types(self) -> list[str]:
        return [name for name in self.types if values.is_shared(name, self.context.newest.slurmd)]

    @property
    def tres(self) -> list[str]:
        return [name for name in self.slurm.value("accountingstoragetres").lower().split(",") if name]

    def at(self, key: str) -> SourceLocation:
        return self.slurm.settings[key].place


RULES: RuleSet[Cluster] = RuleSet("slurm.conf and cgroup.conf")


def lists_all_nodes(slurm: SlurmConf) -> bool:
    """MaxNodeCount lets nodes join that have no line."""
    return slurm.complete and bool(slurm.node_lines) and "maxnodecount" not in slurm.settings


@RULES.rule("shares-need-gpu-type", "fatal", reason="Both daemons exit.", fix="Add gpu to GresTypes.")
def shares_need_gpu_type(cluster: Cluster) -> Hits:
    for name in cluster.shared_types if "gpu" not in cluster.types else ():
        yield cluster.at("grestypes"), f"GresTypes has {name} without gpu"


@RULES.rule("shares-need-cons-tres", "fatal", reason="The controller exits.", fix="Set SelectType=select/cons_tres.")
def shares_need_cons_tres(cluster: Cluster) -> Hits:
    by_default = "select/linear" if cluster.slurm.whole and cluster.context.newest.slurmd < "23.11" else ""
    selector = cluster.slurm.value("selecttype") or by_default
    for name in cluster.shared_types if selector.endswith(("linear", "cons_res")) else ():
        yield cluster.at("grestypes"), f"GresTypes has {name}, and SelectType is {clip(selector)}"


@RULES.rule(
    "cons-res-removed",
    "fatal",
    since="23.11",
    reason="The plugin is gone, so the daemons exit.",
    fix="Set SelectType=select/cons_tres.",
)
def cons_res_removed(cluster: Cluster) -> Hits:
    if cluster.slurm.value("selecttype").endswith("cons_res"):
        yield cluster.at("selecttype"), "SelectType is select/cons_res"


@RULES.rule(
    "gres-types-collide",
    "fatal",
    reason="Slurm tells GRES apart by a weak hash of their names, and exits when two have the same.",
    fix="Rename one of them.",
)
def gres_types_collide(cluster: Cluster) -> Hits:
    seen: dict[int, str] = {}
    for name in cluster.types:
        if (other := seen.setdefault(values.name_hash(name), name)) != name:
            yield cluster.at("grestypes"), f"{clip(other)} and {clip(name)} have the same hash"


@RULES.rule("gres-types-repeated", "none", reason="Slurm logs an error at each start.", fix="List it once.")
def gres_types_repeated(cluster: Cluster) -> Hits:
    for name, times in Counter(cluster.types).items():
        if times > 1:
            yield cluster.at("grestypes"), f"GresTypes lists {clip(name)} {times} times"


@RULES.rule(
    "gres-undeclared",
    "none",
    reason="Slurm ignores it, so no job can ask for it, and its devices stay open to all jobs.",
    fix="Add the name to GresTypes, in the same letter case.",
)
def gres_undeclared(cluster: Cluster) -> Hits:
    if cluster.slurm.gres_types() is None:
        return
    exact = set(cluster.types)
    for node_line in cluster.slurm.node_lines:
        for name in {promise.name for promise in node_line.spec.promises} - exact:
            yield node_line.place, f"Gres= has {clip(name)}, and GresTypes does not"
    any_case = {"", *map(str.lower, exact)}
    for line in cluster.gres.lines if cluster.gres else ():
        if line.entry.name not in any_case:
            yield line.place, f"Name={clip(line.entry.name)} is not in GresTypes"


@RULES.rule(
    "gres-mixes-types",
    "fatal",
    reason="slurmd exits.",
    fix="Give every entry of that name in Gres= a type, or none.",
)
def gres_mixes_types(cluster: Cluster) -> Hits:
    declared = cluster.slurm.gres_types()
    for line in cluster.slurm.node_lines:
        promises = [promise for promise in line.spec.promises if promise.amount]
        typed = {promise.name for promise in promises if promise.type}
        for name in typed & {promise.name for promise in promises if not promise.type}:
            if declared is None or name in declared:
                yield line.place, f"Gres= has {clip(name)} both with and without a type"


@RULES.rule(
    "tres-invalid",
    "fatal",
    reason="The controller exits.",
    fix="Write a GRES as gres/NAME or gres/NAME:TYPE.",
)
def tres_invalid(cluster: Cluster) -> Hits:
    for tres in cluster.tres:
        kind, _, name = tres.partition("/")
        if tres not in TRES_KINDS and not (kind in NAMED_TRES_KINDS and name):
            yield cluster.at("accountingstoragetres"), f"{clip(tres)} is not a TRES"


@RULES.rule(
    "tres-need-database",
    "fatal",
    since="20.11",
    reason="The controller exits.",
    fix="Set AccountingStorageType=accounting_storage/slurmdbd, or drop the GRES from AccountingStorageTRES.",
)
def tres_need_database(cluster: Cluster) -> Hits:
    if cluster.slurm.whole and "slurmdbd" not in cluster.slurm.value("accountingstoragetype"):
        for tres in (tres for tres in cluster.tres if tres.startswith("gres/")):
            yield cluster.at("accountingstoragetres"), f"{clip(tres)} is tracked without slurmdbd"


@RULES.rule(
    "tres-lack-gpu",
    "none",
    reason="Jobs that ask for GPUs without a type are then not counted, and no limit holds them.",
    fix="Add gres/gpu to AccountingStorageTRES.",
)
def tres_lack_gpu(cluster: Cluster) -> Hits:
    if "gres/gpu" in cluster.tres:
        return
    if any(tres.startswith("gres/gpu:") for tres in cluster.tres):
        yield cluster.at("accountingstoragetres"), "GPU types are tracked, and plain gres/gpu is not"
    elif cluster.slurm.whole and "gpu" in cluster.types and "slurmdbd" in cluster.slurm.value("accountingstoragetype"):
        yield cluster.at("accountingstoragetype"), "the database does not track gres/gpu"


@RULES.rule(
    "devices-unconstrained",
    "none",
    reason="Every job can then open every GPU, and only CUDA_VISIBLE_DEVICES keeps jobs apart.",
    fix="Set both ConstrainDevices=yes in cgroup.conf and TaskPlugin=task/cgroup in slurm.conf.",
)
def devices_unconstrained(cluster: Cluster) -> Hits:
    slurm = cluster.slurm
    if slurm.cgroup is None or "gpu" not in cluster.types:
        return
    if slurm.asks_constraint() and slurm.has_cgroup_tasks() is False:
        yield slurm.cgroup["constraindevices"].place, "ConstrainDevices=yes does nothing without task/cgroup"
    elif slurm.has_cgroup_tasks() and not slurm.asks_constraint():
        yield cluster.at("taskplugin"), "task/cgroup is on, and cgroup.conf lacks ConstrainDevices=yes"


@RULES.rule(
    "gres-conf-missing",
    "none",
    reason="The controller drains a GPU node that has no gres.conf. If the nodes have their own, it was not checked.",
    fix="Put gres.conf beside slurm.conf.",
)
def gres_conf_missing(cluster: Cluster) -> Hits:
    slurm = cluster.slurm
    if cluster.gres or not slurm.whole or "gpu" not in cluster.types:
        return
    line = next((line for line in slurm.node_lines if any(p.name == "gpu" for p in line.spec.promises)), None)
    if line and not os.path.exists(os.path.join(os.path.dirname(slurm.sources[0].path), "gres.conf")):
        yield line.place, "Gres= has gpu, and there is no gres.conf"


@RULES.rule(
    "nodes-not-included",
    "none",
    reason="Slurm does not read the file, and lint has not checked it.",
    fix="Add Include nodes.conf to slurm.conf, or remove the file.",
)
def nodes_not_included(cluster: Cluster) -> Hits:
    nodes, slurm = cluster.nodes_conf, cluster.slurm
    if nodes and slurm.complete and all(source.text != nodes.text for source in slurm.sources):
        yield SourceLocation(nodes, 1), "slurm.conf does not include this file"


@RULES.rule(
    "node-undefined",
    "none",
    reason="No node uses the line. Names match in their letter case, and DEFAULT and ALL mean nothing in gres.conf.",
    fix="Correct the name, or define the node in slurm.conf.",
)
def node_undefined(cluster: Cluster) -> Hits:
    if cluster.gres and lists_all_nodes(cluster.slurm):
        for names, positions in cluster.gres.blocks.values():
            if unknown := [name for name in names if name not in cluster.slurm.line_of]:
                yield cluster.gres.lines[positions[0]].place, f"slurm.conf has no line for {clip(fold(unknown))}"


@RULES.rule(
    "node-left-out",
    "none",
    reason="Slurm schedules none of their GPUs.",
    fix="Add their lines, or retire their facts.",
)
def node_left_out(cluster: Cluster) -> Hits:
    slurm, gres, fleet = cluster.slurm, cluster.gres, cluster.context.fleet
    if fleet and lists_all_nodes(slurm):
        place, named = slurm.node_lines[0].place, set(slurm.line_of)
    elif fleet and gres and gres.complete and not (gres.common or gres.autodetect):
        place, named = gres.start, {name for names, _ in gres.blocks.values() for name in names}
    else:
        return
    classes = (names for kind, names in fleet.classes.items() if kind.gpus and "slurm" in kind.settings.targets)
    if missing := [name for names in classes for name in names if name not in named]:
        yield place, f"the facts show GPUs on {clip(fold(missing), 200)}, for which there is no line"


@RULES.rule(
    "file-on-some-nodes",
    "none",
    reason="The controller logs an error, and cannot treat the GRES alike on all nodes.",
    fix="Give the name a File on all nodes, or on none.",
)
def file_on_some_nodes(cluster: Cluster) -> Hits:
    if cluster.gres is None:
        return
    with_file: dict[str, str] = {}
    without: dict[str, tuple[str, SourceLocation]] = {}
    for listed, (_, positions) in cluster.gres.blocks.items():
        for place, entry, _ in map(cluster.gres.lines.__getitem__, positions):
            if entry.has_file:
                with_file[entry.name] = listed
            else:
                without[entry.name] = listed, place
    for name, (listed, place) in without.items():
        if name not in ("", "gpu", "mps", "shard") and with_file.get(name, listed) != listed:
            yield place, f"{clip(name)} has no File here, and has one on {clip(with_file[name])}"
