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
_CONFIG_LINE = r"[ \t]*\$(?P<key>\w+)[ \t]+(?P<value>[^\s#]+)"
_FALSE = re.compile(r"(?i)[fn0]|off")

HOOK = "/etc/profile.d/gresgen-torque.sh"
# No task starts without it, so it is in a folder that every user can enter and that hosts do not share.
STARTER = "/etc/gresgen-job-starter"
# What 0.2.0 had in the starter's place, and a play removes: a wrapper of pbsdsh, the login script that put it on the
# PATH, and three scripts for tcsh.
OLD_PBSDSH = "/usr/local/libexec/gresgen-torque/pbsdsh"
OLD_PATH_SCRIPT = "/etc/profile.d/zz-gresgen-pbsdsh.sh"
OLD_SCRIPTS = (
    OLD_PBSDSH,
    OLD_PATH_SCRIPT,
    "/usr/local/libexec/gresgen-torque/values-for-tcsh.sh",
    "/etc/profile.d/zz-gresgen-torque.csh",
    "/etc/csh/login.d/zz-gresgen-torque.csh",
)
NODE_PATHS = (HOOK, STARTER, *OLD_SCRIPTS)
HOW_TO_CHOOSE = (
    "A job that goes round the translation, as one does that reads $PBS_GPUFILE, could then share a card with "
    "another job. Set torque.translate: true to accept that, or false to keep Torque's numbers. If your Torque was "
    "built with cgroups, set torque.cgroups: true"
)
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


def config_values(text: str) -> dict[str, str]:
    """The value that counts for each key of a mom_priv/config, by the key in lower case."""
    return {match["key"].lower(): match["value"] for match in re.finditer(f"(?m)^\ufeff?{_CONFIG_LINE}", text)}


def is_on(values: dict[str, str], key: str, default: bool) -> bool:
    return not _FALSE.match(values[key]) if key in values else default


def merge_config(theirs: str, ours: str) -> str:
    """Set our keys in mom_priv/config, and take our job starter out once it is not wanted."""
    if "job_starter" not in config_values(ours):
        theirs = re.sub(rf"(?im)^[ \t]*\$job_starter[ \t]+{STARTER}(?![^\s#]).*\n?", "", theirs)
    elif conflict := _conflict_with_starter(config_values(theirs)):
        raise MergeError(f"with gresgen's job starter, {conflict}. Set torque.job_starter: false for this node")
    return merge_keys(theirs, ours, _CONFIG_LINE, any_case=True)


def _conflict_with_starter(values: dict[str, str]) -> str | None:
    if values.get("job_starter", STARTER) != STARTER:
        return "your own $job_starter would no longer run"
    if is_on(values, "job_starter_run_privileged", default=False):
        return "$job_starter_run_privileged would make jobs run as root"
    if "checkpoint_run_exe" in values:
        return "Torque would skip $checkpoint_run_exe"
    keys = (key for key in ("source_login_batch", "source_login_interactive") if not is_on(values, key, default=True))
    return next((f"jobs would get a login shell in spite of ${key}" for key in keys), None)


NODES = InstallLocation("torque", "server_priv/nodes", merge_nodes, create=True, node_names=node_names)
ENVIRONMENT = InstallLocation("torque", "pbs_environment", _merge_environment, create=True)
MOM_CONFIG = InstallLocation("torque", "mom_priv/config", merge_config, create=True)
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
    _add_job_scripts(rendering, nodes)


def _add_job_scripts(rendering: Rendering, gpu_nodes: list[Node]) -> None:
    """Add the hook and the starter. Hosts without GPUs get the hook too, since a GPU job may start there."""
    for name in sorted(rendering.hosts_for("torque")):
        node = rendering.fleet.nodes[name]
        if gets_hook(node.hardware.settings):
            rendering.add_to_nodes([name], HOOK, _hook(rendering, node))
    classes = {node.hardware for node in gpu_nodes}
    with_starter = {hardware for hardware in classes if _gets_starter(rendering, hardware.settings)}
    names = [node.name for node in gpu_nodes if node.hardware in with_starter]
    rendering.add_to_nodes(names, STARTER, rendering.text("torque/job-starter", hook=HOOK), 0o755)


def gets_hook(settings: NodeSettings) -> bool:
    return settings.torque.translate is not False and not settings.torque.cgroups


def _gets_starter(rendering: Rendering, settings: NodeSettings) -> bool:
    """Once any node translates, all need the starter, because Open MPI hands one node's numbers to the others."""
    is_asked_for = any(section.torque.translate for section in rendering.fleet.site.sections)
    return is_asked_for and gets_hook(settings) and settings.torque.job_starter


def _is_numbered_differently(hardware: Hardware) -> bool:
    """Whether Torque's number of some GPU is not its place in PCI order."""
    ways = ways_to_count(hardware.settings.torque.version)
    numbers = ((gpu.minor if by_minor else gpu.nvml_index, gpu) for gpu in hardware.nvidia_gpus for by_minor in ways)
    return any(number not in (None, gpu.ordinal) for number, gpu in numbers)


def ways_to_count(version: str | None) -> list[bool]:
    """What counts_by_minor() can say of a site's release, which may be unknown."""
    return [counts_by_minor(version)] if version else [True, False]


def counts_by_minor(version: str | None) -> bool:
    """Whether "GPU N" is a minor in this release. The hook takes an unknown release for such a one too."""
    return not any(fnmatchcase(f"TORQUE-{version}.", pattern) for pattern in NVML_INDEX_RELEASES.split(" | "))


def _check_numbering(rendering: Rendering, hardware: Hardware, names: list[str]) -> None:
    """Refuse GPU numbers that Torque cannot work with, and a translation that the admin has not asked for."""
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
    if torque.translate is None and gets_hook(hardware.settings) and _is_numbered_differently(hardware):
        cause = "Torque and CUDA number its GPUs differently, and gresgen's hook would translate the numbers"
        raise NodeRenderError(names, f"{cause}. {HOW_TO_CHOOSE}")


def _add_fleet_files(rendering: Rendering, classes: dict[Hardware, list[str]], nodes: list[Node]) -> None:
    def add(name: str, place: InstallLocation | None, hosts: set[str], variant: str = "", **values: object) -> None:
        text = rendering.text(f"torque/{name.rpartition('/')[2]}", **values)
        rendering.files.append(File(f"torque/{name}{variant}", text, place, hosts))

    fleet_settings = rendering.fleet.site.settings
    attributes = {hardware: _attributes(hardware) for hardware in classes}
    add(NODES.name, NODES, rendering.hosts_for("torque"), lines=[f"{n.name} {attributes[n.hardware]}" for n in nodes])
    add(ENVIRONMENT.name, ENVIRONMENT, {node.name for node in nodes})
    add("qmgr.txt", None, set(), mode=_default_gpu_mode(fleet_settings))

    def config_of(settings: NodeSettings) -> tuple[bool | None, bool]:
        return settings.torque.cgroups, _gets_starter(rendering, settings)

    hosts_by_config: dict[tuple[bool | None, bool], set[str]] = {config_of(fleet_settings): set()}
    for hardware, names in classes.items():
        hosts_by_config.setdefault(config_of(hardware.settings), set()).update(names)
    for (cgroups, has_starter), hosts in hosts_by_config.items():
        variant = {None: ".any-build", False: ".no-cgroups", True: ".cgroups"}[cgroups] + ".starter" * has_starter
        variant = "" if (cgroups, has_starter) == config_of(fleet_settings) else variant
        add(MOM_CONFIG.name, MOM_CONFIG, hosts, variant, cgroups=cgroups, starter=STARTER if has_starter else None)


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
