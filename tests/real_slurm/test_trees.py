"""Real Slurm exits on just those trees on which lint says that it does."""

import pytest

from tests.lint.trees import TREES, YAML_CASES, slurm_conf
from tests.rig.slurm import version_of
from tests.rig.startup import startup_judge
from tests.support import RELEASES


@pytest.mark.parametrize("release", RELEASES)
def test_the_controller_exits_as_the_table_says(release):
    with startup_judge(release) as refusal:
        version = version_of(release)
        assert "topology.conf: No such file" in refusal("slurmctld", {"slurm.conf": slurm_conf()})
        assert refusal("slurmctld", {"slurm.conf": slurm_conf(""), "topology.conf": "not a statement\n"}) is None
        for case, (text, _, exiting) in TREES.items():
            said = refusal("slurmctld", {"slurm.conf": slurm_conf(), "topology.conf": text})
            assert (said is not None) == (min(version, "26.05") in exiting), (case, said)
        for case, (text, of_nodes, of_partition, rule) in YAML_CASES.items() if version >= "25.05" else ():
            said = refusal("slurmctld", {"slurm.conf": slurm_conf("", of_nodes, of_partition), "topology.yaml": text})
            assert (said is None) == (rule is None), (case, said)
