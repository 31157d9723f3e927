"""Fit the fleet's racks to the blocks that are installed, so that names, order and other nodes' places stay."""

from collections import Counter
from collections.abc import Collection, Sequence

from gresgen.cluster.topology import Block
from gresgen.normalize.racks import Rack


def places_in(blocks: Sequence[Block]) -> dict[str, str]:
    """Each node's block. Of two, the first counts."""
    return {name: block.name for block in reversed(blocks) for name in block.nodes}


def new_places(
    installed: Sequence[Block], racks: Sequence[Rack], movable: Collection[str], visited: Collection[str]
) -> dict[str, str]:
    """Each node's block from now on. Only `movable` nodes change theirs; `visited` ones have fresh facts."""
    places = places_in(installed)
    block_of = _installed_blocks(racks, places)
    chassis_of = {block_of[rack.name]: rack.chassis for rack in racks if rack.name in block_of}
    taken = {block.name for block in installed}
    for rack in racks:
        nodes = [name for name in rack.nodes if name in movable]
        block = block_of.get(rack.name)
        if block is None:
            block = rack.name
            # A block that has lost all of its nodes is still this rack's.
            while block in taken and (block in block_of.values() or block in places.values()):
                block += "x"
            taken.add(block)
            if not any(name in visited for name in rack.nodes):
                # These may be the old facts of a tray that was down while its rack got a new domain.
                nodes = [name for name in nodes if name not in places or not rack.chassis <= chassis_of[places[name]]]
        places |= dict.fromkeys(nodes, block)
    return places


def _installed_blocks(racks: Sequence[Rack], places: dict[str, str]) -> dict[str, str]:
    """The installed block of each rack: that with most of its nodes. No two racks get the same."""
    shared = Counter((rack.name, places[name]) for rack in racks for name in rack.nodes if name in places)
    block_of: dict[str, str] = {}
    claimed = set()
    for rack, block in sorted(shared, key=lambda pair: (-shared[pair], pair[0] != pair[1])):
        if rack not in block_of and block not in claimed:
            block_of[rack] = block
            claimed.add(block)
    return block_of
