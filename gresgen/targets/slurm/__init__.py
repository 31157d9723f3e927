"""Slurm: one gres.conf for the fleet, and nodes.conf for slurm.conf to include."""

from collections import defaultdict

from gresgen.targets.rendering import File, InstallLocation, Rendering
from gresgen.targets.slurm.layout import lay_out_fleet
from gresgen.util.hostlist import fold

GRES_CONF = InstallLocation("slurm", "gres.conf")
NODES_CONF = InstallLocation("slurm", "nodes.conf", path_key="slurm_nodes")
PLACES = (GRES_CONF, NODES_CONF)


def render(rendering: Rendering) -> None:
    blocks: defaultdict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = defaultdict(list)
    node_lines: defaultdict[str, list[str]] = defaultdict(list)
    layouts = lay_out_fleet(rendering.fleet)
    for hardware, layout in layouts.items():
        names = rendering.fleet.classes[hardware]
        blocks[layout.notes, layout.gres_lines].extend(names)
        node_lines[layout.node_line].extend(names)
        for warning in layout.warnings:
            rendering.warn(names, warning)
    folded = [(fold(names), notes, lines) for (notes, lines), names in blocks.items()]
    gres_conf = rendering.text("slurm/gres.conf", blocks=folded)
    nodes_conf = rendering.text(
        "slurm/nodes.conf",
        gres_types=list(dict.fromkeys(["gpu", *(name for layout in layouts.values() for name in layout.gres_types)])),
        requirements=sorted({requirement for layout in layouts.values() for requirement in layout.requirements}),
        lines=[(fold(names), line) for line, names in node_lines.items()],
    )
    hosts = rendering.hosts_for("slurm")
    rendering.files.append(File("slurm/gres.conf", gres_conf, GRES_CONF, hosts))
    rendering.files.append(File("slurm/nodes.conf", nodes_conf, NODES_CONF, hosts))
