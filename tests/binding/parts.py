"""Ask each part of gresgen, in this process, what it makes of one node's files."""

import os
from types import SimpleNamespace
from unittest import mock

import msgspec
from msgspec.structs import replace

from gresgen.audit.verdicts import judge_class
from gresgen.cluster.view import ClusterView, OrderSources, SlurmFiles
from gresgen.common import boot_conf, gpu_map
from gresgen.common.order_scripts import PROLOG
from gresgen.deploy.hosts.run_state import NOT_INSPECTED
from gresgen.formats.openers import MemoryOpener
from gresgen.lint.findings import Findings
from gresgen.lint.slurm import lint_view
from gresgen.node.boot import binding, health, slurm_files
from gresgen.node.shared.slurmd import Slurmd
from gresgen.plan.compare import Comparison
from gresgen.plan.consent import Consent
from gresgen.plan.install.fleet import plan_fleet
from gresgen.plan.kinds import ChangeKind
from gresgen.plan.state.baselines import FactsFolder, choose_baselines
from gresgen.plan.state.host import Host, PlayHosts, SlurmCluster, SlurmRole
from gresgen.plan.state.install_paths import InstallPaths
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.record import InstallRecord
from gresgen.plan.state.slurm_copy import SlurmCopy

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


def copy_of(files):
    return SlurmCopy(FOLDER, None, {f"{FOLDER}/{name}": text for name, text in files.items()})


def errors_new_to_plan(files, fleet, login_sets_order):
    """What the plan's comparison holds against these files, as it does against a backup, where Slurm had no node."""
    order = OrderSources(login_sets_order, lambda node, prolog: prolog == PROLOG)
    general, by_node = Comparison(copy_of({}), copy_of(files), fleet, order).new_errors()
    return general + [error for errors in by_node.values() for error in errors]


def plan_install(files, facts, site, login_sets_order):
    """Plan gresgen's gres.conf beside the other files, with every consent, for a node that is its own controller."""
    copy, survey = copy_of(files), replace(NOT_INSPECTED.before, login_sets_order=login_sets_order)
    host = Host(
        name=facts.node,
        node=facts.node,
        node_is_explicit=False,
        facts=facts,
        is_inspected=True,
        paths=InstallPaths.from_option({}),
        before=survey,
        now=survey,
        record=InstallRecord(),
        slurm=SlurmRole(True, copy, copy, copy),
        was_planned=False,
        was_changed=False,
        failure=None,
    )
    known = KnownFleet(
        site=site,
        play=PlayHosts(),
        hosts={host.node: host},
        slurm=SlurmCluster(reference=copy, has_slurm_conf=True, controllers=(host.name,), absent_controllers=()),
        baselines=choose_baselines(FactsFolder(), [], site),
        record=InstallRecord(),
        output_folder=None,
        output_record=InstallRecord(),
        text_of={}.__getitem__,
        warnings=(),
    )
    return plan_fleet(known, Consent(allowed=frozenset(ChangeKind), replace_foreign=True), assume_installed=True)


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
