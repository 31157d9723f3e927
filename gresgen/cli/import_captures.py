import click

from gresgen.captures import import_captures
from gresgen.cli import shared
from gresgen.facts import codec


@click.command("import")
@click.option("--name", required=True, metavar="NODE", help="The node's name.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@shared.facts_output_option
@shared.accept_option
def command(name: str, files: tuple[str, ...], facts_dir: str | None, accept: bool) -> None:
    """Make one node's facts from saved output of nvidia-smi, lstopo and lscpu.

    Each FILE holds the output of `nvidia-smi -q` (text or XML), `nvidia-smi topo -m`, `lscpu`, `lstopo --of xml` or,
    for the names of MIG devices, `nvidia-smi -L`. One file can hold several, and can be a gzipped bug report.
    """
    facts, warnings = import_captures(codec.check_node_name(name), files, accept)
    for warning in warnings:
        shared.say(f"warning: {warning}")
    shared.deliver(facts, facts_dir, accept)
