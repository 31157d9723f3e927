"""Torque: counts for the server, and a job hook that turns its GPU numbers into CUDA's."""

import functools
import re
from fnmatch import fnmatchcase

from gresgen.formats.sources import split_lines
from gresgen.formats.torque import GPUS_VALUE, node_names, read_line
from gresgen.normalize.model import Hardware, Node
from gresgen.settings.schema import NodeSettings
from gresgen.targets.merging import MergeError, append, content_lines, line_end, merge_keys
from gresgen.targets.rendering import File, InstallLocation, NodeRenderError, Rendering
from gresgen.util import hostlist
from gresgen.util.host_names import HostNames

_merge_environment = functools.partial(merge_keys, pattern=r"(?P<key>\w+)=(?P<value>[^\r\n]*)")
_merge_config = functools.partial(merge_keys, pattern=r"[ \t]*\$(?P<key>\w+)[ \t]+(?P<value>[^\s#]+)", any_case=True)

HOOK = "/etc/profile.d/gresgen-torque.sh"
# The wrapper that starts the tasks of pbsdsh through the hook, and the login script that puts it on a job's PATH.
PBSDSH_FOLDER = "/usr/local/libexec/gresgen-torque"
PBSDSH = f"{PBSDSH_FOLDER}/pbsdsh"
PBSDSH_PATH_SCRIPT = "/etc/profile.d/zz-gresgen-pbsdsh.sh"
# tcsh's login script, where Red Hat and SUSE look for one and where Debian does, and the script that it asks.
TCSH_HOOKS = ("/etc/profile.d/zz-gresgen-torque.csh", "/etc/csh/login.d/zz-gresgen-torque.csh")
TCSH_VALUES = f"{PBSDSH_FOLDER}/values-for-tcsh.sh"
NODE_PATHS = (HOOK, PBSDSH, PBSDSH_PATH_SCRIPT, TCSH_VALUES, *TCSH_HOOKS)
# Shell patterns for the releases whose "GPU N" is an NVML index. In the others it is a minor.
NVML_INDEX_RELEASES = "TORQUE-[1-5].* | TORQUE-6.0.[0-3][!0-9]* | TORQUE-6.1.[01][!0-9]*"


def merge_nodes(theirs: str, ours: str) -> str:
    """Set gpus= and add our properties in server_priv/nodes. The rest of a line, np= too, stays the site's."""
    # The server rewrites that file, so lines are found by name and not marked.
    wanted = {words[0]: words[1:] for words in map(str.split, content_lines(ours))}
    our_names = HostNames(wanted)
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
        owners = [name if name in wanted else _same_host(name, our_names) for name in names]
        if any(owners) and line.has_boards:
            cause = f"{listed} is split into NUMA boards, which gresgen does not count GPUs for"
            raise MergeError(f"line {number}: {cause}. Give the node `targets: []`, and keep its line by hand")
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


def _same_host(name: str, our_names: HostNames) -> str | None:
    matches = our_names.matching(name)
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
        cause = "Torque's server exits on a node name that does not start with a letter, and then no job starts"
        raise NodeRenderError(misnamed, f"{cause}. Give the node another name")
    _add_fleet_files(rendering, classes, nodes)
    for hardware, names in classes.items():
        _check_numbering(rendering, hardware, names)
    if with_open_module := [node.name for node in nodes if node.facts.driver and node.facts.driver.open_module]:
        rendering.warn(
            with_open_module,
            "Torque cannot read the version of NVIDIA's open module, so it sets no compute mode, whatever a job or "
            "default_gpu_mode asks for. Set compute_mode to the mode that jobs need, or use the proprietary module",
        )
    _add_job_scripts(rendering)


