"""The collector asks CUDA for its default order where a node mixes models, and does without an answer."""

import pytest
from msgspec.structs import replace

from gresgen.drift.compare import compare
from gresgen.facts import baseline, codec
from gresgen.settings.site import Site
from gresgen.show import views
from tests.collector.trees import collect_changed, collect_tree
from tests.sim import catalog, tree
from tests.support import collect, facts_of, rendered

FASTEST_FIRST, UNKNOWN = [2, 3, 0, 1], [None] * 4


def order(facts):
    return [gpu.cuda_index for gpu in facts.gpus]


@pytest.fixture(scope="module")
def answered():
    return facts_of(catalog.two_models())


@pytest.fixture(scope="module")
def unanswered():
    return facts_of(catalog.two_models(cuda="missing"))


def test_the_order_is_the_only_fact_that_cuda_adds(answered, unanswered):
    assert order(answered) == FASTEST_FIRST
    assert replace(answered, gpus=tuple(replace(gpu, cuda_index=None) for gpu in answered.gpus)) == unanswered


@pytest.mark.parametrize(
    "variables",
    [{"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, {"CUDA_VISIBLE_DEVICES": "3,2,1,0"}, {"CUDA_VISIBLE_DEVICES": ""}],
    ids=str,
)
def test_the_collectors_own_variables_change_nothing(variables, answered, tmp_path):
    machine = catalog.two_models()
    facts = collect_tree(tree.write_tree(machine, tmp_path), env=tree.environment(machine, tmp_path) | variables)
    assert facts.gpus == answered.gpus


@pytest.mark.parametrize("cuda", ["hang", "crash", "mismatch"])
def test_no_answer_is_no_fault_and_loses_nothing(cuda, unanswered):
    assert collect(catalog.two_models(cuda=cuda), "--timeout=3").stdout == codec.encode(unanswered).decode()


def test_an_answer_that_leaves_out_a_card_is_none(tmp_path):
    assert order(collect_changed(catalog.two_models(), tmp_path, {"nvml/2/cuda_handle": "!999"})) == UNKNOWN


def test_a_prohibited_card_keeps_its_number():
    machine = catalog.two_models()
    machine.gpus[2].compute_mode = 2
    assert order(facts_of(machine)) == FASTEST_FIRST


@pytest.mark.parametrize("instances", [[], [("3g.20gb", 1)]])
def test_beside_mig_the_order_is_unknown(instances):
    machine = catalog.two_models()
    machine.gpus[3].mig = instances
    assert order(facts_of(machine)) == UNKNOWN


def test_a_node_with_one_model_has_the_same_facts_with_and_without_cuda():
    machine = catalog.four_v100()
    machine.cuda = "ok"
    assert collect(machine).stdout == collect(catalog.four_v100()).stdout


def test_another_vendors_cards_get_no_number():
    machine = catalog.two_models()
    machine.gpus += [gpu for gpu in catalog.amd_four().gpus if gpu.pci == catalog.at(0x63)]
    assert order(facts_of(machine)) == [*FASTEST_FIRST, None]


def test_another_machines_order_is_not_mixed_into_a_tree(tmp_path):
    other = catalog.two_models("other")
    env = tree.environment(other, tree.write_tree(other, tmp_path / "other"))
    assert order(collect_tree(tree.write_tree(catalog.two_models(), tmp_path / "ours"), env=env)) == UNKNOWN


def test_a_stored_order_outlasts_a_run_without_an_answer(answered, unanswered):
    decision = baseline.evaluate(answered, unanswered)
    assert (decision.facts, decision.changed, decision.faults) == (answered, False, {})
    assert baseline.evaluate(unanswered, answered).facts == answered
    assert baseline.evaluate(answered, unanswered, accept=True).facts == unanswered


@pytest.mark.parametrize("change", [{"model": "NVIDIA H100 PCIe"}, {"mig": [("3g.20gb", 1)]}], ids=str)
def test_a_stored_order_goes_with_the_cards_that_it_was_for(change, answered):
    machine = catalog.two_models(cuda="missing")
    vars(machine.gpus[0]).update(change)
    assert order(baseline.evaluate(answered, facts_of(machine)).facts) == UNKNOWN


@pytest.mark.parametrize("step", [1, -1], ids=["fastest last", "fastest first"])
def test_knowing_the_order_changes_no_line_of_slurms_and_is_no_drift(step):
    def node(cuda):
        machine = catalog.two_models(cuda=cuda)
        for gpu, model in zip(machine.gpus, [gpu.model for gpu in machine.gpus][::step], strict=True):
            gpu.model = model
        return facts_of(machine)

    known, unknown = node("ok"), node("missing")
    assert order(known) == (FASTEST_FIRST if step == 1 else [0, 1, 2, 3])
    for path in ("slurm/gres.conf", "slurm/nodes.conf"):
        assert rendered([known])[path] == rendered([unknown])[path]
    for old, new in ((known, unknown), (unknown, known)):
        assert compare({old.node: old}, {new.node: new}, Site()).findings == ()


def test_show_does_not_call_a_node_odd_whose_order_is_unknown(answered, unanswered):
    peers = [replace(answered, node=f"n{number}") for number in range(5)]
    assert views.fleet_view([*peers, unanswered], Site()).outliers == []
