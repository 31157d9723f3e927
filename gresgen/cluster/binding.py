"""Put a node of the cluster view before the judge of the binding, in common/."""

from gresgen.cluster.node import SlurmNodeView
from gresgen.common.autodetect import GresRecord
from gresgen.common.binding import NodeBinding


def binding_of(node: SlurmNodeView) -> NodeBinding:
    hardware = node.hardware
    assert hardware, "only a node with facts can be judged"
    cards = (hardware.cards[gpu.index] if gpu else None for gpu in map(hardware.gpu_of, node.gpus))
    listed = list(map(GresRecord.listed, node.gpus, cards))
    # A path of the site's own making may be any of the cards.
    are_known = not node.autodetect_unknown and all(gpu.card for gpu in listed)
    is_complete = are_known and len(listed) >= node.configured_count("gpu")
    return NodeBinding(hardware.cards, tuple(listed), is_complete, hardware.cores, node.release, node.environment)
