"""Hand each set of files to its reader and its rules."""

import importlib
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from gresgen.cluster.view import ClusterView, SlurmFiles, releases_to_judge
from gresgen.common.slurm_releases import NEWEST, OLDEST_READ, VERSION_PATTERN
from gresgen.errors import GresgenError, printable
from gresgen.formats.problems import clip
from gresgen.formats.sources import Source, SourceLocation
from gresgen.lint import discover
from gresgen.lint.context import Context
from gresgen.lint.findings import Finding
from gresgen.lint.rules import all_rules, reading
from gresgen.lint.slurm import lint_view

KindsAndSources = list[tuple[str, Source]]


class Result(NamedTuple):
    findings: list[Finding]
    files: list[str]
    # The newest release that Slurm's files were judged for; None if there were none.
    slurm_version: str | None
    version_assumed: bool
    # How many nodes the files of Slurm and Torque name, and how many of them were compared with their facts.
    nodes: int = 0
    nodes_checked: int = 0

    @property
    def errors(self) -> int:
        return sum(finding.rule.severity == "error" for finding in self.findings)


def lint_paths(paths: Sequence[str], context: Context, also_read: Sequence[Source] = ()) -> Result:
    """Lint these files and folders. Of `also_read`, only the comments that silence rules are checked."""
    read = []
    groups = discover.groups_of(paths)
    for family, files in groups:
        read += FAMILIES[family]([(kind, Source.read(path)) for kind, path in files], context)
    rules = reading.RULES.by_id
    reading.check_line_ends(read, context.findings)
    read += also_read
    for source in read:
        for line, rule_id in source.silencers:
            if rule_id not in all_rules():
                message = f"there is no rule {clip(rule_id)}"
                context.findings.add(rules["ignore-unknown"], SourceLocation(source, line), message)
    findings, paths_read = context.findings.listed(), sorted({source.path for source in read})
    counts = len(context.coverage.named), len(context.coverage.checked)
    if not any(family == "slurm" for family, _ in groups):
        return Result(findings, paths_read, None, False, *counts)
    releases = releases_to_judge(context.fleet, context.slurm_version)
    newest = releases.of_node(releases.newest)
    return Result(findings, paths_read, newest.slurmd, newest.assumed, *counts)


def _lint_slurm(files: KindsAndSources, context: Context) -> list[Source]:
    by_kind = dict(files)
    names = {"topology": "topology.conf", "topology.yaml": "topology.yaml"}
    topology = {name: by_kind.pop(kind) for kind, name in names.items() if kind in by_kind}
    # The summary names the release that was assumed, so the files are judged as strictly as if it had been asked for.
    is_assumed = releases_to_judge(context.fleet, context.slurm_version).newest is None
    view = ClusterView(
        SlurmFiles(**by_kind),
        context.fleet,
        opener=context.opener,
        slurm_version=NEWEST if is_assumed else context.slurm_version,
        assume_confined=context.assume_confined,
        ignored=context.findings.ignored,
    )
    view.match_host_names()
    coverage = context.coverage
    coverage.checked.update(lint_view(view, context.findings))
    coverage.named.update(view.slurm_conf.line_of, coverage.checked)
    if not view.slurm_conf.lists_all_nodes():
        coverage.named.update(*(names for names, _ in view.gres_conf.blocks.values()))
    if not (topology or view.slurm_conf.is_main_config):
        return view.sources
    # Imported late, since lint of a gres.conf alone must start fast.
    from gresgen.lint.topology_files import lint_topology_files

    return view.sources + lint_topology_files(view, topology, context.findings)


def _lint_by_rules(module: str, subject: str, files: KindsAndSources, context: Context) -> list[Source]:
    """Lint with a module of rules and its class that reads the files. It is imported late, for a fast start."""
    rules = importlib.import_module(f"gresgen.lint.rules.{module}")
    sources = [source for _, source in files]
    rules.RULES.run(getattr(rules, subject)(sources, context), context.findings)
    return sources


# For each family of files, the function that lints one set of them and returns all the files that it read.
FAMILIES: dict[str, Callable[[KindsAndSources, Context], list[Source]]] = {
    "slurm": _lint_slurm,
    "torque": partial(_lint_by_rules, "torque", "NodesFile"),
    "lsf": partial(_lint_by_rules, "lsf", "LsfFiles"),
    "modprobe": partial(_lint_by_rules, "modprobe", "ModprobeFolder"),
}


def check_rule_ids(ids: Iterable[str], source: str) -> None:
    for rule_id in ids:
        if rule_id not in all_rules():
            import difflib

            close = difflib.get_close_matches(rule_id, all_rules(), 1)
            hint = f"did you mean {close[0]}?" if close else "gresgen lint --list-rules shows them"
            raise GresgenError(printable(f"{source}: there is no rule {clip(rule_id)}; {hint}"))


def check_slurm_version(version: str | None, source: str) -> None:
    if version is not None and not re.fullmatch(VERSION_PATTERN, version):
        raise GresgenError(f"{source}: {version!r} is not a Slurm version such as 24.11")
    if version and version < OLDEST_READ:
        raise GresgenError(f"{source}: the oldest Slurm that lint knows is {OLDEST_READ}")
