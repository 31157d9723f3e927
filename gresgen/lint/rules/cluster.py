"""Rules about slurm.conf and cgroup.conf, and about which nodes the files name."""

import itertools
import os
from collections import Counter

from gresgen.cluster import cuda_order
from gresgen.cluster.partitions import partitions_of
from gresgen.cluster.slurm_conf import NodeLine
from gresgen.cluster.view import ClusterView
from gresgen.common.gres_values import is_shared, name_hash
from gresgen.common.order_scripts import PROLOG
from gresgen.formats.problems import clip
from gresgen.formats.slurm import pairs_of
from gresgen.formats.slurm_keys import PARTITION_LINE, keys_of
from gresgen.formats.sources import SourceLocation
from gresgen.lint.findings import Hits, RuleSet
from gresgen.util.hostlist import fold

TRES_KINDS = {"billing", "cpu", "energy", "mem", "node", "pages", "vmem"}
NAMED_TRES_KINDS = {"bb", "fs", "gres", "ic", "license"}

RULES: RuleSet[ClusterView] = RuleSet("slurm.conf and cgroup.conf", fatal_reason="The controller exits.")


def _shared_types(cluster: ClusterView) -> list[str]:
    return [name for name in cluster.gres_types if is_shared(name, cluster.newest_release.slurmd)]


def _tracked_tres(cluster: ClusterView) -> list[str]:
    return [name for name in cluster.slurm_conf.value("accountingstoragetres").lower().split(",") if name]


@RULES.fatal(reason="Both daemons exit.", fix="Add gpu to GresTypes.")
def shares_need_gpu_type(cluster: ClusterView) -> Hits:
    for name in _shared_types(cluster):
        if "gpu" not in cluster.gres_types:
            yield cluster.slurm_conf.settings["grestypes"].place, f"GresTypes has {name} without gpu"


