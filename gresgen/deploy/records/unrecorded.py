"""Make a record of an install that left none, as release 0.1.0 did. A plan then need not know of that release."""

from collections.abc import Iterable

from gresgen.plan.state import record
from gresgen.plan.state.host import Host
from gresgen.plan.state.record import InstallRecord
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.settings.site import Site
from gresgen.targets import boot, modprobe
from gresgen.targets.table import SCHEDULERS


def record_from_files(reference: SlurmCopy, hosts: Iterable[Host], site: Site) -> InstallRecord:
    """It has no facts, and takes the lines in our files to be made with the default settings."""
    key, nodes = record.settings_key({}), set()
    if reference.is_ours:
        nodes = {name for names, _ in reference.parsed.gres_conf.blocks.values() for name in names}
    # These files were installed only where settings asked for them.
    others = [target for name, target in SCHEDULERS.items() if name not in site.settings.targets]
    paths = [modprobe.PATH, f"{boot.UNITS}/{boot.MPS_UNIT}", *(boot.drop_in_path(each.daemon_unit) for each in others)]
    files = (host.before.files.get(path) for host in hosts for path in paths)
    had_settings = any(file and file.ours for file in files)
    return InstallRecord(made_with=dict.fromkeys(nodes, key), settings={key: {}}, has_lost_settings=had_settings)
