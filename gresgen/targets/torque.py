"""Torque: counts for the server, and a job hook that turns its GPU numbers into CUDA's."""

import functools
import re
from collections import defaultdict

from gresgen.formats.sources import split_lines
from gresgen.formats.torque import GPUS_VALUE, node_names, read_line
from gresgen.normalize.model import Hardware, Node
from gresgen.settings.schema import NodeSettings
from gresgen.targets.merging import MergeError, append, content_lines, line_end, merge_keys
from gresgen.targets.rendering import File, InstallLocation, NodeRenderError, Rendering
from gresgen.util import hostlist

_merge_environment = functools.partial(merge_keys, pattern=r"(?P<key>\w+)=(?P<value>[^\r\n]*)")
_merge_config = functools.partial(merge_keys, pattern=r"[ \t]*\$(?P<key>\w+)[ \t]+(?P<value>[^\s#]+)", any_case=True)

HOOK = "/etc/profile.d/gresgen-torque.sh"
# Shell patterns for the releases whose "GPU N" is an NVML index. In the others it is a minor.
NVML_INDEX_RELEASES = "TORQUE-[1-5].* | TORQUE-6.0.[0-3][!0-9]* | TORQUE-6.1.[01][!0-9]*"


def merge_nodes(theirs: str, ours: str) -> str:
    """Set gpus= and add our properties in server_priv/nodes. The rest of a line, np= too, stays the site's."""
    # The server rewrites that file, so lines are found by name and not marked.
    wanted = {words[0]: words[1:] for words in map(str.split, content_lines(ours))}
    by_short_name: defaultdict[str, list[str]] = defaultdict(list)
    for name in wanted:
        by_short_name[name.partition(".")[0].lower()].append(name)
    present = set()
    merged = ["\ufeff"] if theirs.startswith("\ufeff") else []
    for number, text in enumerate(split_lines(theirs.removeprefix("\ufeff")), 1):
        line = read_line(text.rstrip())
        if line is None or line.listed.startswith("#"):
            merged.append(text)
            continue
        indent, listed, rest = line
        try:
            names = hostlist.expand(listed)
        except hostlist.HostlistError as error:
            raise MergeError(f"line {number}: {error}") from error
        owners = [name if name in wanted else _same_host(name, by_short_name) for name in names]
        if any(owners) and line.has_boards:
            cause = f"{listed} is split into NUMA boards, which gresgen does not count GPUs for"
            raise MergeError(f"line {number}: {cause}")
        present.update(owners)
        rests = [_with_ours(rest, wanted[owner]) if owner else rest for owner in owners]
        trail = text[len(text.rstrip()) :]
        if len(set(rests)) == 1:
            merged.append(f"{indent}{listed}{rests[0]}{trail}")
        else:
            # A second line for a node makes the server exit, so its range is written out.
            rows = (f"{name}{own}" for name, own in zip(names, rests, strict=True))
            merged.append(indent + line_end(theirs).join(rows) + trail)
    return append("".join(merged), [" ".join([name, *words]) for name, words in wanted.items() if name not in present])


def _same_host(name: str, by_short_name: dict[str, list[str]]) -> str | None:
    """Find our name for a node. g01 and g01.example.org are one node; g01.a and g01.b are not."""
    alike = by_short_name.get(name.partition(".")[0].lower(), ())
    matches = [ours for ours in alike if "." not in name or "." not in ours or name.lower() == ours.lower()]
    if len(matches) > 1:
        raise MergeError(f"{name} could be {' or '.join(matches)}; give it its domain")
    return matches[0] if matches else None


def _with_ours(rest: str, words: list[str]) -> str:
    if not any(word.startswith("gpus=") for word in words):
        rest = re.sub(r"\s+gpus=\S*", "", rest, flags=re.IGNORECASE)
    for word in words:
        if word.startswith("gpus=") and GPUS_VALUE.search(rest):
            rest = GPUS_VALUE.sub(word.removeprefix("gpus="), rest)
        elif not word.startswith("np=") and word not in rest.split():
            rest += f" {word}"
    return rest


NODES = InstallLocation("torque", "server_priv/nodes", merge_nodes, create=True, node_names=node_names)
ENVIRONMENT = InstallLocation("torque", "pbs_environment", _merge_environment, create=True)
MOM_CONFIG = InstallLocation("torque", "mom_priv/config", _merge_config, create=True)
PLACES = (NODES, ENVIRONMENT, MOM_CONFIG)


