"""The choice of nodes, on a simulated Slurm whose jobs, admins and kills are drawn from a seed."""

import random

import pytest
from msgspec.structs import replace

from gresgen.common.drain_reasons import for_problems, for_rollout, own_part
from gresgen.errors import GresgenError
from gresgen.node.shared.scontrol import ShownNode
from gresgen.protocol import NodeState
from gresgen.rollout import limits
from gresgen.rollout.turns import MAX_FAILURES, Need, choose, has_failed, is_ours

ADMINS = "Low coolant flow"


def drained(state, reason):
    return replace(state, is_drained=True, reason=reason)


def pass_time(states, rng):
    for name, state in states.items():
        if rng.random() < 0.3:
            states[name] = replace(state, has_jobs=not state.has_jobs and not state.is_drained)
        if rng.random() < 0.002:
            states[name] = drained(states[name], ADMINS)


@pytest.mark.parametrize("seed", range(200))
def test_only_idle_nodes_are_changed_and_the_bound_holds(seed):
    rng = random.Random(seed)
    states = {f"n{n}": NodeState(f"n{n}", has_jobs=rng.random() < 0.7) for n in range(rng.randint(1, 40))}
    needs = {name: Need(drain=rng.random() < 0.8) for name in states}
    broken, bound = set(rng.sample(sorted(states), min(len(states), rng.choice([0, 0, 1, 5])))), rng.randint(1, 8)
    failed, changed = set(), []
    for _ in range(2000):
        pass_time(states, rng)
        if rng.random() < 0.02:
            # A new run knows nothing of the killed one.
            failed = set()
        owed = {n: Need(True) if is_ours(states[n]) else needs[n] for n in needs if n not in failed}
        choice = choose(states, owed, bound, failed)
        for name in choice.drain:
            assert not states[name].reason and sum(map(has_failed, states.values())) < MAX_FAILURES
            states[name] = drained(states[name], for_rollout())
        for name in choice.take:
            state = states[name]
            assert not needs[name].drain or (state.is_drained and not state.has_jobs)
            if name in broken:
                failed.add(name)
                states[name] = state if state.reason == ADMINS else drained(state, for_rollout("it broke"))
            else:
                changed.append(needs.pop(name))
                states[name] = replace(state, is_drained=False, reason="") if is_ours(state) else state
        assert sum(map(is_ours, states.values())) <= bound
        if not (choice.take or choice.drain or choice.awaited):
            break
    assert needs.keys() == broken or len(broken) >= min(bound, MAX_FAILURES)
    assert all(name in broken for name, state in states.items() if is_ours(state))


def test_idle_nodes_are_drained_first():
    states = {name: NodeState(name, has_jobs=name != "n10") for name in ("n1", "n2", "n10")}
    assert choose(states, dict.fromkeys(states, Need(True)), 2, set()).drain == ["n10", "n1"]


def test_a_controller_that_runs_jobs_goes_first_and_alone():
    states = {name: NodeState(name, has_jobs=name == "z") for name in ("a", "z")}
    assert choose(states, {"a": Need(True), "z": Need(True, is_controller=True)}, 2, set()).drain == ["z"]


@pytest.mark.parametrize(
    "state",
    [
        NodeState("n", is_drained=True, reason=ADMINS),
        NodeState("n", is_drained=True, reason=f"{for_rollout()}, and keep it so"),
        NodeState("n", is_drained=True, reason=for_problems([], had_jobs=True)),
        NodeState("n", is_drained=True, reason=for_rollout(), is_to_reboot=True),
        NodeState("n", is_down=True, reason=for_rollout()),
        NodeState("n", responds=False),
    ],
)
def test_no_tasks_run_on_a_node_that_someone_else_has_in_hand(state):
    choice = choose({"n": state}, {"n": Need(True, tasks=True)}, 1, set())
    assert choice.take == choice.drain == choice.awaited == []


def test_the_boot_check_leaves_a_rollouts_reason_alone_and_a_reboot_does_not_change_its_owner():
    assert not own_part(for_rollout())
    assert is_ours(NodeState("n", is_drained=True, reason=f"{for_rollout()} : Node unexpectedly rebooted"))


@pytest.mark.parametrize(("option", "bound"), [(3, 3), ("3", 3), ("10%", 2), ("1%", 1), ("100%", 25), ("12.5 %", 3)])
def test_the_bound_is_a_count_or_a_share(option, bound):
    assert limits.max_drained(option, 25) == bound


@pytest.mark.parametrize("option", [0, "0%", -1, 1.5, "101%", "", None, True, "all", [2]])
def test_any_other_bound_is_refused(option):
    with pytest.raises(GresgenError, match="gresgen_max_drained: give a count or a share"):
        limits.max_drained(option, 25)


def test_the_wait_takes_a_unit():
    assert [limits.wait_seconds(each) for each in (0, "90", "30m", "1.5h", "2d")] == [0, 90, 1800, 5400, 172800]
    with pytest.raises(GresgenError, match="gresgen_wait: give seconds"):
        limits.wait_seconds("-1")


@pytest.mark.parametrize(
    ("state", "is_awaited"),
    [
        ("UNKNOWN", True),
        ("UNKNOWN+DRAIN", True),
        ("UNKNOWN*", False),
        ("UNKNOWN+NOT_RESPONDING", False),
        ("IDLE", False),
    ],
)
def test_a_node_is_awaited_until_a_new_controller_has_heard_from_it_or_given_up(state, is_awaited):
    assert NodeState(**vars(ShownNode(f"NodeName=g1 State={state}"))).is_awaited == is_awaited
