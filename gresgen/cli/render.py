import os
import sys

import click
import msgspec

from gresgen import api
from gresgen.cli import shared
from gresgen.targets.table import TARGETS


@click.command("render")
@click.argument("facts_dir")
@click.option("-o", "--output", "out", metavar="OUT", help="The folder to write into.")
@click.option("--format", "form", type=click.Choice(["files", "json"]), help="With json, print Slurm's lines as data.")
@shared.settings_option
@click.option("--only", type=click.Choice(list(TARGETS)), help="Write one target's files.")
@click.option("--check", is_flag=True, help="Write nothing; list stale files, and exit with 1 if there are any.")
@click.option("--replace-foreign", is_flag=True, help="Replace files that gresgen did not write, keeping backups.")
def command(
    facts_dir: str,
    out: str | None,
    form: str | None,
    settings: str | None,
    only: str | None,
    check: bool,
    replace_foreign: bool,
) -> None:
    """Write every target's files from the facts in FACTS_DIR."""
    if form == "json":
        if out or check or replace_foreign or only not in (None, "slurm"):
            raise click.UsageError("--format json prints Slurm's lines and writes no file, so it takes only -c")
        click.echo(msgspec.json.format(msgspec.json.encode(api.slurm_data(facts_dir, api.load_settings(settings)))))
        return
    if out is None:
        raise click.UsageError("Missing option '-o' / '--output'.")
    site = api.load_settings(settings)
    rendering = api.render(api.load_facts(facts_dir, shared.progress), site, only)
    rendering = api.as_in_play(rendering, facts_dir, out)
    for warning in rendering.warnings():
        shared.say(f"warning: {warning}")
    changes = api.write(rendering, out, check, replace_foreign, replace_with="--replace-foreign")
    if check:
        for change in changes:
            state = "missing" if change.before is None else "stale" if change.after else "left over"
            click.echo(f"{state}: {os.path.join(out, change.path)}")
        sys.exit(1 if changes else 0)
    removed = sum(change.after is None for change in changes)
    shared.say(f"{out}: {len(changes) - removed} files written, {removed} removed" if changes else f"{out}: up to date")
