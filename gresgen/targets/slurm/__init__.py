"""Slurm: one gres.conf for the fleet, and nodes.conf for slurm.conf to include."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from gresgen.normalize.model import Fleet, Hardware
from gresgen.targets.rendering import File, InstallLocation, Rendering
from gresgen.targets.slurm import topology
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.new_cluster import add_examples
from gresgen.targets.slurm.node_lines import node_lines
from gresgen.util.hostlist import fold

GRES_CONF = InstallLocation("slurm", "gres.conf")
NODES_CONF = InstallLocation("slurm", "nodes.conf", path_key="slurm_nodes")
TOPOLOGY_PLACES = tuple(topology.PLACES.values())
PLACES = (GRES_CONF, NODES_CONF, *TOPOLOGY_PLACES)


def render(rendering: Rendering) -> None:
    classes = slurm_classes(rendering.fleet)
    for hardware, layout in lay_out_fleet(rendering.fleet).items():
        for warning in layout.warnings:
            rendering.warn(classes[hardware], warning)
    hosts = rendering.hosts_for("slurm")
    rendering.files.append(File("slurm/gres.conf", gres_conf(rendering, classes), GRES_CONF, hosts))
    if rendering.fleet.site.has_nodes_conf:
        rendering.files.append(File("slurm/nodes.conf", nodes_conf(rendering, classes), NODES_CONF, hosts))
    if rendering.fleet.site.settings.slurm.topology and not rendering.fleet.is_partial:
        topology.render(rendering, [name for names in classes.values() for name in names])
    if rendering.fleet.site.has_nodes_conf and not rendering.fleet.is_partial:
        add_examples(rendering)


def slurm_classes(fleet: Fleet, without: Collection[str] = ()) -> dict[Hardware, list[str]]:
    """The nodes that get lines, by class. A play leaves out those that keep their installed lines."""
    classes = {hardware: fleet.classes[hardware] for hardware in lay_out_fleet(fleet)}
    if without:
        classes = {hardware: [name for name in names if name not in without] for hardware, names in classes.items()}
    return {hardware: names for hardware, names in classes.items() if names}


def gres_conf(rendering: Rendering, classes: Mapping[Hardware, list[str]]) -> str:
    layouts = lay_out_fleet(rendering.fleet)
    blocks: defaultdict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = defaultdict(list)
    for hardware, names in classes.items():
        blocks[layouts[hardware].notes, layouts[hardware].gres_lines].extend(names)
    return rendering.text("slurm/gres.conf", blocks=[(fold(names), *block) for block, names in blocks.items()])


def gres_types(fleet: Fleet, classes: Collection[Hardware], more: Collection[str] = ()) -> list[str]:
    """The value of GresTypes=."""
    layouts = lay_out_fleet(fleet)
    ours = (name for hardware in classes for name in layouts[hardware].gres_types)
    return list(dict.fromkeys(["gpu", *ours, *sorted(more)]))


def nodes_conf(
    rendering: Rendering,
    classes: Mapping[Hardware, list[str]],
    *,
    more_gres_types: Collection[str] = (),
    task_prolog: str | None = None,
    site_sets_memory: bool = False,
) -> str:
    """The text of nodes.conf. The keywords are what only a play can know, from the cluster's installed files."""
    layouts = [lay_out_fleet(rendering.fleet)[hardware] for hardware in classes]
    with_our_line = {kind: names for kind, names in classes.items() if kind.settings.slurm.node_lines == "gresgen"}
    return rendering.text(
        "slurm/nodes.conf",
        gres_types=gres_types(rendering.fleet, classes, more_gres_types),
        requirements=sorted({requirement for layout in layouts for requirement in layout.requirements}),
        task_prolog=task_prolog,
        lines=node_lines(rendering.fleet, with_our_line, site_sets_memory),
    )
