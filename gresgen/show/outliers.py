"""How nodes differ from their peers, which finds a bad node with no history."""

import operator
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from msgspec.structs import asdict, replace

from gresgen.common.memory import is_same_size
from gresgen.facts.cuda_order import knows_cuda_order
from gresgen.facts.losses import lanes_up
from gresgen.facts.schema import Driver, GpuFacts
from gresgen.normalize.keys import driver_key
from gresgen.present import describe
from gresgen.show.classes import GPU_STATE, NODE_STATE, PER_NODE, HardwareClass, Member, is_small_beside


def outliers(classes: list[HardwareClass], peers: dict[HardwareClass, HardwareClass]) -> dict[str, list[str]]:
    """Give the nodes of each difference from their peers. Differences in hardware stand first."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    families = {each: list(each.members) for each in classes if each not in peers}
    for odd, usual in peers.items():
        parts = (_node_differences, _gpu_differences, _unusable_differences)
        worded = [text for differences in parts for text in differences(odd.first, usual.first)]
        found["; ".join(worded) or _unworded(odd.first, usual.first)] += odd.names
        families[usual] += odd.members
    for usual, family in families.items():
        for text, names in (*_rare_states(family, NODE_STATE), *_rare_states(usual.members, GPU_STATE)):
            found[text] += names
    return found


def _states(member: Member, field: str) -> dict[str, str]:
    """Describe one field of a node's state, by label. The driver has a label for its version and for each option."""
    if field == "driver":
        values = asdict(member.facts.driver or Driver())
        options = {f"module option {name}": value or "unset" for name, value in values.pop("params").items()}
        version = {"driver": describe.shown(values.pop("version"))}
        return version | options | {f"driver.{name}": describe.shown(value) for name, value in values.items()}
    if field == "network":
        return {NODE_STATE[field]: describe.nic_counts(member.facts.network)} if member.facts.network else {}
    if field == "slurm_lacks":
        return {NODE_STATE[field]: ", ".join(member.facts.slurm_lacks) or "none"}
    if field == "cuda_index" and not knows_cuda_order(member.facts):
        return {}
    if field in NODE_STATE:
        return {NODE_STATE[field]: describe.shown(getattr(member.facts, field))}
    each = [describe.shown(getattr(gpu, field)) for gpu in member.gpus]
    if len(set(each)) == 1:
        return {GPU_STATE[field]: each[0]}
    return {GPU_STATE[field]: describe.minors(member.gpus) if field == "minor" else ",".join(each)}