def render(rendering: Rendering) -> None:
    # Torque manages NVIDIA's GPUs only.
    served = rendering.classes_for("torque").items()
    classes = {hardware: names for hardware, names in served if hardware.nvidia_gpus or hardware.had_gpus}
    nodes = [node for node in rendering.fleet.nodes.values() if node.hardware in classes]
    if misnamed := [node.name for node in nodes if not node.name[0].isalpha()]:
        raise NodeRenderError(misnamed, "Torque's server exits on a node name that does not start with a letter")
    _add_fleet_files(rendering, classes, nodes)
    for hardware, names in classes.items():
        has_minor_gaps = any((gpu.minor or 0) >= len(hardware.nvidia_gpus) for gpu in hardware.nvidia_gpus)
        if has_minor_gaps and hardware.settings.torque.cgroups is not False:
            rendering.warn(names, "its minors have gaps, so a Torque built with cgroups leaves the top GPU open to all")
    for node in nodes:
        if node.gpu_facts and not node.hardware.settings.torque.cgroups:
            rendering.add_to_nodes([node.name], HOOK, _hook(rendering, node))


def _add_fleet_files(rendering: Rendering, classes: dict[Hardware, list[str]], nodes: list[Node]) -> None:
    def add(name: str, place: InstallLocation | None, hosts: set[str], variant: str = "", **values: object) -> None:
        text = rendering.text(f"torque/{name.rpartition('/')[2]}", **values)
        rendering.files.append(File(f"torque/{name}{variant}", text, place, hosts))

    fleet_settings = rendering.fleet.site.settings
    attributes = {hardware: _attributes(hardware) for hardware in classes}
    add(NODES.name, NODES, rendering.hosts_for("torque"), lines=[f"{n.name} {attributes[n.hardware]}" for n in nodes])
    add(ENVIRONMENT.name, ENVIRONMENT, {node.name for node in nodes})
    add("qmgr.txt", None, set(), mode=_default_gpu_mode(fleet_settings))
    for cgroups, variant in ((None, ".any-build"), (False, ".no-cgroups"), (True, ".cgroups")):
        hosts = {node.name for node in nodes if node.hardware.settings.torque.cgroups is cgroups}
        is_default = cgroups is fleet_settings.torque.cgroups
        if hosts or is_default:
            add(MOM_CONFIG.name, MOM_CONFIG, hosts, "" if is_default else variant, cgroups=cgroups)


def _attributes(hardware: Hardware) -> str:
    cores = [f"np={len(hardware.topology.cores)}"] if hardware.topology else []
    types = (gpu.type.replace("+", "_") for gpu in hardware.nvidia_gpus if gpu.type and not gpu.withheld)
    properties = dict.fromkeys(name if name[0].isalpha() else f"gpu_{name}" for name in types)
    # The server drops a node with gpus=0.
    count = [f"gpus={len(hardware.nvidia_gpus)}"] if hardware.nvidia_gpus else []
    return " ".join([*cores, *count, *properties, *hardware.settings.torque.properties])


def _default_gpu_mode(settings: NodeSettings) -> str | None:
    """The server's default_gpu_mode, from Torque 6. The MOM sets it for each job, so it makes compute_mode last."""
    if int((settings.torque.version or "6").partition(".")[0]) < 6:
        return None
    modes = {"default": "shared", "shared": "shared", "exclusive_process": "exclusive_process"}
    return settings.torque.default_gpu_mode or modes.get(str(settings.compute_mode))


def _hook(rendering: Rendering, node: Node) -> str:
    torque = node.hardware.settings.torque
    rows = []
    for gpu, card in zip(node.hardware.nvidia_gpus, node.gpu_facts, strict=False):
        if torque.visible_devices == "uuid" and not card.uuid:
            raise NodeRenderError([node.name], f"torque.visible_devices: uuid needs the UUID of GPU {gpu.pci}")
        # Where NVML was not asked, it is taken to count in PCI order, as it does on every known machine.
        nvml_index = gpu.ordinal if gpu.nvml_index is None else gpu.nvml_index
        value = card.uuid if torque.visible_devices == "uuid" else gpu.ordinal
        rows.append(f"{'-' if gpu.minor is None else gpu.minor}:{nvml_index}:{value}")
    values = {"node": node.name, "rows": rows, "version": torque.version, "cgroups": torque.cgroups}
    return rendering.text("torque/hook.sh", nvml_index_releases=NVML_INDEX_RELEASES, **values)
