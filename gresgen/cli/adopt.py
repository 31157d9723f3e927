import os
import sys

import click

from gresgen import api
from gresgen.adopt.other_tools import offer_variables
from gresgen.adopt.report import about_existing_settings
from gresgen.cli import shared
from gresgen.common import atomic


@click.command("adopt")
@click.argument("slurm_dir")
@click.option("--facts", "facts_dir", required=True, metavar="FACTS_DIR", help="The facts of the nodes to adopt.")
@click.option("-o", "--output", "path", metavar="FILE", help="Write the settings there, and do not print them.")
@click.option("--slurm-version", metavar="YY.MM", help="Your Slurm's version, if the facts do not have it.")
@click.option("--move-node-lines", is_flag=True, help="Let gresgen's nodes.conf hold the GPU nodes' lines.")
def command(slurm_dir: str, facts_dir: str, path: str | None, slurm_version: str | None, move_node_lines: bool) -> None:
    """Derive the settings that keep the site in SLURM_DIR as it is, so that only the binding changes.

    If FILE exists, it stays as it is, and what it lacks is printed. The exit status is 1 if a play would hold
    nodes back.
    """
    existing = api.load_settings(path) if path and os.path.lexists(path) else None
    facts = api.load_facts(facts_dir, shared.progress)
    adoption = api.adopt(slurm_dir, facts, existing, slurm_version, move_node_lines)
    if existing:
        shared.say(about_existing_settings(existing.source, adoption.text))
    if path and not existing:
        atomic.write(os.path.abspath(path), adoption.text.encode())
        shared.say(f"{path}: written")
    else:
        click.echo(adoption.text, nl=False)
    variables = offer_variables(adoption.other_tool, None if existing else path)
    shared.say("\n\n".join(filter(None, [adoption.advice(), variables, adoption.plan()])))
    sys.exit(1 if adoption.held else 0)
