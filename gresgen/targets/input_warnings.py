"""Warn of likely mistakes in facts and settings, whatever the target."""

import itertools
from collections.abc import Iterable

from gresgen.common.vendors import NVIDIA, VENDORS
from gresgen.facts.schema import Facts
from gresgen.normalize.model import Fleet
from gresgen.normalize.names import first_match
from gresgen.targets.rendering import Rendering
from gresgen.util.host_names import short_name


def add_warnings(rendering: Rendering) -> None:
    for message in rendering.fleet.site.unused_overrides(set(rendering.fleet.nodes)):
        rendering.warn([], message)
    _warn_guessed_order(rendering)
    _warn_duplicate_nodes(rendering)
    for message in unmatched_withhold(rendering.fleet):
        rendering.warn([], message)


def _warn_guessed_order(rendering: Rendering) -> None:
    for hardware, names in rendering.fleet.classes.items():
        # NVIDIA's order is unknown only where GPUs are missing from the facts, and render refuses those.
        for vendor in {gpu.vendor for gpu in hardware.gpus} - {NVIDIA.name}:
            if guessed := [name for name in names if not rendering.fleet.nodes[name].order_is_known(vendor)]:
                cause = f"its facts lack {VENDORS[vendor].runtime}'s order, so PCI order stands in"
                rendering.warn(guessed, f"{cause}. If the two differ, jobs get the wrong GPU. Collect on the node")


def _warn_duplicate_nodes(rendering: Rendering) -> None:
    """Warn of one machine under two names: collect uses the short host name, and an inventory may add a domain."""
    nodes = rendering.fleet.nodes
    for name, node in nodes.items():
        short = short_name(name)
        twin = nodes.get(short.lower()) or nodes.get(short, node)
        if twin is not node and node.gpu_facts and twin.gpu_facts[:1] == node.gpu_facts[:1]:
            rendering.warn(
                [twin.name, name],
                "these look like one machine under two names, so the scheduler's files count its GPUs twice. Take the "
                "name that the scheduler does not use out of the facts, with `gresgen retire`",
            )


def unmatched_withhold(fleet: Fleet, left_out: Iterable[Facts] = ()) -> list[str]:
    """A warning for each `withhold` pattern that matches no GPU, which would leave a bad card open to jobs."""
    unmatched = {pattern for hardware in fleet.classes for pattern in hardware.settings.withhold}
    for facts in itertools.chain((node.facts for node in fleet.nodes.values()), left_out):
        if not unmatched:
            break
        for pattern in unmatched.intersection(fleet.site.for_node(facts.node).withhold):
            if any(first_match([pattern], model=card.model, pci=card.pci, uuid=card.uuid) for card in facts.gpus):
                unmatched.remove(pattern)
    return [
        f"{fleet.site.source}: withhold: {pattern} matches no GPU of its nodes, so it keeps no card from jobs. Correct "
        "it, or take it out if that card is gone"
        for pattern in sorted(unmatched)
    ]
