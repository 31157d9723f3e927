import os

import click

from gresgen.cli import shared
from gresgen.errors import GresgenError
from gresgen.facts import codec
from gresgen.node.probe.main import probe
from gresgen.node.shared.deadline import DEFAULT_SECONDS


@click.command("collect")
@click.option("--name", metavar="NODE", help="The node's name.  [default: the short host name]")
@click.option("--sysroot", default="/", metavar="DIR", help="Read DIR/sys and DIR/proc.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=DEFAULT_SECONDS,
    metavar="SECONDS",
    help=f"How long the driver may take to answer.  [default: {DEFAULT_SECONDS}]",
)
@shared.facts_output_option
@shared.accept_option
def command(name: str | None, sysroot: str, timeout: float, facts_dir: str | None, accept: bool) -> None:
    """Read this node's GPUs and CPUs, and print or store the facts."""
    node = codec.check_node_name(os.uname().nodename.partition(".")[0] if name is None else name)
    try:
        observation = probe(sysroot, timeout)
    except ValueError as error:
        raise GresgenError(f"{sysroot}: {error}") from error
    shared.deliver(codec.from_observation(node, observation, f"the facts of {node}"), facts_dir, accept)
