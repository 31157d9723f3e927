"""Nodes that differ only in their minors share work, and each must still get the result that it would get alone."""

import random
import re

import pytest
from msgspec.structs import replace

from gresgen.errors import GresgenError
from gresgen.lint import slurm as lint_slurm
from gresgen.util.hostlist import expand
from tests.lint.configs import Config
from tests.lint.linting import lint, random_facts
from tests.lint.test_rendered import SETTINGS
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import facts_of, rendered

NAMES = [f"g{number}" for number in range(6)]
VERSIONS = ["20.11", "22.05", "24.11", "26.05"]


def renumbered(facts, name, rng):
    """The same machine with other minors and memory sizes. Some have their minors in order, and some lack them."""
    count = len(facts.gpus)
    minors = rng.choice([range(count), rng.sample(range(count), count), rng.sample(range(20), count), [None] * count])
    memory_mib = rng.choice([16_000, 40_000])
    gpus = (replace(gpu, minor=minor, memory_mib=memory_mib) for gpu, minor in zip(facts.gpus, minors, strict=True))
    return replace(facts, node=name, gpus=tuple(gpus))


def lines_for(text, original, facts, rng):
    """The original's lines for this node. Most follow its minors, and some are copied as they are."""
    minors = {old.minor: new.minor for old, new in zip(original.gpus, facts.gpus, strict=True) if new.minor is not None}
    if rng.random() < 0.8:
        text = re.sub(r"(?<=/dev/nvidia)\d+", lambda minor: str(minors.get(int(minor[0]), minor[0])), text)
    return re.sub(r"\bn1\b", facts.node, text)


def findings_of(name, findings):
    return {(each.rule.id, each.message) for each in findings if name in expand(each.nodes)}


@pytest.mark.parametrize("version", VERSIONS)
def test_lint_finds_for_each_node_what_it_finds_without_the_facts_of_the_others(version, tmp_path):
    for seed in range(30):
        rng, config = random.Random(seed), Config(seed, version)
        files, original = config.files(), random_facts(config.machine_seed)
        fleet = [renumbered(original, name, rng) for name in NAMES]
        files["gres.conf"] = "".join(lines_for(files["gres.conf"], original, facts, rng) for facts in fleet)
        files["nodes.conf"] = files["nodes.conf"].replace("NodeName=n1", f"NodeName={','.join(NAMES)}")
        files["cgroup.conf"] = "ConstrainDevices=no\n"
        together = lint(tmp_path, files, version, fleet)
        for facts in fleet:
            alone = lint(tmp_path, files, version, [facts])
            assert findings_of(facts.node, together) == findings_of(facts.node, alone), (seed, facts.node)


def test_one_right_node_is_judged_for_its_family_and_a_wrong_one_by_itself(tmp_path, monkeypatch):
    original = replace(random_facts(0), gpus=random_facts(0).gpus[:1], slurm_version="24.11")
    fleet = [replace(original, node=name, gpus=(replace(original.gpus[0], minor=n),)) for n, name in enumerate(NAMES)]
    lines = [f"NodeName={name} Name=gpu File=/dev/nvidia{min(minor, 4)}\n" for minor, name in enumerate(NAMES)]
    judged, lint_node = [], lint_slurm.lint_node
    monkeypatch.setattr(lint_slurm, "lint_node", lambda *given: judged.extend(given[1]) or lint_node(*given))
    findings = lint(tmp_path, {"gres.conf": "".join(lines)}, None, fleet)
    assert [(finding.nodes, finding.rule.id) for finding in findings] == [("g5", "file-missing")]
    assert judged == ["g0", "g5"]


@pytest.mark.parametrize(
    ("gres_conf", "first_minors", "rule"),
    [
        ("AutoDetect=nvidia", [0, 1], "gpu-order"),
        ("Name=gpu File=/dev/gresgen/gpu[0-1]\nName=other File=/dev/nvidia9", [None, None], "file-missing"),
    ],
)
def test_a_right_node_does_not_speak_for_one_whose_minors_matter(gres_conf, first_minors, rule, tmp_path):
    minors = {"g0": first_minors, "g1": [1, 0]}
    original = facts_of(Machine("n1", Cpus(sockets=1), [Gpu(at(1), 0), Gpu(at(2), 1)]))
    fleet = [
        replace(original, node=name, gpus=tuple(replace(g, minor=n) for g, n in zip(original.gpus, own, strict=True)))
        for name, own in minors.items()
    ]
    findings = lint(tmp_path, {"gres.conf": gres_conf}, "24.11", fleet)
    assert [(finding.nodes, finding.rule.id) for finding in findings] == [("g1", rule)]


def slurm_lines(fleet, settings, name):
    """What gres.conf and nodes.conf say of one node."""
    files = rendered(fleet, settings, "slurm")
    lines = re.findall(r"(?m)^NodeName=(\S+) (.*)", files["slurm/gres.conf"] + files.get("slurm/nodes.conf", ""))
    return [rest for names, rest in lines if name in expand(names)]


@pytest.mark.parametrize("version", VERSIONS)
def test_render_gives_each_node_the_lines_that_it_gives_it_alone(version):
    compared = 0
    for seed in range(30):
        rng = random.Random(f"{version} {seed}")
        settings, original = rng.choice([None, *SETTINGS]), replace(random_facts(seed), slurm_version=version)
        alone = {}
        for facts in (renumbered(original, name, rng) for name in NAMES):
            try:
                alone[facts.node] = facts, slurm_lines([facts], settings, facts.node)
            except GresgenError:
                continue
        for name, (_, lines) in alone.items():
            assert slurm_lines([facts for facts, _ in alone.values()], settings, name) == lines, (seed, name)
            compared += bool(lines)
    assert compared > 30
