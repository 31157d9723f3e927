"""`gresgen verify` as an ordinary user, with real confinement and pinning. Lint must give the same verdict."""

import json

import pytest
from msgspec.structs import replace

from gresgen.facts import codec
from gresgen.targets.slurm.task_prolog import PROLOG
from tests.lint.linting import lint
from tests.support import rendered
from tests.vm.machine import USER, small_machine
from tests.vm.slurm import slurm_files, start_slurm

# The case, what verify finds wrong without and with confinement, and lint's errors.
CASES = {
    "ours": (set(), set(), set()),
    "minor order": ({"card", "cores", "whole_node"}, {"whole_node"}, {"gpu-order"}),
    "crossed cores": ({"cores"}, {"cores"}, {"cores-far"}),
    "crossed types": ({"type"}, {"type"}, {"types-crossed"}),
    "no order variable": ({"card", "type", "cores", "whole_node"}, {"whole_node"}, {"mixed-models-unordered"}),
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
    nodes = "".join(line for line in nodes.splitlines(True) if not line.startswith("TaskProlog"))
    prolog = next(text for path, text in out.items() if path.endswith(PROLOG))
    return {"gres.conf": gres, "nodes.conf": nodes}, prolog


@pytest.mark.parametrize("confine", [True, False], ids=["confined", "not-confined"])
@pytest.mark.parametrize("case", CASES)
def test_verify_and_lint_give_the_same_verdict(vm, case, confine, tmp_path):
    if case != "minor order":
        machine = small_machine()
        for gpu in machine.gpus[2:]:
            gpu.model = "NVIDIA H100 PCIe"
        vm.change_hardware(machine)
    facts = replace(codec.decode(vm.run("gresgen", "collect").stdout, "the guest"), slurm_version="24.11.5")
    files, prolog = files_for(case, facts)
    extra = "" if case == "no order variable" else f"TaskProlog={PROLOG}"
    vm.put({PROLOG: prolog})
    assert start_slurm(vm, files, extra, confine) == ("idle", "none")

    done = vm.run("gresgen", "verify", "--format=json", "--", "--immediate=200", user=USER, check=False, timeout=900)
    assert done.stdout, done.stderr
    (node,) = json.loads(done.stdout)["nodes"]
    outcomes = [(name, check["outcome"]) for gpu in node["gpus"] for name, check in gpu["checks"].items()]
    expected, rules = CASES[case][confine], CASES[case][2]
    assert {name for name, outcome in outcomes if outcome in ("wrong", "not checked")} == expected, done.stdout
    assert (node["verdict"], done.returncode) == (("wrong", 1) if expected else ("right", 0)), done.stdout
    assert outcomes.count(("confined", "right" if confine else "does not apply")) == 4
    assert vm.run("squeue", "--noheader").stdout == ""

    installed = slurm_files(files, vm.machine.name, extra, confine)
    findings = lint(tmp_path, {path.rpartition("/")[2]: text for path, text in installed.items()}, "24.11", [facts])
    assert {finding.rule.id for finding in findings if finding.rule.severity == "error"} == rules
