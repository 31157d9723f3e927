"""The commands, against a process that only parses the same JSON."""

import json
import shutil
import sys

from benchmarks import fleets
from benchmarks.timing import Measure, in_turns, once, parse, report, report_memory
from tests.bind.nodes import PROGRAM, install
from tests.plays.harness import ansible_environment
from tests.sim import catalog
from tests.support import BIN, GRESGEN

LOOKUP_HOSTS = 10
COMMANDS = ("render --only slurm", "lint --facts", "diff", "show", "adopt")


def _runs(scratch, kinds, count, seed, **options):
    """For each command, a function that times it. Lint and adopt read what render wrote."""
    old = fleets.write_fleet(scratch / "old", kinds, count, seed, **options)
    new = fleets.write_fleet(scratch / "new", kinds, count, seed, driver="580.65.06", **options)

    def render():
        shutil.rmtree(scratch / "out", ignore_errors=True)
        return once([GRESGEN, "render", old, "-o", scratch / "out", "--only", "slurm"])

    render()
    site = fleets.write_site(scratch / "site", scratch / "out/slurm")
    return {
        "parse": lambda: parse(old),
        "parse both": lambda: parse(old, new),
        "render --only slurm": render,
        "lint --facts": lambda: once([GRESGEN, "lint", scratch / "out/slurm", "--facts", old]),
        "diff": lambda: once([GRESGEN, "diff", old, new]),
        "show": lambda: once([GRESGEN, "show", old]),
        "adopt": lambda: once([GRESGEN, "adopt", site, "--facts", old]),
    }


def _against_parsing(title, taken):
    for command in (command for command in COMMANDS if command in taken):
        report(f"{command}, {title}", taken[command], taken["parse both" if command == "diff" else "parse"], 4)


def _render_all(scratch):
    return once([GRESGEN, "render", scratch / "old", "-o", scratch / "every-file"])


def commands(scratch, seed):
    runs = _runs(scratch, fleets.kinds(seed), 10_000, seed)
    _against_parsing("10,000 nodes", in_turns(5, **runs))
    first, copy = _render_all(scratch), once(["cp", "-a", scratch / "every-file", scratch / "copy"])
    report("render, all files, first write, against cp -a", first, copy)
    taken = in_turns(5, parse=runs["parse"], render=lambda: _render_all(scratch))
    report("render, all files, nothing to change", taken["render"], taken["parse"], 3)


def lookup(scratch, seed):
    """What the lookup adds to a play on ten hosts, each of which evaluates it."""
    facts = fleets.write_fleet(scratch / "facts", fleets.kinds(seed), 10_000, seed)
    hosts, environment = ",".join(f"h{number}" for number in range(LOOKUP_HOSTS)), ansible_environment(scratch / "home")

    def play(expression):
        task = {"ansible.builtin.assert": {"that": f"{expression} | length > 0", "quiet": True}}
        own = {"gresgen_facts_dir": str(facts), "slurm": "{{ lookup('gresgen.gpu.slurm') }}"}
        (scratch / "play.yml").write_text(
            json.dumps([{"hosts": "all", "gather_facts": False, "vars": own, "tasks": [task]}])
        )
        return once([BIN / "ansible-playbook", "-i", hosts, "-c", "local", scratch / "play.yml"], env=environment)

    taken = in_turns(
        5,
        parse=lambda: parse(facts),
        json=lambda: once([GRESGEN, "render", facts, "--format", "json"]),
        without=lambda: play("'text'"),
        lookup=lambda: play("slurm.gres_text"),
    )
    report("render --format json, 10,000 nodes", taken["json"], taken["parse"], 3)
    added = Measure(taken["lookup"].seconds - taken["without"].seconds, 0)
    report(f"the lookup on {LOOKUP_HOSTS} hosts, 10,000 nodes", added, taken["parse"], 3)


def all_differ(scratch, seed):
    runs = _runs(scratch, fleets.kinds(seed), 10_000, seed, every_node_differs=True)
    del runs["adopt"]
    _against_parsing("every node differs", in_turns(3, **runs))


def scale(scratch, seed):
    kinds = fleets.kinds(seed)
    small = in_turns(3, **_runs(scratch / "small", kinds, 10_000, seed))
    large = in_turns(3, **_runs(scratch / "large", kinds, 100_000, seed))
    for command in COMMANDS:
        report(f"{command}, 100,000 nodes against 10,000", large[command], small[command], 12)
        report_memory(f"{command}, 100,000 nodes", large[command], 750)


def million_files(scratch, seed):
    fleets.write_fleet(scratch / "old", fleets.kinds(seed), 100_000, seed)
    report_memory("render, all files, 100,000 nodes", _render_all(scratch), 750)


def start_up(scratch, seed):
    (scratch / "gres.conf").write_text("".join(f"Name=gpu Type=a100 File=/dev/nvidia{n}\n" for n in range(4)))
    bare, lint = [sys.executable, "-c", "pass"], [GRESGEN, "lint", scratch / "gres.conf"]
    taken = in_turns(21, bare=lambda: once(bare), lint=lambda: once(lint))
    report("lint on one small file, against bare Python", taken["lint"], taken["bare"], 15)
    _bind_start_up(scratch / "node")


def _bind_start_up(root):
    """One task of eight. The baseline is the system's Python, which is the one that gresgen-bind runs on."""
    install(catalog.with_nics(catalog.switched()), root)
    env = {"PATH": "/usr/bin:/bin", "MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "8"}
    bare, bind = ["python3", "-c", "pass"], [root / PROGRAM, f"--sysroot={root}", "true"]
    taken = in_turns(21, bare=lambda: once(bare, env=env), bind=lambda: once(bind, env=env))
    report("gresgen-bind, against bare Python", taken["bind"], taken["bare"], 4)
