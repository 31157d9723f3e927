"""What the agent reports of a host's scripts and daemons."""

import pytest

from gresgen.common.order_scripts import sets_pci_order
from gresgen.node.agent.survey import survey
from gresgen.plan.state.install_paths import InstallPaths
from gresgen.settings.site import Site

SETS_ORDER = "export CUDA_DEVICE_ORDER=PCI_BUS_ID\n"


def surveyed(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    paths = InstallPaths.from_option({"root": str(root), "slurm": "/etc/slurm"})
    return survey(paths.paths_to_inspect(Site(), {"slurm"}), str(root))


@pytest.mark.parametrize(
    ("script", "counts"),
    [
        (f"#!/bin/sh\necho {SETS_ORDER}", True),
        ('export CUDA_DEVICE_ORDER="${CUDA_DEVICE_ORDER:-PCI_BUS_ID}" # as Slurm counts\r\n', True),
        (f"[ $# = 0 ] && echo {SETS_ORDER}", True),
        (f"  # echo {SETS_ORDER}", False),
        (f"true # {SETS_ORDER}", False),
        ("export CUDA_DEVICE_ORDER=FASTEST_FIRST # not PCI_BUS_ID\n", False),
        ("unset CUDA_DEVICE_ORDER\necho PCI_BUS_ID\n", False),
    ],
)
def test_only_a_line_that_sets_pci_order_counts(tmp_path, script, counts):
    files = {"etc/slurm/slurm.conf": "TaskProlog=/prolog\n", "prolog": script, "etc/profile.d/cuda.sh": script}
    found = surveyed(tmp_path, files)
    assert sets_pci_order(script) == found["login_sets_order"] == counts
    assert found["prologs_that_set_order"] == (["/prolog"] if counts else [])


@pytest.mark.parametrize(
    "slurm_conf",
    [
        "TaskProlog=\\\n  /prolog\n",
        "TaskProlog=/pro\\\nlog # continued\r\n",
        "SlurmdDebug=info TaskProlog=/prolog\n",
        '\ufefftaskprolog = "/prolog"\n',
        "ClusterName=\\\nAlpha\nInclude \\\n %c.conf\n",
    ],
)
def test_the_prolog_is_found_however_slurm_conf_spells_it(tmp_path, slurm_conf):
    files = {"etc/slurm/slurm.conf": slurm_conf, "etc/slurm/alpha.conf": "TaskProlog=/prolog\n", "prolog": SETS_ORDER}
    assert surveyed(tmp_path, files)["prologs_that_set_order"] == ["/prolog"]


def test_a_continued_line_names_the_file_of_plugins(tmp_path):
    files = {"etc/slurm/slurm.conf": "PlugStackConfig=\\\n/plugins\n", "plugins": "required /lib/spank_pyxis.so\n"}
    assert surveyed(tmp_path, files)["spank_plugins"] == ["spank_pyxis.so"]


def test_each_file_that_some_release_would_include_is_sent(tmp_path):
    files = {
        "etc/slurm/slurm.conf": "Include more/first.conf\n",
        "etc/slurm/more/first.conf": "Include second.conf\nInclude ../slurm.conf\n",
        "etc/slurm/second.conf": "",
        "etc/slurm/more/second.conf": "Include /third.conf\n",
        "third.conf": "",
    }
    assert surveyed(tmp_path, files)["files"].keys() == {f"/{path}" for path in files}


@pytest.mark.parametrize("name", ["cuda.sh.disabled", ".cuda.sh", "cuda.csh"])
def test_a_script_that_no_login_shell_runs_does_not_count(tmp_path, name):
    assert not surveyed(tmp_path, {f"etc/profile.d/{name}": SETS_ORDER})["login_sets_order"]


@pytest.mark.parametrize("folder", ["run", "run/slurm", "run/slurm-llnl", "run/slurmctld"])
def test_a_pid_file_shows_the_controller(tmp_path, folder):
    found = surveyed(tmp_path, {f"{folder}/slurmctld.pid": "1\n"})
    assert (found["runs_slurmctld"], found["runs_slurmd"]) == (True, False)
