import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator

import click
import msgspec

from gresgen import api
from gresgen.cli import shared
from gresgen.verify.text import as_text


@click.command("verify")
@click.argument("srun_options", metavar="[-- SRUN_OPTIONS]", nargs=-1, type=click.UNPROCESSED)
@click.option("--facts", metavar="FACTS_DIR", help="Tell kinds of nodes apart by their facts too.")
@click.option("--nodes", metavar="LIST", help="Such as gpu[01-04].  [default: one idle node of each kind]")
@click.option(
    "--parallel",
    type=click.IntRange(1, 256),
    default=api.VERIFY_PARALLEL,
    metavar="N",
    help=f"How many nodes to check at once.  [default: {api.VERIFY_PARALLEL}]",
)
@click.option(
    "--deadline",
    type=click.IntRange(1, 86400),
    default=api.VERIFY_SECONDS,
    metavar="SECONDS",
    help=f"How long the whole run may take.  [default: {api.VERIFY_SECONDS}]",
)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(
    srun_options: tuple[str, ...], facts: str | None, nodes: str | None, parallel: int, deadline: int, form: str
) -> None:
    """Run short jobs through srun, and see whether each gets the GPU that Slurm meant, beside its cores.

    Options after -- reach srun, as in: gresgen verify -- --account=ops --partition=gpu

    Exits with 0 if every node is right, with 1 if one is wrong, and with 2 if one could not be checked in full.
    """
    fleet = None if facts is None else api.load_facts(facts, shared.progress)
    # The handlers only ask the run to stop, so that no signal cuts the cancelling of jobs short.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())
    with _progress_bar() as progress:
        report = api.verify(fleet, nodes, srun_options, parallel, deadline, progress, stop)
    if form == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(report), indent=2))
    else:
        shared.print_coloured(as_text(report))
    sys.exit(report.exit_status)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    hidden = not sys.stderr.isatty()
    with click.progressbar(length=1, label="Checking nodes", hidden=hidden, file=sys.stderr) as bar:

        def progress(done: int, total: int) -> None:
            bar.length, bar.show_pos = total, True
            bar.update(done - bar.pos)
            bar.render_progress()

        yield progress
