"""Ask each part of gresgen, in this process, what it makes of one node's files."""

import os
from types import SimpleNamespace
from unittest import mock

import msgspec

from gresgen.audit.verdicts import judge_class
from gresgen.cluster.view import ClusterView, OrderSources, SlurmFiles
from gresgen.common import boot_conf, gpu_map
from gresgen.common.order_scripts import PROLOG
from gresgen.formats.openers import MemoryOpener
from gresgen.lint.findings import Findings
from gresgen.lint.slurm import lint_view
from gresgen.node.boot import binding, health, slurm_files
from gresgen.node.shared.slurmd import Slurmd

FOLDER = "/etc/slurm"


def view_of(files, fleet, login_sets_order=False):
    opener = MemoryOpener({f"{FOLDER}/{name}": text for name, text in files.items()}, is_complete=True)
    sources = SlurmFiles(*(opener.read(f"{FOLDER}/{name}.conf") for name in ("gres", "slurm", "cgroup")))
    order = OrderSources(login_sets_order, lambda node, prolog: prolog == PROLOG)
    return ClusterView(sources, fleet, opener=opener, assume_confined=False, order_sources=order)


def only_node(view):
    ((_, node, _),) = view.node_classes()
    return node


def lint_errors(view):
    findings = Findings(with_warnings=False)
    lint_view(view, findings)
    return findings.listed()


def audit_verdict(view):
    return judge_class(only_node(view), ()).verdict


def boot_problems(files, facts, installed):
    """`installed` has the node's gpu.map and boot.conf by path. This machine has none of the device files."""
    conf, seen = boot_conf.BootConf(installed[boot_conf.PATH]), msgspec.to_builtins(facts)
    pairs = health.pair(gpu_map.parse(installed[gpu_map.PATH]), seen["gpus"])
    links = health.wanted_links(pairs)
    paths = SimpleNamespace(exists=bool, realpath=lambda path: links.get(path, path))
    with (
        mock.patch.object(binding, "os", SimpleNamespace(path=paths)),
        mock.patch.object(slurm_files, "_read_text", lambda path: files.get(os.path.basename(path))),
    ):
        config = slurm_files.read_config(Slurmd(["slurmd", "-N", facts.node], {}), f"{FOLDER}/slurm.conf", {})
        assert config.gpu_lines
        verdict = binding.judge_node(seen["gpus"], pairs, seen["cpu"], conf, config)
    return health.compare(pairs, seen["gpus"], conf)[0] + verdict.problems
