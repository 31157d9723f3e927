"""`gresgen verify` as an ordinary user, with real confinement and pinning. The other parts must agree with it."""

import json
import random
import re

import pytest
from msgspec.structs import replace

from gresgen.cluster.binding import binding_of
from gresgen.common import boot_conf, gpu_map
from gresgen.common.faults import Part, Scope, failing
from gresgen.common.harms import all_faults
from gresgen.facts import codec
from gresgen.normalize.fleet import normalize
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.verify.verdict import SCOPES
from tests.binding import parts
from tests.binding.random_nodes import RandomNode
from tests.sampling import layouts, seeds
from tests.support import rendered
from tests.vm.machine import USER, small_machine
from tests.vm.slurm import slurm_files, start_slurm

# The case, what verify finds wrong without and with confinement, and lint's errors.
CASES = {
    "ours": (set(), set(), set()),
    "minor order": ({"card", "cores", "whole_node"}, {"whole_node"}, {"gpu-order"}),
    "crossed cores": ({"cores"}, {"cores"}, {"cores-far"}),
    "crossed types": ({"type"}, {"type"}, {"types-crossed"}),
    "no order variable": ({"card", "type", "cores", "whole_node"}, set(), {"mixed-models-unordered"}),
    "last card unlisted": (set(), set(), {"gpu-unlisted"}),
}


def swapped(text, one, other):
    assert one in text and other in text, text
    return other.join(part.replace(other, one) for part in text.split(one))


def files_for(case, facts):
    """Our files for the machine, with the case's mistake in them."""
    out = rendered([facts])
    gres, nodes = out["slurm/gres.conf"], out["slurm/nodes.conf"]
    if case == "minor order":
        gres = "".join(sorted(line for line in gres.splitlines(True) if "File=" in line))
    elif case == "crossed cores":
        gres = swapped(gres, "Cores=0-1", "Cores=2-3")
    elif case == "crossed types":
        gres, nodes = (swapped(text, "a100-sxm4-40gb", "h100_pcie") for text in (gres, nodes))
    elif case == "last card unlisted":
        gres = "".join(re.sub(" Links=\\S+", "", line) for line in gres.splitlines(True) if "nvidia0" not in line)
        nodes = nodes.replace("h100_pcie:2", "h100_pcie:1")
    nodes = "".join(line for line in nodes.splitlines(True) if not line.startswith("TaskProlog"))
    prolog = next(text for path, text in out.items() if path.endswith(PROLOG))
    return {"gres.conf": gres, "nodes.conf": nodes}, prolog


@pytest.mark.parametrize("confine", [True, False], ids=["confined", "not-confined"])
@layouts("case", CASES, sample=1, always=["ours", "minor order"])
def test_verify_agrees_with_the_other_parts(vm, case, confine):
    if case != "minor order":
        machine = small_machine()
        for gpu in machine.gpus[2:]:
            gpu.model = "NVIDIA H100 PCIe"
        vm.change_hardware(machine)
    facts = collected(vm)
    files, prolog = files_for(case, facts)
    extra = "" if case == "no order variable" else f"TaskProlog={PROLOG}"
    vm.put({PROLOG: prolog})
    assert start_slurm(vm, files, extra, confine) == ("idle", "none")

    node = verified(vm)
    outcomes = [(name, check["outcome"]) for gpu in node["gpus"] for name, check in gpu["checks"].items()]
    expected, rules = CASES[case][confine], CASES[case][2]
    assert {name for name, outcome in outcomes if outcome in ("wrong", "not checked")} == expected, node
    is_closed = confine and case != "last card unlisted"
    assert outcomes.count(("confined", "right" if is_closed else "does not apply")) == len(node["gpus"])

    errors = assert_the_parts_agree(node, slurm_files(files, vm.machine.name, extra, confine), facts)
    assert errors == (set() if confine and case == "no order variable" else rules)


@pytest.mark.parametrize("confine", [True, False], ids=["confined", "not-confined"])
@seeds(range(6), sample=1)
def test_verify_agrees_on_random_hand_written_files(vm, seed, confine):
    machine = small_machine()
    for gpu in random.Random(seed).sample(machine.gpus, seed % 3):
        gpu.model = "NVIDIA L40S"
    vm.change_hardware(machine)
    facts = collected(vm)
    plain = {"withheld": [], "counts_rightly": True, "has_linux_cpus": False, "uses_stable_paths": False}
    written = RandomNode(seed, machine=machine, version="24.11", detector=None, **plain).files()
    node_lines = "".join(re.findall(r"(?m)^(?:GresTypes|NodeName).*\n", written["slurm.conf"]))
    files = {"gres.conf": written["gres.conf"], "nodes.conf": node_lines}
    files = {name: text.replace("NodeName=n1", "NodeName=gpu01") for name, text in files.items()}
    extra = f"TaskProlog={PROLOG}" * (seed % 2)
    vm.put({PROLOG: files_for("ours", facts)[1]})
    assert start_slurm(vm, files, extra, confine) == ("idle", "none")
    assert_the_parts_agree(verified(vm), slurm_files(files, "gpu01", extra, confine), facts)


def collected(vm):
    return replace(codec.decode(vm.run("gresgen", "collect").stdout, "the guest"), slurm_version="24.11.5")


def verified(vm):
    done = vm.run("gresgen", "verify", "--format=json", "--", "--immediate=200", user=USER, check=False, timeout=900)
    assert done.stdout, done.stderr
    (node,) = json.loads(done.stdout)["nodes"]
    assert (node["verdict"], done.returncode) in (("wrong", 1), ("right", 0)), done.stdout
    assert vm.run("squeue", "--noheader").stdout == ""
    return node


def assert_the_parts_agree(verified_node, installed, facts):
    """Hold what real jobs got to the judge's faults, and the other parts to the same. Gives lint's errors."""
    files = {path.rpartition("/")[2]: text for path, text in installed.items()}
    view = parts.view_of(files, normalize([facts]))
    faults = all_faults(binding_of(parts.only_node(view)))
    told = f"{files['gres.conf']}\n{faults}\n{verified_node}"
    assert (verified_node["verdict"] == "wrong") == bool(failing(faults, Part.VERIFY)), told
    wrong = {
        name for gpu in verified_node["gpus"] for name, check in gpu["checks"].items() if check["outcome"] == "wrong"
    }
    # A job on a card without a line shows only in the column "card".
    listed = {gpu["meant"] for gpu in verified_node["gpus"]}
    suffer = any(SCOPES[name] is Scope.JOBS for name in wrong) or any(
        gpu["got"] not in listed for gpu in verified_node["gpus"]
    )
    assert (parts.audit_verdict(view) == "misbound") == suffer, told
    out = rendered([facts])
    own = {path: out[f"nodes/gpu01{path}"] for path in (boot_conf.PATH, gpu_map.PATH)}
    assert suffer or not parts.boot_problems(files, facts, own), told
    errors = {error.rule.id for error in parts.lint_errors(view)}
    assert bool(errors) == bool(failing(faults, Part.LINT)), told
    return errors
