"""Rollouts on six real slurmds under a stream of jobs, with kills, a failing node, admins' drains and reconfigures."""

import itertools
import random
import re
import subprocess
import threading
import time
import warnings

from gresgen.common.drain_reasons import is_failure_of_rollout, is_of_rollout
from tests.plays.harness import kill
from tests.rig.cluster import wait_until
from tests.rollout.clusters import RIGHT, SETTINGS, misbound_cluster
from tests.sampling import seeds

ADMINS_REASON = "Low coolant flow, do not resume"
DRAIN = ("State=DRAIN", f"Reason={ADMINS_REASON}")
# Each job also notes the minors in the order that its slurmd has loaded, by which an index names a card.
NOTE_MINORS = "grep -o 'gpu device number.*' /mnt/slurmd.log | tail -n 2 > /srv/minors-$SLURM_JOB_ID"


class Surroundings(threading.Thread):
    """Keeps the cluster busy, interferes with it, and counts the nodes that the rollout has drained."""

    def __init__(self, cluster, rng, admins_node):
        super().__init__()
        self.cluster, self.rng, self.admins_node = cluster, rng, admins_node
        self.jobs, self.most_drained, self.reconfigured_at = [], 0, []
        self.stop, self.error = threading.Event(), None

    def run(self):
        drain_at = self.rng.randrange(10)
        try:
            for step in itertools.count():
                if step == drain_at:
                    self._ask("scontrol", "update", f"NodeName={self.admins_node}", *DRAIN)
                self._step()
                if step >= drain_at and self.stop.wait(0.5):
                    return
                time.sleep(0.5 * (step < drain_at))
        except AssertionError as error:
            self.error = error

    def _ask(self, *command):
        """The controller may be restarting."""
        return wait_until(lambda: self.cluster.attempt(*command)).stdout

    def _step(self):
        listed = self._ask("sinfo", "--noheader", "--Node", "--states=drain", "--format=%E")
        self.most_drained = max(self.most_drained, sum(map(is_of_rollout, listed.splitlines())))
        waiting = self._ask("squeue", "--noheader", "--states=PENDING").count("\n")
        for _ in range(0 if waiting else 2):
            if job := self.cluster.submit(f"{NOTE_MINORS}; sleep {self.rng.uniform(1, 12):.1f}", check=False):
                self.jobs.append(job)
        if self.rng.random() < 0.05:
            self.reconfigured_at.append(time.time())
            self.cluster.attempt("scontrol", "reconfigure")
        self.has_jobs()

    def has_jobs(self):
        """Also ends a job whose launch slurmctld had only queued as it stopped. Slurm would requeue it much later."""
        rows = self._ask("env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", "--format=%i %T %S").splitlines()
        started, stops = self.cluster.jobs("started"), [at for _, at in self.cluster.restarts("slurmctld")]
        for job, state, at in map(str.split, rows):
            is_overdue = state == "RUNNING" and job not in started and int(at) < time.time() - 20
            if (
                is_overdue
                and job in self.jobs
                and any(abs(int(at) - stop) < 2 for stop in stops + self.reconfigured_at)
            ):
                warnings.warn(f"slurmctld stopped before it had sent job {job} to its node", stacklevel=1)
                self._ask("scancel", job)
                self.jobs.remove(job)
        return bool(rows)


def start_rollout(cluster, number, bound):
    """Each run comes from a checkout of its own."""
    options = {"settings": SETTINGS, "replace_foreign": True, "max_drained": bound, "facts_dir": f"facts{number}"}
    return cluster.ansible.start("gresgen.gpu.rollout", **options)


def cards_held_twice(cluster):
    """Pairs of jobs that ran at once on a node, with the same card."""
    started, ended = cluster.jobs("started"), cluster.jobs("ended")
    minors = {job: (cluster.logs / f"minors-{job}").read_text().split("\n") for job in started}
    card = {job: (node, minors[job][int(gpu)].partition(":c ")[2]) for job, (node, gpu, _) in started.items()}
    assert all(text for _, text in card.values())
    pairs = itertools.combinations(sorted(started, key=lambda job: started[job][2]), 2)
    return [(first, then) for first, then in pairs if card[first] == card[then] and started[then][2] < ended[first][2]]


@seeds(range(3), sample=2)
def test_no_job_is_lost_no_card_is_shared_and_the_bound_holds(tmp_path, seed):
    rng = random.Random(seed)
    files, bound = ("own", "shared", "configless")[seed % 3], rng.choice([2, 3])
    with misbound_cluster(tmp_path, 6, files=files) as cluster:
        failing, admins = rng.sample(cluster.compute, 2)
        broken = cluster.nodes[failing].work / "restart-fails"
        broken.touch()
        around = Surroundings(cluster, random.Random(seed), admins)
        around.start()
        try:
            for number in range(rng.choice([1, 2])):
                play = start_rollout(cluster, number, bound)
                try:
                    play.wait(rng.uniform(4, 16))
                except subprocess.TimeoutExpired:
                    kill(play)
            assert start_rollout(cluster, 2, bound).wait(400) == 2
            reasons = cluster.reasons()
            assert reasons.pop(admins) == ADMINS_REASON and list(reasons) == [failing]
            assert is_failure_of_rollout(reasons[failing]) and "it does not work" in reasons[failing]
            broken.unlink()
            status = start_rollout(cluster, 3, bound).wait(400)
        finally:
            around.stop.set()
            around.join()
            print((tmp_path / "plays.log").read_text())
        assert around.error is None and status == 0
        wait_until(lambda: not around.has_jobs())
        assert cluster.reasons() == {admins: ADMINS_REASON} and 0 < around.most_drained <= bound
        assert cluster.jobs("ended").keys() == cluster.jobs("started").keys() >= set(around.jobs) and around.jobs
        assert cards_held_twice(cluster) == []
        drains = re.findall(r"node (\w+) state set to DRAIN", (cluster.head.work / "slurmctld.log").read_text())
        assert [drains.count(name) for name in cluster.compute if name not in (failing, admins)] == [1] * 4
        assert [cluster.loaded_minors(name) for name in cluster.compute] == [RIGHT] * 6
