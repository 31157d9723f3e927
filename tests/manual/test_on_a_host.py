"""A change board goes by the table in docs/reference/on-a-host.md, so it must have just what a play installs."""

import re
from typing import NamedTuple

import pytest
import yaml

from gresgen.common import unfinished
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.node.agent import loaded, undo_notes
from gresgen.plan.state import record
from gresgen.targets import torque
from gresgen.targets.table import NODE_PATHS, SCHEDULERS
from tests.audit.sites import BASE, SLURM_CONF, site
from tests.deploy.runs import play
from tests.sim import mig_parted
from tests.sim.catalog import splittable
from tests.sim.racks import tray
from tests.support import REPOSITORY

SITES_FILES = {
    SLURM_CONF: f"{BASE}Include nodes.conf\n",
    mig_parted.UNIT: "",
    "/usr/bin/nvidia-mig-parted": "",
    "/var/spool/torque/server_priv/nodes": "",
    "/usr/share/lsf/conf/lsf.conf": "",
    "/var/spool/pbs/sched_priv/sched_config": 'resources: "ncpus"\n',
}


class Row(NamedTuple):
    paths: list[str]
    setting: str
    runs_as: str


def paths_in(cell):
    """A name that follows "In FOLDER/:" is in that folder."""
    folder = "".join(re.findall(r"In `(.+?)`:", cell))
    return [name if name.startswith("/") else folder + name for name in re.findall("`(.+?)`", cell) if name != folder]


LINES = (REPOSITORY / "docs/reference/on-a-host.md").read_text().splitlines()
ROWS = [
    Row(paths_in(files), "".join(re.findall("`(.+?)`", setting)), runs_as)
    for _, files, setting, _, _, runs_as, _ in (line.split("|") for line in LINES if re.match(r"\| (In )?`/", line))
]
DOCUMENTED = {path for row in ROWS for path in row.paths}


def as_documented(path):
    daemons = "|".join(target.daemon_unit for target in SCHEDULERS.values())
    return re.sub(f"/({daemons})", "/DAEMON.service", path).replace("{lsf_cluster}", "CLUSTER")


def installed(folder, settings):
    """The files that a play makes or changes on a node."""
    has_racks = "topology" in settings.get("slurm", {})
    files = SITES_FILES | {SLURM_CONF: SITES_FILES[SLURM_CONF] + "TopologyPlugin=topology/block\n" * has_racks}
    machine = splittable("n1") if "mig_layout" in settings else tray(1, 1, "n1")
    cluster = site(folder, files, machine, with_head=False)
    play(cluster, settings={"node_programs": False} | settings)
    root = cluster.root("n1")
    texts = {f"/{path.relative_to(root)}": path.read_text() for path in root.rglob("*") if path.is_file()}
    made = (path for path, text in texts.items() if text != files.get(path))
    return {as_documented(path) for path in made if not path.endswith(undo_notes.MERGE_NOTES_ENDING)}


def test_the_table_has_each_path_that_the_code_can_write_and_no_other():
    of_schedulers = (f"{each.default_folder}/{place.name}" for each in SCHEDULERS.values() for place in each.locations)
    marks = (unfinished.STAGED_LIST, unfinished.INITRAMFS_MARK, unfinished.TASKS_MARK, loaded.FOLDER)
    paths = {*NODE_PATHS, *of_schedulers, *marks, record.PATH, undo_notes.HOST_NOTES, STABLE_FOLDER, "/run/gresgen*"}
    assert set(map(as_documented, paths - set(torque.OLD_SCRIPTS))) == DOCUMENTED


@pytest.mark.parametrize("row", [row for row in ROWS if row.setting], ids=lambda row: row.setting)
def test_a_rows_setting_installs_its_first_file_and_nothing_that_the_table_lacks(tmp_path, row):
    settings = yaml.safe_load(row.setting)
    if "torque" in settings:
        settings["targets"] = ["torque"]
    paths = installed(tmp_path, settings)
    assert row.paths[0] in paths and paths <= DOCUMENTED


def test_without_programs_nothing_is_installed_that_runs(tmp_path):
    paths = installed(tmp_path, {})
    assert paths and paths.isdisjoint(path for row in ROWS if row.runs_as.strip() for path in row.paths)


def test_each_unit_and_login_script_is_said_to_run_as_root():
    for row in ROWS:
        is_roots = any(path.startswith(("/etc/systemd/", "/etc/profile.d/")) for path in row.paths)
        assert ("root" in row.runs_as) == is_roots, row
