"""Facts and settings in, every target's files out. Nothing is written here."""

from collections.abc import Collection, Iterable

from gresgen.common.slurm_releases import FleetReleases
from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.lint.rendered import lint_rendered
from gresgen.normalize.borrowed import LenderWithoutFactsError, borrow, without_identity
from gresgen.normalize.fleet import normalize
from gresgen.normalize.model import Fleet
from gresgen.settings.site import Site
from gresgen.targets import image, input_warnings, mig
from gresgen.targets.rendering import NodeRenderError, Rendering
from gresgen.targets.slurm import node_local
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
        if finding.rule.severity == "error":
            errors[finding.describe()] = finding.nodes
        else:
            rendering.warn([], f"{finding.explained} [{finding.rule.id}]")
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
    not_borrowing: Collection[str] = (),
    maps_for: Collection[str] | None = None,
) -> Rendering:
    """Render without linting the result, which is then fit only for comparing.

    Nodes with a `like` and no facts borrow some, except in a partial fleet and for those in `not_borrowing`.
    `maps_for` are the nodes whose GPU map is needed, if not all are. Each node's differs, so they take long to make.
    """
    if only is not None and only not in TARGETS:
        raise GresgenError(f"only: {only!r} is not one of {', '.join(TARGETS)}")
    own, site = list(fleet_facts), check_target_names(site or Site())
    try:
        borrowed = [] if is_partial else borrow(own, site, not_borrowing)
    except LenderWithoutFactsError as error:
        raise NodeRenderError(error.nodes, error.cause) from error
    fleet = normalize(own, site, releases, is_partial, borrowed, as_declared=True)
    _refuse_faulty_facts(fleet)
    mig.refuse_impossible_layouts(fleet)
    try:
        rendering = _run_targets(fleet, only, maps_for)
    except NodeRenderError as error:
        if error.nodes <= fleet.borrowed_nodes():
            hint = "Its facts are borrowed through `like`, and so have no minors and no UUIDs"
            raise NodeRenderError(error.nodes, f"{error.cause}. {hint}") from error
        raise
    if only in (None, "slurm") and not is_partial:
        _add_node_local_files(rendering)
    if only is None and not is_partial:
        image.add_tree(rendering)
    return rendering


def _add_node_local_files(rendering: Rendering) -> None:
    fleet, classes = rendering.fleet, node_local.classes_asking(rendering)
    if not classes:
        return
    anyone = [without_identity(fleet.nodes[names[0]].facts) for names in classes.values()]
    try:
        anonymous = _run_targets(normalize([], fleet.site, fleet.slurm_releases, True, anyone, as_declared=True), None)
        check_output(anonymous)
    except NodeRenderError as error:
        nodes = (name for names in classes.values() if names[0] in error.nodes for name in names)
        cause = f"slurm.node_local makes files that rely on no minors and no UUIDs, and then {error.cause}"
        raise NodeRenderError(nodes, cause) from error
    node_local.add_files(rendering, anonymous)


def _refuse_faulty_facts(fleet: Fleet) -> None:
    # A fault in borrowed facts is told of the node that has it.
    for node in (
        node for node in fleet.nodes.values() if node.hardware.settings.targets and not node.hardware.is_borrowed
    ):
        if node.facts.faults:
            cause = f"its facts were collected while the node was faulty ({node.facts.faults[0].detail})"
            step = "Repair the node and collect them again. If the loss is meant, accept it when you collect"
            raise NodeRenderError([node.name], f"{cause}, and files made from them could bind jobs wrongly. {step}")
        if node.facts.undescribed_gpus:
            cause = f"its facts lack {node.facts.undescribed_gpus} of its GPUs, which would shift the others' numbers"
            raise NodeRenderError([node.name], f"{cause}. Import a whole capture, or collect on the node")


def _run_targets(fleet: Fleet, only: str | None, maps_for: Collection[str] | None = None) -> Rendering:
    rendering = Rendering(fleet, TARGETS, only, maps_for)
    input_warnings.add_warnings(rendering)
    enabled = {*fleet.site.settings.targets, *(name for kind in fleet.classes for name in kind.settings.targets)}
    if only in SCHEDULERS and only not in enabled:
        raise GresgenError(f"{fleet.site.source}: targets: {only} is not among them. Add it to get its files")
    for name, target in TARGETS.items():
        if only in (None, name) and (name in enabled or not target.is_scheduler):
            target.render(rendering)
    return rendering
