"""The part of a removal that gives some nodes their earlier lines, while all others keep ours."""

from collections.abc import Mapping, Set

from msgspec.structs import replace

from gresgen.plan.install.kept_lines import kept_gres_lines, nodes_in
from gresgen.plan.remove.fleet import RemovalPlan
from gresgen.plan.remove.host_files import plan_hosts
from gresgen.plan.state.host import Host
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.protocol import RemovalSurvey, UndoEdit
from gresgen.targets.rendering import HEADER


def for_some_nodes(
    whole: RemovalPlan, known: KnownFleet, surveys: Mapping[str, RemovalSurvey], nodes: Set[str]
) -> RemovalPlan:
    """`surveys` are those of the `nodes` and the controllers. Slurm's files may be shared, so they stay ours."""
    narrowed = {name: _narrowed(known.hosts[name], survey, nodes) for name, survey in surveys.items()}
    return replace(whole, hosts=plan_hosts(known, whole.fleet, narrowed, is_partial=True), is_partial=True)


def _narrowed(host: Host, survey: RemovalSurvey, nodes: Set[str]) -> RemovalSurvey:
    copy = host.slurm.own_copy
    of_slurm = [edit for edit in survey.edits if edit.path in host.before.slurm_paths]
    new_lines = [
        UndoEdit(
            edit.path,
            _with_earlier_lines(copy, copy.with_texts({edit.path: edit.text} | survey.included), nodes),
            edit.expected,
        )
        for edit in of_slurm
        if copy and edit.path == copy.gres_path
    ]
    if host.node not in nodes:
        return replace(survey, edits=new_lines, folders=[], modes={}, has_links=False)
    # The backups stay too.
    staying = tuple(path for edit in of_slurm for path in (edit.path, edit.restores) if path)
    return replace(survey, edits=[*new_lines, *(edit for edit in survey.edits if not edit.path.startswith(staying))])


def _with_earlier_lines(ours: SlurmCopy, earlier: SlurmCopy, nodes: Set[str]) -> str:
    others = (nodes_in(earlier) | earlier.slurm_conf.line_of.keys()) - nodes
    return f"{HEADER}\n" + kept_gres_lines(ours.parsed, nodes) + kept_gres_lines(earlier.parsed, others)
