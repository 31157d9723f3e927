"""What a play changes in gresgen_output_dir, from which another role may install the files."""

from msgspec.structs import replace

from gresgen import output
from gresgen.deploy.records.without_hosts import as_in_play
from gresgen.output import OutputChange
from gresgen.plan.install import stateless_nodes
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.install.slurm import SlurmPlan
from gresgen.targets import image, slurm
from gresgen.targets.rendering import File


def changes(plan: FleetPlan) -> list[OutputChange]:
    """The files in the folder that differ from the plan. Raises GresgenError if one is the site's own."""
    folder, rendering = plan.known.output_folder, plan.attempt.rendering
    if not folder:
        return []
    if plan.slurm:
        rendering = rendering.with_files(_fitted_files(plan.slurm))
    elif not plan.known.hosts:
        rendering = as_in_play(rendering, plan.known.baselines.folder.path, folder)
    found = output.compare(rendering, folder)
    found = [change for change in found if not change.path.startswith(_slurm_paths_left_alone(plan))]
    if stateless_nodes.missing_from_tree(plan.attempt, plan.fresh.keys()):
        found = [change for change in found if not change.path.startswith(image.TREE)]
    if plan.known.hosts:
        settled = _settled_nodes(plan)
        found = [each for each in found if not each.path.startswith("nodes/") or each.path.split("/")[1] in settled]
    if not plan.attempt.consent.replace_foreign:
        output.check_replaceable(found, folder, "-e gresgen_replace_foreign=true")
    return found


def _fitted_files(plan: SlurmPlan) -> list[File]:
    """The rendered files, with Slurm's fitted to what the cluster already has."""
    gres_conf = plan.texts.gres_conf(plan.attempt.known.reference)
    # Whoever installs from this folder may not have installed the task prolog.
    texts = {slurm.GRES_CONF: gres_conf, slurm.NODES_CONF: plan.texts.nodes_conf(None)}
    others = (file for file in plan.attempt.rendering.files if file.place not in slurm.TOPOLOGY_PLACES)
    fitted = [replace(file, text=texts[file.place]) if file.place in texts else file for file in others]
    return [*fitted, plan.topology.file] if plan.topology.file else fitted


def _slurm_paths_left_alone(plan: FleetPlan) -> tuple[str, ...]:
    """How the paths of those Slurm files start that stay as they are on the controller, and so in the folder too."""
    if plan.known.reference in plan.refused_copies:
        return ("slurm/",)
    if plan.slurm and not plan.slurm.topology.file:
        return tuple(f"slurm/{place.name}" for place in slurm.TOPOLOGY_PLACES)
    return ()


def _settled_nodes(plan: FleetPlan) -> set[str]:
    """The nodes of which the run knows either all files, or that they are gone.

    A record lacks what a node's own files need, and a node that nothing knows is not thereby gone.
    """
    known, from_record = plan.known, plan.known.baselines.from_record
    with_stored_facts = plan.attempt.fleet.nodes.keys() - from_record
    gone = known.baselines.retired.union(known.former_names.values())
    removed_from_slurm = plan.slurm.removed - from_record if plan.slurm else set()
    return with_stored_facts.union(plan.fresh, gone, removed_from_slurm)
