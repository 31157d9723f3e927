"""The setting mig_layout, from the facts to the files."""

import functools
import json

import pytest
import yaml
from msgspec.structs import replace

from gresgen.drift.compare import compare
from gresgen.errors import GresgenError
from gresgen.facts import baseline
from gresgen.node.probe.mig_profiles import named_gb
from gresgen.settings.site import Site
from gresgen.show.views import fleet_view
from gresgen.targets.mig import DROP_IN, PATH
from tests.collector.trees import collect_changed
from tests.sim.catalog import at, seven_slices, splittable
from tests.support import facts_of, gresgen, rendered, write_facts

MIXED = {"3g.20gb": 1, "2g.10gb": 1, "1g.5gb": 2}
MADE = (("1g.5gb", 3), ("1g.5gb", 4), ("2g.10gb", 5), ("3g.20gb", 6))
SECOND = {"mig_layout": {at(0x20): MIXED}}


@functools.cache
def node(first=None, second=None):
    return facts_of(splittable("n1", (first, second)))


def gres(facts, settings):
    return rendered([facts], settings)["slurm/nodes.conf"].rpartition(" Gres=")[2].split()[0]


def entries(facts, settings):
    return yaml.safe_load(rendered([facts], settings)[f"nodes/n1{PATH}"])["mig-configs"]["gresgen"]


def test_the_facts_have_the_profiles_with_mig_on_or_off():
    listed = [(each.name, each.at_most, each.units, each.starts) for each in node().mig_profiles]
    assert listed == [(each.name, each.most, each.units, each.starts) for each in seven_slices()]
    assert node(MADE, MADE).mig_profiles == node().mig_profiles


def test_a_reading_without_root_lacks_the_profiles_and_keeps_the_stored_ones(tmp_path):
    fresh = collect_changed(splittable("n1"), tmp_path, {f"nvml/{n}/may_list_profiles": "!4" for n in (0, 1)})
    assert fresh.mig_profiles is None and baseline.evaluate(node(), fresh).facts == node()
    with pytest.raises(GresgenError, match="collect them on the node as root"):
        rendered([fresh], SECOND)


@pytest.mark.parametrize(
    ("instance", "card", "gb"), [(4864, 40960, 5), (40192, 81559, 40), (16384, 143771, 18), (71424, 143771, 71)]
)
def test_a_profile_is_named_after_its_share_of_the_card(instance, card, gb):
    assert named_gb(instance, card) == gb


def test_the_lines_are_the_same_before_and_after_the_instances_exist():
    expected = "gpu:a100-sxm4-40gb:1,gpu:nvidia_a100_3g.20gb:1,gpu:nvidia_a100_2g.10gb:1,gpu:nvidia_a100_1g.5gb:2"
    assert {gres(node(None, second), SECOND) for second in (None, (), MADE)} == {expected}
    assert gres(node(MADE, MADE), {"mig_layout": {"*": "whole"}}) == "gpu:a100-sxm4-40gb:2"


@pytest.mark.parametrize(("version", "name"), [("22.05", "7g.39gb"), ("24.11", "7g.40gb")])
def test_a_type_has_the_name_of_the_release(version, name):
    settings = {"mig_layout": {"a100*": {"7G.40GB": 1}}, "slurm": {"version": version}}
    assert gres(node(), settings) == f"gpu:nvidia_a100_{name}:2"


def test_the_file_names_every_card_and_leaves_the_unmatched_as_they_are():
    second = {"devices": [1], "mig-enabled": True, "mig-devices": MIXED}
    assert entries(node(), SECOND) == [{"devices": [0], "mig-enabled": False}, second]
    by_hand = {"devices": [0], "mig-enabled": True, "mig-devices": {"7g.40gb": 1}}
    assert entries(node((("7g.40gb", 0),)), SECOND) == [by_hand, second]
    assert DROP_IN.rpartition("/")[2] > "override.conf"


def test_an_override_replaces_a_patterns_layout_whole():
    override = {"nodes": "n1", "mig_layout": {"*": {"7g.40gb": 1}}}
    assert gres(node(), {"mig_layout": {"*": MIXED}, "overrides": [override]}) == "gpu:nvidia_a100_7g.40gb:2"


def test_cards_without_mig_need_nothing_to_be_whole():
    plain = replace(node(), gpus=tuple(replace(gpu, mig_mode=None) for gpu in node().gpus), mig_profiles=None)
    assert rendered([plain], {"mig_layout": {"*": "whole"}}) == rendered([plain])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"mig_layout": {"*": {"4g.20gb": 1, "1g.5gb": 4}}}, "can is {4g.20gb: 1, 1g.5gb: 3} or {1g.5gb: 4}"),
        ({"mig_layout": {"*": {"3g.40gb": 2}}}, "has no profile 3g.40gb. It has 1g.5gb, 2g.10gb"),
        ({"mig_layout": {"*": {"3g.20gb": 0}}}, "mig_layout.*.3g.20gb: 0 is less than"),
        ({"mig_layout": {"*": "none"}}, "'none' is not one of ['whole']"),
        ({"mig_layout": {at(0x10): MIXED}}, "is whole and follows a MIG card"),
        (SECOND | {"slurm": {"version": "22.05"}}, "counts whole GPUs in among MIG instances"),
        (SECOND | {"slurm": {"mig": "static", "constrain_devices": True}}, "can change at each boot"),
        (SECOND | {"withhold": [at(0x10)]}, "cannot `withhold` a card"),
        (SECOND | {"slurm": {"shards": {"per_gpu": 2}}}, "a number in place of its MIG instance's UUID"),
        (SECOND | {"targets": ["slurm", "lsf"]}, "serves only Slurm"),
        (SECOND | {"image": True}, "gives many nodes one tree"),
    ],
)
def test_what_is_refused(settings, said):
    with pytest.raises(GresgenError) as refusal:
        rendered([node()], settings)
    assert said in str(refusal.value)


def test_lint_names_the_line_of_a_layout_that_does_not_fit(tmp_path):
    facts, settings = write_facts(tmp_path / "facts", [node()]), tmp_path / "gresgen.yml"
    settings.write_text('types: {}\nmig_layout:\n  "*A100*": {3g.20gb: 2, 1g.5gb: 1}\n')
    done = gresgen("lint", "-c", settings, "--facts", facts, "--format", "json", status=1)
    (finding,) = json.loads(done.stdout)["findings"]
    assert (finding["rule"], finding["line"], finding["nodes"]) == ("mig-layout-unfit", 2, "n1")
    settings.write_text('mig_layout:\n  "*A100*": {3g.20gb: 2}\n')
    gresgen("render", facts, "-c", settings, "-o", tmp_path / "out")
    gresgen("lint", tmp_path / "out/slurm", "-c", settings, "--facts", facts)


def test_drift_and_show_compare_the_instances_with_the_declaration():
    def kinds(old, new):
        return {each.kind: each.matters for each in compare({"n1": old}, {"n1": new}, Site(SECOND)).findings}

    def shown(facts):
        return dict(fleet_view([facts], Site(SECOND)).classes[0].lines).get("Not as declared")

    made, with_other_ids = node(None, MADE), node(None, tuple((name, number + 4) for name, number in MADE))
    assert kinds(node(), node()) == {"mig-not-as-declared": True}
    assert kinds(made, with_other_ids) == kinds(node(), made) == {"mig-remade": False}
    assert shown(node()) == f"n1: GPU {at(0x20)}: no MIG, and mig_layout says {{3g.20gb: 1, 2g.10gb: 1, 1g.5gb: 2}}"
    assert shown(made) is None
