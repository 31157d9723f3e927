"""On random nodes with hand-written files, the parts differ only as the table says, and the judge is right."""

import functools
import re
from collections import Counter
from typing import NamedTuple

import pytest

from gresgen.cluster.binding import binding_of
from gresgen.common import boot_conf, gpu_map
from gresgen.common.faults import FAILS_ON, Part, Scope
from gresgen.common.harms import all_faults
from gresgen.normalize.fleet import normalize
from gresgen.render import render
from gresgen.settings.site import Site
from tests.binding import parts
from tests.binding.random_nodes import MODEL_TYPES, RandomNode, facts_of
from tests.support import REPOSITORY

pytestmark = pytest.mark.xdist_group("agreement")
SEEDS = range(2000)


class Answers(NamedTuple):
    seed: int
    node: RandomNode
    # Whether Slurm itself refuses the files, so that no job runs.
    is_refused: bool
    scopes: set
    lint_fails: bool
    plan_fails: bool
    audit: str
    boot_fails: bool
    # The judge's scopes if it knows of CUDA's order only what the boot check does.
    scopes_at_boot: set


def installed_for(node, facts):
    """The gpu.map and boot.conf of a node whose lines someone has replaced since."""
    (hardware,) = normalize([facts], Site(node.settings())).classes
    unknown = " ".join([gpu_map.UNKNOWN] * 6)
    rows = [f"{g.index} {g.pci} {g.minor} - - - {g.vendor} {gpu_map.word(g.model)} {unknown}" for g in hardware.gpus]
    lines = [f"slurm release {node.version}", *(f"type {gpu.pci} {gpu.type}" for gpu in hardware.gpus)]
    lines += [f"withheld {gpu.pci}" for gpu in node.withheld]
    return {gpu_map.PATH: "\n".join(rows), boot_conf.PATH: "\n".join(lines)}


def as_known_at_boot(binding, node):
    """The boot check does not ask CUDA, and is sure of the order only with a TaskProlog."""
    cards = tuple(card._replace(cuda_index=None) for card in binding.cards)
    listed = tuple(gpu._replace(card=gpu.card and cards[gpu.card.place]) for gpu in binding.listed)
    environment = binding.environment._replace(in_pci_order=node.order_from == "prolog" or None)
    return binding._replace(cards=cards, listed=listed, environment=environment)


def ask(seed):
    node = RandomNode(seed)
    files, facts = node.files(), facts_of(node.machine)
    fleet = normalize([facts], Site(node.settings()))
    view = parts.view_of(files, fleet, node.order_from == "login")
    errors = parts.lint_errors(view)
    binding = binding_of(parts.only_node(view))
    return Answers(
        seed,
        node,
        is_refused=any(error.rule.effect in ("fatal", "drained") for error in errors),
        scopes={fault.scope for fault in all_faults(binding)},
        lint_fails=bool(errors),
        plan_fails=bool(parts.errors_new_to_plan(files, fleet, node.order_from == "login")),
        audit=parts.audit_verdict(view),
        boot_fails=bool(parts.boot_problems(files, facts, installed_for(node, facts))),
        scopes_at_boot={fault.scope for fault in all_faults(as_known_at_boot(binding, node))},
    )


@functools.cache
def answers():
    return [ask(seed) for seed in SEEDS]


def accepted():
    return [each for each in answers() if not each.is_refused]


def fails(part, scopes):
    return not scopes.isdisjoint(FAILS_ON[part])


def test_the_nodes_show_every_scope_and_verdict():
    scopes = Counter(scope for each in accepted() for scope in each.scopes)
    verdicts = Counter(each.audit for each in answers())
    assert min(scopes[scope] for scope in Scope) >= 10, scopes
    assert min(verdicts[name] for name in ("broken", "misbound", "unknown", "harmless", "right")) >= 20, verdicts


def test_lint_fails_as_the_table_says():
    assert [each.seed for each in accepted() if each.lint_fails != fails(Part.LINT, each.scopes)] == []


def test_the_plan_fails_where_lint_does():
    assert [each.seed for each in accepted() if each.plan_fails != fails(Part.LINT, each.scopes)] == []
    assert [each.seed for each in answers() if each.is_refused and not each.plan_fails] == []


