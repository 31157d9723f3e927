import os

import click

from gresgen import api
from gresgen.cli import shared
from gresgen.errors import GresgenError
from gresgen.facts import store
from gresgen.facts.schema import Facts
from gresgen.show import terminal, views


@click.command("show")
@click.argument("facts_dir")
@click.argument("node", required=False)
@shared.settings_option
@shared.html_option
def command(facts_dir: str, node: str | None, settings: str | None, html_file: str | None) -> None:
    """Show the fleet's hardware classes and its odd nodes out, or all of one NODE's numbers.

    FACTS_DIR can also be one node's facts file.
    """
    site = api.load_settings(settings)
    view: views.FleetView | views.NodeView
    if node is None and os.path.isdir(facts_dir):
        view = views.fleet_view(api.load_facts(facts_dir, shared.progress).values(), site)
    else:
        view = views.node_view(
            _read_node(facts_dir, node, site.lender_of.get(node or "")),
            site,
            lambda: api.load_facts(facts_dir).values(),
        )
    if html_file:
        from gresgen.show import pages

        page = pages.fleet_page(view) if isinstance(view, views.FleetView) else pages.node_page(view)
        shared.write_page(html_file, page)
    shared.print_coloured(terminal.fleet_text(view) if isinstance(view, views.FleetView) else terminal.node_text(view))


def _read_node(source: str, node: str | None, lender: str | None) -> Facts:
    facts = store.read_node(source, node) if node is not None and os.path.isdir(source) else store.read_file(source)
    if facts is None or node not in (None, facts.node):
        hint = f"; the settings make it like {lender}, so show that node" if lender not in (None, node) else ""
        raise GresgenError(f"{source}: has no facts of {node}{hint}")
    return facts
