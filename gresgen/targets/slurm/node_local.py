"""Files for dynamic nodes: they name no node, and hold for every machine of a class."""

from collections import defaultdict

from gresgen.common.boot_conf import PROGRAM
from gresgen.common.slurm_releases import Since
from gresgen.formats.slurm_node_line import LIST_KEYS
from gresgen.normalize.model import Hardware
from gresgen.targets.image import kind_name
from gresgen.targets.rendering import File, Rendering
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.node_lines import node_lines
from gresgen.util.hostlist import fold

FOLDER = "slurm/node-local"
# What a node line says of one machine, and slurmd -Z finds out for itself.
_NOT_FOR_A_CLASS = {*LIST_KEYS, "state", "reason"}


def classes_asking(rendering: Rendering) -> dict[Hardware, list[str]]:
    classes = rendering.classes_for("slurm").items()
    return {hardware: names for hardware, names in classes if hardware.settings.slurm.node_local}


def add_files(rendering: Rendering, anonymous: Rendering) -> None:
    """`anonymous` has the first node of each class that asks, rendered without its UUIDs and minors."""
    layouts, anonymous_layouts = lay_out_fleet(rendering.fleet), lay_out_fleet(anonymous.fleet)
    names_of: defaultdict[str, list[str]] = defaultdict(list)
    first_of: dict[str, str] = {}
    for hardware, names in classes_asking(rendering).items():
        node = anonymous.fleet.nodes[names[0]]
        if (
            _choices(hardware) != _choices(node.hardware)
            or layouts[hardware].gres != anonymous_layouts[node.hardware].gres
        ):
            rendering.warn(
                names,
                "the settings pick one of its GPUs by UUID, so it gets no node-local files. To get them, name that "
                "GPU by its PCI address",
            )
            continue
        class_name = _class_name(anonymous, node.name)
        names_of[class_name] += names
        first_of.setdefault(class_name, node.name)
    for class_name, name in first_of.items():
        files = _files(anonymous, name, fold(names_of[class_name]))
        rendering.files_to_copy += [
            File(f"{FOLDER}/{class_name}/{file.path}", file.text, mode=file.mode) for file in files
        ]


def _choices(hardware: Hardware) -> list[object]:
    return [(gpu.type, gpu.withheld, gpu.wanted_mode) for gpu in hardware.gpus]


def _files(anonymous: Rendering, name: str, nodes: str) -> list[File]:
    hardware = anonymous.fleet.nodes[name].hardware
    layout = lay_out_fleet(anonymous.fleet)[hardware]
    text = anonymous.text("slurm/node-local-gres.conf", nodes=nodes, notes=layout.notes, lines=layout.gres_lines)
    files = [File("gres.conf", text)]
    if anonymous.fleet.slurm_releases.of_node(hardware.slurm_version).slurmd_has(Since.DYNAMIC_NODES):
        files.append(File("slurmd.env", anonymous.text("slurm/slurmd.env", conf=_conf(anonymous, name))))
    return files + [File(f"root{file.path}", file.text, mode=file.mode) for file in anonymous.node_files[name]]


def _conf(anonymous: Rendering, name: str) -> str:
    """The value of slurmd's --conf."""
    classes = {anonymous.fleet.nodes[name].hardware: [name]}
    words = (word for _, line in node_lines(anonymous.fleet, classes, site_sets_memory=False) for word in line.split())
    return " ".join(word for word in words if word.partition("=")[0].lower() not in _NOT_FOR_A_CLASS)


def _class_name(anonymous: Rendering, name: str) -> str:
    """No other class bears on the name, and neither does the boot program, which changes with gresgen's version."""
    hardware = anonymous.fleet.nodes[name].hardware
    said = [*lay_out_fleet(anonymous.fleet)[hardware].gres_lines, _conf(anonymous, name)]
    said += [file.text for file in anonymous.node_files[name] if file.path != anonymous.fleet.site.placed(PROGRAM)]
    return kind_name(hardware, said)
