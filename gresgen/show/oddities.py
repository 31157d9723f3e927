"""How nodes differ from their peers, which finds a bad node with no history."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from gresgen.facts.baseline import lanes_up
from gresgen.facts.schema import GpuFacts
from gresgen.present import describe
from gresgen.present.describe import changed_options
from gresgen.show.classes import Member, NodeClass
from gresgen.show.peers import is_small_beside

Describe = Callable[[Member], str]


def driver(member: Member) -> str:
    return describe.shown(member.facts.driver and member.facts.driver.version)


def minors(member: Member) -> str:
    return "unknown" if {gpu.minor for gpu in member.gpus} == {None} else describe.minors(member.gpus)


def _each_gpu(field: str) -> Describe:
    def word(member: Member) -> str:
        values = [getattr(gpu, field) for gpu in member.gpus]
        return ",".join(map(describe.shown, values[:1] if len(set(values)) == 1 else values))

    return word


_OF_THE_NODE: dict[str, Describe] = {"driver": driver, "Slurm": lambda m: describe.shown(m.facts.slurm_version)}
_OF_ITS_GPUS: dict[str, Describe] = {
    "minors": minors,
    "CUDA's default order": _each_gpu("cuda_index"),
    "compute mode": _each_gpu("compute_mode"),
    "persistence mode": _each_gpu("persistence_mode"),
}


def oddities(classes: list[NodeClass], peers: dict[NodeClass, NodeClass]) -> dict[str, list[str]]:
    """The nodes of each difference. Differences in hardware stand first."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    families = {each: list(each.members) for each in classes if each not in peers}
    for odd, usual in peers.items():
        found["; ".join(_hardware(odd.first, usual.first)) or "its facts differ in a detail"] += odd.names
        families[usual] += odd.members
    for usual, family in families.items():
        for members, traits in ((family, _OF_THE_NODE), (usual.members, _OF_ITS_GPUS)):
            for label, word in traits.items():
                for few, most in _minorities(members, word):
                    found[f"{label} {_against(word(few[0]), word(most))}"] += [m.facts.node for m in few]
        for few, most in _minorities(family, _options):
            for name, (theirs, ours) in changed_options(most.facts, few[0].facts).items():
                found[f"module option {name} {_against(ours, theirs)}"] += [member.facts.node for member in few]
    return found


def _against(ours: object, theirs: object) -> str:
    return f"{describe.shown(ours)} (peers: {describe.shown(theirs)})"


def _options(member: Member) -> Hashable:
    params = member.facts.driver.params if member.facts.driver else {}
    return (*params, *params.values())


def _minorities(members: list[Member], trait: Callable[[Member], Hashable]) -> list[tuple[list[Member], Member]]:
    """Each small group, with a node of the largest. Where many nodes are in small groups, none is odd."""
    groups: defaultdict[Hashable, list[Member]] = defaultdict(list)
    for member in members if len(members) > 2 else ():
        groups[trait(member)].append(member)
    most = max(groups.values(), key=len, default=[])
    rare = [group for group in groups.values() if is_small_beside(len(group), len(most))]
    return [(few, most[0]) for few in rare] if 3 * sum(map(len, rare)) <= len(members) else []


def _hardware(ours: Member, theirs: Member) -> Iterator[str]:
    yield from dict.fromkeys(fault.detail for fault in ours.facts.faults if not fault.pci)
    own, usual = ({gpu.pci: gpu for gpu in member.gpus} for member in (ours, theirs))
    same_cpus = ours.facts.cpu == theirs.facts.cpu
    if not same_cpus:
        described = [describe.cpus(member.facts.cpu) for member in (ours, theirs)]
        yield _against(*described) if described[0] != described[1] else "its CPUs are grouped or numbered otherwise"
    if len(own) != len(usual):
        yield _against(describe.counted(len(own), "GPU"), len(usual))
    reasons, usual_reasons = ({card.pci: card.reason for card in m.facts.unavailable} for m in (ours, theirs))
    said = [(gpu, "missing") for pci, gpu in usual.items() if pci not in own and pci not in reasons]
    said += [(gpu, "not on its peers") for pci, gpu in own.items() if pci not in usual]
    traits: list[Callable[[Member, GpuFacts], str]] = [
        lambda member, gpu: describe.shown(gpu.model),
        lambda member, gpu: describe.counted(sum(other.pci == gpu.pci for other in member.gpus), "partition"),
        lambda member, gpu: f"{describe.shown(gpu.memory_mib)} MiB",
        lambda member, gpu: describe.mig(gpu),
        lambda member, gpu: describe.locality(gpu) if same_cpus else "",
        lambda member, gpu: "withheld" if gpu.pci in member.withheld else "offered",
    ]
    for pci in (pci for pci in own if pci in usual):
        # The first difference is the cause: another model also has another memory size.
        pairs = ((trait(ours, own[pci]), trait(theirs, usual[pci])) for trait in traits)
        said += [(own[pci], _against(*pair)) for pair in pairs if pair[0] != pair[1]][:1]
    if not said and own.keys() == usual.keys():
        said = [(gpu, text) for pci, gpu in own.items() if (text := _links(gpu, usual[pci]))]
        if list(own) != list(usual):
            yield f"GPU order {_against(describe.listed(own), describe.listed(usual))}"
    if said:
        yield describe.for_gpus(said, (*ours.gpus, *theirs.gpus))
    for pci in sorted({*reasons, *usual_reasons} - own.keys()):
        if reasons.get(pci) != usual_reasons.get(pci):
            usually = "working" if pci in usual else usual_reasons.get(pci, "absent")
            yield f"GPU {pci}: {_against(reasons.get(pci, 'absent'), usually)}"


def _links(ours: GpuFacts, theirs: GpuFacts) -> str:
    if ours.links is not None and theirs.links is not None and lanes_up(ours) != lanes_up(theirs):
        return _against(f"{describe.counted(lanes_up(ours), 'link')} up", lanes_up(theirs))
    described = describe.links(ours), describe.links(theirs)
    return _against(*described) if described[0] != described[1] else ""
