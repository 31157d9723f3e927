"""Keep the order of a node with mixed models in step with CUDA_DEVICE_ORDER.

Such a node may work today because its lines follow CUDA's own order, fastest first. Our lines without the variable
break it, and so does the variable without our lines. Only a TaskProlog changes with the lines, at slurmd's restart.
"""

from collections.abc import Collection, Set

from msgspec import Struct

from gresgen.cluster import cuda_order
from gresgen.common.order_scripts import PROLOG
from gresgen.holds import Hold
from gresgen.plan.causes import InstallCause
from gresgen.plan.compare import Changes, Comparison
from gresgen.plan.install.attempt import Attempt
from gresgen.plan.install.review import SlurmReview
from gresgen.plan.install.task_prolog import sites_prolog, why_plugins_forbid_prolog
from gresgen.plan.job_order import is_mended_by_prolog, nodes_where_variable_decides
from gresgen.plan.kinds import ChangeKind
from gresgen.util.hostlist import fold


class MixedNodes(Struct, frozen=True):
    # The nodes with our lines whose jobs need the variable, and get it from nothing.
    unordered: set[str]
    # Those of them that must keep their installed lines until they do.
    awaiting_prolog: set[str]


def find_mixed_nodes(attempt: Attempt, review: SlurmReview, changes: Changes, managed: Collection[str]) -> MixedNodes:
    unordered = {
        name
        for comparison in review.comparisons
        for name, errors in comparison.errors.by_node.items()
        if name in managed and review.read_by(name) is comparison and any(map(is_mended_by_prolog, errors))
    }
    return MixedNodes(unordered, {name for name in unordered if not _is_no_worse_off(attempt, review, changes, name)})


def _is_no_worse_off(attempt: Attempt, review: SlurmReview, changes: Changes, name: str) -> bool:
    """Whether the node has our lines for mixed models already."""
    if name in attempt.active and attempt.active[name].was_changed:
        return True
    facts = attempt.known.made_from(name)[1]
    was_mixed = facts is None or len({gpu.model for gpu in facts.gpus}) > 1
    is_new = any(change.kind is ChangeKind.NODES for change in changes.get(name, ()))
    has_our_lines = attempt.known.has_our_lines(name, review.read_by(name).before)
    return name in attempt.known.record.made_with and has_our_lines and was_mixed and not is_new


def hold_for_prolog(attempt: Attempt, reference: Comparison) -> Hold:
    return InstallCause.NEEDS_PROLOG.hold(next_step=how_to_set_order(attempt, reference))


def how_to_set_order(attempt: Attempt, reference: Comparison) -> str:
    known, plugins = attempt.known, attempt.known.spank_plugins
    steps = cuda_order.how_to_name_prolog(known.site.placed(PROLOG), sites_prolog(known))
    if not plugins:
        return ". ".join(filter(None, [steps, _on_nodes_without_prolog(attempt, reference)]))
    return (
        f"{why_plugins_forbid_prolog(plugins)}. With such a plugin, confine jobs with ConstrainDevices=yes and "
        "TaskPlugin=task/cgroup, and run the play again. Or use a login script, which reaches the jobs on all "
        "nodes at once. For that, run gresgen.gpu.adopt on every GPU node, drain each one that mixes models, and "
        "wait until they are idle. Then export CUDA_DEVICE_ORDER=PCI_BUS_ID from a script in /etc/profile.d on "
        "every host, run the play on every node until it holds none back, and restart Slurm. If your plugins "
        f"start no containers, use the prolog instead. {steps}"
    )


def _on_nodes_without_prolog(attempt: Attempt, reference: Comparison) -> str:
    lacking = attempt.may_lack_prolog(reference.view_after.slurm_conf.line_of.keys())
    if not lacking:
        return ""
    return (
        f"Jobs fail on a node that lacks the script, and it is not known to be on {fold(lacking)}. Where the play "
        "cannot install it, copy it there or into the node's image. If such a node mixes models too, put its own "
        "lines into PCI order for the same restart"
    )


def may_rely_on_cudas_order(attempt: Attempt, managed: Set[str]) -> set[str]:
    """The GPU nodes that keep lines of the site's, on which the variable may decide a job's card."""
    known = attempt.known
    with_our_lines = attempt.fleet.nodes.keys() & known.record.made_with.keys()
    names = set(known.reference.slurm_conf.gpu_nodes()) - managed - with_our_lines
    return nodes_where_variable_decides(known.reference.view(attempt.fleet, names)) if names else set()


def login_script_may_matter(attempt: Attempt) -> bool:
    """Whether adding or removing our login script could give some job another card, which it would do at once."""
    known, fleet = attempt.known, attempt.fleet
    if any(map(cuda_order.needs_variable, fleet.classes)):
        return True
    seen = fleet.nodes.keys() - attempt.held
    if known.reference.has_slurm_conf:
        conf = known.reference.slurm_conf
        return bool(conf.value("maxnodecount")) or not seen.issuperset(conf.gpu_nodes())
    hosts = {name: entry.role.host for name, entry in known.baselines.entries.items()}
    hosts |= {name: host.name for name, host in known.hosts.items()}
    return not known.play.inventory <= seen.union(hosts.get(name, name) for name in seen)
