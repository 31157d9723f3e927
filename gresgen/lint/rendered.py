"""Lint what render made, before it is written."""

from collections import defaultdict
from typing import TYPE_CHECKING

from gresgen.errors import GresgenError
from gresgen.formats.sources import Source
from gresgen.lint import run
from gresgen.lint.context import Context
from gresgen.lint.discover import SLURM_KINDS, kind_by_name
from gresgen.lint.rules import settings

if TYPE_CHECKING:
    from gresgen.targets.rendering import Rendering

MAX_SHOWN = 10


def check(rendering: "Rendering") -> None:
    """Raises GresgenError if the output has an error. Settings that clash become warnings of the rendering."""
    site = rendering.fleet.site
    run.check_rule_ids(site.settings.lint.ignore, f"{site.source}: lint.ignore")
    context = Context(rendering.fleet, site)
    families: defaultdict[str, list[tuple[str, Source]]] = defaultdict(list)
    # The modprobe rules only warn, so each node's own files are not looked at.
    for file in rendering.files:
        if kind := kind_by_name(file.path):
            families["slurm" if kind in SLURM_KINDS else kind].append((kind, Source(file.path, file.text)))
    for family, files in families.items():
        run.lint_set(family, files, context, on_disk=False)
    settings.lint(site, Source(site.source, ""), {}, context)
    errors = []
    for finding in context.findings.listed():
        if finding.rule.severity == "error":
            errors.append(f"{finding.path}:{finding.lines[0]}: {finding.explained} [{finding.rule.id}]")
        elif finding.rule in settings.RULES.rules:
            rendering.warn([], f"{finding.explained} [{finding.rule.id}]")
    if errors:
        more = [f"and {len(errors) - MAX_SHOWN} more"] if len(errors) > MAX_SHOWN else []
        raise GresgenError("\n".join(["the output has errors, so nothing was written:", *errors[:MAX_SHOWN], *more]))
