"""Rules about the gres.conf lines of one node, before they are merged with Gres=."""

import re

from gresgen.cluster.node import SlurmNodeView
from gresgen.common import gres_flags
from gresgen.common.slurm_releases import Since
from gresgen.formats.problems import clip
from gresgen.lint.findings import Hits, RuleSet

RULES: RuleSet[SlurmNodeView] = RuleSet("A node's lines in gres.conf", fatal_reason="slurmd exits.")

MAX_DEVICES = 1024
_WILDCARD = re.compile(r"[*?]|^$")
_EVERY_VARIABLE = frozenset(["every vendor's variable"])


@RULES.warning(reason="Slurm ignores the line.", fix="Add Name=.")
def name_missing(node: SlurmNodeView) -> Hits:
    for place, entry, _ in node.lines:
        if not entry.name and not entry.only_autodetect:
            yield place, "the line has no Name"


@RULES.fatal(
    fix="Give paths without wildcards, as ascending ranges like /dev/nvidia[0-3] or lists like /dev/nvidia[3,2].",
)
def file_invalid(node: SlurmNodeView) -> Hits:
    for place, entry, _ in node.lines:
        listed = entry.file or entry.multiple_files or ""
        if entry.path_error:
            yield place, f"{clip(listed)}: {entry.path_error}"
        elif entry.has_file and _WILDCARD.search(listed):
            yield place, f"{clip(listed)!r} is empty or has a wildcard"


@RULES.fatal(
    reason="slurmd waits 20 seconds for the file, and then exits.",
    fix="Name the files that the node has. A line without NodeName= is for every node.",
)
def file_missing(node: SlurmNodeView) -> Hits:
    if node.hardware:
        for place, entry, _ in node.lines:
            if missing := [path for path in entry.paths if node.hardware.lacks(path)]:
                yield place, f"by the facts, no GPU is at {clip(', '.join(missing))}"


@RULES.warning(
    before="26.11",
    reason="A file that is not a device gets no index on the node, so the devices after it shift.",
    fix="Name a device file, or a link to one.",
)
def file_not_device(node: SlurmNodeView) -> Hits:
    for place, entry, _ in node.lines_of.get("gpu", ()):
        if entry.paths and not entry.paths[0].startswith("/dev/"):
            yield place, f"{clip(entry.paths[0])} is not under /dev"


@RULES.warning(reason="Slurm counts only 1024 of them.", fix="Use Count= without File=.")
def files_too_many(node: SlurmNodeView) -> Hits:
    for place, entry, _ in node.lines:
        if len(entry.devices) > MAX_DEVICES:
            yield place, f"the line has {len(entry.devices)} files"


@RULES.fatal(fix="Use File= for one file a device, and MultipleFiles= alone for one device of several files.")
def multiple_files_invalid(node: SlurmNodeView) -> Hits:
    for place, entry, _ in node.lines:
        if entry.multiple_files and entry.file:
            yield place, "the line has both File and MultipleFiles"
        elif entry.multiple_files and len(entry.paths) == 1 and node.version >= "21.08":
            yield place, "MultipleFiles names one file"


@RULES.fatal(fix="Give a whole number, with K, M, G, T or P if needed. Beside File=, leave Count= out.")
def count_invalid(node: SlurmNodeView) -> Hits:
    for place, entry, _ in node.lines:
        if entry.count is None:
            yield place, f"Count={clip(entry.written_count or '')} is not a count"
        elif entry.devices and entry.count != len(entry.devices) and not node.is_shared(entry.name):
            yield place, f"Count is {entry.count}, and the files make {len(entry.devices)}"


@RULES.fatal(fix="Put File= on all of a node's lines of one name or on none, and likewise Type=.")
def lines_disagree(node: SlurmNodeView) -> Hits:
    for name, (first, *others) in node.lines_of.items():
        for place, entry, _ in others:
            if entry.has_file != first.entry.has_file:
                yield place, f"only some {clip(name)} lines have File"
            if (entry.type is None) != (first.entry.type is None):
                yield place, f"only some {clip(name)} lines have Type"


@RULES.fatal(fix="Write one line with the whole Count, or add File=.")
def line_repeated(node: SlurmNodeView) -> Hits:
    for name, lines in node.lines_of.items():
        for line in [line for line in lines if not line.entry.has_file and line.entry.type is None][1:]:
            yield line.place, f"a second {clip(name)} line has neither File nor Type"


