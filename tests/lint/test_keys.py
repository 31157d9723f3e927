"""What lint says of keys and values, and when it is sure enough for an error."""

import pytest

from gresgen.cluster.view import ClusterView, SlurmFiles
from gresgen.common.slurm_releases import FleetReleases
from gresgen.formats.slurm_key_check import KeyCheck
from gresgen.formats.slurm_keys import CGROUP_CONF, SECTIONS, SLURM_CONF, keys_of
from gresgen.formats.slurm_values import KINDS
from gresgen.formats.sources import Source
from gresgen.lint.rules import reading
from tests.lint.cases import BASE, edit, setting
from tests.lint.linting import lint

UNSURE = "may-be-refused"


def test_every_kind_in_the_table_is_known_and_used():
    assert {key.kind for section in SECTIONS for key in keys_of(section).values()} == {"text", *KINDS}


@pytest.mark.parametrize(
    ("line", "version", "rule", "said"),
    [
        ("AccountingStoreJobComment=YES", "26.05", "key-removed", "write AccountingStoreFlags=job_comment"),
        ("AccountingStoreJobComment=YES", "23.02", "key-removed", "Slurm 21.08 removed"),
        ("AccountingStoreJobComment=YES", "21.08", UNSURE, "Slurm 21.08 removed"),
        ("AccountingStoreJobComment=YES", "20.11", None, None),
        ("PrologTimeout=5", "24.11", "key-too-new", "needs Slurm 25.05"),
        ("HashPlugin=hash/k12", "23.02", UNSURE, "needs Slurm 24.05"),
        ("KilWait=30", "23.11", "unknown-key", "did you mean KillWait?"),
        ("KilWait=30", "26.11", UNSURE, "did you mean KillWait?"),
        ("KilWait=30", "20.02", UNSURE, "did you mean KillWait?"),
        ("SlurmctdLoggFiles=/a", "24.11", "unknown-key", "did you mean Slurmctld"),
        ("SlurmctdLoggFiles=/a", "25.05", UNSURE, "did you mean Slurmctld"),
        ("AcmeFabricMode=fast", "24.11", UNSURE, "is not a key of slurm.conf"),
        ("ConstrainDevices=yes", "24.11", "unknown-key", "is a key of cgroup.conf"),
        ("PartitionName=p Gres=gpu:1", "24.11", "unknown-key", "is a key of a node line"),
        ("PartitionName=p MaxTime=2d", "24.11", "value-invalid", "is not a time"),
        ("NodeName=n2 FromTheFuture=1", "26.11", UNSURE, "FromTheFuture"),
        ("SchedulerType=sched/backfil", "24.11", "value-invalid", "did you mean sched/backfill?"),
        ("SchedulerType=sched/backfill2", "24.11", UNSURE, "names no plugin"),
        ("SchedulerType=sched/acme", "24.11", UNSURE, "names no plugin"),
        ("AuthType=acme", "26.05", "value-invalid", "if it is your own, write it as auth/acme"),
        ("SchedulerType=backfill", "24.11", "value-invalid", "did you mean sched/backfill?"),
        ("AuthType=auth/acme", "26.05", UNSURE, "names no plugin"),
        ("DebugFlags=Gres,,steps,", "24.11", None, None),
        ("DebugFlags=Gres,Stepps", "24.11", "value-invalid", "did you mean Steps?"),
        ("DebugFlags=none\nDebugFlags=Gres", "24.11", None, None),
        ("KillWait=30s\nKillWait=30", "24.11", "value-invalid", "is not a number"),
        ("SelectTypeParameters=CR_Core,CR_Memory", "24.11", "value-invalid", "may have only one"),
        ("CredType=cred/munge\nCryptoType=crypto/openssl", "24.11", "key-renamed", "write CredType"),
        ("DebugFlags=Threads", "26.05", None, None),
        ("DebugFlags=DBD_Agent", "23.11", UNSURE, "needs Slurm 24.05"),
        ("DebugFlags=ConMgr", "24.05", UNSURE, "needs Slurm 24.11"),
        ("HealthCheckTimeout=5", "25.11", UNSURE, "needs Slurm 26.05"),
        ("LicenseParameters=a", "25.11", UNSURE, "needs Slurm 26.05"),
        ("SelectTypeParameters=CR_Core,CR_NO_DIST_TOPO_BLOCK", "25.11", UNSURE, "needs Slurm 26.05"),
        ("SelectTypeParameters=CR_Core,OTHER_CONS_RES", "23.11", None, None),
        ("SelectTypeParameters=CR_Core,OTHER_CONS_RES", "24.05", UNSURE, "Slurm 24.05 removed"),
        ("SwitchType=switch/hpe_slingshot", "21.08", UNSURE, "needs Slurm 22.05"),
        ("TopologyPlugin=topology/hypercube", "23.11", UNSURE, "Slurm 23.11 removed"),
        ("TopologyPlugin=topology/3d_torus", "25.05", UNSURE, "Slurm 25.05 removed"),
        ("AcctGatherEnergyType=acct_gather_energy/gpu", "21.08", UNSURE, "needs Slurm 22.05"),
        ("TaskPluginParam=Sched", "22.05", "value-invalid", "which Slurm 21.08 removed"),
    ],
)
def test_a_line_of_slurm_conf(line, version, rule, said, tmp_path):
    findings = [each for each in lint(tmp_path, setting(line), version) if each.rule.id in reading.RULES.by_id]
    assert [finding.rule.id for finding in findings] == ([rule] if rule else [])
    assert all(said in finding.message for finding in findings)


