"""Hand each set of files to its reader and its rules."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gresgen.errors import GresgenError, printable
from gresgen.formats.sources import Source, SourceLocation
from gresgen.lint import discover
from gresgen.lint.context import Context
from gresgen.lint.findings import Finding, clip
from gresgen.lint.rules import all_rules, reading


class Result(NamedTuple):
    findings: list[Finding]
    files: list[str]
    # The newest release that Slurm's files were judged for; None if there were none.
    slurm_version: str | None
    version_assumed: bool

    @property
    def errors(self) -> int:
        return sum(finding.rule.severity == "error" for finding in self.findings)


def lint_paths(paths: Sequence[str], context: Context, also_read: Sequence[Source] = ()) -> Result:
    read = list(also_read)
    groups = discover.groups_of(paths)
    for family, folder, files in groups:
        sources = [(kind, Source.read(path)) for kind, path in files]
        read += lint_set(family, sources, context, node=_node_of(folder))
    for source in read[len(also_read) :]:
        if "\n" not in source.text and "\r" in source.text.strip():
            context.findings.add(reading.LINE_ENDS, SourceLocation(source, 1), "its lines end with CR alone")
    for source in read:
        for line, rule_id in source.silencers:
            if rule_id not in all_rules():
                context.findings.add(
                    reading.IGNORE_UNKNOWN, SourceLocation(source, line), f"there is no rule {clip(rule_id)}"
                )
    has_slurm = any(group.family == "slurm" for group in groups)
    version = context.newest.slurmd if has_slurm else None
    paths_read = sorted({source.path for source in read})
    return Result(context.findings.listed(), paths_read, version, has_slurm and context.assumes_newest)


def lint_set(
    family: str, files: list[tuple[str, Source]], context: Context, node: str | None = None, on_disk: bool = True
) -> list[Source]:
    """`files` are (kind, source), and `node` is whose they are. Returns all the files that were read."""
    sources = [source for _, source in files]
    if family == "slurm":
        from gresgen.lint.slurm import cluster

        return cluster.lint(cluster.Files(**dict(files)), context, on_disk)
    if family == "torque":
        from gresgen.formats.torque import read
        from gresgen.lint.rules import torque

        torque.RULES.run(torque.NodesFile(sources[0], read(sources[0]), context), context.findings)
    elif family == "lsf":
        from gresgen.formats.lsf import Config
        from gresgen.lint.rules import lsf

        lsf.RULES.run(lsf.Lsf(Config(sources), context), context.findings)
    else:
        from gresgen.lint.rules import modprobe

        known = context.fleet.nodes.get(node or "") if context.fleet else None
        driver = known.facts.driver.version if known and known.facts.driver else None
        modprobe.RULES.run(modprobe.read(sources, driver), context.findings)
    return sources


def check_rule_ids(ids: Iterable[str], source: str) -> None:
    for rule_id in ids:
        if rule_id not in all_rules():
            import difflib

            close = difflib.get_close_matches(rule_id, all_rules(), 1)
            hint = f"did you mean {close[0]}?" if close else "gresgen lint --list-rules shows them"
            raise GresgenError(printable(f"{source}: there is no rule {clip(rule_id)}; {hint}"))


def _node_of(folder: str) -> str | None:
    """The node of OUT/nodes/NODE/etc/modprobe.d."""
    parts = folder.split("/")
    return parts[-3] if len(parts) > 2 and parts[-2] == "etc" else None
