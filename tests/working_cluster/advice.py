"""What an admin does who reads a refusal, and knows nothing else. Flags and values are taken from its text."""

import re

from gresgen.util.hostlist import expand
from tests.working_cluster.site import CONTROLLER

# How each refusal of a whole run, and each failure of one host, begins or ends.
WITHOUT_CODE = {
    "the last run had settings, and this one has none": "no-settings",
    "these settings are older than the installed ones": "old-settings",
    "Run the play without --limit, or": "needs-all-hosts",
    "Add the controller to the run": "controller-missing",
    "cannot write": "host-trouble",
}


def held_nodes(outcome):
    return {code: expand(nodes) for code, nodes in re.findall(r"Held back \(([\w-]+)\): ([\w\[\],-]+)", outcome.raw)}


def follow(history, outcome, flags):
    """Change the history's site and settings, and the flags. Returns what was done."""
    codes = [*held_nodes(outcome), *(code for words, code in WITHOUT_CODE.items() if words in outcome.text)]
    codes += ["host-trouble"] if outcome.status == 4 else []
    assert codes and STEPS.keys() >= set(codes), f"no advice to follow:\n{outcome.raw}"
    return [f"on advice ({code}): {STEPS[code](history, outcome, flags)}" for code in codes]


def _given(pattern, outcome):
    found = re.findall(pattern, outcome.text)
    assert found, f"the advice lacks {pattern}:\n{outcome.raw}"
    return found


def _allow(history, outcome, flags):
    kinds = {kind for words in _given(r"-e gresgen_allow=([\w,-]+)", outcome) for kind in words.split(",")}
    assert not kinds <= set(flags.get("allow", ())), f"the advice is what was done:\n{outcome.raw}"
    flags["allow"] = sorted(kinds.union(flags.get("allow", ())))
    return f"allow {flags['allow']}"


def _keep_or_allow(history, outcome, flags):
    if "set slurm.cross_check: true" in outcome.text and history.rng.random() < 0.3:
        return history.edit_settings({"cross_check": True})
    return _allow(history, outcome, flags)


def _replace(history, outcome, flags):
    _given("-e gresgen_replace_foreign=true", outcome)
    flags["replace_foreign"] = True
    return "replace the files"


def _accept_or_repair(history, outcome, flags):
    lists = re.findall(r"-e gresgen_accept=([\w\[\],-]+)", outcome.text)
    nodes = {node for each in lists for node in expand(each)}
    if not nodes or history.rng.random() < 0.5:
        return history.repair()
    flags["accept"] = ",".join(sorted(nodes.union(filter(None, flags.get("accept", "").split(",")))))
    return f"accept {flags['accept']}"


def _move_programs(history, outcome, flags):
    return history.edit_settings({"programs_folder": _given(r"Set programs_folder .*? such as ([\w/]+)", outcome)[0]})


def _set_as_told(history, outcome, flags):
    if "Bring the CPUs online" in outcome.text:
        return history.repair()
    if "take it out of slurm.node_parameters" in outcome.text:
        parameters = history.settings["slurm"]["node_parameters"].items()
        return history.edit_settings(
            {"node_parameters": {key: value for key, value in parameters if key != "RealMemory"}}
        )
    key, value = _given(r"[Ss]et (?:slurm\.)?(\w+): (\w+)", outcome)[0]
    return history.edit_settings({key: {"true": True, "false": False}.get(value, value)})


def _add_hosts(history, outcome, flags):
    """A run that had the controller lacked it for some other cause, which has its own advice."""
    if "limit" in flags:
        flags["limit"] = sorted({*flags["limit"], CONTROLLER, *held_nodes(outcome).get("node-missing", ())})
    return f"play on {flags.get('limit', 'all hosts')}"


def _drop_limit(history, outcome, flags):
    del flags["limit"]
    return "play on all hosts"


def _update_or_go_back(history, outcome, flags):
    if history.on_all_hosts and history.rng.random() < 0.5:
        return history.check_out(len(history.committed) - 1)
    return _allow(history, outcome, flags)


def sites_node_files(history, host):
    """{path: text} of the host's files that have node lines of the site's, and that no play replaces."""
    is_adopted = history.layout.author == "adopted site"
    paths = (history.site.file(host, f"/etc/slurm/{name}") for name in ["slurm.conf", *["nodes.conf"] * is_adopted])
    return {path: path.read_text() for path in paths if path.exists()}


def _edit_node_lines(history, outcome, flags):
    found = re.findall(
        r"^\W*(?:(\S+): )?These values would fit the new gres.conf: (.*?)\.?$", outcome.raw, re.MULTILINE
    )
    assert found, f"the advice gives no values:\n{outcome.raw}"
    held = held_nodes(outcome)["node-would-not-work"]
    values = {node: words for nodes, words in found for node in (expand(nodes) if nodes else held)}
    for nodes in re.findall(r"^\W*(?:(\S+): )?Take Gres= out", outcome.raw, re.MULTILINE):
        values |= {node: f"{values[node]} Gres=" for node in (expand(nodes) if nodes else held)}
    for host in history.site.machines:
        for path, text in sites_node_files(history, host).items():
            path.write_text(re.sub(r"^NodeName=gpu.*", lambda line: _with_values(line[0], values), text, flags=re.M))
    return f"the node lines get {values}"


def _with_values(line, values):
    """One line for each of this line's nodes. An empty value takes its key out."""
    pairs = dict(word.split("=", 1) for word in line.split())
    lines = []
    for node in expand(pairs["NodeName"]):
        new = pairs | {"NodeName": node} | dict(word.split("=", 1) for word in values.get(node, "").split())
        lines.append(" ".join(f"{key}={value}" for key, value in new.items() if value))
    return "\n".join(lines)


STEPS = {
    "not-asked-for": _keep_or_allow,
    "lines-lost": _allow,
    "not-adopted": _replace,
    "hardware-fault": _accept_or_repair,
    "programs-folder-unfit": _move_programs,
    "no-right-lines": _set_as_told,
    "node-would-not-work": _edit_node_lines,
    "controller-missing": _add_hosts,
    "node-missing": _add_hosts,
    "needs-all-hosts": _drop_limit,
    "old-settings": _update_or_go_back,
    # The history does both before each further play.
    "no-settings": lambda *_: "give the settings",
    "host-trouble": lambda *_: "mend the host",
    "install-failed": lambda *_: "mend the host",
}
