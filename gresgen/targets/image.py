"""One tree for all nodes that boot from an image: what they share once, and each kind of node's own files."""

from collections import defaultdict
from collections.abc import Iterable

from gresgen.common import boot_conf
from gresgen.common.content import digest
from gresgen.common.image_tree import OWN_FILES, TABLE, path_for_kind
from gresgen.normalize.model import Hardware
from gresgen.targets import modprobe
from gresgen.targets.rendering import File, Rendering
from gresgen.util.hostlist import fold

# Under OUT. Its parent is a Warewulf overlay.
TREE = "image/rootfs"


def add_tree(rendering: Rendering) -> None:
    """Make the tree from the files that the targets have given these nodes."""
    nodes = [name for hardware, names in rendering.fleet.classes.items() if hardware.settings.image for name in names]
    if not nodes:
        return
    rendering.image_files = _shared_files(rendering, nodes)
    names_of: defaultdict[tuple[File, ...], list[str]] = defaultdict(list)
    for name in nodes:
        if own := tuple(file for file in files_after_boot(rendering, name) if file.path in OWN_FILES):
            names_of[own].append(name)
    files, rows = list(rendering.image_files.values()), []
    for own, names in names_of.items():
        kind = kind_name(rendering.fleet.nodes[names[0]].hardware, (file.text for file in own))
        files += [File(path_for_kind(kind, file.path), file.text) for file in own]
        rows.append((kind, fold(names)))
    files.append(File(TABLE, rendering.text("image/nodes", rows=sorted(rows))))
    rendering.files_to_copy += [File(TREE + file.path, file.text, mode=file.mode) for file in files]


def files_after_boot(rendering: Rendering, name: str) -> list[File]:
    """The files that a node should have once it has booted with the tree. Only the boot program picks a kind's."""
    can_pick = rendering.fleet.site.placed(boot_conf.PROGRAM) in rendering.image_files
    own = {file.path: file for file in rendering.node_files.get(name, ()) if can_pick or file.path not in OWN_FILES}
    return list((rendering.image_files | own).values())


def kind_name(hardware: Hardware, texts: Iterable[str]) -> str:
    """Name nodes by what their files say, such as a100-x4-1f0c9e2b. Comments change with gresgen's version."""
    said = [line for text in texts for line in text.splitlines() if not line.startswith("#")]
    first_type = next((gpu.type for gpu in hardware.gpus if gpu.type), "gpu")
    return f"{first_type}-x{len(hardware.gpus)}-{digest(repr(said).encode())[:8]}"


def _shared_files(rendering: Rendering, nodes: list[str]) -> dict[str, File]:
    names_with: defaultdict[str, defaultdict[File, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in nodes:
        for file in rendering.node_files.get(name, ()):
            if file.path not in OWN_FILES:
                names_with[file.path][file].append(name)
    with_nvidia = sum(bool(rendering.fleet.nodes[name].hardware.nvidia_gpus) for name in nodes)
    shared = {}
    for path, versions in names_with.items():
        names = [name for each in versions.values() for name in each]
        # The module loads before any unit could pick its options, so every node with NVIDIA's GPUs would get these.
        if len(versions) > 1 or (path in modprobe.NODE_PATHS and len(names) < with_nvidia):
            rendering.warn(
                names,
                f"{path} is not the same on all nodes with `image: true`, so {TREE} lacks it. Give these nodes the "
                "file under nodes/NODE, in an overlay or an image of their own",
            )
        else:
            (shared[path],) = versions
    return shared
