"""Facts to and from JSON, with every check that the types cannot express."""

import functools
import json
import re
from typing import Any

import msgspec
from msgspec.structs import force_setattr, replace

from gresgen.common.number_list import MAX_LIST_NUMBER, parse_list
from gresgen.common.pci import canonical_pci
from gresgen.errors import GresgenError
from gresgen.facts.network import in_pci_order
from gresgen.facts.schema import FORMAT, Cpu, Facts, Link, Network, Nic
from gresgen.util.validation import NODE_NAME_PATTERN, FieldPath, InvalidField, explain

_DECODER = msgspec.json.Decoder(Facts)


def encode(facts: Facts) -> bytes:
    """Facts as JSON. The same facts give the same bytes."""
    return msgspec.json.format(msgspec.json.encode(facts), indent=2) + b"\n"


def decode(text: str, source: str) -> Facts:
    """Read and check facts in JSON. `source` names the file in messages."""
    try:
        try:
            return _checked(_DECODER.decode(text))
        except msgspec.DecodeError:
            # Only the standard parser tells the line.
            return _converted(json.loads(text))
    except json.JSONDecodeError as error:
        raise GresgenError(f"{source}:{error.lineno}: not JSON: {error.msg}") from error
    except RecursionError as error:
        raise GresgenError(f"{source}: nested deeper than facts can be") from error
    except ValueError as error:
        raise GresgenError(f"{source}: {error}") from error


def from_observation(node: str, observation: dict[str, Any], source: str) -> Facts:
    """Facts from the result of gresgen.node.probe.main.probe, or from data of that shape."""
    try:
        return _converted({**observation, "format": FORMAT, "node": node})
    except InvalidField as error:
        raise GresgenError(f"{source}: {error}") from error


def check_node_name(name: str) -> str:
    if len(name) > 200 or not re.fullmatch(NODE_NAME_PATTERN, name):
        raise GresgenError(f"node name {name!r} is not a host name (letters, digits, '.', '-' and '_')")
    return name


def _converted(data: Any) -> Facts:
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InvalidField(["format"], f"{version} is newer than format {FORMAT}, which this gresgen reads; upgrade it")
    try:
        return _checked(msgspec.convert(data, Facts))
    except msgspec.ValidationError as failure:
        raise explain(data, Facts, failure) from failure


def _checked(facts: Facts) -> Facts:
    """Check what the types cannot, give addresses one spelling, and let equal nodes share their largest parts."""
    # Each format only adds values, which stay unknown in facts of an earlier one.
    force_setattr(facts, "format", FORMAT)
    if facts.cpu:
        force_setattr(facts, "cpu", _checked_cpu(facts.cpu))
    if facts.network:
        force_setattr(facts, "network", _checked_network(facts.network))
    seen: dict[tuple[object, ...], int] = {}
    for position, gpu in enumerate(facts.gpus):
        field = "pci"
        try:
            force_setattr(gpu, "pci", _address(gpu.pci))
            other = seen.setdefault((gpu.pci, gpu.partition), position)
            if other != position or (gpu.partition is not None and (gpu.pci, None) in seen):
                raise ValueError(f"two GPUs at the address {gpu.pci}")
            if gpu.minor is not None:
                field = "minor"
                if seen.setdefault((gpu.minor, gpu.vendor), position) != position:
                    raise ValueError(f"two GPUs with the minor {gpu.minor}")
            if gpu.local_cpus:
                field = "local_cpus"
                cpu_set(gpu.local_cpus)
            if gpu.links:
                field = "links"
                force_setattr(gpu, "links", _checked_links(gpu.links))
        except ValueError as error:
            raise InvalidField(["gpus", position, field], str(error)) from error
    return facts


@functools.lru_cache(maxsize=1 << 14)
def cpu_set(cpu_list: str) -> frozenset[int]:
    return frozenset(parse_list(cpu_list))


_address = functools.lru_cache(maxsize=1 << 12)(canonical_pci)


@functools.lru_cache(maxsize=1 << 12)
def _checked_links(links: tuple[Link, ...]) -> tuple[Link, ...]:
    try:
        return tuple(Link(peer=_address(link.peer), lanes=link.lanes) for link in links)
    except ValueError as error:
        raise ValueError("a peer is not a PCI address such as 0000:c1:00.0") from error


@functools.lru_cache(maxsize=1 << 10)
def _checked_network(network: Network) -> Network:
    nics: dict[str | None, Nic] = {}
    for position, nic in enumerate(network.nics):
        address = nic.pci and _address(nic.pci)
        if (address or nic.name) in nics:
            raise InvalidField(["network", "nics", position], "an earlier NIC has the same address or name")
        distances = tuple(replace(each, gpu=_address(each.gpu)) for each in nic.distances)
        nics[address or nic.name] = replace(nic, pci=address, distances=distances)
    paths = tuple(replace(each, pci=_address(each.pci)) for each in network.gpu_paths)
    return Network(in_pci_order(nics.values()), paths)


@functools.lru_cache(maxsize=1 << 10)
def _checked_cpu(cpu: Cpu) -> Cpu:
    cores: list[tuple[FieldPath, str]] = [
        (("cpu", "packages", package, "cores", index), core)
        for package, entry in enumerate(cpu.packages)
        for index, core in enumerate(entry.cores)
    ]
    _check_disjoint(cores, may_be_empty=False)
    _check_disjoint([(("cpu", "numa_nodes", index, "cpus"), node.cpus) for index, node in enumerate(cpu.numa_nodes)])
    _check_disjoint([(("cpu", "l3_caches", index), cache) for index, cache in enumerate(cpu.l3_caches)])
    _check_disjoint([(("cpu", "efficiency_cpus"), cpu.efficiency_cpus or "")])
    return cpu


def _check_disjoint(lists: list[tuple[FieldPath, str]], may_be_empty: bool = True) -> None:
    taken: set[int] = set()
    for path, text in lists:
        try:
            cpus = cpu_set(text)
        except ValueError as error:
            cause = f"{text[:40]!r} is not an ascending CPU list such as 0-15,64-79, with CPUs up to {MAX_LIST_NUMBER}"
            raise InvalidField(path, cause) from error
        if not cpus and not may_be_empty:
            raise InvalidField(path, "a core needs a CPU")
        if not taken.isdisjoint(cpus):
            raise InvalidField(path, f"CPU {min(taken & cpus)} is listed twice")
        taken |= cpus
