"""Note in the record what a play takes from the site's Slurm files, so that a render without hosts can do the same."""

from collections import defaultdict

from msgspec.structs import replace

from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.install.kept_lines import HEADING
from gresgen.plan.install.slurm import SlurmPlan
from gresgen.plan.state.record import KeptLines
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.targets import slurm
from gresgen.util.hostlist import expand, fold


def lines_to_record(plan: FleetPlan) -> KeptLines | None:
    """Only the controller's files are sure to have all of those lines. A run without them leaves what was noted."""
    known = plan.known
    earlier = known.record.kept_lines or known.baselines.folder.record.kept_lines
    if plan.slurm is None:
        return earlier
    if earlier and not known.controllers and (known.recorded_controllers or known.is_partial):
        return replace(earlier, left_out=fold(set(expand(earlier.left_out)) - plan.slurm.texts.managed))
    return None if known.is_partial else _kept_in(plan.slurm, earlier or KeptLines())


def _kept_in(plan: SlurmPlan, earlier: KeptLines) -> KeptLines:
    texts, laid_out = plan.texts, slurm.slurm_classes(plan.attempt.fleet).values()
    left_out, hosts = {name for names in laid_out for name in names} - texts.managed, plan.attempt.known.hosts
    with_own_file = left_out.intersection(expand(earlier.with_own_file)).difference(hosts)
    with_own_file.update(name for name in left_out.intersection(hosts) if _has_other_lines(plan, name))
    return KeptLines(
        left_out=fold(left_out),
        with_own_file=fold(with_own_file - plan.not_nodes),
        gres_conf=texts.gres_conf(plan.attempt.known.reference).partition(HEADING)[2],
        nodes_conf=texts.nodes_conf(None).partition(HEADING)[2],
        slurm_conf=_outline(plan.review.reference.after),
    )


def _has_other_lines(plan: SlurmPlan, name: str) -> bool:
    known = plan.attempt.known
    own = known.copy_of(name)
    return own.gres_lines_of(name) != known.reference.gres_lines_of(name)


def _outline(copy: SlurmCopy) -> str:
    """A slurm.conf with only what shapes our files: the site's own nodes, their kinds of GRES, and the Include."""
    if not copy.has_slurm_conf:
        return ""
    names: defaultdict[str, list[str]] = defaultdict(list)
    for line in copy.slurm_conf.node_lines:
        gres = ",".join(sorted({f"{request.name}:1" for request in line.spec.requests}))
        names[f" Gres={gres}" if gres else ""] += copy.site_nodes.intersection(line.names)
    lines = [f"NodeName={fold(names[gres])}{gres}" for gres in sorted(names) if names[gres]]
    if copy.parsed.gres_types:
        lines.append(f"GresTypes={','.join(sorted(copy.parsed.gres_types))}")
    if count := copy.slurm_conf.value("maxnodecount"):
        lines.append(f"MaxNodeCount={count}")
    if "realmemory" in copy.inherited_parameters:
        lines.append("NodeName=DEFAULT RealMemory=1")
    if copy.includes_nodes_conf:
        lines.append("Include nodes.conf")
    return "".join(f"{line}\n" for line in lines)
