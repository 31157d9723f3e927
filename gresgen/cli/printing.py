"""Hand a view to the terminal or to a file."""

import os

import click

from gresgen.common import atomic
from gresgen.errors import GresgenError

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
