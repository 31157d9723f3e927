"""Facts and settings in, every target's files out. Nothing is written here."""

from collections.abc import Iterable

from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.lint.rendered import lint_rendered
from gresgen.normalize.fleet import normalize
from gresgen.settings.site import Site
from gresgen.slurm_releases import FleetReleases
from gresgen.targets import input_warnings
from gresgen.targets.rendering import NodeRenderError, Rendering
from gresgen.targets.table import SCHEDULERS, TARGETS, check_target_names
from gresgen.util.hostlist import expand

MAX_SHOWN = 10


def render(fleet_facts: Iterable[Facts], site: Site | None = None, only: str | None = None) -> Rendering:
    """Render every target, or `only` one. Raises GresgenError if no right output exists, or lint finds an error."""
    rendering = render_unchecked(fleet_facts, site, only)
    check_output(rendering)
    return rendering


class OutputError(NodeRenderError):
    """Lint finds errors in the output, and all are about these nodes."""

    def __init__(self, nodes: Iterable[str], errors: list[str]) -> None:
        super().__init__(nodes, f"its lines would have an error: {errors[0]}")
        self.args = (_describe_errors(errors),)


def check_output(rendering: Rendering) -> None:
    """Raise GresgenError if lint finds an error in the output. Settings that clash become its warnings."""
    errors = {}
    for finding in lint_rendered(rendering.fleet, [(file.path, file.text) for file in rendering.files]):
        text = f"{finding.explained} [{finding.rule.id}]"
        if finding.rule.severity == "error":
            errors[f"{finding.path}:{finding.lines[0]}: {text}"] = finding.nodes
        else:
            rendering.warn([], text)
    if errors and all(errors.values()):
        raise OutputError(expand(next(iter(errors.values()))), list(errors))
    if errors:
        raise GresgenError(_describe_errors(list(errors)))


def _describe_errors(errors: list[str]) -> str:
    more = [f"and {len(errors) - MAX_SHOWN} more"] if len(errors) > MAX_SHOWN else []
    return "\n".join(["the output has errors, so nothing was written:", *errors[:MAX_SHOWN], *more])


def render_unchecked(
    fleet_facts: Iterable[Facts],
    site: Site | None = None,
    only: str | None = None,
    releases: FleetReleases | None = None,
    is_partial: bool = False,
) -> Rendering:
    """Render without linting the result, which is then fit only for comparing."""
    if only is not None and only not in TARGETS:
        raise GresgenError(f"only: {only!r} is not one of {', '.join(TARGETS)}")
    fleet = normalize(fleet_facts, site and check_target_names(site), releases, is_partial)
    for node in fleet.nodes.values():
        if node.facts.faults:
            cause = f"its facts were collected while the node was faulty ({node.facts.faults[0].detail})"
            raise NodeRenderError(
                [node.name], f"{cause}; collect again with -o, and with --accept if the change is meant"
            )
        if node.facts.undescribed_gpus:
            cause = f"its facts lack {node.facts.undescribed_gpus} of its GPUs, which would shift the others' numbers"
            raise NodeRenderError([node.name], f"{cause}; import a whole capture, or import with --accept")
    rendering = Rendering(fleet, TARGETS, only)
    input_warnings.add_warnings(rendering)
    enabled = {*fleet.site.settings.targets, *(name for kind in fleet.classes for name in kind.settings.targets)}
    if only in SCHEDULERS and only not in enabled:
        raise GresgenError(f"{fleet.site.source}: targets: {only} is not among them")
    for name, target in TARGETS.items():
        if only in (None, name) and (name in enabled or not target.is_scheduler):
            target.render(rendering)
    return rendering
