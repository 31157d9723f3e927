"""Run lint in this process, on files written from a mapping."""

import functools

from gresgen.lint.context import Context
from gresgen.lint.run import lint_paths
from gresgen.normalize.fleet import normalize
from gresgen.settings.site import Site
from tests.sim import catalog
from tests.support import facts_of

EFFECTS = ["fatal", "drained", "misbound"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def lint(folder, files, version=None, facts=(), settings=None):
    context = Context(normalize(facts, Site(settings or {})) if facts else None, slurm_version=version)
    return lint_paths([str(write(folder, files))], context).findings


def verdict(findings):
    effects = {finding.rule.effect for finding in findings}
    return next((effect for effect in EFFECTS if effect in effects), "right")


@functools.cache
def random_facts(seed):
    return facts_of(catalog.random_machine(seed))
