"""Compare the GPU counts on OpenPBS's server, and in the site's own vnode files, with ours.

A count that was set with qmgr wins over a vnode file, and the server does not show where a count came from.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gresgen.holds import Cause, Hold
from gresgen.protocol import OpenpbsSurvey
from gresgen.targets import openpbs
from gresgen.targets.guards import HostChange, Objection
from gresgen.util.host_names import HostNames

MAX_NODES_IN_A_COMMAND = 50
_OPT_OUT = 'set gresgen_openpbs_home: ""'


class OpenpbsCause(Cause):
    OPENPBS_OWN_FILE = (
        "your vnode file {path} sets ngpus, and gresgen's would add to that count or replace it. {how_to_keep}. To "
        "use gresgen's count, take ngpus out of your file"
    )
    OPENPBS_OTHER_VNODE = (
        "OpenPBS's server counts its GPUs on the vnode {vnode}, as the cgroups hook may arrange. gresgen's vnode file "
        "would count them a second time. {how_to_keep}"
    )
    OPENPBS_OTHER_NAME = (
        "OpenPBS's server knows it as {vnode}. A vnode file with another name makes a second vnode, whose GPUs have "
        "no CPUs. Set gresgen_node_name to the server's name for it"
    )
    OPENPBS_COUNT_TOO_HIGH = (
        "OpenPBS's server has ngpus = {theirs} for it, and gresgen counts {ours}. A count from qmgr wins over the "
        "vnode file, so jobs would be given GPUs that are not there. So {held_back}. On the server, run {unset}. Then "
        f"run the play again, and restart the node's MOM. To keep the server's count, {_OPT_OUT} for the node"
    )


class _Counts(NamedTuple):
    """One node's count of GPUs: ours, and that of each of its vnodes on the server."""

    name: str
    survey: OpenpbsSurvey
    ours: int
    vnodes: Mapping[str, int | None]


def guard(hosts: Mapping[str, HostChange]) -> Iterator[Objection]:
    """Hold each node that would offer more GPUs than it has, or lose a count of the site's. Warn of other counts."""
    surveys = {name: host.survey.openpbs for name, host in hosts.items() if host.survey.openpbs}
    for name, survey in surveys.items():
        if survey.server_error:
            warning = (
                f"`pbsnodes -av` failed ({survey.server_error}), so a GPU count from qmgr may win over a vnode file "
                "unseen. Run the play again once OpenPBS's server answers"
            )
            yield Objection([name], warning=warning)
    differing: defaultdict[tuple[int | None, int], list[str]] = defaultdict(list)
    for node in _counts(hosts, surveys):
        on_other_vnodes, host = _on_other_vnodes(node), hosts[node.name]
        hold = _counted_by_own_file(node) or on_other_vnodes or _counted_too_high(node)
        if hold and not host.was_planned:
            yield Objection([node.name], hold)
        elif on_other_vnodes and not host.is_held:
            # It was installed in an earlier batch, before the server was asked.
            yield Objection([node.name], warning=on_other_vnodes.describe())
        elif not host.is_held and _restart_may_not_mend(node):
            differing[node.vnodes.get(node.name), node.ours].append(node.name)
    for (theirs, ours), names in differing.items():
        yield Objection(names, warning=_advice(names, theirs, ours))


def _counts(hosts: Mapping[str, HostChange], surveys: Mapping[str, OpenpbsSurvey]) -> Iterable[_Counts]:
    """Only the run's own hosts are compared, since only they tell whether they get our vnode file."""
    ours = {}
    for name in sorted(surveys):
        hardware = hosts[name].hardware
        gets_files = hardware and "openpbs" in hardware.settings.targets and hosts[name].folders["openpbs"]
        if hardware and hardware.is_gpu_node and gets_files:
            ours[name] = openpbs.gpu_count(hardware)
    names = HostNames(ours)
    vnodes: defaultdict[str, dict[str, int | None]] = defaultdict(dict)
    for vnode in (vnode for survey in surveys.values() for vnode in survey.vnodes):
        for name in {*names.matching(vnode.host), *names.matching(vnode.name)}:
            vnodes[name][vnode.name] = vnode.count
    return [_Counts(name, surveys[name], count, vnodes[name]) for name, count in ours.items()]


def _counted_by_own_file(node: _Counts) -> Hold | None:
    for path, counts in node.survey.other_files.items():
        if counts != {node.name: node.ours}:
            return OpenpbsCause.OPENPBS_OWN_FILE.hold(path=path, how_to_keep=_how_to_keep_sites_count(node))
    return None


def _on_other_vnodes(node: _Counts) -> Hold | None:
    # The server lists a host's own vnode first.
    own = node.name if node.name in node.vnodes else next(iter(node.vnodes), node.name)
    if others := [vnode for vnode, count in node.vnodes.items() if count and vnode != own]:
        return OpenpbsCause.OPENPBS_OTHER_VNODE.hold(vnode=others[0], how_to_keep=_how_to_keep_sites_count(node))
    return OpenpbsCause.OPENPBS_OTHER_NAME.hold(vnode=own) if own != node.name else None


def _counted_too_high(node: _Counts) -> Hold | None:
    survey, theirs = node.survey, node.vnodes.get(node.name)
    # No vnode file of ours, present or earlier, can explain the server's count.
    is_not_ours = survey.file_count is None or (survey.mom_has_read_file and survey.file_count != theirs)
    if (theirs or 0) > node.ours and is_not_ours:
        return OpenpbsCause.OPENPBS_COUNT_TOO_HIGH.hold(theirs=theirs, ours=node.ours, unset=_unset([node.name]))
    return None


def _restart_may_not_mend(node: _Counts) -> bool:
    theirs = node.vnodes.get(node.name, node.ours)
    mom_has_our_count = node.survey.mom_has_read_file and node.survey.file_count == node.ours
    # Without a count on the server, nothing stands in the way of a file that the MOM has yet to read.
    return (theirs or 0) != node.ours and (theirs is not None or mom_has_our_count)


def _how_to_keep_sites_count(node: _Counts) -> str:
    step = f"To keep your count, {_OPT_OUT} for the node"
    if node.survey.file_count is None:
        return step
    # The server keeps a count after its file has gone.
    return f"{step}, run `pbs_mom -s remove gresgen` on it and {_unset([node.name])} on the server, and restart its MOM"


def _advice(names: list[str], theirs: int | None, ours: int) -> str:
    if theirs is None:
        return "OpenPBS's server has no ngpus for them, so they get no GPU jobs. Restart their MOMs"
    effect = "jobs are given GPUs that are not there" if theirs > ours else "some of their GPUs get no jobs"
    return (
        f"OpenPBS's server has ngpus = {theirs} for them, and gresgen counts {ours}, so {effect}. If that count came "
        f"from qmgr, it wins over the vnode file even after a restart. On the server, run {_unset(names)}. Then "
        "restart their MOMs, because they get no new GPU jobs in between. If the server's count is meant, leave it, "
        f"and {_OPT_OUT} for them"
    )


def _unset(names: list[str]) -> str:
    """The commands that take the server's count away."""
    starts = range(0, len(names), MAX_NODES_IN_A_COMMAND)
    lists = (",".join(names[start : start + MAX_NODES_IN_A_COMMAND]) for start in starts)
    return " and ".join(f"`qmgr -c 'unset node {each} resources_available.ngpus'`" for each in lists)
