"""The role's steps in this process, with the real agent on each simulated host. It takes a tenth of a real play."""

import contextlib
import json
import subprocess
import tempfile
from dataclasses import dataclass, field

from gresgen.deploy import steps
from gresgen.errors import GresgenError


@dataclass
class Run:
    fleet: dict = field(default_factory=dict)
    results: dict = field(default_factory=dict)
    failures: dict = field(default_factory=dict)
    changed: set = field(default_factory=set)
    # For each host, the agent's replies.
    replies: dict = field(default_factory=dict)

    @property
    def holds(self):
        """A host list for each code."""
        return self.fleet["holds"]

    @property
    def refusals(self):
        """Why nodes are held back. A held host's failure has only the codes."""
        return self.fleet["refusals"]

    @property
    def text(self):
        told = [self.fleet["plan"], self.refusals, *self.fleet["warnings"], *self.fleet["dangers"]]
        return "\n".join([*filter(None, told), *self.failures.values()])


def transport(cluster, host, run):
    def call(program):
        python = cluster.hosts[host]["ansible_python_interpreter"]
        done = subprocess.run([python, "-I", "-S", "-"], input=program, capture_output=True)
        run.replies.setdefault(host, []).append(done.stdout)
        return done.stdout.decode(), done.stderr.decode()

    return call


def collect(cluster, state, run, hosts, settings):
    for host in hosts:
        variables = cluster.hosts[host]
        folder = variables.get("gresgen_slurm_dir", "/etc/slurm")
        places = {"root": variables["gresgen_root"], "slurm": folder}
        if "gresgen_slurm_nodes_conf" in variables:
            places["slurm_nodes"] = variables["gresgen_slurm_nodes_conf"]
        if "gresgen_openpbs_home" in variables:
            places["openpbs"] = variables["gresgen_openpbs_home"]
        options = {"name": variables.get("gresgen_node_name"), "sysroot": variables["gresgen_sysroot"]}
        options["timeout"] = variables.get("gresgen_timeout", 20)
        steps.collect_host(
            transport(cluster, host, run), state, host, options | {"places": places, "settings": settings}
        )


def play(cluster, limit=None, *, check=False, failed=(), before_install=None, **options):
    """Keywords are the options of gresgen.gpu.render. `failed` are the hosts that are expected to fail."""
    hosts, run = limit.split(",") if limit else list(cluster.hosts), Run()
    options = dict.fromkeys(("settings", "dest", "only"), None) | {"facts_dir": str(cluster.facts)} | options
    in_play = steps.PlayHosts.around(hosts, hosts, hosts, list(cluster.hosts))
    with tempfile.TemporaryDirectory() as scratch:
        state = steps.RunState(scratch)
        collect(cluster, state, run, hosts, options["settings"])
        for finish in (False, True):
            result = steps.prepare_install(state, options | {"finish": finish}, in_play, check, False)
            run.fleet = run.fleet or result
            if before_install and not finish:
                before_install()
            for host in result["catch_up"]:
                with contextlib.suppress(GresgenError):
                    steps.install_ahead(transport(cluster, host, run), state, host, check, False)
            for host in sorted(run.changed) if finish else hosts:
                _install(cluster, state, run, host, check)
            if check or not run.changed:
                break
    assert failed is None or set(run.failures) == set(failed), run.text
    return run


def _install(cluster, state, run, host, check):
    try:
        result = steps.install_host(transport(cluster, host, run), state, host, check, False)
    except GresgenError as error:
        run.failures[host] = str(error)
        return
    run.results.setdefault(host, result)
    if result["changed"]:
        run.changed.add(host)


def audit(cluster, limit=None, *, settings=None, report=None):
    """The audit's JSON report, with its text under "summary". `report` is a path for it in another format."""
    hosts = limit.split(",") if limit else list(cluster.hosts)
    in_play = steps.PlayHosts.around(hosts, hosts, hosts, list(cluster.hosts))
    with tempfile.TemporaryDirectory() as scratch:
        state, path = steps.RunState(scratch), f"{scratch}/audit.json"
        collect(cluster, state, Run(), hosts, settings)
        for each in filter(None, (report, path)):
            result = steps.audit_cluster(state, {"settings": settings, "report": str(each)}, in_play)
        with open(path) as file:
            return json.load(file) | {"summary": result["summary"]}


def drift(cluster, *, settings=None):
    """The drift playbook's JSON report, with its text under "summary"."""
    hosts = list(cluster.hosts)
    with tempfile.TemporaryDirectory() as scratch:
        state, path = steps.RunState(scratch), f"{scratch}/drift.json"
        collect(cluster, state, Run(), hosts, settings)
        options = {"settings": settings, "report": path, "facts_dir": str(cluster.facts)}
        result = steps.check_drift(state, options, steps.PlayHosts.around(hosts, hosts, hosts, hosts))
        with open(path) as file:
            return json.load(file) | {"summary": result["summary"]}


def remove(cluster, limit=None, *, check=False, failed=(), before_apply=None, **options):
    """The remove playbook. A refusal for the whole fleet raises GresgenError."""
    hosts, run = limit.split(",") if limit else list(cluster.hosts), Run()
    options = {"settings": None, "dest": None, "facts_dir": str(cluster.facts)} | options
    in_play = steps.PlayHosts.around(hosts, hosts, hosts, list(cluster.hosts))
    with tempfile.TemporaryDirectory() as scratch:
        state = steps.RunState(scratch)

        def on_each_host(step, *arguments):
            for host in [host for host in hosts if host not in run.failures]:
                try:
                    run.results[host] = step(transport(cluster, host, run), state, host, *arguments)
                except GresgenError as error:
                    run.failures[host] = str(error)

        collect(cluster, state, run, hosts, options["settings"])
        on_each_host(steps.survey_removal)
        run.fleet = steps.prepare_removal(state, options, in_play, check)
        if before_apply:
            before_apply()
        for host in run.fleet["first"]:
            steps.remove_ahead(transport(cluster, host, run), state, host, check, False)
        on_each_host(steps.remove_from_host, check, False)
    run.changed = {host for host, result in run.results.items() if result["changed"]}
    assert set(run.failures) == set(failed), run.text
    return run
