"""Options and steps that several subcommands share."""

import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from gresgen.common import atomic
from gresgen.errors import GresgenError
from gresgen.settings.default_file import DEFAULT_FILE, settings_path

if TYPE_CHECKING:
    from gresgen.facts.schema import Facts

PROGRESS_FROM_FILES = 5000

settings_option = click.option(
    "-c",
    "--config",
    "settings",
    metavar="SETTINGS.yml",
    callback=lambda context, parameter, given: settings_path(given),
    help=f"The settings file.  [default: {DEFAULT_FILE}, if the current folder has it]",
)
facts_output_option = click.option(
    "-o", "--output", "facts_dir", metavar="FACTS_DIR", help="Store FACTS_DIR/NODE.json, and do not print the facts."
)
accept_option = click.option(
    "--accept", is_flag=True, help="Take what is lost or missing, such as GPUs or memory, as the new baseline."
)
html_option = click.option("--html", "html_file", metavar="FILE", help="Also write one self-contained page.")


def print_coloured(text: str) -> None:
    """Print text, with its colours only on a terminal and without NO_COLOR."""
    click.echo(text, nl=False, color=False if os.environ.get("NO_COLOR") else None)


def write_page(path: str, html: str) -> None:
    """Write an HTML file: through a link and not over it, and never over a device such as /dev/stdout."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise GresgenError(f"{path}: not a regular file")
    try:
        atomic.write(os.path.realpath(path), html.encode())
    except OSError as error:
        raise GresgenError(f"{path}: {error.strerror}") from error


def say(message: str) -> None:
    click.echo(message, err=True)


def progress(paths: list[str]) -> Iterator[str]:
    """Yield the paths, with a progress bar if they are many and someone is watching."""
    hidden = len(paths) < PROGRESS_FROM_FILES or not sys.stderr.isatty()
    with click.progressbar(paths, label="Reading facts", hidden=hidden, file=sys.stderr, update_min_steps=100) as bar:
        yield from bar


def deliver(facts: "Facts", facts_dir: str | None, accept: bool) -> None:
    """Print or store fresh facts. Exits with 1 on a fault."""
    from gresgen.facts import baseline, codec

    if facts_dir is None:
        verdict = baseline.evaluate(None, facts, accept)
        click.echo(codec.encode(verdict.facts or facts), nl=False)
    else:
        verdict = baseline.record(facts_dir, facts, accept)
    if verdict.faults:
        say(verdict.report(facts.node, "--accept"))
        sys.exit(1)
    if verdict.nic_losses:
        say(f"warning: {facts.node}: {verdict.nic_warning('--accept')}")
    if facts_dir is not None:
        say(f"{facts.node}: {len(facts.gpus)} GPUs, {'stored' if verdict.changed else 'unchanged'}")
