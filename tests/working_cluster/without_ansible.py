"""Stand in for ansible-playbook with the role's steps, which halves the time of a long run of histories."""

import json
from types import SimpleNamespace

from gresgen.errors import GresgenError
from tests.deploy import runs
from tests.plays.harness import Outcome


def as_in_inventory(site):
    """The site as the role's steps get it: with the inventory's names and variables."""
    hosts = json.loads(site.inventory().read_text())["all"]["hosts"]
    return SimpleNamespace(hosts=hosts, facts=site.facts, folder=site.folder, version=site.version)


def play(site, *arguments, status=0, **variables):
    cluster = as_in_inventory(site)
    hosts = cluster.hosts
    limit = arguments[arguments.index("--limit") + 1].split(",") if "--limit" in arguments else list(hosts)
    reachable = [host for host in hosts if host in limit and hosts[host]["ansible_connection"] == "local"]
    run, text = runs.Run(), ""
    try:
        if reachable:
            run = runs.play(cluster, ",".join(reachable), check="--check" in arguments, failed=None, **variables)
            text = run.text
    except GresgenError as error:
        run.failures, text = dict.fromkeys(reachable, str(error)), str(error)
    recap = (f"{host} : ok=1 changed={int(host in run.changed)} failed={int(host in run.failures)}" for host in limit)
    outcome = Outcome(4 if len(reachable) < len(limit) else 2 if run.failures else 0, "\n".join([text, *recap]))
    assert status in (None, outcome.status), outcome.raw
    return outcome
