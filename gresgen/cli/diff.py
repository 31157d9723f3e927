import os
import sys

import click

from gresgen import api
from gresgen.cli import shared
from gresgen.drift.formats import FORMATS, coloured_text
from gresgen.drift.revision import is_folder, read_revision
from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts

GIT = "git:"


@click.command("diff")
@click.argument("old")
@click.argument("new")
@shared.settings_option
@click.option("--format", "form", type=click.Choice(list(FORMATS)), default="text", show_default=True)
@click.option("-p", "--file-diffs", is_flag=True, help="Show how the rendered files change.")
@shared.html_option
def command(old: str, new: str, settings: str | None, form: str, file_diffs: bool, html_file: str | None) -> None:
    """Say what changed between two sets of facts, what it does to jobs, and what to do.

    OLD and NEW are facts directories or files. git:REV is the other one as it was at a git revision, and
    git:REV:PATH names the path itself. Exits with 1 on drift that matters.
    """
    site = api.load_settings(settings)
    (old_revision, old_path), (new_revision, new_path) = map(_revision_and_path, (old, new))
    old_path, new_path = old_path or new_path, new_path or old_path
    if not old_path:
        raise GresgenError(f"{old} {new}: name the facts in one of them, as in {GIT}HEAD:FACTS_DIR")
    before, after = _read(old_revision, old_path), _read(new_revision, new_path)
    # One node's file against a directory says nothing about the other nodes.
    if is_folder(old_path) and not is_folder(new_path):
        before = {name: before[name] for name in after if name in before}
    elif is_folder(new_path) and not is_folder(old_path):
        after = {name: after[name] for name in before if name in after}
    report = api.diff(before, after, site, file_diffs)
    if html_file:
        shared.write_page(html_file, FORMATS["html"](report))
    shared.print_coloured(coloured_text(report) if form == "text" else FORMATS[form](report))
    sys.exit(1 if report.matters else 0)


def _revision_and_path(argument: str) -> tuple[str | None, str]:
    if not argument.startswith(GIT):
        return None, argument or os.curdir
    revision, _, path = argument.removeprefix(GIT).partition(":")
    return revision or "HEAD", path


def _read(revision: str | None, path: str) -> dict[str, Facts]:
    return read_revision(revision, path, shared.progress) if revision else api.load_facts(path, shared.progress)