@RULES.fatal(
    since="21.08",
    reason="slurmd exits, even if the lines have different types.",
    fix="Put the same Flags= on all of a node's lines of one name, and no_gpu_env alone.",
)
def flags_conflict(node: SlurmNodeView) -> Hits:
    previous_name, previous = None, _EVERY_VARIABLE
    for place, entry, _ in node.lines:
        flags = gres_flags.flags_of(entry.flags, node.version) if entry.flags else frozenset()
        names_variables = not flags.isdisjoint(gres_flags.ENV_FLAGS)
        if names_variables and gres_flags.NO_ENV in flags:
            yield place, f"Flags={clip(entry.flags or '')} has no_gpu_env beside a vendor's flag"
        # 24.11 compares any Flags=; the other releases, only those that speak of the variables.
        elif names_variables or gres_flags.NO_ENV in flags or (entry.flags and node.version == "24.11"):
            if entry.name == previous_name and flags != previous:
                yield place, f"Flags={clip(entry.flags or '')} differs from the {clip(entry.name)} line before it"
            previous_name, previous = entry.name, flags
        elif entry.name == "gpu" and not (previous_name == "gpu" and previous):
            previous_name, previous = entry.name, _EVERY_VARIABLE


@RULES.warning(reason="Slurm ignores it without a word.", fix="Correct the flag, or remove it.")
def flag_unknown(node: SlurmNodeView) -> Hits:
    for place, entry, _ in node.lines:
        if not entry.flags or entry.flags in gres_flags.ENV_FLAGS:
            continue
        for flag in entry.flags.lower().split(","):
            if flag not in gres_flags.FLAGS:
                yield place, f"{clip(flag)!r} is not a flag"
            # Before 21.08 every vendor's variable is set anyway.
            elif node.version < gres_flags.FLAGS[flag] and flag not in gres_flags.ENV_FLAGS:
                yield place, f"the flag {flag} needs Slurm {gres_flags.FLAGS[flag]}"


@RULES.fatal(since="20.11", fix="Keep one AutoDetect= for each node.")
def autodetect_conflict(node: SlurmNodeView) -> Hits:
    first = None
    for place, entry, _ in node.autodetect_lines:
        detector = gres_flags.detector_of(entry.autodetect or "", node.version)
        if first and detector != first:
            yield place, f"AutoDetect={clip(entry.autodetect or '')} follows AutoDetect={first}"
        first = first or detector


@RULES.warning(
    reason="Slurm detects nothing on account of it.",
    fix="Use nvml, rsmi, oneapi, nrt, nvidia or off, on a line of its own or after NodeName=.",
)
def autodetect_ignored(node: SlurmNodeView) -> Hits:
    lines = [*node.lines, node.global_autodetect] if node.global_autodetect else node.lines
    for place, entry, for_all_nodes in lines:
        if entry.autodetect and for_all_nodes and entry.name:
            yield place, "AutoDetect stands on a Name= line"
        elif entry.autodetect and not gres_flags.detector_of(entry.autodetect, node.version):
            yield place, f"Slurm {node.version} does not know AutoDetect={clip(entry.autodetect)}"


_DETECTOR_FIX = "Set AutoDetect=off and list the GPUs with File=, or install a Slurm that can detect them."


@RULES.fatal(before=Since.AUTODETECT_MAY_FAIL, fix=_DETECTOR_FIX)
def autodetect_not_built(node: SlurmNodeView) -> Hits:
    return autodetect_finds_nothing(node)


@RULES.warning(
    since=Since.AUTODETECT_MAY_FAIL,
    reason="Only the GPUs that have a File= are left. If the plugin was built and is not installed, slurmd exits.",
    fix=_DETECTOR_FIX,
)
def autodetect_finds_nothing(node: SlurmNodeView) -> Hits:
    if node.autodetect_line and (cause := node.why_nothing_is_detected):
        yield node.autodetect_line.place, cause


_CLOUD_FIX = "Give cloud nodes AutoDetect=off and lines with File=."


@RULES.fatal(
    since="22.05",
    before="23.11",
    reason="The controller reads gres.conf for cloud nodes, and exits.",
    fix=_CLOUD_FIX,
)
def cloud_autodetect_fatal(node: SlurmNodeView) -> Hits:
    return cloud_autodetect(node)


@RULES.warning(
    since="23.11",
    before="26.11",
    reason="The controller logs an error, and does not know the node's devices before it has started.",
    fix=_CLOUD_FIX,
)
def cloud_autodetect(node: SlurmNodeView) -> Hits:
    if node.cloud and node.detector and node.autodetect_line:
        yield node.autodetect_line.place, "AutoDetect applies to a cloud node"
