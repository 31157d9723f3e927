"""A node's time from idle to resumed, on real Slurm. It needs root and `make rig`."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.timing import Measure, report
from tests.rig import slurm
from tests.rig.cluster import wait_until
from tests.rollout.clusters import misbound_cluster, play

NODES = 3
WORK = "rollout: a node from idle to resumed"


def _seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _ping_and_restart(cluster, name):
    cluster.ansible.play(playbook=[{"ansible.builtin.ping": None}])
    cluster.restart_slurmd(name)


def _idle_to_resumed(cluster, name, job):
    # The play has by then gone back to waiting.
    time.sleep(3)
    cluster.end(job)
    log = cluster.head.work / "slurmctld.log"
    return _seconds(lambda: wait_until(lambda: f"node {name} state set to IDLE" in log.read_text()))


def rollout(scratch, seed):
    if os.geteuid() or not slurm.installed("24.11"):
        print(f"{WORK}: not run, since it needs root and `make rig`")
        return
    with misbound_cluster(scratch, NODES) as cluster, ThreadPoolExecutor() as pool:
        bare = [_seconds(lambda name=name: _ping_and_restart(cluster, name)) for name in cluster.compute]
        jobs = {name: cluster.occupy(name) for name in cluster.compute}
        running = pool.submit(play, cluster, max_drained=NODES)
        wait_until(lambda: len(cluster.reasons()) == NODES)
        taken = [_idle_to_resumed(cluster, name, job) for name, job in jobs.items()]
        running.result()
    report(WORK, Measure(statistics.median(taken), 0), Measure(statistics.median(bare), 0), target=3)
