"""What a play sends when one node of 1,000 changes. The role's steps run without Ansible, with the real agent."""

import dataclasses
from unittest import mock

from tests.audit.sites import BASE, SLURM_CONF, node
from tests.deploy import runs
from tests.plays.harness import Cluster
from tests.sim.catalog import no_gpus

NODES = 1000
CONFIGLESS = f"{BASE}SlurmctldParameters=enable_configless\nInclude nodes.conf\n"


def _named(number, minors=(1, 0)):
    name = f"gpu{number:04}"
    return dataclasses.replace(node(f"{name}.cluster.example", minors), hostname=name)


def _sent_by_play(cluster):
    """For each host, the size of each program that a play pipes to it. Every host gets the first, which reads."""
    sent, transport = {}, runs.transport

    def counting(cluster, host, run):
        def call(program):
            sent.setdefault(host, []).append(len(program))
            return transport(cluster, host, run)(program)

        return call

    with mock.patch.object(runs, "transport", counting):
        return runs.play(cluster).changed, sent


def one_change(scratch, seed):
    cluster = Cluster(scratch, no_gpus(), *map(_named, range(NODES)))
    cluster.seed("head", SLURM_CONF, CONFIGLESS)
    runs.play(cluster)
    cluster.put(_named(seed % NODES, (0, 1)))
    changed, sent = _sent_by_play(cluster)
    to_read, to_change = sum(each[0] for each in sent.values()), sum(sum(each[1:]) for each in sent.values())
    records = [cluster.file(host, "/etc/gresgen/installed.json").stat().st_size for host in cluster.hosts]
    verdict = "met" if len(changed) <= 2 else "MISSED"
    for figure, value in (
        ("hosts touched", f"{len(changed):6}  target 2: {verdict}"),
        ("sent to change them", f"{to_change / 1000:6.0f} kB"),
        ("sent to read each host", f"{to_read / len(sent) / 1000:6.0f} kB"),
        ("the controller's record", f"{records[0] / 1000:6.1f} kB"),
        ("a node's record", f"{max(records[1:]) / 1000:6.1f} kB"),
    ):
        print(f"{f'one node of {NODES:,} changes: {figure}':<52} {value}", flush=True)
