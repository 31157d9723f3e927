"""Slips and oddities of hand-written files, with the errors that real Slurm bears out."""

import pytest

from tests.lint.cases import BASE, FIRST, SECOND, edit, node_with, setting
from tests.lint.linting import lint

RANGE = "Name=gpu File=/dev/nvidia[0-1]"
NESTED = BASE | {"gres.conf": "Include d/a\n", "d/a": "Include b\n"}
RESTRICTED = (" Gres=", " RestrictedCoresPerGPU=3 Gres=")
ONE_SHARED = node_with("gpu:a:1,mps:b:100", "Name=gpu Type=a File=/dev/nvidia0\n", "gpu,mps")
TWO_SHARED = "Name=gpu Type=a File=/dev/nvidia0\nName=gpu Type=b File=/dev/nvidia1\n"
# The files, and their errors on 22.05 and on 24.11. None where the release does not take the keys.
VERDICTS = {
    "include beside its includer": (NESTED | {"d/b": FIRST + SECOND}, "", "include-missing"),
    "include beside the first file": (NESTED | {"b": FIRST + SECOND}, "include-missing", ""),
    "text after a range": (setting("NodeName=g[1-2]-ib"), "node-list-invalid", ""),
    "two ranges": (setting("NodeName=r[1-2]n[1-2],m1"), "", ""),
    "misspelt key": (edit("GresTypes", "GresType"), "unknown-key", "unknown-key"),
    "swapped letters": (BASE | {"cgroup.conf": "ConstrianDevices=yes"}, "unknown-key", "unknown-key"),
    "similar keys": (setting("SlurmctldParameters=x\nAccountingStorageUser=x\nTaskPluginParam=None"), "", ""),
    "on for yes": (BASE | {"cgroup.conf": "ConstrainDevices=on"}, "value-invalid", "value-invalid"),
    "memory with a unit": (edit(" Gres=", " RealMemory=512G Gres="), "node-value-invalid", "node-value-invalid"),
    "space in a partition's list": (setting("PartitionName=p Nodes=n1, n2"), "syntax", "syntax"),
    "letter case on one line": (node_with("gpu:a:2", f"{RANGE} Type=A"), "", "letter-case"),
    "letter case on two lines": (edit("gpu:a100", "gpu:A100"), "letter-case", "letter-case"),
    "share type on one GPU": (ONE_SHARED, "", "shares-wrong-type"),
    "shares spread over types": (
        node_with("gpu:a:1,gpu:b:1,shard:a:8", TWO_SHARED, "gpu,shard"),
        "shares-wrong-type",
        "shares-wrong-type",
    ),
    "a type without shares": (
        node_with("gpu:a:1,gpu:b:1,shard:a:8", f"{TWO_SHARED}Name=shard Type=a File=/dev/nvidia0 Count=8", "gpu,shard"),
        "",
        "shares-wrong-type",
    ),
    "typed shares of untyped GPUs": (node_with("gpu:2,shard:b:8", RANGE, "gpu,shard"), "", ""),
    "restricted, no cores": (edit(*RESTRICTED, base=node_with("gpu:2", RANGE)), None, "restricted-cores-unmet"),
    "restricted, one socket": (edit(*RESTRICTED, "4-7", "0-3"), None, "restricted-cores-unmet"),
    "restricted, detected": (edit(*RESTRICTED, base=node_with("gpu:2", "AutoDetect=nvml")), None, ""),
}


@pytest.mark.parametrize(("files", "old", "new"), VERDICTS.values(), ids=VERDICTS)
def test_the_errors_are_those_of_the_release(files, old, new, tmp_path):
    for version, expected in ("22.05", old), ("24.11", new):
        errors = {finding.rule.id for finding in lint(tmp_path, files, version) if finding.rule.severity == "error"}
        assert expected is None or errors == set(expected.split()), version
