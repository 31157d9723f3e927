"""The audit playbook's one step for the whole fleet. It reads no stored facts, and writes only its report."""

import os
from collections import defaultdict
from typing import Any

from gresgen.audit.files import audit_files
from gresgen.audit.formats import FORMATS
from gresgen.audit.loaded import audit_loaded
from gresgen.audit.report import FAILING, Audit, Judgement
from gresgen.cluster.slurm_conf import SlurmConf
from gresgen.cluster.view import OrderSources
from gresgen.common import atomic, boot_conf
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.common.order_scripts import is_our_prolog
from gresgen.deploy.hosts.run_state import HostReport, RunState
from gresgen.deploy.read_fleet import read_fleet
from gresgen.errors import GresgenError, printable
from gresgen.facts import baseline
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize
from gresgen.plan.state.host import Host, PlayHosts
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.present.reports import report_format
from gresgen.targets.slurm.task_prolog import PROFILE, chained_prolog
from gresgen.util.hostlist import fold

NOT_A_NODE = Judgement("no-gpus", "It is not one of Slurm's nodes.")
MAX_VERSIONS_SHOWN = 5
_ADOPT_AND_INSTALL = (
    "Mend the lines above by hand, or let gresgen do it. The playbook gresgen.gpu.adopt writes settings that keep your "
    "Types and node lines. Then gresgen.gpu.rollout installs the mended files."
)
_PROLOG_IS_MISSING = (
    "slurm.conf names the TaskProlog {path}, and the node lacks that file. Once Slurm has read that line, every "
    "job fails there. Run gresgen.gpu.site on the node before you restart or reconfigure Slurm."
)
_CHAINED_IS_MISSING = (
    "slurm.task_prolog names {path}, which is missing or which users cannot run, so jobs run without it. Correct the "
    "setting, or put that script on the node with the mode 755."
)
_LINKS_ARE_MISSING = Judgement(
    "broken",
    f"Its lines name the links in {STABLE_FOLDER}, and the node lacks the files that make them, so slurmd cannot "
    "start. If it boots from an image, that image needs gresgen's tree.",
)
_MEND_FIRST = "Mend the lines above before a Slurm daemon restarts. Then run the audit again."
_INSTALL_AGAIN = (
    "Run the playbook gresgen.gpu.site, which fits gresgen's files to the hardware again. If a line above is in a file "
    "of your own, mend it by hand."
)


def audit_cluster(state: RunState, options: dict[str, Any], play: PlayHosts) -> dict[str, Any]:
    """Return the result of gresgen.gpu.audit."""
    form, reports = report_format(options["report"]), state.reports()
    answered = [report for report in reports if report.observation and report.inspection]
    if not answered:
        raise GresgenError("no host answered, so nothing was judged. Mend the hosts' errors above, and run again")
    known = read_fleet(state, answered, play, options["settings"], facts_dir=None)
    if not known.slurm.has_slurm_conf:
        raise GresgenError("no host has a slurm.conf, so nothing was judged. Set gresgen_slurm_dir to its folder")
    audit = Audit()
    _judge_hosts(audit, known)
    _note_differing_copies(audit, known)
    _add_unseen_nodes(audit, known, [report for report in reports if not report.observation], play)
    report = audit.report()
    if form:
        atomic.write(os.path.abspath(options["report"]), FORMATS[form](report).encode())
    return {"changed": False, "passed": report.passed, "counts": report.counts, "summary": FORMATS["text"](report)}


def _order_sources(known: KnownFleet) -> OrderSources:
    """Today, some jobs also inherit the variable from our own login script. A plan may take that away."""
    sources = known.order_sources
    if sources.login_sets_order is False and any(PROFILE in host.before.files for host in known.inspected.values()):
        return sources._replace(login_sets_order=None)
    return sources


