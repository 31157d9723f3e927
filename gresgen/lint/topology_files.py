"""Lint the topology file that Slurm reads, and the keys of slurm.conf that need it."""

import os
from collections.abc import Iterator, Mapping

from gresgen.cluster.topology import CONF, DEFAULT_NAME, YAML, TopologyFile
from gresgen.cluster.view import ClusterView
from gresgen.common.slurm_releases import Since
from gresgen.formats.problems import clip
from gresgen.formats.slurm import pairs_of
from gresgen.formats.sources import Source, SourceLocation
from gresgen.lint.findings import Findings, Hits
from gresgen.lint.rules import reading, topology

_CHECKED_PLUGINS = ("tree", "block")
_PLUGINS_WITHOUT_FILE = ("", "none", "default", "flat", "3d_torus")


def files_beside(view: ClusterView) -> dict[str, Source]:
    """The topology files in the folder of slurm.conf, by name."""
    return {name: view.opener.read(path) for name in (CONF, YAML) if (path := _locate(view, name))}


def lint_topology_files(view: ClusterView, given: Mapping[str, Source], findings: Findings) -> list[Source]:
    """Lint the files in `given`, which has them by Slurm's names. Return those that were checked."""
    conf = view.slurm_conf
    if not conf.is_main_config:
        source = given.get(YAML) or given.get(CONF)
        return _checked(topology.lint(source, view, findings), findings) if source else []
    reads_yaml = view.newest_release.controller_has(Since.TOPOLOGY_YAML)
    if YAML in given and reads_yaml:
        file = topology.lint(given[YAML], view, findings)
        _check_names(view, file.units_of, findings)
        return _checked(file, findings)
    if YAML in given:
        _note_unread(given[YAML], f"Slurm reads it only from {Since.TOPOLOGY_YAML}", findings)
    file_read = _lint_conf(view, given.get(CONF), findings)
    # Where topology.conf is given, a topology.yaml would have been too.
    if reads_yaml and (CONF in given or _is_absent(view, YAML)) and not _locate(view, YAML):
        _check_names(view, {DEFAULT_NAME: None} | (file_read.units_of if file_read else {}), findings)
    return _checked(file_read, findings) if file_read else []


def _lint_conf(view: ClusterView, source: Source | None, findings: Findings) -> TopologyFile | None:
    """Lint topology.conf if the plugin in slurm.conf reads it."""
    plugin = view.slurm_conf.value("topologyplugin").rpartition("/")[2]
    if source is None:
        # A host that is no node, such as a login host, needs no such file.
        if plugin in _CHECKED_PLUGINS and view.only != [] and not _locate(view, CONF):
            rule = reading.RULES.by_id["include-missing" if _is_absent(view, CONF) else "include-elsewhere"]
            place = view.slurm_conf.settings["topologyplugin"].place
            findings.add(rule, place, f"topology/{plugin} reads {CONF}, and there is no such file")
    elif plugin in _CHECKED_PLUGINS:
        return topology.lint(source, view, findings)
    elif plugin not in _PLUGINS_WITHOUT_FILE:
        findings.add(topology.UNCHECKED, SourceLocation(source, 1), f"it is for topology/{clip(plugin)}")
    elif blocks := [each.blocks[0] for each in topology.lint(source, view, Findings()).topologies if each.blocks]:
        findings.add(topology.BLOCKS_UNUSED, blocks[0].place, "no TopologyPlugin reads this file")
    else:
        _note_unread(source, "no TopologyPlugin reads it", findings)
    return None


def _note_unread(source: Source, cause: str, findings: Findings) -> None:
    findings.add(reading.FILE_UNREAD, SourceLocation(source, 1), cause)


def _checked(file: TopologyFile, findings: Findings) -> list[Source]:
    for place, plugin in file.unchecked:
        findings.add(topology.UNCHECKED, place, f"it is for topology/{plugin}")
    return [] if file.unchecked else file.sources


def _locate(view: ClusterView, name: str) -> str | None:
    return view.opener.locate(name, os.path.dirname(view.slurm_sources[0].path), set())


def _is_absent(view: ClusterView, name: str) -> bool:
    """Whether the cluster surely lacks the file. A copy of its folder may have left the file out."""
    return not (_locate(view, name) or view.opener.cluster_may_have(f"/{name}"))


def _check_names(view: ClusterView, units_of: Mapping[str, set[str] | None], findings: Findings) -> None:
    for place, message in _undefined(view, units_of):
        findings.add(topology.UNDEFINED, place, message)


def _undefined(view: ClusterView, units_of: Mapping[str, set[str] | None]) -> Hits:
    for place, name, unit in _named_topologies(view):
        units = units_of.get(name)
        if name not in units_of:
            yield place, f"there is no topology {clip(name)}"
        # With a path such as top:leaf, Slurm makes the switches that it lacks.
        elif unit and ":" not in unit and units is not None and unit not in units:
            yield place, f"the topology {clip(name)} has no {clip(unit)}"


def _named_topologies(view: ClusterView) -> Iterator[tuple[SourceLocation, str, str]]:
    """Each topology that a partition or a node names, with the node's switch or block in it."""
    for line in view.slurm_conf.lines_with("partitionname"):
        if name := pairs_of(line.rest).get("topology"):
            yield line.place, name, ""
    for place, _, spec in view.slurm_conf.node_lines:
        for entry in filter(None, spec.pairs.get("topology", "").split(",")):
            name, _, unit = entry.partition(":")
            yield place, name, unit
