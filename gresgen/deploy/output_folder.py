"""What a play changes in gresgen_output_dir, from which another role may install the files."""

from msgspec.structs import replace

from gresgen import output
from gresgen.deploy.fleet_plan import FleetPlan
from gresgen.deploy.options import Consent
from gresgen.deploy.slurm_copies import SlurmCopy
from gresgen.deploy.slurm_plan import SlurmPlan
from gresgen.output import OutputChange
from gresgen.targets import slurm
from gresgen.targets.rendering import File


def changes(plan: FleetPlan, consent: Consent) -> list[OutputChange]:
    """The files in the folder that differ from the plan. Raises GresgenError if one is the site's own."""
    known, rendering = plan.known, plan.rendering
    if not known.dest:
        return []
    if plan.slurm:
        rendering.files = _with_planned_texts(rendering.files, plan.slurm, known.slurm.reference)
    found = output.compare(rendering, known.dest)
    if plan.slurm:
        left_alone = _slurm_paths_left_alone(plan.slurm, known.slurm.reference)
        found = [change for change in found if not change.path.startswith(left_alone)]
    if known.reports:
        settled = _settled_nodes(plan)
        found = [each for each in found if not each.path.startswith("nodes/") or each.path.split("/")[1] in settled]
    if not consent.replace_foreign:
        output.check_replaceable(found, known.dest, "-e gresgen_replace_foreign=true")
    return found


def _with_planned_texts(files: list[File], plan: SlurmPlan, reference: SlurmCopy) -> list[File]:
    """The rendered files, with Slurm's fitted to what the cluster already has."""
    # Whoever installs from this folder may not have installed the task prolog.
    texts = {slurm.GRES_CONF: plan.texts.gres_conf(reference), slurm.NODES_CONF: plan.texts.nodes_conf(None)}
    others = (file for file in files if file.place not in slurm.TOPOLOGY_PLACES)
    fitted = [replace(file, text=texts[file.place]) if file.place in texts else file for file in others]
    return [*fitted, plan.topology.file] if plan.topology.file else fitted


def _slurm_paths_left_alone(plan: SlurmPlan, reference: SlurmCopy) -> tuple[str, ...]:
    """How the paths of those Slurm files start that stay as they are on the controller, and so in the folder too."""
    if reference in plan.refused_copies:
        return ("slurm/",)
    return () if plan.topology.file else tuple(f"slurm/{place.name}" for place in slurm.TOPOLOGY_PLACES)


def _settled_nodes(plan: FleetPlan) -> set[str]:
    """The nodes of which the run knows either all files, or that they are gone.

    A record lacks what a node's own files need, and a node that nothing knows is not thereby gone.
    """
    known, from_record = plan.known, plan.known.baselines.from_record
    with_stored_facts = plan.rendering.fleet.nodes.keys() - from_record
    with_fresh_facts = plan.fresh.keys() - plan.held.keys()
    gone = known.baselines.retired.union(known.former_names.values())
    removed_from_slurm = plan.slurm.removed - from_record if plan.slurm else set()
    return with_stored_facts | with_fresh_facts | gone | removed_from_slurm
