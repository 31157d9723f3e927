"""Facts and settings in, every target's files out. Nothing is written here."""

from collections.abc import Iterable, Mapping
from types import ModuleType

from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.lint import rendered
from gresgen.normalize.fleet import normalize
from gresgen.settings.site import Site
from gresgen.slurm_releases import FleetReleases
from gresgen.targets import boot, gpu_map, input_warnings, lsf, modprobe, openpbs, slurm, torque
from gresgen.targets.rendering import NodeRenderError, Rendering

SCHEDULERS: Mapping[str, ModuleType] = {"slurm": slurm, "torque": torque, "lsf": lsf, "openpbs": openpbs}
# These write into OUT/nodes, for every node whose settings call for them.
NODE_TARGETS: Mapping[str, ModuleType] = {"map": gpu_map, "modprobe": modprobe, "boot": boot}
TARGETS = {**SCHEDULERS, **NODE_TARGETS}


def render(fleet_facts: Iterable[Facts], site: Site | None = None, only: str | None = None) -> Rendering:
    """Raises GresgenError where no right output exists, or where lint finds an error in it."""
    rendering = render_unchecked(fleet_facts, site, only)
    rendered.check(rendering)
    return rendering


def render_unchecked(
    fleet_facts: Iterable[Facts],
    site: Site | None = None,
    only: str | None = None,
    releases: FleetReleases | None = None,
) -> Rendering:
    """Not linted, and so only for comparing."""
    fleet = normalize(fleet_facts, site, releases)
    for node in fleet.nodes.values():
        if node.facts.faults:
            cause = f"its facts were collected while the node was faulty ({node.facts.faults[0].detail})"
            raise NodeRenderError(
                [node.name], f"{cause}; collect again with -o, and with --accept if the change is meant"
            )
        if node.facts.undescribed_gpus:
            cause = f"its facts lack {node.facts.undescribed_gpus} of its GPUs, which would shift the others' numbers"
            raise NodeRenderError([node.name], f"{cause}; import a whole capture, or import with --accept")
    rendering = Rendering(fleet)
    input_warnings.add_warnings(rendering)
    enabled = {*fleet.site.settings.targets, *(name for kind in fleet.classes for name in kind.settings.targets)}
    if only in SCHEDULERS and only not in enabled:
        raise GresgenError(f"{fleet.site.source}: targets: {only} is not among them")
    for name, target in TARGETS.items():
        if only in (None, name) and (name in enabled or name in NODE_TARGETS):
            target.render(rendering)
    return rendering
