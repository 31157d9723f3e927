"""Rules for the blocks in topology.conf and topology.yaml."""

import functools
from collections import defaultdict

from gresgen.cluster.partitions import partitions_of
from gresgen.cluster.topology import DEFAULT_NAME, Block, BlockTopology, TopologyFile, TreeTopology
from gresgen.cluster.view import ClusterView
from gresgen.common.slurm_releases import Since, are_block_sizes
from gresgen.formats.problems import Problems, clip
from gresgen.formats.sources import Source, SourceLocation
from gresgen.lint.findings import Findings, Hits, RuleSet
from gresgen.lint.rules import reading, switches
from gresgen.util.hostlist import fold

PLUGIN_LINE = "TopologyPlugin=topology/block"


class Blocks:
    """One block topology, with the cluster that it is for."""

    def __init__(self, topology: BlockTopology, file: TopologyFile, view: ClusterView) -> None:
        self.topology, self.file, self.view = topology, file, view
        self.blocks, self.conf = topology.blocks, view.slurm_conf
        self.plugin = self.conf.value("topologyplugin").lower()
        self.placed = {name for block in self.blocks for name in block.nodes}

    def defined(self, block: Block) -> list[str]:
        """The block's nodes that have a line when the daemons start. Without slurm.conf, all are taken to have one."""
        return [name for name in block.nodes if name in self.conf.line_of or not self.conf.is_main_config]

    @functools.cached_property
    def rack_of(self) -> dict[str, str]:
        """By the facts. Empty without them."""
        if not self.view.fleet:
            return {}
        from gresgen.normalize.racks import racks_of

        racks = racks_of(node.facts for node in self.view.fleet.nodes.values())
        return {name: rack.name for rack in racks for name in rack.nodes}

    def racks_in(self, block: Block) -> dict[str, list[str]]:
        racks = defaultdict(list)
        for name in filter(self.rack_of.__contains__, block.nodes):
            racks[self.rack_of[name]].append(name)
        return racks


RULES: RuleSet[Blocks] = RuleSet("Slurm's blocks", fatal_reason="The controller exits.")
RULES.declare(
    "topology-yaml-invalid", "fatal", fix="Write a list in which each item has `topology:` and a name, and one plugin."
)
UNDEFINED = RULES.declare(
    "topology-undefined",
    "fatal",
    since=Since.TOPOLOGY_YAML,
    fix="In Topology=, name a topology of topology.yaml, and for a node one of its switches or blocks.",
)
UNCHECKED = RULES.declare(
    "topology-unchecked",
    "none",
    reason="Lint knows only blocks and trees, so it does not count this file as checked.",
    fix="Try the file with slurmctld -D on a test host, and silence this rule.",
)
BLOCKS_UNUSED = RULES.declare(
    "blocks-unused",
    "none",
    reason="Slurm places jobs without regard to the blocks.",
    fix=f"Add {PLUGIN_LINE} to slurm.conf.",
)


def lint(source: Source, view: ClusterView, findings: Findings) -> TopologyFile:
    """Read a topology file, and add all that is wrong with it to `findings`."""
    release, problems = view.oldest_release, Problems(findings.ignored)
    file = TopologyFile(source, problems, release.slurmd, view.opener)
    for problem in problems:
        findings.add((reading.RULES.by_id | RULES.by_id)[problem.id], problem.place, problem.message)
    uses_blocks = not file.is_yaml and "block" in view.slurm_conf.value("topologyplugin")
    for topology in file.topologies or [BlockTopology(SourceLocation(source, 1))] * uses_blocks:
        RULES.run(Blocks(topology, file, view), findings, release)
    uses_tree = not file.is_yaml and "tree" in view.slurm_conf.value("topologyplugin")
    for tree in file.trees or [TreeTopology(SourceLocation(source, 1), DEFAULT_NAME, [])] * uses_tree:
        switches.RULES.run(tree, findings, release)
    for line in file.other_lines if uses_tree else ():
        if line.key.lower() != "switchname":
            message = f"{clip(line.key)} is not a key of topology/tree"
            findings.add(RULES.by_id["topology-plugin-mismatch"], line.place, message)
    return file