def _judge_hosts(audit: Audit, known: KnownFleet) -> None:
    facts: dict[str, Facts] = {}
    readers: defaultdict[SlurmCopy, list[str]] = defaultdict(list)
    for name, host in known.hosts.items():
        copy = host.slurm.next_read
        try:
            facts[name] = _sound_facts(host)
            cause = _why_files_do_not_tell(known, name, copy)
        except GresgenError as error:
            cause = f"It has a fault: {error}."
        audit.judgements[name] = Judgement("unknown", cause) if cause else NOT_A_NODE
        if copy and not cause:
            readers[copy].append(name)
    fleet = normalize(facts.values(), known.site)
    for copy, names in readers.items():
        conf = copy.slurm_conf
        # A dynamic node has no line, and neither has a login host.
        nodes = [name for name in names if name in conf.line_of or _may_be_dynamic(conf, known.hosts[name])]
        if is_our_prolog(copy.task_prolog):
            _note_unusable_prologs(audit, known, copy.task_prolog, nodes)
        view = copy.view(fleet, nodes, _order_sources(known))
        audit_files(audit, view, known.site.settings.lint.ignore)
        for name in nodes:
            if _lacks_links(known.hosts[name], copy):
                audit.judgements[name] = _LINKS_ARE_MISSING
            if audit.judgements[name] is NOT_A_NODE and facts[name].gpus:
                audit.judgements[name] = Judgement("unknown", "It runs slurmd, and no line of Slurm's files names it.")
            if (verdict := audit.judgements[name].verdict) in FAILING:
                on_sites_files = _MEND_FIRST if verdict == "broken" else _ADOPT_AND_INSTALL
                audit.note("next-step", _INSTALL_AGAIN if copy.is_ours else on_sites_files, [name])
        judged = {name: known.hosts[name] for name in nodes if facts[name].gpus}
        audit_loaded(audit, judged, fleet, _order_sources(known), known.site.settings.lint.ignore)


def _lacks_links(host: Host, copy: SlurmCopy) -> bool:
    has_links = host.before.links or boot_conf.PATH in host.before.files
    return not has_links and copy.has_stable_paths(host.node)


def _note_unusable_prologs(audit: Audit, known: KnownFleet, ours: str, nodes: list[str]) -> None:
    lacking: defaultdict[str, list[str]] = defaultdict(list)
    for name in nodes:
        for path, text in (
            (ours, _PROLOG_IS_MISSING),
            (chained_prolog(known.site.for_node(name)), _CHAINED_IS_MISSING),
        ):
            if path in known.hosts[name].before.unusable_prologs:
                lacking[printable(text.format(path=path))].append(name)
    for text, names in lacking.items():
        audit.note("files", text, names, "error")


def _sound_facts(host: Host) -> Facts:
    facts = host.live_facts()
    if faults := baseline.evaluate(None, facts).faults:
        raise GresgenError("; ".join(faults.values()).rstrip("."))
    return facts


def _may_be_dynamic(conf: SlurmConf, host: Host) -> bool:
    return not conf.lists_all_nodes() and host.before.runs_slurmd


def _why_files_do_not_tell(known: KnownFleet, name: str, copy: SlurmCopy | None) -> str | None:
    on_controller = known.reference.registration(name)
    if on_controller is None:
        return None
    if copy is None:
        return "It has no slurm.conf. If that is in another folder, set gresgen_slurm_dir to it."
    if known.controllers and copy.slurm_conf.parsed_fully and copy.registration(name) != on_controller:
        return "Its node line is not the same in its own slurm.conf and in the controller's. Make them the same."
    return None


def _note_differing_copies(audit: Audit, known: KnownFleet) -> None:
    """Note each file that differs between the hosts that read it, unless it is a gres.conf made for one host."""
    hosts: defaultdict[SlurmCopy, list[str]] = defaultdict(list)
    for name, host in known.hosts.items():
        if copy := host.slurm.last_read:
            hosts[copy].append(name)
    versions: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for copy, names in hosts.items():
        view = copy.parsed
        for source in view.sources:
            if source.path in copy.texts and (source.path != copy.gres_path or not view.gres_conf.common):
                versions[source.path.removeprefix(f"{copy.folder}/")][source.text] += names
    for file_name, by_text in versions.items():
        most, *others = sorted(by_text.values(), key=lambda names: (-len(names), min(names)))
        if others:
            groups = "; ".join(fold(names) for names in [most, *others][:MAX_VERSIONS_SHOWN])
            more = "; and more" if len(by_text) > MAX_VERSIONS_SHOWN else ""
            text = f"There are {len(by_text)} versions of {file_name}, on: {groups}{more}."
            audit.note("copies", text, [name for names in others for name in names])


def _add_unseen_nodes(audit: Audit, known: KnownFleet, silent: list[HostReport], play: PlayHosts) -> None:
    for report in silent:
        audit.judgements.setdefault(report.node, Judgement("unknown", "It did not answer."))
    for line in known.reference.slurm_conf.node_lines:
        has_gpus = any(request.name.lower() == "gpu" for request in line.spec.requests)
        outside, limited, without = (
            Judgement("unknown", "It is in slurm.conf, and no host of the inventory answered under that name."),
            Judgement("unknown", "It is not in this run."),
            Judgement("no-gpus", "Its node line has no GPUs."),
        )
        for name in line.names:
            audit.judgements.setdefault(name, (limited if name in play.inventory else outside) if has_gpus else without)
