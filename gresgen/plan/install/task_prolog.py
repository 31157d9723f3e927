"""Where a cluster uses our task prolog, and where it may not. A play never names one: a missing one fails every job."""

from gresgen.common.order_scripts import PROLOG, is_our_prolog
from gresgen.errors import printable
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.wording import MAX_SHOWN


def line_to_keep(known: KnownFleet, copy: SlurmCopy) -> str | None:
    """The TaskProlog that an earlier release put into this nodes.conf. A host without that file follows the others."""
    copies = [copy] if copy.nodes_path in copy.texts else [known.reference, *known.hosts_by_copy]
    for each in copies:
        for line in each.slurm_conf.lines_with("taskprolog"):
            if line.value == PROLOG and line.place.source.path == each.nodes_path:
                return PROLOG
    return None


def sites_prolog(known: KnownFleet) -> str | None:
    """The script of the site's own that is Slurm's TaskProlog."""
    named = (copy.task_prolog for copy in (known.reference, *known.hosts_by_copy))
    return next((path for path in named if path and not is_our_prolog(path)), None)


def why_plugins_forbid_prolog(plugins: list[str]) -> str:
    return printable(
        f"Slurm loads the SPANK plugin {', '.join(plugins[:MAX_SHOWN])}. A plugin that starts containers, such as "
        "pyxis, looks for the prolog inside the container, and the job fails"
    )
