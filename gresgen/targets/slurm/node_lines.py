"""The lines of nodes.conf."""

from collections import defaultdict
from collections.abc import Mapping

from gresgen.normalize.model import Fleet, Hardware
from gresgen.targets.slurm.layout import lay_out_fleet
from gresgen.util.hostlist import fold


def node_lines(fleet: Fleet, classes: Mapping[Hardware, list[str]], site_sets_memory: bool) -> list[tuple[str, str]]:
    """(host list, parameters) for these nodes, with equal ones folded.

    `site_sets_memory` says that a NodeName=DEFAULT line of slurm.conf gives them a RealMemory.
    """
    layouts = lay_out_fleet(fleet)
    names_by_line: defaultdict[str, list[str]] = defaultdict(list)
    for hardware, names in classes.items():
        names_by_line[layouts[hardware].node_line].extend(names)
    return [(fold(names), line) for line, names in names_by_line.items()]