def test_an_install_holds_a_node_just_where_lint_fails_on_the_result_and_otherwise_leaves_it_right():
    outcomes = Counter()
    for node in (each.node for each in answers()):
        files, facts, login = node.files(), facts_of(node.machine), node.order_from == "login"
        # The site's Types, where it has any, name the models.
        slurm = node.settings().get("slurm", {}) | {"node_lines": "site", "typed": bool(node.lines[0]["Type"])}
        site = Site(node.settings() | {"slurm": slurm, "types": MODEL_TYPES})
        plan = parts.plan_install(files, facts, site, login)
        codes = {hold.cause.code for hold in plan.holds.get(facts.node, ())}
        outcomes.update(codes or ["installed"])
        if codes.isdisjoint({"no-right-lines", "hardware-fault"}):
            rendering = render([facts], site, "slurm")
            view = parts.view_of(files | {"gres.conf": rendering.files[0].text}, rendering.fleet, login)
            assert bool(codes) == bool(parts.lint_errors(view)), (node.files(), codes)
            assert codes or parts.audit_verdict(view) == "right", node.files()
    assert min(outcomes[name] for name in ("installed", "node-would-not-work", "needs-prolog")) >= 20, outcomes


def test_the_audit_fails_as_the_table_says():
    assert [each.seed for each in accepted() if (each.audit == "misbound") != fails(Part.AUDIT, each.scopes)] == []
    assert [each.seed for each in answers() if (each.audit == "broken") != each.is_refused] == []
    assert [each.seed for each in accepted() if each.audit == "right" and each.lint_fails] == []


def test_the_boot_check_keeps_jobs_off_only_where_the_audit_fails():
    assert [each.seed for each in answers() if each.boot_fails and each.audit not in ("broken", "misbound")] == []


def test_the_boot_check_fails_wherever_the_audit_does_in_every_order_that_may_hold():
    assert [each.seed for each in accepted() if each.boot_fails != (each.audit == "misbound") and is_sure(each)] == []
    assert [each.seed for each in accepted() if each.boot_fails != fails(Part.BOOT_CHECK, each.scopes_at_boot)] == []


def is_sure(answers):
    return answers.node.order_from == "prolog" or len({gpu.model for gpu in answers.node.gpus}) == 1


def jobs_really_suffer(node):
    """Run one job on each line of a plain node, by the machine's ground truth."""
    lines = node.in_slurms_order()
    counted = node.machine.in_cuda_order() if node.order_from == "nothing" else node.gpus
    with_line = [line["gpu"] for line in lines]
    offered = [line for line in lines if line.get("Cores") != '""']
    got = []
    for line in offered:
        if node.confined:
            seen, number = [gpu for gpu in counted if gpu is line["gpu"] or gpu not in with_line], 0
        elif node.version < "21.08":
            seen, number = counted, int(re.search("[0-9]+$", line["File"])[0])
        else:
            seen, number = counted, 0 if line["Flags"] == "amd_gpu_env" else lines.index(line)
        if number >= len(seen) or is_bad_card(node, line, seen[number], offered) or seen[number] in got:
            return True
        got.append(seen[number])
    return False


def is_bad_card(node, line, gpu, offered):
    cores = set(map(int, line["Cores"].split(","))) if "Cores" in line else set()
    is_far = len(cores) < len(node.cores) and not cores <= set(node.socket_cores(gpu))
    is_other_model = line["Type"] not in (None, MODEL_TYPES[gpu.model])
    return is_far or is_other_model or gpu in node.withheld or gpu not in [each["gpu"] for each in offered]


def is_plain(node):
    """The ground truth above knows static lines for whole NVIDIA cards, with Types that name their models."""
    has_whole_cards = all(gpu.vendor == "nvidia" and not gpu.mig for gpu in node.gpus)
    has_model_types = all(line["Type"] in (None, *MODEL_TYPES.values()) for line in node.lines)
    return has_whole_cards and has_model_types and node.counts_rightly and not node.has_linux_cpus and not node.detector


def test_the_judge_says_that_jobs_suffer_where_they_really_do():
    plain = [(each, jobs_really_suffer(each.node)) for each in accepted() if is_plain(each.node)]
    assert len(plain) > 600
    assert [each.seed for each, suffer in plain if Scope.JOBS in each.scopes and not suffer] == []
    harm = {Scope.JOBS, Scope.PERHAPS_JOBS}
    assert [each.seed for each, suffer in plain if suffer and harm.isdisjoint(each.scopes)] == []


def test_the_manual_shows_the_table():
    page = (REPOSITORY / "docs/reference/binding.md").read_text()
    rows = [[cell.strip() for cell in row.split("|")[1:-1]] for row in page.splitlines() if "<!-- scope" in row]
    documented = {Scope[re.search(r"scope (\w+)", row[0])[1]]: [cell == "fails" for cell in row[1:]] for row in rows}
    assert documented == {scope: [scope in FAILS_ON[part] for part in Part] for scope in Scope}
