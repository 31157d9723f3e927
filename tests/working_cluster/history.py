"""One seeded history: things happen to a working site, its admin runs plays, and real Slurm judges each."""

import random
from dataclasses import replace

from tests.working_cluster.faults import FAULTS
from tests.working_cluster.judge import ACROSS_SOCKETS, judge
from tests.working_cluster.layouts import build, random_layout
from tests.working_cluster.promise import play_and_judge
from tests.working_cluster.site import CONTROLLER, KINDS

GPU_NODES = ["gpu01", "gpu02"]
# Neighbouring seeds start from the same site, so that its first play and many verdicts are shared.
SEEDS_PER_LAYOUT = 5
UNWRITABLE = [
    "/etc/slurm",
    "/etc/slurm/gres.conf",
    "/etc/slurm/nodes.conf",
    "/etc/gresgen",
    "/etc/gresgen/gpu.map",
    "/usr",
]
# An admin's edits of the settings. A key with the value None is deleted.
EDITS = [
    {"types": None},
    {"types": {"*A100*": "ampere"}},
    {"node_parameters": None},
    {"node_parameters": {"RealMemory": 120000, "Features": "big"}},
    {"shards": None, "gres": None},
    {"shards": {"per_gpu": 3}},
    {"device_paths": "stable"},
    {"overrides": [{"nodes": "gpu01", "withhold": ["0000:20:00.0"]}]},
]
# The kinds of change that an admin asks for by changing a key.
KINDS_BY_KEY = {
    "types": {"types"},
    "node_parameters": {"memory", "parameters"},
    "shards": {"gres"},
    "gres": {"gres"},
    "overrides": {"gpus"},
}


def flat(settings):
    return {key: value for key, value in (settings | settings.get("slurm", {})).items() if key != "slurm"}


def edited(settings, edit):
    keys = {key: value for key, value in (flat(settings) | edit).items() if value is not None}
    top = {key: keys.pop(key) for key in ("types", "overrides") if key in keys}
    return top | {"slurm": keys}


