"""Rules for Torque's server_priv/nodes."""

import re

from gresgen.formats.problems import clip
from gresgen.formats.sources import Source, SourceLocation
from gresgen.formats.torque import TorqueNodeLine, read_nodes
from gresgen.lint.context import Context
from gresgen.lint.findings import Hits, RuleSet
from gresgen.util.host_names import pair_spellings

ATTRIBUTES = {
    *("np", "gpus", "mics", "state", "ntype", "note", "properties", "power_state", "ttl", "acl", "requestid"),
    *("mom_service_port", "mom_manager_port", "num_node_boards", "num_numa_nodes", "numa_board_str"),
    "numa_gpu_node_str",
}
_TOKEN = re.compile(r"[\w.\[\]-]*", re.ASCII)


class NodesFile:
    def __init__(self, sources: list[Source], context: Context) -> None:
        (self.source,) = sources
        self.lines = list(read_nodes(self.source))
        named = {name for _, _, names in self.lines for name in names}
        known = context.fleet.nodes if context.fleet else {}
        name_in_facts = {name: name for name in named & known.keys()} | pair_spellings(named, known)
        self.hardware_of = {name: known[other].hardware for name, other in name_in_facts.items()}
        context.coverage.named |= named
        context.coverage.checked.update(self.hardware_of)


RULES: RuleSet[NodesFile] = RuleSet("Torque", fatal_reason="pbs_server exits.")


@RULES.fatal(fix="Put the comment on a line of its own, with # in column 1.")
def torque_comment(file: NodesFile) -> Hits:
    for place, line, _ in file.lines:
        if "#" in line.listed + line.rest:
            yield place, "the comment does not start in column 1"


@RULES.fatal(
    fix="Start a name with a letter, and give it at most one range such as g[01-04]. Save without a byte order mark.",
)
def torque_node_name(file: NodesFile) -> Hits:
    if file.source.has_bom:
        yield SourceLocation(file.source, 1), "the file starts with a byte order mark"
    for place, line, names in file.lines:
        if not names and "#" not in line.listed:
            yield place, f"{clip(line.listed)} is not a name or a range that Torque reads"


@RULES.fatal(fix="Keep one line for each node.")
def torque_node_twice(file: NodesFile) -> Hits:
    seen: set[str] = set()
    for place, _, names in file.lines:
        if repeated := next((name for name in names if name in seen), None):
            yield place, f"{clip(repeated)} has a line already"
        else:
            seen.update(names)


def _uncommented(line: TorqueNodeLine) -> list[str]:
    return [] if "#" in line.listed else " ".join(line.words).partition("#")[0].split()


@RULES.fatal(fix="Use only letters, digits and . _ - in a property.")
def torque_property(file: NodesFile) -> Hits:
    for place, line, _ in file.lines:
        for word in _uncommented(line):
            if not _TOKEN.fullmatch(word.partition("=")[0]):
                yield place, f"{clip(word)} is not a property"


@RULES.drained(
    reason="pbs_server drops the node, and says so only in its log.",
    fix="Write known attributes without spaces, such as np=64 gpus=4. Leave gpus= out where there is none.",
)
def torque_attribute(file: NodesFile) -> Hits:
    for place, line, _ in file.lines:
        for key, _, value in (word.partition("=") for word in _uncommented(line) if "=" in word):
            if not key or not value:
                yield place, "there is a space beside ="
            elif key.lower() not in ATTRIBUTES:
                yield place, f"{clip(key)} is not an attribute"
            elif key.lower() in ("np", "gpus") and not re.fullmatch(r"0*[1-9][0-9]{0,8}", value):
                yield place, f"{key}={clip(value)} is not a count above 0"


@RULES.warning(
    reason="From Torque 6.1.0 the boards get no GPUs, or an even split whatever the line says.",
    fix="Describe the node without boards.",
)
def torque_numa_gpus(file: NodesFile) -> Hits:
    for place, line, _ in file.lines:
        if line.has_boards and line.gpus:
            yield place, "the node has both boards and GPUs"


@RULES.misbound(
    reason="Torque hands out GPUs that do not exist, or leaves some open to all jobs, until an NVML build corrects it.",
    fix="Write the node's number of NVIDIA GPUs.",
)
def torque_gpu_count(file: NodesFile) -> Hits:
    for place, line, names in file.lines:
        written = (line.gpus or "0").lstrip("0") or "0"
        for real in {len(file.hardware_of[name].nvidia_gpus) for name in names if name in file.hardware_of}:
            if str(real) != written:
                yield place, f"{clip(line.listed)} has gpus={clip(written)}, and the facts show {real}"
