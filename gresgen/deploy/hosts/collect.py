"""A play's first visit to a host, which reads its hardware and its installed files and changes nothing."""

import contextlib
import json
from typing import Any

import msgspec
from msgspec import Struct

from gresgen.deploy.hosts.node_names import name_by_host_alone
from gresgen.deploy.hosts.remote import Transport, call_agent
from gresgen.deploy.hosts.run_state import HostReport, Inspection, RunState
from gresgen.deploy.options import option_digest, site_from
from gresgen.errors import GresgenError, printable
from gresgen.facts import codec
from gresgen.plan.state.install_paths import InstallPaths
from gresgen.protocol import LookRequest, ServiceSurvey, Survey
from gresgen.settings.site import Site


class _LookReply(Struct):
    observation: dict[str, Any]
    hostname: str | None
    survey: Survey | None = None
    service: ServiceSurvey | None = None
    # The small ones among the texts that the plan needs.
    texts: list[str] = msgspec.field(default_factory=list)


def collect_host(transport: Transport, state: RunState, host: str, options: dict[str, Any]) -> dict[str, Any]:
    """Visit a host and keep its report. Returns the result of gresgen.gpu.facts."""
    paths = None if options["places"] is None else InstallPaths.from_option(options["places"])
    watch = _paths_to_inspect(paths, options["settings"]) if paths else None
    report = HostReport(host, options["name"] or host, LookRequest(options["sysroot"], options["timeout"], watch))
    report.name_is_explicit = report.node != host
    if report.name_is_explicit:
        codec.check_node_name(report.node)
    state.forget_plan(host)
    try:
        reply = call_agent(transport, "look", msgspec.structs.asdict(report.request), _LookReply)
        if paths and reply.survey:
            keep_texts(transport, state, paths.prefix, reply.survey, reply.texts)
            report.inspection, report.settings_digest = (
                Inspection(paths, reply.survey),
                option_digest(options["settings"]),
            )
        report.observation, report.hostname, report.service = reply.observation, reply.hostname, reply.service
    finally:
        state.put(host, report)
    node = name_by_host_alone(report)
    result = {"changed": False, "node": node, "gpu_count": len(reply.observation.get("gpus", ()))}
    if paths is None:
        result["facts"] = json.loads(codec.encode(report.facts(node)))
    return result


def keep_texts(transport: Transport, state: RunState, root: str, survey: Survey, sent: list[str]) -> None:
    """Store the texts that the plan will read, and fetch those that no host of this run has sent yet."""
    for text in sent:
        state.keep_text(text)
    needed = {file.digest: path for path, file in survey.files.items() if file.needs_text}
    with contextlib.ExitStack() as locks:
        # In one order, so that two workers never wait for each other.
        for key in sorted(needed):
            if not state.has_text(key):
                locks.enter_context(state.fetching(key))
        missing = {key: path for key, path in needed.items() if not state.has_text(key)}
        if not missing:
            return
        for text in call_agent(transport, "read", {"root": root, "paths": list(missing.values())}, list[str]):
            missing.pop(state.keep_text(text), None)
        if missing:
            raise GresgenError(printable(f"{', '.join(missing.values())} changed while the play ran; run it again"))


def _paths_to_inspect(paths: InstallPaths, settings: Any) -> dict[str, Any]:
    """Those of all nodes, since the name under which this host stands in the settings is not known yet."""
    try:
        site = site_from(settings)
    except GresgenError:
        # The fleet's step says it once, for all hosts.
        return paths.paths_to_inspect(Site(), ())
    return paths.paths_to_inspect(site, {name for section in site.sections for name in section.targets})
