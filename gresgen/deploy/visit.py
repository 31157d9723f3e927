"""The two visits that a play pays a host: to look, and, only if something differs, to install."""

import json
from collections.abc import Callable
from typing import Any, get_args

import msgspec

from gresgen.bundle import program
from gresgen.common.compute_modes import THREAD_EXCLUSIVE, is_thread_exclusive
from gresgen.common.content import digest
from gresgen.deploy.places import Places
from gresgen.deploy.spool import Plan, Report, Spool
from gresgen.errors import GresgenError, printable
from gresgen.facts import baseline, codec
from gresgen.node.agent.main import REPLY_MARK
from gresgen.settings.schema import ComputeModeName
from gresgen.settings.site import Site
from gresgen.targets.table import check_target_names

# Runs a Python program on the host, and gives its standard output and standard error.
Transport = Callable[[bytes], tuple[str, str]]
AGENT = "agent"

# Ansible forks a worker for each host, and they all inherit this.
program(AGENT)


def ask(transport: Transport, request: dict[str, Any]) -> dict[str, Any]:
    output, errors = transport(program(AGENT, json.dumps(request)).encode())
    _, marked, rest = output.rpartition(REPLY_MARK)
    try:
        reply: dict[str, Any] = json.loads(rest.partition("\n")[0] if marked else "")
    except ValueError as error:
        said = printable((errors.strip() or output.strip())[-500:])
        raise GresgenError(f"the host gave no reply; it needs Python 3.6 or later. It said: {said}") from error
    if "error" in reply:
        raise GresgenError(printable(reply["error"]))
    return reply


def site_from(settings: Any) -> Site:
    """From a mapping, or the path of a settings file."""
    return check_target_names(Site.read(settings) if isinstance(settings, str) else Site(settings, "gresgen_settings"))


def settings_digest(settings: Any) -> str:
    return digest(json.dumps(settings).encode())


def look(transport: Transport, spool: Spool, host: str, options: dict[str, Any]) -> dict[str, Any]:
    """The result of gresgen.gpu.facts."""
    node = codec.check_node_name(options["name"] or host)
    request = {"do": "look", "sysroot": options["sysroot"], "timeout": options["timeout"], "watch": None}
    report = Report(host, node, request)
    if options["places"] is not None:
        report.places = Places.from_option(options["places"])
        report.settings_digest = settings_digest(options["settings"])
        try:
            targets = site_from(options["settings"]).for_node(node).targets
        except GresgenError:
            # The render task says it once, for all hosts.
            targets = ()
        request["watch"] = report.places.watch(targets)
    try:
        reply = ask(transport, request)
        report.observation, report.survey = reply["observation"], reply.get("survey")
    finally:
        spool.put(host, report)
    result = {"changed": False, "node": node, "gpu_count": len(reply["observation"]["gpus"])}
    if report.places is None:
        result["facts"] = json.loads(codec.encode(report.facts()))
    return result


def install(transport: Transport, spool: Spool, host: str, check: bool, diff: bool) -> dict[str, Any]:
    """The result of gresgen.gpu.install."""
    plan, report = spool.get(Plan, host), spool.get(Report, host)
    if plan is None or report is None or report.places is None:
        raise GresgenError(f"{host} has no plan; run gresgen.gpu.facts with `places`, and then gresgen.gpu.render")
    if plan.error:
        raise GresgenError(plan.error)
    result: dict[str, Any] = {"changed": plan.has_work, "files": [], "backups": [], "actions": []}
    result |= {f"{need}_required": need in plan.needs for need in ("drain", "restart", "reboot")}
    result["rebuild_initramfs"] = plan.rebuild_initramfs
    if not plan.has_work:
        return result
    texts = {edit.path: edit.text and spool.text(edit.text) for edit in plan.edits}
    request = {"do": "install", "root": report.places.prefix, "check": check, "diff": diff, "look": report.look}
    request |= {key: getattr(plan, key) for key in ("run_boot", "force_modes", "reload_units")}
    request["edits"] = [msgspec.structs.asdict(edit) | {"text": texts[edit.path]} for edit in plan.edits]
    reply = ask(transport, request)
    report.survey = reply["survey"]
    spool.put(host, report)
    if "observation" in reply:
        baseline.record(plan.facts_dir, codec.from_observation(report.node, reply["observation"], host))
    result["files"] = [file["path"] for file in reply["files"]]
    result["backups"] = [file["backup"] for file in reply["files"] if file["backup"]]
    result["actions"] = reply["actions"]
    result["changed"] = bool(reply["files"] or reply["actions"] or (check and plan.run_boot))
    if diff:
        result["diff"] = [as_diff(file["path"], file["before"], texts[file["path"]]) for file in reply["files"]]
    return result


def as_diff(path: str, before: str | None, after: str | None) -> dict[str, str]:
    sides = {"before": before or "", "after": after or ""}
    if any(text.startswith("#!") for text in sides.values()):
        return {"prepared": f"{path}: the boot program is {'written' if after else 'removed'}\n"}
    readable = {side: text.encode("utf-8", "replace").decode() for side, text in sides.items()}
    return {"before_header": path, "after_header": path, **readable}


def set_modes(transport: Transport, options: dict[str, Any], check: bool) -> dict[str, Any]:
    """The result of gresgen.gpu.compute_mode."""
    mode, persistence = options["mode"], options["persistence_mode"]
    if is_thread_exclusive(mode):
        raise GresgenError(THREAD_EXCLUSIVE)
    if mode is not None and (mode := mode.lower()) not in get_args(ComputeModeName):
        raise GresgenError(f"mode: {mode!r} is not one of {', '.join(get_args(ComputeModeName))}")
    gpus = ["*"] if options["gpus"] is None else options["gpus"]
    request = {"do": "set_modes", "check": check, "timeout": options["timeout"]}
    request["compute"] = {} if mode is None else dict.fromkeys(gpus, mode)
    request["persistence"] = {} if persistence is None else dict.fromkeys(gpus, persistence)
    outcome = ask(transport, request)["outcome"]
    changes = outcome["changes"]
    result = {"changed": bool(changes), "changes": changes, "skipped_gpus": outcome["skipped"]}
    result["diff"] = {
        side: "".join(f"{change['pci']} {change['setting']}: {change[side]}\n" for change in changes)
        for side in ("before", "after")
    }
    return result | {"failed": True, "msg": printable(outcome["error"])} if outcome["error"] else result