@pytest.mark.parametrize(
    ("line", "version", "rule"),
    [
        ("ConstrainKmemSpace=no", "23.02", "key-obsolete"),
        ("MaxKmemPercent=90", "23.11", UNSURE),
        ("MinKmemSpace=30", "24.11", "key-removed"),
        ("TaskAffinity=yes", "20.11", None),
        ("TaskAffinity=no", "21.08", "key-obsolete"),
        ("TaskAffinity=yes", "21.08", UNSURE),
        ("TaskAffinity=no", "22.05", "key-removed"),
        ("RootOwnedCgroups=yes", "23.02", None),
        ("SignalChildrenProcesses=yes", "23.02", UNSURE),
        ("SystemdTimeout=5", "23.11", UNSURE),
    ],
)
def test_a_line_of_cgroup_conf(line, version, rule, tmp_path):
    findings = lint(tmp_path, BASE | {CGROUP_CONF: f"{line}\n"}, version)
    assert [each.rule.id for each in findings if each.rule.id in reading.RULES.by_id] == ([rule] if rule else [])


@pytest.mark.parametrize("written", ["cons_tres", "select/con_tres", "select/cons_tre"])
def test_the_plugin_that_is_suggested_is_one_that_the_release_has(written, tmp_path):
    (finding,) = lint(tmp_path, edit("select/cons_tres", written), "24.11")
    assert "did you mean select/cons_tres?" in finding.message


def test_a_list_of_plugins_with_none_in_it_may_work(tmp_path):
    (finding,) = lint(tmp_path, edit("task/affinity", "task/none,acme"), "24.11")
    assert finding.rule.id == UNSURE


@pytest.mark.parametrize("key", ["GresConf", "SuspendTime"])
def test_the_releases_of_a_node_lines_keys_are_exact(key, tmp_path):
    (finding,) = lint(tmp_path, edit(" Gres=", f" {key}=1 Gres="), "25.05")
    assert finding.rule.id == "key-too-new"


@pytest.mark.parametrize(
    ("versions", "rule"), [(["22.05", "24.11"], UNSURE), (["24.11", "26.05"], "key-removed"), ([], UNSURE)]
)
def test_a_key_is_fatal_only_if_it_is_so_for_every_release_of_the_fleet(versions, rule):
    view = ClusterView(SlurmFiles(cgroup=Source("cgroup.conf", "MinKmemSpace=30\n")))
    lines = list(view.slurm_conf.cgroup.values())
    ((_, ((found, _),)),) = KeyCheck(FleetReleases.among(versions)).flaws_of_lines(CGROUP_CONF, lines)
    assert found == rule


def test_an_unknown_release_stops_no_play_and_is_the_newest_for_lint(tmp_path):
    files = setting("CacheGroups=0\nKilWait=3")
    view = ClusterView(SlurmFiles(slurm=Source(SLURM_CONF, files[SLURM_CONF])))
    assert [problem.id for problem in view.problems] == [UNSURE, "unknown-key"]
    assert [finding.rule.id for finding in lint(tmp_path, files)] == ["key-removed", "unknown-key"]


def test_old_releases_need_a_partition(tmp_path):
    files = edit("PartitionName=spare", "")
    assert [finding.rule.id for finding in lint(tmp_path, files, "22.05")] == ["no-partition-left"]
    assert lint(tmp_path, files, "24.11") == []
