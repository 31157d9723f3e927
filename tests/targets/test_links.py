"""Which Links= a node gets, and what lint and the plays make of other forms. tests/real_slurm runs the jobs."""

import itertools
import random
import re

import pytest

from gresgen.cluster import placement
from gresgen.util.hostlist import expand
from tests.audit import sites
from tests.deploy.runs import audit, play
from tests.lint.linting import lint
from tests.sampling import seeds
from tests.sim import catalog
from tests.sim.linked import MACHINES, crossed_pairs, four_in_pairs, mi250x, wired
from tests.support import facts_of, rendered

TRUE = ["-1,12,0,0", "12,-1,0,0", "0,0,-1,12", "0,0,12,-1"]
STEERING = ["-1,13,13,13", "26,-1,14,14", "0,0,-1,15", "0,0,28,-1"]
NODE_LINE = "GresTypes=gpu\nNodeName=n1 CPUs=16 Sockets=1 CoresPerSocket=16 ThreadsPerCore=1 Gres=gpu:4\n"


def files_for(machine, version, settings=None, **slurm):
    files = rendered([facts_of(machine)], {"slurm": {"version": version, **slurm}, **(settings or {})}, "slurm")
    return {name: files[f"slurm/{name}"] for name in ("gres.conf", "nodes.conf")}


def links_in(text):
    return re.findall(r"^[^#\n]* Links=(\S+)", text, re.MULTILINE)


def rules(folder, files, version, machine=None):
    findings = lint(folder, files, version, [facts_of(machine)] if machine else ())
    return {finding.rule.id: finding.message for finding in findings if finding.rule.id.startswith("links")}


@pytest.mark.parametrize(
    ("version", "expected"), [("23.11", TRUE), ("24.05", STEERING), ("26.05", STEERING), ("26.11", TRUE)]
)
def test_bridged_pairs(version, expected):
    assert links_in(files_for(four_in_pairs(), version)["gres.conf"]) == expected


def test_links_stay_true_where_the_choice_does_not_matter_or_slurm_checks_them():
    assert links_in(files_for(wired("n1", 4, 2, {(0, 1): 12, (2, 3): 12}), "24.11")["gres.conf"]) == TRUE
    assert links_in(files_for(four_in_pairs(), "24.11", cross_check=True)["gres.conf"]) == TRUE


def test_links_are_left_out_where_that_places_best():
    assert [bool(links_in(files_for(mi250x(), each)["gres.conf"])) for each in ("22.05", "24.11", "26.11")] == [0, 0, 1]


def test_jobs_that_demand_links_can_run_behind_a_switch(tmp_path):
    machine = catalog.switched()
    before, after, checked = (
        files_for(machine, version, cross_check=checks)
        for version, checks in [("26.05", False), ("26.11", False), ("26.11", True)]
    )
    assert links_in(after["gres.conf"])[1] == "18,-1,18,18,18,18,18,18"
    assert links_in(before["gres.conf"])[1] == links_in(checked["gres.conf"])[1] == "0,-1,0,0,0,0,0,0"
    assert rules(tmp_path, after, "26.11", machine) == rules(tmp_path, before, "26.05", machine) == {}
    assert list(rules(tmp_path, before, "26.11", machine)) == ["links-wrong"]


@pytest.mark.parametrize("version", ["22.05", "24.11", "26.11"])
@pytest.mark.parametrize("make", MACHINES.values())
def test_lint_has_nothing_against_what_is_rendered(make, version, tmp_path):
    files = files_for(make(), version)
    assert rules(tmp_path, files, version, make()) == rules(tmp_path, files, version) == {}


def test_lint_names_each_form_that_places_badly(tmp_path):
    said = {"links-place-badly": "on the idle node, --gres=gpu:2 gets the GPUs 0,2 (links: 0) and not 0,1 (links: 12)"}
    assert rules(tmp_path, files_for(four_in_pairs(), "23.11"), "24.11") == said
    assert rules(tmp_path, files_for(four_in_pairs(), "24.11", autodetect=True), "24.11", four_in_pairs()) == said
    none = {name: re.sub(r" Links=\S+", "", text) for name, text in files_for(crossed_pairs(), "22.05").items()}
    assert list(rules(tmp_path, none, "22.05", crossed_pairs())) == ["links-place-badly"]
    outdated = files_for(crossed_pairs(), "26.05")
    assert set(rules(tmp_path, outdated, "26.11", crossed_pairs())) == {
        "links-inconsistent",
        "links-place-badly",
        "links-wrong",
    }


@seeds(range(20), sample=3)
def test_steering_gives_the_lowest_free_gpu_its_best_partner_and_is_recognised(seed):
    rng = random.Random(seed)
    count = rng.randint(3, 8)
    between = {pair: rng.choice([0, 0, 1, 2, 12]) for pair in itertools.combinations(range(count), 2)}
    lanes = tuple(tuple(between.get((min(a, b), max(a, b)), -1) for b in range(count)) for a in range(count))
    links = placement.steering(lanes)
    assert placement.is_steering(links) and [row.index(-1) for row in links] == list(range(count))
    for size in range(2, count + 1):
        for free in itertools.combinations(range(count), size):
            first, partner = placement.choose(placement.PER_NODE, 2, free, links, "24.11")
            assert lanes[first][partner] == max(lanes[first][gpu] for gpu in free)


def site_with_true_links(folder, machine):
    lines = sites.lines(*(f"{minor} Cores=0-15 Links={row}" for minor, row in enumerate(TRUE)))
    return sites.site(folder, {sites.SLURM_CONF: sites.BASE + NODE_LINE, sites.GRES_CONF: lines}, machine)


def settings_for(version, **slurm):
    return {"slurm": {"version": version, "node_lines": "site", "keep_right_lines": False, "typed": False, **slurm}}


def test_the_audit_names_a_sites_true_links(tmp_path):
    report = audit(site_with_true_links(tmp_path, four_in_pairs("n1")), settings=settings_for("24.11"))
    assert report["passed"] and "gets the GPUs 0,2 (links: 0)" in " ".join(report["summary"].split())


def test_our_true_links_are_mended_without_a_drain(tmp_path):
    cluster = site_with_true_links(tmp_path, four_in_pairs("n1"))
    play(cluster, settings=settings_for("23.11"), replace_foreign=True)
    assert links_in(cluster.file("n1", sites.GRES_CONF).read_text()) == TRUE
    run = play(cluster, settings=settings_for("24.11"))
    assert (run.fleet["drain"], set(expand(run.fleet["restart"]))) == ("", {"head", "n1"})
    assert links_in(cluster.file("n1", sites.GRES_CONF).read_text()) == STEERING


@pytest.mark.parametrize("keeps", [False, True])
def test_a_play_takes_no_links_away_that_the_facts_lack(keeps, tmp_path):
    machine = four_in_pairs("n1")
    machine.nvml = "missing"
    cluster = site_with_true_links(tmp_path, machine)
    settings = settings_for("22.05", keep_right_lines=keeps, flags=[])
    run = play(cluster, settings=settings, replace_foreign=True, failed=None)
    assert ("jobs on several GPUs get worse linked ones" in run.text) == (not keeps), run.text
    assert links_in(cluster.file("n1", sites.GRES_CONF).read_text()) == TRUE