def state_variants(members: list[Member], fields: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """Give the names of the nodes that have each value, for each label of these fields of the state."""
    variants: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    for field in fields:
        if field == "memory_mib":
            variants.update({NODE_STATE[field]: sizes} if (sizes := _memory_sizes(members)) else {})
            continue
        # Equal values are described once.
        groups: defaultdict[Hashable, list[Member]] = defaultdict(list)
        value = operator.attrgetter(field)
        for member in members:
            if field in GPU_STATE:
                groups[tuple(map(value, member.gpus))].append(member)
            else:
                groups[driver_key(member.facts.driver) if field == "driver" else value(member.facts)].append(member)
        for group in groups.values():
            names = [member.facts.node for member in group]
            for label, text in _states(group[0], field).items():
                variants[label].setdefault(text, []).extend(names)
    return variants


def _memory_sizes(members: list[Member]) -> dict[str, list[str]]:
    """Give the nodes of each size. Figures that are close count as the largest of them, and unknown ones not at all."""
    nodes: defaultdict[int, list[str]] = defaultdict(list)
    for member in members:
        if member.facts.memory_mib:
            nodes[member.facts.memory_mib].append(member.facts.node)
    sizes: dict[str, list[str]] = {}
    size = 0
    for figure in sorted(nodes, reverse=True):
        size = size if size and is_same_size(size, figure) else figure
        sizes.setdefault(describe.memory(size), []).extend(nodes[figure])
    return sizes


def _rare_states(members: list[Member], fields: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Describe each value that few nodes have. Where many nodes have rare values, none is odd."""
    if len(members) < 3:
        return
    for label, nodes in state_variants(members, fields).items():
        usual = max(nodes, key=lambda text: len(nodes[text]))
        rare = {text: names for text, names in nodes.items() if is_small_beside(len(names), len(nodes[usual]))}
        if 3 * sum(map(len, rare.values())) <= len(members):
            yield from ((f"{label} {_against(text, usual)}", names) for text, names in rare.items())


def _against(ours: object, theirs: object) -> str:
    return f"{describe.shown(ours)} (peers: {describe.shown(theirs)})"


def _unworded(ours: Member, theirs: Member) -> str:
    """Name the fields that put two nodes into different classes."""
    own, usual = (replace(side.facts, gpus=side.gpus, **dict.fromkeys(NODE_STATE)) for side in (ours, theirs))
    changed = describe.changed_fields(own, usual)
    skipped = {*GPU_STATE, *PER_NODE}
    return describe.fields((each for each in changed if skipped.isdisjoint(re.split(r"\W", each[0]))), _against)


def _node_differences(ours: Member, theirs: Member) -> Iterator[str]:
    yield from dict.fromkeys(fault.detail for fault in ours.facts.faults if not fault.pci)
    if ours.facts.cpu != theirs.facts.cpu:
        described = [describe.cpus(member.facts.cpu) for member in (ours, theirs)]
        changed = describe.changed_fields(ours.facts.cpu, theirs.facts.cpu, "cpu")
        yield _against(*described) if described[0] != described[1] else describe.fields(changed, _against)
    counts = [len({gpu.pci for gpu in member.gpus}) for member in (ours, theirs)]
    if counts[0] != counts[1]:
        yield _against(describe.counted(counts[0], "GPU"), counts[1])


def _gpu_differences(ours: Member, theirs: Member) -> Iterator[str]:
    own, usual = ({gpu.pci: gpu for gpu in member.gpus} for member in (ours, theirs))
    unusable = {card.pci for card in ours.facts.unavailable}
    said = [(gpu, "missing") for pci, gpu in usual.items() if pci not in own and pci not in unusable]
    said += [(gpu, "not on its peers") for pci, gpu in own.items() if pci not in usual]
    same_cpus = ours.facts.cpu == theirs.facts.cpu
    for pci in filter(usual.__contains__, own):
        # The first difference is the cause: another model also has another memory size.
        pairs = zip(_traits(ours, own[pci], same_cpus), _traits(theirs, usual[pci], same_cpus), strict=True)
        said += [(own[pci], _against(*pair)) for pair in pairs if pair[0] != pair[1]][:1]
    if not said and own.keys() == usual.keys():
        said = [(gpu, text) for pci, gpu in own.items() if (text := _links(gpu, usual[pci]))]
        if list(own) != list(usual):
            yield f"GPU order {_against(describe.listed(own), describe.listed(usual))}"
    if said:
        yield describe.for_gpus(said, (*ours.gpus, *theirs.gpus))


def _unusable_differences(ours: Member, theirs: Member) -> Iterator[str]:
    reasons, usual_reasons = ({card.pci: card.reason for card in side.facts.unavailable} for side in (ours, theirs))
    own, usual = ({gpu.pci for gpu in side.gpus} for side in (ours, theirs))
    for pci in sorted({*reasons, *usual_reasons} - own):
        if reasons.get(pci) != usual_reasons.get(pci):
            usually = "working" if pci in usual else usual_reasons.get(pci, "absent")
            yield f"GPU {pci}: {_against(reasons.get(pci, 'absent'), usually)}"


def _traits(member: Member, gpu: GpuFacts, with_locality: bool) -> Iterator[str]:
    yield describe.shown(gpu.model)
    yield describe.counted(sum(other.pci == gpu.pci for other in member.gpus), "partition")
    yield f"{describe.shown(gpu.memory_mib)} MiB"
    yield describe.mig(gpu)
    yield describe.locality(gpu) if with_locality else ""
    yield "withheld" if gpu.pci in member.withheld else "offered"


def _links(ours: GpuFacts, theirs: GpuFacts) -> str:
    if ours.links is not None and theirs.links is not None and lanes_up(ours) != lanes_up(theirs):
        return _against(f"{describe.counted(lanes_up(ours), 'link')} up", lanes_up(theirs))
    described = describe.links(ours), describe.links(theirs)
    return _against(*described) if described[0] != described[1] else ""
