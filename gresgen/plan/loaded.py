"""Compare the lines that each running slurmd has loaded with the installed ones, and say what its node still owes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gresgen.common.slurm_releases import Since
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize
from gresgen.plan.compare import Comparison
from gresgen.plan.kinds import ChangeKind
from gresgen.plan.state.host import Host, Owed
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.settings.site import Site

_RESTART = "restart slurmctld, slurmd, and slurmctld again. gresgen.gpu.rollout does all that"
# For site, drift and the audit alike. Each follows a list of nodes.
WORDING = {
    Owed.DRAIN: (
        "their GPU lines are installed, not yet loaded. A restart or `scontrol reconfigure` under running jobs could "
        f"give a GPU that is in use to a second job. Drain them, and once they are idle, {_RESTART}"
    ),
    Owed.RESTART: f"their GPU lines are installed, not yet loaded. No drain is needed: {_RESTART}",
    Owed.UNKNOWN: (
        "their GPU lines are installed, and perhaps not yet loaded. The files changed after slurmd last read them, and "
        f"it is not known what they said before. To be safe, drain them, and once they are idle, {_RESTART}"
    ),
}


class LoadedFiles(NamedTuple):
    """What a host tells of the files that its running slurmd has read."""

    # The files of its last known reading, and then those that were installed and replaced again since.
    copies: tuple[SlurmCopy, ...]
    # False if the first of them had changed since that reading.
    is_sure: bool
    # Whether they are what the controller sent to a configless slurmd.
    is_sent: bool
    # Where it is not sure: the files that it had, or could have read, before a reconfigure.
    before_reconfigure: tuple[SlurmCopy, ...] = ()


def with_what_is_owed(hosts: Mapping[str, Host], loaded: Mapping[str, LoadedFiles], site: Site) -> dict[str, Host]:
    """The hosts, with `loaded` and `owes`. Only a node whose files differ costs a comparison."""
    owes: dict[str, Owed] = {}
    readers: defaultdict[tuple[SlurmCopy, SlurmCopy], list[str]] = defaultdict(list)
    for name, files in loaded.items():
        # Where a reconfigure leaves no trace, slurmd may have read any of the copies. It reads all that it is sent.
        installed, leaves_trace = hosts[name].slurm.next_read, _reconfigure_leaves_trace(hosts[name])
        is_known = files.is_sure or (files.is_sent and not leaves_trace) or _has_kept_its_lines(hosts[name], files)
        owes[name] = Owed.NOTHING if is_known else Owed.UNKNOWN
        for copy in files.copies[:1] if leaves_trace else files.copies:
            if installed and copy is not installed:
                readers[copy, installed].append(name)
    if readers:
        facts = (hosts[name].facts for name in set().union(*readers.values()))
        fleet = normalize([each for each in facts if isinstance(each, Facts)], site)
        for (copy, installed), names in readers.items():
            comparison = Comparison(copy, installed, fleet, only=names)
            for name in names:
                owes[name] = max(owes[name], owed_after(comparison, name))
    found = {name: replace(hosts[name], loaded=loaded[name].copies[0], owes=owed) for name, owed in owes.items()}
    return {**hosts, **found}


def left_by_earlier_runs(host: Host) -> Owed:
    """What a play reminds of. A file that only the site has written, at whatever time, is the site's concern."""
    installed = host.slurm.next_read
    is_sites = host.loaded is installed and not (installed and installed.is_ours)
    return Owed.NOTHING if is_sites else host.owes


def _has_kept_its_lines(host: Host, files: LoadedFiles) -> bool:
    """Whether only other nodes' lines have changed, so that it does not matter when a reconfigure came.

    A file that was written again as it was before has had other lines in between.
    """
    installed, earlier = host.slurm.next_read, files.before_reconfigure
    if not (installed and earlier) or any(
        copy.texts.get(copy.gres_path) == installed.texts.get(copy.gres_path) for copy in earlier
    ):
        return False
    return all(copy.lines_of(host.node) == installed.lines_of(host.node) for copy in earlier)


def _reconfigure_leaves_trace(host: Host) -> bool:
    version = host.facts.slurm_version if isinstance(host.facts, Facts) else None
    return (version or "") >= Since.RECONFIGURE_LEAVES_TRACE


def owed_after(comparison: Comparison, name: str) -> Owed:
    """What a node owes whose slurmd has read the earlier files, once the later ones are installed."""
    if comparison.needs_drain(name):
        return Owed.DRAIN
    # Partitions, features and memory are the controller's concern.
    if any(change.in_gres_conf or change.kind is ChangeKind.NODES for change in comparison.changes(name)):
        return Owed.RESTART
    return Owed.NOTHING if comparison.before.task_prolog == comparison.after.task_prolog else Owed.RESTART
