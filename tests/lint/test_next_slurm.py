"""Slurm 26.11 as its manual describes it, and releases that gresgen's tables do not know."""

import pytest

from gresgen.errors import GresgenError
from gresgen.node.shared.scontrol import SlurmClient
from gresgen.settings.site import Site
from tests.adopt import steps
from tests.audit import sites
from tests.lint.cases import BASE, CLOUD, FIRST, SECOND, edit, node_with, setting, three_cards, with_gres
from tests.lint.linting import lint
from tests.support import facts_of

NEW_FILES = [
    edit("-1,4", "-1,4 UUID=GPU-1 DmemRegion=off"),
    BASE | {"gres.conf": "Name=gpu Type=a100 File=/dev/nvidia[0-1] ChunkSizes=1,2 ChunkOrder=1,0\n"},
    BASE | {"gres.conf": "AutoDetect=amd\n"},
    BASE | {"cgroup.conf": "ConstrainDeviceMemory=yes\n"},
    edit(" Gres=", " MaxDrainedTres=gres/gpu:1 Gres="),
    setting("DefSegmentSize=4\nSlurmstepdParameters=a\nRelayIOPlugin=a\nSwitchType=switch/lua"),
    CLOUD | {"gres.conf": "AutoDetect=nvml\n"},
    with_gres("shard", "shard:a100:16", "NodeName=n1 Name=shard Type=a100 Count=8\n"),
]


def rules_in(findings):
    return [finding.rule.id for finding in findings]


@pytest.mark.parametrize("files", NEW_FILES)
def test_what_is_new_is_right_there_and_not_before(files, tmp_path):
    assert lint(tmp_path, files, "26.11") == []
    assert lint(tmp_path, files, "26.05") != []


def test_a_count_of_shares_for_each_gpu_can_still_be_too_low(tmp_path):
    files = with_gres("shard", "shard:a100:16", "NodeName=n1 Name=shard Type=a100 Count=4\n")
    assert rules_in(lint(tmp_path, files, "26.11")) == ["shares-too-few"]


def test_jobs_that_are_told_written_uuids_need_no_order(tmp_path):
    types = enumerate(["a100", "a100", "a10"])
    lines = "".join(f"Name=gpu Type={name} File=/dev/nvidia{n} Flags=env_uuid UUID=GPU-{n}\n" for n, name in types)
    files = edit("TaskProlog=", "#", base=node_with("gpu:a100:2,gpu:a10:1", lines))
    facts = [facts_of(three_cards())]
    assert lint(tmp_path, files, "26.11", facts) == []
    assert "mixed-models-unordered" in rules_in(lint(tmp_path, edit(" UUID=GPU-1", "", base=files), "26.11", facts))


@pytest.mark.parametrize("version", ["26.11", "27.05"])
@pytest.mark.parametrize(
    "files",
    [
        BASE | {"gres.conf": FIRST + SECOND.replace("Links", "Future=1 Links")},
        BASE | {"cgroup.conf": "ConstrainFuture=yes\n"},
        edit(" Gres=", " Future=1 Gres="),
        setting("PartitionName=p Future=1"),
        setting("Future=1"),
        setting("DebugFlags=Future"),
    ],
)
def test_an_unknown_key_is_only_a_warning(files, version, tmp_path):
    assert rules_in(lint(tmp_path, files, version)) == ["may-be-refused"]


def cluster_with(folder, word_of_n1, word_of_n2):
    """Both nodes have the same lines, which are right for n1 and wrong for n2."""
    lines = sites.lines("0 Cores=0-3", "1 Cores=4-7").splitlines()
    words = {"n1": word_of_n1, "n2": word_of_n2}
    gres_conf = "".join(f"NodeName={name} {line} {word}\n" for name, word in words.items() for line in lines)
    slurm_conf = f"{sites.BASE}Future=1\n{sites.node_lines(names='n[1-2]')}"
    files = {sites.SLURM_CONF: slurm_conf, sites.GRES_CONF: gres_conf}
    cluster = sites.site(folder, files, sites.node("n1", (0, 1)), sites.node("n2", (1, 0)))
    cluster.version = "27.05"
    return cluster


def test_an_unknown_key_blocks_no_install_and_stays(tmp_path):
    cluster = cluster_with(tmp_path, "Future=1", "")
    steps.adopt(cluster)
    assert steps.install(cluster).fleet["drain"] == "n2"
    assert cluster.file("n1", sites.GRES_CONF).read_text().lower().count("future=1") == 2


def test_a_key_that_gresgen_cannot_write_is_not_dropped_unasked(tmp_path):
    assert "loses gpu chunksizes=1,2" in str(steps.adopt(cluster_with(tmp_path, "", "ChunkSizes=1,2")))


def test_the_settings_take_a_new_key_for_a_release_that_has_it():
    site = Site({"slurm": {"node_parameters": {"MaxDrainedTres": "gres/gpu:1"}}})
    site.check_node_parameters("26.11")
    with pytest.raises(GresgenError, match=r"needs Slurm 26\.11"):
        site.check_node_parameters("26.05")


class Host:
    """Stands in for a host's slurmd, with an scontrol that notes each state that it takes."""

    def __init__(self, folder, controller, known_states):
        self.options, self.variables, self.scontrol = {}, {}, folder / "scontrol"
        self.scontrol.write_text(
            f"""#!/bin/sh
            [ "$1" = show ] && echo "SLURM_VERSION           = {controller}" && exit
            echo {known_states} | grep -qw "${{3#State=}}" && echo "$3" >>"$0.log"
            """
        )
        self.scontrol.chmod(0o755)

    def find_program(self, _):
        return self.scontrol


@pytest.mark.parametrize(
    ("controller", "known_states", "sent"),
    [
        ("26.05.5", "RESUME UNDRAIN", "RESUME"),
        ("26.11.0", "RESUME UNDRAIN RESUME_KEEP_TRES", "RESUME_KEEP_TRES"),
        ("26.11.0", "RESUME UNDRAIN", "UNDRAIN"),
    ],
)
def test_resuming_a_node_puts_no_drained_card_back(controller, known_states, sent, tmp_path):
    SlurmClient(Host(tmp_path, controller, known_states), "slurm.conf").resume("n1")
    assert (tmp_path / "scontrol.log").read_text() == f"State={sent}\n"