@RULES.fatal(fix="Keep only the lines of the plugin that TopologyPlugin names.")
def topology_plugin_mismatch(each: Blocks) -> Hits:
    for line in each.file.other_lines[:1] if "tree" not in each.plugin else ():
        yield line.place, f"{clip(line.key)} is not a key of topology/block"
    if each.blocks and "tree" in each.plugin and not each.file.is_yaml:
        yield each.blocks[0].place, "slurm.conf has TopologyPlugin=topology/tree, which reads no BlockName"


@RULES.fatal(since="25.11", fix="Add a block, or stop using the plugin.")
def blocks_missing(each: Blocks) -> Hits:
    if not each.blocks and (each.file.is_yaml or "block" in each.plugin):
        yield each.topology.place, "the block topology has no block"


@RULES.fatal(fix="Give each block its own name.")
def block_defined_twice(each: Blocks) -> Hits:
    first: dict[str, Block] = {}
    for block in each.blocks:
        if first.setdefault(block.name, block) is not block:
            yield block.place, f"{clip(block.name)} is also defined at {first[block.name].place}"


@RULES.fatal(fix="Make each size the first times a power of two, as in 18,36,72.")
def block_sizes_invalid(each: Blocks) -> Hits:
    if each.topology.sizes_place and not are_block_sizes(each.topology.sizes):
        yield each.topology.sizes_place, "Slurm does not take these block sizes"


@RULES.fatal(
    since=Since.BLOCK_SIZES,
    before=Since.SHORT_BLOCKS,
    reason="The controller exits. It counts only the nodes that have a line in slurm.conf.",
    fix="Lower BlockSizes to the smallest block, and remove empty blocks.",
)
def block_too_small(each: Blocks) -> Hits:
    counts = [len(each.defined(block)) for block in each.blocks]
    base = each.topology.sizes[0] if each.topology.sizes else next(filter(None, counts), 1)
    for block, count in zip(each.blocks, counts, strict=True):
        if count < base:
            yield block.place, f"{clip(block.name)} has {count} of the {base} nodes that a block must have"


@RULES.warning(reason="Slurm leaves it out of the block.", fix="Correct the name, or remove it.")
def block_node_unknown(each: Blocks) -> Hits:
    if not (each.conf.is_main_config and each.conf.lists_all_nodes()):
        return
    for block in each.blocks:
        if unknown := set(block.nodes).difference(each.conf.line_of):
            yield block.place, f"slurm.conf has no line for {clip(fold(unknown))}"


@RULES.warning(reason="Slurm loads the file, and counts the node in both blocks.", fix="Keep it in one.")
def node_in_two_blocks(each: Blocks) -> Hits:
    seen: set[str] = set()
    for block in each.blocks:
        if again := seen.intersection(block.nodes):
            yield block.place, f"an earlier block also has {clip(fold(again))}"
        seen.update(block.nodes)


@RULES.warning(
    reason="A job that could run on a block's nodes is given no node outside the blocks.",
    fix="Put those nodes in a block, or in a partition of their own.",
)
def partition_partly_in_blocks(each: Blocks) -> Hits:
    if not each.topology.is_default:
        return
    for partition in partitions_of(each.conf):
        outside = partition.members - each.placed
        if outside and outside != partition.members:
            yield partition.place, f"the partition {clip(partition.name)} has {clip(fold(outside))} in no block"


@RULES.misbound(
    reason="Slurm takes these nodes for one NVLink domain, so a job gets nodes that share no NVLink.",
    fix="Give each domain its own block, or set slurm.topology: block.",
)
def block_spans_racks(each: Blocks) -> Hits:
    for block in each.blocks:
        if len(racks := each.racks_in(block)) > 1:
            fewest_first = sorted(racks.items(), key=lambda rack: len(rack[1]))[:3]
            said = " and ".join(f"{clip(fold(names))} of {rack}" for rack, names in fewest_first)
            yield block.place, f"{clip(block.name)} has {said}"


@RULES.warning(
    reason="Slurm does not know that these nodes share NVLink with the block's.",
    fix="Add them to the block, or set slurm.topology: block.",
)
def block_lacks_nodes(each: Blocks) -> Hits:
    members = defaultdict(set)
    for name, rack in each.rack_of.items():
        if name in each.conf.line_of or not each.conf.is_main_config:
            members[rack].add(name)
    for block in each.blocks:
        racks = each.racks_in(block)
        rack = max(racks, key=lambda rack: len(racks[rack]), default="")
        if lacking := members[rack].difference(block.nodes):
            yield block.place, f"{clip(block.name)} lacks {clip(fold(lacking))} of {rack}"
