"""Keep the order of a node with mixed models in step with CUDA_DEVICE_ORDER.

Such a node may work today because its lines follow CUDA's own order, fastest first. Our lines without the variable
break it, and so does the variable without our lines. Only a TaskProlog changes with the lines, at slurmd's restart.
"""

from collections.abc import Collection, Iterator

from gresgen.cluster import cuda_order
from gresgen.cluster.cuda_order import PROLOG
from gresgen.cluster.slurm_conf import SlurmConf
from gresgen.deploy.consent import HELD_BACK
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.options import PlayHosts
from gresgen.deploy.slurm_review import SlurmReview
from gresgen.deploy.task_prolog import PrologChoice, sites_prolog, why_plugins_forbid_prolog
from gresgen.normalize.model import Fleet
from gresgen.util.hostlist import fold


class MixedNodes:
    """Those of the `managed` nodes on which the variable decides a job's card, by how their jobs get it.

    `prolog` is what holds once every install has worked, and `hosts_with_prolog` then have our script.
    """

    def __init__(
        self,
        known: KnownFleet,
        fleet: Fleet,
        review: SlurmReview,
        managed: Collection[str],
        prolog: PrologChoice,
        hosts_with_prolog: Collection[str],
    ) -> None:
        self._site, self._review, self._hosts_with_prolog = known.slurm, review, hosts_with_prolog
        # Those whose jobs get it through our nodes.conf, and those whose jobs get it from no TaskProlog.
        self.by_nodes_conf: set[str] = set()
        self.without_prolog: set[str] = set()
        mixed = (
            (name, kind) for kind, names in fleet.classes.items() if cuda_order.needs_variable(kind) for name in names
        )
        for name, hardware in mixed if self._site.has_slurm_conf else ():
            read = review.read_by(name)
            if name not in managed or not cuda_order.decides_card(hardware, read.after.slurm_conf):
                continue
            if prolog.is_named and read.copy.includes_nodes_conf:
                self.by_nodes_conf.add(name)
            elif not self._site.prolog_sets_order(read.after.slurm_conf.value("taskprolog"), known.reports.get(name)):
                self.without_prolog.add(name)
        # Those whose jobs get it from nothing.
        self.unordered = set() if self._site.login_sets_order else self.without_prolog

    def refusal(self) -> str:
        return f"{cuda_order.WHY_PROLOG_IS_NEEDED}. So {HELD_BACK}. {self._next_step()}"

    def refusal_to_drop_prolog(self) -> str:
        """Why nodes.conf must not lose its TaskProlog line."""
        cause = why_plugins_forbid_prolog(self._site) if self._site.spank_plugins else self._on_nodes_without_prolog()
        cause = cause or "The play cannot tell whether nodes that join later have that script"
        return (
            f"nodes.conf would lose TaskProlog={PROLOG}, and jobs on {fold(self.unordered)} would then get the wrong "
            f"card. So the new Slurm files are not installed. {cause}. Once every node can run the script, you can "
            "also put that line into slurm.conf"
        )

    def notes(self, line_comes_last: bool) -> Iterator[str]:
        """What the admin must know of the nodes that get or have our lines."""
        if self.by_nodes_conf and line_comes_last:
            yield (
                f"{fold(self.by_nodes_conf)}: it mixes GPU models, so its jobs need the TaskProlog line that "
                "nodes.conf gets at the end of this play. If a host fails, do not restart Slurm until a play has passed"
            )
        if self.unordered:
            yield (
                f"{fold(self.unordered)}: it mixes GPU models, and a job that does not set "
                f"CUDA_DEVICE_ORDER=PCI_BUS_ID itself may get the wrong card. {self._next_step()}"
            )

    def _next_step(self) -> str:
        steps = cuda_order.how_to_name_prolog(sites_prolog(self._site))
        if not self._site.spank_plugins:
            return ". ".join(filter(None, [steps, self._on_nodes_without_prolog()]))
        return (
            f"{why_plugins_forbid_prolog(self._site)}. With such a plugin, confine jobs with ConstrainDevices=yes and "
            "TaskPlugin=task/cgroup, and run the play again. Or use a login script, which reaches the jobs on all "
            "nodes at once. For that, run gresgen.gpu.adopt on every GPU node, drain each one that mixes models, and "
            "wait until they are idle. Then export CUDA_DEVICE_ORDER=PCI_BUS_ID from a script in /etc/profile.d on "
            "every host, run the play on every node until it holds none back, and restart Slurm. If your plugins "
            f"start no containers, use the prolog instead. {steps}"
        )

    def _on_nodes_without_prolog(self) -> str:
        lacking = self._review.reference.after.slurm_conf.line_of.keys() - set(self._hosts_with_prolog)
        return (
            f"Jobs fail on a node that lacks the script, and it is not known to be on {fold(lacking)}. Where the play "
            "cannot install it, copy it there or into the node's image. If such a node mixes models too, put its own "
            "lines into PCI order for the same restart"
            if lacking
            else ""
        )


def may_be_mixed(conf: SlurmConf, fleet: Fleet) -> set[str]:
    """The GPU nodes of slurm.conf on which the variable decides a job's card, or whose hardware is not known."""
    deciding = {hardware for hardware in fleet.classes if cuda_order.decides_card(hardware, conf)}
    return {name for name in conf.gpu_nodes() if name not in fleet.nodes or fleet.nodes[name].hardware in deciding}


def login_script_may_matter(known: KnownFleet, fleet: Fleet, held: Collection[str], play: PlayHosts) -> bool:
    """Whether adding or removing our login script could give some job another card, which it would do at once."""
    if any(map(cuda_order.needs_variable, fleet.classes)):
        return True
    seen, reference = fleet.nodes.keys() - set(held), known.slurm.reference
    if reference.has_slurm_conf:
        conf = reference.installed.slurm_conf
        return bool(conf.value("maxnodecount")) or not seen.issuperset(conf.gpu_nodes())
    hosts = {name: entry.role.host for name, entry in known.baselines.entries.items()}
    hosts |= {name: report.host for name, report in known.reports.items()}
    return not play.inventory <= seen.union(hosts.get(name, name) for name in seen)
