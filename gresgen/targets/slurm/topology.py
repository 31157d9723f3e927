"""Slurm's topology.conf or topology.yaml, with one block for each NVLink domain."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gresgen.cluster.topology import CONF, YAML
from gresgen.common.slurm_releases import Since
from gresgen.normalize.model import Fleet
from gresgen.normalize.racks import racks_of
from gresgen.targets.rendering import File, InstallLocation, Rendering
from gresgen.util.hostlist import fold
from gresgen.util.validation import InvalidField

PLACES = {name: InstallLocation("slurm", name) for name in (CONF, YAML)}
# The name of a block topology that gresgen adds to topology.yaml.
NAME = "nvlink"
# Only the partitions that name a later topology change.
FLAT_DEFAULT = {"topology": "flat", "cluster_default": True, "flat": True}

# The nodes of each block by its name, in the order of the file.
Blocks = Mapping[str, Collection[str]]


def render(rendering: Rendering, nodes: Collection[str]) -> None:
    """Add the file for these nodes, which are those that get Slurm lines."""
    fleet = rendering.fleet
    name = fleet.site.settings.slurm.topology_file or CONF
    check_release(fleet, name)
    blocks = {rack.name: rack.nodes for rack in racks_of(fleet.nodes[node].facts for node in nodes)}
    if not blocks:
        rendering.warn(
            [],
            "slurm.topology is set, and no node's facts show an NVLink domain, so no block is written. Jobs are placed "
            "as before. Collect again once the racks' NVLink fabric is up, or take that setting out",
        )
        return
    counts = {block: len(members) for block, members in blocks.items()}
    rendering.files.append(topology_file(rendering, name, blocks, block_sizes(fleet, counts.values())))
    usual = (fleet.site.settings.slurm.block_sizes or [max(counts.values())])[0]
    if not allows_short_blocks(fleet) and (short := [block for block, count in counts.items() if count < usual]):
        rendering.warn(
            [],
            f"{fold(short)}: fewer than {usual} nodes. Slurm before {Since.SHORT_BLOCKS} exits on a short block, so "
            "the block size is that of the smallest. Jobs that are larger may then span two racks. Fill those "
            "racks, or upgrade Slurm",
        )


def check_release(fleet: Fleet, name: str) -> None:
    oldest, since = _oldest(fleet), Since.TOPOLOGY_YAML if name == YAML else Since.BLOCK_SIZES
    if oldest and oldest < since:
        cause = f"blocks in {name} need Slurm {since}, and the fleet has {oldest}. Upgrade Slurm, or take this out"
        raise fleet.site.error(InvalidField(["slurm", "topology"], cause))


def allows_short_blocks(fleet: Fleet) -> bool:
    """An unknown release is taken not to, since it would exit."""
    asks_yaml = fleet.site.settings.slurm.topology_file == YAML
    return asks_yaml or (_oldest(fleet) or "") >= Since.SHORT_BLOCKS


def _oldest(fleet: Fleet) -> str | None:
    return fleet.slurm_releases.oldest or fleet.site.settings.slurm.version


def block_sizes(fleet: Fleet, counts: Collection[int]) -> tuple[int, ...]:
    """The settings' sizes, or the largest block's. They shrink to the smallest block where the release needs that."""
    wanted = fleet.site.settings.slurm.block_sizes or (max(counts),)
    base = wanted[0] if allows_short_blocks(fleet) else min(wanted[0], *counts)
    return tuple(size // wanted[0] * base for size in wanted)


def topology_file(
    rendering: Rendering,
    name: str,
    blocks: Blocks,
    sizes: Sequence[int],
    entries: Sequence[dict[str, Any]] = (FLAT_DEFAULT, {"topology": NAME}),
    topology: str = NAME,
) -> File:
    """For topology.yaml, `entries` are all of its topologies, and the one named `topology` gets the blocks."""
    rows = [(block, fold(nodes)) for block, nodes in blocks.items()]
    if name == CONF:
        text = rendering.text(f"slurm/{CONF}", blocks=rows, sizes=sizes)
    else:
        import yaml

        listed = [{"block": block, "nodes": nodes} if nodes else {"block": block} for block, nodes in rows]
        section = {"block": {"block_sizes": list(sizes), "blocks": listed}}
        data = [entry | section if str(entry["topology"]) == topology else entry for entry in entries]
        text = rendering.text(f"slurm/{YAML}", topologies=yaml.safe_dump(data, sort_keys=False, width=1 << 30))
    return File(f"slurm/{name}", text, PLACES[name], rendering.hosts_for("slurm"))
