"""Find the files to lint, and sort them into the sets that are read together."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gresgen.common.slurm_syntax import INCLUDE, PAIR, logical_lines
from gresgen.errors import GresgenError, printable
from gresgen.formats.sources import Source

SLURM_KINDS = ("gres", "slurm", "cgroup", "nodes", "topology", "topology.yaml")
_NAMES = {
    **{f"{kind}.conf": kind for kind in SLURM_KINDS if "." not in kind},
    "topology.yaml": "topology.yaml",
    **dict.fromkeys(("lsf.conf", "lsf.shared", "lsf.cluster", "lsb.resources"), "lsf"),
}
# For a file that was named on the command line and has a name of its own. The first that matches decides.
_CONTENTS = {
    "slurm": r"^[ \t]*(?:SlurmctldHost|ControlMachine|ClusterName|GresTypes|PartitionName)[ \t]*=",
    "topology": r"^[ \t]*(?:BlockName|SwitchName)[ \t]*=",
    "gres": r"^[ \t]*(?:\w+[ \t]*=[^#\n]*\b)?(?:Name|AutoDetect|File)[ \t]*=",
    "nodes": r"^[ \t]*NodeName[ \t]*=",
    "cgroup": r"^[ \t]*(?:Constrain|Cgroup)\w+[ \t]*=",
    "modprobe": r"^[ \t]*options[ \t]",
    "lsf": r"^[ \t]*(?:Begin[ \t]|LS[FB]_\w+=)",
    "torque": r"^[^#\n]*[ \t](?:np|gpus)=",
}
_KNOWN = "gres.conf, slurm.conf, nodes.conf, cgroup.conf, topology.conf, server_priv/nodes, lsf.* or modprobe.d/*.conf"


def family_of(kind: str) -> str:
    return "slurm" if kind in SLURM_KINDS else kind


def kind_by_name(path: str) -> str | None:
    folder, name = os.path.split(path)
    parent = os.path.basename(folder)
    if parent == "modprobe.d":
        return "modprobe" if name.endswith(".conf") else None
    if name == "nodes" and parent == "server_priv":
        return "torque"
    if re.fullmatch(r"lsf\.cluster\.[\w-]+", name) and not name.endswith((".j2", ".bak", ".orig", ".before-gresgen")):
        return "lsf"
    return _NAMES.get(name)


def groups_of(paths: Sequence[str]) -> list[tuple[str, list[tuple[str, str]]]]:
    """Sort the files into sets. Each is a family, and the (kind, path) of its files."""
    found: dict[str, str] = {}
    for path in paths:
        if not os.path.isdir(path):
            found[os.path.normpath(path)] = _kind_of_named(path)
        elif inside := dict(_walk(path)):
            found |= inside
        else:
            raise GresgenError(printable(f"{path}: holds no file to lint ({_KNOWN})"))
    # A file may have been given under two spellings.
    found = dict({os.path.abspath(path): (path, kind) for path, kind in found.items()}.values())
    slurm_kinds = [kind for kind in found.values() if kind in SLURM_KINDS]
    # Named files, one of each kind, are one cluster's wherever they lie.
    one_cluster = len(slurm_kinds) == len(set(slurm_kinds)) and not any(map(os.path.isdir, paths))
    sets: defaultdict[tuple[str, str], list[list[tuple[str, str]]]] = defaultdict(lambda: [[]])
    for path, kind in sorted(found.items()):
        family = family_of(kind)
        same_folder = sets[family, "" if family == "slurm" and one_cluster else os.path.dirname(path)]
        if family in ("slurm", "torque") and kind in dict(same_folder[-1]):
            same_folder.append([])
        same_folder[-1].append((kind, path))
    return [(family, files) for (family, _), each in sets.items() for files in each]


def _walk(top: str) -> Iterator[tuple[str, str]]:
    def refuse(error: OSError) -> None:
        raise error

    for folder, subfolders, names in os.walk(top, onerror=refuse):
        # Each of render's node-local files is for one class, and would be taken for the whole fleet's.
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "node-local"]
        for name in names:
            path = os.path.join(folder, name)
            known_as = os.path.abspath(path) if folder == top else path
            if kind := kind_by_name(known_as):
                yield os.path.normpath(path), kind
            elif name == "nodes" and _by_content(path) == "torque":
                yield os.path.normpath(path), "torque"


def _kind_of_named(path: str) -> str:
    name = os.path.basename(path).lower()
    kind = kind_by_name(os.path.abspath(path)) or _by_content(path) or ("torque" if name == "nodes" else None)
    kind = kind or next((kind for kind in SLURM_KINDS if kind in name and "conf" in name), None)
    if kind is None and _is_slurmd_output(Source.read(path).text):
        hint = "it looks like the output of slurmd -C, so put its NodeName line into a nodes.conf and lint that"
        raise GresgenError(printable(f"{path}: cannot tell what kind of file this is; {hint}"))
    if kind is None:
        hint = "give settings with -c" if name.endswith((".yml", ".yaml")) else f"name it like {_KNOWN}"
        raise GresgenError(printable(f"{path}: cannot tell what kind of file this is; {hint}"))
    return kind


def _by_content(path: str) -> str | None:
    text = Source.read(path).text[: 1 << 20]
    kind = next((kind for kind, pattern in _CONTENTS.items() if re.search(pattern, text, re.I | re.M)), None)
    return None if kind in SLURM_KINDS and not _has_slurm_syntax(text) else kind


def _has_slurm_syntax(text: str) -> bool:
    """Whether at least half of the lines are statements. A log or a page of notes may quote a few."""
    lines = [line for _, line in logical_lines(enumerate(text.split("\n")))]
    statements = sum(bool(PAIR.match(line) or INCLUDE.match(line)) for line in lines)
    return 2 * statements >= len(lines) and not _is_slurmd_output(text)


def _is_slurmd_output(text: str) -> bool:
    return bool(re.search(r"^UpTime=", text, re.M))
