import sys

import click

from gresgen.cli import shared
from gresgen.formats.sources import Source
from gresgen.lint import report, run
from gresgen.lint.context import Context
from gresgen.lint.rules import all_rules


@click.command("lint")
@click.argument("paths", metavar="PATH...", nargs=-1)
@click.option("--facts", metavar="FACTS_DIR", help="Model AutoDetect, and compare the files with the hardware.")
@click.option("--slurm-version", metavar="X", help="Such as 24.11. Default: the settings', the facts', or the newest.")
@click.option("--format", "form", type=click.Choice(["text", "json", "sarif", "github"]), default="text")
@shared.settings_option
@click.option("--ignore", metavar="RULE[,RULE]", multiple=True, help="Silence these rules.")
@click.option("--list-rules", is_flag=True, help="List the rules, and lint nothing.")
def command(
    paths: tuple[str, ...],
    facts: str | None,
    slurm_version: str | None,
    form: str,
    settings: str | None,
    ignore: tuple[str, ...],
    list_rules: bool,
) -> None:
    """Say what Slurm, Torque, LSF and modprobe will do with these files or folders.

    Exits with 1 if a daemon would fail, a node would be drained or jobs would be bound wrongly.
    """
    if list_rules:
        for rule in all_rules().values():
            click.echo(f"{rule.id:26} {rule.severity:8} {report.releases(rule)}".rstrip())
        return
    if not paths and not settings:
        raise click.UsageError("Give a file or a folder to lint, or settings with -c.")
    ignored = ",".join(ignore).replace(",", " ").split()
    run.check_rule_ids(ignored, "--ignore")
    run.check_slurm_version(slurm_version)
    if facts is None and settings is None:
        result = run.lint_paths(paths, Context(slurm_version=slurm_version, ignored=ignored))
    else:
        result = _lint_with_site(paths, facts, settings, slurm_version, ignored)
    _write(result, form)
    sys.exit(bool(result.errors))


def _lint_with_site(
    paths: tuple[str, ...], facts: str | None, settings: str | None, version: str | None, ignored: list[str]
) -> run.Result:
    from gresgen.lint.rules import settings as settings_rules
    from gresgen.normalize.fleet import normalize
    from gresgen.settings.site import Site

    site = Site.read(settings)
    run.check_rule_ids(site.settings.lint.ignore, f"{site.source}: lint.ignore")
    fleet = None if facts is None else normalize(shared.read_fleet(facts).values(), site)
    context = Context(fleet, site, version, ignored)
    sources = [] if settings is None else [Source.read(settings)]
    for source in sources:
        settings_rules.lint(site, source, site.lines, context)
    return run.lint_paths(paths, context, sources)


def _write(result: run.Result, form: str) -> None:
    if form == "json":
        from gresgen.lint.json_report import as_json

        click.echo(as_json(result))
    elif form == "sarif":
        from gresgen.lint.sarif import as_sarif

        click.echo(as_sarif(result))
    elif result.findings:
        click.echo("\n".join((report.as_github if form == "github" else report.as_text)(result)))
    shared.say(report.summary(result))
