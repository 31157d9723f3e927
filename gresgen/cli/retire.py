import os

import click

from gresgen.cli import shared
from gresgen.errors import GresgenError
from gresgen.facts import store
from gresgen.util import hostlist


@click.command("retire")
@click.argument("facts_dir", type=click.Path(exists=True, file_okay=False))
@click.argument("nodes")
@click.option("--force", is_flag=True, help="Also retire nodes that have no facts here.")
def command(facts_dir: str, nodes: str, force: bool) -> None:
    """Take NODES, a host list, out of the fleet. Their facts move to FACTS_DIR/retired."""
    try:
        names = hostlist.expand(nodes)
    except hostlist.HostlistError as error:
        raise GresgenError(f"{nodes}: {error}") from error
    with store.locked(facts_dir):
        unknown = {name for name in names if not os.path.exists(store.facts_path(facts_dir, name))}
        unknown -= store.retired_nodes(facts_dir)
        if unknown and not force:
            raise GresgenError(
                f"{facts_dir}: has no facts of {hostlist.fold(unknown)}, so no node was retired. Check the names. "
                "If they are right, add --force"
            )
        for name in names:
            store.retire(facts_dir, name)
    shared.say(
        f"{hostlist.fold(names)}: retired. Drain them, and take them out of the inventory and of any partition or "
        "queue. The next play or render then leaves them out of the scheduler's files."
    )
