"""The gresgen command. Each subcommand is a module of this package with a `command`, loaded only when it is run."""

import atexit
import gc
import importlib
import os
import sys

import click

from gresgen import __version__
from gresgen.errors import GresgenError

COMMANDS = ["collect", "import", "render", "lint", "diff", "show", "retire", "adopt", "verify"]


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "import_captures" if cmd_name == "import" else cmd_name
        command: click.Command = importlib.import_module(f"gresgen.cli.{module}").command
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gresgen")
def gresgen() -> None:
    """One correct GPU order for every node, and the scheduler files that depend on it.

    Exit status: 0 all is well; 1 errors, drift that matters or stale output; 2 the command could not do its job.
    """


def main() -> None:
    # A fleet is millions of objects and no cycles, so collections would only cost time.
    gc.disable()
    # That holds for the one at exit too.
    atexit.register(gc.freeze)
    try:
        gresgen(prog_name="gresgen")
    except GresgenError as error:
        message = str(error)
    except OSError as error:
        message = f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else str(error)
    click.echo(f"gresgen: {message}", err=True)
    sys.exit(2)
