"""Lint what render made, before it is written."""

from collections import defaultdict
from collections.abc import Iterable

from gresgen.formats.openers import MemoryOpener
from gresgen.formats.sources import Source
from gresgen.lint import run
from gresgen.lint.context import Context
from gresgen.lint.discover import family_of, kind_by_name
from gresgen.lint.findings import Finding
from gresgen.lint.rules import settings
from gresgen.normalize.model import Fleet


def lint_rendered(fleet: Fleet, files: Iterable[tuple[str, str]]) -> list[Finding]:
    """Return the errors in these (path, text) pairs, and the warnings about settings that clash."""
    site = fleet.site
    run.check_rule_ids(site.settings.lint.ignore, f"{site.source}: lint.ignore")
    context = Context(fleet, site)
    # The output must be right for unconfined jobs, unless a node's settings say that they are confined.
    context.opener, context.assume_confined = MemoryOpener({}), False
    context.findings.with_warnings = False
    families: defaultdict[str, run.KindsAndSources] = defaultdict(list)
    for path, text in files:
        if kind := kind_by_name(path):
            families[family_of(kind)].append((kind, Source(path, text)))
    for family, sources in families.items():
        run.FAMILIES[family](sources, context)
    context.findings.with_warnings = True
    settings.lint(site, Source(site.source, ""), {}, context)
    return context.findings.listed()
