"""Lint one cluster's Slurm files. The work is done once for each class of equal nodes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from gresgen.errors import GresgenError
from gresgen.formats.lists import Expander
from gresgen.formats.sources import Source
from gresgen.lint.context import Context
from gresgen.lint.rules import affinity, cluster, counts, lines, links
from gresgen.lint.slurm.gres_conf import GresConf
from gresgen.lint.slurm.node import Node
from gresgen.lint.slurm.slurm_conf import SlurmConf
from gresgen.lint.slurm.syntax import Reader

if TYPE_CHECKING:
    from gresgen.normalize.model import Hardware

MAX_LINES_OF_CLASSES = 5_000_000


class Files(NamedTuple):
    gres: Source | None = None
    slurm: Source | None = None
    cgroup: Source | None = None
    nodes: Source | None = None


class _Class(NamedTuple):
    """The position of the node line, the NodeName= lists of gres.conf that name the nodes, and their hardware."""

    line: int | None
    blocks: tuple[str, ...]
    hardware: "Hardware | None"


def lint(files: Files, context: Context, on_disk: bool = True) -> list[Source]:
    """Returns all the files that were read."""
    findings = context.findings
    version = context.oldest.slurmd
    hosts, slurm_conf = Expander("nodes", slurm_version=version), SlurmConf()
    readers = [Reader(findings, version, on_disk) for _ in range(3)]
    if main := files.slurm or files.nodes:
        slurm_conf.read(main, readers[0], hosts, version)
    for reader in readers[1:]:
        reader.cluster_name = readers[0].cluster_name
    if files.cgroup:
        slurm_conf.read_cgroup(files.cgroup, readers[1])
    gres_conf = GresConf(files.gres, readers[2], hosts, version) if files.gres else None
    subject = cluster.Cluster(slurm_conf, gres_conf, context, files.nodes)
    cluster.RULES.run(subject, findings, context.newest)
    if gres_conf and gres_conf.complete:
        _lint_nodes(gres_conf, slurm_conf, context)
    return [source for reader in readers for source in reader.sources]


def _lint_nodes(gres_conf: GresConf, slurm_conf: SlurmConf, context: Context) -> None:
    constrained = slurm_conf.constrained()
    for node, names, machine in nodes_of(gres_conf, slurm_conf, context):
        if machine is None:
            judge(node, names, context)
            continue
        from gresgen.lint.rules import hardware
        from gresgen.lint.slurm.machine import Comparison, Machine

        real = Machine(node, machine, constrained)
        if judge(node, names, context):
            hardware.RULES.run(Comparison(node, real), context.findings, node.versions, names)


def judge(node: Node, names: list[str], context: Context) -> bool:
    """Take Slurm's own steps, up to the first at which a daemon exits. True if none does."""
    arguments = node, context.findings, node.versions, names
    if not lines.RULES.run(*arguments):
        return False
    node.merge()
    return counts.RULES.run(*arguments) and affinity.RULES.run(*arguments) and links.RULES.run(*arguments)


def nodes_of(
    gres_conf: GresConf, slurm_conf: SlurmConf, context: Context
) -> Iterator[tuple[Node, list[str], "Hardware | None"]]:
    budget = MAX_LINES_OF_CLASSES
    for (position, blocks, machine), names in _classes(gres_conf, slurm_conf, context).items():
        numbers = sorted([*gres_conf.common, *(number for block in blocks for number in gres_conf.blocks[block][1])])
        budget -= len(numbers)
        if budget < 0:
            raise GresgenError(
                f"{gres_conf.start}: more than the limit of {MAX_LINES_OF_CLASSES:,} lines in all classes of nodes"
            )
        # Without GresTypes, slurmd does not read gres.conf.
        own = [gres_conf.lines[number] for number in numbers] if slurm_conf.gres_types() != [] else []
        line = None if position is None else slurm_conf.node_lines[position]
        yield Node(gres_conf, slurm_conf, own, line, context.versions_of(machine)), names, machine


def _classes(gres_conf: GresConf, slurm_conf: SlurmConf, context: Context) -> dict[_Class, list[str]]:
    # A number stands for each set of blocks, so that a node in many blocks costs no more than its mentions.
    chain_of: dict[str, int] = {}
    chains: dict[tuple[int, str], int] = {}
    for listed, (names, _) in gres_conf.blocks.items():
        for name in names if len(names) == 1 else dict.fromkeys(names):
            chain_of[name] = chains.setdefault((chain_of.get(name, 0), listed), len(chains) + 1)
    known = context.fleet.nodes if context.fleet else {}
    everyone: dict[str, object] = dict(slurm_conf.line_of)
    if not cluster.lists_all_nodes(slurm_conf):
        everyone |= chain_of
        if gres_conf.common or gres_conf.autodetect:
            everyone |= {name: None for name, node in known.items() if node.hardware.gpus}
    grouped: defaultdict[tuple[int | None, int, Hardware | None], list[str]] = defaultdict(list)
    for name in everyone:
        node = known.get(name)
        grouped[slurm_conf.line_of.get(name), chain_of.get(name, 0), node.hardware if node else None].append(name)
    if not grouped:
        grouped[None, 0, None] = []
    steps = list(chains)
    return {_Class(line, _unchained(chain, steps), machine): names for (line, chain, machine), names in grouped.items()}


def _unchained(chain: int, steps: list[tuple[int, str]]) -> tuple[str, ...]:
    blocks = []
    while chain:
        chain, block = steps[chain - 1]
        blocks.append(block)
    return tuple(blocks)