@RULES.fatal(fix="Set SelectType=select/cons_tres.")
def shares_need_cons_tres(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    selector = slurm.select_type(cluster.newest_release.slurmd)
    for name in _shared_types(cluster):
        if selector.endswith(("linear", "cons_res")):
            yield slurm.settings["grestypes"].place, f"GresTypes has {name}, and SelectType is {clip(selector)}"


@RULES.fatal(since="23.11", reason="The plugin is gone, so the daemons exit.", fix="Set SelectType=select/cons_tres.")
def cons_res_removed(cluster: ClusterView) -> Hits:
    if cluster.slurm_conf.value("selecttype").endswith("cons_res"):
        yield cluster.slurm_conf.settings["selecttype"].place, "SelectType is select/cons_res"


@RULES.fatal(
    reason="Slurm tells GRES apart by a weak hash of their names, and exits when two have the same.",
    fix="Rename one of them.",
)
def gres_types_collide(cluster: ClusterView) -> Hits:
    seen: dict[int, str] = {}
    for name in cluster.gres_types:
        if (other := seen.setdefault(name_hash(name), name)) != name:
            yield cluster.slurm_conf.settings["grestypes"].place, f"{clip(other)} and {clip(name)} have the same hash"


@RULES.warning(reason="Slurm logs an error at each start.", fix="List it once.")
def gres_types_repeated(cluster: ClusterView) -> Hits:
    for name, times in Counter(cluster.gres_types).items():
        if times > 1:
            yield cluster.slurm_conf.settings["grestypes"].place, f"GresTypes lists {clip(name)} {times} times"


@RULES.warning(
    reason="Slurm ignores it, so no job can ask for it, and its devices stay open to all jobs.",
    fix="Add the name to GresTypes, in the same letter case.",
)
def gres_undeclared(cluster: ClusterView) -> Hits:
    if cluster.slurm_conf.gres_types() is None:
        return
    exact = set(cluster.gres_types)
    for node_line in cluster.slurm_conf.node_lines:
        for name in {request.name for request in node_line.spec.requests} - exact:
            yield node_line.place, f"Gres= has {clip(name)}, and GresTypes does not"
    any_case = {"", *map(str.lower, exact)}
    for line in cluster.gres_conf.lines:
        if line.entry.name not in any_case:
            yield line.place, f"Name={clip(line.entry.name)} is not in GresTypes"


@RULES.fatal(reason="slurmd exits.", fix="Give every entry of that name in Gres= a type, or none.")
def gres_mixes_types(cluster: ClusterView) -> Hits:
    declared = cluster.slurm_conf.gres_types()
    for line in cluster.slurm_conf.node_lines:
        requests = [request for request in line.spec.requests if request.amount]
        typed = {request.name for request in requests if request.type}
        for name in typed & {request.name for request in requests if not request.type}:
            if declared is None or name in declared:
                yield line.place, f"Gres= has {clip(name)} both with and without a type"


@RULES.fatal(fix="Give the node a line, or take it out of the partition or its NodeSet.")
def partition_node_undefined(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    if slurm.is_main_config:
        for partition in partitions_of(slurm):
            if unknown := partition.listed.difference(slurm.line_of):
                message = f"partition {clip(partition.name)} names {clip(fold(unknown), 200)}, which no line defines"
                yield partition.place, message


@RULES.fatal(fix="Keep one line for each partition.")
def partition_defined_twice(cluster: ClusterView) -> Hits:
    seen: dict[str, SourceLocation] = {}
    for place, _, name, _ in cluster.slurm_conf.lines_with("partitionname"):
        if name in seen and name.upper() != "DEFAULT":
            yield place, f"partition {clip(name)} is also defined at {seen[name]}"
        seen.setdefault(name, place)


@RULES.fatal(
    before="23.02",
    reason="The controller exits without a partition. Up to 20.11 it first drops each that has a bad value.",
    fix="Add a partition, or correct the value.",
)
def no_partition_left(cluster: ClusterView) -> Hits:
    lines = cluster.slurm_conf.lines_with("partitionname")
    if not lines and cluster.slurm_conf.is_main_config:
        yield SourceLocation(cluster.slurm_sources[0], 1), "there is no PartitionName line"
    elif len(lines) == 1 and cluster.slurm_conf.is_main_config and cluster.newest_release.slurmd < "21.08":
        from gresgen.formats.slurm_values import DROPS_PARTITION, KINDS

        for name, value in pairs_of(lines[0].rest).items():
            key = keys_of(PARTITION_LINE).get(name)
            if key and key.kind in DROPS_PARTITION and KINDS[key.kind].judge(value, cluster.newest_release.slurmd):
                yield lines[0].place, f"the only partition has {key.word.name}={clip(value)}"


@RULES.fatal(reason="Both daemons exit.", fix="Add ClusterName, with the name that the cluster has had so far.")
def cluster_name_missing(cluster: ClusterView) -> Hits:
    if cluster.slurm_conf.is_main_config and "clustername" not in cluster.slurm_conf.settings:
        yield SourceLocation(cluster.slurm_sources[0], 1), "there is no ClusterName"


@RULES.fatal(fix="Count CPUs, cores or sockets under select/cons_tres, and at most CR_Memory under select/linear.")
def select_parameters_unfit(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    selector, words = slurm.value("selecttype"), slurm.words_of("selecttypeparameters")
    counts_cpus = any(word.removesuffix("_memory") in ("cr_cpu", "cr_core", "cr_socket") for word in words)
    is_consumable = selector in ("select/cons_tres", "select/cons_res")
    if (selector == "select/linear" and counts_cpus) or (is_consumable and "cr_memory" in words and not counts_cpus):
        statement = slurm.settings["selecttypeparameters"]
        yield statement.place, f"{statement.key}={clip(statement.value)} does not go with {selector}"
    elif is_consumable and not words and slurm.is_main_config and cluster.newest_release.slurmd < "21.08":
        yield slurm.settings["selecttype"].place, f"in this release {selector} needs SelectTypeParameters"


@RULES.fatal(
    reason="Both daemons exit.",
    fix="Give a PreemptType one of CANCEL, REQUEUE and SUSPEND,GANG as its PreemptMode, or remove both keys.",
)
def preemption_unfit(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    plugin, words = slurm.value("preempttype") or "preempt/none", slurm.words_of("preemptmode")
    modes = words & {"cancel", "requeue", "suspend"}
    statement = slurm.settings.get("preemptmode") or slurm.settings.get("preempttype")
    if not (statement and slurm.is_main_config):
        return
    if "suspend" in modes and "gang" not in words:
        yield statement.place, "PreemptMode has SUSPEND without GANG"
    elif modes and plugin == "preempt/none":
        yield statement.place, f"PreemptMode={clip(statement.value)} has no PreemptType"
    elif words <= {"off", "within"} and plugin in ("preempt/partition_prio", "preempt/qos"):
        yield statement.place, f"PreemptType is {plugin}, and PreemptMode is off"
    elif words == {"gang"} and plugin == "preempt/partition_prio":
        yield statement.place, f"PreemptType is {plugin}, and PreemptMode has only GANG"


@RULES.warning(
    reason="Slurm logs an error, and schedules the number that the sockets, cores and threads make.",
    fix="Count sockets, cores and threads as slurmd -C does, or render the node line.",
)
def cpus_reset(cluster: ClusterView) -> Hits:
    for place, _, spec in cluster.slurm_conf.node_lines:
        if spec.written_cpus not in (0, spec.cpus):
            counts = "Sockets={} CoresPerSocket={} ThreadsPerCore={}".format(*spec.topology)
            yield place, f"Slurm resets CPUs={spec.written_cpus} to {spec.cpus}, which {counts} make"


@RULES.warning(
    reason="Slurm takes such a node to have 1 MiB. It runs no job that asks for more, and one job can take it all.",
    fix="Add RealMemory, a little below what slurmd -C prints, or render the node line.",
)
def memory_unset(cluster: ClusterView) -> Hits:
    slurm, version = cluster.slurm_conf, cluster.newest_release.slurmd
    words = slurm.words_of("selecttypeparameters")
    by_default = not words and slurm.is_main_config and version >= "22.05" and "cons_" in slurm.select_type(version)
    if not (by_default or any(word.endswith("_memory") for word in words)):
        return
    unset = [line for line in slurm.node_lines if "realmemory" not in line.spec.pairs]
    partitions = partitions_of(slurm) if unset else []
    for line in unset:
        # A node in no partition, such as a login node, runs no jobs.
        if any(not each.members.isdisjoint(line.names) for each in partitions) if partitions else words:
            yield line.place, "Slurm schedules memory, and the line has no RealMemory"


@RULES.fatal(before="23.02", fix="Set CPUs to the number of cores or of threads, or leave it out.")
def cpus_count_sockets(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    if "cons_" in slurm.select_type(cluster.newest_release.slurmd):
        for place, _, spec in slurm.node_lines:
            if spec.cpus not in (spec.topology.cores, spec.topology.cpus):
                yield place, f"CPUs={spec.cpus} counts the sockets, and the line makes {spec.topology.cores} cores"


SET_TASK_PROLOG = (
    f"Set TaskProlog={PROLOG}, and run the play, which installs it. It also runs the prolog in slurm.task_prolog. "
    "A node with mixed models must get it at the same restart as lines in PCI order. With pyxis, a TaskProlog fails "
    "container jobs, so confine jobs instead, and silence this rule."
)


@RULES.warning(
    reason="Slurm does not set CUDA_DEVICE_ORDER. Without it CUDA counts the fastest GPU first, and not by PCI "
    "address, so a job can get another GPU than Slurm gave it.",
    fix=SET_TASK_PROLOG,
)
def cuda_order_unset(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    if not (slurm.is_main_config and "gpu" in cluster.gres_types and cuda_order.has_nvidia_gpus(cluster)):
        return
    # With facts, mixed-models-unordered says it of each node.
    if cluster.fleet or slurm.confines_jobs() or not any(map(_has_several_gpu_types, slurm.node_lines)):
        return
    if not (prolog := slurm.value("taskprolog")):
        yield (
            slurm.settings["grestypes"].place,
            "a node has several GPU Types, and no TaskProlog sets CUDA_DEVICE_ORDER",
        )
    elif cluster.prolog_sets_order is False:
        yield slurm.settings["taskprolog"].place, f"{clip(prolog)} does not set CUDA_DEVICE_ORDER=PCI_BUS_ID"


def _has_several_gpu_types(line: NodeLine) -> bool:
    return len({request.type for request in line.spec.requests if request.name == "gpu"}) > 1


@RULES.warning(
    reason="Slurm runs only the last TaskProlog.",
    fix="Keep one line. To run your own prolog from gresgen's, name it in slurm.task_prolog.",
)
def task_prolog_displaced(cluster: ClusterView) -> Hits:
    for earlier, later in itertools.pairwise(cluster.slurm_conf.lines_with("taskprolog")):
        if earlier.value != later.value:
            yield later.place, f"{clip(later.value)} displaces {clip(earlier.value)} of {earlier.place}"


@RULES.fatal(fix="Write a GRES as gres/NAME or gres/NAME:TYPE.")
def tres_invalid(cluster: ClusterView) -> Hits:
    for tres in _tracked_tres(cluster):
        kind, _, name = tres.partition("/")
        if tres not in TRES_KINDS and not (kind in NAMED_TRES_KINDS and name):
            yield cluster.slurm_conf.settings["accountingstoragetres"].place, f"{clip(tres)} is not a TRES"


@RULES.fatal(
    since="20.11",
    fix="Set AccountingStorageType=accounting_storage/slurmdbd, or take the GRES out of the list.",
)
def tres_need_database(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    if not slurm.is_main_config or "slurmdbd" in slurm.value("accountingstoragetype"):
        return
    for tres in _tracked_tres(cluster):
        if tres.startswith("gres/"):
            yield slurm.settings["accountingstoragetres"].place, f"{clip(tres)} is tracked without slurmdbd"
    nodes = ((line.place, line.spec.pairs.get("tresweights", "")) for line in slurm.node_lines)
    lines = slurm.lines_with("partitionname")
    partitions = ((line.place, pairs_of(line.rest).get("tresbillingweights", "")) for line in lines)
    for place, weights in itertools.chain(nodes, partitions):
        if "gres/" in weights.lower():
            yield place, f"{clip(weights)} weighs a GRES, which only slurmdbd can track"


@RULES.warning(
    reason="Jobs that ask for GPUs without a type are then not counted, and no limit holds them.",
    fix="Add gres/gpu to AccountingStorageTRES.",
)
def tres_lack_gpu(cluster: ClusterView) -> Hits:
    slurm, tracked = cluster.slurm_conf, _tracked_tres(cluster)
    if "gres/gpu" in tracked:
        return
    if any(tres.startswith("gres/gpu:") for tres in tracked):
        yield slurm.settings["accountingstoragetres"].place, "GPU types are tracked, and plain gres/gpu is not"
    elif slurm.is_main_config and "gpu" in cluster.gres_types and "slurmdbd" in slurm.value("accountingstoragetype"):
        yield slurm.settings["accountingstoragetype"].place, "the database does not track gres/gpu"


@RULES.warning(
    reason="Nothing is counted under that name, so a limit on it holds no job.",
    fix="Write the Type as the nodes' Gres= has it, or take it out of AccountingStorageTRES.",
)
def tres_type_unknown(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    typed = [tres for tres in _tracked_tres(cluster) if tres.startswith("gres/") and ":" in tres]
    if not (typed and slurm.lists_all_nodes()):
        return
    requests = (request for line in slurm.node_lines for request in line.spec.requests)
    offered = {f"gres/{request.name}:{request.type}".lower() for request in requests if request.type}
    for tres in typed:
        if tres not in offered:
            yield slurm.settings["accountingstoragetres"].place, f"{clip(tres)} is tracked, and no node has that Type"


@RULES.warning(
    reason="Every job can then open every GPU, and only CUDA_VISIBLE_DEVICES keeps jobs apart.",
    fix="Set both ConstrainDevices=yes in cgroup.conf and TaskPlugin=task/cgroup in slurm.conf.",
)
def devices_unconstrained(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    if slurm.cgroup is None or "gpu" not in cluster.gres_types:
        return
    if slurm.asks_constraint() and slurm.has_cgroup_tasks() is False:
        yield slurm.cgroup["constraindevices"].place, "ConstrainDevices=yes does nothing without task/cgroup"
    elif slurm.has_cgroup_tasks() and not slurm.asks_constraint():
        yield slurm.settings["taskplugin"].place, "task/cgroup is on, and cgroup.conf lacks ConstrainDevices=yes"


@RULES.warning(
    reason="The controller drains a GPU node that has no gres.conf. If the nodes have their own, it was not checked.",
    fix="Put gres.conf beside slurm.conf.",
)
def gres_conf_missing(cluster: ClusterView) -> Hits:
    slurm = cluster.slurm_conf
    if cluster.files.gres or not slurm.is_main_config or "gpu" not in cluster.gres_types:
        return
    line = next((line for line in slurm.node_lines if any(p.name == "gpu" for p in line.spec.requests)), None)
    if line and not cluster.opener.locate("gres.conf", os.path.dirname(cluster.slurm_sources[0].path), set()):
        yield line.place, "Gres= has gpu, and there is no gres.conf"


@RULES.warning(
    reason="Slurm does not read the file, and lint has not checked it.",
    fix="Add Include nodes.conf to slurm.conf, or remove the file.",
)
def nodes_not_included(cluster: ClusterView) -> Hits:
    nodes, slurm = cluster.files.nodes, cluster.slurm_conf
    if nodes and slurm.parsed_fully and all(source.text != nodes.text for source in cluster.slurm_sources):
        yield SourceLocation(nodes, 1), "slurm.conf does not include this file"


@RULES.warning(
    reason="No node uses the line. Names match in their letter case, and DEFAULT and ALL mean nothing in gres.conf.",
    fix="Correct the name, or define the node in slurm.conf.",
)
def node_undefined(cluster: ClusterView) -> Hits:
    if cluster.slurm_conf.lists_all_nodes():
        for names, positions in cluster.gres_conf.blocks.values():
            if unknown := [name for name in names if name not in cluster.slurm_conf.line_of]:
                yield cluster.gres_conf.lines[positions[0]].place, f"slurm.conf has no line for {clip(fold(unknown))}"


@RULES.warning(reason="Slurm schedules none of their GPUs.", fix="Add their lines, or retire their facts.")
def node_left_out(cluster: ClusterView) -> Hits:
    slurm, gres, fleet = cluster.slurm_conf, cluster.gres_conf, cluster.fleet
    if fleet and slurm.lists_all_nodes():
        place, named = slurm.node_lines[0].place, set(slurm.line_of)
    elif fleet and cluster.files.gres and gres.parsed_fully and not (gres.common or gres.autodetect):
        place, named = gres.start, {name for names, _ in gres.blocks.values() for name in names}
    else:
        return
    classes = (names for kind, names in fleet.classes.items() if kind.gpus and "slurm" in kind.settings.targets)
    named.update(cluster.name_in_facts.values())
    if missing := [name for names in classes for name in names if name not in named]:
        yield place, f"the facts show GPUs on {clip(fold(missing), 200)}, for which there is no line"


@RULES.warning(
    reason="The controller logs an error, and cannot treat the GRES alike on all nodes.",
    fix="Give the name a File on all nodes, or on none.",
)
def file_on_some_nodes(cluster: ClusterView) -> Hits:
    with_file: dict[str, str] = {}
    without: dict[str, tuple[str, SourceLocation]] = {}
    for listed, (_, positions) in cluster.gres_conf.blocks.items():
        for place, entry, _ in map(cluster.gres_conf.lines.__getitem__, positions):
            if entry.has_file:
                with_file[entry.name] = listed
            else:
                without[entry.name] = listed, place
    for name, (listed, place) in without.items():
        if name not in ("", "gpu", "mps", "shard") and with_file.get(name, listed) != listed:
            yield place, f"{clip(name)} has no File here, and has one on {clip(with_file[name])}"
