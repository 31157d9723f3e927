import functools
import json
import re

import pytest
from msgspec.structs import replace

from gresgen.lint import report
from gresgen.lint.rules import all_rules, rule_sets
from tests.lint.cases import BASE, CASES, SETTINGS_CASES, pair
from tests.lint.linting import lint
from tests.sim.racks import rack_facts
from tests.support import REPOSITORY, assert_expected, facts_of, gresgen

RULES_HEAD = """\
# Lint rules

This page is made from the rules in `gresgen/lint/rules/`. [lint.md](lint.md) says how to run and silence them.

An error's effect is `fatal` (a daemon exits), `drained` (the node gets no jobs) or `misbound` (jobs get the wrong GPU
or the wrong cores). A rule with no releases holds for all.
"""


@functools.cache
def fleet_of(machine):
    if machine == "two racks":
        return list(rack_facts({1: 2, 2: 2}).values())
    if machine == "without minors":
        (facts,) = fleet_of(pair)
        return [replace(facts, gpus=tuple(replace(gpu, minor=None) for gpu in facts.gpus))]
    if machine == "without NVML":
        return [replace(facts, slurm_lacks=("nvml",)) for facts in fleet_of(pair)]
    made = machine() if machine else []
    return list(map(facts_of, made if isinstance(made, list) else [made]))


def found(folder, files, version, machine):
    settings = {"withhold": [pair().gpus[1].pci]} if machine == "one withheld" else None
    findings = lint(folder, files, version, fleet_of(pair if settings else machine), settings)
    return {finding.rule.id for finding in findings}


def test_every_rule_has_its_own_id_and_a_case():
    ids = [rule.id for rule_set in rule_sets() for rule in rule_set.by_id.values()]
    # The last has its case in tests/targets/test_mig.py.
    assert sorted(ids) == sorted([*CASES, *SETTINGS_CASES, "mig-layout-unfit"])
    assert all(re.fullmatch(r"[a-z]+(-[a-z]+)*", rule_id) for rule_id in ids)


@pytest.mark.parametrize("rule_id", CASES)
def test_a_case_trips_the_rule_and_a_near_one_does_not(rule_id, tmp_path):
    case = CASES[rule_id]
    assert rule_id in found(tmp_path / "trips", case.tripping(), case.version, case.machine)
    assert rule_id not in found(tmp_path / "near", case.near, case.near_version or case.version, case.machine)


@pytest.mark.parametrize("rule_id", SETTINGS_CASES)
def test_settings_that_clash(rule_id, tmp_path):
    text, clashing, fitting = SETTINGS_CASES[rule_id]
    settings = tmp_path / "settings.yml"
    settings.write_text(f"{text}compute_mode: {fitting}\noverrides:\n- {{nodes: 'g[1-2]', compute_mode: {clashing}}}\n")
    (finding,) = json.loads(gresgen("lint", "-c", settings, "--format", "json").stdout)["findings"]
    assert (finding["rule"], finding["line"], finding["nodes"]) == (rule_id, 2, "g[1-2]")
    settings.write_text(f"{text}compute_mode: {clashing}\nlint: {{ignore: [{rule_id}]}}\n")
    assert gresgen("lint", "-c", settings).stdout == ""


@pytest.mark.parametrize("version", ["21.08", "22.05", "24.11", "26.05"])
def test_the_files_that_the_cases_start_from_are_clean(version, tmp_path):
    assert found(tmp_path, BASE, version, pair) == set()


def test_the_documented_rules_are_the_rules():
    page = RULES_HEAD
    for rule_set in rule_sets():
        page += f"\n## {rule_set.title}\n\n| Rule | Severity | Slurm | Why | Fix |\n|---|---|---|---|---|\n"
        for rule in rule_set.by_id.values():
            severity = "warning" if rule.effect == "none" else f"error, {rule.effect}"
            page += f"| `{rule.id}` | {severity} | {report.releases(rule)} | {rule.reason} | {rule.fix} |\n"
    assert_expected(REPOSITORY / "docs/reference/lint-rules.md", page)
    assert len(gresgen("lint", "--list-rules").stdout.splitlines()) == len(all_rules())
