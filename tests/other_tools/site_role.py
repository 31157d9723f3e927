"""A site's own Slurm role. Like the common ones, it sorts the keys, drops our header and restarts the daemons."""

import json
import shutil
from pathlib import Path

ROLES = Path(__file__).parent / "roles"
CONFIG = {"ClusterName": "c", "SlurmctldHost": "head", "SelectType": "select/cons_tres", "GresTypes": "gpu"}
FROM_GRESGEN = {
    "gresgen_slurm_role": "our_slurm",
    "gresgen_slurm": "{{ lookup('gresgen.gpu.slurm') }}",
    "slurm_nodes": "{{ gresgen_slurm | gresgen.gpu.galaxy_nodes(my_slurm_nodes) }}",
    "slurm_config": "{{ gresgen_slurm | gresgen.gpu.slurm_config(my_slurm_config) }}",
    "slurm_gres_config": "{{ gresgen_slurm | gresgen.gpu.galaxy_gres }}",
}


def put_role(folder, variables=None):
    """Give an admin's folder the role, its playbook slurm.yml, and its variables."""
    shutil.copytree(ROLES, folder / "roles", dirs_exist_ok=True)
    (folder / "slurm.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "roles": ["our_slurm"]}]))
    (folder / "group_vars").mkdir(exist_ok=True)
    (folder / "group_vars/all.yml").write_text(json.dumps(variables or {}))
