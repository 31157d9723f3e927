import sys

import click

from gresgen import api
from gresgen.cli import shared
from gresgen.lint import report, run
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
    rule_ids = ",".join(ignore).replace(",", " ").split()
    # Checked here too, so that an error names the option as it was typed.
    run.check_rule_ids(rule_ids, "--ignore")
    run.check_slurm_version(slurm_version, "--slurm-version")
    site = None if settings is None else api.load_settings(settings)
    fleet = None if facts is None else api.load_facts(facts, shared.progress)
    result = api.lint(paths, fleet, site, slurm_version, rule_ids)
    _write(result, form)
    sys.exit(1 if result.errors else 0)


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
