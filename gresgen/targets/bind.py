"""gresgen-bind, the wrapper that gives each task of a job its GPU, cores, memory and NICs."""

from gresgen.bundle import quick_program
from gresgen.common.bind_conf import PATH, PROGRAM
from gresgen.common.gpu_map import word
from gresgen.normalize.model import Node
from gresgen.targets.rendering import Rendering

NODE_PATHS = (PATH, PROGRAM)


def render(rendering: Rendering) -> None:
    program = rendering.text("bind/gresgen-bind", source=quick_program("bind").rstrip())
    for hardware, names in rendering.fleet.classes.items():
        if not (hardware.gpus and hardware.settings.asks_for("bind")):
            continue
        rendering.add_to_nodes(names, PROGRAM, program, 0o755)
        if any(gpu.withheld or gpu.mig for gpu in hardware.gpus):
            for name in names:
                text = rendering.text("bind/bind.conf", lines=_conf_lines(rendering.fleet.nodes[name]))
                rendering.add_to_nodes([name], PATH, text)


def _conf_lines(node: Node) -> list[str]:
    lines = [f"withheld {pci}" for pci in dict.fromkeys(gpu.pci for gpu in node.hardware.gpus if gpu.withheld)]
    for card in () if node.hardware.settings.image else node.gpu_facts:
        known = (each for each in card.mig_devices if each.uuid)
        lines += [f"mig {card.pci} gi{each.gpu_instance}/ci{each.compute_instance} {word(each.uuid)}" for each in known]
    return lines