class History:
    def __init__(self, seed, folder):
        self.rng, self.layout = random.Random(seed), random_layout(seed // SEEDS_PER_LAYOUT)
        self.folder, self.steps = folder, [f"seed {seed}: {self.layout}"]

    def start(self):
        self.site, self.keeping = build(self.layout, self.folder)
        self.at_first = {node: judge(self.site, node) for node in self.site.nodes}
        assert all(verdict.works for verdict in self.at_first.values()), self.at_first
        self.as_built, self.healthy = dict(self.site.machines), dict(self.site.machines)
        self.settings = self.keeping
        # Hosts may still have what any of these rendered.
        self.in_force = [] if self.layout.author == "site" else [self.keeping]
        self.checkouts, self.accepted = [self.site.stored_facts()], set()

    def step(self):
        """Some events, and then a play."""
        events = [self.renumber, self.break_hardware, self.repair, self.edit_settings, self.change_checkout]
        for event in self.rng.choices(events, [4, 4, 1, 3, 4], k=self.rng.randint(1, 3)):
            self.steps.append(event())
        hindered = self.rng.choice(list(self.site.hosts))
        if hindrance := self.rng.choices([None, self.take_down, self.make_unwritable], [6, 2, 2])[0]:
            self.steps.append(hindrance(hindered))
        forgotten = self.rng.random() < 0.12
        self.play(None if forgotten else self.settings, *(["--check"] * (self.rng.random() < 0.04)), **self.flags())
        self.site.put(self.site.machines[hindered])

    def renumber(self):
        node, minors = self.rng.choice(GPU_NODES), self.rng.sample(range(4), 4)
        # Minors also move back, and then an old map passes its check again.
        if self.healthy[node] != self.as_built[node] and minors[0] % 2:
            minors = [gpu.minor for gpu in self.as_built[node].gpus]
        by_address = {gpu.pci: minor for gpu, minor in zip(self.healthy[node].gpus, minors, strict=True)}

        def renumbered(machine):
            return replace(machine, gpus=[replace(gpu, minor=by_address[gpu.pci]) for gpu in machine.gpus])

        self.healthy[node] = renumbered(self.healthy[node])
        self.site.put(renumbered(self.site.machines[node]))
        return f"{node} boots with the minors {minors}"

    def break_hardware(self):
        node, fault = self.rng.choice(GPU_NODES), self.rng.choice(FAULTS)
        self.site.put(fault(self.healthy[node]))
        return f"{node}, in place of any earlier fault: {fault.__name__}"

    def repair(self):
        for node in GPU_NODES:
            self.site.put(self.healthy[node])
        return "all hardware is repaired"

    def edit_settings(self):
        edit = self.rng.choice(EDITS)
        self.settings = edited(self.settings, edit)
        return f"the settings get {edit}"

    def change_checkout(self):
        plays = self.rng.choice([None, self.rng.randrange(len(self.checkouts))])
        self.site.use_facts({} if plays is None else self.checkouts[plays])
        return "the facts folder is gone" if plays is None else f"the facts folder is as after {plays} plays"

    def take_down(self, host):
        self.site.take_down(host)
        return f"{host} is unreachable for one play"

    def make_unwritable(self, host):
        path = next(
            path for path in self.rng.sample(UNWRITABLE, len(UNWRITABLE)) if self.site.file(host, path).exists()
        )
        self.site.make_unwritable(host, path)
        return f"{path} on {host} cannot be written for one play"

    def flags(self):
        rng, hosts = self.rng, list(self.site.hosts)
        limits = [rng.sample(hosts, rng.randrange(1, len(hosts))), [CONTROLLER, rng.choice(GPU_NODES)]]
        flags = {
            "limit": (0.4, rng.choice(limits)),
            "replace_foreign": (0.85 if self.layout.author == "site" else 0.2, True),
            "allow": (0.5, rng.choice([KINDS, rng.sample(KINDS, 2), rng.sample(KINDS, 6)])),
            "accept": (0.35, rng.choice([*GPU_NODES, ",".join(GPU_NODES)])),
        }
        return {name: value for name, (chance, value) in flags.items() if rng.random() < chance}

    def named(self, settings, allow):
        """The kinds of change that the admin asks for with these settings."""
        if settings is None and "settings" not in allow:
            return set()
        now = flat(settings or {})
        keys = {key for old in map(flat, self.in_force) for key in KINDS_BY_KEY if old.get(key) != now.get(key)}
        # Against the site's own files, only a value that is written out asks for a change.
        keys |= {key for key in KINDS_BY_KEY if key in now and now[key] != flat(self.keeping).get(key)}
        return {kind for key in keys for kind in KINDS_BY_KEY[key]}

    def state(self):
        return self.site.everything_installed(), self.site.stored_facts()

    def play(self, settings, *arguments, status=None, **flags):
        self.steps.append(f"play {' '.join(arguments)} {flags} with the settings {settings}")
        before = self.state()
        excuses = {"named": self.named(settings, flags.get("allow", ())), "accepted": self.accepted}
        outcome = play_and_judge(self.site, settings, *arguments, status=status, **excuses, **flags)
        self.steps[-1] += f"\n    -> exit {outcome.status}"
        if arguments:
            assert self.state() == before, "--check changed files"
            return outcome
        self.steps[-1] += f", changed {sorted(outcome.changed)}, failed {sorted(outcome.failed)}"
        self.checkouts.append(self.site.stored_facts())
        if outcome.status == 0 and "limit" not in flags:
            self.in_force, self.accepted = [settings or {}], set()
        elif self.state() != before:
            self.in_force.append(settings or {})
            self.accepted |= set(flags.get("accept", "").split(","))
        return outcome

    def converge(self):
        """On healthy hardware, a full play that allows everything gives users all they had, bound rightly."""
        self.steps.append(self.repair())
        self.play(self.keeping, replace_foreign=True, allow=KINDS, status=0)
        for node, at_first in self.at_first.items():
            verdict = judge(self.site, node)
            assert verdict.binds_rightly and verdict.gpus == at_first.gpus, (node, verdict)
            assert at_first.requests - {"--partition=short", ACROSS_SOCKETS} <= verdict.requests, node
            assert verdict.partitions["all"] == at_first.partitions["all"]

    def stay_converged(self):
        before = self.site.everything_installed()
        self.site.use_facts({})
        self.steps.append("the facts folder is gone")
        self.play(self.keeping, status=0)
        assert self.site.everything_installed() == before