def _add_job_scripts(rendering: Rendering) -> None:
    """Add the hook and the wrapper of pbsdsh. Hosts without GPUs get them too, since a GPU job may start there."""
    hosts = (rendering.fleet.nodes[name] for name in sorted(rendering.hosts_for("torque")))
    nodes = [node for node in hosts if _gets_hook(node.hardware)]
    for node in nodes:
        rendering.add_to_nodes([node.name], HOOK, _hook(rendering, node))
    names, scripts = [node.name for node in nodes], (HOOK, PBSDSH_PATH_SCRIPT)
    placed = rendering.fleet.site.placed
    rendering.add_to_nodes(names, PBSDSH, rendering.text("torque/pbsdsh", task_scripts=scripts), 0o755)
    # A job can tell a function from a program, so there is one only where some node needs it.
    with_function = any(map(_is_numbered_differently, {node.hardware for node in nodes}))
    path_script = rendering.text("torque/pbsdsh-path.sh", folder=placed(PBSDSH_FOLDER), with_function=with_function)
    rendering.add_to_nodes(names, PBSDSH_PATH_SCRIPT, path_script)
    rendering.add_to_nodes(names, TCSH_VALUES, rendering.text("torque/values-for-tcsh.sh", scripts=scripts))
    for path in TCSH_HOOKS:
        rendering.add_to_nodes(names, path, rendering.text("torque/hook.csh", values_script=placed(TCSH_VALUES)))


def _gets_hook(hardware: Hardware) -> bool:
    return hardware.settings.torque.translate and not hardware.settings.torque.cgroups


def _is_numbered_differently(hardware: Hardware) -> bool:
    """Whether Torque's number of some GPU is not its place in PCI order."""
    by_minor = counts_by_minor(hardware.settings.torque.version)
    return any((gpu.minor if by_minor else gpu.nvml_index) not in (None, gpu.ordinal) for gpu in hardware.nvidia_gpus)


def counts_by_minor(version: str | None) -> bool:
    """Whether "GPU N" is a minor in this release. The hook takes an unknown release for such a one too."""
    return not any(fnmatchcase(f"TORQUE-{version}.", pattern) for pattern in NVML_INDEX_RELEASES.split(" | "))


def _check_numbering(rendering: Rendering, hardware: Hardware, names: list[str]) -> None:
    """Refuse GPU numbers that Torque cannot work with, and warn where only the hook makes them right."""
    torque, gpus = hardware.settings.torque, hardware.nvidia_gpus
    by_minor = counts_by_minor(torque.version)
    if any((gpu.minor or 0) >= len(gpus) for gpu in gpus):
        # The devices cgroup takes N for a minor in every release.
        if by_minor or torque.cgroups:
            other_release = "" if torque.version else ". If your Torque counts by NVML index, set torque.version"
            raise NodeRenderError(
                names,
                "its GPUs' minors have a gap, and Torque hands out minors from 0 without one, so a job would "
                "get a GPU that is not there. Take the node offline with `pbsnodes -o`, give the missing card back to "
                f"the driver or keep the driver from binding it, and reboot{other_release}",
            )
        if torque.cgroups is None:
            rendering.warn(
                names,
                "its minors have gaps, so a Torque built with cgroups leaves the top GPU open to all jobs. Set "
                "torque.cgroups to say which build you have",
            )
    if _gets_hook(hardware) and _is_numbered_differently(hardware):
        rendering.warn(
            names,
            "Torque and CUDA number its GPUs differently. Without cgroups, gresgen's hook translates the numbers for "
            "job scripts and pbsdsh. A task that misses the hook can then share a card with another job. Open MPI's "
            "ranks on a job's other nodes miss it, and so does a pbsdsh that is called by its path. If your users "
            "depend on those, set torque.translate: false",
        )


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
            cause = f"torque.visible_devices: uuid needs the UUID of GPU {gpu.pci}, which its facts lack"
            raise NodeRenderError([node.name], f"{cause}. Collect on the node, or take that setting out")
        # Where NVML was not asked, it is taken to count in PCI order, as it does on every known machine.
        nvml_index = gpu.ordinal if gpu.nvml_index is None else gpu.nvml_index
        value = card.uuid if torque.visible_devices == "uuid" else gpu.ordinal
        rows.append(f"{'-' if gpu.minor is None else gpu.minor}:{nvml_index}:{value}")
    values = {"node": node.name, "rows": rows, "version": torque.version, "cgroups": torque.cgroups}
    return rendering.text("torque/hook.sh", nvml_index_releases=NVML_INDEX_RELEASES, **values)
