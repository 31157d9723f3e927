"""Say why Slurm would not work on one node with the new files, and what the site must change."""

from gresgen.cluster.slurm_conf import NodeLine
from gresgen.errors import printable
from gresgen.lint.findings import Finding
from gresgen.plan.compare import Comparison
from gresgen.plan.install.keeping import how_to_keep
from gresgen.plan.kinds import ChangeKind
from gresgen.plan.wording import ADOPT_FINDS_SETTINGS, MAX_SHOWN, describe_errors
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.node_lines import node_lines


def describe_node_errors(name: str, errors: list[Finding], comparison: Comparison, gets_our_lines: bool) -> str:
    if not (gets_our_lines and name in comparison.before.site_nodes):
        return describe_errors(errors, with_nodes=False)
    fleet = comparison.fleet
    conf, hardware = comparison.view_after.slurm_conf, fleet.nodes[name].hardware
    line, gres = conf.node_lines[conf.line_of[name]], lay_out_fleet(fleet)[hardware].gres
    yours = f"Its node line at {line.place} is yours, and gresgen does not edit it."
    reordered = _with_our_order(line, gres)
    if reordered and any(error.rule.id == "gpu-order" for error in errors):
        others = [_describe(error, comparison) for error in errors if error.rule.id != "gpu-order"]
        return " ".join([
            *others[:MAX_SHOWN],
            yours,
            "Slurm numbers the GPUs by the order of the Types in its Gres=, and that must be PCI order. In every "
            f"copy of the file, give this node {printable(f'Gres={reordered}')}, and keep the rest of the line. "
            "Then run the play again, and drain the node before you restart Slurm",
        ])  # fmt: skip
    said = " ".join(_describe(error, comparison) for error in errors[:MAX_SHOWN])
    memory_fits = all(error.rule.id != "memory-too-high" for error in errors)
    ours = node_lines(fleet, {hardware: [name]}, site_sets_memory=memory_fits)[0][1]
    without_gres = " Take Gres= out." if line.spec.requests and not gres else ""
    cause = (
        f"{said} {yours} These values would fit the new gres.conf: {ours}.{without_gres} Keep the line's other "
        "values, and change it only once the node is drained and idle"
    )
    our_types = {entry.split(":")[1] for entry in gres if entry.startswith("gpu:") and entry.count(":") > 1}
    their_types = {request.type for request in line.spec.requests if request.name == "gpu" and request.type}
    # No setting gives a MIG instance the Type of a whole card.
    if gres and their_types - our_types and not any(gpu.mig for gpu in hardware.gpus):
        cause += f". To keep your Types, {how_to_keep(ChangeKind.TYPES, name, comparison)}"
    is_adopted = comparison.before.is_ours or fleet.site.settings.adopted_files
    return cause if is_adopted else f"{cause}. {ADOPT_FINDS_SETTINGS}"


def _with_our_order(line: NodeLine, ours: tuple[str, ...]) -> str | None:
    """The line's Gres= with its GPU entries in our order, if they differ from ours in nothing else."""
    entries = line.spec.pairs.get("gres", "").split(",")
    their_gpus, our_gpus = ([entry for entry in each if entry.startswith("gpu:")] for each in (entries, ours))
    if their_gpus == our_gpus or sorted(their_gpus) != sorted(our_gpus):
        return None
    return ",".join(our_gpus + [entry for entry in entries if entry not in their_gpus])


def _describe(error: Finding, comparison: Comparison) -> str:
    """An error in the planned gres.conf gets no line number and no fix, since the admin cannot open that file."""
    if error.path != comparison.before.gres_path:
        return error.describe(with_nodes=False)
    return f"With the new gres.conf, {error.message}. {error.rule.reason} [{error.rule.id}]"
