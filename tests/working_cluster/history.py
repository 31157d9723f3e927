"""One seeded history: things happen to a working site, its admin runs plays, and real Slurm judges each."""

import random
from dataclasses import replace

from tests.working_cluster import advice
from tests.working_cluster.faults import FAULTS
from tests.working_cluster.judge import ACROSS_SOCKETS, judge
from tests.working_cluster.kills import play_until_killed
from tests.working_cluster.layouts import build, random_layout
from tests.working_cluster.promise import freeze_nodes, play_and_judge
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
    {"node_programs": False},
    {"node_programs": None},
]
OUTSIDE_SLURM = ("types", "overrides", "targets", "node_programs", "programs_folder", "adopted_files")
# No refusal may take more plays than this to get past, with all of its causes.
MAX_PLAYS_ON_ADVICE = 6
# The kinds of change that an admin asks for by changing a key.
KINDS_BY_KEY = {
    "types": {"types"},
    "node_parameters": {"memory", "parameters"},
    "shards": {"gres"},
    "gres": {"gres"},
    "overrides": {"gpus"},
    "cross_check": {"accounting"},
    "autodetect": {"accounting"},
}


def flat(settings):
    return {key: value for key, value in (settings | settings.get("slurm", {})).items() if key != "slurm"}


def edited(settings, edit):
    keys = {key: value for key, value in (flat(settings) | edit).items() if value is not None}
    if "overrides" in edit:
        keys["overrides"] = [each for each in settings.get("overrides", ()) if each not in edit["overrides"]]
        keys["overrides"] += edit["overrides"]
    top = {key: keys.pop(key) for key in OUTSIDE_SLURM if key in keys}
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
        # A restored host goes back behind any of these.
        self.ever_in_force, self.ever_accepted = list(self.in_force), set()
        # The settings and the facts folder after each play that worked on all hosts.
        self.committed = [(self.keeping, self.checkouts[0])] if self.layout.author == "gresgen" else []
        # The settings that every host is known to have.
        self.on_all_hosts = None
        self.site.back_up()
        self.first_node_lines = [advice.sites_node_files(self, host) for host in self.site.machines]

    def step(self, follows_advice):
        """Some events, and then a play."""
        events = {self.renumber: 4, self.break_hardware: 4, self.repair: 1, self.edit_settings: 4}
        events |= {self.change_checkout: 3, self.restore_host: 2, self.lose_root: 2}
        events[self.take_old_checkout] = 8 * any(settings != self.settings for settings, _ in self.committed)
        for event in self.rng.choices(list(events), events.values(), k=self.rng.randint(1, 3)):
            self.steps.append(event())
        hindered = self.rng.choice(list(self.site.hosts))
        if hindrance := self.rng.choices([None, self.take_down, self.make_unwritable], [6, 2, 2])[0]:
            self.steps.append(hindrance(hindered))
        settings, flags = None if self.rng.random() < 0.1 else self.settings, self.flags()
        if self.rng.random() < 0.04:
            self.play(settings, "--check", **flags)
        outcome = self.play(settings, is_killed_first=self.rng.random() < 0.25, **flags)
        self.site.mend_hosts()
        if follows_advice:
            self.follow_advice(outcome, flags)

    def follow_advice(self, outcome, flags):
        """Do as each refusal says, until a play exits with 0."""
        for _ in range(MAX_PLAYS_ON_ADVICE):
            if outcome.status == 0:
                break
            self.steps += advice.follow(self, outcome, flags)
            outcome = self.play(self.settings, **flags)
        assert outcome.status == 0, f"the advice does not arrive:\n{outcome.raw}"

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

    def edit_settings(self, edit=None):
        edit = edit or self.rng.choice(EDITS)
        self.settings = edited(self.settings, edit)
        return f"the settings get {edit}"

    def change_checkout(self):
        plays = self.rng.choice([None, self.rng.randrange(len(self.checkouts))])
        self.site.use_facts({} if plays is None else self.checkouts[plays])
        return "the facts folder is gone" if plays is None else f"the facts folder is as after {plays} plays"

    def take_old_checkout(self):
        return self.check_out(self.rng.randrange(len(self.committed)))

    def check_out(self, number):
        self.settings, facts = self.committed[number]
        self.site.use_facts(facts)
        return f"the settings and the facts folder are as in commit {number}"

    def restore_host(self):
        host, number = self.rng.choice([CONTROLLER, CONTROLLER, *GPU_NODES]), self.rng.randrange(len(self.site.backups))
        self.restore(host, number)
        return f"{host} is restored from backup {number}"

    def lose_root(self):
        """Without gresgen's programs a node still works, unless Slurm's files name one or need its links."""
        node = self.rng.choice(GPU_NODES)
        before, files = freeze_nodes(self.site)[node], self.slurm_files_of(node)
        self.restore(node, 0)
        needs_us = any(name in text for text in files.values() for name in (b"/dev/gresgen/", b"gresgen-task-prolog"))
        if files == self.slurm_files_of(node) and not needs_us and before().works:
            assert judge(self.site, node).works, f"{node} lost its root: {judge(self.site, node)}"
        return f"{node} boots into an image from before the first play"

    def slurm_files_of(self, node):
        files = self.site.installed(CONTROLLER if self.layout.configless else node)
        return {path: text for path, text in files.items() if path.startswith("/etc/slurm/")}

    def restore(self, host, number):
        """The site's own tool then brings its node lines up to date."""
        node_lines = advice.sites_node_files(self, host)
        self.site.restore(host, self.site.backups[number])
        for path, text in node_lines.items():
            path.write_text(text)
        self.in_force, self.accepted = list(self.ever_in_force), set(self.ever_accepted)
        self.on_all_hosts = None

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
        is_old = (settings, self.site.stored_facts()) in self.committed and self.on_all_hosts not in (None, settings)
        if (settings is None or is_old) and "settings" not in allow:
            return set()
        now = flat(settings or {})
        keys = {key for old in map(flat, self.in_force) for key in KINDS_BY_KEY if old.get(key) != now.get(key)}
        # Against the site's own files, only a value that is written out asks for a change.
        keys |= {key for key in KINDS_BY_KEY if key in now and now[key] != flat(self.keeping).get(key)}
        return {kind for key in keys for kind in KINDS_BY_KEY[key]}

    def state(self):
        return self.site.everything_installed(), self.site.stored_facts()

    def play(self, settings, *arguments, status=None, is_killed_first=False, **flags):
        """After a kill the admin runs the same command again, and the two are judged as one."""
        before = self.state()
        excuses = {"named": self.named(settings, flags.get("allow", ())), "accepted": self.accepted}
        nodes_before = freeze_nodes(self.site)
        if is_killed_first:
            moment = self.rng.randint(1, 3), self.rng.choice([1, 2, 3, 4, 6, 99])
            if play_until_killed(self.site, *moment, settings, **flags):
                self.steps.append("the next play is first killed in install {}, before rename {}".format(*moment))
        self.steps.append(f"play {' '.join(arguments)} {flags} with the settings {settings}")
        outcome = play_and_judge(
            self.site, settings, *arguments, status=status, before=nodes_before, **excuses, **flags
        )
        self.steps[-1] += f"\n    -> exit {outcome.status} {advice.held_nodes(outcome)}"
        if arguments:
            assert self.state() == before, "--check changed files"
            return outcome
        self.steps[-1] += f", changed {sorted(outcome.changed)}, failed {sorted(outcome.failed)}"
        self.checkouts.append(self.site.stored_facts())
        if self.state() != before:
            self.site.back_up()
            self.in_force.append(settings or {})
            self.ever_in_force.append(settings or {})
            self.accepted |= set(flags.get("accept", "").split(","))
            self.ever_accepted |= self.accepted
            self.on_all_hosts = None
        if outcome.status == 0 and "limit" not in flags:
            self.in_force, self.accepted, self.on_all_hosts = [settings or {}], set(), settings
            self.committed += [(settings, self.checkouts[-1])] if settings else []
        return outcome

    def converge(self):
        """With healthy hardware and the first settings and node lines, users get all they had, bound rightly."""
        self.steps.append(self.repair())
        for files in self.first_node_lines:
            for path, text in files.items():
                path.write_text(text)
        self.settings, flags = self.keeping, {"allow": ["settings"]}
        self.follow_advice(self.play(self.settings, **flags), flags)
        for node, at_first in self.at_first.items():
            verdict = judge(self.site, node)
            assert verdict.binds_rightly and verdict.gpus == at_first.gpus, (node, verdict)
            assert at_first.requests - {"--partition=short", ACROSS_SOCKETS} <= verdict.requests, node
            assert verdict.partitions["all"] == at_first.partitions["all"]

    def stay_converged(self):
        before = self.site.everything_installed()
        self.site.use_facts({})
        self.steps.append("the facts folder is gone")
        self.play(self.settings, status=0)
        assert self.site.everything_installed() == before
