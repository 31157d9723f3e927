"""The boot check never blocks what gresgen has just rendered, and agrees with the audit on exchanged files."""

import re

import pytest

from gresgen.common import boot_conf, gpu_map
from gresgen.common.order_scripts import PROLOG
from gresgen.errors import GresgenError
from gresgen.normalize.fleet import normalize
from gresgen.settings.site import Site
from tests.binding import parts
from tests.sim import catalog
from tests.sim.machine import Cpus
from tests.support import facts_of, rendered

SETTINGS = {
    "default": {},
    "oldest": {"version": "20.11"},
    "stable paths": {"version": "22.05", "device_paths": "stable"},
    "one thread": {"version": "24.11", "node_parameters": {"ThreadsPerCore": 1}},
    "numa": {"version": "24.11", "sockets": "numa"},
    "l3": {"sockets": "l3"},
    "no cores": {"cores": False},
    "cross check": {"cross_check": True, "sockets": "numa"},
    "confined": {"interleaved_types": "constrained", "mig": "static"},
}
UNEVEN = catalog.odd_numa()
UNEVEN.cpus = Cpus(numa_per_socket=4, cores_per_numa=6, threads=1, offline=frozenset({1}))
MACHINES = {f"random {seed}": catalog.random_machine(seed) for seed in range(12)}
MACHINES |= {"mig": catalog.partly_mig(), "amd": catalog.amd_four(partitions=2), "uneven": UNEVEN}
# The settings that each machine cannot have.
REFUSED = {"mig": ["oldest", "one thread"], "uneven": ["cross check"]}
SOCKETS = {"numa": "numa_node_as_socket", "l3": "l3cache_as_socket"}


def slurm_files(out, slurm):
    slurm_conf = [
        "SlurmctldHost=head\nClusterName=c\nSelectType=select/cons_tres\nSelectTypeParameters=CR_Core",
        f"PartitionName=p Nodes=ALL\nTaskPlugin=task/cgroup\nTaskProlog={PROLOG}",
        f"SlurmdParameters={SOCKETS[slurm['sockets']]}" if "sockets" in slurm else "",
        "Include nodes.conf\n",
    ]
    files = {name: out[f"slurm/{name}"] for name in ("gres.conf", "nodes.conf")}
    confined = "yes" if "interleaved_types" in slurm else "no"
    return files | {"slurm.conf": "\n".join(slurm_conf), "cgroup.conf": f"ConstrainDevices={confined}\n"}


def with_first_and_last_file_exchanged(gres_conf):
    paths = re.findall(r"Files?=(/[^\s,]+)", gres_conf)
    other = {paths[0]: paths[-1], paths[-1]: paths[0]} if paths else {}
    return "".join(other.get(part, part) for part in re.split(r"(/dev/[^\s,]+)", gres_conf))


@pytest.mark.parametrize("name", MACHINES)
def test_a_fresh_rendering_passes_and_exchanged_files_fail_where_the_audit_does(name):
    facts, refused = facts_of(MACHINES[name]), []
    for label, slurm in SETTINGS.items():
        try:
            out = rendered([facts], {"slurm": slurm})
        except GresgenError:
            refused.append(label)
            continue
        files, fleet = slurm_files(out, slurm), normalize([facts], Site({"slurm": slurm}))
        installed = {path: out[f"nodes/{facts.node}{path}"] for path in (boot_conf.PATH, gpu_map.PATH)}
        assert parts.boot_problems(files, facts, installed) == [], label
        assert parts.audit_verdict(parts.view_of(files, fleet)) == "right", label
        files["gres.conf"] = with_first_and_last_file_exchanged(files["gres.conf"])
        if (verdict := parts.audit_verdict(parts.view_of(files, fleet))) != "broken":
            assert bool(parts.boot_problems(files, facts, installed)) == (verdict == "misbound"), label
    assert refused == REFUSED.get(name, [])
