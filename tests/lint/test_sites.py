"""Real Slurm bears out each error that lint finds in the corpus of real sites' files."""

import re
from pathlib import Path

import pytest

from gresgen.lint.context import Context
from gresgen.lint.run import lint_paths
from gresgen.util import hostlist
from tests.rig.scenario import slurm_on
from tests.rig.slurm import version_of
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import CORPUS, RELEASES, needs_corpus, slurm_chroot

pytestmark = needs_corpus
SITES = sorted(path.name for path in CORPUS.glob("gres-conf/*"))
# One line does not show these. test_keys_on_slurm.py starts Slurm on the whole slurm.conf.
NEED_THE_WHOLE_FILE = {"select-parameters-unfit"}


def replay(release, folder, finding):
    """Start Slurm on the site's gres.conf, with the faulty line and the line of the node that the finding names."""
    name = (hostlist.expand(finding.nodes) or ["n1"])[0]
    site = "".join(path.read_text() for path in folder.glob("slurm.conf"))
    in_gres_conf = bool(finding.nodes) or finding.path.endswith("gres.conf")
    faulty = Path(finding.path).read_text().split("\n")[finding.lines[0] - 1]
    lines = re.findall(r"(?m)^NodeName=(\S+)(.*)", site)
    own = next((rest for names, rest in lines if finding.nodes and name in hostlist.expand(names)), "")
    own = re.sub(r"(?i)\b(State|NodeAddr|RealMemory|TRESWeights)=\S+", "", own)
    own += " State=CLOUD" * ("cloud" in finding.rule.id)
    nodes = f"GresTypes=gpu\nNodeName={name} {own}\n"
    # config_overrides lets the small simulated node stand for the site's.
    extra = "SlurmdParameters=config_overrides\n" * ("cores" in finding.rule.id) + ("" if in_gres_conf else faulty)
    machine = Machine(name, Cpus(cores_per_numa=16), [Gpu(at(rank + 1), rank) for rank in range(8)])
    with slurm_on(machine, release) as slurm:
        gres_conf = (folder / "gres.conf").read_text() if in_gres_conf else ""
        paths = {path for listed in re.findall(r"File=(/dev/\S+)", gres_conf) for path in hostlist.expand(listed)}
        for number, path in enumerate(path for path in sorted(paths) if not slurm.node.path(path).exists()):
            slurm.node.make_device(path, 240, number)
        slurm.configure({"gres.conf": gres_conf, "nodes.conf": nodes}, extra)
        state = slurm.start()
        return "misbound" if state == "idle" and "invalid GRES core spec" in slurm.log("slurmctld") else state


@pytest.mark.parametrize("release", RELEASES)
def test_real_slurm_bears_out_every_error(release):
    slurm_chroot(release)
    told, real = {}, {}
    for site in SITES:
        folder = CORPUS / "gres-conf" / site
        for finding in lint_paths([str(folder)], Context(slurm_version=version_of(release))).findings:
            is_replayed = finding.rule.severity == "error" and finding.rule.id not in NEED_THE_WHOLE_FILE
            if is_replayed and (key := (site, finding.rule.id)) not in told:
                told[key], real[key] = finding.rule.effect, replay(release, folder, finding)
    assert told
    assert told == real
