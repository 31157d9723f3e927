"""Likely slips in facts and settings, whatever the target."""

from gresgen.normalize.names import first_match
from gresgen.targets.rendering import Rendering


def add_warnings(rendering: Rendering) -> None:
    for message in rendering.fleet.site.unused_overrides(set(rendering.fleet.nodes)):
        rendering.warn([], message)
    _check_amd_order(rendering)
    _check_twins(rendering)
    _check_withheld(rendering)


def _check_amd_order(rendering: Rendering) -> None:
    for hardware, names in rendering.fleet.classes.items():
        if any(gpu.vendor == "amd" for gpu in hardware.gpus):
            guessed = [name for name in names if not rendering.fleet.nodes[name].order_is_known("amd")]
            if guessed:
                rendering.warn(guessed, "its facts lack ROCm's order, so PCI order stands in; collect on the node")


def _check_twins(rendering: Rendering) -> None:
    """collect names a node by its short name, and the role by the inventory's, which may have a domain."""
    nodes = rendering.fleet.nodes
    for name, node in nodes.items():
        twin = nodes.get(name.partition(".")[0], node)
        if twin is not node and node.gpu_facts and twin.gpu_facts[:1] == node.gpu_facts[:1]:
            rendering.warn([twin.name, name], "these look like one machine under two names; retire one of them")


def _check_withheld(rendering: Rendering) -> None:
    """A slip here would leave a bad card open to jobs."""
    unmatched = {pattern for hardware in rendering.fleet.classes for pattern in hardware.settings.withhold}
    for node in rendering.fleet.nodes.values() if unmatched else ():
        for pattern in unmatched.intersection(node.hardware.settings.withhold):
            if any(first_match([pattern], model=card.model, pci=card.pci, uuid=card.uuid) for card in node.gpu_facts):
                unmatched.remove(pattern)
    for pattern in sorted(unmatched):
        rendering.warn([], f"{rendering.fleet.site.source}: withhold: {pattern} matches no GPU of its nodes")
